"""gradarray.numpy and gradarray.scipy as modules, refusals, pandas operands, and corner cases."""

import importlib
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.optimize
import scipy.signal
import scipy.special
import scipy.stats
import torch
from processes import python

import gradarray as ga
import gradarray.numpy as gnp
from gradarray._autodiff.refusals import REPLACED
from gradarray.scipy import linalg, signal, special, stats

X = np.array([0.3, 0.6, 0.9])


def gradient(f, x=X):
    return ga.grad(lambda x: np.sum(f(x)))(x)


def test_the_modules_hold_all_of_their_originals():
    from gradarray.numpy.linalg import solve
    from gradarray.numpy.random import default_rng

    assert (solve, default_rng, gnp.exp) == (np.linalg.solve, np.random.default_rng, np.exp)
    assert set(np.__all__) <= set(dir(gnp))
    assert (special.airy, linalg.logm) == (scipy.special.airy, scipy.linalg.logm)
    assert (signal.lfilter, stats.rice) == (scipy.signal.lfilter, scipy.stats.rice)
    assert stats.gamma(2, scale=3).ppf(0.2) == scipy.stats.gamma.ppf(0.2, 2, scale=3)
    kept = [stats.norm, special.erf, linalg.expm, gnp.array, ga.scipy.lbfgs]
    assert pickle.loads(pickle.dumps(kept)) == kept


def test_plain_arrays_get_the_library_s_own_function():
    assert gnp.array(["a"], subok=True).dtype == "U1"
    assert gnp.asarray(X) is X
    assert type(gnp.asarray(torch.ones(2))) is np.ndarray
    assert gnp.r_[0:1:3j, 2].tolist() == [0, 0.5, 1, 2]
    assert linalg.sqrtm(-np.eye(1)) == 1j


def test_array_copies_and_asarray_does_not():
    def written(make):
        def f(x):
            x = x * 1
            make(x)[0] = 0.0
            return x

        return gradient(f).tolist()

    assert (written(gnp.array), written(gnp.asarray)) == ([1, 1, 1], [0, 1, 1])


def test_scipy_is_optional():
    code = """
        import sys
        sys.modules["scipy"] = None
        import gradarray as ga, gradarray.numpy as np
        from gradarray.scipy import linalg, signal, stats
        def f(x):
            factor = np.linalg.cholesky(np.array([[x, 1.0], [1.0, x]]))
            smooth = signal.convolve(factor, np.ones((2, 2)))
            return stats.norm.logpdf(linalg.solve_triangular(factor, smooth[:2], lower=True)).sum()
        ga.check_grads(f, 2.0)
        try:
            stats.gamma.logpdf(1.0, 2.0)
        except ga.NotDifferentiableError as error:
            print(error)
    """
    assert "SciPy is not installed" in python(code)


def test_scipy_in_its_array_api_mode():
    code = """
        import os
        os.environ["SCIPY_ARRAY_API"] = "1"
        import numpy as np, gradarray as ga
        from scipy import special
        x = np.array([0.3, 0.6])
        mixed = lambda t: special.xlogy(x, t)
        for f in (special.expit, special.gammaln, special.j0, special.logsumexp, mixed):
            ga.check_grads(f, x)
        try:
            ga.vjp(lambda x: special.polygamma(1, x), x)
        except ga.NotDifferentiableError as error:
            print(error)
    """
    assert "write gradarray.scipy.special.polygamma" in python(code)


REFUSED = {
    "scipy.stats.norm.logpdf": lambda x: scipy.stats.norm.logpdf(1.0, x),
    "scipy.stats.poisson.logsf": lambda x: scipy.stats.poisson(x).logsf(1),
    "scipy.stats.multivariate_normal": lambda x: scipy.stats.multivariate_normal(x),
    "scipy.stats.dirichlet.pdf": lambda x: scipy.stats.dirichlet.pdf([0.2, 0.3, 0.5], x),
    "scipy.special.logsumexp": scipy.special.logsumexp,
    "scipy.linalg.solve_triangular": lambda x: scipy.linalg.solve_triangular(np.eye(3), x),
    "scipy.linalg.expm": lambda x: scipy.linalg.expm(np.diag(x)),
    "scipy.signal.convolve": lambda x: scipy.signal.convolve(x, x),
    "numpy.full": lambda x: np.full(2, x[0]),
    "numpy.r_": lambda x: np.r_[x, 1],
    "numpy.mean": lambda x: np.mean([x[0], x[1]]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_call_and_its_replacement(name):
    with pytest.raises(ga.NotDifferentiableError, match=f"^{name} .* write gradarray.{name} "):
        gradient(REFUSED[name])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.array([x[0], x[1]]), "gradarray.numpy.array"),
        (scipy.stats.norm.ppf, "^scipy.stats.norm.ppf .* ga.custom_vjp"),
        (lambda x: scipy.linalg.logm(np.diag(x)), "^scipy.linalg.logm .* ga.custom_vjp"),
        (lambda x: scipy.special.jv(x, 1.0), "^scipy.special.jv in its argument v"),
        (lambda x: stats.poisson.logpmf(x, 1.0), "poisson.logpmf in its argument k"),
        (lambda x: stats.binom.cdf(1, x, 0.5), "binom.cdf in its argument n"),
        (lambda x: linalg.sqrtm(np.diag(-x)), "negative eigenvalues"),
        (lambda x: pd.DataFrame(np.eye(3)) @ x, r"^pandas.DataFrame.__matmul__ .*to_numpy"),
        (lambda x: special.erf(x, x), "erf with 2 arguments"),
        (lambda x: ga.array_namespace(x).exp(x, x), "exp with 2 arguments"),
        (pd.Series, "^pandas.Series"),
    ],
)
def test_other_refusals(f, message):
    with pytest.raises(ga.NotDifferentiableError, match=message):
        gradient(f)


def test_a_refusal_does_not_blame_the_solver_that_called_the_transform():
    with pytest.raises(ga.NotDifferentiableError, match=r"^np\.histogram"):
        scipy.optimize.minimize(np.sum, X, jac=ga.grad(np.histogram))


@pytest.mark.parametrize("module", REPLACED)
def test_the_replacements_are_those_that_exist(module):
    ours, named = importlib.import_module(f"gradarray.{module}"), REPLACED[module].split()
    theirs = importlib.import_module(module)
    assert all(getattr(ours, name) is not getattr(theirs, name) for name in named)
    assert module == "numpy" or named == ours.__all__


SERIES = pd.Series([1.0, 2.0, 4.0], index=[7, 5, 6])
FRAME = pd.DataFrame({"a": [1, 2, 3], "b": [0.5, 0.1, 0.2], "c": [True, False, True]}, [7, 5, 6])
WITH_PANDAS = {
    "operators": lambda x, s, f: (s - x) * (x / s) ** s,
    "frame": lambda x, s, f: (f * x).mean(axis=0) + x @ f + np.dot(f, x),
    "ufunc": lambda x, s, f: np.hypot(s, x) + np.maximum(x * 4, s),
    "condition": lambda x, s, f: np.where(s > 1, x, s) + x[s > 1].sum() + (s < 4 * x) * x,
    "joined": lambda x, s, f: np.concatenate([s, x]) ** 2,
    "scipy": lambda x, s, f: stats.poisson.logpmf(s, x) + scipy.special.xlogy(s, x),
    "namespace": lambda x, s, f: ga.array_namespace(x, s).multiply(s, x),
    "labels": lambda x, s, f: ga.cross_entropy(x * x[:, None], s.astype(int) // 2),
    "nullable": lambda x, s, f: x * (s.astype("Int64") if s is SERIES else s),
}


@pytest.mark.parametrize("name", WITH_PANDAS)
def test_pandas_operands_act_as_their_values(name):
    f = WITH_PANDAS[name]
    expected = gradient(lambda x: f(x, SERIES.to_numpy(), FRAME.to_numpy(float)))
    np.testing.assert_array_equal(gradient(lambda x: f(x, SERIES, FRAME)), expected)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x * SERIES + SERIES.sort_index(), "align"),
        (lambda x: (x * SERIES).std(), "give ddof="),
        (lambda x: (x * FRAME).mean(), "give axis="),
        (lambda x: x * SERIES.astype(str), "must hold numbers"),
    ],
)
def test_where_pandas_would_give_another_value(f, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        gradient(f)


def test_the_labels_of_one_recording_do_not_reach_the_next():
    for series in (SERIES, SERIES.sort_index()):
        tape = ga.Tape()
        grads = tape.backward((tape.watch({"x": X})["x"] * series).sum())
        assert grads["x"].tolist() == series.tolist()
    for series in (SERIES, SERIES.sort_index()):
        assert gradient(lambda x, s=series: x * s).tolist() == series.tolist()
    ga.check_grads(lambda x: x.std(), X)


def solvers_called_by(pullback, g):
    class Listing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return function(*args, **kwargs or {})

    names = []
    with Listing():
        pullback(g)
    return [name for name in names if re.search("solve|inv", name)]


def test_the_backward_passes_factorise_at_most_once():
    a, b = torch.tensor([[2.0, 0.5], [0.5, 3.0]]), torch.ones(2)
    pullback = ga.vjp(lambda p: torch.linalg.solve(*p), [a, b])[1]
    assert solvers_called_by(pullback, b) == ["linalg_solve"]
    pullback = ga.vjp(torch.linalg.cholesky, a)[1]
    assert solvers_called_by(pullback, a) == ["linalg_solve_triangular"] * 2


def test_missing_values_that_are_skipped_contribute_nothing():
    data = np.array([1.0, 2.0, np.nan, 4.0, 5.0, 6.0])
    for convolve in (np.convolve, lambda a, b, mode: signal.convolve(a[None], b[None], mode)):
        smoothed = gradient(lambda k, f=convolve: np.nansum(f(data, k, "valid")), X[:2])
        assert smoothed.tolist() == [2 + 5 + 6, 1 + 4 + 5]
    with np.errstate(invalid="ignore"):
        for reduce in (np.nanmean, np.nanstd, np.nanmedian, np.nanmax, np.nanprod):
            slopes = gradient(lambda x, f=reduce: f(np.sqrt(x)), np.array([1.0, -1.0, 4.0, 9.0]))
            assert slopes[1] == 0
            assert np.isfinite(slopes).all()


def test_what_has_no_derivative_is_not_finite():
    assert np.isnan(ga.value_and_grad(np.median)(np.array([1.0, np.nan, 2.0, 3.0]))[0])
    with np.errstate(all="ignore"), pytest.warns(scipy.linalg.LinAlgWarning):
        assert np.isnan(gradient(linalg.sqrtm, np.diag([1.0, 0.0]))).all()


def test_conventions_at_kinks():
    assert gradient(np.nanstd, np.array([0.1, np.nan, 0.1, 0.1])).tolist() == [0] * 4
    assert gradient(lambda x: np.interp(x, [0, 1, 2], [0, 2, 7]), np.arange(3.0)).tolist() == [
        2,
        5,
        5,
    ]
    assert gradient(lambda q: np.quantile([0, 2, 7], q), np.arange(3) / 2).tolist() == [4, 10, 10]


def test_a_weight_of_zero_in_logsumexp():
    value, slopes = ga.value_and_grad(lambda b: special.logsumexp([0, 1, 1e4], b=b))(np.eye(3)[0])
    assert value == 0
    assert slopes[:2].tolist() == pytest.approx([1, np.e])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.interp(0.5, x[::-1], x), "increasing"),
        (lambda x: np.quantile(x, 1.5), "between 0 and 1"),
        (lambda x: np.bincount([0, -1, 1], x), "negative"),
        (lambda x: stats.dirichlet.logpdf([0.5, 0.5, 0.5], x), "sum to 1"),
        (lambda x: stats.multivariate_normal.logpdf(x, x, np.eye(2)), "does not go with"),
        (lambda x: signal.convolve(x[None], x[:, None], "valid"), "contain"),
        (lambda x: linalg.solve_triangular(np.eye(2), x), "cannot solve"),
    ],
)
def test_bad_input_is_named(f, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        gradient(f)

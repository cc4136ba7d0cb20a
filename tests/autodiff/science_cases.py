"""Calls to NumPy's, SciPy's and torch's functions beyond the standard, one case a line.

A case is written as the call itself, with the function's dotted name first. Its float arrays are
the inputs. `case.function(*case.inputs)` makes the call as a user of gradarray would, and
`case.reference(*case.inputs)` makes it in the library alone. The inputs are NumPy arrays, which
must be made tensors first if `case.library` is "torch".
"""

import importlib
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch


def find(name, prefix=""):
    package, _, rest = name.partition(".")
    if package == "scipy":
        module, _, rest = rest.partition(".")
        package = f"scipy.{module}"
    return operator.attrgetter(rest)(importlib.import_module(prefix + package))


class Case(NamedTuple):
    name: str
    target: str
    inputs: tuple[np.ndarray, ...]
    # `call(f, *inputs)`, for any library's form `f` of the target.
    call: Callable[..., Any]

    @property
    def library(self):
        return "torch" if self.target.startswith("torch") else "numpy"

    def reference(self, *inputs):
        return self.call(find(self.target), *inputs)

    def function(self, *inputs):
        is_own = self.library == "torch" or isinstance(find(self.target), np.ufunc)
        return self.call(find(self.target, "" if is_own else "gradarray."), *inputs)


CASES = []
_uses = Counter()


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)(_mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    return function(value) if isinstance(value, np.ndarray) else value


def case(target, *args, via=lambda f, *args, **kwargs: f(*args, **kwargs), **kwargs):
    inputs = []
    _mapped(lambda x: x.dtype.kind == "f" and inputs.append(x), (args, kwargs))

    def call(f, *given):
        remaining = iter(given)
        constant = torch.tensor if target.startswith("torch") else np.copy
        filled = _mapped(
            lambda x: next(remaining) if x.dtype.kind == "f" else constant(x), (args, kwargs)
        )
        return via(f, *filled[0], **filled[1])

    _uses[target] += 1
    name = target if _uses[target] == 1 else f"{target}-{_uses[target]}"
    CASES.append(Case(name, target, tuple(inputs), call))


def each(module, names, *args, **kwargs):
    for name in names.split():
        case(f"{module}.{name}", *args, **kwargs)


_rng = np.random.default_rng(0)


def real(*shape):
    return _rng.uniform(-2, 2, shape)


def positive(*shape):
    return _rng.uniform(0.6, 3, shape)


def share(*shape):
    return _rng.uniform(0.1, 0.9, shape)


def definite(size):
    """Its triangles differ, which shows whether the right one is read."""
    return _rng.uniform(-0.4, 0.4, (size, size)) + 2 * np.eye(size)


def indexed(f, *items):
    return f[items]


def with_gaps(f, x, *args, **kwargs):
    # Adding NaN keeps the input finite, so that it can be stepped.
    gaps = np.where(np.arange(12).reshape(3, 4) % 5 == 1, np.nan, 0.0).tolist()
    return f(x + (torch.tensor(gaps) if "torch" in str(x.dtype) else gaps), *args, **kwargs)


V, W, M, N, T, S = real(5), real(5), real(3, 4), real(3, 4), real(2, 3, 4), np.array(0.7)
KNOTS = np.array([-1.5, -0.4, 0.3, 1.1, 1.6])
ROWS = np.array([2, 0, 2, 1])

# NumPy: building and rearranging.
each("numpy", "array asarray", [[S, 2.0], [S + 1, S + 2]])
case("numpy.array", [V, [1, 2, 3, 4, 5]], dtype=float, ndmin=3)
each("numpy", "asanyarray ascontiguousarray asfortranarray", M)
case("numpy.full", (2, 5), V)
case("numpy.full_like", [[1.0, 2.0]], S)
case("numpy.r_", V, 0.0, S, slice(1, 3), [S, 2.0], via=indexed)
case("numpy.r_", "1,2,0", V, W, via=indexed)
case("numpy.c_", M, real(3), [1, 2, 3], via=indexed)
case("numpy.block", [[M, real(3, 1)], [real(1, 4), 1.0]])
case("numpy.select", None, V, W, S, via=lambda f, _, v, w, s: f([v > 1, v > -1], [v, w * v], s))
each("numpy", "sum mean prod max min std var median cumsum diag", [S, S + 1, 0.2, S - 2])
each("numpy", "split array_split hsplit vsplit dsplit", T, [1])
case("numpy.dstack", [M, N])
each("numpy", "atleast_3d diagflat real_if_close ediff1d", M)
case("numpy.atleast_3d", V)
case("numpy.rot90", T, 1, (2, 0))
case("numpy.rot90", M, 3)
case("numpy.rollaxis", T, 2, 1)
case("numpy.delete", M, [0, 2], axis=1)
case("numpy.insert", M, 1, real(3), axis=1)
case("numpy.resize", V, (3, 4))
case("numpy.compress", [True, False, True], M, axis=1)
case("numpy.extract", [True, False, True, True, False], V)

# NumPy: elementwise.
each("numpy", "fmax fmin", M, N, via=with_gaps)
each("numpy", "logaddexp2 fmod divmod heaviside", V * 3, W)
case("numpy.float_power", positive(5), W)
each("numpy", "sinc i0", np.array([0.0, 1e-9, 0.3, -2.5]) + 1e-3)
case("numpy.nan_to_num", M, nan=2.0, via=with_gaps)
case("numpy.unwrap", V * 4)

# NumPy: statistics.
_SKIPPING = "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian nancumsum nancumprod"
each("numpy", _SKIPPING, M, axis=1, via=with_gaps)
each("numpy", "nanvar nanstd", M, ddof=1, keepdims=True, via=with_gaps)
each("numpy", "nanquantile nanpercentile", M, share(2), axis=1, via=with_gaps)
case("numpy.median", V)
case("numpy.median", T, (0, 2), keepdims=True)
case("numpy.quantile", M, share(2), axis=1)
case("numpy.percentile", T, [0, 30, 100], axis=(0, 1), keepdims=True)
for _method in ("lower", "higher", "nearest", "midpoint", "hazen", "inverted_cdf"):
    case("numpy.quantile", M, [0.33, 0.8], method=_method)
case("numpy.partition", real(9), 3)
case("numpy.average", T, 1, positive(3), keepdims=True)
case("numpy.cov", M)
case("numpy.cov", M, N, rowvar=False, bias=True, fweights=[1, 2, 1], aweights=positive(3))
case("numpy.corrcoef", V, W)
case("numpy.bincount", ROWS, real(4), minlength=5)
case("numpy.bincount", [1, 1, 0, 3], weights=real(4))
each("numpy", "multiply.reduce maximum.reduce minimum.reduce logaddexp.reduce", M, axis=1)
each("numpy", "add.accumulate multiply.accumulate", M)

# NumPy: curves and polynomials.
case("numpy.interp", M, KNOTS, W)
case("numpy.interp", V * 3, KNOTS, W, period=3.5)
case("numpy.interp", [-3, 0, 3], KNOTS.tolist(), W, 5.0, 6.0)
case("numpy.trapezoid", W, KNOTS)
case("numpy.trapezoid", M, dx=0.5, axis=0)
case("numpy.gradient", M)
case("numpy.gradient", W, KNOTS, edge_order=2)
case("numpy.gradient", M, S, axis=1, edge_order=2)
for _mode in ("full", "same", "valid"):
    each("numpy", "convolve correlate", V, real(2), _mode)
    each("numpy", "convolve correlate", real(4), real(7), _mode)
case("numpy.polyfit", KNOTS, W, 2)
case("numpy.polyfit", KNOTS, real(5, 2), 1, w=positive(5), cov=True)
each("numpy", "polyadd polysub", V, real(3))
each("numpy", "polyder polyint vander", V, 2)
each("numpy", "logspace geomspace", S, S + 2, 4)

# NumPy: linear algebra.
case("numpy.linalg.solve", definite(3), real(3))
case("numpy.linalg.cholesky", definite(3))
case("numpy.linalg.cholesky", np.eye(130) + real(130, 130) / 100)
case("numpy.linalg.lstsq", real(5, 3), W)
case("numpy.linalg.lstsq", M, real(3, 2))
case("numpy.linalg.cond", M)
case("numpy.linalg.cond", definite(3), 1)
case("numpy.linalg.tensorinv", definite(4).reshape(2, 2, 4))
case("numpy.linalg.tensorsolve", definite(4).reshape(4, 2, 2), real(4))
if hasattr(np, "matvec"):
    case("numpy.matvec", T, real(4))

# scipy.special
_special = "scipy.special"
each(_special, "gamma gammaln rgamma gammasgn digamma psi", np.array([-2.4, -0.3, 0.4, 3.3]))
each(_special, "erf erfc erfi ndtr exp10 expi expit log_expit", V)
each(
    _special,
    "erfcx dawsn log_ndtr",
    np.array([-5.0, -1.0, 0.5, 12.0]) * [0.9, 1, 1, 1] / [2, 1, 1, 1],
)
case("scipy.special.log_ndtr", np.array([-40.0, -6.0]))
each(_special, "erfinv erfcinv ndtri logit", share(4))
case("scipy.special.ndtri_exp", -(positive(4) ** 3))
each(_special, "entr loggamma exp1 y0 y1 k0 k1", positive(4))
each(_special, "j0 j1 i0 i1", np.array([-3.0, 0.0, 0.4, 2.0]))
each(_special, "i0e i1e", np.array([-3.0, 0.4, 2.0, -300.0]))
each(_special, "k0e k1e", np.array([0.4, 2.0, 300.0]))
each(_special, "jv jn jve yv yve yn iv ive kv kn kve", [[0], [2]], positive(3))
each(_special, "ive kve", 0.5, np.array([300.0]))
each(_special, "beta betaln rel_entr kl_div xlogy xlog1py poch", positive(2, 1), positive(3))
case("scipy.special.binom", positive(3) + 3, positive(3))
each(_special, "gammainc gammaincc gammaincinv gammainccinv", [0.5, 1, 4], share(3))
each(_special, "betainc betaincc betaincinv betainccinv", [0.5, 1, 4], 2.5, share(3))
case("scipy.special.stdtr", 3, np.array([-4.0, 0.0, 0.5]))
case("scipy.special.zeta", 2.5, positive(3))
case("scipy.special.polygamma", 2, positive(3))
case("scipy.special.polygamma", [0, 1, 2], positive(3))
case("scipy.special.multigammaln", positive(3) + 1, 3)
each(_special, "logsumexp softmax log_softmax", M)
each(_special, "logsumexp softmax log_softmax", M, axis=0)
case("scipy.special.logsumexp", M, 1, positive(4), keepdims=True)
case("scipy.special.logsumexp", M, 1, positive(3, 4) * [[1], [-1], [1]], return_sign=True)

# scipy.linalg and scipy.signal
_linalg = "scipy.linalg"
case("scipy.linalg.solve_triangular", definite(3), real(3), lower=True)
case("scipy.linalg.solve_triangular", definite(3), M, trans="T", unit_diagonal=True)
case("scipy.linalg.solve_triangular", np.eye(70) + real(70, 70) / 20, real(70, 2))
case("scipy.linalg.solve_triangular", np.eye(70) + real(70, 70) / 20, real(70), lower=True)
case("scipy.linalg.solve_triangular", np.stack([definite(3), definite(3)]), M, lower=True)
each(_linalg, "cholesky inv det norm expm sqrtm", definite(3))
case("scipy.linalg.cholesky", definite(3), lower=True)
case("scipy.linalg.cho_factor", definite(3), via=lambda f, a: f(a)[0][0])
case("scipy.linalg.cho_solve", (definite(3), False), real(3))
case("scipy.linalg.cho_solve", (definite(3), True), M)
case("scipy.linalg.solve", definite(3), M)
case("scipy.linalg.solve", definite(3), real(3), transposed=True)
for _kind in ("pos", "sym", "lower triangular", "tridiagonal", "diagonal"):
    case("scipy.linalg.solve", definite(4), real(4), assume_a=_kind)
case("scipy.linalg.solve_banded", (1, 2), real(4, 5) + 6 * np.eye(4)[:, 2:3], W)
case("scipy.linalg.solve_banded", (1, 1), real(3, 5) + 6 * np.eye(3)[:, 1:2], real(5, 2))
case("scipy.linalg.solve_sylvester", definite(3), definite(4), M)
case("scipy.linalg.toeplitz", V)
case("scipy.linalg.toeplitz", V, real(3))
case("scipy.linalg.block_diag", M, V, S)
each(_linalg, "expm sqrtm", 2 * np.eye(3))
each(_linalg, "expm sqrtm", np.array([[2.0, 1.0], [0.0, 2.0]]), via=lambda f, a: f(a + 0))
for _mode in ("full", "same", "valid"):
    each("scipy.signal", "convolve convolve2d correlate", real(4, 5), real(2, 3), _mode)
    each("scipy.signal", "convolve correlate", real(2), V, _mode)
each("scipy.signal", "convolve fftconvolve", T, real(2, 2, 2))

# scipy.stats: the shapes in lists are those in which the tails have no derivative.
_X, _LOC, _SCALE, _COUNTS = np.array([0.5, 1.1, 2.0]), np.array(0.2), np.array(2.1), [0, 1, 4]
for _name, _shapes in {
    **dict.fromkeys(("norm", "expon", "laplace", "logistic", "cauchy", "uniform"), ()),
    **dict.fromkeys(("gumbel_l", "gumbel_r"), ()),
    **dict.fromkeys(("lognorm", "weibull_min"), (positive(3),)),
    **dict.fromkeys(("t", "gamma", "chi2"), ([0.7, 2, 5],)),
    "beta": ([0.7, 2, 5], [3, 0.5, 2]),
}.items():
    each(
        f"scipy.stats.{_name}",
        "logpdf pdf",
        _X,
        *(np.array(s, float) for s in _shapes),
        _LOC,
        _SCALE,
    )
    each(f"scipy.stats.{_name}", "cdf sf logcdf logsf", _X, *_shapes, loc=_LOC, scale=_SCALE)
_DISCRETE = "logpmf pmf cdf sf logcdf logsf"
each("scipy.stats.poisson", _DISCRETE, _COUNTS, positive(3))
each("scipy.stats.geom", _DISCRETE, [1, 2, 5], share(3))
each("scipy.stats.pareto", "logpdf pdf cdf sf logcdf logsf", _X + 2, positive(3), _LOC, _SCALE)
each("scipy.stats.binom", _DISCRETE, _COUNTS, 6, share(3))
each("scipy.stats.bernoulli", "logpmf pmf cdf sf logcdf", [0, 1, 0], share(3))
case("scipy.stats.bernoulli.logsf", [0, -1], share(2))
each("scipy.stats.nbinom", "logpmf pmf", _COUNTS, positive(3), share(3))
each("scipy.stats.nbinom", "cdf sf logcdf logsf", _COUNTS, 2.5, share(3))
case("scipy.stats.gamma", S, scale=_SCALE, via=lambda f, *a, **k: f(*a, **k).logpdf([1, 2]))
each("scipy.stats.dirichlet", "logpdf pdf", share(2, 4) / 2, positive(3))
_normal = "scipy.stats.multivariate_normal"
each(_normal, "logpdf pdf", real(4, 3), real(3), definite(3))
case(f"{_normal}.logpdf", real(3), real(3), positive(3))
case(f"{_normal}.logpdf", V, S, S + 1)
case(f"{_normal}.logpdf", real(4, 3), cov=definite(3), allow_singular=True)
case(
    f"{_normal}.logpdf",
    real(3),
    real(3),
    via=lambda f, x, m: f(
        x * [1, 1, 0], m * [1, 1, 0], [[2, 1, 0], [1, 2, 0], [0, 0, 0]], allow_singular=True
    ),
)
case(f"{_normal}.entropy", [0, 0, 0], definite(3))

# torch
_INDEX = np.array([[2, 0, 2], [1, 1, 0]])
each("torch", "erf erfc sinc i0 exp2 nan_to_num deg2rad", V)
each("torch", "lgamma digamma erfinv logit", share(4))
each("torch.special", "gammaln erfcx ndtr log_ndtr ndtri entr i0e i1 i1e", share(4))
each("torch.special", "bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_k0", positive(3))
each("torch.special", "modified_bessel_k1 scaled_modified_bessel_k0", positive(3))
each("torch.special", "xlogy xlog1py", V, positive(5))
each("torch.special", "gammainc gammaincc", share(3), via=lambda f, x: f(x.new_ones(()) * 2.5, x))
case("torch.polygamma", 2, positive(3))
case("torch.mvlgamma", positive(3) + 1, 3)
each("torch", "fmax fmin", M, N, via=with_gaps)
each("torch", "nansum nanmean nanmedian", M, 1, via=with_gaps)
case("torch.topk", M, 2)
case("torch.topk", M, k=2, dim=0, largest=False)
each("torch", "median cov corrcoef", M)
each("torch", "median cummax cummin kthvalue", M, 1)
case("torch.quantile", M, share(2), 1)
case("torch.nanquantile", M, 0.4, via=with_gaps)
case("torch.trapezoid", W, KNOTS)
each("torch", "scatter scatter_add", M, 1, _INDEX, N)
case("torch.scatter", M, 0, _INDEX, 2.0)
case("torch.index_add", M, 1, ROWS, N, alpha=0.5)
case("torch.block_diag", M, V)
case("torch.cholesky_solve", M, definite(3))
case("torch.linalg.matrix_exp", real(2, 3, 3) / 2)
case("torch.linalg.solve_triangular", definite(3), M, upper=False)
case("torch.linalg.solve_triangular", definite(4), M, upper=True, left=False, unitriangular=True)
_functional = "torch.nn.functional"
case(f"{_functional}.layer_norm", T, (3, 4), M, N)
case(f"{_functional}.layer_norm", M, [4], eps=0.1)
case(f"{_functional}.conv1d", real(2, 4, 7), real(6, 2, 3), real(6), 2, 1, groups=2)
case(f"{_functional}.conv1d", real(2, 6), real(3, 2, 3), padding="same", dilation=2)
case(f"{_functional}.conv2d", real(2, 2, 5, 6), real(3, 2, 2, 3), real(3), (1, 2), (1, 0), (2, 1))
case(f"{_functional}.conv3d", real(1, 1, 3, 3, 3), real(2, 1, 2, 2, 2))

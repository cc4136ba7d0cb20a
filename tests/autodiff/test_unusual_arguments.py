"""Scientific functions on data that is missing, extreme or not allowed, plainly and under jit."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.special
import scipy.stats
import torch
import torch.nn.functional as F

import gradarray as ga
from gradarray._autodiff import ops
from gradarray.scipy import linalg, stats

X = np.array([0.2, 0.3, 0.5])


def gradient_of(f):
    return ga.grad(lambda x, *data: np.sum(f(x, *data)))


@pytest.mark.parametrize(
    ("f", "good", "bad", "message"),
    [
        (lambda x, knots: np.interp(x, knots, x), X, X[::-1].copy(), "increasing"),
        (np.quantile, X, X * 3, "between 0 and 1"),
        (lambda x, shares: stats.dirichlet.logpdf(shares, x), X, X * 2, "sum to 1"),
        (lambda x, weights: np.cov(x, aweights=weights), X, -X, "negative"),
    ],
)
def test_jit_raises_on_the_data_that_the_plain_function_refuses(f, good, bad, message):
    jitted = ga.jit(gradient_of(f))
    for _ in range(2):
        np.testing.assert_allclose(jitted(X, good), gradient_of(f)(X, good))
        with pytest.raises(ga.InvalidArgumentError, match=message):
            jitted(X, bad)
    each = ga.vmap(gradient_of(f), (None, 0))
    for batched in (each, ga.jit(each)):
        assert np.isnan(batched(X, np.stack([good, bad]))).any(1).tolist() == [False, True]


def test_jit_keeps_scipy_s_check_for_nan():
    good, bad = np.eye(3), np.diag([1, np.nan, 1])
    jitted = ga.jit(lambda a, check: linalg.cho_solve((a, True), X, check_finite=check))
    np.testing.assert_allclose(jitted(good, True), X)
    with pytest.raises(ValueError, match="infs or NaNs"):
        jitted(bad, True)
    assert np.isnan(jitted(bad, False)).any()


def test_the_residuals_of_lstsq_follow_the_rank_under_jit():
    jitted = ga.jit(lambda a: ga.vjp(lambda b: np.linalg.lstsq(a, b)[1], X)[0])
    for a in [np.vander(X**2, 2), np.ones((3, 2))] * 2:
        np.testing.assert_allclose(jitted(a), np.linalg.lstsq(a, X)[1], strict=True)


def test_a_traced_operand_without_a_rule_raises():
    # The ufunc takes the second operand for its output.
    with pytest.raises(TypeError, match="at most"):
        gradient_of(lambda x: ops.sin(X.copy(), x))(X)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], x * [1, 1, np.inf]),
        lambda x: np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], x * [1, np.nan, 1]),
        lambda x: np.interp(x - 0.25, [-np.inf, 0, np.inf], [1, 2, 3]),
        lambda x: np.gradient(x * [1, np.nan, 1], np.arange(3.0)),
        lambda x: np.average(np.arange(18).reshape(3, 2, 3), (2, 0), np.outer(x, x**2)),
    ],
)
def test_values_are_numpy_s(f):
    np.testing.assert_allclose(ga.vjp(f, X)[0], f(X))


def test_interp_has_no_slope_at_a_knot_beside_an_infinity():
    slopes = gradient_of(lambda x: np.interp(x, [0, 1, 2], [1, 3, np.inf]))(np.array([0.5, 1]))
    np.testing.assert_array_equal(slopes, [2, np.nan])


@pytest.mark.parametrize("a", [3.0, 199.0, 201.0, 1e4, 1e9, 1e17])
def test_slopes_that_are_differences_of_digammas_do_not_cancel(a):
    terms = 1 / (a + np.arange(3))
    slope = ga.grad(lambda a: scipy.special.betaln(a, 3))
    np.testing.assert_allclose(slope(a), -terms.sum(), rtol=1e-12)
    np.testing.assert_allclose(ga.grad(slope)(a), terms @ terms, rtol=1e-11)
    rising = ga.grad(lambda a: np.log(scipy.special.poch(a, 3)))
    np.testing.assert_allclose(rising(a), terms.sum(), rtol=1e-12)


def test_the_t_density_levels_off_in_its_degrees_of_freedom():
    slope = ga.grad(lambda log_df: stats.t.logpdf(1.5, np.exp(log_df)))
    assert max(abs(slope(log_df)) for log_df in (30.0, 40.0)) < 1e-13


def test_frozen_distributions_take_scipy_s_keywords():
    for f in (
        lambda module, x: module.norm(loc=x).logpdf(x=1.0),
        lambda module, x: module.poisson(x).logpmf(k=2),
        lambda module, x: module.multivariate_normal(x, 2.0, seed=0).logpdf(X),
        lambda module, x: module.multivariate_normal(X, x, True).entropy(),
    ):
        np.testing.assert_allclose(ga.vjp(lambda x, f=f: f(stats, x), X)[0], f(scipy.stats, X))


def test_expm_takes_a_number():
    assert np.isclose(gradient_of(linalg.expm)(2.0), np.exp(2))


@pytest.mark.parametrize("f", [scipy.fft.rfft, scipy.linalg.eigh])
def test_a_refusal_names_numpy_s_function(f):
    module = "fft" if f is scipy.fft.rfft else "linalg"
    name = f"{module}.{f.__name__}"
    with pytest.raises(ga.NotDifferentiableError, match=f"scipy.{name} cannot.*write np.{name}"):
        gradient_of(f)(np.eye(2))


IMAGES = torch.randn(2, 3, 5, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.max_pool2d(x, (3, 2), 1, 1, (1, 2)),
        lambda x: F.max_pool1d(x[0], kernel_size=3, stride=2),
        lambda x: F.max_pool3d(x, 2),
        lambda x: F.avg_pool1d(x[0], 2, padding=1),
        lambda x: F.avg_pool2d(x, 3, (2, 1), 1),
        lambda x: F.avg_pool3d(x, 2),
        lambda x: F.pad(x, (1, 2), value=3.0),
        lambda x: F.pad(x, (1, 2, 3, 0), "reflect"),
        lambda x: F.pad(x, (1, 2, 3, 0), "replicate"),
        lambda x: F.pad(x, (1, 2, 3, 0), "circular"),
    ],
)
def test_pooling_and_padding_agree_with_torch(layer):
    def loss(x):
        y = layer(x)
        return (y.cumsum(-1).cumsum(-2) ** 2).sum()

    slope, expected = ga.grad(loss), torch.func.grad(loss)
    torch.testing.assert_close(ga.jit(slope)(IMAGES), expected(IMAGES))
    tied = IMAGES.round()
    each = ga.vmap(slope)(torch.stack([IMAGES, tied]))
    torch.testing.assert_close(each[1], expected(tied))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: F.conv2d(x, x, padding="same", stride=2), "stride of 1"),
        (lambda x: F.layer_norm(x, (5, 6), x[0, 0, 0]), "must have the shape"),
        (lambda x: x.index_add(0, torch.tensor([0, 1]), x[:1]), "must have shape"),
        (lambda x: x.index_add(0, torch.tensor([0, -1]), x), "negative"),
        (lambda x: x.scatter_add(0, -torch.ones(1, 1, 1, 1, dtype=int), x), "negative"),
    ],
)
def test_what_torch_refuses_is_refused(f, message):
    with pytest.raises(RuntimeError):
        f(IMAGES)
    with pytest.raises(ga.InvalidArgumentError, match=message):
        ga.vjp(f, IMAGES)

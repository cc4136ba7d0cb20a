"""Values and slopes far out in the tails, against mpmath at 60 digits."""

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
import torch

import gradarray as ga
from gradarray.scipy import special, stats


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def t_cdf(x, df):
    return lower_beta(df / 2, 0.5, df / (df + x * x)) / 2


def log_of(p):
    return lambda x: mp.log(p(x))


def log_of_rest(p):
    return lambda x: mp.log1p(-p(x))


# The function, its exact form, and the points.
TAILS = {
    "norm.logcdf": (stats.norm.logcdf, log_of(mp.ncdf), [-1e4, -50, -4.5, -3]),
    "norm.logsf": (stats.norm.logsf, log_of_rest(mp.ncdf), [-20, -7]),
    "norm.cdf": (stats.norm.cdf, mp.ncdf, [-30]),
    "lognorm.logsf": (
        lambda x: stats.lognorm.logsf(x, 0.1),
        log_of(lambda x: mp.ncdf(-mp.log(x) / mp.mpf(0.1))),
        [1e5],
    ),
    "logistic.sf": (stats.logistic.sf, lambda x: 1 / (1 + mp.exp(x)), [50]),
    "logistic.logcdf": (stats.logistic.logcdf, lambda x: -mp.log1p(mp.exp(-x)), [50]),
    "laplace.logcdf": (stats.laplace.logcdf, log_of_rest(lambda x: mp.exp(-x) / 2), [60]),
    "cauchy.logsf": (stats.cauchy.logsf, log_of(lambda x: mp.atan2(1, x) / mp.pi), [-1e9, 1e100]),
    "gumbel_r.logsf": (stats.gumbel_r.logsf, log_of(lambda x: -mp.expm1(-mp.exp(-x))), [-4, 10]),
    "pareto.logsf": (lambda x: stats.pareto.logsf(x, 9), lambda x: -9 * mp.log(x), [1e50]),
    "expon.logcdf": (stats.expon.logcdf, log_of_rest(lambda x: mp.exp(-x)), [1e-20, 70]),
    "weibull_min.logcdf": (
        lambda x: stats.weibull_min.logcdf(x, 40),
        log_of(lambda x: -mp.expm1(-(x**40))),
        [1e-10, 0.5, 1.1],
    ),
    "gamma.logsf": (
        lambda x: stats.gamma.logsf(x, 2.5),
        log_of(lambda x: upper_gamma(2.5, x)),
        [1e-8, 40, 300, 400, 1e4],
    ),
    "gamma.logcdf": (
        lambda x: stats.gamma.logcdf(x, 5000),
        log_of(lambda x: lower_gamma(5000, x)),
        [1, 3000, 3400, 4000],
    ),
    "chi2.logsf": (
        lambda x: stats.chi2.logsf(x, 3),
        log_of(lambda x: upper_gamma(1.5, x / 2)),
        [5000],
    ),
    "beta.logcdf": (
        lambda x: stats.beta.logcdf(x, 300, 20),
        log_of(lambda x: lower_beta(300, 20, x)),
        [1e-3, 0.2, 0.3],
    ),
    "beta.logsf": (
        lambda x: stats.beta.logsf(x, 3, 900),
        log_of(lambda x: lower_beta(900, 3, 1 - x)),
        [1e-6, 0.1, 0.4, 0.9],
    ),
    "t.logcdf": (lambda x: stats.t.logcdf(x, 3), log_of(lambda x: t_cdf(x, 3.0)), [-1e4, -1e60]),
    "t.logsf": (lambda x: stats.t.logsf(x, 2000), log_of(lambda x: t_cdf(x, 2000.0)), [20, 35, 90]),
    "poisson.logsf": (
        lambda mu: stats.poisson.logsf(500, mu),
        log_of(lambda mu: lower_gamma(501, mu)),
        [1, 300],
    ),
    "poisson.logcdf": (
        lambda mu: stats.poisson.logcdf(3, mu),
        log_of(lambda mu: upper_gamma(4, mu)),
        [1e-3, 2000],
    ),
    "binom.logsf": (
        lambda p: stats.binom.logsf(900, 1000, p),
        log_of(lambda p: lower_beta(901, 100, p)),
        [0.01, 0.7],
    ),
    "nbinom.logsf": (
        lambda p: stats.nbinom.logsf(3000, 2.5, p),
        log_of(lambda p: lower_beta(3001, 2.5, 1 - p)),
        [0.01, 0.6],
    ),
    "erfcx": (special.erfcx, lambda x: mp.erfc(x) * mp.exp(x * x), [9, 11, 1e6]),
    "dawsn": (
        special.dawsn,
        lambda x: mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2,
        [-11, 1e4],
    ),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [-99, 101, 1e7]),
    "i1e": (special.i1e, lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [1e-9, -1e7]),
    "k1e": (special.k1e, lambda x: mp.besselk(1, x) * mp.exp(x), [1e7]),
    "ive": (lambda x: special.ive(3, x), lambda x: mp.besseli(3, x) * mp.exp(-x), [1001, 1e7]),
    "j1": (special.j1, lambda x: mp.besselj(1, x), [1e-9, 0.99]),
    "sinc": (np.sinc, mp.sincpi, [1e-9, 0.31, 0.33]),
}


@pytest.mark.parametrize("name", TAILS)
def test_value_slope_and_curvature(name):
    function, exact, points = TAILS[name]
    for x in map(float, points):
        with mp.workdps(60):
            step = mp.mpf(x) * mp.mpf(10) ** -12
            down, middle, up = (exact(x + k * step) for k in (-1, 0, 1))
            expected = middle, (up - down) / (2 * step), (up - 2 * middle + down) / step**2
        value, slope = ga.value_and_grad(function)(x)
        assert [value, slope] == pytest.approx(list(map(float, expected[:2])), rel=1e-10, abs=0)
        assert ga.grad(ga.grad(function))(x) == pytest.approx(float(expected[2]), rel=1e-6, abs=0)


def test_float32_reaches_as_far():
    x = np.array([30, 50, 200, 1e4])
    value, pullback = ga.vjp(lambda x: stats.gamma.logsf(x, 2.5), torch.tensor(x).float())
    exact, exact_pullback = ga.vjp(lambda x: stats.gamma.logsf(x, 2.5), x)
    assert value.dtype == torch.float32
    np.testing.assert_allclose(value, exact, 1e-5)
    np.testing.assert_allclose(pullback(torch.ones(4)), exact_pullback(np.ones(4)), 1e-4)


SHAPES = {
    **{name: [()] for name in ("norm", "expon", "laplace", "logistic", "cauchy", "uniform")},
    **{name: [()] for name in ("gumbel_l", "gumbel_r")},
    "pareto": [(2,), (0,)],
    "geom": [(0,), (0.3,), (1,)],
    **{
        name: [(0.5,), (1,), (2,), (0,), (-1,)]
        for name in ("lognorm", "weibull_min", "gamma", "chi2")
    },
    "t": [(0.5,), (np.inf,), (0,)],
    "beta": [(0.5, 2), (1, 1), (2, 0.5), (0, 1)],
    "poisson": [(0,), (2,), (-1,)],
    "bernoulli": [(0,), (0.3,), (1,), (2,)],
    "binom": [(0, 0.3), (2, 0), (2, 0.3), (2, 1), (2.5, 0.3), (2, -0.1)],
    "nbinom": [(2.5, 0.3), (2.5, 1), (2.5, 0), (0, 0.3)],
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_ends_of_the_support_and_bad_parameters_are_as_in_scipy(name):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    is_discrete = hasattr(theirs, "pmf")
    x = np.array([-np.inf, -1, 0, 0.5, 1, 2, 3, np.nan, np.inf])
    for shapes in SHAPES[name]:
        for method in ["cdf", "sf", "logcdf", "logsf", "logpmf" if is_discrete else "logpdf"]:
            # Several of SciPy's densities are NaN at infinity.
            at = x[1:-1] if method.startswith("logp") else x
            with np.errstate(all="ignore"):
                # SciPy's logcdf is 0 at the upper end even for bad parameters.
                expected = getattr(theirs, method)(at, *shapes) + 0 * theirs.cdf(0, *shapes)
            actual = getattr(ours, method)(at, *shapes)
            np.testing.assert_allclose(actual, expected, 1e-12, 1e-15, err_msg=f"{method} {shapes}")


def test_an_open_interval_has_a_gradient_and_a_bad_scale_has_none():
    def mass(scale):
        return (
            stats.gamma.cdf([np.inf, 2], 3, scale=scale) - stats.gamma.cdf([2, 0], 3, scale=scale)
        )[0]

    ga.check_grads(mass, 1.5, order=2)
    assert np.isnan(ga.grad(lambda scale: stats.norm.logpdf(1.0, 0, scale))(-1.0))
    assert np.isnan(ga.grad(lambda p: stats.binom.logpmf(1, 3, p))(1.5))

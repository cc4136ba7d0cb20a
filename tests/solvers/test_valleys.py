"""Points that pass for minima: the floors of narrow valleys, and saddles."""

import numpy as np
import pytest
import scipy.optimize

import gradarray as ga

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def poisson(design, counts):
    def fun(b):
        log_mean = design @ b
        mean = np.exp(log_mean)
        return np.sum(mean - counts * log_mean), (mean - counts) @ design

    return fun


@pytest.mark.parametrize(("dtype", "first", "span"), [("f8", 1.7e9, 86400), ("f4", 2000, 20)])
@pytest.mark.parametrize("tol", [None, 1e-6])
def test_a_regression_on_uncentred_inputs_is_solved_or_no_success(dtype, first, span, tol):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        inputs = rng.random((200, 4))
        counts = rng.poisson(np.exp(inputs @ rng.normal(size=4)))
        raw = inputs * [span, 60, 1, 1e5] + [first, 20, 0, 0]
        raw, plain = (np.c_[np.ones(200), columns] for columns in (raw, inputs))
        least = scipy.optimize.minimize(poisson(plain, counts), np.zeros(5), jac=True).fun
        fun = poisson(raw.astype(dtype), counts.astype(dtype))
        result = ga.minimize(fun, np.zeros(5, dtype), jac=True, tol=tol)
        assert not result.success or result.fun < least + 0.2


@pytest.mark.parametrize(
    ("dtype", "first", "span", "degree"),
    [("float64", 2000, 1, 2), ("float64", 1.7e12, 5, 3), ("float32", 2000, 20, 2)],
)
def test_a_polynomial_in_an_uncentred_input_is_solved_or_no_success(
    lib, dtype, first, span, degree
):
    u = np.linspace(0, 1, 50)
    y = 1 + 2 * u + 3 * u * u + 0.01 * np.random.default_rng(0).normal(size=50)
    least = np.polyfit(u, y, degree, full=True)[1][0]
    powers, y = lib.array(np.vander(first + span * u, degree + 1), dtype), lib.array(y, dtype)

    def fun(p):
        errors = powers @ p - y
        return errors @ errors, 2 * errors @ powers

    result = ga.minimize(fun, lib.array(np.zeros(degree + 1), dtype), jac=True)
    assert "centre" in result.message or result.fun < 1.05 * least


def test_tol_does_not_end_a_run_that_has_moved_only_the_steepest_variable(lib):
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(200), rng.random(200), rng.lognormal(10.5, 0.5, 200)]
    y = design @ [1, 2, 1e-5] + rng.normal(size=200)
    least = np.linalg.lstsq(design, y)[1][0]
    design, y = lib.array(design, "float64"), lib.array(y, "float64")

    def fun(p):
        errors = design @ p - y
        return errors @ errors, 2 * errors @ design

    result = ga.minimize(fun, lib.array([0.0] * 3, "float64"), jac=True, tol=1e-4)
    assert not result.success or result.fun == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("lower", [None, -0.1])
def test_redundant_variables_are_no_valley(dtype, lower):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        inputs = rng.normal(size=(200, 3))
        design = np.c_[np.eye(3)[np.arange(200) % 3], inputs]
        counts = rng.poisson(np.exp(1 + inputs @ rng.random(3) / 2))
        least = scipy.optimize.minimize(poisson(design, counts), np.zeros(6), jac=True).fun
        design = np.c_[design, np.ones(200), 2.54 * inputs[:, 0], np.zeros(200)]
        fun = poisson(design.astype(dtype), counts.astype(dtype))
        result = ga.minimize(fun, np.zeros(9, dtype), jac=True, lower=lower)
        assert result.success
        assert result.fun == pytest.approx(least, rel=1e-5)


RNG = np.random.default_rng(0)
SAMPLE = np.r_[RNG.normal(0, 1, 200), RNG.normal(4, 0.7, 100)]
T = np.linspace(0, 4, 40)
DECAY = 3 * np.exp(-1.3 * T) + 0.5 + 0.05 * RNG.normal(size=40)


def mixture(p, sample=SAMPLE):
    def component(odds, mean, log_sd):
        return -np.logaddexp(0, odds) - log_sd - ((sample - mean) * np.exp(-log_sd)) ** 2 / 2

    return -np.sum(np.logaddexp(component(p[0], p[1], p[2]), component(-p[0], p[3], p[4])))


def three_means(p):
    return -np.sum(np.log(np.sum(np.exp(-((SAMPLE[:, None] - p) ** 2) / 2), axis=1)))


def two_decays(p):
    return np.sum((p[0] * np.exp(-p[1] * T) + p[2] * np.exp(-p[3] * T) - DECAY) ** 2)


def coupled(p):
    """Every axis bends up at the saddle."""
    level = np.sum(np.cosh(SAMPLE / 4 - p[0])) / 300
    return level + p[1] ** 2 + p[2] ** 2 + 3 * p[1] * p[2] + p[1] ** 4 + p[2] ** 4


@pytest.mark.parametrize(
    ("fun", "symmetric", "uneven"),
    [
        (mixture, [0, 0, 0, 0, 0], [0, -1, 0, 3, 0]),
        (three_means, [0, 0, 0], [-1, 1, 4]),
        (two_decays, [1, 1, 1, 1], [3, 1, 0.5, 0]),
        (coupled, [0, 0, 0], [0, 1, -1]),
    ],
)
def test_a_symmetric_start_does_not_end_on_a_saddle(fun, symmetric, uneven):
    seen = []
    result = ga.minimize(fun, symmetric, callback=seen.append)
    assert result.success
    assert result.fun == pytest.approx(scipy.optimize.minimize(fun, uneven).fun, rel=1e-7)
    assert [r.nit for r in seen] == list(range(1, result.nit + 1))
    assert np.all(np.diff([r.fun for r in seen]) <= 0)


def test_a_saddle_is_left_on_each_backend(lib):
    sample, xp = lib.array(SAMPLE), lib.xp

    def fun(means):
        offsets = sample[:, None] - means
        densities = xp.exp(-(offsets**2) / 2)
        total = xp.sum(densities, axis=1, keepdims=True)
        return -xp.sum(xp.log(total)), -xp.sum(offsets * densities / total, axis=0)

    result = ga.minimize(fun, lib.array([0.0] * 3), jac=True, lower=-3)
    assert result.success
    assert result.fun == pytest.approx(scipy.optimize.minimize(three_means, [-1, 1, 4]).fun, 1e-5)


def test_limits_hold_on_the_way_off_a_saddle():
    whole = ga.minimize(coupled, [0, 0, 0])
    for limit in range(1, whole.nfev):
        result = ga.minimize(coupled, [0, 0, 0], max_eval=limit, max_iter=limit // 3)
        assert result.nfev <= limit
        assert result.nit <= limit // 3
        assert result.fun == coupled(result.x)


def test_a_batch_leaves_saddles_too():
    samples = np.stack([SAMPLE, -SAMPLE])
    results = ga.minimize(mixture, np.zeros(5), (samples,), in_axes=(None, 0))
    assert results.success.all()
    least = scipy.optimize.minimize(mixture, [0, -1, 0, 3, 0]).fun
    assert results.fun == pytest.approx([least, least])

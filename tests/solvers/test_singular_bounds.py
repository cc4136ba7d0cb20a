"""Losses that are finite on a bound, where their gradient is not."""

import numpy as np
import pytest
from libraries import assert_close, host
from scipy.special import xlogy

import gradarray as ga

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
WEIGHTS = np.array([-1.0, 2, -3, 0.5])


def entropy(p, unit=1):
    return np.sum(xlogy(p / unit, p / unit) + p / unit), (np.log(p / unit) + 2) / unit


def roots(p):
    return np.sum(WEIGHTS * np.sqrt(p) + p), WEIGHTS / 2 / np.sqrt(p) + 1


def turning(p):
    """The slope in p[0] on its bound turns from inf to -inf as p[1] passes 1."""
    root = np.sqrt(p[0])
    loss = root * (1 - p[1]) + p[0] + (p[1] - 3) ** 2
    return loss, np.array([(1 - p[1]) / 2 / root + 1, 2 * (p[1] - 3) - root])


@pytest.mark.parametrize("as_nan", [False, True])
@pytest.mark.parametrize("sign", [1, -1], ids=["lower", "upper"])
@pytest.mark.parametrize("start", [0, 1, 50])
@pytest.mark.parametrize(
    ("fun", "shape", "answer"),
    [
        (entropy, [1], [np.exp(-2)]),
        (lambda p: entropy(p, 1e-12), [1e-12], [1e-12 * np.exp(-2)]),
        (lambda p: (np.sqrt(p[0]), 0.5 / np.sqrt(p)), [1], [0]),
        (roots, [1, 1, 1, 1], [0.25, 0, 2.25, 0]),
        (turning, [1, 0], [16 / 9, 11 / 3]),
    ],
)
def test_the_minimum_is_found(fun, shape, answer, start, sign, as_nan):
    def mirrored(x):
        assert np.all(sign * x >= 0)
        loss, gradient = fun(np.abs(x))
        return loss, sign * np.where(as_nan & np.isinf(gradient), np.nan, gradient)

    bound = {"lower" if sign > 0 else "upper": 0}
    result = ga.minimize(mirrored, sign * start * np.array(shape, float), jac=True, **bound)
    assert result.success
    assert sign * result.x == pytest.approx(answer, rel=1e-7, abs=0)
    np.testing.assert_array_equal(result.jac, mirrored(result.x)[1])


def test_any_library_and_a_fixed_variable(any_lib):
    def fun(p):
        loss, gradient = roots(host(p))
        return loss, any_lib.array(gradient, "float32")

    x0 = any_lib.array([1.0, 1, 0, 0], "float32")
    result = ga.minimize(fun, x0, jac=True, lower=0, upper=[0, 9, 9, 9])
    assert result.success
    assert_close(result.x, np.array([0, 0, 2.25, 0]), rtol=1e-3)


@pytest.mark.parametrize("max_eval", range(1, 10))
def test_the_extra_evaluations_keep_within_max_eval(max_eval):
    calls = []

    def fun(p):
        calls.append(None)
        loss, gradient = roots(p)
        return loss, np.where(p == 0, np.nan, gradient)

    result = ga.minimize(fun, [0, 1, 1, 0], jac=True, lower=0, max_eval=max_eval)
    assert (result.success, result.nfev, len(calls)) == (False, max_eval, max_eval)


def test_a_gradient_that_is_nan_inside_too_is_no_success():
    result = ga.minimize(lambda p: (p[0], p * np.nan), [0.0], jac=True, lower=0)
    assert result.reason is ga.StopReason.NON_FINITE

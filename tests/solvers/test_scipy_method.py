import collections
import math

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning, minimize, rosen, rosen_der

import gradarray as ga
from gradarray.scipy import lbfgs

START = [-1.2, 1.0]


def opaque(x):
    return 100 * math.pow(x[1] - x[0] ** 2, 2) + math.pow(1 - x[0], 2)


@pytest.mark.parametrize(
    ("fun", "jac"),
    [
        (rosen, rosen_der),
        (lambda x: (rosen(x), rosen_der(x)), True),
        (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, None),
        (rosen, None),
        (opaque, "2-point"),
    ],
)
@pytest.mark.parametrize(
    ("bounds", "answer"),
    [
        (None, [1, 1]),
        ([(None, 0.5), (0, None)], [0.5, 0.25]),
        (Bounds(1.5, 9), [1.5, 2.25]),
        ([(2, 2), (None, None)], [2, 4]),
    ],
)
def test_solves(fun, jac, bounds, answer):
    result = minimize(fun, START, jac=jac, bounds=bounds, method=lbfgs)
    assert isinstance(result, OptimizeResult)
    assert (result.success, result.status) == (True, 0)
    assert result.x == pytest.approx(answer, abs=1e-6)


def test_differences_stay_inside_the_bounds_and_are_counted():
    calls = []

    def fun(x, centre):
        calls.append(None)
        return math.sqrt(x[0]) + (x[1] - centre) ** 2

    result = minimize(fun, [1, 1], (3,), lbfgs, bounds=[(0, None), (None, None)])
    assert result.x == pytest.approx([0, 3], abs=1e-6)
    assert result.nfev == len(calls) > result.njev


def test_options():
    def run(**options):
        return minimize(lambda x: rosen(x) + 1, START, jac=rosen_der, method=lbfgs, options=options)

    assert (run(maxiter=3).nit, run(maxiter=3).status, run(maxfun=5).nfev) == (3, 1, 5)
    assert run(maxcor=1).nit != run().nit
    for options in ({"gtol": 1e-2}, {"ftol": 1e-3}):
        assert run(**options).success
        assert run(**options).nfev < run().nfev
    assert np.abs(run(gtol=1e-2).jac).max() <= 1e-2
    with pytest.warns(OptimizeWarning, match="maxitr"):
        run(maxitr=3)
    with pytest.raises(ga.InvalidArgumentError, match="constraints"):
        minimize(rosen, START, method=lbfgs, constraints={"type": "eq", "fun": sum})


def test_callbacks():
    points = []
    result = minimize(rosen, START, jac=rosen_der, method=lbfgs, callback=points.append)
    assert len(points) == result.nit

    def stop(intermediate_result):
        if intermediate_result.fun < 1:
            raise StopIteration

    result = minimize(rosen, START, jac=rosen_der, method=lbfgs, callback=stop)
    assert (result.success, result.status) == (False, 99)
    assert 0.1 < result.fun < 1


def test_limits_as_floats_and_a_built_in_callback():
    points = collections.deque()
    options = {"maxiter": 3.0, "maxfun": np.inf}
    result = minimize(rosen, START, method=lbfgs, callback=points.append, options=options)
    assert result.nit == len(points) == 3


@pytest.mark.parametrize("when_traced", [lambda x: np.sum(x**2), lambda x: 1.0])
def test_an_objective_that_tracing_changes(when_traced):
    def fun(x):
        return np.sum((x - 3) ** 2) if isinstance(x, np.ndarray) else when_traced(x)

    assert minimize(fun, START, method=lbfgs).x == pytest.approx([3, 3])


@pytest.mark.parametrize(
    ("mean", "spread", "x0"),
    [
        (5e-6, 1e-6, [4e-6, 2e-6]),
        (5e-6, 1e-6, [0, 2e-6]),
        (5e-6, 1e-6, [1, 1]),
        (5e12, 1e12, [0, 2e12]),
        (5, 1, [1e-12, 2]),
    ],
)
def test_differences_follow_each_variables_scale(mean, spread, x0):
    data = np.random.default_rng(0).normal(mean, spread, 200)
    result = minimize(lambda p: -stats.norm.logpdf(data, *p.tolist()).sum(), x0, method=lbfgs)
    assert result.success
    assert result.x == pytest.approx([data.mean(), data.std()], rel=1e-7, abs=0)


@pytest.mark.parametrize(
    ("fun", "x0", "answer"),
    [
        (lambda x: -math.exp(-((float(x[0]) - 1e9) ** 2)), [1e9 + 0.5], [1e9]),
        (lambda x: 1e8 + opaque(x), START, [1, 1]),
        (lambda x: 1 - math.cos(x[0]), [1, 7], [0, 7]),
        (lambda x: math.fabs(x[0] - 3) + math.pow(x[0], 2) / 9, [0], [3]),
        (lambda x: round(math.pow(x[0] - 3, 2), 8), [0], [3]),
    ],
    ids=["narrow peak", "large constant", "cancellation", "kink", "rounded"],
)
def test_differences_on_awkward_functions(fun, x0, answer):
    assert minimize(fun, x0, method=lbfgs).x == pytest.approx(answer, rel=0, abs=1e-4)


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize("start", [0, 1, 5], ids=["wrong", "zero", "right at first"])
def test_a_traced_gradient_that_differences_contradict(size, start):
    def fun(x):
        return np.sum((x - 1) ** 2) + (ga.stop_gradient(x)[-1] - 5) ** 2

    result = minimize(fun, np.full(size, start), method=lbfgs)
    assert result.success
    assert result.x == pytest.approx([1] * (size - 1) + [3])


def test_a_right_traced_gradient_is_kept():
    result = minimize(lambda x: np.sum((x - 1) ** 2 + x**4), np.zeros(1000), method=lbfgs)
    assert result.success
    assert result.nfev < 300


@pytest.mark.parametrize("hessian", [[[4.0]], [[3, 1, 0], [1, 2, 0.5], [0, 0.5, 1]]])
def test_hess_inv(hessian):
    hessian = np.array(hessian)
    result = minimize(lambda x: x @ hessian @ x / 2 - x.sum(), hessian[0], method=lbfgs)
    assert result.hess_inv.todense() == pytest.approx(np.linalg.inv(hessian), abs=0.05)
    assert minimize(rosen, [1, 1], method=lbfgs).hess_inv.dot([2, 3]).tolist() == [2, 3]


def test_maxls():
    def calls(**options):
        # The gradient's sign is wrong, so each of the two line searches uses all its trials.
        return minimize(
            rosen, START, jac=lambda x: -rosen_der(x), method=lbfgs, options=options
        ).nfev

    assert (calls(maxls=2), calls(maxls=4.0)) == (5, 9)
    with pytest.raises(ga.InvalidScalarError, match="maxls"):
        calls(maxls=0)

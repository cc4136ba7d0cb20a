import numpy as np
import pytest
import scipy.optimize

import gradarray as ga


@pytest.mark.parametrize("x0", [[1, 1], [2, 1], [0.5, 0.8]])
def test_a_start_on_a_very_steep_wall(x0):
    times = np.arange(50.0)

    def misfit(p):
        growth = np.exp(p[1] * times)
        errors = p[0] * growth - 2 * np.exp(0.05 * times)
        return errors @ errors, 2 * np.array([errors @ growth, errors @ (p[0] * times * growth)])

    with np.errstate(all="ignore"):
        result = ga.minimize(misfit, x0, jac=True, max_eval=2000)
    assert result.success
    assert result.x == pytest.approx([2, 0.05])


def parabola_valley(wall):
    return lambda x: wall(x[1] - x[0] ** 2) + (1 - x[0]) ** 2


def line_fit(offset, dtype):
    counts = np.arange(30, dtype=dtype)
    return lambda p: np.mean((p[0] * (offset + counts) + p[1] - counts / 2) ** 2)


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (parabola_valley(lambda gap: 100 * gap**2), np.array([-1200, 1e6], "f4")),
        (parabola_valley(lambda gap: 1e8 * gap**2), np.array([-1.2, 1], "f4")),
        (parabola_valley(lambda gap: 10 * abs(gap)), np.array([-1.2, 1])),
        (line_fit(1.7e9, "f8"), np.zeros(2)),
        (line_fit(2e4, "f4"), np.zeros(2, "f4")),
    ],
)
def test_a_narrow_valley_is_not_called_a_minimum(fun, x0):
    result = ga.minimize(fun, x0)
    assert result.reason is ga.StopReason.STALLED or result.fun < 1e-6
    assert result.fun < fun(x0)


def squares(matrix, target):
    def fun(x):
        errors = matrix @ x - target
        return errors @ errors, 2 * errors @ matrix

    return fun


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("noise", [0, 1e-5, 1e-2])
def test_true_minima_and_warm_starts_converge(dtype, noise):
    rng = np.random.default_rng(0)
    for size in range(2, 7):
        matrix = (rng.normal(size=(20, size)) + size) * 10 ** rng.uniform(-1, 1, size)
        target = matrix @ rng.normal(size=size) + noise * rng.normal(size=20)
        fun = squares(matrix.astype(dtype), target.astype(dtype))
        cold = ga.minimize(fun, np.zeros(size, dtype), jac=True)
        assert cold.success
        assert ga.minimize(fun, cold.x, jac=True).success


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_boxes_around_stiff_and_flat_variables(dtype):
    rng = np.random.default_rng(0)
    for _ in range(37):
        size = rng.integers(2, 15)
        matrix = rng.normal(size=(20, size)) * 10 ** rng.uniform(-3, 3, size)
        matrix[:, 0] = matrix[:, 1] * (1 + 1e-3 * rng.normal(size=20))
        target = rng.normal(size=20)
        lower = -rng.random(size) * rng.integers(0, 2, size)
        upper = lower + 10 ** rng.uniform(-2, 3, size)
        x0 = {name: rng.normal(size=size).astype(name) for name in ("f8", "f4")}[dtype]
        fun = squares(matrix.astype(dtype), target.astype(dtype))
        result = ga.minimize(fun, x0, jac=True, lower=lower, upper=upper)
        exact = scipy.optimize.lsq_linear(matrix, target, (lower, upper), "bvls", tol=1e-14)
        assert result.nfev < 600
        if result.reason is not ga.StopReason.STALLED or dtype == "f8":
            assert result.success
            assert result.fun == pytest.approx(2 * exact.cost, rel=1e-3)

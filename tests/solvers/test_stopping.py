"""How runs end: at plain and singular minima, on plateaus, and in drifts to an asymptote."""

import numpy as np
import problems
import pytest
from numpy import exp

import gradarray as ga
from gradarray import StopReason

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def squares(residuals):
    return problems.sum_of_squares(lambda b: np.concatenate(residuals(*b), axis=-1))


def polynomial(a, b, c):
    return [a**2 + b**3 - c**4, 2 * a * b * c, 2 * a * b - 3 * b * c + a * c]


def powell(*x):
    blocks = zip(x[::4], x[1::4], x[2::4], x[3::4], strict=True)
    return [r for a, b, c, d in blocks for r in (a + 10 * b, c - d, (b - 2 * c) ** 2, (a - d) ** 2)]


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_a_singular_polynomial_at_any_scale(scale):
    result = ga.minimize(lambda p: scale * sum(r**2 for r in polynomial(*p)), [10, 10, 10])
    assert result.success
    assert result.nfev < 1500
    assert result.fun < 1e-20 * scale


@pytest.mark.parametrize(
    ("residuals", "x0"),
    [
        (polynomial, [-3, 7, 2]),
        (lambda a, b, c: polynomial(a * 1e4, b, c / 1e3), [1e-3, 10, 1e4]),
        (lambda a, b: [b - a**2, a**4], [1, 2]),
        (lambda a, b: [b**2 - a**3, b * a**2], [1, 2]),
        (powell, [3, -1, 0, 1]),
        (powell, np.random.default_rng(0).normal(size=8)),
    ],
)
def test_other_singular_minima(residuals, x0):
    result = ga.minimize(squares(residuals), x0, jac=True, max_eval=3000)
    assert result.success
    assert result.fun < 1e-14


@pytest.mark.parametrize("x0", [[1e10, 1e4], [1e30, 1e4]])
def test_a_steep_start_does_not_make_a_loss_negligible(x0):
    result = ga.minimize(problems.rosenbrock, x0, jac=True)
    assert result.success
    assert result.x == pytest.approx([1, 1], abs=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_mgh17_from_its_far_start(data, seed):
    rows = (data / "nist" / "MGH17.dat").read_text().rpartition("Data:")[2].splitlines()[1:]
    y, x = np.loadtxt(rows).T

    def fun(b):
        fast, slow = exp(-x * b[3]), exp(-x * b[4])
        errors = b[0] + b[1] * fast + b[2] * slow - y
        jacobian = np.array([np.ones_like(x), fast, slow, -x * b[1] * fast, -x * b[2] * slow])
        return errors @ errors, 2 * jacobian @ errors

    # Rounding decides which of two valleys the run follows.
    result = ga.minimize(fun, np.array([50, 150, -100, 1, 2]) * (1 + seed * 1e-13), jac=True)
    assert result.success == (result.fun < 5.465e-5)


T = np.arange(1, 21.0)
CONVEX = T / 2 + T**2 / 100


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (squares(lambda a, b: [a * T / (b + T) - CONVEX]), [10, 5]),
        (squares(lambda a, b: [a * T / (b + T / 1e6) - CONVEX]), [1e-5, 5e-6]),
        (squares(lambda n, a: [a * (1 + T / 20 / n) ** n - exp(T / 15)]), [2, 1]),
        (squares(lambda a, b: [[1.5, 2.25, 2.625] - a * (1 - b ** np.arange(1, 4))]), [-2, 2]),
        (lambda x: (1 + exp(-x[0]), -exp(-x)), [1]),
        (lambda x: (-np.arctan(x[0]), -1 / (1 + x**2)), [0]),
    ],
)
def test_a_drift_to_an_asymptote_is_no_success(fun, x0):
    seen = []
    result = ga.minimize(fun, x0, jac=True, callback=seen.append)
    assert result.reason is StopReason.STALLED
    assert "without limit" in result.message
    assert (result.fun, *result.x, *result.jac) == (seen[-1].fun, *seen[-1].x, *seen[-1].jac)
    cut_short = ga.minimize(fun, x0, jac=True, max_eval=result.nfev - 1)
    assert (cut_short.success, cut_short.nfev) == (False, result.nfev - 1)


def test_a_drift_on_each_backend(lib):
    def fun(x):
        return 1 + lib.xp.sum(1 / x**2), -2 / x**3

    assert "without limit" in ga.minimize(fun, lib.array([1.0]), jac=True).message
    assert ga.minimize(fun, lib.array([1.0]), jac=True, upper=1e3).success


@pytest.mark.parametrize(
    ("fun", "least"),
    [
        (lambda x: 1 + 1e-12 * (x[0] - 1e3) ** 2 + (x[1] - 2) ** 2, 1),
        (lambda x: 1 + 1 / x[0] + 1e-10 * x[0], 1.00002),
        (lambda x: 1 + (x[0] * x[1] - 1e6) ** 2, 1),
        (lambda x: 1 + np.maximum(0, 50 - x[0]) ** 4, 1),
    ],
)
def test_far_and_flat_minima_are_no_drift(fun, least):
    result = ga.minimize(fun, [1, 1.5])
    assert result.success
    assert result.fun == pytest.approx(least, rel=1e-14)


@pytest.mark.parametrize("upper", [np.inf, 0.5])
def test_gtol_stops_at_the_first_iterate_within_it(lib, upper):
    def projected(result):
        x, gradient = (np.array([float(v) for v in a]) for a in (result.x, result.jac))
        return np.abs(x - np.minimum(x - gradient, upper)).max()

    seen, options = [], {"jac": True, "upper": upper, "gtol": 1e-2}
    x0 = lib.array([-1.2, 0.0, 0.3])
    result = ga.minimize(problems.rosenbrock, x0, callback=seen.append, **options)
    assert result.success
    assert projected(result) <= 1e-2 < min(map(projected, seen[:-1]))
    assert ga.minimize(problems.rosenbrock, result.x, **options).nfev == 1


def test_an_error_at_a_point_that_only_a_check_visits():
    def fun(x):
        if x[0] > 1.5e5:
            refused.append(x)
            raise np.linalg.LinAlgError
        return 1 + 1 / x[0] + 1e-10 * x[0], 1e-10 - 1 / x**2

    refused = []
    result = ga.minimize(fun, [1.0], jac=True)
    assert (result.success, len(refused)) == (True, 1)
    assert result.x == pytest.approx([1e5])


def test_a_start_whose_loss_is_subnormal_is_a_minimum():
    # Depending on its last bits, a run on the helical valley ends here and not at exactly 0.
    (helix,) = (problem for problem in problems.classics() if problem.name == "helical valley")
    result = ga.minimize(helix.fun, np.array([1, 7.112828e-161, 7.112828e-161]), jac=True)
    assert result.success
    assert result.fun < 1e-300


@pytest.mark.parametrize("columns", [3, 10, 20])
def test_a_plain_minimum_is_confirmed_in_few_evaluations(columns):
    problem = problems.logistic(500, columns)
    result = ga.minimize(problem.fun, problem.x0, jac=True)
    exhaustive = problems.scipy_run(problem, problem.fun)
    assert result.success
    assert result.nfev <= 13 + columns
    assert result.fun == pytest.approx(exhaustive.fun, rel=1e-14)
    assert result.x == pytest.approx(exhaustive.x, abs=1e-6)
    assert (result.jac == problem.fun(result.x)[1]).all()


def test_a_minimum_is_confirmed_on_each_backend(lib):
    def fun(x):
        offset = x - lib.array([1.0, 2.0, -3.0, 0.5])
        return 1 + lib.xp.sum(lib.xp.cosh(offset)), lib.xp.sinh(offset)

    result = ga.minimize(fun, lib.array([0.0] * 4), jac=True, lower=-1)
    assert "within rounding" in result.message
    assert [float(v) for v in result.x] == pytest.approx([1, 2, -1, 0.5], abs=3e-3)


@pytest.mark.parametrize("size", [2, 4, 10, 15])
@pytest.mark.parametrize("gap", [1e-4, 1e-6, 1e-7])
def test_a_direction_that_was_never_tried_is_not_taken_on_trust(size, gap):
    rng = np.random.default_rng(size)
    matrix = rng.normal(size=(60, size))
    target = matrix.sum(axis=1) + rng.normal(size=60)
    matrix[:, -1] = matrix[:, 0] + gap * matrix[:, -1]

    def fun(x):
        errors = matrix @ x - target
        return errors @ errors, 2 * errors @ matrix

    result = ga.minimize(fun, np.zeros(size), jac=True)
    least = np.linalg.lstsq(matrix, target)[1][0]
    assert not result.success or result.fun == pytest.approx(least, rel=1e-6)


def test_curvature_from_before_a_plateau_confirms_nothing():
    times, y = np.array([1, 2, 3, 5, 7, 10.0]), np.array([109, 149, 149, 191, 213, 224.0])
    fun = squares(lambda a, b: [a * (1 - exp(-b * times)) - y])
    for x0 in [100, 0.75] * exp(0.5 * np.random.default_rng(0).normal(size=(40, 2))):
        result = ga.minimize(fun, x0, jac=True)
        assert result.fun < 1169 or "within rounding" not in result.message

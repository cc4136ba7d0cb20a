"""Test problems with exact gradients, shared by the tests and the benchmarks."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
from array_api_compat import array_namespace
from numpy import arctan, cos, exp, pi, sin, sqrt


class Problem(NamedTuple):
    name: str
    fun: Callable  # returns the loss and the gradient
    x0: np.ndarray
    answer: np.ndarray | float | None = None  # certified parameters, or the least loss
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    residuals: Callable | None = None  # of a sum of squares: an array, or a list of them
    errors: np.ndarray | None = None  # certified standard deviations


def scipy_run(problem, fun, exhaustive=True):
    bounds = scipy.optimize.Bounds(problem.lower, problem.upper)
    options = {"ftol": 0, "gtol": 0} if exhaustive else {}
    with np.errstate(all="ignore"):
        return scipy.optimize.minimize(
            fun, problem.x0, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )


def losses_of(solve, problem):
    """The loss at each evaluation of `solve(problem, fun)`."""
    losses = []

    def fun(x):
        loss, gradient = problem.fun(x)
        losses.append(float(loss))
        return loss, gradient

    solve(problem, fun)
    return losses


def first_within(losses, least, share):
    """The evaluations until only `share` of the fall to `least` is left; None if never."""
    target = least + share * (losses[0] - least)
    return next((count for count, loss in enumerate(losses, 1) if loss <= target), None)


def sum_of_squares(residuals):
    """The loss and its gradient, by complex steps, which are exact to rounding."""

    def fun(x):
        with np.errstate(all="ignore"):
            # Each row of `b` is one variable, against one perturbation a column.
            b = (x[:, None] + 1e-100j * np.eye(len(x)))[:, :, None]
            jacobian = residuals(b).imag / 1e-100
            values = residuals(x.astype(float)[:, None, None])[0]
            return float(values @ values), 2 * jacobian @ values

    return fun


def _exponentials(b, x):
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def _peaks(b, x):
    bumps = (b[i] * exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))
    return b[0] * exp(-b[1] * x) + sum(bumps)


def _rational(b, x):
    terms = len(b) // 2 + 1
    below = 1 + sum(c * x ** (k + 1) for k, c in enumerate(b[terms:]))
    return sum(c * x**k for k, c in enumerate(b[:terms])) / below


def _seasons(b, x):
    cycles = ((12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8]))
    return b[0] + sum(c * cos(2 * pi * x / p) + s * sin(2 * pi * x / p) for p, c, s in cycles)


NIST_MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    **dict.fromkeys(("BoxBOD", "Misra1a"), lambda b, x: b[0] * (1 - exp(-b[1] * x))),
    **dict.fromkeys(("Chwirut1", "Chwirut2"), lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x)),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _seasons,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    **dict.fromkeys(("Gauss1", "Gauss2", "Gauss3"), _peaks),
    **dict.fromkeys(("Hahn1", "Kirby2", "Thurber"), _rational),
    **dict.fromkeys(("Lanczos1", "Lanczos2", "Lanczos3"), _exponentials),
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, z: b[0] - b[1] * x * exp(-b[2] * z),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
}


def nist(folder):
    """The nonlinear regressions of NIST's Statistical Reference Datasets, from both starts."""
    for name, model in NIST_MODELS.items():
        text = (folder / f"{name}.dat").read_text()
        rows = re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE)
        *starts, certified, errors = np.loadtxt(rows).T
        y, *inputs = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T
        y = np.log(y) if name == "Nelson" else y

        def residuals(b, model=model, inputs=inputs, y=y):
            return model(b, *inputs) - y

        fun, more = sum_of_squares(residuals), {"residuals": residuals, "errors": errors}
        for number, start in enumerate(starts, 1):
            yield Problem(f"{name}/{number}", fun, start.copy(), certified, **more)


def has_four_digits(x, certified):
    return bool(np.all(np.abs(x - certified) <= 1e-4 * np.abs(certified)))


def _squares(name, x0, least, residuals):
    def joined(b):
        parts = residuals(b)
        return np.concatenate(parts, axis=-1) if isinstance(parts, list) else parts

    return Problem(name, sum_of_squares(joined), np.array(x0, float), least, residuals=residuals)


def classics():
    """Problems of Moré, Garbow and Hillstrom (1981), with their least sums of squares."""
    i3, i10, i13, i20 = (np.arange(1, n + 1) for n in (3, 10, 13, 20))
    t10, t13, t20, t29 = i10 / 10, i13 / 10, i20 / 5, np.arange(1, 30) / 29
    biggs = exp(-t13) - 5 * exp(-10 * t13) + 3 * exp(-4 * t13)

    def watson(b):
        first = sum(j * b[j] * t29 ** (j - 1) for j in range(1, len(b)))
        second = sum(b[j] * t29**j for j in range(len(b)))
        return [first - second**2 - 1, b[0], b[1] - b[0] ** 2 - 1]

    def varied(b):
        total = sum((j + 1) * (v - 1) for j, v in enumerate(b))
        return [*(b - 1), total, total**2]

    def helix(b):
        angle = arctan(b[1] / b[0]) / (2 * pi) + 0.5 * (b[0].real < 0)
        return [10 * (b[2] - 10 * angle), 10 * (sqrt(b[0] ** 2 + b[1] ** 2) - 1), b[2]]

    def wood(b):
        valleys = [10 * (b[1] - b[0] ** 2), 1 - b[0], sqrt(90) * (b[3] - b[2] ** 2), 1 - b[2]]
        return [*valleys, sqrt(10) * (b[1] + b[3] - 2), (b[1] - b[3]) / sqrt(10)]

    def singular(b):
        linear = [b[0] + 10 * b[1], sqrt(5) * (b[2] - b[3])]
        return [*linear, (b[1] - 2 * b[2]) ** 2, sqrt(10) * (b[0] - b[3]) ** 2]

    def powell(b):
        return [1e4 * b[0] * b[1] - 1, exp(-b[0]) + exp(-b[1]) - 1.0001]

    def box(b):
        return exp(-t10 * b[0]) - exp(-t10 * b[1]) - b[2] * (exp(-t10) - exp(-10 * t10))

    def dennis(b):
        return (b[0] + t20 * b[1] - exp(t20)) ** 2 + (b[2] + b[3] * sin(t20) - cos(t20)) ** 2

    def six_exponents(b):
        return b[2] * exp(-t13 * b[0]) - b[3] * exp(-t13 * b[1]) + b[5] * exp(-t13 * b[4]) - biggs

    def penalty(b):
        return [*(sqrt(1e-5) * (b - 1)), sum(b**2) - 0.25]

    def jennrich(b):
        return 2 + 2 * i10 - exp(i10 * b[0]) - exp(i10 * b[1])

    return [
        _squares("Powell badly scaled", [0, 1], 0, powell),
        _squares("Brown", [1, 1], 0, lambda b: [b[0] - 1e6, b[1] - 2e-6, b[0] * b[1] - 2]),
        _squares("Beale", [1, 1], 0, lambda b: [1.5, 2.25, 2.625] - b[0] * (1 - b[1] ** i3)),
        _squares("Jennrich and Sampson", [0.3, 0.4], 124.363, jennrich),
        _squares("helical valley", [-1, 0, 0], 0, helix),
        _squares("Box 3-D", [0, 10, 20], 0, box),
        _squares("Powell singular", [3, -1, 0, 1], 0, singular),
        _squares("Wood", [-3, -1, -3, -1], 0, wood),
        _squares("Brown and Dennis", [25, 5, -5, -1], 85822.3, dennis),
        _squares("Biggs EXP6", [1, 2, 1, 1, 1, 1], 5.65566e-3, six_exponents),
        _squares("Watson 9", np.zeros(9), 1.39977e-6, watson),
        _squares("penalty I", i10, 7.08766e-5, penalty),
        _squares("variably dimensioned", 1 - i10 / 10, 0, varied),
    ]


def singular_classics():
    """More of them, whose Jacobians are singular at the minimum, or everywhere."""
    i10 = np.arange(1, 11)

    def freudenstein(b):
        first, second = ((5 - b[1]) * b[1] - 2) * b[1], ((b[1] + 1) * b[1] - 14) * b[1]
        return [b[0] - 13 + first, b[0] - 29 + second]

    def rank_one(b):
        return i10 * sum((j + 1) * v for j, v in enumerate(b)) - 1

    def with_zero_columns(b):
        weights = np.where(i10 < 10, i10 - 1, 0)
        return weights * sum(j * b[j - 1] for j in range(2, len(b))) - 1

    def chebyquad(b):
        x, parts = 2 * b - 1, []
        previous, current = x * 0 + 1, x
        for degree in range(1, len(b) + 1):
            parts.append(sum(current) / len(b) + (0 if degree % 2 else 1 / (degree**2 - 1)))
            previous, current = current, 2 * x * current - previous
        return parts

    return [
        _squares("Freudenstein and Roth", [0.5, -2], 48.9843, freudenstein),
        _squares("linear, rank 1", np.ones(5), 10 * 9 / 42, rank_one),
        _squares("linear, rank 1, zero columns", np.ones(5), 124 / 34, with_zero_columns),
        _squares("Chebyquad 8", np.arange(1, 9) / 9, 3.51688e-3, chebyquad),
    ]


def rosenbrock(x):
    """For any Array API library."""
    xp = array_namespace(x)
    valley, offset = x[1:] - x[:-1] ** 2, 1 - x[:-1]
    zero = xp.zeros_like(x[:1])
    gradient = xp.concat([-400 * x[:-1] * valley - 2 * offset, zero])
    return xp.sum(100 * valley**2 + offset**2), gradient + xp.concat([zero, 200 * valley])


def rosenbrock_start(size):
    return np.resize([-1.2, 1.0], size)


def logistic(rows, columns, decades=0.0, correlation=0.0, seed=0):
    """Ridge logistic regression on features whose scales span `decades`."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, columns)) + correlation * rng.normal(size=(rows, 1))
    margins = features @ rng.normal(size=columns) / sqrt(columns) * 3
    signs = np.where(margins + rng.logistic(size=rows) > 0, 1.0, -1.0)
    signed = features * np.logspace(0, decades, columns) * signs[:, None]

    def fun(w):
        margins = signed @ w
        wrong = exp(-np.logaddexp(0, margins))
        return np.logaddexp(0, -margins).sum() + w @ w / 2, w - wrong @ signed

    name = f"logistic {rows}x{columns}, {decades:g} decades, correlation {correlation:g}"
    return Problem(name, fun, np.zeros(columns))


def unbounded():
    sizes = (2, 10, 100)
    return [
        *(Problem(f"Rosenbrock {n}", rosenbrock, rosenbrock_start(n)) for n in sizes),
        *(Problem(f"Rosenbrock {n} from 0", rosenbrock, np.zeros(n)) for n in sizes),
        logistic(500, 20),
        logistic(500, 100, correlation=1),
        logistic(500, 30, decades=1, correlation=2),
        logistic(500, 30, decades=4, correlation=1),
    ]


def least_squares(rows, columns, seed, offset=0.0):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(rows, columns)) + offset
    target = matrix @ rng.normal(0.3, size=columns) + rng.normal(size=rows)

    def fun(x):
        residuals = matrix @ x - target
        return residuals @ residuals / 2, residuals @ matrix

    return fun


def _membrane(side):
    """A loaded membrane, and the distance to its rim: the elastic-plastic torsion problem."""

    def fun(x):
        u = np.pad(x.reshape(side, side), 1)
        pull = 4 * u[1:-1, 1:-1] - u[2:, 1:-1] - u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]
        load = 5 / (side + 1) ** 2
        return x @ pull.ravel() / 2 - load * x.sum(), pull.ravel() - load

    edge = np.minimum(np.arange(1, side + 1), np.arange(side, 0, -1)) / (side + 1)
    return fun, np.minimum.outer(edge, edge).ravel()


def _factorisation(rows, columns, rank):
    target = np.random.default_rng(0).random((rows, columns))

    def fun(x):
        left, right = x[: rows * rank].reshape(rows, rank), x[rows * rank :].reshape(rank, columns)
        error = left @ right - target
        gradient = np.concatenate([(error @ right.T).ravel(), (left.T @ error).ravel()])
        return np.sum(error**2) / 2, gradient

    return fun, np.random.default_rng(1).random((rows + columns) * rank)


def bounded():
    membrane, rim = _membrane(30)
    scaled = logistic(500, 30, decades=3, correlation=1)
    return [
        Problem("Rosenbrock 2, x <= 0.5", rosenbrock, rosenbrock_start(2), upper=0.5),
        Problem("Rosenbrock 25, x >= 1.1", rosenbrock, np.full(25, 3.0), lower=1.1),
        Problem("Rosenbrock 50 in a box", rosenbrock, rosenbrock_start(50), None, -0.5, 0.8),
        Problem("nonnegative least squares", least_squares(200, 100, 0), np.zeros(100), lower=0.0),
        Problem("the same, correlated", least_squares(120, 100, 1, 2.0), np.ones(100), lower=0.0),
        Problem(
            "least squares in a box", least_squares(80, 100, 2), np.zeros(100), None, -0.7, 0.7
        ),
        Problem("torsion", membrane, np.zeros(900), None, -rim, rim),
        Problem("nonnegative factorisation", *_factorisation(20, 15, 3), lower=0.0),
        Problem("logistic in a box", logistic(500, 50, 0, 1).fun, np.zeros(50), None, -0.3, 0.3),
        Problem("badly scaled logistic, w <= 0", scaled.fun, scaled.x0, upper=0.0),
    ]

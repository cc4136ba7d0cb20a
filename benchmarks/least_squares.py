"""`least_squares` beside SciPy and JAX: the answers, one fit, and batches of fits.

The NIST problems need GRADARRAY_DATA, and the JAX solver needs optimistix.
"""

import os
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.optimize
from timing import medians, report

import gradarray as ga

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "solvers"))
import problems

TIMES, START = np.linspace(0, 4, 40), np.array([1.0, 1.0, 0.0])
TUNED = {"jac": "cs", "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": 100_000}


def by_scipy(problem, **options):
    def flat(b):
        parts = problem.residuals(b)
        return np.hstack(parts) if isinstance(parts, list) else parts

    with np.errstate(all="ignore"):
        return scipy.optimize.least_squares(flat, problem.x0, **options)


def scipy_errors(found):
    """As `curve_fit` computes them."""
    _, values, rows = np.linalg.svd(found.jac, full_matrices=False)
    kept = values > np.finfo(float).eps * max(found.jac.shape) * values[0]
    variance = 2 * found.cost / (len(found.fun) - len(found.x))
    return np.sqrt(variance * np.sum((rows[kept] / values[kept, None]) ** 2, axis=0))


def nist(folder):
    runs = list(problems.nist(folder))
    solvers = {
        "least_squares": lambda p: ga.least_squares(ga.jit(p.residuals), p.x0),
        "SciPy": by_scipy,
        "SciPy, tuned": lambda p: by_scipy(p, **TUNED),
    }
    print(f"\n{f'NIST, {len(runs)} runs':<24}4 digits  misses called a success  errors to 1%")
    for name, solve in solvers.items():
        right = false = errors = 0
        for problem in runs:
            found = solve(problem)
            is_right = problems.has_four_digits(found.x, problem.answer)
            stderr = found.stderr if name == "least_squares" else scipy_errors(found)
            right, false = right + is_right, false + (found.success and not is_right)
            errors += np.allclose(stderr, problem.errors, rtol=0.01, atol=0)
        print(f"  {name:<22}{right:>8}{false:>25}{errors:>14}", flush=True)


def classics():
    print("\nMoré, Garbow and Hillstrom: the sum of squares and the evaluations; * is no success")
    print(f"  {'':<30}{'published':>12}{'least_squares':>20}{'SciPy':>20}{'SciPy, tuned':>20}")
    for problem in problems.classics() + problems.singular_classics():
        ours = ga.least_squares(ga.jit(problem.residuals), problem.x0)
        cells = [
            f"{2 * found.cost:>14.6g}{found.nfev:>5}{' ' if found.success else '*'}"
            for found in (ours, by_scipy(problem), by_scipy(problem, **TUNED))
        ]
        print(f"  {problem.name:<30}{problem.answer:>12.6g}", *cells, sep="", flush=True)


def curves(count):
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform([1, 0.5, 0], [5, 2, 1], (count, 3)).T[:, :, None]
    return model(TIMES, a, b, c) + 0.05 * rng.normal(size=(count, len(TIMES)))


def model(t, a, b, c):
    return a * np.exp(-b * t) + c


def residuals(p, t, y):
    return model(t, *p) - y


def cost(p, t, y):
    return np.sum(residuals(p, t, y) ** 2)


def fit_all(fun, ys):
    fits = ga.least_squares(fun, START, (TIMES, ys), in_axes=(None, None, 0))
    return fits.x, fits.stderr


def one_fit():
    y, fast, fast_cost = curves(1)[0], ga.jit(residuals), ga.jit(cost)
    contenders = {
        "curve_fit": lambda: scipy.optimize.curve_fit(model, TIMES, y, START),
        "least_squares, jitted, with errors": lambda: (
            ga.least_squares(fast, START, (TIMES, y)).stderr
        ),
        "least_squares, jitted": lambda: ga.least_squares(fast, START, (TIMES, y)),
        "least_squares, plain, with errors": lambda: (
            ga.least_squares(residuals, START, (TIMES, y)).stderr
        ),
        "minimize, jitted": lambda: ga.minimize(fast_cost, START, (TIMES, y)),
    }
    report("One fit of a decay to 40 points, warm", medians(contenders, calls=20))


def in_jax():
    """Makes a new solver on each call, which has yet to be compiled. It computes no errors."""
    import jax
    import optimistix

    jax.config.update("jax_enable_x64", True)

    def new_solver():
        def misfit(p, y):
            return p[0] * jax.numpy.exp(-p[1] * TIMES) + p[2] - y

        # The tolerances are those of curve_fit.
        method = optimistix.LevenbergMarquardt(rtol=1.49e-8, atol=1.49e-8)
        solve = jax.jit(
            jax.vmap(
                lambda y: optimistix.least_squares(misfit, method, START, y, throw=False).value
            )
        )
        return lambda ys: solve(ys).block_until_ready()

    return new_solver


def many_fits(count=10_000):
    ys, fast, fast_cost = curves(count), ga.jit(residuals), ga.jit(cost)

    def loop():
        return [scipy.optimize.curve_fit(model, TIMES, y, START) for y in ys]

    contenders = {
        "a loop of curve_fit": loop,
        "least_squares, jitted, recording included": lambda: fit_all(ga.jit(residuals), ys),
        "least_squares, jitted, warm": lambda: fit_all(fast, ys),
        "least_squares, plain": lambda: fit_all(residuals, ys),
        "minimize, jitted, warm, no errors": lambda: ga.minimize(
            fast_cost, START, (TIMES, ys), in_axes=(None, None, 0)
        ),
    }
    try:
        new_solver = in_jax()
    except ImportError:
        print("\nSkipped JAX, since optimistix is not installed")
    else:
        warm = new_solver()
        contenders["JAX, vmapped, compiling included, no errors"] = lambda: new_solver()(ys)
        contenders["JAX, vmapped, warm, no errors"] = lambda: warm(ys)
    report(f"{count:,} such fits, with errors", medians(contenders, rounds=3, calls=1))
    (x, stderr), theirs = fit_all(fast, ys), np.array([x for x, _ in loop()])
    print(
        f"  the largest difference from curve_fit is {np.max(abs(x - theirs) / stderr):.1g} stderr"
    )


def scaling():
    print("\nTime and memory by the number of fits, jitted and warm")
    fast = ga.jit(residuals)
    for count in (10_000, 100_000, 400_000):
        ys = curves(count)
        fit_all(fast, ys[:10_000])
        start = time.perf_counter()
        fit_all(fast, ys)
        seconds = time.perf_counter() - start
        tracemalloc.start()
        fit_all(fast, ys)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"  {count:>7,} fits: {seconds / count * 1e6:.1f} µs each; peak {peak / 1e6:.0f} MB, "
            f"results included, for {ys.nbytes / 1e6:.0f} MB of data",
            flush=True,
        )


def main():
    if folder := os.environ.get("GRADARRAY_DATA"):
        nist(Path(folder) / "nist")
    classics()
    one_fit()
    scaling()
    many_fits()


if __name__ == "__main__":
    main()

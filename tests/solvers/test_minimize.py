import gc
import tracemalloc

import numpy as np
import problems
import pytest
import scipy.optimize
import threadpoolctl
from libraries import NUMPY, Lib, assert_close, assert_equal, dtype_of, host
from problems import rosenbrock, rosenbrock_start

import gradarray as ga
from gradarray import StopReason
from gradarray._arrays import library_of


@pytest.fixture(autouse=True, scope="module")
def _one_blas_thread():
    """On a busy machine, BLAS threads wait on each other in each of SciPy's tiny calls."""
    with threadpoolctl.threadpool_limits(1, "blas"):
        yield


def solve(problem, fun=None, **options):
    bounds = {"lower": problem.lower, "upper": problem.upper}
    return ga.minimize(fun or problem.fun, problem.x0, jac=True, **bounds, **options)


def by_name(chosen):
    return pytest.mark.parametrize("problem", chosen, ids=lambda problem: problem.name)


def test_nist(data):
    results = [(problem, solve(problem)) for problem in problems.nist(data / "nist")]
    misses = [r for problem, r in results if not problems.has_four_digits(r.x, problem.answer)]
    assert len(results) == 54
    assert len(misses) <= 2
    assert not any(result.success for result in misses)


@by_name(problems.classics())
def test_classic_problems(problem):
    result = solve(problem)
    assert result.success
    assert result.fun <= problem.answer + 1e-20
    again = solve(problem._replace(x0=result.x))
    assert again.success
    assert again.fun <= result.fun


@by_name(problems.unbounded()[:-1])
def test_evaluations_beside_scipy(problem):
    ours, theirs = (problems.losses_of(run, problem) for run in (solve, problems.scipy_run))
    needed = [problems.first_within(run, min(theirs), 1e-8) for run in (ours, theirs)]
    assert needed[0] <= 1.2 * needed[1]


def test_badly_scaled_variables_cost_little():
    problem = problems.logistic(500, 30, decades=4, correlation=1)
    result = solve(problem)
    assert result.success
    assert result.nfev < 400
    assert np.abs(result.jac / np.logspace(0, 4, 30)).max() < 1e-4


@by_name(problems.bounded())
@pytest.mark.parametrize("lib", [NUMPY, Lib("numpy", "portable")], indirect=True, ids=str)
def test_bounded_problems_reach_scipys_minimum(lib, problem):
    def inside(x):
        assert np.all((problem.lower <= x) & (x <= problem.upper))
        return problem.fun(x)

    result, peer = solve(problem, inside), problems.scipy_run(problem, problem.fun)
    assert result.success
    assert result.fun <= peer.fun + 1e-12 * abs(peer.fun)
    assert result.nfev <= 2 * peer.nfev + 20


@pytest.mark.parametrize("seed", range(20))
def test_random_boxes_against_an_exact_solver(seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.normal(size=(15, 12)) + seed % 3) * 10 ** rng.uniform(-2, 2, 12)
    target, lower = 10 * rng.normal(size=15), rng.normal(size=12)
    upper = np.where(rng.random(12) < 0.3, np.inf, lower + 10 ** rng.uniform(-6, 1, 12))
    lower[rng.random(12) < 0.3] = -np.inf

    def fun(x):
        errors = matrix @ x - target
        return errors @ errors / 2, errors @ matrix

    result = ga.minimize(fun, 5 * rng.normal(size=12), jac=True, lower=lower, upper=upper)
    exact = scipy.optimize.lsq_linear(matrix, target, (lower, upper), "bvls", tol=1e-14)
    assert result.success
    assert result.fun <= exact.cost * (1 + 1e-10)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1e-10, 1.0, 1e10])
def test_library_dtype_and_scale_are_kept_apart(any_lib, dtype, scale):
    x0 = any_lib.array(np.zeros(4), dtype)
    result = ga.minimize(lambda x: tuple(scale * v for v in rosenbrock(x)), x0, jac=True)
    assert result.success
    assert_close(result.x, np.ones(4), rtol=1e-4 if dtype == "float32" else 1e-10)
    for array in (result.x, result.jac):
        assert (type(array), array.dtype, array.device) == (type(x0), x0.dtype, x0.device)
    assert_equal(x0, np.zeros(4))


def test_a_tree_with_bounds(any_lib):
    def fun(p, target):
        errors = [host(p["w"]) - target, host(p["b"][0]) - target]
        grads = {"w": any_lib.array(2 * errors[0]), "b": [any_lib.array(2 * errors[1])]}
        return sum(np.sum(error**2) for error in errors), grads

    x0 = {"w": any_lib.array([[9.0, 0], [-9, 0]]), "b": [0.0]}
    upper = {"w": any_lib.array([0.5, np.inf])}
    result = ga.minimize(fun, x0, 2.0, jac=True, lower={"b": [3]}, upper=upper)
    assert result.success
    assert_close(result.x["w"], np.array([[0.5, 2], [0.5, 2]]), rtol=1e-3)
    assert (host(result.x["b"][0]), host(result.jac["b"][0])) == (3, 2)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_bounds_are_rounded_inwards(any_lib, dtype):
    def fun(x):
        assert np.abs(host(x).astype(float)).max() <= 0.1
        return host(x) @ [1.0, -1.0], any_lib.array([1.0, -1.0], dtype)

    result = ga.minimize(fun, any_lib.array([0.0, 5], dtype), jac=True, lower=-0.1, upper=0.1)
    assert (result.success, dtype_of(result.x)) == (True, dtype)
    assert_close(result.x, np.array([-0.1, 0.1]), rtol=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": [(None, 0.5), (2, 2), (None, None)]},
        {"bounds": np.array([(-np.inf, 0.5), (2, 2), (-np.inf, np.inf)])},
        {"bounds": scipy.optimize.Bounds([-np.inf, 2, -np.inf], [0.5, 2, np.inf])},
        {"lower": [-np.inf, 2, -np.inf], "upper": np.array([0.5, 2, np.inf])},
    ],
)
def test_forms_of_bounds(lib, options):
    result = ga.minimize(rosenbrock, lib.array([3, 3, 3]), jac=True, **options)
    assert_close(result.x, np.array([0.5, 2, 4]))
    assert (result.success, dtype_of(result.x)) == (True, "float64")


def test_forms_of_the_start():
    def bowl(x):
        return np.sum((x - 2) ** 2), 2 * (x - 2)

    for x0 in (0, 0.5, np.float32(1), [0, 1], (0.0,), np.zeros((2, 3), order="F"), np.zeros(0)):
        assert_close(ga.minimize(bowl, x0, jac=True).x, np.full(np.shape(x0), 2.0))
    scalar = ga.minimize(lambda x: float(x[0] - 2) ** 2, [0], jac=lambda x: 2 * float(x[0] - 2))
    assert_close(scalar.x, np.array([2.0]))

    def pair(p):
        return (p["a"] - 1) ** 2 + (p["b"] + 1) ** 2, {"a": 2 * (p["a"] - 1), "b": 2 * (p["b"] + 1)}

    zero = np.zeros(())
    assert ga.minimize(pair, {"a": zero, "b": zero}, jac=True).x == pytest.approx({"a": 1, "b": -1})
    held = ga.minimize(pair, ga.Parameters({"a": zero, "b": zero + 5}, "b"), jac=True)
    assert (held.x, held.jac["b"]) == (pytest.approx({"a": 1, "b": 5}), None)


def test_it_differentiates(lib):
    def fun(p, shift):
        x = p["x"]
        return ga.array_namespace(x).sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (shift - x[:-1]) ** 2)

    result = ga.minimize(fun, {"x": lib.array(np.zeros(2))}, (2.0,))
    assert_close(result.x["x"], np.array([2.0, 4.0]))
    with pytest.raises(ga.NotDifferentiableError, match="jac"):
        ga.minimize(lambda x: float(x[0]) ** 2, lib.array([1.0]))


@pytest.mark.parametrize("outside", [np.nan, np.inf])
@pytest.mark.parametrize("unit", [1.0, 1e-12])
def test_backing_off_from_non_finite_values(outside, unit):
    def fun(x):
        x = x / unit
        return (10 * x[0] - np.log(x[0]), (10 - 1 / x) / unit) if x[0] > 0 else (outside, x)

    result = ga.minimize(fun, [0.5 * unit], jac=True)
    assert result.success
    assert result.x[0] == pytest.approx(0.1 * unit, rel=1e-7, abs=0)
    at_start = ga.minimize(fun, [-1.0], jac=True)
    assert (at_start.reason, at_start.nfev, at_start.x[0]) == (StopReason.NON_FINITE, 1, -1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("fun", "reason"),
    [
        (lambda x: (x @ x, -2 * x), StopReason.STALLED),
        (lambda x: (1.0, 2 * (x - 5)), StopReason.STALLED),
        (lambda x: (np.round(rosenbrock(x)[0]), rosenbrock(x)[1]), StopReason.STALLED),
        (lambda x: (x.sum(), np.ones_like(x)), StopReason.NON_FINITE),
        (lambda x: (-x @ x, -2 * x), StopReason.NON_FINITE),
    ],
)
def test_failures_are_not_called_success(dtype, fun, reason):
    x0 = rosenbrock_start(2).astype(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        result = ga.minimize(fun, x0, jac=True)
    assert (result.reason, result.success) == (reason, False)
    assert result.fun <= fun(x0)[0]


def test_float32_with_a_large_constant():
    def shifted(x, offset, back):
        loss, gradient = rosenbrock(x)
        return (loss + offset) - back, gradient

    x0 = rosenbrock_start(2).astype("f4")
    assert_close(ga.minimize(shifted, x0, (1e8, 0), jac=True).x, np.ones(2), rtol=1e-3)
    assert ga.minimize(shifted, x0, (1e6, 1e6), jac=True).reason is StopReason.STALLED


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_losses_that_tend_to_zero(lib, dtype):
    xp = lib.xp
    for fun in (lambda x: (xp.sum(x**4), 4 * x**3), lambda x: (xp.sum(xp.exp(-x)), -xp.exp(-x))):
        result = ga.minimize(fun, lib.array([1.0, 2.0], dtype), jac=True)
        assert result.success
        assert result.fun < 1e-30


def test_the_objective_may_keep_reuse_and_overwrite(lib):
    buffer, kept = lib.array(np.zeros(5)), []

    def keeping(x):
        kept.append((x, host(x)))
        loss, buffer[...] = rosenbrock(x)
        return loss, buffer

    def overwriting(x):
        loss, x[...] = rosenbrock(x)
        return loss, x

    def run(fun, jac=True):
        return ga.minimize(fun, lib.array(rosenbrock_start(5)), jac=jac, max_iter=25)

    expected = run(rosenbrock)
    separate = run(lambda x: overwriting(x)[0], lambda x: overwriting(x)[1])
    for result in (run(keeping), run(overwriting), separate):
        buffer[...] = 0
        assert_equal(result.x, expected.x)
        assert_equal(result.jac, expected.jac)
    for x, values in kept:
        assert_equal(x, values)


def test_limits_tol_and_callback():
    problem = problems.logistic(200, 20, correlation=2)
    seen = []
    full = solve(problem, callback=seen.append)
    assert [r.nit for r in seen] == list(range(1, full.nit + 1))
    assert [r.fun for r in seen] == sorted((problem.fun(r.x)[0] for r in seen), reverse=True)
    for limit in range(1, 12):
        losses = problems.losses_of(lambda p, f, n=limit: solve(p, f, max_eval=n), problem)
        assert len(losses) == limit
    assert solve(problem, max_eval=3).reason is StopReason.MAX_EVAL
    short = solve(problem, max_iter=4)
    assert (short.reason, short.nit, short.fun) == (StopReason.MAX_ITER, 4, seen[3].fun)
    loose = solve(problem, tol=1e-3)
    assert loose.success
    assert loose.nfev < 0.7 * full.nfev
    assert loose.fun == pytest.approx(full.fun, rel=1e-2)

    def stop(result):
        result.x[:] = np.nan
        if result.nit == 2:
            raise StopIteration

    stopped = solve(problem, callback=stop)
    assert (stopped.reason, stopped.success) == (StopReason.CALLBACK, False)
    assert_equal(stopped.x, seen[1].x)


@pytest.mark.parametrize("lower", [None, -0.5])
def test_threads_and_backends_agree(restore_threads, lower):
    x0 = np.random.default_rng(0).normal(size=300_001)

    def run():
        return ga.minimize(rosenbrock, x0, jac=True, lower=lower, max_iter=12, history_size=5).x

    ga.set_num_threads(1)
    expected = run()
    ga.set_num_threads(3)
    assert_equal(run(), expected)
    ga.set_backend("portable")
    try:
        assert_close(run(), expected, atol=1e-7)
    finally:
        ga.set_backend("auto")


@pytest.mark.parametrize(("history_size", "max_iter", "pairs"), [(5, 35, 5), (10**9, 3, 3)])
@pytest.mark.parametrize("lower", [None, -2.0])
def test_memory(history_size, max_iter, pairs, lower):
    curvatures, x0 = np.logspace(0, 6, 200_000), np.ones(200_000)

    def fun(x):
        gradient = curvatures * x
        return gradient @ x / 2, gradient

    gc.disable()
    tracemalloc.start()
    try:
        ga.minimize(fun, x0, jac=True, lower=lower, history_size=history_size, max_iter=max_iter)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < (2 * pairs + 8.5) * x0.nbytes
    assert left < x0.nbytes / 2


def test_a_device_is_read_in_small_pieces(monkeypatch):
    x0 = Lib("strict", device="device1").array(np.zeros(500))
    library, sizes = library_of(x0), []
    to_host = library.to_host
    monkeypatch.setattr(library, "to_host", lambda a: sizes.append(a.size) or to_host(a))
    result = ga.minimize(rosenbrock, x0, jac=True, lower=0.0, upper=0.9, max_iter=15)
    assert max(sizes) <= 110
    assert len(sizes) <= 7 * result.nit


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"bounds": [(0, 1)] * 3}, "each of the 2"),
        ({"bounds": (0, 1)}, "lower="),
        ({"bounds": [(0, 1)] * 2, "lower": 0}, "not both"),
        ({"lower": 1, "upper": 0}, "no room"),
        ({"lower": np.nan}, "NaN"),
        ({"lower": np.inf}, "no room"),
        ({"lower": np.zeros(3)}, "broadcast"),
        ({"upper": {"w": 1}}, "'w'"),
        ({"upper": [[1], [2, 3]]}, "equal length"),
        ({"upper": "1"}, "got str"),
        ({"jac": "2-point"}, "jac"),
        ({"tol": -1}, "tol"),
        ({"gtol": np.nan}, "gtol"),
        ({"max_iter": 1.5}, "max_iter"),
        ({"max_eval": 0}, "max_eval"),
        ({"callback": 3}, "callable"),
    ],
)
def test_bad_arguments(options, match):
    with pytest.raises(ga.GradArrayError, match=match):
        ga.minimize(pytest.fail, [0.0, 0.0], **{"jac": True, **options})

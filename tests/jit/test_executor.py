"""The compiled code itself: accuracy, threads, signals and memory."""

import itertools
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import torch
from libraries import assert_close
from processes import python

import gradarray as ga

pytestmark = pytest.mark.kernels
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])
rng = np.random.default_rng(0)


def natively(f, *args):
    fast = ga.jit(f)
    with np.errstate(all="ignore"):
        result = fast(*args)
    assert fast.explain().endswith("in Python: nothing")
    return result


def special_values(dtype):
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.tiny, info.eps / 4, info.eps, 0.5**0.5, 1, 2**0.5, 2, 3]
    edges += [*np.log([info.max, info.tiny, info.smallest_subnormal]), 2.0**24, 1e9, info.max]
    edges = np.abs(np.array(edges, dtype))
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.array([0, np.inf, np.nan], dtype)])
    return np.concatenate([edges, -edges])


def whole_range(dtype):
    bits = rng.integers(0, 256, 4000 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    usual = [rng.normal(0, scale, 2000) for scale in (0.3, 3, 100)]
    return np.concatenate([special_values(dtype), bits[~np.isnan(bits)], *usual]).astype(dtype)


def assert_within(actual, exact, ulps):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        near = np.abs(actual - exact) <= ulps * np.spacing(np.abs(rounded))
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    assert (same | near).all(), (actual[~(same | near)], rounded[~(same | near)])
    assert (np.signbit(actual) == np.signbit(rounded))[exact == 0].all()


EXACT = {
    **{f: f for f in (np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, np.sqrt)},
    ga.softplus: lambda x: np.logaddexp(x, 0),
    ga.sigmoid: lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))),
}


@each_float
@pytest.mark.parametrize("f", EXACT, ids=lambda f: f.__name__)
def test_elementary_functions_are_good_to_a_few_ulp(f, dtype):
    values = whole_range(dtype)
    # Vectors, the small arguments that sin has a vector form for, strides, and single elements.
    for x in values, values[np.abs(values) < 2**24], values[::2], values[5:7]:
        with np.errstate(all="ignore"):
            exact = EXACT[f](x.astype(np.longdouble))
        assert_within(natively(f, x), exact, 4)


FROM_LIBM = "tan asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2 cbrt erf erfc"


@each_float
@pytest.mark.parametrize("name", FROM_LIBM.split())
def test_the_c_librarys_functions_are_accurate(name, dtype):
    f = getattr(np, name, None) or getattr(scipy.special, name)
    x = np.concatenate([whole_range(dtype), 1 + rng.normal(0, 1e-5, 100).astype(dtype)])
    if name == "erfc":
        x = x[x < 4]  # beyond that, SciPy's is not accurate enough to judge by
    with np.errstate(all="ignore"):
        exact = f(x.astype(float))
    assert_within(natively(f, x), exact, 32)


@each_float
def test_powers_are_good_to_a_few_ulp(dtype):
    grid = np.array(list(itertools.product(special_values(dtype), repeat=2))).T
    usual = np.abs(rng.normal(1, 1, 4000)), rng.normal(0, 30, 4000)
    x, y = np.concatenate([grid, usual], axis=1).astype(dtype)
    with np.errstate(all="ignore"):
        exact = x.astype(np.longdouble) ** y
    assert_within(natively(np.power, x, y), exact, 4)


@pytest.mark.parametrize(
    "name",
    "maximum minimum logaddexp less greater_equal equal not_equal divide hypot arctan2".split(),  # noqa: SIM905
)
def test_infinities_and_nan_go_as_in_numpy(name):
    x, f = np.array([0, 1.5, -2, np.inf, -np.inf, np.nan]), getattr(np, name)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(natively(f, x[:, None], x), f(x[:, None], x), 1e-14, strict=True)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("f", [np.max, np.min, np.sum, np.any, np.all, np.prod])
def test_reductions_carry_nan(f, axis):
    x = rng.uniform(0.999, 1.001, (300, 70))
    x[[3, 299], [69, 0]], x[5, 5] = np.nan, 0
    np.testing.assert_allclose(natively(lambda x: f(x, axis), x), f(x, axis), 1e-12, strict=True)


def test_integer_division_rounds_down_and_by_zero_is_numpys():
    x, y = np.array([[7], [-7], [0], [-(2**63)]]), np.array([2, -2, 1])
    np.testing.assert_array_equal(natively(lambda x, y: (x // y, x % y), x, y), np.divmod(x, y))
    fast = ga.jit(lambda x, y: x // y)
    fast(x, y)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert not fast(x, y * 0).any()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_rounded_to_nearest(dtype):
    x = whole_range(np.float32)
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype("f4")
    np.testing.assert_array_equal(natively(lambda x: x.astype(dtype).astype("f4"), x), expected)


@each_float
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 5, 1), (7, 3, 5), (13, 200, 17), (101, 97, 70), (500, 9, 33), (5, 3000, 6)],
)
def test_matrix_products_of_any_size_and_layout(m, k, n, dtype):
    for left, right in itertools.product("CF", repeat=2):
        a = rng.integers(-5, 5, (2, m, k)).astype(dtype, order=left)
        b = rng.integers(-5, 5, (k, n)).astype(dtype, order=right)
        found = natively(lambda a, b: (a @ b, a[0] @ b, (a[1, ::-1] @ b).T @ a[0]), a, b)
        expected = a @ b, a[0] @ b, (a[1, ::-1] @ b).T @ a[0]
        for actual, wanted in zip(found, expected, strict=True):
            assert_close(actual, wanted, 1e-6)


def test_long_float32_sums_are_accurate():
    x = np.full((3_000_000, 2), 0.1, np.float32)
    sums = natively(lambda x: (x.sum(), x.T.copy().sum(1)[0], x[:, 0] @ x[:, 1]), x)
    assert_close(sums, [600_000, 300_000, 30_000], 3e-6)


def mixture_loss(params, points):
    z = (points[:, None] - params["means"]) @ params["mix"]
    return np.mean(ga.logsumexp(-np.sum(z * z, axis=2), axis=1))


@pytest.mark.parametrize("xp", [np, torch])
def test_results_do_not_depend_on_the_thread_count(xp):
    def loss(w, x):
        return xp.mean(ga.logsumexp(xp.tanh(x @ w), axis=1))

    w, x = (xp.asarray(rng.standard_normal(shape, np.float32)) for shape in [(9, 20), (30_000, 9)])
    before, found = ga.runtime_info().num_threads, []
    try:
        for count in (1, 2, 5):
            ga.set_num_threads(count)
            value, grads = ga.value_and_grad(ga.jit(loss))(w, x)
            found.append((float(value), grads.tolist()))
    finally:
        ga.set_num_threads(before)
    assert found[0] == found[1] == found[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_interrupts_a_long_run():
    code = """
        import os, signal, threading, time, numpy as np, gradarray as ga

        signal.signal(signal.SIGINT, signal.default_int_handler)

        def long(x):
            for _ in range(40):
                x = np.tanh(x - x.mean()) ** 3.0
            return x

        fast, x = ga.jit(long), np.linspace(0, 1, 300_000)
        fast(x)
        # Handlers must run in the middle of a call, and not only after it.
        seen = []
        signal.signal(signal.SIGALRM, lambda *_: seen.append(time.perf_counter()))
        signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
        start = time.perf_counter()
        fast(x)
        end = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(sum(0.75 * start + 0.25 * end < t < 0.25 * start + 0.75 * end for t in seen) > 0)
        try:
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                fast(x)
        except KeyboardInterrupt:
            print(np.allclose(fast(x), long(x)))
    """
    assert python(code).split() == ["True", "True"]


def peak_bytes(call):
    call()
    # The workspace that was kept would hide what a call needs.
    ga._program.builder.executor.release_workspace()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def chain(x, block):
    for _ in range(8):
        x = block(x)
    return x.sum()


def block(x):
    for _ in range(6):
        x = np.tanh(x - x.mean())
    return x


@pytest.mark.parametrize("name", ["mixture", "chain", "remat"])
def test_a_compiled_gradient_needs_no_more_memory_than_the_plain_one(name):
    if name == "mixture":
        params = {"means": rng.normal(size=(8, 4)), "mix": np.eye(4)}
        loss, args = mixture_loss, (params, rng.normal(size=(20_000, 4)))
    else:
        loss, args = (
            chain,
            (rng.normal(size=100_000), ga.remat(block) if name == "remat" else block),
        )
    compiled, plain = ga.grad(ga.jit(loss)), ga.grad(loss)
    # Its result has memory from the start, and an operation's result cannot replace its operand.
    allowance = 0 if name == "mixture" else 2.1 * args[0].nbytes
    assert peak_bytes(lambda: compiled(*args)) <= peak_bytes(lambda: plain(*args)) + allowance

"""`jit` with the other transforms, inside itself, and around the lookups."""

import functools

import numpy as np
import pytest
import torch
from libraries import assert_close

import gradarray as ga

X = np.array([0.5, -1.0, 2.0])
each_xp = pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])


def recordings(fast):
    return fast.explain().count("made because")


def curved(x):
    xp = ga.array_namespace(x)
    return xp.sum(xp.sin(x) * x[0] ** 2)


def around(f):
    """Hides that a function is jitted, so that the tape calls it like any other."""
    return lambda x: 3 * f(x * 0.5) + f(x)


TRANSFORMS = {
    "grad": ga.grad,
    "grad around": lambda f: ga.grad(around(f)),
    "second order": lambda f: ga.grad(lambda x: (ga.grad(f)(x) ** 2).sum()),
    "second order around": lambda f: ga.grad(lambda x: (ga.grad(around(f))(x) ** 2).sum()),
    "vjp": lambda f: lambda x: ga.vjp(f, x)[1](x[1] * 1),
    "jvp": lambda f: lambda x: ga.jvp(f, x, x * x)[1],
    "remat": lambda f: ga.grad(around(ga.remat(f))),
}


@each_xp
@pytest.mark.parametrize("place", ["inside", "outside", "both"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_nest_in_either_order(name, place, xp):
    transform = TRANSFORMS[name]
    fast = transform(curved if place == "outside" else ga.jit(curved))
    fast = fast if place == "inside" else ga.jit(fast)
    for x in map(xp.asarray, (X, X[::-1].copy())):
        assert_close(fast(x), transform(curved)(x), 1e-12)


def test_a_tape_takes_a_jitted_function_with_several_results():
    fast = ga.jit(lambda a, b, scale: {"sum": a + b * scale, "top": np.argmax(a), "unused": a * b})
    tape = ga.Tape()
    p = tape.watch({"a": X, "b": X.copy(), "scale": 3.0})
    result = fast(p["a"], p["b"], p["scale"])
    grads = tape.backward(result["sum"][result["top"]])
    assert_close([grads["a"], grads["b"]], [[0, 0, 1], [0, 0, 3]])
    assert_close(grads["scale"], 2)


def test_one_array_in_two_arguments_gets_two_gradients():
    fast = ga.jit(lambda a, b: np.sum(a * b**2))
    for f in fast, lambda a, b: fast(a, b):
        assert_close(ga.grad(f, argnums=(0, 1))(X, X), [X**2, 2 * X**2])


@pytest.mark.parametrize("outer", [lambda f: f, ga.jit], ids=["plain", "jitted"])
def test_unused_values_contribute_zero_across_the_boundary(outer):
    root, select = ga.jit(np.sqrt), ga.jit(lambda y, x: np.where(x > 0, y, 0))
    functions = [
        lambda x: np.where(x > 0, np.sqrt(x), 0).sum(),
        lambda x: np.where(x > 0, root(x), 0).sum(),
        lambda x: select(np.sqrt(x), x).sum(),
    ]
    for f in functions:
        gradient = ga.grad(outer(f))
        with np.errstate(invalid="ignore"):
            assert_close([gradient(np.array([x, 4.0])) for x in (1, -1)], [[0.5, 0.25], [0, 0.25]])


@pytest.mark.parametrize("outer", [lambda f: f, ga.jit], ids=["plain", "jitted"])
def test_a_jitted_function_in_a_loop_is_recorded_once(outer):
    runs = []

    def step(y, rate):
        runs.append(1)
        return y + 0.01 * np.sin(y * rate)

    def loss(p, step):
        y = p["start"]
        for _ in range(50):
            y = step(y, p["rate"])
        return np.sum(y**2)

    fast, gradient = ga.jit(step), ga.grad(outer(loss))
    found = [gradient({"start": X, "rate": rate}, fast) for rate in (0.3, 0.9)]
    # Once forward and once backward, and a third time for the first step's NumPy scalar.
    assert len(runs) == 3 * recordings(fast) <= 9
    expected = ga.grad(loss)({"start": X, "rate": 0.9}, step)
    assert_close([*found[1]["start"], found[1]["rate"]], [*expected["start"], expected["rate"]])


def test_a_branch_in_an_inner_function_follows_the_data():
    inner = ga.jit(lambda x: x * 2 if x[0] > 0 else x * 3)
    outer = ga.jit(lambda x: inner(inner(x) - 1.5))
    assert_close([outer(X), outer(-X), outer(4 * X)], [6 * X - 4.5, -9 * X - 4.5, 16 * X - 3])


def test_an_inner_function_may_close_over_the_outer_ones_values():
    def loss(w):
        return ga.jit(lambda x: np.sum(x * w**2))(X) + ga.jit(lambda y: np.sum(y * w))(w)

    gradient = ga.grad(ga.jit(loss))
    assert_close([gradient(X), gradient(2 * X)], [2 * X * X + 2 * X, 4 * X * X + 4 * X])
    with pytest.warns(RuntimeWarning, match="traced array"):
        assert_close(ga.grad(loss)(X), 2 * X * X + 2 * X)


def test_a_write_to_a_traced_argument_reaches_the_caller():
    def double(y):
        y *= 2

    def loss(x):
        y = np.exp(x)
        ga.jit(double)(y)
        return y.sum()

    with pytest.warns(RuntimeWarning, match="writes"):
        assert_close(ga.grad(loss)(X), 2 * np.exp(X))


def test_a_change_before_the_backward_pass_raises():
    scale = 1.0
    _, pullback = ga.vjp(ga.jit(lambda x: x * scale), X)
    scale = 2.0
    with pytest.raises(ga.InvalidArgumentError, match=r"scale.*backward pass"):
        pullback(X)


def test_a_plain_argument_may_be_changed_before_the_backward_pass():
    data, fast = X.copy(), ga.jit(np.multiply)
    _, pullback = ga.vjp(lambda w: fast(w, data), X)
    data[:] = 0
    assert_close(pullback(np.ones(3)), X)


def test_minimize_runs_one_recording_and_keeps_it():
    fast = ga.jit(lambda p, y: np.sum((np.exp(p["a"]) - y) ** 2) + (p["b"] - 2) ** 2)
    for level in (3.0, 5.0):
        result = ga.minimize(fast, {"a": np.zeros(2), "b": 0.0}, args=(np.full(2, level),))
        assert result.success
        assert_close([*result.x["a"], result.x["b"]], [np.log(level)] * 2 + [2])
    assert recordings(fast) == 1


def test_a_custom_backward_pass_is_recorded():
    clipped = ga.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x * 1, None), lambda _, g: (np.clip(g, -1, 1),))
    gradient = ga.grad(ga.jit(lambda x: np.sum(clipped(x) ** 2)))
    assert_close([gradient(X), gradient(X / 10)], [[1, -1, 1], X / 5])


def lookups(xp):
    def ragged(mode):
        return lambda t, ids, offsets, w: ga.embedding_bag(t, ids, offsets, mode=mode)

    return {
        "rows": lambda t, ids, *_: ga.embedding(t, ids[:4]) * ga.embedding(t, ids[-4:]),
        "padded rows": lambda t, ids, *_: ga.embedding(t, ids[:6], padding_id=2),
        "dot": lambda t, ids, *_: ga.embedding_dot(
            t, ids[:6].reshape(2, 3), ga.embedding(t, ids[:2])
        ),
        "sum": ragged("sum"),
        "mean": ragged("mean"),
        "two bags": lambda t, *rest: ragged("sum")(t, *rest) * ragged("mean")(t, *rest),
        "padded bags": lambda t, ids, offsets, w: ga.embedding_bag(t, ids, offsets, padding_id=2),
        "weighted": lambda t, ids, offsets, w: ga.embedding_bag(t, ids, offsets, weights=w),
        "max": ragged("max"),
    }


@each_xp
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("hidden", [False, True], ids=["whole", "on a tape"])
@pytest.mark.parametrize("name", lookups(np))
def test_lookups_stay_sparse_for_any_number_of_ids(name, hidden, dtype, xp):
    def loss(table, *batch):
        return xp.sum(xp.sin(lookups(xp)[name](table, *batch)))

    rng, fast = np.random.default_rng(0), ga.jit(loss)
    table = xp.asarray(rng.random((7, 3)).astype(dtype))
    in_bags = name not in ("rows", "padded rows", "dot")
    for count in (8, 11, 30) if in_bags else (8, 8, 8):
        offsets = np.array([0, *sorted(rng.integers(count, size=2))])
        batch = rng.integers(7, size=count), offsets, rng.random(count).astype(dtype)
        batch = tuple(map(xp.asarray, batch if name == "weighted" else (*batch[:2], np.zeros(1))))
        rows = ga.grad((lambda *args: fast(*args)) if hidden else fast)(table, *batch)
        expected = ga.grad(loss)(table, *batch)
        assert rows.indices.tolist() == expected.indices.tolist()
        assert rows.values.dtype == table.dtype
        assert_close(rows.values, expected.values, 1e-2 if dtype == "float16" else 1e-5, 1e-3)
    assert recordings(fast) == 1 + hidden


def test_the_gradient_of_a_method_or_a_partial_is_one_recording():
    class Model:
        @ga.jit
        def loss(self, w, data):
            return np.sum(w * w * data)

    for data in 3 * X, 2 * X:
        partial = functools.partial(Model.loss, None, data=data)
        assert_close(ga.grad(partial)(X), 2 * X * data)
    assert recordings(Model.loss) == 1
    assert_close(ga.grad(Model().loss, argnums=1)(X, X), X * X)
    assert recordings(Model.loss) == 2


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_of_equal_sizes_may_change_their_size(mode):
    def loss(table, ids):
        return np.sum(ga.embedding_bag(table, ids, mode=mode) ** 2)

    fast, table = ga.jit(loss), np.arange(10.0).reshape(5, 2)
    for size in (2, 3, 7):
        ids = np.arange(3 * size).reshape(3, size) % 5
        rows = ga.grad(fast)(table, ids)
        assert_close(rows.to_dense(), ga.grad(loss)(table, ids).to_dense())
        assert not np.shares_memory(rows.indices, ids)
    assert recordings(fast) == 1

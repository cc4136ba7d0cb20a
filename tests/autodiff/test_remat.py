import tracemalloc

import numpy as np
import pytest
import torch
from libraries import assert_close

import gradarray as ga

rng = np.random.default_rng(0)
X, W = rng.normal(size=(2, 3, 3))


def unchanged(f):
    return f


def closures(wrap, p):
    xp, h = ga.array_namespace(p["x"]), p["x"]
    for scale in (1.0, 0.5, 2.0):
        w = p["w"] * scale
        h = wrap(lambda h: xp.tanh(h @ w) * scale + p["x"])(h)  # noqa: B023
    return xp.sum(h * h)


def trees(wrap, p):
    xp = ga.array_namespace(p["x"])
    block = wrap(lambda p, *, k: {"a": xp.sin(p["x"]) * k, "b": [p["w"] ** 2, p["x"]], "k": k})
    out = block(p, k=3)
    return xp.sum(out["a"] * out["b"][1]) * out["k"]


def nested(wrap, p):
    xp = ga.array_namespace(p["x"])
    inner = wrap(lambda h: ga.relu(h @ p["w"]) ** 2)
    return xp.sum(wrap(lambda h: inner(xp.sin(inner(h))))(p["x"]))


def inner_gradient(wrap, p):
    xp = ga.array_namespace(p["x"])
    return xp.sum(wrap(ga.grad(lambda x: xp.sum(xp.sin(x @ p["w"]))))(p["x"]) ** 2)


def writes_around(wrap, p):
    xp, h = ga.array_namespace(p["x"]), p["x"] * 1

    def block(h):
        y = xp.sin(h @ p["w"])
        y[0, :] = y[1, :] * 2
        return y

    for row in range(2):
        h[row, :] = wrap(block)(h)[row, :]
    return xp.sum(h * h)


def views(wrap, p):
    h = p["x"] * p["w"]
    row, (y, part) = wrap(lambda h: h[0, :])(h), wrap(lambda h: (y := h * h, y[1, :]))(h)
    row *= 2
    part *= 3
    return ga.array_namespace(h).sum(h * y)


@pytest.mark.parametrize("loss", [closures, trees, nested, inner_gradient, writes_around, views])
def test_derivatives_are_those_without_remat(each_lib, loss):
    p = {"x": each_lib.array(X), "w": each_lib.array(W)}

    def derivatives(wrap):
        value, grads = ga.value_and_grad(lambda p: loss(wrap, p))(p)
        second = ga.jvp(ga.grad(lambda p: loss(wrap, p)), p, p)[1]
        return value, grads["x"], second["x"], ga.jvp(lambda p: loss(wrap, p), p, p)[1]

    for ours, expected in zip(derivatives(ga.remat), derivatives(unchanged), strict=True):
        assert_close(ours, expected, 1e-10, 1e-12)


def test_a_pullback_repeats_and_a_tape_works():
    pullback = ga.vjp(ga.remat(np.sin), X)[1]
    assert_close(pullback(W), np.cos(X) * W)
    assert_close(pullback(X), np.cos(X) * X)
    tape = ga.Tape()
    assert_close(tape.backward(ga.remat(np.sin)(tape.watch(X)).sum())["x"], np.cos(X))


def test_rows_stay_sparse():
    def loss(table):
        block = ga.remat(lambda ids: np.sin(ga.embedding(table, ids)).sum())
        return block(np.array([2])) + block(np.array([0]))

    rows = ga.grad(loss)(X)
    assert sorted(rows.indices) == [0, 2]
    assert_close(rows, np.cos(X) * [[1], [0], [1]])


def test_memory_is_saved():
    def block(h):
        for _ in range(10):
            h = ga.relu(np.sin(h))
        return h

    def peak(block):
        def loss(h):
            for _ in range(10):
                h = block(h)
            return h.sum()

        tracemalloc.start()
        try:
            ga.grad(loss)(np.ones(20_000))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(ga.remat(block)) < peak(block) / 3


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0, ga.remat(np.sqrt)(x), 0),
        lambda x: ga.remat(lambda y: np.where(x > 0, y, 0))(np.sqrt(x)),
        lambda x: ga.remat(lambda y: y * 1)(np.sqrt(x))[1],
    ],
)
def test_unused_values_contribute_nothing_across_it(f):
    with np.errstate(invalid="ignore"):
        assert ga.grad(lambda x: f(x).sum())(np.array([-1.0, 4.0])).tolist() == [0, 0.25]


@pytest.mark.parametrize("size", [3, 20_000])
@pytest.mark.parametrize("start", [0.0, 1.0], ids=["same results", "other results"])
def test_random_numbers_are_refused(each_lib, size, start):
    draws = np.random.default_rng(0)
    noisy = ga.remat(lambda x: x * each_lib.array(draws.uniform(size=size)))
    with pytest.raises(ga.InvalidArgumentError, match="random numbers"):
        ga.grad(lambda x: ga.array_namespace(x).sum(noisy(x)))(each_lib.array(np.full(size, start)))


@pytest.mark.parametrize(
    "change",
    [
        lambda state, x: state["scale"].put(12_345, 2),
        lambda state, x: state.update(power=2),
        lambda state, x: state.update(f=np.tanh),
        lambda state, x: state.update(x=x * 1),
    ],
    ids=["one element", "number", "function", "traced array"],
)
def test_a_change_to_what_it_reads_is_refused(change):
    def loss(x):
        state = {"scale": np.ones(20_000), "power": 3, "f": np.sin, "x": x}
        y = ga.remat(lambda: state["f"](state["x"] * state["scale"]) ** state["power"])()
        change(state, x)
        return y.sum()

    with pytest.raises(ga.InvalidArgumentError, match="has changed"):
        ga.grad(loss)(np.zeros(20_000))


def test_a_plain_argument_may_be_refilled():
    def loss(x):
        scale = W.copy()
        y = ga.remat(np.multiply)(x, scale)
        scale[:] = 0
        return y.sum()

    assert_close(ga.grad(loss)(X), W)


def test_a_write_to_an_argument_is_refused():
    with pytest.raises(ga.InvalidArgumentError, match="writes to a traced argument"):
        ga.grad(lambda x: ga.remat(lambda h: h.__imul__(2))(x * 1).sum())(X)


def test_torch_grad_mode():
    @ga.remat
    def block(x):
        with torch.no_grad():
            scale = x * 2
        return x * scale

    assert_close(ga.grad(lambda x: block(x).sum())(torch.tensor(X)), 2 * X)
    with torch.no_grad():
        assert_close(ga.grad(lambda x: block(x).sum())(torch.tensor(X)), 4 * X)


def test_custom_vjp_inside():
    square = ga.custom_vjp(np.square)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (g * 2 * x,))
    assert_close(ga.grad(ga.remat(lambda x: square(np.sin(x)).sum()))(X), np.sin(2 * X))


def test_with_jit_in_either_order():
    def block(h):
        return np.tanh(np.exp(h) * 0.3)

    def loss(h, block):
        return block(block(h)).sum()

    inside = ga.jit(ga.grad(lambda h: loss(h, ga.remat(block))))
    outside = ga.remat(ga.jit(block))
    for h in rng.normal(size=(3, 5000)):
        assert_close(inside(h), ga.grad(loss)(h, block), 1e-10)
        assert_close(ga.grad(loss)(h, outside), ga.grad(loss)(h, block), 1e-10)

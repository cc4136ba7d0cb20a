"""grad, vjp, custom_vjp and check_grads: trees, dtypes, nesting, kinks and memory."""

import gc
import sys
import weakref

import numpy as np
import pytest
import scipy.special
import torch
from libraries import FLOATS, NUMPY, TORCH, assert_close, assert_equal, dtype_of, host

import gradarray as ga


def total(x):
    return ga.array_namespace(x).sum(x)


def test_tied_frozen_and_unused_leaves_get_none(any_lib):
    w = any_lib.array([1.0, 2.0])
    tree = {"a": w, "b": [w, any_lib.array([3.0])], "n": any_lib.array([1]), "u": w + 1}
    grads = ga.grad(lambda p: total(p["a"] * p["b"][0] * p["b"][1]))(ga.Parameters(tree, "b.1"))
    assert_equal(grads["a"], [6, 12] if any_lib.mutable else [3, 6])
    assert (grads["b"][0] is None) == any_lib.mutable
    assert grads["b"][1] is grads["n"] is grads["u"] is None
    assert_equal(ga.grad(lambda x: 1.0)(w), [0, 0])


def test_python_floats_adapt_to_the_arrays_that_they_meet(lib):
    def loss(p):
        return total((p["scale"] * 2) * p["w"]), {"w": p["w"] * p["scale"]}

    (value, aux), grads = ga.value_and_grad(loss, True)({"scale": 0.5, "w": lib.array([1.0, 2.0])})
    assert dtype_of(value) == dtype_of(aux["w"]) == dtype_of(grads["w"]) == "float32"
    assert_equal(aux["w"], [0.5, 1])
    assert (type(grads["scale"]), grads["scale"]) == (float, 6.0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_gradients_keep_the_dtype_and_are_summed_in_float32(lib, dtype):
    def loss(p):
        return total(p["x"] * p["scale"] + ga.embedding(p["table"], [0] * 3000))

    shapes = {"x": 3000, "scale": (), "table": 2}
    value, grads = ga.value_and_grad(loss)(
        {k: lib.array(np.ones(s), dtype) for k, s in shapes.items()}
    )
    assert {dtype_of(x) for x in (value, grads["x"], grads["scale"], grads["table"].values)} == {
        dtype
    }
    assert_close(value, 6000, 1e-2)
    assert_close(grads["scale"], 3000, 1e-2)


def test_torch_records_no_graph():
    layer, other = torch.nn.Linear(2, 2), torch.nn.Parameter(torch.ones(2))
    layer.bias.requires_grad = False
    value, grads = ga.value_and_grad(lambda p: (other @ p["weight"] * other + p["bias"]).sum())(
        layer.named_parameters()
    )
    assert (value.requires_grad, grads["weight"].requires_grad, grads["bias"]) == (
        False,
        False,
        None,
    )
    assert_equal(grads["weight"], np.ones((2, 2)))


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (np.sum, 3, "no floating"),
        (np.sin, np.ones(2), "scalar"),
        (lambda x: (x, 1), 1.0, "has_aux"),
    ],
)
def test_bad_calls_say_why(f, x, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        ga.grad(f)(x)


def test_an_inner_function_may_close_over_an_outer_variable():
    assert ga.grad(lambda x: x * ga.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ga.grad(lambda x: x * ga.grad(lambda y: x * y * y)(x))(2.0) == 24
    assert ga.grad(ga.grad(ga.grad(np.sin)))(0.3) == pytest.approx(-np.cos(0.3))


def test_a_pullback_is_reusable_and_differentiable(lib):
    x = lib.array([0.0, 1.0], "float64")
    y, pullback = ga.vjp(lambda x: {"e": ga.array_namespace(x).exp(x), "s": x * 3}, x)
    y["e"][...] = 0.0
    assert_close(pullback({"e": x + 1, "s": x}), [1, 2 * np.e + 3])
    assert_close(pullback({"e": None, "s": x}), [0, 3])
    assert_close(ga.grad(lambda v: total(pullback({"e": v})))(x), [1, np.e])
    with pytest.raises(ga.InvalidArgumentError, match="shape"):
        pullback({"e": x[:1]})


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda xp, x: xp.linalg.vector_norm(x) ** 2, [0, 0], [0, 0]),
        (
            lambda xp, x: xp.linalg.vector_norm(x, ord=3) + xp.std(x) + xp.sum(abs(x)),
            [0, 0],
            [0, 0],
        ),
        (lambda xp, x: xp.prod(x), [2, 0, 3], [0, 6, 0]),
        (lambda xp, x: xp.sum(xp.cumulative_prod(x)), [2, 0, 0], [1, 2, 0]),
        (lambda xp, x: xp.max(x), [2, 1, 2], [0.5, 0, 0.5]),
        (lambda xp, x: xp.sum(xp.maximum(x, 1.0)), [2, 1, 0], [1, 0.5, 0]),
        (lambda xp, x: xp.sum(xp.unique_values(x) ** 2), [2, 1, 2], [2, 2, 2]),
        (lambda xp, x: xp.sum(xp.sqrt(ga.relu(x)) + x**0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda xp, x: xp.linalg.det(x), [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (lambda xp, x: xp.sum(xp.linalg.eigvalsh(x)), np.eye(2), np.eye(2)),
        (lambda xp, x: ga.logsumexp(x), [-np.inf, -np.inf], [0, 0]),
        (lambda xp, x: ga.cross_entropy(x, 0), [-1e4, 1e4, -np.inf], [-1, 1, 0]),
        (
            lambda xp, x: xp.sum(xp.linspace(x[0], x[1], 3) + xp.full((3,), x[0])),
            [1, 2],
            [4.5, 1.5],
        ),
        (lambda xp, x: xp.sum(xp.full_like(x, x[0]) + xp.nextafter(x, x * 2)), [1, 2], [3, 1]),
    ],
)
def test_kinks_and_extremes(lib, f, x, expected):
    gradient = ga.grad(lambda x: f(ga.array_namespace(x), x))(lib.array(x, "float64"))
    assert_close(gradient, expected, 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("f", "x"),
    [(np.prod, [2.0, 0, 0]), (np.linalg.det, np.diag([1.0, 0, 0])), (np.cumprod, [0.0, 2, 0])],
)
def test_second_derivatives_with_zero_factors(f, x):
    ga.check_grads(f, np.array(x), order=2)


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-12), ("float32", 2e-5)])
def test_gelu_is_accurate_in_both_tails(lib, dtype, rtol):
    x = np.linspace(-12, 12, 997).astype(dtype)
    assert_close(ga.gelu(lib.array(x)), x * scipy.special.ndtr(x.astype("f8")), rtol)


def test_lookups_stay_sparse_unless_the_table_is_used_densely(lib):
    def sparse(t):
        return total(ga.embedding(t, lib.array([[1, 0]]), padding_id=0)) + total(
            ga.embedding(t, [1, 2])
        )

    table = lib.array(np.ones((3, 2)))
    rows = ga.grad(sparse)(table)
    assert sorted(host(rows.indices)) == [1, 1, 2]
    dense = ga.grad(lambda t: sparse(t) + total(t))(table)
    assert not isinstance(dense, ga.SparseRows)
    assert_equal(dense, host(rows) + 1)
    for bad in (-1, 3):
        with pytest.raises(ga.RowIndexError):
            ga.embedding(table, lib.array([bad]))
        with pytest.raises(ga.RowIndexError):
            ga.cross_entropy(table, lib.array([0, 0, bad]))


def test_a_lookup_costs_nothing_for_the_height():
    table = np.broadcast_to(np.ones(4), (10**12, 4))
    assert ga.grad(lambda t: ga.embedding_bag(t, [[5, 10**11]]).sum())(table).values.shape == (2, 4)


def scaled_sine(error):
    sine = ga.custom_vjp(lambda x: ga.array_namespace(x).sin(x))
    sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * ga.array_namespace(x).cos(x) * error,))
    return sine


@pytest.mark.parametrize(
    ("dtype", "error"), [("float64", 1.001), ("float32", 1.1), ("float64", np.nan)]
)
@pytest.mark.parametrize("scale", [1e-10, 1.0, 1e10])
def test_the_checker_tells_a_wrong_rule_from_a_right_one(lib, dtype, error, scale):
    x = {"w": lib.array([0.3, 1.0, 0.0], dtype)}
    ga.check_grads(lambda p: scaled_sine(1.0)(p["w"]) * scale, x, order=2)
    with pytest.raises(ga.GradientMismatchError, match="'w'"):
        ga.check_grads(lambda p: scaled_sine(error)(p["w"]) * scale, x)


def test_the_checker_accepts_a_stationary_point_and_finds_a_second_order_fault():
    ga.check_grads(lambda x: np.sum((x - 1) ** 2 * np.exp(x)), np.ones(3))
    ga.check_grads(lambda x: x**3, 0.0)
    square = ga.custom_vjp(np.square)
    square.defvjp(lambda x: (square(x), ga.stop_gradient(x)), lambda x, g: (2 * g * x,))
    with pytest.raises(ga.GradientMismatchError, match="order 2"):
        ga.check_grads(square, 1.5, order=2)


def test_a_custom_rule_takes_trees_and_runs_once():
    calls = []
    both = ga.custom_vjp(lambda k, p: (p["a"] * k, p["a"] * p["b"], p["b"]), nondiff_argnums=(0,))

    def backward(k, p, g):
        calls.append(g[2])
        return ({"a": g[0] * k + g[1] * p["b"], "b": g[1] * p["a"] + g[2]},)

    both.defvjp(lambda k, p: (both(k, p), p), backward)
    assert ga.grad(lambda p: sum(both(5, p=p)[:2]))({"a": 2.0, "b": 3.0}) == {"a": 8, "b": 2}
    assert calls == [0]
    both.defvjp(lambda k, p: (both(k, p), p), lambda k, p, g: ({"a": np.ones(2)},))
    with pytest.raises(ga.InvalidArgumentError, match="shape"):
        ga.grad(lambda p: both(5, p)[0])({"a": 2.0, "b": 3.0})


def test_a_long_chain_runs_and_is_freed():
    def chain(x):
        for _ in range(100_000):
            x = x + 1.0
        return x

    assert ga.grad(chain)(np.zeros(())) == 1
    assert ga.vjp(chain, np.zeros(()))[0] == 100_000


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=str)
def test_the_tape_keeps_only_what_a_rule_needs(lib):
    def loss(x):
        unneeded = x * 2.0
        seen = weakref.ref(ga.stop_gradient(unneeded))
        y = total((unneeded + 1.0) @ lib.array([1.0]))
        del unneeded
        assert seen() is None
        return y

    assert_equal(ga.grad(loss)(lib.array([[1.0]])), [[2]])


def test_memory_stays_flat_without_the_collector():
    params = {"t": np.ones((4, 3)), "w": np.ones((3, 2))}
    step = ga.value_and_grad(
        lambda p: ga.logsumexp(ga.embedding(p["t"], np.arange(2)) @ p["w"].T.T)
    )
    step(params)
    gc.collect()
    gc.disable()
    try:
        blocks = []
        for _ in range(10):
            for _ in range(1000):
                step(params)
            blocks.append(sys.getallocatedblocks())
        # The first rounds fill the interpreter's free lists.
        assert blocks[-1] - blocks[4] < 100
        assert gc.collect() == 0
    finally:
        gc.enable()

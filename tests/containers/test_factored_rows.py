"""A lookup's gradient in factored form acts as the same rows with their values written out."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from libraries import NUMPY, TOLERANCE, assert_close, assert_equal, dtype_of, host

import gradarray as ga
from gradarray import wire

HEIGHT = 40


def lookups(lib, dtype="float32", width=20):
    """A table, a function for its gradient through every kind of lookup, and that as an array."""
    rng = np.random.default_rng(0)
    table = lib.array(rng.normal(size=(HEIGHT, width)), dtype)
    ids = rng.integers(HEIGHT - 5, size=(3, 6, 4))
    # Small integers and quarters, so that every dtype holds the products exactly.
    g, weights = rng.integers(-3, 4, (6, width)) / 4, rng.integers(-3, 4, (6, 4)) / 4
    dense = np.zeros((HEIGHT, width))
    np.add.at(dense, ids[0], g[:, None] / 4)
    np.add.at(dense, ids[1], weights[..., None] * g[:, None])
    np.add.at(dense, ids[2, :, 0], g)
    ids, g, weights = lib.array(ids), lib.array(g, dtype), lib.array(weights, dtype)

    def loss(table):
        xp = ga.array_namespace(table)
        rows = ga.embedding_bag(table, ids[0, ...]) + ga.embedding(table, ids[2, :, 0])
        return xp.sum(rows * g) + xp.sum(ga.embedding_dot(table, ids[1, ...], g) * weights)

    return table, lambda: ga.grad(loss)(table), dense


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("optimizer", [ga.RowAdagrad, ga.Adam])
@pytest.mark.parametrize("width", [3, 20])
def test_a_clipped_step(lib, dtype, optimizer, width):
    table, gradient, dense = lookups(lib, dtype, width)
    rows = np.unique(host(gradient().indices))
    expected = host(table).astype("f8")
    optimizer(expected, lr=0.5).step(ga.SparseRows(rows, dense[rows], dense.shape), max_norm=1)
    info = optimizer(table, lr=0.5).step(gradient(), max_norm=1)
    assert info.grad_norm == pytest.approx(np.linalg.norm(dense), rel=1e-6)
    assert_close(table, expected, TOLERANCE[dtype], TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_other_use(lib, dtype):
    table, gradient, dense = lookups(lib, dtype)
    total = ga.Gradients(gradient())
    total += gradient()
    assert_equal(total["x"], 2 * dense)
    assert ga.Gradients(gradient()).norm(1) == pytest.approx(abs(dense).sum(), rel=1e-12)
    assert_equal(ga.Gradients(gradient()).clipped_by_value(0.5)["x"], dense.clip(-0.5, 0.5))
    assert_equal(ga.Gradients(gradient()).scaled_for(table, 2, "float32")["x"], 2 * dense)
    for rows in (gradient(), gradient().coalesce(), copy.deepcopy(gradient())):
        assert dtype_of(rows.values) == dtype
        assert_equal(rows, dense)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_pickles_and_frames_hold_the_values(dtype):
    table, gradient, dense = lookups(NUMPY, dtype)
    pickled = pickle.dumps(gradient())
    assert b"Term" not in pickled
    assert_equal(pickle.loads(pickled), dense)
    batch = wire.GradientBatch.from_gradients(gradient(), "run", 0)
    assert_equal(wire.decode_binary(wire.encode_binary(batch)).to_gradients(table)["x"], dense)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_edit_of_the_values_counts_and_reaches_nothing_else(dtype):
    table, gradient, dense = lookups(NUMPY, dtype)
    rows, before = gradient(), table.copy()
    kept = ga.Gradients(rows).cast_for(table, "float32")["x"]
    rows.values[:] = 0
    ga.RowAdagrad(table).step(rows)
    assert_equal(table, before)
    assert_equal(kept, dense)


def test_the_callers_arrays_may_change_afterwards():
    ids, queries, g = np.array([[0, 1]]), np.ones((1, 9000)), np.ones((1, 2))
    rows = ga.vjp(lambda t: ga.embedding_dot(t, ids, queries), np.ones((2, 9000)))[1](g)
    ids[:], queries[:], g[:] = 0, 0, 0
    assert_equal(rows, np.ones((2, 9000)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_step_on_bags_never_holds_a_row_for_each_id(dtype):
    table, ids = np.ones((50, 256), dtype), np.arange(20_000).reshape(20, -1) % 50
    opt = ga.RowAdagrad(table)

    def loss(t):
        queries = ga.relu(np.tanh(ga.embedding_bag(t, ids)))
        return np.mean(ga.embedding_dot(t, ids, queries))

    gradient = ga.grad(loss)
    gradient(table)
    tracemalloc.start()
    opt.step(ga.Gradients(rows := gradient(table)), max_norm=1)
    ga.Gradients(rows).clipped_by_norm(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ids.size * 256 * 4 / 5
    assert (table < 1).all()


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("width", [8, 32, 50, 64, 128, 1024])
def test_row_adagrad_on_bags_of_every_width(dtype, width):
    rng, height = np.random.default_rng(0), 300_000 // width
    table, ids = (
        NUMPY.array(rng.normal(size=(height, width)), dtype),
        rng.integers(height, size=(90, 9)),
    )
    g = rng.normal(size=(90, width)).astype("f4") * (np.arange(90)[:, None] % 7 != 0)
    dense = np.zeros(table.shape)
    np.add.at(dense, ids, g[:, None])
    squares = np.mean(dense**2, axis=1, keepdims=True)
    expected = host(table) * np.where(squares, 0.5, 1) - dense / (np.sqrt(squares) + 1e-10)
    opt = ga.RowAdagrad(table, lr=1, decay=0.5)
    opt.step(ga.grad(lambda t: np.sum(ga.embedding_bag(t, ids, mode="sum") * g))(table))
    assert_close(table, expected, TOLERANCE[dtype], TOLERANCE[dtype])
    assert_close(opt.accumulator("x"), squares[:, 0], 1e-6)

import math
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layouts import LAYOUTS, laid_out
from libraries import FLOATS, NUMPY, TOLERANCE, TORCH, assert_close, assert_equal, dtype_of, host

import gradarray as ga

ROWS = [[1.0, 2], [3, 4], [5, 6]]
GRADIENT = [[1.0, -1], [0, 0], [2, 2]]


def by_the_formula(table, bias, acc, grad, bias_grad, mask, lr, decay):
    """The documented rule, one row at a time, in float64."""
    width = math.prod(table.shape[1:])
    for r in range(len(table)):
        g = grad[r] * (mask[r] != 0)
        squares = float(np.sum(g * g))
        if bias_grad is None:
            acc[r] += squares / width
        else:
            acc[r] += (squares + bias_grad[r] ** 2) / (width * (mask[r] != 0) + 1)
        rate = lr / (math.sqrt(acc[r]) + 1e-10)
        table[r] = table[r] * (decay if squares > 0 else 1) - rate * g
        if bias_grad is not None:
            bias[r] -= rate * bias_grad[r]


def test_worked_example(any_lib):
    opt = ga.RowAdagrad({"t": any_lib.array(ROWS)}, lr=0.1)
    opt.step({"t": any_lib.array(GRADIENT)})
    assert_close(opt.params["t"], [[0.9, 2.1], [3, 4], [4.9, 5.9]])
    assert_equal(opt.accumulator("t"), [1, 0, 4])


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_worked_example_with_bias_mask_and_decay(any_lib, shape):
    params = {"t": any_lib.array(ROWS), "b": any_lib.array(np.zeros(shape), "float32")}
    opt = ga.RowAdagrad(params, lr=0.1, biases={"t": "b"})
    grads = {
        "t": any_lib.array(GRADIENT),
        "b": any_lib.array(np.reshape([1, 0, 3], shape), "float32"),
    }
    opt.step(grads, row_mask={"t": any_lib.array(np.reshape([1, 1, 0], shape))}, decay=0.5)
    assert_close(opt.params["t"], [[0.4, 1.1], [3, 4], [5, 6]])
    assert_close(opt.params["b"], np.reshape([-0.1, 0, -0.1], shape))
    assert_equal(opt.accumulator("t"), [1, 0, 9])
    assert opt.accumulator("b") is opt.accumulator("t")


@given(
    tail=st.sampled_from([(1,), (3,), (8,), (17,), (2, 5), (1031,)]),
    height=st.sampled_from([1, 6, 40]),
    dtype=st.sampled_from(FLOATS),
    layouts=st.tuples(*[st.sampled_from(LAYOUTS)] * 2),
    table_kind=st.sampled_from(["dense", "sparse"]),
    bias_kind=st.sampled_from(["dense", "sparse", "absent"]),
    mask_dtype=st.sampled_from([None, "bool", "int8", "uint16", "float32"]),
    clipped=st.booleans(),
)
def test_matches_the_formula(
    any_lib, tail, height, dtype, layouts, table_kind, bias_kind, mask_dtype, clipped
):
    lib, rng = any_lib, np.random.default_rng(height)
    dtype = dtype if lib.has(dtype) else "float32"
    if not lib.mutable:
        # JAX compiles each new shape and dtype.
        tail, height, dtype = (3,), 2, "float32"

    def gradient(kind, tail):
        count = height if kind == "dense" else height + 2
        values, _ = laid_out(lib, rng.integers(-4, 5, (count, *tail)), layouts[1], dtype)
        if kind != "sparse":
            return values if kind == "dense" else None
        return ga.SparseRows(lib.array(rng.integers(0, height, count)), values, (height, *tail))

    table, check_table = laid_out(lib, rng.normal(size=(height, *tail)), layouts[0], dtype)
    bias, check_bias = laid_out(lib, rng.normal(size=height), layouts[0], dtype)
    opt = ga.RowAdagrad({"t": table, "b": bias}, lr=0.25, decay=0.9, biases={"t": "b"})
    acc = np.zeros(height)
    for _ in range(3):
        table, bias = (host(opt.params[name]).astype("f8") for name in "tb")
        grads = {"t": gradient(table_kind, tail), "b": gradient(bias_kind, ())}
        mask = rng.integers(0, 3, height) if mask_dtype else np.ones(height)
        options = {"row_mask": {"t": lib.array(mask, mask_dtype)}} if mask_dtype else {}
        grad = host(grads["t"]).astype("f8")
        bias_grad = None if grads["b"] is None else host(grads["b"]).astype("f8")
        if clipped:
            options |= {"grad_scale": 4.0, "max_norm": 1.5}
            squares = np.sum(grad[mask != 0] ** 2) + (
                0 if bias_grad is None else bias_grad @ bias_grad
            )
            norm = math.sqrt(squares) / 4
            factor = (1.5 / norm if norm > 1.5 else 1) / 4
            grad, bias_grad = grad * factor, None if bias_grad is None else bias_grad * factor
        info = opt.step(grads, **options)
        assert info.grad_norm == (pytest.approx(norm, rel=1e-6) if clipped else None)
        by_the_formula(table, bias, acc, grad, bias_grad, mask, 0.25, 0.9)
        assert_close(opt.params["t"], table, TOLERANCE[dtype], TOLERANCE[dtype])
        assert_close(opt.params["b"], bias, TOLERANCE[dtype], TOLERANCE[dtype])
        assert_close(opt.accumulator("t"), acc, TOLERANCE[dtype_of(opt.accumulator("t"))])
    assert dtype_of(opt.accumulator("t")) == ("float64" if dtype == "float64" else "float32")
    check_table()
    check_bias()


@pytest.mark.parametrize("counts", [(5000, 30), (30, 5000), (4000, 4000), (0, 4000)])
def test_table_and_bias_rows_meet_across_many_blocks(counts):
    rng = np.random.default_rng(0)
    table, bias, acc = np.zeros((6000, 2)), np.zeros(6000), np.zeros(6000)
    opt = ga.RowAdagrad({"t": table.copy(), "b": bias.copy()}, lr=1, biases={"t": "b"})
    grads = {
        name: ga.SparseRows(rng.integers(0, 6000, n), rng.normal(size=(n, *shape[1:])), shape)
        for name, n, shape in zip("tb", counts, (table.shape, bias.shape), strict=True)
    }
    opt.step(grads)
    by_the_formula(table, bias, acc, host(grads["t"]), host(grads["b"]), np.ones(6000), 1, 1)
    for actual, expected in (
        (opt.params["t"], table),
        (opt.params["b"], bias),
        (opt.accumulator("t"), acc),
    ):
        assert_close(actual, expected, 1e-12)


def test_a_repeated_row_is_summed_before_it_is_squared(any_lib):
    opt = ga.RowAdagrad(any_lib.array([[0.0], [0.0]]))
    info = opt.step(ga.SparseRows([1, 1], any_lib.array([[1.0], [2.0]]), (2, 1)), grad_scale=1)
    assert_equal(opt.accumulator("x"), [0, 9])
    assert info.grad_norm == 3


def test_vectors_scalars_and_lone_biases_never_decay(any_lib):
    lib = any_lib
    params = {
        "v": lib.array([1.0, 1]),
        "s": lib.array(1.0),
        "t": lib.array([[1.0], [1]]),
        "b": lib.array([[1.0], [1]]),
    }
    opt = ga.RowAdagrad(params, lr=0.5, decay=0.5, biases={"t": "b"})
    opt.step({"v": lib.array([2.0, 0]), "s": lib.array(2.0), "b": lib.array([[2.0], [0]])})
    for name, expected in {"v": [0.5, 1], "s": 0.5, "t": [[1], [1]], "b": [[0.5], [1]]}.items():
        assert_close(opt.params[name], expected)
    assert_equal(opt.accumulator("t"), [4, 0])
    assert_equal(opt.accumulator("s"), 4)


@pytest.mark.parametrize("frozen", ["t", "b"])
def test_one_of_a_pair_may_be_frozen(lib, frozen):
    tree = {"t": lib.array([[1.0]]), "b": lib.array([[1.0]])}
    opt = ga.RowAdagrad(ga.Parameters(tree, frozen), lr=0.25, decay=0.5, biases={"t": "b"})
    info = opt.step({"t": lib.array([[3.0]]), "b": lib.array([[4.0]])}, grad_scale=1)
    assert info.grad_norm == {"t": 4, "b": 3}[frozen]
    assert [host(a).item() for a in tree.values()] == {"t": [1, 0.75], "b": [0.25, 1]}[frozen]
    with pytest.raises(ga.InvalidArgumentError, match="frozen"):
        opt.accumulator(frozen)


@pytest.mark.parametrize("backend", ["auto", "portable"])
def test_zero_and_masked_rows_are_not_written(backend, tmp_path, monkeypatch):
    # A store into a private file mapping would cut the page off from later changes to the file.
    monkeypatch.setattr("gradarray._backends._preference", backend)
    shared = np.memmap(tmp_path / "table", "f4", "w+", shape=(3, 1 << 14))
    table = np.memmap(tmp_path / "table", "f4", "c", shape=shared.shape)
    grad = np.ones(table.shape, "f4") * np.array([[0], [np.nan], [1]], "f4")
    info = ga.RowAdagrad(table, decay=0.5).step(
        grad, row_mask={"x": np.array([1, 0, 1])}, grad_scale=1
    )
    assert not info.skipped
    shared[:] = 5
    assert_close(table[:, 0], [5, 5, -0.01])


def test_empty_gradients_and_tables_change_nothing(any_lib):
    lib = any_lib
    empty = {
        name: lib.array(np.zeros(s), "float32") for name, s in {"a": (0, 2), "b": (2, 0)}.items()
    }
    opt = ga.RowAdagrad({"t": lib.array(ROWS), **empty}, decay=0.5)
    info = opt.step({"t": ga.SparseRows([], empty["a"], (3, 2)), **empty}, max_norm=1)
    assert info.grad_norm == 0
    assert_equal(opt.params["t"], ROWS)
    assert_equal(opt.accumulator("t"), [0, 0, 0])
    assert opt.state_dict()["state"]["t"]["step"] == 0


def test_a_bad_last_table_leaves_the_first_untouched(lib):
    opt = ga.RowAdagrad({"a": lib.array(ROWS), "z": lib.array(ROWS)})
    good, row = lib.array(GRADIENT), lib.array([[1.0, 1.0]])
    for bad, options, error in [
        (ga.SparseRows([3], row, (3, 2)), {}, ga.RowIndexError),
        (ga.SparseRows([-1], row, (3, 2)), {}, ga.RowIndexError),
        (ga.SparseRows([0], row, (4, 2)), {}, ga.ParameterMismatchError),
        (lib.array(GRADIENT, "int32"), {}, ga.QuantizedGradientError),
        (good, {"row_mask": {"z": lib.array([1, 1])}}, ga.ParameterMismatchError),
        (good, {"row_mask": {"z": [1, 1, 1]}}, ga.InvalidArgumentError),
        (good, {"row_mask": lib.array([1, 1, 1])}, ga.InvalidArgumentError),
        (good, {"row_mask": {"ghost": lib.array([1, 1, 1])}}, ga.UnknownParametersError),
        (good, {"row_sq": {"z": lib.array([1.0])}}, ga.ParameterMismatchError),
        (good, {"decay": 0}, ga.InvalidScalarError),
        (good, {"lr": -1}, ga.InvalidScalarError),
        (good, {"max_norm": math.nan}, ga.InvalidScalarError),
        (good, {"grad_scale": 0}, ga.InvalidScalarError),
    ]:
        with pytest.raises(error):
            opt.step({"a": good, "z": bad}, **options)
        assert_equal(opt.params["a"], ROWS)
        assert_equal(opt.accumulator("a"), [0, 0, 0])


def test_row_sq(any_lib):
    lib = any_lib
    opt = ga.RowAdagrad({"t": lib.array(ROWS)}, lr=0.1)
    opt.step({"t": lib.array(GRADIENT)}, row_sq={"t": lib.array([8.0, 2, 8])})
    assert_close(opt.params["t"], [[0.95, 2.05], [3, 4], [4.9, 5.9]])
    assert_equal(opt.accumulator("t"), [4, 1, 4])


def test_row_sq_is_only_for_a_plain_dense_step(lib):
    ones, grads = lib.array([1.0] * 3), {"t": lib.array(GRADIENT)}
    params = {"t": lib.array(ROWS), "b": lib.array([0.0] * 3)}
    for settings, options in [
        ({}, {"row_mask": {"t": ones}}),
        ({}, {"decay": 0.5}),
        ({}, {"grad_scale": 1}),
        ({}, {"max_norm": 1}),
        ({"decay": 0.5}, {}),
        ({"biases": {"t": "b"}}, {}),
    ]:
        with pytest.raises(ga.InvalidArgumentError, match="row_sq"):
            ga.RowAdagrad(params, **settings).step(grads, row_sq={"t": ones}, **options)
    with pytest.raises(ga.InvalidArgumentError, match="sparse"):
        ga.RowAdagrad(params).step(
            {"t": ga.SparseRows([0, 1, 2], grads["t"], (3, 2))}, row_sq={"t": ones}
        )
    before = host(params["t"])
    with pytest.raises(ga.InvalidArgumentError, match="negative"):
        ga.RowAdagrad(params).step(grads, row_sq={"t": lib.array([1.0, -1e-3, 1.0])})
    assert_equal(params["t"], before)


def test_table_bias_and_accumulator_may_be_columns_of_one_array(lib):
    block = lib.array([[1.0, 2, 0, 3]])
    params, acc = {"t": block[:, :2], "b": block[:, 2]}, block[:, 3]
    opt = ga.RowAdagrad(params, lr=1, biases={"t": "b"}, accumulators={"t": acc})
    opt.step({"t": lib.array([[1.0, 1]]), "b": lib.array([1.0])})
    assert opt.accumulator("t") is acc
    assert_close(block, [[0.5, 1.5, -0.5, 4]])


def test_bad_settings_are_refused(lib):
    t, u, b = lib.array(ROWS), lib.array(ROWS), lib.array([0.0] * 3)
    params, acc = {"t": t, "u": u, "b": b, "short": lib.array([0.0])}, lib.array([0.0] * 3)
    for settings, error in [
        ({"eps": 0}, ga.InvalidScalarError),
        ({"decay": 1.5}, ga.InvalidScalarError),
        ({"biases": {"t": "ghost"}}, ga.UnknownParametersError),
        ({"biases": {"t": b}}, ga.InvalidArgumentError),
        ({"biases": {"t": "short"}}, ga.ParameterMismatchError),
        ({"biases": {"t": "b", "u": "b"}}, ga.InvalidArgumentError),
        ({"biases": {"b": "t"}}, ga.InvalidArgumentError),
        ({"accumulators": {"ghost": acc}}, ga.UnknownParametersError),
        ({"accumulators": {"t": lib.array([0.0])}}, ga.ParameterMismatchError),
        ({"accumulators": {"t": lib.array([0] * 3)}}, ga.InvalidArgumentError),
        ({"accumulators": {"t": t[:, 0]}}, ga.InvalidArgumentError),
        ({"accumulators": {"t": acc, "u": acc}}, ga.InvalidArgumentError),
        ({"accumulators": {"b": acc}, "biases": {"t": "b"}}, ga.InvalidArgumentError),
    ]:
        with pytest.raises(error):
            ga.RowAdagrad(params, **settings)


@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", 1e20), ("float32", 3e38), ("float64", 1e200)]
)
def test_huge_gradients_are_clipped_not_zeroed(lib, dtype, value):
    opt = ga.RowAdagrad(lib.array(np.zeros((1, 100)), dtype), lr=1)
    opt.step(lib.array(np.full((1, 100), value), dtype), max_norm=1)
    assert_close(opt.accumulator("x"), [0.01])
    assert_close(opt.params, -np.ones((1, 100)))


def test_nan_propagates_unless_grad_scale_is_given(lib):
    opt = ga.RowAdagrad(lib.array(ROWS))
    grad = ga.SparseRows([0, 2], lib.array([[1.0, 1], [math.nan, 1]]), (3, 2))
    assert opt.step(grad, grad_scale=1).skipped
    assert_equal(opt.params, ROWS)
    assert_equal(opt.accumulator("x"), [0, 0, 0])
    assert not opt.step(grad).skipped
    assert_close(opt.params, [[0.99, 1.99], [3, 4], [math.nan] * 2])


def test_state_holds_no_autograd_graph():
    table = torch.nn.Parameter(torch.ones(2, 2))
    for backend in ("portable", "auto"):
        ga.set_backend(backend)
        opt = ga.RowAdagrad(table)
        opt.step(table * 2, row_sq={"x": (table * table).sum(1)})
        assert not opt.accumulator("x").requires_grad
        assert table.is_leaf


@pytest.mark.parametrize("lib", [NUMPY, TORCH], indirect=True, ids=str)
def test_memory_follows_the_batch_and_state_is_four_bytes_a_row(lib):
    table = lib.xp.zeros((2_000_000, 4), dtype=lib.xp.float32)
    opt = ga.RowAdagrad(table)
    assert opt.accumulator("x").nbytes == 4 * len(table)
    grad = ga.SparseRows(lib.array([7, 1_999_999]), lib.array(np.ones((2, 4), "f4")), table.shape)
    tracemalloc.start()
    opt.step(grad, max_norm=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50_000


@pytest.mark.parametrize("width", [1, 7, 16, 129, 1024])
def test_sparse_float32_tables_without_options(lib, width):
    rng = np.random.default_rng(width)
    table, acc = rng.normal(size=(700, width)).astype("f4").astype("f8"), np.zeros(700)
    opt = ga.RowAdagrad(lib.array(table, "float32"), lr=0.5, decay=0.75)
    for _ in range(2):
        values = rng.integers(-2, 3, (900, width)) * rng.integers(0, 2, (900, 1))
        grad = ga.SparseRows(
            lib.array(rng.integers(0, 700, 900)), lib.array(values, "float32"), table.shape
        )
        opt.step(grad, grad_scale=4)
        by_the_formula(table, None, acc, host(grad).astype("f8") / 4, None, np.ones(700), 0.5, 0.75)
    assert_close(opt.params, table, 1e-5, 1e-6)
    assert_close(opt.accumulator("x"), acc)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from libraries import FLOATS, assert_close, assert_equal, dtype_of, host

import gradarray as ga

INDEX_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_repeats_are_summed(any_lib, dtype):
    values = any_lib.array([[1, 2], [3, 4], [5, 6]], dtype)
    rows = ga.SparseRows(any_lib.array([2, 0, 2]), values, (4, 2))
    merged = rows.coalesce()
    assert_equal(merged.indices, [0, 2])
    assert_equal(merged.values, [[3, 4], [6, 8]])
    assert_equal(rows.to_dense(), [[3, 4], [0, 0], [6, 8], [0, 0]])
    assert dtype_of(merged.values) == dtype_of(rows.to_dense()) == dtype
    assert type(merged.indices) is type(merged.values) is type(values)
    assert rows.values is values


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_repeats_are_summed_in_float32(lib, dtype):
    rows = ga.SparseRows([0] * 4096, lib.array(np.ones(4096), dtype), (1,))
    assert_equal(rows.to_dense(), [4096])


@given(
    height=st.sampled_from([1, 2, 100, 2049, 2**22 + 1, 2**40]),
    count=st.sampled_from([0, 1, 7, 1500]),
    tail=st.sampled_from([(), (0,), (3,), (2, 5), (1030,)]),
    seed=st.integers(0, 99),
)
def test_coalesce_matches_numpy(height, count, tail, seed):
    rng = np.random.default_rng(seed)
    indices = rng.choice(rng.integers(0, height, count // 2 + 1), count)
    values = rng.normal(size=(count, *tail))
    merged = ga.SparseRows(indices, values, (height, *tail)).coalesce()
    distinct, places = np.unique(indices, return_inverse=True)
    expected = np.zeros((len(distinct), *tail))
    np.add.at(expected, places, values)
    assert_equal(merged.indices, distinct)
    assert_close(merged.values, expected, rtol=1e-14)


@pytest.mark.parametrize("dtype", INDEX_DTYPES)
def test_every_index_dtype(lib, dtype):
    values = lib.array([1.0, 2.0])
    assert host(ga.SparseRows(lib.array([127, 1], dtype), values, (300,)).to_dense())[127] == 1
    largest = np.iinfo(dtype).max
    with pytest.raises(ga.RowIndexError, match=f"index {largest} at position 1"):
        ga.SparseRows(lib.array([0, largest], dtype), values, (127,)).coalesce()


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_out_of_range_rows_raise_in_every_operation(any_lib, index):
    rows = ga.SparseRows([0, index], any_lib.array([1.0, 1.0]), (3,))
    grads, params = ga.Gradients({"t": rows}), {"t": any_lib.array([0.0] * 3)}
    for operation in (
        rows.coalesce,
        rows.to_dense,
        grads.norm,
        grads.all_finite,
        lambda: grads.clipped_by_norm(1),
        lambda: grads.clipped_by_value(1),
        lambda: grads.cast_for(params, "float32"),
        lambda: grads.get_or_alloc("t", params["t"]),
        lambda: ga.Gradients().accumulate(grads),
    ):
        with pytest.raises(ga.RowIndexError, match=r"\[0, 3\)"):
            operation()


@pytest.mark.parametrize(
    ("indices", "shape", "message"),
    [
        ([0.0, 1.0], (3, 2), "1-D integers"),
        ([True, False], (3, 2), "1-D integers"),
        ([[0, 1]], (3, 2), "1-D integers"),
        ([0], (3, 2), r"shape \(1, 2\)"),
        ([0, 1], (3, 5), r"shape \(2, 5\)"),
        ([0, 1], (), "one or more sizes"),
        ([0, 1], (-3, 2), "negative"),
        ([0, 1], 3, "tuple of integers"),
    ],
)
def test_malformed_rows_are_refused(lib, indices, shape, message):
    with pytest.raises(ga.InvalidArgumentError, match=message):
        ga.SparseRows(lib.array(indices), lib.array(np.ones((2, 2))), shape)


def test_indices_and_values_must_share_a_library():
    import torch

    with pytest.raises(ga.InvalidArgumentError, match="must be a torch array"):
        ga.SparseRows(np.array([0]), torch.ones(1), (1,))


def test_repeats_that_cancel_are_summed_before_they_are_clipped(lib):
    rows = ga.SparseRows([0, 0], lib.array([1000, -999.5], "float16"), (1,))
    clipped = ga.Gradients(rows).clipped_by_norm(0.3)
    assert clipped["x"].values.dtype == rows.values.dtype
    assert clipped.norm() == pytest.approx(0.3, rel=1e-3)

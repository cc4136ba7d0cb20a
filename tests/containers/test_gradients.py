import copy
import math
import pickle
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from libraries import (
    FLOATS,
    NUMPY,
    STRICT,
    TOLERANCE,
    Lib,
    assert_close,
    assert_equal,
    dtype_of,
    host,
)

import gradarray as ga


def sparse(lib, indices, values, height=3, dtype="float32"):
    return ga.SparseRows(indices, lib.array(values, dtype), (height, *np.shape(values)[1:]))


def test_construction_copies_nothing_and_absent_stays_absent(any_lib):
    w = any_lib.array([1.0])
    grads = ga.Gradients({"a": {"w": w, "b": None}})
    assert list(grads) == ["a.w"]
    assert grads["a.w"] is w
    params = {"a": {"w": w, "b": any_lib.array([1.0])}}
    assert list(grads.cast_for(params, "float32")) == ["a.w"]
    grads["a.w"] = None
    assert len(grads) == 0
    with pytest.raises(ga.InvalidArgumentError, match="'w' must be an array"):
        grads["w"] = [1.0]


def test_zeros_like_covers_trainable_parameters_once(lib):
    w = lib.array([[1.0, 2.0]])
    params = ga.Parameters({"w": w, "tied": w, "n": lib.array([1]), "f": lib.array([1.0])}, "f")
    grads = ga.Gradients.zeros_like(params)
    assert list(grads) == ["w"]
    assert_equal(grads["w"], [[0, 0]])
    assert grads.get_or_alloc("w", w) is grads["w"]


def test_from_torch():
    module = torch.nn.ModuleDict(
        {"emb": torch.nn.Embedding(5, 2, sparse=True), "fc": torch.nn.Linear(2, 1)}
    )
    module["unused"] = torch.nn.Linear(1, 1)
    module["fc"](module["emb"](torch.tensor([3, 1, 3]))).sum().backward()
    grads = ga.Gradients.from_torch(module)
    assert list(grads) == ["emb.weight", "fc.weight", "fc.bias"]
    assert grads["fc.weight"] is module["fc"].weight.grad
    assert grads["emb.weight"].values.data_ptr() == module["emb"].weight.grad._values().data_ptr()
    assert_equal(grads["emb.weight"], module["emb"].weight.grad.to_dense())


def test_get_or_alloc_never_hands_out_a_lent_array(lib):
    lent = lib.array([1.0, 2.0, 3.0])
    grads = ga.Gradients({"lent": lent, "rows": sparse(lib, [1, 1], [1, 2])})
    for name, expected in {"lent": [2, 3, 4], "rows": [1, 4, 1], "new": [1, 1, 1]}.items():
        buffer = grads.get_or_alloc(name, lent)
        buffer += 1
        assert_equal(grads[name], expected)
    assert_equal(lent, [1, 2, 3])
    with pytest.raises(ga.ParameterMismatchError):
        grads.get_or_alloc("lent", lib.array([1.0]))


@given(kinds=st.lists(st.sampled_from(["dense", "sparse", "absent"]), min_size=1, max_size=9))
def test_accumulate_any_mix(any_lib, kinds):
    rng = np.random.default_rng(len(kinds))
    parts = []
    for kind in kinds:
        count = 3 if kind == "dense" else rng.integers(0, 5)
        values = rng.integers(-9, 9, (count, 2))
        rows = sparse(any_lib, rng.integers(0, 3, count).tolist(), values)
        parts.append({"dense": rows.values, "sparse": rows, "absent": None}[kind])
    before = [host(part) for part in parts if part is not None]
    total = ga.Gradients({"w": parts[0]})
    for part in parts[1:]:
        total += {"w": part}
    if not before:
        assert "w" not in total
        return
    assert_equal(total["w"], sum(before))
    assert isinstance(total["w"], ga.SparseRows) == ("dense" not in kinds)
    for part, values in zip([p for p in parts if p is not None], before, strict=True):
        assert_equal(part, values)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_accumulate_keeps_small_16_bit_terms(lib, dtype):
    total = ga.Gradients.zeros_like({"w": lib.array([0.0], dtype)})
    total += {"w": lib.array([4096.0], dtype)}
    for _ in range(5):
        total += {"w": lib.array([1.0], dtype)}
    assert_equal(total["w"], [4101])
    assert dtype_of(total["w"]) == "float32"


def test_accumulate_keeps_no_reference(lib):
    dense, rows = lib.array([1.0]), sparse(lib, [0], [1.0])
    total = ga.Gradients()
    total += {"dense": dense, "rows": rows}
    dense[0], rows.values[0], rows.indices[0] = 7, 7, 2
    assert_equal(total["dense"], [1])
    assert_equal(total["rows"], [1, 0, 0])
    reference = weakref.ref(dense)
    del dense
    assert reference() is None


def test_accumulate_reads_its_own_buffers_before_writing_them(lib):
    total = ga.Gradients()
    total += {"a": lib.array([1.0]), "b": lib.array([10.0])}
    total += {"a": total["b"], "b": total["a"]}
    total += total
    total["alias"] = total["a"]
    total += {"a": lib.array([1.0])}
    assert {name: host(entry)[0] for name, entry in total.items()} == {
        "a": 23,
        "b": 22,
        "alias": 22,
    }


def test_copies_do_not_write_to_the_original(lib):
    total = ga.Gradients.zeros_like({"w": lib.array([0.0])})
    for other in (copy.copy(total), ga.Gradients(total)):
        other += {"w": lib.array([1.0])}
    assert_equal(total["w"], [0])


def test_pickle():
    grads = ga.Gradients({"w": np.ones(2), "t": sparse(NUMPY, [1], [2.0])})
    grads += grads
    restored = pickle.loads(pickle.dumps(grads))
    restored += grads
    assert_equal(restored["t"], [0, 8, 0])


def test_a_long_sparse_sum_stays_the_size_of_its_rows():
    total = ga.Gradients()
    for _ in range(300):
        total += {"t": sparse(NUMPY, [5, 7], [1, 2], height=10**12)}
    assert len(total["t"].indices) <= 8
    assert_equal(total["t"].coalesce().values, [300, 600])


def test_failed_accumulate_changes_nothing(lib):
    total = ga.Gradients.zeros_like({"a": lib.array([0.0]), "b": lib.array([0.0] * 3)})
    for bad, error in [
        (lib.array([1.0]), ga.ParameterMismatchError),
        (lib.array([1, 1, 1]), ga.QuantizedGradientError),
        (sparse(lib, [3], [1.0]), ga.RowIndexError),
    ]:
        with pytest.raises(error, match="'b'"):
            total.accumulate({"new": lib.array([1.0]), "a": lib.array([1.0]), "b": bad})
        assert list(total) == ["a", "b"]
        assert total.norm() == 0


def test_zero_clear_and_retain(lib):
    lent = lib.array([math.nan])
    grads = ga.Gradients({"lent": lent, "rows": sparse(lib, [1], [1.0])})
    owned = grads.get_or_alloc("owned", lent)
    owned += math.inf
    grads.zero()
    assert grads["owned"] is owned
    assert grads.norm() == 0
    assert grads["rows"].indices.shape == (0,)
    assert np.isnan(host(lent)[0])
    grads += {"rows": sparse(lib, [2], [5.0])}
    assert_equal(grads["rows"], [0, 0, 5])
    grads.retain(["rows", "owned", "never there"])
    assert list(grads) == ["rows", "owned"]
    grads.clear()
    assert not grads


TRANSFORMS = {
    "cast": (lambda g, p, dtype: g.cast_for(p, dtype), lambda x: x),
    "scaled": (lambda g, p, dtype: g.scaled_for(p, -3, dtype), lambda x: x * -3),
    "unscaled": (lambda g, p, dtype: g.unscaled_for(p, 3, dtype), lambda x: x / 3),
}


@pytest.mark.parametrize("source", FLOATS)
@pytest.mark.parametrize("work", ["float32", "float64"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(lib, transform, source, work):
    call, expected = TRANSFORMS[transform]
    w = lib.array([0, 0, 0], source)
    params = {"w": w, "tied": w, "t": lib.array([0, 0, 0], source), "s": lib.array(0, source)}
    grads = ga.Gradients(
        {
            "tied": sparse(lib, [0], [2], dtype=source),
            "w": lib.array([3, 7, 32768], source),
            "t": sparse(lib, [1], [5], dtype=source),
            "s": lib.array(5, source),
        }
    )
    before = {name: host(entry) for name, entry in grads.items()}
    result = call(grads, params, work)
    assert list(result) == ["w", "t", "s"]
    for name, values in {"w": [5, 7, 32768], "t": [0, 5, 0], "s": 5}.items():
        assert_equal(result[name], expected(np.array(values, work)))
    assert dtype_of(result["w"]) == dtype_of(result["t"].values) == work
    for array in (result["w"], result["s"], result["t"].values, result["t"].indices):
        array[...] = 0
    for name, values in before.items():
        assert_equal(grads[name], values)


def test_work_dtype_may_be_any_librarys_object(lib):
    tree = {"w": lib.array([1.0])}
    for dtype in (np.float64, np.dtype("f8"), torch.float64, STRICT.xp.float64):
        assert dtype_of(ga.Gradients(tree).cast_for(tree, dtype)["w"]) == "float64"
    for dtype in ("float16", "int32", torch.bfloat16, np.complex64, None, 32):
        with pytest.raises(ga.InvalidDTypeError):
            ga.Gradients(tree).cast_for(tree, dtype)


def test_scalars_are_judged_in_the_work_dtype(lib):
    params = {"w": lib.array([1.0])}
    grads = ga.Gradients(params)
    for bad in (1e39, math.nan, -math.inf, 10**400, "2", None):
        with pytest.raises(ga.InvalidScalarError, match="multiplier"):
            grads.scaled_for(params, bad, "float32")
    for bad in (0, -1, 1e-50, 1e39):
        with pytest.raises(ga.InvalidScalarError, match="divisor"):
            grads.unscaled_for(params, bad, "float32")
    assert_equal(grads.scaled_for(params, 1e39, "float64")["w"], [1e39])
    assert_equal(grads.scaled_for(params, 0, "float32")["w"], [0])
    assert_equal(grads.unscaled_for(params, 1e-45, "float32")["w"], [math.inf])


def test_order_of_errors(lib):
    params = {"a": lib.array([1.0]), "b": lib.array([1.0])}
    grads = ga.Gradients({"ghost": params["a"], "b": lib.array([1]), "a": lib.array([1.0, 2.0])})
    with pytest.raises(ga.InvalidDTypeError):
        grads.scaled_for(params, math.nan, "int8")
    with pytest.raises(ga.InvalidScalarError):
        grads.scaled_for(params, math.nan, "float32")
    with pytest.raises(ga.ParameterMismatchError, match=r"'a' must have shape \(1,\), got \(2,\)"):
        grads.scaled_for(params, 1, "float32")
    grads["a"] = lib.array([1, 2])
    with pytest.raises(ga.QuantizedGradientError, match="'a'"):
        grads.validate_for(params)
    grads.retain("ghost")
    with pytest.raises(ga.UnknownParametersError, match="'ghost'"):
        grads.validate_for(params)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_library_device_and_quantized_mismatches():
    params = {"w": torch.ones(2)}
    for wrong in (np.ones(2, "f4"), torch.ones(2, device="meta")):
        with pytest.raises(ga.ParameterMismatchError, match="a torch array on cpu"):
            ga.Gradients({"w": wrong}).validate_for(params)
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    with pytest.raises(ga.QuantizedGradientError):
        ga.Gradients({"w": quantized}).validate_for(params)
    meta = {"w": torch.ones(2, device="meta")}
    ga.Gradients(meta).validate_for(meta)  # reading a value would raise


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_norm_matches_numpy(any_lib, dtype, order):
    rng = np.random.default_rng(0)
    shapes = [(40_000,), (), (0, 3), (17, 5)]
    tree = [any_lib.array(rng.normal(size=shape), dtype) for shape in shapes]
    tree += [tree[-1].T[::2, :], sparse(any_lib, [1, 1, 0], [[4, 8], [-4, 1], [2, 2]], dtype=dtype)]
    flat = np.concatenate([host(entry).ravel() for entry in tree]).astype("f8")
    norm = ga.Gradients(tree).norm(order)
    assert type(norm) is float
    assert norm == pytest.approx(
        np.linalg.norm(flat, order), rel=1e-13 if any_lib.mutable else 1e-6
    )


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", 1e20),
        ("float32", 3e38),
        ("float32", 1e-30),
        ("float64", 1e200),
        ("float64", 1e-200),
        ("float16", 6e4),
    ],
)
def test_extreme_values_are_measured_and_clipped(any_lib, dtype, value):
    grads = ga.Gradients([any_lib.array([value] * 50, dtype), any_lib.array([value] * 50, dtype)])
    assert grads.norm() == pytest.approx(10 * value, rel=1e-6, abs=0)
    assert grads.all_finite()
    clipped = grads.clipped_by_norm(1)["0"]
    assert dtype_of(clipped) == dtype
    assert_close(clipped, [min(0.1, value)] * 50, rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("position", [0, 1023, 20_002])
def test_non_finite_values_are_found_anywhere(lib, dtype, position):
    for bad in (math.inf, -math.inf, math.nan):
        values = np.ones(20_003)
        values[position] = bad
        grads = ga.Gradients([lib.array(values, dtype), lib.array([1.0], dtype)])
        assert not grads.all_finite()
        for order in (1, 2, math.inf):
            assert_equal(grads.norm(order), abs(bad))
    assert math.isnan(ga.Gradients([lib.array([math.inf, math.nan], dtype)]).norm())


def test_norm_of_nothing_and_across_libraries():
    assert ga.Gradients().norm() == 0
    assert ga.Gradients().all_finite()
    mixed = [np.array([3.0]), torch.tensor([4.0]), Lib("strict", device="device1").array([12.0])]
    assert ga.Gradients(mixed).norm() == 13
    assert_close(ga.Gradients(mixed).clipped_by_norm(1)["1"], [4 / 13])
    with pytest.raises(ga.InvalidArgumentError, match="ord"):
        ga.Gradients().norm(3)


def test_clipping_sums_repeats_first_and_leaves_the_source(any_lib):
    grads = ga.Gradients({"t": sparse(any_lib, [1, 1], [1, 2]), "w": any_lib.array([-4.0])})
    by_norm, by_value = grads.clipped_by_norm(2.5), grads.clipped_by_value(2)
    assert_equal(by_norm["t"], [0, 1.5, 0])
    assert_equal(by_norm["w"], [-2])
    assert_equal(by_value["t"], [0, 2, 0])
    assert_equal(by_value["w"], [-2])
    unclipped = grads.clipped_by_norm(5)
    assert_equal(unclipped["w"], [-4])
    unclipped.zero()
    assert grads.norm() == 5
    assert_equal(ga.Gradients(any_lib.array([0.0])).clipped_by_norm(0)["x"], [0])
    assert np.isnan(host(ga.Gradients(any_lib.array([math.nan])).clipped_by_value(1)["x"])[0])
    for clip in (grads.clipped_by_norm, grads.clipped_by_value):
        for bad in (-1, math.nan):
            with pytest.raises(ga.InvalidScalarError):
                clip(bad)


def test_clipped_0_d_gradients_stay_writable_arrays(lib):
    grads = ga.Gradients(lib.array(4.0))
    for clipped in (grads.clipped_by_norm(2), grads.clipped_by_value(2)):
        assert_equal(clipped["x"], 2)
        clipped.zero()
        assert_equal(clipped["x"], 0)


@pytest.mark.parametrize("size", [10, 5000])
def test_one_nan_among_many_values_is_found(any_lib, size):
    grads = ga.Gradients(any_lib.array([math.nan] + [1.0] * size))
    assert not grads.all_finite()
    assert math.isnan(grads.norm(math.inf))


def test_unscaling_truly_divides(any_lib):
    values = np.arange(1000, dtype="f4")
    x = any_lib.array(values)
    assert_equal(ga.Gradients(x).unscaled_for(x, 3, "float32")["x"], values / np.float32(3))


def test_buffers_made_in_inference_mode_are_replaced():
    total = ga.Gradients.zeros_like({"a": torch.ones(1)})
    with torch.inference_mode():
        total += {"b": torch.ones(1), "c": torch.ones(1)}
    total += {"a": torch.ones(1), "b": torch.ones(1)}
    assert [total[name].item() for name in "ab"] == [1, 2]
    total.zero()
    assert total.norm() == 0

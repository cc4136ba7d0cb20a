"""Row gradients of 16-bit tables keep their float32 values."""

import copy
import pickle

import numpy as np
import pytest
from libraries import assert_close, assert_equal, dtype_of, host

import gradarray as ga
from gradarray._containers.entries import narrowed

# The first row underflows in float16.
VALUES = np.array([[1e-9, 2e-8], [1.0001e-3, -1e-9]], "f4")


def both(lib, dtype="float16"):
    if not lib.has(dtype):
        pytest.skip(f"{lib.name} has no {dtype}")
    wide, source = (ga.SparseRows([2, 0], lib.array(VALUES), (3, 2)) for _ in range(2))
    return wide, narrowed(source, dtype)


def stepped(lib, rows, optimizer=ga.RowAdagrad, **options):
    table = lib.array(np.zeros((3, 2)), "float16")
    optimizer(table, lr=0.5).step(rows, **options)
    return host(table)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("read", [False, True])
@pytest.mark.parametrize(
    "optimizer", [ga.RowAdagrad, ga.Adam, lambda p, lr: ga.combine(ga.Adam(p))]
)
def test_a_step_uses_the_float32_values(lib, dtype, read, optimizer):
    wide, rows = both(lib, dtype)
    if read:
        assert dtype_of(rows.values) == dtype_of(rows.to_dense()) == dtype
        assert_equal(rows.values, lib.array(VALUES, dtype))
    table = stepped(lib, rows, optimizer, max_norm=1e-3)
    assert_equal(table, stepped(lib, wide, optimizer, max_norm=1e-3))
    assert table[2].all()


def added(grads):
    grads += grads
    grads += ga.Gradients(grads)
    return grads


def reloaded(grads, path):
    ga.save(path, gradients=grads)
    ga.load(path, gradients=grads)
    return grads


@pytest.mark.parametrize(
    ("transform", "dtype"),
    [
        (lambda g, _: added(g), "float32"),
        (lambda g, _: g.unscaled_for({"x": g["x"].to_dense()}, 2, "float32"), "float32"),
        (lambda g, _: g.clipped_by_norm(1e-4), "float16"),
        (lambda g, _: g.clipped_by_value(1e-8), "float16"),
        (lambda g, _: {"x": g["x"].coalesce()}, "float16"),
        (lambda g, _: copy.deepcopy(g), "float16"),
        (reloaded, "float16"),
    ],
)
def test_transforms_keep_the_float32_values(any_lib, tmp_path, transform, dtype):
    wide, rows = (transform(ga.Gradients(e), tmp_path / "file")["x"] for e in both(any_lib))
    assert dtype_of(rows.values) == dtype
    total = ga.Gradients()
    total += rows
    assert_equal(total["x"], wide)
    assert_close(ga.Gradients(rows).norm(), ga.Gradients(wide).norm())


@pytest.mark.parametrize(("row", "value"), [(0, 0), (0, 1), (1, 0)])
def test_edited_values_are_the_gradient(lib, row, value):
    _, rows = both(lib)
    rows.values[row] = value
    edited = VALUES.astype("f2")
    edited[row] = value
    assert_equal(stepped(lib, rows), stepped(lib, ga.SparseRows([2, 0], lib.array(edited), (3, 2))))
    with pytest.raises(AttributeError):
        rows.values = rows.values


def test_a_pickle_from_the_first_release_loads():
    class Released:
        def __reduce__(self):
            slots = {"_indices": np.array([1]), "_shape": (2,), "_values": np.ones(1, "f2")}
            return object.__new__, (ga.SparseRows,), (None, slots)

    assert_equal(pickle.loads(pickle.dumps(Released())).to_dense(), [0, 1])

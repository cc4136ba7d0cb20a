"""CuPy. This module does not import it."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .base import Array, Layout
from .numpy_like import NumPyLike

# One thread for each value of the sorted rows. The first of a run of equal indices adds the run.
_ADD_RUNS = """
const long long entry = i / width, column = i % width, row = indices[entry];
if (entry > 0 && indices[entry - 1] == row) continue;
T total = table[row * width + column];
for (long long next = entry; next < count && indices[next] == row; next++)
    total += rows[order[next] * width + column];
table[row * width + column] = total;
"""


def _on_its_device(method: Callable[..., Array]) -> Any:
    """The method, run on the device of its first array."""

    def selecting(self: "CuPyLibrary", array: Array, *args: Any, **options: Any) -> Array:
        with array.device:
            return method(self, array, *args, **options)

    return selecting


class CuPyLibrary(NumPyLike):
    """CuPy works on the current device, wherever its operands are, so these methods select it."""

    zeros_like = _on_its_device(NumPyLike.zeros_like)
    assign = _on_its_device(NumPyLike.assign)
    add_into = _on_its_device(NumPyLike.add_into)
    largest = _on_its_device(NumPyLike.largest)
    take_rows = _on_its_device(NumPyLike.take_rows)

    def selecting(self, array: Array) -> contextlib.AbstractContextManager[Any]:
        return array.device

    def on_host(self, array: Array) -> bool:
        return False

    def layout(self, array: Array) -> Layout | None:
        return Layout(array.data.ptr, array.shape, array.strides, array.itemsize)

    def address(self, array: Array) -> int | None:
        return array.data.ptr

    def astype(self, array: Array, dtype: str, *, copy: bool = False) -> Array:
        with array.device:
            return array.astype(self.dtype(dtype), copy=copy)

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        # add.at uses atomics, whose order changes the bits from run to run.
        if rows.size:
            count = indices.shape[0]
            with table.device:
                order = self.xp.argsort(indices, stable=True)
                width = rows.size // count
                _add_runs()(indices[order], order, rows, count, width, table, size=rows.size)
        return table

    def asarray(self, values: Any, dtype: str, device: Any) -> Array:
        with device or contextlib.nullcontext():
            return self.xp.asarray(values, dtype=self.dtype(dtype))

    def zeros(self, shape: tuple[int, ...], dtype: str, device: Any) -> Array:
        with device or contextlib.nullcontext():
            return self.xp.zeros(shape, dtype=self.dtype(dtype))

    def empty(self, shape: tuple[int, ...], dtype: str, device: Any) -> Array:
        with device or contextlib.nullcontext():
            return self.xp.empty(shape, dtype=self.dtype(dtype))

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        step = flat.strides[0]
        start = flat.data + offset * step
        return type(flat)(shape, flat.dtype, start, tuple(step * stride for stride in strides))

    def shares_memory(self, result: Array, x: Array) -> bool:
        return result.data.mem is x.data.mem

    def sign(self, x: Array) -> Array:
        # array-api-compat puts the NaNs back through a mask, which waits for the device.
        return self.xp.where(x != x, x, sys.modules["cupy"].sign(x))

    def digest(self, x: Array) -> Array:
        with x.device:
            return _digest()(self.xp.stack([x.real, x.imag]) if x.dtype.kind == "c" else x)

    def _download(self, array: Array) -> np.ndarray:
        return np.asarray(array.get())


@functools.cache
def _add_runs() -> Any:
    import cupy

    inputs = "raw I indices, raw int64 order, raw T rows, int64 count, int64 width"
    return cupy.ElementwiseKernel(inputs, "raw T table", _ADD_RUNS, "gradarray_add_runs")


@functools.cache
def _digest() -> Any:
    """Each value's bits, mixed with its position and summed as integers, so in any order."""
    import cupy

    mix = """
    __device__ unsigned long long mixed(double value, unsigned long long position) {
        unsigned long long bits;
        memcpy(&bits, &value, 8);
        bits = (bits ^ (bits >> 32) ^ position) * 0x9E3779B97F4A7C15ull;
        return (bits ^ (bits >> 29)) * 0xBF58476D1CE4E5B9ull;
    }"""
    parts = "mixed((double)x, _j)", "a + b", "digest = a", "0", "gradarray_digest"
    return cupy.ReductionKernel("T x", "uint64 digest", *parts, preamble=mix)

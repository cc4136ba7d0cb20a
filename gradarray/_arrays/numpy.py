"""NumPy."""

import mmap
from typing import Any

import numpy as np

from .._ext import views
from .base import Array, Layout, host_layout
from .numpy_like import NumPyLike


class NumPyLibrary(NumPyLike):
    def __init__(self) -> None:
        # NumPy follows the standard itself, and importing the wrapper would be slow.
        super().__init__(np)

    def device(self, array: Array) -> Any:
        return "cpu"

    def on_host(self, array: Array) -> bool:
        return True

    def layout(self, array: Array) -> Layout | None:
        return host_layout(array) if isinstance(array, np.ndarray) else None

    def address(self, array: Array) -> int | None:
        return views.address(array) if isinstance(array, np.ndarray) else None

    def is_read_only(self, array: Array) -> bool:
        return self.is_scalar(array) or not array.flags.writeable

    def is_scalar(self, array: Array) -> bool:
        return not isinstance(array, np.ndarray)

    def detach(self, array: Array) -> Array:
        return np.asarray(array)

    def astype(self, array: Array, dtype: str, *, copy: bool = False) -> Array:
        return np.asarray(array).astype(self.dtype(dtype), copy=copy)

    def zeros_like(self, array: Array, dtype: str | None = None) -> Array:
        if array.flags.c_contiguous:
            # Unlike zeros_like, this leaves pages untouched until they are used.
            return self.zeros(array.shape, dtype or self.dtype_name(array.dtype), "cpu")
        return super().zeros_like(array, dtype)

    def take_rows(self, table: Array, indices: Array) -> Array:
        table = np.asarray(table)
        # take is the faster, but first copies a table that is not contiguous.
        contiguous = table.flags.c_contiguous and table.flags.aligned
        return table.take(indices, axis=0) if contiguous else table[indices]

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        flat, step = np.ascontiguousarray(flat), flat.itemsize
        # Unlike the array itself, its bytes can be a buffer whatever the dtype.
        memory = flat.view(np.uint8)
        return np.ndarray(shape, flat.dtype, memory, offset * step, [step * s for s in strides])

    def shares_memory(self, result: Array, x: Array) -> bool:
        return type(result) is np.ndarray and np.may_share_memory(result, x)

    def is_mapped(self, x: Array) -> bool:
        while isinstance(x, np.ndarray):
            x = x.base
        return isinstance(x, mmap.mmap | memoryview)

    def checksum(self, x: Array) -> float:
        # A dot product goes to BLAS, which a sum does not.
        flat = x.ravel("K")
        return float(abs(flat.dot(flat)))

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        return self.xp.add.reduce(x, axes, keepdims=keepdims)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        largest = np.finfo(x.dtype).max
        return np.minimum(np.maximum.reduce(x, axes, keepdims=True, initial=-largest), largest)

    def masked(self, x: Array, mask: Array) -> Array:
        if x.itemsize == 16:
            return np.where(mask, x, 0)
        # np.where branches on each element. Multiplying the bits does not, and is as exact.
        bits = np.int32 if x.itemsize == 4 else np.int64
        return (x.view(bits) * mask).view(x.dtype)

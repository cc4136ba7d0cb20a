"""NumPy."""

import math
import mmap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._ext import load_kernels, views
from .base import Array, Layout, host_layout
from .numpy_like import NumPyLike

if TYPE_CHECKING:
    from .._ext.kernels import broadcasting, casts, relu
else:
    broadcasting, casts, relu = map(load_kernels, ("broadcasting", "casts", "relu"))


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

    # The kernels give None for the arrays that they leave to NumPy.

    def broadcast_to(self, x: Array, shape: tuple[int, ...]) -> Array:
        view = broadcasting.stretched(x, shape)
        return np.broadcast_to(x, shape) if view is None else view

    def cast(self, x: Array, dtype: Any) -> Array:
        converted = casts.converted(x, dtype)
        return super().cast(x, dtype) if converted is None else converted

    def subtract(self, x: Array, y: Array) -> Array:
        difference = broadcasting.arithmetic(ord("-"), x, y)
        return x - y if difference is None else difference

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        total = broadcasting.reduced(x, axes, keepdims)
        return self.xp.add.reduce(x, axes, keepdims=keepdims) if total is None else total

    def function(self, name: str) -> Callable[..., Any]:
        return self._mean if name == "mean" else super().function(name)

    def _mean(self, x: Array, axis: Any = None, keepdims: bool = False, **others: Any) -> Array:
        is_plain = type(x) is np.ndarray and x.dtype.char in "fd" and type(axis) is tuple
        # The count must be exact in float32.
        if is_plain and not others and 0 < x.size <= 2**24:
            return self.sum(x, axis, keepdims) / math.prod([x.shape[each] for each in axis])
        return np.mean(x, axis=axis, keepdims=keepdims, **others)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        largest = np.finfo(x.dtype).max
        peak = broadcasting.reduced(x, axes, True, largest=True)
        if peak is None:
            peak = np.maximum.reduce(x, axes, keepdims=True, initial=-largest)
        return np.minimum(np.maximum(peak, -largest), largest)

    def sigmoid(self, x: Array) -> Array:
        compiled = relu.sigmoid(x)
        return super().sigmoid(x) if compiled is None else compiled

    def softplus(self, x: Array) -> Array:
        compiled = relu.softplus(x)
        return super().softplus(x) if compiled is None else compiled

    def masked(self, x: Array, mask: Array) -> Array:
        if x.itemsize == 16:
            return np.where(mask, x, 0)
        # np.where branches on each element. Multiplying the bits does not, and is as exact.
        bits = np.int32 if x.itemsize == 4 else np.int64
        return (x.view(bits) * mask).view(x.dtype)

"""NumPy, and the two libraries that share its dtypes: CuPy and JAX."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .._ext import views
from .base import Array, Layout, Library, host_layout


class _NumPyDTypes(Library):
    def _spell(self, dtype: Any) -> str:
        # A caller may write np.float32, float or "f4". JAX has dtypes of its own too.
        return str(getattr(dtype, "name", None) or np.dtype(dtype).name)

    def dtype(self, name: str) -> Any:
        if name != "bfloat16":
            return np.dtype(name)
        try:
            import ml_dtypes
        except ImportError:
            raise InvalidArgumentError(
                f"bfloat16 arrays in {self.name} need the ml_dtypes package"
            ) from None
        return np.dtype(ml_dtypes.bfloat16)

    def widest(self, kind: str, device: Any) -> str:
        return f"{kind}64"

    def put_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return self.assign(table, rows, indices)

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        self.xp.add.at(table, indices, rows)
        return table

    def to_host(self, array: Array) -> np.ndarray:
        values = self._download(array)
        if self.dtype_name(values.dtype) == "bfloat16":
            return values.view(np.uint16)
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def _download(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def from_host(self, values: np.ndarray, dtype: str, device: Any) -> Array:
        return self.asarray(values.view(self.dtype(dtype)), dtype, device)


class NumPyLibrary(_NumPyDTypes):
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


class CuPyLibrary(_NumPyDTypes):
    """CuPy works on the current device, wherever its operands are, so these methods select it."""

    zeros_like = _on_its_device(_NumPyDTypes.zeros_like)
    assign = _on_its_device(_NumPyDTypes.assign)
    add_into = _on_its_device(_NumPyDTypes.add_into)
    largest = _on_its_device(_NumPyDTypes.largest)
    take_rows = _on_its_device(_NumPyDTypes.take_rows)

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

    def _download(self, array: Array) -> np.ndarray:
        return np.asarray(array.get())


@functools.cache
def _add_runs() -> Any:
    import cupy

    inputs = "raw I indices, raw int64 order, raw T rows, int64 count, int64 width"
    return cupy.ElementwiseKernel(inputs, "raw T table", _ADD_RUNS, "gradarray_add_runs")


class JaxLibrary(_NumPyDTypes):
    mutable = False

    def widest(self, kind: str, device: Any) -> str:
        import jax

        return f"{kind}64" if jax.config.read("jax_enable_x64") else f"{kind}32"

    def on_host(self, array: Array) -> bool:
        return all(device.platform == "cpu" for device in array.devices())

    def is_sharded(self, array: Array) -> bool:
        return len(array.devices()) > 1

    def layout(self, array: Array) -> Layout | None:
        return None

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        return target.at[index].set(value)

    def largest(self, array: Array) -> Array:
        # XLA's maximum of a few thousand values or more passes over NaN.
        return self.xp.where(self.xp.isnan(array).any(), np.nan, array.max())

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return table.at[indices].add(rows)

    def from_host(self, values: np.ndarray, dtype: str, device: Any) -> Array:
        # JAX may adopt the memory, and its arrays must never change.
        return super().from_host(values.copy(), dtype, device)

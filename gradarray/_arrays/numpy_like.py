"""What NumPy shares with other libraries: its dtypes with JAX, and much more with CuPy."""

from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .base import Array, Library


class NumPyDTypes(Library):
    defers = True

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


class NumPyLike(NumPyDTypes):
    has_strides = True

    def itemsize(self, x: Array) -> int:
        return int(x.itemsize)

    def strides(self, x: Array) -> tuple[int, ...] | None:
        return tuple(x.strides)

    def is_dense(self, x: Array) -> bool:
        return bool(x.flags.c_contiguous or x.flags.f_contiguous)

    def exp_of_temporary(self, x: Array) -> Array:
        return self.xp.exp(x, out=x) if x.ndim else self.xp.exp(x)

    def is_column_major(self, matrix: Array) -> bool:
        return bool(matrix.strides[-2] < matrix.strides[-1])

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        self.xp.add.at(target, coordinates, values)
        return target

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        target[index] += values
        return target

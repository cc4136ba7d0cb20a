"""Checking a batch that is made of the caller's own objects."""

import math
from typing import Any

import numpy as np

from .._arrays import FLOATS, dtype_name, find_library, library_of
from .._containers.entries import Entry, values_of
from .._containers.shards import is_dtensor
from .._containers.sparse import SparseRows, from_torch_sparse
from .._errors import RowIndexError
from ._rules import Fields, Reader, check_finite, finite_float32, host_values, malformed


class ObjectReader(Reader):
    """Leaves arrays as they are and where they are. Sparse rows count as the values they hold."""

    def read_update(
        self, prefix: str, layer_id: Any, gradients: Any, trace: Any
    ) -> tuple[Fields, tuple[int, int]]:
        gradients = float_entry(prefix + "gradients", gradients)
        if trace is not None:
            trace = float_entry(prefix + "eligibility_trace", trace)
            if isinstance(trace, SparseRows):
                raise malformed(prefix + "eligibility_trace", "expected a dense array")
        return super().read_update(prefix, layer_id, gradients, trace)

    def load_text(self, path: str, source: Any) -> str:
        if not isinstance(source, str):
            raise malformed(path, f"expected a string, got {type(source).__name__}")
        return self.check_text(path, str.__str__(source))

    def count_values(self, path: str, source: Entry) -> int:
        return math.prod(values_of(source).shape)

    def load_values(self, path: str, source: Entry) -> Entry:
        return checked_entry(path, source)


class Float32Reader(ObjectReader):
    """Gives what JSON carries: float32 on the host. Sparse rows count as their dense size."""

    def count_values(self, path: str, source: Entry) -> int:
        return math.prod(source.shape)

    def load_values(self, path: str, source: Entry) -> Entry:
        if not isinstance(source, SparseRows):
            return finite_float32(path, host_values(source))
        check_rows(path, source)
        with np.errstate(all="ignore"):
            merged = source._merged()
        rows = library_of(merged.indices).to_host(merged.indices)
        width = math.prod(source.shape[1:])
        values = finite_float32(
            path, host_values(merged.values), lambda i: int(rows[i // width]) * width + i % width
        )
        return SparseRows(rows, values, source.shape)


def float_entry(path: str, source: Any) -> Entry:
    """A float array or `SparseRows`, from one of those, a sparse tensor or a list of numbers."""
    if isinstance(source, list | tuple):
        source = _from_numbers(path, source)
    if not isinstance(source, SparseRows):
        library = find_library(source)
        if library is None:
            raise malformed(path, f"expected a float array, got {type(source).__name__}")
        if is_dtensor(source):
            raise malformed(path, "a DTensor lies on several ranks; send its full_tensor()")
        if library.is_sparse(source):
            source = from_torch_sparse(path, source)
    if (dtype := dtype_name(values_of(source))) not in FLOATS:
        raise malformed(path, f"expected float16, bfloat16, float32 or float64, got {dtype}")
    return source


def checked_entry(path: str, entry: Entry) -> Entry:
    if isinstance(entry, SparseRows):
        check_rows(path, entry)
    check_finite(path, values_of(entry))
    return entry


def check_rows(path: str, rows: SparseRows) -> None:
    check_shape(path, rows.shape)
    try:
        rows._check_indices("SparseRows")
    except RowIndexError as error:
        raise malformed(f"{path}.indices", str(error)) from None


def check_shape(path: str, shape: tuple[int, ...]) -> None:
    """Refuse a shape whose strides would overflow, as even an empty array's can."""
    if len(shape) > 64 or math.prod(filter(None, shape)) >= 1 << 60:
        raise malformed(f"{path}.shape", f"no array can have shape {shape}")


def _from_numbers(path: str, numbers: list[Any] | tuple[Any, ...]) -> np.ndarray:
    for position, number in enumerate(numbers):
        if isinstance(number, bool) or not isinstance(
            number, int | float | np.integer | np.floating
        ):
            raise malformed(
                f"{path}[{position}]", f"expected a number, got {type(number).__name__}"
            )
    try:
        return np.array(numbers, np.float64)
    except OverflowError:
        raise malformed(path, "an integer is too large for float64") from None

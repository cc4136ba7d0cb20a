"""Operations on one gradient, which is an array or a `SparseRows`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arrays import (
    Array,
    describe,
    dtype_name,
    find_library,
    library_of,
    on_device_of,
    work_dtype,
)
from .._backends.terms import Term
from .._errors import InvalidArgumentError, ParameterMismatchError
from .shards import is_dtensor
from .sparse import OwnRowsShape, SparseRows, check_float, from_torch_sparse

Entry: TypeAlias = Any


def label_for(name: str) -> str:
    return f"the gradient of {name!r}"


def as_entry(name: str, leaf: Any) -> Entry:
    if isinstance(leaf, SparseRows):
        return leaf
    library = find_library(leaf)
    if library is None:
        raise InvalidArgumentError(
            f"{label_for(name)} must be an array or SparseRows, got {type(leaf).__name__}"
        )
    if library.is_scalar(leaf):
        return library.detach(leaf)
    return from_torch_sparse(label_for(name), leaf) if library.is_sparse(leaf) else leaf


def values_of(entry: Entry) -> Array:
    return entry.values if isinstance(entry, SparseRows) else entry


def floats_of(entry: Entry) -> list[Array]:
    """The arrays that its values come from. The first has their library, device and work dtype."""
    return entry._floats() if isinstance(entry, SparseRows) else [entry]


def arrays_of(entry: Entry) -> tuple[Array, ...]:
    return (*entry._floats(), entry._indices) if isinstance(entry, SparseRows) else (entry,)


def check_entry(name: str, entry: Entry) -> None:
    """Everything about a gradient that can be wrong without a parameter beside it."""
    check_float(label_for(name), floats_of(entry)[0])
    if isinstance(entry, SparseRows):
        entry._check_indices(label_for(name))


def merged_entry(name: str, entry: Entry) -> Entry:
    """A checked gradient with its repeated rows summed, as they may cancel."""
    check_float(label_for(name), floats_of(entry)[0])
    return entry._merged(label_for(name)) if isinstance(entry, SparseRows) else entry


def check_fits(name: str, entry: Entry, like: Entry) -> None:
    """Refuse a gradient that is not float, or lacks the shape, library and device of `like`."""
    values, reference = floats_of(entry)[0], floats_of(like)[0]
    check_float(label_for(name), values)
    if tuple(entry.shape) != tuple(like.shape):
        raise ParameterMismatchError(
            f"{label_for(name)} must have shape {tuple(like.shape)}, got {tuple(entry.shape)}"
        )
    library = library_of(reference)
    if library_of(values) is not library or library.device(values) != library.device(reference):
        raise ParameterMismatchError(
            f"{label_for(name)} must be {describe(reference)}, got {describe(values)}"
        )
    if type(values) is not np.ndarray and (mesh := _mesh_of(reference)) != _mesh_of(values):
        expected, found = (
            "a plain tensor" if m is None else f"a DTensor on {m}" for m in (mesh, _mesh_of(values))
        )
        raise ParameterMismatchError(f"{label_for(name)} must be {expected}, got {found}")


def _mesh_of(array: Array) -> Any:
    return array.device_mesh if is_dtensor(array) else None


def narrowed(entry: Entry, dtype: str) -> Entry:
    """An entry in `dtype`, with its own copy of any indices. Values may be shared with `entry`.

    16-bit rows privately keep their float32 values, since small ones would underflow.
    """
    if (terms := _terms_in(entry, work_dtype(dtype))) is not None:
        indices = library_of(entry.indices).copy(entry.indices)
        return SparseRows._factored(indices, terms, entry.shape, dtype)
    with np.errstate(all="ignore"):
        if isinstance(entry, SparseRows):
            return with_values(entry, lambda values: values)._rounded_to(dtype)
        return library_of(entry).astype(entry, dtype)


def _terms_in(entry: Entry, dtype: str) -> tuple[Term, ...] | None:
    """The terms of rows that are in factored form, if they have this work dtype."""
    factored = entry._terms if isinstance(entry, SparseRows) else None
    return factored[0] if factored and work_dtype(factored[1]) == dtype else None


def unrounded(entry: Entry) -> Entry:
    """The entry to compute with: for rows from `narrowed`, the float32 ones behind them."""
    return entry._unrounded() if isinstance(entry, SparseRows) else entry


def with_values(entry: Entry, function: Callable[[Array], Array]) -> Entry:
    """An entry whose values are `function(unrounded values)`, with its own copy of any indices."""
    with np.errstate(all="ignore"):
        values = function(values_of(unrounded(entry)))
    if not isinstance(entry, SparseRows):
        return values
    return SparseRows(library_of(entry.indices).copy(entry.indices), values, entry.shape)


def copy_entry(entry: Entry, dtype: str | None = None) -> Entry:
    def copy(values: Array) -> Array:
        return library_of(values).astype(values, dtype or dtype_name(values), copy=True)

    return with_values(entry, copy)


def sum_dtype(*entries: Entry) -> str:
    return work_dtype(*(dtype_name(floats_of(entry)[0]) for entry in entries))


def add_into(dense: Array, entry: Entry) -> Array:
    """Add a checked entry to a float32 or float64 array that the caller owns."""
    library, dtype = library_of(dense), dtype_name(dense)
    if type(dense) is not np.ndarray and is_dtensor(dense):
        from .dtensors import added_into

        return added_into(dense, library.astype(entry, dtype))
    with np.errstate(all="ignore"), on_device_of(dense):
        if not isinstance(entry, SparseRows):
            return library.add_into(dense, library.astype(entry, dtype))
        if library.records:
            # How many rows are distinct would differ between calls.
            values = library.astype(entry._unrounded().values, dtype)
            return library.add_rows(dense, entry.indices, values)
        merged = entry._merged()
        rows = library.take_rows(dense, merged.indices) + library.astype(merged.values, dtype)
        return library.put_rows(dense, merged.indices, rows)


def summed(entries: Sequence[Entry], dtype: str | None = None) -> Entry:
    """The sum of checked entries, sparse if all are, that no edit of theirs can change.

    16-bit values become float32.
    """
    entries = list(map(unrounded, entries))
    dtype = dtype or sum_dtype(*entries)
    dense = next((i for i, entry in enumerate(entries) if not isinstance(entry, SparseRows)), None)
    if dense is not None:
        total = copy_entry(entries[dense], dtype)
        for entry in (*entries[:dense], *entries[dense + 1 :]):
            total = add_into(total, entry)
        return total
    factored = [_terms_in(entry, dtype) for entry in entries]
    if len(entries) == 1 and not any(factored):
        return copy_entry(entries[0], dtype)
    library = library_of(entries[0].indices)
    with np.errstate(all="ignore"), on_device_of(entries[0].indices):
        indices = library.xp.concat([library.as_indices(entry.indices) for entry in entries])
        if not any(factored):
            values = library.xp.concat([library.astype(entry.values, dtype) for entry in entries])
            return SparseRows(indices, values, entries[0].shape)
        terms: tuple[Term, ...] = ()
        for entry, own in zip(entries, factored, strict=True):
            terms += own or (Term(library.astype(entry.values, dtype, copy=True)),)
    return SparseRows._factored(indices, terms, entries[0].shape)


class RowSum:
    """A running sum of sparse gradients whose cost stays in proportion to the rows added."""

    def __init__(self, first: SparseRows, dtype: str) -> None:
        self._restart(first, dtype)

    def _restart(self, rows: SparseRows, dtype: str) -> None:
        library = library_of(rows.values)
        device, room = library.device(rows.values), 2 * rows.indices.shape[0]
        self._indices = library.zeros((room,), library.widest("int", device), device)
        self._values = library.zeros((room, *rows.shape[1:]), dtype, device)
        self._shape, self._used = rows.shape, 0
        self._append(rows)

    def _append(self, rows: SparseRows) -> None:
        library = library_of(self._values)
        place = (slice(self._used, self._used + rows.indices.shape[0]), ...)
        values = library.astype(rows._unrounded().values, dtype_name(self._values))
        self._indices = library.assign(self._indices, library.as_indices(rows.indices), place)
        self._values = library.assign(self._values, values, place)
        self._used += rows.indices.shape[0]

    def add(self, rows: SparseRows) -> None:
        if type(rows.shape) is OwnRowsShape:
            self._shape = rows.shape
        dtype = sum_dtype(self._values, rows)
        fits = self._used + rows.indices.shape[0] <= self._indices.shape[0]
        if fits and dtype == dtype_name(self._values):
            self._append(rows)
        else:
            self._restart(summed([self.total(), rows], dtype)._merged(), dtype)

    def total(self) -> SparseRows:
        return SparseRows(self._indices[: self._used], self._values[: self._used, ...], self._shape)

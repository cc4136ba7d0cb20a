"""The gradient of some rows of a table."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays import (
    FLOATS,
    HALVES,
    Array,
    describe,
    dtype_name,
    find_library,
    is_integer,
    library_of,
    on_device_of,
    work_dtype,
)
from .._backends import CPU, Backend, GroupedRows, backend_for, check_row_indices
from .._backends.terms import Term, expanded
from .._collectives import Engine
from .._errors import InvalidArgumentError, QuantizedGradientError


class OwnRowsShape(tuple[int, ...]):
    """The shape of a sharded table's gradient, of which each rank of `engine` has its own rows.

    Whatever is computed from rows takes their shape, and so their norm still covers all ranks.
    """

    engine: Engine

    @classmethod
    def of(cls, shape: tuple[int, ...], engine: Engine) -> "OwnRowsShape":
        made = cls(shape)
        made.engine = engine
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)

    def __deepcopy__(self, memo: Any) -> "OwnRowsShape":
        return self


class SparseRows:
    """The gradient of some rows: `values[i]` belongs to row `indices[i]` of an array of `shape`.

    Repeated indices mean their sum. Nothing is copied or read on construction; an index outside
    `[0, shape[0])` raises `RowIndexError` when the rows are used, before anything is written.

    Args:
        indices: A 1-D integer array in the library and on the device of `values`, or a list.
        values: An array of shape `(len(indices), *shape[1:])`.
        shape: The shape of the dense gradient, 1-D or more.

    Example:
        >>> ga.SparseRows([2, 0, 2], np.array([1.0, 5.0, 2.0]), (3,)).to_dense()
        array([5., 0., 3.])
    """

    # For rows from `_rounded_to`, `_exact` holds the float32 values and the 16-bit dtype, and
    # `_values` is None until it is asked for.
    # Rows from `_factored` have neither until then: `_terms` holds their terms and their dtype.
    __slots__ = ("_exact", "_indices", "_shape", "_terms", "_values")

    def __init__(self, indices: Array | Sequence[int], values: Array, shape: Sequence[int]) -> None:
        try:
            shape = shape if type(shape) is OwnRowsShape else tuple(map(operator.index, shape))
        except TypeError:
            raise InvalidArgumentError(
                f"shape must be a tuple of integers, got {shape!r}"
            ) from None
        if not shape or min(shape) < 0:
            raise InvalidArgumentError(f"shape needs one or more sizes, none negative; got {shape}")
        plain = values
        while hasattr(plain, "_last_value"):
            # A custom backward pass makes rows of traced values when it is differentiated.
            plain = plain._last_value
        library = find_library(plain)
        if library is None or library.is_sparse(plain):
            raise InvalidArgumentError(f"values must be a dense array, got {type(values).__name__}")
        rows = as_row_indices(indices, plain)
        expected = (rows.shape[0], *shape[1:])
        if tuple(values.shape) != expected:
            raise InvalidArgumentError(
                f"values must have shape {expected} for {expected[0]} rows of an array of shape "
                f"{shape}, got {tuple(values.shape)}"
            )
        self._indices, self._values, self._shape = rows, values, shape
        self._exact: tuple[Array, str] | None = None
        self._terms: tuple[tuple[Term, ...], str] | None = None

    @classmethod
    def _factored(
        cls, indices: Array, terms: tuple[Term, ...], shape: tuple[int, ...], dtype: str = ""
    ) -> "SparseRows":
        """Rows whose values are those of `terms`, end to end. Nothing is checked.

        The terms have one work dtype; `dtype` may be a 16-bit one to show them in. Nobody may
        write to their arrays afterwards, so several `SparseRows` can share them.
        """
        rows = cls.__new__(cls)
        rows._indices, rows._shape, rows._values, rows._exact = indices, shape, None, None
        rows._terms = terms, dtype or dtype_name(terms[0].source)
        return rows

    def _expand(self) -> None:
        """Leave the factored form, since the values may be edited once they are shown."""
        if (factored := self._terms) is not None:
            terms, dtype = factored
            values = expanded(terms)
            if values is terms[0].source:
                values = library_of(values).copy(values)
            if dtype in HALVES:
                self._exact = values, dtype
            else:
                self._values = values
            self._terms = None

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        self._expand()
        return None, {
            slot: getattr(self, slot) for slot in SparseRows.__slots__ if slot != "_terms"
        }

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        # Pickles from the first release have no `_exact`.
        for slot in SparseRows.__slots__:
            setattr(self, slot, state[1].get(slot))

    @property
    def indices(self) -> Array:
        """The row of each entry of `values`."""
        return self._indices

    @property
    def values(self) -> Array:
        """The rows' gradients."""
        self._expand()
        if self._values is None and self._exact is not None:
            self._values = _rounded(*self._exact)
        return self._values

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense gradient."""
        return self._shape

    def coalesce(self) -> "SparseRows":
        """The same gradient in new arrays, with each row once, in increasing order."""
        return self._merged()._rounded_to(self._dtype_name())

    def to_dense(self) -> Array:
        """The same gradient as a new array of `shape`."""
        merged = self._merged()
        library, dtype = library_of(merged.values), self._dtype_name()
        dense = library.zeros(self._shape, dtype, library.device(merged.values))
        return library.put_rows(dense, merged.indices, library.astype(merged.values, dtype))

    def __repr__(self) -> str:
        return (
            f"SparseRows({self._indices.shape[0]} rows of shape {self._shape}, "
            f"{self._dtype_name()}, {library_of(self._indices).name})"
        )

    def _as_branch(self) -> tuple[Any, list[Any], Callable[[list[Any]], "SparseRows"]]:
        """For `jit`: what is fixed, the arrays, and how to make such rows of other arrays."""
        shape, dtype, rows = self._shape, self._dtype_name(), self._unrounded()
        is_plain = rows._terms is None and dtype_name(rows._values) != work_dtype(dtype)
        terms = (Term(rows._values),) if rows._terms is None else rows._terms[0]

        def make(arrays: list[Any]) -> SparseRows:
            if is_plain:
                return SparseRows(arrays[0], arrays[1][0], shape)
            terms = tuple([Term(x, starts, weights, None) for x, starts, weights in arrays[1:]])
            return SparseRows._factored(arrays[0], terms, shape, dtype)

        return (SparseRows, shape, dtype), [self._indices, *(term[:3] for term in terms)], make

    def _dtype_name(self) -> str:
        hidden = self._terms or self._exact
        return dtype_name(self._values) if hidden is None else hidden[1]

    def _floats(self) -> list[Array]:
        """The arrays that the values come from, without building or rounding those."""
        if (factored := self._terms) is not None:
            return [x for term in factored[0] for x in (term.source, term.weights) if x is not None]
        return [self._exact[0] if self._values is None and self._exact else self._values]

    def _rounded_to(self, dtype: str) -> "SparseRows":
        """The same rows in `dtype`. Behind a 16-bit one, float32 values are kept, not copied."""
        values = self._unrounded().values
        if dtype not in HALVES or dtype_name(values) != "float32":
            return SparseRows(self._indices, library_of(values).astype(values, dtype), self._shape)
        rows = SparseRows(self._indices, values, self._shape)
        rows._values, rows._exact = None, (values, dtype)
        return rows

    def _unrounded(self) -> "SparseRows":
        """The rows to compute with: the float32 ones, unless the caller has edited `values`."""
        if (factored := self._terms) is not None and factored[1] in HALVES:
            return SparseRows._factored(self._indices, factored[0], self._shape)
        if self._exact is None:
            return self
        values, dtype = self._exact
        if self._values is not None:
            library = library_of(values)
            # Selecting, where an `if` would do on the host, spares a wait for a device.
            with np.errstate(all="ignore"), library.selecting(values):
                shown, current = map(library.widen, (_rounded(values, dtype), self._values))
                same = library.xp.all(_bits(shown) == _bits(current))
                values = library.xp.where(same, values, current)
        return SparseRows(self._indices, values, self._shape)

    def _is_empty(self) -> bool:
        """Whether a step passes over these rows without counting itself."""
        return not self._indices.shape[0]

    def _renumbered(self, indices: Array, height: int) -> "SparseRows":
        """The same values as other rows, of a table of another height. Nothing is checked."""
        rows = SparseRows.__new__(SparseRows)
        rows._indices, rows._shape = indices, (height, *self._shape[1:])
        rows._values, rows._exact, rows._terms = self._values, self._exact, self._terms
        return rows

    def _check_indices(self, label: str) -> None:
        check_row_indices(self._indices, self._shape[0], label)

    def _grouped(self, label: str, *companions: Array) -> GroupedRows:
        """Check the indices and find the repeats, on a backend that serves `companions` too."""
        rows = self._unrounded()
        floats = rows._floats()
        check_float(label, floats[0])
        with on_device_of(floats[0]):
            return rows._grouped_by(backend_for(*floats, self._indices, *companions), label)

    def _grouped_by(self, backend: Backend, label: str) -> GroupedRows:
        """`_grouped`, for unrounded rows that the backend is known to serve."""
        factored, height = self._terms, self._shape[0]
        if factored is not None and backend is CPU:
            return CPU.group_terms(self._indices, factored[0], height, label)
        values = self.values if factored is None else expanded(factored[0])
        return backend.group_rows(self._indices, values, height, label)

    def _merged(self, label: str = "SparseRows") -> "SparseRows":
        """Like `coalesce`, but sums of 16-bit values stay float32."""
        rows = self._grouped(label)
        with on_device_of(rows.values):
            indices, values = rows.backend.merge_rows(rows)
        return SparseRows(indices, values, self._shape)


class IdleRows(SparseRows):
    """No rows, of a table whose other shards have some, so that the step still counts."""

    __slots__ = ()

    def _is_empty(self) -> bool:
        return False


def _rounded(values: Array, dtype: str) -> Array:
    """Values in 16 bits. One that underflows becomes -0, so that writing 0 over it is noticed."""
    library = library_of(values)
    with np.errstate(all="ignore"), library.selecting(values):
        underflows = (library.widen(library.astype(values, dtype)) == 0) & (values > 0)
        return library.astype(library.xp.where(underflows, -values, values), dtype)


def _bits(values: Array) -> Array:
    # Every library with 16-bit floats has `view`.
    return values.view(library_of(values).dtype("int32"))


def check_float(label: str, values: Array) -> None:
    """Refuse a gradient that is not of a supported floating dtype."""
    dtype = dtype_name(values)
    if dtype in FLOATS:
        return
    if (
        dtype == "bool"
        or is_integer(dtype)
        or dtype.startswith(("qint", "quint", "float8", "float4"))
    ):
        raise QuantizedGradientError(
            f"{label} must be floating point, got {dtype}; dequantize or convert it first"
        )
    raise InvalidArgumentError(
        f"{label} must be float16, bfloat16, float32 or float64, got {dtype}"
    )


def from_torch_sparse(label: str, tensor: Any) -> SparseRows | Array:
    """A sparse COO tensor's rows, not copied. One that is sparse in its columns becomes dense."""
    if not tensor.is_sparse:
        raise InvalidArgumentError(f"{label} must be dense or sparse COO, got {tensor.layout}")
    tensor = tensor.detach()
    if tensor.sparse_dim() != 1:
        return tensor.to_dense()
    return SparseRows(tensor._indices()[0], tensor._values(), tensor.shape)


def listed_indices(indices: Any) -> np.ndarray:
    try:
        return np.asarray(indices)
    except ValueError:
        raise InvalidArgumentError("nested lists of indices must have equal lengths") from None


def as_row_indices(indices: Any, values: Array) -> Array:
    library = library_of(values)
    device = library.device(values)
    if isinstance(indices, list | tuple | range):
        listed = listed_indices(indices) if len(indices) else np.zeros(0, np.int64)
        if is_integer(listed.dtype.name):
            # Clipping keeps a huge index out of range where the library's integers are narrow.
            dtype = library.widest("int", device)
            bounds = np.iinfo(dtype)
            return as_row_indices(
                library.asarray(listed.clip(bounds.min, bounds.max), dtype, device), values
            )
        indices = listed
    if find_library(indices) is None:
        raise InvalidArgumentError(f"indices must be an array, got {type(indices).__name__}")
    if indices.ndim != 1 or not is_integer(dtype_name(indices)):
        raise InvalidArgumentError(
            f"indices must be 1-D integers, got {dtype_name(indices)} of shape "
            f"{tuple(indices.shape)}"
        )
    if library_of(indices).real is not library.real or library.device(indices) != device:
        raise InvalidArgumentError(
            f"indices must be {describe(values)}, as the values are; got {describe(indices)}"
        )
    return indices

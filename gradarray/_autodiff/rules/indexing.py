"""Reading and writing at an index. Gradients are scattered straight into the operand's total."""

from typing import Any, NamedTuple

import numpy as np

from ..._entries import add_into
from ..._errors import InvalidArgumentError
from ..._libraries import Array, dtype_name, find_library
from ..._sparse import SparseRows
from ..backward import Deferred, Total
from ..graph import Memory
from ..primitive import Primitive
from ..registry import internal, into, ops
from ..traced import Traced, holds_traced, library_for, plain, size_of
from .helpers import arange_like, axis_in, fused, positions_like

_BASIC = (int, slice, type(None), type(...), np.integer)


class _Index(NamedTuple):
    """An index, with what is needed to scatter through it."""

    items: tuple[Any, ...]
    # Whether it could name an element twice.
    repeats: bool

    @property
    def key(self) -> Any:
        return self.items[0] if len(self.items) == 1 else self.items

    def read(self, x: Array) -> Array:
        return x[self.key]

    def add(self, target: Array, values: Array) -> Array:
        if not self.repeats:
            return fused(target).add_at_distinct(target, self.key, values)
        xp, shape = library_for(target).xp, tuple(target.shape)
        grids = (xp.broadcast_to(line, shape) for line in _open_grid(shape, target))
        return fused(target).add_at(target, tuple(map(self.read, grids)), values)


class RowIndex(NamedTuple):
    """Whole rows, at integers of any shape. Negative ones count from the end."""

    rows: Array

    def read(self, x: Array) -> Array:
        return ops.take(x, self.rows, axis=0)

    def add(self, target: Array, values: Array) -> Array:
        library = library_for(target)
        rows = library.as_indices(internal.ravel(self.rows)) % max(target.shape[0], 1)
        values = ops.reshape(values, (rows.shape[0], *target.shape[1:]))
        return add_into(target, SparseRows(rows, values, target.shape))


class Scattered(Deferred):
    __slots__ = ("_index", "_values")

    def __init__(self, index: _Index | RowIndex, values: Array) -> None:
        self._index, self._values = index, values

    def add_to(self, total: Total, owned: bool) -> None:
        if type(self._values) is Traced:
            total.add(_scatter(self._values, index=self._index, shape=total.node.shape), False)
        else:
            total.add(self._index.add(total.buffer(self._values), self._values), True)


def _into_zeros(values: Array, index: _Index | RowIndex, shape: tuple[int, ...]) -> Array:
    library = library_for(values)
    return index.add(library.zeros(shape, dtype_name(values), library.device(values)), values)


_scatter = Primitive(_into_zeros, lambda _, x, index, shape: index.read, memory=Memory.BORROWED)
_gather = Primitive(
    lambda x, index: index.read(x),
    lambda _, x, index: lambda g: Scattered(index, g),
    memory=Memory.BORROWED,
    moves=True,
)


def _open_grid(shape: tuple[int, ...], like: Array) -> list[Array]:
    """The positions along each axis, shaped to broadcast against each other."""
    return [
        ops.reshape(arange_like(size, like), (size, *[1] * (len(shape) - axis - 1)))
        for axis, size in enumerate(shape)
    ]


def _parsed(index: Any, x: Array) -> _Index:
    if type(index) is list and fused(x).dialect == "torch" and not all(map(np.isscalar, index)):
        raise InvalidArgumentError(
            "torch may take a list of sequences as one index for each axis; "
            "write a tuple for that, or a tensor for an array of indices"
        )
    items = index if type(index) is tuple else (index,)
    if all(isinstance(item, _BASIC) for item in items):
        return _Index(items, repeats=False)
    if holds_traced(items):
        raise InvalidArgumentError("an index must hold integers or booleans, got a traced array")
    items = tuple(item if isinstance(item, _BASIC) else _index_array(item, x) for item in items)
    arrays = [item for item in items if not isinstance(item, _BASIC)]
    return _Index(items, repeats=any(dtype_name(array) != "bool" for array in arrays))


def _index_array(item: Any, x: Array) -> Array:
    """A copy, since loops often reuse the array that holds their indices."""
    library = library_for(x)
    if find_library(item) is library:
        return library.copy(item)
    listed = np.array(item)
    dtype = listed.dtype.name if listed.size else "int64"
    return library.asarray(listed, dtype, library.device(plain(x)))


@into(internal)
def getitem(x: Array, index: Any) -> Array:
    parsed = _parsed(index, x)
    if not parsed.repeats:
        return internal.view(lambda x: _gather(x, index=parsed), x)
    first, *others = parsed.items
    whole_rows = not isinstance(first, _BASIC) and all(item is ... for item in others)
    if whole_rows and x.ndim > 1 and dtype_name(first) in ("int32", "int64"):
        return _gather_rows(x, index=parsed)
    return _gather(x, index=parsed)


_gather_rows = Primitive(
    lambda x, index: index.read(x),
    lambda _, x, index: lambda g: Scattered(RowIndex(index.items[0]), g),
    memory=Memory.BORROWED,
    moves=True,
)


def _take_rows(x: Array, rows: Array, axis: int = 0) -> Array:
    """The result is in C order once its rows are moved to `axis`, as the libraries' own is."""
    xp = library_for(x).xp
    taken = xp.take(xp.moveaxis(x, 0, axis) if axis else x, internal.ravel(rows), axis=axis)
    return ops.reshape(xp.moveaxis(taken, axis, 0) if axis else taken, (*rows.shape, *x.shape[1:]))


_take = Primitive(
    _take_rows,
    lambda _, x, rows, axis=0: lambda g: Scattered(RowIndex(rows), g),
    memory=Memory.BORROWED,
    moves=True,
)


@into(ops)
def take(x: Array, indices: Any, /, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = internal.ravel(x), 0
    axis, rows = axis_in(axis, x.ndim), _index_array(indices, x)
    if axis == 0:
        return internal.scalar_if_0d(_take(x, rows=rows))
    taken = _take(ops.moveaxis(x, axis, 0), rows=rows, axis=axis)
    return ops.moveaxis(taken, range(rows.ndim), range(axis, axis + rows.ndim))


@into(ops)
def take_along_axis(x: Array, indices: Array, /, axis: int | None = -1) -> Array:
    if axis is None:
        x, axis = internal.ravel(x), 0
    if indices.ndim != x.ndim:
        raise InvalidArgumentError(f"indices must have {x.ndim} dimensions, got {indices.ndim}")
    grid = _open_grid(tuple(x.shape), x)
    grid[axis_in(axis, x.ndim)] = indices
    return getitem(x, tuple(grid))


@into(ops)
def sort(x: Array, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return take_along_axis(x, ops.argsort(x, axis=axis, descending=descending), axis=axis)


def _written(x: Array, value: Array, index: _Index) -> Array:
    library = library_for(x)
    return library.assign(library.copy(x), value, index.key)


_put: Primitive = Primitive(
    _written,
    lambda _, x, value, index: lambda g: _put(g, 0.0, index=index),
    lambda _, x, value, index: index.read,
    memory=Memory.BORROWED,
    moves=True,
)


@into(internal)
def put(x: Array, index: Any, value: Any) -> Array:
    """A copy of `x` with `value` at an index. Of several values for one element, the last wins."""
    parsed = _parsed(index, x)
    if type(value) not in (int, float, bool):
        value = ops.astype(internal.as_arrays([x, value])[1], x.dtype, copy=False)
        selected = parsed.read(plain(x)).shape
        extra = max(value.ndim - len(selected), 0)
        value = ops.broadcast_to(ops.squeeze(value, range(extra)), selected)
    if not parsed.repeats:
        return _put(x, value, index=parsed)
    # Libraries differ in which repeat they write, and some cannot write at integer arrays.
    places = internal.ravel(parsed.read(positions_like(x)))
    order = ops.argsort(places)
    ranked = ops.take(places, order)
    following = (
        ops.concat([ranked[1:], ops.full_like(ranked[:1], -1)]) if size_of(ranked) else ranked
    )
    last = order[ranked != following]
    mask = ops.reshape(ops.isin(internal.ravel(positions_like(x)), places), x.shape)
    if type(value) not in (int, float, bool):
        value = ops.take(internal.ravel(value), last)
    return _put(x, value, index=_Index((mask,), repeats=False))


def sum_into_rows(values: Array, rows: Array, height: int) -> Array:
    """An array of `height` rows, with `values[i]` added to row `rows[i]`."""
    return _scatter(values, index=RowIndex(rows), shape=(height, *values.shape[1:]))

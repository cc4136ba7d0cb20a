"""Reading and writing at an index."""

import operator
from typing import Any

import numpy as np

from ..._arrays import Array, dtype_name, find_library, is_integer
from ..._errors import InvalidArgumentError
from ..._ext.tape import element
from .. import ops, writes
from ..batching.core import indexed, is_batched
from ..primitive import in_one_library
from ..traced import Traced, holds_traced, library_for
from .helpers import axis_in, open_grid
from .scatter import Index, RowIndex, Scattered, gathering
from .shapes import ravel, scalar_if_0d

_CONSTANT = (int, type(None), type(...), np.integer)
_BASIC = (*_CONSTANT, slice)
_SLICE_ENDS = {int, type(None)}

_gather = gathering(lambda x, at: at.read(x))
_gather_rows = gathering(lambda x, at: indexed(x, at.rows))


def _parsed(index: Any, x: Array) -> Index:
    """The index in objects of its own, since loops often reuse the array that holds theirs."""
    items = index if isinstance(index, tuple) else (index,)
    if all(map(_is_constant, items)):
        return Index(items, repeats=False)
    if (
        type(index) is list
        and library_for(x).dialect == "torch"
        and not all(map(np.isscalar, index))
    ):
        raise InvalidArgumentError(
            "torch may take a list of sequences as one index for each axis; "
            "write a tuple for that, or a tensor for an array of indices"
        )
    items = tuple(_item(item, x) for item in items)
    arrays = [item for item in items if not isinstance(item, _BASIC)]
    return Index(items, repeats=any(dtype_name(array) != "bool" for array in arrays))


def _is_constant(item: Any) -> bool:
    if type(item) is slice:
        return {type(item.start), type(item.stop), type(item.step)} <= _SLICE_ENDS
    return isinstance(item, _CONSTANT)


def _item(item: Any, x: Array) -> Any:
    if _is_constant(item):
        return item
    if type(item) is slice:
        ends = item.start, item.stop, item.step
        return slice(*[end if end is None else operator.index(end) for end in ends])
    if holds_traced(item):
        raise InvalidArgumentError("an index must hold integers or booleans, got a traced array")
    array = _index_array(item, x)
    # torch takes a 0-d tensor for the integer in it, and so gives a view.
    is_number = not array.ndim and is_integer(dtype_name(array)) and dtype_name(array) != "uint8"
    is_number &= library_for(x).dialect == "torch" and not is_batched(array)
    return int(array) if is_number else array


def _index_array(item: Any, x: Array) -> Array:
    library = library_for(x, item)
    if (own := find_library(item)) is not None and own.real is library.real:
        return library.copy(item)
    listed = np.array(item)
    dtype = listed.dtype.name if listed.size else "int64"
    return library.asarray(listed, dtype, library.device(writes.template_of(x)))


def _is_basic(index: Index) -> bool:
    return all(isinstance(item, _BASIC) for item in index.items)


def _at_element(index: Any, g: Array) -> Scattered:
    return Scattered(Index(index if type(index) is tuple else (index,), repeats=False), g)


def getitem(x: Array, index: Any) -> Array:
    if (single := element(x, index, _gather, _at_element)) is not None:
        return single
    has_rows = is_batched(index) and is_integer(dtype_name(index))
    if has_rows and (found := ops.folded(lambda rows: getitem(x, rows), index, x)) is not None:
        return found
    parsed = _parsed(index, x)
    if type(x) is Traced and writes.is_written(x):
        found = writes.unread_view(parsed.read, x) if _is_basic(parsed) else None
        return x._storage.read(x._place, parsed) if found is None else found
    if not parsed.repeats:
        return writes.view(lambda x: _gather(x, at=parsed), x)
    first, *others = parsed.items
    whole_rows = not isinstance(first, _BASIC) and all(item is ... for item in others)
    if whole_rows and x.ndim > 1 and dtype_name(first) in ("int32", "int64"):
        return _gather_rows(x, at=RowIndex(first))
    return _gather(x, at=parsed)


def setitem(x: Traced, index: Any, value: Any) -> None:
    parsed, template = _parsed(index, x), writes.template_of(x)
    if library_for(x).is_scalar(template):
        raise InvalidArgumentError("a NumPy scalar does not support item assignment")
    if type(value) not in (int, float, bool):
        value = in_one_library([x, value])[1]
        value = value if hasattr(value, "shape") else ops.adopt(value, x)
        if value.ndim:
            selected = parsed.read(template).shape
            extra = max(value.ndim - len(selected), 0)
            value = ops.broadcast_to(ops.squeeze(value, range(extra)), selected)
    writes.write(x, parsed, value)


def _take_rows(x: Array, at: RowIndex, axis: int = 0) -> Array:
    """The result is in C order once its rows are moved to `axis`, as the libraries' own is."""
    xp, rows = library_for(x, at.rows).xp, at.rows
    taken = xp.take(xp.moveaxis(x, 0, axis) if axis else x, ravel(rows), axis=axis)
    return ops.reshape(xp.moveaxis(taken, axis, 0) if axis else taken, (*rows.shape, *x.shape[1:]))


_take = gathering(_take_rows)


def take(x: Array, indices: Any, /, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = ravel(x), 0
    axis, rows = axis_in(axis, x.ndim), _index_array(indices, x)
    if dtype_name(rows) == "bool":
        rows = library_for(x).as_indices(rows)
    if type(x) is Traced and writes.is_written(x):
        index = Index((*[slice(None)] * axis, rows, ...), repeats=True)
        return scalar_if_0d(x._storage.read(x._place, index))
    if axis == 0:
        found = ops.folded(lambda rows: take(x, rows, 0), rows, x)
        return scalar_if_0d(_take(x, at=RowIndex(rows))) if found is None else found
    taken = _take(ops.moveaxis(x, axis, 0), at=RowIndex(rows), axis=axis)
    return ops.moveaxis(taken, range(rows.ndim), range(axis, axis + rows.ndim))


def take_along_axis(x: Array, indices: Array, /, axis: int | None = -1) -> Array:
    if axis is None:
        x, axis = ravel(x), 0
    if indices.ndim != x.ndim:
        raise InvalidArgumentError(f"indices must have {x.ndim} dimensions, got {indices.ndim}")
    grid = open_grid(tuple(x.shape), x)
    grid[axis_in(axis, x.ndim)] = indices
    return getitem(x, tuple(grid))


def sort(x: Array, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return take_along_axis(x, ops.argsort(x, axis=axis, descending=descending), axis=axis)

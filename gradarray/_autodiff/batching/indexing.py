"""Reading and writing at an index, where the array, the index and the values may be batched."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, Library, dtype_name, find_library, library_of
from ..._errors import InvalidArgumentError
from .core import (
    ALL,
    Batches,
    aligned,
    batches_of,
    beneath,
    depends_on_batch,
    expanded,
    is_batched,
    union,
    unwrap,
    wrap,
)


class _Selection(NamedTuple):
    """`view[key]` has the batch axes, then those of the index arrays, and then the rest."""

    view: Array
    key: tuple[Any, ...]
    # Where the axes of the index arrays are in that, and where they belong.
    found: tuple[int, ...] = ()
    wanted: tuple[int, ...] = ()
    # The number of axes that one example's selection has, if there are index arrays.
    ndim: int | None = None


def _is_array(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, int | slice | np.integer))


def _is_mask(item: Any) -> bool:
    return _is_array(item) and find_library(item) is not None and dtype_name(item) == "bool"


def _items(index: Any, x: Array, library: Library) -> list[Any]:
    """The index with integer arrays in place of lists and masks."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else [index]:
        if isinstance(item, list | tuple | range) and any(map(is_batched, item)):
            item = library_of(x).xp.stack(list(item))
        elif isinstance(item, list | tuple | range | bool | np.bool_):
            listed = np.array(item)
            item = library.asarray(listed, listed.dtype.name if listed.size else "int64", x.device)
        elif type(item) is slice:
            ends = item.start, item.stop, item.step
            item = slice(*[end if end is None else operator.index(end) for end in ends])
        elif isinstance(item, np.ndarray) and library.name != "numpy":
            item = library.asarray(item, item.dtype.name, x.device)
        if not _is_mask(item):
            items.append(item if batches_of(item) else unwrap(item))
        elif batches_of(item):
            raise depends_on_batch("a mask", "write where(mask, x, 0) for x[mask]")
        else:
            items.append(unwrap(item))
    return _without_masks(items, x, library) if any(map(_is_mask, items)) else items


def _without_masks(items: list[Any], x: Array, library: Library) -> list[Any]:
    widths = [
        item.ndim if _is_mask(item) else item is not None and item is not ... for item in items
    ]
    result, axis = [], 0
    for item, width in zip(items, widths, strict=True):
        if not _is_mask(item):
            result.append(item)
        elif not width:
            raise InvalidArgumentError("under vmap, a single boolean cannot be an index")
        elif tuple(item.shape) != tuple(x.shape[axis : axis + width]):
            raise IndexError(f"a mask of shape {tuple(item.shape)} does not fit {tuple(x.shape)}")
        else:
            result += library.xp.nonzero(item)
        axis += x.ndim - sum(widths) if item is ... else width
    return result


def _selection(x: Array, items: list[Any], batches: Batches, library: Library) -> _Selection:
    value, count, xp = aligned(x, batches), len(batches), library.xp
    used = sum(item is not None and item is not ... for item in items)
    if used > x.ndim:
        raise IndexError(f"too many indices: {used} for an array of shape {tuple(x.shape)}")
    if not any(map(_is_array, items)):
        return _Selection(value, (*[ALL] * count, *items))
    # Beside an array NumPy takes an integer for one too, while torch applies it first.
    is_torch = library.dialect == "torch"
    if is_torch:
        items = [int(i) if _is_array(i) and not (is_batched(i) or i.ndim) else i for i in items]
    basic, arrays, axes, places = [], [], [], []
    axis = 0
    for place, item in enumerate(items):
        is_integer = isinstance(item, int | np.integer)
        if _is_array(item) or (is_integer and not is_torch):
            arrays.append(item)
            axes.append(count + axis)
            if not is_torch:
                places.append(place)
            elif item.ndim:
                places.append(axis - sum(not array.ndim for array in arrays))
            item = ALL
        basic.append(item)
        axis += x.ndim - used if item is ... else not (is_integer and is_torch)
    view = value[(*[ALL] * count, *basic, *([] if ... in basic else [...]))]
    if not arrays:
        return _Selection(view, (...,))
    if axes != list(range(count, count + len(axes))):
        view = xp.moveaxis(view, tuple(axes), tuple(range(count, count + len(axes))))
    ndim = max(getattr(array, "ndim", 0) for array in arrays)
    rest = view.ndim - count - len(axes)
    # The index arrays' axes stay in place if the arrays stand side by side, or else come first.
    start = 0
    if places and places[-1] - places[0] == len(places) - 1:
        start = places[0] if is_torch else axes[0] - count
    found = tuple(range(count, count + ndim))
    key = _coordinates(view, arrays, batches, ndim, library)
    return _Selection(view, key, found, tuple(a + start for a in found), ndim + rest)


def _coordinates(
    view: Array, arrays: list[Any], batches: Batches, ndim: int, library: Library
) -> tuple[Any, ...]:
    count, xp = len(batches), library.xp
    # The standard takes arrays only if there is one for every axis.
    rest = 0 if library.has_strides else view.ndim - count - len(arrays)

    def line(axis: int, after: int) -> Array:
        return xp.reshape(xp.arange(view.shape[axis], device=view.device), (-1, *[1] * after))

    def spaced(array: Any) -> Any:
        if not _is_array(array):
            return array
        array = aligned(array, batches, ndim) if is_batched(array) else array
        return array[(..., *[None] * rest)] if rest else array

    return (
        *(line(axis, count - axis - 1 + ndim + rest) for axis in range(count)),
        *map(spaced, arrays),
        *(line(-axis, axis - 1) for axis in range(rest, 0, -1)),
    )


def _quick_key(at: _Selection, items: list[Any], count: int, library: Library) -> Any:
    """Slices for the batch axes, where all examples share the index."""
    if at.ndim is None or not library.has_strides or any(map(is_batched, items)):
        return at.key
    return (*[ALL] * count, *at.key[count:])


def getitem(x: Array, index: Any) -> Array:
    library = beneath(library_of(x).real)
    items = _items(index, x, library)
    batches = union([x, *items])
    if not batches:
        return unwrap(x)[tuple(items)]
    at = _selection(x, items, batches, library)
    result = at.view[_quick_key(at, items, len(batches), library)]
    if at.found != at.wanted:
        result = library.xp.moveaxis(result, at.found, at.wanted)
    is_view = any(item is ... for item in items)
    if result.ndim == len(batches) and not is_view and library.name == "numpy":
        # A scalar keeps its value when the array is written.
        result = library.copy(result)
    return wrap(result, batches, is_view)


def setitem(x: Array, index: Any, values: Any, add: bool = False, repeats: bool = False) -> None:
    """`x[index] = values`, or with `add` a sum. With `repeats`, each repeated index counts."""
    library, batches = beneath(library_of(x).real), batches_of(x)
    xp, count = library.xp, len(batches)
    if isinstance(values, list | tuple):
        values = library_of(x).xp.asarray(values, dtype=x.dtype, device=x.device)
    is_number = not getattr(values, "ndim", 0)
    if _is_mask(index) and batches_of(index) and is_number and not add:
        # How many elements are chosen does not matter then.
        mask = index[(..., *[None] * (x.ndim - index.ndim))]
        values = library_of(x).xp.asarray(values, dtype=x.dtype, device=x.device)
        index, values = ..., library_of(x).xp.where(mask, values, x)
    items = _items(index, x, library)
    if union([x, values, *items]) != batches:
        raise written_to_shared()
    at = _selection(x, items, batches, library)
    key = at.key if repeats else _quick_key(at, items, count, library)
    if hasattr(values, "shape") and not isinstance(values, np.generic):
        ndim = at.view[key].ndim - count if at.ndim is None else at.ndim
        if values.ndim > ndim:
            values = library_of(values).xp.reshape(values, values.shape[values.ndim - ndim :])
        values = expanded(values, batches) if add else values
        values = aligned(wrap(values, batches) if add else values, batches, ndim)
        if at.found != at.wanted:
            values = xp.moveaxis(values, at.wanted, at.found)
    if not add:
        library.assign(at.view, values, key)
    elif at.ndim is None or (library.has_strides and not repeats):
        library.add_at_distinct(at.view, key, values)
    else:
        if not library.has_strides:
            *key, values = xp.broadcast_arrays(*map(xp.asarray, key), values)
        library.add_at(at.view, tuple(key), values)


def written_to_shared() -> InvalidArgumentError:
    return InvalidArgumentError(
        "under vmap, a value that depends on the batch cannot be written to an array that all "
        "examples share; write y = y + x for y += x, or make the array with zeros_like(x)"
    )

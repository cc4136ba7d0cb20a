"""Giving a composite rule's result the memory layout of the library's own.

The layout decides whether a later `reshape` is a view, and so what a later write reaches. It is
learnt by running the library's function once for each kind of call.
"""

import functools
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, Library, array_types, library_of
from ..._program.active import example_of, unrecorded
from ..batching.core import one_example
from ..primitive import like_tuple
from ..rules.scatter import copy_of
from ..traced import Traced, map_parts, map_traced, plain, snapshot
from ..writes import template_of


class _NewArray(NamedTuple):
    """A result that shares no memory with an argument."""

    # Its axes from the slowest to the fastest, or None for a NumPy scalar.
    order: tuple[int, ...] | None


_MOST_CALLS = 4096
# For each kind of call, its results. None stands for a view, or for anything but an array.
_learnt: dict[Hashable, list[_NewArray | None]] = {}


def laid_out_as_by(native: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> Any:
    """`result`, which a rule made of these arguments, in the layout that `native` gives."""
    is_sequence = isinstance(result, tuple | list)
    results = result if is_sequence else [result]
    if not results or type(first := results[0]) is not Traced:
        return result
    library = first._last_node.kind.library
    if not library.has_strides or first._last_node.kind.weak:
        return result
    is_new = first._storage is None and all(first is not x for x in (*args, *kwargs.values()))
    if is_new and not is_sequence and first.ndim == 1:
        # A new vector can lie in only one way.
        return result
    key = native, _kind(args, library), tuple(kwargs), _kind(tuple(kwargs.values()), library)
    if not (wanted := _learnt.get(key, [])):
        if len(_learnt) >= _MOST_CALLS:
            _learnt.clear()
        if wanted := _observed(native, args, kwargs, library):
            _learnt[key] = wanted
    if len(wanted) != len(results):
        return result
    fitted = [_fitted(y, new, library) for y, new in zip(results, wanted, strict=True)]
    return like_tuple(result, fitted) if is_sequence else fitted[0]


def _kind(value: Any, library: Library) -> Any:
    """What of an argument the result's layout could depend on."""
    if type(value) is Traced:
        value = template_of(value)
    if type(value) in array_types and library_of(value).real is library.real:
        layout = _kind_of_layout(value.shape, library.strides(value), _unit(value, library))
        return type(value), value.dtype, layout
    if type(value) in (tuple, list):
        kinds = [_kind(item, library) for item in value]
        return tuple(kinds) if len(kinds) <= 8 else frozenset(kinds)
    if type(value) is int:
        # Axes and counts of dimensions matter, but not lengths.
        return max(-8, min(value, 8))
    is_choice = isinstance(value, str | bool | type | np.dtype) or type(value).__module__ == "torch"
    return type(value), value if is_choice else None


@functools.lru_cache(4096)
def _kind_of_layout(shape: tuple[int, ...], strides: tuple[int, ...], unit: int) -> Any:
    """Which axes are long, their order, and where there are gaps or reversals."""
    order, adjoining = _order(shape, strides), []
    for axis in reversed(order):
        if shape[axis] > 1:
            adjoining.append(strides[axis] == unit)
            unit = strides[axis] * shape[axis]
    return tuple(min(size, 2) for size in shape), order, tuple(adjoining)


def _unit(array: Array, library: Library) -> int:
    """The stride of adjoining elements."""
    return 1 if library.dialect == "torch" else int(array.itemsize)


def _order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """The axes from the slowest to the fastest. Those of length 1 stay where they are."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    ranked = iter(sorted(long, key=lambda axis: -abs(strides[axis])))
    return tuple(next(ranked) if size > 1 else axis for axis, size in enumerate(shape))


def _observed(native: Any, args: Any, kwargs: Any, library: Library) -> list[_NewArray | None]:
    args, kwargs = map_parts(one_example, map_traced(_as_plain, (args, kwargs)))
    library = library.real
    if native is np.einsum and not kwargs.get("optimize"):
        # This can take far longer than our own. Two elements along each axis show the layout.
        args = [x[(slice(2),) * x.ndim] if getattr(x, "ndim", 0) else x for x in args]
    given = (*args, *kwargs.values())
    operands = [x for item in given for x in (item if type(item) in (tuple, list) else [item])]
    try:
        with warnings.catch_warnings(action="ignore"), unrecorded():
            result = native(*args, **kwargs)
    except Exception:
        # The rule takes more than the library does, so there is nothing to imitate.
        return []

    def describe(y: Any) -> _NewArray | None:
        if not hasattr(y, "shape"):
            return None
        if library.is_scalar(y):
            return _NewArray(None)
        if any(y is x or (type(x) is type(y) and library.shares_memory(y, x)) for x in operands):
            return None
        return _NewArray(_order(y.shape, library.strides(y) or ()))

    return [describe(y) for y in (result if isinstance(result, tuple | list) else [result])]


def _as_plain(x: Traced) -> Any:
    return float(example_of(plain(x))) if x._node.kind.weak else plain(x)


def _fitted(y: Array, wanted: _NewArray | None, library: Library) -> Array:
    if wanted is None or type(y) is not Traced:
        return y
    template = template_of(y)
    if wanted.order is None:
        return y if y.ndim or library.is_scalar(template) else y[()]
    if len(wanted.order) != y.ndim:
        return y
    _, order, adjoining = _kind_of_layout(
        y.shape, library.strides(template), _unit(template, library)
    )
    if library.is_scalar(template) or order != wanted.order or not all(adjoining):
        return copy_of(y, order=wanted.order)
    # This leaves the storage that it shared. The first write to either copies its values.
    return snapshot(y)

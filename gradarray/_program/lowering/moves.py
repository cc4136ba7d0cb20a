"""Calls that only move, convert or select values."""

from collections.abc import Sequence
from typing import Any

from ..._arrays import is_integer
from .. import indexing
from ..builder import Unsupported
from ..operations import View
from .common import Call, Lowering, Operand, axes_of, check_operands


def _filled(
    call: Call, shape: Any, /, fill_value: Operand, dtype: Any = None, *, device: Any = None
) -> View:
    check_operands(fill_value)
    return call.builder.cast(fill_value, call.dtype)


def _concat(
    call: Call, arrays: Sequence[View], /, axis: int = 0, *, dim: int | None = None
) -> View:
    ndim = len(call.shape)
    if axis is None or not all(isinstance(x, View) and len(x.shape) == ndim for x in arrays):
        raise Unsupported
    parts = [call.builder.cast(x, call.dtype) for x in arrays]
    return call.builder.concat(parts, (axis if dim is None else dim) % ndim)


def _stack(call: Call, arrays: Sequence[View], /, axis: int = 0, *, dim: int | None = None) -> View:
    if not all(isinstance(x, View) for x in arrays):
        raise Unsupported
    axis = (axis if dim is None else dim) % len(call.shape)
    axes = [*range(axis), None, *range(axis, len(call.shape) - 1)]
    return _concat(call, [x.with_axes(axes) for x in arrays], axis)


def _flip(call: Call, x: View, /, dims: Any = None, *, axis: Any = None) -> View:
    for one in axes_of(call, x, dims if axis is None else axis):
        x = x.sliced(one, slice(None, None, -1))
    return call.builder.copy(x)


def _roll(call: Call, x: View, /, shift: Any, axis: Any = None) -> View:
    if not (isinstance(shift, tuple) and isinstance(axis, tuple) and len(shift) == len(axis)):
        shift, axis = (shift,), (axis,)
    for by, one in zip(shift, axis, strict=True):
        if type(by) is not int or type(one) is not int:
            raise Unsupported
        cut, one = -by % x.shape[one], one % len(x.shape)
        parts = x.sliced(one, slice(cut, None)), x.sliced(one, slice(cut))
        x = call.builder.concat(parts, one)
    return x


def _reshape(
    call: Call, x: View, /, *sizes: Any, shape: Any = None, axis: Any = None, copy: Any = None
) -> View:
    if not isinstance(x, View) or any(isinstance(size, str) for size in sizes):
        raise Unsupported  # a list, or an order
    return call.builder.reshape(x, call.shape)


def _astype(call: Call, x: View, /, *_: Any, copy: Any = None, **options: Any) -> View:
    if not isinstance(x, View) or "out" in options:
        raise Unsupported
    return call.builder.cast(x, call.dtype)


def _getitem(call: Call, x: View, index: Any, /) -> View:
    return indexing.gather(call.builder, x, index, call.library.dialect)


def _take(call: Call, x: View, indices: View, /, axis: int | None = None) -> View:
    if not (isinstance(x, View) and isinstance(indices, View) and is_integer(indices.dtype)):
        raise Unsupported
    if axis is None:
        x, axis = call.builder.reshape(x, (x.size,)), 0
    return _getitem(call, x, (*[slice(None)] * (axis % len(x.shape)), indices))


LOWERINGS: dict[str, Lowering] = {
    "full": _filled,
    "full_like": lambda call, _, /, fill_value, dtype=None, *, device=None: _filled(
        call, (), fill_value
    ),
    "broadcast_to": lambda call, x, /, shape: _astype(call, x),
    "astype": _astype,
    "item": lambda call, x, /: _astype(call, x),
    "concat": _concat,
    "stack": _stack,
    "flip": _flip,
    "roll": _roll,
    "reshape": _reshape,
    "getitem": _getitem,
    "take": _take,
    "Library.take_rows": lambda call, x, rows, /: _take(call, x, rows, 0),
}

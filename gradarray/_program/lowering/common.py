"""What all lowerings use."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._arrays import Library, is_integer
from ..builder import Builder, Unsupported
from ..operations import Shape, View


class Call(NamedTuple):
    builder: Builder
    library: Library
    shape: Shape
    dtype: str
    # The positional arguments as the library saw them.
    examples: Sequence[Any]


Lowering = Callable[..., View]
Operand = View | float


def computed_as(dtype: str) -> str:
    """Narrow integers are computed as int64, and wrap around when they are converted back."""
    return "int64" if is_integer(dtype) and dtype != "uint64" else dtype


def check_operands(*operands: Any) -> None:
    if not all(isinstance(x, View | int | float) for x in operands):
        raise Unsupported


def as_operand(call: Call, x: Operand, dtype: str) -> View:
    """An operand of a call that the library makes in this dtype."""
    work = computed_as(dtype)
    if work != dtype and call.library.dialect == "torch":
        # torch lets a number that does not fit wrap around.
        x = call.builder.cast(call.builder.cast(x, work), dtype)
    return call.builder.cast(x, work)


def apply(call: Call, name: str, *operands: Operand) -> View:
    check_operands(*operands)
    widened = [as_operand(call, x, call.dtype) for x in operands]
    return call.builder.map(name, computed_as(call.dtype), *widened)


def axes_of(call: Call, x: View, axis: Any) -> list[int]:
    if axis is None or not x.shape or math.prod(call.shape) == 1:
        return list(range(len(x.shape)))
    axes = axis if isinstance(axis, tuple | list) else [axis]
    if not all(type(one) is int for one in axes):
        raise Unsupported
    return [one % len(x.shape) for one in axes]

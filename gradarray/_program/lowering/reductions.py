"""Reductions and products."""

import math
from typing import Any

from ..builder import Unsupported, broadcast_shapes
from ..operations import View
from .common import Call, Lowering, apply, axes_of, computed_as


def _reduction(name: str, default_axis: int | None = None, mean: bool = False) -> Lowering:
    def lower(
        call: Call,
        x: View,
        /,
        axis: Any = default_axis,
        _keepdim_or_dtype: Any = None,
        *,
        dim: Any = None,
        dtype: Any = None,
        keepdims: Any = None,
        keepdim: Any = None,
    ) -> View:
        if not isinstance(x, View):
            raise Unsupported
        axes, builder = axes_of(call, x, axis if dim is None else dim), call.builder
        result = builder.reduce(name, axes, builder.cast(x, computed_as(call.dtype)))
        count = math.prod(x.shape[one] for one in axes)
        return builder.reshape(apply(call, "divide", result, count) if mean else result, call.shape)

    return lower


def _variance(
    call: Call,
    x: View,
    /,
    axis: Any = None,
    *,
    correction: Any = None,
    ddof: Any = None,
    keepdims: Any = None,
) -> View:
    lost = correction if ddof is None else ddof
    if lost is None and call.library.dialect != "torch":
        lost = 0
    if not isinstance(lost, int | float):
        raise Unsupported
    builder, axes, x = call.builder, axes_of(call, x, axis), call.builder.cast(x, call.dtype)
    count = math.prod(x.shape[one] for one in axes)
    deviations = apply(
        call, "subtract", x, apply(call, "divide", builder.reduce("sum", axes, x), count)
    )
    squares = builder.reduce("dot", axes, deviations, deviations)
    return builder.reshape(apply(call, "divide", squares, max(count - lost, 0)), call.shape)


def _deviation(
    call: Call,
    x: View,
    /,
    axis: Any = None,
    *,
    correction: Any = None,
    ddof: Any = None,
    keepdims: Any = None,
) -> View:
    return apply(call, "sqrt", _variance(call, x, axis, correction=correction, ddof=ddof))


def _norm(call: Call, x: View, /, *, axis: Any = None, keepdims: Any = None, ord: Any = 2) -> View:
    if not isinstance(x, View) or ord not in (1, 2):
        raise Unsupported
    builder, axes, x = call.builder, axes_of(call, x, axis), call.builder.cast(x, call.dtype)
    if ord == 1:
        return builder.reshape(builder.reduce("sum", axes, apply(call, "abs", x)), call.shape)
    return builder.reshape(apply(call, "sqrt", builder.reduce("dot", axes, x, x)), call.shape)


def _contraction(call: Call, x: View, y: View, axis: int) -> View:
    builder, shape = call.builder, broadcast_shapes(x.shape, y.shape)
    x, y = (builder.cast(view, call.dtype).broadcast_to(shape) for view in (x, y))
    return builder.reshape(builder.reduce("dot", [axis % len(shape)], x, y), call.shape)


def _matmul(call: Call, x: View, y: View, /) -> View:
    if not (isinstance(x, View) and isinstance(y, View)):
        raise Unsupported
    if len(y.shape) > 1 and y.strides[-1] > 1 and math.prod(call.shape[-2:-1]) >= 96:
        # Each tile of rows reads all of y, and does so faster along its rows.
        y = call.builder.copy(y)
    x = x.with_axes([*range(len(x.shape)), None])
    if len(y.shape) == 1:
        return _contraction(call, x, y.with_axes([0, None]), -2)
    return _contraction(call, x, y.with_axes([*range(len(y.shape) - 2), None, -2, -1]), -2)


def _dot(call: Call, x: View, y: View, /) -> View:
    if not all(isinstance(view, View) and len(view.shape) in (1, 2) for view in (x, y)):
        raise Unsupported
    return _matmul(call, x, y)


LOWERINGS: dict[str, Lowering] = {
    **{name: _reduction(name) for name in ("sum", "prod", "max", "min")},
    "add.reduce": _reduction("sum", 0),
    "maximum.reduce": _reduction("max", 0),
    "minimum.reduce": _reduction("min", 0),
    "mean": _reduction("sum", mean=True),
    "any": _reduction("max"),
    "all": _reduction("min"),
    "linalg.vector_norm": _norm,
    "var": _variance,
    "std": _deviation,
    "matmul": _matmul,
    "dot": _dot,
    "vecdot": lambda call, x, y, /: _contraction(call, x, y, -1),
}

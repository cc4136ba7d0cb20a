"""From a call of NumPy, torch or the Array API to the executor's operations.

A lowering takes the `Call`, then the call's own arguments with views in place of arrays. The
library has already run it, so the arguments are valid and the result's shape and dtype are known. A
call that does not fit a lowering's signature is left to the library.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._arrays import Library, is_integer
from .._ext.arguments import leaves
from . import indexing
from .builder import Builder, Unsupported, broadcast_shapes, number_in
from .operations import Buffer, Shape, View


class Call(NamedTuple):
    builder: Builder
    library: Library
    shape: Shape
    dtype: str
    # The positional arguments as the library saw them.
    examples: Sequence[Any]


Lowering = Callable[..., View]
Operand = View | float

_SYNONYMS = {
    "abs": "absolute fabs",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "astype": "to float double half long int bool type_as copy clone positive pos detach",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "clip": "clamp",
    "concat": "concatenate cat",
    "divide": "div true_divide truediv",
    "equal": "eq",
    "floor_divide": "floordiv",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "logical_and": "bitwise_and and",
    "logical_not": "bitwise_not bitwise_invert invert",
    "logical_or": "bitwise_or or",
    "logical_xor": "bitwise_xor xor",
    "matmul": "mm mv bmm",
    "max": "amax",
    "min": "amin",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "pow": "power",
    "remainder": "mod",
    "reshape": "ravel flatten contiguous expand_dims squeeze atleast_1d",
    "round": "rint",
    "sigmoid": "expit",
    "subtract": "sub",
}
_UNARY = """abs negative sqrt floor ceil trunc round exp expm1 log log1p tanh sigmoid sin cos tan
    asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2 cbrt erf erfc"""
_BINARY = (
    "add subtract multiply divide maximum minimum floor_divide remainder logaddexp atan2 hypot"
)
# A lowering takes these parameters for constants, or goes by the result's shape instead.
_SETTINGS = frozenset(
    {"axis", "dim", "dims", "shift", "shape", "sizes", "ord", "correction", "ddof"}
    | {"keepdim", "keepdims", "_keepdim_or_dtype"}
)


def _work_dtype(dtype: str) -> str:
    """Narrow integers are computed as int64, and wrap around when they are converted back."""
    return "int64" if is_integer(dtype) and dtype != "uint64" else dtype


def _checked(*operands: Any) -> None:
    if not all(isinstance(x, View | int | float) for x in operands):
        raise Unsupported


def _widened(call: Call, x: Operand, dtype: str) -> View:
    """An operand of a call that the library makes in this dtype."""
    work = _work_dtype(dtype)
    if work != dtype and call.library.dialect == "torch":
        # torch lets a number that does not fit wrap around.
        x = call.builder.cast(call.builder.cast(x, work), dtype)
    return call.builder.cast(x, work)


def _apply(call: Call, name: str, *operands: Operand) -> View:
    _checked(*operands)
    widened = [_widened(call, x, call.dtype) for x in operands]
    return call.builder.map(name, _work_dtype(call.dtype), *widened)


def _unary(name: str) -> Lowering:
    return lambda call, x, /: _apply(call, name, x)


def _binary(name: str) -> Lowering:
    return lambda call, x, y, /: _apply(call, name, x, y)


def _comparison(name: str, swapped: bool = False) -> Lowering:
    def lower(call: Call, x: Operand, y: Operand, /) -> View:
        _checked(x, y)
        library, builder = call.library, call.builder
        if any(hasattr(example, "dtype") for example in call.examples):
            promote = library.xp.result_type
            if library.dialect == "torch":
                import torch

                promote = torch.result_type
            dtype = library.dtype_name(promote(*call.examples))
        else:
            dtype = "float64"
        dtype = "int64" if dtype == "bool" else dtype
        operands = _widened(call, x, dtype), _widened(call, y, dtype)
        return builder.map(name, "bool", *(operands[::-1] if swapped else operands))

    return lower


def _test(name: str) -> Lowering:
    return lambda call, x, /: call.builder.map(name, "bool", x)


def _power(call: Call, x: Operand, exponent: Operand, /) -> View:
    number = number_in(exponent) if isinstance(exponent, View) else exponent
    if number in (2, 3, 4):
        square = _apply(call, "multiply", x, x)
        return (
            square
            if number == 2
            else _apply(call, "multiply", square, x if number == 3 else square)
        )
    if number == 0.5:
        return _apply(call, "sqrt", x)
    return _apply(call, "divide", 1, x) if number == -1 else _apply(call, "pow", x, exponent)


def _sign(call: Call, x: View, /) -> View:
    if call.library.dialect == "torch":
        x = _where(call, call.builder.map("equal", "bool", x, x), x, 0)
    return _apply(call, "sign", x)


def _where(call: Call, condition: Operand, x: Operand, y: Operand, /) -> View:
    _checked(condition, x, y)
    cast, dtype = call.builder.cast, call.dtype
    return call.builder.map("where", dtype, cast(condition, "bool"), cast(x, dtype), cast(y, dtype))


def _clip(call: Call, x: View, /, min: Operand | None = None, max: Operand | None = None) -> View:
    x = x if min is None else _apply(call, "maximum", x, min)
    return x if max is None else _apply(call, "minimum", x, max)


def _normal_cdf(call: Call, x: View, /) -> View:
    tail = _apply(call, "erfc", _apply(call, "multiply", x, -math.sqrt(0.5)))
    return _apply(call, "multiply", tail, 0.5)


def _axes(call: Call, x: View, axis: Any) -> list[int]:
    if axis is None or not x.shape or math.prod(call.shape) == 1:
        return list(range(len(x.shape)))
    axes = axis if isinstance(axis, tuple | list) else [axis]
    if not all(type(one) is int for one in axes):
        raise Unsupported
    return [one % len(x.shape) for one in axes]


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
        axes, builder = _axes(call, x, axis if dim is None else dim), call.builder
        result = builder.reduce(name, axes, builder.cast(x, _work_dtype(call.dtype)))
        count = math.prod(x.shape[one] for one in axes)
        return builder.reshape(
            _apply(call, "divide", result, count) if mean else result, call.shape
        )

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
    builder, axes, x = call.builder, _axes(call, x, axis), call.builder.cast(x, call.dtype)
    count = math.prod(x.shape[one] for one in axes)
    deviations = _apply(
        call, "subtract", x, _apply(call, "divide", builder.reduce("sum", axes, x), count)
    )
    squares = builder.reduce("dot", axes, deviations, deviations)
    return builder.reshape(_apply(call, "divide", squares, max(count - lost, 0)), call.shape)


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
    return _apply(call, "sqrt", _variance(call, x, axis, correction=correction, ddof=ddof))


def _norm(call: Call, x: View, /, *, axis: Any = None, keepdims: Any = None, ord: Any = 2) -> View:
    if not isinstance(x, View) or ord not in (1, 2):
        raise Unsupported
    builder, axes, x = call.builder, _axes(call, x, axis), call.builder.cast(x, call.dtype)
    if ord == 1:
        return builder.reshape(builder.reduce("sum", axes, _apply(call, "abs", x)), call.shape)
    return builder.reshape(_apply(call, "sqrt", builder.reduce("dot", axes, x, x)), call.shape)


def _filled(
    call: Call, shape: Any, /, fill_value: Operand, dtype: Any = None, *, device: Any = None
) -> View:
    _checked(fill_value)
    return call.builder.cast(fill_value, call.dtype)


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
    for one in _axes(call, x, dims if axis is None else axis):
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
    **{name: _unary(name) for name in [*_UNARY.split(), "logical_not"]},
    **{
        name: _binary(name)
        for name in [*_BINARY.split(), "logical_and", "logical_or", "logical_xor"]
    },
    **{name: _comparison(name) for name in ("less", "less_equal", "equal", "not_equal")},
    **{name: _reduction(name) for name in ("sum", "prod", "max", "min")},
    "greater": _comparison("less", swapped=True),
    "greater_equal": _comparison("less_equal", swapped=True),
    "isfinite": _test("isfinite"),
    "isinf": _test("isinf"),
    "isnan": lambda call, x, /: call.builder.map("not_equal", "bool", x, x),
    "square": lambda call, x, /: _power(call, x, 2),
    "reciprocal": lambda call, x, /: _power(call, x, -1),
    "relu": lambda call, x, /: _apply(call, "maximum", x, 0),
    "pow": _power,
    "sign": _sign,
    "where": _where,
    "x.where": lambda call, x, condition, y, /: _where(call, condition, x, y),
    "clip": _clip,
    "mean": _reduction("sum", mean=True),
    "any": _reduction("max"),
    "all": _reduction("min"),
    "linalg.vector_norm": _norm,
    "var": _variance,
    "std": _deviation,
    "full": _filled,
    "full_like": lambda call, _, /, fill_value, dtype=None, *, device=None: _filled(
        call, (), fill_value
    ),
    "broadcast_to": lambda call, x, /, shape: _astype(call, x),
    "matmul": _matmul,
    "dot": _dot,
    "vecdot": lambda call, x, y, /: _contraction(call, x, y, -1),
    "astype": _astype,
    "item": lambda call, x, /: _astype(call, x),
    "concat": _concat,
    "stack": _stack,
    "flip": _flip,
    "roll": _roll,
    "reshape": _reshape,
    "getitem": _getitem,
    "take": _take,
    # Methods of a `Library` that differ from the libraries' namesakes, or have none.
    "Library.take_rows": lambda call, x, rows, /: _take(call, x, rows, 0),
    "Library.softplus": _unary("softplus"),
    "Library.sign": _unary("sign"),
    "Library.normal_cdf": _normal_cdf,
    "Library.masked": lambda call, x, mask, /: _where(call, mask, x, 0),
}
LOWERINGS |= {word: LOWERINGS[name] for name, words in _SYNONYMS.items() for word in words.split()}
LOWERINGS |= {
    f"{f}.reduce": _reduction(name, 0)
    for f, name in [("add", "sum"), ("maximum", "max"), ("minimum", "min")]
}


def lower(name: str, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> View | None:
    """A view with the call's result, or None if the library has to compute it."""
    lowering, builder = LOWERINGS[name], call.builder
    count, given = len(builder.operations), (*args, *kwargs.values())
    settings = [given[k] for k in _places_of_settings(name, len(args), tuple(kwargs)) or ()]
    if Buffer in map(type, leaves(settings)):
        return None
    try:
        result = builder.cast(lowering(call, *args, **kwargs), call.dtype)
    except Unsupported:
        builder.forget_after(count)
        return None
    return result.broadcast_to(call.shape)


def has_lowering(name: str, count: int, keywords: tuple[str, ...]) -> bool:
    """Whether there is one for a call with this many positional arguments, and these keywords."""
    return _places_of_settings(name, count, keywords) is not None


@functools.cache
def _places_of_settings(name: str, count: int, keywords: tuple[str, ...]) -> list[int] | None:
    """Among the positional arguments and then the keywords. None if no lowering takes these."""
    named = {keyword: count + k for k, keyword in enumerate(keywords)}
    try:
        bound = inspect.signature(LOWERINGS[name]).bind(None, *range(count), **named)
    except (KeyError, TypeError):
        return None
    return leaves([places for word, places in bound.arguments.items() if word in _SETTINGS])

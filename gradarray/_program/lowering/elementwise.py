"""Arithmetic, comparisons and choices."""

import math

from ..builder import number_in
from ..operations import View
from .common import Call, Lowering, Operand, apply, as_operand, check_operands

_UNARY = """abs negative sqrt floor ceil trunc round exp expm1 log log1p tanh sigmoid sin cos tan
    asin acos atan sinh cosh asinh acosh atanh log2 log10 exp2 cbrt erf erfc"""
_BINARY = (
    "add subtract multiply divide maximum minimum floor_divide remainder logaddexp atan2 hypot"
)


def _unary(name: str) -> Lowering:
    return lambda call, x, /: apply(call, name, x)


def _binary(name: str) -> Lowering:
    return lambda call, x, y, /: apply(call, name, x, y)


def _comparison(name: str, swapped: bool = False) -> Lowering:
    def lower(call: Call, x: Operand, y: Operand, /) -> View:
        check_operands(x, y)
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
        operands = as_operand(call, x, dtype), as_operand(call, y, dtype)
        return builder.map(name, "bool", *(operands[::-1] if swapped else operands))

    return lower


def _test(name: str) -> Lowering:
    return lambda call, x, /: call.builder.map(name, "bool", x)


def _power(call: Call, x: Operand, exponent: Operand, /) -> View:
    number = number_in(exponent) if isinstance(exponent, View) else exponent
    if number in (2, 3, 4):
        square = apply(call, "multiply", x, x)
        return (
            square if number == 2 else apply(call, "multiply", square, x if number == 3 else square)
        )
    if number == 0.5:
        return apply(call, "sqrt", x)
    return apply(call, "divide", 1, x) if number == -1 else apply(call, "pow", x, exponent)


def _sign(call: Call, x: View, /) -> View:
    if call.library.dialect == "torch":
        x = _where(call, call.builder.map("equal", "bool", x, x), x, 0)
    return apply(call, "sign", x)


def _where(call: Call, condition: Operand, x: Operand, y: Operand, /) -> View:
    check_operands(condition, x, y)
    cast, dtype = call.builder.cast, call.dtype
    return call.builder.map("where", dtype, cast(condition, "bool"), cast(x, dtype), cast(y, dtype))


def _clip(call: Call, x: View, /, min: Operand | None = None, max: Operand | None = None) -> View:
    x = x if min is None else apply(call, "maximum", x, min)
    return x if max is None else apply(call, "minimum", x, max)


def _normal_cdf(call: Call, x: View, /) -> View:
    tail = apply(call, "erfc", apply(call, "multiply", x, -math.sqrt(0.5)))
    return apply(call, "multiply", tail, 0.5)


LOWERINGS: dict[str, Lowering] = {
    **{name: _unary(name) for name in [*_UNARY.split(), "logical_not"]},
    **{
        name: _binary(name)
        for name in [*_BINARY.split(), "logical_and", "logical_or", "logical_xor"]
    },
    **{name: _comparison(name) for name in ("less", "less_equal", "equal", "not_equal")},
    "greater": _comparison("less", swapped=True),
    "greater_equal": _comparison("less_equal", swapped=True),
    "isfinite": _test("isfinite"),
    "isinf": _test("isinf"),
    "isnan": lambda call, x, /: call.builder.map("not_equal", "bool", x, x),
    "square": lambda call, x, /: _power(call, x, 2),
    "reciprocal": lambda call, x, /: _power(call, x, -1),
    "relu": lambda call, x, /: apply(call, "maximum", x, 0),
    "pow": _power,
    "sign": _sign,
    "where": _where,
    "x.where": lambda call, x, condition, y, /: _where(call, condition, x, y),
    "clip": _clip,
    # Methods of a `Library` that differ from the libraries' namesakes, or have none.
    "Library.softplus": _unary("softplus"),
    "Library.sign": _unary("sign"),
    "Library.normal_cdf": _normal_cdf,
    "Library.masked": lambda call, x, mask, /: _where(call, mask, x, 0),
}

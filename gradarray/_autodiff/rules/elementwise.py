"""Arithmetic and the elementwise functions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._ext.tape import left_factor_rule, right_factor_rule, sum_rule, tanh_rule
from .. import ops
from ..graph import Flow, Pull
from ..primitive import DerivativeRule, Primitive
from ..traced import Traced, library_for, plain
from ..writes import view
from .helpers import identity, nonzero_or_one, passes_gradient, zero_gradient

Slope = Callable[[Array, Array], Array]

elementwise = functools.partial(Primitive, flow=Flow.ELEMENTWISE)


def from_input(slope: Slope) -> DerivativeRule:
    return lambda _, x: lambda g: slope(g, x)


def from_output(slope: Slope) -> DerivativeRule:
    return lambda y, _: lambda g: slope(g, y)


def _same_values(name: str) -> Callable[[Array], Array]:
    # Some libraries answer these with the array itself.
    same = Primitive(name, passes_gradient, flow=Flow.LINEAR, moves=True)
    return lambda x, /: view(same, x)


# mypy needs the annotation on those that are used before they are defined.
abs_ = elementwise("abs", from_input(lambda g, x: g * sign(plain(x))))
acos = elementwise("acos", from_input(lambda g, x: -g / sqrt((1 - x) * (1 + x))))
acosh = elementwise("acosh", from_input(lambda g, x: g / (sqrt(x - 1) * sqrt(x + 1))))
asin = elementwise("asin", from_input(lambda g, x: g / sqrt((1 - x) * (1 + x))))
asinh = elementwise("asinh", from_input(lambda g, x: g / hypot(x, 1.0)))
atan = elementwise("atan", from_input(lambda g, x: g / (1 + x * x)))
atanh = elementwise("atanh", from_input(lambda g, x: g / ((1 - x) * (1 + x))))
cbrt = elementwise("cbrt", from_output(lambda g, y: g / (3 * y * y)))
cos: Primitive = elementwise("cos", from_input(lambda g, x: -g * sin(x)))
cosh: Primitive = elementwise("cosh", from_input(lambda g, x: g * sinh(x)))
exp = elementwise("exp", from_output(operator.mul))
expm1 = elementwise("expm1", from_input(lambda g, x: g * exp(x)))
log: Primitive = elementwise("log", from_input(operator.truediv))
log10 = elementwise("log10", from_input(lambda g, x: g / (x * math.log(10))))
log1p = elementwise("log1p", from_input(lambda g, x: g / (1 + x)))
log2 = elementwise("log2", from_input(lambda g, x: g / (x * math.log(2))))
negative = elementwise("negative", lambda *_: operator.neg)
reciprocal = elementwise("reciprocal", from_output(lambda g, y: -g * y * y))
sin: Primitive = elementwise("sin", from_input(lambda g, x: g * cos(x)))
sinh: Primitive = elementwise("sinh", from_input(lambda g, x: g * cosh(x)))
sqrt: Primitive = elementwise("sqrt", from_output(lambda g, y: g / (y + y)))
square = elementwise("square", from_input(lambda g, x: g * (x + x)))
tan = elementwise("tan", from_output(lambda g, y: g * (1 + y * y)))
tanh = elementwise("tanh", tanh_rule)

ceil, floor = elementwise("ceil", zero_gradient), elementwise("floor", zero_gradient)
round_, trunc = elementwise("round", zero_gradient), elementwise("trunc", zero_gradient)
rounded = elementwise(lambda x, decimals: x.round(decimals=decimals), zero_gradient)
sign: Primitive = elementwise(lambda x: library_for(x).sign(x), zero_gradient)
imag = elementwise("zeros_like", zero_gradient)
positive, conj, real = _same_values("positive"), _same_values("conj"), _same_values("real")

add: Primitive = Primitive(operator.add, sum_rule, sum_rule, flow=Flow.LINEAR)
subtract: Primitive = elementwise(operator.sub, sum_rule, lambda z, x, y: operator.neg, keeps=False)
multiply: Primitive = elementwise(operator.mul, left_factor_rule, right_factor_rule)
divide: Primitive = elementwise(
    operator.truediv, lambda z, x, y: lambda g: g / y, lambda z, x, y: lambda g: -g * z / y
)
floor_divide: Primitive = elementwise(operator.floordiv, zero_gradient, zero_gradient, keeps=False)
remainder: Primitive = elementwise(
    operator.mod, passes_gradient, lambda z, x, y: lambda g: -g * (plain(x) // plain(y))
)
nextafter = elementwise("nextafter", passes_gradient, zero_gradient, keeps=False)
copysign = elementwise(
    "copysign",
    lambda z, x, y: lambda g: g * sign(plain(x)) * sign(plain(z)),
    zero_gradient,
    keeps=False,
)

_undefined_slope = elementwise(
    lambda x, where: ops.ones_like(x),
    lambda _, x, where: lambda g: ops.where(where, math.nan, ops.zeros_like(g)),
)


def singular(gradient: Array, x: Any, where: Callable[[Array], Array]) -> Array:
    """The gradient as it is, but with a derivative in `x` that is NaN at `where(x)`.

    At such a point a rule's formula is replaced by a convention, which an outer recording would
    otherwise differentiate to a finite and wrong value.
    """
    if type(x) is not Traced:
        return gradient
    return multiply(gradient, _undefined_slope(x, where=where(plain(x))))


def is_zero(x: Array) -> Array:
    return x == 0


hypot: Primitive = elementwise(
    "hypot",
    lambda z, x, y: lambda g: singular(g, z, is_zero) * divide(x, nonzero_or_one(z)),
    lambda z, x, y: lambda g: singular(g, z, is_zero) * divide(y, nonzero_or_one(z)),
)


def _over_squared_radius(g: Array, numerator: Array, other: Array) -> Array:
    # The angle jumps at the origin, where this is NaN.
    radius = hypot(numerator, other)
    return g * divide(numerator, radius) / radius


atan2 = elementwise(
    "atan2",
    lambda z, x, y: lambda g: _over_squared_radius(g, y, x),
    lambda z, x, y: lambda g: _over_squared_radius(-g, x, y),
)


def _share_of_sum(x: Array, y: Array) -> Array:
    """exp(x) / (exp(x) + exp(y)), and a half where both are the same infinity."""
    alike = (plain(x) == plain(y)) & ops.isinf(add(plain(x), plain(y)))
    return ops.logistic(ops.where(alike, 0.0, subtract(x, y)))


def _floats(x: Any, like: Array) -> Any:
    """An operand in a form that arithmetic neither wraps around nor refuses."""
    is_array = type(x) is not Traced and hasattr(x, "dtype")
    return ops.astype(x, like.dtype, copy=False) if is_array else x


logaddexp = elementwise(
    "logaddexp",
    lambda z, x, y: lambda g: g * _share_of_sum(x, _floats(y, z)),
    lambda z, x, y: lambda g: g * _share_of_sum(y, _floats(x, z)),
)


def _power(x: Array, exponent: Any) -> Array:
    # A general power takes many times as long as these products.
    if type(exponent) in (int, float) and exponent in (3, 4):
        square = x * x
        square *= x if exponent == 3 else square
        return square
    if type(exponent) is float and exponent == 1.5:
        return x * sqrt(x)
    return x**exponent


def _power_base_rule(z: Array, x: Array, y: Any) -> Pull:
    if type(y) not in (int, float, bool):
        y = _floats(y, z)
        # x ** 0 is flat at 0 too, where the formula would give 0 * inf.
        flat = ops.logical_and(y == 0, x == 0)
        return lambda g: (
            singular(g, y if type(y) is not Traced else y + ops.zeros_like(z), lambda _: flat)
            * y
            * pow_(ops.where(flat, 1.0, x), y - 1)
        )
    if y == 0:
        return ops.zeros_like
    if y == 1:
        return identity
    if y == 2:
        return lambda g: g * (x + x)
    return lambda g: g * (pow_(x, y - 1) * y)


def _power_exponent_rule(z: Array, x: Any, y: Array) -> Pull:
    if type(x) in (int, float, bool) and x > 0:
        logarithm = math.log(x)
        return lambda g: g * z * logarithm

    def pull(g: Array) -> Array:
        base = add(ops.zeros_like(z), _floats(x, z))
        # 0 ** y is flat for y > 0. The slope of that in the base is infinite up to y = 1.
        flat = (base == 0) & (y > 0)
        g = singular(g, base, lambda _: flat & (y <= 1))
        return g * z * log(ops.where(flat, 1.0, base))

    return pull


pow_: Primitive = elementwise(_power, _power_base_rule, _power_exponent_rule)


def _xlogy(x: Array, y: Array) -> Array:
    return x * log(ops.where((x == 0) & (y == y), 1.0, y))


def _xlogy_second_rule(_: Array, x: Array, y: Array) -> Pull:
    def pull(g: Array) -> Array:
        # With x = 0 the result is 0 for every y.
        flat = (x == 0) & (y == 0)
        return singular(g, x, lambda _: flat) * x / ops.where(flat, 1.0, y)

    return pull


# Both operands must be float arrays of one shape.
xlogy = elementwise(_xlogy, lambda z, x, y: lambda g: g * log(y), _xlogy_second_rule)

"""Arithmetic and the elementwise functions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._ext.tape import left_factor_rule, right_factor_rule, sum_rule, tanh_rule
from .. import ops
from ..batching.core import with_batches_of
from ..graph import Flow, Pull
from ..primitive import DerivativeRule, Primitive
from ..traced import Traced, library_for, plain
from ..writes import view
from .complex_values import conjugate, imag_part, real_part
from .helpers import identity, nonzero_or_one, passes_gradient, zero_gradient

Slope = Callable[[Array, Array], Array]

elementwise = functools.partial(Primitive, flow=Flow.ELEMENTWISE)
# For a rule that is right for complex values too.
also_complex = functools.partial(elementwise, on_complex=True)


def from_input(slope: Slope) -> DerivativeRule:
    return lambda _, x: lambda g: slope(g, x)


def from_output(slope: Slope) -> DerivativeRule:
    return lambda y, _: lambda g: slope(g, y)


def _inverse(name: str, slope: Slope, inverse_slope: Callable[[Array], Array]) -> Primitive:
    """On a branch cut, only the result tells which side a complex function has taken."""
    square_at_ends = -1 if name == "asinh" else 1

    def rule(y: Array, x: Array) -> Pull:
        return lambda g: g / ops.masked(inverse_slope(y), x * x != square_at_ends)

    return elementwise(name, from_input(slope), on_complex=also_complex(name, rule))


def _modulus_rule(y: Array, z: Array) -> Pull:
    return lambda g: singular(g, y, is_zero) * divide(conjugate(z), nonzero_or_one(y))


def _direction_rule(y: Array, z: Array) -> Pull:
    return lambda g: imag_part(g * y) * 1j / nonzero_or_one(z)


def _sign(x: Array) -> Array:
    return library_for(x).sign(x)


# mypy needs the annotation on those that are used before they are defined.
abs_ = elementwise(
    "abs",
    from_input(lambda g, x: g * sign(plain(x))),
    on_complex=also_complex("abs", _modulus_rule),
)
acos = _inverse("acos", lambda g, x: -g / sqrt((1 - x) * (1 + x)), lambda y: -sin(y))
acosh = _inverse("acosh", lambda g, x: g / (sqrt(x - 1) * sqrt(x + 1)), lambda y: sinh(y))
asin = _inverse("asin", lambda g, x: g / sqrt((1 - x) * (1 + x)), lambda y: cos(y))
asinh = _inverse("asinh", lambda g, x: g / hypot(x, 1.0), lambda y: cosh(y))
atan = also_complex("atan", from_input(lambda g, x: g / (1 + x * x)))
atanh = also_complex("atanh", from_input(lambda g, x: g / ((1 - x) * (1 + x))))
cbrt = elementwise("cbrt", from_output(lambda g, y: g / (3 * y * y)))
cos: Primitive = also_complex("cos", from_input(lambda g, x: -g * sin(x)))
cosh: Primitive = also_complex("cosh", from_input(lambda g, x: g * sinh(x)))
exp = also_complex("exp", from_output(operator.mul))
expm1 = also_complex("expm1", from_input(lambda g, x: g * exp(x)))
log: Primitive = also_complex("log", from_input(operator.truediv))
log10 = also_complex("log10", from_input(lambda g, x: g / (x * math.log(10))))
log1p = also_complex("log1p", from_input(lambda g, x: g / (1 + x)))
log2 = also_complex("log2", from_input(lambda g, x: g / (x * math.log(2))))
negative = also_complex("negative", lambda *_: operator.neg)
reciprocal = also_complex("reciprocal", from_output(lambda g, y: -g * y * y))
sin: Primitive = also_complex("sin", from_input(lambda g, x: g * cos(x)))
sinh: Primitive = also_complex("sinh", from_input(lambda g, x: g * cosh(x)))
sqrt: Primitive = also_complex("sqrt", from_output(lambda g, y: g / (y + y)))
square = also_complex("square", from_input(lambda g, x: multiply(g, add(x, x))))
tan = also_complex("tan", from_output(lambda g, y: g * (1 + y * y)))
tanh = also_complex("tanh", tanh_rule)

ceil, floor = elementwise("ceil", zero_gradient), elementwise("floor", zero_gradient)
round_, trunc = also_complex("round", zero_gradient), elementwise("trunc", zero_gradient)
rounded = also_complex(lambda x, decimals: x.round(decimals=decimals), zero_gradient)
sign: Primitive = elementwise(_sign, zero_gradient, on_complex=also_complex(_sign, _direction_rule))
_positive = Primitive("positive", passes_gradient, flow=Flow.LINEAR, moves=True)


def positive(x: Array, /) -> Array:
    # torch answers with the array itself.
    return view(_positive, x)


add: Primitive = Primitive(operator.add, sum_rule, sum_rule, flow=Flow.LINEAR, on_complex=True)
subtract: Primitive = also_complex(
    operator.sub, sum_rule, lambda z, x, y: operator.neg, keeps=False
)
multiply: Primitive = also_complex(operator.mul, left_factor_rule, right_factor_rule)
divide: Primitive = also_complex(
    operator.truediv,
    lambda z, x, y: lambda g: divide(g, y),
    lambda z, x, y: lambda g: divide(multiply(g, z), -y),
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

_undefined_slope = also_complex(
    # Under vmap, the gradient varies wherever the mask does, and the result has to show that.
    lambda x, where: with_batches_of(ops.ones_like(x), where),
    lambda _, x, where: lambda g: ops.masked(g * math.nan, where),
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


atan2: Primitive = elementwise(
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
    if type(y) not in (int, float, bool, complex):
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
        return lambda g: multiply(g, add(x, x))
    return lambda g: g * (pow_(x, y - 1) * y)


def _power_exponent_rule(z: Array, x: Any, y: Array) -> Pull:
    if type(x) in (int, float, bool) and x > 0:
        logarithm = math.log(x)
        return lambda g: g * z * logarithm

    def pull(g: Array) -> Array:
        # Subtracting 0 keeps the sign of a zero imaginary part, and so the logarithm's branch.
        base, height = subtract(_floats(x, z), ops.zeros_like(z)), real_part(plain(y))
        # 0 ** y is flat for y > 0. The slope of that in the base is infinite up to y = 1.
        flat = (base == 0) & (height > 0)
        g = singular(g, base, lambda _: flat & (height <= 1))
        return g * z * log(ops.where(flat, 1.0, base))

    return pull


pow_: Primitive = also_complex(_power, _power_base_rule, _power_exponent_rule)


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

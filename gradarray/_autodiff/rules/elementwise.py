"""Arithmetic and the elementwise functions."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from ..._ext.tape import left_factor_rule, right_factor_rule, sum_rule, tanh_rule
from ..._libraries import Array
from ..graph import Pull
from ..primitive import Primitive, Rule
from ..registry import internal, into, ops
from ..traced import Traced, library_for, plain
from ..writes import view
from .helpers import fused, identity, is_flat, nonzero_or_one, passes_gradient

Slope = Callable[[Array, Array], Array]


def from_input(slope: Slope) -> Rule:
    return lambda _, x: lambda g: slope(g, x)


def from_output(slope: Slope) -> Rule:
    return lambda y, _: lambda g: slope(g, y)


_UNARY: dict[str, Rule] = {
    "abs": from_input(lambda g, x: g * ops.sign(plain(x))),
    "acos": from_input(lambda g, x: -g / ops.sqrt((1 - x) * (1 + x))),
    "acosh": from_input(lambda g, x: g / (ops.sqrt(x - 1) * ops.sqrt(x + 1))),
    "asin": from_input(lambda g, x: g / ops.sqrt((1 - x) * (1 + x))),
    "asinh": from_input(lambda g, x: g / ops.hypot(x, 1.0)),
    "atan": from_input(lambda g, x: g / (1 + x * x)),
    "atanh": from_input(lambda g, x: g / ((1 - x) * (1 + x))),
    "cos": from_input(lambda g, x: -g * ops.sin(x)),
    "cosh": from_input(lambda g, x: g * ops.sinh(x)),
    "exp": from_output(operator.mul),
    "expm1": from_input(lambda g, x: g * ops.exp(x)),
    "log": from_input(operator.truediv),
    "log10": from_input(lambda g, x: g / (x * math.log(10))),
    "log1p": from_input(lambda g, x: g / (1 + x)),
    "log2": from_input(lambda g, x: g / (x * math.log(2))),
    "negative": lambda *_: operator.neg,
    "reciprocal": from_output(lambda g, y: -g * y * y),
    "sin": from_input(lambda g, x: g * ops.cos(x)),
    "sinh": from_input(lambda g, x: g * ops.cosh(x)),
    "sqrt": from_output(lambda g, y: g / (y + y)),
    "square": from_input(lambda g, x: g * (x + x)),
    "tan": from_output(lambda g, y: g * (1 + y * y)),
    "tanh": tanh_rule,
    **dict.fromkeys(("ceil", "floor", "round", "sign", "trunc"), is_flat),
}
for _name, _rule in _UNARY.items():
    setattr(ops, _name, Primitive(_name, _rule))
# Some libraries answer these with the array itself.
for _name in ("positive", "conj", "real"):
    _same = Primitive(_name, passes_gradient, moves=True)
    setattr(ops, _name, functools.partial(view, _same))
ops.imag = Primitive("zeros_like", is_flat)

ops.add = Primitive(operator.add, sum_rule, sum_rule)
ops.subtract = Primitive(operator.sub, sum_rule, lambda z, x, y: operator.neg)
ops.multiply = Primitive(operator.mul, left_factor_rule, right_factor_rule)
ops.divide = Primitive(
    operator.truediv, lambda z, x, y: lambda g: g / y, lambda z, x, y: lambda g: -g * z / y
)
ops.floor_divide = Primitive(operator.floordiv, is_flat, is_flat)
ops.remainder = Primitive(
    operator.mod, passes_gradient, lambda z, x, y: lambda g: -g * (plain(x) // plain(y))
)
ops.nextafter = Primitive("nextafter", passes_gradient, is_flat)
ops.copysign = Primitive(
    "copysign", lambda z, x, y: lambda g: g * ops.sign(plain(x)) * ops.sign(plain(z)), is_flat
)
ops.hypot = Primitive(
    "hypot",
    lambda z, x, y: lambda g: g * ops.divide(x, nonzero_or_one(z)),
    lambda z, x, y: lambda g: g * ops.divide(y, nonzero_or_one(z)),
)


def _over_squared_radius(g: Array, numerator: Array, other: Array) -> Array:
    radius = nonzero_or_one(ops.hypot(numerator, other))
    return g * ops.divide(numerator, radius) / radius


ops.atan2 = Primitive(
    "atan2",
    lambda z, x, y: lambda g: _over_squared_radius(g, y, x),
    lambda z, x, y: lambda g: _over_squared_radius(-g, x, y),
)


def _share_of_sum(x: Array, y: Array) -> Array:
    """exp(x) / (exp(x) + exp(y)), and a half where both are the same infinity."""
    alike = ops.logical_and(ops.equal(x, y), ops.isinf(ops.add(plain(x), plain(y))))
    return internal.sigmoid(ops.where(alike, 0.0, ops.subtract(x, y)))


ops.logaddexp = Primitive(
    "logaddexp",
    lambda z, x, y: lambda g: g * _share_of_sum(x, y),
    lambda z, x, y: lambda g: g * _share_of_sum(y, x),
)


def _power(x: Array, exponent: Any) -> Array:
    # A general power takes many times as long as these products.
    if type(exponent) in (int, float) and exponent in (3, 4):
        square = x * x
        square *= x if exponent == 3 else square
        return square
    if type(exponent) is float and exponent == 1.5:
        return x * ops.sqrt(x)
    return x**exponent


def _power_base_rule(_: Array, x: Array, y: Any) -> Pull:
    if type(y) not in (int, float):
        y = y if type(y) is Traced else ops.astype(y, x.dtype, copy=False)
        # x ** 0 is flat at 0 too, where the formula would give 0 * inf.
        flat = ops.logical_and(y == 0, x == 0)
        return lambda g: g * y * ops.pow(ops.where(flat, 1.0, x), y - 1)
    if y == 0:
        return ops.zeros_like
    if y == 1:
        return identity
    if y == 2:
        return lambda g: g * (x + x)
    return lambda g: g * (ops.pow(x, y - 1) * y)


def _power_exponent_rule(z: Array, x: Any, _: Array) -> Pull:
    if type(x) in (int, float):
        log = math.log(x) if x > 0 else 0.0 if x == 0 else math.nan
        return lambda g: g * z * log
    return lambda g: g * z * ops.log(nonzero_or_one(ops.astype(x, z.dtype, copy=False)))


ops.pow = Primitive(_power, _power_base_rule, _power_exponent_rule)

_masked: Primitive = Primitive(
    lambda x, mask: fused(x).masked(x, mask), lambda _, x, mask: lambda g: _masked(g, mask=mask)
)


@into(internal)
def masked(x: Array, mask: Array) -> Array:
    """`x` where the mask is true and exactly 0 elsewhere, with broadcasting."""
    return _masked(x, mask=mask)


def _keeps(mask: Array) -> Pull:
    return lambda g: _masked(g, mask=mask)


_where = Primitive(
    lambda x, y, condition: library_for(condition, x, y).xp.where(condition, x, y),
    lambda z, x, y, condition: _keeps(condition),
    lambda z, x, y, condition: _keeps(~condition),
)


@into(ops)
def where(condition: Array, x1: Any, x2: Any, /) -> Array:
    library = library_for(condition, x1, x2)
    condition = plain(condition)
    if not hasattr(condition, "device"):
        like = next((x for x in (x1, x2) if hasattr(x, "device")), None)
        condition = library.asarray(condition, "bool", None if like is None else like.device)
    if library.dtype_name(condition.dtype) != "bool":
        condition = condition != 0
    if library_for(x1, x2) is not library:
        x1, x2 = (internal.adopt(x, condition) if type(x) is Traced else x for x in (x1, x2))
    return _where(x1, x2, condition=condition)


def _unless(loses: Callable[[Any, Any], Array], x: Any, y: Any) -> Pull:
    """The gradient goes to `x` wherever it does not lose, and half of it in a tie."""
    x, y = plain(x), plain(y)
    wins, ties = ~loses(x, y), x == y
    library = library_for(ties)
    if library.on_host(ties) and not library.xp.any(ties):
        return _keeps(wins)
    return lambda g: _masked(ops.where(ties, g * 0.5, g), mask=wins)


ops.maximum = Primitive(
    "maximum",
    lambda z, x, y: _unless(operator.lt, x, y),
    lambda z, x, y: _unless(operator.lt, y, x),
)
ops.minimum = Primitive(
    "minimum",
    lambda z, x, y: _unless(operator.gt, x, y),
    lambda z, x, y: _unless(operator.gt, y, x),
)


def _bounded(name: str, outside: Callable[[Any, Any], Array]) -> Primitive:
    """Unlike a maximum, this gives the whole gradient to a value that lies on its bound."""
    return Primitive(
        name,
        lambda z, x, bound: _keeps(~outside(plain(x), plain(bound))),
        lambda z, x, bound: _keeps(outside(plain(x), plain(bound))),
    )


_at_least, _at_most = _bounded("maximum", operator.lt), _bounded("minimum", operator.gt)


@into(ops)
def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    if min is None and max is None:
        return ops.positive(x)
    x = x if min is None else _at_least(x, min)
    return x if max is None else _at_most(x, max)

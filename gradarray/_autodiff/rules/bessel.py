"""Bessel functions, under the names of `scipy.special`, and `sinc`."""

import functools
import math
from typing import Any

from ..._arrays import Array
from .. import ops
from ..traced import library_for, plain
from .elementwise import elementwise
from .formulas import power_series, replaced
from .special import Formula, define

FUNCTIONS: dict[str, Formula] = {}
special = functools.partial(define, FUNCTIONS)

# I₁(x) / x as a series in x², and J₁(x) / x as one in -x².
_OVER_X = [0.5 / 4**k / math.factorial(k) / math.factorial(k + 1) for k in range(10)]
# The slope of sin(t) / t, divided by -t, as a series in -t².
_SINC_SLOPE = [(2 * k + 2) / math.factorial(2 * k + 3) for k in range(10)]


def _over_x(y: Array, x: Array, series: Formula) -> Array:
    """y / x for a y that is 0 at 0, with a series there so that its derivatives do not cancel."""
    near = abs(plain(x)) < 1
    return replaced(y / replaced(x, near, lambda: 1.0), near, lambda: series(x))


def _first_kind(sign: float) -> Formula:
    return lambda x: power_series(_OVER_X, x * x * sign)


def _scaled_slope(near: Array, y: Array, v: Any, x: Array, sign: float) -> Array:
    """The slope of ive (sign -1) or kve (sign 1), for which `near` is a difference that cancels.

    Far out, y is proportional to the sum of terms c[k] |x|^(-k - 1/2): DLMF 10.40.
    """

    def far() -> Array:
        term = total = ops.ones_like(x)
        weighted = term / 2
        for k in range(1, 9):
            term = term * ((4 * v * v - (2 * k - 1) ** 2) * sign / (8 * k)) / abs(x)
            total, weighted = total + term, weighted + term * (k + 0.5)
        return -y * weighted / total / x

    return replaced(near, abs(plain(x)) > 100 * (1 + v * v), far)


def _sign(x: Array) -> Array:
    return ops.sign(plain(x))


def _i1e_slope(y: Array, x: Array) -> Array:
    over_x = _over_x(y, x, lambda x: _first_kind(1)(x) * ops.exp(-abs(x)))
    return _scaled_slope(i0e(x) - over_x - y * _sign(x), y, 1, x, -1)


j0: Formula = special("j0", lambda y, x: -j1(x))
j1: Formula = special("j1", lambda y, x: j0(x) - _over_x(y, x, _first_kind(-1)))
y0: Formula = special("y0", lambda y, x: -y1(x))
y1: Formula = special("y1", lambda y, x: y0(x) - y / x)
i0: Formula = special("i0", lambda y, x: i1(x))
i1: Formula = special("i1", lambda y, x: i0(x) - _over_x(y, x, _first_kind(1)))
k0: Formula = special("k0", lambda y, x: -k1(x))
k1: Formula = special("k1", lambda y, x: -k0(x) - y / x)
i0e: Formula = special("i0e", lambda y, x: _scaled_slope(i1e(x) - y * _sign(x), y, 0, x, -1))
i1e: Formula = special("i1e", _i1e_slope)
k0e: Formula = special("k0e", lambda y, x: _scaled_slope(y - k1e(x), y, 0, x, 1))
k1e: Formula = special("k1e", lambda y, x: _scaled_slope(y - k0e(x) - y / x, y, 1, x, 1))


def _of_any_order(name: str, below: float, above: float, scaled: float = 0) -> None:
    """The slope is a mean of the neighbouring orders, with these signs: DLMF 10.6 and 10.29.

    A scaled form is the function times exp(scaled |x|).
    """

    def slope(y: Array, v: Array, x: Array) -> Array:
        # These two drop the fraction of their order.
        v = ops.trunc(v) if name in ("yn", "kn") else v
        mean = (of_order(v - 1, x) * below + of_order(v + 1, x) * above) / 2
        return _scaled_slope(mean + y * _sign(x) * scaled, y, v, x, scaled) if scaled else mean

    of_order = special(name, "v", slope)


for _name in ("jv", "jve", "yv", "yve", "yn"):
    _of_any_order(_name, 1, -1)
_of_any_order("iv", 1, 1)
_of_any_order("ive", 1, 1, scaled=-1)
_of_any_order("kv", -1, -1)
_of_any_order("kn", -1, -1)
_of_any_order("kve", -1, -1, scaled=1)


def _sinc_slope(y: Array, x: Array) -> Array:
    t = x * math.pi
    return _over_x(ops.cos(t) - y, t, lambda t: -t * power_series(_SINC_SLOPE, -t * t)) * math.pi


sinc = elementwise(
    lambda x: library_for(x).xp.sinc(x), lambda y, x: lambda g: g * _sinc_slope(y, x)
)

"""The two tails of a distribution, and their logarithms, accurate where a tail would underflow."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._arrays import Array
from .. import ops
from ..traced import plain
from . import activations, special
from .formulas import limits_of, replaced
from .special import Formula, xlog1py, xlogy

# The continued fractions are used nine or more standard deviations out, where they converge fast.
_TERMS = 8


class Tails(NamedTuple):
    cdf: Formula
    sf: Formula
    logcdf: Formula
    logsf: Formula

    def of(self, arguments: Callable[..., tuple[Any, ...]]) -> "Tails":
        """The same functions, at the arguments that are made from others."""
        return Tails(*(lambda *given, f=f: f(*arguments(*given)) for f in self))

    def swapped(self) -> "Tails":
        return Tails(self.sf, self.cdf, self.logsf, self.logcdf)


def _symmetric(cdf: Formula, logcdf: Formula) -> Tails:
    return Tails(cdf, lambda x, *s: cdf(-x, *s), logcdf, lambda x, *s: logcdf(-x, *s))


def _logarithm(tail: Formula, other: Formula, far: Formula) -> Formula:
    """Of a tail: from the other tail near 1, and by the formula `far` near underflow."""

    def logarithm(*operands: Array) -> Array:
        p = tail(*operands)
        y = replaced(ops.log(p), p > 0.5, lambda: ops.log1p(-other(*operands)))
        # Second derivatives divide by the square of p.
        return replaced(y, p < float(limits_of(p).smallest_normal) ** 0.5, lambda: far(*operands))

    return logarithm


def _from_both(cdf: Formula, sf: Formula, far_below: Formula, far_above: Formula) -> Tails:
    return Tails(cdf, sf, _logarithm(cdf, sf, far_below), _logarithm(sf, cdf, far_above))


def _gamma_below(a: Array, x: Array) -> Array:
    """DLMF 8.9.1."""
    fraction = a + 2 * _TERMS
    for m in reversed(range(_TERMS)):
        fraction = a + 2 * m - x * (a + m) / (x * (m + 1) / fraction + a + (2 * m + 1))
    return xlogy(a, x) - x - special.gammaln(a) - ops.log(fraction)


def _gamma_above(a: Array, x: Array) -> Array:
    """The even part of DLMF 8.9.2."""
    fraction = x - a + (2 * _TERMS + 1)
    for m in range(_TERMS, 0, -1):
        fraction = x - a + (2 * m - 1) + (a - m) * m / fraction
    return xlogy(a, x) - x - special.gammaln(a) - ops.log(fraction)


def _beta_fraction(a: Any, b: Any, x: Array) -> Array:
    """The logarithm of betainc(a, b, x) over xᵃ (1 - x)ᵇ: DLMF 8.17.22."""
    fraction = ops.ones_like(x)
    for m in reversed(range(_TERMS)):
        even = x * (m + 1) * (b - m - 1) / (a + 2 * m + 1) / (a + 2 * m + 2)
        odd = x * (a + m) / (a + 2 * m) * (a + b + m) / (a + 2 * m + 1)
        fraction = 1 - odd / (1 + even / fraction)
    return -ops.log(fraction * a) - special.betaln(a, b)


def _t_below(x: Array, df: Array) -> Array:
    ratio = x * x / df
    powers = -(ops.log1p(ratio) * df + ops.log1p(1 / ratio)) / 2
    return powers + _beta_fraction(df / 2, 0.5, 1 / (1 + ratio)) - math.log(2)


def _t_cdf(x: Array, df: Array) -> Array:
    return special.stdtr(df, x)


def _log_logistic(x: Array) -> Array:
    return -activations.softplus(-x)


def _laplace_logcdf(x: Array) -> Array:
    return ops.where(x > 0, ops.log1p(ops.exp(-abs(x)) * -0.5), x - math.log(2))


def _weibull_logcdf(x: Array, c: Any) -> Array:
    hazard = x**c
    y = ops.where(hazard < 1, ops.log(-ops.expm1(-hazard)), ops.log1p(-ops.exp(-hazard)))
    return replaced(y, plain(hazard) < limits_of(y).eps ** 2, lambda: ops.log(x) * c)


def _cauchy_cdf(x: Array) -> Array:
    return ops.atan2(1.0, -x) / math.pi


def _gumbel_logcdf(x: Array) -> Array:
    return replaced(_weibull_logcdf(ops.exp(x), 1), x < -40, lambda: x)


# These take x and then the shapes.
CAUCHY = _symmetric(
    _cauchy_cdf,
    _logarithm(_cauchy_cdf, lambda x: _cauchy_cdf(-x), lambda x: -ops.log(x * -math.pi)),
)
NORMAL = _symmetric(special.ndtr, special.log_ndtr)
LOGISTIC = _symmetric(lambda x: ops.exp(_log_logistic(x)), _log_logistic)
LAPLACE = _symmetric(lambda x: ops.exp(_laplace_logcdf(x)), _laplace_logcdf)
STUDENT = _symmetric(_t_cdf, _logarithm(_t_cdf, lambda x, df: _t_cdf(-x, df), _t_below))
WEIBULL = Tails(
    lambda x, c: -ops.expm1(-(x**c)),
    lambda x, c: ops.exp(-(x**c)),
    _weibull_logcdf,
    lambda x, c: -(x**c),
)
LEFT_GUMBEL = WEIBULL.of(lambda x: (ops.exp(x), 1))._replace(logcdf=_gumbel_logcdf)
UNIFORM = Tails(lambda x: x, lambda x: 1 - x, ops.log, lambda x: ops.log1p(-x))

# These take the shapes and then x, as gammainc and betainc do.
GAMMA = _from_both(special.gammainc, special.gammaincc, _gamma_below, _gamma_above)
BETA = _from_both(
    special.betainc,
    special.betaincc,
    lambda a, b, x: xlogy(a, x) + xlog1py(b, -x) + _beta_fraction(a, b, x),
    lambda a, b, x: xlogy(a, x) + xlog1py(b, -x) + _beta_fraction(b, a, 1 - x),
)

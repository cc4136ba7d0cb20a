"""The normal distribution function, for libraries that have no error function."""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

# Past this argument erfc is no longer a normal float64.
_LIMIT = 26.0
# erfc(z) exp(z²) is close to a low polynomial in 1 / (z + _POLE).
_POLE = 3.0
_LOW, _HIGH = 1 / (_LIMIT + _POLE), 1 / _POLE
_MIDDLE, _RADIUS = (_HIGH + _LOW) / 2, (_HIGH - _LOW) / 2


def normal_cdf(xp: Any, x: Any) -> Any:
    """Φ(x), with a small relative error in the lower tail too."""
    z = xp.minimum(abs(x) * 0.5**0.5, 2 * _LIMIT)
    t = (1 / _RADIUS) / (z + _POLE) - _MIDDLE / _RADIUS
    highest, *others, lowest = _coefficients(20 if x.dtype == xp.float64 else 9)
    tail = t * highest
    for coefficient in others:
        tail += coefficient
        tail *= t
    tail = (tail + lowest) * xp.exp(-z * z)
    return xp.where(x < 0, tail, 1 - tail)


@functools.cache
def _coefficients(degree: int) -> list[float]:
    """The interpolant of erfc(z) exp(z²) / 2 at Chebyshev points, highest power first."""
    points = np.polynomial.chebyshev.chebpts1(degree + 1)
    values = [_scaled_tail(1 / (_MIDDLE + _RADIUS * t) - _POLE) for t in points.tolist()]
    series = np.polynomial.chebyshev.chebfit(points, values, degree)
    return list(map(float, np.polynomial.chebyshev.cheb2poly(series)[::-1]))


def _scaled_tail(z: float) -> float:
    rounding = float(Fraction(z) ** 2 - Fraction(z * z))
    return math.erfc(z) * math.exp(z * z) * (1 + rounding) / 2

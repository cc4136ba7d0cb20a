"""The gamma, beta and error functions and their kin, under the names of `scipy.special`.

Each row gives a function's slope in each operand, from the result and the operands.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..graph import Pull
from ..primitive import DerivativeRule, in_work_dtype
from ..refusals import no_rule
from ..traced import Traced, plain
from . import elementwise, softmax
from .activations import logistic, softplus
from .elementwise import exp, log, log1p
from .formulas import as_floats, limits_of, power_series, replaced
from .helpers import Axis, axes_in
from .scipy_calls import from_scipy
from .shapes import scalar_if_0d

Formula = Callable[..., Array]

ROOT_PI, LOG_ROOT_2PI = math.sqrt(math.pi), math.log(2 * math.pi) / 2


def define(
    table: dict[str, Formula], name: str, *slopes: Formula | str, otherwise: Formula | None = None
) -> Formula:
    """Add `scipy.special.<name>` to a table. An operand that has no slope is given by its name."""

    def rule_for(slope: Formula | str) -> DerivativeRule:
        def rule(y: Array, *operands: Array) -> Pull:
            if isinstance(slope, str):
                raise no_rule(f"scipy.special.{name} in its argument {slope}")
            return lambda g: g * slope(y, *operands)

        return rule

    forward = from_scipy(f"special.{name}", otherwise)
    primitive = elementwise.elementwise(forward, *map(rule_for, slopes))

    @in_work_dtype
    def function(*operands: Any) -> Array:
        if len(operands) != len(slopes):
            # A ufunc would write its result into a further operand.
            raise no_rule(f"{name} with {len(operands)} arguments")
        return primitive(*as_floats(name, *operands))

    return table.setdefault(name, function)


FUNCTIONS: dict[str, Formula] = {}
special = functools.partial(define, FUNCTIONS)


def logit(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return log(x / (1 - x))


@in_work_dtype
def xlogy(x: Any, y: Any) -> Array:
    with np.errstate(all="ignore"):
        return elementwise.xlogy(*ops.broadcast_arrays(*as_floats("xlogy", x, y)))


def _ratio(x: Array, y: Array) -> Array:
    """x / y, for the slope of a function that is 0 for every y if x is 0."""
    flat = (x == 0) & (y == 0)
    return elementwise.singular(x / ops.where(flat, 1.0, y), x, lambda _: flat)


xlog1py = special("xlog1py", lambda z, x, y: log1p(y), lambda z, x, y: _ratio(x, 1 + y))
special("entr", lambda y, x: -1 - log(x))
special("rel_entr", lambda z, x, y: log(x / y) + 1, lambda z, x, y: -_ratio(x, y))
special("kl_div", lambda z, x, y: log(x / y), lambda z, x, y: 1 - _ratio(x, y))
special("exp10", lambda y, x: y * math.log(10))
special("expi", lambda y, x: exp(x) / x)
special("exp1", lambda y, x: -exp(-x) / x)

# The gamma function.

zeta: Formula = special("zeta", "x", lambda y, s, x: -s * zeta(s + 1, x))
digamma = special("digamma", lambda y, x: zeta(2, x))
gammaln = special("gammaln", lambda y, x: digamma(x))
special("loggamma", lambda y, x: digamma(x))
gamma = special("gamma", lambda y, x: y * digamma(x))
special("rgamma", lambda y, x: -y * digamma(x))
special("gammasgn", lambda y, x: ops.zeros_like(x))
special("poch", lambda y, z, m: y * _digamma_rise(z, m), lambda y, z, m: y * digamma(z + m))
special(
    "binom",
    lambda y, n, k: y * _digamma_rise(n - k + 1, k),
    lambda y, n, k: y * (digamma(n - k + 1) - digamma(k + 1)),
)


def _digamma_rise(x: Array, step: Array) -> Array:
    """ψ(x + step) - ψ(x). Far out the two cancel, so their series are subtracted: DLMF 5.11.2."""
    end = x + step

    def far() -> Array:
        p, q = 1 / x, 1 / end
        terms = 0.5 + (p + q) * (1 / 12 - (p * p + q * q) / 120)
        return log1p(step / x) + step * p * q * terms

    return replaced(digamma(end) - digamma(x), (x > 200) & (end > 200), far)


def polygamma(n: Any, x: Any) -> Array:
    if type(n) is Traced:
        raise no_rule("polygamma in its argument n")
    if type(n) is int and n >= 0:
        return zeta(n + 1, x) * float((-1) ** (n + 1) * math.factorial(n)) if n else digamma(x)
    n, x = as_floats("polygamma", n, x)
    higher = zeta(n + 1, x) * (exp(gammaln(n + 1)) * (-1.0) ** (n + 1))
    return ops.where(n == 0, digamma(x), higher)


def multigammaln(a: Any, d: int) -> Array:
    if d != int(d) or d < 1:
        raise InvalidArgumentError(f"the dimension of multigammaln must be 1 or more, got {d}")
    (a,) = as_floats("multigammaln", a)
    return sum(
        (gammaln(a - j / 2) for j in range(int(d))), float(d * (d - 1)) * math.log(ROOT_PI) / 2
    )


def log_gamma_density(x: Array, a: Array) -> Array:
    return xlogy(a - 1, x) - x - gammaln(a)


gammainc = special("gammainc", "a", lambda y, a, x: exp(log_gamma_density(x, a)))
gammaincc = special("gammaincc", "a", lambda y, a, x: -exp(log_gamma_density(x, a)))
special("gammaincinv", "a", lambda x, a, y: exp(-log_gamma_density(x, a)))
special("gammainccinv", "a", lambda x, a, y: -exp(-log_gamma_density(x, a)))

# The beta function.

betaln = special(
    "betaln",
    lambda y, a, b: -_digamma_rise(a, b),
    lambda y, a, b: -_digamma_rise(b, a),
    otherwise=lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b),
)
special("beta", lambda y, a, b: -y * _digamma_rise(a, b), lambda y, a, b: -y * _digamma_rise(b, a))


def log_beta_density(x: Array, a: Array, b: Array) -> Array:
    return xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)


def log_t_density(x: Array, df: Array) -> Array:
    return -(log1p(x * x / df) * (df + 1) + log(df)) / 2 - betaln(df / 2, 0.5)


def _t_cdf_by_betainc(df: Array, x: Array) -> Array:
    square = x * x
    tail = betainc(df / 2, 0.5, df / (df + square)) / 2
    middle = 0.5 + ops.sign(x) * betainc(0.5, df / 2, square / (df + square)) / 2
    return ops.where(square < 1, middle, ops.where(x < 0, tail, 1 - tail))


betainc = special("betainc", "a", "b", lambda y, a, b, x: exp(log_beta_density(x, a, b)))
betaincc = special(
    "betaincc",
    "a",
    "b",
    lambda y, a, b, x: -exp(log_beta_density(x, a, b)),
    otherwise=lambda a, b, x: betainc(b, a, 1 - x),
)
special("betaincinv", "a", "b", lambda x, a, b, y: exp(-log_beta_density(x, a, b)))
special("betainccinv", "a", "b", lambda x, a, b, y: -exp(-log_beta_density(x, a, b)))
stdtr = special(
    "stdtr", "df", lambda y, df, x: exp(log_t_density(x, df)), otherwise=_t_cdf_by_betainc
)

# The error function.

# The double factorials (2k + 1)!!.
_ODD_PRODUCTS = [float(math.prod(range(1, 2 * k + 2, 2))) for k in range(14)]


def _far_slope(x: Array, sign: float) -> Array:
    """The asymptotic series for the slopes of erfcx and dawsn, whose two terms cancel far out."""
    step = 0.5 / x / x
    return -step * power_series(_ODD_PRODUCTS, step * sign)


def log_normal_density(x: Array) -> Array:
    return x * x * -0.5 - LOG_ROOT_2PI


def _inverse_mills_ratio(x: Array, log_cdf: Array) -> Array:
    """φ(x) / Φ(x). In the lower tail the two logarithms are nearly equal."""
    ratio = exp(log_normal_density(x) - log_cdf)
    return replaced(ratio, x < -4, lambda: math.sqrt(2 / math.pi) / erfcx(x * -(0.5**0.5)))


special("erf", lambda y, x: exp(-x * x) * (2 / ROOT_PI))
special("erfc", lambda y, x: exp(-x * x) * (-2 / ROOT_PI))
special("erfi", lambda y, x: exp(x * x) * (2 / ROOT_PI))
special("erfinv", lambda y, x: exp(y * y) * (ROOT_PI / 2))
special("erfcinv", lambda y, x: exp(y * y) * (-ROOT_PI / 2))
erfcx = special(
    "erfcx",
    lambda y, x: replaced(x * y - 1 / ROOT_PI, x > 10, lambda: _far_slope(x, -1) / ROOT_PI) * 2,
)
special("dawsn", lambda y, x: replaced(1 - 2 * x * y, abs(x) > 10, lambda: _far_slope(x, 1)))
ndtr = special("ndtr", lambda y, x: exp(log_normal_density(x)))
log_ndtr = special("log_ndtr", lambda y, x: _inverse_mills_ratio(x, y))
special("ndtri", lambda x, y: exp(-log_normal_density(x)))
special("ndtri_exp", lambda x, y: 1 / _inverse_mills_ratio(x, y))

FUNCTIONS |= {
    "psi": digamma,
    # The ufunc that scipy.special.zeta calls.
    "_zeta": zeta,
    "expit": logistic,
    "log_expit": lambda x: -softplus(-x),
    "logit": logit,
    "xlogy": xlogy,
}


def logsumexp(a: Any, axis: Axis, b: Any, keepdims: bool, return_sign: bool) -> Any:
    """log |sum(b exp(a))|, as SciPy defines it."""
    if b is None and not return_sign:
        (a,) = as_floats("logsumexp", a)
        return scalar_if_0d(softmax.logsumexp(a if a.ndim else a[None], axis, keepdims=keepdims))
    a, b = ops.broadcast_arrays(*as_floats("logsumexp", a, 1.0 if b is None else b))
    a, b = (a, b) if a.ndim else (a[None], b[None])
    with np.errstate(all="ignore"):
        peak = ops.max(ops.where(b == 0, -math.inf, plain(a)), axis, keepdims=True)
        peak = ops.where(ops.isfinite(peak), peak, 0.0)
        # A term of weight 0 adds nothing, even if its exponential would overflow.
        exponents, largest = a - peak, math.log(limits_of(a).max) - 1
        exponents = replaced(exponents, (b == 0) & ~(exponents < largest), lambda: largest)
        total = ops.sum(exp(exponents) * b, axis, keepdims=True)
        logarithm = log(abs(total) if return_sign else total) + peak
    axes = () if keepdims else axes_in(axis, a.ndim)
    logarithm, sign = (
        scalar_if_0d(ops.squeeze(x, axes)) for x in (logarithm, ops.sign(plain(total)))
    )
    return (logarithm, sign) if return_sign else logarithm

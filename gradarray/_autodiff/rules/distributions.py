"""The densities and tails of `scipy.stats`'s distributions of one variable."""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array
from .. import ops
from ..primitive import in_work_dtype
from ..refusals import no_rule
from ..traced import holds_traced, plain
from . import special, tails
from .activations import softplus
from .formulas import as_floats, limits_of, nan_if, replaced
from .shapes import scalar_if_0d
from .special import Formula, betaln, gammaln, log_normal_density, xlog1py, xlogy
from .tails import Tails


class Family(NamedTuple):
    """A distribution without its location and scale. Each formula takes x and then the shapes."""

    shapes: str
    log_density: Formula
    tails: Tails
    # The ends of its support. The upper one may be the name of a shape.
    low: float = -math.inf
    high: float | str = math.inf
    # The shapes in which the tails have no derivative rule.
    fixed_in_tails: str = ""
    # Which shapes are allowed; by default, positive ones.
    allows: Formula | None = None
    discrete: bool = False


def _log_lognormal_density(x: Array, s: Array) -> Array:
    y = log_normal_density(ops.log(x) / s) - ops.log(x * s)
    return replaced(y, x == 0, lambda: -math.inf)


def _finite(df: Array) -> Array:
    """Infinite degrees of freedom give the normal distribution, and so do very many."""
    return replaced(df, df == math.inf, lambda: float(limits_of(df).eps) ** -2)


def _log_binomial(k: Array, n: Array, p: Array) -> Array:
    return xlogy(k, p) + xlog1py(n - k, -p) - ops.log1p(n) - betaln(k + 1, n - k + 1)


def _log_negative_binomial(k: Array, n: Array, p: Array) -> Array:
    # Unlike a difference of gammaln, betaln stays accurate as n grows towards the Poisson limit.
    return ops.log(p) * n + xlog1py(k, -p) - ops.log(n + k) - betaln(n, k + 1)


def _is_probability(p: Array) -> Array:
    return (p >= 0) & (p <= 1)


_counts = functools.partial(Family, low=0, discrete=True)

FAMILIES = {
    "norm": Family("", log_normal_density, tails.NORMAL),
    "logistic": Family("", lambda x: -softplus(x) - softplus(-x), tails.LOGISTIC),
    "laplace": Family("", lambda x: -abs(x) - math.log(2), tails.LAPLACE),
    "cauchy": Family("", lambda x: -ops.log1p(x * x) - math.log(math.pi), tails.CAUCHY),
    "gumbel_l": Family("", lambda x: x - ops.exp(x), tails.LEFT_GUMBEL),
    "gumbel_r": Family(
        "", lambda x: -x - ops.exp(-x), tails.LEFT_GUMBEL.swapped().of(lambda x: (-x,))
    ),
    "uniform": Family("", lambda x: x * 0, tails.UNIFORM, low=0, high=1),
    "pareto": Family(
        "b",
        lambda x, b: ops.log(b) - ops.log(x) * (b + 1),
        tails.WEIBULL.of(lambda x, b: (ops.log(x) * b, 1)),
        low=1,
    ),
    "expon": Family("", operator.neg, tails.WEIBULL.of(lambda x: (x, 1)), low=0),
    "lognorm": Family(
        "s", _log_lognormal_density, tails.NORMAL.of(lambda x, s: (ops.log(x) / s,)), low=0
    ),
    "weibull_min": Family(
        "c", lambda x, c: xlogy(c - 1, x) + ops.log(c) - x**c, tails.WEIBULL, low=0
    ),
    "t": Family(
        "df",
        lambda x, df: special.log_t_density(x, _finite(df)),
        tails.STUDENT.of(lambda x, df: (x, _finite(df))),
        fixed_in_tails="df",
    ),
    "gamma": Family(
        "a",
        special.log_gamma_density,
        tails.GAMMA.of(lambda x, a: (a, x)),
        low=0,
        fixed_in_tails="a",
    ),
    "chi2": Family(
        "df",
        lambda x, df: special.log_gamma_density(x / 2, df / 2) - math.log(2),
        tails.GAMMA.of(lambda x, df: (df / 2, x / 2)),
        low=0,
        fixed_in_tails="df",
    ),
    "beta": Family(
        "a b",
        special.log_beta_density,
        tails.BETA.of(lambda x, a, b: (a, b, x)),
        low=0,
        high=1,
        fixed_in_tails="a b",
    ),
    "poisson": _counts(
        "mu",
        lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
        tails.GAMMA.swapped().of(lambda k, mu: (k + 1, mu)),
        allows=lambda mu: mu >= 0,
    ),
    "geom": _counts(
        "p",
        lambda k, p: xlog1py(k - 1, -p) + ops.log(p),
        tails.WEIBULL.of(lambda k, p: (-xlog1py(k, -p), 1)),
        low=1,
        allows=lambda p: (p > 0) & (p <= 1),
    ),
    "bernoulli": _counts(
        "p",
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
        # Only k = 0 lies between the ends. Adding k broadcasts the result.
        Tails(
            lambda k, p: 1 - p + k,
            lambda k, p: p + k,
            lambda k, p: ops.log1p(-p + k),
            lambda k, p: ops.log(p + k),
        ),
        high=1,
        allows=_is_probability,
    ),
    "binom": _counts(
        "n p",
        _log_binomial,
        tails.BETA.swapped().of(lambda k, n, p: (k + 1, n - k, p)),
        high="n",
        allows=lambda n, p: (n >= 0) & (n == ops.floor(n)) & _is_probability(p),
    ),
    "nbinom": _counts(
        "n p",
        _log_negative_binomial,
        tails.BETA.of(lambda k, n, p: (n, k + 1, p)),
        fixed_in_tails="n",
        allows=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
}

# A tail's values below and above the support.
_ENDS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-math.inf, 0.0), "logsf": (0.0, -math.inf)}


def evaluate(name: str, method: str, x: Any, loc: Any, scale: Any, shapes: dict[str, Any]) -> Array:
    """`scipy.stats.<name>.<method>`. As there, parameters that are not allowed give NaN."""
    family, label = FAMILIES[name], f"gradarray.scipy.stats.{name}.{method}"
    # The function exists only at whole values of a count.
    fixed = [family.high, *(family.fixed_in_tails.split() if method in _ENDS else ["k", "loc"])]
    given = {"k": x, "loc": loc, **shapes} if family.discrete else shapes
    if traced := [key for key, value in given.items() if key in fixed and holds_traced(value)]:
        raise no_rule(f"{label} in its argument {traced[0]}")
    with np.errstate(all="ignore"):
        y = _evaluated(x, loc, scale, *shapes.values(), family=family, method=method, label=label)
    return scalar_if_0d(y)


@in_work_dtype
def _evaluated(*operands: Any, family: Family, method: str, label: str) -> Array:
    x, loc, scale, *shapes = as_floats(label, *operands)
    values = list(map(plain, shapes))
    allowed = [family.allows(*values)] if family.allows else [shape > 0 for shape in values]
    invalid = ~functools.reduce(operator.and_, allowed, scale > 0)
    scale, *shapes = (nan_if(invalid, parameter) for parameter in (scale, *shapes))
    x = (x - loc) / scale
    # The formulas are given a harmless value in place of one outside the support.
    high, inside = family.high, max(family.low, 0) + 0.5
    end = shapes[family.shapes.split().index(high)] if isinstance(high, str) else high
    if method in _ENDS:
        x = ops.floor(plain(x)) if family.discrete else x
        below, above = x < family.low if family.discrete else x <= family.low, x >= end
        y = getattr(family.tails, method)(replaced(x, below | above, lambda: inside), *shapes)
        at_low, at_high = _ENDS[method]
        return replaced(replaced(y, below, lambda: at_low), above, lambda: at_high)
    outside = ops.isinf(x) if family.low == -math.inf else (x < family.low) | ops.isinf(x)
    outside = outside if high == math.inf else outside | (x > end)
    outside = outside | (x > ops.floor(plain(x))) if family.discrete else outside
    y = family.log_density(replaced(x, outside, lambda: inside), *shapes) - ops.log(scale)
    y = replaced(y, outside, lambda: -math.inf)
    return y if method.startswith("log") else ops.exp(y)

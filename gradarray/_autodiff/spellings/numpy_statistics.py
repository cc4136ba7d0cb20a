"""NumPy's reductions and statistics, where their names or signatures are not the standard's."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array, dtype_name, is_integer
from ..._errors import InvalidArgumentError
from .. import ops
from ..primitive import in_one_library, in_work_dtype
from ..rules import order_statistics, softmax
from ..rules.formulas import as_floats, checked, in_float64, nan_if, refuse_complex
from ..rules.helpers import Axis, axes_in, chain, with_leading_axes
from ..rules.scatter import sum_into_rows
from ..rules.shapes import as_arrays, ravel
from ..traced import library_for, plain, size_of

Rule = Callable[..., Array]


def _reduction(rule: Rule) -> Rule:
    def reduce(a: Array, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        a = a if dtype is None else ops.astype(a, dtype, copy=False)
        return rule(a, axis, keepdims=keepdims)

    return reduce


def _spread(rule: Rule) -> Rule:
    def spread(
        a: Array,
        axis: Axis = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
    ) -> Array:
        return rule(a, axis, keepdims=keepdims, correction=ddof or correction)

    return spread


def _cumulative(rule: Rule) -> Rule:
    return lambda a, axis=None, dtype=None: rule(
        ravel(a) if axis is None else a, axis=axis, dtype=dtype
    )


def _method_reduce(rule: Rule) -> Rule:
    return lambda a, axis=0, keepdims=False: rule(a, axis, keepdims=keepdims)


def skipping_nan(rule: Rule, neutral: float) -> Rule:
    return lambda a, *args, **kwargs: rule(ops.where(ops.isnan(a), neutral, a), *args, **kwargs)


def _count(a: Array, axis: Axis, keepdims: bool) -> Array:
    return ops.sum(ops.astype(~ops.isnan(a), a.dtype), axis, keepdims=keepdims)


def _nan_extreme(rule: Rule, neutral: float) -> Rule:
    def extreme(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
        found = skipping_nan(rule, neutral)(a, axis, keepdims=keepdims)
        return nan_if(ops.all(ops.isnan(a), axis=axis, keepdims=keepdims), found)

    return extreme


@in_work_dtype
def nanmean(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    with np.errstate(invalid="ignore"):
        return skipping_nan(ops.sum, 0.0)(a, axis, keepdims=keepdims) / _count(a, axis, keepdims)


@in_work_dtype
def _nan_spread(a: Array, axis: Axis, keepdims: bool, correction: float, root: bool) -> Array:
    refuse_complex("nanstd" if root else "nanvar", a)
    missing = ops.isnan(a)
    if size_of(a):
        # Taking off one of the values makes the deviations exactly 0 if all are equal.
        a = a - ops.max(ops.where(missing, -math.inf, plain(a)), axis, keepdims=True)
    deviations = ops.masked(a - nanmean(a, axis, keepdims=True), ~missing)
    freedom = ops.sum(ops.astype(~missing, a.dtype), axis, keepdims=keepdims) - correction
    freedom = nan_if(freedom <= 0, freedom)
    if root:
        return ops.linalg.vector_norm(deviations, axis=axis, keepdims=keepdims) / ops.sqrt(freedom)
    return ops.sum(deviations * deviations, axis, keepdims=keepdims) / freedom


def _median(skip_nan: bool) -> Rule:
    return lambda a, axis=None, *, keepdims=False: order_statistics.median(
        a, axis, keepdims=keepdims, skip_nan=skip_nan
    )


def _quantile(skip_nan: bool, whole: int) -> Rule:
    return lambda a, q, axis=None, *, method="linear", keepdims=False: order_statistics.quantile(
        a, q, axis, method=method, keepdims=keepdims, skip_nan=skip_nan, whole=whole
    )


def average(a: Array, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Array:
    if weights is None:
        return ops.mean(a, axis, keepdims=keepdims)
    a, weights = as_arrays([a, weights])
    if weights.shape != a.shape:
        axes = axes_in(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[along] for along in axes):
            raise InvalidArgumentError(f"weights of shape {weights.shape} do not fit {a.shape}")
        weights = ops.moveaxis(with_leading_axes(weights, a.ndim), range(-len(axes), 0), axes)
    return ops.sum(a * weights, axis, keepdims=keepdims) / ops.sum(weights, axis, keepdims=keepdims)


def covariance(rows: Array, correction: float, fweights: Any = None, aweights: Any = None) -> Array:
    """Between the rows. The weights are for the columns: frequencies, and reliabilities."""
    if rows.ndim > 2:
        raise InvalidArgumentError(f"cov takes a vector or a matrix, got {rows.ndim} dimensions")
    given = (1.0 if weights is None else weights for weights in (fweights, aweights))
    rows, frequencies, reliabilities = as_floats("cov", with_leading_axes(rows, 2), *given)
    if {frequencies.shape, reliabilities.shape} - {(), rows.shape[1:]}:
        raise InvalidArgumentError(f"cov needs a weight for each of the {rows.shape[1]} samples")
    weights = ops.broadcast_to(frequencies * reliabilities, rows.shape[1:])
    if fweights is not None or aweights is not None:
        faults = (frequencies < 0) | (reliabilities < 0)
        weights = checked(weights, faults, "weights cannot be negative")
    total = ops.sum(weights)
    freedom = total - ops.sum(weights * reliabilities) / total * correction
    deviations = rows - ops.sum(rows * weights, 1, keepdims=True) / total
    return ops.squeeze(chain(deviations * weights, deviations.T) / ops.clip(freedom, 0.0))


def correlation(covariances: Array) -> Array:
    if not covariances.ndim:
        return covariances / covariances
    spreads = ops.sqrt(ops.linalg.diagonal(covariances))
    ratios = covariances / spreads[:, None] / spreads
    # Only rounding takes these beyond 1, so the clipping must not reach the derivatives.
    return ratios + (ops.clip(plain(ratios), -1.0, 1.0) - plain(ratios))


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Array:
    m, *others = in_float64("cov", *([m] if y is None else [m, y]))
    # As in NumPy, a y of one row is one variable whatever rowvar is.
    others = [with_leading_axes(x, 2) for x in others]
    rows = [m if rowvar else m.T, *(x if rowvar or x.shape[0] == 1 else x.T for x in others)]
    joined = ops.concat([with_leading_axes(x, 2) for x in rows])
    return covariance(joined, int(not bias) if ddof is None else ddof, fweights, aweights)


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    bins, weights = in_one_library([x, weights])
    if dtype_name(plain(bins)) != "bool" and not is_integer(dtype_name(plain(bins))):
        raise InvalidArgumentError(f"bincount takes integer bins, got {bins.dtype}")
    if bins.ndim != 1 or bins.shape != weights.shape:
        raise InvalidArgumentError(
            f"bincount takes two vectors of one length, got {bins.shape} and {weights.shape}"
        )
    (weights,), library = in_float64("bincount", weights), library_for(bins)
    bins = library.copy(library.as_indices(bins))
    # The length of the result depends on the bins, so they have to be read.
    if size_of(bins) and ops.any(bins < 0):
        raise InvalidArgumentError("bincount takes no negative bins")
    if not size_of(bins) or (minlength and ops.all(bins < minlength)):
        return sum_into_rows(weights, bins, operator.index(minlength))
    return sum_into_rows(weights, bins, int(ops.max(bins)) + 1)


FUNCTIONS: dict[str, Rule] = {
    **{name: _reduction(getattr(ops, name)) for name in ("sum", "mean", "prod")},
    "var": _spread(ops.var),
    "std": _spread(ops.std),
    "cumsum": _cumulative(ops.cumulative_sum),
    "cumprod": _cumulative(ops.cumulative_prod),
    "ptp": lambda a, axis=None, *, keepdims=False: (
        ops.max(a, axis, keepdims=keepdims) - ops.min(a, axis, keepdims=keepdims)
    ),
    "add.reduce": _method_reduce(ops.sum),
    "multiply.reduce": _method_reduce(ops.prod),
    "maximum.reduce": _method_reduce(ops.max),
    "minimum.reduce": _method_reduce(ops.min),
    "logaddexp.reduce": _method_reduce(softmax.logsumexp),
    "add.accumulate": lambda a, axis=0: ops.cumulative_sum(a, axis=axis),
    "multiply.accumulate": lambda a, axis=0: ops.cumulative_prod(a, axis=axis),
    "nansum": skipping_nan(_reduction(ops.sum), 0.0),
    "nanprod": skipping_nan(_reduction(ops.prod), 1.0),
    "nancumsum": skipping_nan(_cumulative(ops.cumulative_sum), 0.0),
    "nancumprod": skipping_nan(_cumulative(ops.cumulative_prod), 1.0),
    "nanmax": _nan_extreme(ops.max, -math.inf),
    "nanmin": _nan_extreme(ops.min, math.inf),
    "nanmean": _reduction(nanmean),
    "nanvar": _spread(functools.partial(_nan_spread, root=False)),
    "nanstd": _spread(functools.partial(_nan_spread, root=True)),
    "median": _median(skip_nan=False),
    "nanmedian": _median(skip_nan=True),
    "quantile": _quantile(False, 1),
    "nanquantile": _quantile(True, 1),
    "percentile": _quantile(False, 100),
    "nanpercentile": _quantile(True, 100),
    "partition": order_statistics.partition,
    "average": average,
    "cov": cov,
    "corrcoef": lambda x, y=None, rowvar=True: correlation(cov(x, y, rowvar)),
    "bincount": bincount,
}

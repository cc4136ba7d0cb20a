"""Medians, quantiles and partitions. Among ties the gradient goes in the order of the sort."""

import math
from typing import Any

import numpy as np

from ..._arrays import Array
from .. import ops
from ..primitive import in_work_dtype
from ..refusals import no_rule
from ..traced import Traced, library_for, plain
from .formulas import as_floats, checked, in_float64, nan_if, refuse_complex
from .helpers import Axis, axes_in, kept_shape
from .shapes import ravel


def _sorted_rows(x: Array, axis: Axis, skip_nan: bool) -> tuple[Array, Array]:
    """The reduced axes as one sorted last axis, and the place of each row's last value."""
    axes = axes_in(axis, x.ndim)
    moved = ops.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    length = math.prod(x.shape[axis] for axis in axes)
    rows = ops.reshape(moved, (*moved.shape[: x.ndim - len(axes)], length))
    if not length:
        raise no_rule("a median or quantile of no values")
    # A NaN is sorted last.
    rows, counts = ops.sort(rows), ops.count_nonzero(~ops.isnan(rows), axis=-1, keepdims=True)
    if skip_nan:
        return rows, ops.where(counts > 0, counts - 1, 0)
    return nan_if(counts < length, rows), ops.full_like(counts, length - 1)


@in_work_dtype
def median(x: Array, axis: Axis = None, *, keepdims: bool = False, skip_nan: bool = False) -> Array:
    refuse_complex("median", x)
    rows, last = _sorted_rows(x, axis, skip_nan)
    middle = ops.mean(ops.take_along_axis(rows, ops.concat([last, last + 1], axis=-1) // 2), -1)
    return ops.reshape(middle, kept_shape(x.shape, axes_in(axis, x.ndim))) if keepdims else middle


def _position(q: Array, last: Array, method: str, length: int | None) -> Array:
    """Where a quantile lies among the sorted values, as a fractional index."""
    position = q * ops.astype(last, q.dtype)
    rounding = {"lower": ops.floor, "higher": ops.ceil, "nearest": ops.round}
    if method == "linear":
        return position
    if method in rounding:
        return rounding[method](plain(position))
    if method == "midpoint":
        return (ops.floor(plain(position)) + ops.ceil(plain(position))) / 2
    if length is None or type(q) is Traced:
        raise no_rule(f"a quantile with method={method!r} that skips NaN or has a traced q")
    places = library_for(q).xp.arange(length, dtype=q.dtype, device=q.device)
    return ops.broadcast_to(np.quantile(places, q, method=method), position.shape)  # type: ignore[call-overload]


def quantile(
    x: Any,
    q: Any,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    skip_nan: bool = False,
    whole: float = 1,
) -> Array:
    """The axes of `q` come first. It is a share of `whole`."""
    # In a narrow dtype the index into a long row would be rounded.
    x, q = as_floats("quantile", x, q)[0], in_float64("quantile", x, q)[1]
    shares = ravel(q) / whole
    faults = ~((shares >= 0) & (shares <= 1))
    x = checked(x, faults, f"q must be between 0 and {whole}")
    rows, last = _sorted_rows(x, axis, skip_nan)
    length = None if skip_nan else rows.shape[-1]
    position = _position(ops.where(faults, 0.0, shares), last, method, length)
    below, above = (ops.astype(f(plain(position)), last.dtype) for f in (ops.floor, ops.ceil))
    if type(position) is Traced:
        # At a value itself, the slope in q is that of the interval above, if there is one.
        above = ops.minimum(below + 1, last)
        below = ops.where(above > 0, above - 1, 0)
    low, high = ops.take_along_axis(rows, below), ops.take_along_axis(rows, above)
    fraction = ops.astype(position - ops.astype(below, position.dtype), x.dtype)
    with np.errstate(invalid="ignore"):
        values = ops.where(below == above, low, low + (high - low) * fraction)
    shape = kept_shape(x.shape, axes_in(axis, x.ndim)) if keepdims else rows.shape[:-1]
    return ops.reshape(ops.moveaxis(values, -1, 0), (*q.shape, *shape))


def partition(x: Array, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Array:
    refuse_complex("partition", x)
    if axis is None:
        x, axis = ravel(x), 0
    # argpartition may arrange the values in another way, so they are matched by their ranks.
    ranks = ops.argsort(ops.argsort(np.partition(plain(x), kth, axis), axis=axis), axis=axis)
    return ops.take_along_axis(ops.sort(x, axis), ranks, axis)

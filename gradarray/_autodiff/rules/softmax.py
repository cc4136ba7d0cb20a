"""logsumexp, softmax and cross-entropy. Each takes one exponential, which its rule reuses."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import FLOATS, Array, find_library, scalars
from ..._backends import backend_for
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..batching.core import indexed
from ..graph import Memory, Pull
from ..primitive import Primitive, in_work_dtype, record
from ..traced import Traced, library_for, plain, size_of
from .helpers import Axes, Axis, arange_like, axes_in, axis_in, floating
from .lookup import checked_ids


class _Exponentials(NamedTuple):
    """`weights` is exp(x - peak) and `total` its sum. All are plain, with the axes kept."""

    axes: Axes
    weights: Array
    total: Array
    peak: Array


def _exponentials(x: Array, axes: Axes) -> _Exponentials:
    return _Exponentials(axes, *backend_for(plain(x)).exponentials(plain(x), axes))


def _times_softmax(x: Array, parts: _Exponentials) -> Pull:
    """`g * softmax(x)`, for a `g` with the axes kept. A slice that is all -inf gives zeros."""
    weights, total = parts.weights, parts.total
    # Any other total is at least 1, from its peak.
    total = ops.maximum(total, 1.0)
    if type(x) is Traced:
        return lambda g: g * _softmax(x, parts=parts._replace(total=total))
    return lambda g: ops.multiply(g / total, weights)


def _per_slice(pull: Pull, axes: Axes) -> Pull:
    return Structured(pull, lambda reached: ops.any(reached, axis=axes, keepdims=True))


def _softmax_rule(y: Array, x: Array, parts: _Exponentials) -> Pull:
    axes = parts.axes
    return _per_slice(lambda g: (g - ops.sum(g * y, axis=axes, keepdims=True)) * y, axes)


def _log_softmax_rule(_: Array, x: Array, parts: _Exponentials) -> Pull:
    axes, spread = parts.axes, _times_softmax(x, parts)
    return _per_slice(lambda g: g - spread(ops.sum(g, axis=axes, keepdims=True)), axes)


_softmax = Primitive(lambda x, parts: parts.weights / parts.total, _softmax_rule)
_log_softmax = Primitive(
    lambda x, parts: (x - parts.peak) - ops.log(parts.total), _log_softmax_rule
)
_logsumexp = Primitive(
    lambda x, parts: ops.log(parts.total) + parts.peak,
    lambda _, x, parts: _per_slice(_times_softmax(x, parts), parts.axes),
)


@in_work_dtype
def _apply(x: Array, primitive: Primitive, axis: Axis) -> Array:
    with np.errstate(all="ignore"):
        return primitive(x, parts=_exponentials(x, axes_in(axis, x.ndim)))


def logsumexp(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) over some axes, by default all, without overflow.

    A slice that is empty or all -inf gives -inf, and a gradient of zeros.

    Example:
        >>> ga.logsumexp(np.array([[1000.0, 1000.0]]), axis=1).round(3)
        array([1000.693])
    """
    x = floating("x", x)
    result = _apply(x, primitive=_logsumexp, axis=axis)
    return result if keepdims else ops.squeeze(result, axes_in(axis, x.ndim))


def softmax(x: Array, axis: Axis = -1) -> Array:
    """exp(x), scaled to sum to 1 over some axes. An entry of -inf gets probability 0.

    Example:
        >>> ga.softmax(np.array([5.0, 5.0, -np.inf]))
        array([0.5, 0.5, 0. ])
    """
    return _apply(floating("x", x), primitive=_softmax, axis=axis)


def log_softmax(x: Array, axis: Axis = -1) -> Array:
    """The logarithm of `softmax`, accurate where that would round to 0.

    Example:
        >>> ga.log_softmax(np.array([0.0, -1000.0]))
        array([    0., -1000.])
    """
    return _apply(floating("x", x), primitive=_log_softmax, axis=axis)


def _losses(x: Array, parts: _Exponentials, places: tuple[Array, Array], scale: Any) -> Array:
    """The loss of each row; or, given a scale, their sum times that."""
    losses = (parts.peak[:, 0] - indexed(x, places)) + ops.log(parts.total[:, 0])
    return losses if scale is None else library_for(x).sum(losses, (0,), False) * scale


def _losses_rule(
    _: Array, x: Array, parts: _Exponentials, places: tuple[Array, Array], scale: float | None
) -> Pull:
    spread, classes, total = _times_softmax(x, parts), x.shape[1], parts.total

    def pull(g: Array) -> Array:
        g = g[:, None] if scale is None else g * ops.full_like(total, scale)
        gradient = spread(g)
        if type(gradient) is not Traced:
            return library_for(gradient, *places).add_at(gradient, places, -g[:, 0])
        return gradient - ops.masked(g, places[1][:, None] == arange_like(classes, g))

    return Structured(pull, lambda reached: reached[:, None] if scale is None else reached)


_row_losses = Primitive(_losses, _losses_rule)


def cross_entropy(
    logits: Array,
    labels: Any,
    *,
    axis: int = -1,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Array:
    """-log softmax(logits) at the labels, without overflow.

    Args:
        logits: Unnormalised scores, with the classes along `axis`.
        labels: Integer classes, shaped like `logits` without that axis; or probabilities, shaped
            like `logits`.
        axis: The axis of the classes.
        reduction: "mean", "sum", or "none" for a loss at each position.
        ignore_index: An integer label whose positions have loss 0 and do not count in the mean.
        label_smoothing: The share of the target, in [0, 1], that is spread over all classes.

    Raises:
        RowIndexError: A label is outside [0, classes).

    Example:
        >>> float(ga.cross_entropy(np.zeros((3, 4)), np.array([0, 1, 3])).round(4))
        1.3863
    """
    check_reduction(reduction)
    smoothing = scalars.in_range("label_smoothing", label_smoothing, 0, 1, include_high=True)
    logits = floating("logits", logits)
    axis = axis_in(axis, logits.ndim)
    usual = axis == 1 and reduction != "none" and ignore_index is None and not smoothing
    if usual and (loss := _in_one_pass(logits, labels, reduction)) is not None:
        return loss
    options: Any = {"axis": axis, "reduction": reduction, "smoothing": smoothing}
    library = find_library(plain(labels))
    with np.errstate(all="ignore"):
        if library is None or library.dtype_name(labels.dtype) not in FLOATS:
            return _with_classes(logits, labels=labels, ignored=ignore_index, **options)
        if ignore_index is not None:
            raise InvalidArgumentError("ignore_index needs integer labels, got probabilities")
        return _with_probabilities(logits, labels, **options)


def check_reduction(reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidArgumentError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")


def _in_one_pass(logits: Array, labels: Any, reduction: str) -> Array | None:
    """The loss with its gradient made at once, where no higher derivative can be asked for."""
    if type(logits) is not Traced or not logits._node.kind.ordinary:
        return None
    node, scores = logits._node, logits._value
    if (found := backend_for(scores).cross_entropy(scores, labels)) is None:
        return None
    (loss, gradient), count = found, scores.shape[0] if reduction == "mean" else 1
    value = node.kind.library.asarray(loss / count, "float32", scores.device)[()]
    return record(node.level, value, [(node, lambda g: (g / count) * gradient)], Memory.FRESH)


@in_work_dtype
def _with_classes(
    logits: Array, labels: Any, ignored: int | None, axis: int, reduction: str, smoothing: float
) -> Array:
    if axis != logits.ndim - 1:
        logits = ops.moveaxis(logits, axis, -1)
    *shape, classes = logits.shape
    ids = checked_ids("labels", labels, logits, classes, ignored)
    _check_label_shape(ids.shape, tuple(shape))
    rows = logits if logits.ndim == 2 else ops.reshape(logits, (math.prod(shape), classes))
    if ids.kept is not None:
        # An ignored position may hold anything, NaN included.
        rows = ops.masked(rows, ids.kept[:, None])
    parts = _exponentials(rows, (1,))
    places, count = (arange_like(rows.shape[0], rows), ids.flat), max(rows.shape[0], 1)
    if reduction != "none" and not smoothing and ids.kept is None:
        scale = 1 / count if reduction == "mean" else 1.0
        return _row_losses(rows, parts=parts, places=places, scale=scale)
    losses = _row_losses(rows, parts=parts, places=places, scale=None)
    if smoothing:
        uniform = -ops.mean(_log_softmax(rows, parts=parts), axis=1)
        losses = losses * (1 - smoothing) + uniform * smoothing
    if ids.kept is not None:
        losses = ops.masked(losses, ids.kept)
        count = ops.maximum(ops.sum(ops.astype(ids.kept, losses.dtype)), 1.0)
    return _reduced(losses if len(shape) == 1 else ops.reshape(losses, shape), reduction, count)


@in_work_dtype
def _with_probabilities(
    logits: Array, labels: Array, axis: int, reduction: str, smoothing: float
) -> Array:
    _check_label_shape(tuple(labels.shape), tuple(logits.shape))
    labels = ops.astype(labels, logits.dtype, copy=False)
    if smoothing:
        labels = labels * (1 - smoothing) + smoothing / logits.shape[axis]
    logs = log_softmax(logits, axis)
    # A class with no probability costs nothing, even at a logit of -inf.
    logs = ops.masked(logs, ops.logical_or(labels != 0, logs != -math.inf))
    losses = -ops.sum(ops.multiply(logs, labels), axis=axis)
    return _reduced(losses, reduction, max(size_of(losses), 1))


def _check_label_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise InvalidArgumentError(f"labels must have shape {expected}, got {shape}")


def _reduced(losses: Array, reduction: str, count: Any) -> Array:
    if reduction == "none":
        return losses
    return ops.sum(losses) if reduction == "sum" else ops.sum(losses) / count

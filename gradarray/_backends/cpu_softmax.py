"""Softmax over the rows of a float32 matrix, in the kernels. None means that they do not serve."""

import math
from typing import TYPE_CHECKING

from .._ext import load_kernels
from .._libraries import Array, library_of
from . import CPU, backend_for

if TYPE_CHECKING:
    from .._ext.kernels import softmax
else:
    softmax = load_kernels("softmax")


def row_exponentials(scores: Array) -> tuple[Array, Array, Array] | None:
    """exp(scores - peak), and as columns each row's total and its peak (0 unless finite)."""
    if not _serves(scores):
        return None
    weights, column = _empty(scores, scores.shape), (scores.shape[0], 1)
    totals, peaks = _empty(scores, column), _empty(scores, column)
    softmax.exponentials(scores, weights, peaks, totals)
    return weights, totals, peaks


def summed_cross_entropy(scores: Array, labels: object) -> tuple[float, Array] | None:
    """The loss and its gradient, for unchecked labels. Errors and infinities are not served."""
    if not _serves(scores):
        return None
    gradient = _empty(scores, scores.shape)
    loss = softmax.cross_entropy(scores, labels, gradient)
    return (loss, gradient) if math.isfinite(loss) else None


def _serves(scores: Array) -> bool:
    return softmax.serves(scores) and backend_for(scores) is CPU


def _empty(like: Array, shape: tuple[int, ...]) -> Array:
    return library_of(like).xp.empty(shape, dtype=like.dtype, device=like.device)

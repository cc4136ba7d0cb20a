"""The rectifier, softmax and cross-entropy in the kernels, for the arrays that they serve."""

import math
from typing import TYPE_CHECKING

from ..._arrays import Array, library_of
from ..._ext import load_kernels
from ..portable.activations import PortableActivations

if TYPE_CHECKING:
    from ..._ext.kernels import relu, softmax
else:
    relu, softmax = map(load_kernels, ("relu", "softmax"))


class CpuActivations(PortableActivations):
    def relu(self, x: Array) -> Array:
        compiled = relu.rectified(x)
        return super().relu(x) if compiled is None else compiled

    def where_nonzero(self, x: Array, y: Array) -> Array:
        compiled = relu.where_nonzero(x, y)
        return super().where_nonzero(x, y) if compiled is None else compiled

    def exponentials(self, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
        if axes != (1,) or not softmax.serves(x):
            return super().exponentials(x, axes)
        weights, column = _empty(x, x.shape), (x.shape[0], 1)
        totals, peaks = _empty(x, column), _empty(x, column)
        softmax.exponentials(x, weights, peaks, totals)
        return weights, totals, peaks

    def cross_entropy(self, scores: Array, labels: object) -> tuple[float, Array] | None:
        if not softmax.serves(scores):
            return None
        gradient = _empty(scores, scores.shape)
        loss = softmax.cross_entropy(scores, labels, gradient)
        return (loss, gradient) if math.isfinite(loss) else None


def _empty(like: Array, shape: tuple[int, ...]) -> Array:
    return library_of(like).empty(shape, "float32", like.device)

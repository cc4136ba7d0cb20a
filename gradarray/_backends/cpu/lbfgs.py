"""The vector operations of L-BFGS on NumPy arrays and torch CPU tensors, compiled and in place."""

from typing import TYPE_CHECKING

import numpy as np

from ..._arrays import Array
from ..._ext import load_kernels
from ..portable.lbfgs import Box, PortableVectors

if TYPE_CHECKING:
    from ..._ext.kernels import lbfgs_history, lbfgs_steps
else:
    lbfgs_history, lbfgs_steps = map(load_kernels, ("lbfgs_history", "lbfgs_steps"))


class CpuVectors(PortableVectors):
    slope = staticmethod(lbfgs_steps.slope)
    advance = staticmethod(lbfgs_steps.advance)
    find_free = staticmethod(lbfgs_steps.find_free)
    confine = staticmethod(lbfgs_steps.confine)

    def readable(self, vector: Array) -> Array:
        return vector if lbfgs_steps.can_read(vector) else self.library.copy(vector)

    def copy(self, vector: Array, out: Array | None) -> Array:
        return self.library.copy(vector) if out is None else self.library.assign(out, vector)

    def dot(self, first: Array, second: Array) -> float:
        # Not BLAS, whose threads would go on spinning on the cores that the kernels need.
        return lbfgs_steps.slope(first, first, 0.0, None, second)

    def move(self, x: Array, direction: Array, length: float, box: Box | None) -> Array:
        return lbfgs_steps.move(x, direction, length, box, self.xp.empty_like(x))

    def difference(
        self,
        x: Array,
        step: Array,
        old_gradient: Array,
        gradient: Array,
        gamma: float,
        diagonal: Array | None,
        free: Array | None,
        out: Array | None,
    ) -> tuple[Array, Array, float, float, float]:
        out = self.xp.empty_like(x) if out is None else out
        return lbfgs_steps.difference(x, step, old_gradient, gradient, gamma, diagonal, free, out)

    def direction(
        self,
        steps: list[Array],
        changes: list[Array],
        products: np.ndarray,
        stale: int,
        gradient: Array,
        gamma: float,
        diagonal: Array | None,
        free: Array | None,
        out: Array | None,
    ) -> tuple[Array, float, float]:
        out = self.xp.empty_like(gradient) if out is None else out
        slope, direction_norm = lbfgs_history.direction(
            steps, changes, products, stale, gradient, gamma, diagonal, free, out
        )
        return out, slope, direction_norm

    def root_sum_of_squares(self, vectors: list[Array], weights: list[float]) -> Array:
        out = self.xp.empty_like(vectors[0])
        lbfgs_history.root_sum_of_squares(vectors, weights, out)
        return out

"""The curvature pairs, from which L-BFGS builds its estimate of the inverse Hessian."""

import math

import numpy as np

from ..._arrays import Array
from ..._backends.portable.lbfgs import PortableVectors

# Spare rows in the table of products, which slides down its diagonal as pairs are dropped.
_SLACK = 32


class History:
    """Steps s and gradient changes y, oldest first, over the initial estimate `gamma * diagonal`.

    Each is a vector of its own, so memory grows only as pairs come, and none is ever copied.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        # `_products[j, i]` is s_i.y_j for i <= j.
        self._products = np.zeros((1, 1))
        self.clear()

    def clear(self, gamma: float = 1.0, diagonal: Array | None = None) -> None:
        self.steps: list[Array] = []
        self.changes: list[Array] = []
        self.gamma, self.diagonal = gamma, diagonal
        # How many of the newest pairs still lack their row of products.
        self._stale = 0

    def push(self, step: Array, change: Array) -> tuple[Array | None, Array | None]:
        """Keep a pair. The one that it displaces comes back, for its memory to be used again."""
        if self.capacity == 0:
            return step, change
        self.steps.append(step)
        self.changes.append(change)
        displaced = None, None
        if len(self.steps) > self.capacity:
            displaced = self.steps.pop(0), self.changes.pop(0)
            self._products = self._products[1:, 1:]
        pairs = len(self.steps)
        if self._stale < pairs:
            self._stale += 1
        if pairs > len(self._products):
            grown = np.zeros((min(2 * pairs, self.capacity) + _SLACK,) * 2)
            grown[: pairs - 1, : pairs - 1] = self._products
            self._products = grown
        return displaced

    def forget_products(self) -> None:
        """The products run over the free variables, so must be found again when those change."""
        self._stale = len(self.steps)

    def direction(
        self, vectors: PortableVectors, gradient: Array, free: Array | None, out: Array | None
    ) -> tuple[Array, float, float]:
        """The quasi-Newton direction, the slope along it and its largest magnitude."""
        found = vectors.direction(
            self.steps,
            self.changes,
            self._products,
            self._stale,
            gradient,
            self.gamma,
            self.diagonal,
            free,
            out,
        )
        self._stale = 0
        return found

    def pair_sizes(self, vectors: PortableVectors) -> tuple[Array, Array]:
        """Each variable's root sum of squares of s and of y, with every pair scaled to s.y = 1."""
        count = len(self.steps)
        curvatures = self._products.diagonal()[: count - self._stale].tolist()
        weights = [1 / math.sqrt(value) if value > 0 else 0.0 for value in curvatures]
        weights += [0.0] * self._stale
        return (
            vectors.root_sum_of_squares(self.steps, weights),
            vectors.root_sum_of_squares(self.changes, weights),
        )

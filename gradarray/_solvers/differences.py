"""Finite differences inside bounds, with steps that follow the scale of each variable.

No fixed rule suits every variable: `eps ** (1/3) * abs(x)` is too short near 0, and too long for
a narrow peak far from 0. So each derivative takes three points, one more than it needs, and the
spare one shows whether the step was good. If not, steps 10, 100, ... times longer and shorter are
tried.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_POWERS_OF_TEN = 16
# An error within this factor of the best that a search found does not start another search.
_SAME_ERROR = 30.0
# A gradient is checked along at most this many directions, each moving its own variables.
_MOST_CHECKS = 16


class Estimate(NamedTuple):
    slope: float
    error: float  # of `slope * length`, as a share of `change`
    change: float  # the most that the loss changed over the step
    step: float
    length: float  # the step, or less where a bound is in the way


class Differences:
    """Gradients of `fun`, a function from a flat array to a float."""

    def __init__(
        self,
        fun: Callable[[np.ndarray], float],
        x0: np.ndarray,
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> None:
        self._fun, self._x0, self._lower, self._upper = fun, x0, lower, upper
        self._eps = float(np.finfo(x0.dtype).eps)
        self._relative_step, self._tolerance = self._eps ** (1 / 3), self._eps ** (1 / 4)
        self._steps = self._relative_step * _sizes(x0)
        # The error that each variable's last search ended with.
        self._errors = np.zeros(len(x0))
        self._largest_loss = 0.0

    def value_and_grad(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        shape, x = x.shape, x.ravel()
        loss, gradient = self._fun(x.copy()), np.zeros_like(x)
        for i in np.flatnonzero((self._lower < self._upper) & math.isfinite(loss)):
            line = x, loss, np.array([i]), np.ones(1)
            found = self._estimate(*line, self._steps[i])
            usual = self._errors[i] / _SAME_ERROR <= found.error <= self._errors[i] * _SAME_ERROR
            if not (found.error <= self._tolerance or usual):
                found = self._search(*line, found)
                self._steps[i], self._errors[i] = found.step, found.error
            gradient[i] = found.slope
        return loss, gradient.reshape(shape)

    def contradicts(self, x: np.ndarray, claimed: float, gradient: np.ndarray) -> bool:
        """Whether `fun` shows beyond doubt that these are not its value and gradient at `x`."""
        x, gradient = x.ravel(), gradient.ravel()
        movable = np.flatnonzero((self._lower < self._upper) & np.isfinite(gradient))
        loss, rng = self._fun(x.copy()), np.random.default_rng(0)
        # Near a minimum of 0, rounding alone may change the loss by a large factor.
        self._largest_loss = max(self._largest_loss, abs(loss))
        if not abs(claimed - loss) <= math.sqrt(self._eps) * self._largest_loss < math.inf:
            return True
        if not np.isfinite(gradient[(self._lower < x) & (x < self._upper)]).all():
            return True
        # Random sizes keep errors from cancelling. The signs lead away from the nearer bound.
        direction = rng.uniform(1, 2, len(x)) * _sizes(np.maximum(abs(x), abs(self._x0)))
        direction[self._upper - x < x - self._lower] *= -1
        for first in range(min(len(movable), _MOST_CHECKS)):
            group = movable[first::_MOST_CHECKS]
            line = x, loss, group, direction[group]
            found = self._search(*line, self._estimate(*line, self._relative_step))
            gap = abs(found.slope - gradient[group] @ direction[group]) * found.length
            if gap > _SAME_ERROR * max(found.error, self._tolerance) * found.change > 0:
                return True
        return False

    def _search(
        self, x: np.ndarray, loss: float, group: np.ndarray, direction: np.ndarray, first: Estimate
    ) -> Estimate:
        """The estimate with the nearest good step, or else the one with the least error."""

        def attempt(step: float) -> Estimate:
            try:
                with np.errstate(all="ignore"):
                    return self._estimate(x, loss, group, direction, step)
            except Exception:
                # As from `math.log`, at a point that only this search would visit.
                return Estimate(math.nan, math.inf, math.inf, step, step)

        modest_step = self._tolerance * np.min(np.maximum(abs(x[group]), 1) / abs(direction))
        tried, shortest, longest = [first], first, first
        for _ in range(_POWERS_OF_TEN):
            if tried[-1].error > self._tolerance and shortest.change != 0:
                tried.append(shortest := attempt(shortest.step / 10))
            # A longer step helps only against rounding, and might hide the loss's finer shape.
            is_short = longest.change <= self._tolerance * abs(loss) or longest.step < modest_step
            if tried[-1].error > self._tolerance and is_short:
                tried.append(longest := attempt(longest.step * 10))
        return min(tried, key=lambda found: (not math.isfinite(found.slope), found.error))

    def _estimate(
        self, x: np.ndarray, loss: float, group: np.ndarray, direction: np.ndarray, step: float
    ) -> Estimate:
        """The slope as `x[group]` moves along `direction`: centred, or one-sided near a bound."""
        start, lower, upper = x[group], self._lower[group], self._upper[group]
        room = np.stack([(lower - start) / direction, (upper - start) / direction])
        behind, ahead = -room.min(0).max(), room.max(0).min()
        if min(behind, ahead) >= step:
            wanted = np.array([-1, 1, 0.4]) * step
        else:
            wanted = np.array([0.5, 1, 0.2]) * (
                min(ahead, step) if ahead >= behind else -min(behind, step)
            )
        offsets, losses = [], []
        for offset in wanted:
            point = x.copy()
            point[group] = np.clip(start + offset * direction, lower, upper)
            # Rounding makes the real offset differ from the one wanted.
            offsets.append((point[group] - start) @ direction / (direction @ direction))
            losses.append(self._fun(point))
        with np.errstate(all="ignore"):
            # Neville's scheme extrapolates the secants to an offset of 0.
            a, b, c = offsets
            changes = np.array(losses) - loss
            over_a, over_b, over_c = changes / offsets
            rough = (b * over_a - a * over_b) / (b - a)
            slope = (c * rough - a * (c * over_b - b * over_c) / (c - b)) / (c - a)
            change = np.abs(changes).max()
            error = (abs((slope - rough) * b) + self._eps * abs(loss)) / change
        return Estimate(slope, error if error < math.inf else math.inf, change, step, abs(b))


def _sizes(x: np.ndarray) -> np.ndarray:
    return np.where(x == 0, 1.0, np.abs(x, dtype=float))

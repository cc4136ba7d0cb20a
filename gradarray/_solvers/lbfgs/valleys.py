"""A search of every direction for a lower point, where a few variables are ill-conditioned.

In a narrow enough valley, the rounding of the slope across it hides the slope along it from any
search that starts with the gradient, and at a saddle there is no slope. This one starts with the
axes, and makes them conjugate by Gram-Schmidt. It measures a direction again after each pass, so
it resolves condition numbers of the Hessian up to nearly 1 / eps².
"""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays import Array
from .iterate import Iterate

# A step s and the gradient's change y over it, on the host in float64.
Pair = tuple[np.ndarray, np.ndarray]

_MOST_PASSES = 8
# Steps are scaled until s.y is this many times the least decrease that counts, within a factor.
_TARGET = 4.0
_FACTOR = 30.0
# Along a redundant direction, rounding may move the loss by this share of the least decrease.
_NOISE_SHARE = 0.1


class LowerPoint(NamedTuple):
    x: Array
    is_off_saddle: bool  # whether the gain is due more to curvature than to the slope


class _Found(Exception):
    """Ends the search, with the fields of a `LowerPoint`."""


@np.errstate(all="ignore")
def lower_point(it: Iterate, least_decrease: float) -> LowerPoint | None:
    """A point that both the loss and the slopes show to be that much lower, if one is found."""
    try:
        _Search(it, least_decrease).run()
    except _Found as found:
        return LowerPoint(*found.args)
    except (ArithmeticError, ValueError, RuntimeError):
        # A point that only a check visits must do no harm.
        pass
    return None


class _Search:
    def __init__(self, it: Iterate, least_decrease: float) -> None:
        self.it, self.least_decrease, self.target = it, least_decrease, _TARGET * least_decrease
        self.x, self.gradient = it.on_host(it.x), it.on_host(it.gradient)
        # The conjugate pairs so far, scaled to s.y = 1, and the roots of the Hessian's diagonal.
        self.steps, self.changes = np.zeros((2, self.x.size, self.x.size))
        self.roots = np.zeros(self.x.size)

    def run(self) -> None:
        it, size = self.it, self.x.size
        steps, changes = np.zeros((2, size, size))
        for axis in range(size) if it.free is None else np.flatnonzero(it.on_host(it.free)):
            length = it.eps**0.25 * (abs(self.x[axis]) or it.norm(it.x) or 1.0)
            pair = self._probe(length * (np.arange(size) == axis))
            steps[axis], changes[axis] = self._settled(pair, is_axis=True)
        self._try_negative_curvature(steps, changes)
        for axis, (step, change) in enumerate(zip(steps, changes, strict=True)):
            if step @ change:
                self.roots[axis] = np.sqrt(abs(change[axis] / step[axis]))
                step, change = self._settled((step, change), is_axis=False)
                # A direction that has stayed flat is damped.
                root = np.sqrt(max(float(step @ change), self.target / _FACTOR))
                self.steps[axis], self.changes[axis] = step / root, change / root
        # Directions that each gain too little may gain enough together, in Newton's step.
        slopes = self.steps @ self.gradient
        if slopes @ slopes > 2 * self.least_decrease:
            self._probe(min(1.0, self.target / (slopes @ slopes)) * slopes @ self.steps)

    def _try_negative_curvature(self, steps: np.ndarray, changes: np.ndarray) -> None:
        hessian = steps @ changes.T
        # A long step along a flat axis measures more than curvature, so the smaller entry is kept.
        hessian = np.where(abs(hessian) < abs(hessian.T), hessian, hessian.T)
        values, vectors = np.linalg.eigh(hessian)
        if values[0] < -math.sqrt(self.it.eps) * self.target:
            self._probe(math.sqrt(self.target / -values[0]) * vectors[:, 0] @ steps)

    def _settled(self, pair: Pair, is_axis: bool) -> Pair:
        """The pair scaled to the target and, unless it is to stay an axis, made conjugate."""
        (step, change), eps, target, is_longest = pair, self.it.eps, self.target, False
        for _ in range(_MOST_PASSES):
            measured, growth = float(step @ change), eps**0.25
            if math.isfinite(measured):
                if not is_axis:
                    shares = self.steps @ change
                    step, change = step - shares @ self.steps, change - shares @ self.changes
                curvature = float(step @ change)
                # What is left of a measurement is trusted only if it is a fair share of it.
                if is_longest or max(measured, target) / _FACTOR < curvature < target * _FACTOR:
                    return step, change
                curvature = max(abs(curvature), math.sqrt(eps) * abs(measured), eps * target)
                growth, most = math.sqrt(target / curvature), self._most_growth(step, is_axis)
                growth, is_longest = min(growth, most), growth > most
            step, change = self._probe(growth * step)
        return np.zeros_like(step), np.zeros_like(step)

    def _most_growth(self, step: np.ndarray, is_axis: bool) -> float:
        """An axis grows until its slope would gain the target; any other, until rounding might."""
        if is_axis:
            return self.target / (abs(step @ self.gradient) or self.target)
        longest = _NOISE_SHARE * math.sqrt(self.least_decrease) / self.it.eps**0.75
        return float(longest / np.abs(step * self.roots).max())

    def _probe(self, step: np.ndarray) -> Pair:
        """The pair of this step or its opposite, whichever is downhill, within the bounds."""
        it, packing = self.it, self.it.packing
        step = (step if step @ self.gradient < 0 else -step).astype(packing.dtype)
        it.direction = packing.library.from_host(step, packing.dtype, packing.device)
        loss, slope = it.evaluate_trial(1.0) if np.isfinite(step).all() else (math.nan, math.nan)
        if not math.isfinite(loss + slope):
            return step, step * math.nan
        point = it.vectors.move(it.x, it.direction, 1.0, it.box)
        step = it.on_host(point) - self.x
        change = it.on_host(it.trial_gradient) - self.gradient
        if min(it.loss - loss, -step @ (self.gradient + change / 2)) > self.least_decrease:
            raise _Found(point, step @ change < 2 * step @ self.gradient)
        return step, change

"""The vectors of a run, and the moves of an iteration that `LBFGS` and `minimize` share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends import backend_for
from ..._backends.cpu_lbfgs import vectors_for
from ..._backends.portable_lbfgs import Box
from ..._libraries import PRECISIONS, Array, dtype_name, find_library
from ..._tree import Tree
from .history import History
from .line_search import Outcome
from .packing import Packing, loss_as_float
from .singular_bounds import finite_gradient


class Walk:
    """An accepted point `x`, and the line from it along `direction`.

    `evaluate` gets a new vector every time, to keep or change as it likes. The gradient that it
    returns is only borrowed, as `latest`, until the next evaluation.
    """

    def __init__(
        self,
        packing: Packing,
        history: History,
        evaluate: Callable[[Array], tuple[Any, Tree]],
        x: Array,
        box: Box | None = None,
        max_eval: float = math.inf,
    ) -> None:
        self.packing, self.history, self.box, self.x = packing, history, box, x
        self.vectors, self._backend = vectors_for(x), backend_for(x)
        self._evaluate, self._max_eval = evaluate, max_eval
        self.evaluations = 0
        self.loss = math.nan
        # The relative rounding error of the narrowest dtype among the parameters and the loss.
        self.precision = packing.precision
        self.latest: Array = None
        # The gradient where the line starts, in memory of our own.
        self.gradient: Array = None
        # After a move, this is the step that was really taken.
        self.direction: Array = None
        self.free: Array | None = None if box is None else packing.zeros()
        # The share of a scaled gradient step within which a bound captures a variable.
        self.capture = 1.0
        self._spare: Array | None = None
        # What the function returned in place of `gradient`, `latest` and the kept gradient, where
        # those have stand-ins for entries that are not finite.
        self.singular: Array | None = None
        self._latest_singular = self._kept_singular = None

    def start(self) -> float:
        """Evaluate at `x`. Returns the gradient's largest magnitude, or NaN for a bad loss."""
        self.loss = self._call(self.packing.library.copy(self.x))
        if self.box is not None and not math.isfinite(self.norm(self.latest, math.inf)):
            self._make_finite(self.x, self.loss)
        self.singular = self._latest_singular
        return self.norm(self.latest, math.inf) if math.isfinite(self.loss) else math.nan

    def _call(self, point: Array) -> float:
        self.latest = self._latest_singular = None
        loss, grads = self._evaluate(point)
        if not self.evaluations and find_library(loss) is not None:
            self.precision = max(self.precision, PRECISIONS.get(dtype_name(loss), 0.0))
        self.evaluations += 1
        value = loss_as_float(loss)
        self.latest = self.vectors.readable(self.packing.gradient(grads))
        return value

    def _make_finite(self, point: Array, loss: float) -> None:
        if self.box is None or not math.isfinite(loss):
            return
        singular, eps = self.packing.library.copy(self.latest), self.precision

        def gradient_at(inside: Array) -> Array:
            if self.evaluations < self._max_eval:
                self._call(inside)
            return self.latest

        x_scale = self.norm(self.x, math.inf) or 1.0
        self.latest = finite_gradient(point, singular, self.box, x_scale, eps, gradient_at)
        self._latest_singular = singular

    def release(self) -> None:
        """Free the vectors that are not needed between `learn` and `aim`."""
        self.latest = self.direction = self._spare = None

    def norm(self, vector: Array, order: float) -> float:
        return float(self._backend.norm([vector], order))

    def adopt_gradient(self) -> None:
        """Take `latest` as the gradient, without learning from its change."""
        self.gradient = self.vectors.copy(self.latest, self.gradient)

    def learn(self, least_curvature: float) -> float:
        """Take `latest` as the gradient, and keep the last step's pair if it curves enough.

        Returns the sum of `abs(x * gradient)`: how much the loss changes with relative error in x.
        """
        history = self.history
        self.gradient, change, curvature, stretch, sensitivity = self.vectors.difference(
            self.x,
            self.direction,
            self.gradient,
            self.latest,
            history.gamma,
            history.diagonal,
            self.free,
            self._spare,
        )
        gamma = history.gamma * (curvature / stretch) if stretch > 0 else math.nan
        if curvature > least_curvature and 0 < gamma < math.inf:
            history.gamma = gamma
            self.direction, self._spare = history.push(self.direction, change)
        else:
            self._spare = change
        return sensitivity

    @np.errstate(all="ignore")
    def sensitivity(self) -> float:
        """What `learn` returns, for `latest`."""
        return self.norm(self.x * self.latest, 1)

    @np.errstate(all="ignore")
    def projected_gradient_norm(self) -> float:
        """The largest magnitude in `x - clip(x - gradient)`, found without its cancellation."""
        gradient, box = self.gradient, self.box
        if box is not None:
            gradient = self.vectors.clip(gradient, Box(self.x - box.upper, self.x - box.lower))
        return self.norm(gradient, math.inf)

    def true_gradient(self) -> Array:
        return self.gradient if self.singular is None else self.singular

    def find_free(self) -> None:
        history = self.history
        if self.box is not None:
            reach = history.gamma * self.capture
            self.free, changed = self.vectors.find_free(
                self.x, self.gradient, reach, history.diagonal, self.box, self.free
            )
            if changed:
                history.forget_products()

    def aim(self) -> tuple[float, float]:
        """Choose the direction. Returns the slope along it and its largest magnitude."""
        history, vectors, box = self.history, self.vectors, self.box
        if box is not None:
            self.find_free()
        self.direction, slope, reach = history.direction(
            vectors, self.gradient, self.free, self.direction
        )
        if box is not None:
            self.direction, slope, reach = vectors.confine(
                self.x, self.direction, self.gradient, box, self.free
            )
        return slope, reach

    def probe(self, length: float) -> tuple[float, float]:
        if self.evaluations >= self._max_eval:
            return math.nan, math.nan
        line = self.x, self.direction, length, self.box
        loss = self._call(self.vectors.move(*line))
        slope = self.vectors.slope(*line, self.latest)
        if self.box is not None and not math.isfinite(slope):
            self._make_finite(self.vectors.move(*line), loss)
            slope = self.vectors.slope(*line, self.latest)
        return loss, slope

    def keep(self) -> None:
        self._spare = self.vectors.copy(self.latest, self._spare)
        self._kept_singular = self._latest_singular

    def accept(self, outcome: Outcome) -> tuple[float, float]:
        """Move to a search's best trial. Returns the largest magnitude in the step and in `x`."""
        self.singular = self._latest_singular
        if outcome.best is not outcome.trials[-1]:
            self.latest, self.singular = self._spare, self._kept_singular
        length, packing = outcome.best.length, self.packing
        if packing.rounds:
            point = self.vectors.move(self.x, self.direction, length, self.box)
            moved = self.vectors.arrive(self.x, packing.pack(packing.unpack(point)))
        else:
            moved = self.vectors.advance(self.x, self.direction, length, self.box)
        self.x, self.direction, stride, extent = moved
        self.loss = outcome.best.loss
        return stride, extent

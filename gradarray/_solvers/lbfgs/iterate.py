"""The current point of a run, and the parts of an iteration that `LBFGS` and `minimize` share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import PRECISIONS, Array, dtype_name, find_library
from ..._backends import backend_for
from ..._backends.portable.lbfgs import Box, weighted
from ..._containers.tree import Tree
from ..._ext.line_search import SearchResult
from ..packing import Packing, loss_as_float
from .history import History
from .singular_bounds import finite_gradient


class Iterate:
    """The accepted point `x`, with its loss, its gradient and the search direction.

    An iteration is `find_direction`, a line search that calls `evaluate_trial`, `accept` and
    `update_history`. `evaluate` gets a new vector every time, to keep or change as it likes. The
    gradient that it returns is only borrowed, as `trial_gradient`, until the next evaluation.
    """

    def __init__(
        self,
        packing: Packing,
        history: History,
        evaluate: Callable[[Array], tuple[Any, Tree]],
        box: Box | None = None,
        max_eval: float = math.inf,
    ) -> None:
        self.packing, self.history, self.box = packing, history, box
        self.x = packing.pack(packing.params._trainable)
        self._backend = backend_for(self.x)
        self.vectors = self._backend.vectors(self.x)
        self._evaluate, self._max_eval = evaluate, max_eval
        self.evaluations, self.loss = 0, math.nan
        # The machine epsilon of the narrowest dtype among the parameters and the loss.
        self.eps = packing.precision
        self.trial_gradient: Array = None
        # The gradient where the line search starts, in memory of our own.
        self.gradient: Array = None
        # After `accept`, this is the step that was really taken.
        self.direction: Array = None
        # 0 for a variable in the active set, which a bound holds, and 1 for the others.
        self.free: Array | None = None if box is None else packing.zeros()
        # A variable is active if this share of a scaled gradient step would take it to its bound
        # (the epsilon-active set of Bertsekas, 1982).
        self.active_margin = 1.0
        # Memory for the next gradient change. During a search it holds the saved trial's gradient.
        self._spare: Array | None = None
        # Where a gradient has stand-ins for entries that are not finite, what `evaluate` returned:
        # at `x`, at the last trial and at the saved trial.
        self.raw_gradient = self._raw_trial = self._raw_saved = None

    @property
    def is_out_of_evaluations(self) -> bool:
        return self.evaluations >= self._max_eval

    def norm(self, vector: Array, order: float = math.inf) -> float:
        """By default the largest magnitude, which is what "norm" means throughout this package."""
        return float(self._backend.norm([vector], order))

    def on_host(self, *vectors: Array) -> np.ndarray:
        """The vectors end to end, in a new float64 array."""
        library = self.packing.library
        return library.to_host(library.xp.concat(vectors)).astype(np.float64, copy=False)

    def evaluate_start(self) -> float:
        """Evaluate at `x`. Returns the gradient's norm, or NaN if the loss is not finite."""
        self.loss = self._call(self.packing.library.copy(self.x))
        gradient_norm = self.norm(self.trial_gradient)
        if self.box is not None and not math.isfinite(gradient_norm):
            self._make_gradient_finite(self.x, self.loss, self.box)
            gradient_norm = self.norm(self.trial_gradient)
        self.raw_gradient = self._raw_trial
        return gradient_norm if math.isfinite(self.loss) else math.nan

    def evaluate_trial(self, length: float) -> tuple[float, float]:
        """The loss and slope at `x + length * direction`, projected on the box."""
        if self.evaluations >= self._max_eval:
            return math.nan, math.nan
        vectors, x, direction, box = self.vectors, self.x, self.direction, self.box
        loss = self._call(vectors.move(x, direction, length, box))
        slope = vectors.slope(x, direction, length, box, self.trial_gradient)
        if box is not None and not math.isfinite(slope):
            self._make_gradient_finite(vectors.move(x, direction, length, box), loss, box)
            slope = vectors.slope(x, direction, length, box, self.trial_gradient)
        return loss, slope

    def _call(self, point: Array) -> float:
        self.trial_gradient = self._raw_trial = None
        loss, grads = self._evaluate(point)
        if not self.evaluations and not isinstance(loss, float) and find_library(loss):
            self.eps = max(self.eps, PRECISIONS.get(dtype_name(loss), 0.0))
        self.evaluations += 1
        value = loss if type(loss) is float else loss_as_float(loss)
        self.trial_gradient = self.vectors.readable(self.packing.gradient(grads))
        return value

    def _make_gradient_finite(self, point: Array, loss: float, box: Box) -> None:
        def gradient_at(inside: Array) -> Array:
            if not self.is_out_of_evaluations:
                self._call(inside)
            return self.trial_gradient

        if math.isfinite(loss):
            raw, x_scale = self.packing.library.copy(self.trial_gradient), self.norm(self.x) or 1.0
            self.trial_gradient = finite_gradient(point, raw, box, x_scale, self.eps, gradient_at)
            self._raw_trial = raw

    def save_trial(self) -> None:
        self._spare = self.vectors.copy(self.trial_gradient, self._spare)
        self._raw_saved = self._raw_trial

    def accept(self, found: SearchResult) -> tuple[float, float]:
        """Move to a line search's best trial. Returns the norms of the step and of the new `x`."""
        best, packing, self.raw_gradient = found.best, self.packing, self._raw_trial
        if best is not found.trials[-1]:
            self.trial_gradient, self.raw_gradient = self._spare, self._raw_saved
        x, direction, box = self.x, self.direction, self.box
        if packing.rounds:
            # The loss was evaluated at the point as the parameters' own dtypes round it.
            point = packing.pack(packing.unpack(self.vectors.move(x, direction, best.length, box)))
            moved = self.vectors.arrive(x, point)
        else:
            moved = self.vectors.advance(x, direction, best.length, box)
        self.x, self.direction, step_norm, x_norm = moved
        self.loss = best.loss
        return step_norm, x_norm

    def copy_trial_gradient(self) -> None:
        """Take `trial_gradient` as the gradient, without a new pair in the history."""
        self.gradient = self.vectors.copy(self.trial_gradient, self.gradient)

    def update_history(self, least_curvature: float) -> float:
        """Take `trial_gradient` as the gradient, and keep the pair (s, y) if s.y is large enough.

        Returns `sensitivity()`, which the same pass over the vectors gives.
        """
        history = self.history
        self.gradient, change, s_y, y_h_y, sensitivity = self.vectors.difference(
            self.x,
            self.direction,
            self.gradient,
            self.trial_gradient,
            history.gamma,
            history.diagonal,
            self.free,
            self._spare,
        )
        # The usual scaling s.y / y.y (Nocedal and Wright, equation 7.20), with y.D.y for y.y.
        gamma = history.gamma * (s_y / y_h_y) if y_h_y > 0 else math.nan
        self._spare = change
        if s_y > least_curvature and 0 < gamma < math.inf:
            history.gamma = gamma
            self.direction, self._spare = history.push(self.direction, change)
        return sensitivity

    def release_scratch(self) -> None:
        """Free the vectors that are not needed between `update_history` and `find_direction`."""
        self.trial_gradient = self.direction = self._spare = None

    @np.errstate(all="ignore")
    def sensitivity(self) -> float:
        """`sum(abs(x * gradient))`. Rounding `x` changes the loss by up to `eps` times this."""
        return self.norm(self.x * self.trial_gradient, 1)

    @np.errstate(all="ignore")
    def projected_gradient_norm(self) -> float:
        """The norm of `x - clip(x - gradient)`, found without that formula's cancellation."""
        gradient, box = self.gradient, self.box
        if box is not None:
            gradient = self.vectors.clip(gradient, Box(self.x - box.upper, self.x - box.lower))
        return self.norm(gradient)

    @np.errstate(all="ignore")
    def steepest_descent(self, diagonal: Array | None = None) -> Array:
        """`-diagonal * gradient`, over the free variables."""
        return -weighted(weighted(self.gradient, diagonal), self.free)

    def _update_active_set(self, box: Box) -> None:
        history = self.history
        margin = history.gamma * self.active_margin
        self.free, changed = self.vectors.find_free(
            self.x, self.gradient, margin, history.diagonal, box, self.free
        )
        if changed:
            history.forget_products()

    def restart(self, diagonal: Array | None = None) -> None:
        """Empty the history, and free all variables but those on a bound. This leaves gamma 0."""
        self.history.clear(0.0, diagonal)
        self.active_margin = 1.0
        if self.box is not None:
            self._update_active_set(self.box)

    def find_direction(self) -> tuple[float, float]:
        """Set the quasi-Newton direction. Returns the slope along it and its norm."""
        if self.box is not None:
            self._update_active_set(self.box)
        self.direction, slope, direction_norm = self.history.direction(
            self.vectors, self.gradient, self.free, self.direction
        )
        if self.box is not None:
            self.direction, slope, direction_norm = self.vectors.confine(
                self.x, self.direction, self.gradient, self.box, self.free
            )
        return slope, direction_norm

"""The loop of `minimize`, and how it decides that it has finished.

Every threshold is relative. The run is a series of legs, each of which starts with an empty history
and ends when it makes no more progress. A stale history or a bad scaling can end a leg far from
the minimum, so the run ends only when a fresh leg under each of two scalings gains nothing.
"""

import math
from collections.abc import Callable

import numpy as np

from . import result as stops
from .line_search import Outcome, search
from .result import Stop, StopReason
from .scaling import refit_diagonal, relative_diagonal
from .walk import Walk

MOST_TRIALS = 30
REFIT_INTERVAL = 10
# Iterations in a row without progress that end a leg.
PATIENCE = 3
LONG_PATIENCE = 10
FIRST = 1.0

_AT_PRECISION = Stop(StopReason.CONVERGED, "the precision allows no more progress")
_WITHIN_TOL = Stop(StopReason.CONVERGED, "the relative decrease stays below tol")
_STATIONARY = Stop(StopReason.CONVERGED, "the gradient is zero, or points out of the bounds")


class Descent:
    def __init__(
        self,
        walk: Walk,
        tol: float,
        max_iter: int,
        max_eval: int,
        observe: Callable[[], Stop | None] | None,
    ) -> None:
        self._walk, self._observe = walk, observe
        self._tol, self._max_iter, self._max_eval = tol, max_iter, max_eval
        self.iterations = 0
        self.precision = walk.packing.precision
        self._sensitivity = 0.0
        self._longest_stride = 0.0
        # Counts the times that the loss fell by more than rounding and tol.
        self._gains = 0

    def run(self) -> Stop:
        walk = self._walk
        if walk.box is not None:
            walk.x = walk.vectors.clip(walk.x, walk.box)
        steepest = walk.start()
        walk.adopt_gradient()
        if not math.isfinite(steepest):
            return stops.NON_FINITE_START
        if not walk.packing.size:
            return stops.NOTHING_TO_DO
        self._first_loss = self._marked_loss = walk.loss
        self._sensitivity = walk.sensitivity()
        relative = False
        verdicts: list[Stop] = []
        while True:
            gains = self._gains
            verdict, final = self._leg(relative)
            if final:
                return verdict
            if self._gains > gains:
                verdicts = [verdict]
            else:
                verdicts.append(verdict)
                if len(verdicts) >= (3 if gains else 2):
                    return next(
                        (v for v in verdicts[::-1] if v.reason != StopReason.CONVERGED), verdict
                    )
            relative = not relative

    def _leg(self, relative: bool) -> tuple[Stop, bool]:
        """Iterate from an empty history. Returns why that ended, and whether the run must too."""
        walk, history, precision = self._walk, self._walk.history, self.precision
        history.clear()
        history.diagonal = relative_diagonal(walk) if relative else None
        if not self._choose_first_step(relative):
            return _STATIONARY, not relative
        idle = made = 0
        least_promise = math.inf
        fine = precision ** (2 / 3)
        gains = self._gains
        while True:
            slope, reach = walk.aim()
            if not -math.inf < slope < 0:
                return _AT_PRECISION if math.isfinite(slope) else stops.NON_FINITE_STEP, False
            if self.iterations >= self._max_iter:
                return stops.OUT_OF_ITERATIONS, True
            if walk.evaluations >= self._max_eval:
                return stops.OUT_OF_EVALUATIONS, True
            noise = precision * (4 * abs(walk.loss) + self._sensitivity)
            outcome = search(
                walk,
                walk.loss,
                slope,
                1.0,
                min(MOST_TRIALS, self._max_eval - walk.evaluations),
                0.0,
                max(noise, fine * abs(walk.loss)),
                walk.box is not None,
            )
            if outcome.best.length == 0:
                if walk.evaluations >= self._max_eval:
                    return stops.OUT_OF_EVALUATIONS, True
                return self._judge(outcome, slope), False
            stride, extent = walk.accept(outcome)
            self._sensitivity = walk.learn(0.0)
            self.iterations += 1
            made += 1
            if self._observe is not None and (stop := self._observe()) is not None:
                return stop, True
            self._longest_stride = max(self._longest_stride, stride)
            vanishing = stride <= precision**2 * self._longest_stride and abs(
                walk.loss
            ) <= precision**2 * abs(self._first_loss)
            enough = max(noise, self._tol * abs(walk.loss))
            promise = -slope * outcome.best.length
            if self._marked_loss - walk.loss > enough and not vanishing:
                self._marked_loss, self._gains, idle = walk.loss, self._gains + 1, 0
                least_promise = promise
            else:
                settled = vanishing or stride <= fine * extent or self._tol > precision
                if not settled and promise < least_promise / 4:
                    least_promise, idle = promise, 0
                idle += 1
                if idle >= (PATIENCE if settled else LONG_PATIENCE) or stride == 0:
                    return _AT_PRECISION if vanishing else self._judge(outcome, slope), False
            if made % REFIT_INTERVAL == 0 and history.steps:
                refit_diagonal(walk)

    def _choose_first_step(self, relative: bool) -> bool:
        """Set gamma so that the first trial has a sensible length, unless the gradient is zero."""
        walk, history = self._walk, self._walk.history
        # With gamma 0, only variables that are on a bound are held.
        history.gamma = 0.0
        walk.find_free()
        scaled = walk.gradient if history.diagonal is None else walk.gradient * history.diagonal
        size = walk.norm(scaled if walk.free is None else scaled * walk.free, 2)
        if not size > 0:
            return False
        length = self._last_length if self.iterations else FIRST
        history.gamma = min(length / size, float(np.finfo(walk.packing.dtype).max))
        return True

    @property
    def _last_length(self) -> float:
        extent = self._walk.norm(self._walk.x, math.inf)
        return math.sqrt(self.precision) * (extent or self._longest_stride or 1.0)

    def _judge(self, outcome: Outcome, slope: float) -> Stop:
        """Whether the decrease that the slopes promise along the last line is only rounding."""
        loss, precision = self._walk.loss, self.precision
        promise = math.inf
        for trial in outcome.trials:
            if trial.slope > slope * (1 - math.sqrt(precision)):
                promise = min(promise, -slope * trial.length * slope / (slope - trial.slope) / 2)
        allowed = max(
            max(math.sqrt(precision), self._tol) * abs(loss) + 4 * precision * self._sensitivity,
            precision * (self._first_loss - loss),
        )
        if promise <= allowed:
            return _WITHIN_TOL if self._tol > precision else _AT_PRECISION
        if any(trial.rise == math.inf for trial in outcome.trials[-3:]):
            return stops.NON_FINITE_STEP
        return stops.STALLED

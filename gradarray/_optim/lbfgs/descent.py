"""The loop of `minimize`, and how it decides that it has finished.

Every threshold is relative. A run is a series of legs, each of which starts with an empty history
and ends when it makes no more progress. A stale history or a bad scaling can end a leg far from
the minimum, so the run ends only when fresh legs, unscaled and scaled by x, both gain nothing.
It is a success only if a last look along the valley, if there is one, finds no lower point.
"""

import math
from collections.abc import Callable

import numpy as np

from . import result as stops
from .line_search import Outcome, search
from .result import Stop, StopReason
from .scaling import refit_diagonal, relative_diagonal
from .valley import curvature_diagonal, has_lower_point
from .walk import Walk

_MOST_TRIALS = 30
# A search that ends its trials beyond this length was still striding outwards.
_FAR_TOO_SHORT = 1e6
_REFIT_INTERVAL = 10
# How fast the reach of the bounds grows back after a short step.
_RECOVERY = 2.0
# The iterations in a row without progress that end a leg: once x has settled, and before.
_PATIENCE = 3
_LONG_PATIENCE = 10
_MOST_UNSEEN_GAINS = 1000

_AT_PRECISION = Stop(StopReason.CONVERGED, "the precision allows no more progress")
_WITHIN_TOL = Stop(StopReason.CONVERGED, "the relative decrease stays below tol")
_STATIONARY = Stop(StopReason.CONVERGED, "the gradient is zero, or points out of the bounds")
_UNSEEN = Stop(StopReason.STALLED, "the dtype is too narrow for the loss to show its changes")
_IN_A_VALLEY = Stop(
    StopReason.STALLED,
    "the loss still falls along a valley too narrow to follow; "
    "rescale or centre the variables, use a wider dtype, or smooth any kink in the loss",
)
_UNSURE = (_AT_PRECISION, stops.STALLED, stops.NON_FINITE_STEP)


class Descent:
    """One run. `observe` gets the count after each iteration, and may return a reason to stop."""

    def __init__(
        self,
        walk: Walk,
        tol: float,
        max_iter: int,
        max_eval: int,
        observe: Callable[[int], Stop | None] | None,
    ) -> None:
        self._walk, self._observe = walk, observe
        self._tol, self._max_iter, self._max_eval = tol, max_iter, max_eval
        self.iterations = 0
        self._sensitivity = self._longest_stride = self._total_fall = 0.0
        self._gains = self._unseen_gains = 0
        self._limits = np.finfo(walk.packing.dtype)
        # The loss at the start, and when it last fell by more than rounding.
        self._first_loss = self._marked_loss = math.nan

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
        verdicts: list[Stop] = []
        fruitless, relative = 0, False
        while fruitless < 2:
            gains = self._gains
            if self._restart(relative):
                verdict = self._leg()
            else:
                verdict = _AT_PRECISION if relative else _STATIONARY
            if verdict not in _UNSURE:
                return verdict
            if self._gains > gains:
                verdicts, fruitless = [verdict], 0
            else:
                verdicts, fruitless = [*verdicts, verdict], fruitless + 1
            relative = not relative
        verdict = max(verdicts, key=_UNSURE.index)
        return _IN_A_VALLEY if verdict is _AT_PRECISION and self._is_in_a_valley() else verdict

    def _is_in_a_valley(self) -> bool:
        walk = self._walk
        if abs(walk.loss) <= max(walk.precision**1.5 * self._first_loss, float(self._limits.tiny)):
            return False
        walk.history.clear()
        walk.history.gamma = 0.0
        walk.find_free()
        least = self._negligible_fall()
        for scaling in (curvature_diagonal, relative_diagonal):
            weights = scaling(walk) if walk.evaluations < self._max_eval else None
            if weights is not None and has_lower_point(walk, weights, least, self._max_eval):
                return True
        return False

    def _negligible_fall(self) -> float:
        precision = self._walk.precision
        share = max(math.sqrt(precision), self._tol)
        return share * abs(self._walk.loss) + 4 * precision * self._sensitivity

    @np.errstate(all="ignore")
    def _restart(self, relative: bool) -> bool:
        """Empty the history and size the first trial. False if there is no way down."""
        walk, history = self._walk, self._walk.history
        history.clear()
        history.diagonal = relative_diagonal(walk) if relative else None
        # With gamma 0, only variables that are on a bound are held.
        history.gamma, walk.capture = 0.0, 1.0
        walk.find_free()
        scaled = walk.gradient if history.diagonal is None else walk.gradient * history.diagonal
        size = walk.norm(scaled if walk.free is None else scaled * walk.free, 2)
        if not size > 0:
            return False
        length = 1.0
        if self.iterations or relative:
            extent = walk.norm(walk.x, math.inf) or self._longest_stride or 1.0
            length = math.sqrt(self._walk.precision) * extent
        self._set_gamma(length / size)
        return True

    def _set_gamma(self, gamma: float) -> None:
        self._walk.history.gamma = min(gamma, float(self._limits.max))

    def _leg(self) -> Stop:
        walk, history = self._walk, self._walk.history
        precision = walk.precision
        fine = precision ** (2 / 3)
        made = idle = slow = 0
        while True:
            slope, _ = walk.aim()
            if not -math.inf < slope < 0:
                return _AT_PRECISION if math.isfinite(slope) else stops.NON_FINITE_STEP
            if self.iterations >= self._max_iter:
                return stops.OUT_OF_ITERATIONS
            budget, start = min(_MOST_TRIALS, self._max_eval - walk.evaluations), walk.loss
            if budget <= 0:
                return stops.OUT_OF_EVALUATIONS
            noise = precision * (4 * abs(start) + self._sensitivity)
            blur = max(noise, fine * abs(start))
            outcome = search(walk, start, slope, 1.0, budget, 0.0, blur, walk.box is not None)
            if outcome.best.length == 0:
                spent = walk.evaluations >= self._max_eval
                return stops.OUT_OF_EVALUATIONS if spent else self._judge(outcome, slope)
            stride, extent = walk.accept(outcome)
            # Gamma knows only the free variables. A stiff one that it sends to a bound in error
            # cuts the step short, and must be freed for its curvature to be learnt.
            walk.capture = min(1.0, walk.capture * min(outcome.best.length, 1.0) * _RECOVERY)
            gamma, diagonal = history.gamma, history.diagonal
            self._sensitivity = walk.learn(0.0)
            self.iterations, made = self.iterations + 1, made + 1
            if self._observe is not None and (stop := self._observe(self.iterations)) is not None:
                return stop

            slow = slow + 1 if start - walk.loss < self._tol * abs(start) else 0
            if self._tol and slow >= _PATIENCE and self._judge(outcome, slope) is _AT_PRECISION:
                return _WITHIN_TOL
            if self._is_vanishing(stride):
                return _AT_PRECISION
            if self._has_progressed(-outcome.best.rise, noise, stride, extent):
                idle = 0
            else:
                idle += 1
                settled = stride <= fine * extent
                if idle >= (_PATIENCE if settled else _LONG_PATIENCE) or stride == 0:
                    return self._judge(outcome, slope)
            if self._unseen_gains > _MOST_UNSEEN_GAINS:
                return _UNSEEN
            if len(outcome.trials) == _MOST_TRIALS and outcome.next_length > _FAR_TOO_SHORT:
                # Pairs from a far steeper place would cut every later step short too.
                history.clear()
                history.diagonal = diagonal
                self._set_gamma(gamma * outcome.best.length)
            elif not history.steps:
                # No curvature yet, so at least remember the length that worked.
                self._set_gamma(history.gamma * outcome.best.length)
            elif made % _REFIT_INTERVAL == 0 and self.iterations < self._max_iter:
                refit_diagonal(walk)

    def _has_progressed(self, fall: float, noise: float, stride: float, extent: float) -> bool:
        self._total_fall += fall
        if self._marked_loss - self._walk.loss > noise:
            self._marked_loss, self._unseen_gains = self._walk.loss, 0
        elif (
            stride > math.sqrt(self._walk.precision) * extent
            and fall > self._walk.precision * self._total_fall
        ):
            # A large constant in the loss hides a fall that the gradient still shows.
            self._unseen_gains += 1
        else:
            return False
        self._gains += 1
        return True

    def _is_vanishing(self, stride: float) -> bool:
        """Whether the loss and steps shrink towards 0, which only underflow would put an end to."""
        if stride > self._longest_stride:
            self._longest_stride = stride
        negligible, size = self._walk.precision**2, abs(self._walk.loss)
        return size <= negligible * abs(self._first_loss) and (
            stride <= negligible * self._longest_stride or size < float(self._limits.tiny)
        )

    def _judge(self, outcome: Outcome, slope: float) -> Stop:
        """Whether the decrease that the slopes promise along the last line is lost in rounding."""
        loss, precision = self._walk.loss, self._walk.precision
        promise = math.inf
        for trial in outcome.trials:
            if trial.slope > slope * (1 - math.sqrt(precision)):
                promise = min(promise, -slope * trial.length * (slope / (slope - trial.slope)) / 2)
        allowed = max(self._negligible_fall(), precision * (self._first_loss - loss))
        if promise <= allowed < math.inf:
            return _AT_PRECISION
        if any(trial.rise == math.inf for trial in outcome.trials[-3:]):
            return stops.NON_FINITE_STEP
        return stops.STALLED

"""The loop of `minimize`, and how it decides that it has finished.

Every threshold is relative. A run is a series of legs, each of which starts with an empty history
and ends when it makes no more progress. A stale history or a bad scaling can end a leg far from
the minimum, so the run ends only when fresh legs, unscaled and scaled by x, both gain nothing.
It is a success only if a last look along the valley, if there is one, finds no lower point.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._libraries import Array
from . import result as stops
from .asymptotes import Trajectory
from .checks import curvature_diagonal, survey_valley
from .iterate import Walk
from .line_search import Outcome, search
from .result import Stop, StopReason
from .scaling import refit_diagonal, relative_diagonal

# A search that ends its trials beyond this length was still striding outwards.
_FAR_TOO_SHORT = 1e6
_REFIT_INTERVAL = 10
# How fast the reach of the bounds grows back after a short step.
_RECOVERY = 2.0
# The iterations in a row without progress that end a leg: once x has settled, and before.
_PATIENCE = 3
_LONG_PATIENCE = 10
_MOST_UNSEEN_GAINS = 1000
# The variables that count as large, as a share of the largest.
_LARGE = 0.01

_AT_PRECISION = Stop(StopReason.CONVERGED, "the precision allows no more progress")
_WITHIN_TOL = Stop(StopReason.CONVERGED, "the relative decrease stays below tol")
_WITHIN_GTOL = Stop(StopReason.CONVERGED, "the projected gradient is within gtol")
_AT_ZERO = Stop(StopReason.CONVERGED, "the loss tends to 0, and is negligible beside the first")
_STATIONARY = Stop(StopReason.CONVERGED, "the gradient is zero, or points out of the bounds")
_UNSEEN = Stop(StopReason.STALLED, "the dtype is too narrow for the loss to show its changes")
_IN_A_VALLEY = Stop(
    StopReason.STALLED,
    "the loss still falls along a valley too narrow to follow; "
    "rescale or centre the variables, use a wider dtype, or smooth any kink in the loss",
)
_DIVERGING = Stop(
    StopReason.STALLED,
    "x grows without limit while the loss levels off, so this is no minimum; "
    "try another start, bounds or a penalty",
)
_RETURNED = Stop(None, "a trial descent came back")
_UNSURE = (_AT_PRECISION, stops.STALLED, stops.NON_FINITE_STEP)


class Limits(NamedTuple):
    tol: float
    gtol: float | None
    max_iter: int
    max_eval: int
    max_trials: int  # in one line search


class Descent:
    """One run. `observe` gets the count at the start and after each iteration,
    and may return a reason to stop."""

    def __init__(
        self, walk: Walk, limits: Limits, observe: Callable[[int], Stop | None] | None
    ) -> None:
        self._walk, self._observe = walk, observe
        self._tol, self._gtol, self._max_iter, self._max_eval, self._max_trials = limits
        self.iterations = 0
        self._sensitivity = self._longest_stride = self._total_fall = 0.0
        self._gains = self._unseen_gains = 0
        self._limits = np.finfo(walk.packing.dtype)
        # The loss at the start, and when it last fell by more than rounding.
        self._first_loss = self._marked_loss = math.nan

    def run(self) -> Stop:
        stop = self._descend()
        if stop not in (_AT_PRECISION, _STATIONARY):
            return stop
        if doubt := self._check_divergence():
            return doubt
        return _IN_A_VALLEY if stop is _AT_PRECISION and self._is_in_a_valley() else stop

    def _check_divergence(self) -> Stop | None:
        """Double the large variables and descend again. Only a true minimum draws them back."""
        walk, xp, trajectory = self._walk, self._walk.vectors.xp, self._trajectory
        x_norm = walk.norm(walk.x, math.inf)
        if not trajectory.may_diverge(x_norm):
            return None

        def has_returned(_: int) -> Stop | None:
            return _RETURNED if walk.norm(walk.x, math.inf) < 1.1 * x_norm else None

        with np.errstate(all="ignore"):
            start = xp.where(xp.abs(walk.x) > _LARGE * x_norm, 2 * walk.x, walk.x)
        stop, loss = self._descend_from(start, has_returned)
        if stop is stops.OUT_OF_EVALUATIONS:
            return stop
        # Far out, rounding may end that descent early. The gradient at x is then far from 0 too.
        is_stationary = trajectory.is_level_with(walk.loss + self._sensitivity)
        if stop is _RETURNED or (is_stationary and not trajectory.is_level_with(loss)):
            return None
        return _DIVERGING

    def _descend_from(
        self, start: Array, observe: Callable[[int], Stop | None]
    ) -> tuple[Stop, float]:
        """Where a descent from another point ends, and at what loss. The walk does not move."""
        walk = self._walk
        if walk.evaluations >= self._max_eval:
            return stops.OUT_OF_EVALUATIONS, math.inf
        found = walk.x, walk.gradient, walk.singular, walk.loss
        walk.x, walk.gradient = start, None
        limits = Limits(0.0, None, self._max_eval, self._max_eval, self._max_trials)
        try:
            stop, loss = Descent(walk, limits, observe)._descend(), walk.loss
        except (ArithmeticError, ValueError, RuntimeError):
            # As from a Cholesky factorisation. A point that only a check visits must do no harm.
            stop, loss = stops.NON_FINITE_STEP, math.inf
        walk.x, walk.gradient, walk.singular, walk.loss = found
        return stop, loss

    def _descend(self) -> Stop:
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
        self._trajectory = Trajectory(walk.loss, walk.norm(walk.x, math.inf))
        if stop := self._check_iterate():
            return stop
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
        return max(verdicts, key=_UNSURE.index)

    def _check_iterate(self) -> Stop | None:
        if self._observe is not None and (stop := self._observe(self.iterations)):
            return stop
        if self._gtol is not None and self._walk.projected_gradient_norm() <= self._gtol:
            return _WITHIN_GTOL
        return _AT_ZERO if self._trajectory.decays_to_zero(self._walk.precision) else None

    def _is_in_a_valley(self) -> bool:
        walk = self._walk
        if abs(walk.loss) <= max(walk.precision**1.5 * self._first_loss, float(self._limits.tiny)):
            return False
        walk.history.clear()
        walk.history.gamma = 0.0
        walk.find_free()
        narrow = None
        for scaling in (curvature_diagonal, relative_diagonal):
            weights = scaling(walk) if walk.evaluations < self._max_eval else None
            if weights is not None:
                valley = survey_valley(walk, weights, self._negligible_fall(), self._max_eval)
                if valley.has_lower_point:
                    return True
                narrow = narrow if valley.further_on is None else valley
        if narrow is None:
            return False
        # A straight line soon leaves a curved valley, so go back down to its floor.
        target = walk.loss - narrow.least
        stop, _ = self._descend_from(
            narrow.further_on, lambda _: _IN_A_VALLEY if walk.loss < target else None
        )
        return stop is _IN_A_VALLEY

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
            budget, start = min(self._max_trials, self._max_eval - walk.evaluations), walk.loss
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
            self._trajectory.record(walk.loss, extent)
            if stop := self._check_iterate():
                return stop

            slow = slow + 1 if start - walk.loss < self._tol * abs(start) else 0
            if self._tol and slow >= _PATIENCE and self._judge(outcome, slope) is _AT_PRECISION:
                return _WITHIN_TOL
            if self._is_vanishing(stride, extent):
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
            if len(outcome.trials) == self._max_trials and outcome.next_length > _FAR_TOO_SHORT:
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

    def _is_vanishing(self, stride: float, extent: float) -> bool:
        """Whether the loss and x shrink towards 0, which only underflow would put an end to."""
        if stride > self._longest_stride:
            self._longest_stride = stride
        negligible, size = self._walk.precision**2, abs(self._walk.loss)
        return size <= negligible * abs(self._first_loss) and (
            extent <= negligible * self._longest_stride or size < float(self._limits.tiny)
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

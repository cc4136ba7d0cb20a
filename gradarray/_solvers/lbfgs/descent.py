"""The loop of `minimize`, and its stopping tests.

This is restarted L-BFGS. Each cycle starts with an empty history, and ends when it makes no more
progress. A stale history or a bad scaling can end a cycle far from the minimum, so the descent ends
only when two cycles in a row gain nothing: one unscaled, and one scaled by x. With few variables,
`curvature.py` can usually confirm the minimum before that.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ..._arrays import scalars
from ..._ext.line_search import SearchResult, search
from .. import result as stops
from ..packing import count
from ..result import Stop
from .asymptotes import Trajectory
from .curvature import is_curved_everywhere, is_lopsided
from .iterate import Iterate
from .scaling import refit_diagonal, relative_diagonal

# If a line search runs out of trials beyond this step length, gamma was far too small.
_HUGE_LENGTH = 1e6
# The iterations between fits of the diagonal scaling.
_REFIT_INTERVAL = 10
# How fast the margin of the active set grows back after a short step.
_MARGIN_GROWTH = 2.0
# The iterations in a row without progress that end a cycle: once x has settled, and before.
_PATIENCE = 3
_LONG_PATIENCE = 10
# The most iterations in a row whose progress shows only in the gradient.
_MOST_HIDDEN_GAINS = 1000
# A restart may get past these ends of a cycle. Of several, the one latest in this list is reported.
_TENTATIVE = (stops.AT_PRECISION, stops.STALLED, stops.NON_FINITE_STEP)

# Gets the number of iterations, at the start and after each one, and may return a reason to stop.
Observer = Callable[[int], Stop | None]


class Limits(NamedTuple):
    tol: float
    gtol: float | None
    max_iter: int
    max_eval: int
    history_size: int
    max_trials: int = 30  # in one line search

    @classmethod
    def checked(cls, tol: Any, gtol: Any, max_iter: Any, max_eval: Any, history_size: Any) -> Self:
        return cls(
            0.0 if tol is None else scalars.in_range("tol", tol),
            None if gtol is None else scalars.in_range("gtol", gtol),
            count("max_iter", max_iter),
            count("max_eval", max_eval, 1),
            count("history_size", history_size),
        )


class Descent:
    """One descent from the iterate's point."""

    def __init__(self, iterate: Iterate, limits: Limits, observe: Observer | None) -> None:
        self.iterate, self.limits, self._observe = iterate, limits, observe
        self.finfo = np.finfo(iterate.packing.dtype)
        # All iterations, those that made progress, and the run of those that hid it from the loss.
        self.iterations = self._gains = self._hidden_gains = 0
        self.sensitivity = self._longest_step = self._total_decrease = 0.0
        # The loss at the start, and when it last fell by more than rounding.
        self.first_loss = self._loss_at_gain = math.nan
        self._trusts_tol = True

    def run(self) -> Stop:
        it = self.iterate
        # The short way is tried once. `gtol` may ask for more than the loss can show.
        self._may_confirm, self.has_flat_direction = self.limits.gtol is None, False
        if it.box is not None:
            it.x = it.vectors.clip(it.x, it.box)
        gradient_norm = it.evaluate_start()
        it.copy_trial_gradient()
        if not math.isfinite(gradient_norm):
            return stops.NON_FINITE_START
        if not it.packing.size:
            return stops.NOTHING_TO_DO
        self.first_loss = self._loss_at_gain = it.loss
        self.sensitivity = it.sensitivity()
        self.trajectory = Trajectory(it.loss, it.norm(it.x))
        if stop := self._stop_at_iterate():
            return stop
        # How the last cycle with a gain ended, and each one since.
        ends: list[Stop] = []
        cycles_without_gain, scaled = 0, False
        while cycles_without_gain < 2:
            gains = self._gains
            stop = self._cycle(scaled)
            if stop not in _TENTATIVE:
                return stop
            if self._gains > gains:
                ends, cycles_without_gain = [stop], 0
            else:
                ends, cycles_without_gain = [*ends, stop], cycles_without_gain + 1
            scaled = not scaled
        return max(ends, key=_TENTATIVE.index)

    def negligible_decrease(self) -> float:
        """The largest decrease in the loss that `tol` or rounding makes not worth having."""
        it = self.iterate
        share = max(math.sqrt(it.eps), self.limits.tol)
        # Below the smallest normal number, rounding is no longer in proportion to the loss.
        return share * abs(it.loss) + 4 * it.eps * self.sensitivity + float(self.finfo.tiny)

    def _cycle(self, scaled: bool) -> Stop:
        it, history, limits = self.iterate, self.iterate.history, self.limits
        it.restart(relative_diagonal(it) if scaled else None)
        descent_length = it.norm(it.steepest_descent(history.diagonal), 2)
        if not descent_length > 0:
            return stops.AT_PRECISION if scaled else stops.STATIONARY
        # The first step of all has length 1. A restart may be at the minimum, so it begins small.
        first_step = 1.0
        if self.iterations or scaled:
            first_step = math.sqrt(it.eps) * (it.norm(it.x) or self._longest_step or 1.0)
        self._set_gamma(first_step / descent_length)
        # A relative change under this, in the loss or in x, may well be accumulated rounding.
        tiny_share = it.eps ** (2 / 3)
        vanishing_loss = it.eps**2 * abs(self.first_loss)
        # The last two count iterations in a row: without progress, and with less than `tol`.
        iterations = idle = slow = 0
        tol, _, max_iter, max_eval, _, max_trials = limits
        is_bounded = it.box is not None
        while True:
            slope, direction_norm = it.find_direction()
            if not -math.inf < slope < 0:
                return stops.AT_PRECISION if math.isfinite(slope) else stops.NON_FINITE_STEP
            old_loss, loss_size = it.loss, abs(it.loss)
            rounding_error = it.eps * (4 * loss_size + self.sensitivity)
            # The quadratic model predicts a decrease of -slope / 2.
            if -slope <= 2 * rounding_error and self._is_time_to_confirm(slope, direction_norm):
                self._may_confirm = False
                loss_scale = min(loss_size, self._total_decrease)
                if is_curved := is_curved_everywhere(it, loss_scale, rounding_error):
                    return stops.CONFIRMED
                self.has_flat_direction = is_curved is not None
                continue
            if self.iterations >= max_iter:
                return stops.OUT_OF_ITERATIONS
            if (left := max_eval - it.evaluations) <= 0:
                return stops.OUT_OF_EVALUATIONS
            budget = max_trials if max_trials < left else left
            noise = max(rounding_error, tiny_share * loss_size)
            found = search(it, old_loss, slope, 1.0, budget, 0.0, noise, is_bounded)
            if (length := found.best.length) == 0:
                spent = it.is_out_of_evaluations
                return stops.OUT_OF_EVALUATIONS if spent else self._diagnose(found, slope)
            step_norm, x_norm = it.accept(found)
            if is_bounded:
                # Gamma reflects only the free variables. If it sends one of high curvature to a
                # bound in error, the step comes out short. A smaller margin then frees it.
                it.active_margin = min(1.0, it.active_margin * min(length, 1.0) * _MARGIN_GROWTH)
            gamma = history.gamma
            self.sensitivity = it.update_history(0.0)
            self.iterations, iterations = self.iterations + 1, iterations + 1
            self.trajectory.record(it.loss, x_norm)
            if stop := self._stop_at_iterate():
                return stop

            if tol and self._trusts_tol:
                slow = slow + 1 if old_loss - it.loss < tol * loss_size else 0
                if slow >= _PATIENCE and self._diagnose(found, slope) is stops.AT_PRECISION:
                    if not is_lopsided(it):
                        return stops.WITHIN_TOL
                    self._trusts_tol = False
            if step_norm > self._longest_step:
                self._longest_step = step_norm
            if abs(it.loss) <= vanishing_loss and self._is_vanishing(x_norm):
                return stops.AT_PRECISION
            if self._count_gain(-found.best.increase, rounding_error, step_norm, x_norm):
                idle = 0
            else:
                idle += 1
                patience = _PATIENCE if step_norm <= tiny_share * x_norm else _LONG_PATIENCE
                if idle >= patience or step_norm == 0:
                    return self._diagnose(found, slope)
            if self._hidden_gains > _MOST_HIDDEN_GAINS:
                return stops.LOSS_TOO_COARSE

            if len(found.trials) == max_trials and found.next_length > _HUGE_LENGTH:
                # Pairs from a far steeper place would cut every later step short too.
                history.clear(diagonal=history.diagonal)
                self._set_gamma(gamma * length)
            elif not history.steps:
                # No curvature is known yet, so at least remember the length that worked.
                self._set_gamma(history.gamma * length)
            elif iterations % _REFIT_INTERVAL == 0 and self.iterations < max_iter:
                refit_diagonal(it)

    def _is_time_to_confirm(self, slope: float, direction_norm: float) -> bool:
        """Whether the next step, too small for the loss to show, is no hidden gain either."""
        it = self.iterate
        if not (self._may_confirm and it.history.steps):
            return False
        x_norm = it.norm(it.x)
        is_short = direction_norm <= math.sqrt(it.eps) * x_norm
        is_negligible = is_short or -slope <= 8 * it.eps * self._total_decrease
        return is_negligible and not self.trajectory.may_diverge(x_norm)

    def _set_gamma(self, gamma: float) -> None:
        self.iterate.history.gamma = min(gamma, float(self.finfo.max))

    def _stop_at_iterate(self) -> Stop | None:
        if self._observe and (stop := self._observe(self.iterations)):
            return stop
        gtol = self.limits.gtol
        if gtol is not None and self.iterate.projected_gradient_norm() <= gtol:
            return stops.WITHIN_GTOL
        return stops.TENDS_TO_ZERO if self.trajectory.decays_to_zero(self.iterate.eps) else None

    def _count_gain(
        self, decrease: float, rounding: float, step_norm: float, x_norm: float
    ) -> bool:
        """Whether this iteration made progress, as shown by the loss or else by the slopes."""
        it = self.iterate
        self._total_decrease += decrease
        if self._loss_at_gain - it.loss > rounding:
            self._loss_at_gain, self._hidden_gains = it.loss, 0
        elif step_norm > math.sqrt(it.eps) * x_norm and decrease > it.eps * self._total_decrease:
            # A large constant in the loss hides a decrease that the slopes still show.
            self._hidden_gains += 1
        else:
            return False
        self._gains += 1
        return True

    def _is_vanishing(self, x_norm: float) -> bool:
        """Whether x shrinks to 0 with a negligible loss, which only underflow would end."""
        it = self.iterate
        return x_norm <= it.eps**2 * self._longest_step or abs(it.loss) < float(self.finfo.tiny)

    def _diagnose(self, found: SearchResult, slope: float) -> Stop:
        """Why progress has ended: at a minimum only if the slopes predict no more than rounding.

        A parabola with slope g at 0 and g' at length t falls by `t * g² / (2 * (g' - g))`.
        """
        it, predicted = self.iterate, math.inf
        for trial in found.trials:
            if trial.slope > slope * (1 - math.sqrt(it.eps)):
                decrease = -slope * trial.length * (slope / (slope - trial.slope)) / 2
                predicted = min(predicted, decrease)
        allowed = max(self.negligible_decrease(), it.eps * (self.first_loss - it.loss))
        if predicted <= allowed < math.inf:
            return stops.AT_PRECISION
        if any(trial.increase == math.inf for trial in found.trials[-3:]):
            return stops.NON_FINITE_STEP
        return stops.STALLED

"""A line search for the Wolfe conditions: bracket a step, then narrow the bracket.

It is algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization (2006), with cubic
interpolation. It sees only numbers; a `Line` does the moving and evaluating.
"""

import math
from dataclasses import dataclass
from typing import Protocol

# The Armijo condition: f(t) - f(0) <= SUFFICIENT_DECREASE * t * f'(0).
SUFFICIENT_DECREASE = 1e-4
# The curvature condition: f'(t) >= CURVATURE * f'(0), and if strong, f'(t) <= -CURVATURE * f'(0).
CURVATURE = 0.9

_MOST_GROWTH = 10.0
# The share of the bracket, at either end, that two trials in a row may not fall in.
_MARGIN = 0.1
# Where rounding hides the loss's change, more trials than this only chase noise.
_MOST_NOISY_TRIALS = 2


@dataclass(slots=True)
class Trial:
    length: float
    loss: float
    # The loss less that at length 0; infinite if the loss or gradient is not finite.
    increase: float
    slope: float


class Line(Protocol):
    def evaluate_trial(self, length: float) -> tuple[float, float]:
        """The loss and slope at a step length."""

    def save_trial(self) -> None:
        """Save the last trial's gradient, since the search may come back to it."""


@dataclass(slots=True)
class SearchResult:
    best: Trial  # of length 0 if no trial lowered the loss enough
    trials: list[Trial]
    next_length: float  # what would have been tried next


def search(
    line: Line,
    loss: float,
    slope: float,
    length: float,
    budget: int,
    least_width: float,
    noise: float | None = None,
    weak_wolfe: bool = False,
) -> SearchResult:
    """Look for a step that meets the strong Wolfe conditions, or else the lowest one.

    Args:
        line: The function of the step length.
        loss: Its value at 0.
        slope: Its derivative at 0, which is negative.
        length: The first trial.
        budget: The most trials, at least 1.
        least_width: The width at which a bracket is given up.
        noise: A decrease this small may be rounding, and is judged by the slopes instead, as in
            the approximate Wolfe conditions of Hager and Zhang (2005).
            With None, the trials are those of torch.optim.LBFGS.
        weak_wolfe: Ask only for the weak conditions, as when bounds make the slope jump.
    """
    # `low` is the best trial so far. Once there is a `high`, a good step lies between the two.
    low = Trial(0.0, loss, 0.0, slope)
    high: Trial | None = None
    trials: list[Trial] = []
    was_near_end = False
    while True:
        trial = evaluated_trial(line, length, loss, slope, noise)
        trials.append(trial)
        may_be_noise = (
            noise is not None and 0 < trial.increase <= noise and trial.slope < CURVATURE * slope
        )
        if may_be_noise and high is None and len(trials) < budget:
            # Still downhill, so this increase may be rounding: look further before turning back.
            length *= _MOST_GROWTH
            continue
        previous = low
        too_long = trial.increase > SUFFICIENT_DECREASE * length * slope
        if too_long or (trial.increase >= low.increase and (high is not None or len(trials) > 2)):
            high = trial
        elif trial.slope >= CURVATURE * slope and (weak_wolfe or trial.slope <= -CURVATURE * slope):
            return SearchResult(trial, trials, length)
        else:
            if trial.slope * (1.0 if high is None else high.length - low.length) >= 0:
                high = low
            low = trial

        if high is None:
            least = length + 0.01 * (length - previous.length)
            length = _cubic_minimum(previous, trial, least, length * _MOST_GROWTH)
            if noise is not None:
                length = _extrapolated(previous, trial, length)
            finished = not math.isfinite(length)
        else:
            length = _interpolated(low, high, trials, noise is not None)
            if high.increase < math.inf:
                length, was_near_end = _away_from_ends(length, low, high, was_near_end)
            width = abs(high.length - low.length)
            finished = width < least_width or length in (low.length, high.length)
            if noise is not None and len(trials) > _MOST_NOISY_TRIALS:
                finished = finished or -slope * width <= noise
        if finished or len(trials) >= budget:
            return SearchResult(low, trials, length)
        if low is trial:
            line.save_trial()


def evaluated_trial(
    line: Line, length: float, start: float, slope: float, noise: float | None
) -> Trial:
    """The trial at `length`, on a line that begins with the loss `start` and this slope."""
    loss, end_slope = line.evaluate_trial(length)
    if not (math.isfinite(loss) and math.isfinite(end_slope)):
        return Trial(length, loss, math.inf, math.nan)
    increase = loss - start
    if noise is not None and -noise <= increase <= 0:
        by_trapezoid = length * (slope + end_slope) / 2
        # A loss that has cancelled to exactly 0 says nothing of its own rounding.
        if abs(by_trapezoid) <= noise or (loss == start == 0 and end_slope >= CURVATURE * slope):
            increase = by_trapezoid
    return Trial(length, loss, increase, end_slope)


def _extrapolated(previous: Trial, trial: Trial, cubic: float) -> float:
    """Where the loss is nearly straight or concave, a cubic says little, so go further."""
    if trial.slope <= previous.slope or cubic < 2 * trial.length:
        return trial.length * (_MOST_GROWTH if trial.slope <= previous.slope else 4)
    return cubic


def _interpolated(low: Trial, high: Trial, trials: list[Trial], guarded: bool) -> float:
    span = high.length - low.length
    if high.increase == math.inf:
        # Halve at first, then back off ever faster: the step may be too long by many powers of 10.
        failures = sum(trial.increase == math.inf for trial in trials) if low.length == 0 else 1
        return low.length + span * 0.5 ** min(2 ** (failures - 1), 16)
    cubic = _cubic_minimum(low, high, min(low.length, high.length), max(low.length, high.length))
    excess = high.increase - low.increase - low.slope * span
    if guarded and high.increase > low.increase and excess > 0:
        # Where the loss climbs faster than a cubic can, a parabola comes back further (Moré and
        # Thuente, 1994).
        parabola = low.length - low.slope * span / (2 * excess) * span
        if abs(parabola - low.length) < abs(cubic - low.length):
            return (cubic + parabola) / 2
    return cubic


def _cubic_minimum(first: Trial, second: Trial, least: float, most: float) -> float:
    """The minimum in [least, most] of the cubic through two trials, or else the middle.

    This is equation 3.59 of Nocedal and Wright.
    """
    if first.length > second.length:
        first, second = second, first
    span = second.length - first.length
    if span > 0:
        d1 = first.slope + second.slope - 3 * (second.increase - first.increase) / span
        # Scaled, so that the squares neither overflow nor vanish.
        unit = max(abs(d1), abs(first.slope), abs(second.slope)) or 1.0
        d1, left, right = d1 / unit, first.slope / unit, second.slope / unit
        if (square := d1 * d1 - left * right) >= 0:
            d2 = math.sqrt(square)
            if divisor := right - left + 2 * d2:
                return min(max(second.length - span * (right + d2 - d1) / divisor, least), most)
    return (least + most) / 2


def _away_from_ends(
    length: float, low: Trial, high: Trial, was_near_end: bool
) -> tuple[float, bool]:
    """The length to try, moved inwards if need be, and whether it is still near an end."""
    least, most = sorted((low.length, high.length))
    margin = _MARGIN * (most - least)
    if min(most - length, length - least) >= margin:
        return length, False
    if least < length < most and not was_near_end:
        return length, True
    return (most - margin if most - length < length - least else least + margin), False

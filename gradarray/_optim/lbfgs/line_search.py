"""A line search for the Wolfe conditions: bracket a step, then narrow the bracket.

It is algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization (2006), with cubic
interpolation. It sees only numbers; a `Line` does the moving and evaluating.
"""

import math
from dataclasses import dataclass
from typing import Protocol

SUFFICIENT_DECREASE = 1e-4
CURVATURE = 0.9

_MOST_GROWTH = 10.0
# The share of the bracket, at either end, that two trials in a row may not fall in.
_MARGIN = 0.1
# Where rounding hides the loss's change, more trials than this only chase noise.
_BLURRED_TRIALS = 2


@dataclass(slots=True)
class Trial:
    length: float
    loss: float
    rise: float  # above the start; infinite if the loss or gradient is not finite
    slope: float


class Line(Protocol):
    def probe(self, length: float) -> tuple[float, float]:
        """The loss and slope at a step length."""

    def keep(self) -> None:
        """Save the last probe's gradient, since the search may come back to it."""


@dataclass(slots=True)
class Outcome:
    best: Trial  # of length 0 if no trial lowered the loss enough
    trials: list[Trial]
    next_length: float  # what would have been tried next


def search(
    line: Line,
    loss: float,
    slope: float,
    length: float,
    budget: int,
    narrowest: float,
    blur: float | None = None,
    kinked: bool = False,
) -> Outcome:
    """Look for a step that meets the strong Wolfe conditions, or else the lowest one.

    Args:
        line: The function of the step length.
        loss: Its value at 0.
        slope: Its derivative at 0, which is negative.
        length: The first trial.
        budget: The most trials, at least 1.
        narrowest: The width at which a bracket is given up.
        blur: Falls in the loss this small may be rounding, and are judged by the slopes instead.
            With None, the trials are those of torch.optim.LBFGS.
        kinked: Whether the slope may jump, so that only the weak Wolfe conditions can be met.
    """
    low = Trial(0.0, loss, 0.0, slope)
    high: Trial | None = None
    trials: list[Trial] = []
    was_near_end = False
    while True:
        trial = _measure(line, length, loss, slope, blur)
        trials.append(trial)
        doubtful = blur is not None and 0 < trial.rise <= blur and trial.slope < CURVATURE * slope
        if doubtful and high is None and len(trials) < budget:
            # Still downhill, so this rise may be rounding: look further before turning back.
            length *= _MOST_GROWTH
            continue
        previous = low
        too_long = trial.rise > SUFFICIENT_DECREASE * length * slope
        if too_long or (trial.rise >= low.rise and (high is not None or len(trials) > 2)):
            high = trial
        elif trial.slope >= CURVATURE * slope and (kinked or trial.slope <= -CURVATURE * slope):
            return Outcome(trial, trials, length)
        else:
            if trial.slope * (1.0 if high is None else high.length - low.length) >= 0:
                high = low
            low = trial

        if high is None:
            least = length + 0.01 * (length - previous.length)
            length = _cubic_minimum(previous, trial, least, length * _MOST_GROWTH)
            if blur is not None:
                length = _extrapolated(previous, trial, length)
            finished = not math.isfinite(length)
        else:
            length = _interpolated(low, high, trials, blur is not None)
            if high.rise < math.inf:
                length, was_near_end = _away_from_ends(length, low, high, was_near_end)
            width = abs(high.length - low.length)
            finished = width < narrowest or length in (low.length, high.length)
            if blur is not None and len(trials) > _BLURRED_TRIALS:
                finished = finished or -slope * width <= blur
        if finished or len(trials) >= budget:
            return Outcome(low, trials, length)
        if low is trial:
            line.keep()


def _measure(line: Line, length: float, start: float, slope: float, blur: float | None) -> Trial:
    loss, end_slope = line.probe(length)
    if not (math.isfinite(loss) and math.isfinite(end_slope)):
        return Trial(length, loss, math.inf, math.nan)
    rise = loss - start
    if blur is not None and -blur <= rise <= 0:
        by_slopes = length * (slope + end_slope) / 2
        # A loss that has cancelled to exactly 0 says nothing of its own rounding.
        if abs(by_slopes) <= blur or (loss == start == 0 and end_slope >= CURVATURE * slope):
            rise = by_slopes
    return Trial(length, loss, rise, end_slope)


def _extrapolated(previous: Trial, trial: Trial, cubic: float) -> float:
    """A cubic through a stretch that is nearly straight, or concave, says little: stride on."""
    if trial.slope <= previous.slope or cubic < 2 * trial.length:
        return trial.length * (_MOST_GROWTH if trial.slope <= previous.slope else 4)
    return cubic


def _interpolated(low: Trial, high: Trial, trials: list[Trial], wary: bool) -> float:
    span = high.length - low.length
    if high.rise == math.inf:
        # Halve at first, then back off ever faster: the step may be too long by many powers of 10.
        failures = sum(trial.rise == math.inf for trial in trials) if low.length == 0 else 1
        return low.length + span * 0.5 ** min(2 ** (failures - 1), 16)
    cubic = _cubic_minimum(low, high, min(low.length, high.length), max(low.length, high.length))
    excess = high.rise - low.rise - low.slope * span
    if wary and high.rise > low.rise and excess > 0:
        # Where the loss climbs faster than a cubic can, a parabola comes back further (Moré and
        # Thuente, 1994).
        parabola = low.length - low.slope * span / (2 * excess) * span
        if abs(parabola - low.length) < abs(cubic - low.length):
            return (cubic + parabola) / 2
    return cubic


def _cubic_minimum(first: Trial, second: Trial, least: float, most: float) -> float:
    """The minimum in [least, most] of the cubic through two trials, or else the middle."""
    if first.length > second.length:
        first, second = second, first
    span = second.length - first.length
    if span > 0:
        bend = first.slope + second.slope - 3 * (second.rise - first.rise) / span
        # Scaled, so that the squares neither overflow nor vanish.
        unit = max(abs(bend), abs(first.slope), abs(second.slope)) or 1.0
        bend, left, right = bend / unit, first.slope / unit, second.slope / unit
        if (square := bend * bend - left * right) >= 0:
            root = math.sqrt(square)
            if divisor := right - left + 2 * root:
                return min(max(second.length - span * (right + root - bend) / divisor, least), most)
    return (least + most) / 2


def _away_from_ends(
    length: float, low: Trial, high: Trial, was_near_end: bool
) -> tuple[float, bool]:
    least, most = sorted((low.length, high.length))
    margin = _MARGIN * (most - least)
    if min(most - length, length - least) >= margin:
        return length, False
    if least < length < most and not was_near_end:
        return length, True
    return (most - margin if most - length < length - least else least + margin), False

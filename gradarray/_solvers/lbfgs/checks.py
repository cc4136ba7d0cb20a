"""Checks that a point where `Descent` can get no further is a minimum.

It may be a saddle, from which the run then goes on. The variables may be diverging along an
asymptote. Or the problem may be so ill-conditioned, or kinked, that every gradient step overshoots
in the direction of high curvature: no step is then taken, and L-BFGS learns no curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._arrays import Array
from ..._backends.portable.lbfgs import weighted
from .. import result as stops
from ..result import Stop
from ..second_order import MOST_VARIABLES
from .curvature import curvatures_of
from .descent import Descent, Observer
from .iterate import Iterate
from .scaling import curvature_diagonal, relative_diagonal
from .valleys import lower_point

# Variables count as large above this share of the largest.
_LARGE_SHARE = 0.01
_MOST_DIRECTIONS = 4
# The first trial along a direction moves x by at most this share of its norm.
_FIRST_TRIAL = 0.01
_TRIAL_GROWTH = 100.0
# The longest trial is one that the slope says would gain this many times the least that counts.
_OVERSHOOT = 4.0
_ROUNDING_MARGIN = 16.0
# A direction is flat if another has this many times its curvature.
_CONDITION_NUMBER = 1e6
# A second descent starts this share of the norm of x along a flat direction.
_FLAT_STEP = 0.1


class _Findings(NamedTuple):
    has_lower_point: bool
    least_decrease: float  # the smallest that cannot be rounding
    flat_point: Array | None  # some way downhill along a flat direction, if one was found


def run_checked(descent: Descent) -> Stop:
    while (stop := _checked(descent, descent.run())) is stops.RUNNING:
        descent.iterations += 1
    return stop


def _checked(descent: Descent, stop: Stop) -> Stop:
    """The reason that the descent gave, unless a check shows that its point is no minimum.

    The point is moved only off a saddle, and the result is then `RUNNING`.
    """
    if stop not in (stops.AT_PRECISION, stops.STATIONARY):
        return stop
    if failure := _check_divergence(descent):
        return failure
    if stop is stops.STATIONARY and not descent.has_flat_direction:
        return stop
    return _check_descent(descent) or stop


def _check_divergence(descent: Descent) -> Stop | None:
    """Double the large variables and descend again. Only a true minimum draws them back."""
    it, xp, trajectory = descent.iterate, descent.iterate.vectors.xp, descent.trajectory
    x_norm = it.norm(it.x)
    if not trajectory.may_diverge(x_norm):
        return None
    with np.errstate(all="ignore"):
        start = xp.where(xp.abs(it.x) > _LARGE_SHARE * x_norm, 2 * it.x, it.x)
    stop, loss = _descend_from(
        descent, start, lambda _: stops.CALLBACK if it.norm(it.x) < 1.1 * x_norm else None
    )
    if stop is stops.OUT_OF_EVALUATIONS:
        return stop
    # Far out, rounding may end that descent early. The gradient at x is then far from 0 too.
    is_stationary = trajectory.is_level_with(it.loss + descent.sensitivity)
    if stop is stops.CALLBACK or (is_stationary and not trajectory.is_level_with(loss)):
        return None
    return stops.DIVERGING


def _check_descent(descent: Descent) -> Stop | None:
    """Search by conjugate gradients under two scalings, and further if they show a valley."""
    it, flat = descent.iterate, None
    # Near a minimum of 0 there is always a point that is lower by a fair share.
    if abs(it.loss) <= max(it.eps**1.5 * descent.first_loss, float(descent.finfo.tiny)):
        return None
    it.restart()
    curvatures: list[float] = []
    for scaling in (curvature_diagonal, relative_diagonal):
        if not it.is_out_of_evaluations and (diagonal := scaling(it)) is not None:
            found = _conjugate_gradients(it, diagonal, descent.negligible_decrease(), curvatures)
            if found.has_lower_point:
                return stops.ILL_CONDITIONED
            flat = flat if found.flat_point is None else found
    is_even = bool(curvatures) and min(curvatures) > it.eps ** (1 / 3) * max(curvatures)
    in_doubt = (descent.has_flat_direction or not is_even) and it.packing.size <= MOST_VARIABLES
    if in_doubt and (lower := lower_point(it, descent.negligible_decrease())):
        return _leave_saddle(descent, lower.x) if lower.is_off_saddle else stops.ILL_CONDITIONED
    if flat is None:
        return None
    # Where the flat direction bends, no straight step along it is downhill for long.
    target = it.loss - flat.least_decrease
    stop, _ = _descend_from(
        descent, flat.flat_point, lambda _: stops.CALLBACK if it.loss < target else None
    )
    return stops.ILL_CONDITIONED if stop is stops.CALLBACK else None


def _leave_saddle(descent: Descent, point: Array) -> Stop:
    if descent.iterations >= descent.limits.max_iter:
        return stops.OUT_OF_ITERATIONS
    if descent.iterate.is_out_of_evaluations:
        return stops.OUT_OF_EVALUATIONS
    descent.iterate.x = point
    return stops.RUNNING


def _descend_from(descent: Descent, start: Array, observe: Observer) -> tuple[Stop, float]:
    """Why a descent from another point ends, and at what loss."""
    it = descent.iterate
    if it.is_out_of_evaluations:
        return stops.OUT_OF_EVALUATIONS, math.inf
    saved = it.x, it.gradient, it.raw_gradient, it.loss
    it.x, it.gradient = start, None
    limits = descent.limits._replace(tol=0.0, gtol=None, max_iter=descent.limits.max_eval)
    try:
        return Descent(it, limits, observe).run(), it.loss
    except (ArithmeticError, ValueError, RuntimeError):
        # As from a Cholesky factorisation. A point that only a check visits must do no harm.
        return stops.NON_FINITE_STEP, math.inf
    finally:
        it.x, it.gradient, it.raw_gradient, it.loss = saved


def _conjugate_gradients(
    it: Iterate, diagonal: Array, least_decrease: float, curvatures: list[float]
) -> _Findings:
    """Look for a lower point along the first few conjugate directions at x.

    This is the inner loop of a truncated Newton method (Nocedal and Wright, algorithm 7.1), with
    `diagonal` as the preconditioner. The gradient's change over a trial step stands in for the
    product of the Hessian and the direction. With few variables, each adds to `curvatures`.
    """
    dot, preconditioner = it.vectors.dot, weighted(diagonal, it.free)
    residual, flat_point, largest_curvature = it.gradient, None, 0.0
    with np.errstate(all="ignore"):
        x_norm = it.norm(it.x / it.vectors.xp.sqrt(diagonal))
        direction = -preconditioner * residual
    for _ in range(min(it.packing.size, _MOST_DIRECTIONS)):
        direction_norm = it.norm(direction)
        if not (0 < direction_norm < math.inf and x_norm > 0):
            break
        with np.errstate(all="ignore"):
            direction = direction / direction_norm
            # Of unit length under the scaling, so that small variables make small moves.
            it.direction = direction = direction / math.sqrt(dot(direction, direction / diagonal))
        length, decrease = _try_direction(it, x_norm, least_decrease)
        if decrease > least_decrease:
            return _Findings(True, least_decrease, None)
        if math.isnan(decrease):
            break
        with np.errstate(all="ignore"):
            change = it.trial_gradient - it.gradient
            slope_change = dot(direction, change)
            if it.packing.size <= MOST_VARIABLES:
                step = it.vectors.move(it.x, direction, length, it.box) - it.x
                curvatures += curvatures_of(it, step, change)
            if not 0 < slope_change < math.inf:
                break
            curvature = slope_change / length
            largest_curvature = max(largest_curvature, curvature)
            if curvature * _CONDITION_NUMBER < largest_curvature:
                flat_point = it.x + _FLAT_STEP * x_norm * direction
            # Rounding x alone can move the loss by about this much.
            rounding_error = curvature * (it.eps * x_norm) * (it.eps * x_norm)
            least_decrease = max(least_decrease, _ROUNDING_MARGIN * rounding_error)
            residual = residual - dot(residual, direction) / slope_change * change
            downhill = -preconditioner * residual
            direction = downhill - dot(downhill, change) / slope_change * direction
    return _Findings(False, least_decrease, flat_point)


def _try_direction(it: Iterate, x_norm: float, least_decrease: float) -> tuple[float, float]:
    """Make ever longer trials, until one gains `least_decrease` or shows that none will.

    Returns the last length and the decrease that both the loss and the slopes show there, or NaN
    if the direction cannot be tried.
    """
    slope = it.vectors.dot(it.gradient, it.direction)
    if not -math.inf < slope < 0:
        return 0.0, math.nan
    # Over a step shorter than the second term, the gradient's change would be rounding.
    longest = max(_OVERSHOOT * least_decrease / -slope, it.eps ** (2 / 3) * x_norm)
    length = min(longest, _FIRST_TRIAL * x_norm)
    while True:
        loss, end_slope = it.evaluate_trial(length)
        if not (math.isfinite(loss) and math.isfinite(end_slope)):
            return length, math.nan
        decrease = min(it.loss - loss, -length * (slope + end_slope) / 2)
        # At this rate of change, the slope reaches 0 before the longest step.
        turns_uphill = (end_slope - slope) * longest > -slope * length
        if decrease > least_decrease or length >= longest or turns_uphill:
            return length, decrease
        length = min(longest, length * _TRIAL_GROWTH)

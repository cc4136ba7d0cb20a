"""One iteration of Levenberg-Marquardt: a step, a trial, and the tests for stopping.

Nothing here branches on a value. So it is one recording under `jit`, and serves a batch, whose
problems lie along a last axis of every array.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._arrays import Array, library_of
from ..._backends.portable.lbfgs import Box
from ..._containers.tree import Tree
from ..bounds import clipped
from ..states import status_of

# Taking the start counts as a perfect step, which makes this 1e-3.
FIRST_DAMPING = 1e-2
# A trial is taken if the cost falls by this share of what the model predicts.
_LEAST_RATIO = 1e-4
_ROUNDING_MARGIN = 4.0
# A step may not shrink a variable's influence by more than this. It would be a leap onto a plateau,
# from which no gradient leads back.
_MOST_SHRINKAGE = 1e-2
_FASTEST_EASING = 0.1
# The share of its extent by which a variable may still be from where the model would take it.
_SETTLED = 3e-4
# Curvature that less damping than this makes up for does not alter the scales.
_SLIGHT_DAMPING = 0.03


class Point(NamedTuple):
    """The linear model at a trial."""

    norm: Array  # the root of twice the cost
    offset: Array  # how much of it a Gauss-Newton step would remove
    rank: Array  # counting each variable that a bound holds
    lengths: Array  # of the Jacobian's columns
    model: Any  # a `Factored` or a `Products`
    for_errors: Any  # the model from which the covariance comes, if that is another
    eps: float


class State(NamedTuple):
    """Where a problem stands. Until its start has been evaluated, `norm` is infinite."""

    status: Array
    iterations: Array
    evaluations: Array
    norm: Array
    first_norm: Array
    offset: Array
    noise: Array  # how far rounding may move the residuals
    damping: Array
    growth: Array  # the damping's next factor; above 2 if a trial has failed since the last gain
    rank: Array
    best_rank: Array
    failure: Array  # not finite if the last trial that clearly failed was not
    x: Array
    extent: Array  # each variable's largest magnitude so far
    lengths: Array
    scale: Array  # at least each column's greatest length so far (Moré 1978)
    margin: Array  # how far to keep from bounds on which a slope is not finite
    model: Any
    for_errors: Any


Evaluate = Callable[[Array, Box | None], tuple[Tree, Point]]


def advance(state: State, evaluate: Evaluate, box: Box | None, tol: float) -> tuple[State, Tree]:
    """The next state, and the residuals at the trial."""
    xp, norm = library_of(state.x).xp, state.norm
    inner = box and _inside(xp, box, state.margin)
    trial = _trial(xp, state, inner)
    values, point = evaluate(trial, inner)
    eps, is_first = point.eps, norm == math.inf

    # The changes in the cost are shares of it.
    actual = 1 - (point.norm / norm) ** 2
    predicted = state.model.decrease(trial - state.x, norm)
    rounding = state.noise / norm + _ROUNDING_MARGIN * eps
    checksum = point.norm + xp.sum(point.lengths, axis=0)
    shrinks = xp.any(point.lengths < _MOST_SHRINKAGE * state.lengths, axis=0)
    if inner:
        # On a bound, as where an amplitude is 0, it is natural that others lose their influence.
        arrives = ((trial <= inner.lower) | (trial >= inner.upper)) & (trial != state.x)
        shrinks = shrinks & ~xp.any(arrives, axis=0)
    is_usable = xp.isfinite(checksum) & (~shrinks | (point.norm == 0))
    gains = is_usable & (actual > xp.maximum(_LEAST_RATIO * predicted, rounding))
    # Where rounding hides the gain from the cost, the offset still shows it.
    is_hidden = xp.abs(predicted) <= rounding
    creeps = is_usable & (actual >= -rounding) & (point.offset < 0.9 * state.offset)
    accepted = gains | creeps

    # The rule of Nielsen (1999). A step too short to show anything needs less damping, not more.
    least = float(xp.finfo(norm.dtype).smallest_normal) / eps
    # Less damping than this is lost in the rounding of the shortest column.
    shares = xp.where(state.lengths > 0, state.lengths / state.scale, 1.0)
    is_damped = state.damping > (eps * xp.min(shares, axis=0)) ** 2 + least
    is_timid = is_hidden & (state.growth <= 2) & is_damped & ~is_first
    fit = 2 * actual / xp.abs(predicted) - 1
    eased = xp.where(gains, 1 - fit * fit * fit, xp.astype(~is_hidden, norm.dtype))
    eased = xp.where(eased > _FASTEST_EASING, eased, _FASTEST_EASING)
    fails = ~(accepted | is_timid)
    damping = state.damping * xp.where(fails, state.growth, eased)
    damping = xp.where(damping > least, damping, least)
    growth = xp.where(gains, 2.0, xp.where(fails, 2 * state.growth, state.growth))
    is_stuck, margin = fails & (is_hidden | (damping * least > 1)), state.margin
    if inner:
        margin = _wider_margin(xp, state, trial, point, inner)
        is_stuck = is_stuck & xp.all(margin == state.margin, axis=0)

    def newer(new: Array, old: Array) -> Array:
        return xp.where(accepted, new, old)

    x, lengths = newer(trial, state.x), newer(point.lengths, state.lengths)
    size = xp.abs(x)
    extent, rank = xp.maximum(state.extent, size), newer(point.rank, state.rank)
    best_rank = xp.maximum(state.best_rank, rank)
    norm, offset = newer(point.norm, norm), newer(point.offset, state.offset)
    noise = xp.sum(lengths * size, axis=0) * eps
    is_stationary = accepted & (offset <= math.sqrt(tol + eps) * norm + noise)
    # If poorly determined variables would still move, so small an offset may be that of a saddle.
    is_settled = point.model.is_within((_SETTLED + math.sqrt(tol)) * extent)
    is_stationary = is_stationary & (is_settled | (offset <= eps**0.75 * norm + noise))
    # At a multiple root in the origin, the residuals and their rounding would shrink for ever.
    first_norm = xp.where(is_first, norm, state.first_norm)
    is_stuck = is_stuck | (norm < eps**2 * xp.minimum(first_norm, xp.sum(lengths * extent, axis=0)))
    # Where the rank has fallen, a variable may have gone where nothing depends on it.
    # And one on which nothing has depended yet may be on a saddle, as in a * b at 0.
    scale = xp.maximum(state.scale, lengths)
    scale = xp.where(gains & ~is_first, _stiffer(xp, state, point, trial - state.x, scale), scale)
    has_effect = (scale > 0) | (box.lower == box.upper) if box else scale > 0
    has_converged = is_stationary & (rank >= best_rank) & xp.all(has_effect, axis=0)
    state = State(
        status_of(is_stationary | is_stuck, has_converged, norm),
        newer(state.iterations + 1, state.iterations),
        state.evaluations + 1,
        norm,
        first_norm,
        offset,
        noise,
        damping,
        growth,
        rank,
        best_rank,
        xp.where(fails & ~is_hidden, checksum, state.failure),
        x,
        extent,
        lengths,
        scale,
        margin,
        point.model.or_else(accepted, state.model),
        point.for_errors and point.for_errors.or_else(accepted, state.for_errors),
    )
    return state, values


def _trial(xp: Any, state: State, box: Box | None) -> Array:
    x, scale = state.x, xp.where(state.scale > 0, state.scale, 1.0) * _uneven(state.x)
    trial = x + state.model.step(scale, state.damping, state.norm)
    if box:
        # Variables that would cross a bound stop on it, and the others make up for that.
        within = clipped(trial, box)
        pins = within != trial, within - x
        again = x + state.model.step(scale, state.damping, state.norm, pins)
        trial = xp.where(pins[0], within, again)
    return clipped(xp.where(xp.isfinite(trial), trial, x), box)


def _stiffer(xp: Any, state: State, point: Point, step: Array, scale: Array) -> Array:
    """Raise the scale of a variable in which the model lacks more curvature than the damping adds.

    Large residuals bend the cost in ways that J does not show. If one damping had to cover that for
    the variable with the shortest column, it would bring all others to a crawl.
    """
    norm = state.norm
    damping = xp.where(state.damping > _SLIGHT_DAMPING, state.damping, _SLIGHT_DAMPING)
    missing = point.model.gradient(None, norm) - state.model.gradient(step, norm)
    length = xp.sqrt(xp.sum((state.scale * step / norm) ** 2, axis=0))
    needed = xp.abs(missing) / (damping * length)
    return xp.where(needed > scale, xp.minimum(needed, 2 * scale), scale)


def _uneven(x: Array) -> Array:
    """Factors near 1. Without them, like terms with equal starts stay equal, up to a saddle."""
    library, size = library_of(x), x.shape[0]
    spread = size * math.sqrt(float(library.xp.finfo(x.dtype).eps))
    factors = library.xp.linspace(
        1, 1 + min(spread, 0.1), size, dtype=x.dtype, device=library.device(x)
    )
    return factors[:, None] if x.ndim > 1 else factors


def _inside(xp: Any, box: Box, margin: Array) -> Box:
    """A positive margin is at the lower bound, and a negative one at the upper."""
    lower = xp.minimum(box.lower + xp.where(margin > 0, margin, 0.0), box.upper)
    return Box(lower, xp.maximum(box.upper + xp.where(margin < 0, margin, 0.0), lower))


def _wider_margin(xp: Any, state: State, trial: Array, point: Point, box: Box) -> Array:
    """Move a bound inwards by a rounding error if the slope is not finite on it, as in sqrt(0)."""
    width = point.eps * xp.maximum(xp.abs(trial), xp.where(state.extent > 0, state.extent, 1.0))
    inwards = xp.where(trial <= box.lower, width, xp.where(trial >= box.upper, -width, 0.0))
    is_singular = xp.isfinite(point.norm) & ~xp.isfinite(point.lengths) & (state.margin == 0)
    return xp.where(is_singular, inwards, state.margin)

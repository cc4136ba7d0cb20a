"""One evaluation of projected BFGS with a backtracking line search.

Nothing here branches on a value. So it is one recording under `jit`, and serves a batch, whose
problems lie along the last axis of every array.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._arrays import Array, library_of
from ..._backends.portable.lbfgs import Box
from ..bounds import clipped, held_by
from ..states import first_states, status_of, unpacked

_ARMIJO, _CURVATURE = 1e-4, 0.9
# Where a step shows no upward curvature, the next is longer by this factor.
_GROWTH = 4.0


class State(NamedTuple):
    """Where a problem stands. Until a finite start has been evaluated, `iterations` is -1."""

    status: Array
    iterations: Array
    evaluations: Array
    loss: Array
    length: Array  # of the next trial, as a share of the quasi-Newton step
    updates: Array
    x: Array
    gradient: Array
    extent: Array  # each variable's largest magnitude so far
    inverse: Array  # the estimate of the inverse Hessian


def starting_at(x: Array) -> Array:
    return first_states([0, -1, 0, math.inf, 1, 0], x, (2 + x.shape[0]) * x.shape[0])


def state_of(array: Array, size: int) -> State:
    return State._make(unpacked(array, [()] * 6 + [(size,)] * 3 + [(size, size)]))


def advance(
    state: State,
    evaluate: Callable[[Array], tuple[Array, Array]],
    box: Box | None,
    eps: float,
    tol: float,
    gtol: float | None,
) -> State:
    """`evaluate` gives the loss and the gradient, whose precision is `eps`."""
    xp, x, is_first = library_of(state.x).xp, state.x, state.iterations < 0
    held = box and held_by(box, x, state.gradient) | (box.lower == box.upper)

    def free(vector: Array) -> Array:
        return vector if held is None else xp.where(held, 0.0, vector)

    trial = x - state.length * free(xp.sum(state.inverse * free(state.gradient), axis=1))
    trial = clipped(xp.where(xp.isfinite(trial), trial, x), box)
    loss, gradient = evaluate(trial)
    step, rise, size = trial - x, loss - state.loss, xp.abs(state.loss)
    slope, end_slope = (xp.sum(g * step, axis=0) for g in (state.gradient, gradient))
    is_finite = xp.isfinite(loss + end_slope)
    # Where rounding hides the decrease, the slopes still show it (Hager and Zhang 2005).
    is_level = (rise <= eps ** (2 / 3) * size) & (xp.abs(end_slope) < -_CURVATURE * slope)
    accepted = is_finite & (is_first | ((slope < 0) & (rise < _ARMIJO * slope)) | is_level)
    # The minimum of the parabola through what is known, within limits.
    shorter = -slope / (2 * (rise - slope))
    shorter = xp.where(shorter > 0.1, xp.where(shorter < 0.5, shorter, 0.5), 0.1)

    inverse, is_curved = _updated(xp, state, step, free(gradient - state.gradient))
    inverse = xp.where(is_first, _first_inverse(xp, trial, gradient), inverse)
    x, gradient = xp.where(accepted, trial, x), xp.where(accepted, gradient, state.gradient)
    extent = xp.maximum(state.extent, xp.abs(x))
    is_tiny = xp.all(xp.abs(step) <= eps * (xp.abs(x) + eps**0.5 * extent), axis=0)
    is_stuck = xp.where(is_first, ~accepted, is_tiny | (xp.abs(slope) <= (eps + tol) * size))
    has_converged = xp.zeros_like(accepted)
    if gtol is not None:
        projected = gradient if box is None else x - clipped(x - gradient, box)
        has_converged = accepted & (xp.max(xp.abs(projected), axis=0) <= gtol)
    return State(
        status_of(is_stuck | has_converged, has_converged, loss),
        xp.where(accepted, state.iterations + 1, state.iterations),
        state.evaluations + 1,
        xp.where(accepted | is_first, loss, state.loss),
        xp.where(accepted, 1.0, state.length * shorter),
        xp.where(accepted & is_curved, state.updates + 1, state.updates),
        x,
        gradient,
        extent,
        xp.where(accepted, inverse, state.inverse),
    )


def _first_inverse(xp: Any, x: Array, gradient: Array) -> Array:
    """A diagonal that moves no variable by more than its magnitude, or than 1 if that is 0."""
    sizes = xp.where(x == 0, 1.0, xp.abs(x))
    diagonal = sizes * (sizes / xp.max(xp.abs(gradient) * sizes, axis=0))
    return xp.eye(x.shape[0], dtype=x.dtype, device=library_of(x).device(x))[..., None] * diagonal


def _updated(xp: Any, state: State, step: Array, change: Array) -> tuple[Array, Array]:
    """The BFGS update (Nocedal and Wright, equation 6.17), and where it could be made."""
    curvature = xp.sum(step * change, axis=0)
    image = xp.sum(state.inverse * change, axis=1)
    ratio = xp.sum(image * change, axis=0) / curvature
    # BFGS is slow to correct an estimate that is too small, so that is scaled up (Al-Baali 1998).
    scale = xp.where((state.updates == 0) | (ratio < 1), 1 / ratio, 1.0)
    half = (step * ((1 + ratio * scale) / 2) - image * scale) / curvature
    inverse = state.inverse * scale + half * step[:, None, :] + step * half[:, None, :]
    is_curved = (curvature > 0) & (ratio > 0) & xp.isfinite(ratio)
    return xp.where(is_curved, inverse, state.inverse * _GROWTH), is_curved

"""Deciding what it means that a fit makes no more progress, or has a singular Jacobian."""

from collections.abc import Callable

import numpy as np

from ..._arrays import Array
from .. import result as stops
from ..lbfgs.descent import Limits
from ..problems import Problems
from ..result import Stop
from ..second_order import (
    MOST_VARIABLES,
    are_minima,
    evaluations_to_check,
    host_bounds,
    on_host,
    short_step,
)
from .factors import rank_tolerance
from .iteration import State

# Variables without effect are moved by these multiples of their values: a little, and then far.
_MOVES = (1e-4, -1.0, 1e3, -1e3)


@np.errstate(all="ignore")
def verdicts(
    problems: Problems,
    state: State,
    gradient_of: Callable[[np.ndarray], Callable[[Array], Array]],
    eps: float,
    limits: Limits,
) -> tuple[list[Stop], np.ndarray]:
    """The stop of each problem that is stuck, and the evaluations that it took to decide.

    `state` is on the host, with a last axis of problems. `gradient_of` takes positions along it.
    """
    norm, noise, size = state.norm.astype(float), state.noise.astype(float), len(state.x)
    can_check = size <= MOST_VARIABLES
    share = max(eps ** (2 / 3), limits.tol)
    # Cancellation in the residuals can hide more than that share of the cost.
    negligible = share * norm**2 + 16 * noise * norm
    lost_rank = state.rank < np.maximum(state.best_rank, 1)
    allowed = share**0.5 * norm if can_check else np.sqrt(negligible)
    is_minimum = (state.offset <= allowed) & ~lost_rank
    if can_check:
        # Where a variable is poorly determined, a long way may remain though the offset is small.
        scale = np.where(state.scale > 0, state.scale, 1)
        least = np.full_like(state.norm, np.finfo(scale.dtype).smallest_normal / eps)
        step = state.model.step(scale, least, state.norm)
        is_minimum &= np.all(np.abs(step) <= short_step(eps, limits.tol) * state.extent, axis=0)
        # The model cannot tell a minimum from a saddle, so Newton's method decides wherever it can.
        is_minimum &= _is_ill_conditioned(state, eps)
    is_zero = _is_zero(state, eps)

    lower, upper = host_bounds(problems)
    unused = (state.scale == 0) & (lower != upper)
    has_unused, (is_saddle, is_unfitted) = unused.any(axis=0), np.zeros((2, len(norm)), bool)
    in_doubt = np.isfinite(norm) & (~is_minimum | has_unused) & ~is_zero & can_check
    cost = evaluations_to_check(size) + (1 + len(_MOVES)) * has_unused
    is_out = in_doubt & (state.evaluations + cost > limits.max_eval)
    checked = in_doubt & ~is_out
    if len(rows := np.flatnonzero(checked)):
        x, extent, least = state.x[:, rows], state.extent[:, rows], negligible[rows] / 2
        confirmed, is_saddle[rows] = are_minima(
            problems, gradient_of(rows), x, extent, unused[:, rows], least, eps, limits.tol
        )
        is_minimum[rows] |= confirmed
    if len(rows := np.flatnonzero(checked & has_unused)):
        is_unfitted[rows] = _matter_elsewhere(
            problems, gradient_of(rows), state.x[:, rows], unused[:, rows]
        )
    cases = [
        (~np.isfinite(norm), stops.NON_FINITE_FIT),
        (is_zero, stops.NO_RESIDUALS),
        (is_out, stops.OUT_OF_EVALUATIONS),
        (is_saddle, stops.SADDLE),
        (is_unfitted, stops.NO_EFFECT),
        (is_minimum, stops.WITHIN_TOL if limits.tol > eps else stops.AT_PRECISION),
        (lost_rank, stops.PLATEAU),
        (~np.isfinite(state.failure), stops.NON_FINITE_STEP),
        (np.ones_like(is_zero), stops.NO_DESCENT),
    ]
    first = np.argmax([holds for holds, _ in cases], axis=0)
    return [cases[k][1] for k in first], cost * checked


@np.errstate(all="ignore")
def are_blurred(state: State, columns_of: Callable[[], np.ndarray], eps: float) -> np.ndarray:
    """Which fits have lost a direction to rounding, rather than to a variable too many.

    A redundant variable leaves a singular value at the level of rounding, far below the others.
    An input far from 0 gives a run of them, as 1, d, d², ..., each a direction in which the cost
    may fall. If one is too small to see, the one before it is below about the root of eps.
    Only the columns that take part in a lost direction are judged, since a fit may have both.
    """
    is_lost = (state.rank < np.sum(state.lengths > 0, axis=0)) & ~_is_zero(state, eps)
    if not is_lost.any():
        return is_lost
    is_free = np.any(state.model.columns[:-1] != 0, axis=1, keepdims=True)
    columns = np.where(is_free, columns_of()[:-1].astype(float), 0)
    columns /= np.abs(columns).max(axis=1, keepdims=True)
    columns /= np.linalg.norm(columns, axis=1, keepdims=True)
    # Rows of zeros make room for every singular value.
    columns = np.pad(
        np.where(np.isfinite(columns), columns, 0), [(0, 0), (0, len(columns)), (0, 0)]
    )
    # The rounding of one factorisation grows with the rows. In the basis that it finds, a second
    # has small errors in the small directions.
    basis = np.linalg.svd(np.linalg.qr(columns.T, mode="r")).Vh
    root = np.linalg.qr(columns.T @ basis.mT, mode="r") @ basis
    _, values, vectors = np.linalg.svd(root)
    # The decomposition has rounding errors of its own.
    rounding = 2 * eps + 16 * np.finfo(float).eps * values[:, :1]
    # A column takes part in a lost direction if its share there is more than rounding could add.
    is_null = values <= np.maximum(rounding, rank_tolerance(eps))
    shares = np.linalg.norm(vectors * is_null[:, :, None], axis=1)
    errors = np.linalg.norm(vectors * np.where(is_null, 0, rounding / values)[:, :, None], axis=1)
    values = np.linalg.svd(root * (shares > errors)[:, None, :], compute_uv=False)
    return is_lost & np.any((values > rounding) & (values < 4 * np.sqrt(rounding)), axis=1)


def _is_zero(state: State, eps: float) -> np.ndarray:
    """Nothing is lower than 0, however singular the Jacobian is there."""
    norm, noise = state.norm.astype(float), state.noise.astype(float)
    at_origin = np.all((np.abs(state.x) <= eps * state.extent) | (state.scale == 0), axis=0)
    is_zero = (norm <= eps**0.5 * state.first_norm) & (norm <= noise / eps ** (1 / 3))
    is_zero |= (norm <= eps * state.first_norm) & (at_origin | (norm == 0))
    # A robust loss may have underflowed.
    return is_zero & ((norm > 0) | (state.offset <= noise))


def _is_ill_conditioned(state: State, eps: float) -> np.ndarray:
    """Whether differences of the gradient would lose the least curvature in their errors."""
    columns = state.model.columns[:-1] / state.lengths[:, None]
    values = np.linalg.svd(np.where(np.isfinite(columns), columns, 0).T, compute_uv=False)
    return values[:, -1] ** 2 <= 10 * eps**0.5


def _matter_elsewhere(
    problems: Problems, gradient: Callable[[Array], Array], x: np.ndarray, unused: np.ndarray
) -> np.ndarray:
    """Whether variables have no effect near x but do further off, as a peak far from the data."""
    gradient_at, bounds = on_host(problems, gradient), host_bounds(problems)
    here = gradient_at(x)

    def has_effect(move: float) -> np.ndarray:
        moved = np.clip(x + move * np.where(x == 0, 1, x), *bounds)
        try:
            return np.any(gradient_at(np.where(unused, moved, x).astype(x.dtype)) != here, axis=0)
        except (ArithmeticError, ValueError, RuntimeError):
            # A point that only this check visits must do no harm.
            return np.ones(x.shape[1], bool)

    near, *far = map(has_effect, _MOVES)
    return ~near & np.any(far, axis=0)

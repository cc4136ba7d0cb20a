"""Deciding what it means that a fit makes no more progress."""

from collections.abc import Callable

import numpy as np

from ..._arrays import Array
from .. import result as stops
from ..lbfgs.descent import Limits
from ..problems import Problems
from ..result import Stop
from ..second_order import MOST_VARIABLES, are_minima, evaluations_to_check
from .iteration import State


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
    lost_rank = state.rank < state.best_rank
    allowed = share**0.5 * norm if can_check else np.sqrt(negligible)
    is_minimum = (state.offset <= allowed) & ~lost_rank
    # Nothing is lower than 0, however singular the Jacobian is there.
    at_origin = np.all((np.abs(state.x) <= eps * state.extent) | (state.scale == 0), axis=0)
    is_zero = (norm <= eps**0.5 * state.first_norm) & (norm <= noise / eps ** (1 / 3))
    is_zero |= (norm <= eps * state.first_norm) & (at_origin | (norm**2 == 0))

    in_doubt = np.isfinite(norm) & ~is_minimum & ~is_zero & can_check
    cost = evaluations_to_check(size)
    is_out = in_doubt & (state.evaluations + cost > limits.max_eval)
    checked = in_doubt & ~is_out
    if len(rows := np.flatnonzero(checked)):
        x, extent, unused = state.x[:, rows], state.extent[:, rows], state.scale[:, rows] == 0
        is_minimum[rows] = are_minima(
            problems, gradient_of(rows), x, extent, unused, negligible[rows] / 2, eps, limits.tol
        )
    cases = [
        (~np.isfinite(norm), stops.NON_FINITE_FIT),
        (is_zero, stops.NO_RESIDUALS),
        (is_minimum, stops.WITHIN_TOL if limits.tol > eps else stops.AT_PRECISION),
        (is_out, stops.OUT_OF_EVALUATIONS),
        (lost_rank, stops.PLATEAU),
        (~np.isfinite(state.failure), stops.NON_FINITE_STEP),
        (np.ones_like(is_zero), stops.NO_DESCENT),
    ]
    first = np.argmax([holds for holds, _ in cases], axis=0)
    return [cases[k][1] for k in first], cost * checked

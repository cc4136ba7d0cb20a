"""`minimize` with `in_axes`.

Small problems are run together by BFGS, and count as solved only where Newton's method confirms a
minimum. Every other problem gets the whole method of `minimize` by itself, from its own start.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import PRECISIONS, Array, dtype_name, find_library, library_of
from ..._autodiff import ops
from ..._autodiff.leaves import densely
from ..._autodiff.transforms import derived
from ..._backends.portable.lbfgs import Box
from ..._containers.gradients import leaves_of
from ..._containers.tree import Tree
from .. import result as stops
from ..batches import chunk_size, chunks, out_of_budget, run_batch
from ..lbfgs.descent import Limits
from ..objectives import checked_pair, solve, with_gradient
from ..packing import split_pair
from ..problems import Axes, Problems, over_problems, problems_last, uncompiled
from ..result import Result, Stop
from ..second_order import MOST_VARIABLES, are_minima, evaluations_to_check
from ..states import Status, packed
from ..variables import Variables
from .iteration import advance, starting_at, state_of


def minimize_batch(fun: Callable[..., Any], jac: Any, problems: Problems, limits: Limits) -> Result:
    library, packing, size = problems.library, problems.packing, problems.variables.size
    xp, total = library.xp, problems.size or 0
    found: list[Stop | None] = [None] * total
    nfev = np.zeros(total, int)
    has_pairs = any(leaf.is_complex for leaf in problems.variables.leaves)
    if 0 < size <= MOST_VARIABLES and not (jac and has_pairs):
        with np.errstate(all="ignore"), library.selecting(problems.starts):
            array, found, nfev = _together(fun, jac, problems, limits)
        state = state_of(array, size)
        nit = np.maximum(library.to_host(state.iterations), 0).astype(int)
        ends = xp.concat([state.loss[None, :], state.x, state.gradient])
    else:
        nit, ends = np.zeros(total, int), xp.reshape(packing.zeros(0), (1 + 2 * size, 0))

    objective, order, parts = with_gradient(fun, jac), np.arange(total), [ends]
    for row in [row for row, stop in enumerate(found) if stop is None]:
        budget = limits._replace(max_eval=limits.max_eval - int(nfev[row]))
        result = _alone(objective, jac, problems.one(row), budget)
        found[row], nit[row] = Stop(result.reason, result.message), result.nit
        nfev[row] += result.nfev
        order[row] = ends.shape[1] + len(parts) - 1
        loss = library.asarray([result.fun], packing.dtype, packing.device)
        x = {name: leaf for name, leaf in leaves_of(result.x).items() if name in packing.shapes}
        parts.append(xp.concat([loss, packing.gradient(x), packing.gradient(result.jac)])[:, None])
    ends = problems.columns_at(xp.concat(parts, axis=1), order)
    x = problems.tree(ends[1 : 1 + size, :])
    gradient = problems.tree(ends[1 + size :, :], lambda _: None)
    fields: list[Any] = [x, ends[0, :], gradient, nit, nfev, *map(list, zip(*found, strict=True))]
    return Result(*fields)


def _alone(objective: Callable[..., Any], jac: Any, one: Problems, limits: Limits) -> Result:
    packing, args = copy.copy(one.packing), one.data[1:]
    packing.params = packing.params._replaced(packing.unpack(one.starts) | one.data[0])
    return solve(objective, packing, one.box, limits, None, jac, args)


def _together(
    fun: Callable[..., Any], jac: Any, problems: Problems, limits: Limits
) -> tuple[Array, list[Stop | None], np.ndarray]:
    """The last states, the stops of the problems that are settled, and the evaluations."""
    library, variables, size = problems.library, problems.variables, problems.variables.size
    plain, first = uncompiled(fun), problems.one(0)
    pair = with_gradient(plain, jac)(first.tree(first.starts), *first.data[1:])
    loss, grads = checked_pair(pair, problems.packing, jac, is_start=True)
    problems.packing.gradient(grads)
    dtype = dtype_name(loss) if find_library(loss) else variables.dtype
    eps = max(PRECISIONS.get(dtype, 0.0), variables.precision)

    options = variables, problems.axes, jac
    # A function for the gradient would not be watched for changes, so it is not recorded.
    compiled = None if callable(jac) else derived(fun, _iteration, *options, eps)
    step = compiled or _iteration(fun, *options, eps)
    settings = problems.template, problems.box and tuple(problems.box), limits.tol, limits.gtol
    elements = problems.data_size() + size * size
    array = run_batch(
        problems,
        starting_at,
        lambda array, data: step(array, data, *settings),
        chunk_size(problems, elements, compiled is not None),
        compiled is not None,
        # Far more than a smooth problem of this size needs.
        limits._replace(max_eval=min(limits.max_eval, 200 + 50 * size)),
    )
    state = state_of(library.to_host(array), size)
    nfev, cost = state.evaluations.astype(int), evaluations_to_check(size)
    found: list[Stop | None] = [None] * len(nfev)

    def settle(rows: np.ndarray, stop: Stop) -> None:
        for row in rows.tolist():
            found[row] = stop

    is_stuck = (state.status == Status.STUCK) & (state.iterations >= 0)
    in_doubt = np.flatnonzero(is_stuck & (nfev + cost <= limits.max_eval))
    evaluate = _evaluator(plain, *options, problems.template)
    for rows in chunks(in_doubt, chunk_size(problems, elements, False)):
        data, x = problems.data_at(rows), state.x[:, rows]
        negligible = max(eps ** (2 / 3), limits.tol) * np.abs(state.loss[rows])
        are_solved, _ = are_minima(
            problems,
            lambda x, data=data: evaluate(x, data)[1],  # type: ignore[misc]
            x,
            state.extent[:, rows],
            np.zeros(x.shape, bool),
            negligible,
            eps,
            limits.tol,
        )
        settle(rows[are_solved], stops.WITHIN_TOL if limits.tol else stops.AT_PRECISION)
    nfev[in_doubt] += cost
    settle(np.flatnonzero(state.status == Status.CONVERGED), stops.WITHIN_GTOL)
    settle(np.flatnonzero(~np.isfinite(state.loss)), stops.NON_FINITE_START)
    is_out = (state.status == Status.RUNNING) & (state.iterations >= limits.max_iter)
    for row in np.flatnonzero(is_out | (nfev >= limits.max_eval)):
        found[row] = found[row] or out_of_budget(state.iterations[row], limits)
    return array, found, nfev


def _iteration(
    fun: Callable[..., Any], variables: Variables, axes: Axes, jac: Any, eps: float
) -> Callable[..., Array]:
    def step(array: Array, data: Any, template: Tree, box: Any, tol: float, gtol: Any) -> Array:
        evaluate = _evaluator(fun, variables, axes, jac, template)
        state = state_of(array, variables.size)
        return packed(
            advance(state, lambda x: evaluate(x, data), box and Box(*box), eps, tol, gtol)
        )

    return step


def _evaluator(
    fun: Callable[..., Any], variables: Variables, axes: Axes, jac: Any, template: Tree
) -> Callable[[Array, Any], tuple[Array, Array]]:
    """The losses and the gradients at the columns of `x`."""

    def of_one(x: Array, frozen: Any, *args: Any) -> tuple[Array, Array]:
        if not jac:
            objective = with_gradient(
                lambda x: fun(variables.tree(x, template, frozen), *args), None
            )
            return objective(x)
        pair = with_gradient(fun, jac)(variables.tree(ops.copy_of(x), template, frozen), *args)
        loss, grads = split_pair(pair, "with jac=True, fun")
        given = leaves_of(grads)
        parts = [
            ops.zeros_like(x[leaf.start : leaf.stop])
            if given.get(leaf.name) is None
            else ops.astype(ops.reshape(densely(given[leaf.name]), (-1,)), x.dtype)
            for leaf in variables.leaves
        ]
        return ops.reshape(loss, ()), ops.concat(parts)

    def evaluate(x: Array, data: Any) -> tuple[Array, Array]:
        loss, gradient = over_problems(of_one, axes)(x, *data)
        return library_of(x).xp.astype(loss, x.dtype, copy=False), problems_last(gradient, axes)

    return evaluate

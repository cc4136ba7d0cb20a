"""The loops of `least_squares`, for one problem and for a batch, and what they report."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._autodiff.transforms import derived
from ..._containers.tree import Tree
from .. import result as stops
from ..batches import chunk_size, chunks, joined, out_of_budget, run_batch
from ..lbfgs.descent import Limits
from ..problems import Problems, over_problems, uncompiled
from ..result import Stop, successes
from ..states import Status
from .covariance import Errors, errors_of
from .iteration import State
from .losses import GivenLoss
from .products import MOST_COLUMNS, MOST_ENTRIES, Operators
from .residuals import Residuals, count_of, precision_of
from .result import Fit
from .steps import IterationByProducts, count_models, iteration, starting_at, state_of
from .verdicts import are_blurred, verdicts

_NORM, _RANK, _X = map(State._fields.index, ("norm", "rank", "x"))


class Run:
    """One call of `least_squares`."""

    def __init__(
        self, problems: Problems, residuals: Residuals, limits: Limits, absolute_sigma: bool
    ) -> None:
        self.problems, self.residuals, self.limits = problems, residuals, limits
        self.absolute_sigma, self.size = absolute_sigma, problems.variables.size
        fun, method, box = residuals.fun, residuals.method, problems.box
        self.models = count_models(method, box)
        self.operators: Operators | None = None
        # Other functions of the caller's would not be watched for changes, so are not recorded.
        is_recordable = not (callable(method.jac) or isinstance(method.loss, GivenLoss))
        self.compiled = derived(fun, iteration, method) if is_recordable else None
        self.iteration = self.compiled or iteration(fun, method)
        self.settings = problems.template, box and tuple(box), residuals.f_scale
        self.converged = stops.WITHIN_TOL if limits.tol else stops.AT_PRECISION

    @property
    def plain(self) -> Residuals:
        """For the few calls outside the loop, where a recording would not pay."""
        return self.residuals._replace(fun=uncompiled(self.residuals.fun))

    def fit(self, callback: Callable[[Fit], object] | None) -> Fit:
        problems, size, count = self.problems, self.size, 0
        if problems.size is not None or (size > MOST_COLUMNS and not self.residuals.method.jac):
            first = problems.library.copy(problems.one(0).starts)
            count = count_of(self.plain.values(first, *problems.data_at(0)))
        is_large = size > MOST_COLUMNS and count * size > MOST_ENTRIES
        if problems.size is not None:
            return self._each() if is_large else self._batch(max(count, 2 * size) * (size + 1))
        if is_large:
            box, tol = problems.box, self.limits.tol
            self.operators, self.models = Operators(self.residuals, problems.data, tol), 0
            return self._one(IterationByProducts(self.operators, first, box, tol), (), callback)
        return self._one(self.iteration, (problems.data, *self.settings), callback)

    def _one(self, step: Callable[..., Any], arguments: Any, callback: Any) -> Fit:
        to_host, limits = self.problems.library.to_host, self.limits
        array, last, values = starting_at(self.problems.starts, self.models), -1.0, None
        while True:
            array, found = step(array, *arguments)
            status, nit, nfev, norm, *_, rank = to_host(array[: _RANK + 1]).tolist()
            if nit > last or values is None:
                last, values = nit, found
                try:
                    if callback is not None and nit > 0:
                        callback(self._fit(array, values, norm, nit, nfev, stops.RUNNING))
                except StopIteration:
                    return self._fit(array, values, norm, nit, nfev, stops.CALLBACK)
            if status or nit >= limits.max_iter or nfev >= limits.max_eval:
                break
        stop = self.converged if status else out_of_budget(nit, limits)
        if status == Status.STUCK:
            (stop,), (more,) = self._verdicts(array[:, None], np.zeros(1, int), values)
            nfev += more
        if self.models and rank < self.size and successes(stop.reason):
            (is_blurred,) = self._are_blurred(array[:, None], np.zeros(1, int), values)
            stop = stops.BLURRED if is_blurred else stop
        if self.size > 1 and getattr(values, "shape", None) == () and count_of(values) == 1:
            stop = stop._replace(message=f"{stop.message}; {stops.ONE_RESIDUAL}")
        return self._fit(array, values, norm, nit, nfev, stop)

    def _fit(self, array: Array, values: Tree, norm: float, nit: Any, nfev: Any, stop: Stop) -> Fit:
        x = self.problems.tree(array[_X : _X + self.size])
        cost = norm * norm / 2 if norm < math.inf else math.nan
        errors = self._errors(array, values, count_of(values))
        return Fit(x, cost, values, max(int(nit), 0), int(nfev), *stop, _find_errors=errors)

    def _batch(self, elements: int) -> Fit:
        problems, limits, is_compiled = self.problems, self.limits, self.compiled is not None
        library, xp, total = problems.library, problems.library.xp, problems.size or 0
        array = run_batch(
            problems,
            lambda starts: starting_at(starts, self.models),
            lambda array, data: self.iteration(array, data, *self.settings),
            chunk_size(problems, elements, is_compiled),
            is_compiled,
            limits,
        )
        x, norm = array[_X : _X + self.size, :], array[_NORM, :]
        width, values_of = chunk_size(problems, elements, False), self.plain.values
        mapped = over_problems(values_of, problems.axes)
        values = joined(
            xp.concat,
            [
                mapped(problems.columns_at(x, rows), *problems.data_at(rows))
                for rows in chunks(np.arange(total), width)
            ],
        )
        status, nit, nfev = library.to_host(array[:3, :]).astype(int)
        found = [self.converged] * total
        for row in np.flatnonzero(status == Status.RUNNING):
            found[row] = out_of_budget(nit[row], limits)
        for rows in chunks(np.flatnonzero(status == Status.STUCK), width):
            decided, more = self._verdicts(problems.columns_at(array, rows), rows, values)
            nfev[rows] += more
            for row, stop in zip(rows, decided, strict=True):
                found[row] = stop
        singular = np.flatnonzero(library.to_host(array[_RANK, :]) < self.size)
        for rows in chunks(singular[successes([found[row].reason for row in singular])], width):
            for row in rows[self._are_blurred(problems.columns_at(array, rows), rows, values)]:
                found[row] = stops.BLURRED
        return Fit(
            problems.tree(x),
            xp.where(norm < math.inf, norm * norm / 2, math.nan),
            values,
            np.maximum(nit, 0),
            nfev,
            [stop.reason for stop in found],
            [stop.message for stop in found],
            _find_errors=self._errors(array, values, count_of(values) // total),
        )

    def _each(self) -> Fit:
        """Problems so large that nothing is gained by taking them together."""
        problems, packing, stack = (
            self.problems,
            self.problems.packing,
            self.problems.library.xp.stack,
        )
        residuals = self.residuals._replace(method=self.residuals.method._replace(axes=None))
        fits = [
            Run(problems.one(row), residuals, self.limits, self.absolute_sigma).fit(None)
            for row in range(problems.size or 0)
        ]
        return Fit(
            joined(stack, [fit.x for fit in fits]),
            problems.library.asarray([fit.cost for fit in fits], packing.dtype, packing.device),
            joined(stack, [fit.fun for fit in fits]),
            np.array([fit.nit for fit in fits]),
            np.array([fit.nfev for fit in fits]),
            [fit.reason for fit in fits],
            [fit.message for fit in fits],
            _find_errors=lambda: joined(stack, [fit._errors for fit in fits]),
        )

    def _verdicts(self, array: Array, rows: np.ndarray, values: Tree) -> tuple[list[Stop], Any]:
        problems, plain = self.problems, self.plain

        def gradient_of(places: np.ndarray) -> Callable[[Array], Array]:
            data = problems.data_at(rows[places])
            return lambda x: plain.gradient(x, data)

        state = state_of(problems.library.to_host(array), self.size, self.models)
        eps = precision_of(values, problems.variables)
        return verdicts(problems, state, gradient_of, eps, self.limits)

    def _are_blurred(self, array: Array, rows: np.ndarray, values: Tree) -> np.ndarray:
        problems, to_host = self.problems, self.problems.library.to_host

        def columns_of() -> np.ndarray:
            x = array[_X : _X + self.size, 0 if problems.size is None else slice(None)]
            columns = self.plain.columns(problems.library.copy(x), problems.data_at(rows))[1]
            return np.atleast_3d(to_host(columns))

        state = state_of(to_host(array), self.size, self.models)
        return are_blurred(state, columns_of, precision_of(values, problems.variables))

    def _errors(self, array: Array, values: Tree, count: int) -> Callable[[], Errors]:
        problems, size, operators = self.problems, self.size, self.operators
        known_variance = self.absolute_sigma

        def find() -> Errors:
            norm, eps = array[_NORM, ...], precision_of(values, problems.variables)
            if operators is None:
                # The last model is the one for the covariance.
                columns = array[-(size + 1) * size : -size, ...]
                columns = problems.library.xp.reshape(columns, (size, size, *array.shape[1:]))
            else:
                columns = operators.factor_at(array[_X : _X + size], problems.box, float(norm))
            return errors_of(problems, columns, norm, None if known_variance else count, eps)

        return find

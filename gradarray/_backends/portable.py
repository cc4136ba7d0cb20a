"""The backend for any Array API library, and the reference for the others."""

from collections.abc import Sequence

import numpy as np

from .._libraries import Array, dtype_name, library_of, work_dtype
from .arithmetic import array_norm, combine_norms
from .interface import DenseBatch, GroupedRows, Number, RowAdagradWork, Rule, Scaling, Targets
from .portable_row_adagrad import row_adagrad
from .portable_rows import kept_rows, read_rows, scaled_gradient, unless_skipped, write_rows
from .rounding import Noise, narrowed
from .row_indices import check_row_indices

# Infinities and NaN are part of the contract, so NumPy must not warn (or raise) halfway through.
_quiet = np.errstate(all="ignore")


class _Batch:
    def __init__(
        self, backend: "PortableBackend", targets: Targets, grads: Sequence[Array]
    ) -> None:
        self._backend, self._targets = backend, targets
        self._grads = {index: grad for index, grad in enumerate(grads) if grad is not None}

    def norm(self) -> Number:
        return self._backend.norm(list(self._grads.values()), 2)

    def update(self, rule: Rule, lr: float, scaling: Scaling) -> None:
        for index, grad in self._grads.items():
            rows = GroupedRows(self._backend, grad)
            self._backend.update_rows(rule, lr, scaling, self._targets, index, rows)


class PortableBackend:
    name = "portable"

    @_quiet
    def norm(self, arrays: Sequence[Array], order: float) -> Number:
        norms = [array_norm(array, order) for array in arrays]
        if all(isinstance(norm, float) for norm in norms):
            return combine_norms(norms, order)
        return array_norm(library_of(norms[0]).xp.stack(norms), order)

    @_quiet
    def group_rows(self, indices: Array, values: Array, height: int, label: str) -> GroupedRows:
        check_row_indices(indices, height, label)
        library = library_of(values)
        distinct, places = library.xp.unique_inverse(library.as_indices(indices))
        values = library.widen(values)
        shape = (distinct.shape[0], *values.shape[1:])
        sums = library.zeros(shape, dtype_name(values), library.device(values))
        return GroupedRows(self, library.add_rows(sums, places, values), distinct)

    def merge_rows(self, rows: GroupedRows) -> tuple[Array, Array]:
        return rows.indices, rows.values

    def rows_norm(self, rows: GroupedRows, mask: Array | None) -> Number:
        values = rows.values
        if mask is not None:
            library = library_of(values)
            values = library.widen(values)
            kept = kept_rows(mask, rows.indices, values.ndim)
            values = library.xp.where(kept, values, library.xp.zeros_like(values))
        return self.norm([values], 2)

    def bind(self, targets: Targets, grads: Sequence[Array | None]) -> DenseBatch:
        return _Batch(self, targets, grads)

    @_quiet
    def update_rows(
        self,
        rule: Rule,
        lr: float,
        scaling: Scaling,
        targets: Targets,
        index: int,
        rows: GroupedRows,
    ) -> None:
        lists = [targets.params, *targets.states]
        library = library_of(targets.params[index])
        work = work_dtype(dtype_name(targets.params[index]))
        grad = scaled_gradient(rows.values, scaling.factor, work)
        step = targets.steps[index] + 1
        old = [read_rows(arrays[index], rows.indices) for arrays in lists]
        param, *state = (library.astype(array, work) for array in old)
        param, new_state = rule.update(
            library.xp,
            lr,
            library.astype(step, work),
            param,
            -grad if rule.maximize else grad,
            state,
        )
        noise = targets.streams and Noise(targets.streams[index], step, rows.indices)
        for arrays, before, after in zip(lists, old, (param, *new_state), strict=True):
            after = narrowed(after, dtype_name(before), noise or None)
            after = unless_skipped(scaling, after, before)
            arrays[index] = write_rows(arrays[index], rows.indices, after)
        step = unless_skipped(scaling, step, targets.steps[index])
        targets.steps[index] = library.assign(targets.steps[index], step)

    @_quiet
    def row_adagrad(self, work: RowAdagradWork, scaling: Scaling) -> None:
        row_adagrad(work, scaling)


PORTABLE = PortableBackend()

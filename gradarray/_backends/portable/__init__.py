"""The backend for any Array API library, and the reference for the others."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..._arrays import Array, dtype_name, library_of
from ..arithmetic import array_norm, combine_norms
from ..interface import DenseBatch, GroupedRows, Number, RowAdagradWork, Rule, Scaling, Targets
from ..row_indices import check_row_indices
from ..scratch import blocks, is_large, reserve
from .activations import PortableActivations
from .elementwise import update_rows
from .lbfgs import PortableVectors
from .row_adagrad import row_adagrad
from .rows import kept_rows

# Infinities and NaN are part of the contract, so NumPy must not warn (or raise) halfway through.
_quiet = np.errstate(all="ignore")


class _Batch:
    def __init__(
        self, backend: "PortableBackend", targets: Targets, grads: Sequence[Array]
    ) -> None:
        self._backend, self._targets = backend, targets
        self._grads = {index: grad for index, grad in enumerate(grads) if grad is not None}
        if self._grads:
            reserve(list(self._grads.values()))

    def norm(self) -> Number:
        return self._backend.norm(list(self._grads.values()), 2)

    def update(self, rule: Rule, lr: float, scaling: Scaling) -> None:
        for index, grad in self._grads.items():
            rows = GroupedRows(self._backend, grad)
            self._backend.update_rows(rule, lr, scaling, self._targets, index, rows)


class PortableBackend(PortableActivations):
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
        sums = library.add_rows(sums, places, values)
        reserve([sums])
        return GroupedRows(self, sums, distinct)

    def vectors(self, like: Array) -> PortableVectors:
        return PortableVectors(like)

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
        update_rows(rule, lr, scaling, targets, index, rows)

    @_quiet
    def row_adagrad(self, work: RowAdagradWork, scaling: Scaling) -> None:
        grad = work.gradient.values
        # A bias's gradient may list other rows than its table's, so the two are not cut up.
        if work.bias is not None or not is_large(grad):
            row_adagrad(work, scaling)
            return
        library = library_of(grad)
        for block, indices in blocks(work.gradient):
            part = dataclasses.replace(
                work,
                gradient=GroupedRows(self, grad[block, ...], indices),
                row_sq=None if work.row_sq is None else work.row_sq[block, ...],
                step=library.copy(work.step),
            )
            row_adagrad(part, scaling)
        library.assign(work.step, part.step)


PORTABLE = PortableBackend()

"""NumPy arrays and torch CPU tensors, handed to the compiled kernels without a copy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._arrays import Array, dtype_name, library_of, work_dtype
from ..._errors import InvalidArgumentError, RowIndexError
from ..._ext import load_kernels, views
from ..interface import DenseBatch, GroupedRows, RowAdagradWork, Rule, Scaling, Targets
from ..portable import PORTABLE
from ..portable.lbfgs import PortableVectors
from ..row_indices import check_row_indices
from ..terms import Term, expanded
from .activations import CpuActivations

if TYPE_CHECKING:
    from ..._ext.kernels import elementwise, grouping, norms, row_adagrad
else:
    elementwise, grouping, norms, row_adagrad = map(
        load_kernels, ("elementwise", "grouping", "norms", "row_adagrad")
    )

variant_of = elementwise.variant_of


class _Batch:
    def __init__(
        self, bound: elementwise.DenseBatch, targets: Targets, grads: Sequence[Array]
    ) -> None:
        self._bound, self._targets, self._grads = bound, targets, grads

    def norm(self) -> float:
        return norms.norm(self._bound.grads, 2)

    def update(self, rule: Rule, lr: float, scaling: Scaling) -> None:
        if not self._bound.update(rule, lr, scaling.factor):
            PORTABLE.bind(self._targets, self._grads).update(rule, lr, scaling)


class CpuBackend(CpuActivations):
    """Its norms are floats, so the `Scaling` that it gets never holds an array.

    A rule that the kernels cannot run is run by the portable backend.
    """

    name = "cpu"

    def norm(self, arrays: Sequence[Array], order: float) -> float:
        return norms.norm(views.Views(arrays), order)

    def group_rows(self, indices: Array, values: Array, height: int, label: str) -> GroupedRows:
        return self.group_terms(indices, (Term(values),), height, label)

    def group_terms(
        self, indices: Array, terms: Sequence[Term], height: int, label: str
    ) -> GroupedRows:
        """`group_rows` for values in factored form, which are not built."""
        if len(terms) > 1 and not grouping.are_alike(terms):
            terms = (Term(expanded(terms)),)
        groups = grouping.group(indices, height, terms)
        if groups is None:
            check_row_indices(indices, height, label)
            raise RowIndexError(f"the indices of {label} changed while they were being read")
        rows, starts, places, weights = groups
        return GroupedRows(self, terms[0].source, rows, starts, places, weights, terms)

    def merge_rows(self, rows: GroupedRows) -> tuple[Array, Array]:
        assert rows.indices is not None
        library = library_of(rows.values)
        device, dtype = library.device(rows.values), work_dtype(dtype_name(rows.values))
        merged = library.zeros((len(rows.indices), *rows.values.shape[1:]), dtype, device)
        grouping.merge(rows, merged)
        return library.from_host(rows.indices.copy(), "int64", device), merged

    def rows_norm(self, rows: GroupedRows, mask: Array | None) -> float:
        return norms.rows_norm(rows, mask)

    def try_bind(self, targets: Targets, grads: Sequence[object]) -> DenseBatch | None:
        bound = elementwise.bind(targets, grads)
        return None if bound is None else _Batch(bound, targets, grads)

    def bind(self, targets: Targets, grads: Sequence[Array | None]) -> DenseBatch:
        batch = self.try_bind(targets, grads)
        if batch is None:
            raise InvalidArgumentError("the optimizer's state no longer fits its parameters")
        return batch

    def update_rows(
        self,
        rule: Rule,
        lr: float,
        scaling: Scaling,
        targets: Targets,
        index: int,
        rows: GroupedRows,
    ) -> None:
        if not elementwise.update_rows(rule, lr, scaling.factor, targets, index, rows):
            indices, sums = self.merge_rows(rows)
            merged = GroupedRows(PORTABLE, sums, indices)
            PORTABLE.update_rows(rule, lr, scaling, targets, index, merged)

    def vectors(self, like: Array) -> PortableVectors:
        # Its kernels are loaded only by a program that uses L-BFGS.
        from .lbfgs import CpuVectors

        return CpuVectors(like)

    def row_adagrad(self, work: RowAdagradWork, scaling: Scaling) -> None:
        row_adagrad.update(work, scaling.factor)


CPU = CpuBackend()

"""Fused CUDA kernels for CuPy arrays and torch CUDA tensors. They have not been run on a GPU.

What the kernels cannot reach, such as a strided parameter, goes to the library's own operations.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..._arrays import Array, library_of
from ..interface import DenseBatch, GroupedRows, Number, RowAdagradWork, Rule, Scaling, Targets
from ..portable import PORTABLE, PortableBackend
from ..portable.lbfgs import PortableVectors
from ..row_indices import check_row_indices
from ..survey import selected, with_gradients
from . import dense, launcher
from .rows import sum_repeats, try_row_adagrad, without_repeats
from .vectors import SHORTEST, CudaVectors


def _library_backend(array: Array) -> Any:
    if library_of(array).name != "torch":
        return PORTABLE
    from ..torch import TORCH

    return TORCH


class _Batch:
    def __init__(self, targets: Targets, grads: Sequence[Array | None]) -> None:
        self._targets, self._grads = with_gradients(targets, grads)

    def norm(self) -> Number:
        return dense.norm(self._grads, 2)

    def update(self, rule: Rule, lr: float, scaling: Scaling) -> None:
        targets, grads = self._targets, self._grads
        served = dense.served(rule, targets, grads)
        if not all(served):
            rest = selected(targets, grads, [not ok for ok in served])
            _library_backend(grads[0]).bind(*rest).update(rule, lr, scaling)
            targets, grads = selected(targets, grads, served)
        if grads:
            dense.update(rule, lr, scaling, targets, grads)


class CudaBackend(PortableBackend):
    name = "cuda"

    def serves(self, arrays: Sequence[Any]) -> bool:
        """Whether the first is an array on a CUDA device, and the rest None or of its library."""
        first = arrays[0]
        if not launcher.is_on_cuda(first):
            return False
        if library_of(first).name == "torch":
            return _library_backend(first).serves(arrays)
        return set(map(type, arrays)) <= {type(first), type(None)}

    def norm(self, arrays: Sequence[Array], order: float) -> Number:
        return dense.norm(arrays, order)

    def bind(self, targets: Targets, grads: Sequence[Array | None]) -> DenseBatch:
        return _Batch(targets, grads)

    def group_rows(self, indices: Array, values: Array, height: int, label: str) -> GroupedRows:
        check_row_indices(indices, height, label)
        indices, sums = sum_repeats(indices, values)
        return GroupedRows(self, sums, indices)

    def vectors(self, like: Array) -> PortableVectors:
        return CudaVectors(like) if like.shape[0] >= SHORTEST else PortableVectors(like)

    def merge_rows(self, rows: GroupedRows) -> tuple[Array, Array]:
        return super().merge_rows(without_repeats(rows))

    def update_rows(
        self,
        rule: Rule,
        lr: float,
        scaling: Scaling,
        targets: Targets,
        index: int,
        rows: GroupedRows,
    ) -> None:
        super().update_rows(rule, lr, scaling, targets, index, without_repeats(rows))

    def row_adagrad(self, work: RowAdagradWork, scaling: Scaling) -> None:
        if not try_row_adagrad(work, scaling):
            gradient = without_repeats(work.gradient)
            bias_gradient = work.bias_gradient and without_repeats(work.bias_gradient)
            merged = dataclasses.replace(work, gradient=gradient, bias_gradient=bias_gradient)
            super().row_adagrad(merged, scaling)


CUDA = CudaBackend()

"""Launching the sums of repeated rows, and row-wise Adagrad.

Grouped rows here are sorted but keep their repeats: the first has the sum, the others zeros.
"""

import math
from typing import TypeAlias

import numpy as np

from ..._arrays import FLOATS, Array, dtype_name, library_of, work_dtype
from ..interface import GroupedRows, RowAdagradWork, Scaling
from ..rounding import numbering_of
from . import arguments, launcher
from .arguments import KINDS, SPAN, THREADS, WARP, address, blocks_for
from .dense import contiguous_copy, count_steps, mark_written

_Rows: TypeAlias = tuple[int, int, int]

_ABSENT: _Rows = 0, 0, 0


def sum_repeats(indices: Array, values: Array) -> tuple[Array, Array]:
    """Checked indices in order, and their sums in the work dtype."""
    library = library_of(values)
    count, width = values.shape[0], math.prod(values.shape[1:])
    with launcher.beside(values) as launch:
        indices = library.as_indices(indices)
        order = library.xp.argsort(indices, stable=True)
        indices = library.take_rows(indices, order)
        sums = library.empty(tuple(values.shape), work_dtype(dtype_name(values)), values.device)
        if _rows_of(values) is None:
            values = contiguous_copy(values)
        fields = _rows_of(values), address(indices), address(order), address(sums), count, width
        job = np.array([fields], arguments.SUM_JOB)
        launch("sum_repeats", blocks_for(count, THREADS // WARP), job)
        launch("sum_spans", blocks_for(max(count - 1, 0) // SPAN * width, THREADS), job)
    return indices, sums


def without_repeats(rows: GroupedRows) -> GroupedRows:
    """The form that the portable backend reads. Its size is known only by waiting for it."""
    if rows.indices is None or rows.indices.shape[0] < 2:
        return rows
    library, indices = library_of(rows.values), rows.indices
    before = library.xp.concat([indices[:1] - 1, indices[:-1]])
    firsts = library.xp.nonzero(indices != before)[0]
    return rows._replace(
        values=library.take_rows(rows.values, firsts), indices=library.take_rows(indices, firsts)
    )


def try_row_adagrad(work: RowAdagradWork, scaling: Scaling) -> bool:
    """Take the step, or return False if the kernel cannot reach one of its arrays."""
    gradients = work.gradient, work.bias_gradient
    arrays = work.table, work.accumulator, work.step, work.bias, work.mask, work.row_sq
    described = list(map(_rows_of, (*arrays, *(g and g.values for g in gradients))))
    if (
        None in described
        or 0 in work.table.shape
        or dtype_name(work.step) not in arguments.COUNTER_DTYPES
        or (work.row_sq is not None and dtype_name(work.row_sq) not in FLOATS)
    ):
        return False
    counts = [0 if g is None else math.prod(g.values.shape[:1]) for g in gradients]
    indices = [address(g and g.indices) for g in gradients]
    fields = (
        *described[:-2],
        *zip(described[-2:], indices, counts, strict=True),
        arguments.scaling_fields(scaling),
        math.prod(work.table.shape[1:]),
        *(work.streams or (-1, -1)),
        *numbering_of(work.streams[0] if work.streams else None),
        work.lr,
        work.eps,
        work.decay,
    )
    with launcher.beside(work.table) as launch:
        launch(
            f"row_adagrad_{work_dtype(dtype_name(work.table))}",
            blocks_for(sum(counts), THREADS // WARP),
            np.array([fields], arguments.ROW_JOB),
        )
        count_steps(launch, [(address(work.step), KINDS[dtype_name(work.step)])], scaling)
    mark_written([a for a in (work.table, work.accumulator, work.bias) if a is not None])
    return True


def _rows_of(array: Array | None) -> _Rows | None:
    """The kernels' `Rows`, or None unless each row is contiguous."""
    if array is None or 0 in array.shape:
        return _ABSENT
    library = library_of(array)
    layout = library.layout(array)
    if layout is None or (library.name == "torch" and array.is_neg()):
        return None
    if not layout.is_contiguous(first_axis=1):
        return None
    return layout.address, layout.strides[0] if layout.shape else 0, KINDS[dtype_name(array)]

"""Row-wise Adagrad in Array API terms."""

import math

from ..._arrays import Array, dtype_name, library_of, work_dtype
from ..interface import GroupedRows, RowAdagradWork, Scaling
from ..rounding import Noise, narrowed
from .rows import kept_rows, per_row, read_rows, scaled_gradient, unless_skipped, write_rows


def row_adagrad(work: RowAdagradWork, scaling: Scaling) -> None:
    library = library_of(work.table)
    xp, ndim, width = library.xp, work.table.ndim, math.prod(work.table.shape[1:])
    dtype = work_dtype(dtype_name(work.table))
    # Squares are summed in the widest dtype, where those of float32 values cannot overflow.
    wide = library.widest("float", library.device(work.table))
    rows, grad, bias_grad = _aligned(work)
    row_ndim = min(ndim, 1)

    grad = scaled_gradient(grad, scaling.factor, dtype)
    if work.mask is not None:
        grad = xp.where(kept_rows(work.mask, rows, ndim), grad, xp.zeros_like(grad))
    squares = xp.sum(library.astype(grad, wide) ** 2, axis=tuple(range(1, ndim)))
    gain = squares if work.row_sq is None else per_row(library.astype(work.row_sq, wide), row_ndim)
    if bias_grad is None:
        gain = gain / max(width, 1)
    else:
        bias_grad = per_row(scaled_gradient(bias_grad, scaling.factor, wide), 1)
        kept = 1.0 if work.mask is None else library.astype(kept_rows(work.mask, rows, 1), wide)
        gain = (gain + bias_grad * bias_grad) / (width * kept + 1)
    before = read_rows(work.accumulator, rows)
    total = library.astype(before, wide) + gain
    rate = work.lr / (xp.sqrt(total) + work.eps)
    step = work.step + 1

    def write(array: Array, old: Array, new: Array, moved: Array, which: int) -> Array:
        noise = None if work.streams is None else Noise(work.streams[which], step, rows)
        new = narrowed(new, dtype_name(old), noise)
        if scaling.finite is not None:
            moved = moved & scaling.finite
        return _write_moved(array, rows, old, new, moved)

    work.accumulator = write(work.accumulator, before, total, gain != 0, 0)
    old = read_rows(work.table, rows)
    new = (
        library.astype(old, dtype) * work.decay - per_row(library.astype(rate, dtype), ndim) * grad
    )
    work.table = write(work.table, old, new, squares != 0, 0)
    if work.bias is not None:
        old = read_rows(work.bias, rows)
        new = library.astype(old, wide) - per_row(rate * bias_grad, old.ndim)
        work.bias = write(work.bias, old, new, bias_grad != 0, 1)
    work.step = library.assign(work.step, unless_skipped(scaling, step, work.step))


def _write_moved(array: Array, rows: Array | None, old: Array, new: Array, moved: Array) -> Array:
    """Change only the rows that moved. On the host, the others are not even written."""
    library = library_of(array)
    xp = library.xp
    if array.ndim == 0 or not library.on_host(array):
        return write_rows(array, rows, xp.where(per_row(moved, old.ndim), new, old))
    positions = xp.nonzero(moved)[0]
    if positions.shape[0] == 0:
        return array
    indices = positions if rows is None else library.take_rows(rows, positions)
    return library.put_rows(array, indices, library.take_rows(new, positions))


def _aligned(work: RowAdagradWork) -> tuple[Array | None, Array, Array | None]:
    """The rows with a gradient for the table or the bias, and both gradients over those rows."""
    first, second = work.gradient, work.bias_gradient
    if second is None:
        return first.indices, first.values, None
    xp = library_of(work.table).xp
    rows = None
    if first.indices is not None and second.indices is not None:
        rows = xp.sort(xp.unique_values(xp.concat([first.indices, second.indices])))
    height = work.table.shape[0]
    return rows, _spread(first, rows, height), _spread(second, rows, height)


def _spread(gradient: GroupedRows, rows: Array | None, height: int) -> Array:
    if gradient.indices is None:
        return gradient.values
    library, values = library_of(gradient.values), gradient.values
    places = gradient.indices if rows is None else library.xp.searchsorted(rows, gradient.indices)
    shape = (height if rows is None else rows.shape[0], *values.shape[1:])
    zeros = library.zeros(shape, dtype_name(values), library.device(values))
    return library.put_rows(zeros, places, values)

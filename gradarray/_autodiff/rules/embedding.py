"""Looking up rows of a table, with a gradient that lists only those rows."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, describe, dtype_name, find_library, is_integer, scalars
from ..._backends import check_row_indices
from ..._containers.sparse import SparseRows, as_row_indices, listed_indices
from ..._errors import InvalidArgumentError
from ..._ext.tape import Deferred
from .. import ops
from ..backward import Total
from ..graph import Flow, Memory
from ..primitive import Primitive, in_work_dtype
from ..traced import Traced, library_for, plain
from .helpers import arange_like, floating
from .scatter import RowIndex, Scattered, sum_into_rows


class Ids(NamedTuple):
    """Checked ids. `flat` is a copy, with 0 for padding; `kept` is false there."""

    flat: Array
    shape: tuple[int, ...]
    kept: Array | None


def checked_ids(name: str, ids: Any, like: Array, height: int, padding: int | None) -> Ids:
    library, ids = library_for(like), plain(ids)
    if isinstance(ids, int | np.integer | list | tuple | range):
        listed = listed_indices(ids)
        shape, flat = listed.shape, as_row_indices(listed.ravel().tolist(), plain(like))
    elif find_library(ids) is None or not is_integer(dtype_name(ids)):
        came = type(ids).__name__ if find_library(ids) is None else dtype_name(ids)
        raise InvalidArgumentError(f"{name} must be integers, got {came}")
    elif find_library(ids) is not library or library.device(ids) != library.device(plain(like)):
        raise InvalidArgumentError(f"{name} must be {describe(plain(like))}, got {describe(ids)}")
    else:
        shape, flat = tuple(ids.shape), library.xp.reshape(ids, (-1,))
    flat, kept = library.astype(flat, library.widest("int", library.device(flat)), copy=True), None
    if padding is not None:
        kept = flat != scalars.integer("the id to skip", padding, -(2**63), 2**63 - 1)
        flat = library.xp.where(kept, flat, 0)
    check_row_indices(flat, height, name)
    return Ids(flat, shape, kept)


class _Rows(Deferred):
    __slots__ = ("_ids", "_values")

    def __init__(self, ids: Ids, values: Array) -> None:
        self._ids, self._values = ids, values

    def add_to(self, total: Total, owned: bool) -> None:
        (rows, _, kept), shape = self._ids, total.node.shape
        values = self._values
        if len(self._ids.shape) != 1:
            values = ops.reshape(values, (rows.shape[0], *shape[1:]))
        if kept is not None:
            rows, values, owned = rows[kept], values[kept], True
        if type(values) is Traced:
            Scattered(RowIndex(rows), values).add_to(total, owned)
        else:
            total.add_rows(SparseRows(rows, values, shape), owned)


def _look_up(table: Array, ids: Ids) -> Array:
    library = library_for(table)
    rows = library.take_rows(table, ids.flat)
    if ids.kept is not None:
        rows = library.assign(rows, 0, ~ids.kept)
    return rows if len(ids.shape) == 1 else ops.reshape(rows, (*ids.shape, *table.shape[1:]))


_lookup = Primitive(
    _look_up,
    lambda _, table, ids: lambda g: _Rows(ids, g),
    memory=Memory.VIEW,
    flow=Flow.SELECTION,
    moves=True,
)


def _table_ids(table: Array, ids: Any, padding_id: int | None) -> Ids:
    if find_library(plain(table)) is None or table.ndim == 0:
        came = "a 0-d array" if hasattr(table, "ndim") else type(table).__name__
        raise InvalidArgumentError(f"table must be an array with rows, got {came}")
    return checked_ids("ids", ids, table, table.shape[0], padding_id)


def embedding(table: Array, ids: Any, padding_id: int | None = None) -> Array:
    """The table's rows at `ids`. Its gradient is a `SparseRows`, whatever the table's height.

    Several lookups in one table stay sparse, unless the table is also used densely.

    Args:
        table: An array of one or more dimensions.
        ids: Integers of any shape, in the table's library and on its device, or a list.
        padding_id: An id that gives zeros and no gradient row. It may lie outside the table.

    Raises:
        RowIndexError: An id is negative, or not below the table's height.

    Example:
        >>> rows = ga.grad(lambda t: ga.embedding(t, [7, 2]).sum())(np.ones((1000, 4)))
        >>> rows.indices, rows.values.shape
        (array([7, 2]), (2, 4))
    """
    return _lookup(table, ids=_table_ids(table, ids, padding_id))


def embedding_bag(
    table: Array,
    ids: Any,
    offsets: Any = None,
    *,
    mode: str = "mean",
    weights: Array | None = None,
    padding_id: int | None = None,
) -> Array:
    """The sum or mean of the table's rows in each bag of ids, with a `SparseRows` gradient.

    Args:
        table: A floating-point array of one or more dimensions.
        ids: Integers. Without `offsets`, the last axis is the bag.
        offsets: For bags of unequal sizes, where each starts in 1-D `ids`, rising from 0.
        mode: "mean" divides the sum by the number of ids that are not padding; "sum" does not.
            An empty bag gives zeros.
        weights: A factor for each id's row, shaped like `ids`. They may be traced.
        padding_id: An id that is left out of its bag.

    Example:
        >>> table = np.array([[1.0], [2.0], [6.0]])
        >>> ga.embedding_bag(table, [0, 1, 2], offsets=[0, 1]).tolist()
        [[1.0], [4.0]]
    """
    if mode not in ("sum", "mean"):
        raise InvalidArgumentError(f"mode must be 'sum' or 'mean', got {mode!r}")
    checked = _table_ids(floating("table", table), ids, padding_id)
    if not checked.shape or (offsets is not None and len(checked.shape) != 1):
        wanted = "at least one dimension" if offsets is None else "one dimension, given offsets"
        raise InvalidArgumentError(f"ids must have {wanted}; got shape {checked.shape}")
    if weights is not None and tuple(floating("weights", weights).shape) != checked.shape:
        raise InvalidArgumentError(
            f"weights must have the shape of ids, {checked.shape}; got {tuple(weights.shape)}"
        )
    bags = None if offsets is None else _bags(offsets, checked.flat)
    rows = _lookup(table, ids=checked)
    return _pooled(rows, ids=checked, weights=weights, bags=bags, mean=mode == "mean")


def _bags(offsets: Any, ids: Array) -> tuple[Array, int]:
    """The bag of each id, and the number of bags."""
    count, xp = ids.shape[0], library_for(ids).xp
    starts, shape, _ = checked_ids("offsets", offsets, ids, count + 1, None)
    starts_at_0 = bool(starts[0] == 0) if starts.shape[0] else count == 0
    if len(shape) != 1 or not starts_at_0 or bool(xp.any(xp.diff(starts) < 0)):
        raise InvalidArgumentError("offsets must be 1-D, start at 0 and never decrease")
    return xp.searchsorted(starts, arange_like(count, ids), side="right") - 1, shape[0]


@in_work_dtype
def _pooled(
    rows: Array, ids: Ids, weights: Array | None, bags: tuple[Array, int] | None, mean: bool
) -> Array:
    def spread(x: Array) -> Array:
        return ops.reshape(x, (*ids.shape, *[1] * (rows.ndim - len(ids.shape))))

    def pool(x: Array) -> Array:
        return ops.sum(x, axis=len(ids.shape) - 1) if bags is None else sum_into_rows(x, *bags)

    if weights is not None:
        factors = spread(ops.astype(weights, rows.dtype, copy=False))
        factors = factors if ids.kept is None else ops.masked(factors, spread(ids.kept))
        rows = ops.multiply(rows, factors)
    if not mean:
        return pool(rows)
    counted = ids.flat >= 0 if ids.kept is None else ids.kept
    return pool(rows) / ops.maximum(pool(spread(ops.astype(counted, rows.dtype))), 1.0)

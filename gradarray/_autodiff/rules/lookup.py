"""Looking up rows of a table, with a gradient that lists only those rows."""

from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, describe, dtype_name, find_library, is_integer, scalars
from ..._backends import check_row_indices
from ..._backends.terms import Term
from ..._containers.routing import Fetched
from ..._containers.sparse import SparseRows, as_row_indices, listed_indices
from ..._errors import InvalidArgumentError, NotDifferentiableError
from ..._ext.tape import Deferred
from ..._program.active import opaque
from .. import ops
from ..backward import Total
from ..batching.core import is_batched, unwrap
from ..graph import Flow, Memory
from ..pandas_operands import as_numpy, is_pandas
from ..primitive import Primitive
from ..traced import Traced, library_for, plain
from .scatter import RowIndex, Scattered


class Ids(NamedTuple):
    """Checked ids. `flat` is a copy, with 0 for padding; `kept` is false there."""

    flat: Array
    shape: tuple[int, ...]
    kept: Array | None
    fetched: Fetched | None = None  # where the rows are, if the table is sharded


def checked_ids(name: str, ids: Any, like: Array, height: int, padding: int | None) -> Ids:
    library, ids = library_for(like, ids), as_numpy(ids, ()) if is_pandas(ids) else plain(ids)
    if isinstance(ids, int | np.integer | list | tuple | range):
        listed = listed_indices(ids)
        shape, flat = listed.shape, as_row_indices(listed.ravel().tolist(), plain(like))
    elif find_library(ids) is None or not is_integer(dtype_name(ids)):
        came = type(ids).__name__ if find_library(ids) is None else dtype_name(ids)
        raise InvalidArgumentError(f"{name} must be integers, got {came}")
    elif describe(ids) != describe(plain(like)):
        raise InvalidArgumentError(f"{name} must be {describe(plain(like))}, got {describe(ids)}")
    else:
        shape, flat = tuple(ids.shape), library.xp.reshape(ids, (-1,))
    flat, kept = library.astype(flat, library.widest("int", library.device(flat)), copy=True), None
    if padding is not None:
        kept = flat != scalars.integer("the id to skip", padding, -(2**63), 2**63 - 1)
        flat = library.xp.where(kept, flat, 0)
    check_row_indices(ops.reshape(unwrap(flat), (-1,)) if is_batched(flat) else flat, height, name)
    return Ids(flat, shape, kept)


class Rows(Deferred):
    """A table's gradient, which is `values` at the ids and zero elsewhere."""

    __slots__ = ("_ids", "_values")

    def __init__(self, ids: Ids, values: Array) -> None:
        self._ids, self._values = ids, values

    def add_to(self, total: Total, owned: bool) -> None:
        rows, _, kept, fetched = self._ids
        shape = total.node.shape if fetched is None else fetched.table_shape
        values = self._values
        if len(self._ids.shape) != 1:
            values = ops.reshape(values, (rows.shape[0], *shape[1:]))
        if type(values) is Traced or is_batched(values) or is_batched(rows):
            if fetched is not None:
                raise NotDifferentiableError(
                    "the gradient of a ShardedTable cannot be differentiated again or batched, as "
                    "by jvp, jacobian or vmap; look up the rows first, and differentiate in those"
                )
            if kept is not None:
                values = ops.masked(values, ops.reshape(kept, (-1, *[1] * (len(shape) - 1))))
            return Scattered(RowIndex(rows), values).add_to(total, owned)
        if kept is not None:
            (rows, values), owned = _without_padding(rows, values, kept), True
        if owned:
            # In this form, the rows of several lookups are summed without being copied.
            total.add_rows(SparseRows._factored(rows, (Term(values),), tuple(shape)), True)
        else:
            total.add_rows(SparseRows(rows, values, shape), False)


@opaque(unsized=True)
def _without_padding(rows: Array, values: Array, kept: Array) -> tuple[Array, Array]:
    return rows[kept], values[kept]


def _zeroed(rows: Array, kept: Array) -> Array:
    library = library_for(rows)
    if not library.batches:
        return library.assign(rows, 0, ~kept)
    kept = ops.reshape(kept, (-1, *[1] * (rows.ndim - 1)))
    return library.xp.where(kept, rows, library.zeros((), dtype_name(rows), rows.device))


@opaque()
def _fetched_rows(fetched: Fetched) -> Array:
    return library_for(fetched.rows).take_rows(fetched.rows, fetched.positions)


def _rows_at(table: Array, ids: Ids) -> Array:
    library = library_for(table, ids.flat)
    rows = library.take_rows(table, ids.flat) if ids.fetched is None else _fetched_rows(ids.fetched)
    if ids.kept is not None:
        rows = _zeroed(rows, ids.kept)
    return rows if len(ids.shape) == 1 else ops.reshape(rows, (*ids.shape, *table.shape[1:]))


look_up = Primitive(
    _rows_at,
    lambda _, table, ids: lambda g: Rows(ids, g),
    memory=Memory.VIEW,
    flow=Flow.SELECTION,
    moves=True,
)

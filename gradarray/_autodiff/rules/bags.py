"""Bags of a table's rows: checking them, and computing over them without gathering the rows.

`checked_bags`, `pooled`, `dots`, `largest` and `row_gradient` take plain arrays, and only they need
to know how many ids there are. Where the kernels cannot serve, they use the formulas at the end,
which gather the rows and take traced arrays too.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._arrays import Array, dtype_name, library_of, work_dtype
from ..._backends import CPU, backend_for
from ..._backends.terms import Term, owners_of
from ..._containers.routing import Fetched
from ..._containers.sparse import SparseRows
from ..._errors import InvalidArgumentError
from ..._ext import load_kernels
from ..._program.active import active, opaque
from .. import ops
from ..traced import library_for
from .helpers import arange_like
from .lookup import Ids, checked_ids, look_up
from .scatter import copy_of, sum_into_rows

if TYPE_CHECKING:
    from ..._ext.kernels import bags as kernels
else:
    kernels = load_kernels("bags")


class Bags(NamedTuple):
    """Checked ids, in arrays of their own. Bag `b` holds `ids[starts[b]:starts[b + 1]]`."""

    ids: Array  # without the padding
    starts: Array
    places: Array | None  # where the ids stood among those given, if there may have been padding
    size: int | None  # of every bag, if that is known to be the same
    shape: tuple[int, ...]  # of the array of bags
    # Empty, with the shape of the ids as given and one more axis. Unlike a tuple of sizes, an array
    # lets a recording hold for any number of ids.
    outline: Array
    table_shape: tuple[int, ...]
    mean: bool
    fetched: Fetched | None = None  # where the rows are, if the table is sharded

    @property
    def ids_shape(self) -> tuple[int, ...]:
        return tuple(self.outline.shape[:-1])

    def rows_in(self, table: Array) -> tuple[Array, Array]:
        """The array to read the rows from, and their places in it."""
        return (table, self.ids) if self.fetched is None else self.fetched[:2]

    def owners(self) -> Array:
        return owners_of(self.starts, self.ids.shape[0])


def checked_bags(table: Array, ids: Any, offsets: Any, padding_id: int | None, mean: bool) -> Bags:
    """Of the table, only its shape, library and device are used."""
    # A recording must hold for bags of any size.
    any_size = active.get() is not None
    return bags_of(table, tuple(table.shape), ids, offsets, padding_id, mean, any_size)


@opaque(unsized=True)
def bags_of(
    like: Array,
    table_shape: tuple[int, ...],
    ids: Any,
    offsets: Any,
    padding_id: int | None,
    mean: bool,
    any_size: bool,
) -> Bags:
    flat, ids_shape, kept, _ = checked_ids("ids", ids, like, table_shape[0], padding_id)
    if not ids_shape or (offsets is not None and len(ids_shape) != 1):
        wanted = "at least one dimension" if offsets is None else "one dimension, given offsets"
        raise InvalidArgumentError(f"ids must have {wanted}; got shape {ids_shape}")
    xp, places, size = library_of(flat).xp, None, None
    if offsets is None:
        shape, size = ids_shape[:-1], ids_shape[-1]
        starts = xp.arange(math.prod(shape) + 1, dtype=flat.dtype, device=flat.device) * size
    else:
        starts = _checked_starts(offsets, flat)
        shape = (starts.shape[0] - 1,)
    if kept is not None:
        places, size = xp.nonzero(kept)[0], None
        flat, starts = xp.take(flat, places), xp.searchsorted(places, starts)
        starts = xp.astype(starts, flat.dtype, copy=False)
    outline = xp.empty((*ids_shape, 0), dtype=flat.dtype, device=flat.device)
    size = None if any_size else size
    return Bags(flat, starts, places, size, shape, outline, table_shape, mean)


def _checked_starts(offsets: Any, ids: Array) -> Array:
    count, xp = ids.shape[0], library_of(ids).xp
    starts, shape, *_ = checked_ids("offsets", offsets, ids, count + 1, None)
    starts = xp.concat([starts, xp.full((1,), count, dtype=ids.dtype, device=ids.device)])
    if len(shape) != 1 or bool(starts[0] != 0) or bool(xp.any(starts[1:] < starts[:-1])):
        raise InvalidArgumentError("offsets must be 1-D, start at 0 and never decrease")
    return starts


@opaque()
def pooled(table: Array, bags: Bags, weights: Array | None, dtype: str) -> Array:
    """Each bag's weighted sum or mean, computed in the work dtype and rounded to `dtype`."""
    library = library_for(table, weights, bags.ids)
    work = work_dtype(dtype, dtype_name(table))
    if work != work_dtype(dtype_name(table)) or backend_for(table, weights, bags.ids) is not CPU:
        return library.astype(gathered_pool(library.detach(table), bags, weights, work), dtype)
    out = library.empty((bags.starts.shape[0] - 1, *table.shape[1:]), dtype, table.device)
    kernels.pool(
        *bags.rows_in(table), bags.starts, _own_weights(bags, weights, work), bags.mean, out
    )
    return _by_bag(bags, out)


@opaque()
def dots(table: Array, bags: Bags, queries: Array) -> Array:
    """Each id's row times its bag's query, shaped like the ids: the gradient of the weights."""
    library, shape = library_for(table, queries), (*bags.shape, *table.shape[1:])
    if tuple(queries.shape) != shape:
        raise InvalidArgumentError(
            f"queries must have shape {shape} for ids of shape {bags.ids_shape} and a table of "
            f"shape {bags.table_shape}, got {tuple(queries.shape)}"
        )
    work = work_dtype(dtype_name(table), dtype_name(queries))
    queries = library.astype(queries, work)
    if work != work_dtype(dtype_name(table)) or backend_for(table, queries) is not CPU:
        return gathered_dots(library.detach(table), bags, queries)
    out = library.empty(bags.ids.shape, work, table.device)
    kernels.dots(*bags.rows_in(table), bags.starts, _sources(bags, queries), out)
    return by_id(bags, out)


def row_gradient(bags: Bags, g: Array, weights: Array | None, owned: bool = False) -> SparseRows:
    """The table's gradient in factored form. With `owned`, it may keep the memory of `g`."""
    source, records = _sources(bags, g), library_for(g).records
    work = work_dtype(dtype_name(g), *([] if weights is None else [dtype_name(weights)]))
    source = source if owned or bags.mean else copy_of(source)
    term = Term(
        library_of(source).astype(source, work),
        bags.starts,
        None if weights is None else _own_weights(bags, weights, work),
        None if records else bags.ids.shape[0],
    )
    return SparseRows._factored(bags.ids, (term,), bags.table_shape)


@opaque()
def largest(table: Array, bags: Bags) -> tuple[Array, Array]:
    """Each column's maximum in each bag, and where in `bags.ids` it first is, or else 0 and -1.

    The positions have one leading axis, whatever the shape of the bags.
    """
    library, shape = library_of(table), (bags.starts.shape[0] - 1, *table.shape[1:])
    if backend_for(table) is CPU:
        peaks = library.empty(shape, dtype_name(table), table.device)
        positions = library.empty(shape, "int64", table.device)
        kernels.largest(*bags.rows_in(table), bags.starts, peaks, positions)
    elif not bags.ids.shape[0]:
        peaks = library.zeros(shape, dtype_name(table), table.device)
        positions = library.zeros(shape, dtype_name(bags.ids), table.device) - 1
    else:
        peaks, positions = _largest_by_sorting(library.take_rows(*bags.rows_in(table)), bags)
    return _by_bag(bags, peaks), positions


def _largest_by_sorting(rows: Array, bags: Bags) -> tuple[Array, Array]:
    """The Array API has no maximum over runs, so each column is sorted by bag and then by value."""
    library = library_of(rows)
    xp, wide = library.xp, library.widen(rows)
    order = xp.argsort(-xp.where(wide == wide, wide, 0.0), axis=0, stable=True)
    # NaN comes first in its bag.
    keys = _with_trailing_axes(2 * bags.owners(), rows.ndim) + library.as_indices(wide == wide)
    ranks = xp.argsort(xp.take_along_axis(keys, order, axis=0), axis=0, stable=True)
    filled = bags.starts[1:] > bags.starts[:-1]
    firsts = bags.starts[:-1] * library.as_indices(filled)
    positions = library.take_rows(xp.take_along_axis(order, ranks, axis=0), firsts)
    filled = _with_trailing_axes(filled, rows.ndim)
    peaks = xp.where(filled, xp.take_along_axis(wide, positions, axis=0), 0.0)
    return library.astype(peaks, dtype_name(rows)), xp.where(filled, positions, -1)


def _with_trailing_axes(x: Array, ndim: int) -> Array:
    return ops.reshape(x, (*x.shape, *[1] * (ndim - x.ndim)))


@opaque(unsized=True)
def _own_weights(bags: Bags, weights: Array | None, dtype: str) -> Array | None:
    if weights is None:
        return None
    return library_of(weights).astype(_of_kept_ids(bags, weights), dtype, copy=True)


def _by_bag(bags: Bags, rows: Array) -> Array:
    return rows if len(bags.shape) == 1 else ops.reshape(rows, (*bags.shape, *rows.shape[1:]))


# The rest takes traced arrays too. `reached` is a mask like the result of the operation that is
# being pulled back; products outside it are exactly 0, even where a factor is infinite.


def _of_kept_ids(bags: Bags, values: Array) -> Array:
    if tuple(values.shape) != bags.ids_shape:
        raise InvalidArgumentError(
            f"weights must have the shape of ids, {bags.ids_shape}; got {tuple(values.shape)}"
        )
    values = values if values.ndim == 1 else ops.reshape(values, (-1,))
    return values if bags.places is None else ops.take(values, bags.places, axis=0)


def by_id(bags: Bags, values: Array) -> Array:
    """One value for each kept id, in the shape of the ids that were given, with 0 for padding."""
    if bags.places is not None:
        values = sum_into_rows(values, bags.places, math.prod(bags.ids_shape))
    return ops.reshape(values, bags.ids_shape)


def _flat_bags(bags: Bags, x: Array) -> Array:
    if len(bags.shape) == 1:
        return x
    return ops.reshape(x, (math.prod(bags.shape), *bags.table_shape[1:]))


def _sources(bags: Bags, x: Array) -> Array:
    """A row for each bag, divided by the bag's size if the bags are means."""
    x = _flat_bags(bags, x)
    if not bags.mean:
        return x
    if bags.size is not None:
        return x / max(bags.size, 1)
    sizes = ops.astype(_sizes(bags), x.dtype)
    return x / _with_trailing_axes(ops.maximum(sizes, 1.0), x.ndim)


@opaque()
def _sizes(bags: Bags) -> Array:
    return bags.starts[1:] - bags.starts[:-1]


def from_bags(bags: Bags, x: Array) -> Array:
    """Each id's copy of its bag's row of `x`."""
    return ops.take(_flat_bags(bags, x), bags.owners(), axis=0)


def from_ids(bags: Bags, x: Array) -> Array:
    """Each kept id's value of `x`, shaped to broadcast against the rows."""
    return _with_trailing_axes(_of_kept_ids(bags, x), len(bags.table_shape))


def into_bags(bags: Bags, rows: Array) -> Array:
    """The sum of each bag's rows."""
    count = bags.starts.shape[0] - 1
    if bags.size is None:
        return _by_bag(bags, sum_into_rows(rows, bags.owners(), count))
    return _by_bag(bags, ops.sum(ops.reshape(rows, (count, bags.size, *rows.shape[1:])), axis=1))


def _gathered(table: Array, bags: Bags, dtype: Any) -> Array:
    rows = look_up(table, ids=Ids(bags.ids, tuple(bags.ids.shape), None, bags.fetched))
    return ops.astype(rows, dtype, copy=False)


def _within(rows: Array, reached: Array | None) -> Array:
    return rows if reached is None else ops.masked(rows, reached)


def gathered_pool(
    table: Array, bags: Bags, weights: Array | None, dtype: str, reached: Array | None = None
) -> Array:
    rows = _gathered(table, bags, library_for(table).dtype(dtype))
    if weights is not None:
        rows = ops.multiply(rows, from_ids(bags, ops.astype(weights, rows.dtype, copy=False)))
    return _by_bag(bags, _sources(bags, into_bags(bags, _within(rows, reached))))


def gathered_dots(table: Array, bags: Bags, queries: Array, reached: Array | None = None) -> Array:
    spread = ops.take(_sources(bags, queries), bags.owners(), axis=0)
    products = _within(ops.multiply(spread, _gathered(table, bags, queries.dtype)), reached)
    return by_id(bags, ops.sum(products, axis=tuple(range(1, products.ndim))))


def gathered_gradient(
    bags: Bags, g: Array, weights: Array | None, reached: Array | None = None
) -> Array:
    """The values of `row_gradient`."""
    values = ops.take(_sources(bags, g), bags.owners(), axis=0)
    if weights is not None:
        values = ops.multiply(values, from_ids(bags, weights))
    return _within(values, reached)


def at_positions(bags: Bags, g: Array, positions: Array) -> Array:
    """The values of the table's gradient for maxima that were found at these positions."""
    own = _with_trailing_axes(arange_like(bags.ids.shape[0], bags.ids), positions.ndim)
    return ops.masked(from_bags(bags, g), ops.take(positions, bags.owners(), axis=0) == own)

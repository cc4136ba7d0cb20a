"""The rules of `embedding_bag` and `embedding_dot`, which are each other's derivatives.

Both are parts of the sum over ids of `weight[i] * table[id[i]] · query[bag[i]]`: a bag is its
derivative in the queries, and the dot products are that in the weights. A first derivative runs in
the kernels. One that is traced, or that follows the reach, gathers the rows.
"""

from typing import Any

from ..._arrays import HALVES, Array, dtype_name, work_dtype
from ..._ext.tape import Deferred, Structured
from ..._program.active import opaque
from .. import ops
from ..backward import Total
from ..batching.core import holds_batched
from ..graph import Flow, Memory, Pull
from ..primitive import Primitive, in_one_library
from ..traced import Traced, library_for, nodes_of, plain
from . import bags as on
from .bags import Bags
from .helpers import passes_gradient
from .lookup import Ids, Rows


def _any_traced(*values: Any) -> bool:
    """Or batched: the kernels take neither."""
    return Traced in map(type, values) or holds_batched(values)


def _dtype_of(x: Array) -> str:
    return library_for(x).dtype_name(x.dtype)


def _rows(bags: Bags, values: Array) -> Rows:
    return Rows(Ids(bags.ids, (-1,), None, bags.fetched), values)


class _Factored(Deferred):
    __slots__ = ("_bags", "_may_keep", "_source", "_weights")

    def __init__(self, bags: Bags, source: Array, weights: Array | None, may_keep: bool) -> None:
        self._bags, self._source, self._weights, self._may_keep = bags, source, weights, may_keep

    def add_to(self, total: Total, owned: bool) -> None:
        owned = owned and self._may_keep
        total.add_rows(on.row_gradient(self._bags, self._source, self._weights, owned), True)


def _table_gradient(
    bags: Bags, source: Array, weights: Array | None, reached: Array | None, may_keep: bool
) -> Deferred:
    """`may_keep` says that the source is the pull's own gradient."""
    if reached is None and not _any_traced(source, weights, bags):
        return _Factored(bags, source, weights, may_keep)
    return _rows(bags, on.gathered_gradient(bags, source, weights, reached))


def _reach_in_table(bags: Bags, reached: Array, dtype: str) -> Rows:
    counts = library_for(reached).astype(reached, work_dtype(dtype))
    return _rows(bags, ops.broadcast_to(counts, (bags.ids.shape[0], *bags.table_shape[1:])))


def _weighted_table_rule(_: Array, table: Array, weights: Array, bags: Bags) -> Pull:
    dtype = _dtype_of(table)

    def pull(g: Array, reached: Array | None = None) -> Deferred:
        # The factored form widens 16-bit weights itself.
        stays = reached is None and not _any_traced(g, weights) and dtype_name(weights) in HALVES
        factors = weights if stays else ops.astype(weights, g.dtype, copy=False)
        reached = None if reached is None else on.from_bags(bags, reached)
        return _table_gradient(bags, g, factors, reached, may_keep=True)

    return Structured(pull, lambda r: _reach_in_table(bags, on.from_bags(bags, r), dtype), True)


def _weights_rule(_: Array, table: Array, weights: Array, bags: Bags) -> Pull:
    def pull(g: Array, reached: Array | None = None) -> Array:
        if reached is None and not _any_traced(table, g, bags):
            return on.dots(table, bags, g)
        reached = None if reached is None else on.from_bags(bags, reached)
        return on.gathered_dots(table, bags, g, reached)

    def spread(reached: Array) -> Array:
        counts = library_for(reached).astype(on.from_bags(bags, reached), "float32")
        return on.by_id(bags, ops.sum(counts, axis=tuple(range(1, counts.ndim)))) != 0

    return Structured(pull, spread, informed=True)


def _dot_table_rule(y: Array, table: Array, queries: Array, bags: Bags) -> Pull:
    dtype = _dtype_of(table)

    def pull(g: Array, reached: Array | None = None) -> Deferred:
        source = ops.astype(queries, g.dtype, copy=False)
        reached = None if reached is None else on.from_ids(bags, reached)
        return _table_gradient(bags, source, g, reached, may_keep=False)

    return Structured(pull, lambda r: _reach_in_table(bags, on.from_ids(bags, r), dtype), True)


def _queries_rule(_: Array, table: Array, queries: Array, bags: Bags) -> Pull:
    def pull(g: Array, reached: Array | None = None) -> Array:
        if reached is None and not _any_traced(table, g, bags):
            return on.pooled(table, bags, g, dtype_name(g))
        reached = None if reached is None else on.from_ids(bags, reached)
        return on.gathered_pool(table, bags, g, _dtype_of(g), reached)

    return Structured(pull, lambda reached: ops.any(reached, axis=-1)[..., None], informed=True)


def _largest_rule(_: Array, table: Array, bags: Bags) -> Pull:
    positions = _positions(plain(table), bags=bags)
    whole = opaque(unsized=True)(on.at_positions)
    return lambda g: _rows(bags, (on.at_positions if _any_traced(g) else whole)(bags, g, positions))


def _dots(table: Array, queries: Array, bags: Bags) -> Array:
    products, dtype = on.dots(table, bags, queries), dtype_name(table)
    return (
        library_for(products).astype(products, dtype) if dtype == dtype_name(queries) else products
    )


# With `moves`, a 16-bit table is not widened as a whole. The kernels widen the rows that they read.
pool = Primitive(
    lambda table, bags: on.pooled(table, bags, None, dtype_name(table)),
    lambda _, table, bags: lambda g: _table_gradient(bags, g, None, None, may_keep=True),
    flow=Flow.SELECTION,
    moves=True,
)
weighted_pool = Primitive(
    lambda table, weights, bags: on.pooled(table, bags, weights, dtype_name(table)),
    _weighted_table_rule,
    _weights_rule,
    moves=True,
)
dot = Primitive(_dots, _dot_table_rule, _queries_rule, moves=True)
largest = Primitive(
    lambda table, bags: on.largest(table, bags)[0], _largest_rule, flow=Flow.SELECTION, moves=True
)
_positions = Primitive(lambda table, bags: on.largest(table, bags)[1])
_selected = Primitive(
    lambda x: x, passes_gradient, memory=Memory.VIEW, flow=Flow.SELECTION, moves=True
)


def product(operation: Primitive, table: Array, other: Array, bags: Bags, padded: bool) -> Array:
    """An operation that both selects from the table and multiplies, which no one `Flow` says."""
    table, other = in_one_library([table, other])
    result = operation(table, other, bags=bags)
    if type(other) is Traced:
        # The other's gradient reads the table later, which a lookup alone would not check.
        watched = [found for node in nodes_of(table) for found in node.fingerprints or ()]
        for node in nodes_of(result) if watched else ():
            node.fingerprints = [*(node.fingerprints or ()), *watched]
    sources = [*nodes_of(table), *(nodes_of(other) if padded else ())]
    return _selected(result) if any(node.nonlinear for node in sources) else result

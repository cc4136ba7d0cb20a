"""The part of `all_reduce` that sends the gradients of sharded tables to the rows' owners."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._arrays import describe, dtype_name, library_of, work_dtype
from .._collectives import Engine, engine_for
from .._containers.entries import Entry, floats_of, label_for, narrowed
from .._containers.norms import place_of
from .._containers.parameters import Parameters
from .._containers.routing import Outgoing, outgoing, start_delivery, start_exchange
from .._containers.shards import ShardedTable
from .._containers.sparse import OwnRowsShape, SparseRows
from .._containers.tree import Tree, named_leaves
from .._errors import InvalidArgumentError, ParameterMismatchError

_ABSENT = -1


def tables_in(params: Parameters | Tree) -> dict[str, ShardedTable]:
    """In the order of their names, which is the same on every rank."""
    leaves = params if isinstance(params, Parameters) else named_leaves(params)
    return {n: leaves[n] for n in sorted(leaves) if isinstance(leaves[n], ShardedTable)}


def engine_of(tables: Mapping[str, ShardedTable], group: Any) -> Engine:
    engines = [table._engine for table in tables.values()]
    engine = engines[0] if engines and group is None else engine_for(group)
    if any(other != engine for other in engines):
        raise InvalidArgumentError("the ShardedTables in params must all be of all_reduce's group")
    return engine


def prepared(name: str, entry: Entry, table: ShardedTable, divisor: int) -> Outgoing:
    """This rank's share of the mean or sum."""
    label, values = label_for(name), floats_of(entry)[0]
    table._check_gradient(label, entry)
    if place_of(values) != place_of(table._local):
        raise ParameterMismatchError(
            f"{label} must be {describe(table._local)}, got {describe(values)}"
        )
    library = library_of(values)
    with np.errstate(all="ignore"), library.selecting(values):
        mine = outgoing(table, entry, label)
        values = library.astype(mine.values, work_dtype(dtype_name(table._local)))
        if divisor != 1:
            values /= divisor
    return mine._replace(values=values)


def start_sending(
    engine: Engine, tables: Mapping[str, ShardedTable], shares: Mapping[str, Outgoing]
) -> Callable[[], dict[str, Entry]]:
    """Its result waits for this rank's rows of each table that has a gradient on any rank."""
    counts = [shares[n].counts if n in shares else [_ABSENT] * engine.size for n in tables]
    ones = [1] * engine.size
    arriving = start_exchange(engine, np.array(counts, np.int64).T, ones, ones)().T.tolist()
    deliveries = {}
    for (name, table), received in zip(tables.items(), arriving, strict=True):
        if set(received) != {_ABSENT}:
            mine = shares.get(name) or prepared(name, table._no_rows(), table, 1)
            deliveries[name] = start_delivery(table, mine, [max(count, 0) for count in received])
    return lambda: {name: _own_rows(wait(), tables[name]) for name, wait in deliveries.items()}


def _own_rows(rows: SparseRows, table: ShardedTable) -> Entry:
    rows._shape, dtype = OwnRowsShape.of(table.shape, table._engine), dtype_name(table._local)
    return rows if dtype == dtype_name(rows.values) else narrowed(rows, dtype)

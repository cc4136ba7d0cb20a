"""Moving rows of a `ShardedTable` between the ranks that use them and the ranks that own them.

Each distinct id travels once. Ids are routed on the host, where the engines need their counts.
"""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._arrays import Array, dtype_name, library_of
from .._collectives import Engine, announce, raise_on_every_rank
from .._errors import ParameterMismatchError
from .._ext import load_kernels
from .shards import ShardedTable
from .sparse import SparseRows

if TYPE_CHECKING:
    from .._ext.kernels import grouping
else:
    grouping = load_kernels("grouping")

_FAILED = -1


class Fetched(NamedTuple):
    """The rows of one lookup: that of its i-th id is `rows[positions[i]]`."""

    rows: Array
    positions: Array
    table_shape: tuple[int, ...]


class Outgoing(NamedTuple):
    """A gradient with each row once, in the order of the owners."""

    ids: np.ndarray
    values: Array
    counts: list[int]  # for each owner


def fetch(table: ShardedTable, name: str, ids: Array | Exception) -> Fetched:
    """The rows at checked 1-D ids. A rank that has none gives its error, and then all raise."""
    engine, local = table._engine, table._local
    library, failed = library_of(local), isinstance(ids, Exception)
    counts = [_FAILED] * engine.size
    if not failed:
        keys, positions = grouping.distinct(_keys(table, library.to_host(ids)), _key_limit(table))
        counts = _counts(table, keys)
    arriving, is_same = announce(engine, "a lookup in a ShardedTable", table._facts(name), counts)
    if _FAILED in (asked := arriving.tolist()):
        raise_on_every_rank(engine, ids if failed else None)
    if not is_same:
        raise ParameterMismatchError(
            f"this rank looks up {name or 'a table'} of shape {table.shape} and dtype "
            f"{dtype_name(local)} while another looks up a different table; every rank must make "
            "its tables, and its lookups, in the same order"
        )
    wanted = start_exchange(engine, keys % _longest_shard(table), counts, asked)()
    with library.selecting(local):
        rows = library.take_rows(local, _as_indices(wanted, local))
    rows = start_exchange(engine, rows, asked, counts)()
    return Fetched(rows, _as_indices(positions, local), table.shape)


def outgoing(table: ShardedTable, rows: SparseRows, label: str) -> Outgoing:
    """Sum the repeats in a table's gradient, in its work dtype."""
    rows._check_indices(label)
    keys = _keys(table, library_of(rows.indices).to_host(rows.indices))
    merged = rows._renumbered(_as_indices(keys, rows.indices), _key_limit(table))._merged(label)
    keys = library_of(merged.indices).to_host(merged.indices).astype(np.int64, copy=False)
    owners, local_rows = np.divmod(keys, _longest_shard(table))
    return Outgoing(local_rows * table._engine.size + owners, merged.values, _counts(table, keys))


def start_delivery(
    table: ShardedTable, mine: Outgoing, received: Sequence[int]
) -> Callable[[], SparseRows]:
    """Its result gives the rows that the ranks have for this one, in the order of the ranks."""
    ids = start_exchange(table._engine, mine.ids, mine.counts, received)
    values = start_exchange(table._engine, mine.values, mine.counts, received)
    return lambda: SparseRows(_as_indices(ids(), table._local), values(), table.shape)


def start_exchange(
    engine: Engine, rows: Array, sent: Sequence[int], received: Sequence[int]
) -> Callable[[], Array]:
    """Send each rank its count of the rows. The result waits for theirs, and puts them beside."""
    library, dtype, inner = library_of(rows), dtype_name(rows), tuple(rows.shape[1:])
    device, width, shape = library.device(rows), math.prod(inner), (sum(received), *inner)
    if engine.reaches(rows):
        result = library.empty(shape, dtype, device)
        mine, theirs = rows.reshape(-1), result.reshape(-1)
    else:
        # As bytes, since not every engine has every dtype.
        staged = np.ascontiguousarray(library.to_host(rows))
        result, width = np.empty(shape, staged.dtype), width * staged.itemsize
        mine, theirs = staged.reshape(-1).view(np.uint8), result.reshape(-1).view(np.uint8)
    wait = engine.all_to_all(mine, [n * width for n in sent], theirs, [n * width for n in received])

    def finish() -> Array:
        wait()
        return result if engine.reaches(mine) else library.from_host(result, dtype, device)

    return finish


def _longest_shard(table: ShardedTable) -> int:
    return max(1, -(-table.shape[0] // table._engine.size))


def _key_limit(table: ShardedTable) -> int:
    return _longest_shard(table) * table._engine.size


def _keys(table: ShardedTable, ids: np.ndarray) -> np.ndarray:
    """The ids' places if the shards were laid end to end, so that sorting groups them by owner."""
    ids, size, longest = ids.astype(np.int64, copy=False), table._engine.size, _longest_shard(table)
    local_rows = ids // size
    return (ids - local_rows * size) * longest + local_rows


def _counts(table: ShardedTable, keys: np.ndarray) -> list[int]:
    bounds = keys.searchsorted(np.arange(table._engine.size + 1) * _longest_shard(table))
    counts: list[int] = (bounds[1:] - bounds[:-1]).tolist()
    return counts


def _as_indices(values: np.ndarray, like: Array) -> Array:
    library = library_of(like)
    dtype = library.widest("int", library.device(like))
    return library.from_host(values.astype(dtype, copy=False), dtype, library.device(like))

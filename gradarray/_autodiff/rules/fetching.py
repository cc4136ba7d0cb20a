"""The start of a lookup in a `ShardedTable`: checking its ids, and fetching their rows.

The rest of the lookup is that of any table. The table's token is its operand, and so gets the
gradient, while the values are read from the fetched rows.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ..._arrays import Array, library_of
from ..._containers.routing import Fetched, fetch
from ..._containers.shards import ShardedTable
from ..._errors import InvalidArgumentError, NotDifferentiableError
from ..._program.active import active
from ..batching.core import is_batched
from ..repeats import once
from ..traced import plain
from .bags import Bags, bags_of
from .lookup import Ids, checked_ids

Checked = TypeVar("Checked", Ids, Bags)


def fetched_ids(table: ShardedTable, ids: Any, padding_id: int | None) -> Ids:
    return _collective(_fetch_ids, table, ids, padding_id)


def fetched_bags(
    table: ShardedTable, ids: Any, offsets: Any, padding_id: int | None, mean: bool
) -> Bags:
    return _collective(_fetch_bags, table, ids, offsets, padding_id, mean, active.get() is not None)


def _collective(function: Callable[..., Checked], table: ShardedTable, *args: Any) -> Checked:
    if any(map(is_batched, args)):
        raise NotDifferentiableError(
            "vmap cannot batch a lookup in a ShardedTable; look up all the rows first, and give "
            "those to the batched function"
        )
    token, recorder = plain(table._token), active.get()
    if recorder is None:
        return function(token, table._origin or table, table._name, *args)
    # With a stand-in among its arguments, the call is recorded even if the ids are constants.
    args = recorder.own(token), table._origin or table, table._name, *args
    checked: Checked = once(lambda: recorder.call_whole(function, args, True))
    return checked


def _fetch_ids(token: Array, table: ShardedTable, name: str, ids: Any, padding_id: Any) -> Ids:
    try:
        checked = checked_ids("ids", ids, token, table.shape[0], padding_id)
    except Exception as error:
        _fetch_once(table, name, error)
        raise
    return checked._replace(fetched=_fetch_once(table, name, checked.flat))


def _fetch_bags(token: Array, table: ShardedTable, name: str, *args: Any) -> Bags:
    try:
        bags = bags_of(token, table.shape, *args)
    except Exception as error:
        _fetch_once(table, name, error)
        raise
    return bags._replace(fetched=_fetch_once(table, name, bags.ids))


def _fetch_once(table: ShardedTable, name: str, ids: Array | Exception) -> Fetched:
    fetched: Fetched
    first_table, first_ids, fetched = once(lambda: (table, ids, fetch(table, name, ids)))
    if first_ids is not ids and not (first_table is table and _are_equal(first_ids, ids)):
        raise InvalidArgumentError(
            "jit or remat ran the function again, and its lookups in a ShardedTable were not the "
            "same; draw or choose the ids outside the function, and pass them in"
        )
    return fetched


def _are_equal(first: Array, second: Array | Exception) -> bool:
    if isinstance(second, Exception) or first.shape != second.shape:
        return False
    with library_of(first).selecting(first):
        return bool(library_of(first).xp.all(first == second))

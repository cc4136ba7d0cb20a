"""A step of sharded parameters: all ranks share its errors, its norm and its decision to skip."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Array, library_of, on_device_of
from .._backends import combine_norms
from .._collectives import Engine, announce, on_every_rank
from .._containers.entries import Entry, as_entry, label_for, summed
from .._containers.gradients import Gradients, leaves_of
from .._containers.norms import total_norm
from .._containers.parameters import grouped, listing
from .._containers.shards import Shard, ShardedTable, is_dtensor
from .._containers.sparse import IdleRows, OwnRowsShape, SparseRows
from .._containers.tree import Tree
from .._errors import InvalidArgumentError, ParameterMismatchError
from .step import Update, checked_grad_scale, checked_max_norm, unaliased

_ABSENT, _EMPTY, _PRESENT = range(3)
_STEP = "an optimizer's step"
_COPY = attrgetter("engine", "is_first_copy")


class Part(NamedTuple):
    """The updates of parameters that are split alike. Without an engine, every rank has them."""

    updates: Sequence[Update]
    engine: Engine | None = None
    is_first_copy: bool = True


def agree(
    engines: Sequence[Engine],
    plan: Callable[[], tuple[Sequence[Part], Sequence[float]]],
    flag_count: int,
    measures: bool,
) -> tuple[list[Update], np.ndarray, np.ndarray]:
    """Plan a step on every rank, with one small message for each engine. If any raises, all do.

    `plan` gives the parts, and `flag_count` numbers. Returns the updates, whose norms together are
    that of the whole model if `measures`; and the least and the greatest of each flag.
    """
    parts: Sequence[Part] = ()
    error, flags = None, np.zeros(flag_count)
    norms: dict[Engine | None, float] = {}
    unbounded = 0.0
    try:
        parts, flags[:] = plan()
        for (engine, is_first), own in grouped(parts if measures else (), _COPY).items():
            norm = float(total_norm([u.norm() for part in own for u in part.updates]))
            if not math.isfinite(norm):
                # This must reach every rank, even from a later copy or a part of the mesh.
                unbounded += norm
            elif is_first:
                norms[engine] = norm
    except Exception as caught:
        error = caught
    # The greatest of each of these is handed on from engine to engine, and so reaches every rank.
    greatest, totals = np.concatenate([[norms.get(None, 0.0) + unbounded], flags, -flags]), []
    for engine in engines:
        try:
            facts = greatest.tobytes() if error is None else b""
            each, is_same = announce(engine, _STEP, facts, norms.get(engine, 0.0))
            totals.append(combine_norms(each.tolist(), 2))
            if not is_same:
                greatest = _greatest(engine, greatest, error)
        except Exception as caught:
            error = caught
    if error is not None:
        raise error
    norm = combine_norms([float(greatest[0]), *totals], 2)
    return _with_norm(parts, norm), -greatest[1 + flag_count :], greatest[1 : 1 + flag_count]


def _greatest(engine: Engine, numbers: np.ndarray, error: Exception | None) -> np.ndarray:
    """Of each number over the ranks, unless one has an error."""
    import json

    def report() -> tuple[None, list[float]]:
        if error is not None:
            raise error
        return None, numbers.tolist()

    reports = list(map(json.loads, on_every_rank(engine, report, _STEP)[1]))
    if len(set(map(len, reports))) > 1:
        raise ParameterMismatchError("the ranks' optimizers hold different sharded parameters")
    greatest: np.ndarray = np.max(reports, axis=0)
    return greatest


def check_settings(least: np.ndarray, greatest: np.ndarray, *settings: str) -> None:
    """The first flags are these settings, with a negative number for None."""
    for setting, *ends in zip(settings, least.tolist(), greatest.tolist(), strict=False):
        low, high = (None if x < 0 else x for x in ends)
        if low != high:
            raise InvalidArgumentError(
                f"{setting} must be the same on every rank, got {low} and {high}"
            )


def _with_norm(parts: Sequence[Part], norm: float) -> list[Update]:
    updates = [Update(lambda: 0.0, update.apply) for part in parts for update in part.updates]
    return [Update(lambda: norm, lambda _: None), *updates]


def plan_across_ranks(
    shards: Mapping[str, Shard],
    grads: Gradients | Tree,
    params: Mapping[str, Array],
    plan: Callable[[Mapping[str, Any]], list[Update]],
    grad_scale: float | None,
    max_norm: float | None,
    compares_copies: bool,
) -> list[Update]:
    """`plan` of the gradients' leaves, for an optimizer that holds the shards' local arrays.

    With `compares_copies`, the other parameters that it moves must be equal on all ranks.
    """
    entries: dict[str, Entry] = {}
    # The ranks may have listed their parameters in different orders.
    shards = dict(sorted(shards.items()))

    def split(name: str) -> tuple[Any, ...]:
        return (shards[name].engine, shards[name].is_first_copy) if name in shards else ()

    def copies() -> list[str]:
        return sorted(entries.keys() - shards.keys())

    def planned(unread: set[str]) -> list[Part]:
        # A table's step is counted on every rank if any has rows, to keep their counts equal.
        given = {
            name: IdleRows(entry.indices, entry.values, entry.shape)
            if name in shards and name not in unread and _state(entry) == _EMPTY
            else entry
            for name, entry in entries.items()
        }
        sets = grouped(given, split) or {(): []}
        return [Part(plan({name: given[name] for name in sets[key]}), *key) for key in sets]

    def first_plan() -> tuple[list[Part], list[float]]:
        entries.update(unaliased(_localised(shards, leaves_of(grads)), params.values()))
        scale = -1 if grad_scale is None else checked_grad_scale(grad_scale)
        limit = -1 if max_norm is None else checked_max_norm(max_norm) or 0
        parts = planned(set())
        digest = _digest([params[name] for name in copies()]) if compares_copies else -1
        return parts, [scale, limit, digest, *(_state(entries.get(name)) for name in shards)]

    engines = list(dict.fromkeys(shard.engine for shard in shards.values()))
    measures = grad_scale is not None or max_norm is not None
    updates, least, greatest = agree(engines, first_plan, 3 + len(shards), measures)
    check_settings(least, greatest, "grad_scale", "max_norm")
    if 0 <= least[2] < greatest[2]:
        raise ParameterMismatchError(
            "parameters that are not sharded must start equal on every rank, but the ranks differ "
            f"in {listing(copies())}, or some of them; draw those "
            "from one seed, or give a rank's own parameters to another optimizer"
        )
    unread = set()
    for name, low, high in zip(shards, least[3:], greatest[3:], strict=True):
        if low == _ABSENT != high:
            raise ParameterMismatchError(f"{label_for(name)} is given on some ranks but not on all")
        if high == _EMPTY:
            unread.add(name)
    updates = _with_norm(planned(unread), float(updates[0].norm())) if unread else updates
    if stepped := [shards[n].leaf for n in entries if n in shards and is_dtensor(shards[n].leaf)]:
        from .._containers.dtensors import mark_written

        updates.append(Update(float, lambda _: mark_written(stepped)))
    return updates


def refuse_own_rows(leaves: Mapping[str, Any]) -> None:
    """For the gradients of parameters that are not sharded."""
    for name, leaf in leaves.items():
        if isinstance(leaf, SparseRows) and type(leaf.shape) is OwnRowsShape:
            raise ParameterMismatchError(
                f"{label_for(name)} has one rank's rows of a ShardedTable, but the optimizer has "
                "no such table of that name; make the optimizer from the table itself"
            )


def _digest(arrays: Sequence[Array]) -> int:
    digest = 0
    for array in arrays:
        digest = zlib.crc32(np.ascontiguousarray(library_of(array).to_host(array)).data, digest)
    return digest


def _state(entry: Entry | None) -> int:
    if entry is None:
        return _ABSENT
    return _EMPTY if isinstance(entry, SparseRows) and entry._is_empty() else _PRESENT


def _localised(shards: Mapping[str, Shard], leaves: Mapping[str, Any]) -> dict[str, Any]:
    """The gradients of the local arrays. Those of a tied shard are summed."""
    entries, given = {name: leaf for name, leaf in leaves.items() if name not in shards}, {**leaves}
    # This is collective, so it goes in one order, and before anything that a rank could refuse.
    for name, shard in shards.items():
        if name in given and is_dtensor(shard.leaf):
            from .._containers.dtensors import redistributed

            given[name] = redistributed(given[name], shard.leaf)
    refuse_own_rows(entries)
    for names in grouped(filter(shards.__contains__, leaves), lambda n: id(shards[n])).values():
        own = [_local_gradient(name, given[name], shards[name]) for name in names]
        entries[names[0]] = own[0] if len(own) == 1 else summed(own)
    return entries


def _local_gradient(name: str, leaf: Any, shard: Shard) -> Entry:
    if not isinstance(shard.leaf, ShardedTable):
        from .._containers.dtensors import check_current, local_gradient

        check_current(name, shard)
        return local_gradient(name, leaf, shard.leaf)
    entry, label = as_entry(name, leaf), label_for(name)
    shard.leaf._check_gradient(label, entry)
    entry._check_indices(label)
    library, rank, size = library_of(entry.indices), shard.engine.rank, shard.engine.size
    with on_device_of(entry.indices):
        ids = library.as_indices(entry.indices)
        rows = ids // size
        if bool(library.xp.any(rows * size + rank != ids)):
            raise InvalidArgumentError(
                f"{label} has rows that belong to another rank; send them to their owners "
                "with all_reduce(grads, params=params)"
            )
    return entry._renumbered(rows, shard.local.shape[0])

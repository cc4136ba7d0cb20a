"""One norm over many gradients, and the factor that clips it."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, library_of, on_device_of
from .._backends import Number, backend_for, combine_norms
from .._collectives import Engine
from .entries import Entry, merged_entry, values_of
from .parameters import grouped
from .shards import is_dtensor


def entries_norm(entries: Mapping[str, Entry], order: float) -> Number:
    return merged_norm([merged_entry(name, entry) for name, entry in entries.items()], order)


def merged_norm(entries: Iterable[Entry], order: float) -> Number:
    """Of entries without repeated rows. Those that are spread over ranks are counted on all."""
    norms = []
    for engine, parts in grouped(map(_part_of, entries), operator.itemgetter(0)).items():
        norm = _arrays_norm([values for _, values, is_first in parts if is_first], order)
        if engine is not None:
            # A later copy of a shard counts only if it is not finite.
            copies = [values for _, values, is_first in parts if not is_first]
            copied = float(_arrays_norm(copies, order))
            mine = float(norm) if math.isfinite(copied) else copied
            norm = combine_norms(engine.gather(np.array([mine]))[:, 0].tolist(), order)
        norms.append(norm)
    return total_norm(norms, order)


def _part_of(entry: Entry) -> tuple[Engine | None, Array, bool]:
    """The ranks that share an entry, this rank's values, and whether it has their first copy."""
    if not is_dtensor(entry):
        return getattr(entry.shape, "engine", None), values_of(entry), True
    from .dtensors import shard_of_dtensor, summed_up

    shard = shard_of_dtensor(summed_up(entry))
    return shard.engine, shard.local, shard.is_first_copy


def _arrays_norm(arrays: Sequence[Array], order: float) -> Number:
    norms = []
    for group in grouped(arrays, place_of).values():
        with on_device_of(group[0]):
            norms.append(backend_for(*group).norm(group, order))
    return total_norm(norms, order)


def place_of(array: Array) -> tuple[str, str]:
    """Arrays with one place can meet in one operation."""
    library = library_of(array)
    return library.name, str(library.device(array))


def total_norm(norms: Sequence[Number], order: float = 2) -> Number:
    """The norm of the whole from those of its parts, left on the device if they share one."""
    if len(norms) == 1:
        return norms[0]
    places = {None if isinstance(norm, float) else place_of(norm) for norm in norms}
    if len(places) == 1 and None not in places:
        with on_device_of(norms[0]):
            stacked = library_of(norms[0]).xp.stack(list(norms))
            return backend_for(stacked).norm([stacked], order)
    return combine_norms([float(norm) for norm in norms], order)


def clip_factor(norm: Any, max_norm: float) -> Number:
    """`min(1, max_norm / norm)`, which is NaN for a NaN norm."""
    if max_norm == math.inf:
        return 1.0
    if isinstance(norm, float):
        return 1.0 if norm <= max_norm else max_norm / norm
    xp = library_of(norm).xp
    with on_device_of(norm):
        one = xp.ones_like(norm)
        return xp.where(norm <= max_norm, one, max_norm / xp.where(norm == 0, one, norm))

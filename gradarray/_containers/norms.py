"""One norm over many gradients, and the factor that clips it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, library_of, on_device_of
from .._backends import Number, backend_for, combine_norms
from .._collectives import Engine, announce
from .entries import Entry, merged_entry, values_of
from .parameters import grouped
from .shards import is_dtensor

_DTENSORS = object()


def entries_norm(entries: Mapping[str, Entry], order: float) -> Number:
    return merged_norm([merged_entry(name, entry) for name, entry in entries.items()], order)


def merged_norm(entries: Iterable[Entry], order: float) -> Number:
    """Of entries without repeated rows. Those that are spread over ranks are counted on all."""
    norms: list[Number] = []
    for spread, own in grouped(entries, _spread_of).items():
        if spread is _DTENSORS:
            norms += _dtensor_norms(own, order)
        else:
            norm = _arrays_norm(list(map(values_of, own)), order)
            norms.append(norm if spread is None else _over_ranks(spread, norm, order))
    return total_norm(norms, order)


def _spread_of(entry: Entry) -> Any:
    """The engine of rows that each rank has its own of, `_DTENSORS`, or None."""
    if type(entry) is np.ndarray:
        return None
    return _DTENSORS if is_dtensor(entry) else getattr(entry.shape, "engine", None)


def _dtensor_norms(entries: Iterable[Entry], order: float) -> Iterator[float]:
    from .dtensors import shard_of_dtensor, summed_up

    shards = [shard_of_dtensor(summed_up(entry)) for entry in entries]
    for engine, own in grouped(shards, lambda shard: shard.engine).items():
        first, later = (
            float(_arrays_norm([s.local for s in own if s.is_first_copy == is_first], order))
            for is_first in (True, False)
        )
        # A later copy of a shard counts only if it is not finite.
        yield _over_ranks(engine, first if math.isfinite(later) else later, order)


def _over_ranks(engine: Engine, norm: Number, order: float) -> float:
    norms, _ = announce(engine, "a norm or all_finite of sharded gradients", b"", float(norm))
    return combine_norms(norms.tolist(), order)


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

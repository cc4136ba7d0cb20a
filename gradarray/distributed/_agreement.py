"""Before any value travels, the ranks agree on what each holds, or all raise the same error."""

import functools
import json
from typing import Any, NamedTuple

from .. import _errors
from .._arrays import Array, library_of, work_dtype
from .._containers.entries import label_for


class Location(NamedTuple):
    """Where an array is, in terms that hold on every rank, though each has its own GPU."""

    library: str
    device_type: str


class Spec(NamedTuple):
    """What every rank knows about one name."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    location: Location
    rows: tuple[int, ...] | None  # the number on each rank, if the sum stays sparse
    on_all_ranks: bool


def location_of(array: Array) -> Location:
    library = library_of(array)
    if library.on_host(array):
        return Location(library.name, "cpu")
    return Location(library.name, getattr(library.device(array), "type", "gpu"))


# Dense gradients give the same manifests at every step.
@functools.lru_cache(maxsize=2)
def agreed_specs(reports: tuple[str, ...]) -> tuple[Spec, ...]:
    """The union of the names in the ranks' manifests, in order of first appearance."""
    manifests = list(map(json.loads, reports))
    means = [manifest["mean"] for manifest in manifests]
    if len(set(means)) > 1:
        raise _errors.InvalidArgumentError(f"mean must be the same on every rank, got {means}")
    for rank, manifest in enumerate(manifests):
        if manifest["tables"] != manifests[0]["tables"]:
            raise _errors.ParameterMismatchError(
                f"params must have the same ShardedTables on every rank, but rank 0 has "
                f"{manifests[0]['tables']} and rank {rank} has {manifest['tables']}"
            )
    holders: dict[str, dict[int, Any]] = {}
    for rank, manifest in enumerate(manifests):
        for name, described in manifest["entries"].items():
            holders.setdefault(name, {})[rank] = described
    return tuple(_agreed_spec(name, by_rank, len(manifests)) for name, by_rank in holders.items())


def _agreed_spec(name: str, by_rank: dict[int, Any], size: int) -> Spec:
    first, (shape, dtype, location, _) = next(iter(by_rank.items()))
    sparse = True
    for rank, (other_shape, other_dtype, other_location, count) in by_rank.items():
        if other_shape != shape:
            raise _errors.ParameterMismatchError(
                f"{label_for(name)} has shape {tuple(shape)} on rank {first}, "
                f"but {tuple(other_shape)} on rank {rank}"
            )
        if other_location != location:
            raise _errors.ParameterMismatchError(
                f"{label_for(name)} is a {location[0]} array on {location[1]} on rank {first}, "
                f"but a {other_location[0]} array on {other_location[1]} on rank {rank}"
            )
        if other_dtype != dtype:
            dtype = work_dtype(dtype, other_dtype)
        sparse = sparse and count is not None
    rows = tuple(by_rank[r][3] if r in by_rank else 0 for r in range(size)) if sparse else None
    return Spec(name, tuple(shape), dtype, Location(*location), rows, len(by_rank) == size)

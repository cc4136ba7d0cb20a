"""torch's `DTensor` as a `Shard`. This module is imported only once one has been seen."""

import functools
from typing import Any

from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from .._arrays import Array
from .._collectives import Engine, MeshEngine, engine_for
from .._errors import InvalidArgumentError, ParameterMismatchError
from .entries import label_for
from .shards import Shard, is_dtensor


def shard_of_dtensor(tensor: Any) -> Shard:
    mesh, placements = tensor.device_mesh, tensor.placements
    if any(placement.is_partial() for placement in placements):
        raise InvalidArgumentError(f"a parameter cannot be a partial sum, got {placements}")
    sizes, starts = compute_local_shape_and_global_offset(tensor.shape, mesh, placements)
    region = tuple(slice(a, a + n, 1) for a, n in zip(starts, sizes, strict=True))
    places = zip(placements, mesh.get_coordinate(), strict=True)
    is_first = not any(placement.is_replicate() and index for placement, index in places)
    local = tensor._local_tensor
    return Shard(tensor, local, tuple(tensor.shape), region, _engine_of(mesh), is_first)


def local_gradient(name: str, gradient: Any, shard: Shard) -> Array:
    """The part of a `DTensor`'s gradient that belongs to this rank's shard."""
    if not is_dtensor(gradient) or (gradient.device_mesh, gradient.placements) != (
        shard.leaf.device_mesh,
        shard.leaf.placements,
    ):
        raise ParameterMismatchError(f"{label_for(name)} must be a DTensor, placed as it is")
    return gradient._local_tensor


@functools.lru_cache(maxsize=16)
def _engine_of(mesh: Any) -> Engine:
    axes = [engine_for(group) for group in mesh.get_all_groups()]
    return axes[0] if len(axes) == 1 else MeshEngine(axes)

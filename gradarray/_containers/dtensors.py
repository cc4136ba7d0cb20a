"""torch's `DTensor` as a `Shard`. This module is imported only once one has been seen."""

import copy
import itertools
import operator
from typing import Any

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import Replicate

from .._arrays import Array
from .._arrays.memory import identity
from .._arrays.torch import is_plain
from .._collectives import Engine, MeshEngine, engine_for
from .._errors import InvalidArgumentError, ParameterMismatchError
from .entries import label_for
from .shards import Shard, is_dtensor


def shard_of_dtensor(tensor: Any) -> Shard:
    mesh, placements, local = tensor.device_mesh, tensor.placements, local_of(tensor)
    if (coordinate := mesh.get_coordinate()) is None:
        raise InvalidArgumentError(
            f"this rank is not in the mesh of a DTensor, {mesh}; give each rank only its own"
        )
    if any(placement.is_partial() for placement in placements):
        raise InvalidArgumentError(f"a parameter cannot be a partial sum, got {placements}")
    if not is_plain(type(local)):
        raise InvalidArgumentError(
            f"a DTensor holds a {type(local).__name__}, a tensor subclass that defines its own "
            "operations, which gradarray cannot serve"
        )
    region = tuple(_span(tensor, axis, coordinate) for axis in range(tensor.ndim))
    expected = tuple(span.stop - span.start for span in region)
    if tuple(local.shape) != expected and (local.numel() or all(expected)):
        raise InvalidArgumentError(
            f"a DTensor of shape {tuple(tensor.shape)}, placed as {placements}, must have a local "
            f"tensor of shape {expected} on this rank, got {tuple(local.shape)}"
        )
    places = zip(placements, coordinate, strict=True)
    is_first = not any(placement.is_replicate() and index for placement, index in places)
    return Shard(tensor, local, tuple(tensor.shape), region, _engine_of(mesh), is_first)


def local_of(tensor: Any) -> Array:
    """This rank's values themselves, outside autograd."""
    local = tensor._local_tensor
    return local.wait() if isinstance(local, AsyncCollectiveTensor) else local


def placed_like(local: Array, leaf: Any) -> Any:
    """The `DTensor` over `local` that is split as `leaf` is. It may lack the later axes."""
    # `DTensor.from_local` would move a shard that FSDP has offloaded to the CPU.
    spec, shape = copy.copy(leaf._spec), leaf.shape[: local.ndim]
    strides = leaf.stride() if shape == leaf.shape else torch.empty(shape, device="meta").stride()
    spec.tensor_meta = type(spec.tensor_meta)(shape, strides, local.dtype)
    return type(leaf)(local, spec, requires_grad=False)


def are_placed_alike(first: Any, second: Any) -> bool:
    """Whether two `DTensor`s are split in the same way, and hold the same rank's part."""
    if first._spec is second._spec:
        return True
    one, other = first.device_mesh, second.device_mesh
    return bool(
        first.placements == second.placements
        and (one is other or (one == other and one.get_coordinate() == other.get_coordinate()))
    )


def redistributed(gradient: Any, leaf: Any) -> Any:
    """A gradient split as its parameter is, with partial sums added up. This is collective.

    One that cannot belong to `leaf` is returned as it is, for `local_gradient` to refuse.
    """
    if not is_dtensor(gradient) or are_placed_alike(gradient, leaf):
        return gradient
    if (gradient.device_mesh, gradient.shape) != (leaf.device_mesh, leaf.shape):
        return gradient
    return gradient.detach().redistribute(placements=leaf.placements)


def summed_up(gradient: Any) -> Any:
    """The same `DTensor` with no partial sums left. This is collective."""
    placements = [Replicate() if p.is_partial() else p for p in gradient.placements]
    is_summed = tuple(placements) == gradient.placements
    return gradient if is_summed else gradient.detach().redistribute(placements=placements)


def added_into(total: Any, gradient: Any) -> Any:
    """`total + gradient`, in the memory of `total` unless its partial sums must be added first."""
    is_linear = all(getattr(p, "reduce_op", "sum") in ("sum", "avg") for p in total.placements)
    total = total if is_linear and are_placed_alike(total, gradient) else summed_up(total)
    local_of(total).detach().add_(local_of(redistributed(gradient, total)).detach())
    return total


def local_gradient(name: str, gradient: Any, leaf: Any) -> Array:
    """This rank's part of a `redistributed` gradient."""
    if not is_dtensor(gradient):
        came = type(gradient).__name__
    elif gradient._spec is leaf._spec or (
        gradient.shape == leaf.shape and are_placed_alike(gradient, leaf)
    ):
        return local_of(gradient)
    else:
        came = f"shape {tuple(gradient.shape)} on {gradient.device_mesh}"
    raise ParameterMismatchError(
        f"{label_for(name)} must be a DTensor of shape {tuple(leaf.shape)} on {leaf.device_mesh}, "
        f"as its parameter is; got {came}"
    )


def check_current(name: str, shard: Shard) -> None:
    """Refuse to train memory that the `DTensor` has given up, as FSDP does to pad a shard."""
    local = local_of(shard.leaf)
    if local is not shard.local and local.numel() and identity(local) != identity(shard.local):
        raise InvalidArgumentError(
            f"{name!r} has moved to other memory since the optimizer was made; make a new one, "
            "under FSDP after the first backward pass"
        )


def mark_written(tensors: list[Any]) -> None:
    """Let autograd notice a step, of which the kernels tell only the local tensors."""
    torch.autograd.graph.increment_version([t for t in tensors if not t.is_inference()])


def _span(tensor: Any, axis: int, coordinate: Any) -> slice:
    """This rank's indices along an axis, which each mesh axis in turn cuts as `torch.chunk`."""
    cuts: list[tuple[int, int]] = []
    for mesh_axis, placement in reversed(list(enumerate(tensor.placements))):
        if getattr(placement, "dim", None) not in (axis, axis - tensor.ndim):
            continue
        # A strided shard cuts after later mesh axes have made `split_factor` pieces.
        pieces = list(itertools.accumulate((count for count, _ in cuts), operator.mul, initial=1))
        if (factor := getattr(placement, "split_factor", 1)) not in pieces:
            raise InvalidArgumentError(
                f"a DTensor's shard must be one block, which {tensor.placements} does not give"
            )
        cut = tensor.device_mesh.size(mesh_axis), coordinate[mesh_axis]
        cuts.insert(pieces.index(factor), cut)
    start, stop = 0, tensor.shape[axis]
    for count, index in cuts:
        length = -((start - stop) // count)
        start, stop = (min(start + end * length, stop) for end in (index, index + 1))
    return slice(start, stop, 1)


def _engine_of(mesh: Any) -> Engine:
    axes = [engine_for(group) for group in mesh.get_all_groups()]
    return axes[0] if len(axes) == 1 else MeshEngine(axes)

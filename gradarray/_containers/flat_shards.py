"""FSDP1's shards, which are plain tensors. Only torch's users import this module."""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor


def managed_by_fsdp1(params: Iterable[Tensor]) -> list[Tensor]:
    """Its flat parameters, or with `use_orig_params` the views of them."""
    return [param for param in params if getattr(param, "_fsdp_flattened", False)]


def keep_their_shapes(managed: Collection[Tensor]) -> bool:
    """Whether some are under `NO_SHARD`. Then a vector may be either a shard or a whole bias."""
    return any(param.ndim != 1 for param in managed)


def sharded_by_fsdp1(params: Iterable[Tensor]) -> set[int]:
    """The ids of those that can be seen to be shards."""
    managed = managed_by_fsdp1(params)
    if not managed or keep_their_shapes(managed) or not _has_other_ranks():
        return set()
    return {id(p) for p in managed if p.shape != vars(p).get("_unpadded_unsharded_size")}


def _has_other_ranks() -> bool:
    return torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1

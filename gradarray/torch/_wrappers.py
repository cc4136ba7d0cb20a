"""Signs of the wrappers that hand an optimizer a share of the model as plain tensors."""

import itertools
import sys
from collections.abc import Collection, Iterable
from types import FrameType
from typing import Any

import torch
from torch import Tensor


def enclosing_zero() -> Any:
    """The `ZeroRedundancyOptimizer` that is making its local optimizer in this call, or None."""
    frame = _caller("torch.distributed.optim.zero_redundancy_optimizer", "_init_local_optimizer")
    return frame and frame.f_locals["self"]


def is_only_making_state() -> bool:
    """torch's checkpoints take a step of zero on the ranks that have no state, and only there."""
    return _caller("torch.distributed.checkpoint.state_dict", "_init_optim_state") is not None


def take_out_of_groups(zero: Any, options: Iterable[str]) -> None:
    """Undo its copying of these arguments into every group, and so into `state_dict()`."""
    groups = [*zero.param_groups, *itertools.chain(*zero._partition_parameters())]
    for option in zero.defaults.keys() & options:
        argument = zero.defaults.pop(option)
        for group in groups:
            if option in group and group[option] is argument:
                del group[option]


def managed_by_fsdp1(params: Iterable[Tensor]) -> list[Tensor]:
    """Its flat parameters, or with `use_orig_params` the views of them."""
    return [param for param in params if vars(param).get("_fsdp_flattened")]


def keep_their_shapes(managed: Collection[Tensor]) -> bool:
    """Whether some are under `NO_SHARD`. Then a vector may be either a shard or a whole bias."""
    return any(param.ndim != 1 for param in managed)


def sharded_by_fsdp1(params: Iterable[Tensor]) -> set[int]:
    """The ids of those that can be seen to be shards."""
    managed = managed_by_fsdp1(params)
    if not managed or keep_their_shapes(managed) or not _has_other_ranks():
        return set()
    return {id(p) for p in managed if p.shape != vars(p).get("_unpadded_unsharded_size")}


def _caller(module: str, function: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1) if module in sys.modules else None
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") == module:
            break
        frame = frame.f_back
    return frame


def _has_other_ranks() -> bool:
    return torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1

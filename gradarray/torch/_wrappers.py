"""Which of torch's wrappers is calling. None of them tells the optimizer."""

import itertools
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any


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


def _caller(module: str, function: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1) if module in sys.modules else None
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") == module:
            break
        frame = frame.f_back
    return frame

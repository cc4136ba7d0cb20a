"""Who unscales the gradients under `torch.amp.GradScaler`: the optimizer, or the scaler.

The scaler reads `_step_supports_amp_scaling`. If that is true, it leaves the gradients scaled,
lends `grad_scale` and `found_inf` to the optimizer, and calls `step` even after an overflow.
Training frameworks count on the opposite, as with torch's default optimizers: Lightning reads the
same attribute and then neither unscales for its hooks nor clips, and accelerate takes a call of
`step` to mean that nothing was skipped. Neither tells the optimizer that it is in charge, so the
answer has to depend on who is asking.
"""

import sys
from types import FrameType
from typing import Any

from torch.amp.grad_scaler import GradScaler

from .._optim.step import StepInfo

_FRAMEWORKS = frozenset({"accelerate", "lightning", "lightning_fabric", "pytorch_lightning"})


class UnscalesItself:
    """True only for a scaler that a program's own loop has called. An instance may override it."""

    def __get__(self, optimizer: Any, owner: type | None = None) -> bool:
        # A wrapper that imitates the optimizer's class would keep what the scaler lends to it.
        if optimizer is None or "step_info" not in vars(optimizer):
            return False
        asker = caller = sys._getframe(1)
        while _is_scaler(caller) and caller.f_back is not None:
            caller = caller.f_back
        if caller is asker:
            return False
        # ShardedGradScaler tells the other ranks of an overflow only when it unscales.
        is_framework = caller.f_globals.get("__name__", "").partition(".")[0] in _FRAMEWORKS
        if not (is_framework or optimizer._sharding.lacks_group):
            return True
        # The scaler now calls `step`, which replaces this, unless it skips.
        optimizer.step_info = StepInfo(skipped=True)
        return False


def share_overflow(optimizer: Any, overflowed: bool) -> None:
    """Tell the scaler that is stepping what all ranks found, so that their scales stay equal."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_scaler(frame):
        frame = frame.f_back
    if frame is None:
        return
    scaler = frame.f_locals["self"]
    found = scaler._per_optimizer_states[id(optimizer)]["found_inf_per_device"]
    # A rank without gradients has checked nothing, which `update` would refuse.
    if not found:
        found[scaler._scale.device] = scaler._scale.new_zeros(())
    for flag in found.values() if overflowed else ():
        flag.fill_(1)


def _is_scaler(frame: FrameType) -> bool:
    # Only methods are looked into, since reading a frame's locals keeps a copy of them alive.
    is_method = frame.f_code.co_varnames[:1] == ("self",) and frame.f_code.co_name == "step"
    return is_method and isinstance(frame.f_locals.get("self"), GradScaler)

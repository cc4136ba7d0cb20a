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
        if caller.f_globals.get("__name__", "").partition(".")[0] not in _FRAMEWORKS:
            return True
        # The scaler now calls `step`, which replaces this, unless it skips.
        optimizer.step_info = StepInfo(skipped=True)
        return False


def _is_scaler(frame: FrameType) -> bool:
    # Only methods are looked into, since reading a frame's locals keeps a copy of them alive.
    is_method = frame.f_code.co_varnames[:1] == ("self",) and frame.f_code.co_name == "step"
    return is_method and isinstance(frame.f_locals.get("self"), GradScaler)

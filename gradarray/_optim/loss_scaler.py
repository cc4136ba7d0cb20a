"""Dynamic loss scaling for float16 training."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from .._arrays.scalars import in_range, integer, positive
from .._containers.state import State, Stateful, check_keys, check_kind
from .._errors import CheckpointError, InvalidArgumentError
from .step import StepInfo


class LossScaler(Stateful):
    """A loss scale that backs off after a skipped step and grows after a run of good ones.

    Multiply the loss by `scale`, pass `grad_scale=scale` to the step, and give its result to
    `update`. The scale stays within `[min_scale, max_scale]`.

    Example:
        >>> scaler, opt = ga.LossScaler(), ga.SGD(np.zeros(1, "f2"))
        >>> scaler.update(opt.step(np.full(1, np.inf, "f2"), grad_scale=scaler.scale))
        >>> scaler.scale
        32768.0
    """

    def __init__(
        self,
        init_scale: float = 65536,
        growth_factor: float = 2,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        min_scale: float = 2**-14,
        max_scale: float = 2**32,
    ) -> None:
        self._growth = in_range("growth_factor", growth_factor, 1)
        self._backoff = in_range("backoff_factor", backoff_factor, 0, 1, include_low=False)
        self._interval = integer("growth_interval", growth_interval, 1)
        self._min = positive("min_scale", min_scale)
        self._max = in_range("max_scale", max_scale, self._min)
        self._scale = in_range("init_scale", init_scale, self._min, self._max, include_high=True)
        self._good_steps = 0

    @property
    def scale(self) -> float:
        """The factor for the next loss."""
        return self._scale

    def update(self, info: StepInfo) -> None:
        """Adjust the scale after a step that was given `grad_scale`."""
        skipped = getattr(info, "skipped", None)  # read once, as it waits for a device
        if skipped is None:
            raise InvalidArgumentError(
                f"expected the StepInfo of a step, got {type(info).__name__}"
            )
        if isinstance(info, StepInfo) and not info._could_skip:
            warnings.warn(
                "this step had no grad_scale, so it neither unscaled nor checked its gradients; "
                "pass grad_scale=scaler.scale to the step, or 1.0 if they are unscaled already",
                stacklevel=2,
            )
        if skipped:
            self._set(self._scale * self._backoff, 0)
        elif self._good_steps + 1 >= self._interval:
            self._set(self._scale * self._growth, 0)
        else:
            self._good_steps += 1

    def __repr__(self) -> str:
        return f"LossScaler(scale={self._scale:g})"

    def _set(self, scale: float, good_steps: int) -> None:
        self._scale, self._good_steps = min(max(scale, self._min), self._max), good_steps

    def _live_state(self) -> State:
        return {"kind": "LossScaler", "scale": self._scale, "good_steps": self._good_steps}

    def _plan_restore(self, state: Mapping[str, Any]) -> Callable[[], None]:
        check_kind(state, "LossScaler")
        check_keys("the loss scaler's state", state, self._live_state())
        scale, good_steps = state["scale"], state["good_steps"]
        if not (isinstance(scale, int | float) and 0 < scale < math.inf):
            raise CheckpointError(f"the loss scale must be positive and finite, got {scale!r}")
        if type(good_steps) is not int or good_steps < 0:
            raise CheckpointError(f"good_steps must be a count, got {good_steps!r}")
        return lambda: self._set(float(scale), good_steps)

"""The step of the first-order adapters: plan every group, then unscale, clip and update."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _scalars
from .._backends import Number, Scaling, stream_for
from .._ext.interrupts import uninterrupted
from .._optim.owner import warn_of_nothing_to_train
from .._optim.step import StepInfo, Update, run_step
from ._base import Adapter
from ._grad_scaler import UnscalesItself
from ._tensors import Group, Record, check_parameters, names_by_id


class Plan(NamedTuple):
    """A checked step, of which nothing has been written."""

    updates: list[Update]
    devices: set[torch.device]
    # Entries that are new or converted, each with the mapping and the parameter that it is for.
    records: list[tuple[dict[Tensor, Record], Tensor, Record]]


class FirstOrder(Adapter):
    """An optimizer that steps once along `.grad`.

    Attributes:
        max_norm: The norm to which all gradients, as one vector, are clipped; or None.
        step_info: The `StepInfo` of the last step.
    """

    _step_supports_amp_scaling = UnscalesItself()

    def __init__(
        self,
        params: Any,
        defaults: dict[str, Any],
        max_norm: float | None,
        stochastic_rounding: bool,
        seed: int,
    ) -> None:
        if max_norm is not None:
            max_norm = _scalars.in_range("max_norm", max_norm, include_high=True)
        self.max_norm = max_norm
        self._stochastic = _scalars.flag("stochastic_rounding", stochastic_rounding)
        self._seed = _scalars.integer("seed", seed, 0, 2**64 - 1)
        super().__init__(params, defaults)
        # Unlike `requires_grad`, a dtype does not change as training goes on.
        if not any(p.is_floating_point() for group in self.param_groups for p in group["params"]):
            warn_of_nothing_to_train(self)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("max_norm", "_stochastic", "_seed")}
        return {**super().__getstate__(), **own}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        # Not refused, since torch lets a program keep anything in a group.
        for option in sorted(param_group.keys() & {"max_norm", "stochastic_rounding"}):
            message = f"{option} in a group has no effect; it is an argument of the optimizer"
            warnings.warn(message, stacklevel=2)

    def _forget(self) -> None:
        self.step_info = StepInfo()
        # By id, the parameters that have had a gradient. Holding them keeps their ids unique.
        self._checked: dict[int, Tensor] = {}
        self._names: dict[int, str] = {}
        self._streams: dict[int, int] = {}

    def step(
        self, closure: Callable[[], Any] | None = None, *, max_norm: float | None = None
    ) -> Any:
        """Update the parameters that have a `.grad`, which is never changed.

        If this raises, no parameter or state has changed in any group, unless the error says so;
        but a Ctrl-C that comes while the step is writing is raised once the step is complete.

        Args:
            closure: Computes the gradients, and returns the loss.
            max_norm: Replaces `self.max_norm` for this step.

        Returns:
            What the closure returned, or None.
        """
        try:
            loss = None
            if closure is not None:
                with torch.enable_grad():
                    loss = closure()
            self._step(self.max_norm if max_norm is None else max_norm)
        except BaseException:
            # GradScaler would multiply the next scale by one that was left behind.
            for lent in ("grad_scale", "found_inf"):
                vars(self).pop(lent, None)
            raise
        return loss

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.no_grad()
    def _step(self, max_norm: float | None) -> None:
        plan = Plan([], set(), [])
        for group in self.param_groups:
            # A parameter that is listed twice is stepped once.
            active = {id(param): param for param in group["params"] if param.grad is not None}
            if not active.keys() <= self._checked.keys():
                self._check_newcomers()
            if active:
                self._plan_group(group, list(active.values()), plan)
        uninterrupted(self._carry_out, plan, max_norm)

    def _carry_out(self, plan: Plan, max_norm: float | None) -> None:
        unscaling = self._unscaling(plan.devices)
        if unscaling is None:
            self.step_info = run_step(plan.updates, None, max_norm)
        else:
            updates = [_unscaled(update, *unscaling) for update in plan.updates]
            self.step_info = run_step(updates, None, max_norm)
            self.step_info._finite = unscaling[1]
        if self.step_info._finite is not False:
            for store, param, record in plan.records:
                store.setdefault(param, {}).update(record)

    def _check_newcomers(self) -> None:
        params = [param for group in self.param_groups for param in group["params"]]
        names = names_by_id(self.param_groups)
        met = {id(p): p for p in params if p.grad is not None or id(p) in self._checked}
        check_parameters({names[key]: param for key, param in met.items()})
        if self._stochastic:
            self._streams = {id(p): stream_for(self._seed, str(i)) for i, p in enumerate(params)}
        self._names, self._checked = names, met

    def _unscaling(self, devices: set[torch.device]) -> tuple[Number, Any] | None:
        """Under GradScaler, the factor for the gradients and whether the step goes ahead."""
        found_inf, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        if not isinstance(found_inf, Tensor):
            return None
        # There is no scale if the gradients have been through `unscale_`.
        if devices == {found_inf.device} and not found_inf.is_cpu:
            finite = found_inf.reshape(()) == 0
            if scale is None:
                return 1.0, finite
            factor = scale.reshape(()).reciprocal()
            return factor, finite & factor.isfinite()
        divisor = 1.0 if scale is None else float(scale)
        return (1 / divisor, not found_inf) if divisor else (math.inf, False)

    def _plan_group(self, group: Group, params: list[Tensor], plan: Plan) -> None:
        """Add to the plan a step of `params`, which have gradients. Nothing else may change."""
        raise NotImplementedError


def _unscaled(update: Update, factor: Number, finite: Any) -> Update:
    return Update(lambda: update.norm() * factor, partial(_apply_if, update, factor, finite))


def _apply_if(update: Update, factor: Number, finite: Any, clipping: Scaling) -> None:
    if finite is not False:
        update.apply(Scaling(clipping.factor * factor, None if finite is True else finite))

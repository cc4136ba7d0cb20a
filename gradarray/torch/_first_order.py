"""The first-order adapters' way into the core's step: gradients by group, and GradScaler."""

import math
import warnings
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._backends import Number, stream_for, surely_disjoint
from .._containers.entries import label_for
from .._containers.parameters import grouped
from .._containers.shards import is_dtensor
from .._ext.interrupts import uninterrupted
from .._optim.base import checked_rounding
from .._optim.owner import warn_of_nothing_to_train
from .._optim.step import StepInfo, Update, checked_max_norm, measure_and_apply, unaliased
from ._grad_scaler import UnscalesItself, share_overflow
from ._sharding import Plan, Sharding
from ._state import AdapterWithState, Pending
from ._tensors import Group, check_plain, dtensors_among, locals_of, names_by_id, params_in
from ._wrappers import enclosing_zero, take_out_of_groups

_NOT_FOR_GROUPS = {"max_norm", "stochastic_rounding", "master_weights", "state_dtype", "norm_group"}


class Batch(NamedTuple):
    """The parameters of one group that are on one device, are split alike, and have gradients.

    The gradients are local tensors, where the parameters are `DTensor`s.
    """

    group: Group
    params: list[Tensor]
    grads: list[Any]


class FirstOrder(AdapterWithState):
    """An optimizer that steps once along `.grad`.

    Attributes:
        max_norm: The norm to which all gradients, as one vector, are clipped; or None.
        step_info: The `StepInfo` of the last step.
    """

    _step_supports_amp_scaling = UnscalesItself()

    def __init__(
        self,
        params: Any,
        max_norm: float | None,
        stochastic_rounding: bool,
        seed: int,
        norm_group: Any,
        **defaults: Any,
    ) -> None:
        self.max_norm = checked_max_norm(max_norm)
        self._stochastic, self._seed = checked_rounding(stochastic_rounding, seed)
        if (zero := enclosing_zero()) is not None:
            take_out_of_groups(zero, _NOT_FOR_GROUPS)
        self._sharding = Sharding(norm_group, zero is not None and zero.world_size > 1)
        super().__init__(params, **defaults)
        params = params_in(self.param_groups)
        self._sharding.survey(params)
        if self.max_norm is not None:
            self._sharding.warn_if_clipping_alone()
        # Unlike `requires_grad`, a dtype does not change as training goes on.
        is_share = zero is not None or norm_group is not None
        if not (is_share or any(param.is_floating_point() for param in params)):
            warn_of_nothing_to_train(self)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("max_norm", "_stochastic", "_seed")}
        return {**super().__getstate__(), **own, "_sharding": self._sharding.saved()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier pickles have none, and nor has the state that `load_state_dict` passes here.
        sharding = vars(self).get("_sharding") or Sharding()
        if "_sharding" in state:
            sharding = Sharding.restored(state["_sharding"])
        super().__setstate__({**state, "_sharding": sharding})

    @property
    def norm_group(self) -> Any:
        """The process group whose ranks hold the rest of the model, or None. It may be set."""
        return self._sharding.group

    @norm_group.setter
    def norm_group(self, group: Any) -> None:
        sharding = Sharding(group, self._sharding.in_zero)
        sharding.survey(params_in(self.param_groups))
        self._sharding = sharding
        self._checked.clear()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        # Not refused, since torch lets a program keep anything in a group.
        for option in sorted(param_group.keys() & _NOT_FOR_GROUPS):
            message = f"{option} in a group has no effect; it is an argument of the optimizer"
            warnings.warn(message, stacklevel=2)

    def _forget(self) -> None:
        super()._forget()
        self.step_info = StepInfo()
        # By id, the parameters that have had a gradient. Holding them keeps their ids unique.
        self._checked: dict[int, Tensor] = {}
        self._names = {}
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
        pending: Pending = []
        dtensors = dtensors_among(params_in(self.param_groups))
        if dtensors or self._sharding.has_group:
            updates, scale, finite = self._plan_across_ranks(dtensors, max_norm, pending)
        else:
            batches = self._batches(lambda params: [params], self._gradients)
            updates = [update for batch in batches for update in self._plan(batch, pending)]
            scale, finite = self._loss_scale(batches)
        if max_norm is not None:
            self._sharding.warn_if_clipping_alone()

        def apply() -> None:
            self.step_info = measure_and_apply(updates, checked_max_norm(max_norm), scale, finite)
            for store, param, entries in pending if finite is not False else ():
                store.setdefault(param, {}).update(entries)

        uninterrupted(apply)

    def _plan_across_ranks(
        self, dtensors: list[Tensor], max_norm: float | None, pending: Pending
    ) -> tuple[list[Update], Number, Any]:
        sharding = self._sharding
        dtensors = [param for param in dtensors if param.requires_grad or param.grad is not None]
        if dtensors:
            from .._containers.dtensors import local_gradient, mark_written, redistributed
        # This is collective, so it comes before anything that one rank alone could refuse.
        placed = {id(param): redistributed(param.grad, param) for param in dtensors}
        scale, finite = self._loss_scale([])

        def gradients(group: Group, params: list[Tensor]) -> list[Any]:
            if not is_dtensor(params[0]):
                return self._gradients(group, params)
            return [local_gradient(self._names[id(p)], placed[id(p)], p) for p in params]

        def plan() -> Plan:
            batches = self._batches(
                lambda some: grouped(some, sharding.split_of).values(), gradients
            )
            parts = [(sharding.split_of(b.params[0]), self._plan(b, pending)) for b in batches]
            return Plan(parts, checked_max_norm(max_norm), scale, finite)

        updates, finite = sharding.agree(dtensors, plan, max_norm is not None)
        if hasattr(self, "found_inf"):
            share_overflow(self, not finite)
        if stepped := [param for param in dtensors if param.grad is not None]:
            updates.append(Update(float, lambda _: mark_written(stepped)))
        return updates, scale, finite

    def _batches(
        self,
        by_split: Callable[[list[Tensor]], Iterable[list[Tensor]]],
        gradients: Callable[[Group, list[Tensor]], list[Any]],
    ) -> list[Batch]:
        batches = []
        for group in self.param_groups:
            # A parameter that is listed twice is stepped once.
            active = {id(param): param for param in group["params"] if param.grad is not None}
            if not active.keys() <= self._checked.keys():
                self._check_newcomers()
            for on_device in _by_device(list(active.values())):
                batches += [Batch(group, p, gradients(group, p)) for p in by_split(on_device)]
        if len(batches) > 1:
            self._unalias(batches)
        return batches

    def _gradients(self, group: Group, params: list[Tensor]) -> list[Any]:
        return [param.grad for param in params]

    def _named_gradients(self, *batches: Batch) -> dict[str, Any]:
        named = {}
        for _, params, grads in batches:
            for param, grad in zip(params, grads, strict=True):
                name = self._names[id(param)]
                check_plain(label_for(name), grad)
                named[name] = grad
        return named

    def _unalias(self, batches: list[Batch]) -> None:
        """Copy any gradient that an earlier batch would overwrite. `_plan` looks within a batch."""
        written = [param for batch in batches[:-1] for param in locals_of(batch.params)]
        read = [grad for batch in batches[1:] for grad in batch.grads]
        are_dense = set(map(attrgetter("layout"), read)) == {torch.strided}
        if not (are_dense and surely_disjoint(written, read)):
            entries = unaliased(self._named_gradients(*batches[1:]), written)
            for _, params, grads in batches[1:]:
                grads[:] = [entries[self._names[id(param)]] for param in params]

    def _check_newcomers(self) -> None:
        params, names = params_in(self.param_groups), names_by_id(self.param_groups)
        met = {id(p): p for p in params if p.grad is not None or id(p) in self._checked}
        self._check_parameters({names[key]: param for key, param in met.items()})
        self._sharding.survey(params)
        if self._draws_noise():
            self._streams = {
                id(param): stream_for(self._seed, f"{index}{self._sharding.noise_key(param)}")
                for index, param in enumerate(params)
                if id(param) in met
            }
        self._names, self._checked = names, met

    def _draws_noise(self) -> bool:
        return self._stochastic

    def _loss_scale(self, batches: list[Batch]) -> tuple[Number, Any]:
        """The scale that GradScaler has left in the gradients, and whether they are finite."""
        found_inf, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        if found_inf is None:
            return 1.0, True
        # There is no scale if the gradients have been through `unscale_`. With no gradients,
        # `found_inf` is the number 0.
        on_device = isinstance(found_inf, Tensor) and not found_inf.is_cpu
        if on_device and {b.params[0].device for b in batches} == {found_inf.device}:
            finite = found_inf.reshape(()) == 0
            if scale is None:
                return 1.0, finite
            scale = scale.reshape(())
            return scale, finite & scale.reciprocal().isfinite()
        divisor = 1.0 if scale is None else float(scale)
        # After many overflows in a row, the scale underflows to 0.
        return (divisor, not found_inf) if divisor else (math.nan, False)

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        """Check a step of one batch. New state goes into `pending`, and nothing else changes."""
        raise NotImplementedError


def _by_device(params: list[Tensor]) -> Iterable[list[Tensor]]:
    # This is quicker to ask than the device, which counts for many small tensors.
    if params and all(map(attrgetter("is_cpu"), params)):
        return [params]
    return grouped(params, attrgetter("device")).values()

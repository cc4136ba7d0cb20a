"""The first-order adapters' way into the core's step: gradients by group, and GradScaler."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._backends import Number, stream_for, surely_disjoint
from .._containers.entries import label_for
from .._containers.parameters import grouped
from .._ext.interrupts import uninterrupted
from .._optim.base import checked_rounding
from .._optim.owner import warn_of_nothing_to_train
from .._optim.step import StepInfo, Update, checked_max_norm, measure_and_apply, unaliased
from ._grad_scaler import UnscalesItself
from ._state import AdapterWithState, Pending
from ._tensors import Group, check_parameters, check_plain, names_by_id

_NOT_FOR_GROUPS = {"max_norm", "stochastic_rounding", "master_weights", "state_dtype"}


class Batch(NamedTuple):
    """The parameters of one group that are on one device and have gradients."""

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
        **defaults: Any,
    ) -> None:
        self.max_norm = checked_max_norm(max_norm)
        self._stochastic, self._seed = checked_rounding(stochastic_rounding, seed)
        super().__init__(params, **defaults)
        # Unlike `requires_grad`, a dtype does not change as training goes on.
        if not any(p.is_floating_point() for group in self.param_groups for p in group["params"]):
            warn_of_nothing_to_train(self)

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("max_norm", "_stochastic", "_seed")}
        return {**super().__getstate__(), **own}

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
        batches = list(self._batches())
        if len(batches) > 1:
            self._unalias(batches)
        pending: Pending = []
        updates = [update for batch in batches for update in self._plan(batch, pending)]
        scale, finite = self._loss_scale(batches)

        def apply() -> None:
            self.step_info = measure_and_apply(updates, checked_max_norm(max_norm), scale, finite)
            for store, param, entries in pending if finite is not False else ():
                store.setdefault(param, {}).update(entries)

        uninterrupted(apply)

    def _batches(self) -> Iterator[Batch]:
        for group in self.param_groups:
            # A parameter that is listed twice is stepped once.
            active = {id(param): param for param in group["params"] if param.grad is not None}
            if not active.keys() <= self._checked.keys():
                self._check_newcomers()
            for params in _by_device(list(active.values())):
                yield Batch(group, params, self._gradients(group, params))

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
        written = [param for batch in batches[:-1] for param in batch.params]
        read = [grad for batch in batches[1:] for grad in batch.grads]
        are_dense = set(map(attrgetter("layout"), read)) == {torch.strided}
        if not (are_dense and surely_disjoint(written, read)):
            entries = unaliased(self._named_gradients(*batches[1:]), written)
            for _, params, grads in batches[1:]:
                grads[:] = [entries[self._names[id(param)]] for param in params]

    def _check_newcomers(self) -> None:
        params = [param for group in self.param_groups for param in group["params"]]
        names = names_by_id(self.param_groups)
        met = {id(p): p for p in params if p.grad is not None or id(p) in self._checked}
        check_parameters({names[key]: param for key, param in met.items()})
        if self._draws_noise():
            self._streams = {id(p): stream_for(self._seed, str(i)) for i, p in enumerate(params)}
        self._names, self._checked = names, met

    def _draws_noise(self) -> bool:
        return self._stochastic

    def _loss_scale(self, batches: list[Batch]) -> tuple[Number, Any]:
        """The scale that GradScaler has left in the gradients, and whether they are finite."""
        found_inf, scale = getattr(self, "found_inf", None), getattr(self, "grad_scale", None)
        if not isinstance(found_inf, Tensor):
            return 1.0, True
        # There is no scale if the gradients have been through `unscale_`.
        if not found_inf.is_cpu and {b.params[0].device for b in batches} == {found_inf.device}:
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

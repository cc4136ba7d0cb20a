"""Between torch's per-parameter state and the parallel lists that an elementwise rule takes."""

import dataclasses
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._backends import CPU, Rule, Targets, backend_for, bind_if_plain
from .._entries import label_for
from .._errors import CheckpointError
from .._optim.elementwise import dense_update, new_state, plan_updates
from .._optim.step import Update
from ._base import rate_of
from ._first_order import FirstOrder, Plan
from ._tensors import (
    Group,
    Record,
    all_fit,
    check_plain,
    fitted_array,
    fitted_count,
    loaded_count,
    new_count,
)


class Elementwise(FirstOrder):
    """Nothing is cached, so options, gradients and state may all be replaced between steps."""

    # A dataclass whose fields are named as torch names a group's options.
    _rule_type: ClassVar[Any]

    def _rule(self, group: Group) -> Rule:
        return self._rule_type(
            *[group[field.name] for field in dataclasses.fields(self._rule_type)]
        )

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        self._rule(group)

    def _counts(self) -> dict[Tensor, Record]:
        """Where each parameter's "step" is kept."""
        return self.state

    def _gradients(self, rule: Rule, params: list[Tensor]) -> list[Any]:
        return [param.grad for param in params]

    def _plan_group(self, group: Group, params: list[Tensor], plan: Plan) -> None:
        rule, lr = self._rule(group), rate_of(group)
        for device, members in _by_device(params).items():
            plan.devices.add(device)
            plan.updates.extend(self._plan_device(rule, lr, members, plan))

    def _plan_device(self, rule: Rule, lr: float, params: list[Tensor], plan: Plan) -> list[Update]:
        grads = self._gradients(rule, params)
        targets = self._stored_targets(rule, params)
        # The compiled kernels check the state as they bind it. Other backends trust it.
        if targets is not None and (backend_for(params[0]) is CPU or all_fit(targets)):
            batch = bind_if_plain(targets, grads)
            if batch is not None:
                return [dense_update(batch, rule, lr)]
        names = [self._names[id(param)] for param in params]
        records = []
        for name, param, grad in zip(names, params, grads, strict=True):
            check_plain(label_for(name), grad)
            records.append(self._fitted_record(name, param, rule, plan))
        return plan_updates(rule, lr, names, self._targets(rule, params, records, records), grads)

    def _stored_targets(self, rule: Rule, params: list[Tensor]) -> Targets | None:
        """The state as it stands, unchecked; None if some of it is missing."""
        counts = self._counts()
        records = list(map(self.state.get, params)) if rule.slots else []
        steps = records if rule.slots and counts is self.state else list(map(counts.get, params))
        try:
            return self._targets(rule, params, records, steps)
        except (KeyError, TypeError):
            return None

    def _targets(
        self, rule: Rule, params: list[Tensor], records: Sequence[Any], counts: Sequence[Any]
    ) -> Targets:
        return Targets(
            params,
            [[record[slot] for record in records] for slot in rule.slots],
            [count["step"] for count in counts],
            [self._streams[id(param)] for param in params] if self._stochastic else None,
        )

    def _fitted_record(self, name: str, param: Tensor, rule: Rule, plan: Plan) -> Record:
        """A parameter's checked state, with what is missing made and what has moved fetched."""
        stored, counts = self.state.get(param, {}), self._counts()
        arrays = {
            slot: new_state(rule, slot, param)
            if stored.get(slot) is None
            else fitted_array(f"{slot} of {name!r}", stored[slot], param, param.shape)
            for slot in rule.slots
        }
        count = counts.get(param, {}).get("step")
        if arrays and stored.get(rule.slots[0]) is None:
            step = new_count(param)
        elif count is None and not self._needs_count():
            # All that matters is whether the first step has been made.
            step = new_count(param, len(arrays))
        else:
            step = fitted_count(f"step of {name!r}", count, param)
        if step is not count:
            plan.records.append((counts, param, {"step": step}))
        if any(array is not stored.get(slot) for slot, array in arrays.items()):
            plan.records.append((self.state, param, arrays))
        return {**arrays, "step": step}

    def _needs_count(self) -> bool:
        """Whether torch.optim keeps a step count beside this optimizer's arrays."""
        return True

    def _loaded_record(self, name: str, param: Tensor, group: Group, record: Record) -> Record:
        slots = self._rule(group).slots
        for key in ("step", *slots) if self._needs_count() else ():
            if record.get(key) is None:
                raise CheckpointError(f"the state of {name!r} lacks {key!r}")
        for key, value in record.items():
            label = f"{key} of {name!r}"
            if key == "step":
                record[key] = loaded_count(label, value, param)
            elif key in slots and value is not None:
                record[key] = fitted_array(label, value, param, param.shape, copy=True)
            elif isinstance(value, Tensor):
                record[key] = value.to(param.device, copy=True)
        return record


def _by_device(params: list[Tensor]) -> dict[torch.device, list[Tensor]]:
    # This is quicker to ask than the device, which counts for many small tensors.
    if all(map(attrgetter("is_cpu"), params)):
        return {params[0].device: params}
    members: dict[torch.device, list[Tensor]] = {}
    for param in params:
        members.setdefault(param.device, []).append(param)
    return members

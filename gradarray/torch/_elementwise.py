"""Between torch's groups and records, and the rule and parallel lists that the core takes."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._backends import CPU, Rule, Targets, backend_for, bind_if_plain
from .._optim.elementwise import dense_update, new_state, plan_updates
from .._optim.step import Update
from ._base import rate_of
from ._first_order import Batch, FirstOrder
from ._state import Pending
from ._tensors import Group, state_dtype

_FORM = attrgetter("__class__", "shape", "dtype", "device", "layout")


class Elementwise(FirstOrder):
    """A subclass names its rule, and passes on its arguments. See `RMSprop`."""

    # A dataclass whose fields are named as torch names a group's options.
    _rule_type: ClassVar[Any]

    def _rule(self, group: Group) -> Rule:
        options = [group[name] for name in self._rule_type.__match_args__]
        # A tensor or a list may have been edited in place, which a cache would not notice.
        if all(map(_is_immutable, options)):
            return _cached_rule(self._rule_type, *options)
        return self._rule_type(*options)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        self._rule(group)

    def _slots(self, group: Group) -> tuple[str, ...]:
        return self._rule(group).slots

    def _new_array(self, group: Group, slot: str, param: Tensor) -> Tensor:
        return new_state(self._rule(group), slot, param)

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        group, params, grads = batch
        rule, lr = self._rule(group), rate_of(group)
        targets = self._stored_targets(rule, params)
        # The compiled kernels check the state as they bind it. Other backends trust it.
        if targets is not None and (backend_for(params[0]) is CPU or _all_fit(targets)):
            bound = bind_if_plain(targets, grads)
            if bound is not None:
                return [dense_update(bound, rule, lr)]
        names = list(self._named_gradients(batch))
        records = list(self._fitted_records(group, params, pending))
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


@functools.lru_cache(maxsize=1024, typed=True)
def _cached_rule(rule_type: Any, *options: Any) -> Rule:
    return rule_type(*options)


def _is_immutable(option: Any) -> bool:
    if type(option) is tuple:
        return {float, int}.issuperset(map(type, option))
    return isinstance(option, (float, int))


def _all_fit(targets: Targets) -> bool:
    """Whether the state of parameters on one device needs no fitting, found in bulk."""
    place = targets.params[0].device, torch.strided
    arrays = [(Tensor, param.shape, state_dtype(param), *place) for param in targets.params]
    try:
        return set(map(_FORM, targets.steps)) == {(Tensor, (), torch.float32, *place)} and all(
            list(map(_FORM, slot)) == arrays for slot in targets.states
        )
    except AttributeError:
        return False

"""Between torch's groups and records, and the rule and parallel lists that the core takes."""

import functools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._backends import CPU, Rule, Targets, backend_for, bind_if_plain
from .._backends.rounding import Noise
from .._backends.small_state import compressed, expanded
from .._containers.shards import is_dtensor
from .._errors import InvalidArgumentError
from .._optim.elementwise import dense_update, plan_updates
from .._optim.step import Update
from .._optim.storage import MASTER, Form, Storage, new_state
from ._base import rate_of
from ._first_order import Batch, FirstOrder
from ._state import Pending
from ._tensors import Group, Record, local_of, locals_of, state_dtype

_FORM = attrgetter("__class__", "shape", "dtype", "device", "layout")
_CODES = Storage(state_dtype="int8")


class WithRule(FirstOrder):
    """A subclass names its rule, and passes on its arguments. See `RMSprop`."""

    # A dataclass whose fields are named as torch names a group's options.
    _rule_type: ClassVar[Any]

    def _rule(self, group: Group) -> Any:
        options = [group[name] for name in self._rule_type.__match_args__]
        # A tensor or a list may have been edited in place, which a cache would not notice.
        if all(map(_is_immutable, options)):
            return _cached_rule(self._rule_type, *options)
        return self._rule_type(*options)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        self._rule(group)


class Elementwise(WithRule):
    _storage = Storage()

    def __init__(
        self, params: Any, master_weights: bool = False, state_dtype: Any = None, **options: Any
    ) -> None:
        self._storage = Storage.checked(master_weights, state_dtype)
        super().__init__(params, **options)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_storage": self._storage}

    def _check_shard(self, name: str, param: Tensor) -> None:
        # Blocks of codes begin anew in each shard, so their scales make up no whole tensor.
        if self._storage.state_dtype == "int8" and is_dtensor(param):
            raise InvalidArgumentError(
                f"{name!r} is a DTensor, whose int8 state could not be saved; "
                "use state_dtype='bfloat16'"
            )

    def _draws_noise(self) -> bool:
        return self._stochastic or self._storage.state_dtype is not None

    def _forms(self, group: Group, param: Tensor) -> dict[str, Form]:
        return self._storage.forms(self._rule(group), param)

    def _new_array(self, group: Group, slot: str, form: Form, param: Tensor) -> Tensor:
        return new_state(slot, form, param, self._rule(group).initial_value(slot, rate_of(group)))

    def _saved_forms(self, group: Group, param: Tensor, record: Record) -> dict[str, Form]:
        rule, own = self._rule(group), self._storage.state_dtype
        has_codes = not record.keys().isdisjoint(_CODES.names(rule)[0])
        saved = "int8" if has_codes else None if own == "int8" else own
        return Storage(MASTER in record, saved).forms(rule, param)

    def _converted(self, group: Group, param: Tensor, record: Record) -> Record:
        """From codes to floats or back. A master copy that is missing is made at the next step."""
        rule, forms = self._rule(group), self._forms(group, param)
        codes, scales = _CODES.names(rule)
        if MASTER not in forms:
            record.pop(MASTER, None)
        if codes and codes[0] in record and codes[0] not in forms:
            state = expanded(*([record.pop(name) for name in names] for names in (codes, scales)))
            for slot, values in zip(rule.slots, state, strict=True):
                record[slot] = new_state(slot, forms[slot], param).copy_(values)
        elif codes and codes[0] in forms and codes[0] not in record:
            state = [record.pop(slot).contiguous() for slot in rule.slots]
            encoded = compressed(state, "int8", Noise(0, record["step"]))
            record.update(zip((*codes, *scales), map(Tensor.contiguous, encoded), strict=True))
        return record

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        group, params, grads = batch
        rule, lr = self._rule(group), rate_of(group)
        targets = self._stored_targets(rule, params)
        # The compiled kernels check the state as they bind it. Other backends trust it.
        if targets is not None and (backend_for(targets.params[0]) is CPU or _all_fit(targets)):
            bound = bind_if_plain(targets, grads)
            if bound is not None:
                return [dense_update(bound, rule, lr)]
        names = list(self._named_gradients(batch))
        records = list(self._fitted_records(group, params, pending))
        return plan_updates(rule, lr, names, self._targets(rule, params, records, records), grads)

    def _stored_targets(self, rule: Rule, params: list[Tensor]) -> Targets | None:
        """The state as it stands, unchecked; None if some of it is missing."""
        counts = self._counts()
        records: list[Any] = list(map(self.state.get, params))
        steps = records if counts is self.state else list(map(counts.get, params))
        try:
            if is_dtensor(params[0]):
                records = [{key: local_of(a) for key, a in record.items()} for record in records]
            return self._targets(rule, params, records, steps)
        except (AttributeError, KeyError, TypeError):
            return None

    def _targets(
        self, rule: Rule, params: list[Tensor], records: Sequence[Any], counts: Sequence[Any]
    ) -> Targets:
        steps = [count["step"] for count in counts]
        targets = self._storage.targets(rule, locals_of(params), records, steps)
        if self._draws_noise():
            self._storage.seed(targets, [self._streams[id(p)] for p in params], self._stochastic)
        return targets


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
    numbers = [(Tensor, (), *form[2:]) for form in arrays] if targets.numbers else []
    try:
        return (
            targets.is_plain
            and set(map(_FORM, targets.steps)) == {(Tensor, (), torch.float32, *place)}
            and all(list(map(_FORM, slot)) == arrays for slot in targets.states)
            and all(list(map(_FORM, slot)) == numbers for slot in targets.numbers)
        )
    except AttributeError:
        return False

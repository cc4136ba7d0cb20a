"""Optimizers whose rule treats each value alone, on dense and sparse gradients."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, bound_to_device_of
from .._backends import DenseBatch, GroupedRows, Rule, Scaling, Targets, backend_for, bind_if_plain
from .._containers.entries import check_fits, label_for
from .._containers.norms import place_of
from .._containers.parameters import Parameters, grouped
from .._containers.sparse import SparseRows
from .._containers.state import State
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from .base import Rate, SingleOptimizer, new_counter
from .settings import WithSettings
from .step import Update, check_unchanged, trainable_gradients, unaliased
from .storage import Storage, new_state


class ElementwiseOptimizer(WithSettings, SingleOptimizer):
    _storage, _takes_shards = Storage(), True

    def __init__(
        self,
        params: Parameters | Tree,
        rule: Rule,
        lr: Rate,
        stochastic_rounding: bool,
        seed: int,
        master_weights: bool = False,
        state_dtype: str | None = None,
    ) -> None:
        super().__init__(params, lr, stochastic_rounding, seed)
        self._rule, self._storage = rule, Storage.checked(master_weights, state_dtype)
        self._allocate()

    def _allocate(self) -> None:
        self._groups: list[tuple[list[str], Targets]] = []
        rule, lr = self._rule, self.lr
        for names in grouped(self._params._trainable, lambda n: place_of(self._params[n])).values():
            params = [self._params[name] for name in names]
            records = [
                {
                    slot: new_state(slot, form, param, rule.initial_value(slot, lr))
                    for slot, form in self._storage.forms(rule, param).items()
                }
                for param in params
            ]
            steps = list(map(new_counter, params))
            self._groups.append((names, self._storage.targets(rule, params, records, steps)))
        self._reseed()

    def _reseed(self) -> None:
        for names, targets in self._groups:
            if self._stochastic or self._storage.state_dtype:
                self._storage.seed(targets, list(map(self._stream, names)), self._stochastic)

    def _check_same_state(self, name: str, rule: Rule) -> None:
        old, new = ({s: r.initial_value(s, 0) for s in r.slots} for r in (self._rule, rule))
        if new != old:
            raise InvalidArgumentError(
                f"{name}={getattr(rule, name)!r} needs other state than this {self._kind} was made "
                "with; make a new optimizer"
            )

    def _trained(self) -> dict[str, Array]:
        return {
            name: param
            for names, targets in self._groups
            for name, param in zip(names, targets.params, strict=True)
        }

    def _plan(self, leaves: Mapping[str, Any], lr: float | None) -> list[Update]:
        lr, leaves = self._rate(lr), trainable_gradients(self._params, leaves)
        if len(self._groups) > 1:
            leaves = unaliased(leaves, self._trained().values())
        updates = []
        for names, targets in self._groups:
            grads = list(map(leaves.get, names))
            # Selecting a device would be a good part of the cost of a small step.
            if type(targets.params[0]) is np.ndarray:
                updates += plan_updates(self._rule, lr, names, targets, grads)
                continue
            there = partial(bound_to_device_of, targets.params[0])
            for update in there(plan_updates)(self._rule, lr, names, targets, grads):
                updates.append(Update(there(update.norm), there(update.apply)))
        return updates

    def _state_lists(self, targets: Targets) -> dict[str, list[Array]]:
        return {"step": targets.steps, **self._storage.lists(self._rule, targets)}

    def _records(self) -> dict[str, State]:
        records, small = {}, self._storage.state_dtype
        for names, targets in self._groups:
            lists = self._state_lists(targets)
            for index, name in enumerate(names):
                arrays = {slot: a[index] for slot, a in lists.items() if a[index] is not None}
                records[name] = self._record(name, **arrays) | (
                    {"state_dtype": small} if small else {}
                )
        return records

    def _install(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        for names, targets in self._groups:
            for slot, arrays in self._state_lists(targets).items():
                for index, name in enumerate(names):
                    if arrays[index] is not None:
                        arrays[index] = self._restored(name, records[name], slot, arrays[index])
        self._reseed()


def plan_updates(
    rule: Rule, lr: float, names: Sequence[str], targets: Targets, grads: Sequence[Any]
) -> list[Update]:
    """Check one gradient, or None, for each target."""
    batch = bind_if_plain(targets, grads)
    if batch is not None:
        return [dense_update(batch, rule, lr)]

    present = {name: grad for name, grad in zip(names, grads, strict=True) if grad is not None}
    entries = unaliased(present, targets.params)
    dense = [None if isinstance(e, SparseRows) else e for e in map(entries.get, names)]
    has_dense = any(grad is not None for grad in dense)
    batch = bind_if_plain(targets, dense) if has_dense else None
    updates = []
    for index, name in enumerate(names):
        if name not in entries or (batch is not None and dense[index] is not None):
            continue
        param, state = targets.params[index], [arrays[index] for arrays in targets.states]
        if targets.masters and targets.masters[index] is not None:
            state.append(targets.masters[index])
        shape, entry = tuple((state[0] if state else param).shape), entries[name]
        check_unchanged(name, param, shape, targets.steps[index])
        check_fits(name, entry, param)
        if isinstance(entry, SparseRows) and not entry._is_empty():
            rows = entry._grouped(label_for(name), param, *state)
            updates.append(
                Update(
                    partial(rows.backend.rows_norm, rows, None),
                    partial(_update_rows, rule, lr, targets, index, rows),
                )
            )
    if has_dense:
        batch = batch or backend_for(*targets.params, *dense).bind(targets, dense)
        updates.append(dense_update(batch, rule, lr))
    return updates


def dense_update(batch: DenseBatch, rule: Rule, lr: float) -> Update:
    return Update(batch.norm, partial(batch.update, rule, lr))


def _update_rows(
    rule: Rule, lr: float, targets: Targets, index: int, rows: GroupedRows, scaling: Scaling
) -> None:
    rows.backend.update_rows(rule, lr, scaling, targets, index, rows)

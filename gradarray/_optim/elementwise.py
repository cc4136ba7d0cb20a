"""Optimizers whose rule treats each value alone, on dense and sparse gradients."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from .._arrays import Array, bound_to_device_of, dtype_name, library_of, work_dtype
from .._backends import DenseBatch, GroupedRows, Rule, Scaling, Targets, backend_for, bind_if_plain
from .._containers.entries import check_fits, label_for
from .._containers.norms import place_of
from .._containers.parameters import Parameters, grouped
from .._containers.sparse import SparseRows
from .._containers.state import State
from .._containers.tree import Tree
from .base import SingleOptimizer, new_counter
from .step import Update, check_unchanged, trainable_gradients, unaliased


class ElementwiseOptimizer(SingleOptimizer):
    def __init__(
        self, params: Parameters | Tree, rule: Rule, lr: float, stochastic_rounding: bool, seed: int
    ) -> None:
        super().__init__(params, lr, stochastic_rounding, seed)
        self._rule = rule
        self._allocate()

    def _allocate(self) -> None:
        self._groups: list[tuple[list[str], Targets]] = []
        for names in grouped(self._params._trainable, lambda n: place_of(self._params[n])).values():
            params = [self._params[name] for name in names]
            states = [[new_state(self._rule, slot, p) for p in params] for slot in self._rule.slots]
            self._groups.append((names, Targets(params, states, list(map(new_counter, params)))))
        self._reseed()

    def _reseed(self) -> None:
        for names, targets in self._groups:
            targets.streams = list(map(self._stream, names)) if self._stochastic else None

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
            there = partial(bound_to_device_of, targets.params[0])
            grads = list(map(leaves.get, names))
            for update in there(plan_updates)(self._rule, lr, names, targets, grads):
                updates.append(Update(there(update.norm), there(update.apply)))
        return updates

    def _state_lists(self, targets: Targets) -> dict[str, list[Array]]:
        return dict(zip(("step", *self._rule.slots), (targets.steps, *targets.states), strict=True))

    def _records(self) -> dict[str, State]:
        return {
            name: self._record(name, **{s: a[index] for s, a in self._state_lists(targets).items()})
            for names, targets in self._groups
            for index, name in enumerate(names)
        }

    def _install(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        for names, targets in self._groups:
            for slot, arrays in self._state_lists(targets).items():
                for index, name in enumerate(names):
                    arrays[index] = self._restored(name, records[name], slot, arrays[index])
        self._reseed()


def new_state(rule: Rule, slot: str, param: Array) -> Array:
    library = library_of(param)
    state = library.zeros_like(param, work_dtype(dtype_name(param)))
    initial = rule.initial_value(slot)
    return library.assign(state, initial) if initial else state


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
        shape, entry = tuple((state[0] if state else param).shape), entries[name]
        check_unchanged(name, param, shape, targets.steps[index])
        check_fits(name, entry, param)
        if isinstance(entry, SparseRows) and entry.indices.shape[0]:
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

"""An elementwise rule on one parameter, or on some of its rows, in the array's own library."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from ..._arrays import Array, Library, dtype_name, library_of, work_dtype
from ..interface import GroupedRows, Rule, Scaling, Targets
from ..rounding import Noise, narrowed
from ..scratch import blocks, is_large
from ..small_state import BLOCK, blocks_cross_rows, compressed, expanded
from .rows import read_rows, scaled_gradient, unless_skipped, write_rows


class Namespace:
    """A library's Array API, in the forms that never wait for a device."""

    def __init__(self, library: Library) -> None:
        self._library, self.sign = library, library.sign

    def __getattr__(self, name: str) -> Any:
        return self._library.function(name)


def update_rows(
    rule: Rule, lr: float, scaling: Scaling, targets: Targets, index: int, rows: GroupedRows
) -> None:
    library, shape = library_of(rows.values), tuple(targets.params[index].shape)
    shared_blocks = bool(targets.scales) and blocks_cross_rows(shape)
    if shared_blocks and rows.indices is not None:
        _update_through_floats(rule, lr, scaling, targets, index, rows)
        return
    update = _Update(rule, lr, scaling, targets, index)
    lists = [targets.params, *targets.states, *targets.scales]
    if targets.masters and update.has_master:
        lists.append(targets.masters)
    arrays, grad = [each[index] for each in lists], rows.values
    if not is_large(grad):
        for each, array in zip(
            lists, update(arrays, grad, rows.indices, rows.indices), strict=True
        ):
            each[index] = array
    else:
        for block, indices in blocks(rows, BLOCK if shared_blocks else 1):
            if rows.indices is not None:
                update(arrays, grad[block, ...], indices, indices)
                continue
            width = math.prod(shape[1:])
            codes = slice(block.start * width // BLOCK, -(-block.stop * width // BLOCK))
            cuts = [codes if shared_blocks and dtype_name(a) == "int16" else block for a in arrays]
            views = [library.detach(a)[cut, ...] for a, cut in zip(arrays, cuts, strict=True)]
            update(views, grad[block, ...], None, indices)
    numbers = rule.advance(Namespace(library), lr, update.float_step, update.numbers)
    for each, new in zip((targets.steps, *targets.numbers), (update.step, *numbers), strict=True):
        new = library.astype(new, dtype_name(each[index]))
        each[index] = library.assign(each[index], unless_skipped(scaling, new, each[index]))


def _update_through_floats(
    rule: Rule, lr: float, scaling: Scaling, targets: Targets, index: int, rows: GroupedRows
) -> None:
    """Rows that share blocks of codes with others. Encoding the rest again gives the same codes."""
    assert targets.state_streams is not None
    library, lists = library_of(rows.values), [*targets.states, *targets.scales]
    state = expanded(*([each[index] for each in part] for part in (targets.states, targets.scales)))
    floats = [[library.copy(array)] * len(targets.params) for array in state]
    plain = dataclasses.replace(targets, states=floats, scales=(), state_streams=None)
    update_rows(rule, lr, scaling, plain, index, rows)
    noise = Noise(targets.state_streams[index], targets.steps[index])
    encoded = compressed([each[index] for each in floats], "int8", noise)
    for each, new in zip(lists, encoded, strict=True):
        each[index] = library.assign(each[index], unless_skipped(scaling, new, each[index]))


class _Update:
    """One parameter's step, to be applied to all of it or to one block of rows after another."""

    def __init__(
        self, rule: Rule, lr: float, scaling: Scaling, targets: Targets, index: int
    ) -> None:
        self.rule, self.lr, self.scaling, self.slots = rule, lr, scaling, len(targets.states)
        self.library = library_of(targets.params[index])
        self.work = work_dtype(dtype_name(targets.params[index]))
        self.step = targets.steps[index] + 1
        self.float_step = self.library.astype(self.step, self.work)
        self.numbers = [self.library.astype(each[index], self.work) for each in targets.numbers]
        self.has_master = targets.masters is not None and targets.masters[index] is not None
        self.stream = targets.streams[index] if targets.streams and not self.has_master else None
        self.state_stream = targets.state_streams[index] if targets.state_streams else None

    def __call__(
        self, arrays: Sequence[Array], grad: Array, indices: Array | None, rows: Array | None
    ) -> list[Array]:
        """Update the parameter, state, scales and master copy. All is computed before any write.

        `indices` are places in these arrays, and `rows` the same places in the whole parameter.
        """
        library, work, slots = self.library, self.work, self.slots
        grad = scaled_gradient(grad, self.scaling.factor, work)
        old = [read_rows(array, indices) for array in arrays]
        dtype, state = dtype_name(old[0]), old[1 : 1 + slots]
        param = library.astype(old[0], work)
        if self.has_master:
            is_current = library.astype(library.astype(old[-1], dtype), work) == param
            param = library.xp.where(is_current, old[-1], param)
        if self.state_stream is not None:
            state = expanded(state, old[1 + slots : len(old) - self.has_master])
        wide = [param, *(library.astype(array, work) for array in state), *self.numbers]
        param, *state = self.rule.apply(Namespace(library), self.lr, self.float_step, wide, grad)
        if self.state_stream is not None:
            state = compressed(state, dtype_name(old[1]), Noise(self.state_stream, self.step, rows))
        noise = None if self.stream is None else Noise(self.stream, self.step, rows)
        updated = [narrowed(param, dtype, noise), *state, *[param] * self.has_master]
        new = [
            unless_skipped(self.scaling, library.astype(after, dtype_name(before)), before)
            for before, after in zip(old, updated, strict=True)
        ]
        return [write_rows(array, indices, part) for array, part in zip(arrays, new, strict=True)]

"""A dense step as torch's multi-tensor operations, with nothing read back from the device."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._arrays import HALVES, dtype_name, library_of, work_dtype
from ..arithmetic import FLOAT32_NORMALS
from ..interface import Number, Rule, Scaling, Targets
from ..portable.rows import unless_skipped
from ..rounding import Noise, narrowed
from ..survey import column, shared_orders
from .lists import LIST_NAMESPACE, TensorList, copy_if

# Temporaries are made for about this many elements at a time.
CHUNK_ELEMENTS = 1 << 24

_FUSED_DEVICES = ("cuda", "cpu", "meta")


class _Piece(NamedTuple):
    """A parameter with what belongs to it, or some rows of a large one."""

    param: Tensor
    grad: Tensor
    step: Tensor
    stream: int | None
    state: tuple[Tensor, ...]
    numbers: tuple[Tensor, ...]
    first_row: int | None = None


def update(rule: Rule, lr: float, scaling: Scaling, targets: Targets, grads: list[Tensor]) -> None:
    """Step targets that all have a gradient."""
    streams = targets.streams or itertools.repeat(None)
    states, numbers = (
        zip(*lists, strict=True) if lists else itertools.repeat(())
        for lists in (targets.states, targets.numbers)
    )
    whole = map(_Piece, targets.params, grads, targets.steps, streams, states, numbers)
    pieces = [part for piece in whole for part in _split(piece)]
    params, parts = column(pieces, "param"), column(pieces, "grad")
    orders = shared_orders(params, parts, *zip(*column(pieces, "state"), strict=True))
    # torch's fast paths need one dtype and matching layouts throughout a call.
    groups: dict[tuple[Any, Any, bool], list[_Piece]] = {}
    for piece, order in zip(pieces, orders, strict=True):
        key = piece.param.dtype, piece.grad.dtype, order is not None
        groups.setdefault(key, []).append(piece)
    for (_, _, lined_up), group in groups.items():
        for place in chunks(column(group, "param")):
            _update_chunk(rule, lr, scaling, group[place], lined_up)
    if targets.numbers:
        _advance_numbers(rule, lr, scaling, targets)
    if scaling.finite is None:
        torch._foreach_add_(targets.steps, 1)
    else:
        taken = scaling.finite.to(targets.steps[0].dtype)
        torch._foreach_add_(targets.steps, [taken] * len(grads))


def _advance_numbers(rule: Rule, lr: float, scaling: Scaling, targets: Targets) -> None:
    old = [torch.stack(each) for each in targets.numbers]
    new = rule.advance(LIST_NAMESPACE, lr, (torch.stack(targets.steps) + 1).to(old[0].dtype), old)
    for each, before, after in zip(targets.numbers, old, new, strict=True):
        torch._foreach_copy_(each, unless_skipped(scaling, after, before).unbind())


def chunks(tensors: Sequence[Tensor]) -> Iterator[slice]:
    start = total = 0
    for index, size in enumerate(map(Tensor.numel, tensors)):
        if index > start and total + size > CHUNK_ELEMENTS:
            yield slice(start, index)
            start, total = index, 0
        total += size
    yield slice(start, len(tensors))


def _split(piece: _Piece) -> list[_Piece]:
    size = piece.param.numel()
    if size <= CHUNK_ELEMENTS:
        return [piece]
    rows = max(1, CHUNK_ELEMENTS * len(piece.param) // size)
    splits = (tensor.detach().split(rows) for tensor in (piece.param, piece.grad, *piece.state))
    return [
        _Piece(param, grad, piece.step, piece.stream, tuple(state), piece.numbers, index * rows)
        for index, (param, grad, *state) in enumerate(zip(*splits, strict=True))
    ]


def _update_chunk(
    rule: Rule, lr: float, scaling: Scaling, pieces: list[_Piece], lined_up: bool
) -> None:
    params, grads = column(pieces, "param"), column(pieces, "grad")
    states = [list(slot) for slot in zip(*column(pieces, "state"), strict=True)]
    dtype = dtype_name(params[0])
    work = work_dtype(dtype)
    # Scaled before it is narrowed, so that clipping can rescue a huge float64 gradient.
    grads = _converted(grads, work_dtype(work, dtype_name(grads[0])))
    grads = _converted(_scaled(grads, scaling.factor), work)
    wide, steps = _converted(params, work), torch.stack(column(pieces, "step")) + 1
    # The state keeps its dtype when a module is converted in the middle of a run.
    lined_up = lined_up and all(set(column(slot, "dtype")) == {wide[0].dtype} for slot in states)
    is_adam = (type(rule).__module__, type(rule).__name__) == ("gradarray._optim.adam", "AdamRule")
    if is_adam and lined_up and steps.device.type in _FUSED_DEVICES:
        _fused_adam(rule, lr, scaling.finite, steps, wide, grads, states)
    else:
        numbers = [torch.stack(each) for each in zip(*column(pieces, "numbers"), strict=True)]
        _apply_rule(rule, lr, scaling.finite, steps, wide, grads, states, numbers)
    if dtype not in HALVES:
        return
    if pieces[0].stream is not None:
        wide = [
            narrowed(values, dtype, _noise(piece, step))
            for values, piece, step in zip(wide, pieces, steps.unbind(), strict=True)
        ]
    # After a skipped step these are the old values, which rounding leaves as they are.
    torch._foreach_copy_(params, wide)


def _noise(piece: _Piece, step: Tensor) -> Noise:
    assert piece.stream is not None
    if piece.first_row is None:
        return Noise(piece.stream, step)
    rows = torch.arange(piece.first_row, piece.first_row + len(piece.param), device=step.device)
    return Noise(piece.stream, step, rows)


def _converted(tensors: list[Tensor], dtype: str) -> list[Tensor]:
    wanted = library_of(tensors[0]).dtype(dtype)
    if tensors[0].dtype is wanted:
        return tensors
    copies = [torch.empty_like(tensor, dtype=wanted) for tensor in tensors]
    torch._foreach_copy_(copies, tensors)
    return copies


def _scaled(grads: list[Tensor], factor: Number) -> list[Tensor]:
    if isinstance(factor, float) and factor == 1:
        return grads
    if grads[0].dtype is torch.float64:
        return list(torch._foreach_mul(grads, factor))
    # A factor beyond float32's range goes in two parts. The second is nearly always 1.
    low, high = FLOAT32_NORMALS
    if isinstance(factor, float):
        first = min(max(factor, low), high)
        return _scaled_in_parts(grads, first, None if first == factor else factor / first)
    first = factor.clamp(low, high)
    return _scaled_in_parts(grads, first.float(), (factor / first).float())


def _scaled_in_parts(grads: list[Tensor], first: Number, second: Number | None) -> list[Tensor]:
    scaled = list(torch._foreach_mul(grads, first))
    if second is not None:
        torch._foreach_mul_(scaled, second)
    return scaled


def _apply_rule(
    rule: Rule,
    lr: float,
    finite: Tensor | None,
    steps: Tensor,
    params: list[Tensor],
    grads: list[Tensor],
    states: list[list[Tensor]],
    numbers: list[Tensor],
) -> None:
    dtype = params[0].dtype
    lists = [*map(TensorList, (params, *states)), *(each.to(dtype) for each in numbers)]
    updated = rule.apply(LIST_NAMESPACE, lr, steps.to(dtype), lists, TensorList(grads))
    for old, new in zip((params, *states), updated, strict=True):
        if finite is None:
            torch._foreach_copy_(old, new.tensors)
        else:
            copy_if(finite, old, new.tensors)


def _fused_adam(
    rule: Any,
    lr: float,
    finite: Tensor | None,
    steps: Tensor,
    params: list[Tensor],
    grads: list[Tensor],
    states: list[list[Tensor]],
) -> None:
    """torch's kernel walks flat memory, and given a scale it would write to the gradients."""
    (torch._fused_adamw_ if rule.decoupled_weight_decay else torch._fused_adam_)(
        params,
        grads,
        states[0],
        states[1],
        states[2] if rule.amsgrad else [],
        steps.float().unbind(),
        lr=lr,
        beta1=rule.betas[0],
        beta2=rule.betas[1],
        weight_decay=rule.weight_decay,
        eps=rule.eps,
        amsgrad=rule.amsgrad,
        maximize=rule.maximize,
        found_inf=None if finite is None else (~finite).float(),
    )
    torch.autograd.graph.increment_version(params)

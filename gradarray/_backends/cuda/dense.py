"""Launching the norm and the dense updates, many arrays at a time."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from ..._arrays import FLOATS, Array, dtype_name, library_of, work_dtype
from .. import survey
from ..cpu import variant_of
from ..interface import Rule, Scaling, Targets
from . import arguments, launcher
from .arguments import KINDS, blocks_for, deal_blocks, jobs


def contiguous_copy(array: Array) -> Array:
    library = library_of(array)
    copy = library.empty(tuple(array.shape), dtype_name(array), library.device(array))
    return library.assign(copy, library.detach(array))


def norm(arrays: Sequence[Array], order: float) -> Array:
    """A 0-d float64 array."""
    library, device = library_of(arrays[0]), arrays[0].device
    with launcher.beside(arrays[0]) as launch:
        arrays = [
            contiguous_copy(array) if found is None else array
            for array, found in zip(arrays, survey.orders(arrays), strict=True)
        ]
        while True:
            sizes = _sizes(arrays)
            count = sum(map(blocks_for, sizes))
            make = library.empty if count else library.zeros
            norms = make((count,) if count > 1 else (), "float64", device)
            tensors = zip(itertools.repeat(0), sizes, survey.addresses(arrays), _kinds(arrays))
            place = arguments.address(norms)
            for job in jobs(arguments.NORM_JOB, list(tensors)):
                job["norms"], job["order"] = place, arguments.ORDERS[order]
                blocks = deal_blocks(job)
                launch("block_norms", blocks, job)
                place += 8 * blocks
            if count <= 1:
                return norms
            arrays = [norms]


def served(rule: Rule, targets: Targets, grads: Sequence[Array]) -> list[bool]:
    """Which targets the kernel can walk as flat memory. It trusts these checks with its writes."""
    if variant_of(rule) is None or targets.numbers or targets.state_streams:
        return [False] * len(grads)
    shapes, devices, dtypes = _described(targets.params)
    wanted = shapes, devices, list(map(work_dtype, dtypes))
    orders = survey.shared_orders(targets.params, grads, *targets.states)
    # Noise belongs to an element's index, so stochastic rounding needs the logical order.
    stochastic = targets.streams is not None
    fits = [
        order is not None
        and dtype in FLOATS
        and step in arguments.COUNTER_DTYPES
        and not (stochastic and order != survey.C_ORDER and dtype != work_dtype(dtype))
        for order, dtype, step in zip(
            orders, dtypes, survey.dtype_names(targets.steps), strict=True
        )
    ]
    for index, master in enumerate(targets.masters or ()):
        if master is not None and fits[index]:
            form = master.shape, master.device, dtype_name(master), *survey.orders([master])
            fits[index] = form == (shapes[index], devices[index], "float32", orders[index])
    for arrays in targets.states:
        for found, expected in zip(_described(arrays), wanted, strict=True):
            if found != expected:
                fits = [ok and a == b for ok, a, b in zip(fits, found, expected, strict=True)]
    return fits


def update(rule: Rule, lr: float, scaling: Scaling, targets: Targets, grads: list[Array]) -> None:
    """Step targets that are all `served`."""
    count, slots = len(grads), len(targets.states)
    zeros, param_kinds = [0] * count, _kinds(targets.params)
    steps, step_kinds = survey.addresses(targets.steps), _kinds(targets.steps)
    tensors = zip(
        zeros,
        _sizes(grads),
        map(arguments.address, targets.masters) if targets.masters else zeros,
        survey.addresses(grads),
        steps,
        *map(survey.addresses, (targets.params, *targets.states)),
        targets.streams or [-1] * count,
        param_kinds,
        _kinds(grads),
        step_kinds,
        zeros,
        strict=True,
    )
    by_work: dict[str, list[tuple[int, ...]]] = {"float": [], "double": []}
    for tensor, kind in zip(tensors, param_kinds, strict=True):
        by_work["double" if kind == KINDS["float64"] else "float"].append(tensor)
    found = variant_of(rule)
    assert found is not None
    variant, constants = found
    struct = arguments.dense_job(slots, len(constants))
    with launcher.beside(grads[0]) as launch:
        for work, group in by_work.items():
            for job in jobs(struct, group):
                job["lr"], job["constants"] = lr, constants
                job["scaling"] = arguments.scaling_fields(scaling, -1 if rule.maximize else 1)
                macros = macros_for(variant, work, slots, struct)
                launch("dense_step", deal_blocks(job), job, macros)
        count_steps(launch, list(zip(steps, step_kinds, strict=True)), scaling)
    mark_written(targets.params)


def macros_for(variant: str, work: str, slots: int, struct: Any) -> str:
    """What dense.cu must have defined."""
    return (
        f"#define VARIANT {variant}\n#define WORK {work}\n#define SLOTS {slots}\n"
        f"#define CONSTANTS {struct['constants'].shape[0]}\n"
        f"#define TENSORS {struct['tensors'].shape[0]}\n"
    )


def count_steps(
    launch: launcher.Launch, counters: Sequence[tuple[int, int]], scaling: Scaling
) -> None:
    """Add 1 at each address, of each kind, unless the step is skipped."""
    for job in jobs(arguments.COUNT_JOB, counters):
        job["finite"] = arguments.address(scaling.finite)
        launch("count_steps", 1, job)


def mark_written(arrays: list[Array]) -> None:
    """Tell autograd, so that a backward pass over the old values raises."""
    if library_of(arrays[0]).name == "torch":
        import torch

        torch.autograd.graph.increment_version(arrays)


def _sizes(arrays: Sequence[Array]) -> list[int]:
    return list(map(math.prod, survey.column(arrays, "shape")))


def _kinds(arrays: Sequence[Array]) -> list[int]:
    return list(map(KINDS.__getitem__, survey.dtype_names(arrays)))


def _described(arrays: Sequence[Array]) -> tuple[list[Any], list[Any], list[str]]:
    shapes, devices = survey.column(arrays, "shape"), survey.column(arrays, "device")
    return shapes, devices, survey.dtype_names(arrays)

"""The step that all first-order optimizers share: check everything, measure, decide, update."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from .._arrays import Array, library_of, on_device_of, scalars
from .._arrays.memory import Footprint
from .._backends import Number, Scaling, surely_disjoint
from .._containers.entries import (
    Entry,
    arrays_of,
    as_entry,
    check_entry,
    check_fits,
    copy_entry,
    summed,
    unrounded,
)
from .._containers.norms import clip_factor, total_norm
from .._containers.parameters import Parameters
from .._containers.state import commit
from .._errors import InvalidArgumentError, InvalidScalarError
from .._ext import views


class StepInfo:
    """What a step found. On a GPU, reading either attribute waits for the device."""

    __slots__ = ("_could_skip", "_finite", "_norm")

    def __init__(self, skipped: bool = False, grad_norm: float | None = None) -> None:
        self._finite: Any = not skipped
        self._norm: Any = grad_norm
        self._could_skip = True

    @property
    def skipped(self) -> bool:
        """Whether a non-finite gradient under `grad_scale` left everything unchanged."""
        return not bool(self._finite)

    @property
    def grad_norm(self) -> float | None:
        """The norm, unscaled and before clipping; None without `grad_scale` and `max_norm`."""
        return None if self._norm is None else float(self._norm)

    def __repr__(self) -> str:
        return f"StepInfo(skipped={self.skipped}, grad_norm={self.grad_norm})"


class Update(NamedTuple):
    """A checked part of a step. Nothing is written before `apply`, which cannot be refused."""

    norm: Callable[[], Number]
    apply: Callable[[Scaling], None]


_APPLY, _UNSCALED = attrgetter("apply"), Scaling()


def run_step(
    updates: Sequence[Update],
    grad_scale: float | None,
    max_norm: float | None,
    count: Callable[[Scaling], None],
) -> StepInfo:
    """Finish a planned step, with the caller's unchecked arguments. `count` is its last write."""
    if grad_scale is None and max_norm is None:
        commit("step", [*map(_APPLY, updates), count], _UNSCALED)
        info = StepInfo()
        info._could_skip = False
        return info
    if grad_scale is not None:
        grad_scale = checked_grad_scale(grad_scale)
        return measure_and_apply(updates, checked_max_norm(max_norm), grad_scale, None, count)
    return measure_and_apply(updates, checked_max_norm(max_norm), 1.0, True, count)


def checked_grad_scale(grad_scale: float) -> float:
    grad_scale = scalars.positive("grad_scale", grad_scale)
    if math.isinf(1 / grad_scale):
        raise InvalidScalarError(f"grad_scale is too small to divide by: {grad_scale!r}")
    return grad_scale


def checked_max_norm(max_norm: float | None) -> float | None:
    return None if max_norm is None else scalars.in_range("max_norm", max_norm, include_high=True)


def measure_and_apply(
    updates: Sequence[Update],
    max_norm: float | None,
    scale: Number,
    finite: Any,
    count: Callable[[Scaling], None] | None = None,
) -> StepInfo:
    """Update with the gradients divided by `scale` and clipped, unless they are not finite.

    `finite` is a bool, a 0-d array that stays on its device, or None to find out from the norm.
    """
    info = StepInfo()
    info._could_skip = finite is None
    if finite is None or max_norm is not None:
        norm = total_norm([update.norm() for update in updates])
        with on_device_of(norm):
            info._norm = norm / scale
            factor = (1.0 if max_norm is None else clip_factor(info._norm, max_norm)) / scale
            if finite is None:
                finite = (math if isinstance(norm, float) else library_of(norm).xp).isfinite(norm)
    else:
        factor = 1.0 / scale
    info._finite = finite
    if finite is not False:
        scaling = Scaling(factor, None if finite is True else finite)
        writes = list(map(_APPLY, updates))
        commit("step", writes if count is None else [*writes, count], scaling)
    return info


def trainable_gradients(params: Parameters, leaves: Mapping[str, Any]) -> Mapping[str, Any]:
    """Gradients by trainable name: unknown names refused, frozen ones dropped, ties summed."""
    if leaves.keys() <= params._trainable.keys():
        return leaves
    params._check_known(leaves)

    def checked(name: str) -> Entry:
        entry = as_entry(name, leaves[name])
        check_fits(name, entry, params[name])
        check_entry(name, entry)
        return entry

    return {
        first: leaves[names[0]] if len(names) == 1 else summed(list(map(checked, names)))
        for first, names in params._tied(filter(params._trains, leaves)).items()
    }


def unaliased(leaves: Mapping[str, Any], written: Collection[Array]) -> Mapping[str, Entry]:
    """The gradients, unrounded, with a copy of any that lies in memory about to be written.

    The gradient of `a @ b` can be given as `{"a": b, "b": a}`.
    """
    leaves = {name: unrounded(leaf) for name, leaf in leaves.items()}
    # This succeeds only if every leaf is already an entry that the kernels can read.
    if views.surely_disjoint(written, [a for leaf in leaves.values() for a in arrays_of(leaf)]):
        return leaves
    entries = {name: as_entry(name, leaf) for name, leaf in leaves.items()}
    if not surely_disjoint(written, [a for e in entries.values() for a in arrays_of(e)]):
        footprint = Footprint(written)
        for name, entry in entries.items():
            if any(map(footprint.may_contain, arrays_of(entry))):
                entries[name] = copy_entry(entry)
    return entries


def check_unchanged(
    name: str, param: Array, shape: tuple[int, ...], step: Array, state: Sequence[Array] = ()
) -> None:
    """Refuse a parameter that was resized, moved or locked after its state was made."""
    library = library_of(param)
    if tuple(param.shape) != shape or library.device(param) != library.device(step):
        raise InvalidArgumentError(
            f"{name!r} had shape {shape} on {library.device(step)} when the optimizer was made, "
            f"and now has shape {tuple(param.shape)} on {library.device(param)}; "
            "make a new optimizer"
        )
    if any(map(library.is_read_only, (param, *state))):
        raise InvalidArgumentError(f"{name!r} or its state has become read-only")

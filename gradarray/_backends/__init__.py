"""Bulk operations on arrays, and the choice of who carries them out."""

import functools
import importlib
from collections.abc import Collection, Sequence
from typing import Any

from .._arrays import Array, find_library
from .._errors import InvalidArgumentError
from .._ext import views
from .arithmetic import combine_norms, multiplied
from .cpu import CPU
from .interface import (
    Backend,
    DenseBatch,
    GroupedRows,
    Number,
    RowAdagradWork,
    Rule,
    Scaling,
    Targets,
)
from .portable import PORTABLE
from .rounding import stream_for
from .row_indices import check_row_indices
from .survey import lie_apart, plainly_fit

__all__ = [
    "CPU",
    "PORTABLE",
    "Backend",
    "DenseBatch",
    "GroupedRows",
    "Number",
    "RowAdagradWork",
    "Rule",
    "Scaling",
    "Targets",
    "backend_for",
    "bind_if_plain",
    "check_row_indices",
    "combine_norms",
    "multiplied",
    "set_preference",
    "stream_for",
    "surely_disjoint",
]

_CHOICES = ("auto", "portable", "torch", "cuda")
_preference = "auto"


def set_preference(name: str) -> None:
    global _preference
    if name not in _CHOICES:
        raise InvalidArgumentError(f"the backend must be one of {_CHOICES}, got {name!r}")
    if name == "cuda":
        _load("cuda").launcher.require_cupy()
    _preference = name


def backend_for(*arrays: Array | None) -> Backend:
    """The fastest backend that serves all of these arrays, which share a library and device."""
    if _preference == "portable":
        return PORTABLE
    if _preference == "auto" and views.can_view(arrays):
        return CPU
    return _device_backend(arrays) or (CPU if views.can_view(arrays) else PORTABLE)


def bind_if_plain(targets: Targets, grads: Sequence[object]) -> DenseBatch | None:
    """Check and bind unchecked gradients, all at once; None if they need a closer look."""
    if _preference == "portable":
        return None
    if _device_backend(targets.params[:1]) is None:
        return CPU.try_bind(targets, grads)
    backend = _device_backend([*targets.params, *grads])
    return backend.bind(targets, grads) if backend and plainly_fit(targets, grads) else None


def surely_disjoint(written: Collection[Array], read: Sequence[Array]) -> bool:
    """A quick test of many arrays at once; False means that they need a closer look."""
    if views.surely_disjoint(written, read) or not (written and read):
        return True
    return _device_backend([*written, *read]) is not None and lie_apart(list(written), read)


def _device_backend(arrays: Sequence[Any]) -> Backend | None:
    """The torch or CUDA backend, if it is the one for these values. The first is an array."""
    first = arrays[0] if arrays else None
    library = find_library(first)
    if library is None:
        return None
    if _preference == "cuda" and _load("cuda").CUDA.serves(arrays):
        return _load("cuda").CUDA
    if library.name == "torch" and (_preference == "torch" or not library.on_host(first)):
        backend = _load("torch").TORCH
        return backend if backend.serves(arrays) else None
    return None


@functools.cache
def _load(module: str) -> Any:
    return importlib.import_module(f".{module}", __name__)

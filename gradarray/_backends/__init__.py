"""Bulk operations on arrays, and the choice of who carries them out."""

from collections.abc import Sequence

from .._errors import InvalidArgumentError
from .._ext import views
from .._libraries import Array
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
]

_CHOICES = ("auto", "portable")
_preference = "auto"


def set_preference(name: str) -> None:
    global _preference
    if name not in _CHOICES:
        raise InvalidArgumentError(f"the backend must be one of {_CHOICES}, got {name!r}")
    _preference = name


def backend_for(*arrays: Array | None) -> Backend:
    """The fastest backend that serves all of these arrays, which share a library and device."""
    return CPU if _preference == "auto" and views.can_view(arrays) else PORTABLE


def bind_if_plain(targets: Targets, grads: Sequence[object]) -> DenseBatch | None:
    """Check and bind unchecked gradients in compiled code; None if they need a closer look."""
    return CPU.try_bind(targets, grads) if _preference == "auto" else None

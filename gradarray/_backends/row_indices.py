"""The range check on row indices."""

from typing import TYPE_CHECKING

from .._arrays import Array, library_of
from .._errors import RowIndexError
from .._ext import load_kernels, views

if TYPE_CHECKING:
    from .._ext.kernels import grouping
else:
    grouping = load_kernels("grouping")


def check_row_indices(indices: Array, height: int, label: str) -> None:
    """Raise `RowIndexError` unless every one of some 1-D integers is in [0, height)."""
    library = library_of(indices)
    if views.can_view([indices]):
        position = grouping.first_outside(indices, height)
        if position < 0:
            return
    else:
        with library.selecting(indices):
            xp, rows = library.xp, library.as_indices(indices)
            outside = (rows < 0) | (rows >= height)
            if not bool(xp.any(outside)):
                return
            position = int(xp.nonzero(outside)[0][0])
    index = library.to_host(indices[position : position + 1])[0]
    raise RowIndexError(
        f"{label} has row index {index} at position {position}; indices must be in [0, {height})"
    )

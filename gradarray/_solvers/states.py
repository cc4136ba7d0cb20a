"""What the solvers that take a batch share: how a run ends, and its state as one array.

The first three rows of a state are its `Status`, its iterations and its evaluations.
"""

import enum
import math
from collections.abc import Sequence

from .._arrays import Array, library_of


class Status(enum.IntEnum):
    RUNNING = 0
    CONVERGED = 1
    # No more progress is being made, and whether that is a minimum is still to be decided.
    STUCK = 2


def status_of(has_ended: Array, has_converged: Array, like: Array) -> Array:
    """A `Status` in the dtype of `like`."""
    xp = library_of(like).xp
    ended = xp.astype(has_ended, like.dtype)
    return xp.where(has_converged, ended, ended * float(Status.STUCK))


def first_states(scalars: list[float], x: Array, zeros: int) -> Array:
    """States with the same scalars, then the starts `x`, and then so many zeros."""
    library, batch = library_of(x), tuple(x.shape[1:])
    dtype, device = library.dtype_name(x.dtype), library.device(x)
    head = library.asarray(scalars, dtype, device)
    if batch:
        head = library.xp.broadcast_to(head[:, None], (len(scalars), *batch))
    return library.xp.concat([head, x, library.zeros((zeros, *batch), dtype, device)])


def packed(fields: Sequence[Array]) -> Array:
    """The fields one below the other, with a column for each problem if there is a batch."""
    xp, batch = library_of(fields[0]).xp, tuple(fields[0].shape)
    scalars = [field for field in fields if field.ndim == len(batch)]
    others = [
        field if field.ndim == len(batch) + 1 else xp.reshape(field, (-1, *batch))
        for field in fields[len(scalars) :]
    ]
    return in_c_order(xp.concat([xp.stack(scalars), *others]))


def unpacked(state: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Views of the fields, given their shapes for one problem. The scalars come first."""
    reshape, batch, fields, start = library_of(state).xp.reshape, state.shape[1:], [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        field = state[start:stop, ...] if shape else state[start, ...]
        fields.append(reshape(field, (*shape, *batch)) if len(shape) > 1 else field)
        start = stop
    return fields


def in_c_order(x: Array) -> Array:
    """Another order in memory would need another recording."""
    xp = library_of(x).xp
    return xp.reshape(xp.reshape(x, (-1,)), x.shape) if x.ndim > 1 else x

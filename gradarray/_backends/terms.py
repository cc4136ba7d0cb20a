"""The factored form of a sparse gradient's values, which has no row for each index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, library_of, on_device_of


class Term(NamedTuple):
    """The values `weights[i] * source[owner]`, for `i` from `starts[owner]` to the next start."""

    source: Array
    # Contiguous and of the widest integer dtype: from 0 to the number of values, never decreasing.
    # None means one value for each row of the source.
    starts: Array | None = None
    # 1-D, in the source's dtype. None means ones.
    weights: Array | None = None
    # The number of values, if there are starts. Reading the last start could wait for a device.
    # None means that it has to be read.
    length: int | None = 0


def owners_of(starts: Array, length: int) -> Array:
    """For each position up to `length`, the number of the run that it lies in."""
    xp = library_of(starts).xp
    positions = xp.arange(length, dtype=starts.dtype, device=starts.device)
    return xp.searchsorted(starts[1:], positions, side="right")


def expanded(terms: Sequence[Term]) -> Array:
    """The values of the terms, end to end. This may be the first source itself."""
    library, parts = library_of(terms[0].source), []
    with np.errstate(all="ignore"), on_device_of(terms[0].source):
        for values, starts, weights, length in terms:
            if starts is not None:
                values = library.take_rows(
                    values, owners_of(starts, int(starts[-1]) if length is None else length)
                )
            if weights is not None:
                shape = weights.shape[0], *[1] * (values.ndim - 1)
                values = values * library.xp.reshape(weights, shape)
            parts.append(values)
        return parts[0] if len(parts) == 1 else library.xp.concat(parts)

"""The phases of complex eigenvectors and singular vectors.

The equations leave each vector's phase free, and the usual rules take it not to turn. LAPACK turns
it so that one entry, the pivot, stays real. A loss that depends on the phase feels the difference.
"""

from ..._arrays import Array
from .. import ops
from ..traced import is_complex, plain
from .complex_values import conjugate, imag_part, real_part
from .helpers import arange_like, nan_where, rounding_of


def with_real_pivots(g: Array, vectors: Array, rows: Array | int) -> Array:
    """The gradient for the usual rules, given the row of each column's pivot.

    Where a pivot is about 0 or not real, the phase has no known derivative. The gradient is then
    NaN if it depends on the phase.
    """
    if not is_complex(vectors):
        return g
    at, rounding = arange_like(vectors.shape[-2], vectors)[:, None] == rows, rounding_of(vectors)
    pivots = ops.sum(ops.masked(vectors, at), -2, keepdims=True)
    # The slope of the loss as each vector turns.
    slopes = imag_part(ops.sum(g * conjugate(vectors), -2, keepdims=True))
    known = (abs(imag_part(plain(pivots))) < rounding) & (abs(plain(pivots)) > rounding ** (1 / 3))
    matters = abs(plain(slopes)) > ops.sum(abs(plain(g)), -2, keepdims=True) * rounding**0.5
    factors = ops.where(
        known, 1 / ops.where(known, real_part(pivots), 1.0), nan_where(matters, slopes) - 1
    )
    return g - ops.masked(slopes * factors * 1j, at)

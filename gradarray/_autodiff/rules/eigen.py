"""The eigenvalues and eigenvectors of a general matrix (Boeddeker et al. 2017).

Vectors have no derivative where their values tie, and values have none where the matrix is
defective. As for the symmetric case, all that lie within rounding of such a point give NaN.
"""

from typing import Any

from ..._arrays import Array
from .. import ops
from ..graph import Pull
from ..primitive import Decomposition
from ..traced import is_complex, plain, size_of
from .complex_values import adjoint, conjugate, conjugated, imag_part, real_part
from .decompositions import pairs_in_use
from .helpers import chain, nan_where, per_matrix, rounding_of
from .linalg import diagonal_matrix, identity_mask
from .phases import with_real_pivots


def _left_vectors(x: Array, values: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """The columns of inv(vectors)ᴴ; which pairs of values tie; and which values are defective."""
    is_singular = (ops.linalg.slogdet(plain(vectors))[0] == 0)[..., None, None]
    unit = diagonal_matrix(ops.ones_like(values))
    left = adjoint(ops.linalg.inv(ops.where(is_singular, unit, vectors)))
    left = left * nan_where(is_singular, left)
    # To first order, rounding the entries of x moves a value by eps |left|ᵀ |x| |right|.
    sizes, rounding = abs(plain(left)), rounding_of(values)
    moved = ops.sum(sizes * chain(abs(plain(x)), abs(plain(vectors))), -2) * rounding
    gaps = abs(plain(values)[..., None, :] - plain(values)[..., None])
    tied = ~(gaps > moved[..., None, :] + moved[..., None]) & ~identity_mask(x.shape[-1], x)
    # The vectors of a defective value are nearly parallel, so its left vector is long.
    is_long = ops.sum(sizes, -2) > rounding ** (-1 / 3)
    near = gaps <= ops.max(abs(plain(x)), (-2, -1), keepdims=True) * rounding
    defective = is_long & ops.any(tied | (near & ~identity_mask(x.shape[-1], x)), axis=-1)
    return left, tied, defective


def _values_rule(result: Any, x: Array) -> Pull:
    values, vectors = result

    def pull(g: Array, reached: Array | None = None) -> Array:
        left, _, defective = _left_vectors(x, values, vectors)
        g = g * nan_where(defective if reached is None else defective & reached, g)
        return chain(g[..., None, :] * left, adjoint(vectors))

    return per_matrix(conjugated(pull, values), x, informed=True) if size_of(x) else _nothing(x)


def _vectors_rule(result: Any, x: Array) -> Pull:
    values, vectors = result

    def pull(g: Array, reached: Array | None = None) -> Array:
        left, tied, defective = _left_vectors(x, values, vectors)
        if is_complex(vectors):
            # LAPACK makes the largest entry real.
            sizes = ops.masked(abs(plain(vectors)), imag_part(plain(vectors)) == 0)
            g = with_real_pivots(g, vectors, ops.argmax(sizes, axis=-2, keepdims=True))
        # The vectors keep their length, so the part of the gradient along each is dropped.
        along = real_part(ops.sum(g * conjugate(vectors), -2, keepdims=True))
        inner, pairs = chain(adjoint(vectors), g - along * vectors), pairs_in_use(values, reached)
        gaps = conjugate(values[..., None, :] - values[..., None])
        gaps = gaps * nan_where(tied | defective[..., None, :], gaps)
        return chain(left, ops.masked(inner / ops.where(pairs, gaps, 1.0), pairs), adjoint(vectors))

    return per_matrix(conjugated(pull, values), x, informed=True) if size_of(x) else _nothing(x)


def _nothing(x: Array) -> Pull:
    return lambda _: ops.zeros_like(x)


_eig = Decomposition("linalg.eig", _values_rule, _vectors_rule, on_complex=True)


def eig(x: Array, /) -> Any:
    return _eig(x)


def eigvals(x: Array, /) -> Array:
    return _eig(x)[0]

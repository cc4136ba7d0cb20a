"""Cholesky, eigenvalue, singular value and QR decompositions.

Where a symmetric matrix is expected, one that is so gets a symmetric gradient. Eigenvectors and
singular vectors have no derivative where their values tie, nor QR where the columns are dependent.
Rounding hides such points, so all that lie within rounding of one give NaN.

For complex matrices, symmetric means Hermitian.
"""

from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import NotDifferentiableError
from .. import ops
from ..batching.core import unwrap
from ..graph import Pull
from ..primitive import Decomposition, Primitive, like_tuple
from ..traced import is_complex, library_for, plain, size_of
from .complex_values import adjoint, conjugate, conjugated, imag_part
from .helpers import chain, nan_where, nonzero_or_one, per_matrix, rounding_of, transpose
from .linalg import diagonal_matrix, identity_mask
from .phases import with_real_pivots
from .solves import solve_on_both_sides


def _symmetric(x: Array) -> Array:
    return (x + adjoint(x)) * 0.5


def _mirrored(x: Array) -> Array:
    """The symmetric matrix with the lower triangle of `x`."""
    mirrored = ops.tril(x) + adjoint(ops.tril(x, -1))
    return _symmetric(mirrored) if is_complex(x) else mirrored


def _as_read(x: Array, upper: bool = False) -> Array:
    """Only one triangle is read, so another that differs gets no gradient."""
    library, values = library_for(x), plain(x)
    # JAX reads the mean of both triangles.
    if library.name == "jax" or x.ndim < 2 or x.shape[-1] != x.shape[-2] or not size_of(x):
        return x
    with np.errstate(all="ignore"):
        roots = ops.sqrt(abs(ops.linalg.diagonal(values)))
        allowed = (roots[..., None] * roots[..., None, :] + abs(values)) * rounding_of(x)
        alike = (values == adjoint(values)) | (abs(values - adjoint(values)) < allowed)
    lopsided = ~ops.all(alike, axis=(-2, -1), keepdims=True)
    if library.on_host(values) and not ops.any(lopsided):
        return x
    return ops.where(lopsided, _mirrored(adjoint(x) if upper else x), x)


def _cholesky_rule(lower: Array, x: Array) -> Pull:
    def pull(g: Array) -> Array:
        middle = _mirrored(chain(adjoint(lower), ops.tril(g))) * 0.5
        return _symmetric(solve_on_both_sides(adjoint(lower), middle))

    return per_matrix(conjugated(pull, x), x)


_cholesky = Primitive("linalg.cholesky", _cholesky_rule, on_complex=True)


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    return transpose(cholesky(transpose(x))) if upper else _cholesky(_as_read(x))


def _uncertainty(x: Array, left: Array, values: Array, right: Array) -> Array:
    """How far rounding may have moved each eigenvalue or singular value, with a margin.

    A value is uᵀ x v for its vectors u and v. Rounding the entries of x moves it by about
    eps ‖u x vᵀ‖, multiplied entry by entry, and the solver's own error shows in that product.
    A bound from the largest value alone would take the small ones of a graded matrix for tied.
    """
    x, left, values, right = map(plain, (x, left, values, right))
    if not size_of(x):
        return values
    peak = nonzero_or_one(ops.max(abs(x), (-2, -1)))[..., None]
    spread = ops.sum(abs(left) ** 2 * chain(abs(x / peak[..., None]) ** 2, abs(right) ** 2), -2)
    error = abs(ops.sum(conjugate(left) * chain(x, right), -2) - values)
    return ops.sqrt(spread) * peak * rounding_of(x) + 8 * error


def pairs_in_use(values: Array, reached: Array | None) -> Array:
    """The pairs of different vectors of which at least one reaches the result."""
    pairs = ~identity_mask(values.shape[-1], values)
    if reached is None:
        return pairs
    columns = ops.any(reached, axis=-2)[..., : values.shape[-1]]
    return pairs & (columns[..., None] | columns[..., None, :])


def _rotation(inner: Array, values: Array, uncertainty: Array, pairs: Array) -> Array:
    """The skew part of `inner`, over the gaps between the values."""
    gaps = values[..., None, :] - values[..., None]
    tied = abs(plain(gaps)) <= uncertainty[..., None, :] + uncertainty[..., None]
    gaps = ops.where(pairs, gaps * nan_where(tied, gaps), 1.0)
    rotation = (inner - adjoint(inner)) / gaps
    return ops.masked(rotation, pairs) if is_complex(rotation) else rotation


def _used(vectors: Array, reached: Array | None) -> Array:
    """The vectors of the values that reach the result. A tie among the others then does no harm."""
    return vectors if reached is None else ops.masked(vectors, reached[..., None, :])


def _eigenvalues_rule(result: Any, x: Array, **_: Any) -> Pull:
    def pull(g: Array, reached: Array | None = None) -> Array:
        vectors = _used(result[1], reached)
        return chain(g[..., None, :] * vectors, adjoint(vectors))

    return per_matrix(conjugated(pull, x), x, informed=True)


def _eigenvectors_rule(result: Any, x: Array, UPLO: str = "L") -> Pull:
    values, vectors = result

    def pull(g: Array, reached: Array | None = None) -> Array:
        uncertainty, pairs = (
            _uncertainty(x, vectors, values, vectors),
            pairs_in_use(values, reached),
        )
        g = with_real_pivots(g, vectors, 0 if UPLO == "L" else x.shape[-1] - 1)
        rotation = _rotation(chain(adjoint(vectors), g), values, uncertainty, pairs)
        return chain(vectors, rotation * 0.5, adjoint(vectors))

    return per_matrix(conjugated(pull, x), x, informed=True)


_eigh = Decomposition("linalg.eigh", _eigenvalues_rule, _eigenvectors_rule, on_complex=True)


def eigh(x: Array, /, UPLO: str = "L") -> Any:
    if UPLO.upper() == "L":
        return _eigh(_as_read(x))
    # The transpose has the same values, but the library may choose other signs for its vectors.
    return _eigh(_as_read(x, upper=True), UPLO=UPLO.upper())


def eigvalsh(x: Array, /, UPLO: str = "L") -> Array:
    return eigh(x, UPLO)[0]


def first_columns(g: Array, count: int, name: str) -> Array:
    if g.shape[-1] > count and ops.any(unwrap(g[..., count:] != 0)):
        raise NotDifferentiableError(
            f"the vectors that {name} adds are arbitrary, so they have no derivative"
        )
    return g[..., :count]


def through_left_vectors(
    g: Array, reached: Array | None, x: Array, u: Array, s: Array, vh: Array
) -> Array:
    count, scales, pairs = s.shape[-1], s[..., None, :], pairs_in_use(s, reached)
    g, u = first_columns(g, count, "svd with full_matrices"), u[..., :count]
    uncertainty = _uncertainty(x, u, s, adjoint(vh[..., :count, :]))
    inner, sums = chain(adjoint(u), g), scales + s[..., None]
    gradient = chain(
        u, _rotation(inner, s, uncertainty, pairs) * scales / ops.where(sums == 0, 1.0, sums)
    )
    if u.shape[-2] > count or is_complex(x):
        # The vector of a zero singular value is one of many.
        scales = scales * nan_where(plain(scales) <= uncertainty[..., None, :], s)
        if reached is not None:
            scales = ops.where(ops.any(reached, axis=-2, keepdims=True)[..., :count], scales, 1.0)
        if u.shape[-2] > count:
            gradient = gradient + (g - chain(u, inner)) / scales
        if is_complex(x):
            # The left and the right vector each bring half of the change in their relative phase.
            turns = imag_part(ops.linalg.diagonal(inner))[..., None, :]
            gradient = gradient + turns / scales * 0.5j * u
    return chain(gradient, vh[..., :count, :])


def _left_vectors_rule(result: Any, x: Array, full_matrices: bool) -> Pull:
    return per_matrix(
        lambda g, reached=None: through_left_vectors(g, reached, x, *result), x, informed=True
    )


def singular_values_rule(result: Any, x: Array, full_matrices: bool) -> Pull:
    (u, _, vh), count = result, result[1].shape[-1]

    def pull(g: Array, reached: Array | None = None) -> Array:
        left, right = _used(u[..., :count], reached), _used(adjoint(vh)[..., :count], reached)
        return chain(g[..., None, :] * left, adjoint(right))

    return per_matrix(conjugated(pull, x), x, informed=True)


def _right_vectors_rule(result: Any, x: Array, full_matrices: bool) -> Pull:
    u, s, vh = result

    def pull(g: Array, reached: Array | None = None) -> Array:
        reached = None if reached is None else transpose(reached)
        return adjoint(
            through_left_vectors(adjoint(g), reached, adjoint(x), adjoint(vh), s, adjoint(u))
        )

    return per_matrix(conjugated(pull, x), x, informed=True)


_svd = Decomposition(
    "linalg.svd",
    _left_vectors_rule,
    singular_values_rule,
    _right_vectors_rule,
    on_complex=lambda x, full_matrices: ops.complex_svd(x, full_matrices),
)


def svd(x: Array, /, full_matrices: bool = True) -> Any:
    return _svd(x, full_matrices=full_matrices)


def svdvals(x: Array, /) -> Array:
    return _svd(x, full_matrices=False)[1]


def _over_transposed(x: Array, r: Array) -> Array:
    """`x inv(r)ᵀ`, and NaN if a column of `r` depends on those before it."""
    pivots, columns = ops.linalg.diagonal(plain(r)), ops.sum(abs(plain(r)), -2)
    dependent = ops.any(abs(pivots) <= columns * rounding_of(r), axis=-1)[..., None, None]
    regular = ops.where(dependent, diagonal_matrix(ops.ones_like(pivots)), r)
    return adjoint(ops.linalg.solve(regular, adjoint(x))) * nan_where(dependent, r)


def _orthogonal_rule(result: Any, x: Array, mode: str) -> Pull:
    count = x.shape[-1]
    q, r = result[0][..., :count], result[1][..., :count, :]

    def pull(g: Array) -> Array:
        g = first_columns(g, count, "qr with mode='complete'")
        return _over_transposed(g - chain(q, _mirrored(chain(adjoint(g), q))), r)

    return per_matrix(conjugated(pull, x), x)


def _triangular_rule(result: Any, x: Array, mode: str) -> Pull:
    count = x.shape[-1]
    q, r = result[0][..., :count], result[1][..., :count, :]

    def pull(g: Array) -> Array:
        inner = chain(r, adjoint(ops.triu(g[..., :count, :])))
        return _over_transposed(chain(q, _mirrored(inner)), r)

    return per_matrix(conjugated(pull, x), x)


_qr = Decomposition("linalg.qr", _orthogonal_rule, _triangular_rule, on_complex=True)


def qr(x: Array, /, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise NotDifferentiableError(f"qr has no derivative rule for mode={mode!r}")
    height, width = x.shape[-2:]
    if height >= width:
        return _qr(x, mode=mode)
    q, r = square = _qr(x[..., :height], mode=mode)
    return like_tuple(square, [q, ops.concat([r, chain(adjoint(q), x[..., height:])], axis=-1)])

"""Cholesky, eigenvalue, singular value and QR decompositions.

Where a symmetric matrix is expected, one that is so gets a symmetric gradient. Eigenvectors and
singular vectors have no derivative where their values repeat, and then give infinities or NaN.
"""

from typing import Any

import numpy as np

from ..._errors import NotDifferentiableError
from ..._libraries import PRECISIONS, Array
from ..graph import Pull
from ..primitive import Decomposition, Primitive, like_tuple
from ..registry import into, ops
from ..traced import library_for, plain, size_of
from .helpers import arange_like, chain, transpose


def _symmetric(x: Array) -> Array:
    return (x + transpose(x)) * 0.5


def _mirrored(x: Array) -> Array:
    """The symmetric matrix with the lower triangle of `x`."""
    return ops.tril(x) + transpose(ops.tril(x, -1))


def _as_read(x: Array) -> Array:
    """Only the lower triangle is read, so an upper one that differs gets no gradient."""
    library, values = library_for(x), plain(x)
    # JAX reads the mean of both triangles.
    if library.name == "jax" or x.ndim < 2 or x.shape[-1] != x.shape[-2] or not size_of(x):
        return x
    rounding = PRECISIONS.get(library.dtype_name(x.dtype), 0.0) ** 0.75
    with np.errstate(all="ignore"):
        roots = ops.sqrt(abs(ops.linalg.diagonal(values)))
        size = roots[..., None] * roots[..., None, :] + abs(values)
        alike = (values == transpose(values)) | (abs(values - transpose(values)) < size * rounding)
    lopsided = ~ops.all(alike, axis=(-2, -1), keepdims=True)
    if library.on_host(values) and not ops.any(lopsided):
        return x
    return ops.where(lopsided, _mirrored(x), x)


def _cholesky_rule(lower: Array, _: Array) -> Pull:
    def pull(g: Array) -> Array:
        inverse = ops.linalg.inv(lower)
        middle = _mirrored(chain(transpose(lower), ops.tril(g))) * 0.5
        return _symmetric(chain(transpose(inverse), middle, inverse))

    return pull


_cholesky = Primitive("linalg.cholesky", _cholesky_rule)


@into(ops.linalg)
def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    return transpose(cholesky(transpose(x))) if upper else _cholesky(_as_read(x))


def _rotation(inner: Array, values: Array) -> Array:
    """The skew part of `inner`, over the gaps between the values."""
    places = arange_like(values.shape[-1], values)
    gaps = values[..., None, :] - values[..., None]
    return (inner - transpose(inner)) / ops.where(places[:, None] == places, 1.0, gaps)


def _eigenvalues_rule(result: Any, _: Array) -> Pull:
    vectors = result[1]
    return lambda g: chain(g[..., None, :] * vectors, transpose(vectors))


def _eigenvectors_rule(result: Any, _: Array) -> Pull:
    values, vectors = result
    return lambda g: chain(
        vectors, _rotation(chain(transpose(vectors), g), values) * 0.5, transpose(vectors)
    )


_eigh = Decomposition("linalg.eigh", _eigenvalues_rule, _eigenvectors_rule)
ops.linalg.eigh = lambda x, /: _eigh(_as_read(x))
ops.linalg.eigvalsh = lambda x, /: _eigh(_as_read(x))[0]


def _first_columns(g: Array, count: int, name: str) -> Array:
    if g.shape[-1] > count and ops.any(g[..., count:] != 0):
        raise NotDifferentiableError(
            f"the vectors that {name} adds are arbitrary, so they have no derivative"
        )
    return g[..., :count]


def _through_left_vectors(g: Array, u: Array, s: Array, vh: Array) -> Array:
    count, scales = s.shape[-1], s[..., None, :]
    g, u = _first_columns(g, count, "svd with full_matrices"), u[..., :count]
    inner = chain(transpose(u), g)
    sums = scales + s[..., None]
    gradient = chain(u, _rotation(inner, s) * scales / ops.where(sums == 0, 1.0, sums))
    if u.shape[-2] > count:
        gradient = gradient + (g - chain(u, inner)) / scales
    return chain(gradient, vh[..., :count, :])


def _singular_values_rule(result: Any, _: Array, full_matrices: bool) -> Pull:
    (u, _, vh), count = result, result[1].shape[-1]
    return lambda g: chain(g[..., None, :] * u[..., :count], vh[..., :count, :])


def _right_vectors_rule(result: Any, _: Array, full_matrices: bool) -> Pull:
    u, s, vh = result
    return lambda g: transpose(_through_left_vectors(transpose(g), transpose(vh), s, transpose(u)))


_svd = Decomposition(
    "linalg.svd",
    lambda result, _, full_matrices: lambda g: _through_left_vectors(g, *result),
    _singular_values_rule,
    _right_vectors_rule,
)
ops.linalg.svd = lambda x, /, full_matrices=True: _svd(x, full_matrices=full_matrices)
ops.linalg.svdvals = lambda x, /: _svd(x, full_matrices=False)[1]


def _over_transposed(x: Array, r: Array) -> Array:
    return transpose(ops.linalg.solve(r, transpose(x)))


def _orthogonal_rule(result: Any, x: Array, mode: str) -> Pull:
    count = x.shape[-1]
    q, r = result[0][..., :count], result[1][..., :count, :]

    def pull(g: Array) -> Array:
        g = _first_columns(g, count, "qr with mode='complete'")
        return _over_transposed(g - chain(q, _mirrored(chain(transpose(g), q))), r)

    return pull


def _triangular_rule(result: Any, x: Array, mode: str) -> Pull:
    count = x.shape[-1]
    q, r = result[0][..., :count], result[1][..., :count, :]
    return lambda g: _over_transposed(
        chain(q, _mirrored(chain(r, transpose(ops.triu(g[..., :count, :]))))), r
    )


_qr = Decomposition("linalg.qr", _orthogonal_rule, _triangular_rule)


@into(ops.linalg)
def qr(x: Array, /, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise NotDifferentiableError(f"qr has no derivative rule for mode={mode!r}")
    height, width = x.shape[-2:]
    if height >= width:
        return _qr(x, mode=mode)
    q, r = square = _qr(x[..., :height], mode=mode)
    return like_tuple(square, [q, ops.concat([r, chain(transpose(q), x[..., height:])], axis=-1)])

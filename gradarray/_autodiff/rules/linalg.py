"""Inverses, determinants and diagonals."""

import math
import operator
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..batching.core import unwrap
from ..graph import Flow, Memory, Pull
from ..primitive import Decomposition, Primitive, in_work_dtype
from ..traced import Traced, is_complex, library_for, plain, size_of
from ..writes import view
from .complex_values import adjoint, conjugate, conjugated, imag_part
from .elementwise import singular
from .helpers import arange_like, chain, nan_where, per_matrix, rounding_of, transpose
from .reductions import product_of_others
from .scatter import Index, scatter
from .shapes import swapaxes


def identity_mask(size: int, like: Array) -> Array:
    places = arange_like(size, like)
    return places[:, None] == places


def diagonal_matrix(x: Array) -> Array:
    """Matrices with the last axis of `x` on their diagonals."""
    return ops.masked(x[..., None], identity_mask(x.shape[-1], x))


def _diagonal_rule(y: Array, x: Array, offset: int) -> Pull:
    *batch, height, width = x.shape
    start = max(-offset, 0) * width + max(offset, 0)
    stop = start + (y.shape[-1] - 1) * (width + 1) + 1
    at = Index((..., slice(start, stop, width + 1) if y.shape[-1] else slice(0, 0)), repeats=False)
    return lambda g: ops.reshape(scatter(g, at, (*batch, height * width)), (*batch, height, width))


_diagonal = Primitive(
    lambda x, offset: library_for(x).xp.linalg.diagonal(x, offset=offset),
    _diagonal_rule,
    memory=Memory.VIEW,
    flow=Flow.SELECTION,
    moves=True,
)


def diagonal(x: Array, /, offset: int = 0) -> Array:
    return view(lambda x: _diagonal(x, offset=operator.index(offset)), x)


def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return ops.sum(diagonal(x, offset), -1, dtype=dtype)


inv = Primitive(
    "linalg.inv",
    lambda y, x: per_matrix(lambda g: -chain(transpose(y), g, transpose(y)), x),
    on_complex=True,
)


def _signed_svd(x: Array) -> tuple[Array, Array, Array, Array]:
    u, s, vh = ops.linalg.svd(x)
    # For complex values, the cofactors of a unitary matrix are its determinant times its conjugate.
    return conjugate(u), s, conjugate(vh), (det(u) * det(vh))[..., None, None]


def _cofactor_matrix(x: Array, determinant: Array) -> Array:
    """det(x) inv(x)ᵀ, which the SVD gives where x is singular, or so to rounding."""
    limits = library_for(x).xp.finfo(x.dtype)
    if not size_of(x) or ops.all(unwrap(abs(determinant)) > limits.smallest_normal / limits.eps):
        inverse = transpose(inv(x))
        # This is the determinant's condition number. It does not depend on the scale of any row.
        if ops.all(unwrap(ops.sum(abs(x * inverse), (-2, -1))) < limits.eps**-0.5):
            return inverse * determinant[..., None, None]
    finite = ops.all(ops.isfinite(x), axis=(-2, -1), keepdims=True)
    u, s, vh, sign = _signed_svd(ops.masked(x, finite))
    cofactors = chain(u * product_of_others(s, (s.ndim - 1,))[..., None, :], vh) * sign
    return ops.where(finite, cofactors, math.nan)


def _cofactors_rule(_: Array, x: Array, determinant: Array) -> Pull:
    def pull(g: Array) -> Array:
        # In the basis of the singular vectors, with p[i, j] the product of all values but those
        # two, the derivative along d is -p dᵀ off the diagonal and p diag(d) on it.
        u, s, vh, sign = _signed_svd(x)
        eye = identity_mask(s.shape[-1], s)
        p = ops.masked(product_of_others(ops.where(eye, 1.0, s[..., None, :]), (s.ndim,)), ~eye)
        d = chain(transpose(u), g, transpose(vh))
        on_diagonal = diagonal_matrix(ops.sum(diagonal(d)[..., None, :] * p, -1))
        return chain(u, on_diagonal - transpose(d) * p, vh) * sign

    return per_matrix(pull, x)


_cofactors = Primitive(_cofactor_matrix, _cofactors_rule, on_complex=True)


def _minors(x: Array) -> Array:
    """The cofactors as signed determinants, which have derivatives of every order everywhere."""
    size = x.shape[-1]
    places, fewer = arange_like(size, x), arange_like(size - 1, x)
    others = fewer + ops.astype(fewer >= places[:, None], places.dtype)
    minors = swapaxes(ops.take(ops.take(x, others, axis=-2), others, axis=-1), -3, -2)
    return det(minors) * ops.astype(1 - 2 * ((places[:, None] + places) % 2), x.dtype)


def _determinant_rule(y: Array, x: Array) -> Pull:
    # For a third derivative the singular vectors would need one, which they lack at ties.
    beyond_second = type(x) is Traced and x._node.kind.nested and size_of(x)

    def pull(g: Array) -> Array:
        cofactors = _minors(x) if beyond_second else _cofactors(x, determinant=plain(y))
        return g[..., None, None] * cofactors

    return per_matrix(pull, x)


det: Primitive = Primitive("linalg.det", _determinant_rule, on_complex=True)


def _log_determinant_rule(result: Any, x: Array) -> Pull:
    is_singular = (result[0] == 0)[..., None, None]

    def pull(g: Array) -> Array:
        # A singular matrix has no finite gradient. It must not stop the rest of its batch.
        ones = ops.ones_like(diagonal(plain(x)))
        inverse = inv(ops.where(is_singular, diagonal_matrix(ones), x))
        gradient = g[..., None, None] * (transpose(inverse) * nan_where(is_singular, x))
        return singular(gradient, x, lambda _: is_singular)

    return per_matrix(pull, x)


def _sign_rule(result: Any, x: Array) -> Pull:
    if not is_complex(x):
        return lambda g: ops.zeros_like(x)
    # The sign is exp(i Im log det x).
    through_logarithm = _log_determinant_rule(result, x)
    return per_matrix(lambda g: through_logarithm(imag_part(g * result[0]) * 1j), x)


slogdet = Decomposition("linalg.slogdet", _sign_rule, _log_determinant_rule, on_complex=True)


def _pseudoinverse_rule(p: Array, x: Array, rtol: Any) -> Pull:
    def pull(g: Array) -> Array:
        pt = adjoint(p)
        left, right = chain(adjoint(g), chain(p, pt)), chain(pt, p, adjoint(g))
        if x.shape[-2] < x.shape[-1]:
            outside = left - chain(x, p, left) + right - chain(right, p, x)
        else:
            outside = left - chain(x, chain(p, left)) + right - chain(right, chain(p, x))
        gradient = outside - chain(pt, chain(g, pt))
        return gradient if rtol is None else gradient + _from_truncation(g, x, rtol)

    return per_matrix(conjugated(pull, x), x)


def _from_truncation(g: Array, x: Array, rtol: Any) -> Array:
    """The formula for a constant rank takes the singular values that were cut off for zeros."""
    u, s, vh = ops.linalg.svd(x, full_matrices=False)
    largest = plain(s)[..., :1]
    kept = s > largest * (rtol[..., None] if getattr(rtol, "ndim", 0) else rtol)
    cut = ~kept & (s > largest * rounding_of(x))
    pairs = kept[..., None] & cut[..., None, :]
    big, small = ops.where(pairs, s[..., None], 1.0), ops.masked(s[..., None, :], pairs)
    d = chain(adjoint(u), adjoint(g), adjoint(vh))
    even = ops.masked((d + adjoint(d)) * (small / (2 * big * big * (big - small))), pairs)
    odd = ops.masked((d - adjoint(d)) * (small / (2 * big * big * (big + small))), pairs)
    correction = chain(u, even + adjoint(even) - odd + adjoint(odd), vh)
    return ops.masked(correction, ops.any(pairs, axis=(-2, -1), keepdims=True))


_pseudoinverse = Primitive("linalg.pinv", _pseudoinverse_rule, on_complex=True)


def pinv(x: Array, /, *, rtol: Any = None) -> Array:
    return _pseudoinverse(x, rtol=None if rtol is None else plain(rtol) * 1)


def matrix_power(x: Array, n: int, /) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidArgumentError(f"matrix_power takes square matrices, got {tuple(x.shape)}")
    if n == 1:
        return ops.astype(x, x.dtype, copy=library_for(x).dialect == "torch")
    return _matrix_power(x, n)


@in_work_dtype
def _matrix_power(x: Array, n: int) -> Array:
    if n == 0:
        ones = identity_mask(x.shape[-1], x)
        return ops.where(ones, 1.0, ops.masked(x, ones))
    base = result = inv(x) if n < 0 else x
    for bit in f"{abs(operator.index(n)):b}"[1:]:
        result = chain(result, result, base) if bit == "1" else chain(result, result)
    return result

"""Inverses, determinants, diagonals and norms."""

import math
import operator
from typing import Any

from ..._errors import InvalidArgumentError
from ..._libraries import Array
from ..graph import Memory, Pull
from ..primitive import Decomposition, Primitive, in_work_dtype
from ..registry import internal, into, ops
from ..traced import Traced, library_for, plain, size_of
from .helpers import Axis, arange_like, axes_in, chain, fused, nonzero_or_one, transpose
from .indexing import sum_into_rows
from .reductions import Axes, product_of_others, restorer


@into(internal)
def diagonal_matrix(x: Array) -> Array:
    """Matrices with the last axis of `x` on their diagonals."""
    places = arange_like(x.shape[-1], x)
    return internal.masked(x[..., None], places[:, None] == places)


def _diagonal_rule(y: Array, x: Array, offset: int) -> Pull:
    *batch, height, width = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    places = arange_like(y.shape[-1], x) * (width + 1) + (row * width + column)

    def pull(g: Array) -> Array:
        flat = sum_into_rows(ops.moveaxis(g, -1, 0), places, height * width)
        return ops.reshape(ops.moveaxis(flat, 0, -1), (*batch, height, width))

    return pull


_diagonal = Primitive(
    lambda x, offset: library_for(x).xp.linalg.diagonal(x, offset=offset),
    _diagonal_rule,
    memory=Memory.VIEW,
    moves=True,
)


@into(ops.linalg)
def diagonal(x: Array, /, offset: int = 0) -> Array:
    return internal.view(lambda x: _diagonal(x, offset=offset), x)


@into(ops.linalg)
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return ops.sum(diagonal(x, offset), -1, dtype=dtype)


ops.linalg.inv = inv = Primitive(
    "linalg.inv", lambda y, _: lambda g: -chain(transpose(y), g, transpose(y))
)
_solve: Primitive = Primitive(
    "linalg.solve",
    lambda y, a, b: lambda g: chain(-_solve(transpose(a), g), transpose(y)),
    lambda y, a, b: lambda g: _solve(transpose(a), g),
)


@into(ops.linalg)
def solve(x1: Array, x2: Array, /) -> Array:
    x1, x2 = internal.as_arrays([x1, x2])
    if x1.dtype != x2.dtype:
        dtype = ops.result_type(x1, x2)
        x1, x2 = ops.astype(x1, dtype, copy=False), ops.astype(x2, dtype, copy=False)
    return _solve(x1, x2[:, None])[..., 0] if x2.ndim == 1 else _solve(x1, x2)


def _cofactors(x: Array, determinant: Array) -> Array:
    size = x.shape[-1]
    if not ops.any(determinant == 0):
        return transpose(inv(x)) * determinant[..., None, None]
    if type(x) is not Traced:
        u, s, vh = ops.linalg.svd(x)
        scales = product_of_others(s, (s.ndim - 1,)) * (det(u) * det(vh))[..., None]
        return chain(u * scales[..., None, :], vh)
    # Singular vectors may have no derivative here, but minors do.
    places, fewer = arange_like(size, x), arange_like(size - 1, x)
    others = fewer + ops.astype(fewer >= places[:, None], places.dtype)
    minors = internal.swapaxes(ops.take(ops.take(x, others, axis=-2), others, axis=-1), -3, -2)
    return det(minors) * ops.astype(1 - 2 * ((places[:, None] + places) % 2), x.dtype)


ops.linalg.det = det = Primitive(
    "linalg.det", lambda y, x: lambda g: g[..., None, None] * _cofactors(x, y)
)


def _log_determinant_rule(result: Any, x: Array) -> Pull:
    singular = (result[0] == 0)[..., None, None]

    def pull(g: Array) -> Array:
        # A singular matrix has no finite gradient. It must not stop the rest of its batch.
        ones = ops.ones_like(diagonal(plain(x)))
        inverse = inv(ops.where(singular, diagonal_matrix(ones), x))
        return g[..., None, None] * ops.where(singular, math.nan, transpose(inverse))

    return pull


ops.linalg.slogdet = Decomposition(
    "linalg.slogdet", lambda _, x: lambda g: ops.zeros_like(x), _log_determinant_rule
)


def _pseudoinverse_rule(p: Array, x: Array, **_: Any) -> Pull:
    def pull(g: Array) -> Array:
        pt = transpose(p)
        left, right = chain(transpose(g), chain(p, pt)), chain(pt, p, transpose(g))
        if x.shape[-2] < x.shape[-1]:
            outside = left - chain(x, p, left) + right - chain(right, p, x)
        else:
            outside = left - chain(x, chain(p, left)) + right - chain(right, chain(p, x))
        return outside - chain(pt, chain(g, pt))

    return pull


_pseudoinverse = Primitive("linalg.pinv", _pseudoinverse_rule)


@into(ops.linalg)
def pinv(x: Array, /, *, rtol: Any = None) -> Array:
    return _pseudoinverse(x, rtol=plain(rtol))


@into(ops.linalg)
def matrix_power(x: Array, n: int, /) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise InvalidArgumentError(f"matrix_power takes square matrices, got {tuple(x.shape)}")
    if n == 1:
        return ops.astype(x, x.dtype, copy=fused(x).dialect == "torch")
    return _matrix_power(x, n)


@in_work_dtype
def _matrix_power(x: Array, n: int) -> Array:
    if n == 0:
        places = arange_like(x.shape[-1], x)
        ones = places[:, None] == places
        return ops.where(ones, 1.0, internal.masked(x, ones))
    base = result = inv(x) if n < 0 else x
    for bit in f"{abs(operator.index(n)):b}"[1:]:
        result = chain(result, result, base) if bit == "1" else chain(result, result)
    return result


def _norm_rule(y: Array, x: Array, axis: Axes, keepdims: bool, ord: float) -> Pull:
    restore = restorer(x, axis)

    def pull(g: Array) -> Array:
        ratio = x / restore(nonzero_or_one(y))
        if ord != 2:
            size = abs(ratio) if ord > 1 else nonzero_or_one(abs(ratio))
            ratio = size ** (ord - 1) * ops.sign(plain(x))
        return restore(g) * ratio

    return pull


_norm = Primitive("linalg.vector_norm", _norm_rule)


@into(ops.linalg)
def vector_norm(x: Array, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Array:
    axes = axes_in(axis, x.ndim)
    if ord == 0:
        return ops.sum(ops.sign(abs(x)), axes, keepdims=keepdims)
    if ord == 1 or not axes or not size_of(x):
        return ops.sum(abs(x), axes, keepdims=keepdims)
    if math.isinf(ord):
        return (ops.max if ord > 0 else ops.min)(abs(x), axes, keepdims=keepdims)
    return _norm(x, axis=axes, keepdims=keepdims, ord=ord)


@into(ops.linalg)
@in_work_dtype
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        # A singular value is a norm itself, so has derivative 0 at 0.
        sizes = abs(ops.linalg.svdvals(x))
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = ops.sum(abs(x), -2 if abs(ord) == 1 else -1)
    else:
        raise InvalidArgumentError(f"ord must be 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}")
    norm = (ops.sum if ord == "nuc" else ops.max if ord > 0 else ops.min)(sizes, -1)
    return norm[..., None, None] if keepdims else norm

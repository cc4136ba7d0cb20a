"""Matrix and tensor products."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from ..._errors import InvalidArgumentError
from ..._libraries import Array
from ..graph import Pull
from ..primitive import Primitive, in_work_dtype
from ..registry import internal, into, ops
from ..traced import Traced, library_for, plain
from .helpers import axes_in, fused, transpose


def _product(a: Array, b: Array) -> Array:
    # torch's operator does not promote, and its standard function is slower.
    return a @ b if a.dtype == b.dtype else library_for(a).xp.matmul(a, b)


def _times(a: Array, b: Array, transposed: bool) -> Array:
    """`a @ b`, laid out by columns if `transposed`, so that a gradient lies as its operand does."""
    if a.shape[-1] == 1:
        return ops.multiply(a, b)
    return transpose(_matmul(transpose(b), transpose(a))) if transposed else _matmul(a, b)


def _rows(x: Array) -> Array:
    return x if x.ndim == 2 else ops.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _is_transposed(x: Array) -> bool:
    return x.ndim == 2 and fused(x).is_column_major(plain(x))


def _left_rule(_: Array, a: Array, b: Array) -> Pull:
    if b.ndim == 1:
        return lambda g: g[..., None] * b
    if a.ndim == 1:
        return lambda g: _matmul(b, g[..., None])[..., 0]
    transposed = _is_transposed(a)
    return lambda g: _times(g, transpose(b), transposed)


def _right_rule(_: Array, a: Array, b: Array) -> Pull:
    if a.ndim == 1:
        return (lambda g: g * a) if b.ndim == 1 else lambda g: g[..., None, :] * a[:, None]
    if b.ndim == 1:
        return lambda g: _matmul(internal.ravel(g), _rows(a))
    if b.ndim > 2:
        return lambda g: _times(transpose(a), g, False)
    # One large product, rather than one for each matrix of a batch and then their sum.
    transposed = _is_transposed(b)
    return lambda g: _times(transpose(_rows(a)), _rows(g), transposed)


_matmul = Primitive(_product, _left_rule, _right_rule)
_sparse_times: Primitive = Primitive(
    lambda x, matrix: matrix @ x, lambda _, x, matrix: lambda g: _sparse_times(g, matrix=matrix.T)
)


def _is_sparse_matrix(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and isinstance(value, sparse.sparray | sparse.spmatrix)


@into(ops)
@into(ops.linalg)
def matmul(x1: Array, x2: Array, /) -> Array:
    if type(x1) is not Traced and _is_sparse_matrix(x1):
        return _sparse_times(x2, matrix=x1)
    if type(x2) is not Traced and _is_sparse_matrix(x2):
        return _sparse_times(x1.T, matrix=x2.T).T
    return _matmul(x1, x2)


@into(ops)
@into(ops.linalg)
def tensordot(x1: Array, x2: Array, /, axes: int | Sequence[Any] = 2) -> Array:
    x1, x2 = internal.as_arrays([x1, x2])
    first, second = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    first, second = axes_in(first, x1.ndim), axes_in(second, x2.ndim)
    shared = [x1.shape[axis] for axis in first]
    if shared != [x2.shape[axis] for axis in second]:
        raise InvalidArgumentError(
            f"cannot contract axes {first} of {tuple(x1.shape)} with {second} of {tuple(x2.shape)}"
        )
    left = ops.moveaxis(x1, first, range(-len(first), 0))
    right = ops.moveaxis(x2, second, range(len(second)))
    outer_left, outer_right = left.shape[: x1.ndim - len(first)], right.shape[len(second) :]
    product = _matmul(
        ops.reshape(left, (math.prod(outer_left), math.prod(shared))),
        ops.reshape(right, (math.prod(shared), math.prod(outer_right))),
    )
    return ops.reshape(product, (*outer_left, *outer_right))


_vecdot = Primitive(
    "vecdot",
    lambda _, a, b: lambda g: g[..., None] * b,
    lambda _, a, b: lambda g: g[..., None] * a,
)


@into(ops)
@into(ops.linalg)
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if axis != -1:
        x1, x2 = ops.moveaxis(x1, axis, -1), ops.moveaxis(x2, axis, -1)
    return _vecdot(x1, x2)


@into(ops.linalg)
def outer(x1: Array, x2: Array, /) -> Array:
    if x1.ndim != 1 or x2.ndim != 1:
        raise InvalidArgumentError(f"outer takes vectors, got {x1.ndim} and {x2.ndim} dimensions")
    return _matmul(x1[:, None], x2[None, :])


@into(ops.linalg)
@in_work_dtype
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = ops.moveaxis(x1, axis, -1), ops.moveaxis(x2, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise InvalidArgumentError(f"cross takes 3-vectors, got {a.shape[-1]} and {b.shape[-1]}")
    turned = ops.subtract(
        ops.multiply(a, ops.roll(b, -1, -1)), ops.multiply(ops.roll(a, -1, -1), b)
    )
    return ops.moveaxis(ops.roll(turned, -1, -1), -1, axis)

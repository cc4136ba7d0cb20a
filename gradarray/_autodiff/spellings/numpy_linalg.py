"""NumPy's products and `linalg`, where their names or signatures are not the standard's."""

import functools
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._libraries import Array
from ..registry import internal, into, ops
from ..rules.helpers import Axis, as_tuple, with_leading_axes

linalg: Any = SimpleNamespace(
    outer=lambda a, b: ops.linalg.outer(*map(internal.ravel, internal.as_arrays([a, b]))),
    vdot=lambda a, b: ops.matmul(*map(internal.ravel, internal.as_arrays([a, b]))),
    cross=lambda a, b, *, axis=-1: ops.linalg.cross(*internal.as_arrays([a, b]), axis=axis),
    einsum=lambda subscripts, *operands, optimize=False: internal.einsum(subscripts, *operands),
    linalg_multi_dot=lambda arrays: functools.reduce(ops.matmul, arrays),
    linalg_eigh=lambda a, UPLO="L": ops.linalg.eigh(a if UPLO.upper() == "L" else a.mT),
    linalg_eigvalsh=lambda a, UPLO="L": ops.linalg.eigvalsh(a if UPLO.upper() == "L" else a.mT),
    linalg_pinv=lambda a, rcond=None, *, rtol=None: ops.linalg.pinv(
        a, rtol=rtol if rcond is None else rcond
    ),
    linalg_svd=lambda a, full_matrices=True, compute_uv=True: (
        ops.linalg.svd(a, full_matrices=full_matrices) if compute_uv else ops.linalg.svdvals(a)
    ),
)


@into(linalg)
def dot(a: Any, b: Any) -> Array:
    if not (np.ndim(a) and np.ndim(b)):
        return ops.multiply(a, b)
    return ops.matmul(a, b) if np.ndim(b) <= 2 else ops.tensordot(a, b, axes=(-1, -2))


@into(linalg)
def inner(a: Any, b: Any) -> Array:
    if not (np.ndim(a) and np.ndim(b)):
        return ops.multiply(a, b)
    return internal.scalar_if_0d(ops.tensordot(a, b, axes=(-1, -1)))


@into(linalg)
def kron(a: Array, b: Array) -> Array:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = (with_leading_axes(x, ndim) for x in internal.as_arrays([a, b]))
    left = ops.reshape(a, [size for own in a.shape for size in (own, 1)])
    right = ops.reshape(b, [size for own in b.shape for size in (1, own)])
    return ops.reshape(left * right, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


@into(linalg)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.linalg.diagonal(ops.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


@into(linalg)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.sum(diagonal(a, offset, axis1, axis2), -1)


@into(linalg)
def linalg_norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    axes = tuple(range(x.ndim)) if axis is None else as_tuple(axis)
    if ord is None or len(axes) == 1:
        return ops.linalg.vector_norm(
            x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord
        )
    norm = ops.linalg.matrix_norm(ops.moveaxis(x, axes, (-2, -1)), ord=ord)
    return ops.expand_dims(norm, axes) if keepdims else norm

"""NumPy's products and `linalg`, where their names or signatures are not the standard's."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array
from .. import ops
from ..refusals import no_rule
from ..rules import einsum as contractions
from ..rules.helpers import Axis, as_tuple, with_leading_axes
from ..rules.matrix_functions import lstsq
from ..rules.shapes import as_arrays, ravel, scalar_if_0d
from ..traced import is_float


def _refuse_narrow_pairs(name: str, operands: Sequence[Any]) -> None:
    """NumPy may combine these first, in their own dtype. Its order depends on their shapes."""
    arrays = [x for x in operands if hasattr(x, "itemsize") and not is_float(x)]
    if len(operands) > 2 and sum(x.itemsize < 8 for x in arrays) > 1:
        raise no_rule(f"{name} with several boolean or short integer arrays, not made floats,")


def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Array:
    if optimize:
        _refuse_narrow_pairs("einsum with optimize=", operands)
    return contractions.einsum(subscripts, *operands)


def multi_dot(arrays: Sequence[Array]) -> Array:
    _refuse_narrow_pairs("multi_dot", arrays)
    return functools.reduce(dot, arrays)


def dot(a: Any, b: Any) -> Array:
    if not (np.ndim(a) and np.ndim(b)):
        return ops.multiply(a, b)
    return ops.matmul(a, b) if np.ndim(b) <= 2 else ops.tensordot(a, b, axes=(-1, -2))


def inner(a: Any, b: Any) -> Array:
    if not (np.ndim(a) and np.ndim(b)):
        return ops.multiply(a, b)
    return scalar_if_0d(ops.tensordot(a, b, axes=(-1, -1)))


def kron(a: Array, b: Array) -> Array:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = (with_leading_axes(x, ndim) for x in as_arrays([a, b]))
    left = ops.reshape(a, [size for own in a.shape for size in (own, 1)])
    right = ops.reshape(b, [size for own in b.shape for size in (1, own)])
    return ops.reshape(left * right, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.linalg.diagonal(ops.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.sum(diagonal(a, offset, axis1, axis2), -1)


def linalg_norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    axes = tuple(range(x.ndim)) if axis is None else as_tuple(axis)
    if ord is None or len(axes) == 1:
        return ops.linalg.vector_norm(
            x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord
        )
    norm = ops.linalg.matrix_norm(ops.moveaxis(x, axes, (-2, -1)), ord=ord)
    return ops.expand_dims(norm, axes) if keepdims else norm


def cond(x: Array, p: Any = None) -> Array:
    if p in (None, 2, -2):
        values = ops.linalg.svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return ops.linalg.matrix_norm(x, ord=p) * ops.linalg.matrix_norm(ops.linalg.inv(x), ord=p)


def tensorinv(a: Array, ind: int = 2) -> Array:
    inverse = ops.linalg.inv(ops.reshape(a, (math.prod(a.shape[ind:]), -1)))
    return ops.reshape(inverse, (*a.shape[ind:], *a.shape[:ind]))


def tensorsolve(a: Any, b: Any) -> Array:
    a, b = as_arrays([a, b])
    shape = a.shape[b.ndim - a.ndim :]
    return ops.reshape(ops.linalg.solve(ops.reshape(a, (math.prod(shape), -1)), ravel(b)), shape)


def matvec(x1: Any, x2: Any, /) -> Array:
    x1, x2 = as_arrays([x1, x2])
    return ops.matmul(x1, x2[..., None])[..., 0]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "dot": dot,
    "inner": inner,
    "kron": kron,
    "diagonal": diagonal,
    "trace": trace,
    "einsum": einsum,
    "outer": lambda a, b: ops.linalg.outer(*map(ravel, as_arrays([a, b]))),
    "cross": lambda a, b, *, axis=-1: ops.linalg.cross(*as_arrays([a, b]), axis=axis),
    "matvec": matvec,
    "linalg.cond": cond,
    "linalg.lstsq": lstsq,
    "linalg.tensorinv": tensorinv,
    "linalg.tensorsolve": tensorsolve,
    "linalg.multi_dot": multi_dot,
    "linalg.norm": linalg_norm,
    "linalg.pinv": lambda a, rcond=None, *, rtol=None: ops.linalg.pinv(
        a, rtol=rtol if rcond is None else rcond
    ),
    "linalg.svd": lambda a, full_matrices=True, compute_uv=True: (
        ops.linalg.svd(a, full_matrices=full_matrices) if compute_uv else ops.linalg.svdvals(a)
    ),
}

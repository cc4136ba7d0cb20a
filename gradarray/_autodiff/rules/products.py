"""Matrix and tensor products."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..batching.core import batched_types, batches_of, is_batched
from ..graph import Pull
from ..primitive import DerivativeRule, Primitive, in_work_dtype
from ..traced import Traced, is_float, library_for, nodes_of, plain
from ..unchanged import Fingerprint, protected_sparse
from .complex_values import conjugate
from .helpers import axes_in, transpose
from .shapes import as_arrays, ravel


def _product(a: Array, b: Array) -> Array:
    # torch's operator does not promote, and its standard function is slower.
    return a @ b if a.dtype == b.dtype else library_for(a, b).xp.matmul(a, b)


def _times(a: Array, b: Array, transposed: bool) -> Array:
    """`a @ b`, laid out by columns if `transposed`, so that a gradient lies as its operand does."""
    if a.shape[-1] == 1:
        return ops.multiply(a, b)
    return transpose(_matmul(transpose(b), transpose(a))) if transposed else _matmul(a, b)


def _rows(x: Array) -> Array:
    return x if x.ndim == 2 else ops.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _is_transposed(x: Array) -> bool:
    return x.ndim == 2 and library_for(x).is_column_major(plain(x))


def _left_pull(g: Array, b: Array, ndim: int, transposed: bool) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    return _matmul(b, g[..., None])[..., 0] if ndim == 1 else _times(g, transpose(b), transposed)


def _right_pull(g: Array, a: Array, ndim: int, transposed: bool) -> Array:
    if a.ndim == 1:
        return g * a if ndim == 1 else g[..., None, :] * a[:, None]
    if ndim == 1:
        return _matmul(ravel(g), _rows(a))
    if ndim > 2:
        return _times(transpose(a), g, False)
    # One large product, rather than one for each matrix of a batch and then their sum.
    return _times(transpose(_rows(a)), _rows(g), transposed)


def _in_use(reached: Array, shape: tuple[int, ...], other_ndim: int, left: bool) -> Array:
    """The rows of the left factor, or the columns of the right one, that reach the result."""
    if len(shape) == 1:
        return ops.any(reached)
    if other_ndim == 1:
        lines = reached[..., None] if left else reached[..., None, :]
    else:
        lines = ops.any(reached, axis=-1 if left else -2, keepdims=True)
    added = lines.ndim - len(shape)
    shared = [added + axis for axis, size in enumerate(shape[:-2]) if size == 1]
    if added or shared:
        lines = ops.any(lines, axis=(*range(added), *shared), keepdims=True)
    return ops.reshape(lines, lines.shape[added:])


def _factor_rule(left: bool) -> DerivativeRule:
    def rule(_: Array, a: Array, b: Array) -> Pull:
        own, other = (a, b) if left else (b, a)
        shape, transposed = tuple(own.shape), _is_transposed(own)

        def pull(g: Array, reached: Array | None = None) -> Array:
            factor = (
                other if other.dtype == g.dtype or is_float(other) else ops.astype(other, g.dtype)
            )
            if reached is not None:
                factor = ops.masked(factor, _in_use(reached, factor.shape, len(shape), not left))
            return (_left_pull if left else _right_pull)(g, factor, len(shape), transposed)

        return Structured(pull, lambda reached: _in_use(reached, shape, other.ndim, left), True)

    return rule


_matmul = Primitive(_product, _factor_rule(left=True), _factor_rule(left=False), on_complex=True)


def _sparse_rule(_: Array, x: Array, matrix: Any) -> Pull:
    def used_rows(reached: Array) -> Any:
        rows = reached if reached.ndim == 1 else reached.any(1)
        return matrix.tocsr()[rows], rows

    def pull(g: Array, reached: Array | None = None) -> Array:
        if reached is None:
            return _sparse_times(g, matrix=matrix.T)
        part, rows = used_rows(reached)
        return _sparse_times(g[rows], matrix=part.T)

    def spread(reached: Array) -> Array:
        return (matrix != 0).T.astype(float) @ reached.astype(float) != 0

    return Structured(pull, spread, informed=True)


_sparse_times: Primitive = Primitive(lambda x, matrix: matrix @ x, _sparse_rule, on_complex=True)


def _sparse_product(matrix: Any, x: Array) -> Array:
    fingerprints: list[Fingerprint] = []
    if batches := batches_of(plain(x)):
        # The examples become further columns.
        moved = ops.moveaxis(ops.leave(x, batches[-1]), 0, -1)
        product = _sparse_product(
            matrix, ops.reshape(moved, (x.shape[0], math.prod(moved.shape[1:])))
        )
        product = ops.reshape(product, (matrix.shape[0], *moved.shape[1:]))
        return ops.enter(ops.moveaxis(product, -1, 0), batch=batches[-1])
    product = _sparse_times(x, matrix=protected_sparse(matrix, fingerprints))
    for node in nodes_of(product):
        node.fingerprints = fingerprints
    return product


def _is_sparse_matrix(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and isinstance(value, sparse.sparray | sparse.spmatrix)


def matmul(x1: Array, x2: Array, /) -> Array:
    if type(x1) is not Traced and _is_sparse_matrix(x1):
        return _sparse_product(x1, x2)
    if type(x2) is not Traced and _is_sparse_matrix(x2):
        return _sparse_product(x2.T, x1.T).T
    if batched_types and (is_batched(plain(x1)) or is_batched(plain(x2))):
        return _batched_product(x1, x2)
    return _matmul(x1, x2)


def _batched_product(a: Array, b: Array) -> Array:
    """Under vmap, a shared factor's gradient is one product rather than a sum of many."""
    found = None
    if getattr(a, "ndim", 0) and getattr(b, "ndim", 0) in (1, 2):
        found = ops.folded(lambda rows: matmul(rows, b), a, b)
    if found is None and getattr(a, "ndim", 0) in (1, 2) and getattr(b, "ndim", 0) == 1:
        found = ops.folded(lambda rows: matmul(rows, a.T if a.ndim == 2 else a), b, a)
    return _matmul(a, b) if found is None else found


def tensordot(x1: Array, x2: Array, /, axes: int | Sequence[Any] = 2) -> Array:
    x1, x2 = as_arrays([x1, x2])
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
    product = matmul(
        ops.reshape(left, (math.prod(outer_left), math.prod(shared))),
        ops.reshape(right, (math.prod(shared), math.prod(outer_right))),
    )
    return ops.reshape(product, (*outer_left, *outer_right))


def _along_vectors(other: Array) -> Pull:
    return Structured(lambda g: g[..., None] * other, lambda reached: reached[..., None])


def _complex_vecdot(a: Array, b: Array) -> Array:
    return _matmul(conjugate(a)[..., None, :], b[..., None])[..., 0, 0]


_vecdot = Primitive(
    "vecdot",
    lambda _, a, b: _along_vectors(b),
    lambda _, a, b: _along_vectors(a),
    on_complex=_complex_vecdot,
)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if axis != -1:
        x1, x2 = ops.moveaxis(x1, axis, -1), ops.moveaxis(x2, axis, -1)
    return _vecdot(x1, x2)


def outer(x1: Array, x2: Array, /) -> Array:
    if x1.ndim != 1 or x2.ndim != 1:
        raise InvalidArgumentError(f"outer takes vectors, got {x1.ndim} and {x2.ndim} dimensions")
    return ops.multiply(x1[:, None], x2[None, :])


@in_work_dtype
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = ops.moveaxis(x1, axis, -1), ops.moveaxis(x2, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise InvalidArgumentError(f"cross takes 3-vectors, got {a.shape[-1]} and {b.shape[-1]}")
    turned = ops.subtract(
        ops.multiply(a, ops.roll(b, -1, -1)), ops.multiply(ops.roll(a, -1, -1), b)
    )
    return ops.moveaxis(ops.roll(turned, -1, -1), -1, axis)

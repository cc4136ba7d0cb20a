"""The batching rules of products and linear systems. See `rules` for their form."""

import math
from collections.abc import Callable
from typing import Any

from ..._arrays import Array, Library
from .core import aligned, batches_of, expanded, library_beneath, sizes, union, unwrap, wrap

Function = Callable[..., Any]


def matmul(native: Function, a: Any, b: Any, /) -> Any:
    if not (getattr(a, "ndim", 0) and getattr(b, "ndim", 0)):
        return NotImplemented
    batches, library = union((a, b)), library_beneath(a, b)
    if not batches_of(b) and b.ndim <= 2:
        return wrap(_rows_times(native, unwrap(a), unwrap(b), library), batches)
    if not batches_of(a) and a.ndim <= 2 and (b.ndim == 1 or b.shape[-1] == 1):
        vectors = b._value if b.ndim == 1 else b._value[..., 0]
        result = _rows_times(native, vectors, unwrap(a).mT if a.ndim == 2 else unwrap(a), library)
        return wrap(result if b.ndim == 1 else result[..., None], batches)
    ndim = max(a.ndim, b.ndim, 2)
    left, right = (
        aligned(a, batches, ndim),
        aligned(b[:, None] if b.ndim == 1 else b, batches, ndim),
    )
    result = native(left, right)
    result = result[..., 0, :] if a.ndim == 1 else result
    return wrap(result[..., 0] if b.ndim == 1 else result, batches)


def _rows_times(native: Function, rows: Array, b: Array, library: Library) -> Array:
    """One large product, rather than one for each example."""
    if rows.ndim <= 2:
        return native(rows, b)
    *leading, width = rows.shape
    product = native(library.xp.reshape(rows, (math.prod(leading), width)), b)
    return library.xp.reshape(product, (*leading, *b.shape[1:]))


def solve(native: Function, a: Any, b: Any, /, *, upper: bool | None = None) -> Any:
    if min(getattr(x, "ndim", 0) for x in (a, b)) < 2 or a.shape[:-2] != b.shape[:-2]:
        return NotImplemented
    options = {} if upper is None else {"upper": upper}
    batches, xp = union((a, b)), library_beneath(a, b).xp
    if batches_of(a):
        return wrap(native(expanded(a, batches), expanded(b, batches), **options), batches)
    # The examples become further columns, so that the matrix is factorised once.
    first, last = tuple(range(len(batches))), tuple(range(-len(batches), 0))
    moved = xp.moveaxis(unwrap(b), first, last)
    columns = xp.reshape(moved, (*b.shape[:-1], b.shape[-1] * math.prod(sizes(batches))))
    solution = xp.reshape(native(unwrap(a), columns, **options), moved.shape)
    return wrap(xp.moveaxis(solution, last, first), batches)

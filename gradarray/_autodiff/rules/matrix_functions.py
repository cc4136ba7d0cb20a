"""The exponential and the square root of a matrix, and least squares.

No rule here uses eigenvectors, so all are right at repeated eigenvalues.
"""

import math
from typing import Any

from ..._arrays import Array, dtype_name
from ..._errors import InvalidArgumentError
from .. import ops
from ..graph import Pull
from ..primitive import Primitive
from ..refusals import no_rule
from ..traced import library_for, plain, size_of
from .formulas import as_floats, as_inexact, in_float64, is_readable, limits_of, nan_if
from .helpers import chain, nonzero_or_one, per_matrix, transpose
from .scipy_calls import from_scipy
from .solves import solve_sylvester


def _exponential_rule(_: Array, x: Array) -> Pull:
    def pull(g: Array) -> Array:
        if not size_of(x):
            return g
        # The exponential of [[a, g], [0, a]] has the derivative along g in its upper right block
        # (Mathias 1996). A large g would cost squarings, and with them accuracy.
        a, size = transpose(x), x.shape[-1]
        scale = nonzero_or_one(ops.max(abs(plain(g)), (-2, -1), keepdims=True))
        rows = [a, g / scale], [ops.zeros_like(a), a]
        block = ops.concat([ops.concat(row, axis=-1) for row in rows], axis=-2)
        return expm(block)[..., :size, size:] * scale

    return per_matrix(pull, x)


expm: Primitive = Primitive(from_scipy("linalg.expm"), _exponential_rule, on_complex=True)


def _real_root(x: Array) -> Array:
    root = from_scipy("linalg.sqrtm")(x)
    if dtype_name(root).startswith("complex"):
        raise no_rule("sqrtm of a matrix with negative eigenvalues")
    return root


def _root_rule(y: Array, x: Array) -> Pull:
    def pull(g: Array) -> Array:
        # The root of a singular matrix has no derivative, but LAPACK would perturb it and go on.
        sizes = ops.linalg.svdvals(plain(y))
        is_singular = sizes[..., -1:] <= sizes[..., :1] * limits_of(y).eps
        gradient = solve_sylvester(transpose(y), transpose(y), g)
        return nan_if(is_singular[..., None], gradient)

    return per_matrix(pull, x)


sqrtm = Primitive(_real_root, _root_rule)


def block_diag(*blocks: Any) -> Array:
    blocks = tuple(x[(None,) * (2 - x.ndim)] for x in as_inexact("block_diag", *blocks))
    batch = ops.broadcast_arrays(*(ops.sum(plain(x)[..., :0, :0], (-2, -1)) for x in blocks))[0]
    width, start, rows = sum(x.shape[-1] for x in blocks), 0, []
    for x in blocks:
        shape, end = (*batch.shape, x.shape[-2]), start + x.shape[-1]
        left, right = (
            ops.broadcast_to(ops.adopt(0.0, x), (*shape, n)) for n in (start, width - end)
        )
        rows.append(ops.concat([left, ops.broadcast_to(x, (*shape, end - start)), right], axis=-1))
        start = end
    return ops.concat(rows, axis=-2)


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The solution, the sums of squared residuals, the rank and the singular values."""
    dtype = as_floats("lstsq", a, b)[0].dtype
    a, b = in_float64("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise InvalidArgumentError(f"lstsq cannot fit {tuple(a.shape)} to {tuple(b.shape)}")
    (height, width), eps, library = a.shape, float(limits_of(a).eps), library_for(a)
    # LAPACK takes a cut-off outside (0, 1) for the machine's precision.
    rcond = eps * max(height, width) if rcond is None else rcond if 0 < rcond < 1 else eps / 2
    solution, values = chain(ops.linalg.pinv(a, rtol=rcond), b), ops.linalg.svdvals(a)
    rank = ops.astype(ops.count_nonzero(values > plain(values)[:1] * rcond), library.dtype("int32"))
    squares = ops.reshape(ops.sum(ops.square(b - chain(a, solution)), 0), (-1,))
    solution, squares, values = (
        ops.astype(x, dtype, copy=False) for x in (solution, squares, values)
    )
    # NumPy gives no residuals below full rank. Where the rank cannot be read, they are NaN then.
    if height <= width or (is_readable(rank) and rank < width):
        return solution, squares[:0], rank, values
    return solution, ops.where(rank < width, math.nan, squares), rank, values

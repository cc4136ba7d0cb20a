"""The covariance of a fit, from the factor R of its Jacobian: (J'J)⁻¹ = R⁻¹R⁻ᵀ."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, library_of
from ..._containers.tree import Tree
from ..problems import Problems
from .factors import rank_tolerance


class Errors(NamedTuple):
    """The problems of a batch lie along a first axis here."""

    stderr: Tree
    vector: Array  # the same, over all variables in order
    root: Array  # a matrix C for which C C' is the covariance, where the errors are finite


@np.errstate(all="ignore")
def errors_of(
    problems: Problems, columns: Array, norm: Array, count: int | None, eps: float
) -> Errors:
    """`columns` are R's. `count` is the number of residuals, or None if their variance is 1."""
    xp, size = problems.library.xp, problems.variables.size
    matrix = xp.permute_dims(columns, tuple(reversed(range(columns.ndim))))
    largest = xp.max(xp.abs(matrix), axis=-2, keepdims=True)
    largest = largest + float(xp.finfo(matrix.dtype).smallest_normal)
    inverse, undetermined = _pseudoinverse(problems, matrix / largest, eps)
    units, fixed = 1 / largest[..., 0, :], None
    if problems.box:
        fixed = xp.broadcast_to(
            xp.reshape(problems.box.lower == problems.box.upper, (-1,)), (size,)
        )
    if count is not None:
        freedom = count - size + (0 if fixed is None else int(xp.count_nonzero(fixed)))
        units = units * (norm[..., None] / math.sqrt(freedom) if freedom > 0 else math.inf)
    errors = xp.sqrt(xp.sum(inverse * inverse, axis=-1)) * units
    if undetermined is not None:
        errors = xp.where(undetermined, math.inf, errors)
    # Where the start was not finite, nothing is known.
    errors = xp.where(norm[..., None] < math.inf, errors, math.nan)
    if fixed is not None:
        errors, units = xp.where(fixed, 0.0, errors), xp.where(fixed, 0.0, units)
    by_problem = xp.matrix_transpose(errors) if errors.ndim > 1 else errors
    tree = problems.tree(by_problem, lambda leaf: library_of(leaf).zeros_like(leaf))
    return Errors(tree, errors, inverse * units[..., None])


@np.errstate(all="ignore")
def covariance_of(errors: Array, root: Array) -> Array:
    """The row and column of a variable without a finite error hold that error."""
    xp = library_of(errors).xp
    product = errors[..., :, None] * errors[..., None, :]
    is_known = xp.isfinite(errors)
    is_fixed = (errors == 0)[..., :, None] | (errors == 0)[..., None, :]
    both = is_known[..., :, None] & is_known[..., None, :]
    return xp.where(both, root @ xp.matrix_transpose(root), xp.where(is_fixed, 0.0, product))


def _pseudoinverse(problems: Problems, matrix: Array, eps: float) -> tuple[Array, Array | None]:
    """And the variables that a null vector moves, unless there are none."""
    library, xp = problems.library, problems.library.xp
    # A matrix that is not triangular has rows of zeros, so fails this too.
    is_regular = xp.min(xp.abs(xp.linalg.diagonal(matrix)), axis=-1) > rank_tolerance(eps)
    if bool(xp.all(is_regular)):
        return xp.linalg.inv(matrix), None
    if matrix.ndim == 2:
        return _by_singular_values(xp, matrix, eps)
    # Only the singular problems pay for the decomposition.
    regular = library.to_host(is_regular)
    rows = [np.flatnonzero(mask) for mask in (regular, ~regular)]
    good, bad = (library.take_rows(matrix, problems.indices(part)) for part in rows)
    inverse, undetermined = _by_singular_values(xp, bad, eps)
    if len(rows[0]):
        inverse = xp.concat([xp.linalg.inv(good), inverse])
        undetermined = xp.concat([xp.zeros_like(good[:, 0, :], dtype=xp.bool), undetermined])
    order = problems.indices(np.argsort(np.concatenate(rows)))
    return library.take_rows(inverse, order), library.take_rows(undetermined, order)


def _by_singular_values(xp: Any, matrix: Array, eps: float) -> tuple[Array, Array]:
    _, values, rows = xp.linalg.svd(matrix)
    is_null = (values <= rank_tolerance(eps) / matrix.shape[-1])[..., None, :]
    vectors = xp.matrix_transpose(rows)
    undetermined = xp.any(is_null & (xp.abs(vectors) > math.sqrt(eps)), axis=-1)
    return xp.where(is_null, 0.0, vectors / values[..., None, :]), undetermined

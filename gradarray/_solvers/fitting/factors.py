"""The linear model |J step + r| as a QR factorisation, which does not square J's condition number.

A matrix is held as its columns, shaped (columns, rows), and then an axis of problems if there is a
batch. With that axis last, every operation runs along it. The last column is the right-hand side.
"""

import math
from typing import Any, NamedTuple, Self

from ..._arrays import Array, library_of

# Up to here the factorisation is written out in element-wise operations, which `jit` compiles.
_MOST_UNROLLED = 12


def rank_tolerance(eps: float) -> float:
    """A column depends on the others if only this share of it lies outside their span."""
    return float(eps**0.75)


class Factored(NamedTuple):
    """The columns of R, then Q'r. Directions in which J is singular are left out."""

    columns: Array

    def step(self, scale: Array, damping: Array, norm: Array, pins: Any = None) -> Array:
        """The step that minimises |J step + r|² + damping |scale step|².

        `pins` is a mask of variables whose steps are given, and those steps.
        """
        xp, size = library_of(scale).xp, scale.shape[0]
        matrix, side = self.columns[:-1, ...], self.columns[-1:, ...]
        if pins is not None:
            side = side + self._times(xp.where(pins[0], pins[1], 0.0))
            matrix = xp.where(pins[0][:, None, ...], 0.0, matrix)
        # In these units no entry exceeds 1, so no square overflows.
        top = xp.concat([matrix / scale[:, None, ...], side / norm])
        system = xp.concat([top, _identity(size + 1, size, scale) * xp.sqrt(damping)], axis=1)
        solve = _solve_unrolled if size <= _MOST_UNROLLED else _solve_by_library
        step = solve(xp, system) * (-norm / scale)
        return step if pins is None else xp.where(pins[0], pins[1], step)

    def decrease(self, step: Array, norm: Array) -> Array:
        """How far the model's sum of squares falls, as a share of norm²."""
        change = self._times(step) / norm
        return library_of(step).xp.sum(
            change * (self.columns[-1, ...] * (-2 / norm) - change), axis=0
        )

    def gradient(self, step: Array | None, norm: Array) -> Array:
        """J'(J step + r) / norm."""
        side = self.columns[-1, ...] if step is None else self.columns[-1, ...] + self._times(step)
        return library_of(norm).xp.sum(self.columns[:-1, ...] * (side / norm), axis=1)

    def is_within(self, distances: Array) -> Array:
        """Roughly, whether a Gauss-Newton step moves no variable further than these."""
        xp, size = library_of(distances).xp, distances.shape[0]
        flat = xp.reshape(self.columns, (-1, *distances.shape[1:]))
        diagonal = flat[: size * size : size + 1, ...]
        return xp.all(xp.abs(self.columns[-1, ...]) <= xp.abs(diagonal) * distances, axis=0)

    def or_else(self, chosen: Array, other: Self) -> "Factored":
        return Factored(library_of(chosen).xp.where(chosen, self.columns, other.columns))

    def _times(self, step: Array) -> Array:
        return library_of(step).xp.sum(self.columns[:-1, ...] * step[:, None, ...], axis=0)


class Factors(NamedTuple):
    model: Factored
    lengths: Array  # of all the columns; not finite where a column is not
    offset: Array  # |Q'r|, the part of the residuals that a Gauss-Newton step would remove
    rank: Array


def factor(columns: Array, eps: float, held: Array | None = None) -> Factors:
    """The variables in the mask `held` are left out of the model."""
    xp, size = library_of(columns).xp, columns.shape[0] - 1
    # Squares are taken only of columns whose largest entry is 1.
    largest = xp.max(xp.abs(columns), axis=1, keepdims=True)
    largest = largest + float(xp.finfo(columns.dtype).smallest_normal)
    columns = columns / largest
    lengths = xp.sqrt(xp.sum(columns * columns, axis=1))
    if held is not None:
        kept = xp.concat([~held, xp.ones_like(held[:1, ...])])
        columns = xp.where(kept[:, None, ...], columns, 0.0)
    reduce = _reduce_unrolled if size <= _MOST_UNROLLED else _reduce_by_library
    reduced, rank = reduce(xp, columns, lengths * rank_tolerance(eps))
    side = reduced[-1, ...]
    offset = xp.sqrt(xp.sum(side * side, axis=0)) * largest[-1, 0, ...]
    return Factors(Factored(reduced * largest), lengths * largest[:, 0, ...], offset, rank)


def _identity(columns: int, rows: int, like: Array) -> Array:
    library = library_of(like)
    eye = library.xp.eye(columns, rows, dtype=like.dtype, device=library.device(like))
    return eye[..., None] if like.ndim > 1 else eye


def _reduce_unrolled(xp: Any, columns: Array, least: Array) -> tuple[Array, Array]:
    """Modified Gram-Schmidt. With r as one more column it is as stable as Householder's method.

    See Björck, "Solving linear least squares problems by Gram-Schmidt orthogonalization" (1967).
    """
    rows, zeros, least = [], xp.zeros_like(least), least * least
    size = columns.shape[0] - 1
    for k in range(size):
        pivot = columns[0, ...]
        dots = xp.sum(columns * pivot, axis=1, keepdims=True)
        square = dots[0, ...]
        square = xp.where(square > least[k, ...], square, math.inf)
        row = dots / xp.sqrt(square)
        rows.append(xp.concat([zeros[:k, None, ...], row]) if k else row)
        if k < size - 1:
            columns = columns[1:, ...] - (dots[1:, ...] / square) * pivot
    reduced = xp.concat(rows, axis=1)
    is_used = xp.max(xp.abs(reduced), axis=0) > 0
    return reduced, xp.sum(xp.astype(is_used, reduced.dtype), axis=0)


def _solve_unrolled(xp: Any, columns: Array) -> Array:
    """Least squares for a matrix of full rank: Gram-Schmidt, then back substitution."""
    multipliers = []
    while columns.shape[0] > 1:
        pivot = columns[0, ...]
        dots = xp.sum(columns * pivot, axis=1, keepdims=True)
        multipliers.append(dots[1:, ...] / dots[0, ...])
        if columns.shape[0] == 2:
            break
        columns = columns[1:, ...] - multipliers[-1] * pivot
    solution = multipliers.pop()
    for row in reversed(multipliers):
        known = xp.sum(row[:-1, ...] * solution, axis=0, keepdims=True)
        solution = xp.concat([row[-1:, ...] - known, solution])
    return solution[:, 0, ...]


def _turned(xp: Any, x: Array) -> Array:
    """Between this module's order of axes and that of `linalg`."""
    return xp.permute_dims(x, tuple(reversed(range(x.ndim))))


def _triangle(xp: Any, columns: Array) -> Array:
    return xp.linalg.qr(_turned(xp, columns))[1][..., : columns.shape[0] - 1, :]


def _reduce_by_library(xp: Any, columns: Array, least: Array) -> tuple[Array, Array]:
    size = columns.shape[0] - 1
    columns = xp.where(xp.isfinite(columns), columns, 0.0)
    # Householder's method would give a column of zeros an arbitrary direction. This gives it a
    # row of its own, which is cleared afterwards.
    is_zero = xp.all(columns == 0, axis=1, keepdims=True)
    own_rows = _identity(size + 1, size, least) * xp.astype(is_zero, columns.dtype)
    triangle = _triangle(xp, xp.concat([columns, own_rows], axis=1))
    is_used = xp.abs(xp.linalg.diagonal(triangle[..., :-1])) > _turned(xp, least[:-1, ...])
    if not bool(xp.all(is_used)):
        left, values, _ = xp.linalg.svd(triangle[..., :-1])
        is_used = values > xp.max(least[:-1, ...], axis=0)[..., None]
        triangle = xp.where(is_used[..., None], xp.matrix_transpose(left) @ triangle, 0.0)
    count = xp.sum(xp.astype(is_used, columns.dtype), axis=-1)
    rank = count - xp.sum(xp.astype(is_zero[:-1, 0, ...], columns.dtype), axis=0)
    return xp.where(is_zero, 0.0, _turned(xp, triangle)), rank


def _solve_by_library(xp: Any, columns: Array) -> Array:
    triangle = _triangle(xp, columns)
    return _turned(xp, xp.linalg.solve(triangle[..., :-1], triangle[..., -1:])[..., 0])

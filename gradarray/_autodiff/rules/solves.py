"""Linear systems: general, triangular, banded and Sylvester's.

For the solution y of A y = b and its gradient g, one adjoint solve gives h with Aᵀ h = g. The
gradient of b is h, and that of A is -h yᵀ.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..graph import Memory, Pull
from ..primitive import DerivativeRule, Primitive, record
from ..traced import Traced, library_for
from ..unchanged import Fingerprint, protected
from .complex_values import adjoint
from .helpers import arange_like, chain, identity, per_matrix, transpose
from .scipy_calls import from_scipy
from .shapes import as_arrays

# Triangular systems up to this size go to the library's general solver.
_BLOCK = 64


class Solver(Primitive):
    """Records two nodes, so that all operands share one adjoint solve. Their rules are given h."""

    def __init__(
        self,
        forward: str | Callable[..., Any],
        adjoint_rule: DerivativeRule,
        *rules: DerivativeRule,
        on_complex: bool = False,
    ) -> None:
        super().__init__(forward, *rules, keeps=False, on_complex=on_complex)
        self._adjoint_rule = adjoint_rule
        # One traced operand has nothing to share, and one node is quicker to record.
        composed = (_after(adjoint_rule, rule) for rule in rules)
        self._unshared = Primitive(forward, *composed, on_complex=on_complex)

    def __call__(self, *operands: Any, **options: Any) -> Any:
        if [type(x) for x in operands].count(Traced) < 2:
            return self._unshared(*operands, **options)
        return super().__call__(*operands, **options)

    def _record(
        self,
        level: float,
        result: Any,
        operands: Sequence[Any],
        values: Sequence[Any],
        options: dict[str, Any],
        weak: bool = False,
    ) -> Any:
        fingerprints: list[Fingerprint] = []
        pairs = zip(operands, values, strict=True)
        values = [v if type(x) is Traced else protected(v, fingerprints) for x, v in pairs]
        shared = super()._record(level, result, operands, values, options)._node
        shared.fingerprints = fingerprints or None
        pull = self._adjoint_rule(result, *values, **options)
        return record(level, result, [(shared, pull)], Memory.FRESH)


def _after(adjoint_rule: Callable[..., Any], rule: Callable[..., Any]) -> DerivativeRule:
    def composed(*values: Any, **options: Any) -> Pull:
        first, then = adjoint_rule(*values, **options), rule(*values, **options)

        def pull(g: Array, reached: Array | None = None) -> Array:
            if reached is None or not then.informed:
                return then(first(g))
            return then.function(first(g), first.spread(reached))

        return Structured(pull, lambda reached: then.spread(first.spread(reached)), informed=True)

    return composed


def _reached_columns(reached: Array) -> Array:
    return ops.any(reached, axis=-2, keepdims=True)


def _by_columns(pull: Pull) -> Pull:
    return Structured(pull, _reached_columns)


def _right_side_rule(*_: Any, **__: Any) -> Pull:
    return Structured(identity, identity)


def _matrix_pull(y: Array, outer: Callable[[Array, Array], Array]) -> Pull:
    """`outer(-h, y)`, without the columns of y that do not reach the result."""

    def pull(h: Array, reached: Array | None = None) -> Array:
        return outer(-h, y if reached is None else ops.masked(y, _reached_columns(reached)))

    return per_matrix(pull, y, informed=True)


def _outer(h: Array, y: Array) -> Array:
    return chain(h, transpose(y))


def _for_any_shapes(solver: Callable[..., Array], a: Any, b: Any, **options: Any) -> Array:
    """Call a solver with operands of one dtype and one batch shape, and `b` as columns."""
    a, b = as_arrays([a, b])
    if a.dtype != b.dtype:
        dtype = ops.result_type(a, b)
        a, b = ops.astype(a, dtype, copy=False), ops.astype(b, dtype, copy=False)
    columns = b[:, None] if b.ndim == 1 else b
    if a.shape[:-2] != columns.shape[:-2]:
        # CuPy does not broadcast the batch, and torch would take some matrices for vectors.
        batch = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(columns.shape[:-2]))
        a, columns = (ops.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, columns))
    solution = solver(a, columns, **options)
    return solution[..., 0] if b.ndim == 1 else solution


_solve: Solver = Solver(
    "linalg.solve",
    lambda y, a, b: _by_columns(lambda g: _solve(transpose(a), g)),
    lambda y, a, b: _matrix_pull(y, _outer),
    _right_side_rule,
    on_complex=True,
)


def solve(x1: Array, x2: Array, /) -> Array:
    return _for_any_shapes(_solve, x1, x2)


def _substituted(a: Array, b: Array, lower: bool) -> Array:
    """Substitution by halves, which leaves nearly all the work to matrix products.

    NumPy has no triangular solver, and SciPy's would start a second pool of BLAS threads.
    """
    xp, size = library_for(a, b).xp, a.shape[-1]
    if size <= _BLOCK and not lower:
        # Elimination finds nothing to do in an upper triangle, so this is back substitution.
        return xp.linalg.solve(xp.triu(a), b)
    if size <= _BLOCK:
        reversed_a, reversed_b = xp.flip(a, axis=(-2, -1)), xp.flip(b, axis=-2)
        return xp.asarray(xp.flip(_substituted(reversed_a, reversed_b, False), axis=-2), copy=True)
    top, bottom = slice(0, size // 2), slice(size // 2, size)
    first, then = (top, bottom) if lower else (bottom, top)
    known = _substituted(a[..., first, first], b[..., first, :], lower)
    rest = _substituted(a[..., then, then], b[..., then, :] - a[..., then, first] @ known, lower)
    return xp.concat([known, rest] if lower else [rest, known], axis=-2)


def _triangular_solution(a: Array, b: Array, lower: bool) -> Array:
    library = library_for(a, b)
    if library.name == "torch":
        return library.xp.linalg.solve_triangular(a, b, upper=not lower)
    if library.name == "cupy" and not library.batches and a.ndim == 2 and b.size:
        return from_scipy("linalg.solve_triangular")(a, b, lower=lower)
    return _substituted(a, b, lower)


_triangular: Solver = Solver(
    _triangular_solution,
    lambda y, a, b, lower: _by_columns(lambda g: _triangular(transpose(a), g, lower=not lower)),
    lambda y, a, b, lower: _matrix_pull(
        y, lambda h, y: (ops.tril if lower else ops.triu)(_outer(h, y))
    ),
    _right_side_rule,
    on_complex=True,
)


def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool = False) -> Array:
    """Only one triangle of `a` is read."""
    if a.ndim < 2 or not b.ndim or not a.shape[-1] == a.shape[-2] == b.shape[-min(b.ndim, 2)]:
        raise InvalidArgumentError(f"cannot solve {tuple(a.shape)} for {tuple(b.shape)}")
    if unit_diagonal:
        places = arange_like(a.shape[-1], a)
        a = ops.where(places[:, None] == places, 1.0, a)
    return _for_any_shapes(_triangular, a, b, lower=bool(lower))


def cholesky_solve(factor: Array, b: Array, *, lower: bool) -> Array:
    factor = factor if lower else adjoint(factor)
    columns = solve_triangular(factor, b[:, None] if b.ndim == 1 else b, lower=True)
    columns = solve_triangular(adjoint(factor), columns, lower=False)
    return columns[..., 0] if b.ndim == 1 else columns


def solve_on_both_sides(upper: Array, middle: Array) -> Array:
    """U⁻¹ M U⁻ᴴ, for a Hermitian M and a U that is 0 below its diagonal."""
    if upper.shape[-1] <= 2 * _BLOCK and library_for(upper).name == "numpy":
        # This is back substitution too, and at this size one call of it costs less than two.
        inverse = ops.linalg.inv(upper)
        return chain(inverse, middle, adjoint(inverse))
    return _triangular(upper, adjoint(_triangular(upper, middle, lower=False)), lower=False)


def _shifted(x: Array, offset: int, axis: int) -> Array:
    """Element i of the result is element i + offset of x, or 0 beyond its ends."""
    places = arange_like(x.shape[axis], x) + offset
    inside = (places >= 0) & (places < x.shape[axis])
    return ops.masked(ops.roll(x, -offset, axis), inside if axis == -1 else inside[:, None])


def _banded_adjoint(y: Array, bands: Array, b: Array, below: int, above: int) -> Pull:
    def pull(g: Array) -> Array:
        rows = [_shifted(bands[..., above - k, :], k, -1) for k in range(-below, above + 1)]
        return _banded(ops.stack(rows, axis=-2), g, below=above, above=below)

    return _by_columns(pull)


def _bands_rule(y: Array, bands: Array, b: Array, below: int, above: int) -> Pull:
    def outer(h: Array, y: Array) -> Array:
        rows = [ops.sum(_shifted(h, k, -2) * y, -1) for k in range(-above, below + 1)]
        return ops.stack(rows, axis=-2)

    return _matrix_pull(y, outer)


def _banded_solution(bands: Array, b: Array, below: int, above: int) -> Array:
    return from_scipy("linalg.solve_banded", before=[(below, above)])(bands, b, check_finite=False)


_banded: Solver = Solver(_banded_solution, _banded_adjoint, _bands_rule, _right_side_rule)


def solve_banded(widths: Sequence[int], bands: Array, b: Array) -> Array:
    below, above = map(operator.index, widths)
    return _for_any_shapes(_banded, bands, b, below=below, above=above)


# The solution of a y + y b = q.
solve_sylvester: Solver = Solver(
    from_scipy("linalg.solve_sylvester"),
    lambda y, a, b, q: per_matrix(lambda g: solve_sylvester(transpose(a), transpose(b), g), y),
    lambda y, *_: per_matrix(lambda h: chain(-h, transpose(y)), y),
    lambda y, *_: per_matrix(lambda h: chain(transpose(y), -h), y),
    _right_side_rule,
)

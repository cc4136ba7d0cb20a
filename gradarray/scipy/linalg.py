"""`scipy.linalg` for traced arrays and for those of any library. Other names are SciPy's own.

Arguments such as `overwrite_a` and `check_finite` are accepted, but traced arrays are never
overwritten, and a NaN in one spreads to the result.
"""

from typing import Any

from .._autodiff import ops
from .._autodiff.refusals import no_rule
from .._autodiff.rules import matrix_functions, solves
from .._autodiff.rules.complex_values import adjoint
from .._autodiff.rules.formulas import as_floats, as_inexact
from .._autodiff.rules.helpers import open_grid, transpose, with_leading_axes
from .._autodiff.rules.shapes import scalar_if_0d
from .._autodiff.spellings.numpy_linalg import linalg_norm
from .._errors import InvalidArgumentError
from ._mirror import mirrored, original

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "expm",
    "inv",
    "norm",
    "solve",
    "solve_banded",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "toeplitz",
]


@mirrored
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """The solution of `a @ x = b`, or with `trans` of `a.T @ x = b`. One triangle is read."""
    a, b = as_inexact("solve_triangular", a, b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InvalidArgumentError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    if trans not in (0, "N"):
        a, lower = transpose(a) if trans in (1, "T") else adjoint(a), not lower
    return solves.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)


@mirrored
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The Cholesky factor. As in SciPy, and unlike in NumPy, it is the upper one by default."""
    return ops.linalg.cholesky(*as_inexact("cholesky", a), upper=not lower)


def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """`(cholesky(a, lower), lower)`, for `cho_solve`. The factor's other triangle is 0."""
    return cholesky(a, lower, overwrite_a, check_finite), lower


@mirrored
def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """The solution of `a @ x = b`, given `cho_factor(a)`."""
    factor, lower = c_and_lower
    return solves.cholesky_solve(*as_inexact("cho_solve", factor, b), lower=lower)


@mirrored
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    """The solution of `a @ x = b`. With `assume_a`, only the part that it names is read."""
    a, b = as_floats("solve", a, b, real=assume_a is not None or transposed)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower), b)
    if assume_a in ("lower triangular", "upper triangular"):
        return solve_triangular(a, b, int(transposed), assume_a == "lower triangular")
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        read = a if lower else transpose(a)
        a = ops.tril(read) + transpose(ops.tril(read, -1))
    elif assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        a = ops.tril(ops.triu(a, -width), width)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise no_rule(f"gradarray.scipy.linalg.solve with assume_a={assume_a!r}")
    return solves.solve(transpose(a) if transposed else a, b)


@mirrored
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """The solution of `a @ x = b`, where `ab[u + i - j, j]` holds `a[i, j]`."""
    return solves.solve_banded(l_and_u, *as_floats("solve_banded", ab, b))


@mirrored
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    """The solution of `a @ x + x @ b = q`."""
    return solves.solve_sylvester(*as_floats("solve_sylvester", a, b, q))


@mirrored
def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The inverse of a matrix."""
    return ops.linalg.inv(*as_inexact("inv", a))


@mirrored
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    """The determinant of a matrix."""
    return ops.linalg.det(*as_inexact("det", a))


@mirrored
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    """A vector or matrix norm, as in NumPy."""
    return scalar_if_0d(linalg_norm(as_inexact("norm", a)[0], ord, axis, keepdims))


@mirrored
def toeplitz(c: Any, r: Any = None) -> Any:
    """The matrix with constant diagonals whose first column is `c` and first row is `r`."""
    c, r = as_floats("toeplitz", c, c if r is None else r)
    if c.ndim != 1 or r.ndim != 1:
        raise no_rule("gradarray.scipy.linalg.toeplitz of anything but vectors")
    rows, columns = open_grid((c.shape[0], r.shape[0]), c)
    return ops.take(ops.concat([ops.flip(c), r[1:]]), c.shape[0] - 1 - rows + columns)


@mirrored
def block_diag(*arrs: Any) -> Any:
    """A matrix with these blocks along its diagonal."""
    return matrix_functions.block_diag(*arrs)


@mirrored
def expm(A: Any) -> Any:
    """The matrix exponential. Its derivatives are right at repeated eigenvalues too."""
    return matrix_functions.expm(with_leading_axes(as_inexact("expm", A)[0], 2))


@mirrored
def sqrtm(A: Any) -> Any:
    """The real square root of a matrix. Its derivatives are right at repeated eigenvalues too."""
    return matrix_functions.sqrtm(*as_floats("sqrtm", A))


def __getattr__(name: str) -> Any:
    return original(__name__, name)

"""torch's special functions, statistics and solvers, which share their rules with NumPy's."""

import functools
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..refusals import no_rule
from ..rules import matrix_functions, order_statistics, solves, special
from ..rules.helpers import transpose
from . import numpy_calculus, numpy_statistics
from .numpy_names import function, nan_to_num

_SAME_NAMES = """
    digamma entr erf erfc erfcx erfinv exp2 fmax fmin fmod gammainc gammaincc gammaln i0 i0e i1 i1e
    log_ndtr logaddexp2 ndtr ndtri psi sinc xlog1py xlogy zeta deg2rad rad2deg
"""
_NUMPY_NAMES = {
    **{name: name for name in _SAME_NAMES.split()},
    **{f"bessel_{name}": name for name in ("j0", "j1", "y0", "y1")},
    **{f"modified_bessel_{name}": name for name in ("i0", "i1", "k0", "k1")},
    **{f"scaled_modified_bessel_{name}": f"{name}e" for name in ("k0", "k1")},
    "lgamma": "gammaln",
    "igamma": "gammainc",
    "igammac": "gammaincc",
}


def polygamma(first: Any, second: Any = None, *, n: Any = None) -> Array:
    """The function takes the order first, and the method takes it last."""
    if n is not None:
        return special.polygamma(n, first)
    return special.polygamma(*((first, second) if isinstance(first, int) else (second, first)))


def _quantile(skip_nan: bool) -> Callable[..., Array]:
    def quantile(
        x: Array, q: Any, dim: Any = None, keepdim: bool = False, *, interpolation: str = "linear"
    ) -> Array:
        return order_statistics.quantile(
            x, q, dim if x.ndim else None, method=interpolation, keepdims=keepdim, skip_nan=skip_nan
        )

    return quantile


def cov(x: Array, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Array:
    return numpy_statistics.covariance(x, correction, fweights, aweights)


def solve_triangular(
    A: Array, B: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Array:
    if A.dtype != B.dtype:
        raise no_rule("torch.linalg.solve_triangular with operands of two dtypes")
    solve = functools.partial(solves.solve_triangular, unit_diagonal=unitriangular)
    if left:
        return solve(A, B, lower=not upper)
    return transpose(solve(transpose(A), transpose(B), lower=upper))


FUNCTIONS: dict[str, Any] = {
    **{name: function(theirs) for name, theirs in _NUMPY_NAMES.items()},
    "polygamma": polygamma,
    **dict.fromkeys(("mvlgamma", "multigammaln"), lambda x, p: special.multigammaln(x, p)),
    "logit": special.logit,
    "nan_to_num": lambda x, nan=None, posinf=None, neginf=None: nan_to_num(
        x, nan=nan or 0.0, posinf=posinf, neginf=neginf
    ),
    "quantile": _quantile(skip_nan=False),
    "nanquantile": _quantile(skip_nan=True),
    "cov": cov,
    "corrcoef": lambda x: numpy_statistics.correlation(cov(x)),
    "trapezoid": lambda y, x=None, *, dx=1.0, dim=-1: numpy_calculus.trapezoid(y, x, dx, dim),
    "block_diag": matrix_functions.block_diag,
    "cholesky_solve": lambda b, factor, upper=False: solves.cholesky_solve(
        factor, b, lower=not upper
    ),
    "linalg.solve_triangular": solve_triangular,
    **dict.fromkeys(("matrix_exp", "linalg.matrix_exp"), lambda x: matrix_functions.expm(x)),
}

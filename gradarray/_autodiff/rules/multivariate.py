"""The densities of `scipy.stats`'s Dirichlet and multivariate normal distributions."""

import math
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..primitive import in_work_dtype
from ..traced import plain, size_of
from .formulas import as_floats, checked, limits_of
from .helpers import chain, transpose
from .linalg import diagonal_matrix
from .shapes import scalar_if_0d
from .solves import solve_triangular
from .special import LOG_ROOT_2PI, gammaln, xlogy


def dirichlet_logpdf(x: Any, alpha: Any) -> Array:
    """The shares lie along the first axis of `x`, and the last share may be left out."""
    x, alpha = as_floats("dirichlet", x, alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or alpha.shape[0] - x.shape[0] not in (0, 1):
        raise InvalidArgumentError(
            f"x of shape {tuple(x.shape)} does not go with alpha of shape {tuple(alpha.shape)}"
        )
    if x.shape[0] < alpha.shape[0]:
        x = ops.concat([x, 1 - ops.sum(x, 0, keepdims=True)])
    off_simplex = abs(ops.sum(plain(x), 0) - 1) > max(1e-9, 8 * float(limits_of(x).eps))
    x = checked(x, (x < 0) | off_simplex, "x must hold shares that are not negative and sum to 1")
    alpha = checked(alpha, alpha <= 0, "alpha must be positive")
    log_beta = ops.sum(gammaln(alpha)) - gammaln(ops.sum(alpha))
    return _squeezed(ops.sum(xlogy(alpha - 1, x.T), -1) - log_beta)


def _squeezed(y: Array) -> Array:
    return scalar_if_0d(ops.squeeze(y))


def _normal_operands(x: Any, mean: Any, cov: Any) -> tuple[Array, Array, Array]:
    """A mean vector and a covariance matrix, from a number, a diagonal or a matrix."""
    has_mean = mean is not None
    x, mean, cov = as_floats("multivariate_normal", x, mean if has_mean else 0.0, cov)
    size = size_of(mean) if has_mean else cov.shape[0] if cov.ndim == 2 else 1
    if cov.ndim > 2 or set(cov.shape) - {size} or (mean.ndim > 1 and size > 1):
        raise InvalidArgumentError(
            f"cov of shape {tuple(cov.shape)} does not go with a mean of shape {tuple(mean.shape)}"
        )
    cov = cov if cov.ndim == 2 else diagonal_matrix(ops.broadcast_to(cov, (size,)))
    return x, ops.broadcast_to(ops.reshape(mean, (-1,)), (size,)), cov


def _half_log_determinant(factor: Array) -> Array:
    return ops.sum(ops.log(ops.linalg.diagonal(factor)))


def normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    x, mean, cov = _normal_operands(x, mean, cov)
    size = mean.shape[0]
    deviations = (x[..., None] if size == 1 and x.ndim < 2 else x) - mean
    if deviations.shape[-1] != size:
        raise InvalidArgumentError(f"x of shape {tuple(x.shape)} does not have {size} columns")
    if allow_singular:
        return _squeezed(_degenerate_logpdf(deviations, cov))
    factor = ops.linalg.cholesky(cov)
    white = solve_triangular(factor, transpose(ops.reshape(deviations, (-1, size))), lower=True)
    squares = ops.reshape(ops.sum(white * white, 0), deviations.shape[:-1])
    return _squeezed(squares * -0.5 - _half_log_determinant(factor) - size * LOG_ROOT_2PI)


@in_work_dtype
def _degenerate_logpdf(deviations: Array, cov: Array) -> Array:
    """The density within the span of the covariance, with SciPy's thresholds for that span."""
    cov = ops.tril(cov) + transpose(ops.tril(cov, -1))
    values, eps = ops.linalg.eigvalsh(cov), float(limits_of(cov).eps)
    share = eps * (1e6 if eps < 1e-10 else 1e3)
    cut = ops.max(abs(plain(values))) * share
    values = checked(values, values < -cut, "cov must be positive semidefinite")
    kept, solved = values > cut, chain(deviations, ops.linalg.pinv(cov, rtol=share))
    logs = ops.masked(ops.log(ops.where(kept, values, 1.0)) / 2 + LOG_ROOT_2PI, kept)
    residuals = ops.linalg.vector_norm(plain(deviations) - plain(solved) @ plain(cov), axis=-1)
    outside = (residuals >= 1e3 * cut) & ~ops.all(kept)
    return ops.where(outside, -math.inf, ops.sum(solved * deviations, -1) * -0.5 - ops.sum(logs))


def normal_entropy(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    """A singular covariance raises, even if it is allowed."""
    _, mean, cov = _normal_operands(0.0, mean, cov)
    return _half_log_determinant(ops.linalg.cholesky(cov)) + mean.shape[0] * (LOG_ROOT_2PI + 0.5)

"""Whether a point is a minimum, by Newton's method on differences of the exact gradient.

At a minimum the Hessian is positive definite and Newton's step is short. On a plateau or an
asymptote the gradient is as small, but one of those fails.
"""

from collections.abc import Callable

import numpy as np

from .._arrays import Array
from .problems import Problems

# Above this many variables the check would cost too much.
MOST_VARIABLES = 64


def evaluations_to_check(size: int) -> int:
    return 2 * size + 1


def short_step(eps: float, tol: float) -> float:
    """The share of a variable's extent by which it may be from a minimum that rounding hides."""
    return float(max(eps**0.25, tol**0.5))


def on_host(
    problems: Problems, gradient: Callable[[Array], Array]
) -> Callable[[np.ndarray], np.ndarray]:
    """`gradient` for host arrays with a column for each problem."""
    library, packing = problems.library, problems.packing

    def gradient_at(x: np.ndarray) -> np.ndarray:
        point = x[:, 0] if problems.size is None else x
        found = gradient(library.from_host(point, packing.dtype, packing.device))
        return library.to_host(found).astype(float).reshape(x.shape)

    return gradient_at


def host_bounds(problems: Problems) -> list[np.ndarray]:
    if not problems.box:
        return [np.full((1, 1), side) for side in (-np.inf, np.inf)]
    return [problems.library.to_host(side).reshape(-1, 1) for side in problems.box]


@np.errstate(all="ignore")
def are_minima(
    problems: Problems,
    gradient: Callable[[Array], Array],
    x: np.ndarray,
    extent: np.ndarray,
    unused: np.ndarray,
    negligible: np.ndarray,
    eps: float,
    tol: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Which points are minima, and which are saddles in an unused variable.

    The arrays are on the host, with a column for each problem.

    Args:
        problems: Gives the library and the bounds.
        gradient: Takes and returns an array like `problems.starts`, for these problems.
        x: The points.
        extent: Each variable's largest magnitude during the run.
        unused: The variables on which nothing has ever depended.
        negligible: The largest decrease in the loss that is not worth having.
        eps: The precision of the loss.
        tol: The caller's tolerance.
    """
    size, gradient_at = len(x), on_host(problems, gradient)
    lower, upper = host_bounds(problems)
    extent = np.where(extent > 0, extent, 1)
    sizes = np.abs(x) + eps**0.25 * extent
    slopes, hessian = gradient_at(x), np.empty((x.shape[1], size, size))
    for k in range(size):
        shift = (np.arange(size) == k)[:, None] * (min(16 * eps**0.5, 0.1) * sizes)
        below, above = (np.clip(p, lower, upper).astype(x.dtype) for p in (x - shift, x + shift))
        hessian[:, :, k] = ((gradient_at(above) - gradient_at(below)) / (above - below)[k]).T

    near = 2 * eps * np.maximum(extent, np.abs(x))
    on_lower, on_upper = x <= lower + near, x >= upper - near
    held = ((on_lower & (slopes > 0)) | (on_upper & (slopes < 0)) | (lower == upper)).T
    # A variable may have no effect only because another is held, as a rate whose amplitude is 0.
    is_flat = (slopes.T == 0) & (np.diagonal(hessian, axis1=1, axis2=2) == 0)
    is_muted = is_flat & np.any(held[:, None, :] & (np.abs(hessian) > 0), axis=2)
    # Such a variable bends the loss down, or is coupled to another that can move.
    bends = np.where(np.eye(size, dtype=bool), hessian < 0, np.abs(hessian) > 0)
    is_saddle = np.any(bends & (unused.T & ~held)[:, :, None] & ~held[:, None, :], axis=(1, 2))
    free = ~(held | is_muted | (unused.T & is_flat))
    has_effect = np.any(~is_flat & np.broadcast_to(lower != upper, x.shape).T, axis=1)
    hessian = np.where(free[:, :, None] & free[:, None, :], hessian, np.eye(size))
    roots = np.sqrt(np.diagonal(hessian, axis1=1, axis2=2))
    hessian = hessian / roots[:, :, None] / roots[:, None, :]
    scaled = np.where(free, slopes.T, 0) / roots
    is_finite = np.isfinite(hessian).all(axis=(1, 2)) & np.isfinite(scaled).all(axis=1)
    hessian[~is_finite] = np.eye(size)

    # The lack of symmetry shows the error of the differences.
    error = np.abs(hessian - hessian.mT).max(axis=(1, 2)) + eps**0.5
    values, vectors = np.linalg.eigh((hessian + hessian.mT) / 2)
    newton = (vectors @ (vectors.mT @ scaled[:, :, None] / values[:, :, None]))[:, :, 0]
    decrease, step = np.sum(newton * scaled, axis=1) / 2, np.abs(newton / roots).T
    is_exact = np.all(step <= eps ** (2 / 3) * sizes, axis=0)
    is_close = np.all(step <= short_step(eps, tol) * extent, axis=0) & (decrease <= negligible)
    return has_effect & is_finite & (values[:, 0] > error) & (is_exact | is_close), is_saddle

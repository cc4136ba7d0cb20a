"""SciPy's robust losses, and the weights that make an ordinary least-squares model of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._arrays import Array
from ..._errors import InvalidArgumentError

# Takes the namespace and z, a squared residual in units of f_scale. Gives rho, rho' and rho''.
Loss = Callable[[Any, Array], tuple[Array, Array, Array]]

# An outlier's own curvature is tiny or negative. Steps use at least this share of its slope.
_LEAST_CURVATURE = 0.25


def _soft_l1(xp: Any, z: Array) -> tuple[Array, Array, Array]:
    root = xp.sqrt(1 + z)
    return 2 * z / (root + 1), 1 / root, -0.5 / root / (1 + z)


def _huber(xp: Any, z: Array) -> tuple[Array, Array, Array]:
    inside, root = z <= 1, xp.sqrt(z)
    slope = xp.where(inside, 1.0, 1 / root)
    return xp.where(inside, z, 2 * root - 1), slope, xp.where(inside, 0.0, -0.5 * slope / z)


def _cauchy(xp: Any, z: Array) -> tuple[Array, Array, Array]:
    slope = 1 / (1 + z)
    return xp.log1p(z), slope, -slope * slope


def _arctan(xp: Any, z: Array) -> tuple[Array, Array, Array]:
    slope = 1 / (1 + z * z)
    return xp.atan(z), slope, -2 * z * slope * slope


_LOSSES: dict[str, Loss | None] = {
    "linear": None,
    "soft_l1": _soft_l1,
    "huber": _huber,
    "cauchy": _cauchy,
    "arctan": _arctan,
}


def loss_named(loss: Any) -> Loss | None:
    """None for the plain sum of squares."""
    if callable(loss):
        return GivenLoss(loss)
    if not isinstance(loss, str) or loss not in _LOSSES:
        raise InvalidArgumentError(
            f"loss must be a function or one of {', '.join(map(repr, _LOSSES))}, got {loss!r}"
        )
    return _LOSSES[loss]


@dataclass(frozen=True)
class GivenLoss:
    """The caller's loss, which takes a flat array as in SciPy."""

    function: Callable[[Array], Any]

    def __call__(self, xp: Any, z: Array) -> tuple[Array, Array, Array]:
        found = self.function(xp.reshape(z, (-1,)))
        rows = xp.stack(list(found)) if isinstance(found, tuple | list) else found
        if tuple(getattr(rows, "shape", ()))[:1] != (3,):
            raise InvalidArgumentError("loss must return three rows: rho(z), rho'(z) and rho''(z)")
        rows = xp.reshape(xp.astype(rows, z.dtype), (3, *z.shape))
        return rows[0, ...], rows[1, ...], rows[2, ...]


class Weights(NamedTuple):
    """With J scaled by `rows`, and `residuals` in place of r, the gradient is still J'r.

    This is the correction of Triggs et al., "Bundle adjustment: a modern synthesis" (2000).
    """

    norm: Array  # the root of twice the cost
    rows: Array
    residuals: Array
    rows_for_errors: Array  # SciPy's, from which `curve_fit` computes the covariance


def weights_of(xp: Any, loss: Loss, residuals: Array, f_scale: float, eps: float) -> Weights:
    z = (residuals / f_scale) ** 2
    value, slope, bend = loss(xp, z)
    curvature = slope + 2 * z * bend
    rows = xp.sqrt(xp.maximum(curvature, _LEAST_CURVATURE * slope))
    return Weights(
        f_scale * xp.sqrt(xp.sum(value, axis=0)),
        rows,
        residuals * xp.where(rows == 0, 0.0, slope / rows),
        xp.sqrt(xp.where(curvature > eps, curvature, eps)),
    )

"""Gradients that are infinite or NaN on a bound where the loss is finite, as for `sqrt(p)` at 0."""

from collections.abc import Callable

import numpy as np

from ..._arrays import Array, library_of
from ..._backends.portable.lbfgs import Box


def finite_gradient(
    x: Array,
    gradient: Array,
    box: Box,
    x_scale: float,
    eps: float,
    gradient_at: Callable[[Array], Array],
) -> Array:
    """`gradient`, with finite stand-ins for the entries that a bound makes infinite or NaN.

    A variable that is pushed against its bound gets 0, which holds it there. Any other gets its
    slope from a point just inside the bounds, at the cost of one or two calls of `gradient_at`.
    """
    xp = library_of(x).xp
    at_lower, at_upper, singular = x <= box.lower, x >= box.upper, ~xp.isfinite(gradient)

    def is_blocked(slopes: Array) -> Array:
        return (at_lower & (at_upper | (slopes > 0))) | (at_upper & (slopes < 0))

    def slopes_inside(share: float) -> Array:
        with np.errstate(all="ignore"):
            move = xp.minimum(eps * xp.abs(x) + share * x_scale, (box.upper - box.lower) / 2)
            inside = xp.where(to_move, xp.where(at_lower, x + move, x - move), x)
        return gradient_at(inside)

    to_move = singular & (at_lower != at_upper)
    if xp.any(singular & ~is_blocked(gradient)) and xp.any(to_move):
        gradient = xp.where(singular, slopes_inside(eps**2), gradient)
        # That gives the right sign, but may be so steep that no step meets the Armijo condition.
        if xp.any(leaving := to_move & ~is_blocked(gradient)):
            gentler = slopes_inside(eps)
            gradient = xp.where(leaving & ~is_blocked(gentler), gentler, gradient)
    return xp.where(singular & is_blocked(gradient), xp.zeros_like(x), gradient)

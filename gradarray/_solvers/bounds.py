"""Bounds in the forms that `minimize` takes, as a box around the packed vector."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import NUMPY, Array, describe, dtype_name, find_library, library_of
from .._backends.portable.lbfgs import Box
from .._containers.parameters import listing
from .._containers.tree import Tree, named_leaves
from .._errors import InvalidArgumentError
from .packing import Packing, is_number, is_numbers


@np.errstate(all="ignore")
def box_for(packing: Packing, bounds: Any, lower: Tree, upper: Tree) -> Box | None:
    """None if nothing is bounded. Bounds are rounded inwards to the parameters' dtypes."""
    if bounds is not None:
        if lower is not None or upper is not None:
            raise InvalidArgumentError("give bounds, or lower and upper, but not both")
        sides = _scipy_sides(bounds, packing.size)
        lows, highs = (_by_name(packing, "bounds", side) for side in sides)
    elif lower is None and upper is None:
        return None
    else:
        tree = packing.params.tree
        lows = _by_name(packing, "lower", _lists_as_arrays(lower, tree, -math.inf))
        highs = _by_name(packing, "upper", _lists_as_arrays(upper, tree, math.inf))
    xp = packing.library.xp
    limits = {
        name: _limits(packing, name, lows.get(name, -math.inf), highs.get(name, math.inf))
        for name in packing.shapes
    }
    if not any(bool(xp.any(xp.isfinite(side))) for pair in limits.values() for side in pair):
        return None
    return Box(*(_packed(packing, {n: pair[i] for n, pair in limits.items()}) for i in (0, 1)))


def clipped(x: Array, box: Box | None) -> Array:
    xp = library_of(x).xp
    return x if box is None else xp.minimum(xp.maximum(x, box.lower), box.upper)


def held_by(box: Box, x: Array, gradient: Array) -> Array:
    """The variables that are on a bound, and that the gradient pushes outwards."""
    return ((x <= box.lower) & (gradient > 0)) | ((x >= box.upper) & (gradient < 0))


def _scipy_sides(bounds: Any, size: int) -> list[np.ndarray]:
    try:
        if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
            pairs = np.stack(np.broadcast_arrays(bounds.lb, bounds.ub), axis=-1).reshape(-1, 2)
        elif (library := find_library(bounds)) is not None and library is not NUMPY:
            pairs = library.to_host(bounds)
        else:
            pairs = np.asarray(bounds if isinstance(bounds, np.ndarray) else list(bounds))
        if pairs.ndim == 2 and pairs.shape[1] == 2 and len(pairs) in (1, size):
            if pairs.dtype == object:
                pairs = _none_as([-math.inf, math.inf], pairs)
            return [side.reshape(()) if len(side) == 1 else side for side in pairs.astype(float).T]
        found = f"shape {pairs.shape}"
    except (TypeError, ValueError):
        found = f"a {type(bounds).__name__} of something else"
    raise InvalidArgumentError(
        f"bounds must be scipy.optimize.Bounds or a (lower, upper) pair for each of the {size} "
        f"variables, got {found}; for scalars, arrays and trees use lower= and upper="
    )


def _lists_as_arrays(side: Tree, like: Tree, unbounded: float) -> Tree:
    """Where x0 has an array, a list is an array too, in which None means no bound."""
    if isinstance(side, Mapping) and isinstance(like, Mapping):
        return {key: _lists_as_arrays(part, like.get(key), unbounded) for key, part in side.items()}
    if not isinstance(side, list | tuple):
        return side
    if isinstance(like, list | tuple) and len(side) <= len(like):
        parts = [_lists_as_arrays(*pair, unbounded) for pair in zip(side, like, strict=False)]
        return type(side)(*parts) if hasattr(side, "_fields") else parts
    if find_library(like) is None:
        return side
    try:
        return _none_as(unbounded, np.array(side, object))
    except (TypeError, ValueError):
        raise InvalidArgumentError(
            "a list in lower or upper must hold numbers or None, in rows of equal length"
        ) from None


def _none_as(unbounded: float | list[float], values: np.ndarray) -> np.ndarray:
    return np.where(np.equal(values, np.array(None)), unbounded, values).astype(float)


def _by_name(packing: Packing, label: str, side: Tree) -> dict[str, Any]:
    """One side's value for each parameter. A flat array is laid over the packed vector."""
    if is_numbers(side) and (len(packing.params) == 1 or len(side) == packing.size):
        side = np.asarray(side, float)
    library = find_library(side)
    if library is not None and tuple(side.shape) == (packing.size,):
        return packing.split(side)
    if library is not None or is_number(side):
        return dict.fromkeys(packing.shapes, side)
    leaves = named_leaves(side)
    if unknown := [name for name in leaves if name not in packing.params]:
        raise InvalidArgumentError(
            f"{label} names {listing(unknown)}, but x0 has {listing(packing.params)}"
        )
    return leaves


def _limits(packing: Packing, name: str, lower: Any, upper: Any) -> tuple[Array, Array]:
    library, device = packing.library, packing.device
    wide = library.widest("float", device)
    sides = [_checked(packing, name, side) for side in (lower, upper)]
    if all(isinstance(side, np.ndarray) for side in sides):
        # On the host first, since the device may have no float64.
        sides = list(_narrowed(name, sides[0], sides[1], wide))
    low, high = (
        library.from_host(np.array(side, wide), wide, device)
        if isinstance(side, np.ndarray)
        else library.astype(side, wide)
        for side in sides
    )
    return _narrowed(name, low, high, packing.dtypes[name])


def _checked(packing: Packing, name: str, side: Any) -> Array:
    source = find_library(side)
    if is_number(side) or source is NUMPY:
        side = np.asarray(side, np.float64)
    elif source is not packing.library or source.device(side) != packing.device:
        raise InvalidArgumentError(
            f"a bound of {name!r} must be a number, a NumPy array or "
            f"{describe(packing.params[name])}, got "
            f"{type(side).__name__ if source is None else describe(side)}"
        )
    shape, given = packing.shapes[name], tuple(side.shape)
    fits = all(size in (1, full) for size, full in zip(given[::-1], shape[::-1], strict=False))
    if not fits or len(given) > len(shape):
        raise InvalidArgumentError(f"a bound of {name!r} must broadcast to {shape}, got {given}")
    return side


def _narrowed(name: str, low: Array, high: Array, dtype: str) -> tuple[Array, Array]:
    """The widest bounds of `dtype` inside these."""
    library = library_of(low)
    xp = library.xp
    if not bool(xp.all((low <= high) & (low < math.inf) & (high > -math.inf))):
        raise InvalidArgumentError(
            f"the bounds of {name!r} leave no room: a lower bound is above its upper bound, "
            "or one is NaN or an infinity of the wrong sign"
        )
    if dtype == dtype_name(low):
        return low, high

    def rounded(bound: Array, inwards: float) -> Array:
        nearest = library.astype(bound, dtype)
        back = library.astype(nearest, dtype_name(bound))
        outside = back < bound if inwards > 0 else back > bound
        return xp.where(outside, xp.nextafter(nearest, xp.full_like(nearest, inwards)), nearest)

    inner = rounded(low, math.inf), rounded(high, -math.inf)
    # Where no value of the dtype lies between the bounds, the nearest has to do.
    crossed = inner[0] > inner[1]
    if not bool(xp.any(crossed)):
        return inner
    nearest = library.astype(low, dtype)
    return xp.where(crossed, nearest, inner[0]), xp.where(crossed, nearest, inner[1])


def _packed(packing: Packing, sides: dict[str, Array]) -> Array:
    library, xp = packing.library, packing.library.xp
    if all(side.ndim == 0 for side in sides.values()):
        values = {float(side) for side in sides.values()}
        if len(values) == 1:
            return library.asarray([*values], packing.dtype, packing.device)
    return packing.pack({n: xp.broadcast_to(side, packing.shapes[n]) for n, side in sides.items()})

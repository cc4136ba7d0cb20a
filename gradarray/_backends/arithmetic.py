"""Norms and scaling in Array API terms, safe from overflow and underflow on the way."""

import math
from collections.abc import Sequence

from .._arrays import Array, dtype_name, library_of
from .interface import Number

FLOAT32_NORMALS = 2.0**-126, 2.0**127


def array_norm(array: Array, order: float) -> Number:
    """A float for an array on the host; otherwise 0-d, in the device's widest float."""
    library = library_of(array)
    xp, device, on_host = library.xp, library.device(array), library.on_host(array)
    widest = library.widest("float", device)
    if 0 in array.shape:
        return 0.0 if on_host else library.zeros((), widest, device)
    magnitudes = xp.abs(library.astype(array, widest))
    peak = library.largest(magnitudes)
    if order == math.inf:
        return float(peak) if on_host else peak
    unit = xp.where((peak > 0) & xp.isfinite(peak), peak, xp.ones_like(peak))
    if widest == "float32":
        # JAX multiplies by the reciprocal, which for larger numbers is flushed to zero.
        unit = xp.minimum(unit, xp.full_like(unit, 2.0**100))
    ratios = magnitudes / unit
    relative = xp.sum(ratios) if order == 1 else xp.sqrt(xp.sum(ratios * ratios))
    return float(unit) * float(relative) if on_host else unit * relative


def combine_norms(norms: Sequence[float], order: float) -> float:
    if any(map(math.isnan, norms)):
        return math.nan
    if order == 2:
        return math.hypot(*norms)
    return float(sum(norms)) if order == 1 else max(norms, default=0.0)


def multiplied(values: Array, factor: Number) -> Array:
    """A new float32 or float64 array, even for a factor that the dtype cannot hold."""
    library, dtype = library_of(values), dtype_name(values)
    if isinstance(factor, float):
        low, high = FLOAT32_NORMALS
        if dtype == "float64" or low <= factor <= high:
            return values * factor
        return values * math.sqrt(factor) * math.sqrt(factor)
    # The factor cannot be read here, so it is applied in its own precision.
    return library.astype(library.astype(values, dtype_name(factor)) * factor, dtype)

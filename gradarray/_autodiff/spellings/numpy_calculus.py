"""NumPy's functions of sampled curves and of polynomials."""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..refusals import no_rule
from ..rules import convolution
from ..rules.complex_values import conjugate
from ..rules.elementwise import singular
from ..rules.formulas import (
    as_floats,
    checked,
    in_float64,
    is_readable,
    limits_of,
    refuse_complex,
    replaced,
)
from ..rules.helpers import Axis, arange_like, axes_in, chain, nonzero_or_one, with_leading_axes
from ..rules.matrix_functions import lstsq
from ..rules.shapes import as_arrays, as_own_arrays, promoted, ravel
from ..traced import Traced, plain, size_of
from .numpy_shapes import pad


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    """At a knot the slope is that of the interval above, and at the last that of the one below."""
    x, xp, fp = in_float64("interp", x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not size_of(xp):
        raise InvalidArgumentError(
            f"xp and fp must be vectors of one length, got {tuple(xp.shape)} and {tuple(fp.shape)}"
        )
    if period is not None:
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = ops.argsort(xp)
        xp, fp = ops.take(xp, order), ops.take(fp, order)
        xp = ops.concat([xp[-1:] - period, xp, xp[:1] + period])
        fp = ops.concat([fp[-1:], fp, fp[:1]])
    # NumPy's result for knots that are out of order is arbitrary.
    fp = checked(fp, ~(xp[1:] >= xp[:-1]), "interp needs xp in increasing order")
    last = xp.shape[0] - 1
    below = ops.searchsorted(xp[1:last], ravel(x), side="right")
    below = ops.reshape(below, x.shape)
    above = below + min(last, 1)
    start, end, low, high = (ops.take(of, at) for of in (xp, fp) for at in (below, above))
    with np.errstate(invalid="ignore"):
        slope = (high - low) / nonzero_or_one(end - start)
        y = ops.where(end == start, high, low + slope * (x - start))
        y = replaced(y, ops.isnan(y), lambda: _beside_infinity(x, slope, start, end, low, high))
    y = ops.where(x < xp[0], fp[0] if left is None else left, y)
    return ops.where(x > xp[last], fp[last] if right is None else right, y)


def _beside_infinity(
    x: Array, slope: Array, start: Array, end: Array, low: Array, high: Array
) -> Array:
    """NumPy's value in an interval with an end that is not finite."""
    y = high + slope * (x - end)
    y = ops.where(ops.isnan(y) & (low == high) & ~ops.isnan(x), low, y)
    at_knot = ops.where(x == start, low, high)
    # The slope in x does not exist there, and must not come out as 0.
    at_knot = singular(at_knot, x, lambda _: ~ops.isfinite(slope))
    return ops.where((x == start) | (x == end), at_knot, y)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    if x is None:
        y, steps = as_arrays([y, dx])
        if steps.ndim:
            raise no_rule("trapezoid with an array for dx")
    else:
        y, x = as_arrays([y, x])
        if x.ndim not in (1, y.ndim) and axis != -1:
            raise no_rule("trapezoid with an x and a y of different dimensions")
        steps = ops.diff(x if x.ndim == 1 else ops.moveaxis(x, axis, -1))
    y = ops.moveaxis(y, axis, -1)
    return ops.sum(ops.multiply(steps, y[..., 1:] + y[..., :-1]), -1) / 2


def _differences(f: Array, spacing: Any, edge_order: int) -> Array:
    """Along the last axis, from a parabola through each three neighbours."""
    length, dtype = f.shape[-1], f.dtype
    f, spacing = as_floats("gradient", f, spacing)
    if length <= edge_order or edge_order not in (1, 2) or spacing.shape not in ((), (length,)):
        raise InvalidArgumentError(
            f"gradient cannot take {length} values with edge_order={edge_order} and a spacing of "
            f"shape {tuple(spacing.shape)}"
        )
    steps = ops.diff(spacing) if spacing.ndim else ops.broadcast_to(spacing, (length - 1,))
    slopes, spans = ops.diff(f) / steps, steps[1:] + steps[:-1]
    spans = checked(spans, spans == 0, "gradient needs distinct coordinates")
    inner = (f[..., 2:] - f[..., :-2]) / spans
    if spacing.ndim:
        general = (slopes[..., 1:] * steps[:-1] + slopes[..., :-1] * steps[1:]) / spans
        # With even steps NumPy does not read the middle value, which may be NaN.
        is_even = ops.all(steps == steps[0]) & (type(spacing) is not Traced)
        inner = ops.where(is_even, inner, general)
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first = first + (first - slopes[..., 1:2]) * (steps[0] / spans[0])
        last = last + (last - slopes[..., -2:-1]) * (steps[-1] / spans[-1])
    return ops.astype(ops.concat([first, inner, last], axis=-1), dtype, copy=False)


def gradient(f: Any, *spacings: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    (f,) = as_floats("gradient", f)
    axes = axes_in(axis, f.ndim)
    if not spacings or (len(spacings) == 1 and not np.ndim(spacings[0])):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise InvalidArgumentError(f"gradient got {len(spacings)} spacings for {len(axes)} axes")
    results = tuple(
        ops.moveaxis(_differences(ops.moveaxis(f, axis, -1), spacing, edge_order), -1, axis)
        for axis, spacing in zip(axes, spacings, strict=True)
    )
    return results[0] if len(results) == 1 else results


def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: float = 2 * math.pi) -> Array:
    refuse_complex("unwrap", p)
    # The corrections are whole periods, so constant between their jumps.
    return p + (np.unwrap(plain(p), plain(discont), axis, period=float(period)) - plain(p))


def _vectors(name: str, *operands: Any) -> list[Array]:
    arrays = [with_leading_axes(x, 1) for x in promoted(as_own_arrays(operands))]
    if any(x.ndim > 1 for x in arrays):
        raise InvalidArgumentError(f"{name} takes vectors, got {[tuple(x.shape) for x in arrays]}")
    return arrays


def convolve(a: Any, v: Any, mode: str = "full") -> Array:
    longer, shorter = sorted(_vectors("convolve", a, v), key=size_of, reverse=True)
    return convolution.convolve(longer, shorter, mode=mode)


def correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    a, v = _vectors("correlate", a, v)
    if size_of(a) < size_of(v):
        return conjugate(ops.flip(convolution.correlate(v, a, mode=mode)))
    return convolution.correlate(a, v, mode=mode)


def polyval(p: Any, x: Any) -> Array:
    p, x = as_arrays([p, x])
    return functools.reduce(
        lambda total, coefficient: total * x + coefficient, p, ops.zeros_like(x)
    )


def _aligned(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def combined(a1: Any, a2: Any) -> Array:
        pair = _vectors("a polynomial", a1, a2)
        return combine(*(pad(p, (max(map(size_of, pair)) - size_of(p), 0)) for p in pair))

    return combined


def _powers(p: Array) -> Array:
    """The power of each coefficient. NumPy multiplies by these as integers, and so promotes."""
    return ops.flip(arange_like(p.shape[0], p))


def polyder(p: Array, m: int = 1) -> Array:
    if m < 0 or p.ndim != 1:
        raise InvalidArgumentError("polyder takes a vector, and an order that is not negative")
    return polyder(p[:-1] * _powers(p)[:-1], int(m) - 1) if int(m) else p


def polyint(p: Array, m: int = 1) -> Array:
    if m < 0 or p.ndim != 1:
        raise InvalidArgumentError("polyint takes a vector, and an order that is not negative")
    return polyint(pad(p / (_powers(p) + 1), (0, 1)), int(m) - 1) if int(m) else p


def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    (x,) = in_float64("vander", *_vectors("vander", x))
    count = x.shape[0] if N is None else N
    factors = ops.broadcast_to(x[:, None], (x.shape[0], max(count - 1, 0)))
    powers = ops.cumulative_prod(factors, axis=1, include_initial=True)[:, :count]
    return powers if increasing else ops.flip(powers, 1)


def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None, cov: Any = False) -> Any:
    (samples,) = as_floats("polyfit", x)
    rcond = size_of(samples) * float(limits_of(samples).eps) if rcond is None else rcond
    x, y, weights = in_float64("polyfit", x, y, 1.0 if w is None else w)
    count, weights = int(deg) + 1, ops.broadcast_to(weights, x.shape)[:, None]
    if count < 1 or (cov and cov != "unscaled" and size_of(x) <= count):
        raise InvalidArgumentError(f"polyfit cannot take {size_of(x)} points with deg={deg}")
    design = vander(x, count) * weights
    # Columns of unit length keep the problem well conditioned.
    lengths = ops.linalg.vector_norm(design, axis=0)
    design, sides = design / lengths, (y[:, None] if y.ndim == 1 else y) * weights
    solution, _, rank, _ = lstsq(design, sides, rcond)
    if is_readable(rank) and rank < count:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    coefficients = ops.reshape(solution / lengths[:, None], (count, *y.shape[1:]))
    if not cov:
        return coefficients
    spread = ops.linalg.inv(chain(design.T, design)) / lengths / lengths[:, None]
    if cov == "unscaled":
        return coefficients, spread if y.ndim == 1 else spread[..., None]
    variances = ops.sum(ops.square(sides - chain(design, solution)), 0) / (size_of(x) - count)
    return coefficients, (spread if y.ndim == 1 else spread[..., None]) * variances


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0
) -> Array:
    if np.ndim(base):
        raise no_rule("logspace with an array for base")
    return ops.pow(base, ops.linspace(start, stop, num, endpoint))


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Array:
    start, stop = in_float64("geomspace", start, stop)
    ratio = checked(stop / start, ~(stop / start > 0), "geomspace needs ends of one sign")
    return ops.exp(ops.linspace(0.0, ops.log(ratio), num, endpoint)) * start


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (interp, trapezoid, gradient, unwrap, convolve, correlate)},
    **{f.__name__: f for f in (polyval, polyder, polyint, polyfit, vander, logspace, geomspace)},
    "ediff1d": lambda ary: ops.diff(ravel(ary)),
    "polyadd": _aligned(ops.add),
    "polysub": _aligned(ops.subtract),
}

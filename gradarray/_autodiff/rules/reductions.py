"""Sums, extremes, products and spreads, and their cumulative forms."""

import math
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..graph import Flow, Memory, Pull
from ..primitive import Primitive
from ..traced import library_for, plain, size_of
from .complex_values import conjugate, real_part
from .elementwise import is_zero, singular
from .helpers import Axes, Axis, along, axes_in, axis_in, restorer
from .norms import over_norm

Reduction = Callable[..., Array]


def _count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _sum_rule(_: Array, x: Array, axis: Axes, keepdims: bool) -> Pull:
    restore, shape = restorer(x, axis), tuple(x.shape)
    return lambda g: ops.broadcast_to(restore(g) if g.ndim else g, shape)


def _mean_rule(y: Array, x: Array, axis: Axes, keepdims: bool) -> Pull:
    spread, count = _sum_rule(y, x, axis, keepdims), max(_count(x, axis), 1)
    return lambda g: spread(g / count)


def _extreme_rule(y: Array, x: Array, axis: Axes, keepdims: bool) -> Pull:
    restore, x, y = restorer(x, axis), plain(x), plain(y)

    def pull(g: Array) -> Array:
        chosen = (x == restore(y)) | (x != x)
        ties = ops.sum(ops.astype(chosen, g.dtype), axis=axis, keepdims=True)
        return ops.masked(restore(g) / ties, chosen)

    return pull


def _product_rule(_: Array, x: Array, axis: Axes, keepdims: bool) -> Pull:
    restore = restorer(x, axis)
    return Structured(lambda g: restore(g) * product_of_others(x, axis), restore)


def product_of_others(x: Array, axes: Axes) -> Array:
    """For each factor, those before it times those after it: right with zeros too."""
    ends = range(x.ndim - len(axes), x.ndim)
    moved = ops.moveaxis(x, axes, ends)
    rows = ops.reshape(moved, (*moved.shape[: ends.start], _count(x, axes)))
    others = _products_before(rows) * ops.flip(_products_before(ops.flip(rows, -1)), -1)
    return ops.moveaxis(ops.reshape(others, moved.shape), ends, axes)


def _products_before(x: Array) -> Array:
    return cumulative_prod(x, axis=-1, include_initial=True)[..., :-1]


def _deviations(x: Array, axes: Axes) -> Array:
    """From the mean. Taking off the first value first makes them exactly 0 if all are equal."""
    if size_of(x):
        x = x - plain(x)[(*(slice(0, 1) if a in axes else slice(None) for a in range(x.ndim)), ...)]
    return x - mean(x, axis=axes, keepdims=True)


def _variance_rule(_: Array, x: Array, axis: Axes, keepdims: bool, correction: float) -> Pull:
    restore, freedom = restorer(x, axis), max(_count(x, axis) - correction, 0)
    return Structured(lambda g: restore(g * 2 / freedom) * conjugate(_deviations(x, axis)), restore)


def _deviation_rule(y: Array, x: Array, axis: Axes, keepdims: bool, correction: float) -> Pull:
    restore, freedom = restorer(x, axis), max(_count(x, axis) - correction, 0)

    def pull(g: Array) -> Array:
        if not size_of(x):
            return ops.zeros_like(x)
        deviations = conjugate(_deviations(x, axis))
        squares = real_part(deviations * conjugate(deviations))
        norm = ops.sqrt(sum_over(squares, axis=axis, keepdims=True))
        direction = over_norm(deviations, norm, axis)
        is_constant = ops.all(is_zero(deviations), axis=axis, keepdims=True)
        return singular(restore(g), restore(y), lambda _: is_constant) * direction / freedom**0.5

    return Structured(pull, restore)


def _reduction(primitive: Primitive) -> Reduction:
    def reduce(x: Array, /, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
        x = x if dtype is None else ops.astype(x, dtype, copy=False)
        return primitive(x, axis=axes_in(axis, x.ndim), keepdims=keepdims)

    return reduce


def _spread(primitive: Primitive) -> Reduction:
    return lambda x, /, axis=None, *, correction=0, keepdims=False: primitive(
        x, axis=axes_in(axis, x.ndim), keepdims=keepdims, correction=correction
    )


sum_over = Primitive(
    lambda x, axis, keepdims: library_for(x).sum(x, axis, keepdims),
    _sum_rule,
    memory=Memory.BORROWED,
    flow=Flow.LINEAR,
    on_complex=True,
)
sum_: Reduction = _reduction(sum_over)
mean: Reduction = _reduction(
    Primitive("mean", _mean_rule, memory=Memory.BORROWED, flow=Flow.LINEAR, on_complex=True)
)
max_: Reduction = _reduction(Primitive("max", _extreme_rule, flow=Flow.SELECTION))
min_: Reduction = _reduction(Primitive("min", _extreme_rule, flow=Flow.SELECTION))
prod: Reduction = _reduction(Primitive("prod", _product_rule, on_complex=True))
var: Reduction = _spread(Primitive("var", _variance_rule, on_complex=True))
std: Reduction = _spread(Primitive("std", _deviation_rule, on_complex=True))


def _running_sum_rule(_: Array, x: Array, axis: int) -> Pull:
    return lambda g: ops.flip(_running_sum(ops.flip(g, axis), axis=axis), axis)


def _running_product_rule(_: Array, x: Array, axis: int) -> Pull:
    def spread(reached: Array) -> Array:
        counts = ops.flip(ops.astype(reached, x.dtype), axis)
        return ops.flip(_running_sum(counts, axis=axis), axis) != 0

    def pull(g: Array, reached: Array | None = None) -> Array:
        used = x if reached is None else ops.where(spread(reached), x, 1.0)
        # r[i] = g[i] + x[i + 1] r[i + 1], solved by doubling, so nothing is divided by a zero.
        r, factors = ops.moveaxis(g, axis, -1), ops.moveaxis(used, axis, -1)
        length, span = r.shape[-1], 1
        links = factors[..., min(1, length) :]
        while span < length:
            head = ops.add(r[..., :-span], r[..., span:] * links)
            r = ops.concat([head, r[..., -span:]], axis=-1)
            if 2 * span < length:
                links = links[..., :-span] * links[..., span:]
            span *= 2
        return ops.moveaxis(r * _products_before(factors), -1, axis)

    return Structured(pull, spread, informed=True)


_running_sum = Primitive(
    "cumulative_sum", _running_sum_rule, memory=Memory.BORROWED, flow=Flow.LINEAR, on_complex=True
)
_running_product = Primitive("cumulative_prod", _running_product_rule, on_complex=True)


def _cumulative(primitive: Primitive, empty: Reduction) -> Reduction:
    def accumulate(
        x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        x = x if dtype is None else ops.astype(x, dtype, copy=False)
        if x.ndim == 0:
            x = ops.reshape(x, (1,))
        if axis is None and x.ndim > 1:
            raise InvalidArgumentError("axis is required for more than one dimension")
        axis = axis_in(axis or 0, x.ndim)
        result = primitive(x, axis=axis)
        if not include_initial:
            return result
        initial = empty(plain(x)[along(axis, slice(0, 0))], axis=axis, keepdims=True)
        return ops.concat([initial, result], axis=axis)

    return accumulate


cumulative_sum: Reduction = _cumulative(_running_sum, sum_)
cumulative_prod: Reduction = _cumulative(_running_product, prod)

"""Sums, extremes, products and spreads, and their cumulative forms."""

import math
from collections.abc import Callable
from typing import Any

from ..._errors import InvalidArgumentError
from ..._libraries import Array
from ..graph import Memory, Pull
from ..primitive import Primitive
from ..registry import internal, ops
from ..traced import plain
from .helpers import Axis, along, axes_in, axis_in, fused, kept_shape, nonzero_or_one

Axes = tuple[int, ...]


def restorer(x: Array, axes: Axes) -> Callable[[Array], Array]:
    """A function that puts the reduced axes back, with size 1."""
    shape = kept_shape(x.shape, axes)
    return lambda y: y if y.shape == shape else ops.reshape(y, shape)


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
        return internal.masked(restore(g) / ties, chosen)

    return pull


def _product_rule(_: Array, x: Array, axis: Axes, keepdims: bool) -> Pull:
    restore = restorer(x, axis)
    return lambda g: restore(g) * product_of_others(x, axis)


def product_of_others(x: Array, axes: Axes) -> Array:
    """For each factor, those before it times those after it: right with zeros too."""
    ends = range(x.ndim - len(axes), x.ndim)
    moved = ops.moveaxis(x, axes, ends)
    rows = ops.reshape(moved, (*moved.shape[: ends.start], _count(x, axes)))
    others = _products_before(rows) * ops.flip(_products_before(ops.flip(rows, -1)), -1)
    return ops.moveaxis(ops.reshape(others, moved.shape), ends, axes)


def _products_before(x: Array) -> Array:
    return cumulative_prod(x, axis=-1, include_initial=True)[..., :-1]


def _variance_rule(_: Array, x: Array, axis: Axes, keepdims: bool, correction: float) -> Pull:
    restore, freedom = restorer(x, axis), max(_count(x, axis) - correction, 0)
    return lambda g: restore(g * 2 / freedom) * (x - ops.mean(x, axis=axis, keepdims=True))


def _deviation_rule(y: Array, x: Array, **options: Any) -> Pull:
    pull = _variance_rule(y, x, **options)
    return lambda g: pull(internal.masked(g / nonzero_or_one(y + y), y != 0))


def _reduction(primitive: Primitive) -> Callable[..., Array]:
    def reduce(x: Array, /, axis: Axis = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
        x = x if dtype is None else ops.astype(x, dtype, copy=False)
        return primitive(x, axis=axes_in(axis, x.ndim), keepdims=keepdims)

    return reduce


def _spread(primitive: Primitive) -> Callable[..., Array]:
    return lambda x, /, axis=None, *, correction=0, keepdims=False: primitive(
        x, axis=axes_in(axis, x.ndim), keepdims=keepdims, correction=correction
    )


internal.sum = Primitive(
    lambda x, axis, keepdims: fused(x).sum(x, axis, keepdims), _sum_rule, memory=Memory.BORROWED
)
ops.sum = _reduction(internal.sum)
ops.mean = _reduction(Primitive("mean", _mean_rule, memory=Memory.BORROWED))
ops.max = _reduction(Primitive("max", _extreme_rule))
ops.min = _reduction(Primitive("min", _extreme_rule))
ops.prod = _reduction(Primitive("prod", _product_rule))
ops.var = _spread(Primitive("var", _variance_rule))
ops.std = _spread(Primitive("std", _deviation_rule))


def _running_sum_rule(_: Array, x: Array, axis: int) -> Pull:
    return lambda g: ops.flip(_running_sum(ops.flip(g, axis), axis=axis), axis)


def _running_product_rule(_: Array, x: Array, axis: int) -> Pull:
    def pull(g: Array) -> Array:
        # r[i] = g[i] + x[i + 1] r[i + 1], solved by doubling, so nothing is divided by a zero.
        r, factors = ops.moveaxis(g, axis, -1), ops.moveaxis(x, axis, -1)
        length, reach = r.shape[-1], 1
        links = factors[..., min(1, length) :]
        while reach < length:
            head = ops.add(r[..., :-reach], r[..., reach:] * links)
            r = ops.concat([head, r[..., -reach:]], axis=-1)
            if 2 * reach < length:
                links = links[..., :-reach] * links[..., reach:]
            reach *= 2
        return ops.moveaxis(r * _products_before(factors), -1, axis)

    return pull


_running_sum = Primitive("cumulative_sum", _running_sum_rule, memory=Memory.BORROWED)
_running_product = Primitive("cumulative_prod", _running_product_rule)


def _cumulative(primitive: Primitive, empty: Callable[..., Array]) -> Callable[..., Array]:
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


ops.cumulative_sum = _cumulative(_running_sum, ops.sum)
ops.cumulative_prod = cumulative_prod = _cumulative(_running_product, ops.prod)

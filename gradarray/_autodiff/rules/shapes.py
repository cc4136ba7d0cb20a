"""Functions that rearrange, join and repeat."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import NUMPY, Array
from ..._errors import InvalidArgumentError
from ..._program.active import active
from .. import ops
from ..graph import Flow, Memory, Pull
from ..primitive import Primitive, Variadic, in_one_library
from ..traced import Traced, library_for, size_of
from ..writes import template_of, view
from .helpers import Axis, along, arange_like, as_tuple, axes_in, axis_in, passes_gradient
from .scatter import copy_of


def _reshape_rule(_: Array, x: Array, shape: Any) -> Pull:
    original = tuple(x.shape)
    return lambda g: _reshape(g, shape=original)


def _permute_rule(_: Array, x: Array, axes: tuple[int, ...]) -> Pull:
    inverse = tuple(map(axes.index, range(len(axes))))
    return lambda g: _permute(g, axes=inverse)


_moving = functools.partial(Primitive, memory=Memory.VIEW, flow=Flow.LINEAR, moves=True)

_reshape = _moving(lambda x, shape: library_for(x).xp.reshape(x, shape), _reshape_rule)
_permute = _moving(lambda x, axes: library_for(x).xp.permute_dims(x, axes), _permute_rule)
_broadcast = _moving(
    lambda x, shape: library_for(x).broadcast_to(x, shape), passes_gradient, memory=Memory.FRESH
)
# A flipped view has negative strides, which a finished gradient should not.
_flip: Primitive = _moving(
    "flip", lambda _, x, axis: lambda g: _flip(g, axis=axis), memory=Memory.BORROWED
)
_roll: Primitive = _moving(
    lambda x, shift, axis: library_for(x).xp.roll(x, shift, axis=axis),
    lambda _, x, shift, axis: lambda g: _roll(g, shift=tuple(-s for s in shift), axis=axis),
)


def _triangle(name: str) -> Callable[..., Array]:
    part: Primitive = Primitive(
        name, lambda _, x, k: lambda g: part(g, k=k), flow=Flow.SELECTION, moves=True
    )
    return lambda x, /, k=0: part(x, k=operator.index(k))


tril, triu = _triangle("tril"), _triangle("triu")


def scalar_if_0d(x: Array) -> Array:
    """For results that NumPy gives as scalars, which in-place operators leave alone."""
    return x[()] if not x.ndim and library_for(x).real is NUMPY else x


def contiguous(x: Array) -> Array:
    """`x` if it lies in C order without gaps, and otherwise a copy that does."""
    layout = library_for(x).layout(template_of(x)) if x.ndim else None
    return x if layout is None or layout.is_contiguous() else copy_of(x)


def reshape(x: Array, /, shape: Any, *, copy: bool | None = None) -> Array:
    shape = as_tuple(shape)
    return view(lambda x: _reshape(x, shape=shape), copy_of(x) if copy else x)


def ravel(x: Array) -> Array:
    return reshape(x, (size_of(x),))


def permute_dims(x: Array, /, axes: Sequence[int]) -> Array:
    order = axes_in(axes, x.ndim)
    return view(lambda x: _permute(x, axes=order), x)


def swapaxes(x: Array, axis1: int, axis2: int) -> Array:
    order = list(range(x.ndim))
    first, second = axis_in(axis1, x.ndim), axis_in(axis2, x.ndim)
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Array, /) -> Array:
    return swapaxes(x, -2, -1)


def moveaxis(x: Array, source: Axis, destination: Axis, /) -> Array:
    sources = axes_in(source, x.ndim)
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(axes_in(destination, x.ndim), sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Array, /, axis: Axis = 0) -> Array:
    shape = list(x.shape)
    for place in sorted(axes_in(axis, x.ndim + len(as_tuple(axis)))):
        shape.insert(place, 1)
    return reshape(x, shape)


def squeeze(x: Array, /, axis: Axis = None) -> Array:
    single = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    axes = single if axis is None else axes_in(axis, x.ndim)
    if not set(axes) <= set(single):
        raise InvalidArgumentError(f"cannot squeeze axis {axis} of shape {tuple(x.shape)}")
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def broadcast_to(x: Array, /, shape: Any) -> Array:
    shape = as_tuple(shape)
    return view(lambda x: _broadcast(x, shape=shape), x)


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    shaped = as_own_arrays(arrays)
    shape = np.broadcast_shapes(*(tuple(x.shape) for x in shaped))
    return tuple(broadcast_to(x, shape) for x in shaped)


def flip(x: Array, /, axis: Axis = None) -> Array:
    axes = axes_in(axis, x.ndim)
    return view(lambda x: _flip(x, axis=axes), x)


def roll(x: Array, /, shift: Any, axis: Axis = None) -> Array:
    shifts = as_tuple(shift)
    if axis is None:
        return reshape(_roll(ravel(x), shift=(sum(shifts),), axis=(0,)), x.shape)
    axes = as_tuple(axis)
    return _roll(x, shift=shifts * len(axes) if len(shifts) == 1 else shifts, axis=axes)


def _concat_rule(position: int, _: Array, __: Any, axis: int, ends: list[int]) -> Pull:
    index = along(axis, slice(ends[position], ends[position + 1]))
    return lambda g: g[index]


_concat = Variadic(
    lambda *arrays, axis, ends: library_for(*arrays).xp.concat(arrays, axis=axis),
    _concat_rule,
    memory=Memory.BORROWED,
    flow=Flow.LINEAR,
    moves=True,
)


def as_arrays(values: Sequence[Any]) -> list[Array]:
    """Arrays of one library, from a mix of arrays, lists and numbers."""
    values = list(values)
    if all(getattr(x, "ndim", 0) for x in values):
        return values
    values = in_one_library(values)
    like = next((x for x in values if hasattr(x, "shape")), np.float64(0))
    return [x if hasattr(x, "shape") else ops.adopt(x, like) for x in values]


def as_own_arrays(values: Sequence[Any]) -> list[Array]:
    """`as_arrays`, where NumPy gives each number its own dtype rather than that of the others."""
    values = list(values)
    if library_for(*values).real is NUMPY:
        values = [np.asarray(x) if type(x) in (int, float, bool) else x for x in values]
    return as_arrays(values)


def promoted(values: Sequence[Any]) -> list[Array]:
    """Arrays of one dtype, so that none are combined in a narrower one."""
    arrays = as_arrays(values)
    if len({x.dtype for x in arrays}) == 1:
        return arrays
    samples = [ops.zeros_like(template_of(x)[(*[slice(0, 0)] * x.ndim, None)][:0]) for x in arrays]
    dtype = functools.reduce(operator.add, map(ravel, samples)).dtype
    return [ops.astype(x, dtype, copy=False) for x in arrays]


def concat(arrays: Sequence[Array], /, axis: int | None = 0) -> Array:
    arrays = as_own_arrays(arrays)
    if axis is None:
        arrays, axis = list(map(ravel, arrays)), 0
    if len({x.ndim for x in arrays}) != 1:
        shapes = sorted({tuple(x.shape) for x in arrays})
        raise InvalidArgumentError(f"cannot join arrays of shapes {shapes}")
    axis = axis_in(axis, arrays[0].ndim)
    ends = [0, *itertools.accumulate(x.shape[axis] for x in arrays)]
    return _concat(*arrays, axis=axis, ends=ends)


_stack_vectors = Variadic(
    lambda *arrays: np.array(arrays) if active.get() is None else np.stack(arrays),
    lambda position, *_: operator.itemgetter(position),
    memory=Memory.BORROWED,
    flow=Flow.LINEAR,
    moves=True,
)


def _are_like_vectors(arrays: Sequence[Array]) -> bool:
    """Whether all are traced NumPy scalars, or vectors of one length, of one dtype."""
    if {*map(type, arrays)} != {Traced}:
        return False
    (kind, shape), *others = {(x._last_node.kind, x._last_node.shape) for x in arrays}
    return (
        not others
        and kind.library.real is NUMPY
        and kind.ordinary
        and not kind.batches
        and len(shape) <= 1
    )


def stack(arrays: Sequence[Array], /, axis: int = 0) -> Array:
    arrays = list(arrays)
    if axis == 0 and _are_like_vectors(arrays):
        # One node, where the general way records one more for each array.
        return _stack_vectors(*arrays)
    return concat([expand_dims(x, axis) for x in as_own_arrays(arrays)], axis=axis)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    axis = axis_in(axis, x.ndim)
    return tuple(scalar_if_0d(x[along(axis, place)]) for place in range(x.shape[axis]))


def tile(x: Array, repetitions: Any, /) -> Array:
    counts = as_tuple(repetitions)
    ndim = max(x.ndim, len(counts))
    pairs = list(
        zip(
            (1,) * (ndim - len(counts)) + counts,
            (1,) * (ndim - x.ndim) + tuple(x.shape),
            strict=True,
        )
    )
    spaced = reshape(x, [size for _, own in pairs for size in (1, own)])
    copies = broadcast_to(spaced, [size for pair in pairs for size in pair])
    return reshape(copies, list(map(math.prod, pairs)), copy=True)


def repeat(x: Array, repeats: Any, /, axis: int | None = None) -> Array:
    if axis is None:
        x, axis = ravel(x), 0
    places = arange_like(x.shape[axis_in(axis, x.ndim)], x)
    return ops.take(x, library_for(x).xp.repeat(places, repeats), axis=axis)


def meshgrid(*arrays: Array, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise InvalidArgumentError(f"indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = (
        reshape(x, [size_of(x) if other == axis else 1 for other in range(len(arrays))])
        for x, axis in zip(as_own_arrays(arrays), axes, strict=True)
    )
    return tuple(map(copy_of, broadcast_arrays(*lines)))


def diff(x: Array, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise InvalidArgumentError(f"n must not be negative, got {n}")
    axis = axis_in(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        edge = [1 if other == axis else size for other, size in enumerate(x.shape)]
        parts = as_arrays([part for part in (prepend, x, append) if part is not None])
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(min(n, x.shape[axis])):
        x = x[along(axis, slice(1, None))] - x[along(axis, slice(None, -1))]
    return x

"""Small things that many rules need."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import array_api_compat

from ..._arrays import FLOATS, PRECISIONS, Array, Library, find_library
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..graph import Pull
from ..refusals import no_complex_rule
from ..traced import Traced, library_for, plain

Axis: TypeAlias = int | Sequence[int] | None
Axes: TypeAlias = tuple[int, ...]


def identity(g: Array) -> Array:
    return g


def passes_gradient(*_: Any, **__: Any) -> Pull:
    return identity


def zero_gradient(*_: Any, **__: Any) -> Pull:
    """The rule of a function that is constant between its steps."""
    return ops.zeros_like


@functools.cache
def standard_namespace(library: Library) -> Any:
    """The library's own namespace, wrapped wherever it departs from the standard."""
    if library.batches:
        return library.standard  # type: ignore[attr-defined]
    return array_api_compat.array_namespace(library.xp.zeros(()))


def axis_in(axis: int, ndim: int) -> int:
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise InvalidArgumentError(f"axis {axis} is out of range for {ndim} dimensions")
    return axis % ndim


def as_tuple(numbers: Any) -> tuple[int, ...]:
    if isinstance(numbers, tuple | list | range) or getattr(numbers, "ndim", 0) > 0:
        return tuple(map(operator.index, numbers))
    return (operator.index(numbers),)


def axes_in(axis: Axis, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    axes = tuple(axis_in(one, ndim) for one in as_tuple(axis))
    if len(set(axes)) < len(axes):
        raise InvalidArgumentError(f"axis {axis} names an axis twice")
    return axes


def kept_shape(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    """The shape of a reduction with `keepdims`."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def restorer(x: Array, axes: Axes) -> Callable[[Array], Array]:
    """A function that puts the reduced axes back, with size 1."""
    shape = kept_shape(x.shape, axes)
    return lambda y: y if y.shape == shape else ops.reshape(y, shape)


def per_matrix(pull: Callable[..., Array], x: Array, informed: bool = False) -> Pull:
    """The pull of a function that treats each matrix of the batch `x` on its own."""
    batch = x.ndim - 2

    def spread(reached: Array) -> Array:
        inner = tuple(range(batch, reached.ndim))
        return (ops.any(reached, axis=inner) if inner else reached)[..., None, None]

    return Structured(pull, spread, informed)


def with_leading_axes(x: Array, ndim: int) -> Array:
    return ops.reshape(x, (*[1] * (ndim - x.ndim), *x.shape))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """The index that applies `item` to an axis counted from the front."""
    return (*[slice(None)] * axis, item, ...)


def arange_like(count: int, like: Array) -> Array:
    library = library_for(like)
    return library.xp.arange(count, device=like.device)


def open_grid(shape: tuple[int, ...], like: Array) -> list[Array]:
    """The positions along each axis, shaped to broadcast against each other."""
    return [
        ops.reshape(arange_like(size, like), (size, *[1] * (len(shape) - axis - 1)))
        for axis, size in enumerate(shape)
    ]


def transpose(x: Array) -> Array:
    return x.T if x.ndim == 2 else ops.matrix_transpose(x)


def chain(*matrices: Array) -> Array:
    """Their product, taken from the left."""
    return functools.reduce(ops.matmul, matrices)


def nonzero_or_one(x: Array) -> Array:
    """A divisor for a numerator that is 0 wherever `x` is."""
    return ops.where(x == 0, 1.0, x)


def nan_where(mask: Array, like: Array) -> Array:
    """A factor of NaN or 1. Unlike choosing NaN, multiplying by it reaches higher derivatives."""
    return ops.where(mask, math.nan, ops.ones_like(mask, dtype=like.dtype))


def rounding_of(x: Array) -> float:
    """The relative size below which a difference is taken for accumulated rounding."""
    return PRECISIONS.get(library_for(x).dtype_name(x.dtype), 0.0) ** 0.75


def floating(name: str, x: Any) -> Array:
    """A caller's argument as a float array. A Python number becomes a NumPy one."""
    if type(x) is Traced:
        if x._last_node.kind.is_complex:
            raise no_complex_rule("this operation")
        return x
    if type(x) in (int, float):
        return library_for().xp.float64(x)
    library = find_library(plain(x))
    came = type(x).__name__ if library is None else library.dtype_name(x.dtype)
    if library is None or came not in FLOATS:
        raise InvalidArgumentError(f"{name} must be a floating-point array, got {came}")
    return x

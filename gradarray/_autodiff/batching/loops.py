"""The last resort for a call without a batching rule: a loop over the examples."""

import functools
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array, Library, find_library, library_of
from ..._errors import InvalidArgumentError
from ..._ext.arguments import leaves, map_leaves
from ..._program.active import opaque
from .core import batches_of, depends_on_batch, expanded, is_batched, sizes, union, unwrap, wrap


def looped(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the function on each example, and stack the results."""
    found = leaves((args, kwargs))
    batches, shape = union(found), sizes(union(found))
    if not batches:
        args, kwargs = map_leaves(unwrap, (args, kwargs))
        return function(*args, **kwargs)
    library = next(filter(is_batched, found))._library.real
    kinds = [(bool(batches_of(x)), is_batched(x) and x._library.is_scalar(x)) for x in found]
    template = map_leaves(lambda _: 0, (args, kwargs))
    if 0 in shape:
        raise InvalidArgumentError("under vmap, this call has no rule for an empty batch")

    def for_each_example(values: list[Any]) -> Any:
        values = list(map(_read_only, values))
        results = []
        for place in itertools.product(*map(range, shape)):
            example = (
                x[place if is_scalar else (*place, ...)] if varies else x
                for x, (varies, is_scalar) in zip(values, kinds, strict=True)
            )
            own_args, own_kwargs = map_leaves(functools.partial(next, example), template)
            results.append(function(*own_args, **own_kwargs))
        columns = list(map(leaves, results))
        if len(set(map(len, columns))) > 1:
            raise depends_on_batch("the number of a call's results", "use where")
        stacks = (_stacked(parts, shape, library, values) for parts in zip(*columns, strict=True))
        return map_leaves(functools.partial(next, stacks), results[0])

    # Under jit, the whole loop is one call.
    result = opaque()(for_each_example)(
        [expanded(x, batches) if batches_of(x) else unwrap(x) for x in found]
    )
    return map_leaves(lambda y: wrap(unwrap(y), batches) if find_library(y) else y, result)


def _read_only(x: Any) -> Any:
    """A write to an array that the examples share would leave only the last one's values."""
    if type(x) is np.ndarray:
        x = x.view()
        x.flags.writeable = False
    return x


def _stacked(
    parts: tuple[Any, ...], shape: tuple[int, ...], real: Library, given: list[Any]
) -> Any:
    first = parts[0]
    if type(first) is int and len(set(parts)) == 1:
        return first  # which may be an axis or a length
    if isinstance(first, int | float | complex) and not isinstance(first, np.generic):
        values = np.reshape(parts, shape)
        return real.asarray(values, values.dtype.name, None)
    if (library := find_library(first)) is None:
        if not all(map(functools.partial(operator.eq, first), parts)):
            raise depends_on_batch(f"a {type(first).__name__}", "return arrays")
        return first
    if len({tuple(part.shape) for part in parts}) > 1:
        raise depends_on_batch("the shape of a result", "use where")
    if any(type(x) is type(first) and library.shares_memory(first, x) for x in given):
        return _as_one_view(parts, shape, library)
    return library.xp.reshape(library.xp.stack(list(parts)), (*shape, *first.shape))


def _as_one_view(parts: tuple[Any, ...], shape: tuple[int, ...], library: Library) -> Array:
    """Results that are views of an argument stay so, since either may be written later."""
    layouts: list[Any] = list(map(library.layout, parts))
    if library.has_strides and layouts[0] is not None:
        offsets = np.reshape([layout.address - layouts[0].address for layout in layouts], shape)
        steps = [
            int(np.take(offsets, min(size - 1, 1), axis).flat[0]) for axis, size in enumerate(shape)
        ]
        is_regular = (offsets == np.tensordot(steps, np.indices(shape), 1)).all()
        if is_regular and len({layout[1:] for layout in layouts}) == 1:
            return _restrided(parts[0], (*shape, *parts[0].shape), (*steps, *layouts[0].strides))
    return library.xp.reshape(library.xp.stack(list(parts)), (*shape, *parts[0].shape))


def _restrided(x: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """A view that starts where `x` does. The strides count bytes."""
    library = library_of(x)
    if library.dialect == "torch":
        return x.as_strided(shape, [stride // x.element_size() for stride in strides])
    return sys.modules[library.name].lib.stride_tricks.as_strided(x, shape, strides)

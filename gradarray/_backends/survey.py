"""Facts about many device arrays at once.

A device does the arithmetic of a step faster than the host can describe its arrays one at a time,
so each fact is read for a whole list in one `map`. A list is of one library, and is not empty.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arrays import FLOATS, Array, library_of
from .interface import Targets

Order: TypeAlias = tuple[int, ...] | None
"""How elements fill one run of memory: `C_ORDER`, or else their strides. None if they do not."""

C_ORDER: Order = ()


def column(arrays: Sequence[Array], attribute: str) -> list[Any]:
    return list(map(operator.attrgetter(attribute), arrays))


def dtype_names(arrays: Sequence[Array]) -> list[str]:
    name, dtypes = library_of(arrays[0]).dtype_name, column(arrays, "dtype")
    if dtypes.count(dtypes[0]) == len(dtypes):
        return [name(dtypes[0])] * len(dtypes)
    return list(map(name, dtypes))


def addresses(arrays: Sequence[Array]) -> list[int]:
    library = library_of(arrays[0])
    if library.name == "cupy":
        return column(arrays, "data.ptr")
    read: Any = library.xp.Tensor.data_ptr if library.name == "torch" else library.address
    return list(map(read, arrays))


def orders(arrays: Sequence[Array]) -> list[Order]:
    """Arrays of one shape and order can be walked together as flat memory."""
    library = library_of(arrays[0])
    if library.name == "torch":
        tensor = library.xp.Tensor
        if all(map(tensor.is_contiguous, arrays)) and not any(map(tensor.is_neg, arrays)):
            return [C_ORDER] * len(arrays)
        return [
            None if a.is_neg() else C_ORDER if a.is_contiguous() else _permuted_order(a)
            for a in arrays
        ]
    return [C_ORDER if a.flags.c_contiguous else _permuted_order(a) for a in arrays]


def shared_orders(*lists: Sequence[Array]) -> list[Order]:
    """For each position, the order that all the lists have there, or None."""
    first, *others = map(orders, lists)
    for other in others:
        if other != first:
            first = [a if a == b else None for a, b in zip(first, other, strict=True)]
    return first


def _permuted_order(array: Array) -> Order:
    layout = library_of(array).layout(array)
    if layout is None:
        return None
    axes = [axis for axis in zip(layout.strides, layout.shape, strict=True) if axis[1] > 1]
    expected = layout.itemsize
    for stride, size in sorted(axes):
        if stride != expected:
            return None
        expected *= size
    return tuple(stride // layout.itemsize for stride, _ in axes)


def with_gradients(targets: Targets, grads: Sequence[Any]) -> tuple[Targets, list[Any]]:
    """The targets that have a gradient, and those gradients."""
    return selected(targets, grads, [grad is not None for grad in grads])


def selected(
    targets: Targets, grads: Sequence[Any], chosen: Sequence[bool]
) -> tuple[Targets, list[Any]]:
    """New lists over the same arrays, which must therefore be mutable."""

    def pick(items: Sequence[Any]) -> list[Any]:
        return list(itertools.compress(items, chosen))

    picked = Targets(
        pick(targets.params),
        list(map(pick, targets.states)),
        pick(targets.steps),
        targets.streams and pick(targets.streams),
        list(map(pick, targets.numbers)),
        targets.masters and pick(targets.masters),
        targets.state_streams and pick(targets.state_streams),
        list(map(pick, targets.scales)),
    )
    return picked, pick(grads)


def plainly_fit(targets: Targets, grads: Sequence[Array | None]) -> bool:
    """Whether arrays of the targets' library are dense float gradients of them, in other memory.

    False only means that they need a closer look.
    """
    present, given = with_gradients(targets, grads)
    if not given:
        return False
    library, shapes = library_of(given[0]), column(present.params, "shape")
    devices, masters = column(present.steps, "device"), present.masters or ()
    return (
        not any(map(library.is_sparse, given))
        and FLOATS.issuperset(dtype_names(given))
        and column(given, "device") == devices == column(present.params, "device")
        and all(column(arrays, "shape") == shapes for arrays in (given, *present.states[:1]))
        and all(m is None or m.shape == s for m, s in zip(masters, shapes, strict=False))
        and not any(map(library.is_read_only, present.params))
        and lie_apart(targets.params, given)
    )


def lie_apart(params: Sequence[Array], grads: Sequence[Array]) -> bool:
    """Whether no gradient can share memory with a parameter. False if that takes more to tell."""
    if None in orders(params) or None in orders(grads):
        return False
    (lows, highs), (starts, stops) = _spans(params), _spans(grads)
    lows.sort()
    highs.sort()
    # A gradient is clear if every parameter that begins before its end also ends before its start.
    return bool((lows.searchsorted(stops) <= highs.searchsorted(starts, "right")).all())


def _spans(arrays: Sequence[Array]) -> tuple[np.ndarray, np.ndarray]:
    lows, sizes = np.array([addresses(arrays), column(arrays, "nbytes")], np.uint64)
    # Empty and meta tensors have no memory.
    real = (lows > 0) & (sizes > 0)
    return lows[real], (lows + sizes)[real]

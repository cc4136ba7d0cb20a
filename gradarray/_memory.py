"""Which arrays share memory. Only addresses are compared, so this serves every device."""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ._errors import InvalidArgumentError
from ._libraries import Array, Layout, dtype_name, library_of

# The exact test is exponential at worst; past this effort an overlap is assumed.
_MAX_OVERLAP_WORK: Any = 1_000_000


class _Span(NamedTuple):
    """Addresses are unique across devices, since CUDA and the host share one address space."""

    low: int
    high: int
    layout: Layout


def identity(array: Array) -> Hashable:
    """Equal for two mutable arrays exactly when they are one parameter."""
    library = library_of(array)
    layout = library.layout(array)
    if layout is None or 0 in layout.shape:
        return id(array)
    strides = tuple(s for s, size in zip(layout.strides, layout.shape, strict=True) if size > 1)
    return library.name, layout.address, layout.shape, strides, dtype_name(array)


def check_writable(written: Mapping[str, Array], others: Mapping[str, Array]) -> None:
    """Refuse arrays that cannot be updated in place without touching each other or `others`."""
    spans = []
    for name, array in {**others, **written}.items():
        span = _span(array)
        if name in written:
            if library_of(array).is_scalar(array):
                raise InvalidArgumentError(
                    f"{name!r} is read-only, being a NumPy scalar; pass np.array(value)"
                )
            if library_of(array).is_read_only(array):
                raise InvalidArgumentError(
                    f"{name!r} is read-only, so it cannot be updated in place; "
                    "pass a writable array"
                )
            if span is not None and _overlaps_itself(span.layout):
                raise InvalidArgumentError(
                    f"{name!r} has elements that share memory (a broadcast or expanded view); "
                    "pass a copy"
                )
        if span is not None:
            spans.append((span, name))
    reaching: list[tuple[_Span, str]] = []
    for span, name in sorted(spans):
        reaching = [(earlier, other) for earlier, other in reaching if earlier.high > span.low]
        for earlier, other in reaching:
            if (name in written or other in written) and _share(earlier.layout, span.layout):
                raise InvalidArgumentError(
                    f"{other!r} and {name!r} overlap in memory without being one tied "
                    "parameter, so updating one would change the other"
                )
        reaching.append((span, name))


class Footprint:
    """The address ranges of some arrays, for asking whether another array may lie in them."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        spans = sorted(span for span in map(_span, arrays) if span is not None)
        self._lows = [span.low for span in spans]
        self._reach = list(itertools.accumulate((span.high for span in spans), max))

    def may_contain(self, array: Array) -> bool:
        span = _span(array) if self._lows else None
        if span is None:
            return False
        before = bisect.bisect_left(self._lows, span.high)
        return before > 0 and self._reach[before - 1] > span.low


def _span(array: Array) -> _Span | None:
    layout = library_of(array).layout(array)
    if layout is None or 0 in layout.shape:
        return None
    low, high = layout.address, layout.address + layout.itemsize
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return _Span(low, high, layout)


def _share(first: Layout, second: Layout) -> bool:
    try:
        return bool(np.shares_memory(_phantom(first), _phantom(second), _MAX_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(layout: Layout) -> bool:
    # Two elements that coincide first differ along some axis: shift one of them to index 0 there.
    address, shape, strides, itemsize = layout
    for axis, size in enumerate(shape):
        if size > 1:
            first = Layout(address, shape[axis + 1 :], strides[axis + 1 :], itemsize)
            rest = Layout(
                address + strides[axis], (size - 1, *first.shape), strides[axis:], itemsize
            )
            if _share(first, rest):
                return True
    return False


def _phantom(layout: Layout) -> np.ndarray:
    """A NumPy array at these addresses. It must never be read."""
    interface = {
        "version": 3,
        "data": (layout.address, True),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": f"|S{layout.itemsize}",  # not V, on which NumPy 2.1.0 crashes
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))

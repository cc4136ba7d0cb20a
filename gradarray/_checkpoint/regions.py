"""Regions of an array, each a `range` for every axis, and arrays that are read by region."""

import abc
import bisect
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, dtype_name, library_of
from .._containers.state import StoredArray

Region: TypeAlias = tuple[range, ...]

_SPAN_ELEMENTS = 1 << 20


def whole(shape: Sequence[int]) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def as_index(region: Region) -> tuple[Any, ...]:
    return (*(slice(axis.start, axis.stop, axis.step) for axis in region), ...)


def within(outer: Region, inner: Region) -> Region:
    """The region of the whole that `whole[outer][inner]` is."""
    return tuple(a[b.start : b.stop : b.step] for a, b in zip(outer, inner, strict=True))


def clipped(region: Region, shape: Sequence[int]) -> Region:
    """The part of a region that lies in an array of this shape."""
    pairs = zip(region, shape, strict=True)
    return tuple(range(axis.start, min(axis.stop, size), axis.step) for axis, size in pairs)


def overlap(first: Region, second: Region) -> tuple[Region, Region] | None:
    """Where the elements that two regions share lie within each of them, if there are any."""
    if first == second and all(first):
        return whole(shape_of(first)), whole(shape_of(first))
    in_first, in_second = [], []
    for a, b in zip(first, second, strict=True):
        if not (a and b):
            return None
        low, high = bisect.bisect_left(a, b[0]), bisect.bisect_right(a, b[-1])
        period = b.step // math.gcd(a.step, b.step)
        start = next((i for i in range(low, high)[:period] if a[i] in b), None)
        if start is None:
            return None
        in_first.append(range(start, high, period))
        at, step = b.index(a[start]), a.step * period // b.step
        in_second.append(range(at, len(b), step)[: len(in_first[-1])])
    return tuple(in_first), tuple(in_second)


def span(region: Region, shape: Sequence[int]) -> range:
    """The positions in C order from the first element of a region to its last."""
    first = last = 0
    for axis, size in zip(region, shape, strict=True):
        first, last = first * size + axis[0], last * size + axis[-1]
    return range(first, last + 1)


def short_spans(
    out: np.ndarray, region: Region, shape: Sequence[int]
) -> Iterator[tuple[np.ndarray, Region]]:
    """Cut a region, and `out` with it, so that reading a part with its gaps takes little memory."""
    if len(span(region, shape)) <= _SPAN_ELEMENTS:
        yield out, region
        return
    axis = next(axis for axis, size in enumerate(out.shape) if size > 1)
    for half in (slice(out.shape[axis] // 2), slice(out.shape[axis] // 2, None)):
        part = (*region[:axis], region[axis][half], *region[axis + 1 :])
        yield from short_spans(out[(slice(None),) * axis + (half,)], part, shape)


def host_dtype(name: str) -> np.dtype:
    return np.dtype("uint16" if name == "bfloat16" else name)


class Source(StoredArray):
    """A `StoredArray` of which any region can be read."""

    @abc.abstractmethod
    def fill(self, out: np.ndarray, region: Region) -> None:
        """Write the values of a region that is not empty into `out`."""

    def at(self, region: Region) -> np.ndarray:
        out = np.empty(shape_of(region), host_dtype(self.dtype_name))
        if out.size:
            self.fill(out, region)
        return out

    def read(self, start: int, count: int) -> np.ndarray:
        if count == math.prod(self.shape):
            return self.at(whole(self.shape)).reshape(-1)
        # The smallest region that is one run in C order and holds these elements.
        region: Region = ()
        first, last = (np.unravel_index(at, self.shape) for at in (start, start + count - 1))
        for low, high, size in zip(first, last, self.shape, strict=True):
            is_inner = math.prod(shape_of(region)) > 1
            region += (range(size) if is_inner else range(low, high + 1),)
        return self.at(region).reshape(-1)[start - span(region, self.shape).start :][:count]


class InMemory(Source):
    """An array of any library."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype_name = array, tuple(array.shape), dtype_name(array)

    def fill(self, out: np.ndarray, region: Region) -> None:
        out[...] = self.at(region)

    def at(self, region: Region) -> np.ndarray:
        """Perhaps a view."""
        library = library_of(self._array)
        return library.to_host(library.detach(self._array)[as_index(region)])


def as_source(array: Array | Source) -> Source:
    return array if isinstance(array, Source) else InMemory(array)

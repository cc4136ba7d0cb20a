"""Which arrays share memory. Only addresses are compared, so this serves every device.

Addresses are unique across devices, since CUDA and the host share one address space.
"""

import bisect
import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping

from .._errors import InvalidArgumentError
from . import Array, Layout, dtype_name, library_of
from .overlaps import entangled_groups, overlapping_pairs, overlaps_itself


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
    layouts = layouts_of({**others, **written})
    for name, array in written.items():
        if library_of(array).is_scalar(array):
            raise InvalidArgumentError(
                f"{name!r} is read-only, being a NumPy scalar; pass np.array(value)"
            )
        if library_of(array).is_read_only(array):
            raise InvalidArgumentError(
                f"{name!r} is read-only, so it cannot be updated in place; pass a writable array"
            )
        if name in layouts and overlaps_itself(layouts[name]):
            raise InvalidArgumentError(
                f"{name!r} has elements that share memory (a broadcast or expanded view); "
                "pass a copy"
            )
    for group in entangled_groups(layouts):
        for first, second in overlapping_pairs(group, written):
            raise InvalidArgumentError(
                f"{first!r} and {second!r} overlap in memory without being one tied "
                "parameter, so updating one would change the other"
            )


def layouts_of(arrays: Mapping[str, Array]) -> dict[str, Layout]:
    """The layouts of those arrays that have elements, and whose library tells where."""
    return {name: layout for name, array in arrays.items() if (layout := _layout(array))}


class Footprint:
    """The address ranges of some arrays, for asking whether another array may lie in them."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        spans = sorted(map(Layout.bounds, filter(None, map(_layout, arrays))))
        self._lows = [low for low, _ in spans]
        self._reach = list(itertools.accumulate((high for _, high in spans), max))

    def may_contain(self, array: Array) -> bool:
        layout = _layout(array) if self._lows else None
        if layout is None:
            return False
        low, high = layout.bounds()
        before = bisect.bisect_left(self._lows, high)
        return before > 0 and self._reach[before - 1] > low


class _StepWatches(threading.local):
    def __init__(self) -> None:
        self.open: weakref.WeakSet[StepWatch] = weakref.WeakSet()


class StepWatch:
    """Whether this thread has stepped an array. NumPy counts no writes, as torch does."""

    by_thread = _StepWatches()

    def __init__(self, array: Array) -> None:
        self.array, self.is_stepped = array, False
        self.by_thread.open.add(self)

    @classmethod
    def note(cls, written: Callable[[], Mapping[str, Array]]) -> None:
        if cls.by_thread.open:
            footprint = Footprint(written().values())
            for watch in cls.by_thread.open:
                watch.is_stepped |= footprint.may_contain(watch.array)


def _layout(array: Array) -> Layout | None:
    layout = library_of(array).layout(array)
    return None if layout is None or 0 in layout.shape else layout

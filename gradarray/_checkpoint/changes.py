"""The rows of an array that differ from a base's: finding them, storing them, and reading them.

A row is the last axes of an array, as many as hold at most `_WIDEST_ROW` values, but never the
first axis. Rows are numbered in C order and listed in groups of `_GROUP`, so that one costs two
bytes and any part of the list can be found without reading the rest.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from .._arrays import ITEMSIZES
from .._containers.state import pieces
from .._errors import CheckpointError
from .container import Stream
from .regions import Region, Source, as_index, overlap, shape_of, short_spans, span, whole

_GROUP = _WIDEST_ROW = 1 << 16
TENSORS = ("starts", "offsets", "values")


def changes_of(array: Source, base: Source) -> dict[str, Stream] | None:
    """The tensors that turn `base` into `array`, or None if they would be no smaller than it.

    `base` may lack the last rows. Bits are compared, so NaN equals itself and -0.0 is not 0.0.
    """
    shape = array.shape
    if 0 in shape or not shape:
        return None
    axes = next(a for a in range(1, len(shape) + 1) if math.prod(shape[a:]) <= _WIDEST_ROW)
    counts = np.zeros(-(-math.prod(shape[:axes]) // _GROUP), np.int64)
    # One bit a row is kept, since a list of them could be as large as a narrow array.
    found: list[tuple[Region, np.ndarray]] = []
    for region in _regions(shape):
        differs = np.ones(shape_of(region[:axes]), bool)
        if shared := overlap(region, whole(base.shape)):
            common = as_index(shared[0][:axes])
            differs[common] = _differing(array.at(region)[common], base.at(shared[1]), axes)
        if differs.any():
            found.append((region, np.packbits(differs)))
            rows = span(region[:axes], shape[:axes]).start + np.flatnonzero(differs)
            counts += np.bincount(rows // _GROUP, minlength=len(counts))
    count, row_bytes = int(counts.sum()), math.prod(shape[axes:]) * ITEMSIZES[array.dtype_name]
    if count * (row_bytes + 2) >= math.prod(shape[:axes]) * row_bytes:
        return None

    def offsets() -> Iterator[np.ndarray]:
        for region, bits in found:
            rows = span(region[:axes], shape[:axes]).start + _marked(bits)
            yield (rows % _GROUP).astype(np.uint16)

    def values() -> Iterator[np.ndarray]:
        for region, bits in found:
            yield array.at(region)[np.unravel_index(_marked(bits), shape_of(region[:axes]))]

    starts = np.concatenate([[0], counts.cumsum()])
    streams = (
        Stream(starts.shape, "int64", lambda: iter([starts])),
        Stream((count,), "uint16", offsets),
        Stream((count, *shape[axes:]), array.dtype_name, values),
    )
    return dict(zip(TENSORS, streams, strict=True)) if count else {}


def _marked(bits: np.ndarray) -> np.ndarray:
    # NumPy searches booleans several times as fast as bytes.
    return np.flatnonzero(np.unpackbits(bits).view(bool))


def _regions(shape: tuple[int, ...]) -> Iterator[Region]:
    for (*index, _), _ in pieces(shape):
        cut = (range(i.start, i.stop) if isinstance(i, slice) else range(i, i + 1) for i in index)
        yield (*cut, *whole(shape[len(index) :]))


def _differing(new: np.ndarray, old: np.ndarray, axes: int) -> np.ndarray:
    bits, width = f"u{new.itemsize}", math.prod(new.shape[axes:])
    unequal = (new.view(bits) != old.view(bits)).reshape(-1, width)
    # `any` is slow on short rows, so rows are marked from their flags, eight at a time.
    words = unequal.view(f"u{math.gcd(width, 8)}")
    rows = np.zeros(len(words), bool)
    rows[np.flatnonzero(words.astype(bool, copy=False)) // words.shape[1]] = True
    return rows.reshape(new.shape[:axes])


class Changes(Source):
    """Fills only the rows that are listed, and leaves the rest of `out` as it is."""

    def __init__(self, shape: tuple[int, ...], tensors: Mapping[str, Source]) -> None:
        self._starts, self._offsets, self._values = (tensors[name] for name in TENSORS)
        self.shape, self.dtype_name = shape, self._values.dtype_name
        self._axes = axes = len(shape) + 1 - len(self._values.shape)
        if not (
            0 < axes <= len(shape)
            and self._values.shape == (*self._offsets.shape, *shape[axes:])
            and self._starts.shape == (-(-math.prod(shape[:axes]) // _GROUP) + 1,)
            and (self._starts.dtype_name, self._offsets.dtype_name) == ("int64", "uint16")
        ):
            raise CheckpointError("a list of changed rows does not match its array")

    def fill(self, out: np.ndarray, region: Region) -> None:
        axes = self._axes
        for target, part in short_spans(out, region, self.shape):
            first, rows = self._listed(span(part[:axes], self.shape[:axes]))
            if not len(rows):
                continue
            values = self._values.at((range(first, first + len(rows)), *part[axes:]))
            places, is_wanted = [], np.ones(len(rows), bool)
            for at, axis in zip(np.unravel_index(rows, self.shape[:axes]), part, strict=False):
                place, rest = np.divmod(at - axis.start, axis.step)
                is_wanted &= (rest == 0) & (place >= 0) & (place < len(axis))
                places.append(place)
            target[tuple(place[is_wanted] for place in places)] = values[is_wanted]

    def _listed(self, rows: range) -> tuple[int, np.ndarray]:
        """Which of these rows are listed, after the place in the list of the first of them."""
        groups = range(rows[0] // _GROUP, rows[-1] // _GROUP + 1)
        starts = self._starts.at((range(groups.start, groups.stop + 1),))
        listed = np.repeat(np.arange(groups.start, groups.stop) * _GROUP, np.diff(starts))
        listed += self._offsets.at((range(starts[0], starts[-1]),))
        low, high = np.searchsorted(listed, [rows.start, rows.stop])
        return int(starts[0] + low), listed[low:high]

"""Protecting the backward pass from plain arrays that their owner changes after they were used.

A small array is copied. A large one would cost too much, so a sample of it is compared later.
"""

import copy
import functools
import math
import weakref
import zlib
from typing import Any

import numpy as np

from .._arrays import ITEMSIZES, Array, Layout, Library, find_library, library_of
from .._arrays.memory import StepWatch
from .._errors import InvalidArgumentError
from .batching.core import on_value
from .traced import Traced, map_parts

COPIED_BYTES = 64 * 1024
_SAMPLED_ELEMENTS = 256
_TELLING_ELEMENTS = 16

# The live copies, by where their originals lie. A loop that uses one array shares one copy of it.
_copies: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()
_weakly_watched: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class Fingerprint:
    """Tells whether an array has been refilled since. A partial edit of a large one may be missed.

    Args:
        array: A plain array.
        label: What the error calls it.
        operand: Whether an operation reads all of it, so that another pass costs little more.
        shared: Whether writes by other processes are expected, as in lock-free training.
        weak: Whether to let the array be freed, which shows that no rule needed it.
    """

    __slots__ = ("_find", "_library", "_operand", "_steps", "_summary", "_version", "label")

    def __init__(
        self,
        array: Array,
        label: str,
        *,
        operand: bool = False,
        shared: bool = False,
        weak: bool = False,
    ) -> None:
        self._library = library = library_of(array)
        self._find = weakref.ref(array) if weak else lambda: array
        if weak:
            _weakly_watched[id(array)] = array
        self.label, self._operand, on_host = label, operand, library.on_host(array)
        # torch counts writes through tensors, but not through NumPy or by another process.
        self._version = library.version(array) if shared or not on_host else None
        self._steps = StepWatch(array) if shared and library.is_mapped(array) else None
        self._summary = self._summarised(array) if on_host or self._version is None else None

    def _summarised(self, array: Array) -> Any:
        library = self._library
        sample = array[... if is_small(array, library) else _grid(tuple(array.shape))]
        if not library.on_host(array):
            return library.digest(array if self._operand else sample)
        values = library.to_host(sample)
        checksum = zlib.crc32(values.tobytes())
        if self._operand:
            # A sample says little about a one-hot array and its like, so list their rare entries.
            common = np.sort(values, axis=None)[values.size // 2]
            if np.count_nonzero(values != common) < _TELLING_ELEMENTS:
                whole = library.to_host(array)
                rare = whole != common
                return (
                    checksum,
                    zlib.crc32(np.packbits(rare).data),
                    zlib.crc32(whole[rare].tobytes()),
                )
        return checksum

    def changed(self) -> Any:
        """A bool, or for an array on a device perhaps a 0-d array, which has not been read."""
        array, counted = self._find(), self._version is not None
        if self._steps is not None and not self._steps.is_stepped:
            return False
        if array is None or (counted and self._version == self._library.version(array)):
            return False
        return self._summary is None or self._summary != self._summarised(array)

    def error(self) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"{self.label} was changed after it was used, and the gradient may need its old "
            "values; change a copy of it, or make a new array each time"
        )


def sample_checksum(values: np.ndarray) -> int:
    """Of all the elements of a small array, and of a sample of a large one."""
    sample = values if values.nbytes <= COPIED_BYTES else values[_grid(values.shape)]
    return zlib.crc32(sample.tobytes())


def weakly_watched() -> list[Array]:
    """The backward pass holds these, so that releasing the rules cannot free them unchecked."""
    return list(_weakly_watched.values()) if _weakly_watched else []


def check_unchanged(fingerprints: list[Fingerprint]) -> None:
    # The flags of one device are combined there, so that it is waited for only once.
    flags = [fingerprint.changed() for fingerprint in fingerprints]
    combined: dict[Any, Any] = {}
    for flag in flags:
        place = type(flag), str(getattr(flag, "device", None))
        combined[place] = combined[place] | flag if place in combined else flag
    if any(combined.values()):
        raise next(f for f, flag in zip(fingerprints, flags, strict=True) if flag).error()


def protected(value: Any, fingerprints: list[Fingerprint]) -> Any:
    """What a rule may keep in place of a caller's value. A large array adds a fingerprint."""
    library = None if type(value) is Traced else find_library(value)
    if library is None or library.unchanging(value):
        return value
    if library.batches:
        return on_value(lambda values: protected(values, fingerprints), value)
    if library.records:
        # This costs nothing once it is compiled.
        return library.copy(value)
    name = library.dtype_name(value.dtype)
    if library.is_sparse(value) or not (name in ITEMSIZES or name.startswith("complex")):
        return value
    if not is_small(value, library):
        strides = library.strides(value) or ()
        if 0 in strides:
            # A broadcast array is only as large as the memory behind it.
            distinct = value[tuple(slice(None if stride else 1) for stride in strides)]
            if distinct.shape != value.shape:
                return library.xp.broadcast_to(protected(distinct, fingerprints), value.shape)
        label = f"a plain array of shape {tuple(value.shape)}"
        fingerprints.append(Fingerprint(value, label, operand=True))
        return value
    if not library.on_host(value):
        return library.copy(value)
    key = type(value), library.address(value), value.shape, value.dtype
    duplicate = _copies.get(key)
    if duplicate is None or not _same_bytes(duplicate, value):
        duplicate = _copies[key] = library.copy(value)
    return duplicate


def protected_sparse(matrix: Any, fingerprints: list[Fingerprint]) -> Any:
    """`protected`, for a SciPy sparse matrix."""
    if matrix.format in ("dok", "lil"):
        return matrix.tocsr()
    kept = copy.copy(matrix)
    vars(kept).update(map_parts(lambda part: protected(part, fingerprints), vars(matrix)))
    return kept


class Kept:
    """A tree that a user's own backward pass will be given."""

    def __init__(self, tree: Any, fingerprints: list[Fingerprint]) -> None:
        self._originals: dict[int, Array] = {}

        def protect(part: Any) -> Any:
            if (duplicate := protected(part, fingerprints)) is not part:
                self._originals[id(duplicate)] = part
            return duplicate

        self._tree = map_parts(protect, tree)

    def as_it_was(self) -> Any:
        """It holds the user's own arrays where they are known to be unchanged."""

        def restore(duplicate: Any) -> Any:
            original = self._originals.get(id(duplicate))
            if original is None:
                return duplicate
            library = library_of(duplicate)
            unchanged = library.on_host(duplicate) and _same_bytes(duplicate, original)
            return original if unchanged else library.copy(duplicate)

        return map_parts(restore, self._tree)


def _same_bytes(a: Array, b: Array) -> bool:
    library = library_of(a)
    return library.to_host(a).tobytes() == library.to_host(b).tobytes()


def is_small(array: Array, library: Library) -> bool:
    return math.prod(array.shape) * library.itemsize(array) <= COPIED_BYTES


def private_copy(array: Array, library: Library) -> Array:
    """A compact copy. Gaps stay, one element wide, since they decide whether `reshape` copies."""
    if library.batches:
        return on_value(lambda values: private_copy(values, library_of(values)), array)
    layout = None if library.is_dense(array) or not library.has_strides else library.layout(array)
    if layout is None or 0 in layout.shape or 0 in layout.strides:
        return library.copy(array)
    offset, strides, span = _compacted(layout)
    flat = library.zeros((span,), library.dtype_name(array.dtype), library.device(array))
    return library.assign(library.strided(flat, offset, layout.shape, strides), array)


def _compacted(layout: Layout) -> tuple[int, tuple[int, ...], int]:
    """The offset, strides and span, in elements, of that layout with gaps one element wide."""
    strides, offset, span, old_span = [0] * len(layout.shape), 0, 1, layout.itemsize
    for axis in sorted(range(len(strides)), key=lambda axis: abs(layout.strides[axis])):
        size, old = layout.shape[axis], layout.strides[axis]
        if size > 1:
            step = span + (abs(old) != old_span)
            strides[axis] = step if old > 0 else -step
            offset += 0 if old > 0 else (size - 1) * step
            span, old_span = step * size, abs(old) * size
    return offset, tuple(strides), span


@functools.lru_cache(1024)
def _grid(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """An index for a sample that is spread over every axis."""
    steps, wanted = [1] * len(shape), float(_SAMPLED_ELEMENTS)
    for done, axis in enumerate(sorted(range(len(shape)), key=shape.__getitem__)):
        count = min(shape[axis], wanted ** (1 / (len(shape) - done)))
        # An odd step does not keep landing on the same one of interleaved columns.
        steps[axis], wanted = int(shape[axis] / count) | 1, wanted / count
    return tuple(slice(None, None, step) for step in steps)

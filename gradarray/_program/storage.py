"""Following real memory: which arrays are views of each other, and what has been written where.

A function is recorded on real example arrays, so their addresses and strides say exactly what the
library does. Each block of their memory is a `Storage`, which knows the program's view of it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import NUMPY, Library, find_library
from .._ext import views
from .._ext.tape import Recorded
from .active import NotRecordable, StandInBase, Wrapper
from .builder import Builder, executor
from .operations import SIZES, Buffer, Shape, View, extent

_NUMBERS = {float: "float64", bool: "bool", int: "int64"}
_NOT_ARRAYS = frozenset({*_NUMBERS, str, tuple, list, slice, type(None), type(...), type})


class Geometry(NamedTuple):
    """Where an example lies. Strides count elements, and a number has the address 0."""

    address: int
    shape: Shape
    strides: Shape
    dtype: str


def is_example(value: Any) -> bool:
    """Whether this is an array, and not a traced one."""
    kind = type(value)
    if kind in _NOT_ARRAYS:
        return False
    return kind is np.ndarray or (
        not isinstance(value, Recorded | Wrapper) and find_library(value) is not None
    )


def library_of_example(example: Any) -> Library:
    return find_library(example) or NUMPY


def geometry_of(example: Any) -> Geometry:
    kind = type(example)
    if kind is np.ndarray or kind is np.memmap:
        address = views.address(example)
        rest = _numpy_layout(example.shape, example.strides, example.dtype, address % 16)
        return tuple.__new__(Geometry, (address, *rest))
    if kind in _NUMBERS:
        return Geometry(0, (), (), _NUMBERS[kind])
    library = library_of_example(example)
    if library is NUMPY and library.is_scalar(example):
        return Geometry(0, *_numpy_layout((), (), example.dtype, 0))
    if library.name == "torch" and not library.batches and _is_plain_tensor(example):
        dtype = library.dtype_name(example.dtype)
        return Geometry(example.data_ptr(), *_layout(tuple(example.shape), example.stride(), dtype))
    raise NotRecordable(f"it uses a {kind.__name__} that is not a plain array in CPU memory")


@functools.lru_cache(4096)
def _numpy_layout(
    shape: Shape, strides: Shape, dtype: Any, offset: int
) -> tuple[Shape, Shape, str]:
    size = dtype.itemsize or 1
    found = _layout(shape, [stride // size for stride in strides], NUMPY.dtype_name(dtype))
    is_even = all(stride % size == 0 or n < 2 for n, stride in zip(shape, strides, strict=True))
    if not (is_even and dtype.isnative and offset % dtype.alignment == 0):
        raise NotRecordable("it uses an array that is unaligned or byte-swapped")
    return found


def _layout(shape: Shape, strides: Sequence[int], dtype: str) -> tuple[Shape, Shape, str]:
    if dtype not in SIZES:
        raise NotRecordable(f"it uses an array of dtype {dtype}")
    # A product has one axis more than its factors.
    if len(shape) >= executor.MOST_AXES:
        raise NotRecordable(f"it uses an array of more than {executor.MOST_AXES - 1} axes")
    steps = [stride * (n > 1 and 0 not in shape) for n, stride in zip(shape, strides, strict=True)]
    return shape, tuple(steps), dtype


def _is_plain_tensor(tensor: Any) -> bool:
    if not tensor.is_cpu or tensor.is_sparse or tensor.is_conj() or tensor.is_neg():
        return False
    return views.can_view([tensor.real if tensor.is_complex() else tensor])


def view_like(geometry: Geometry) -> View:
    """The same layout in a new buffer."""
    low, span = extent(geometry.shape, geometry.strides)
    return View(Buffer(span, geometry.dtype), -low, geometry.shape, geometry.strides)


class Storage:
    """The memory of the array that first had it, which is called the root.

    `content` has the root's values, but may lie in any way, and may belong to other storages too.
    It is copied to the root's layout when a view needs that, or before the first write.
    """

    __slots__ = ("content", "key", "read_only", "root")

    def __init__(self, root: Geometry, content: View) -> None:
        self.root, self.content = root, content
        # Why it must not be written.
        self.read_only: str | None = None
        # While nothing depends on the root's shape, where the executor keeps that array whole: the
        # number of an input, or a negative one for the result of a callback.
        self.key: int | None = None

    def holds(self, address: int) -> bool:
        low, span = extent(self.root.shape, self.root.strides)
        size = SIZES[self.root.dtype]
        return (
            bool(self.root.address) and 0 <= address - self.root.address - low * size < span * size
        )

    def read(self, builder: Builder, geometry: Geometry) -> View:
        content = self.content
        if geometry == self.root:
            return content
        if content.strides != self.root.strides:
            start = (geometry.address - self.root.address) // SIZES[geometry.dtype]
            found = _in_terms_of(self.root[1:3], content.strides, start, geometry[1:3])
            if found is not None:
                return View(content.buffer, content.offset + found[0], geometry.shape, found[1])
        return self.laid_out(builder, geometry)

    def laid_out(self, builder: Builder, geometry: Geometry) -> View:
        """A view with the example's own strides."""
        if self.content.strides != self.root.strides:
            self._copy(builder)
        offset = (
            self.content.offset + (geometry.address - self.root.address) // SIZES[geometry.dtype]
        )
        return View(self.content.buffer, offset, geometry.shape, geometry.strides)

    def for_writing(self, builder: Builder, geometry: Geometry) -> View:
        if not self.content.buffer.is_mutable:
            self._copy(builder)
            self.content.buffer.is_mutable = True
        return self.laid_out(builder, geometry)

    def _copy(self, builder: Builder) -> None:
        content, self.content = self.content, view_like(self.root)
        builder.emit("copy", self.content, content)


@functools.lru_cache(4096)
def _in_terms_of(
    root: tuple[Shape, Shape], strides: Shape, start: int, view: tuple[Shape, Shape]
) -> tuple[int, Shape] | None:
    """A view's offset and strides if the root had these strides, unless it merges their axes."""
    if not any(strides):
        return 0, (0,) * len(view[0])
    axes = sorted(
        (axis for axis in zip(root[1], root[0], strides, strict=True) if axis[0]), reverse=True
    )
    if start < 0 or axes[-1][0] < 0:
        return None
    # The range of indices that the view takes along each axis of the root.
    ranges, offset, found = [], 0, []
    for step, _, stride in axes:
        index, start = divmod(start, step)
        ranges.append([index, index])
        offset += index * stride
    for size, stride in zip(*view, strict=True):
        axis = next((k for k, (step, _, _) in enumerate(axes) if stride % step == 0), None)
        if axis is None:
            return None
        ranges[axis][stride > 0] += stride // axes[axis][0] * (size - 1)
        found.append(stride // axes[axis][0] * axes[axis][2])
    fits = all(0 <= low <= high < axis[1] for (low, high), axis in zip(ranges, axes, strict=True))
    return (offset, tuple(found)) if fits and not start else None


def base_of(value: Any, operands: list[StandInBase]) -> Any:
    """The operand whose memory a result shares, if any."""
    if type(value) is np.ndarray:
        address = views.address(value) if value.base is not None else None
    else:
        address = library_of_example(value).address(value) if is_example(value) else None
    for operand in operands:
        if operand._example is value and operand._geometry.address:
            return operand
    if not address or 0 in value.shape:
        return None
    # Two inputs may be interleaved, as the columns of one table are.
    holders = [x for x in operands if x._storage.holds(address)]
    if len(holders) > 1:
        holders.sort(key=lambda x: x._geometry.address != address)
    return holders[0] if holders else None

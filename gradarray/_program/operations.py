"""The representation of a program: operations on strided views of flat buffers."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays import ITEMSIZES

Shape = tuple[int, ...]

SIZES = ITEMSIZES | {"complex64": 8, "complex128": 16}
# The result of one of these has stride 0 along the reduced axes. Each starts from this value.
IDENTITIES = {"sum": 0, "dot": 0, "prod": 1, "max": -math.inf, "min": math.inf}
SCATTERS = frozenset({"scatter", "scatter_add"})


class Buffer:
    """Flat memory: an input, a constant, a captured array, or what operations write."""

    __slots__ = ("dtype", "factors", "is_constant", "is_mutable", "memory", "size")

    def __init__(self, size: int, dtype: str) -> None:
        self.size, self.dtype = size, dtype
        # The array that holds a constant's or a captured array's values.
        self.memory: np.ndarray | None = None
        self.is_constant = False
        # Whether it may be written after it has been read.
        self.is_mutable = False
        # If it holds a product: its strides, and the factors, whose sum is then a dot product.
        self.factors: tuple[Shape, tuple[View, ...]] | None = None


class View(NamedTuple):
    """An array in a buffer. Offset and strides count elements; an axis of size 1 has stride 0."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def bounds(self) -> tuple[int, int]:
        """The lowest offset, and the one past the highest."""
        low, span = extent(self.shape, self.strides)
        return self.offset + low, self.offset + low + span

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        return View(
            self.buffer, self.offset, shape, (0,) * (len(shape) - len(self.shape)) + self.strides
        )

    def with_axes(self, axes: Iterable[int | None]) -> "View":
        """Its axes in another order. None adds an axis of size 1, and one left out is read at 0."""
        pairs = [(1, 0) if a is None else (self.shape[a], self.strides[a]) for a in axes]
        return View(
            self.buffer, self.offset, *map(tuple, zip(*pairs, strict=True) if pairs else ((), ()))
        )

    def sliced(self, axis: int, part: slice) -> "View":
        kept, shape, strides = range(self.shape[axis])[part], list(self.shape), list(self.strides)
        offset = self.offset + (kept.start * strides[axis] if kept else 0)
        shape[axis], strides[axis] = len(kept), strides[axis] * kept.step * (len(kept) > 1)
        return View(self.buffer, offset, tuple(shape), tuple(strides))

    def without_repeats(self) -> "View":
        """With size 1 along the axes that are broadcast."""
        pairs = zip(self.shape, self.strides, strict=True)
        return self._replace(
            shape=tuple(size if stride else min(size, 1) for size, stride in pairs)
        )


class Operation(NamedTuple):
    """Writes `results` from `operands`.

    The name is that of a loop in `_ext/loops.h`, and all views then have the shape of that loop.
    Otherwise it is "python", with a `PythonCall` as `detail`, or "call", with an `Executable`.
    """

    name: str
    results: tuple[View, ...]
    operands: tuple[View, ...]
    detail: Any = None


class Program(NamedTuple):
    """Operations in the order in which they run. Each output is all of a buffer of its own."""

    inputs: Sequence[Buffer]
    operations: Sequence[Operation]
    outputs: Sequence[View]


@functools.lru_cache(4096)
def extent(shape: Shape, strides: Shape) -> tuple[int, int]:
    """How far below its first element an array begins, and how many elements it spans."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(reach for reach in reaches if reach < 0), 1 + sum(map(abs, reaches))


@functools.lru_cache(4096)
def dense_strides(shape: Shape, like: Shape | None = None) -> Shape:
    """Strides without gaps, with the axes in the order of `like`, or else in C order."""
    axes = range(len(shape))
    order = axes if like is None else sorted(axes, key=lambda axis: -abs(like[axis]))
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step if shape[axis] > 1 else 0
        step *= shape[axis]
    return tuple(strides)


def new_view(shape: Shape, dtype: str, like: Shape | None = None) -> View:
    return View(Buffer(math.prod(shape), dtype), 0, shape, dense_strides(shape, like))


def host_dtype(dtype: str) -> np.dtype[Any]:
    """The dtype in which `Library.to_host` gives such values."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


def without_dead_code(program: Program) -> Program:
    """Only the guards, and the operations that they or the outputs depend on."""
    needed, kept = {view.buffer for view in program.outputs}, []
    for operation in reversed(program.operations):
        may_fail = operation.name in ("guard", "position", "python", "call")
        if may_fail or operation.results[0].buffer in needed:
            kept.append(operation)
            needed.update(view.buffer for view in operation.operands)
    return program._replace(operations=kept[::-1])

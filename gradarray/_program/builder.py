"""Writing a program in the executor's operations, and simplifying it on the way."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import HALVES
from .._ext import load_kernels
from .operations import SIZES, Buffer, Operation, Shape, View, dense_strides, host_dtype, new_view

executor = load_kernels("executor")
KERNELS: dict[tuple[str, str], tuple[int, int]] = executor.kernels()
_MOVES = frozenset({"copy", "where", "gather", "scatter"})


class Unsupported(Exception):
    """The executor has no form of this call, so the library will be called instead."""


@functools.cache
def kernel_for(name: str, dtype: str) -> tuple[int, int] | None:
    """The loop and the single-element form of an operation on operands of this dtype."""
    dtype = f"int{8 * SIZES[dtype]}" if name in _MOVES else dtype
    return KERNELS.get(tuple("boolean" if word == "bool" else word for word in (name, dtype)))  # type: ignore[arg-type]


broadcast_shapes = functools.lru_cache(4096)(np.broadcast_shapes)


@functools.lru_cache(4096)
def _map_layout(*layouts: tuple[Shape, Shape]) -> tuple[Shape, Shape, Shape, list[Shape]]:
    """The shape of a result, that of its distinct values, its strides, and the operands'."""
    operands = [View(Buffer(0, ""), 0, *layout) for layout in layouts]
    shape = broadcast_shapes(*[view.shape for view in operands])
    operands = [view.broadcast_to(shape).without_repeats() for view in operands]
    distinct = broadcast_shapes(*[view.shape for view in operands])
    like = next((view.strides for view in operands if view.shape == distinct), None)
    strides = dense_strides(distinct, like)
    # A short innermost axis, as of points' coordinates, changes places with a long one.
    inner = sorted((a for a, stride in enumerate(strides) if stride), key=strides.__getitem__)
    if len(inner) > 2 and distinct[inner[0]] < 8 and distinct[inner[1]] >= 64:
        order = list(strides)
        order[inner[0]], order[inner[1]] = order[inner[1]], order[inner[0]]
        strides = dense_strides(distinct, tuple(order))
    return shape, distinct, strides, [view.strides for view in operands]


class Builder:
    """Each method returns a view with the result's values, which need not be new or dense."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self._numbers: dict[tuple[str, bytes], View] = {}
        self._computed: dict[Any, View] = {}

    def constant(self, values: Any, dtype: str) -> View:
        """A number, or a copy of an array in the dtype that `host_dtype` gives."""
        memory = np.array(values, host_dtype(dtype), order="C")
        key = dtype, memory.tobytes() if not memory.ndim else b""
        if not memory.ndim and key in self._numbers:
            return self._numbers[key]
        view = new_view(memory.shape, dtype)
        view.buffer.memory, view.buffer.is_constant = memory, True
        if not memory.ndim:
            self._numbers[key] = view
        return view

    def emit(self, name: str, result: View | None, *operands: View) -> None:
        """One loop over the shape of the result, to which the operands are broadcast."""
        dtype = operands[name == "where"].dtype
        if name != "copy" and kernel_for(name, dtype) is None:
            raise Unsupported
        shape = (result or operands[0]).shape
        if 0 not in shape:
            broadcast = tuple([x if x.shape == shape else x.broadcast_to(shape) for x in operands])
            self.operations.append(Operation(name, (result,) if result else (), broadcast))

    def map(self, name: str, dtype: str, *operands: View) -> View:
        """An element-wise operation, computed once along the axes where all operands repeat."""
        if name == "multiply" and number_in(operands[0]) == 1:
            operands = operands[::-1]
        shape, distinct, strides, each = _map_layout(*[view[2:] for view in operands])
        if name in ("multiply", "divide") and number_in(operands[1]) == 1:
            return operands[0].broadcast_to(shape)
        operands = tuple(
            [View(x[0], x[1], distinct, steps) for x, steps in zip(operands, each, strict=False)]
        )
        key = name, dtype, operands
        result = self._computed.get(key)
        if result is None:
            result = View(Buffer(math.prod(distinct), dtype), 0, distinct, strides)
            if len(distinct) > 2:
                operands = tuple(self._turned_for(result, view) for view in operands)
            self.emit(name, result, *operands)
            if not any(view.buffer.is_mutable for view in key[2]):
                self._computed[key] = result
                if name == "multiply":
                    result.buffer.factors = strides, operands
        return result if shape == distinct else View(result.buffer, 0, shape, strides)

    def _turned_for(self, result: View, x: View) -> View:
        """An operand that is read many times is first laid out as the result is."""
        small, inner = x.without_repeats(), result.strides.index(1) if 1 in result.strides else 0
        if x.strides[inner] in (0, 1) or x.shape[inner] < 64 or 16 * small.size > result.size:
            return x
        return self.copy(small, result.strides).broadcast_to(x.shape)

    def cast(self, x: View | float, dtype: str) -> View:
        if not isinstance(x, View):
            if dtype in HALVES:
                return self.cast(self.constant(x, "float32"), dtype)
            try:
                return self.constant(x, dtype)
            except (OverflowError, TypeError, ValueError):
                raise Unsupported from None
        if x.dtype == dtype:
            return x
        if dtype == "bool" and kernel_for("not_equal", x.dtype):
            return self.map("not_equal", dtype, x, self.constant(0, x.dtype))
        if kernel_for(dtype, x.dtype) is None:
            # Narrow numbers are converted through the wide one of their kind.
            is_float = x.dtype in HALVES or (dtype in HALVES and x.dtype in ("float64", "int64"))
            between = "float32" if is_float else "int64"
            if between in (x.dtype, dtype) or x.dtype.startswith("complex"):
                raise Unsupported
            return self.cast(self.map(between, between, x), dtype)
        return self.map(dtype, dtype, x)

    def copy(self, x: View, like: Shape | None = None) -> View:
        """In a new buffer, in the axis order of the strides `like`."""
        result = new_view(x.shape, x.dtype, like)
        self.emit("copy", result, x)
        return result

    def settled(self, x: View) -> View:
        """The values as they are now, whatever is written later."""
        if not x.buffer.is_mutable:
            return x
        return self.copy(x.without_repeats(), x.strides).broadcast_to(x.shape)

    def reduce(self, name: str, axes: Sequence[int], *operands: View) -> View:
        """Operands of one shape and dtype, combined over some axes, which are kept."""
        first = operands[0]
        if name == "sum" and first.buffer.factors and kernel_for("dot", first.dtype):
            strides, factors = first.buffer.factors
            if (first.shape, first.strides) == (factors[0].shape, strides):
                name, operands = "dot", factors
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(first.shape))
        if 0 in first.shape:
            raise Unsupported
        if shape == first.shape:
            return self.map("multiply", first.dtype, *operands) if name == "dot" else first
        key = name, shape, operands
        result = self._computed.get(key)
        if result is None:
            result = new_view(shape, first.dtype, first.strides if all(first.strides) else None)
            self.emit(name, result.broadcast_to(first.shape), *operands)
            if not any(view.buffer.is_mutable for view in operands):
                self._computed[key] = result
        return result

    def concat(self, parts: Sequence[View], axis: int) -> View:
        shape, start = list(parts[0].shape), 0
        shape[axis] = sum(part.shape[axis] for part in parts)
        result = new_view(tuple(shape), parts[0].dtype)
        for part in parts:
            self.emit("copy", result.sliced(axis, slice(start, start + part.shape[axis])), part)
            start += part.shape[axis]
        return result

    def reshape(self, x: View, shape: Shape) -> View:
        """The elements in C order."""
        long, wanted = ([a for a, size in enumerate(s) if size != 1] for s in (x.shape, shape))
        if [x.shape[axis] for axis in long] == [shape[axis] for axis in wanted]:
            return x.with_axes(
                dict(zip(wanted, long, strict=True)).get(a) for a in range(len(shape))
            )
        dense = new_view(x.shape, x.dtype)
        source = x if x.strides == dense.strides else self.copy(x)
        return source._replace(shape=shape, strides=new_view(shape, x.dtype).strides)

    def guard(self, condition: View) -> None:
        key = "guard", (condition := condition.without_repeats())
        if key not in self._computed or condition.buffer.is_mutable:
            self._computed[key] = condition
            self.emit("guard", None, condition)

    def guard_values(self, x: View, values: Any) -> None:
        """Hold only for these values, NaNs and the signs of zeros included."""
        is_float = "float" in x.dtype
        dtype = "float64" if is_float else "int64"
        x, y = (self.cast(view, dtype) for view in (x, self.constant(values, x.dtype)))
        same = self.map("equal", "bool", x, y)
        if is_float and not np.all(values):
            inverses = (self.map("divide", dtype, self.constant(1, dtype), v) for v in (x, y))
            same = self.map("logical_and", "bool", same, self.map("equal", "bool", *inverses))
        if is_float and np.isnan(values).any():
            nans = (self.map("not_equal", "bool", v, v) for v in (x, y))
            same = self.map("logical_or", "bool", same, self.map("logical_and", "bool", *nans))
        self.guard(same)

    def forget_after(self, count: int) -> None:
        """Drop the operations of a call that turned out to be unsupported."""
        if len(self.operations) > count:
            del self.operations[count:]
            self.forget_results()

    def forget_results(self) -> None:
        self._computed.clear()


def number_in(view: View) -> Any:
    """The value of a constant that is the same everywhere; None for any other view."""
    buffer: Buffer = view.buffer
    if buffer.is_constant and buffer.size == 1 and buffer.dtype != "bfloat16":
        return buffer.memory.item()  # type: ignore[union-attr]
    return None

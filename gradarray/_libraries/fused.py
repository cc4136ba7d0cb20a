"""What differentiation needs beyond the standard, in the fewest passes that a library allows."""

import functools
import itertools
import mmap
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._ext import load_kernels
from .base import ITEMSIZES, Array, Layout, Library
from .normal import normal_cdf
from .numpy_like import CuPyLibrary, JaxLibrary, NumPyLibrary

if TYPE_CHECKING:
    from .._ext.kernels import relu
else:
    relu = load_kernels("relu")


class Fused:
    """In Array API terms alone. Floating arguments are float32 or float64."""

    # Whose names the library's array methods follow.
    dialect = "numpy"
    # Whether its operators give way to an operand of a type that they do not know.
    defers = False
    # Whether `strided` works.
    has_strides = False
    # torch's `is_grad_enabled`.
    grad_enabled: Callable[[], bool] | None = None

    def __init__(self, library: Library) -> None:
        self.library, self.xp = library, library.xp

    def function(self, name: str) -> Callable[..., Any]:
        """The standard's function of this dotted name, in a form that never waits for a device."""
        return operator.attrgetter(name)(self.xp)

    def itemsize(self, x: Array) -> int:
        return ITEMSIZES.get(self.library.dtype_name(x.dtype), 16)

    def strides(self, x: Array) -> tuple[int, ...] | None:
        """In any one unit. None if the library does not tell."""
        layout = self.library.layout(x)
        return None if layout is None else layout.strides

    def is_dense(self, x: Array) -> bool:
        """A quick test, which may miss some, that the elements lie without gaps."""
        return False

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        """A view of a 1-D array. The offset and strides count its elements."""
        raise NotImplementedError

    def virtual_layout(self, x: Array) -> Layout | None:
        """The layout of an array that has views but no addresses."""
        return None

    def shares_memory(self, result: Array, x: Array) -> bool:
        """Whether an operation on `x` gave a view of it rather than a copy."""
        ours, theirs = self.library.layout(result), self.library.layout(x)
        if ours is None or theirs is None or 0 in ours.shape:
            return False
        steps = [(size - 1) * stride for size, stride in zip(*theirs[1:3], strict=True)]
        low, high = sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
        return low <= ours.address - theirs.address <= high

    def version(self, x: Array) -> int | None:
        """The library's count of writes to the array, if it keeps one."""
        return None

    def is_mapped(self, x: Array) -> bool:
        """Whether the array lies in memory that another process may write unnoticed."""
        return False

    def checksum(self, x: Array) -> float:
        """A number that is not finite if any element is not. It may overflow too."""
        return float(self.xp.sum(x))

    def masked(self, x: Array, mask: Array) -> Array:
        """`x` where the mask is true and exactly 0 elsewhere, even for an infinity or a NaN."""
        return self.xp.where(mask, x, 0.0)

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        return self.xp.sum(x, axis=axes, keepdims=keepdims)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        """The maximum, with its axes kept, brought within the finite range."""
        xp, largest = self.xp, float(self.xp.finfo(x.dtype).max)
        return xp.minimum(xp.maximum(xp.max(x, axis=axes, keepdims=True), -largest), largest)

    def exp_of_temporary(self, x: Array) -> Array:
        """The exponential, written over `x` if that is possible."""
        return self.xp.exp(x)

    def relu(self, x: Array) -> Array:
        return self.xp.maximum(x, 0.0)

    def where_nonzero(self, x: Array, y: Array) -> Array:
        return self.masked(x, y != 0)

    def sigmoid(self, x: Array) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            return 1 / (1 + self.exp_of_temporary(-x))

    def softplus(self, x: Array) -> Array:
        return self.xp.log1p(self.exp_of_temporary(-abs(x))) + self.relu(x)

    def normal_cdf(self, x: Array) -> Array:
        return normal_cdf(self.xp, x)

    def is_column_major(self, matrix: Array) -> bool:
        return False

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        """Add at one integer array for each axis, all shaped like `values`. Repeats add up."""
        for place in itertools.product(*map(range, values.shape)):
            target[tuple(int(axis[place]) for axis in coordinates)] += values[place]
        return target

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        """Add at an index that names no element twice."""
        if isinstance(index, tuple):
            # The standard has no assignment through a new axis.
            index = tuple(item for item in index if item is not None)
        current = target[index]
        target[index] = current + self.xp.reshape(values, current.shape)
        return target


class _InPlaceFused(Fused):
    defers = True

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        target[index] += values
        return target


def _sign_with(sign: Callable[[Array], Array], xp: Any) -> Callable[[Array], Array]:
    # array-api-compat puts the NaNs back through a mask, which waits for the device.
    return lambda x: xp.where(x != x, x, sign(x))


class _NumPyLikeFused(_InPlaceFused):
    has_strides = True

    def itemsize(self, x: Array) -> int:
        return int(x.itemsize)

    def strides(self, x: Array) -> tuple[int, ...] | None:
        return tuple(x.strides)

    def is_dense(self, x: Array) -> bool:
        return bool(x.flags.c_contiguous or x.flags.f_contiguous)

    def exp_of_temporary(self, x: Array) -> Array:
        return self.xp.exp(x, out=x) if x.ndim else self.xp.exp(x)

    def is_column_major(self, matrix: Array) -> bool:
        return bool(matrix.strides[-2] < matrix.strides[-1])

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        self.xp.add.at(target, coordinates, values)
        return target


class _CuPyFused(_NumPyLikeFused):
    def function(self, name: str) -> Callable[..., Any]:
        if name == "sign":
            return _sign_with(sys.modules["cupy"].sign, self.xp)
        return super().function(name)

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        step = flat.strides[0]
        start = flat.data + offset * step
        return type(flat)(shape, flat.dtype, start, tuple(step * stride for stride in strides))

    def shares_memory(self, result: Array, x: Array) -> bool:
        return result.data.mem is x.data.mem


class _NumPyFused(_NumPyLikeFused):
    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        flat, step = np.ascontiguousarray(flat), flat.itemsize
        # Unlike the array itself, its bytes can be a buffer whatever the dtype.
        memory = flat.view(np.uint8)
        return np.ndarray(shape, flat.dtype, memory, offset * step, [step * s for s in strides])

    def shares_memory(self, result: Array, x: Array) -> bool:
        return type(result) is np.ndarray and np.may_share_memory(result, x)

    def is_mapped(self, x: Array) -> bool:
        while isinstance(x, np.ndarray):
            x = x.base
        return isinstance(x, mmap.mmap | memoryview)

    def checksum(self, x: Array) -> float:
        # BLAS takes a quarter of the time that a sum does.
        flat = x.ravel("K")
        return float(flat.dot(flat))

    def relu(self, x: Array) -> Array:
        compiled = relu.rectified(x)
        return super().relu(x) if compiled is None else compiled

    def where_nonzero(self, x: Array, y: Array) -> Array:
        compiled = relu.where_nonzero(x, y)
        return super().where_nonzero(x, y) if compiled is None else compiled

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        return self.xp.add.reduce(x, axes, keepdims=keepdims)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        largest = np.finfo(x.dtype).max
        return np.minimum(np.maximum.reduce(x, axes, keepdims=True, initial=-largest), largest)

    def masked(self, x: Array, mask: Array) -> Array:
        # np.where branches on each element. Multiplying the bits does not, and is as exact.
        bits = np.int32 if x.itemsize == 4 else np.int64
        return (x.view(bits) * mask).view(x.dtype)


class _JaxFused(Fused):
    defers = True

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        return target.at[coordinates].add(values)

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        return self.add_at(target, index, values)


class _TorchFused(_InPlaceFused):
    dialect = "torch"
    has_strides = True

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        self.grad_enabled = self.xp.is_grad_enabled

    def function(self, name: str) -> Callable[..., Any]:
        if name == "sign":
            return _sign_with(sys.modules["torch"].sign, self.xp)
        function = super().function(name)
        if name not in (
            "atan2",
            "copysign",
            "hypot",
            "logaddexp",
            "maximum",
            "minimum",
            "nextafter",
        ):
            return function
        # These take only tensors, and array-api-compat would upload a number and wait for that.
        return lambda x, y: function(self._beside(x, y), self._beside(y, x))

    def _beside(self, value: Any, other: Any) -> Array:
        if type(value) not in (int, float, bool):
            return value
        return other.new_full((), value, dtype=other.dtype if other.is_floating_point() else None)

    def itemsize(self, x: Array) -> int:
        return int(x.element_size())

    def strides(self, x: Array) -> tuple[int, ...] | None:
        return tuple(x.stride())

    def is_dense(self, x: Array) -> bool:
        return bool(x.is_contiguous())

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        step = flat.stride(0)
        start = flat.storage_offset() + offset * step
        return flat.as_strided(shape, [step * stride for stride in strides], start)

    def virtual_layout(self, x: Array) -> Layout | None:
        return Layout(x.storage_offset(), tuple(x.shape), tuple(x.stride()), 1)

    def shares_memory(self, result: Array, x: Array) -> bool:
        return result.untyped_storage() is x.untyped_storage()

    def version(self, x: Array) -> int | None:
        return None if x.is_inference() else int(x._version)

    def masked(self, x: Array, mask: Array) -> Array:
        return x.where(mask, 0.0)

    def shift(self, x: Array, axes: tuple[int, ...]) -> Array:
        # No result depends on the shift, so torch's autograd need not see it.
        return (x.amax(axes, keepdim=True) if axes else x).detach().nan_to_num()

    def exp_of_temporary(self, x: Array) -> Array:
        return x.exp_()

    def relu(self, x: Array) -> Array:
        return x.relu()

    def sigmoid(self, x: Array) -> Array:
        return x.sigmoid()

    def softplus(self, x: Array) -> Array:
        # The default threshold, past which the result is x, is too low for float64.
        return self.xp.nn.functional.softplus(x, threshold=40)

    def normal_cdf(self, x: Array) -> Array:
        return (x * -(0.5**0.5)).erfc() * 0.5

    def is_column_major(self, matrix: Array) -> bool:
        return bool(matrix.stride(-2) < matrix.stride(-1))

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        return target.index_put_(coordinates, values, accumulate=True)


_BY_CLASS = {NumPyLibrary: _NumPyFused, CuPyLibrary: _CuPyFused, JaxLibrary: _JaxFused}


@functools.cache
def fused_for(library: Library) -> Fused:
    kind = _TorchFused if library.name == "torch" else _BY_CLASS.get(type(library), Fused)
    return kind(library)

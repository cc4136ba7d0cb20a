"""What differentiation needs beyond the standard, in the fewest passes that a library allows."""

import functools
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from .._ext import load_kernels
from .base import Array, Library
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

    def __init__(self, library: Library) -> None:
        self.library, self.xp = library, library.xp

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


class _CuPyFused(_InPlaceFused):
    def exp_of_temporary(self, x: Array) -> Array:
        return self.xp.exp(x, out=x) if x.ndim else self.xp.exp(x)

    def is_column_major(self, matrix: Array) -> bool:
        return bool(matrix.strides[-2] < matrix.strides[-1])

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        self.xp.add.at(target, coordinates, values)
        return target


class _NumPyFused(_CuPyFused):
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

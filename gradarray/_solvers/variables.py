"""Between a vector of variables and the caller's tree, in operations that can be traced."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from .._arrays import Array, library_of, work_dtype
from .._autodiff import ops
from .._autodiff.traced import Traced, plain
from .._containers.tree import Tree, map_leaves
from .packing import Packing


class Leaf(NamedTuple):
    """A complex leaf is a pair of reals along the last axis of `shape`."""

    name: str
    start: int
    stop: int
    shape: tuple[int, ...]
    dtype: str
    is_complex: bool


class Variables(NamedTuple):
    """The layout of a `Packing` without its arrays, so that it can select a recording."""

    leaves: tuple[Leaf, ...]
    size: int
    dtype: str
    precision: float

    @classmethod
    def of(cls, packing: Packing) -> Self:
        paired, shapes, dtypes = getattr(packing, "paired", ()), packing.shapes, packing.dtypes
        leaves = [
            Leaf(name, place.start, place.stop, shapes[name], dtypes[name], name in paired)
            for name, place in packing._places.items()
        ]
        return cls(tuple(leaves), packing.size, packing.dtype, packing.precision)

    def tree(self, vector: Array, template: Tree, frozen: Mapping[str, Array | None]) -> Tree:
        """The variables lie along the vector's last axis. Each leaf gets its other axes too."""
        parts = dict(frozen)
        for name, start, stop, shape, dtype, is_complex in self.leaves:
            part = vector[..., start:stop] if shape else vector[..., start]
            if len(shape) > 1:
                part = ops.reshape(part, (*vector.shape[:-1], *shape))
            if dtype != self.dtype:
                part = ops.astype(part, library_of(plain(part)).dtype(dtype))
            parts[name] = _joined(part, dtype) if is_complex else part
        return map_leaves(lambda name, _: parts[name], template)


def _joined(pairs: Array, dtype: str) -> Array:
    wide = library_of(plain(pairs)).dtype(work_dtype(dtype, "complex64"))
    real, imag = (ops.astype(pairs[..., k], wide) for k in (0, 1))
    if type(pairs) is Traced:
        return real + imag * 1j
    # A standard error may be infinite, and inf * 1j has a real part of NaN.
    is_infinite = ops.real(imag) == math.inf
    return real + ops.where(is_infinite, complex(0, math.inf), imag * 1j)

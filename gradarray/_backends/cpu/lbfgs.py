"""The vector operations of L-BFGS on NumPy arrays and torch CPU tensors, compiled and in place."""

from typing import TYPE_CHECKING

from ..._arrays import Array
from ..._ext import load_kernels
from ..portable.lbfgs import PortableVectors

if TYPE_CHECKING:
    from ..._ext.kernels import lbfgs_history, lbfgs_steps
else:
    lbfgs_history, lbfgs_steps = map(load_kernels, ("lbfgs_history", "lbfgs_steps"))


class CpuVectors(PortableVectors):
    direction = staticmethod(lbfgs_history.direction)
    root_sum_of_squares = staticmethod(lbfgs_history.root_sum_of_squares)
    move = staticmethod(lbfgs_steps.move)
    difference = staticmethod(lbfgs_steps.difference)
    slope = staticmethod(lbfgs_steps.slope)
    advance = staticmethod(lbfgs_steps.advance)
    find_free = staticmethod(lbfgs_steps.find_free)
    confine = staticmethod(lbfgs_steps.confine)

    def readable(self, vector: Array) -> Array:
        return vector if lbfgs_steps.can_read(vector) else self.library.copy(vector)

    def copy(self, vector: Array, out: Array | None) -> Array:
        return self.library.copy(vector) if out is None else self.library.assign(out, vector)

    def dot(self, first: Array, second: Array) -> float:
        # Not BLAS, whose threads would go on spinning on the cores that the kernels need.
        return lbfgs_steps.slope(first, first, 0.0, None, second)

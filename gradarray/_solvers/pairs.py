"""Complex variables as pairs of reals, along a new last axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import INEXACT, Array, dtype_name, find_library, library_of, work_dtype
from .._autodiff import ops
from .._autodiff.traced import is_complex
from .._containers.gradients import leaves_of
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves, named_leaves, settle
from .._errors import InvalidArgumentError
from .packing import Packing, is_number


class PairPacking(Packing):
    """The leaves in `paired` are pairs in `params`, and complex in what the caller sees."""

    def __init__(self, params: Parameters, paired: set[str]) -> None:
        super().__init__(params)
        self.paired = paired

    def point_tree(self, vector: Array) -> Tree:
        return map_leaves(self._joined, super().point_tree(vector))

    def gradient_tree(self, vector: Array) -> Tree:
        return map_leaves(self._joined, super().gradient_tree(vector))

    def gradient(self, grads: Tree) -> Array:
        leaves = leaves_of(np.array(grads) if self._is_bare and _is_numbers(grads) else grads)
        return super().gradient(
            {n: as_pairs(g, self.params[n]) if n in self.paired else g for n, g in leaves.items()}
        )

    def _joined(self, name: str, leaf: Array) -> Array:
        if name not in self.paired:
            return leaf
        with np.errstate(all="ignore"):
            joined = leaf[..., 0] + leaf[..., 1] * 1j
        return library_of(joined).detach(joined)

    def check_bounds(self, bounds: Any, lower: Tree, upper: Tree) -> None:
        def is_for_reals(side: Tree) -> bool:
            is_tree = not (is_number(side) or find_library(side) or _is_numbers(side))
            return is_tree and named_leaves(side).keys() <= self.params.keys() - self.paired

        if bounds is not None or not (is_for_reals(lower) and is_for_reals(upper)):
            raise InvalidArgumentError(
                "a complex variable has no bounds; give lower and upper as trees that name only "
                "real leaves, or make the real and imaginary parts variables of their own"
            )


def packing_for(x0: Parameters | Tree, start: Callable[[Tree], Parameters]) -> Packing:
    """`start` makes parameters of a tree of real values."""
    if isinstance(x0, Parameters):
        return Packing(start(x0))
    if type(x0) is np.ndarray and x0.dtype.kind == "f":
        return Packing(start(x0))
    tree = settle(x0)
    leaves = named_leaves(tree)
    if not any(map(is_complex, leaves.values())):
        return Packing(start(tree))
    if _is_numbers(tree):
        return packing_for(np.array(tree, complex), start)
    # Bare numbers join the arrays beside them.
    arrays = (x for x in leaves.values() if find_library(x) and dtype_name(x) in INEXACT)
    like, paired = next(arrays, np.zeros(())), {n for n, x in leaves.items() if is_complex(x)}
    reals = map_leaves(lambda name, x: as_pairs(x, like) if name in paired else x, tree)
    return PairPacking(start(reals), paired)


def as_pairs(z: Any, like: Array) -> Array:
    """A number goes to the library, device and precision of `like`."""
    library = find_library(z)
    if library is None:
        library = library_of(like)
        z = library.asarray(z, work_dtype(dtype_name(like), "complex64"), library.device(like))
    values = library.astype(z, work_dtype(dtype_name(z), "complex64"))
    pairs = ops.stack([ops.real(values), ops.imag(values)], axis=-1)
    return type(z)(pairs, requires_grad=False) if library.is_marked_frozen(z) else pairs


def _is_numbers(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(
        is_number(x) or isinstance(x, complex | np.complexfloating) for x in values
    )

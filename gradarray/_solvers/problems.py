"""A solver's arguments, checked: one problem, or with `in_axes` a batch of them."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array, find_library, library_of, scalars
from .._autodiff.pandas_operands import as_numpy, is_pandas
from .._autodiff.traced import map_parts
from .._autodiff.vmap import vmap
from .._backends.portable.lbfgs import Box
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves
from .._errors import InvalidArgumentError
from .bounds import box_for, clipped
from .packing import Packing, start_of
from .pairs import PairPacking, packing_for
from .variables import Variables

# For the frozen leaves and then each of `args`: 0 if it has a batch axis. None without a batch.
Axes = tuple[int | None, ...] | None


class Problems:
    """Arrays of the solver have the problems along their last axis, and `data` along the first.

    Attributes:
        size: The number of problems, or None for one without a batch axis.
        data: The frozen leaves of the start by name, and then `args`.
        template: The structure of the start, without its arrays.
        box: The bounds, which all problems share, shaped to broadcast against `starts`.
        starts: The variables, within the bounds.
    """

    def __init__(self, x0: Any, args: Any, in_axes: Any, bounds: Any, lower: Any, upper: Any):
        args = args if isinstance(args, tuple) else (args,)
        self.size: int | None = None
        self.axes: Axes = None
        every = None
        if in_axes is not None:
            (x0, *args), axes, self.size = _batch_axes_first((x0, *args), in_axes)
            if axes[0] is not None:
                every, x0 = packing_for(x0, start_of), _map_start(lambda x: x[0, ...], x0)
        self.packing = packing = packing_for(x0, start_of)
        if isinstance(packing, PairPacking):
            packing.check_bounds(bounds, lower, upper)
        self.library, self.variables = packing.library, Variables.of(packing)
        self.template = map_leaves(lambda *_: 0, packing.params.tree)
        params, xp = (every or packing).params, self.library.xp
        frozen = {name: x for name, x in params._arrays.items() if name not in params._trainable}
        self.data = frozen, *args
        self.box = box_for(packing, bounds, lower, upper)
        self.starts = packing.pack(packing.params._trainable)
        if self.size is not None:
            self.axes = axes[0] if frozen else None, *axes[1:]
            self.box = self.box and Box(*(side[:, None] for side in self.box))
            self.starts = (
                xp.broadcast_to(self.starts[:, None], (packing.size, self.size))
                if every is None or not packing.size
                else _columns(every, self.size)
            )
        self.starts = clipped(self.starts, self.box)

    def one(self, row: int) -> "Problems":
        """One problem of the batch by itself."""
        if self.size is None:
            return self
        one = copy.copy(self)
        one.size = one.axes = None
        one.data, one.starts = self.data_at(row), self.starts[:, row]
        one.box = self.box and Box(*(side[:, 0] for side in self.box))
        return one

    def indices(self, rows: np.ndarray, like: Array | None = None) -> Array:
        library = self.library if like is None else library_of(like)
        device = self.packing.device if like is None else library.device(like)
        dtype = library.widest("int", device)
        return library.from_host(rows.astype(dtype, copy=False), dtype, device)

    def columns_at(self, array: Array, rows: np.ndarray) -> Array:
        """Some problems' part of one of the solver's arrays."""
        return self.library.xp.take(array, self.indices(rows), axis=array.ndim - 1)

    def data_at(self, rows: np.ndarray | int) -> tuple[Any, ...]:
        def part(x: Any) -> Any:
            if x is None or isinstance(rows, int):
                return None if x is None else x[rows, ...]
            return library_of(x).take_rows(x, self.indices(rows, x))

        if self.axes is None:
            return self.data
        pairs = zip(self.data, self.axes, strict=True)
        return tuple(tree if axis is None else map_parts(part, tree) for tree, axis in pairs)

    def tree(self, x: Array, for_frozen: Callable[[Array], Any] | None = None) -> Tree:
        """New arrays in the caller's structure. `for_frozen` replaces the frozen leaves."""
        leaves = self.data[0]
        if self.axes is not None:
            x = self.library.xp.matrix_transpose(x)
            if self.axes[0] is None:
                leaves = {name: _repeated(leaf, x.shape[0]) for name, leaf in leaves.items()}
        if for_frozen is not None:
            leaves = {name: for_frozen(leaf) for name, leaf in leaves.items()}
        return self.variables.tree(self.library.copy(x), self.template, leaves)

    def data_size(self) -> int:
        """The elements of `args` that one problem reads."""
        sizes: list[int] = []
        for tree in self.data_at(0):
            map_parts(lambda x: sizes.append(math.prod(getattr(x, "shape", ()))), tree)
        return sum(sizes)


def check_functions(fun: Any, jac: Any, callback: Any, in_axes: Any) -> None:
    if not callable(fun) or not (callback is None or callable(callback)):
        raise InvalidArgumentError(f"fun and callback must be callable, got {fun!r}, {callback!r}")
    if not (jac is None or isinstance(jac, bool) or callable(jac)):
        raise InvalidArgumentError(f"jac must be None, True or a function, got {jac!r}")
    if callback is not None and in_axes is not None:
        raise InvalidArgumentError(
            "callback cannot be used with in_axes, since the problems do not iterate together"
        )


def uncompiled(fun: Callable[..., Any]) -> Callable[..., Any]:
    """The function that was given to `jit`, or else `fun` itself."""
    return fun._function if hasattr(type(fun), "_derived") else fun  # type: ignore[attr-defined]


def over_problems(function: Callable[..., Any], axes: Axes) -> Callable[..., Any]:
    """`function(x, *data)` for each problem. The results have the problems along a first axis."""
    return function if axes is None else vmap(function, (1, *axes))


def problems_last(x: Array, axes: Axes) -> Array:
    return x if axes is None or x.ndim < 2 else library_of(x).xp.moveaxis(x, 0, -1)


def _repeated(x: Array, count: int) -> Array:
    library = library_of(x)
    return library.copy(library.xp.broadcast_to(library.detach(x), (count, *x.shape)))


def _columns(packing: Packing, count: int) -> Array:
    library, xp = packing.library, packing.library.xp
    leaves = (library.astype(x, packing.dtype) for x in packing.params._trainable.values())
    return xp.matrix_transpose(xp.concat([xp.reshape(x, (count, -1)) for x in leaves], axis=1))


def _map_start(function: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, Parameters):
        return map_parts(lambda x: None if x is None else function(x), tree)
    frozen = [name for name in tree if not tree._trains(name)]
    return Parameters(_map_start(function, start_of(tree).tree), frozen)


def _batch_axes_first(arguments: tuple[Any, ...], in_axes: Any) -> tuple[list[Any], Any, int]:
    """The arguments, their new axes, and the size of the batch."""
    names = ["x0", *(f"args[{k}]" for k in range(len(arguments) - 1))]
    axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(names)
    if len(axes) != len(names):
        raise InvalidArgumentError(
            f"in_axes needs {len(names)} entries, one for x0 and one for each of args, "
            f"got {len(axes)}"
        )
    sizes: dict[int, str] = {}

    def moved(name: str, tree: Any, axis: int) -> Any:
        def leaf(x: Any) -> Array:
            x = as_numpy(x, ()) if is_pandas(x) else x
            library = find_library(x)
            if library is None or not -x.ndim <= axis < x.ndim:
                came = f"a {type(x).__name__}" if library is None else f"shape {tuple(x.shape)}"
                raise InvalidArgumentError(
                    f"in_axes gives axis {axis} for {name}, which holds {came}; pass arrays with "
                    "that axis, or give None if all problems share it"
                )
            sizes.setdefault(x.shape[axis], name)
            return library.xp.moveaxis(library.detach(x), axis, 0) if axis else x

        return _map_start(leaf, tree)

    found = [
        tree if axis is None else moved(name, tree, scalars.integer("in_axes", axis, -64))
        for name, tree, axis in zip(names, arguments, axes, strict=True)
    ]
    if len(sizes) > 1:
        listed = ", and ".join(f"{name} has {size}" for size, name in sizes.items())
        raise InvalidArgumentError(f"the arguments differ in their number of problems: {listed}")
    if not sizes or 0 in sizes:
        raise InvalidArgumentError(
            f"the batch in {sizes[0]} is empty" if sizes else "in_axes names no array to map over"
        )
    return found, [None if axis is None else 0 for axis in axes], next(iter(sizes))

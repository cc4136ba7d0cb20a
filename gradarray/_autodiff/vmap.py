"""`vmap`: a function of one example, applied to a batch."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array, Library, dtype_name, find_library, is_integer, library_of, scalars
from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from .._program.active import example_of, is_python_float
from . import ops
from .batching.boundary import enter, leave
from .batching.core import Batch, as_batched, batches_of, is_batched, unwrap
from .pandas_operands import as_numpy, is_pandas
from .recording import new_level, resumed
from .rules.helpers import axis_in
from .traced import Traced, library_for, map_parts, plain
from .transforms import check_callable, derived

Axes = int | tuple[int | None, ...] | None


def vmap(f: Callable[..., Any], in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Any]:
    """`f` applied to each example along a batch axis, without a Python loop.

    `f` runs once, on arrays that show the shape of one example. A branch or a mask that depends on
    the batch raises; use `where`.

    Args:
        f: Takes and returns arrays, or trees of them.
        in_axes: The batch axis of every array in the arguments; or a tuple with one entry for each
            positional argument, where None passes it whole. Keyword arguments are passed whole.
        out_axes: Where the batch axis goes in each result; or a tuple with one entry for each item
            of a tuple of results. None is for a result that does not depend on the batch.

    Example:
        >>> loss = lambda w, x: np.sum(w * x) ** 2
        >>> ga.vmap(ga.grad(loss), in_axes=(None, 0))(np.ones(2), np.eye(2))
        array([[2., 0.],
               [0., 2.]])
    """
    check_callable(f)
    in_axes, out_axes = _checked("in_axes", in_axes), _checked("out_axes", out_axes)
    if (compiled := derived(f, vmap, in_axes, out_axes)) is not None:
        return compiled

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = _one_each("in_axes", in_axes, args, "positional arguments")
        entering = _Entering()
        given = list(map(entering.mapped, itertools.count(), args, axes))
        if entering.batch is None:
            raise InvalidArgumentError("vmap needs an array to map over, but in_axes names none")
        if entering.has_indices or not entering.library.defers:
            given = [
                x if a is not None or isinstance(x, Parameters) else map_parts(_indexable, x, False)
                for x, a in zip(given, axes, strict=True)
            ]
        with resumed(entering.batch.level):
            result = f(*given, **kwargs)
        if any(x._node is not node for x, node in entering.traced):
            raise InvalidArgumentError(
                "the function writes to a traced argument, which vmap does not allow; "
                "write x = x + y for x += y, or work on a copy"
            )
        if type(out_axes) is not tuple:
            return entering.left(result, out_axes)
        items = result if isinstance(result, tuple | list) else [result]
        parts = map(entering.left, items, _one_each("out_axes", out_axes, items, "results"))
        return getattr(result, "_make", type(result))(parts) if items is result else next(parts)

    return mapped


def _checked(name: str, axes: Any) -> Any:
    def checked(axis: Any) -> int | None:
        return None if axis is None else scalars.integer(name, axis, -64)

    return tuple(map(checked, axes)) if isinstance(axes, tuple | list) else checked(axes)


def _one_each(name: str, axes: Axes, items: Any, what: str) -> tuple[int | None, ...]:
    if not isinstance(axes, tuple):
        return (axes,) * len(items)
    if len(axes) != len(items):
        raise InvalidArgumentError(
            f"{name} has {len(axes)} entries, but there are {len(items)} {what}"
        )
    return axes


def _is_array(x: Any) -> bool:
    return find_library(example_of(plain(x))) is not None


def _indexable(x: Any) -> Any:
    """Not every library lets a batched index or operand have its turn."""
    is_plain = type(x) is not Traced and not is_batched(x) and _is_array(x) and x.ndim
    return as_batched(x) if is_plain and library_of(x).dialect != "torch" else x


class _Entering:
    """The batch of one call, which its first mapped array decides."""

    library: Library

    def __init__(self) -> None:
        self.batch: Batch | None = None
        self.has_indices = False
        self.traced: list[tuple[Traced, Any]] = []
        # An array that is given twice stays one array, and so one parameter.
        self._made: dict[tuple[int, int], Array] = {}

    def mapped(self, position: int, tree: Tree, axis: int | None) -> Tree:
        if axis is None:
            return tree

        def leaf(x: Any) -> Any:
            if x is not None and (id(x), axis) not in self._made:
                self._made[id(x), axis] = self._entered(position, x, axis)
            return None if x is None else self._made[id(x), axis]

        if getattr(tree, "_freezes_by_name", False):
            raise InvalidArgumentError(
                f"argument {position} is a Parameters with frozen names, which mapping would lose; "
                "map over its .tree"
            )
        return map_parts(leaf, tree.tree if isinstance(tree, Parameters) else tree)

    def _entered(self, position: int, x: Any, axis: int) -> Array:
        x = as_numpy(x, ()) if is_pandas(x) else x
        if not (_is_array(x) and -x.ndim <= axis < x.ndim):
            came = (
                f"shape {tuple(x.shape)}" if _is_array(x) else f"a {type(example_of(x)).__name__}"
            )
            raise InvalidArgumentError(
                f"vmap cannot map over axis {axis} of {came} in argument {position}; "
                "give None in in_axes to pass an argument whole"
            )
        if self.batch is None:
            self.batch = Batch(new_level(), x.shape[axis])
            self.library, self._device = library_for(x).real, x.device
        if x.shape[axis] != self.batch.size:
            raise InvalidArgumentError(
                f"the batch has {self.batch.size} examples, "
                f"but an array in argument {position} has {x.shape[axis]}"
            )
        self.has_indices |= is_integer(dtype_name(plain(x)))
        x = enter(ops.moveaxis(x, axis, 0) if axis else x, batch=self.batch)
        if type(x) is Traced:
            self.traced.append((x, x._node))
        return x

    def left(self, tree: Tree, axis: int | None) -> Tree:
        return map_parts(functools.partial(self._left, axis), tree)

    def _left(self, axis: int | None, y: Any) -> Any:
        assert self.batch is not None
        varies = self.batch in batches_of(plain(y))
        y = y if type(y) is Traced or batches_of(y) else unwrap(y)
        if axis is None and varies:
            raise InvalidArgumentError("out_axes is None for a result that depends on the batch")
        if axis is None or y is None:
            return y
        if isinstance(y, SparseRows):
            y = y.to_dense()
        elif isinstance(y, int | complex) or is_python_float(y):
            dtype = np.asarray(example_of(y)).dtype.name
            y = library_for(y, self.library.zeros((), "bool", self._device)).asarray(
                y, dtype, self._device
            )
        elif not _is_array(y):
            raise InvalidArgumentError(
                f"under vmap the function must return arrays, got {type(y).__name__}"
            )
        y = leave(y, self.batch)
        y = y if varies else ops.copy_of(y)
        return ops.moveaxis(y, 0, axis_in(axis, y.ndim)) if axis else y

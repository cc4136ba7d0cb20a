"""Whole Jacobians and Hessians: a pullback or a pushforward, batched over the unit vectors."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from .._arrays import Array, work_dtype
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves, named_leaves, settle
from .._errors import InvalidArgumentError, NotDifferentiableError
from .._program.active import is_python_float
from . import ops
from .forward import pushed_forward
from .graph import Flow
from .leaves import Argument, Arguments, densely, refuse_table
from .linearity import checks_devices
from .primitive import Primitive
from .rules.helpers import arange_like
from .traced import Traced, is_complex, is_float, library_for, plain, size_of
from .transforms import check_callable, chosen_arguments, derived, vjp
from .vmap import vmap

Argnums = int | Sequence[int]
# The derivatives by the names of a result and of an input. Those that are 0 may be missing.
Blocks = dict[tuple[str, str], Array]


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Tree]:
    """A function that returns the derivative of each of `f`'s results in each of its inputs.

    That is a tree like the result, with a tree like the argument in place of each array. Its leaves
    have the shape `result.shape + input.shape`, and are None for integer and boolean arrays. `f`
    runs once; then one batched pass gives all rows or all columns, whichever are fewer.

    Args:
        f: Takes and returns arrays, or trees of them.
        argnums: The position of the argument to differentiate; or a tuple of positions, which
            gives a tuple in place of each array of the result.

    Example:
        >>> ga.jacobian(lambda x: x[0] * x)(np.array([2.0, 3.0]))
        array([[4., 0.],
               [3., 2.]])
    """
    check_callable(f)
    if (compiled := derived(f, jacobian, argnums=argnums)) is not None:
        return compiled
    choose = chosen_arguments(f, argnums)

    @functools.wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Tree:
        return value_and_jacobian(*choose(args, kwargs))[1]

    return differentiated


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Tree]:
    """The `jacobian` of the `jacobian`: for a scalar `f`, the matrix of second derivatives.

    Example:
        >>> ga.hessian(lambda x: x[0] * x[1] ** 2)(np.array([2.0, 3.0]))
        array([[0., 6.],
               [6., 4.]])
    """
    check_callable(f)
    if (compiled := derived(f, hessian, argnums=argnums)) is not None:
        return compiled
    return jacobian(jacobian(f, argnums), argnums)


class _Row:
    """Where the cotangent of a result is not 0. Only those elements count."""

    mask: Array | None = None

    def pull(self, g: Array) -> Array:
        return g if self.mask is None else ops.masked(g, self.mask)


_in_row = Primitive(lambda y, row: y, lambda _, y, row: row.pull, flow=Flow.SELECTION, moves=True)


def value_and_jacobian(
    f: Callable[[Tree], Tree], x: Parameters | Tree | Arguments
) -> tuple[Tree, Tree]:
    """`f(x)` and its Jacobian."""
    tree = x.tree if isinstance(x, Parameters | Arguments) else settle(x)
    sources = named_leaves(tree)
    if any(map(is_complex, sources.values())):
        raise InvalidArgumentError(
            "jacobian and hessian take real arguments; pass the real and imaginary parts"
        )
    rows: dict[str, _Row] = {}

    def marked(name: str, y: Any) -> Any:
        return _in_row(y, row=rows.setdefault(name, _Row())) if type(y) is Traced else y

    y, pullback = vjp(lambda x: map_leaves(marked, f(x)), x)
    inputs, results = _floats(sources), _floats(named_leaves(y))
    trainable = (x if isinstance(x, Arguments) else Argument(x)).trainable()
    for name in trainable:
        refuse_table("jacobian or hessian", name, sources[name])
    moving = {name: inputs[name] for name in trainable}
    blocks = None
    if _count(moving) < _count(results):
        # Forward mode differentiates the backward pass, which a user's own may not allow.
        with contextlib.suppress(NotDifferentiableError):
            blocks = _by_columns(y, pullback, moving, results)
    if blocks is None:
        blocks = _by_rows(y, pullback, moving, results, rows)

    def block(result: str, source: str, _: Any) -> Array | None:
        if source not in inputs:
            return None
        if (found := blocks.get((result, source))) is not None:
            return found
        like, library = inputs[source], library_for(inputs[source])
        shape, dtype = (*results[result].shape, *like.shape), library.dtype_name(like.dtype)
        return library.zeros(shape, _dtype_for(dtype, results[result]), like.device)

    def of_result(name: str, _: Any) -> Tree:
        return map_leaves(functools.partial(block, name), tree) if name in results else None

    return y, map_leaves(of_result, y)


def _dtype_for(dtype: str, result: Array) -> str:
    return work_dtype(dtype, "complex64") if is_complex(result) else dtype


def _floats(leaves: dict[str, Any]) -> dict[str, Array]:
    """Plain arrays like the leaves that have derivatives."""
    arrays = {
        name: ops.positive(x) if is_python_float(x) or type(x) is complex else plain(x)
        for name, x in leaves.items()
    }
    return {name: x for name, x in arrays.items() if is_float(x)}


def _count(arrays: dict[str, Array]) -> int:
    return sum(map(size_of, arrays.values()))


def _spans(arrays: dict[str, Array]) -> dict[str, slice]:
    ends = itertools.accumulate(map(size_of, arrays.values()), initial=0)
    return dict(zip(arrays, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))


def _over_unit_vectors(function: Callable[[Any], Any], arrays: dict[str, Array]) -> Any:
    """The function's results, stacked, for each tree like `arrays` that has a single 1."""
    count, basis = _count(arrays), {}
    for name, span in _spans(arrays).items():
        like = arrays[name]
        places = arange_like(count, like)
        ones = ops.astype(places[:, None] == places[span], like.dtype)
        basis[name] = ops.reshape(ones, (count, *like.shape))
    if count > 1:
        return vmap(function)(basis)
    found = function({name: x[0, ...] for name, x in basis.items()}) if count else {}
    return {name: ops.expand_dims(x, 0) for name, x in found.items()}


def _as_array(x: Any) -> Array:
    return ops.positive(x) if is_python_float(x) else densely(x)


def _by_rows(
    y: Tree,
    pullback: Callable[[Tree], Tree],
    inputs: dict[str, Array],
    results: dict[str, Array],
    rows: dict[str, _Row],
    phase: complex = 1,
) -> Blocks:
    def pulled_back(cotangents: dict[str, Array]) -> dict[str, Array]:
        for name in rows.keys() & cotangents.keys() if _count(results) > 1 else ():
            rows[name].mask = cotangents[name] != 0
        if phase != 1:
            cotangents = {name: g * phase for name, g in cotangents.items()}
        found = named_leaves(pullback(map_leaves(lambda name, _: cotangents.get(name), y)))
        return {name: _as_array(found[name]) for name in inputs if name in found}

    found = _over_unit_vectors(pulled_back, results)
    blocks = {
        (result, name): ops.reshape(part[span, ...], (*results[result].shape, *inputs[name].shape))
        for result, span in _spans(results).items()
        for name, part in found.items()
    }
    complex_results = {name: result for name, result in results.items() if is_complex(result)}
    if complex_results and phase == 1:
        # The cotangent 1 gives the derivative of the real part, and i that of the imaginary part.
        for key, part in _by_rows(y, pullback, inputs, complex_results, rows, 1j).items():
            blocks[key] = ops.add(blocks[key], part * 1j)
    return blocks


def _by_columns(
    y: Tree, pullback: Callable[[Tree], Tree], inputs: dict[str, Array], results: dict[str, Array]
) -> Blocks:
    def pushed(tangents: dict[str, Array]) -> dict[str, Array]:
        found = named_leaves(pushed_forward(y, pullback, tangents))
        return {name: _as_array(x) for name, x in found.items()}

    token = checks_devices.set(True)
    try:
        found = _over_unit_vectors(pushed, inputs)
    finally:
        checks_devices.reset(token)

    def block(result: str, name: str, columns: Array) -> Array:
        like, library = inputs[name], library_for(columns)
        dtype = _dtype_for(library_for(like).dtype_name(like.dtype), columns)
        shaped = ops.reshape(ops.moveaxis(columns, 0, -1), (*results[result].shape, *like.shape))
        return ops.astype(shaped, library.dtype(dtype), copy=False)

    return {
        (result, name): block(result, name, part[span, ...])
        for name, span in _spans(inputs).items()
        for result, part in found.items()
    }

"""Forward mode. A pullback is linear, so its own pullback is the Jacobian-vector product."""

from collections.abc import Callable
from typing import Any

from .._arrays import Array
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves, named_leaves
from .._errors import InvalidArgumentError
from . import ops
from .leaves import Argument, densely, refuse_table
from .linearity import in_forward_mode
from .rules.helpers import arange_like
from .traced import Traced, is_complex, is_float, plain, size_of
from .transforms import as_gradient, vjp

_NUMBERS = float, complex


def jvp(f: Callable[[Tree], Tree], x: Parameters | Tree, v: Tree) -> tuple[Tree, Tree]:
    """The result of `f(x)`, an array or a tree, and its derivative along `v`.

    `v` is a tree like `x`, where None means zeros. The derivative is a tree like the result, with
    None for integer and boolean arrays. An element whose tangent is 0 contributes exactly 0,
    whatever its slope.

    Example:
        >>> ga.jvp(lambda x: x**2, np.array([1.0, 2.0]), np.array([1.0, 10.0]))
        (array([1., 4.]), array([ 2., 40.]))
    """
    argument = Argument(x)
    tangents = _tangents(argument, v)
    y, pullback = vjp(f, x if isinstance(x, Parameters) else argument.tree)
    return y, pushed_forward(y, pullback, tangents)


def pushed_forward(y: Tree, pullback: Callable[[Tree], Tree], tangents: dict[str, Array]) -> Tree:
    """The derivative of what `vjp` gave, along checked tangents of the leaves by name."""
    results = {n: r for n, r in named_leaves(y).items() if type(r) in _NUMBERS or is_float(r)}

    def pulled_back(cotangents: dict[str, Array]) -> dict[str, Array]:
        token = in_forward_mode.set(True)
        try:
            found = named_leaves(pullback(map_leaves(lambda name, _: cotangents.get(name), y)))
        finally:
            in_forward_mode.reset(token)
        return {n: _where_moving(found[n], t) for n, t in tangents.items() if n in found}

    derivatives = {}
    if results:
        points = {name: _generic(result, i) for i, (name, result) in enumerate(results.items())}
        gradients, transposed = vjp(pulled_back, points)
        derivatives = transposed({name: tangents[name] for name in gradients})

    def derivative(name: str, result: Any) -> Any:
        if (found := derivatives.get(name)) is not None or name not in results:
            return densely(found)
        return type(result)() if type(result) in _NUMBERS else ops.zeros_like(result)

    return map_leaves(derivative, y)


def _tangents(argument: Argument, v: Tree) -> dict[str, Array]:
    """The checked tangents of the trainable leaves."""
    given, tangents = named_leaves(v), {}
    for name, tangent in given.items():
        if name not in argument.sources:
            raise InvalidArgumentError(f"v must have the structure of x, which lacks {name!r}")
        first, source = argument.first_name[name], argument.sources[name]
        if first != name and tangent is not given.get(first):
            raise InvalidArgumentError(
                f"{first!r} and {name!r} are one array in x, so they take one tangent; "
                f"give None for {name!r}, or make it a copy in x"
            )
        if name in argument._params._trainable:
            refuse_table("jvp", name, source)
            like = source if hasattr(source, "shape") else ops.positive(source)
            tangents[name] = as_gradient(f"the tangent {name!r}", tangent, like)
    return tangents


def _generic(like: Any, start: int) -> Array:
    """The cotangent at which the pullback is differentiated.

    Any gives the same derivative. But a rule refuses some results only if their gradient is not 0,
    so these values are irregular, and do not cancel as ones would in `y - mean(y)`.
    """
    if type(like) in _NUMBERS:
        return 1.0
    like = plain(like)
    steps = (arange_like(size_of(like), like) + start) % 97
    values = ops.astype((steps * steps + 31) % 97 + 1, like.dtype) / 128
    return ops.reshape(values + values * values * 1j if is_complex(like) else values, like.shape)


def _where_moving(gradient: Any, tangent: Array) -> Array:
    """Leave out what does not move, since 0 times an infinite slope would be NaN.

    A traced tangent has a derivative of its own even where it is 0.
    """
    if type(gradient) is not Traced or type(tangent) is Traced:
        return densely(gradient)
    return ops.masked(gradient, tangent != 0)

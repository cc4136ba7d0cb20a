"""The uncertainty of a maximum-likelihood estimate, from the observed information."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import PRECISIONS, Array, dtype_name
from .._autodiff import hessian, ops
from .._autodiff.batching.core import unwrap
from .._autodiff.leaves import Argument
from .._autodiff.rules.shapes import as_arrays, promoted, ravel, scalar_if_0d
from .._autodiff.traced import is_float, plain, size_of
from .._autodiff.transforms import check_callable, check_scalar
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves
from .._errors import InvalidArgumentError
from .result import Result


def standard_errors(fun: Callable[..., Any], x: Parameters | Tree, args: Any = ()) -> Tree:
    """The roots of the diagonal of the inverse Hessian of `fun` at `x`, in a tree like `x`.

    A frozen leaf gets zeros, and an integer one None.

    Args:
        fun: A negative log-likelihood, called as `fun(x, *args)`: a sum over the data, not a mean.
        x: Its minimum, such as the `x` of the result of `minimize`.
        args: Further arguments of `fun`.

    Raises:
        InvalidArgumentError: The Hessian is not positive definite, to within rounding.

    Example:
        >>> data = np.array([1.0, 2.0, 4.0, 5.0])
        >>> ga.standard_errors(lambda mean: np.sum((data - mean) ** 2) / 2, 3.0)
        0.5
    """
    check_callable(fun)
    args = args if isinstance(args, tuple) else (args,)
    if type(x) in (list, tuple) and x and all(type(item) in (int, float) for item in x):
        x = np.array(x, float)
    if isinstance(x, Result):
        raise InvalidArgumentError("x must be the parameters at the minimum; pass result.x")
    argument = Argument(x)
    names = argument.trainable()
    if not names:
        raise InvalidArgumentError("x has no floating-point leaf that is free to vary")
    arrays = dict(zip(names, as_arrays([argument.sources[name] for name in names]), strict=True))
    ends = itertools.accumulate(map(size_of, arrays.values()), initial=0)
    spans = dict(zip(names, itertools.starmap(slice, itertools.pairwise(ends)), strict=True))

    def leaf(vector: Array, name: str) -> Array | None:
        if (like := arrays.get(first := argument.first_name[name])) is None:
            return None
        part = ops.reshape(vector[spans[first]], like.shape)
        return scalar_if_0d(ops.astype(part, like.dtype))

    def of_vector(vector: Array) -> Array:
        def replaced(name: str, source: Any) -> Any:
            return source if (part := leaf(vector, name)) is None else part

        value = fun(map_leaves(replaced, argument.tree), *args)
        check_scalar("the function's value", value)
        return value

    point = ops.concat(promoted(list(map(ravel, arrays.values()))))
    precision = max(PRECISIONS[dtype_name(plain(array))] for array in arrays.values())
    errors = _roots_of_inverse_diagonal(hessian(of_vector)(point), precision)

    def error(name: str, source: Any) -> Any:
        if (part := leaf(errors, name)) is None:
            return ops.zeros_like(source) if is_float(source) else None
        return float(part) if type(source) is float and unwrap(plain(part)) is part else part

    return map_leaves(error, argument.tree)


def _roots_of_inverse_diagonal(matrix: Array, precision: float) -> Array:
    diagonal = ops.linalg.diagonal(matrix)
    _require(ops.all(ops.isfinite(matrix)), "is not finite")
    _require(diagonal > 0, "is not positive definite")
    # With a diagonal of ones, the test does not depend on the units of the variables.
    scales = diagonal**-0.5
    scaled = (matrix + matrix.mT) * scales[:, None] * scales / 2
    least = 4 * matrix.shape[0] * precision
    _require(ops.linalg.eigvalsh(plain(scaled)) > least, "is not positive definite")
    return ops.sqrt(ops.linalg.diagonal(ops.linalg.inv(scaled))) * scales


def _require(holds: Array, fault: str) -> None:
    if not ops.all(unwrap(holds)):
        raise InvalidArgumentError(
            f"the Hessian {fault}, so there are no standard errors: x is not a minimum, "
            "or the data do not determine every variable"
        )

"""The caller's residuals and Jacobian as one real matrix, and the linear model that it gives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._arrays import PRECISIONS, Array, dtype_name, find_library, library_of
from ..._autodiff import ops
from ..._autodiff.jacobians import value_and_jacobian
from ..._autodiff.traced import Traced, is_complex, plain
from ..._backends.portable.lbfgs import Box
from ..._containers.parameters import listing
from ..._containers.tree import Tree, map_leaves, named_leaves
from ..._errors import InvalidArgumentError, NotDifferentiableError
from ..bounds import held_by
from ..packing import is_number
from ..problems import Axes, over_problems, problems_last
from ..variables import Variables
from .factors import factor
from .iteration import Point
from .losses import Loss, weights_of


class Method(NamedTuple):
    """All that is fixed in a fit, and so selects its recording."""

    variables: Variables
    axes: Axes
    jac: Any
    loss: Loss | None
    tol: float


class Residuals(NamedTuple):
    """`fun` as a function of the vector of variables, and then `Problems.data`."""

    fun: Callable[..., Any]
    method: Method
    template: Tree
    f_scale: float

    def values(self, x: Array, frozen: Any, *args: Any) -> Tree:
        """The residuals of one problem."""
        found = self.fun(self.method.variables.tree(x, self.template, frozen), *args)
        return _as_arrays(_pair(found)[0] if self.method.jac is True else found, x)

    def traced_values(self, x: Array, *data: Any) -> Tree:
        try:
            found = self.values(x, *data)
            if not any(type(leaf) is Traced for leaf in named_leaves(found).values()):
                raise NotDifferentiableError("its residuals are not computed from its x")
        except NotDifferentiableError as error:
            raise NotDifferentiableError(
                f"least_squares cannot differentiate fun: {error}. Supply the Jacobian through "
                "jac: True if fun returns (residuals, Jacobian), or a function"
            ) from error
        return found

    def columns(self, x: Array, data: tuple[Any, ...]) -> tuple[Tree, Array]:
        """The residuals as `fun` gave them, and the columns of J and r, for every problem."""
        values, columns = over_problems(self._columns_of_one, self.method.axes)(x, *data)
        return values, problems_last(columns, self.method.axes)

    def point(self, x: Array, data: tuple[Any, ...], box: Box | None) -> tuple[Tree, Point]:
        values, columns = self.columns(x, data)
        xp, eps = library_of(x).xp, precision_of(values, self.method.variables)
        norm, held, for_errors = None, None, None
        if box:
            # The slope in a fixed variable need not be finite.
            is_fixed = xp.broadcast_to(box.lower == box.upper, x.shape)
            is_fixed = xp.concat([is_fixed, xp.zeros_like(is_fixed[:1, ...])])
            columns = for_errors = xp.where(is_fixed[:, None, ...], 0.0, columns)
        if self.method.loss:
            weights = weights_of(xp, self.method.loss, columns[-1, ...], self.f_scale, eps)
            norm, for_errors = weights.norm, columns * weights.rows_for_errors
            columns = xp.concat([columns[:-1, ...] * weights.rows, weights.residuals[None, ...]])
        if box:
            held = held_by(box, x, _gradient(columns, normalised=True))
        model, lengths, offset, rank = factor(columns, eps, held)
        if held is not None:
            rank = rank + xp.sum(xp.astype(held & (lengths[:-1, ...] > 0), x.dtype), axis=0)
        return values, Point(
            lengths[-1, ...] if norm is None else norm,
            offset,
            rank,
            lengths[:-1, ...],
            model,
            None if for_errors is None else factor(for_errors, eps).model,
            eps,
        )

    def gradient(self, x: Array, data: tuple[Any, ...]) -> Array:
        """Of the cost."""
        columns, xp = self.columns(x, data)[1], library_of(x).xp
        if self.method.loss:
            slopes = self.method.loss(xp, (columns[-1, ...] / self.f_scale) ** 2)[1]
            columns = xp.concat([columns[:-1, ...], columns[-1:, ...] * slopes])
        return _gradient(columns)

    def _columns_of_one(self, x: Array, *data: Any) -> tuple[Tree, Array]:
        if self.method.jac is None:
            values, blocks = value_and_jacobian(lambda x: self.traced_values(x, *data), x)
            slopes = named_leaves(blocks)
        else:
            values, slopes = self._given(x, *data)
        size, parts = x.shape[0], []
        for name, leaf in named_leaves(values).items():
            row = ops.reshape(leaf, (1, -1))
            block = ops.reshape(slopes[name], (row.shape[1], size))
            parts += real_parts(ops.concat([ops.matrix_transpose(block), row]), x)
        return values, ops.concat(parts, axis=1) if len(parts) > 1 else parts[0]

    def _given(self, x: Array, frozen: Any, *args: Any) -> tuple[Tree, dict[str, Array]]:
        variables, jac = self.method.variables, self.method.jac

        def point() -> Tree:
            # Each call gets its own, in case it writes to it.
            return variables.tree(ops.copy_of(x), self.template, frozen)

        found = self.fun(point(), *args)
        values, jacobian = _pair(found) if jac is True else (found, None)
        values = map_leaves(lambda _, leaf: ops.copy_of(leaf), _as_arrays(values, x))
        jacobian = jacobian if jac is True else jac(point(), *args)
        return values, _blocks(jacobian, values, variables, self.template, x)


def real_parts(values: Array, like: Array) -> list[Array]:
    parts = [ops.real(values), ops.imag(values)] if is_complex(values) else [values]
    return [part if part.dtype == like.dtype else ops.astype(part, like.dtype) for part in parts]


def precision_of(values: Tree, variables: Variables) -> float:
    dtypes = map(dtype_name, named_leaves(values).values())
    return max(variables.precision, *(PRECISIONS[dtype] for dtype in dtypes))


def count_of(values: Tree) -> int:
    """A complex residual counts as two."""
    return sum(math.prod(x.shape) * (1 + is_complex(x)) for x in named_leaves(values).values())


def _gradient(columns: Array, normalised: bool = False) -> Array:
    xp, residuals = library_of(columns).xp, columns[-1, ...]
    if normalised:
        # Where only the signs matter, this keeps the products from underflowing.
        residuals = residuals / xp.max(xp.abs(residuals), axis=0)
    return xp.sum(columns[:-1, ...] * residuals, axis=1)


def _pair(found: Any) -> tuple[Any, Any]:
    if not (isinstance(found, tuple | list) and len(found) == 2):
        raise InvalidArgumentError(
            f"with jac=True, fun must return (residuals, Jacobian), got {type(found).__name__}"
        )
    return found[0], found[1]


def _as_arrays(values: Tree, like: Array) -> Tree:
    def checked(name: str, leaf: Any) -> Array:
        if is_number(leaf) and find_library(leaf) is None:
            return ops.adopt(float(leaf), like)
        library = find_library(plain(leaf))
        if library is None or library.real.name != library_of(plain(like)).real.name:
            raise InvalidArgumentError(
                f"fun must return {library_of(plain(like)).real.name} arrays like x0, or a tree "
                f"of them, got {type(plain(leaf)).__module__}.{type(plain(leaf)).__name__}"
            )
        return leaf if dtype_name(plain(leaf)) in PRECISIONS else ops.astype(leaf, like.dtype)

    values = map_leaves(checked, values)
    if not count_of(values):
        raise InvalidArgumentError("fun returned no residuals")
    return values


def _blocks(
    jacobian: Any, values: Tree, variables: Variables, template: Tree, like: Array
) -> dict[str, Array]:
    """The caller's Jacobian as a matrix for each leaf of the residuals."""
    leaves, size = named_leaves(values), variables.size
    counts = [math.prod(leaf.shape) for leaf in leaves.values()]
    if find_library(jacobian) is None and _is_matrix_of_numbers(jacobian):
        rows = [ops.stack([ops.adopt(entry, like) for entry in row]) for row in jacobian]
        jacobian = ops.stack(rows)
    if find_library(jacobian) is not None:
        shape, wanted = tuple(jacobian.shape), (sum(counts), size)
        whole = (*next(iter(leaves.values())).shape, *variables.leaves[0].shape)
        is_whole = shape == whole and math.prod(whole) == math.prod(wanted)
        is_vector = 1 in wanted and shape == (math.prod(wanted),)
        if not (shape == wanted or is_whole or is_vector):
            raise InvalidArgumentError(
                f"the Jacobian must have shape {wanted}, a row for each residual and a column "
                f"for each variable, got {shape}"
            )
        matrix, ends = ops.reshape(jacobian, wanted), [sum(counts[:k]) for k in range(len(counts))]
        pieces = zip(leaves, ends, counts, strict=True)
        return {name: matrix[start : start + count, :] for name, start, count in pieces}

    # A tree like the residuals, with a tree like x in place of each array.
    given = named_leaves(jacobian)
    paths = map_leaves(lambda r, _: map_leaves(lambda x, _: _Path(r, x), template), values)
    names = {(p.residual, p.variable): name for name, p in named_leaves(paths).items()}

    def block(residual: str, variable: str, shape: tuple[int, ...]) -> Array:
        name, wanted = names[residual, variable], (*leaves[residual].shape, *shape)
        if find_library(given.get(name)) is None or tuple(given[name].shape) != wanted:
            raise InvalidArgumentError(
                f"the Jacobian must be a dense matrix of shape {(sum(counts), size)}, or a tree "
                f"like that of ga.jacobian with an array of shape {wanted} at {name!r}; got a "
                f"{type(jacobian).__name__} with {listing(given) or 'nothing'}"
            )
        return ops.reshape(given[name], (math.prod(leaves[residual].shape), math.prod(shape)))

    return {
        name: ops.concat([block(name, x.name, x.shape) for x in variables.leaves], axis=1)
        for name in leaves
    }


class _Path:
    def __init__(self, residual: str, variable: str) -> None:
        self.residual, self.variable = residual, variable


def _is_matrix_of_numbers(rows: Any) -> bool:
    def is_entry(x: Any) -> bool:
        return is_number(x) or getattr(x, "shape", None) == ()

    return isinstance(rows, list | tuple) and all(
        isinstance(row, list | tuple) and all(map(is_entry, row)) for row in rows
    )

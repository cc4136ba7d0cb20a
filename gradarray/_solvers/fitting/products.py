"""The linear model of a problem too large for its Jacobian, which is known only by its products."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import Array, library_of
from ..._autodiff import jvp, ops, vjp
from ..._autodiff.transforms import derived
from ..._backends.portable.lbfgs import Box
from ..._containers.tree import Tree, named_leaves
from ..._errors import InvalidArgumentError
from ..bounds import held_by
from .factors import factor
from .iteration import Point
from .losses import weights_of
from .residuals import Method, Residuals, precision_of, real_parts

# The Jacobian is not formed if it has more columns and more entries than these.
MOST_COLUMNS, MOST_ENTRIES = 64, 2**22
# Random products from which the columns' lengths are estimated.
_PROBES = 8
# The share of the gradient that may be left by a step, and by the search for the offset.
_STEP_TOLERANCE, _OFFSET_TOLERANCE = 1e-3, 1e-6
_MOST_ITERATIONS = 2000

Product = Callable[[Array], Array]


class Products(NamedTuple):
    """Like `Factored`, for one problem. `free` is 0 for the variables that are held, else 1."""

    times: Product
    transposed_times: Product
    residuals: Array
    free: Array

    def step(self, scale: Array, damping: Array, norm: Array, pins: Any = None) -> Array:
        xp, side, free = library_of(scale).xp, self.residuals, self.free
        if pins is not None:
            side = side + self.times(xp.where(pins[0], pins[1], 0.0))
            free = xp.where(pins[0], 0.0, free)
        step = self.solve(side / -norm, free / scale, float(damping), _STEP_TOLERANCE)[0] * norm
        return step if pins is None else xp.where(pins[0], pins[1], step)

    def decrease(self, step: Array, norm: Array) -> Array:
        change = self.times(step) / norm
        return library_of(step).xp.sum(change * (self.residuals * (-2 / norm) - change))

    def gradient(self, step: Array | None, norm: Array) -> Array:
        side = self.residuals if step is None else self.residuals + self.times(step)
        return self.transposed_times(side / norm) * self.free

    def is_within(self, distances: Array) -> Array:
        """That would take another solve, so the offset alone decides."""
        return library_of(distances).xp.all(distances >= 0)

    def or_else(self, chosen: Array, other: Any) -> Any:
        return self if bool(chosen) else other

    def solve(
        self, side: Array, units: Array, damping: float, tolerance: float, enough: float = math.inf
    ) -> tuple[Array, float]:
        """The `units * u` that minimises |J units u - side|² + damping |u|², and the decrease.

        This is CGLS (Hestenes and Stiefel 1952), which never forms J'J. It ends early once the
        decrease exceeds `enough`; if the iterations run out, the decrease is unknown, so infinite.
        """
        xp = library_of(side).xp
        direction = descent = self.transposed_times(side) * units
        solution, square, decrease = xp.zeros_like(descent), _square(descent), 0.0
        least = max(tolerance**2 * square, float(xp.finfo(side.dtype).eps) ** 2 * _square(side))
        for _ in range(_MOST_ITERATIONS):
            if not square > least or decrease > enough:
                break
            image = self.times(direction * units)
            curvature = _square(image) + damping * _square(direction)
            if not curvature > 0:
                break
            length = square / curvature
            solution, side = solution + length * direction, side - length * image
            descent = self.transposed_times(side) * units - damping * solution
            decrease, previous, square = decrease + length * square, square, _square(descent)
            direction = descent + (square / previous) * direction
        else:
            decrease = math.inf
        return solution * units, decrease


class Operators:
    """Makes the `Products` at each trial of one problem. They are compiled if `fun` is."""

    def __init__(self, residuals: Residuals, data: tuple[Any, ...], tol: float) -> None:
        self._residuals, self._data, self._tol = residuals, data, tol
        fun, method = residuals.fun, residuals.method
        self._forward, self._backward = (
            derived(fun, make, method) or make(fun, method) for make in (_forward, _backward)
        )
        self._probes: list[Array] = []

    def point(self, x: Array, box: Box | None, for_errors: bool = False) -> tuple[Tree, Point]:
        library, xp, method = library_of(x), library_of(x).xp, self._residuals.method
        values = self._residuals.values(library.copy(x), *self._data)
        side, eps = _flat(values, x), precision_of(values, method.variables)
        norm, rows, rows_for_errors = _norm(side), 1.0, 1.0
        if method.loss:
            weights = weights_of(xp, method.loss, side, self._residuals.f_scale, eps)
            norm, rows, side, rows_for_errors = weights
        movable = xp.broadcast_to(box.lower != box.upper, x.shape) if box else xp.isfinite(x)
        model = self._products(x, rows, side, movable)
        lengths = self._lengths(model)
        if box:
            held = held_by(box, x, model.transposed_times(side / norm))
            model = model._replace(free=xp.where(held, 0.0, model.free))
        # Far from the minimum, it is enough to know that the offset is not small.
        units = xp.where(lengths > 0, model.free / lengths, 0.0)
        enough = max(math.sqrt(eps), 2 * self._tol)
        decrease = model.solve(side / norm, units, 0.0, _OFFSET_TOLERANCE, enough)[1]
        offset = norm * (math.sqrt(decrease) if decrease <= enough else 1.0)
        rank = xp.sum(xp.astype(lengths > 0, x.dtype))
        whole = self._products(x, rows_for_errors, side, movable) if for_errors else None
        return values, Point(norm, offset, rank, lengths, model, whole, eps)

    @np.errstate(all="ignore")
    def factor_at(self, x: Array, box: Box | None, norm: float) -> Array:
        """The columns of R for the covariance, for which J has to be formed after all."""
        library, point = library_of(x), self.point(x, box, for_errors=True)[1]
        if abs(float(point.norm) - norm) > math.sqrt(point.eps) * norm:
            raise InvalidArgumentError(
                "the residuals have changed since the fit; the errors of a fit this large are "
                "computed on request, so read them before changing fun or its data"
            )
        xp, products = library.xp, point.for_errors
        places = xp.arange(x.shape[0], device=library.device(x))
        units = (xp.where(places == k, products.free, 0.0) for k in range(x.shape[0]))
        columns = xp.stack([*map(products.times, units), products.residuals])
        return factor(columns, point.eps).model.columns[:-1, :]

    def _products(self, x: Array, rows: Any, side: Array, movable: Array) -> Products:
        xp, rest = library_of(x).xp, (self._residuals.template, self._data)
        return Products(
            lambda v: self._forward(x, v, *rest) * rows,
            lambda u: xp.where(movable, self._backward(x, u * rows, *rest), 0.0),
            side,
            xp.astype(movable, x.dtype),
        )

    def _lengths(self, model: Products) -> Array:
        """For a standard normal z, the entries of J'z have the columns' lengths as deviations."""
        side, library = model.residuals, library_of(model.residuals)
        if not self._probes:
            dtype, device = library.dtype_name(side.dtype), library.device(side)
            draws = np.random.default_rng(0).standard_normal((_PROBES, side.shape[0]), np.float32)
            self._probes = [library.from_host(z.astype(dtype), dtype, device) for z in draws]
        images = library.xp.stack(list(map(model.transposed_times, self._probes)))
        return _norm(images) / math.sqrt(_PROBES)


def _norm(x: Array) -> Array:
    """Along the first axis, without overflow or underflow in the squares."""
    xp = library_of(x).xp
    largest = xp.max(xp.abs(x), axis=0) + float(xp.finfo(x.dtype).smallest_normal)
    return xp.sqrt(xp.sum((x / largest) ** 2, axis=0)) * largest


def _square(x: Array) -> float:
    return float(library_of(x).xp.vecdot(x, x))


def _flat(values: Tree, like: Array) -> Array:
    leaves = named_leaves(values).values()
    parts = [part for leaf in leaves for part in real_parts(ops.reshape(leaf, (-1,)), like)]
    return ops.concat(parts) if len(parts) > 1 else parts[0]


def _on_vector(fun: Any, method: Method, template: Tree, data: Any) -> Product:
    return lambda x: _flat(Residuals(fun, method, template, 1.0).traced_values(x, *data), x)


def _forward(fun: Callable[..., Any], method: Method) -> Callable[..., Array]:
    return lambda x, v, template, data: jvp(_on_vector(fun, method, template, data), x, v)[1]


def _backward(fun: Callable[..., Any], method: Method) -> Callable[..., Array]:
    return lambda x, u, template, data: vjp(_on_vector(fun, method, template, data), x)[1](u)

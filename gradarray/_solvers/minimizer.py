"""`minimize`: its arguments, and the function that it evaluates."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import FLOATS, Array, dtype_name, find_library, is_integer, library_of
from .._autodiff import ops, value_and_grad
from .._autodiff.traced import Traced
from .._autodiff.transforms import derived
from .._backends.portable.lbfgs import Box
from .._containers.gradients import leaves_of
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves, named_leaves, settle
from .._errors import InvalidArgumentError, NotDifferentiableError
from . import result as stops
from .bounds import box_for
from .lbfgs.checks import checked
from .lbfgs.descent import Descent, Limits
from .lbfgs.history import History
from .lbfgs.iterate import Iterate
from .packing import Packing, is_number, is_numbers, loss_as_float, split_pair
from .pairs import PairPacking, packing_for
from .result import Result, Stop


def minimize(
    fun: Callable[..., Any],
    x0: Parameters | Tree,
    args: Any = (),
    *,
    jac: bool | Callable[..., Tree] | None = None,
    bounds: Any = None,
    lower: Tree = None,
    upper: Tree = None,
    tol: float | None = None,
    max_iter: int = 15000,
    max_eval: int = 15000,
    history_size: int = 10,
    callback: Callable[[Result], object] | None = None,
    gtol: float | None = None,
) -> Result:
    """Find a local minimum of a smooth function with L-BFGS, within bounds if any are given.

    The work stays in the library, device and dtype of `x0`. Every threshold but `gtol` is
    relative, so the scale of `fun` does not matter, and variables of very different scales are
    rescaled on the way. A point where `fun` or its gradient is not finite counts as too long a
    step, except that the gradient may be infinite or NaN on a bound.

    Args:
        fun: Called as `fun(x, *args)` with new arrays in the structure of `x0`. Returns the loss.
        x0: The start, which is not changed: an array or a tree. Integers and a flat list of
            numbers become float64. In a `Parameters`, frozen leaves stay fixed, as integers do.
            A complex variable counts as two real ones, and has no bounds.
        args: Further arguments of `fun` and `jac`.
        jac: `None` to differentiate `fun`; `True` if `fun` returns `(loss, gradient)`; or a
            function, called like `fun`, that returns the gradient.
        bounds: A `(lower, upper)` pair for each variable, with `None` for no bound, or a
            `scipy.optimize.Bounds`.
        lower: Instead of `bounds`: a number, an array, or a tree of those that may leave out
            unbounded leaves. `fun` is never called outside the bounds; equal ones fix a variable.
        upper: Like `lower`.
        tol: Stop once the loss's relative decrease stays below this. By default the run goes on
            until the dtype's precision allows no more progress.
        max_iter: The most iterations.
        max_eval: The most calls of `fun`.
        history_size: The most curvature pairs kept, at two vectors each.
        callback: Called with a `Result` after each iteration. It may raise `StopIteration`.
        gtol: Stop once no entry of the projected gradient exceeds this in magnitude.

    Example:
        >>> def bowl(x):
        ...     return np.sum((x - [1.0, -2.0]) ** 2), 2 * (x - [1.0, -2.0])
        >>> result = ga.minimize(bowl, [5, 5], jac=True, lower=0)
        >>> result.x.round(6), result.success
        (array([1., 0.]), True)
    """
    limits = Limits.checked(tol, gtol, max_iter, max_eval, history_size)
    if not callable(fun) or not (callback is None or callable(callback)):
        raise InvalidArgumentError(f"fun and callback must be callable, got {fun!r}, {callback!r}")
    packing = packing_for(x0, _start)
    if isinstance(packing, PairPacking):
        packing.check_bounds(bounds, lower, upper)
    box = box_for(packing, bounds, lower, upper)
    objective, args = with_gradient(fun, jac), args if isinstance(args, tuple) else (args,)
    after_iterations = None if callback is None else lambda r: callback(r) if r.nit else None
    return solve(lambda x: objective(x, *args), packing, box, limits, after_iterations, jac)


def solve(
    objective: Callable[[Tree], Any],
    packing: Packing,
    box: Box | None,
    limits: Limits,
    callback: Callable[[Result], object] | None,
    jac: Any = True,
) -> Result:
    """Minimise from `packing.params`. `objective` returns the loss and the gradient.

    This `callback` sees the start too. `jac` serves only to word an error.
    """
    calls = itertools.count()

    def evaluate(point: Array) -> tuple[Any, Tree]:
        pair = objective(packing.point_tree(point))
        if type(pair) is not tuple or len(pair) != 2:
            pair = split_pair(pair, "with jac=True, fun")
        # Only at the start: elsewhere a bare constant may stand for "out of range".
        if not next(calls) and packing.size and math.isfinite(loss_as_float(pair[0])):
            _check_some_gradient(packing.params, pair[1], jac)
        return pair

    def report(iterations: int, stop: Stop) -> Result:
        vectors = it.x, it.gradient if it.raw_gradient is None else it.raw_gradient
        # While the run goes on it writes over these.
        x, gradient = map(packing.library.copy, vectors) if stop is stops.RUNNING else vectors
        point, slopes = packing.point_tree(x), packing.gradient_tree(gradient)
        return Result(point, it.loss, slopes, iterations, it.evaluations, *stop)

    def observe(iterations: int) -> Stop | None:
        try:
            if callback is not None:
                callback(report(iterations, stops.RUNNING))
        except StopIteration:
            return stops.CALLBACK
        return None

    it = Iterate(packing, History(limits.history_size), evaluate, box, limits.max_eval)
    descent = Descent(it, limits, observe)
    stop = checked(descent, descent.run())
    return report(descent.iterations, stop)


def _start(x0: Parameters | Tree) -> Parameters:
    """`x0` as float arrays. They are only read, and one that appears twice is two variables."""
    if isinstance(x0, Parameters):
        if len(x0._distinct()) < len(x0):
            raise InvalidArgumentError("x0 has tied parameters; LBFGS takes those, minimize not")
        return x0
    if type(x0) is np.ndarray and x0.dtype.kind == "f":
        return Parameters(x0)
    tree = np.array(x0, np.float64) if is_numbers(x0) else settle(x0)
    arrays = [v for v in named_leaves(tree).values() if not is_number(v) and find_library(v)]
    # Bare numbers join the arrays beside them.
    like = next((array for array in arrays if dtype_name(array) in FLOATS), np.zeros(()))

    def as_floats(name: str, leaf: Any) -> Any:
        library = find_library(leaf)
        if library is None:
            if not is_number(leaf):
                return leaf
            library = library_of(like)
            return library.asarray(float(leaf), dtype_name(like), library.device(like))
        if is_integer(dtype_name(leaf)):
            return library.astype(leaf, library.widest("float", library.device(leaf)))
        return leaf

    params = Parameters(map_leaves(as_floats, tree))
    if len(params._distinct()) == len(params):
        return params
    frozen = [name for name in params if not params._trains(name)]
    return Parameters(map_leaves(lambda _, a: library_of(a).copy(a), params.tree), frozen)


def with_gradient(fun: Callable[..., Any], jac: Any) -> Callable[..., tuple[Any, Tree]]:
    if jac is True:
        return fun
    if callable(jac):

        def separately(x: Tree, *args: Any) -> tuple[Any, Tree]:
            # Each gets its own x, in case it writes to it.
            copied = map_leaves(lambda _, leaf: library_of(leaf).copy(leaf), x)
            return fun(copied, *args), jac(x, *args)

        return separately
    if jac is not None and jac is not False:
        raise InvalidArgumentError(f"jac must be None, True or a function, got {jac!r}")
    return derived(fun, _loss_and_gradient) or _loss_and_gradient(fun)


def _loss_and_gradient(fun: Callable[..., Any]) -> Callable[..., tuple[Any, Tree]]:
    def scalar_loss(*arguments: Any) -> tuple[Any, bool]:
        loss = fun(*arguments)
        is_traced = type(loss) is Traced
        if (is_traced or find_library(loss)) and loss.ndim and math.prod(loss.shape) == 1:
            loss = ops.reshape(loss, ())
        if isinstance(loss, tuple):
            raise InvalidArgumentError(
                "fun must return a scalar, got tuple; pass jac=True if it is (loss, gradient)"
            )
        return loss, is_traced

    evaluate = value_and_grad(scalar_loss, has_aux=True)

    def differentiated(*arguments: Any) -> tuple[Any, Tree]:
        try:
            (loss, is_traced), grads = evaluate(*arguments)
        except NotDifferentiableError as error:
            raise NotDifferentiableError(
                f"minimize cannot differentiate fun: {error}. Supply the gradient through jac: "
                "True if fun returns (loss, gradient), or a function"
            ) from error
        return loss, grads if is_traced else None

    return differentiated


def _check_some_gradient(params: Parameters, grads: Tree, jac: Any) -> None:
    """Absent gradients count as zeros, so with none at all any start would pass for a minimum."""
    if any(name in params._trainable or name not in params for name in leaves_of(grads)):
        return
    if jac:
        source = "fun" if jac is True else "jac"
        raise InvalidArgumentError(f"{source} returned no gradient for any variable of x0")
    raise NotDifferentiableError(
        "minimize cannot differentiate fun: its loss is not computed from the x that it is given. "
        "Compute it from that argument, or supply the gradient through jac"
    )

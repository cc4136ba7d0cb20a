"""The caller's loss and gradient, checked, and a run of L-BFGS on them."""

import math
from collections.abc import Callable
from typing import Any

from .._arrays import Array, find_library, library_of
from .._autodiff import ops, value_and_grad
from .._autodiff.traced import Traced
from .._autodiff.transforms import derived
from .._backends.portable.lbfgs import Box
from .._containers.gradients import leaves_of
from .._containers.parameters import Parameters
from .._containers.tree import Tree, map_leaves
from .._errors import InvalidArgumentError, NotDifferentiableError
from . import result as stops
from .lbfgs.checks import run_checked
from .lbfgs.descent import Descent, Limits
from .lbfgs.history import History
from .lbfgs.iterate import Iterate
from .packing import Packing, loss_as_float, split_pair
from .result import Result, Stop


def solve(
    objective: Callable[..., Any],
    packing: Packing,
    box: Box | None,
    limits: Limits,
    callback: Callable[[Result], object] | None,
    jac: Any = True,
    args: tuple[Any, ...] = (),
) -> Result:
    """Minimise from `packing.params`. `objective` returns the loss and the gradient.

    This `callback` sees the start too. `jac` serves only to word an error.
    """
    is_start = True

    def evaluate(point: Array) -> tuple[Any, Tree]:
        nonlocal is_start
        pair = objective(packing.point_tree(point), *args)
        if is_start or type(pair) is not tuple or len(pair) != 2:
            pair, is_start = checked_pair(pair, packing, jac, is_start), False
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
    descent = Descent(it, limits, None if callback is None else observe)
    stop = run_checked(descent)
    return report(descent.iterations, stop)


def checked_pair(pair: Any, packing: Packing, jac: Any, is_start: bool) -> tuple[Any, Tree]:
    if type(pair) is not tuple or len(pair) != 2:
        pair = split_pair(pair, "with jac=True, fun")
    # Only at the start: elsewhere a bare constant may stand for "out of range".
    if is_start and packing.size and math.isfinite(loss_as_float(pair[0])):
        _check_some_gradient(packing.params, pair[1], jac)
    return pair


def with_gradient(fun: Callable[..., Any], jac: Any) -> Callable[..., tuple[Any, Tree]]:
    if jac is True:
        return fun
    if callable(jac):

        def separately(x: Tree, *args: Any) -> tuple[Any, Tree]:
            # Each gets its own x, in case it writes to it.
            copied = map_leaves(lambda _, leaf: library_of(leaf).copy(leaf), x)
            return fun(copied, *args), jac(x, *args)

        return separately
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

"""`minimize`: its arguments."""

from collections.abc import Callable
from typing import Any

from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .bfgs.batch import minimize_batch
from .bounds import box_for
from .lbfgs.descent import Limits
from .objectives import solve, with_gradient
from .packing import start_of
from .pairs import PairPacking, packing_for
from .problems import Problems, check_functions
from .result import Result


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
    in_axes: int | tuple[int | None, ...] | None = None,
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
        tol: Stop once the loss's relative decrease stays below this, unless the steps show a
            narrow valley. By default the run goes on until the dtype allows no more progress.
        max_iter: The most iterations.
        max_eval: The most calls of `fun`.
        history_size: The most curvature pairs kept, at two vectors each.
        callback: Called with a `Result` after each iteration. It may raise `StopIteration`.
        gtol: Stop once no entry of the projected gradient exceeds this in magnitude.
        in_axes: For a batch of independent problems: the batch axis of `x0` and of each of `args`,
            or None for one that all problems share. Every field of the result gains a first axis.

    Example:
        >>> def bowl(x):
        ...     return np.sum((x - [1.0, -2.0]) ** 2), 2 * (x - [1.0, -2.0])
        >>> result = ga.minimize(bowl, [5, 5], jac=True, lower=0)
        >>> result.x.round(6), result.success
        (array([1., 0.]), True)
    """
    limits = Limits.checked(tol, gtol, max_iter, max_eval, history_size)
    check_functions(fun, jac, callback, in_axes)
    if in_axes is not None:
        return minimize_batch(fun, jac, Problems(x0, args, in_axes, bounds, lower, upper), limits)
    packing = packing_for(x0, start_of)
    if isinstance(packing, PairPacking):
        packing.check_bounds(bounds, lower, upper)
    box = box_for(packing, bounds, lower, upper)
    objective, args = with_gradient(fun, jac), args if isinstance(args, tuple) else (args,)
    after_iterations = None if callback is None else lambda r: callback(r) if r.nit else None
    return solve(objective, packing, box, limits, after_iterations, jac, args)

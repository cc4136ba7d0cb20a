"""`minimize` as a method of `scipy.optimize.minimize`."""

import inspect
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import LbfgsInvHessProduct, OptimizeResult, OptimizeWarning

from .._containers.parameters import Parameters
from .._errors import InvalidArgumentError, NotDifferentiableError
from .._solvers import Result, StopReason
from .._solvers.bounds import box_for
from .._solvers.differences import Differences
from .._solvers.lbfgs.descent import Limits
from .._solvers.objectives import solve, with_gradient
from .._solvers.packing import Packing, count, loss_as_float

# As SciPy's L-BFGS-B reports them.
_STATUS = {
    StopReason.CONVERGED: 0,
    StopReason.MAX_ITER: 1,
    StopReason.MAX_EVAL: 1,
    StopReason.STALLED: 2,
    StopReason.NON_FINITE: 2,
    StopReason.CALLBACK: 99,
}


def lbfgs(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    jac: bool | Callable[..., Any] | None = None,
    *,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., object] | None = None,
    tol: float | None = None,
    ftol: float | None = None,
    gtol: float | None = None,
    maxiter: int = 15000,
    maxfun: int = 15000,
    maxcor: int = 10,
    disp: bool = False,
    maxls: int = 30,
    **unknown_options: Any,
) -> Any:
    """Run `gradarray.minimize` as `scipy.optimize.minimize(fun, x0, method=lbfgs)`.

    The options have the names of L-BFGS-B's. Without `jac`, `fun` is differentiated exactly if
    it can be, and by finite differences within the bounds if not, or if they contradict the
    traced gradient at the start or at the end.

    Args:
        fun: The objective, as in SciPy; so too `x0`, `args`, `jac`, `bounds` and `callback`.
        hess: Not used, and warned about; so too `hessp` and unknown options.
        constraints: Refused: only bounds are supported.
        tol: Stop once the relative decrease in `fun` stays below this.
        ftol: Replaces `tol`.
        gtol: Stop once no entry of the projected gradient exceeds this in magnitude.
        maxiter: The most iterations.
        maxfun: The most evaluations of the objective and its gradient. Calls for differences are
            not limited by it, but are counted in `nfev`.
        maxcor: The most curvature pairs kept.
        disp: Print the closing message.
        maxls: The most evaluations in one line search.

    Returns:
        An `OptimizeResult` with `x`, `fun`, `jac`, `hess_inv`, `nit`, `nfev`, `njev`, `status`,
        `success` and `message`. As in SciPy, `hess_inv` is a rough estimate from the last steps.

    Example:
        >>> from scipy.optimize import minimize, rosen, rosen_der
        >>> from gradarray.scipy import lbfgs
        >>> minimize(rosen, [-1.2, 1.0], jac=rosen_der, method=lbfgs).x.round(6)
        array([1., 1.])
    """
    if constraints:
        raise InvalidArgumentError("lbfgs supports bounds, but no other constraints")
    if hess is not None or hessp is not None:
        warnings.warn("lbfgs does not use hess or hessp", RuntimeWarning, stacklevel=3)
    if unknown_options:
        names = ", ".join(unknown_options)
        warnings.warn(f"Unknown solver options: {names}", OptimizeWarning, stacklevel=3)
    # SciPy takes any float as a limit.
    maxiter, maxcor = count("maxiter", maxiter, 0, True), count("maxcor", maxcor, 0, True)
    maxfun, maxls = count("maxfun", maxfun, 1, True), count("maxls", maxls, 1, True)
    limits = Limits.checked(tol if ftol is None else ftol, gtol, maxiter, maxfun, maxcor)
    x0 = np.atleast_1d(x0)
    x0 = x0 if x0.dtype == np.float32 else x0.astype(np.float64)
    args = args if isinstance(args, tuple) else (args,)
    packing = Packing(Parameters(x0))
    box = box_for(packing, bounds, None, None)
    lower, upper = (np.broadcast_to(side, x0.size) for side in box or (-np.inf, np.inf))
    notify, calls = _scipy_callback(callback), 0
    pairs = _CurvaturePairs(maxcor)

    def counted(x: Any) -> Any:
        nonlocal calls
        calls += 1
        return fun(x, *args)

    def run(objective: Callable[[Any], Any]) -> Result:
        def observe(result: Result) -> None:
            pairs.record(result)
            if result.nit:
                notify(result)

        return solve(objective, packing, box, limits._replace(max_trials=maxls), observe)

    if jac:
        result = run(with_gradient(counted, (lambda x: jac(x, *args)) if callable(jac) else jac))
    else:
        start = np.clip(x0.ravel(), lower, upper).astype(x0.dtype)
        differences = Differences(
            lambda x: loss_as_float(counted(x.reshape(x0.shape))), start, lower, upper
        )
        result = _traced_run(run, counted, start.reshape(x0.shape), differences) or run(
            differences.value_and_grad
        )
    if disp:
        print(result.message)
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        jac=result.jac,
        hess_inv=pairs.inverse_hessian(x0.size),
        nit=result.nit,
        nfev=calls,
        njev=result.nfev,
        status=_STATUS[result.reason or StopReason.CALLBACK],
        success=result.success,
        message=result.message,
    )


def _traced_run(
    run: Callable[[Callable[[Any], Any]], Result],
    fun: Callable[[Any], Any],
    start: np.ndarray,
    differences: Differences,
) -> Result | None:
    """A run on traced gradients, or None if `fun` cannot be traced or tracing changes it."""
    traced = with_gradient(fun, None)
    try:
        loss, gradient = traced(start.copy())
    except Exception:
        # SciPy's users may write anything that works on an ndarray. A real fault will come again.
        return None
    if gradient is None or differences.contradicts(start, loss_as_float(loss), gradient):
        return None
    try:
        result = run(traced)
    except NotDifferentiableError:
        return None
    # An error that is small beside the gradient at the start stands out where the gradient is 0.
    has_ended = result.reason not in (StopReason.CALLBACK, StopReason.MAX_ITER, StopReason.MAX_EVAL)
    return (
        None if has_ended and differences.contradicts(result.x, result.fun, result.jac) else result
    )


class _CurvaturePairs:
    """The last steps and gradient changes. The solver's own are lost in its closing restarts."""

    def __init__(self, capacity: int) -> None:
        self._pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=capacity)

    def record(self, result: Result) -> None:
        x, gradient = result.x.flatten(), result.jac.flatten()
        if result.nit:
            with np.errstate(all="ignore"):
                step, change = x - self._x, gradient - self._gradient
                # Over a very short step, the gradient's change is rounding.
                is_long = np.any(abs(step) > np.sqrt(np.finfo(x.dtype).eps) * abs(x))
                if is_long and 0 < np.sum(step * change) < np.inf:
                    self._pairs.append((step, change))
        else:
            self._pairs.clear()
        self._x: np.ndarray = x
        self._gradient: np.ndarray = gradient

    def inverse_hessian(self, size: int) -> Any:
        pairs = np.array(self._pairs, float).reshape(len(self._pairs), 2, size)
        return LbfgsInvHessProduct(pairs[:, 0], pairs[:, 1])


def _scipy_callback(callback: Callable[..., object] | None) -> Callable[[Result], object]:
    """SciPy tells its two kinds of callback apart by the parameter's name."""
    if callback is None:
        return lambda result: None
    try:
        names = set(inspect.signature(callback).parameters)
    except ValueError:  # Some built-in functions have no signature.
        names = set()
    if names == {"intermediate_result"}:
        return lambda r: callback(intermediate_result=OptimizeResult(x=r.x, fun=r.fun))
    return lambda result: callback(result.x)

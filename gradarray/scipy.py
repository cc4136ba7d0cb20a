"""`minimize` as a method of `scipy.optimize.minimize`."""

import inspect
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, OptimizeWarning

from . import _scalars
from ._autodiff import stop_gradient
from ._errors import InvalidArgumentError, NotDifferentiableError
from ._optim.lbfgs import Result, StopReason, minimize
from ._optim.lbfgs.bounds import box_for
from ._optim.lbfgs.packing import Packing, loss_as_float
from ._parameters import Parameters

__all__ = ["lbfgs"]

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
    **unknown_options: Any,
) -> Any:
    """Run `gradarray.minimize` as `scipy.optimize.minimize(fun, x0, method=lbfgs)`.

    The options have the names of L-BFGS-B's. Without `jac`, `fun` is differentiated exactly if
    it can be, and by central differences within the bounds if not.

    Args:
        fun: The objective, as in SciPy; so too `x0`, `args`, `jac`, `bounds` and `callback`.
        hess: Not used, and warned about; so too `hessp` and unknown options.
        constraints: Refused: only bounds are supported.
        tol: Stop once the relative decrease in `fun` stays below this.
        ftol: Replaces `tol`.
        gtol: Stop after an iteration that leaves no element of the projected gradient above this.
        maxiter: The most iterations.
        maxfun: The most evaluations of the objective and its gradient. Calls for differences are
            not limited by it, but are counted in `nfev`.
        maxcor: The most curvature pairs kept.
        disp: Print the closing message.

    Returns:
        An `OptimizeResult` with `x`, `fun`, `jac`, `nit`, `nfev`, `njev`, `status`, `success`
        and `message`.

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
    gtol = None if gtol is None else _scalars.in_range("gtol", gtol)
    x0 = np.atleast_1d(x0)
    x0 = x0 if x0.dtype == np.float32 else x0.astype(np.float64)
    lower, upper = box_for(Packing(Parameters(x0)), bounds, None, None) or (-np.inf, np.inf)
    notify = _scipy_callback(callback)
    calls, met_gtol = 0, False

    def counted(x: Any, *args: Any) -> Any:
        nonlocal calls
        calls += 1
        return fun(x, *args)

    def checked(x: Any, *args: Any) -> Any:
        """`counted`, refused if tracing changes its value at the start."""
        loss = counted(x, *args)
        if calls == 1:
            traced = loss_as_float(stop_gradient(loss))
            plain = loss_as_float(counted(np.array(stop_gradient(x)), *args))
            if not math.isclose(traced, plain, rel_tol=math.sqrt(np.finfo(x0.dtype).eps)):
                raise NotDifferentiableError("fun has another value on a plain array")
        return loss

    def observe(result: Result) -> None:
        nonlocal met_gtol
        notify(result)
        if gtol is not None:
            projected = np.clip(result.jac, result.x - upper, result.x - lower)
            if met_gtol := bool(np.abs(projected).max() <= gtol):
                raise StopIteration

    def run(jac: Any) -> Result:
        return minimize(
            counted if jac else checked,
            x0,
            args,
            jac=jac,
            lower=lower,
            upper=upper,
            tol=tol if ftol is None else ftol,
            max_iter=_as_count(maxiter),
            max_eval=_as_count(maxfun),
            history_size=_as_count(maxcor),
            callback=None if callback is None and gtol is None else observe,
        )

    try:
        result = run(jac)
    except Exception as error:
        # SciPy's users may write anything that works on an ndarray. A real fault will come again.
        if jac or not (calls <= 2 or isinstance(error, NotDifferentiableError)):
            raise
        result = run(lambda x, *args: _differences(counted, x, args, lower, upper))
    status = 0 if met_gtol else _STATUS[result.reason or StopReason.CALLBACK]
    message = "the projected gradient is within gtol" if met_gtol else result.message
    if disp:
        print(message)
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        jac=result.jac,
        nit=result.nit,
        nfev=calls,
        njev=result.nfev,
        status=status,
        success=status == 0,
        message=message,
    )


def _as_count(limit: Any) -> Any:
    """SciPy takes limits such as 1e4 and inf."""
    if isinstance(limit, float | np.floating) and limit >= 0:
        return int(min(float(limit), sys.maxsize))
    return limit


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


def _differences(
    fun: Callable[..., Any], x: np.ndarray, args: tuple[Any, ...], lower: Any, upper: Any
) -> np.ndarray:
    """Central differences, which a bound makes lopsided or one-sided."""
    reach = np.finfo(x.dtype).eps ** (1 / 3) * np.maximum(np.abs(x), 1)
    below, above = np.maximum(x - reach, lower), np.minimum(x + reach, upper)

    def loss_at(index: int, value: float) -> float:
        point = x.copy()
        point[index] = value
        return loss_as_float(fun(point, *args))

    gradient = np.zeros_like(x)
    for i, (left, right) in enumerate(zip(below.tolist(), above.tolist(), strict=True)):
        if left < right:
            gradient[i] = (loss_at(i, right) - loss_at(i, left)) / (right - left)
    return gradient

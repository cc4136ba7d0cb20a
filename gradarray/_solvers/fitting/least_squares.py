"""`least_squares`: its arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import scalars
from ..._containers.parameters import Parameters
from ..._containers.tree import Tree
from ..._errors import InvalidArgumentError
from ..lbfgs.descent import Limits
from ..problems import Problems, check_functions
from .losses import loss_named
from .residuals import Method, Residuals
from .result import Fit
from .run import Run


def least_squares(
    fun: Callable[..., Any],
    x0: Parameters | Tree,
    args: Any = (),
    *,
    jac: bool | Callable[..., Any] | None = None,
    lower: Tree = None,
    upper: Tree = None,
    loss: str | Callable[..., Any] = "linear",
    f_scale: float = 1.0,
    absolute_sigma: bool = False,
    tol: float | None = None,
    max_iter: int = 15000,
    max_eval: int = 15000,
    callback: Callable[[Fit], object] | None = None,
    in_axes: int | tuple[int | None, ...] | None = None,
) -> Fit:
    """Minimise half the sum of squares of `fun`'s result, and find the errors of the variables.

    The method is Levenberg-Marquardt with exact Jacobians and a QR factorisation, in the library,
    device and dtype of `x0`. If `fun` comes from `jit`, each whole iteration is compiled.

    Args:
        fun: Called as `fun(x, *args)`. Returns the residuals: an array, or a tree of them.
            A complex one counts as two.
        x0: The start, as in `minimize`.
        args: Further arguments of `fun` and `jac`.
        jac: `None` to differentiate `fun`; `True` if `fun` returns `(residuals, Jacobian)`; or a
            function, called like `fun`, that returns the Jacobian. That is a matrix with a row for
            each residual and a column for each variable, or a tree such as `jacobian` gives.
        lower: As in `minimize`. Equal bounds fix a variable.
        upper: Like `lower`.
        loss: `"linear"`, `"soft_l1"`, `"huber"`, `"cauchy"`, `"arctan"` or a function, as in SciPy.
        f_scale: The size of residual beyond which a robust loss counts it less.
        absolute_sigma: Whether the residuals are in units of their known standard deviations.
            Otherwise their variance is estimated from their scatter.
        tol: Stop once a full Gauss-Newton step would lower the cost by less than this share of it.
            By default, that is the precision of the dtype.
        max_iter: The most steps taken.
        max_eval: The most points evaluated.
        callback: Called with a result after each step. It may raise `StopIteration`.
        in_axes: For a batch of independent problems: the batch axis of `x0` and of each of `args`,
            or None for one that all problems share. Every field of the result gains a first axis.

    Returns:
        An object with `x`, `nit`, `nfev`, `reason`, `success` and `message`, as in `minimize`;
        the `cost`; the residuals `fun`; the `covariance` of all variables in order, as in SciPy's
        `curve_fit`; and `stderr`, the roots of its diagonal in a tree like `x`. That is 0 for a
        fixed variable, and infinite for one that the data do not determine.

    Example:
        >>> t, y = np.arange(4.0), np.array([1.0, 3.1, 4.9, 7.0])
        >>> fit = ga.least_squares(lambda p: p[0] + p[1] * t - y, [0, 0])
        >>> fit.x.round(3), fit.stderr.round(3)
        (array([1.03, 1.98]), array([0.079, 0.042]))
    """
    limits = Limits.checked(tol, None, max_iter, max_eval, 0)
    check_functions(fun, jac, callback, in_axes)
    f_scale = scalars.positive("f_scale", f_scale)
    absolute_sigma = scalars.flag("absolute_sigma", absolute_sigma)
    problems = Problems(x0, args, in_axes, None, lower, upper)
    if not problems.variables.size:
        raise InvalidArgumentError("x0 has no variable to fit")
    if jac and any(leaf.is_complex for leaf in problems.variables.leaves):
        raise InvalidArgumentError(
            "jac is not taken with complex variables; leave it out, or make the real and "
            "imaginary parts variables of their own"
        )
    method = Method(problems.variables, problems.axes, jac or None, loss_named(loss), limits.tol)
    residuals = Residuals(fun, method, problems.template, f_scale)
    # A trial may well overflow, and is then only rejected.
    with np.errstate(all="ignore"), problems.library.selecting(problems.starts):
        return Run(problems, residuals, limits, absolute_sigma).fit(callback)

"""What a run of L-BFGS reports."""

import enum
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._compat import keep_pickled_names
from .._containers.tree import Tree


class StopReason(enum.Enum):
    """Why `minimize` or `LBFGS.step` returned.

    Attributes:
        CONVERGED: A minimum was reached, or the start was one. This is the only success.
        MAX_ITER: The iterations ran out.
        MAX_EVAL: The evaluations ran out.
        STALLED: The loss will not fall, though the gradient says that it should. The gradient
            may be wrong, or the dtype too narrow for the problem.
        NON_FINITE: The loss or gradient is not finite at the start, or wherever the next step goes.
        CALLBACK: The callback raised `StopIteration`.
    """

    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    MAX_EVAL = "max_eval"
    STALLED = "stalled"
    NON_FINITE = "non_finite"
    CALLBACK = "callback"


@dataclass(frozen=True, eq=False)
class Result:
    """Where a run of L-BFGS ended, and why.

    After `minimize` with `in_axes`, each field has an entry for each problem: `reason` and
    `message` in lists, `nit`, `nfev` and `success` in NumPy arrays, and the rest in the start's
    library.

    Attributes:
        x: The last accepted point, in the structure of the start.
        fun: The loss there.
        jac: The gradient there, in the same structure, with `None` for frozen leaves and for a
            tied group's later names.
        nit: The iterations of this call.
        nfev: The evaluations of this call.
        reason: Why it stopped; `None` in what a callback gets, since the run is still going.
        message: The reason in words.
    """

    x: Tree
    fun: float
    jac: Tree
    nit: int
    nfev: int
    reason: StopReason | None
    message: str

    @property
    def success(self) -> bool:
        """Whether `reason` is `StopReason.CONVERGED`."""
        return successes(self.reason)


def successes(reason: Any) -> Any:
    """A bool, or for a list of reasons a NumPy array of them."""
    if isinstance(reason, list):
        return np.array([one is StopReason.CONVERGED for one in reason], bool)
    return reason is StopReason.CONVERGED


class Stop(NamedTuple):
    """The last two fields of a `Result`."""

    reason: StopReason | None
    message: str


_converged, _stalled = partial(Stop, StopReason.CONVERGED), partial(Stop, StopReason.STALLED)

RUNNING = Stop(None, "still running")
NOTHING_TO_DO = _converged("there is nothing to train")
OUT_OF_ITERATIONS = Stop(StopReason.MAX_ITER, "max_iter iterations were made")
OUT_OF_EVALUATIONS = Stop(StopReason.MAX_EVAL, "max_eval evaluations were made")
NON_FINITE_START = Stop(StopReason.NON_FINITE, "the loss or gradient is not finite at the start")
NON_FINITE_STEP = Stop(StopReason.NON_FINITE, "the next step makes the loss or gradient non-finite")
STALLED = _stalled(
    "the loss does not fall though the gradient says that it should; "
    "the gradient may be wrong, or the dtype too narrow for this problem",
)
SMALL_GRADIENT = _converged("the gradient is within tolerance_grad")
SMALL_CHANGE = _converged("the change is within tolerance_change")

# These are for `minimize` alone.
CALLBACK = Stop(StopReason.CALLBACK, "the callback raised StopIteration")
AT_PRECISION = _converged("the precision allows no more progress")
CONFIRMED = _converged("the loss is within rounding of a minimum")
WITHIN_TOL = _converged("the relative decrease stays below tol")
WITHIN_GTOL = _converged("the projected gradient is within gtol")
TENDS_TO_ZERO = _converged("the loss tends to 0, and is negligible beside the first")
STATIONARY = _converged("the gradient is zero, or points out of the bounds")
LOSS_TOO_COARSE = _stalled("the dtype is too narrow for the loss to show its changes")
ILL_CONDITIONED = _stalled(
    "the loss still falls along a valley too narrow to follow; "
    "rescale or centre the variables, use a wider dtype, or smooth any kink in the loss",
)
DIVERGING = _stalled(
    "x grows without limit while the loss levels off, so this is no minimum; "
    "try another start, bounds or a penalty",
)

# And these for `least_squares`.
NO_RESIDUALS = _converged("the residuals are 0 to within rounding")
NON_FINITE_FIT = Stop(StopReason.NON_FINITE, "a residual or its slope is not finite at the start")
PLATEAU = _stalled(
    "the residuals do not depend here on a variable, or on a combination of them, so this is "
    "a plateau and no minimum; try another start, or bounds",
)
SADDLE = _stalled(
    "some variable has no effect here, but would if it or another moved, so this is a saddle point "
    "and no minimum; try another start, with no variable at 0",
)
NO_EFFECT = _stalled(
    "some variable has had no effect on the residuals, so it has not been fitted and this may be "
    "a plateau; start it where it matters, or fix it with equal bounds",
)
BLURRED = _stalled(
    "the effects of some variables differ by less than the dtype can follow, so the cost may not "
    "be least; subtract a typical value from inputs that are far from 0, or use a wider dtype",
)
ONE_RESIDUAL = (
    "but fun returned one number, which cannot determine several variables: "
    "return the residuals without squaring or summing them, or use minimize"
)
NO_DESCENT = _stalled(
    "the cost does not fall though the Jacobian says that it should; x may be drifting without "
    "limit, the Jacobian may be wrong, or the dtype too narrow for this problem",
)


keep_pickled_names(Result, StopReason)

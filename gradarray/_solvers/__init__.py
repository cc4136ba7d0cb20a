"""Methods that call the user's function: `minimize`, `least_squares` and `LBFGS`."""

from .fitting.least_squares import least_squares
from .lbfgs.optimizer import LBFGS
from .minimizer import minimize
from .result import Result, StopReason
from .standard_errors import standard_errors

__all__ = ["LBFGS", "Result", "StopReason", "least_squares", "minimize", "standard_errors"]

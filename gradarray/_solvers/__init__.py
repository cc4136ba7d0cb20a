"""Methods that call the user's function: `minimize` and `LBFGS`."""

from .lbfgs.optimizer import LBFGS
from .minimizer import minimize
from .result import Result, StopReason
from .standard_errors import standard_errors

__all__ = ["LBFGS", "Result", "StopReason", "minimize", "standard_errors"]

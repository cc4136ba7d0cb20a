"""Methods that call the user's function: `minimize` and `LBFGS`."""

from .lbfgs.optimizer import LBFGS
from .minimizer import minimize
from .result import Result, StopReason

__all__ = ["LBFGS", "Result", "StopReason", "minimize"]

"""L-BFGS: the stepwise optimizer and `minimize`, which share a history and a line search."""

from .minimizer import minimize
from .optimizer import LBFGS
from .result import Result, StopReason

__all__ = ["LBFGS", "Result", "StopReason", "minimize"]

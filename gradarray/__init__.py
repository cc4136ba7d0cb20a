"""Gradients and optimizers for NumPy, CuPy, torch and any other Array API library."""

from ._errors import (
    CheckpointError,
    GradArrayError,
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidScalarError,
    NotDifferentiableError,
    ParameterMismatchError,
    QuantizedGradientError,
    RowIndexError,
    TapeConsumedError,
    UnknownParametersError,
    ValidationError,
)
from ._gradients import Gradients
from ._parameters import Parameters
from ._runtime import RuntimeInfo, runtime_info, set_backend, set_num_threads
from ._sparse import SparseRows

__version__ = "0.1.0"

__all__ = [
    "CheckpointError",
    "GradArrayError",
    "Gradients",
    "InvalidArgumentError",
    "InvalidDTypeError",
    "InvalidScalarError",
    "NotDifferentiableError",
    "ParameterMismatchError",
    "Parameters",
    "QuantizedGradientError",
    "RowIndexError",
    "RuntimeInfo",
    "SparseRows",
    "TapeConsumedError",
    "UnknownParametersError",
    "ValidationError",
    "runtime_info",
    "set_backend",
    "set_num_threads",
]

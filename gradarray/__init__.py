"""Gradients and optimizers for NumPy, CuPy, torch and any other Array API library."""

from ._autodiff import (
    Tape,
    array_namespace,
    check_grads,
    cross_entropy,
    custom_vjp,
    embedding,
    embedding_bag,
    gelu,
    grad,
    log_softmax,
    logsumexp,
    relu,
    sigmoid,
    softmax,
    softplus,
    stop_gradient,
    value_and_grad,
    vjp,
)
from ._checkpoint import load, save
from ._errors import (
    CheckpointError,
    GradArrayError,
    GradientMismatchError,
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
from ._optim.adagrad import Adagrad
from ._optim.adam import Adam, AdamW
from ._optim.base import Optimizer
from ._optim.combined import combine
from ._optim.lbfgs import LBFGS, Result, StopReason, minimize
from ._optim.loss_scaler import LossScaler
from ._optim.rmsprop import RMSprop
from ._optim.row_adagrad import RowAdagrad
from ._optim.sgd import SGD
from ._optim.step import StepInfo
from ._parameters import Parameters
from ._runtime import RuntimeInfo, runtime_info, set_backend, set_num_threads
from ._sparse import SparseRows

__version__ = "0.1.0"

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CheckpointError",
    "GradArrayError",
    "GradientMismatchError",
    "Gradients",
    "InvalidArgumentError",
    "InvalidDTypeError",
    "InvalidScalarError",
    "LossScaler",
    "NotDifferentiableError",
    "Optimizer",
    "ParameterMismatchError",
    "Parameters",
    "QuantizedGradientError",
    "RMSprop",
    "Result",
    "RowAdagrad",
    "RowIndexError",
    "RuntimeInfo",
    "SparseRows",
    "StepInfo",
    "StopReason",
    "Tape",
    "TapeConsumedError",
    "UnknownParametersError",
    "ValidationError",
    "array_namespace",
    "check_grads",
    "combine",
    "cross_entropy",
    "custom_vjp",
    "embedding",
    "embedding_bag",
    "gelu",
    "grad",
    "load",
    "log_softmax",
    "logsumexp",
    "minimize",
    "relu",
    "runtime_info",
    "save",
    "set_backend",
    "set_num_threads",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]

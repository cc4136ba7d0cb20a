"""Gradients and optimizers for NumPy, CuPy, torch and any other Array API library."""

import importlib as _importlib
import typing as _typing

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
from ._parameters import Parameters
from ._runtime import RuntimeInfo, runtime_info, set_backend, set_num_threads
from ._sparse import SparseRows

if _typing.TYPE_CHECKING:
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
    from ._optim.adagrad import Adagrad
    from ._optim.adam import Adam, AdamW
    from ._optim.base import Optimizer
    from ._optim.combined import CombinedOptimizer, combine
    from ._optim.lbfgs import LBFGS, Result, StopReason, minimize
    from ._optim.loss_scaler import LossScaler
    from ._optim.rmsprop import RMSprop
    from ._optim.row_adagrad import RowAdagrad
    from ._optim.sgd import SGD
    from ._optim.step import StepInfo
else:

    def __getattr__(name: str) -> object:
        """Import a part when it is first used, so that a program pays only for its own."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(_MODULE_OF.get(name, "._autodiff"), __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_MODULE_OF = {
    **dict.fromkeys(("load", "save"), "._checkpoint"),
    **dict.fromkeys(("Adam", "AdamW"), "._optim.adam"),
    **dict.fromkeys(("CombinedOptimizer", "combine"), "._optim.combined"),
    **dict.fromkeys(("LBFGS", "Result", "StopReason", "minimize"), "._optim.lbfgs"),
    "Adagrad": "._optim.adagrad",
    "LossScaler": "._optim.loss_scaler",
    "Optimizer": "._optim.base",
    "RMSprop": "._optim.rmsprop",
    "RowAdagrad": "._optim.row_adagrad",
    "SGD": "._optim.sgd",
    "StepInfo": "._optim.step",
}

__version__ = "0.1.0"

__all__ = [
    "LBFGS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "CheckpointError",
    "CombinedOptimizer",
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

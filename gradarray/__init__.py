"""Gradients and optimizers for NumPy, CuPy, torch and any other Array API library."""

import dis as _dis
import importlib as _importlib
import sys as _sys
import typing as _typing

from ._backends.runtime import RuntimeInfo as RuntimeInfo
from ._backends.runtime import runtime_info as runtime_info
from ._backends.runtime import set_backend as set_backend
from ._backends.runtime import set_num_threads as set_num_threads
from ._containers.gradients import Gradients as Gradients
from ._containers.parameters import Parameters as Parameters
from ._containers.sparse import SparseRows as SparseRows

# The imports below are the one list of public names. `X as X` tells type checkers that X is one.
from ._errors import CheckpointError as CheckpointError
from ._errors import GradArrayError as GradArrayError
from ._errors import GradientMismatchError as GradientMismatchError
from ._errors import InvalidArgumentError as InvalidArgumentError
from ._errors import InvalidDTypeError as InvalidDTypeError
from ._errors import InvalidScalarError as InvalidScalarError
from ._errors import NotDifferentiableError as NotDifferentiableError
from ._errors import ParameterMismatchError as ParameterMismatchError
from ._errors import QuantizedGradientError as QuantizedGradientError
from ._errors import RowIndexError as RowIndexError
from ._errors import TapeConsumedError as TapeConsumedError
from ._errors import UnknownParametersError as UnknownParametersError
from ._errors import ValidationError as ValidationError

__version__ = "0.1.0"

if _typing.TYPE_CHECKING:
    from ._autodiff import Tape as Tape
    from ._autodiff import array_namespace as array_namespace
    from ._autodiff import check_grads as check_grads
    from ._autodiff import cross_entropy as cross_entropy
    from ._autodiff import custom_vjp as custom_vjp
    from ._autodiff import embedding as embedding
    from ._autodiff import embedding_bag as embedding_bag
    from ._autodiff import gelu as gelu
    from ._autodiff import grad as grad
    from ._autodiff import log_softmax as log_softmax
    from ._autodiff import logsumexp as logsumexp
    from ._autodiff import relu as relu
    from ._autodiff import sigmoid as sigmoid
    from ._autodiff import softmax as softmax
    from ._autodiff import softplus as softplus
    from ._autodiff import stop_gradient as stop_gradient
    from ._autodiff import value_and_grad as value_and_grad
    from ._autodiff import vjp as vjp
    from ._checkpoint import load as load
    from ._checkpoint import save as save
    from ._optim.adagrad import Adagrad as Adagrad
    from ._optim.adam import Adam as Adam
    from ._optim.adam import AdamW as AdamW
    from ._optim.base import Optimizer as Optimizer
    from ._optim.combined import CombinedOptimizer as CombinedOptimizer
    from ._optim.combined import combine as combine
    from ._optim.lion import Lion as Lion
    from ._optim.loss_scaler import LossScaler as LossScaler
    from ._optim.rmsprop import RMSprop as RMSprop
    from ._optim.row_adagrad import RowAdagrad as RowAdagrad
    from ._optim.sgd import SGD as SGD
    from ._optim.step import StepInfo as StepInfo
    from ._solvers import LBFGS as LBFGS
    from ._solvers import Result as Result
    from ._solvers import StopReason as StopReason
    from ._solvers import minimize as minimize
else:

    def _modules_by_name(code: _typing.Any) -> dict[str, str]:
        """What this file imports with `from`, read from its bytecode so that none of it runs."""
        found = {}
        for instruction in _dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval
            elif instruction.opname == "IMPORT_FROM":
                found[instruction.argval] = f"{__name__}.{module}"
        return found

    _MODULE_OF = _modules_by_name(_sys._getframe().f_code)
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        """Import a part when it is first used, so that a program pays only for its own."""
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(_importlib.import_module(_MODULE_OF[name]), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


# This lets the pickles of earlier releases find the modules that have moved.
_importlib.import_module("._compat", __name__)

"""Gradients and optimizers for NumPy, CuPy, torch and any other Array API library."""

import importlib as _importlib
import threading as _threading
import typing as _typing

from . import _compat
from ._backends.runtime import RuntimeInfo as RuntimeInfo
from ._backends.runtime import runtime_info as runtime_info
from ._backends.runtime import set_backend as set_backend
from ._backends.runtime import set_num_threads as set_num_threads
from ._containers.gradients import Gradients as Gradients
from ._containers.parameters import Parameters as Parameters
from ._containers.sparse import SparseRows as SparseRows
from ._errors import CheckpointError as CheckpointError
from ._errors import GradArrayError as GradArrayError
from ._errors import GradientMismatchError as GradientMismatchError
from ._errors import ImpureFunctionError as ImpureFunctionError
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

__version__ = "0.2.0"

_compat.keep_pickled_names(Gradients, Parameters, SparseRows)

# `X as X` tells type checkers that X is public. At run time, the table below stands for these.
if _typing.TYPE_CHECKING:
    from . import schedules as schedules
    from ._autodiff import Tape as Tape
    from ._autodiff import array_namespace as array_namespace
    from ._autodiff import check_grads as check_grads
    from ._autodiff import cross_entropy as cross_entropy
    from ._autodiff import custom_vjp as custom_vjp
    from ._autodiff import embedding as embedding
    from ._autodiff import embedding_bag as embedding_bag
    from ._autodiff import embedding_dot as embedding_dot
    from ._autodiff import gelu as gelu
    from ._autodiff import grad as grad
    from ._autodiff import hessian as hessian
    from ._autodiff import jacobian as jacobian
    from ._autodiff import jvp as jvp
    from ._autodiff import log_softmax as log_softmax
    from ._autodiff import logsumexp as logsumexp
    from ._autodiff import relu as relu
    from ._autodiff import sigmoid as sigmoid
    from ._autodiff import softmax as softmax
    from ._autodiff import softplus as softplus
    from ._autodiff import stop_gradient as stop_gradient
    from ._autodiff import value_and_grad as value_and_grad
    from ._autodiff import vjp as vjp
    from ._autodiff.remat import remat as remat
    from ._autodiff.vmap import vmap as vmap
    from ._checkpoint import load as load
    from ._checkpoint import save as save
    from ._checkpoint import warm_start as warm_start
    from ._jit.function import jit as jit
    from ._optim.adadelta import Adadelta as Adadelta
    from ._optim.adafactor import Adafactor as Adafactor
    from ._optim.adagrad import Adagrad as Adagrad
    from ._optim.adam import Adam as Adam
    from ._optim.adam import AdamW as AdamW
    from ._optim.adamax import Adamax as Adamax
    from ._optim.asgd import ASGD as ASGD
    from ._optim.base import Optimizer as Optimizer
    from ._optim.combined import CombinedOptimizer as CombinedOptimizer
    from ._optim.combined import combine as combine
    from ._optim.defined import define_optimizer as define_optimizer
    from ._optim.lion import Lion as Lion
    from ._optim.loss_scaler import LossScaler as LossScaler
    from ._optim.muon import Muon as Muon
    from ._optim.nadam import NAdam as NAdam
    from ._optim.radam import RAdam as RAdam
    from ._optim.rmsprop import RMSprop as RMSprop
    from ._optim.row_adagrad import RowAdagrad as RowAdagrad
    from ._optim.rprop import Rprop as Rprop
    from ._optim.sgd import SGD as SGD
    from ._optim.step import StepInfo as StepInfo
    from ._solvers import LBFGS as LBFGS
    from ._solvers import Result as Result
    from ._solvers import StopReason as StopReason
    from ._solvers import least_squares as least_squares
    from ._solvers import minimize as minimize
    from ._solvers.standard_errors import standard_errors as standard_errors
else:
    _LAZY = {
        "_autodiff": """Tape array_namespace check_grads cross_entropy custom_vjp embedding
            embedding_bag embedding_dot gelu grad hessian jacobian jvp log_softmax logsumexp relu
            remat sigmoid softmax softplus stop_gradient value_and_grad vjp vmap""",
        "_checkpoint": "load save warm_start",
        "_jit.function": "jit",
        "_optim.adadelta": "Adadelta",
        "_optim.adafactor": "Adafactor",
        "_optim.adagrad": "Adagrad",
        "_optim.adam": "Adam AdamW",
        "_optim.adamax": "Adamax",
        "_optim.asgd": "ASGD",
        "_optim.base": "Optimizer",
        "_optim.combined": "CombinedOptimizer combine",
        "_optim.defined": "define_optimizer",
        "_optim.lion": "Lion",
        "_optim.loss_scaler": "LossScaler",
        "_optim.muon": "Muon",
        "_optim.nadam": "NAdam",
        "_optim.radam": "RAdam",
        "_optim.rmsprop": "RMSprop",
        "_optim.row_adagrad": "RowAdagrad",
        "_optim.rprop": "Rprop",
        "_optim.sgd": "SGD",
        "_optim.step": "StepInfo",
        "_solvers": "LBFGS Result StopReason least_squares minimize standard_errors",
    }
    _MODULE_OF = {name: module for module, names in _LAZY.items() for name in names.split()}
    __all__ = sorted(
        {*_MODULE_OF, *(n for n, v in globals().items() if n[0] != "_" and callable(v))}
    )

    # Threads that import overlapping parts at once can be handed a module that is half run.
    _IMPORTING = _threading.RLock()

    def __getattr__(name: str) -> object:
        """Import a part when it is first used, so that a program pays only for its own."""
        if name == "schedules":
            return _importlib.import_module(".schedules", __name__)
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _IMPORTING:
            # Importing a submodule does not wait for another thread to finish with its package.
            _importlib.import_module(f".{_MODULE_OF[name].partition('.')[0]}", __name__)
            module = _importlib.import_module(f".{_MODULE_OF[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "schedules"})

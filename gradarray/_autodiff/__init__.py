"""Reverse-mode differentiation of code written for any Array API library.

A traced array holds a value and a node of the graph. Each recording has a level, and the value
of a traced array may itself be traced at a lower one. Rules are written with operators and `ops`,
which take plain and traced arrays alike, so the outer recording sees the inner backward pass.
"""

# The operations and the traced array refer to each other. Importing `spellings` first settles that.
from . import spellings  # noqa: F401
from .checking import check_grads
from .custom import custom_vjp
from .forward import jvp
from .jacobians import hessian, jacobian
from .remat import remat
from .rules.activations import gelu, relu, sigmoid, softplus
from .rules.embedding import embedding, embedding_bag, embedding_dot
from .rules.softmax import cross_entropy, log_softmax, logsumexp, softmax
from .spellings import array_namespace
from .tape import Tape
from .transforms import grad, stop_gradient, value_and_grad, vjp
from .vmap import vmap

__all__ = [
    "Tape",
    "array_namespace",
    "check_grads",
    "cross_entropy",
    "custom_vjp",
    "embedding",
    "embedding_bag",
    "embedding_dot",
    "gelu",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "log_softmax",
    "logsumexp",
    "relu",
    "remat",
    "sigmoid",
    "softmax",
    "softplus",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]

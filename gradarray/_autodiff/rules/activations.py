"""Activation functions, on plain and traced arrays."""

import math
from functools import partial

from ..._arrays import Array
from ..._backends import backend_for
from ..._errors import InvalidArgumentError
from .. import ops
from ..batching.core import is_batched
from ..primitive import Primitive, in_work_dtype
from ..traced import library_for, plain
from .elementwise import elementwise, from_input, from_output
from .helpers import floating
from .selections import selection

logistic = elementwise(
    lambda x: library_for(x).sigmoid(x), from_output(lambda g, y: g * (y * (1 - y)))
)
_softplus = elementwise(
    lambda x: library_for(x).softplus(x), from_input(lambda g, x: g * logistic(x))
)
_where_nonzero: Primitive = selection(
    lambda g, y: ops.masked(g, y != 0) if is_batched(y) else backend_for(g).where_nonzero(g, y),
    lambda _, g, y: partial(_where_nonzero, y=y),
)
_relu = selection(
    lambda x: backend_for(x).relu(x), lambda y, _: partial(_where_nonzero, y=plain(y))
)
_normal_cdf = elementwise(
    lambda x: library_for(x).normal_cdf(x),
    from_input(lambda g, x: g * (ops.exp(x * x * -0.5) * (2 * math.pi) ** -0.5)),
)
_wide_sigmoid, _wide_softplus, _wide_relu = map(in_work_dtype, (logistic, _softplus, _relu))


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), without overflow.

    Example:
        >>> ga.sigmoid(np.array([-1000.0, 0.0, 1000.0]))
        array([0. , 0.5, 1. ])
    """
    return _wide_sigmoid(floating("x", x))


def softplus(x: Array) -> Array:
    """log(1 + exp(x)), without overflow. `softplus(-x)` is the logistic loss, -log sigmoid(x).

    Example:
        >>> ga.softplus(np.array([-1000.0, 1000.0]))
        array([   0., 1000.])
    """
    return _wide_softplus(floating("x", x))


def relu(x: Array) -> Array:
    """max(x, 0), with derivative 0 at 0.

    Example:
        >>> ga.relu(np.array([-1.0, 2.0]))
        array([0., 2.])
    """
    return _wide_relu(floating("x", x))


def gelu(x: Array, *, approximate: str = "none") -> Array:
    """x Φ(x), where Φ is the standard normal distribution function.

    Args:
        x: A floating-point array.
        approximate: "none", or "tanh" for x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2.

    Example:
        >>> ga.gelu(np.array([0.0, 1.0])).round(4)
        array([0.    , 0.8413])
    """
    if approximate not in ("none", "tanh"):
        raise InvalidArgumentError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    return _gelu(floating("x", x), exact=approximate == "none")


@in_work_dtype
def _gelu(x: Array, exact: bool) -> Array:
    if exact:
        return x * _normal_cdf(x)
    # The gate is 0 or 1 long before the cube would overflow.
    z, slope = ops.clip(x, -30.0, 30.0), math.sqrt(8 / math.pi)
    return x * logistic(z * (z * z * (0.044715 * slope) + slope))

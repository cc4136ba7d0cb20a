"""The functions of `torch.nn.functional`, which passes every keyword, given or not."""

from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..refusals import no_rule
from ..rules import activations, softmax
from ..rules.helpers import Axis
from ..traced import is_float
from .torch_reductions import REDUCTIONS, vector_norm


def _activated(x: Array, result: Array, inplace: bool) -> Array:
    return ops.overwrite(x, result) if inplace else result


def _refuse_given(name: str, options: dict[str, Any]) -> None:
    if given := [key for key, value in options.items() if value is not None]:
        raise no_rule(f"{name} with {', '.join(given)}=")


def _reduced(losses: Array, reduction: str, weight: Array | None = None) -> Array:
    softmax.check_reduction(reduction)
    losses = losses if weight is None else losses * weight
    return losses if reduction == "none" else getattr(ops, reduction)(losses)


def relu(x: Array, inplace: bool = False) -> Array:
    return _activated(x, activations.relu(x), inplace)


def leaky_relu(x: Array, negative_slope: float = 0.01, inplace: bool = False) -> Array:
    return _activated(x, ops.where(x > 0, x, x * negative_slope), inplace)


def silu(x: Array, inplace: bool = False) -> Array:
    return _activated(x, x * activations.sigmoid(x), inplace)


def log_sigmoid(x: Array) -> Array:
    return -activations.softplus(-x)


def linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    product = ops.matmul(input, weight.T)
    return product if bias is None else product + bias


def normalize(x: Array, p: float = 2.0, dim: Axis = 1, eps: float = 1e-12) -> Array:
    return x / ops.clip(vector_norm(x, p, dim, keepdims=True), eps)


def mse_loss(input: Array, target: Array, reduction: str = "mean", **others: Any) -> Array:
    _refuse_given("mse_loss", others)
    return _reduced(ops.square(ops.subtract(input, target)), reduction)


def binary_cross_entropy_with_logits(
    input: Array,
    target: Array,
    weight: Array | None = None,
    reduction: str = "mean",
    pos_weight: Array | None = None,
    **others: Any,
) -> Array:
    _refuse_given("binary_cross_entropy_with_logits", others)
    if input.shape != target.shape:
        raise InvalidArgumentError(
            f"the target must have shape {tuple(input.shape)}, got {tuple(target.shape)}"
        )
    positive = target if pos_weight is None else target * pos_weight
    losses = activations.softplus(-input) * positive + activations.softplus(input) * (1 - target)
    return _reduced(losses, reduction, weight)


def cross_entropy(
    input: Array,
    target: Array,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    **others: Any,
) -> Array:
    _refuse_given("cross_entropy", others)
    return softmax.cross_entropy(
        input,
        target,
        axis=min(1, input.ndim - 1),
        reduction=reduction,
        ignore_index=None if is_float(target) else ignore_index,
        label_smoothing=label_smoothing,
    )


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (relu, leaky_relu, silu, log_sigmoid, linear, normalize, mse_loss)},
    "binary_cross_entropy_with_logits": binary_cross_entropy_with_logits,
    "cross_entropy": cross_entropy,
    "logsigmoid": log_sigmoid,
    "gelu": activations.gelu,
    "softplus": activations.softplus,
    "softmax": REDUCTIONS["softmax"],
    "log_softmax": REDUCTIONS["log_softmax"],
}

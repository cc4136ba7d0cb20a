"""The functions of `torch.nn.functional`, which passes every keyword, given or not."""

from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..refusals import no_rule
from ..rules import activations, softmax
from ..rules import embedding as lookups
from ..rules.helpers import Axis
from ..traced import is_float, plain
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


def _looked_up_in(
    name: str, weight: Array, padding_idx: int | None, sparse: bool, **others: Any
) -> tuple[Array, int | None]:
    """The table, whose gradient is made dense unless `sparse`, and the padding row."""
    _refuse_given(name, {key: None if value is False else value for key, value in others.items()})
    if weight.ndim != 2:
        raise InvalidArgumentError(f"weight must have two dimensions, got {weight.ndim}")
    height = weight.shape[0]
    if padding_idx is not None and not -height <= padding_idx < height:
        raise InvalidArgumentError(f"padding_idx {padding_idx} is outside the {height} rows")
    # Only a leaf's gradient stays sparse, so one more node makes it dense.
    table = weight if sparse else ops.reshape(weight, weight.shape)
    return table, None if padding_idx is None else padding_idx % height


def embedding(
    input: Array,
    weight: Array,
    padding_idx: int | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    **others: Any,
) -> Array:
    table, padding = _looked_up_in("embedding", weight, padding_idx, sparse, **others)
    rows = lookups.embedding(table, input, padding)
    if padding is None:
        return rows
    # torch gives the padding row as it stands, as a constant.
    return ops.where((input == padding)[..., None], plain(weight)[padding].detach(), rows)


def embedding_bag(
    input: Array,
    weight: Array,
    offsets: Array | None = None,
    norm_type: float = 2.0,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Array | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    **others: Any,
) -> Array:
    table, padding = _looked_up_in("embedding_bag", weight, padding_idx, sparse, **others)
    if input.ndim != (2 if offsets is None else 1):
        raise InvalidArgumentError("input must be 2-D without offsets, or 1-D with them")
    if per_sample_weights is not None and mode != "sum":
        raise InvalidArgumentError(f"per_sample_weights needs mode='sum', got {mode!r}")
    bags = lookups.embedding_bag(
        table, input, offsets, mode=mode, weights=per_sample_weights, padding_id=padding
    )
    # The last offset then ends the last bag, and starts one of whatever ids are left over.
    return bags[:-1] if include_last_offset and offsets is not None else bags


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (relu, leaky_relu, silu, log_sigmoid, linear, normalize, mse_loss)},
    "binary_cross_entropy_with_logits": binary_cross_entropy_with_logits,
    "cross_entropy": cross_entropy,
    "embedding": embedding,
    "embedding_bag": embedding_bag,
    "logsigmoid": log_sigmoid,
    "gelu": activations.gelu,
    "softplus": activations.softplus,
    "softmax": REDUCTIONS["softmax"],
    "log_softmax": REDUCTIONS["log_softmax"],
}

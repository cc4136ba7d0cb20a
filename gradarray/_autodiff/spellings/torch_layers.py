"""torch's convolutions and layer normalisation."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..primitive import in_work_dtype
from ..rules.formulas import refuse_complex
from ..rules.helpers import as_tuple
from .numpy_shapes import pad


def layer_norm(
    x: Array, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Array:
    shape = as_tuple(normalized_shape)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise InvalidArgumentError(f"the shape {tuple(x.shape)} does not end in {shape}")
    y = _normalised(x, weight, bias, axes=range(-len(shape), 0), eps=eps)
    return ops.astype(y, x.dtype, copy=False)


@in_work_dtype
def _normalised(x: Array, weight: Any, bias: Any, axes: range, eps: float) -> Array:
    refuse_complex("layer_norm", x, weight, bias)
    y = x - ops.mean(x, axes, keepdims=True)
    y = y / ops.sqrt(ops.mean(y * y, axes, keepdims=True) + eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _convolution(ndim: int) -> Callable[..., Array]:
    def per_axis(numbers: Any) -> tuple[int, ...]:
        return as_tuple(numbers) * (ndim if len(as_tuple(numbers)) == 1 else 1)

    def convolve(
        x: Array,
        weight: Array,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Array:
        if x.ndim == ndim + 1:
            return convolve(x[None], weight, bias, stride, padding, dilation, groups)[0]
        if not x.ndim == weight.ndim == ndim + 2 or x.shape[1] != weight.shape[1] * groups:
            raise InvalidArgumentError(
                f"conv{ndim}d with groups={groups} cannot take an input of shape "
                f"{tuple(x.shape)} and a weight of shape {tuple(weight.shape)}"
            )
        steps = zip(weight.shape[2:], per_axis(dilation), strict=True)
        offsets = [range(0, size * step, step) for size, step in steps]
        if padding == "same":
            widths = [(own[-1] // 2, (own[-1] + 1) // 2) for own in offsets]
        else:
            widths = [(width, width) for width in per_axis(0 if padding == "valid" else padding)]
        x = pad(x, [(0, 0), (0, 0), *widths])
        return _as_product(
            x, weight, bias, offsets=offsets, strides=per_axis(stride), groups=groups
        )

    return convolve


@in_work_dtype
def _as_product(
    x: Array, weight: Array, bias: Any, offsets: list[range], strides: Any, groups: int
) -> Array:
    """One shifted copy of `x` for each element of the kernel, and then a matrix product."""
    spans = [size - own[-1] for size, own in zip(x.shape[2:], offsets, strict=True)]
    if min(spans) < 1:
        raise InvalidArgumentError(f"the kernel is larger than the padded input, {tuple(x.shape)}")
    cuts = [
        [slice(start, start + span, stride) for start in own]
        for own, span, stride in zip(offsets, spans, strides, strict=True)
    ]
    patches = ops.stack([x[(..., *window)] for window in itertools.product(*cuts)], axis=2)
    sizes, length = patches.shape[3:], math.prod(weight.shape[1:])
    columns = ops.reshape(patches, (x.shape[0], groups, length, math.prod(sizes)))
    y = ops.matmul(ops.reshape(weight, (groups, -1, length)), columns)
    y = ops.reshape(y, (x.shape[0], weight.shape[0], *sizes))
    return y if bias is None else y + ops.reshape(bias, (-1, *[1] * len(sizes)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "nn.functional.layer_norm": layer_norm,
    **{f"conv{ndim}d": _convolution(ndim) for ndim in (1, 2, 3)},
}

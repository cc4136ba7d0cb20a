"""torch's convolutions, pooling, padding and layer normalisation."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..primitive import in_work_dtype
from ..refusals import no_rule
from ..rules.formulas import refuse_complex
from ..rules.helpers import as_tuple
from ..traced import plain
from .numpy_shapes import pad

_PADDING_MODES = {"replicate": "edge", "circular": "wrap"}


def layer_norm(
    x: Array, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Array:
    shape = as_tuple(normalized_shape)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise InvalidArgumentError(f"the shape {tuple(x.shape)} does not end in {shape}")
    if any(given is not None and tuple(given.shape) != shape for given in (weight, bias)):
        raise InvalidArgumentError(f"the weight and the bias must have the shape {shape}")
    y = _normalised(x, weight, bias, axes=range(-len(shape), 0), eps=eps)
    return ops.astype(y, x.dtype, copy=False)


@in_work_dtype
def _normalised(x: Array, weight: Any, bias: Any, axes: range, eps: float) -> Array:
    refuse_complex("layer_norm", x, weight, bias)
    y = x - ops.mean(x, axes, keepdims=True)
    y = y / ops.sqrt(ops.mean(y * y, axes, keepdims=True) + eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _pad_last(x: Array, widths: list[tuple[int, int]], *options: Any) -> Array:
    if len(widths) > x.ndim or any(min(pair) < 0 for pair in widths):
        raise no_rule(f"padding the shape {tuple(x.shape)} by {widths}")
    return pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, *options)


def _padded(x: Array, pad: Any, mode: str = "constant", value: float | None = None) -> Array:
    widths = list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return _pad_last(x, widths, _PADDING_MODES.get(mode, mode), value or 0.0)


def _per_axis(numbers: Any, ndim: int) -> tuple[int, ...]:
    return as_tuple(numbers) * (ndim if len(as_tuple(numbers)) == 1 else 1)


def _offsets(kernel: Any, dilation: Any) -> list[range]:
    steps = zip(kernel, _per_axis(dilation, len(kernel)), strict=True)
    return [range(0, size * step, step) for size, step in steps]


def _patches(x: Array, offsets: list[range], stride: Any) -> Array:
    """One shifted copy of `x` for each element of the kernel, stacked before the spatial axes."""
    ndim = len(offsets)
    spans = [size - own[-1] for size, own in zip(x.shape[-ndim:], offsets, strict=True)]
    if min(spans) < 1:
        raise InvalidArgumentError(f"the kernel is larger than the padded input, {tuple(x.shape)}")
    cuts = [
        [slice(start, start + span, step) for start in own]
        for own, span, step in zip(offsets, spans, _per_axis(stride, ndim), strict=True)
    ]
    return ops.stack([x[(..., *window)] for window in itertools.product(*cuts)], axis=-ndim - 1)


def _convolution(ndim: int) -> Callable[..., Array]:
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
        offsets = _offsets(weight.shape[2:], dilation)
        if padding != "same":
            widths = [(n, n) for n in _per_axis(0 if padding == "valid" else padding, ndim)]
        elif set(as_tuple(stride)) == {1}:
            widths = [(own[-1] // 2, (own[-1] + 1) // 2) for own in offsets]
        else:
            raise InvalidArgumentError(f"padding='same' needs a stride of 1, got {stride}")
        x = _pad_last(x, widths)
        return _as_product(x, weight, bias, offsets=offsets, stride=stride, groups=groups)

    return convolve


@in_work_dtype
def _as_product(
    x: Array, weight: Array, bias: Any, offsets: list[range], stride: Any, groups: int
) -> Array:
    patches = _patches(x, offsets, stride)
    sizes, length = patches.shape[3:], math.prod(weight.shape[1:])
    columns = ops.reshape(patches, (x.shape[0], groups, length, math.prod(sizes)))
    y = ops.matmul(ops.reshape(weight, (groups, -1, length)), columns)
    y = ops.reshape(y, (x.shape[0], weight.shape[0], *sizes))
    return y if bias is None else y + ops.reshape(bias, (-1, *[1] * len(sizes)))


def _pools(ndim: int) -> dict[str, Callable[..., Array]]:
    axis = -ndim - 1

    def windows(x: Array, size: Any, stride: Any, padding: Any, step: Any, fill: float) -> Array:
        x = _pad_last(x, [(n, n) for n in _per_axis(padding, ndim)], "constant", fill)
        return _patches(x, _offsets(_per_axis(size, ndim), step), stride or size)

    def largest(
        x: Array,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Array:
        if ceil_mode or return_indices:
            raise no_rule(f"max_pool{ndim}d with ceil_mode or return_indices")
        # As in torch, the first of several equal values takes the whole gradient.
        patches = windows(x, kernel_size, stride, padding, dilation, -math.inf)
        first = ops.argmax(plain(patches), axis=axis, keepdims=True)
        return ops.squeeze(ops.take_along_axis(patches, first, axis=axis), axis)

    def mean(x: Array, kernel_size: Any, stride: Any = None, padding: Any = 0) -> Array:
        return ops.mean(windows(x, kernel_size, stride, padding, 1, 0.0), axis)

    return {f"nn.functional.max_pool{ndim}d": largest, f"nn.functional.avg_pool{ndim}d": mean}


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "nn.functional.layer_norm": layer_norm,
    "nn.functional.pad": _padded,
    **{f"conv{ndim}d": _convolution(ndim) for ndim in (1, 2, 3)},
    **{name: rule for ndim in (1, 2, 3) for name, rule in _pools(ndim).items()},
    "avg_pool1d": _pools(1)["nn.functional.avg_pool1d"],
}

"""How a call on one example becomes a call on the whole batch.

A rule takes the library's function, then that function's own arguments. It returns NotImplemented
for a call that it does not serve, and so does one whose signature does not fit.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array, dtype_name, library_of
from ..._errors import InvalidArgumentError
from ..._ext.arguments import map_leaves
from ..rules.helpers import as_tuple, axes_in, axis_in
from . import indexing, linalg
from .core import (
    ALL,
    Batches,
    aligned,
    batches_of,
    depends_on_batch,
    expanded,
    holds_batched,
    is_batched,
    library_beneath,
    on_value,
    sizes,
    union,
    unwrap,
    wrap,
)

Function = Callable[..., Any]
_SEQUENCES = list, tuple


def _wrapped(result: Any, batches: Batches) -> Any:
    if isinstance(result, _SEQUENCES):
        return map_leaves(lambda part: wrap(part, batches), result)
    return wrap(result, batches)


def _shifted(axis: Any, x: Array) -> tuple[int, ...]:
    return tuple(len(x._batches) + one for one in axes_in(axis, x.ndim))


def _flat(x: Array) -> Array:
    return reshape(library_beneath(x).xp.reshape, x, (math.prod(x.shape),))


def elementwise(native: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Any function whose arrays are broadcast against each other."""
    operands = [*args, *kwargs.values()]
    ndim = 0
    for place, x in enumerate(operands):
        if type(x) in _SEQUENCES:
            x = operands[place] = stacked(x) if holds_batched(x) else x
            ndim = max(ndim, np.ndim(x))
        elif not isinstance(x, type):
            ndim = max(ndim, getattr(x, "ndim", 0))
    batches = union(operands)
    if len(operands) > 1 and library_beneath(*operands).dialect == "torch":
        operands = _promoted_as_examples(operands)
    values = [aligned(x, batches, ndim) if is_batched(x) else x for x in operands]
    result = native(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
    if args and is_batched(args[0]) and result is args[0]._value:
        return args[0]
    return _wrapped(result, batches)


def _promoted_as_examples(operands: list[Any]) -> list[Any]:
    """torch promotes a 0-d tensor as it does a number, which it would not do to a batch of them."""
    tensors = [x for x in operands if hasattr(x, "is_complex") and dtype_name(x) != "bool"]
    if len({x.dtype for x in tensors}) < 2 or all(x.ndim for x in tensors):
        return operands
    torch = sys.modules["torch"]
    first, *others = (torch.empty((0,) * min(x.ndim, 1), dtype=x.dtype) for x in tensors)
    dtype = sum(others, first).dtype
    return [
        on_value(lambda value: value.to(dtype), x)
        if any(x is tensor and not x.ndim for tensor in tensors)
        else x
        for x in operands
    ]


def stacked(values: Any) -> Any:
    """An array from nested lists, in which there are batched arrays."""
    from ..spellings import numpy_arrays

    return numpy_arrays.stacked(values)


def like_first(native: Function, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function that converts or imitates its first argument."""
    x = stacked(x) if type(x) in _SEQUENCES else x
    if holds_batched((args, kwargs)) or not is_batched(x):
        return NotImplemented
    if kwargs.get("shape") is not None:
        kwargs["shape"] = (*sizes(x._batches), *as_tuple(kwargs["shape"]))
    return on_value(lambda value: native(value, *args, **kwargs), x)


def _serves(x: Any, options: dict[str, Any]) -> bool:
    return (
        is_batched(x)
        and not any(getattr(v, "ndim", 0) == 1 for v in options.values())
        and (options.keys().isdisjoint({"where", "mean"}) and not holds_batched(options))
    )


def over_axes(native: Function, x: Any, /, axis: Any = None, **options: Any) -> Any:
    """A function of some axes, by default all."""
    if not _serves(x, options):
        return NotImplemented
    return wrap(native(x._value, axis=_shifted(axis, x), **options), x._batches)


def _along_axis(default: int | None) -> Function:
    """A function of one axis, for which None means the flattened array."""

    def rule(native: Function, x: Any, /, axis: Any = default, **options: Any) -> Any:
        if not _serves(x, options):
            return NotImplemented
        batches, kept = x._batches, (1,) * x.ndim
        if not x.ndim and axis is not None:
            return NotImplemented
        is_flat = axis is None
        x, axis = (_flat(x), 0) if is_flat else (x, axis)
        result = native(x._value, axis=len(batches) + axis_in(axis, x.ndim), **options)
        if is_flat and options.get("keepdims"):
            result = library_beneath(x).xp.reshape(result, (*sizes(batches), *kept))
        return wrap(result, batches)

    return rule


def on_last(ndim: int) -> Function:
    """A function of the last axes, which takes any others for a batch."""

    def rule(native: Function, x: Any, /, *args: Any, **options: Any) -> Any:
        if not is_batched(x) or x.ndim < ndim or holds_batched((args, options)):
            return NotImplemented
        return _wrapped(native(x._value, *args, **options), x._batches)

    return rule


def reshape(native: Function, x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    shape, size = as_tuple(shape), math.prod(x.shape)
    if shape.count(-1) == 1 and (known := -math.prod(shape)):
        shape = tuple(size // known if length == -1 else length for length in shape)
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise InvalidArgumentError(f"cannot reshape an array of shape {tuple(x.shape)} to {shape}")
    options = {} if copy is None else {"copy": copy}
    return wrap(native(x._value, (*sizes(x._batches), *shape), **options), x._batches, True)


def _permute_dims(native: Function, x: Any, /, axes: Sequence[int]) -> Any:
    order = (*range(len(x._batches)), *_shifted(axes, x))
    return wrap(native(x._value, order), x._batches, x._is_view)


def _broadcast_to(native: Function, x: Any, /, shape: Any) -> Any:
    shape = as_tuple(shape)
    value = aligned(x, x._batches, len(shape))
    return wrap(native(value, (*sizes(x._batches), *shape)), x._batches, True)


def _roll(native: Function, x: Any, /, shift: Any, axis: Any = None) -> Any:
    if axis is None or holds_batched(shift):
        return NotImplemented
    axes = tuple(len(x._batches) + axis_in(one, x.ndim) for one in as_tuple(axis))
    return wrap(native(x._value, shift, axis=axes), x._batches)


def _concat(native: Function, arrays: Any, /, axis: int | None = 0, **options: Any) -> Any:
    if axis is None or not all(getattr(x, "ndim", 0) for x in arrays):
        return NotImplemented
    batches = union(arrays)
    axis = len(batches) + axis_in(axis, arrays[0].ndim)
    return wrap(native([expanded(x, batches) for x in arrays], axis=axis, **options), batches)


def _take(native: Function, x: Any, /, indices: Any, axis: int | None = None) -> Any:
    if not hasattr(indices, "shape") or dtype_name(indices) == "bool":
        return NotImplemented
    if axis is None:
        x, axis = library_of(x).xp.reshape(x, (-1,)), 0
    axis = axis_in(axis, x.ndim)
    if batches_of(indices):
        return indexing.getitem(x, (*[ALL] * axis, indices))
    batches = batches_of(x)
    return wrap(native(unwrap(x), unwrap(indices), axis=len(batches) + axis), batches)


def _vecdot(native: Function, a: Any, b: Any, /) -> Any:
    if not (getattr(a, "ndim", 0) and getattr(b, "ndim", 0)):
        return NotImplemented
    return elementwise(native, a, b)


def _fourier(native: Function, x: Any, /, *, s: Any, axes: Any, norm: Any) -> Any:
    """The tape's rules bring every transform to this form."""
    if axes is None:
        return NotImplemented
    return wrap(native(x._value, s=s, axes=_shifted(axes, x), norm=norm), x._batches)


def _ranked(native: Function, x: Any, /, k: int, dim: int = -1, *args: Any, **options: Any) -> Any:
    if not (is_batched(x) and x.ndim) or is_batched(k):
        return NotImplemented
    return _wrapped(native(x._value, k, _shifted(dim, x)[0], *args, **options), x._batches)


def _in_second(native: Function, table: Any, values: Any, /, **options: Any) -> Any:
    if holds_batched((table, options)):
        return NotImplemented
    return on_value(lambda value: native(table, value, **options), values)


def _in_first(native: Function, values: Any, table: Any, /, **options: Any) -> Any:
    return _in_second(lambda t, v, **options: native(v, t, **options), table, values, **options)


def _unsized(native: Function, /, *args: Any, **kwargs: Any) -> Any:
    raise depends_on_batch("the length of a result, as of nonzero or unique,", "use where")


def _where(native: Function, /, *args: Any, **kwargs: Any) -> Any:
    return (elementwise if args[1:] or kwargs else _unsized)(native, *args, **kwargs)


def _each(rule: Function, names: str, prefix: str = "") -> dict[str, Function]:
    return {prefix + name: rule for name in names.split()}


# These mean the same in NumPy, torch and the standard. Every ufunc is element-wise too.
SHARED: dict[str, Function] = {
    **_each(
        elementwise,
        """abs absolute acos acosh add and angle asin asinh atan atan2 atanh bitwise_and
        bitwise_invert bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
        ceil clamp clamp_max clamp_min clip complex conj conj_physical copysign cos cosh digamma div
        divide eq erf erfc erfinv exp exp2 expm1 floor floor_divide floordiv fmax fmin fmod ge
        greater greater_equal gt hypot imag invert isclose isfinite isinf isnan isneginf isposinf le
        less less_equal lgamma log log10 log1p log2 logaddexp logical_and logical_not logical_or
        logical_xor lshift lt maximum minimum mod mul multiply nan_to_num ne neg negative nextafter
        not_equal or pos positive pow real reciprocal relu remainder round rshift rsqrt sgn sigmoid
        sign signbit sin sinc sinh sqrt square sub subtract tan tanh true_divide truediv trunc xlogy
        xor""",
    ),
    **_each(
        like_first,
        """asarray astype bfloat16 bool clone conjugate copy cpu cuda detach double empty_like float
        full_like half int long ones_like resolve_conj resolve_neg to to_device zeros_like""",
    ),
    **_each(_unsized, "argwhere flatnonzero masked_select nonzero unique"),
    **_each(_unsized, "all counts inverse values", "unique_"),
    **_each(_ranked, "kthvalue topk"),
    **_each(on_last(0), "view_as_complex view_as_real"),
    "where": _where,
    "matmul": linalg.matmul,
}
# With the standard's signatures, which NumPy's extend.
STANDARD: dict[str, Function] = {
    **SHARED,
    **_each(over_axes, "all amax amin any count_nonzero flip max mean min prod std sum var"),
    **_each(_along_axis(None), "argmax argmin cumprod cumsum cumulative_prod cumulative_sum"),
    **_each(_along_axis(-1), "argsort sort"),
    **_each(on_last(2), "tril triu"),
    **_each(
        on_last(2),
        """cholesky det diagonal eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet svd
        svdvals""",
        "linalg.",
    ),
    **_each(_fourier, "fftn ifftn irfftn rfftn", "fft."),
    **_each(linalg.solve, "solve solve_triangular", "linalg."),
    **_each(_concat, "concat concatenate"),
    "broadcast_to": _broadcast_to,
    "equal": elementwise,
    "isin": _in_first,
    "linalg.vector_norm": over_axes,
    "permute_dims": _permute_dims,
    "reshape": reshape,
    "roll": _roll,
    "searchsorted": _in_second,
    "take": _take,
    "vecdot": _vecdot,
}

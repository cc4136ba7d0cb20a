"""Vector and matrix norms."""

import math
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..graph import Flow, Pull
from ..primitive import Primitive, in_work_dtype
from ..traced import Traced, library_for, plain, size_of
from .complex_values import imag_part, real_part
from .elementwise import is_zero, singular
from .helpers import Axes, Axis, axes_in, nonzero_or_one, restorer


def over_norm(x: Array, norm: Array, axes: Axes, ord: float = 2) -> Array:
    """`x / norm`, or 0 for 0. The norm has its axes kept, and may have under- or overflowed."""
    library, values = library_for(x), plain(norm)
    if library.on_host(values):
        limits, powers = library.xp.finfo(values.dtype), values**ord
        if ops.all((powers > limits.smallest_normal / limits.eps) & (powers < limits.max)):
            return x / norm
    peak = (ops.max if ord > 0 else ops.min)(abs(plain(x)), axes, keepdims=True)
    scaled = x / nonzero_or_one(peak)
    return scaled / nonzero_or_one(_norm(scaled, axis=axes, keepdims=True, ord=ord))


def _norm_rule(y: Array, x: Array, axis: Axes, keepdims: bool, ord: float) -> Pull:
    restore = restorer(x, axis)

    def pull(g: Array) -> Array:
        ratio = over_norm(x, restore(y), axis, ord)
        if ord != 2:
            size = abs(ratio) if ord > 1 else nonzero_or_one(abs(ratio))
            ratio = size ** (ord - 1) * ops.sign(plain(x))
        return restore(singular(g, y, is_zero)) * ratio

    return Structured(pull, restore)


def _complex_norm(z: Array, axis: Axes, keepdims: bool, ord: float) -> Array:
    if ord != 2:
        return _norm(abs(z), axis=axis, keepdims=keepdims, ord=ord)
    # Through abs, the second derivative would be NaN wherever one element is 0.
    parts = ops.stack([real_part(z), imag_part(z)])
    norm = _norm(parts, axis=(0, *(a + 1 for a in axis)), keepdims=keepdims, ord=ord)
    return ops.squeeze(norm, 0) if keepdims else norm


_norm: Primitive = Primitive("linalg.vector_norm", _norm_rule, on_complex=_complex_norm)
_kinked = Primitive(
    lambda y: y, lambda y, _: lambda g: singular(g, y, is_zero), flow=Flow.ELEMENTWISE, moves=True
)


def _with_kink_at_0(norm: Array) -> Array:
    """A norm built from `abs` and `max`, whose second derivatives at 0 would otherwise be 0."""
    return _kinked(norm) if type(norm) is Traced and norm._node.kind.nested else norm


def vector_norm(x: Array, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Array:
    axes, ord = axes_in(axis, x.ndim), float(ord)
    if ord == 0:
        return ops.sum(ops.sign(abs(x)), axes, keepdims=keepdims)
    if ord == 1 or not axes or not size_of(x):
        return _with_kink_at_0(ops.sum(abs(x), axes, keepdims=keepdims))
    if math.isinf(ord):
        return _with_kink_at_0((ops.max if ord > 0 else ops.min)(abs(x), axes, keepdims=keepdims))
    return _norm(x, axis=axes, keepdims=keepdims, ord=ord)


@in_work_dtype
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    if ord == "fro":
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        # A singular value is a norm itself, so has derivative 0 at 0.
        sizes = abs(ops.linalg.svdvals(x))
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = ops.sum(abs(x), -2 if abs(ord) == 1 else -1)
    else:
        raise InvalidArgumentError(f"ord must be 'fro', 'nuc', ±1, ±2 or ±inf, got {ord!r}")
    norm = _with_kink_at_0(
        (ops.sum if ord == "nuc" else ops.max if ord > 0 else ops.min)(sizes, -1)
    )
    return norm[..., None, None] if keepdims else norm

"""Discrete Fourier transforms. All are forms of the four that take any number of axes.

The transform's matrix is symmetric, so the pull of a transform is the same transform.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from .. import ops
from ..graph import Pull
from ..primitive import Primitive
from ..traced import is_complex, library_for
from .complex_values import conjugate
from .helpers import Axes, Axis, arange_like, as_tuple, axes_in, axis_in

Shape = tuple[int, ...]
Transform = Callable[..., Array]

# The norm with which the transform in the other direction has the same scale.
_OPPOSITE = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def _cropped(x: Array, sizes: Sequence[int], axes: Axes) -> Array:
    ends = {axis: size for axis, size in zip(axes, sizes, strict=True) if size < x.shape[axis]}
    return x[tuple(slice(ends.get(axis)) for axis in range(x.ndim))] if ends else x


def _transform(name: str, transposed: Callable[[Array, Shape, Axes, str], Array]) -> Primitive:
    """The operand may be shorter than `s`, and is then padded with zeros."""

    def rule(_: Array, x: Array, s: Shape, axes: Axes, norm: str) -> Pull:
        sizes = [x.shape[axis] for axis in axes]
        return Structured(
            lambda g: _cropped(transposed(g, s, axes, norm), sizes, axes),
            lambda reached: ops.any(reached, axis=axes, keepdims=True),
        )

    def forward(x: Array, s: Shape, axes: Axes, norm: str) -> Array:
        return library_for(x).function(f"fft.{name}")(x, s=s, axes=axes, norm=norm)

    return Primitive(forward, rule, on_complex=True)


def _through_real_result(g: Array, s: Shape, axes: Axes, norm: str) -> Array:
    # Each term but the first and the middle one stands for its mirror image too.
    half = conjugate(_rfftn(g, s=s, axes=axes, norm=_OPPOSITE[norm]))
    places = arange_like(half.shape[axes[-1]], g)
    counts = ops.astype((places > 0) & (2 * places < s[-1]), g.dtype) + 1
    return half * ops.reshape(counts, (-1, *[1] * (g.ndim - 1 - axes[-1])))


_fftn: Primitive = _transform("fftn", lambda g, s, axes, norm: _fftn(g, s=s, axes=axes, norm=norm))
_ifftn: Primitive = _transform(
    "ifftn", lambda g, s, axes, norm: _ifftn(g, s=s, axes=axes, norm=norm)
)
_rfftn = _transform("rfftn", lambda g, s, axes, norm: _fftn(g, s=s, axes=axes, norm=norm))
_irfftn = _transform("irfftn", _through_real_result)


def _checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in _OPPOSITE:
        raise InvalidArgumentError(f"norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    return norm or "backward"


def _over_axes(primitive: Primitive) -> Transform:
    def transform(x: Array, /, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
        given = None if s is None else [s] if hasattr(s, "__index__") and not _is_row(s) else [*s]
        axes = axes_in(range(-len(given), 0) if axes is None and given else axes, x.ndim)
        if not axes or (given is not None and len(given) != len(axes)):
            raise InvalidArgumentError(f"cannot transform axes {axes} with s={s}")
        if primitive is _rfftn and is_complex(x):
            raise InvalidArgumentError(f"rfft and ihfft take real values, got {x.dtype}")
        whole = [x.shape[axis] for axis in axes]
        usual = [*whole[:-1], 2 * (whole[-1] - 1)] if primitive is _irfftn else whole
        # NumPy takes -1 for the operand's length, and torch for the usual one.
        unset = {None: usual, -1: usual if library_for(x).dialect == "torch" else whole}
        sizes = [
            unset[n][place] if n in unset else operator.index(n)
            for place, n in enumerate(given or [None] * len(axes))
        ]
        if min(sizes) < 1:
            raise InvalidArgumentError(f"a transform needs at least one point, got {min(sizes)}")
        read = [*sizes[:-1], sizes[-1] // 2 + 1] if primitive is _irfftn else sizes
        x = _cropped(x, read, axes)
        return primitive(x, s=tuple(sizes), axes=axes, norm=_checked_norm(norm))

    return transform


def _is_row(s: Any) -> bool:
    return getattr(s, "ndim", 0) > 0


fftn, ifftn, rfftn, irfftn = map(_over_axes, (_fftn, _ifftn, _rfftn, _irfftn))


def hfftn(x: Array, /, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
    return irfftn(conjugate(x), s, axes, _OPPOSITE[_checked_norm(norm)])


def ihfftn(x: Array, /, s: Any = None, axes: Axis = None, norm: str | None = None) -> Array:
    return conjugate(rfftn(x, s, axes, _OPPOSITE[_checked_norm(norm)]))


def _over_one(transform: Transform) -> Transform:
    return lambda x, /, n=None, axis=-1, norm=None: transform(x, [n], axis, norm)


def _over_two(transform: Transform) -> Transform:
    return lambda x, /, s=None, axes=(-2, -1), norm=None: transform(x, s, axes, norm)


_GENERAL = fftn, ifftn, rfftn, irfftn, hfftn, ihfftn
fft, ifft, rfft, irfft, hfft, ihfft = map(_over_one, _GENERAL)
fft2, ifft2, rfft2, irfft2, hfft2, ihfft2 = map(_over_two, _GENERAL)


def _shift(sign: int) -> Transform:
    def shift(x: Array, /, axes: Axis = None) -> Array:
        chosen = [axis_in(a, x.ndim) for a in as_tuple(range(x.ndim) if axes is None else axes)]
        return ops.roll(x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen)

    return shift


fftshift, ifftshift = _shift(1), _shift(-1)

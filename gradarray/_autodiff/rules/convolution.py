"""Convolution and correlation in any number of dimensions."""

import itertools
import math
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from ..._ext.tape import Structured
from ..._program.active import NotRecordable
from .. import ops
from ..graph import Pull
from ..primitive import Primitive, in_work_dtype
from ..traced import library_for, plain, size_of
from .complex_values import conjugate, real_part
from .formulas import as_inexact
from .scipy_calls import own_function

# Beyond this, a recording calls the convolution as a whole.
_MOST_RECORDED_PASSES = 32


def _window(starts: Any, sizes: Any) -> tuple[Any, ...]:
    return (..., *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)))


def _by_shifts(a: Array, b: Array, ndim: int, full: bool) -> Array:
    """One pass for each element of the kernel, or of the result if that is smaller."""
    library, axes = library_for(a, b), tuple(range(-ndim, 0))
    if full:
        a, b = sorted([a, b], key=lambda x: -math.prod(x.shape[-ndim:]))
    sizes, kernel = a.shape[-ndim:], b.shape[-ndim:]
    shape = [n + k - 1 if full else n - k + 1 for n, k in zip(sizes, kernel, strict=True)]
    batch = np.broadcast_shapes(tuple(a.shape[:-ndim]), tuple(b.shape[:-ndim]))
    y = library.zeros((*batch, *shape), library.dtype_name(a.dtype), library.device(a))
    b, one = b if full else ops.flip(b, axes), [1] * ndim
    if not full and math.prod(shape) < math.prod(kernel):
        for place in itertools.product(*map(range, shape)):
            total = ops.sum(a[_window(place, kernel)] * b, axes, keepdims=True)
            y = library.assign(y, total, _window(place, one))
        return y
    for place in itertools.product(*map(range, kernel)):
        term = (a if full else a[_window(place, shape)]) * b[_window(place, one)]
        y = library.add_at_distinct(y, _window(place, sizes) if full else ..., term)
    return y


def _convolution(a: Array, b: Array, ndim: int, full: bool) -> Array:
    """Over the last `ndim` axes. Unless it is full, `a` is at least as long as `b` along each."""
    library, mode = library_for(a, b), "full" if full else "valid"
    if a.ndim == b.ndim == ndim and not library.batches:
        if ndim == 1 and library.name in ("numpy", "cupy"):
            return library.xp.convolve(a, b, mode)
        if library.records and min(size_of(a), size_of(b)) > _MOST_RECORDED_PASSES:
            raise NotRecordable("a convolution with a large kernel")
        # SciPy may use an FFT, which would spread a NaN to every element.
        function = own_function(library.name, "signal.convolve") if library.on_host(a) else None
        if function and ops.all(ops.isfinite(a)) and ops.all(ops.isfinite(b)):
            return function(a, b, mode)
    return _by_shifts(a, b, ndim, full)


def _operand_rule(first: bool) -> Any:
    def rule(_: Array, a: Array, b: Array, ndim: int, full: bool) -> Pull:
        other, axes = b if first else a, tuple(range(-ndim, 0))

        def pulled(g: Array, factor: Array, to_first: bool) -> Array:
            pair = g, ops.flip(factor, axes)
            if full or to_first:
                return _convolve(*pair, ndim=ndim, full=not full)
            return _convolve(*pair[::-1], ndim=ndim, full=False)

        def in_use(reached: Array, of_first: bool) -> Array:
            ones = ops.ones_like(real_part(plain(b if of_first else a)))
            return pulled(ops.astype(reached, ones.dtype), ones, of_first) > 0.5

        def pull(g: Array, reached: Array | None = None) -> Array:
            used = other if reached is None else ops.masked(other, in_use(reached, not first))
            return pulled(g, used, first)

        return Structured(pull, lambda reached: in_use(reached, first), informed=True)

    return rule


_convolve: Primitive = Primitive(
    _convolution, _operand_rule(True), _operand_rule(False), on_complex=True
)


@in_work_dtype
def convolve(a: Any, b: Any, *, mode: str) -> Array:
    """As in `scipy.signal`, where the result for "same" has the shape of `a`."""
    a, b = as_inexact("convolve", a, b)
    if mode not in ("full", "same", "valid"):
        raise InvalidArgumentError(f"mode must be 'full', 'same' or 'valid', got {mode!r}")
    shapes = f"{tuple(a.shape)} with {tuple(b.shape)}"
    if a.ndim != b.ndim or not (size_of(a) and size_of(b)):
        raise InvalidArgumentError(f"cannot convolve {shapes}")
    if not a.ndim:
        return a * b
    if mode != "valid":
        y = _convolve(a, b, ndim=a.ndim, full=True)
        return y if mode == "full" else y[_window([(k - 1) // 2 for k in b.shape], a.shape)]
    for larger, smaller in ((a, b), (b, a)):
        if all(n >= k for n, k in zip(larger.shape, smaller.shape, strict=True)):
            return _convolve(larger, smaller, ndim=a.ndim, full=False)
    raise InvalidArgumentError(f"mode 'valid' needs one array to contain the other, got {shapes}")


def correlate(a: Any, b: Any, *, mode: str) -> Array:
    a, b = as_inexact("correlate", a, b)
    return convolve(a, conjugate(ops.flip(b)), mode=mode)

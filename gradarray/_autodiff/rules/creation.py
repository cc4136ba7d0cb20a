"""Creating arrays from others, and converting dtypes and devices."""

import functools
from typing import Any

import numpy as np

from ..._arrays import COMPLEXES, INEXACT, NUMPY, Array, is_integer, library_of, work_dtype
from ..._program.active import StandInBase
from .. import ops
from ..batching.core import beneath, is_batched, on_value
from ..graph import Flow, Pull
from ..primitive import Primitive
from ..traced import Traced, holds_traced, is_complex, library_for, plain
from ..writes import template_of
from .helpers import arange_like, passes_gradient
from .shapes import as_arrays, contiguous

_conversion = functools.partial(Primitive, flow=Flow.LINEAR, moves=True)


def zeros_like(x: Array, /, **options: Any) -> Array:
    return library_for(x).xp.zeros_like(template_of(x), **options)


_cast = _conversion(lambda x, dtype: library_for(x).cast(x, dtype), passes_gradient)


def _move_rule(_: Array, x: Array, device: Any) -> Pull:
    origin = library_for(x).device(plain(x))
    return lambda g: _move(g, device=origin)


_move = _conversion(lambda x, device: library_for(x).to_device(x, device), _move_rule)


def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    library = library_for(x)
    if device is not None and device != x.device:
        x = _move(x, device=device)
    if not copy and x.dtype == dtype:
        return x
    name = library.dtype_name(dtype)
    return _cast(plain(x) if name == "bool" or is_integer(name) else x, dtype=dtype)


def _convert(x: Array, library: Any, dtype: str, device: Any) -> Array:
    if is_batched(x):
        return on_value(lambda values: _convert_all(values, library.real, dtype, device), x)
    if not isinstance(x, StandInBase):
        x = complex(x) if dtype in COMPLEXES else float(x)
    return library.asarray(x, dtype, device)


def _convert_all(values: Array, real: Any, dtype: str, device: Any) -> Array:
    own, library = library_of(values), beneath(real)
    return library.asarray(values if own.real is real else own.to_host(values), dtype, device)


def _convert_rule(_: Array, x: Array, **__: Any) -> Pull:
    library = library_for(x)
    dtype, device = work_dtype(library.dtype_name(x.dtype)), library.device(plain(x))
    return lambda g: _adopt(
        g if dtype in COMPLEXES else ops.real_part(g), library=library, dtype=dtype, device=device
    )


# Only a traced Python float, and its gradient, ever change their library.
_adopt = _conversion(_convert, _convert_rule)


def adopt(number: Any, like: Array) -> Array:
    """A Python number, traced or not, as a 0-d float array that goes with `like`."""
    library = library_for(like)
    dtype, device = library.dtype_name(like.dtype), like.device
    if dtype not in INEXACT:
        dtype = library.widest("float", device)
    if is_complex(number):
        dtype = work_dtype(dtype, "complex64")
    if (
        type(number) is Traced
        and library.real is NUMPY
        and dtype == ("complex128" if is_complex(number) else "float64")
    ):
        return number
    return _adopt(number, library=library, dtype=dtype, device=device)


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    if type(obj) is not Traced:
        items = [asarray(x) if holds_traced(x) else x for x in obj]
        obj, copy = contiguous(ops.stack(items)), False
    return astype(obj, obj.dtype if dtype is None else dtype, copy=bool(copy), device=device)


def from_dlpack(x: Array, /, *, device: Any = None, copy: bool | None = None) -> Array:
    return asarray(x, device=device, copy=copy)


def full(shape: Any, fill_value: Array, *, dtype: Any = None, device: Any = None) -> Array:
    return asarray(ops.broadcast_to(fill_value, shape), dtype, device=device, copy=True)


def full_like(x: Array, /, fill_value: Any, dtype: Any = None, **options: Any) -> Array:
    if type(fill_value) is not Traced:
        return library_for(x).xp.full_like(plain(x), fill_value, dtype=dtype, **options)
    if fill_value._node.kind.weak:
        fill_value = adopt(fill_value, x)
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, **options)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    start, stop = ops.broadcast_arrays(*as_arrays([start, stop]))
    dtype_of_ends = ops.result_type(start, stop)
    start, stop = astype(start, dtype_of_ends), astype(stop, dtype_of_ends)
    steps = astype(arange_like(num, start), dtype_of_ends)
    fraction = ops.reshape(steps / max(num - bool(endpoint), 1), (num, *np.ones(start.ndim, int)))
    return asarray(ops.add(start * (1 - fraction), stop * fraction), dtype, device=device)

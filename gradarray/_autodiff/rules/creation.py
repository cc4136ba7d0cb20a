"""Creation and conversion, and the functions whose results carry no gradient."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._libraries import FLOATS, NUMPY, Array, is_integer, work_dtype
from ..graph import Pull
from ..namespace import standard_namespace
from ..primitive import Primitive
from ..registry import internal, into, ops
from ..traced import Traced, holds_traced, library_for, map_traced, plain
from .helpers import arange_like, passes_gradient

_WITHOUT_GRADIENT = """
    all any argmax argmin argsort can_cast count_nonzero empty_like equal finfo greater
    greater_equal iinfo isfinite isin isinf isnan less less_equal logical_and logical_not
    logical_or logical_xor nonzero not_equal ones_like result_type searchsorted signbit
"""


def _on_plain(name: str) -> Callable[..., Any]:
    find = operator.attrgetter(name)

    def function(*args: Any, **kwargs: Any) -> Any:
        xp = standard_namespace(library_for(*args))
        return find(xp)(*map(plain, args), **map_traced(plain, kwargs))

    return function


for _name in _WITHOUT_GRADIENT.split():
    setattr(ops, _name, _on_plain(_name))
ops.linalg.matrix_rank = _on_plain("linalg.matrix_rank")


@into(ops)
def zeros_like(x: Array, /, **options: Any) -> Array:
    return library_for(x).xp.zeros_like(plain(x), **options)


_cast = Primitive(
    lambda x, dtype: library_for(x).xp.astype(x, dtype, copy=True), passes_gradient, moves=True
)


def _move_rule(_: Array, x: Array, device: Any) -> Pull:
    origin = library_for(x).device(plain(x))
    return lambda g: _move(g, device=origin)


_move = Primitive(lambda x, device: library_for(x).to_device(x, device), _move_rule, moves=True)


@into(ops)
def astype(x: Array, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    library = library_for(x)
    if device is not None and device != library.device(plain(x)):
        x = _move(x, device=device)
    if not copy and x.dtype == dtype:
        return x
    name = library.dtype_name(dtype)
    return _cast(plain(x) if name == "bool" or is_integer(name) else x, dtype=dtype)


def _convert(x: Array, library: Any, dtype: str, device: Any) -> Array:
    return library.asarray(float(x), dtype, device)


def _convert_rule(_: Array, x: Array, **__: Any) -> Pull:
    library = library_for(x)
    dtype, device = work_dtype(library.dtype_name(x.dtype)), library.device(plain(x))
    return lambda g: _adopt(g, library=library, dtype=dtype, device=device)


# Only a traced Python float, and its gradient, ever change their library.
_adopt = Primitive(_convert, _convert_rule, moves=True)


@into(internal)
def adopt(number: Any, like: Array) -> Array:
    """A Python number, traced or not, as a 0-d float array that goes with `like`."""
    library = library_for(like)
    dtype, device = library.dtype_name(like.dtype), library.device(plain(like))
    if dtype not in FLOATS:
        dtype = library.widest("float", device)
    if type(number) is Traced and library is NUMPY and dtype == "float64":
        return number
    return _adopt(number, library=library, dtype=dtype, device=device)


@into(ops)
def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    if type(obj) is not Traced:
        obj, copy = ops.stack([asarray(x) if holds_traced(x) else x for x in obj]), False
    return astype(obj, obj.dtype if dtype is None else dtype, copy=bool(copy), device=device)


@into(ops)
def from_dlpack(x: Array, /, *, device: Any = None, copy: bool | None = None) -> Array:
    return asarray(x, device=device, copy=copy)


@into(ops)
def full(shape: Any, fill_value: Array, *, dtype: Any = None, device: Any = None) -> Array:
    return asarray(ops.broadcast_to(fill_value, shape), dtype, device=device, copy=True)


@into(ops)
def full_like(x: Array, /, fill_value: Any, dtype: Any = None, **options: Any) -> Array:
    if type(fill_value) is not Traced:
        return library_for(x).xp.full_like(plain(x), fill_value, dtype=dtype, **options)
    if fill_value._node.kind.weak:
        fill_value = adopt(fill_value, x)
    return full(x.shape, fill_value, dtype=x.dtype if dtype is None else dtype, **options)


@into(ops)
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
    start, stop = ops.broadcast_arrays(start, stop)
    steps = astype(arange_like(num, start), start.dtype)
    fraction = ops.reshape(steps / max(num - endpoint, 1), (num, *np.ones(start.ndim, int)))
    return asarray(ops.add(start * (1 - fraction), stop * fraction), dtype, device=device)

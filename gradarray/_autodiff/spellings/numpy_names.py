"""NumPy's functions and methods, where their names or signatures are not the standard's."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._errors import InvalidArgumentError
from ..._libraries import Array
from ..registry import internal, into, no_rule, ops
from ..rules import activations
from ..rules.helpers import Axis, as_tuple, axis_in, with_leading_axes
from ..traced import map_traced, plain, size_of
from .numpy_linalg import diagonal, linalg

METADATA = frozenset({"itemsize", "nbytes", "strides", "flags"})

_own: Any = SimpleNamespace()

_RENAMED = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "arctan2": "atan2",
    "concatenate": "concat",
    "conjugate": "conj",
    "fabs": "abs",
    "power": "pow",
    "rint": "round",
    "around": "round",
    "permute_dims": "transpose",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_WITHOUT_GRADIENT = """
    all allclose any argmax argmin argpartition argsort argwhere array_equal count_nonzero
    digitize empty_like flatnonzero isclose iscomplexobj isneginf isposinf isrealobj
    linalg.matrix_rank ndim ones_like searchsorted shape size zeros_like
"""
_METHODS = """
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min
    nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""


@functools.cache
def function(name: str) -> Callable[..., Any] | None:
    """The rule for `np.<name>`, or None."""
    name = _RENAMED.get(name, name)
    if name in _WITHOUT_GRADIENT.split():
        native = operator.attrgetter(name)(np)
        return lambda *args, **kwargs: native(*map_traced(plain, args), **kwargs)
    if own := getattr(_own, name.replace(".", "_"), None):
        return own
    space, _, last = name.rpartition(".")
    if last == "outer" and space not in ("", "linalg"):
        rule = function(space)
        return rule and (lambda a, b: rule(*_crossed(a, b)))
    return getattr({"": ops, "linalg": ops.linalg}.get(space), last, None)


def method(name: str) -> Callable[..., Any] | None:
    return function(name) if name in _METHODS.split() else _ONLY_METHODS.get(name)


def packed(arguments: tuple[Any, ...]) -> Any:
    """A shape or axes, given as one argument or as several."""
    return arguments[0] if len(arguments) == 1 else arguments


def _crossed(a: Any, b: Any) -> tuple[Array, Array]:
    a, b = internal.as_arrays([a, b])
    return ops.reshape(a, (*a.shape, *[1] * b.ndim)), b


def _reduction(name: str) -> Callable[..., Array]:
    def reduce(a: Array, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
        a = a if dtype is None else ops.astype(a, dtype, copy=False)
        return getattr(ops, name)(a, axis, keepdims=keepdims)

    return reduce


def _spread(name: str) -> Callable[..., Array]:
    def spread(
        a: Array,
        axis: Axis = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        correction: float = 0,
    ) -> Array:
        return getattr(ops, name)(a, axis, keepdims=keepdims, correction=ddof or correction)

    return spread


def _cumulative(name: str) -> Callable[..., Array]:
    return lambda a, axis=None, dtype=None: getattr(ops, name)(
        internal.ravel(a) if axis is None else a, axis=axis, dtype=dtype
    )


def _at_least(ndim: int) -> Callable[..., Any]:
    def lifted(*arrays: Array) -> Any:
        return packed(tuple(with_leading_axes(x, ndim) for x in internal.as_arrays(arrays)))

    return lifted


def _joined(arrays: Sequence[Array], ndim: int, axis: int) -> Array:
    arrays = [_at_least(ndim)(x) for x in internal.as_arrays(arrays)]
    return ops.concat(arrays, axis=min(axis, arrays[0].ndim - 1))


vars(_own).update(
    vars(linalg),
    sum=_reduction("sum"),
    mean=_reduction("mean"),
    prod=_reduction("prod"),
    var=_spread("var"),
    std=_spread("std"),
    cumsum=_cumulative("cumulative_sum"),
    cumprod=_cumulative("cumulative_prod"),
    add_reduce=lambda a, axis=0, keepdims=False: ops.sum(a, axis, keepdims=keepdims),
    nansum=lambda a, axis=None, dtype=None, *, keepdims=False: _own.sum(
        ops.where(ops.isnan(a), 0.0, a), axis, dtype, keepdims=keepdims
    ),
    ptp=lambda a, axis=None: ops.max(a, axis) - ops.min(a, axis),
    atleast_1d=_at_least(1),
    atleast_2d=_at_least(2),
    hstack=lambda tup: _joined(tup, 1, axis=1),
    vstack=lambda tup: _joined(tup, 2, axis=0),
    column_stack=lambda tup: ops.concat(
        [x if x.ndim > 1 else ops.reshape(x, (-1, 1)) for x in internal.as_arrays(tup)], axis=1
    ),
    append=lambda arr, values, axis=None: ops.concat([arr, values], axis=axis),
    copy=lambda a: internal.copy(a, like=plain(a)),
    ravel=lambda a: internal.ravel(internal.contiguous(a)),
    swapaxes=internal.swapaxes,
    fliplr=lambda m: ops.flip(m, 1),
    flipud=lambda m: ops.flip(m, 0),
    transpose=lambda a, axes=None: a.T if axes is None else ops.permute_dims(a, as_tuple(axes)),
    moveaxis=lambda a, source, destination: ops.moveaxis(a, source, destination),
    round=lambda a, decimals=0: ops.round(a * 10.0**decimals) / 10.0**decimals,
    clip=lambda a, a_min=None, a_max=None, *, min=None, max=None: ops.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    exp2=lambda x: ops.pow(2.0, x),
    cbrt=lambda x: ops.copysign(abs(x) ** (1 / 3), plain(x)),
    deg2rad=lambda x: x * (math.pi / 180),
    radians=lambda x: x * (math.pi / 180),
    rad2deg=lambda x: x * (180 / math.pi),
    degrees=lambda x: x * (180 / math.pi),
    expit=lambda x: internal.sigmoid(x),
    log_expit=lambda x: -activations.softplus(-x),
)


@into(_own)
def logit(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return ops.log(x / (1 - x))


@into(_own)
def xlogy(x: Any, y: Any) -> Array:
    x, y = internal.as_arrays([x, y])
    vanishes = (x == 0) & ((y <= 0) | (y == math.inf))
    with np.errstate(all="ignore"):
        return ops.multiply(x, ops.log(ops.where(vanishes, 1.0, y)))


@into(_own)
def where(condition: Array, *choices: Any) -> Any:
    return ops.where(condition, *choices) if choices else ops.nonzero(condition)


@into(_own)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    if order == "F":
        return ops.reshape(a.T, as_tuple(shape)[::-1], copy=copy).T
    if order != "C":
        raise no_rule(f"reshape with order={order!r}")
    return ops.reshape(a, shape, copy=copy)


@into(_own)
def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return ops.sort(internal.ravel(a)) if axis is None else ops.sort(a, axis)


@into(_own)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise InvalidArgumentError(f"diag takes a vector or a matrix, got {v.ndim} dimensions")
    return pad(internal.diagonal_matrix(v), [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


@into(_own)
def pad(array: Array, pad_width: Any, mode: str = "constant", constant_values: Any = 0.0) -> Array:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise no_rule(f"pad with mode={mode!r}")
    if np.ndim(constant_values):
        raise no_rule("pad with several constant_values")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if mode == "constant":
            fill = internal.adopt(constant_values, array)
            shapes = ((*array.shape[:axis], width, *array.shape[axis + 1 :]) for width in widths)
            before, after = (ops.broadcast_to(fill, shape) for shape in shapes)
            array = ops.concat([before, array, after], axis=axis)
        else:
            places = np.pad(np.arange(array.shape[axis]), widths, mode)  # type: ignore[call-overload]
            array = ops.take(array, places, axis=axis)
    return array


@into(_own)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = axis_in(axis, ary.ndim)
    runs = np.array_split(np.arange(ary.shape[axis]), indices_or_sections)
    cuts = (slice(int(run[0]), int(run[-1]) + 1) if len(run) else slice(0, 0) for run in runs)
    return [ary[(*[slice(None)] * axis, cut)] for cut in cuts]


@into(_own)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        raise InvalidArgumentError(f"cannot split {ary.shape[axis]} into {indices_or_sections}")
    return array_split(ary, indices_or_sections, axis)


@into(_own)
def average(a: Array, axis: int | None = None, weights: Any = None) -> Array:
    if weights is None:
        return ops.mean(a, axis)
    a, weights = internal.as_arrays([a, weights])
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise InvalidArgumentError(f"weights of shape {weights.shape} do not fit {a.shape}")
        a, axis = ops.moveaxis(a, axis, -1), -1
    return ops.sum(a * weights, axis) / ops.sum(weights, axis)


@into(_own)
def polyval(p: Any, x: Any) -> Array:
    p, x = internal.as_arrays([p, x])
    return functools.reduce(
        lambda total, coefficient: total * x + coefficient, p, ops.zeros_like(x)
    )


_ONLY_METHODS: dict[str, Callable[..., Any]] = {
    "astype": lambda x, dtype, *, copy=True: ops.astype(x, np.dtype(dtype), copy=copy),
    "conj": lambda x: x,
    "conjugate": lambda x: x,
    "copy": lambda x: internal.copy(x) if x.ndim else ops.astype(x, x.dtype),
    "flatten": lambda x: ops.reshape(x, (size_of(x),), copy=True),
    "reshape": lambda x, *shape, order="C": reshape(x, packed(shape), order),
    "transpose": lambda x, *axes: _own.transpose(x, packed(axes) if axes else None),
}

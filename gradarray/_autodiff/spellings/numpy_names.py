"""NumPy's functions and methods, where their names or signatures are not the standard's."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..refusals import no_rule
from ..rules import activations, elementwise
from ..rules.helpers import Axis, as_tuple, axis_in, with_leading_axes
from ..rules.linalg import diagonal_matrix
from ..rules.scatter import copy_of
from ..rules.shapes import as_arrays, as_own_arrays, contiguous, promoted, ravel, swapaxes
from ..traced import Traced, map_traced, plain, size_of
from ..writes import template_of
from . import numpy_linalg


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


METADATA = frozenset({"itemsize", "nbytes", "strides", "flags"})

# These rules run NumPy's own function or give views, so their results need not be given its memory
# layout afterwards. That only saves time: a new name need not be listed.
DIRECT = word_set("""
    amax amin broadcast_to concat concatenate expand_dims matmul max mean min moveaxis permute_dims
    prod ravel reshape squeeze stack std sum swapaxes transpose var where
""")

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
    "true_divide": "divide",
    "around": "round",
    "permute_dims": "transpose",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_WITHOUT_GRADIENT = """
    all allclose any argmax argmin argpartition argsort argwhere array_equal count_nonzero
    digitize empty_like flatnonzero isclose iscomplexobj isneginf isposinf isrealobj
    linalg.matrix_rank ndim ones_like searchsorted shape size zeros_like
"""
_WITHOUT_VALUES = "empty_like iscomplexobj isrealobj ndim ones_like shape size zeros_like"
METHODS_LIKE_FUNCTIONS = word_set("""
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod ravel
    repeat round searchsorted squeeze std sum swapaxes take trace var
""")


@functools.cache
def function(name: str) -> Callable[..., Any] | None:
    """The rule for `np.<name>`, or None."""
    name = _RENAMED.get(name, name)
    if name in _WITHOUT_GRADIENT.split():
        native = operator.attrgetter(name)(np)
        read = template_of if name in _WITHOUT_VALUES.split() else plain
        return lambda *args, **kwargs: native(*map_traced(read, args), **map_traced(read, kwargs))
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    space, _, last = name.rpartition(".")
    if last == "outer" and space not in ("", "linalg", "matmul", "vecdot"):
        rule = function(space)
        return rule and (lambda a, b: rule(*_crossed(a, b)))
    return getattr({"": ops, "linalg": ops.linalg}.get(space), last, None)


def normalised(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A call's required arguments by position, and by keyword the others that are not defaults."""
    required, names, defaults = _parameters(name)
    if not names or len(args) > len(names) or (len(args) <= required and not kwargs):
        return args, kwargs
    given = dict(zip(names, args, strict=False))
    if given.keys() & kwargs.keys():
        raise TypeError(f"{name}() got multiple values for {min(given.keys() & kwargs.keys())!r}")
    given |= kwargs
    positional = [given.pop(key) for key in names[:required] if key in given]
    return positional, {k: v for k, v in given.items() if not _is_default(v, defaults.get(k))}


def _is_default(value: Any, default: Any) -> bool:
    plain_type = type(value) is type(default) and type(value) in (str, int, float)
    return value is default or (plain_type and value == default)


# Older releases of NumPy give no signature for its compiled functions.
_COMPILED: dict[str, Callable[..., None]] = {
    "concatenate": lambda arrays, axis=0, out=None, *, dtype=None: None,
    "dot": lambda a, b, out=None: None,
}


@functools.cache
def _parameters(name: str) -> tuple[int, list[str], dict[str, Any]]:
    """Of NumPy's function: how many go by position, the positional names, and the defaults."""
    try:
        signature = inspect.signature(_COMPILED.get(name) or operator.attrgetter(name)(np))
    except (AttributeError, ValueError):
        return 0, [], {}
    every = signature.parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in every):
        return 0, [], {}
    positional = [p for p in every if p.kind <= p.POSITIONAL_OR_KEYWORD]
    required = sum(p.default is p.empty or p.kind is p.POSITIONAL_ONLY for p in positional)
    return required, [p.name for p in positional], {p.name: p.default for p in every}


def packed(arguments: tuple[Any, ...]) -> Any:
    """A shape or axes, given as one argument or as several."""
    return arguments[0] if len(arguments) == 1 else arguments


def _crossed(a: Any, b: Any) -> tuple[Array, Array]:
    a, b = as_arrays([a, b])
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
        ravel(a) if axis is None else a, axis=axis, dtype=dtype
    )


def _at_least(ndim: int) -> Callable[..., Any]:
    def lifted(*arrays: Array) -> Any:
        return packed(tuple(with_leading_axes(x, ndim) for x in as_own_arrays(arrays)))

    return lifted


def _joined(arrays: Sequence[Array], ndim: int, axis: int) -> Array:
    arrays = [_at_least(ndim)(x) for x in as_own_arrays(arrays)]
    return ops.concat(arrays, axis=min(axis, arrays[0].ndim - 1))


def logit(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return ops.log(x / (1 - x))


def xlogy(x: Any, y: Any) -> Array:
    with np.errstate(all="ignore"):
        return elementwise.xlogy(*ops.broadcast_arrays(*promoted([x, y])))


def where(condition: Array, *choices: Any) -> Any:
    return ops.where(condition, *choices) if choices else ops.nonzero(condition)


def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    if order == "F":
        return ops.reshape(a.T, as_tuple(shape)[::-1], copy=copy).T
    if order != "C":
        raise no_rule(f"reshape with order={order!r}")
    return ops.reshape(a, shape, copy=copy)


def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return ops.sort(ravel(a)) if axis is None else ops.sort(a, axis)


def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return numpy_linalg.diagonal(v, k)
    if v.ndim != 1:
        raise InvalidArgumentError(f"diag takes a vector or a matrix, got {v.ndim} dimensions")
    return pad(diagonal_matrix(v), [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


def pad(array: Array, pad_width: Any, mode: str = "constant", constant_values: Any = 0.0) -> Array:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise no_rule(f"pad with mode={mode!r}")
    if np.ndim(constant_values):
        raise no_rule("pad with several constant_values")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if mode == "constant":
            fill = ops.adopt(constant_values, array)
            shapes = ((*array.shape[:axis], width, *array.shape[axis + 1 :]) for width in widths)
            before, after = (ops.broadcast_to(fill, shape) for shape in shapes)
            array = ops.concat([before, array, after], axis=axis)
        else:
            places = np.pad(np.arange(array.shape[axis]), widths, mode)  # type: ignore[call-overload]
            array = ops.take(array, places, axis=axis)
    return array


def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = axis_in(axis, ary.ndim)
    runs = np.array_split(np.arange(ary.shape[axis]), indices_or_sections)
    cuts = (slice(int(run[0]), int(run[-1]) + 1) if len(run) else slice(0, 0) for run in runs)
    return [ary[(*[slice(None)] * axis, cut)] for cut in cuts]


def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        raise InvalidArgumentError(f"cannot split {ary.shape[axis]} into {indices_or_sections}")
    return array_split(ary, indices_or_sections, axis)


def average(a: Array, axis: int | None = None, weights: Any = None) -> Array:
    if weights is None:
        return ops.mean(a, axis)
    a, weights = as_arrays([a, weights])
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise InvalidArgumentError(f"weights of shape {weights.shape} do not fit {a.shape}")
        a, axis = ops.moveaxis(a, axis, -1), -1
    return ops.sum(a * weights, axis) / ops.sum(weights, axis)


def polyval(p: Any, x: Any) -> Array:
    p, x = as_arrays([p, x])
    return functools.reduce(
        lambda total, coefficient: total * x + coefficient, p, ops.zeros_like(x)
    )


def _in_c_order(order: str) -> None:
    if order != "C":
        raise no_rule(f"flattening with order={order!r}")


def _ravel(a: Array, order: str = "C") -> Array:
    _in_c_order(order)
    return ravel(contiguous(a))


def _flatten(a: Array, order: str = "C") -> Array:
    _in_c_order(order)
    return ops.reshape(a, (size_of(a),), copy=True)


def _copy(a: Array, order: str = "K") -> Array:
    if order not in ("C", "F", "K"):
        raise no_rule(f"copy with order={order!r}")
    if order == "K" or not a.ndim:
        return ops.astype(a, a.dtype)
    return copy_of(a) if order == "C" else copy_of(a.T).T


def _transpose(a: Array, axes: Any = None) -> Array:
    return a.T if axes is None else ops.permute_dims(a, as_tuple(axes))


def _round(a: Array, decimals: int = 0) -> Array:
    return elementwise.rounded(a, decimals=operator.index(decimals))


def _nansum(a: Array, axis: Axis = None, dtype: Any = None, keepdims: bool = False) -> Array:
    return _reduction("sum")(ops.where(ops.isnan(a), 0.0, a), axis, dtype, keepdims=keepdims)


def _fill(x: Traced, value: Any) -> None:
    x[...] = value


def _sort_in_place(x: Traced, axis: int = -1, kind: Any = None) -> None:
    x[...] = ops.sort(x, axis)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **numpy_linalg.FUNCTIONS,
    **{name: _reduction(name) for name in ("sum", "mean", "prod")},
    **{f.__name__: f for f in (array_split, average, diag, logit, pad, polyval, reshape, sort)},
    "split": split,
    "where": where,
    "xlogy": xlogy,
    "var": _spread("var"),
    "std": _spread("std"),
    "cumsum": _cumulative("cumulative_sum"),
    "cumprod": _cumulative("cumulative_prod"),
    "add.reduce": lambda a, axis=0, keepdims=False: ops.sum(a, axis, keepdims=keepdims),
    "nansum": _nansum,
    "ptp": lambda a, axis=None: ops.max(a, axis) - ops.min(a, axis),
    "atleast_1d": _at_least(1),
    "atleast_2d": _at_least(2),
    "hstack": lambda tup: _joined(tup, 1, axis=1),
    "vstack": lambda tup: _joined(tup, 2, axis=0),
    "column_stack": lambda tup: ops.concat(
        [x if x.ndim > 1 else ops.reshape(x, (-1, 1)) for x in as_own_arrays(tup)], axis=1
    ),
    "append": lambda arr, values, axis=None: ops.concat([arr, values], axis=axis),
    "copy": _copy,
    "ravel": _ravel,
    "swapaxes": swapaxes,
    "fliplr": lambda m: ops.flip(m, 1),
    "flipud": lambda m: ops.flip(m, 0),
    "transpose": _transpose,
    "round": _round,
    "clip": lambda a, a_min=None, a_max=None, *, min=None, max=None: ops.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    "exp2": lambda x: ops.pow(2.0, x),
    "cbrt": elementwise.cbrt,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "expit": ops.logistic,
    "log_expit": lambda x: -activations.softplus(-x),
}

OTHER_METHODS: dict[str, Callable[..., Any]] = {
    "astype": lambda x, dtype, *, copy=True: ops.astype(x, np.dtype(dtype), copy=copy),
    **dict.fromkeys(("conj", "conjugate"), lambda x: x),
    "copy": lambda x, order="C": _copy(x, order),
    "fill": _fill,
    "flatten": _flatten,
    "reshape": lambda x, *shape, order="C", copy=None: reshape(x, packed(shape), order, copy=copy),
    "sort": _sort_in_place,
    "transpose": lambda x, *axes: _transpose(x, packed(axes) if axes else None),
}

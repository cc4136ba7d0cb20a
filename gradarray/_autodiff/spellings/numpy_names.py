"""NumPy's functions and methods, where their names or signatures are not the standard's."""

import functools
import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array
from .. import ops
from ..rules import bessel, elementwise, special
from ..rules.formulas import as_floats, in_float64, limits_of, refuse_complex
from ..rules.helpers import passes_gradient
from ..rules.shapes import as_arrays, promoted
from ..traced import Traced, map_traced, plain
from ..writes import template_of
from . import complex_names, numpy_calculus, numpy_linalg, numpy_shapes, numpy_statistics
from .numpy_shapes import packed, reshape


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
    "fix": "trunc",
    "power": "pow",
    "rint": "round",
    "true_divide": "divide",
    "around": "round",
    "permute_dims": "transpose",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
_WITHOUT_GRADIENT = """
    all allclose any argmax argmin argpartition argsort argwhere array_equal count_nonzero
    digitize empty_like flatnonzero isclose iscomplex iscomplexobj isneginf isposinf isreal
    isrealobj linalg.matrix_rank nanargmax nanargmin ndim ones_like searchsorted shape size
    zeros_like
"""
_WITHOUT_VALUES = "empty_like iscomplexobj isrealobj ndim ones_like shape size zeros_like"
METHODS_LIKE_FUNCTIONS = word_set("""
    all any argmax argmin argpartition argsort clip cumprod cumsum diagonal dot max mean min nonzero
    prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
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
    return getattr({"": ops, "fft": ops.fft, "linalg": ops.linalg}.get(space), last, None)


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
    "bincount": lambda x, /, weights=None, minlength=0: None,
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


def _crossed(a: Any, b: Any) -> tuple[Array, Array]:
    a, b = as_arrays([a, b])
    return ops.reshape(a, (*a.shape, *[1] * b.ndim)), b


def where(condition: Array, *choices: Any) -> Any:
    return ops.where(condition, *choices) if choices else ops.nonzero(condition)


def _round(a: Array, decimals: int = 0) -> Array:
    return elementwise.rounded(a, decimals=operator.index(decimals))


def _fill(x: Traced, value: Any) -> None:
    x[...] = value


def _sort_in_place(x: Traced, axis: int = -1, kind: Any = None) -> None:
    x[...] = ops.sort(x, axis)


def nan_to_num(x: Array, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    refuse_complex("nan_to_num", x)
    largest = float(limits_of(x).max)
    y = ops.where(ops.isnan(x), nan, x)
    y = ops.where(x == math.inf, largest if posinf is None else posinf, y)
    y = ops.where(x == -math.inf, -largest if neginf is None else neginf, y)
    return ops.astype(y, x.dtype, copy=False)


def _ignoring_nan(extreme: Callable[[Array, Array], Array]) -> Callable[[Any, Any], Array]:
    def chosen(x: Any, y: Any, /) -> Array:
        x, y = promoted([x, y])
        return extreme(ops.where(ops.isnan(x), y, x), ops.where(ops.isnan(y), x, y))

    return chosen


def _heaviside(x: Any, at_zero: Any, /) -> Array:
    x, at_zero = as_floats("heaviside", x, at_zero)
    return ops.where(x == 0, at_zero, (ops.sign(x) + 1) / 2)


def _logaddexp2(x: Any, y: Any, /) -> Array:
    x, y = as_floats("logaddexp2", x, y)
    return ops.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


_fmod = elementwise.elementwise(
    "fmod",
    passes_gradient,
    lambda z, x, y: lambda g: g * ops.round((plain(z) - plain(x)) / plain(y)),
)

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **bessel.FUNCTIONS,
    **special.FUNCTIONS,
    **complex_names.IN_NUMPY,
    **numpy_calculus.FUNCTIONS,
    **numpy_linalg.FUNCTIONS,
    **numpy_shapes.FUNCTIONS,
    **numpy_statistics.FUNCTIONS,
    "where": where,
    "round": _round,
    "clip": lambda a, a_min=None, a_max=None, *, min=None, max=None: ops.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    "exp2": lambda x: ops.pow(2.0, x),
    "cbrt": elementwise.cbrt,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    "divmod": lambda x, y, /: (ops.floor_divide(x, y), ops.remainder(x, y)),
    "float_power": lambda x, y, /: ops.pow(*in_float64("float_power", x, y)),
    "fmax": _ignoring_nan(ops.maximum),
    "fmin": _ignoring_nan(ops.minimum),
    "fmod": lambda x, y, /: _fmod(*as_floats("fmod", x, y)),
    "heaviside": _heaviside,
    "logaddexp2": _logaddexp2,
    "nan_to_num": nan_to_num,
    "sinc": lambda x: bessel.sinc(*as_floats("sinc", x)),
}

OTHER_METHODS: dict[str, Callable[..., Any]] = {
    "astype": lambda x, dtype, *, copy=True: ops.astype(x, np.dtype(dtype), copy=copy),
    **dict.fromkeys(("conj", "conjugate"), ops.conjugate),
    "compress": lambda x, condition, axis=None: numpy_shapes.compress(condition, x, axis),
    "copy": lambda x, order="C": numpy_shapes.copy(x, order),
    "fill": _fill,
    "flatten": numpy_shapes.flatten,
    "reshape": lambda x, *shape, order="C", copy=None: reshape(x, packed(shape), order, copy=copy),
    "sort": _sort_in_place,
    "transpose": lambda x, *axes: numpy_shapes.transpose(x, packed(axes) if axes else None),
}

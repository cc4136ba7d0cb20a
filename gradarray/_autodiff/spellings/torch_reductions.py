"""torch's functions that work along a `dim`: reductions, norms, softmax and running sums."""

import operator
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from .. import ops
from ..refusals import call_rule
from ..rules import softmax
from ..rules.helpers import Axis, as_tuple
from ..rules.shapes import ravel
from ..traced import plain
from . import numpy_linalg, numpy_statistics


def _axes_for(x: Array, dim: Axis) -> Axis:
    """In torch no axes means all of them, and a 0-d tensor has one."""
    axes = () if dim is None else as_tuple(dim)
    return None if not axes or (x.ndim == 0 and axes in ((0,), (-1,))) else axes


def _even_if_0d(rule: Callable[..., Array], x: Array, dim: int) -> Array:
    return rule(x, axis=dim) if x.ndim else ops.reshape(rule(ravel(x), axis=dim), ())


def _reduction(rule: Callable[..., Array], **fixed: Any) -> Callable[..., Array]:
    def reduce(
        x: Array, dim: Axis = None, keepdim: bool = False, *, axis: Axis = None, **options: Any
    ) -> Array:
        axes = _axes_for(x, axis if dim is None else dim)
        return call_rule("a reduction", rule, (x, axes), {"keepdims": keepdim, **fixed, **options})

    return reduce


def _spread(rule: Callable[..., Array]) -> Callable[..., Array]:
    def spread(x: Array, dim: Any = None, *, unbiased: bool = True, **options: Any) -> Array:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        reduce = _reduction(rule, correction=int(unbiased))
        if x.ndim == 0:
            return ops.reshape(reduce(ravel(x), dim, **options), ())
        return reduce(x, dim, **options)

    return spread


def _normalising(rule: Callable[..., Array]) -> Callable[..., Array]:
    # torch.nn.functional passes the keywords whether or not its caller did, and guesses the dim.
    return lambda x, dim, dtype=None, _stacklevel=None: _even_if_0d(
        rule,
        _to_dtype(x, dtype),
        int(x.ndim not in (0, 1, 3)) if dim is None else operator.index(dim),
    )


def _to_dtype(x: Array, dtype: Any) -> Array:
    return x if dtype is None else ops.astype(x, dtype, copy=False)


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(x: Array, dim: Any = None, keepdim: bool = False, *, axis: Any = None) -> Any:
        dim = axis if dim is None else dim
        if dim is None:
            return getattr(ops, name)(x)
        if hasattr(dim, "dim"):
            return getattr(ops, f"{name}imum")(x, dim)
        found = getattr(plain(x), name)(dim, keepdim)
        return type(found)(
            (getattr(ops, name)(x, _axes_for(x, dim), keepdims=keepdim), found.indices)
        )

    return extreme


def vector_norm(
    x: Array, ord: float = 2, axis: Axis = None, keepdims: bool = False, *, dtype: Any = None
) -> Array:
    x = _to_dtype(x, dtype)
    return ops.linalg.vector_norm(x, axis=_axes_for(x, axis), keepdims=keepdims, ord=ord)


def matrix_norm(x: Array, ord: Any = "fro", axis: Axis = (-2, -1), keepdims: bool = False) -> Array:
    return numpy_linalg.linalg_norm(x, ord, axis, keepdims)


def _norm(
    x: Array, p: Any = 2, dim: Axis = None, keepdim: bool = False, dtype: Any = None
) -> Array:
    if p == "nuc":
        return matrix_norm(_to_dtype(x, dtype), p, dim, keepdim)
    return vector_norm(x, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(ops, name)) for name in ("sum", "mean", "prod")},
    "nansum": _reduction(numpy_statistics.skipping_nan(ops.sum, 0.0)),
    "nanmean": _reduction(numpy_statistics.nanmean),
    "amax": _reduction(ops.max),
    "amin": _reduction(ops.min),
    "logsumexp": _reduction(softmax.logsumexp),
    "var": _spread(ops.var),
    "std": _spread(ops.std),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "cumsum": lambda x, dim: _even_if_0d(ops.cumulative_sum, x, dim),
    "cumprod": lambda x, dim: _even_if_0d(ops.cumulative_prod, x, dim),
    "softmax": _normalising(softmax.softmax),
    "log_softmax": _normalising(softmax.log_softmax),
    "norm": _norm,
}

"""torch's functions and methods, by name. Nothing here imports torch."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ..._libraries import Array
from ..primitive import Primitive
from ..registry import internal, ops
from ..rules import activations, softmax
from ..rules.helpers import Axis, as_tuple, axis_in
from ..traced import library_for, plain
from . import numpy_names
from .numpy_names import packed

METADATA = frozenset(
    {"dim", "element_size", "is_cpu", "is_cuda", "is_floating_point", "layout", "numel", "size"}
    | {"is_complex", "new_empty", "new_ones", "new_zeros", "requires_grad"}
)

_RENAMED = {
    "bmm": "matmul",
    "cat": "concat",
    "clamp": "clip",
    "concatenate": "concat",
    "div": "divide",
    "dot": "matmul",
    "eq": "equal",
    "ge": "greater_equal",
    "gt": "greater",
    "le": "less_equal",
    "lt": "less",
    "mm": "matmul",
    "movedim": "moveaxis",
    "mul": "multiply",
    "mv": "matmul",
    "ne": "not_equal",
    "neg": "negative",
    "sub": "subtract",
    "true_divide": "divide",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "unsqueeze": "expand_dims",
}
# These mean in torch what they mean in the standard, given torch's names for their keywords.
_STANDARD = """
    all any argmax argmin broadcast_to clip concat empty_like flip full_like greater greater_equal
    isfinite isinf isnan less less_equal matmul maximum minimum moveaxis not_equal ones_like stack
    conj positive real tril triu where zeros_like
"""
_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "diagonal": "k"}


def _with_torch_keywords(rule: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: rule(
        *args, **{_KEYWORDS.get(k, k): v for k, v in kwargs.items()}
    )


def _reduction(rule: Callable[..., Array], **fixed: Any) -> Callable[..., Array]:
    def reduce(
        x: Array, dim: Axis = None, keepdim: bool = False, *, axis: Axis = None, **options: Any
    ) -> Array:
        keepdims = options.pop("keepdims", keepdim)
        return rule(x, axis if dim is None else dim, keepdims=keepdims, **fixed | options)

    return reduce


def _spread(rule: Callable[..., Array]) -> Callable[..., Array]:
    def spread(x: Array, dim: Any = None, *, unbiased: bool = True, **options: Any) -> Array:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        return _reduction(rule, correction=int(unbiased))(x, dim, **options)

    return spread


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    return ops.reshape(x, plain(x).flatten(start_dim, end_dim).shape)


def _squeeze(x: Array, dim: Axis = None) -> Array:
    axes = range(x.ndim) if dim is None else as_tuple(dim)
    return ops.squeeze(x, [axis for axis in axes if x.shape[axis_in(axis, x.ndim)] == 1])


def _to(x: Array, *args: Any, **kwargs: Any) -> Array:
    target = plain(x).new_empty(()).to(*map(plain, args), **kwargs)
    return ops.astype(x, target.dtype, copy=False, device=target.device)


def _cast(dtype: str) -> Callable[[Array], Array]:
    return lambda x: ops.astype(x, library_for(x).dtype(dtype), copy=False)


def _along_dim(rule: Callable[[Array, int], Array]) -> Callable[..., Array]:
    # torch.nn.functional passes the two keywords whether or not its caller did.
    return lambda x, dim, dtype=None, _stacklevel=None: rule(
        x if dtype is None else _to(x, dtype), operator.index(dim)
    )


def _linear(input: Array, weight: Array, bias: Array | None = None) -> Array:
    product = ops.matmul(input, weight.T)
    return product if bias is None else product + bias


_OWN: dict[str, Callable[..., Any]] = {
    **{name: _reduction(getattr(ops, name)) for name in ("sum", "mean", "prod")},
    "amax": _reduction(ops.max),
    "amin": _reduction(ops.min),
    "logsumexp": _reduction(softmax.logsumexp),
    "var": _spread(ops.var),
    "std": _spread(ops.std),
    "max": lambda x: ops.max(x),
    "min": lambda x: ops.min(x),
    "cumsum": lambda x, dim: ops.cumulative_sum(x, axis=dim),
    "cumprod": lambda x, dim: ops.cumulative_prod(x, axis=dim),
    "softmax": _along_dim(softmax.softmax),
    "log_softmax": _along_dim(softmax.log_softmax),
    "sigmoid": activations.sigmoid,
    "relu": lambda x, inplace=False: (
        internal.overwrite(x, activations.relu(x)) if inplace else activations.relu(x)
    ),
    "gelu": activations.gelu,
    "softplus": activations.softplus,
    "linear": _linear,
    "rsqrt": lambda x: x**-0.5,
    "norm": lambda x, p=2, dim=None, keepdim=False, dtype=None: ops.linalg.vector_norm(
        x if dtype is None else _to(x, dtype),
        axis=dim,
        keepdims=keepdim,
        ord=2 if p == "fro" else p,
    ),
    "reshape": lambda x, *shape: ops.reshape(x, packed(shape)),
    "view": lambda x, *shape: ops.reshape(x, packed(shape)),
    "permute": lambda x, *dims: ops.permute_dims(x, as_tuple(packed(dims))),
    "expand": lambda x, *sizes: ops.broadcast_to(x, plain(x).expand(*sizes).shape),
    "transpose": internal.swapaxes,
    "t": lambda x: x.T,
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unbind": lambda x, dim=0: ops.unstack(x, axis=dim),
    "index_select": lambda x, dim, index: ops.take(x, index, axis=dim),
    "clone": lambda x: ops.astype(x, x.dtype),
    "contiguous": internal.contiguous,
    "detach": plain,
    "to": _to,
    "float": _cast("float32"),
    "double": _cast("float64"),
    "half": _cast("float16"),
    "bfloat16": _cast("bfloat16"),
    "outer": lambda a, b: ops.linalg.outer(a, b),
    "trace": lambda x: ops.linalg.trace(x),
    "diag": lambda x, diagonal=0: internal.copy(numpy_names.diag(x, diagonal)),
    "einsum": lambda equation, *operands: internal.einsum(equation, *operands),
    "linalg.norm": _with_torch_keywords(numpy_names.linalg_norm),
}


@functools.cache
def function(name: str) -> Callable[..., Any] | None:
    """The rule for `torch.<name>` or for the method of that name, or None."""
    if name in _OWN:
        return _OWN[name]
    if name.startswith("linalg."):
        rule = getattr(ops.linalg, name.removeprefix("linalg."), None)
        return rule and _with_torch_keywords(rule)
    short = name.strip("_")
    standard = _RENAMED.get(short, short)
    rule = getattr(ops, standard, None)
    if isinstance(rule, Primitive):
        # Without keywords such as alpha, which change the meaning.
        return (lambda x, /: rule(x)) if len(rule.rules) == 1 else lambda x, y, /: rule(x, y)
    if short in _RENAMED or short in _STANDARD.split():
        return rule and _with_torch_keywords(rule)
    return None


def method(name: str) -> Callable[..., Any] | None:
    if name == "where":
        return lambda x, condition, other: ops.where(condition, x, other)
    return function(name)

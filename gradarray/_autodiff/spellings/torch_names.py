"""torch's functions and methods, by name. Nothing here imports torch."""

import functools
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from .. import ops
from ..primitive import Primitive
from ..refusals import call_rule
from ..rules import activations
from ..rules.einsum import einsum
from ..rules.helpers import Axis, along, as_tuple, axis_in
from ..rules.scatter import copy_of
from ..rules.shapes import contiguous, swapaxes
from ..traced import library_for, map_traced, plain
from ..transforms import detached
from ..writes import template_of
from . import (
    complex_names,
    numpy_linalg,
    torch_functional,
    torch_layers,
    torch_scientific,
    torch_selections,
)
from .numpy_names import word_set
from .numpy_shapes import diag, packed
from .torch_reductions import REDUCTIONS, matrix_norm, vector_norm

METADATA = frozenset(
    {"dim", "element_size", "is_cpu", "is_cuda", "is_floating_point", "layout", "numel", "size"}
    | {"is_complex", "new_empty", "new_ones", "new_zeros", "requires_grad"}
)

# These rules run torch's own function or give views, so their results need not be given its memory
# layout afterwards. That only saves time: a new name need not be listed.
DIRECT = word_set("""
    amax amin broadcast_to cat detach expand matmul mean permute prod reshape squeeze stack sum t to
    transpose unbind unsqueeze view where __matmul__
    nn.functional.relu nn.functional.linear nn.functional.cross_entropy
    nn.functional.embedding nn.functional.embedding_bag
    contiguous expand_as flatten ravel select type_as view_as
""")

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
    broadcast_to clip concat conj full_like greater greater_equal less less_equal matmul maximum
    minimum moveaxis not_equal positive real stack tril triu where
"""
_WITHOUT_GRADIENT = """
    all any argmax argmin argsort empty_like isfinite isinf isnan ones_like zeros_like
"""
_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "diagonal": "k"}
# torch's names for operands that the rules take by position, in the order in which they come.
_OPERANDS = """
    condition self input A a tensor tensors other exponent mat2 vec vec2 B b shape size sizes
"""


def normalised(name: str, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """The call with its operands by position."""
    if not kwargs:
        return args, kwargs
    kwargs = dict(kwargs)
    named = [*_OPERANDS.split(), *(["dims"] if name == "permute" else [])]
    return (*args, *(kwargs.pop(key) for key in named if key in kwargs)), kwargs


def _with_torch_keywords(name: str, rule: Callable[..., Any]) -> Callable[..., Any]:
    def renamed(*args: Any, **kwargs: Any) -> Any:
        kwargs = {_KEYWORDS.get(k, k): v for k, v in kwargs.items()}
        return call_rule(f"torch.{name}", rule, args, kwargs)

    return renamed


def _on_plain(name: str, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_traced(plain, (args, kwargs))
    return getattr(sys.modules["torch"], name)(*args, **kwargs)


def _flatten(x: Array, start_dim: int = 0, end_dim: int = -1) -> Array:
    shape = template_of(x).flatten(start_dim, end_dim).shape
    return x if shape == x.shape else ops.reshape(x, shape)


def _squeeze(x: Array, dim: Axis = None) -> Array:
    axes = range(x.ndim) if dim is None or x.ndim == 0 else as_tuple(dim)
    return ops.squeeze(x, [axis for axis in axes if x.shape[axis_in(axis, x.ndim)] == 1])


def _to(x: Array, *args: Any, **kwargs: Any) -> Array:
    target = template_of(x).new_empty(()).to(*map(template_of, args), **kwargs)
    return ops.astype(x, target.dtype, copy=False, device=target.device)


def _cast(dtype: str) -> Callable[[Array], Array]:
    return lambda x: ops.astype(x, library_for(x).dtype(dtype), copy=False)


def _pieces(x: Array, like: tuple[Array, ...], dim: int) -> tuple[Array, ...]:
    dim = axis_in(dim, x.ndim)
    ends = itertools.accumulate((piece.shape[dim] for piece in like), initial=0)
    return tuple(x[along(dim, slice(*pair))] for pair in itertools.pairwise(ends))


def _solve(A: Array, B: Array) -> Array:
    # Unlike the standard, torch takes this for a batch of vectors.
    if B.shape == A.shape[:-1]:
        return ops.linalg.solve(A, B[..., None])[..., 0]
    return ops.linalg.solve(A, B)


def _logdet(x: Array) -> Array:
    sign, logarithm = ops.linalg.slogdet(x)
    return logarithm + plain(sign).log()


_FUNCTIONS: dict[str, Any] = {
    **{f"nn.functional.{name}": rule for name, rule in torch_functional.FUNCTIONS.items()},
    "relu": activations.relu,
    **REDUCTIONS,
    **complex_names.IN_TORCH,
    **{name: functools.partial(_on_plain, name) for name in _WITHOUT_GRADIENT.split()},
    **torch_layers.FUNCTIONS,
    **torch_scientific.FUNCTIONS,
    **torch_selections.FUNCTIONS,
    "clamp_min": lambda x, min: ops.clip(x, min),
    "clamp_max": lambda x, max: ops.clip(x, None, max),
    "masked_fill": lambda x, mask, value: _to(ops.where(mask, value, x), x.dtype),
    "sigmoid": activations.sigmoid,
    "rsqrt": lambda x: x**-0.5,
    "flip": lambda x, *axes, dims=None: ops.flip(x, packed(axes) if dims is None else dims),
    "roll": lambda x, shifts, dims=None: ops.roll(x, shifts, dims),
    "repeat": lambda x, *sizes: ops.tile(x, packed(sizes)),
    "split": lambda x, split_size, dim=0: _pieces(x, template_of(x).split(split_size, dim), dim),
    "chunk": lambda x, chunks, dim=0: _pieces(x, template_of(x).chunk(chunks, dim), dim),
    "diagonal": lambda x, offset=0, dim1=0, dim2=1: numpy_linalg.diagonal(x, offset, dim1, dim2),
    "view_as": lambda x, other: ops.reshape(x, other.shape),
    "expand_as": lambda x, other: ops.broadcast_to(x, other.shape),
    "type_as": _to,
    "reshape": lambda x, *shape: ops.reshape(x, packed(shape)),
    "view": lambda x, *shape: ops.reshape(x, packed(shape)),
    "permute": lambda x, *dims: ops.permute_dims(x, as_tuple(packed(dims))),
    "expand": lambda x, *sizes: ops.broadcast_to(x, template_of(x).expand(*sizes).shape),
    "transpose": lambda x, dim0, dim1: swapaxes(x, dim0, dim1) if x.ndim else x.T,
    "swapaxes": lambda x, axis0, axis1: swapaxes(x, axis0, axis1),
    "ravel": lambda x: _flatten(contiguous(x)),
    "select": lambda x, dim, index: x[along(axis_in(dim, x.ndim), operator.index(index))],
    "t": lambda x: x.T,
    "flatten": _flatten,
    "squeeze": _squeeze,
    "unbind": lambda x, dim=0: ops.unstack(x, axis=dim),
    "clone": lambda x: ops.astype(x, x.dtype),
    "contiguous": contiguous,
    "detach": detached,
    "to": _to,
    "float": _cast("float32"),
    "double": _cast("float64"),
    "half": _cast("float16"),
    "bfloat16": _cast("bfloat16"),
    "outer": lambda a, b: ops.linalg.outer(a, b),
    "trace": lambda x: ops.linalg.trace(x),
    "diag": lambda x, diagonal=0: copy_of(diag(x, diagonal)),
    "einsum": lambda equation, *operands: einsum(equation, *operands),
    "logdet": _logdet,
    "linalg.norm": _with_torch_keywords("linalg.norm", numpy_linalg.linalg_norm),
    "linalg.vector_norm": _with_torch_keywords("linalg.vector_norm", vector_norm),
    "linalg.matrix_norm": _with_torch_keywords("linalg.matrix_norm", matrix_norm),
    "linalg.solve": _solve,
    "linalg.vecdot": lambda x, y, *, dim=-1: ops.vecdot(*ops.broadcast_arrays(x, y), axis=dim),
}


@functools.cache
def function(name: str) -> Callable[..., Any] | None:
    """The rule for `torch.<name>` or for the method of that name, or None."""
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if name.startswith("special."):
        name = name.removeprefix("special.")
        return function("sigmoid" if name == "expit" else name)
    if name.startswith("linalg."):
        rule = getattr(ops.linalg, name.removeprefix("linalg."), None)
        return rule and _with_torch_keywords(name, rule)
    short = name.strip("_")
    standard = _RENAMED.get(short, short)
    rule = getattr(ops, standard, None)
    if isinstance(rule, Primitive):
        # Without keywords such as alpha, which change the meaning.
        return (lambda x, /: rule(x)) if len(rule.rules) == 1 else lambda x, y, /: rule(x, y)
    if short in _RENAMED or short in _STANDARD.split():
        return rule and _with_torch_keywords(name, rule)
    return None


@functools.cache
def is_direct(name: str) -> bool:
    """Whether the rule's result already lies in memory as torch's does."""
    short = name.strip("_")
    is_primitive = isinstance(getattr(ops, _RENAMED.get(short, short), None), Primitive)
    return name in DIRECT or (is_primitive and name not in _FUNCTIONS)


def method(name: str) -> Callable[..., Any] | None:
    if name == "where":
        return lambda x, condition, other: ops.where(condition, x, other)
    return function(name)

"""Finding the way to make a library's call on batched arrays.

In order of preference: a batching rule; the tape's own rule for the name, which is written in terms
of simpler calls; and a loop over the examples.
"""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

from ..._arrays import FLOATS, Array, Library, dtype_name, library_of
from ..._errors import InvalidArgumentError
from ..._ext.arguments import leaves, map_leaves
from .. import ops
from ..spellings import complex_names, numpy_names, protocols, torch_names
from ..traced import Traced
from . import indexing, rules
from .core import (
    batches_of,
    is_batched,
    one_example,
    union,
    unwrap,
    with_batches_of,
)
from .loops import looped

Function = Callable[..., Any]
# Whose name it is: the standard's, or that of the library's own function or method.
Spelling = Literal["standard", "function", "method"]

_words = numpy_names.word_set
# These tell what an array is like, which is the same for all examples.
FACTS = _words("""
    can_cast dim element_size finfo iinfo is_complex is_contiguous is_floating_point iscomplexobj
    isrealobj ndim ndimension nelement numel result_type shape size
    stride
""")
_WRITING = _words("copyto fill fill_diagonal place put put_along_axis putmask")
# The tape's rules are written for floats, but these hold for any dtype.
_FOR_ANY_DTYPE = _words("""
    atleast_1d atleast_2d broadcast_arrays broadcast_to cat chunk column_stack concat concatenate
    contiguous diagonal expand expand_as expand_dims flatten flip gather hstack
    matrix_transpose meshgrid moveaxis movedim permute ravel repeat reshape roll select split
    squeeze stack swapaxes t take take_along_axis tile transpose unbind unsqueeze unstack view_as
    vstack
""")
# torch's forms of these are the standard's, with other names for the keywords.
_TORCH_QUERIES = _words("all any argmax argmin argsort count_nonzero sum")

# The names whose rules are running. One that calls the library's function again has to loop.
_composing: ContextVar[frozenset[str]] = ContextVar("composing", default=frozenset())


def call(name: str, spelling: Spelling, native: Function, args: Any, kwargs: Any) -> Any:
    found = leaves((args, kwargs))
    first = next(filter(is_batched, found), None)
    if first is None:
        return native(*args, **kwargs)
    library = first._library
    is_torch = library.dialect == "torch"
    if Traced in map(type, found):
        return _on_tape(name, spelling, native, args, kwargs, is_torch)
    if name in FACTS or not any(map(batches_of, found)):
        args, kwargs = map_leaves(one_example if name in FACTS else unwrap, (args, kwargs))
        return native(*args, **kwargs)
    if name in ("new_empty", "new_full", "new_ones", "new_zeros") and not any(
        map(is_batched, found[1:])
    ):
        return with_batches_of(native(first._value, *args[1:], **kwargs), first)
    if kwargs.get("out") is not None:
        return _with_out(name, spelling, native, args, dict(kwargs))
    if _writes(name, spelling, kwargs, is_torch):
        return _in_place(name, spelling, native, args, kwargs, is_torch)
    rule = (rules.SHARED if is_torch and spelling != "standard" else rules.STANDARD).get(name)
    if _is_elementwise(name, native):
        rule = rules.elementwise
    elif spelling != "standard" and is_torch and name in _TORCH_QUERIES:
        renamed = {{"dim": "axis", "keepdim": "keepdims"}.get(k, k): v for k, v in kwargs.items()}
        if _fits(rules.STANDARD[name], len(args), tuple(renamed)):
            return getattr(library.xp, name)(*args, **renamed)
    if rule is not None and _fits(rule, len(args), tuple(kwargs)):
        result = rule(native, *args, **kwargs)
        if result is not NotImplemented:
            return result
    result = _composed(name, spelling, args, kwargs, found, library)
    return looped(native, *args, **kwargs) if result is NotImplemented else result


def _is_elementwise(name: str, native: Function) -> bool:
    if name.startswith("special."):
        return not name.endswith(("softmax", "logsumexp"))
    return type(native).__name__ == "ufunc" and getattr(native, "signature", None) is None


@functools.cache
def _fits(rule: Function, count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(rule).bind(*range(count + 1), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _standard_rule(name: str) -> Function | None:
    space, _, last = name.rpartition(".")
    return getattr({"": ops, "fft": ops.fft, "linalg": ops.linalg}.get(space), last, None)


def _on_tape(
    name: str, spelling: Spelling, native: Function, args: Any, kwargs: Any, is_torch: bool
) -> Any:
    """A batched array's method or namespace was given a traced array."""
    if spelling == "standard" and (rule := _standard_rule(name)):
        return protocols.call(name, rule, None, args, kwargs)
    if is_torch:
        return protocols.call_torch_name(name, name, native, args, kwargs, spelling == "method")
    return protocols.call_numpy_name(name, name, native, args, kwargs)


def _composed(
    name: str, spelling: Spelling, args: Any, kwargs: Any, found: list[Any], library: Library
) -> Any:
    dtypes = {dtype_name(x) for x in found if is_batched(x)}
    suits = name in _FOR_ANY_DTYPE or any(d in FLOATS or "complex" in d for d in dtypes)
    if not suits or name in _composing.get():
        return NotImplemented
    rule = _standard_rule(name) if spelling == "standard" else None
    if rule is None and library.dialect == "torch":
        rule = (torch_names.method if spelling == "method" else torch_names.function)(name)
        args, kwargs = torch_names.normalised(name, args, kwargs)
    elif rule is None and spelling == "method":
        rule = numpy_names.OTHER_METHODS.get(name)
    elif rule is None and (rule := numpy_names.function(name)):
        args, kwargs = numpy_names.normalised(name, args, kwargs)
    if rule is None:
        return NotImplemented
    token = _composing.set(_composing.get() | {name})
    try:
        return complex_names.caller(name)(name, rule, args, kwargs)
    except Exception:
        # The library takes more than the rule does, and the loop raises its errors in its words.
        return NotImplemented
    finally:
        _composing.reset(token)


def _with_out(name: str, spelling: Spelling, native: Function, args: Any, kwargs: Any) -> Any:
    out = kwargs.pop("out")
    out, *others = out if type(out) is tuple else [out]
    if others or "where" in kwargs:
        raise InvalidArgumentError(f"under vmap, {name} takes only one out=, and not with where=")
    return overwrite(out, call(name, spelling, native, args, kwargs))


def overwrite(target: Any, result: Array) -> Array:
    """Finish an in-place operation."""
    if not is_batched(target):
        raise indexing.written_to_shared()
    if tuple(result.shape) != tuple(target.shape):
        raise InvalidArgumentError(
            f"an in-place result of shape {tuple(result.shape)} does not fit {tuple(target.shape)}"
        )
    indexing.setitem(target, ..., result)
    return target


def _writes(name: str, spelling: Spelling, kwargs: Any, is_torch: bool) -> bool:
    if is_torch:
        return name.endswith("_") or bool(kwargs.get("inplace"))
    return (
        name in _WRITING
        or name.endswith(".at")
        or (spelling == "method" and name in ("partition", "sort"))
    )


def _in_place(
    name: str, spelling: Spelling, native: Function, args: Any, kwargs: Any, is_torch: bool
) -> Any:
    target, *others = args
    if union(leaves((args, kwargs))) != batches_of(target):
        raise indexing.written_to_shared()

    def on_a_copy(x: Array, *args: Any, **kwargs: Any) -> Array:
        x = library_of(x).copy(x)
        native(x, *args, **kwargs)
        return x

    if name == "add.at" and hasattr(others[1], "shape"):
        indexing.setitem(target, *others, add=True, repeats=True)  # type: ignore[misc]
    elif name in ("copy_", "fill", "fill_", "zero_") and not kwargs:
        target[...] = others[0] if others else 0
    elif rules.SHARED.get(name[:-1]) is rules.elementwise:
        overwrite(target, getattr(target, name[:-1])(*others, **kwargs))
    else:
        overwrite(target, looped(on_a_copy, *args, **kwargs))
    return target if is_torch else None

"""From a call of NumPy, torch or the Array API to the executor's operations.

A lowering takes the `Call`, then the call's own arguments with views in place of arrays. The
library has already run it, so the arguments are valid and the result's shape and dtype are known. A
call that does not fit a lowering's signature is left to the library.
"""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from ..._ext.arguments import leaves
from ..builder import Unsupported
from ..operations import Buffer, View
from . import elementwise, moves, reductions
from .common import Call

__all__ = ["Call", "has_lowering", "lower"]

_SYNONYMS = {
    "abs": "absolute fabs",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "astype": "to float double half long int bool type_as copy clone positive pos detach",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "clip": "clamp",
    "concat": "concatenate cat",
    "divide": "div true_divide truediv",
    "equal": "eq",
    "floor_divide": "floordiv",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "logical_and": "bitwise_and and",
    "logical_not": "bitwise_not bitwise_invert invert",
    "logical_or": "bitwise_or or",
    "logical_xor": "bitwise_xor xor",
    "matmul": "mm mv bmm",
    "max": "amax",
    "min": "amin",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "pow": "power",
    "remainder": "mod",
    "reshape": "ravel flatten contiguous expand_dims squeeze atleast_1d",
    "round": "rint",
    "sigmoid": "expit",
    "subtract": "sub",
}
# A lowering takes these parameters for constants, or goes by the result's shape instead.
_SETTINGS = frozenset(
    {"axis", "dim", "dims", "shift", "shape", "sizes", "ord", "correction", "ddof"}
    | {"keepdim", "keepdims", "_keepdim_or_dtype"}
)

LOWERINGS = elementwise.LOWERINGS | reductions.LOWERINGS | moves.LOWERINGS
LOWERINGS |= {word: LOWERINGS[name] for name, words in _SYNONYMS.items() for word in words.split()}


def lower(name: str, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> View | None:
    """A view with the call's result, or None if the library has to compute it."""
    lowering, builder = LOWERINGS[name], call.builder
    count, given = len(builder.operations), (*args, *kwargs.values())
    settings = [given[k] for k in _places_of_settings(name, len(args), tuple(kwargs)) or ()]
    if Buffer in map(type, leaves(settings)):
        return None
    try:
        result = builder.cast(lowering(call, *args, **kwargs), call.dtype)
    except Unsupported:
        builder.forget_after(count)
        return None
    return result.broadcast_to(call.shape)


def has_lowering(name: str, count: int, keywords: tuple[str, ...]) -> bool:
    """Whether there is one for a call with this many positional arguments, and these keywords."""
    return _places_of_settings(name, count, keywords) is not None


@functools.cache
def _places_of_settings(name: str, count: int, keywords: tuple[str, ...]) -> list[int] | None:
    """Among the positional arguments and then the keywords. None if no lowering takes these."""
    named = {keyword: count + k for k, keyword in enumerate(keywords)}
    try:
        bound = inspect.signature(LOWERINGS[name]).bind(None, *range(count), **named)
    except (KeyError, TypeError):
        return None
    return leaves([places for word, places in bound.arguments.items() if word in _SETTINGS])

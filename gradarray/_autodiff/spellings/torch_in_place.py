"""torch's functions and methods that end in an underscore, and change their first argument."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops, writes
from ..refusals import call_rule
from ..traced import Traced, plain
from . import torch_names

# These change the shape or the order of the axes, and leave the memory as it is.
_RESHAPING = ("squeeze", "swapaxes", "t", "transpose", "unsqueeze")


def _assigned(x: Traced, value: Any, non_blocking: bool = False) -> Traced:
    x[...] = value
    return x


def _detached(x: Traced) -> Traced:
    if x._storage is not None:
        raise InvalidArgumentError("detach_() of an array that has views; write x = x.detach()")
    # With grad mode off a write would keep the history, which is what this must drop.
    with sys.modules["torch"].enable_grad():
        return _assigned(x, plain(x))


def _requiring_grad(x: Traced, requires_grad: bool = True) -> Traced:
    return x if requires_grad else _detached(x)


_OWN: dict[str, Callable[..., Any]] = {
    "copy": _assigned,
    "fill": _assigned,
    "zero": lambda x: _assigned(x, 0.0),
    "detach": _detached,
    "requires_grad": _requiring_grad,
}


@functools.cache
def rule(name: str) -> Callable[..., Array] | None:
    stem = name.removesuffix("_")
    if stem in _OWN:
        return _OWN[stem]
    function = torch_names.function(stem)
    if function is None:
        return None

    def in_place(x: Traced, *args: Any, **kwargs: Any) -> Array:
        if stem not in _RESHAPING:
            return ops.overwrite(x, call_rule(name, function, (x, *args), kwargs))
        # A change of shape keeps the history, whatever the grad mode.
        with sys.modules["torch"].enable_grad():
            return writes.become(x, call_rule(name, function, (x, *args), kwargs))

    return in_place

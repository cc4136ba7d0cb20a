"""Forward mode takes a backward pass to be linear. A user's own may not be, as when it clips."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from .._arrays import Array, find_library
from .._errors import NotDifferentiableError
from .._program.active import example_of
from . import ops
from .batching.core import unwrap
from .rules.helpers import rounding_of
from .traced import Traced, plain, size_of

in_forward_mode: ContextVar[bool] = ContextVar("in_forward_mode", default=False)
# `jacobian` has not been asked for forward mode, so it checks even if it has to wait for a device.
checks_devices: ContextVar[bool] = ContextVar("checks_devices", default=False)

Parts = dict[str, Any]


def checked_linear(name: str, pull: Callable[[Parts], Parts], parts: Parts) -> Parts:
    """`pull(parts)`. In forward mode, doubling and negating the parts must do the same to it."""
    found = pull(parts)
    if not (in_forward_mode.get() and any(type(g) is Traced for g in parts.values())):
        return found
    scaled = pull({key: plain(g) * -2 for key, g in parts.items()})
    if any(_differs(plain(scaled.get(key)), plain(g)) for key, g in found.items()):
        raise NotDifferentiableError(
            f"jvp cannot go through {name}, whose bwd is not linear in the gradient"
        )
    return found


def _differs(scaled: Array, g: Array) -> bool:
    scaled, g = example_of(unwrap(scaled)), example_of(unwrap(g))
    library = find_library(g)
    if library is None or not (library.on_host(g) or checks_devices.get()) or not size_of(g):
        return False
    if find_library(scaled) is None:
        return True
    allowed = ops.max(ops.masked(abs(g), ops.isfinite(g))) * rounding_of(g) ** 0.5
    return bool(ops.any(abs(scaled + 2 * g) > allowed))

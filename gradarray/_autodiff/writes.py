"""Writing to a traced array: `x[i] = y` and `x += y`.

No memory is overwritten, since rules may have kept it. The traced array is pointed at a new
value instead. So that this means what it does on plain arrays, a write to a view goes through to
the array that it views, and the other views are taken again.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._errors import InvalidArgumentError
from .._libraries import Array
from .._memory import Footprint
from .registry import internal, into, ops
from .rules.helpers import positions_like
from .traced import Traced, plain, size_of, snapshot

Taking = Callable[[Array], Array]


@dataclass(slots=True)
class _Aliases:
    """The array that a traced array may be a view of, and those that may be views of it."""

    base: Traced | None = None
    take: Taking | None = None
    views: list[weakref.ref[Traced]] = field(default_factory=list)
    # Whether the library gave a view of `base` rather than a copy; found out at the first write.
    shares: bool | None = None


@into(internal)
def view(take: Taking, x: Array) -> Array:
    """`take(x)`, for an operation that the library may answer with a view."""
    result = take(x)
    if type(x) is Traced:
        if x._aliases is None:
            x._aliases = _Aliases()
        x._aliases.views.append(weakref.ref(result))
        result._aliases = _Aliases(x, take)
    return result


@into(internal)
def setitem(x: Traced, index: Any, value: Any) -> None:
    _replace(x, internal.put(x, index, value))


@into(internal)
def overwrite(x: Traced, result: Traced) -> Traced:
    """Finish an in-place operator. Like Python's numbers, immutable arrays are only rebound."""
    library = x._node.kind.library
    if not library.mutable or library.is_scalar(plain(x)):
        return result
    if result.shape != x.shape:
        raise InvalidArgumentError(
            f"an in-place result of shape {tuple(result.shape)} does not fit {tuple(x.shape)}"
        )
    _replace(x, ops.astype(result, x.dtype, copy=False))
    return x


def _replace(x: Traced, new: Traced) -> None:
    while _is_view(x):
        base, take = x._aliases.base, x._aliases.take
        places = ops.reshape(take(positions_like(base)), (size_of(x),))
        flat = ops.reshape(snapshot(base), (size_of(base),))
        flat = internal.put(flat, places, ops.reshape(new, (size_of(x),)))
        x, new = base, ops.reshape(flat, base.shape)
    stack = [(x, _laid_out_as(x, new))]
    while stack:
        x, new = stack.pop()
        if x._aliases is not None:
            views = [v for ref in x._aliases.views if (v := ref()) is not None and _is_view(v)]
            x._aliases.views = list(map(weakref.ref, views))
            stack += [(v, v._aliases.take(new)) for v in views]
        x._value, x._node = new._value, new._node


def _laid_out_as(x: Traced, new: Traced) -> Traced:
    """A write changes neither the order of an array's memory nor a 0-d array into a scalar."""
    if x.ndim == 1:
        return new
    library, old, value = x._node.kind.library, plain(x), plain(new)
    if x.ndim:
        before, after = library.layout(old), library.layout(value)
        alike = before is None or after is None or before.strides == after.strides
    else:
        alike = library.is_scalar(old) or not library.is_scalar(value)
    return new if alike else internal.copy(new, like=old)


def _is_view(x: Traced) -> bool:
    aliases = x._aliases
    if aliases is None or aliases.base is None:
        return False
    if aliases.shares is None:
        aliases.shares = Footprint([plain(aliases.base)]).may_contain(plain(x))
    return bool(aliases.shares)

"""Following which elements reach the result, so that the others contribute exactly 0.

A selection (`where`, indexing, a maximum) sends a zero gradient to what it leaves out, and zero
times an infinite or NaN slope is NaN. So beside each gradient goes its reach: an array that is
nonzero at the elements on which the result depends. A zero that comes from arithmetic has reach.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._arrays import Array, work_dtype
from .._ext.tape import Deferred, Structured
from . import ops
from .graph import Flow, Memory, Node, Pull
from .traced import plain

if TYPE_CHECKING:
    from .backward import Total


class Relay:
    """A pull that passes the reach on itself: `function(g, total)`, with None if not following."""

    __slots__ = ("function",)

    def __init__(self, function: Callable[[Any, "Total | None"], Any]) -> None:
        self.function = function

    def __call__(self, g: Any) -> Any:
        return self.function(g, None)


def pass_reach(source: "Total | None", target: "Total") -> None:
    """Add the reach of one total to that of another of its shape. None reaches everything."""
    if source is None or source.whole or source.reach is None:
        target.whole = True
    elif _needs_reach(target):
        source.reach.densify()
        _reach_of(target).add(source.reach.value, False)


def follow(total: "Total", pull: Pull, target: "Total", handed_on: bool) -> Any:
    """Run one pull on the gradient in `total`, and pass the reach on to `target`."""
    node, g, reach = total.node, total.value, total.reach
    if type(pull) is Relay:
        return pull.function(g, total)
    if reach is not None:
        reach.densify()
    if node.flow >= Flow.LINEAR:
        # These pulls only move and add, so they carry the reach as they carry a gradient.
        if _needs_reach(target):
            counts = _ones(node, g) if reach is None else reach.value
            owned = handed_on and reach is not None and reach.owned
            _reach_of(target).receive(pull(counts), counts, node.memory, owned)
        return pull(g)
    reached = reach.value != 0
    if node.flow == Flow.ELEMENTWISE:
        part, mask = pull(g), reached
    elif type(pull) is Structured:
        part, mask = pull.function(g, reached) if pull.informed else pull(g), pull.spread(reached)
        if isinstance(part, Deferred):
            # Such a pull has masked its own values, and its reach is deferred too.
            if _needs_reach(target):
                _reach_of(target).receive(mask, None, Memory.BORROWED, False)
            return part
    else:
        target.whole = True
        return pull(g)
    if _needs_reach(target):
        counts = ops.broadcast_to(ops.astype(mask, part.dtype), part.shape)
        _reach_of(target).receive(counts, None, Memory.BORROWED, False)
    return ops.masked(part, mask)


def _needs_reach(target: "Total") -> bool:
    target.whole |= not target.node.nonlinear
    return not target.whole


def _reach_of(target: "Total") -> "Total":
    if target.reach is None:
        target.reach = type(target)(target.node)
    return target.reach


def _ones(node: Node, g: Array) -> Array:
    library = node.kind.library
    one = library.asarray(1.0, work_dtype(node.kind.name), library.device(plain(g)))
    return library.xp.broadcast_to(one, node.shape)

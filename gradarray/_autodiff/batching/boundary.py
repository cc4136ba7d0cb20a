"""Entering and leaving a batch. Both are linear operations of the tape."""

import functools
from collections.abc import Callable
from typing import Any

from ..._arrays import Array, library_of
from .. import ops
from ..graph import Edges, Flow, Kind, Memory, Node, Pull, batched_kind
from ..primitive import Primitive
from ..traced import Traced, nodes_of, plain
from .core import (
    Batch,
    Batches,
    batches_of,
    beneath,
    expanded,
    spread_over,
    unwrap,
    wrap,
)


def _moved(value: Array, source: int, destination: int) -> Array:
    library = beneath(library_of(value).real)
    if source == destination:
        return library.admit(value)
    return library.xp.moveaxis(value, source, destination)


def _entered(x: Array, batch: Batch) -> Array:
    own = batches_of(x)
    batches = tuple(sorted([*own, batch]))
    return wrap(_moved(unwrap(x), len(own), batches.index(batch)), batches)


def _left(x: Array, batch: Batch) -> Array:
    others = tuple(other for other in batches_of(x) if other != batch)
    batches = tuple(sorted([*others, batch]))
    return wrap(_moved(expanded(x, batches), batches.index(batch), len(others)), others)


# The first axis becomes the batch, and back. A value that lacks the batch is broadcast over it.
enter: Primitive = Primitive(
    _entered,
    lambda _, x, batch: functools.partial(leave, batch=batch),
    memory=Memory.BORROWED,
    flow=Flow.LINEAR,
    moves=True,
)
_leave: Primitive = Primitive(
    _left,
    lambda _, x, batch: lambda g: enter(g, batch=batch),
    memory=Memory.VIEW,
    flow=Flow.LINEAR,
    moves=True,
)


def leave(x: Array, batch: Batch) -> Array:
    if batch in batches_of(plain(x)):
        return _leave(x, batch=batch)
    return ops.broadcast_to(x, (batch.size, *x.shape))


def varying(x: Array, batches: Batches) -> Array:
    """The same values, with a copy for each example of these batches."""
    for batch in batches:
        if batch not in batches_of(plain(x)):
            x = enter(ops.copy_of(leave(x, batch)), batch=batch)
    return x


def across_batches(level: float, kind: Kind, edges: Edges, computes: bool = False) -> Edges:
    """The edges of a batched node.

    An operand that the examples share gets the sum of their gradients, if the `vmap` runs inside
    the recording. If the recording runs inside the `vmap`, each example keeps its own.
    """
    inside = [batch for batch in kind.batches if batch.level > level]
    if not kind.library.defers and computes:
        edges = [(parent, _on_batched(pull, kind.batches)) for parent, pull in edges]
    if not inside or any(getattr(pull, "func", None) is leave for _, pull in edges):
        return edges
    return [(_shared(parent, inside), pull) for parent, pull in edges]


def _shared(node: Node, batches: list[Batch]) -> Node:
    """A node for the same value, as one that varies over the batches."""
    own = node.kind
    missing = [batch for batch in batches if batch not in own.batches]
    if not missing:
        return node

    def summed(g: Array) -> Array:
        for batch in missing:
            g = ops.sum_over(leave(g, batch), axis=(0,), keepdims=False)
        return g

    kind = batched_kind(own, tuple(sorted([*own.batches, *missing])))
    varying = Node(node.level, kind, node.shape, [(node, summed)], Memory.FRESH, Flow.LINEAR)
    varying.no_grad_edges = None
    return varying


def _on_batched(pull: Any, batches: Batches) -> Pull:
    """Batch the gradient first, for a library that refuses `plain * batched`."""
    if hasattr(pull, "spread"):
        return type(pull)(_on_batched(pull.function, batches), pull.spread, pull.informed)

    def on_batched(g: Array, *reached: Array) -> Array:
        copies = spread_over(batches, g)
        return g if (part := pull(copies, *reached)) is copies else part

    return on_batched


def folded(function: Callable[[Array], Array], x: Array, shared: Any) -> Array | None:
    """`function(x)` with the innermost batch as a first axis, or None if that would not help.

    The function uses the traced array `shared`. Its gradient then comes summed over the batch,
    without a copy for each example.
    """
    batches = batches_of(plain(x))
    if not batches or type(shared) is not Traced or batches[-1] in batches_of(plain(shared)):
        return None
    if any(node.level > batches[-1].level for node in nodes_of(shared)):
        return None
    return enter(function(leave(x, batches[-1])), batch=batches[-1])

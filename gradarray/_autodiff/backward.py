"""The backward pass: visit the nodes newest first, and sum the gradient that reaches each."""

from collections.abc import Container

import numpy as np

from .._entries import Entry, add_into, summed, with_values
from .._errors import TapeConsumedError
from .._ext.tape import Sum, propagate
from .._libraries import Array, work_dtype
from .._sparse import SparseRows
from .graph import Node
from .registry import internal, ops
from .traced import Traced, plain


class Total(Sum):
    """The gradient of one node so far: a dense part, and rows that are not yet added to it."""

    __slots__ = ()

    def add_rows(self, rows: SparseRows, owned: bool) -> None:
        if self.rows is None:
            self.rows, self.rows_owned = [rows], owned
        else:
            self.rows.append(rows)

    def buffer(self, like: Array) -> Array:
        """A plain array that the caller adds to and then hands to `add` as owned."""
        library = self.node.kind.library
        if self.value is None or type(self.value) is Traced:
            dtype = work_dtype(self.node.kind.name)
            return library.zeros(self.node.shape, dtype, library.device(like))
        value, self.value = self.value, None
        return library.detach(value) if self.owned else library.copy(value)

    def densify(self) -> None:
        pending, self.rows = self.rows, None
        if pending:
            rows = pending[0] if len(pending) == 1 else summed(pending)
            self.add(add_into(self.buffer(rows.values), rows), True)

    def result(self, dtype: str, *, last_use: bool = True) -> Entry:
        """The gradient in memory of its own, sparse if only rows have come."""
        library = self.node.kind.library
        finished = self.owned and last_use and not self.rows and type(self.value) is np.ndarray
        if finished and self.value.dtype == dtype:
            return self.value
        if self.value is None and self.rows:
            alone = last_use and self.rows_owned and len(self.rows) == 1
            rows = self.rows[0] if alone else summed(self.rows)
            return with_values(rows, lambda values: library.astype(values, dtype))
        self.densify()
        if type(self.value) is Traced:
            return ops.astype(self.value, library.dtype(dtype))
        return library.astype(self.value, dtype, copy=not (self.owned and last_use))


class Deferred:
    """What a pull returns instead of an array, when that array would be mostly zeros."""

    __slots__ = ()

    def add_to(self, total: Total, owned: bool) -> None:
        """`owned` says that nothing else refers to the gradient that the pull was given."""
        raise NotImplementedError


def run_backward(
    seeds: list[tuple[Node, Array]], *, release: bool, retain: Container[Node] = ()
) -> tuple[dict[Node, Total], dict[Node, Entry]]:
    """The totals at the leaves, and the gradients of the nodes in `retain`."""
    pending: dict[int, Total] = {}
    for node, seed in seeds:
        pending.setdefault(node.order, Total(node)).add(_fitted(seed, node), False)
    # An infinite or NaN gradient is a result, as it is in other libraries.
    with np.errstate(all="ignore"):
        leaves, retained = propagate(pending, release, retain, Deferred, _fitted)
    if any(node.edges is None for node in leaves):
        raise released_error()
    return leaves, retained


def released_error() -> TapeConsumedError:
    return TapeConsumedError(
        "the value depends on a recording that an earlier backward pass has released; "
        "watch the parameters again and recompute it"
    )


def _fitted(part: Array, node: Node) -> Array:
    """Undo broadcasting and promotion."""
    if part.shape != node.shape:
        added = part.ndim - len(node.shape)
        spread = (added + a for a, size in enumerate(node.shape) if size != part.shape[added + a])
        part = internal.sum(part, axis=(*range(added), *spread), keepdims=False)
        if part.shape != node.shape:
            part = ops.reshape(part, node.shape)
    return part if part.dtype == node.kind.work else ops.astype(part, node.kind.work)


def unit_seed(output: Traced) -> tuple[Node, Array]:
    kind = output._node.kind
    device = kind.library.device(plain(output))
    return output._node, kind.library.asarray(1.0, work_dtype(kind.name), device)

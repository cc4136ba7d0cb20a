"""The backward pass: visit the nodes newest first, and sum the gradient that reaches each."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._arrays import Array, library_of, work_dtype
from .._containers.entries import Entry, add_into, floats_of, narrowed, summed
from .._containers.sparse import SparseRows
from .._errors import InvalidArgumentError, TapeConsumedError
from .._ext.tape import Sum, propagate
from . import ops
from .batching.core import is_batched, unwrap
from .graph import Memory, Node
from .reach import follow
from .traced import Traced, plain
from .unchanged import check_unchanged, weakly_watched

Seeds = list[tuple[Node, Array]]


class Total(Sum):
    """The gradient of one node so far: a dense part, and rows that are not yet added to it."""

    __slots__ = ()

    def add_rows(self, rows: SparseRows, owned: bool) -> None:
        if self.node.kind.is_complex:
            # Sparse gradients are real.
            library, values = self.node.kind.library, rows.values
            self.add(library.add_rows(self.buffer(values), rows.indices, values), True)
        elif self.rows is None:
            self.rows, self.rows_owned = [rows], owned
        else:
            self.rows.append(rows)

    def buffer(self, like: Array) -> Array:
        """The dense part, for the caller to add to in place and then hand to `add` as owned."""
        value, self.value = self.value, None
        if value is not None:
            return overwritable(value, self.owned)
        library = self.node.kind.library
        dtype = work_dtype(self.node.kind.name)
        return library.zeros(self.node.shape, dtype, library.device(plain(like)))

    def densify(self) -> None:
        pending, self.rows = self.rows, None
        if pending:
            rows = pending[0] if len(pending) == 1 else summed(pending)
            apart = type(self.value) is Traced or is_batched(self.value)
            holder = Total(self.node) if apart else self
            self.add(add_into(holder.buffer(rows.indices), rows), True)

    def fitted(self, part: Array) -> Array:
        """Undo broadcasting and promotion."""
        shape, work = self.node.shape, self.node.kind.work
        if part.shape != shape:
            added = part.ndim - len(shape)
            spread = (added + a for a, size in enumerate(shape) if size != part.shape[added + a])
            part = ops.sum_over(part, axis=(*range(added), *spread), keepdims=False)
            if part.shape != shape:
                part = ops.reshape(part, shape)
        if part.dtype == work:
            return part
        return ops.astype(part if self.node.kind.is_complex else ops.real_part(part), work)

    def result(self, dtype: str, *, last_use: bool = True) -> Entry:
        """The gradient in memory of its own, sparse if only rows have come."""
        library = library_of(self.value) if is_batched(self.value) else self.node.kind.library
        if self.node.kind.is_complex:
            # The backward pass carries the conjugate; see rules/complex_values.py.
            gradient = ops.conjugate(self.value)
            return gradient if type(gradient) is Traced else library.astype(gradient, dtype)
        finished = self.owned and last_use and not self.rows and type(self.value) is np.ndarray
        if finished and self.value.dtype == dtype:
            return self.value
        if self.value is None and self.rows:
            alone = last_use and self.rows_owned and len(self.rows) == 1
            return narrowed(self.rows[0] if alone else summed(self.rows), dtype)
        self.densify()
        if type(self.value) is Traced:
            return ops.astype(self.value, library.dtype(dtype))
        return library.astype(self.value, dtype, copy=not (self.owned and last_use))


def overwritable(g: Array, owned: bool) -> Array:
    """The gradient in memory that may be overwritten: its own if possible, or else a copy."""
    if type(g) is Traced:
        # An outer recording may have kept any value but one that was itself made in place.
        return g if owned and g._node.memory == Memory.CONSUMED else ops.copy_of(g)
    return library_of(g).detach(g) if owned else library_of(g).copy(g)


def run_backward(
    seeds: Seeds,
    *,
    release: bool,
    no_grad: bool,
    retain: Mapping[str, tuple[Node, Any]] | None = None,
) -> tuple[dict[Node, Total], dict[str, Entry]]:
    """The totals at the leaves, and by name those of some nodes, or selections of them.

    With `no_grad`, what was computed with torch's grad mode off is a constant.
    """

    wanted: dict[Node, list[tuple[str, Any]]] = {}
    for name, (node, selection) in (retain or {}).items():
        wanted.setdefault(node, []).append((name, selection))
    retained: dict[str, Entry] = {}

    def keep(total: Total) -> None:
        for name, selection in wanted[total.node]:
            if selection is None:
                retained[name] = total.result(total.node.kind.name, last_use=False)
            else:
                retained[name] = ops.astype(
                    ops.conjugate(ops.extract(total.value, at=selection)), total.node.kind.dtype
                )

    def run(release: bool, follow: Any) -> Any:
        pending: dict[int, Total] = {}
        for node, seed in seeds:
            total = pending.setdefault(node.order, Total(node))
            total.add(total.fitted(ops.conjugate(seed) if node.kind.is_complex else seed), False)
            total.whole = True
        return propagate(pending, release, no_grad, wanted, keep, follow)

    held = weakly_watched()
    # An infinite or NaN gradient is a result, as it is in other libraries.
    with np.errstate(all="ignore"):
        if not any(node.selective for node, _ in seeds):
            leaves, fingerprints, visited = run(release, None)
        elif any(node.kind.nested or _on_a_device(node, g) for node, g in seeds):
            # A device is not waited for, and an outer derivative may be NaN where this one is not.
            leaves, fingerprints, visited = run(release, follow)
        else:
            # Following the reach changes nothing that is finite, so first try without.
            leaves, fingerprints, visited = run(False, None)
            if not _all_finite(leaves.values(), retained.values()):
                leaves, fingerprints, visited = run(False, follow)
    if any(node.edges is None for node in leaves):
        raise released_error()
    for node in visited if release else ():
        node.release()
    if fingerprints:
        check_unchanged(fingerprints)
    del held
    return leaves, retained


def _all_finite(totals: Iterable[Total], retained: Iterable[Entry]) -> bool:
    parts = [part for total in totals for part in (total.value, *(total.rows or ()))]
    arrays = (plain(x) for part in (*parts, *retained) if part is not None for x in floats_of(part))
    # One test, so that a recording has one guard.
    return bool(abs(sum(library_of(x).checksum(x) for x in arrays)) < math.inf)


def _on_a_device(node: Node, g: Array) -> bool:
    value = unwrap(plain(g))
    return not (
        node.kind.library.records or library_of(value).records or library_of(value).on_host(value)
    )


def released_error() -> TapeConsumedError:
    return TapeConsumedError(
        "the value depends on a recording that an earlier backward pass has released; "
        "watch the parameters again and recompute it"
    )


def unit_seed(output: Traced) -> tuple[Node, Array]:
    kind = output._node.kind
    if any(batch.level > output._node.level for batch in kind.batches):
        raise InvalidArgumentError(
            "the loss depends on a value that a function under vmap stored or wrote outside "
            "itself; return that value from the function instead"
        )
    device = kind.library.device(plain(output))
    return output._node, kind.library.asarray(1.0, work_dtype(kind.name), device)

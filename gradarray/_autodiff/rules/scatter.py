"""Selections of an array's elements, and reading, adding and writing through them.

Gradients are scattered straight into the operand's total, so the cost is that of the selection.
"""

from typing import Any, NamedTuple, Protocol

from ..._arrays import Array, dtype_name
from ..._containers.entries import add_into
from ..._containers.sparse import SparseRows
from ..._ext.tape import Deferred
from .. import ops
from ..backward import Total, overwritable
from ..batching.core import indexed, with_batches_of
from ..graph import Flow, Memory
from ..primitive import Primitive
from ..traced import is_complex, library_for, plain
from .helpers import open_grid, passes_gradient


class Selection(Protocol):
    """These work on plain arrays. `add` returns the target, a new one if that is immutable."""

    def read(self, x: Array) -> Array: ...
    def add(self, target: Array, values: Array) -> Array: ...


class Index(NamedTuple):
    """What stands between square brackets."""

    items: tuple[Any, ...]
    # Whether it could name an element twice.
    repeats: bool

    @property
    def key(self) -> Any:
        return self.items[0] if len(self.items) == 1 else self.items

    def read(self, x: Array) -> Array:
        return indexed(x, self.key)

    def add(self, target: Array, values: Array) -> Array:
        if not self.repeats:
            return library_for(target).add_at_distinct(target, self.key, values)
        xp, shape = library_for(target).xp, tuple(target.shape)
        grids = (xp.broadcast_to(line, shape) for line in open_grid(shape, target))
        return library_for(target).add_at(target, tuple(map(self.read, grids)), values)


WHOLE = Index((...,), repeats=False)


class RowIndex(NamedTuple):
    """Whole rows, at integers of any shape. Negative ones count from the end."""

    rows: Array

    def read(self, x: Array) -> Array:
        return ops.take(x, self.rows, axis=0)

    def add(self, target: Array, values: Array) -> Array:
        library = library_for(target)
        rows = library.as_indices(ops.reshape(self.rows, (-1,))) % max(target.shape[0], 1)
        values = ops.reshape(values, (rows.shape[0], *target.shape[1:]))
        if is_complex(target) or library.batches:
            return library.add_rows(target, rows, ops.astype(values, target.dtype, copy=False))
        return add_into(target, SparseRows(rows, values, target.shape))


class Window(NamedTuple):
    """An index without repeats into a strided view of a 1-D array. Strides count elements."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    within: Index

    def _view(self, flat: Array) -> Array:
        return library_for(flat).strided(flat, self.offset, self.shape, self.strides)

    def read(self, x: Array) -> Array:
        return self.within.read(self._view(x))

    def add(self, target: Array, values: Array) -> Array:
        self.within.add(self._view(target), values)
        return target

    def write(self, target: Array, values: Any) -> Array:
        library_for(target).assign(self._view(target), values, self.within.key)
        return target


class Positions(NamedTuple):
    """Elements of a 1-D array, at integers of any shape. Only distinct ones are written."""

    places: Array

    def read(self, x: Array) -> Array:
        return indexed(x, self.places)

    def add(self, target: Array, values: Array) -> Array:
        return library_for(target).add_at(target, (self.places,), values)

    def write(self, target: Array, values: Any) -> Array:
        library, places = library_for(target), ops.reshape(self.places, (-1,))
        if not hasattr(values, "shape"):
            values = library.asarray(values, dtype_name(target), library.device(target))
        values = ops.reshape(ops.broadcast_to(values, self.places.shape), (-1,))
        return library.put_rows(target, places, values)


class Scattered(Deferred):
    """A gradient that is `values` at a selection, and zero elsewhere."""

    __slots__ = ("_selection", "_values")

    def __init__(self, selection: Selection, values: Array) -> None:
        self._selection, self._values = selection, values

    def add_to(self, total: Total, owned: bool) -> None:
        total.add(add_at(self._values, total.buffer(self._values), at=self._selection), True)


class _Cleared(Deferred):
    """A gradient with zeros at a selection, which was overwritten."""

    __slots__ = ("_g", "_selection")

    def __init__(self, selection: Window | Positions, g: Array) -> None:
        self._selection, self._g = selection, g

    def add_to(self, total: Total, owned: bool) -> None:
        total.add(write_at(0.0, overwritable(self._g, owned), at=self._selection), True)


def gathering(forward: Any) -> Primitive:
    """An operation `forward(x, at)` that gives the elements of `x` at a selection."""
    return Primitive(
        forward,
        lambda _, x, at, **__: lambda g: Scattered(at, g),
        memory=Memory.BORROWED,
        flow=Flow.SELECTION,
        moves=True,
    )


def _extracted(x: Array, at: Selection) -> Array:
    library, part = library_for(x), at.read(x)
    return part if library.is_scalar(part) else library.copy(part)


# Unlike indexing, this never gives a view, so `x` may be overwritten afterwards.
extract = gathering(_extracted)

# These two change their second operand in place, so nothing else may refer to its memory.
add_at = Primitive(
    lambda values, target, at: at.add(with_batches_of(target, values, at), values),
    lambda _, values, target, at: lambda g: extract(g, at=at),
    passes_gradient,
    memory=Memory.CONSUMED,
    flow=Flow.LINEAR,
    moves=True,
)
write_at: Primitive = Primitive(
    lambda values, target, at: at.write(with_batches_of(target, values, at), values),
    lambda _, values, target, at: lambda g: extract(g, at=at),
    lambda _, values, target, at: lambda g: _Cleared(at, g),
    memory=Memory.CONSUMED,
    flow=Flow.SELECTION,
    moves=True,
)


def scatter(values: Array, at: Selection, shape: tuple[int, ...]) -> Array:
    """An array of zeros, with `values` added at a selection."""
    library, sample = library_for(values), plain(values)
    return add_at(values, library.zeros(shape, dtype_name(sample), library.device(sample)), at=at)


def sum_into_rows(values: Array, rows: Array, height: int) -> Array:
    """An array of `height` rows, with `values[i]` added to row `rows[i]`."""
    return scatter(values, RowIndex(rows), (height, *values.shape[1:]))


def _copied(x: Array, order: tuple[int, ...] | None = None) -> Array:
    library = library_for(x)
    axes = order or tuple(range(x.ndim))
    target = library.xp.empty([x.shape[a] for a in axes], dtype=x.dtype, device=library.device(x))
    if order:
        target = library.xp.permute_dims(target, tuple(map(axes.index, range(x.ndim))))
    return library.assign(target, x, ...)


# A copy in C order, or with the axes of `order` from the slowest to the fastest. The layout decides
# which reshapes are views, and so what a later write reaches.
copy_of = Primitive(_copied, passes_gradient, flow=Flow.LINEAR, moves=True)

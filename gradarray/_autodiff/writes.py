"""Views of traced arrays, and writing to them: `x[i] = y` and `x += y`.

An array and its views share a `Storage`. The first write copies their values into a 1-D buffer,
because rules may have kept the originals. From then on writes change that buffer in place, and a
read copies out only the elements that it needs. So the cost is linear in the writes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .._arrays import Array, Layout, Library, dtype_name
from .._errors import InvalidArgumentError
from .._ext.tape import StorageFields
from . import ops
from .batching.core import is_batched
from .graph import Flow, Memory, Node
from .rules.helpers import arange_like, identity
from .rules.scatter import WHOLE, Index, Positions, Window, extract, write_at
from .traced import Traced, is_complex, nodes_of, plain, snapshot
from .unchanged import private_copy


class Place(NamedTuple):
    """Where a traced array lies in its storage."""

    # The same view of the original plain array. Only its layout counts, not its values.
    template: Array
    # Whether the view was taken with torch's grad mode off.
    constant: bool


class Storage(StorageFields):
    """The memory that a traced array and its views would share if they were plain."""

    __slots__ = (
        "__weakref__",
        "_library",
        "_line",
        "_no_grad",
        "_origin",
        "_span",
        "_stale",
        "_template",
        "buffer",
        "linked",
        "original",
        "retained",
    )

    def __init__(self, owner: Traced) -> None:
        self.original, self._library = snapshot(owner), owner._node.kind.library
        self.buffer: Any = None
        self._template = owner._place.template
        # Views whose gradients a tape will report, with their values before the first write.
        self.retained: list[tuple[Array, Traced]] = []
        # The storages, of other dtypes, that would share this memory; and whether one was written.
        self.linked: WeakKeyDictionary[Storage, str | None] | None = None
        self._stale = False
        # Whether grad mode has been off for all that made these values.
        self._no_grad = owner._node.no_grad_edges is not None

    @property
    def node(self) -> Node:
        """The node through which every use of the current values passes."""
        node: Node = (self.original if self.buffer is None else self.buffer)._node
        return node

    def read(self, place: Place, index: Index = WHOLE) -> Traced:
        if self._stale:
            raise InvalidArgumentError(
                "a complex array and a view of it such as z.real share memory, and one was used "
                "after a write to the other; write to a copy, or build z anew as x + 1j * y"
            )
        result: Traced = extract(self.buffer, at=self._selection(place.template, index))
        # A view is read when it is used, so the grad mode that counts is that of when it was taken.
        constant = place.constant or (index is not WHOLE and _grad_is_off(result))
        for node in nodes_of(result):
            node.no_grad_edges = () if constant else node.edges if self._no_grad else None
        return result

    def write(self, place: Place, index: Index, values: Any) -> None:
        """`values` is a number, or an array of this dtype that broadcasts to the selection."""
        if self.buffer is None:
            self._allocate()
        at = self._selection(place.template, index)
        if type(at) is Positions and (index.repeats or _is_broadcast(self._layout(place.template))):
            at, values = _last_writes(at.places, values)
        before = {node.level: node for node in nodes_of(self.buffer)}
        self.buffer = write_at(values, self.buffer, at=at)
        is_off = _grad_is_off(self.buffer)
        self._no_grad &= is_off
        # With grad mode off, torch changes the values and leaves their history as it was.
        for node in nodes_of(self.buffer) if is_off else ():
            node.no_grad_edges = [(before[node.level], identity)] if node.level in before else ()
        self.version += 1
        if self.linked:
            for other, part in self.linked.items():
                if other is not self and {part, self.linked[self]} != {"real", "imag"}:
                    other._stale, other.version = True, other.version + 1

    def _allocate(self) -> None:
        library, original = self._library, self._template
        layout = self._layout(original)
        if _is_broadcast(layout):
            raise InvalidArgumentError(
                "cannot write to an array whose elements share memory (a broadcast or expanded "
                "view); write to a copy of it"
            )
        self._origin, end = layout.bounds()
        # An empty array has no range, but still gets a buffer.
        self._span, self._line = max((end - self._origin) // layout.itemsize, 1), None
        self.buffer = library.zeros((self._span,), dtype_name(original), library.device(original))
        # Later reads of a retained view come from the buffer, so its node must lie on their path.
        for template, values in [(original, self.original), *self.retained]:
            self.buffer = write_at(values, self.buffer, at=self._selection(template, WHOLE))
            for node in nodes_of(self.buffer):
                node.no_grad_edges = None

    def _layout(self, template: Array) -> Layout:
        layout = self._library.layout(template)
        if layout is not None:
            return layout
        if (described := self._library.virtual_layout(template)) is not None:
            return described
        # A library that does not tell has no views, so any layout will do.
        shape = tuple(template.shape)
        return Layout(0, shape, tuple(math.prod(shape[a + 1 :]) for a in range(len(shape))), 1)

    def _selection(self, template: Array, index: Index) -> Window | Positions:
        layout = self._layout(template)
        offset = 0 if 0 in layout.shape else (layout.address - self._origin) // layout.itemsize
        strides = tuple(stride // layout.itemsize for stride in layout.strides)
        if self._library.has_strides and not (index.repeats or _is_broadcast(layout)):
            return Window(offset, layout.shape, strides, index)
        if self._line is None:
            self._line = arange_like(self._span, template)
        xp, shape = self._library.xp, layout.shape
        places = index.read(xp.broadcast_to(self._line[0], shape)) + offset
        for axis, (size, stride) in enumerate(zip(shape, strides, strict=True)):
            if stride and 0 not in shape:
                line = xp.reshape(self._line[:size], (size, *[1] * (len(shape) - axis - 1)))
                places = places + index.read(xp.broadcast_to(line, shape)) * stride
        return Positions(places)


def view(take: Callable[[Array], Array], x: Array) -> Array:
    """`take(x)`, for an operation that the library may answer with a view."""
    if type(x) is not Traced:
        return take(x)
    if is_written(x):
        found = unread_view(take, x)
        return take(x) if found is None else found
    result = take(x)
    template = plain(result)
    if template is plain(x):
        return x
    if x._node.kind.library.shares_memory(template, plain(x)):
        _join(result, x, template)
    return result


def link(result: Traced, x: Traced, part: str | None) -> None:
    """Note that `result` views `x` with other values. `part` is "real", "imag" or None for all."""
    storage, own = _storage_of(x), _storage_of(result)
    own.linked = storage.linked = storage.linked or WeakKeyDictionary({storage: None})
    own.linked[own] = part


def is_written(x: Traced) -> bool:
    return x._storage is not None and x._storage.buffer is not None


def unread_view(take: Callable[[Array], Array], x: Traced) -> Traced | None:
    """The view of a written array, which reads its values on first use; None if there is none."""
    template, model = take(x._place.template), x._last_node
    if template is x._place.template:
        return x
    if not model.kind.library.shares_memory(template, x._place.template):
        return None
    stand_in = Node(model.level, model.kind, template.shape, (), Memory.BORROWED, Flow.LINEAR)
    return _join(Traced(template, stand_in), x, template)


def template_of(x: Array) -> Array:
    """A plain array with the layout that `x` has in the plain program. Its values may be old."""
    return x._place.template if type(x) is Traced and x._storage is not None else plain(x)


def write(x: Traced, index: Index, values: Any) -> None:
    """`x[index] = values`. Of several values for one element, the last wins."""
    if type(values) not in (int, float, bool):
        values = ops.astype(snapshot(values), x.dtype, copy=False)
    library = x._last_node.kind.library
    if (
        x._storage is None
        and not library.is_dense(plain(x))
        and 0 not in (library.strides(plain(x)) or (0,))
    ):
        # The buffer spans the gaps too, so narrow them while no view relies on them.
        _storage_of(x, private_copy(plain(x), library))
    _storage_of(x).write(x._place, index, values)


def overwrite(x: Traced, result: Array) -> Array:
    """Finish an in-place operator. Like Python's numbers, immutable arrays are only rebound."""
    library, template = x._last_node.kind.library, template_of(x)
    if not library.mutable or library.is_scalar(template):
        return result
    if result.shape != x.shape:
        raise InvalidArgumentError(
            f"an in-place result of shape {tuple(result.shape)} does not fit {tuple(x.shape)}"
        )
    if is_complex(result) and not x._last_node.kind.is_complex:
        raise InvalidArgumentError("an in-place result that is complex does not fit a real array")
    result = snapshot(ops.astype(result, x.dtype, copy=False))
    stands_in = (
        type(result) is Traced
        and not _grad_is_off(result)
        and _lies_as(library, plain(result), template)
    )
    if x._storage is not None or not stands_in:
        write(x, WHOLE, result)
    if stands_in:
        x._rebind(result)
    return x


def become(x: Traced, other: Traced) -> Traced:
    """Turn `x` into a view of it that has another shape."""
    if other._storage is not None:
        x._storage, x._place = other._storage, other._place
    x._rebind(snapshot(other))
    return x


def gradient_source(x: Traced) -> tuple[Node, Window | Positions | None]:
    """Where all uses of the present values of `x` meet: a node, or a selection of its elements."""
    node, storage = x._node, x._storage
    if is_written(x) and node.edges and node.edges[0][0] is storage.node:
        return storage.node, storage._selection(x._place.template, WHOLE)
    is_view = storage is not None and not is_written(x) and node is not storage.node
    if is_view and not _is_broadcast(storage._layout(x._place.template)):
        storage.retained.append((x._place.template, snapshot(x)))
    return node, None


def _storage_of(x: Traced, template: Array = None) -> Storage:
    if x._storage is None:
        x._place = Place(plain(x) if template is None else template, constant=False)
        x._storage = Storage(x)
    return x._storage


def _join(result: Traced, x: Traced, template: Array) -> Traced:
    result._storage = _storage_of(x)
    result._place = Place(template, x._place.constant or _grad_is_off(x))
    return result


def _grad_is_off(x: Traced) -> bool:
    enabled = x._last_node.kind.grad_enabled
    return enabled is not None and not enabled()


def _is_broadcast(layout: Layout) -> bool:
    pairs = zip(layout.shape, layout.strides, strict=True)
    return 0 not in layout.shape and any(size > 1 and not stride for size, stride in pairs)


def _lies_as(library: Library, array: Array, template: Array) -> bool:
    return not library.is_scalar(array) and library.strides(array) == library.strides(template)


def _last_writes(places: Array, values: Any) -> tuple[Positions, Any]:
    """Libraries differ in which of several writes to one element they keep."""
    if type(values) not in (int, float, bool):
        values = ops.reshape(ops.broadcast_to(values, places.shape), (-1,))
    places = ops.reshape(places, (-1,))
    if places.shape[0] > 1:
        order = ops.argsort(places)
        ranked = ops.take(places, order)
        if is_batched(places):
            return Positions(places), _as_last(values, order, ranked, places)
        last = order[ranked != ops.concat([ranked[1:], ranked[:1] - 1])]
        places = ops.take(places, last)
        values = values if type(values) in (int, float, bool) else values[last]
    return Positions(places), values


def _as_last(values: Any, order: Array, ranked: Array, places: Array) -> Any:
    """Under vmap no write can be left out. So each writes the last value, without its gradient."""
    if type(values) in (int, float, bool):
        return values
    last = ops.take(order, ops.searchsorted(ranked, places, side="right") - 1)
    is_last = last == arange_like(last.shape[0], last)
    return ops.where(is_last, values, ops.take(plain(values), last))

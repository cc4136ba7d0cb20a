"""The little that the tape has to know about batches."""

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ..._arrays import Array, Library, find_library, library_of
from ..._errors import InvalidArgumentError
from ..._ext.arguments import leaves
from ..._ext.tape import Recorded
from ..._program.active import Wrapper, active, example_of

if TYPE_CHECKING:
    from .library import BatchedLibrary

ALL = slice(None)

# The classes of batched arrays. This is empty in a program without vmap, which so skips searches.
batched_types: set[type] = set()


class Batch(NamedTuple):
    """The axis of one call of `vmap`. Its level ranks it among the tapes."""

    level: int
    size: int


Batches: TypeAlias = tuple[Batch, ...]


class BatchedBase(Wrapper):
    """`_value` has a leading axis for each of `_batches`, the outermost first.

    In NumPy an example without axes acts as a scalar, unless `_is_view`.
    """

    __slots__ = ("__weakref__", "_batches", "_is_view", "_value")
    _library: "BatchedLibrary"

    def __init__(self, value: Array, batches: Batches, is_view: bool = False) -> None:
        self._value, self._batches, self._is_view = value, batches, is_view


class NeedsValues(InvalidArgumentError):
    """A batched array has reached code that takes only the library's own arrays."""


def depends_on_batch(what: str, hint: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"under vmap, {what} cannot depend on the batch; {hint}")


@functools.cache
def batched_library(real: Library) -> "BatchedLibrary":
    from .library import BatchedLibrary

    library = BatchedLibrary(real)
    batched_types.add(library.array_type)
    return library


def beneath(real: Library) -> Library:
    """The library that computes on a batched array's value."""
    recorder = active.get()
    if recorder is None or real.name not in ("numpy", "torch"):
        return real
    return recorder.library_for(real)


def library_beneath(*arrays: Any) -> Library:
    return beneath(next(x._library.real for x in arrays if is_batched(x)))


def wrap(value: Array, batches: Batches, is_view: bool = False) -> Any:
    return as_batched(value, batches, is_view) if batches else value


def as_batched(value: Array, batches: Batches = (), is_view: bool = False) -> Any:
    """Without batches, this is a plain array that takes batched operands and indices."""
    return batched_library(library_of(value).real).array_type(value, batches, is_view)


def unwrap(x: Any) -> Any:
    return x._value if isinstance(x, BatchedBase) else x


def on_value(function: Callable[[Array], Array], x: Any) -> Any:
    """For a function that keeps the shape, and treats all elements alike."""
    if not isinstance(x, BatchedBase):
        return function(x)
    result = function(x._value)
    return x if result is x._value else wrap(result, x._batches, x._is_view)


def is_batched(x: Any) -> bool:
    return isinstance(x, BatchedBase)


def holds_batched(tree: Any) -> bool:
    return bool(batched_types) and not batched_types.isdisjoint(map(type, leaves(tree)))


def batches_of(x: Any) -> Batches:
    return x._batches if isinstance(x, BatchedBase) else ()


def union(values: Iterable[Any]) -> Batches:
    found: Batches = ()
    for x in values:
        if isinstance(x, BatchedBase) and x._batches != found:
            found = tuple(sorted({*found, *x._batches})) if found else x._batches
    return found


def sizes(batches: Batches) -> tuple[int, ...]:
    return tuple(batch.size for batch in batches)


def aligned(x: Array, batches: Batches, ndim: int = 0) -> Array:
    """The value with an axis for each batch, then at least `ndim`. New ones have length 1."""
    own, added = batches_of(x), max(ndim - x.ndim, 0)
    if own == batches and not added:
        return unwrap(x)
    return unwrap(x)[(*[ALL if batch in own else None for batch in batches], *[None] * added, ...)]


def expanded(x: Array, batches: Batches) -> Array:
    """The value, broadcast over the batches that it lacks."""
    value = aligned(x, batches)
    if batches_of(x) == batches:
        return value
    return beneath(library_of(value).real).xp.broadcast_to(value, (*sizes(batches), *x.shape))


def spread_over(batches: Batches, x: Any) -> Any:
    """A plain array as a batched one, for a library that refuses `plain * batched`."""
    is_plain = not isinstance(x, BatchedBase | Recorded) and find_library(x) is not None
    return wrap(expanded(x, batches), batches) if is_plain else x


def with_batches_of(target: Array, *others: Any) -> Array:
    """An array into which the others can be written: `target`, or else a copy for each example."""
    if not (batched_types and holds_batched((target, others))):
        return target
    batches = union([target, *leaves(others)])
    if batches == batches_of(target):
        return target if batches else unwrap(target)
    library, count = beneath(library_of(target).real), len(batches)
    # The order of the axes in memory decides which reshapes are views.
    strides = library_of(target).strides(target) if target.ndim > 1 else None
    order = sorted(range(target.ndim), key=lambda axis: -abs(strides[axis]) if strides else 0)
    shape = (*sizes(batches), *(target.shape[axis] for axis in order))
    value = library.empty(shape, library.dtype_name(target.dtype), target.device)
    if order != sorted(order):
        places = (count + order.index(axis) for axis in range(target.ndim))
        value = library.xp.permute_dims(value, (*range(count), *places))
    return wrap(library.assign(value, aligned(target, batches)), batches, True)


def indexed(x: Array, index: Any) -> Array:
    """`x[index]`. A plain array would not hand this over to a batched index."""
    if batched_types and holds_batched(index) and not isinstance(x, BatchedBase):
        x = as_batched(x)
    return x[index]


def one_example(x: Any) -> Any:
    """An array in real memory, of the shape, dtype and layout that each example has."""
    if not isinstance(x, BatchedBase):
        return example_of(x)
    value, count = example_of(x._value), len(x._batches)
    if 0 in value.shape[:count]:
        library = library_of(value).real
        return library.zeros(value.shape[count:], library.dtype_name(value.dtype), value.device)
    return value[(0,) * count if x._library.is_scalar(x) else (*[0] * count, ...)]

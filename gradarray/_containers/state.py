"""State that can be saved and restored, and moving its arrays between libraries in pieces."""

import abc
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._arrays import Array, dtype_name, find_library, library_of
from .._errors import CheckpointError, InvalidArgumentError
from .._ext.interrupts import uninterrupted
from .parameters import listing
from .shards import Shard
from .tree import map_leaves

State: TypeAlias = dict[str, Any]
"""Nested dicts with string keys. Leaves are arrays, strings, numbers, booleans and None."""

Piece: TypeAlias = tuple[Any, ...]

_PIECE_ELEMENTS = 1 << 20


class Stateful(abc.ABC):
    """Something with state. Checkpoints use the two private methods, which copy nothing."""

    # A type checker that saw `__setattr__` would accept assignment to any attribute.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            """`opt.momentum = 0.5` must not pass for a change of setting."""
            known = name.startswith("_") or hasattr(type(self), name)
            # Users' own subclasses may have attributes. `define_optimizer` marks those it makes.
            if not known and (
                type(self).__module__.startswith("gradarray.") or "_is_ours" in vars(type(self))
            ):
                raise InvalidArgumentError(self._why_not_settable(name))
            super().__setattr__(name, value)

    def _why_not_settable(self, name: str) -> str:
        return (
            f"{name} cannot be set on {type(self).__name__}: apart from an optimizer's numeric "
            "hyperparameters, settings are arguments of the constructor or of step"
        )

    @abc.abstractmethod
    def _live_state(self) -> State:
        """The state, over the live arrays."""

    @abc.abstractmethod
    def _plan_restore(self, state: Mapping[str, Any]) -> Callable[[], None]:
        """Check `state`, changing nothing, and return the function that installs it.

        Arrays in `state` may be of any library, or `StoredArray`s: use `check_source` and
        `copy_into` on them.
        """

    def _held_params(self) -> Mapping[str, Array]:
        """The current parameters by name, if this is an optimizer."""
        return {}

    def _held_shards(self) -> Mapping[str, Shard]:
        """Those of `_held_params` that are the local arrays of sharded leaves."""
        return {}

    def _adopt_params(self, arrays: Mapping[str, Array]) -> None:
        """Take new arrays in place of immutable ones among `_held_params`."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, as nested dicts of arrays and plain values, keyed by name.

        For sharded parameters it is this rank's share, and loads only into the same shards.
        """
        state: State = map_leaves(_copied, self._live_state())
        return state | ({"shards": regions} if (regions := self._regions()) else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` returned, from any library and device.

        Raises:
            CheckpointError: The state does not fit. Nothing has changed.
        """
        if isinstance(state, Mapping):
            saved = state.get("shards", {})
            if not (isinstance(saved, Mapping) and saved == self._regions()):
                raise CheckpointError(
                    f"the state is of the shards {saved}, and these are {self._regions()}; use "
                    "ga.save and ga.load to move state between ranks"
                )
            state = {key: value for key, value in state.items() if key != "shards"}
        commit("load", [self._plan_restore(state)])

    def _regions(self) -> dict[str, str]:
        return {
            name: ", ".join(f"{axis.start}:{axis.stop}:{axis.step}" for axis in shard.region)
            for name, shard in self._held_shards().items()
        }


def commit(work: str, writes: Iterable[Callable[..., None]], *arguments: Any) -> None:
    """Call the functions that write checked work. Signals wait, and an error says what is left."""
    uninterrupted(_write, work, writes, arguments)


def _write(work: str, writes: Iterable[Callable[..., None]], arguments: tuple[Any, ...]) -> None:
    try:
        for write in writes:
            write(*arguments)
    except Exception as error:
        advice = (
            f"the {work} is half done: some arrays may have been updated and others not, "
            "so restore a checkpoint before going on"
        )
        if isinstance(error, MemoryError):
            raise MemoryError(f"memory ran out, and {advice}") from error
        error.add_note(advice)
        raise


class StoredArray(abc.ABC):
    """An array that is not in memory."""

    shape: tuple[int, ...]
    dtype_name: str

    @abc.abstractmethod
    def read(self, start: int, count: int) -> np.ndarray:
        """`count` elements from position `start` in C order, as `Library.to_host` gives them."""


def check_keys(label: str, state: Any, expected: Mapping[str, Any] | tuple[str, ...]) -> None:
    """Refuse anything but a mapping with exactly the expected keys."""
    if not isinstance(state, Mapping):
        raise CheckpointError(f"{label} must be a mapping, got {type(state).__name__}")
    missing = [key for key in expected if key not in state]
    extra = [key for key in state if key not in expected]
    faults = [f"lacks {listing(missing)}"] * bool(missing)
    faults += [f"has unexpected {listing(extra)}"] * bool(extra)
    if faults:
        raise CheckpointError(f"{label} {' and '.join(faults)}")


def check_kind(state: Any, kind: str) -> None:
    """Refuse the state of another class. Every state names its own under "kind"."""
    found = state.get("kind") if isinstance(state, Mapping) else None
    if not (isinstance(found, str) and found == kind):
        came = f"that of {found}" if isinstance(found, str) else "something else"
        raise CheckpointError(f"expected the state of {kind}, got {came}")


def source_dtype(label: str, source: Any) -> str:
    if isinstance(source, StoredArray):
        return source.dtype_name
    if find_library(source) is None:
        raise CheckpointError(f"{label} must be an array, got {type(source).__name__}")
    return dtype_name(source)


def check_source(label: str, source: Any, shape: tuple[int, ...], dtype: str) -> None:
    found = source_dtype(label, source), tuple(source.shape)
    if found != (dtype, tuple(shape)):
        raise CheckpointError(
            f"{label} must be {dtype} of shape {tuple(shape)}, got {found[0]} of shape {found[1]}"
        )


def copy_into(target: Array, source: Array | StoredArray) -> Array:
    """Fill `target` from a checked source, and return it (a new array if it is immutable)."""
    library = library_of(target)
    device, dtype = library.device(target), dtype_name(target)
    is_beside = find_library(source) is library and library.device(source) == device
    if is_beside and dtype_name(source) == dtype:
        return library.assign(target, library.detach(source))
    # Each write to an immutable array copies all of it.
    for piece, values in host_pieces(source, whole=not library.mutable):
        target = library.assign(target, library.from_host(values, dtype, device), piece)
    return target


def host_pieces(
    source: Array | StoredArray, *, whole: bool = False
) -> Iterator[tuple[Piece, np.ndarray]]:
    """The values in C order, a small piece at a time, as `Library.to_host` gives them."""
    start, shape = 0, tuple(source.shape)
    for piece, piece_shape in [((...,), shape)] if whole else pieces(shape):
        if isinstance(source, StoredArray):
            values = source.read(start, math.prod(piece_shape)).reshape(piece_shape)
        else:
            library = library_of(source)
            values = library.to_host(library.detach(source)[piece])
        yield piece, values
        start += values.size


def pieces(shape: tuple[int, ...]) -> Iterator[tuple[Piece, tuple[int, ...]]]:
    """Indices, with their shapes, that cut an array into small consecutive runs in C order."""
    if math.prod(shape) <= _PIECE_ELEMENTS:
        yield (...,), shape
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= _PIECE_ELEMENTS)
    inner = shape[axis + 1 :]
    stride = _PIECE_ELEMENTS // math.prod(inner)
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], stride):
            stop = min(start + stride, shape[axis])
            yield (*outer, slice(start, stop), ...), (stop - start, *inner)


def _copied(_: str, value: Any) -> Any:
    library = find_library(value)
    return value if library is None else library.copy(value)

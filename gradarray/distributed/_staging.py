"""Moving values between the caller's arrays and the buffers that an engine sends."""

import collections
import importlib
import sys
import weakref

import numpy as np

from .._arrays import ITEMSIZES, NUMPY, Array, Library, library_of
from .._collectives import Engine
from .._containers.entries import Entry, narrowed
from .._containers.sparse import SparseRows
from .._errors import InvalidArgumentError
from ._agreement import Location

_MODULES = {"torch": "torch", "cupy": "cupy", "jax": "jax.numpy"}
# malloc maps this much afresh, and NumPy then asks for huge pages, which ranks on one machine copy
# from each other faster. What is never touched takes no memory.
_FRESH_BYTES = 33 << 20
_spare: collections.deque[np.ndarray] = collections.deque(maxlen=1)


class Stage:
    """Buffers of one work dtype, for arrays of the library and kind of device that `like` has.

    They are on its device if the engine reaches that, and otherwise NumPy arrays.
    """

    def __init__(self, engine: Engine, like: Array, dtype: str, divisor: int) -> None:
        self.engine, self.dtype, self._divisor = engine, dtype, divisor
        self._home = library_of(like)
        self._on_device = engine.reaches(like)
        self.library: Library = self._home if self._on_device else NUMPY
        self._device = self._home.device(like) if self._on_device else "cpu"

    def empty(self, length: int, dtype: str | None = None) -> Array:
        return self.library.empty((length,), dtype or self.dtype, self._device)

    def recycled(self, length: int) -> Array:
        """Like `empty`, but in the last call's memory if no array refers to that any more.

        Faulting in new pages costs as much as filling them. Devices have caching allocators.
        """
        if self._on_device:
            return self.empty(length)
        try:
            memory = _spare.pop()
        except IndexError:
            memory = None
        if memory is None or len(memory) != length or memory.dtype != self.dtype:
            fresh = _FRESH_BYTES // ITEMSIZES[self.dtype]
            memory = self.empty(max(length, fresh) if length > fresh // 32 else length)[:length]
        # Views of this array keep it alive, where views of a plain view would skip to `memory`.
        lent = np.frombuffer(memory.data, self.dtype)
        weakref.finalize(lent, _spare.append, memory)
        return lent

    def staged(self, array: Array) -> Array:
        """One of the caller's arrays, beside the buffers; often a view."""
        if self._on_device:
            return self._home.to_device(array, self._device)
        return self._home.to_host(array)

    def pack(self, target: Array, values: Array) -> None:
        """Write this rank's share. Dividing before the sum saves a pass, and cannot overflow."""
        if self._home.dtype_name(values.dtype) != self.dtype:
            values = self._home.astype(values, self.dtype)
        staged = self.staged(values)
        if self._divisor == 1:
            target[...] = staged
        else:
            self.library.xp.divide(staged, self._divisor, out=target)

    def returned(self, total: Entry, dtype: str, like: Array) -> Entry:
        """A sum as `dtype`, in the library and on the device of `like`."""
        device = self._home.device(like)
        if isinstance(total, SparseRows):
            indices = self._unstaged(total.indices, self._home.widest("int", device), device)
            values = self._unstaged(total.values, self.dtype, device)
            return narrowed(SparseRows(indices, values, total.shape), dtype)
        return self._unstaged(total, dtype, device)

    def _unstaged(self, array: Array, dtype: str, device: object) -> Array:
        if self._on_device:
            return self._home.astype(self._home.to_device(array, device), dtype)
        if array.dtype.kind == "i":
            return self._home.from_host(array.astype(dtype, copy=False), dtype, device)
        array = self._home.from_host(array, self.dtype, device)
        return array if dtype == self.dtype else self._home.astype(array, dtype)


def example_in(location: Location, dtype: str, known: dict[Location, Array]) -> Array:
    """An array beside this rank's others there, or else on the library's current device."""
    like = known.get(location)
    if like is None:
        module = _MODULES.get(location.library)
        xp = importlib.import_module(module) if module else sys.modules.get(location.library)
        if xp is None:
            raise InvalidArgumentError(
                f"another rank has {location.library} arrays; import it here"
            )
        like = xp.zeros((), device=location.device_type) if module == "torch" else xp.zeros(())
    library = library_of(like)
    return library.zeros((), dtype, library.device(like))

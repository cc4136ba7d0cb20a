"""Batched arrays as one more array library, so that the tape and all that it calls take them."""

import functools
import inspect
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ..._arrays import NUMPY, Array, Library, library_of, register_library
from ..._ext.arguments import leaves
from ..._program.active import NotRecordable
from ..rules.helpers import standard_namespace
from . import indexing, rules
from .array import Batched
from .calls import call
from .core import (
    NeedsValues,
    as_batched,
    batches_of,
    beneath,
    is_batched,
    one_example,
    sizes,
    union,
    unwrap,
    with_batches_of,
    wrap,
)
from .loops import looped

_OF_DTYPES = "dtype_name dtype widest has"
_OF_VALUES = "device itemsize is_read_only is_sparse is_mapped version selecting unchanging"
_OF_EXAMPLES = "layout address strides is_dense is_column_major virtual_layout shares_memory"
_ELEMENTWISE = """astype conj copy detach masked normal_cdf relu sigmoid sign softplus to_device
    zeros_like"""
_CREATING = "asarray empty from_host zeros"


class _Namespace(ModuleType):
    """A module whose functions take batched arrays. `find(library, name)` gives the plain one."""

    def __init__(self, real: Library, module: Any, find: Any, prefix: str = "") -> None:
        super().__init__(module.__name__)
        self._real, self._module, self._find, self._prefix = real, module, find, prefix

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if inspect.ismodule(found):
            found = _Namespace(self._real, found, self._find, f"{self._prefix}{name}.")
        elif callable(found) and not isinstance(found, type):
            found = self._routed(self._prefix + name, found)
        setattr(self, name, found)
        return found

    def _routed(self, name: str, own: Callable[..., Any]) -> Callable[..., Any]:
        if isinstance(own, np.ufunc):
            return own
        find = functools.cache(lambda library: self._find(library, name))

        def native(*args: Any, **kwargs: Any) -> Any:
            return find(beneath(self._real))(*args, **kwargs)

        @functools.wraps(own, updated=())
        def function(*args: Any, **kwargs: Any) -> Any:
            return call(name, "standard", native, args, kwargs)

        return function


def _own_function(library: Library, name: str) -> Any:
    # Unlike the namespace's other functions, this one also makes arrays from lists.
    return library.xp.asarray if name == "asarray" else library.function(name)


def _standard_function(library: Library, name: str) -> Any:
    return operator.attrgetter(name)(standard_namespace(library))


class BatchedLibrary(Library):
    """Not on the host, since no one value can be read. Its methods take plain arrays too."""

    batches = True

    def __init__(self, real: Library) -> None:
        super().__init__(_Namespace(real, real.xp, _own_function))
        self.real, self.dialect, self.grad_enabled = real, real.dialect, real.grad_enabled
        self.mutable, self.defers, self.has_strides = real.mutable, real.defers, real.has_strides
        self.standard = _Namespace(real, standard_namespace(real), _standard_function)
        self.array_type = type("Batched", (Batched,), {"__slots__": (), "_library": self})
        register_library(self.array_type, self)
        for name in _OF_DTYPES.split():
            setattr(self, name, getattr(real, name))
        for name in _OF_VALUES.split():
            setattr(self, name, _asking(name, unwrap))
        for name in _OF_EXAMPLES.split():
            setattr(self, name, _asking(name, one_example))
        for name in _ELEMENTWISE.split():
            setattr(self, name, _elementwise(self._beneath(name)))
        for name in _CREATING.split():
            setattr(self, name, self._beneath(name))

    def _beneath(self, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(beneath(self.real), name)(*args, **kwargs)

    def on_host(self, array: Array) -> bool:
        return False

    def is_scalar(self, array: Array) -> bool:
        if not is_batched(array):
            return library_of(array).is_scalar(array)
        return self.real is NUMPY and not array.ndim and not array._is_view

    def to_host(self, array: Array) -> np.ndarray:
        if batches_of(array):
            raise NeedsValues("under vmap, an array that depends on the batch cannot be read")
        return library_of(unwrap(array)).to_host(unwrap(array))

    def checksum(self, x: Array) -> Any:
        return library_of(unwrap(x)).checksum(unwrap(x))

    def recordable(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def attempt(*operands: Any, **options: Any) -> Any:
            try:
                return forward(
                    *(operands if self.defers else map(_as_batched, operands)), **options
                )
            except (NeedsValues, NotRecordable):
                if not union(leaves((operands, options))):
                    raise
                return looped(forward, *operands, **options)

        return attempt

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        batches = batches_of(x)
        shifted = tuple(len(batches) + axis % x.ndim for axis in axes)
        return wrap(beneath(self.real).sum(unwrap(x), shifted, keepdims), batches)

    def strided(self, flat: Array, offset: int, shape: Any, strides: tuple[int, ...]) -> Array:
        library, batches, value = beneath(self.real), batches_of(flat), unwrap(flat)
        steps = [flat.shape[0]]
        for size in sizes(batches)[:0:-1]:
            steps.insert(0, steps[0] * size)
        # A buffer that is written is in C order, so this is a view of it.
        line = library.xp.reshape(value, (-1,))
        view = library.strided(
            line, offset, (*sizes(batches), *shape), (*steps[: len(batches)], *strides)
        )
        return wrap(view, batches, True)

    # An array that all examples share is copied for each before it is written.

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        return self._written(target, index, value)

    def put_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        if self.has_strides or not union((table, indices, rows)):
            return self._written(table, indices, rows)
        # The standard has no assignment through an integer array.
        real = self.real
        return looped(lambda x, *rest: real.put_rows(real.copy(x), *rest), table, indices, rows)

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return self._written(table, indices, rows, add=True, repeats=True)

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        return self._written(target, coordinates, values, add=True, repeats=True)

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        return self._written(target, index, values, add=True)

    def _written(self, target: Array, index: Any, values: Any, **options: bool) -> Array:
        target = with_batches_of(target, index, values)
        indexing.setitem(target, index, values, **options)
        return target


def _as_batched(x: Any) -> Any:
    """For a library that refuses `plain * batched`."""
    return as_batched(x) if hasattr(x, "device") and not is_batched(x) else x


def _asking(name: str, read: Callable[[Any], Any]) -> Callable[..., Any]:
    def method(*arrays: Array) -> Any:
        found = list(map(read, arrays))
        return getattr(library_of(found[0]), name)(*found)

    return method


def _elementwise(method: Callable[..., Any]) -> Callable[..., Any]:
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if any(map(is_batched, args)):
            return rules.elementwise(method, *args, **kwargs)
        return method(*args, **kwargs)

    return mapped

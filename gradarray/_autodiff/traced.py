"""The array that a differentiated function sees. Its operators are attached in `operators`."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._ext.tape import Recorded
from .._libraries import FLOATS, NUMPY, Array, Library, find_library
from .registry import internal, ops, would_drop


class Traced(Recorded):
    """An array whose operations are recorded. `ga.stop_gradient` gives the plain one."""

    __slots__ = ()
    __array_priority__ = 1000.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def dtype(self) -> Any:
        return self._node.kind.dtype

    @property
    def device(self) -> Any:
        return self._node.kind.library.device(plain(self))

    @property
    def T(self) -> "Traced":
        return ops.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> "Traced":
        return ops.matrix_transpose(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        return internal.attribute(self, name)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        rest = (...,) if self.ndim > 1 else ()
        return (self[(row, *rest)] for row in range(len(self)))

    def __getitem__(self, index: Any) -> "Traced":
        return internal.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        internal.setitem(self, index, value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __repr__(self) -> str:
        return f"Traced({self._value!r})"

    def __format__(self, spec: str) -> str:
        return format(self._value, spec) if spec else repr(self)

    def __copy__(self) -> "Traced":
        return snapshot(self)

    def __deepcopy__(self, memo: Any) -> "Traced":
        return snapshot(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise would_drop("pickling")

    def _surrendered(self, action: str) -> Array:
        """The value, which may leave once the backward pass has been through it."""
        if self._node.edges is not None:
            raise would_drop(action)
        return self._value

    def __float__(self) -> float:
        return float(self._surrendered("float(), or writing into a plain array,"))

    def __int__(self) -> int:
        return int(self._surrendered("int(), or writing into a plain array,"))

    def __dlpack__(self, **options: Any) -> Any:
        return self._surrendered("export through DLPack").__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return internal.namespace_for(self._node.kind.library)


def plain(value: Any) -> Any:
    """The value without any level of tracing."""
    while type(value) is Traced:
        value = value._value
    return value


def snapshot(value: Any) -> Any:
    """The value as it is now, untouched by later writes to a traced array."""
    return Traced(value._value, value._node) if type(value) is Traced else value


def library_for(*values: Any) -> Library:
    """The library of the first array, plain or traced. Python numbers belong to NumPy."""
    for value in values:
        if type(value) is np.ndarray:
            break
        if type(value) is Traced:
            if not value._node.kind.weak:
                return value._node.kind.library
        elif (library := find_library(value)) is not None and not library.is_scalar(value):
            return library
    return NUMPY


def is_float(value: Any) -> bool:
    library = find_library(plain(value))
    return library is not None and library.dtype_name(value.dtype) in FLOATS


def size_of(array: Array) -> int:
    return math.prod(array.shape)


def holds_traced(value: Any) -> bool:
    """Whether this is a traced array, or lists and tuples with one inside."""
    if isinstance(value, list | tuple):
        return any(map(holds_traced, value))
    return type(value) is Traced


def map_traced(function: Callable[[Traced], Any], value: Any) -> Any:
    """Replace the traced arrays in lists, tuples and dicts, leaving all else as it is."""
    if type(value) is Traced:
        return function(value)
    visit = functools.partial(map_traced, function)
    if isinstance(value, list | tuple):
        items = list(map(visit, value))
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return getattr(value, "_make", type(value))(items)
    elif isinstance(value, dict):
        changed = {key: new for key, old in value.items() if (new := visit(old)) is not old}
        if changed:
            value = value.copy()
            value.update(changed)
    return value

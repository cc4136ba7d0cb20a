"""The array that a differentiated function sees. Its operators are attached in `operators`."""

import copy
import dataclasses
import math
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._ext.tape import Recorded
from .._libraries import FLOATS, NUMPY, Array, Library, find_library
from .registry import internal, ops, would_drop

BUILDING_HINT = (
    "to build an array from traced ones, use stack rather than np.array or torch.tensor; "
    "for A.dot(x) with a plain A, write A @ x"
)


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
            # torch.tensor([x[0], x[1]]) ends here, having taken each element for a sequence.
            raise TypeError(f"len() of a 0-d array; {BUILDING_HINT}")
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

    def _surrendered(self, action: str, hint: str = "") -> Array:
        """The value, which may leave once the backward pass has been through it."""
        if self._node.edges is not None:
            raise would_drop(action, hint)
        return self._value

    def __float__(self) -> float:
        return float(self._surrendered("float(), or writing into a plain array,", BUILDING_HINT))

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


def map_traced(
    function: Callable[[Traced], Any],
    value: Any,
    *,
    records: bool = True,
    check: Callable[[Any], None] | None = None,
) -> Any:
    """Replace the traced arrays in lists, tuples and mappings, leaving all else as it is.

    Args:
        function: Gives the replacement for one traced array.
        value: A container that holds none is returned itself; others are copied.
        records: Whether to look into dataclasses and simple namespaces too.
        check: Is called on whatever is neither traced nor looked into.
    """
    if type(value) is Traced:
        return function(value)
    return _mapped(function, value, records, check, ())


def _mapped(function: Any, value: Any, records: bool, check: Any, above: tuple[int, ...]) -> Any:
    if type(value) is Traced:
        return function(value)
    parts = _parts(value, records)
    if parts is None and check is not None:
        check(value)
    if parts is None or id(value) in above:
        return value
    above += (id(value),)
    changed = {
        key: new
        for key, old in parts
        if (new := _mapped(function, old, records, check, above)) is not old
    }
    return _with_parts(value, changed) if changed else value


def _parts(value: Any, records: bool) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if records and isinstance(value, SimpleNamespace):
        return vars(value).items()
    if records and dataclasses.is_dataclass(type(value)):
        declared = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        return (declared | getattr(value, "__dict__", {})).items()
    return None


def _with_parts(value: Any, changed: dict[Any, Any]) -> Any:
    if isinstance(value, list | tuple):
        items = [changed.get(place, item) for place, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, Mapping):
        # The copy of any other mapping might share its storage with the original.
        mapping = value.copy() if isinstance(value, dict | UserDict) else dict(value)
        mapping.update(changed)
        return mapping
    record = copy.copy(value)
    for name, part in changed.items():
        object.__setattr__(record, name, part)
    return record

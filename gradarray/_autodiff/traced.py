"""The array that a differentiated function sees."""

import copy
import dataclasses
import math
import operator
import sys
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._arrays import INEXACT, NUMPY, Array, Library, find_library
from .._containers.shards import ShardedTable
from .._ext.tape import Node, Operation, Recorded, operator_methods, ufunc_method
from .._program.active import active, is_sparse_product
from . import ops, spellings
from .batching.core import batched_library, batched_types
from .refusals import no_rule, would_drop

BUILDING_HINT = (
    "to build an array from traced ones, use stack or gradarray.numpy.array, or write into a "
    "traced one such as x * 0; for A.dot(x) with a plain A, write A @ x"
)


# The ufuncs met so far that are one operation. A call to one of them skips the search for its rule.
UFUNC_OPERATIONS: dict[np.ufunc, Operation] = {}


def _in_place(compute: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, other: ops.overwrite(x, compute(x, other))


def _on_values(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, other: compare(plain(x), plain(other))


class Traced(Recorded):
    """An array whose operations are recorded. `ga.stop_gradient` gives the plain one.

    `_value` and `_node` are current, and may read the array's storage to be so. `_last_node` is
    enough for the shape, dtype and library, which never change.
    """

    __slots__ = ()
    __array_priority__ = 1000.0
    __pandas_priority__ = 5000
    __hash__ = Recorded.__hash__

    __add__, __radd__ = operator_methods(lambda: ops.add)
    __sub__, __rsub__ = operator_methods(lambda: ops.subtract)
    __mul__, __rmul__ = operator_methods(lambda: ops.multiply)
    __truediv__, __rtruediv__ = operator_methods(lambda: ops.divide)
    __floordiv__, __rfloordiv__ = operator_methods(lambda: ops.floor_divide)
    __mod__, __rmod__ = operator_methods(lambda: ops.remainder)
    __pow__, __rpow__ = operator_methods(lambda: ops.pow)
    __iadd__, __isub__, __imul__ = map(_in_place, (__add__, __sub__, __mul__))
    __itruediv__, __ifloordiv__ = map(_in_place, (__truediv__, __floordiv__))
    __imod__, __ipow__ = map(_in_place, (__mod__, __pow__))
    __eq__, __ne__ = map(_on_values, (operator.eq, operator.ne))
    __lt__, __le__ = map(_on_values, (operator.lt, operator.le))
    __gt__, __ge__ = map(_on_values, (operator.gt, operator.ge))

    def __matmul__(self, other: Any) -> Array:
        return ops.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Array:
        return ops.matmul(other, self)

    def __imatmul__(self, other: Any) -> Array:
        # Only NumPy does this in place.
        product = self @ other
        if self._last_node.kind.library.real is not NUMPY or size_of(product) != size_of(self):
            return product
        return ops.overwrite(self, ops.reshape(product, self.shape))

    def __neg__(self) -> Array:
        return ops.negative(self)

    def __pos__(self) -> Array:
        return ops.positive(self)

    def __abs__(self) -> Array:
        return ops.abs(self)

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return ops.floor_divide(self, other), ops.remainder(self, other)

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return ops.floor_divide(other, self), ops.remainder(other, self)

    def __round__(self, digits: int | None = None) -> Array:
        raise no_rule("round()")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._last_node.shape

    @property
    def ndim(self) -> int:
        return len(self._last_node.shape)

    @property
    def dtype(self) -> Any:
        return self._last_node.kind.dtype

    @property
    def device(self) -> Any:
        return self._last_node.kind.library.device(plain(self._last_value))

    @property
    def T(self) -> "Traced":
        return ops.permute_dims(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> "Traced":
        return ops.matrix_transpose(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        return spellings.attribute(self, name)

    def __len__(self) -> int:
        if not self.shape:
            # torch.tensor([x[0], x[1]]) ends here, having taken each element for a sequence.
            raise TypeError(f"len() of a 0-d array; {BUILDING_HINT}")
        return self.shape[0]

    def __iter__(self) -> Iterator["Traced"]:
        rest = (...,) if self.ndim > 1 else ()
        return (self[(row, *rest)] for row in range(len(self)))

    def __getitem__(self, index: Any) -> "Traced":
        return ops.getitem(self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        ops.setitem(self, index, value)

    def __bool__(self) -> bool:
        return bool(self._value)

    def __repr__(self) -> str:
        return f"Traced({self._value!r})"

    def __format__(self, spec: str) -> str:
        return format(self._value, spec) if spec else repr(self)

    def __copy__(self) -> "Traced":
        return ops.astype(self, self.dtype)

    def __deepcopy__(self, memo: Any) -> "Traced":
        return ops.astype(self, self.dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise would_drop("pickling")

    def _surrendered(self, action: str, hint: str = "") -> Array:
        """The value, which may leave once the backward pass has been through it."""
        nodes = [self._node] if self._storage is None else [self._node, self._storage.node]
        if all(node.edges is not None for node in nodes):
            raise would_drop(action, hint)
        return self._value

    def __float__(self) -> float:
        return float(self._surrendered("float(), or writing into a plain array,", BUILDING_HINT))

    def __complex__(self) -> complex:
        return complex(
            self._surrendered("complex(), or writing into a plain array,", BUILDING_HINT)
        )

    def __int__(self) -> int:
        return int(self._surrendered("int(), or writing into a plain array,"))

    def __dlpack__(self, **options: Any) -> Any:
        return self._surrendered("export through DLPack").__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._value.__dlpack_device__()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return spellings.namespace_asked_by(sys._getframe(1), self._last_node.kind.library)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if is_sparse_product(sys._getframe(1)):
            return np.empty((), object)
        action = "np.asarray(), np.array(), or writing into a plain array,"
        return np.asarray(self._surrendered(action, BUILDING_HINT), dtype=dtype, copy=copy)

    # The protocols by which NumPy, CuPy and torch hand a call over.

    __array_ufunc__ = ufunc_method(
        UFUNC_OPERATIONS, lambda _, *args, **kwargs: spellings.call_ufunc(*args, **kwargs)
    )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return spellings.call_numpy(function, args, kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        return spellings.call_cupy(kernel, args, kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return spellings.call_torch(function, args, kwargs or {})


def plain(value: Any) -> Any:
    """The value without any level of tracing."""
    while type(value) is Traced:
        value = value._value
    return value


def snapshot(value: Any) -> Any:
    """The value as it is now, untouched by later writes to a traced array."""
    return Traced(value._value, value._node) if type(value) is Traced else value


def nodes_of(value: Any) -> list[Node]:
    """Its node in each recording, the innermost first."""
    return [value._node, *nodes_of(value._value)] if type(value) is Traced else []


def library_for(*values: Any) -> Library:
    """The library of the first array, plain or traced. Python numbers belong to NumPy.

    If any of them is being recorded by `jit`, it is the library of the stand-ins. If any is
    batched by `vmap`, it is that of the batched arrays.
    """
    found: Library = NUMPY
    for value in values:
        if type(value) is np.ndarray:
            break
        if type(value) is Traced:
            if not value._last_node.kind.weak:
                found = value._last_node.kind.library
                break
        elif (library := find_library(value)) is not None and not library.is_scalar(value):
            found = library
            break
    for value in values if batched_types else ():
        if value._last_node.kind.batches if type(value) is Traced else type(value) in batched_types:
            return batched_library(found.real)
    recorder = active.get()
    if recorder is None or found.records:
        return found
    libraries = (
        x._last_node.kind.library if type(x) is Traced else find_library(x) for x in values
    )
    return recorder.library_for(found) if any(x and x.records for x in libraries) else found


def is_float(value: Any) -> bool:
    """Whether this is an array of floats, real or complex."""
    library = value._last_node.kind.library if type(value) is Traced else find_library(value)
    return library is not None and library.dtype_name(value.dtype) in INEXACT


def is_complex(value: Any) -> bool:
    if type(value) is Traced:
        return value._last_node.kind.is_complex
    if type(value) is np.ndarray:
        return value.dtype.kind == "c"
    if not hasattr(value, "dtype") or (library := find_library(value)) is None:
        return type(value) is complex
    return library.dtype_name(value.dtype).startswith("complex")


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
    """`map_parts` for the traced arrays only. `check` is called on every other part."""
    if type(value) is Traced:
        return function(value)

    def replace(part: Any) -> Any:
        if type(part) is Traced:
            return function(part)
        if check is not None:
            check(part)
        return part

    return map_parts(replace, value, records)


def map_parts(
    function: Callable[[Any], Any], value: Any, records: bool = True, above: tuple[int, ...] = ()
) -> Any:
    """Replace what lists, tuples and mappings hold. A container is copied only if that changes.

    With `records`, dataclasses and simple namespaces are looked into too.
    """
    parts = None if type(value) is Traced else _parts(value, records)
    if parts is None:
        return function(value)
    if id(value) in above:
        return value
    above += (id(value),)
    changed = {
        key: new
        for key, old in parts
        if (new := map_parts(function, old, records, above)) is not old
    }
    return _with_parts(value, changed) if changed else value


def _parts(value: Any, records: bool) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, list | tuple):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, ShardedTable):
        return [("_token", value._token)] if type(value._token) is Traced else None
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

"""What a function sees in place of its arrays while it is recorded.

NumPy and torch hand every call on a stand-in back to it. One that outlives its recording, perhaps
in a log that the function keeps, acts as its example.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._arrays import NUMPY, find_library, library_of
from .._ext.arguments import leaves
from .active import NotRecordable, StandInBase, Wrapper, example_of, is_sparse_product
from .calls import FACTS, OF_SIZE, assign, call, measured, names
from .storage import is_example

_COMPUTED_ATTRIBUTES = names("T mT mH H real imag")
_ARITHMETIC = names("add sub mul truediv floordiv mod pow matmul and or xor lshift rshift")


def _is_known(value: Any) -> bool:
    """Anything else, such as a traced array, gets its turn first."""
    if isinstance(value, int | float | complex | list | tuple) or is_example(value):
        return True
    return type(value).__module__.startswith("scipy.sparse")


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: "StandIn", *others: Any) -> Any:
        if others and not _is_known(others[0]):
            return NotImplemented
        result = (
            call(name, function, *others, self)
            if reflected
            else call(name, function, self, *others)
        )
        if type(result) is NumberStandIn and name in ("truediv", "floordiv", "mod", "pow"):
            # Python raises an error, or gives a complex number, where a kernel gives inf or NaN.
            bool(abs(result) < math.inf)
        return result

    return method


def _in_place(name: str) -> Callable[..., Any]:
    function, compute = getattr(operator, f"__i{name}__"), _operator(name)

    def add(target: Any, _: Any, values: Any) -> None:
        function(target, values)

    def method(self: "StandIn", other: Any) -> Any:
        recorder = self._recorder
        if (not self._geometry.address and self.ndim == 0) or not _is_known(other):
            return NotImplemented
        if recorder.has_ended:
            return function(self._example, example_of(other))
        if name == "add" and self._storage.content.buffer.is_mutable:
            recorder.write(add, self, ..., other, add=True)
        else:
            assign(recorder, self, ..., compute(recorder.writable(self), other))
        return self

    return method


def _reading(function: Any, deciding: Callable[[Any], Any] | None = None) -> Callable[..., Any]:
    """If `deciding(x)` settles the result, then only that has to be the same on later calls."""

    def method(self: "StandIn", *args: Any) -> Any:
        if not self._recorder.has_ended:
            is_float = self._geometry.dtype in ("float32", "float64")
            decisive = deciding(self) if deciding and is_float and not args else self
            self._recorder.read(decisive)
        return function(self._example, *args)

    return method


def _rounding(function: Any, name: str) -> Callable[..., Any]:
    # Adding 0 takes the sign from a zero.
    return _reading(function, lambda x: getattr(library_of(x).xp, name)(x) + 0)


class StandIn(StandInBase):
    __slots__ = ()

    __float__, __complex__, __index__ = map(_reading, (float, complex, operator.index))
    __int__, __trunc__ = _rounding(int, "trunc"), _rounding(math.trunc, "trunc")
    __floor__, __ceil__ = _rounding(math.floor, "floor"), _rounding(math.ceil, "ceil")
    __round__ = _rounding(round, "round")

    def __bool__(self) -> bool:
        if not self._recorder.has_ended:
            truth = self if self._geometry.dtype == "bool" else operator.ne(self, 0)
            if isinstance(truth, StandIn):
                self._recorder.read(truth)
        return bool(self._example)

    def __hash__(self) -> int:
        is_number = isinstance(self._example, np.generic | float)
        return _reading(hash)(self) if is_number else object.__hash__(self)

    def __divmod__(self, other: Any) -> Any:
        return call("divmod", divmod, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return call("divmod", divmod, other, self)

    shape = property(lambda self: measured(self).shape)
    ndim = property(lambda self: len(self._geometry.shape))
    dtype = property(lambda self: self._example.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(measured(self) if name in OF_SIZE else self._example, name)
        if name in FACTS or self._recorder.has_ended:
            return found
        if callable(found):
            # Unlike the function, torch's method takes the condition second.
            return functools.partial(
                call, "x.where" if name == "where" else name, _method(name), self
            )
        if name in _COMPUTED_ATTRIBUTES or (name == "data" and is_example(found)):
            return call(name, operator.attrgetter(name), self)
        raise NotRecordable(
            f"it reads the attribute {name} of an array that depends on its arguments"
        )

    def __len__(self) -> int:
        return len(measured(self))

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(call("contains", operator.contains, self, value))

    def __getitem__(self, index: Any) -> Any:
        for item in leaves(index):
            if isinstance(item, Wrapper):
                return item._read_from(self, index)
        return call("getitem", operator.getitem, self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        call("setitem", operator.setitem, self, index, values)

    def __copy__(self, *_: Any) -> Any:
        return library_of(self).copy(self)

    __deepcopy__ = __copy__

    def __format__(self, spec: str) -> str:
        # Text made of the values would be kept for later calls.
        if self._recorder.has_ended:
            return format(self._example, spec)
        return f"<a {self._geometry.dtype} value of shape {self._geometry.shape}, being recorded>"

    def __repr__(self) -> str:
        return format(self)

    def _surrendered(self, action: str) -> Any:
        if not (self._recorder.has_ended or self._storage.content.buffer.is_constant):
            raise NotRecordable(f"a value that depends on its arguments reaches {action}")
        self._storage.read_only = f"it writes to an array after {action}"
        return self._example

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._surrendered("pickling").__reduce_ex__(protocol)

    def __dlpack__(self, **options: Any) -> Any:
        return self._surrendered("export through DLPack").__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._example.__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if is_sparse_product(sys._getframe(1)):
            return np.empty((), object)
        action = "np.asarray(), np.array(), or an index or assignment of a plain array"
        values = np.array(self._surrendered(action), dtype, copy=True)
        values.flags.writeable = self._recorder.has_ended or bool(copy)
        return values

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return library_of(self).standard  # type: ignore[attr-defined]


@functools.cache
def _method(name: str) -> Callable[..., Any]:
    def method(x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    method.__name__ = name
    return method


for _name in [*_ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"]:
    setattr(StandIn, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC:
    setattr(StandIn, f"__r{_name}__", _operator(_name, reflected=True))
    setattr(StandIn, f"__i{_name}__", _in_place(_name))


def _are_known(types: Any) -> bool:
    torch = sys.modules.get("torch")
    known = (StandIn, np.ndarray) if torch is None else (StandIn, np.ndarray, torch.Tensor)
    return all(issubclass(kind, known) for kind in types)


class ArrayStandIn(StandIn):
    __slots__ = ()

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if not all(
            map(
                _is_known,
                (*args[: 1 if method == "at" else None], *args[2:], *kwargs.get("out", ())),
            )
        ):
            return NotImplemented
        # Anyone can make a ufunc, and call it what they like.
        name, special = ufunc.__name__, sys.modules.get("scipy.special")
        if ufunc is not getattr(np, name, None) and ufunc is not getattr(special, name, None):
            name = f"the ufunc {name}"
        if method == "__call__":
            return call(name, ufunc, *args, **kwargs)
        return call(f"{name}.{method}", getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not _are_known(types):
            return NotImplemented
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return call(name, function, *args, **kwargs)


class TensorStandIn(StandIn):
    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not _are_known(types):
            return NotImplemented
        name = getattr(function, "__name__", "")
        if name.startswith("__") and name != "__len__":
            name = name.strip("_")
        if name == "where" and function is not sys.modules["torch"].where:
            name = "x.where"
        if name[:1] == "i" and name[1:] in _ARITHMETIC:
            name = f"{name[1:]}_"
        return call(name, function, *args, **(kwargs or {}))


class NumberStandIn(ArrayStandIn, TensorStandIn):
    """Stands in for a Python float, which goes with the arrays of any library."""

    __slots__ = ()
    # The tape takes it for a NumPy scalar.
    shape, size, dtype, device = (), 1, property(lambda self: np.dtype(type(self._example))), "cpu"


def class_for(example: Any) -> type[StandIn]:
    library = find_library(example)
    return NumberStandIn if library is None else ArrayStandIn if library is NUMPY else TensorStandIn

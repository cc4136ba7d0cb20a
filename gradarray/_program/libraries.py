"""Stand-ins as one more array library, so that the tape and all that it calls can be recorded."""

import functools
import inspect
import operator
from collections.abc import Callable
from types import ModuleType
from typing import Any

import array_api_compat
import numpy as np

from .._arrays import NUMPY, Array, Library, library_of, register_library
from .active import NotRecordable, StandInBase, active, example_of
from .calls import call, measured
from .recorder import Recorder
from .stand_ins import ArrayStandIn, NumberStandIn, TensorStandIn, class_for
from .storage import is_example

_FACTS = """dtype_name dtype widest has device itemsize is_read_only is_marked_frozen is_scalar
    is_sparse is_uninitialized is_sharded"""
_LAYOUTS = "layout address strides is_dense is_column_major virtual_layout shares_memory"
# Methods that the real library runs on the examples, with the names of their lowerings.
_RECORDED = {
    "astype": "astype",
    "copy": "copy",
    "detach": "detach",
    "relu": "relu",
    "sigmoid": "sigmoid",
    "sum": "sum",
    "zeros": "zeros",
    "empty": "empty",
    "zeros_like": "zeros_like",
    "strided": "strided",
    **{
        name: f"Library.{name}"
        for name in ("softplus", "sign", "normal_cdf", "masked", "take_rows")
    },
}


class _Namespace(ModuleType):
    """A module whose functions are recorded."""

    def __init__(self, module: Any, prefix: str = "") -> None:
        super().__init__(module.__name__)
        self._module, self._prefix = module, prefix

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if inspect.ismodule(found):
            found = _Namespace(found, f"{self._prefix}{name}.")
        elif name == "asarray":
            found = functools.partial(_asarray, found)
        elif callable(found) and not isinstance(found, type):
            native, found = found, functools.partial(call, self._prefix + name, found)
            functools.update_wrapper(found, native, updated=())
            if isinstance(native, np.ufunc):
                vars(found).update(
                    {m: getattr(native, m) for m in ("at", "reduce", "outer", "accumulate")}
                )
        setattr(self, name, found)
        return found


def _asarray(native: Any, values: Any, *args: Any, **options: Any) -> Any:
    return call("astype" if is_example(values) else "asarray", native, values, *args, **options)


class StandInLibrary(Library):
    """Not on the host, since reading a value costs a guard."""

    records, defers, has_strides = True, True, True

    def __init__(self, real: Library) -> None:
        super().__init__(_Namespace(real.xp))
        self.real, self.dialect, self.grad_enabled = real, real.dialect, real.grad_enabled
        for name in _FACTS.split():
            setattr(self, name, _on_examples(getattr(real, name), example_of))
        for name in _LAYOUTS.split():
            setattr(self, name, _on_examples(getattr(real, name), measured))
        for name, lowering in _RECORDED.items():
            setattr(self, name, _recorded(lowering, getattr(real, name)))

    @functools.cached_property
    def standard(self) -> Any:
        return _Namespace(array_api_compat.array_namespace(self.real.xp.zeros(())))

    def on_host(self, array: Array) -> bool:
        return False

    def admit(self, array: Array) -> Array:
        recorder = active.get()
        return array if recorder is None else recorder.own(array)

    def unchanging(self, array: Array) -> bool:
        return not isinstance(array, StandInBase) or bool(array._storage.read_only)

    def checksum(self, x: Array) -> Any:
        return self.xp.sum(x)

    def function(self, name: str) -> Callable[..., Any]:
        return functools.partial(call, name, self.real.function(name))

    def recordable(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def attempt(*operands: Any, **options: Any) -> Any:
            try:
                return forward(*operands, **options)
            except NotRecordable:
                return call("", forward, *operands, **options)

        return attempt

    def asarray(self, values: Any, dtype: str, device: Any) -> Array:
        return _asarray(self.real.asarray, values, dtype, device)

    def to_device(self, array: Array, device: Any) -> Array:
        return call("astype", self.real.to_device, array, device)

    def to_host(self, array: Array) -> np.ndarray:
        if isinstance(array, StandInBase):
            array = array._surrendered("code that needs its memory")  # type: ignore[attr-defined]
        return self.real.to_host(array)

    def from_host(self, values: np.ndarray, dtype: str, device: Any) -> Array:
        return self.admit(self.real.from_host(values, dtype, device))

    def put_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return self.assign(table, rows, indices)

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        call("setitem", operator.setitem, target, index, value)
        return target

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        call("add.at", self.real.add_rows, table, indices, rows)
        return table

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        call("add.at", self.real.add_at, target, coordinates, values)
        return target

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        call("add.at", self.real.add_at_distinct, target, index, values)
        return target


def _on_examples(method: Callable[..., Any], example: Callable[[Any], Any]) -> Callable[..., Any]:
    def as_array(value: Any) -> Any:
        return np.float64(value._example) if type(value) is NumberStandIn else example(value)

    return lambda *args: method(*map(as_array, args))


def _recorded(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def recorded(x: Any, *args: Any, **kwargs: Any) -> Any:
        x = call("astype", np.float64, x) if type(x) is NumberStandIn else x
        return call(name, method, x, *args, **kwargs)

    return recorded


@functools.cache
def library_in_place_of(real: Library) -> Library:
    library = StandInLibrary(real)
    for kind in (ArrayStandIn, NumberStandIn) if real is NUMPY else [TensorStandIn]:
        register_library(kind, library)
    return library


def _class_for(example: Any) -> type[StandInBase]:
    if (kind := class_for(example)) is TensorStandIn:
        library_in_place_of(library_of(example))
    return kind


def new_recorder() -> Recorder:
    library_in_place_of(NUMPY)
    return Recorder(_class_for, library_in_place_of)

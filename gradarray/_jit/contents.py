"""Checks on what arrays and containers hold."""

import array
import contextvars
import gc
import itertools
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from types import BuiltinMethodType, MappingProxyType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from .._arrays import library_of
from .._autodiff.unchanged import COPIED_BYTES
from .._ext import views
from .._ext.watches import Check, DictItems, Elements, ListItems, Reading

# A longer container is watched by its length and a sample.
MOST_ITEMS = 1024
SAMPLED_ITEMS = 64

# Nothing in these can change.
ATOMS = frozenset(
    {bool, bytes, complex, float, int, object, range, str, type(None), type(...)}
    | {np.ufunc, type(np.sum), *np.sctypeDict.values()}
)
# Objects that are made once from others, and how to find those.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    MethodWrapperType: ("__self__",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget",),
    partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}
_VIEWS: tuple[type, ...] = MappingProxyType, type({}.keys()), type({}.values()), type({}.items())

# Each part is a check, or an object to watch in turn with its label.
Parts = Iterator[Check | tuple[Any, str]]


def contents_of(value: Any, label: str) -> Parts:
    """It goes through the built-in base classes, so no method that a user overrides is run."""
    kind, message = type(value), f"{label} changed"
    torch = sys.modules.get("torch")
    if issubclass(kind, np.ndarray):
        yield Elements(f"the array {label!r} changed", value, COPIED_BYTES)
        plain = np.ndarray.view(value, np.ndarray)
        if plain.dtype == object:
            yield from _items(tuple(plain.flat[:: _step(plain.size)]), label, _step(plain.size))
    elif torch is not None and issubclass(kind, torch.Tensor):
        yield from _tensor(value, label)
    elif issubclass(kind, dict):
        yield from _dict(value, label)
    elif issubclass(kind, list):
        step = _step(list.__len__(value))
        yield (check := ListItems(message, value, step))
        yield from _items(check.kept, label, step)
    elif issubclass(kind, tuple):
        step = _step(tuple.__len__(value))
        yield from _items(tuple.__getitem__(value, slice(None, None, step)), label, step)
    elif base := _base(kind, (set, frozenset, deque)):
        yield (reading := Reading(message, partial(_first_items, base), value))
        yield from _items(reading.value[1:], label, 1)
    elif issubclass(kind, (bytearray, array.array, memoryview)):
        yield Reading(f"the array {label!r} changed", _sampled_bytes, value)
    elif base := _base(kind, (contextvars.ContextVar, weakref.ref)):
        read = base.__call__ if base is weakref.ref else base.get
        yield (reading := Reading(message, read, value))
        yield reading.value, label
    elif issubclass(kind, threading.local):
        yield (reading := Reading(message, _thread_attributes, value))
        yield reading.value, label
    elif kind in _VIEWS:
        yield from ((owner, label) for owner in gc.get_referents(value))
    elif base := _base(kind, tuple(_WRAPPERS)):
        for name in _WRAPPERS[base]:
            part = vars(base)[name].__get__(value)
            if type(part) is not ModuleType:
                yield part, "self" if name == "__self__" and label == "f" else label


def _base(kind: type, bases: tuple[type, ...]) -> Any:
    return issubclass(kind, bases) and next(base for base in bases if issubclass(kind, base))


def _step(length: int) -> int:
    return 1 if length <= MOST_ITEMS else length // SAMPLED_ITEMS


def _items(items: tuple[Any, ...], label: str, step: int) -> Parts:
    if not ATOMS.issuperset(map(type, items)):
        for position, item in enumerate(items):
            yield item, f"{label}[{position * step}]"


def _dict(mapping: dict[Any, Any], label: str) -> Parts:
    length = dict.__len__(mapping)
    check = DictItems(
        f"{label} changed", mapping, length if length <= MOST_ITEMS else SAMPLED_ITEMS
    )
    yield check
    if length > 1 and issubclass(type(mapping), OrderedDict):
        yield Reading(f"{label} was reordered", partial(_first_items, OrderedDict), mapping)
    for key, item in zip(check.keys, check.values, strict=True):
        if type(key) not in ATOMS:
            yield key, f"a key of {label}"
        if type(item) not in ATOMS:
            yield item, f"{label}[{key!r}]" if type(key) in (str, int) else f"{label}[...]"


def _tensor(tensor: Any, label: str) -> Parts:
    library, message = library_of(tensor), f"the array {label!r} changed"
    if library.is_uninitialized(tensor):
        return
    yield Reading(f"{label}.requires_grad changed", attrgetter("requires_grad"), tensor)
    if views.can_view([tensor]) and not tensor.is_neg():
        yield (check := Elements(message, tensor, COPIED_BYTES))
        if not check.sampled:
            return
    elif not library.is_sparse(tensor):
        yield Reading(message, _tensor_layout, tensor)
        if tensor.is_cpu and tensor.is_complex() and not tensor.is_conj():
            yield sys.modules["torch"].view_as_real(tensor.detach()), label
    if library.version(tensor) is not None:
        yield Reading(message, attrgetter("_version"), tensor)


def _tensor_layout(tensor: Any) -> tuple[Any, ...]:
    return library_of(tensor).address(tensor), tensor.dtype, *tensor.shape, *tensor.stride()


def _first_items(base: Any, items: Any) -> tuple[Any, ...]:
    length = base.__len__(items)
    count = length if length <= MOST_ITEMS else SAMPLED_ITEMS
    return length, *itertools.islice(base.__iter__(items), count)


def _sampled_bytes(buffer: Any) -> tuple[int, bytes]:
    # A view that was kept would stop its owner from resizing the buffer.
    with memoryview(buffer) as view:
        whole = view.nbytes <= COPIED_BYTES
        return view.nbytes, (view if whole else view[:: len(view) // SAMPLED_ITEMS | 1]).tobytes()


def _thread_attributes(local: threading.local) -> Any:
    return threading.local.__getattribute__(local, "__dict__")

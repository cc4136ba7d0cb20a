"""Noticing that something a function reads by name has changed since it was recorded.

The walk starts at the function. On every object that it reaches it watches each attribute whose
name is read anywhere in the code reached, so it need not know which object a local variable holds.
It reads dicts and slots directly, and so never runs a property or a `__getattr__`.
"""

import argparse
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter, methodcaller
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .._ext import watches
from .._ext.watches import Absent, Cell, Check, Definition, Entry, Instance, Reading
from . import bytecode, generators
from .classes import Ancestry, ancestry_of, members_of, module_of
from .contents import ATOMS, MOST_ITEMS, contents_of

# The walk stops here. An object counts as one, and so do 4 KiB of copies or 64 bytes of code.
MOST_OBJECTS = 20_000

# Code that has one of these names may read any attribute.
_REFLECTIVE = {
    *("__dict__", "__getattribute__", "__match_args__", "asdict", "astuple", "attrgetter"),
    *("getattr", "hasattr", "methodcaller", "model_dump", "replace", "vars"),
}
# Python calls the other special methods without naming them, so those are always followed.
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_FOLLOWED_IF_NAMED = _CONSTRUCTORS | {
    *("__annotate_func__", "__del__", "__delattr__", "__eq__", "__getstate__", "__hash__"),
    *("__init_subclass__", "__reduce__", "__replace__", "__repr__", "__setstate__", "__str__"),
}
# What a decorator wraps, the passes of a `custom_vjp`, and pydantic's other attributes.
_ALWAYS = frozenset({"__wrapped__", "_passes", "__pydantic_extra__", "__pydantic_private__"})
# These have no attributes but those that `contents_of` gives.
_BARE = {BuiltinFunctionType, MethodType, dict, list, np.ndarray, set, tuple}


class Watch(watches.Checks):
    """A snapshot of what a function reads by name. `changed()` says what differs now, or is None.

    Args:
        function: Any callable.
        arguments: The objects other than arrays that it was given.

    Attributes:
        incomplete: If there was too much to watch, the label of the first object left out.
            Then `changed()` cannot be relied on.
        mentioned: The globals and attributes that the code reached names.
    """

    def __init__(self, function: Callable[..., Any], arguments: Iterable[Any] = ()) -> None:
        walk = _Walk()
        walk.reach(function, "f")
        for argument in arguments:
            walk.reach(argument, f"<{type(argument).__name__}>")
        walk.finish()
        super().__init__(walk.checks)
        self.incomplete = walk.queue[0][1] if walk.queue else None
        self._generators, self.mentioned = walk.generators, walk._mentioned

    def random_states(self) -> list[tuple[str, Any]]:
        """The label and present state of each random generator that the function may draw from."""
        return [(label, generators.state_of(generator)) for label, generator in self._generators]


@dataclass(slots=True)
class _Namespace:
    """The attributes of an instance, a class or a module."""

    owner: Any
    label: str
    entries: dict[str, Any]
    # Names that are read without appearing in the user's code.
    implied: frozenset[str] = frozenset()
    descriptors: dict[str, Any] = field(default_factory=dict)
    # Whether reflective code makes all its attributes count.
    is_record: bool = False
    # Whether it is gradarray's, whose private attributes are caches.
    is_ours: bool = False
    watched: set[str] = field(default_factory=set)


class _Walk:
    def __init__(self) -> None:
        self.checks: list[Check] = []
        self.generators: list[tuple[str, Any]] = []
        self.queue: deque[tuple[Any, str]] = deque()
        self._room = MOST_OBJECTS
        # These hold the objects, so that their ids stay their own.
        self._seen: dict[int, Any] = {id(sys.modules): None}
        self._entries: set[tuple[int, Any]] = set()
        self._namespaces: dict[int, _Namespace] = {}
        # Those that have not been searched for the names known so far.
        self._unsearched: list[_Namespace] = []
        self._name_count = 0
        self._classes: dict[int, Ancestry] = {}
        self._long_dicts: list[tuple[dict[Any, Any], str]] = []
        self._attributes: set[str] = set()
        self._constants: set[str | int] = set()
        # Globals and the names within libraries too, which show what kind of work the code does.
        self._mentioned: set[str] = set()

    def reach(self, value: Any, label: str) -> None:
        if type(value) not in ATOMS and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._room -= 1
            self.queue.append((value, label if len(label) < 80 else f"...{label[-70:]}"))

    def finish(self) -> None:
        """New code brings new names, and those bring new objects, until neither does."""
        while self.queue and self._room > 0:
            while self.queue and self._room > 0:
                self._visit(*self.queue.popleft())
            self._watch_named()
        for space in self._namespaces.values():
            if not space.is_ours:
                absent = (self._attributes | _ALWAYS).difference(space.entries)
                message = f"{space.label} has a new attribute"
                self.checks.append(Absent(message, space.entries, absent))
        for label, generator in generators.global_generators(self._mentioned):
            if id(generator) not in self._seen:
                self.generators.append((label, generator))

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(value, label)
        elif issubclass(kind, type):
            self._class(value, constructed=True)
            self._class(kind)
        elif kind is ModuleType:
            is_users = not bytecode.is_library(vars(value).get("__name__"))
            implied = frozenset({"__getattr__"} if is_users else ())
            self._add(_Namespace(value, label, vars(value), implied, is_record=is_users))
        else:
            if generators.is_generator(kind):
                self.generators.append((label, value))
            elif kind is BuiltinFunctionType:
                self._mentioned.add(value.__name__)
            elif kind in (attrgetter, methodcaller):
                self._mentioned.add(kind.__name__)
            elif issubclass(kind, dict) and dict.__len__(value) > MOST_ITEMS:
                self._long_dicts.append((value, label))
            for part in contents_of(value, label):
                if isinstance(part, Check):
                    self.checks.append(part)
                    self._room -= part.copied_bytes // 4096
                else:
                    self.reach(*part)
            if kind not in _BARE:
                self._instance(value, label)

    def _function(self, function: FunctionType, label: str) -> None:
        code, scope = function.__code__, function.__globals__
        cells = [
            (name, cell, next(iter(gc.get_referents(cell)), None))
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        if bytecode.is_library(scope.get("__name__")):
            # It may be a transform or a decorator around the user's function.
            self._mentioned.add(code.co_name)
            self.reach(vars(function).get("__wrapped__"), label)
            for name, _, value in cells:
                if callable(value):
                    self.reach(value, name)
            self.reach(vars(function).get("registry"), label)  # of `functools.singledispatch`
            return
        title = function.__name__
        self._room -= len(code.co_code) // 64
        self.checks.append(Definition(f"the code or defaults of {title} changed", function))
        self._add(_Namespace(function, title, vars(function), _ALWAYS))
        self.reach(function.__defaults__, f"{title}.__defaults__")
        self.reach(function.__kwdefaults__, f"{title}.__kwdefaults__")
        for name, cell, value in cells:
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                self.checks.append(Cell(f"the closure variable {name!r} was rebound", cell))
                self.reach(value, name)
        reads = bytecode.reads_of(code)
        self._attributes |= reads.attributes
        self._mentioned |= reads.attributes
        self._constants |= reads.constants
        for chain in reads.chains:
            self._global(function, chain)
        for name in reads.imports:
            self._import(name, scope.get("__package__") or "")

    def _global(self, function: Any, chain: tuple[str, ...]) -> None:
        """Modules are followed exactly, so that `np.mean` says nothing about `self.mean`."""
        self._mentioned.update(chain)
        label, *rest = chain
        message, scope = f"the global {label!r} was rebound", function.__globals__
        value = self._entry(message, scope, label)
        if not dict.__contains__(scope, label):
            value = self._entry(message, function.__builtins__, label)
        while rest and type(value) is ModuleType and rest[0] in vars(value):
            label = f"{label}.{rest[0]}"
            value = self._entry(f"{label} changed", vars(value), rest.pop(0))
        self._attributes.update(rest)
        self.reach(value, label)

    def _import(self, name: str, package: str) -> None:
        """The import may be relative, to any of the enclosing packages."""
        parts = package.split(".") if package else []
        relative = [".".join([*parts[: n + 1], name]).rstrip(".") for n in range(len(parts))]
        for candidate in (name, name.partition(".")[0], *relative):
            self.reach(sys.modules.get(candidate), candidate)

    def _entry(self, message: str, mapping: dict[Any, Any], key: Any) -> Any:
        if (id(mapping), key) not in self._entries:
            self._entries.add((id(mapping), key))
            self.checks.append(Entry(message, mapping, key))
        return dict.get(mapping, key)

    def _class(self, kind: type, constructed: bool = False) -> Ancestry:
        if id(kind) in self._classes and not constructed:
            return self._classes[id(kind)]
        self._classes[id(kind)] = ancestry = ancestry_of(kind)
        self._mentioned |= ancestry.in_forward
        for base in ancestry.users:
            members = members_of(base)
            space = self._add(_Namespace(base, base.__name__, members, is_record=True))
            special = {
                name
                for name, member in members.copy().items()
                if name.startswith("__") and type(member) in (FunctionType, classmethod, property)
            }
            space.implied |= ancestry.implied | ancestry.methods | (special - _FOLLOWED_IF_NAMED)
            if constructed:
                space.implied |= _CONSTRUCTORS
        return ancestry

    def _instance(self, value: Any, label: str) -> None:
        kind, entries = type(value), watches.instance_dict(value)
        ancestry = self._class(kind)
        is_record = bool(ancestry.users) or kind in (SimpleNamespace, argparse.Namespace)
        if is_record:
            self.checks.append(Instance(f"the class or __dict__ of {label} changed", value))
        if is_record or entries or ancestry.descriptors:
            space = _Namespace(value, label, {} if entries is None else entries, _ALWAYS)
            space.implied |= ancestry.implied
            space.descriptors, space.is_record = ancestry.descriptors, is_record
            space.is_ours = not is_record and module_of(kind).startswith("gradarray.")
            self._add(space)

    def _add(self, space: _Namespace) -> _Namespace:
        space = self._namespaces.setdefault(id(space.owner), space)
        self._unsearched.append(space)
        return space

    def _watch_named(self) -> None:
        reflective = not _REFLECTIVE.isdisjoint(self._mentioned)
        if reflective:
            self._attributes.update(name for name in self._constants if type(name) is str)
        if not self._mentioned.isdisjoint(("type", "__class__", "replace")):
            self._attributes |= _CONSTRUCTORS
        if "rvs" in self._mentioned:
            self._attributes.add("_random_state")
        if self._name_count != (count := len(self._attributes) + reflective):
            self._name_count, self._unsearched = count, list(self._namespaces.values())
        while self._unsearched:
            space = self._unsearched.pop()
            present = {*space.entries, *space.descriptors}
            names = present & self._attributes
            if space.is_ours:
                names = {name for name in names if not name.startswith("_")}
            names |= present & space.implied
            if reflective and space.is_record:
                names.update(name for name in present if not str(name).startswith("__"))
            if known := self._classes.get(id(type(space.owner))):
                for name in known.properties.keys() & self._attributes:
                    names |= present.intersection(known.properties[name])
            for name in sorted(names - space.watched, key=str):
                self._attribute(space, name)
        for mapping, label in self._long_dicts:
            for key in self._constants:
                self.reach(self._entry(f"{label} changed", mapping, key), f"{label}[{key!r}]")

    def _attribute(self, space: _Namespace, name: str) -> None:
        space.watched.add(name)
        label = f"{space.label}.{name}"
        if name in space.entries:
            self.reach(self._entry(f"{label} changed", space.entries, name), label)
        if name in space.descriptors:
            reading = Reading(f"{label} changed", space.descriptors[name].__get__, space.owner)
            self.checks.append(reading)
            self.reach(reading.value, label)


def _class_dict(kind: type) -> dict[str, Any]:
    """The dict behind the read-only proxy."""
    return gc.get_referents(type.__dict__["__dict__"].__get__(kind))[0]

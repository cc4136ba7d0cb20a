"""How the attributes of a class's instances are stored, and which are read out of sight."""

import functools
import gc
import sys
from dataclasses import dataclass, field
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .bytecode import is_library

# The modules whose objects hold values that a result may depend on, as a spline or a layer does.
# A logger or an open file does not, and changes all the time.
_HOLDING_VALUES = (
    *("collections.", "functools.", "numpy.", "os.", "pandas.", "scipy."),
    *("torch.distributions.", "torch.nn."),
)
_BOOKKEEPING = ("cache", "state_dict", "_random_state", "_blk")
# Attributes of compiled classes that are not slots, but only return what is stored.
_STORED = {"pandas": ("_ndarray", "axes", "blocks", "values"), "torch": ("grad", "requires_grad")}


@dataclass(slots=True)
class Ancestry:
    """A class with its bases."""

    # Those whose code is followed.
    users: list[type] = field(default_factory=list)
    # Slots and their like, whose `__get__` is safe to call.
    descriptors: dict[str, Any] = field(default_factory=dict)
    # The rest is about the libraries' classes: the attributes that their methods read,
    implied: frozenset[str] = frozenset()
    # their methods, which they may call in a subclass,
    methods: frozenset[str] = frozenset()
    # the names in each of their properties, and those in a torch layer's `forward`.
    properties: dict[str, tuple[str, ...]] = field(default_factory=dict)
    in_forward: frozenset[str] = frozenset()


def ancestry_of(kind: type) -> Ancestry:
    """The result may be shared, and must not be changed."""
    return _of_library_class(kind) if _is_library_class(kind) else _combined(kind)


def members_of(kind: type) -> dict[str, Any]:
    """The dict behind the read-only `kind.__dict__`."""
    return gc.get_referents(vars(type)["__dict__"].__get__(kind))[0]


def module_of(kind: type) -> str:
    return str(vars(type)["__module__"].__get__(kind))


def _is_library_class(kind: type) -> bool:
    # The classes that `make_dataclass` and `ABCMeta` make for users claim to be of these modules.
    module = module_of(kind)
    if module in ("abc", "types"):
        return getattr(sys.modules[module], kind.__name__, None) is kind
    return is_library(module)


def _combined(kind: type) -> Ancestry:
    whole = Ancestry()
    for base in reversed(vars(type)["__mro__"].__get__(kind)[:-1]):
        if _is_library_class(base):
            part = _without_bases(base)
            whole.descriptors |= part.descriptors
            whole.implied |= part.implied
            whole.methods |= part.methods
            whole.properties |= part.properties
            whole.in_forward |= part.in_forward
        else:
            whole.users.append(base)
            whole.descriptors |= _descriptors(base)
    return whole


_of_library_class = functools.lru_cache(1024)(_combined)


def _descriptors(kind: type) -> dict[str, Any]:
    stored = _STORED.get(module_of(kind).partition(".")[0], ())
    return {
        name: member
        for name, member in members_of(kind).copy().items()
        if type(member) is MemberDescriptorType
        or (type(member) is GetSetDescriptorType and name in stored)
    }


@functools.lru_cache(1024)
def _without_bases(kind: type) -> Ancestry:
    found, names = Ancestry(descriptors=_descriptors(kind)), {}
    for name, member in members_of(kind).copy().items():
        function: Any = member.fget if type(member) is property else member
        function = function.__func__ if type(member) in (classmethod, staticmethod) else function
        if type(function) is FunctionType:
            names[name] = function.__code__.co_names
            if type(member) is property:
                found.properties[name] = names[name]
    found.methods = frozenset(name for name in names if not name.startswith("__"))
    found.in_forward = frozenset(names.get("forward", ()))
    if kind in (Parameters, SparseRows) or f"{module_of(kind)}.".startswith(_HOLDING_VALUES):
        found.implied = frozenset(
            name
            for name in set().union(*names.values())
            if not (name.startswith("__") or any(part in name for part in _BOOKKEEPING))
        )
    return found

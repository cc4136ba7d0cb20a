"""Which parts of a jitted function's arguments and results are arrays, and what holds them."""

import dataclasses
import functools
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import NUMPY, find_library
from .._autodiff.traced import Traced
from .._containers.parameters import Parameters
from .._containers.shards import ShardedTable
from .._containers.sparse import SparseRows
from .._ext.arguments import Branch, Flat, Leaf, Part, map_leaves, take_apart
from .._program.active import StandInBase, Wrapper, example_of

_FOREIGN = Part.FOREIGN.value, None, None
_IMMUTABLE = (int, str, bool, type(None))
_MOST_COMPARED = 64


class Identity:
    """Selects a recording by the object itself, for one that cannot be hashed."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value


def flatten(tree: Any) -> Flat:
    return Flat(tree, describe)


def describe(value: Any) -> tuple[int, Any, Any]:
    """See `Flat`."""
    kind = type(value)
    if kind is Traced or isinstance(value, StandInBase | Wrapper):
        return _FOREIGN
    if isinstance(value, np.ndarray):
        return (Part.ARRAY if kind is np.memmap else Part.FOREIGN), None, value
    if (branch := _as_branch(value)) is not None:
        return Part.BRANCH, branch[0], branch[1:]
    if kind in (set, frozenset) and len(value) <= _MOST_COMPARED:
        # With the items' types, since 1 equals 1.0.
        return Part.STATIC, (kind, *[(type(item), item) for item in value]), None
    library = find_library(value)
    if library is None:
        # Equal objects of one of the user's classes may still differ in what the function reads.
        by_value = (
            isinstance(value, _IMMUTABLE) or not hasattr(value, "__dict__") or callable(value)
        )
        by_value = by_value and kind is not frozenset and _is_hashable(value)
        return Part.STATIC, (kind, value if by_value else Identity(value)), None
    if library is NUMPY:
        return Part.ARRAY, kind, np.asarray(value)
    if library.name != "torch" or not value.is_cpu:
        return _FOREIGN
    is_numpy_like = value.is_complex() and not (value.is_conj() or value.is_sparse)
    memory = value.detach().numpy() if is_numpy_like else value
    return Part.ARRAY, (kind, value.dtype, value.requires_grad, torch_modes()), memory


def torch_modes() -> tuple[Any, ...]:
    """The settings that change what torch computes. The first is whether forward AD is on."""
    torch = sys.modules["torch"]
    is_forward = torch.autograd.forward_ad._current_level >= 0
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return is_forward, torch.is_grad_enabled(), autocast, torch.get_default_dtype()


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _as_branch(value: Any) -> tuple[Any, Any, Callable[[Any], Any]] | None:
    """What is fixed of a container, its children, and how to make one like it of other children."""
    kind = type(value)
    if isinstance(value, tuple) and (hasattr(kind, "_make") or hasattr(kind, "n_fields")):
        return kind, tuple(value), getattr(kind, "_make", kind)
    if kind is slice:
        return kind, (value.start, value.stop, value.step), lambda ends: slice(*ends)
    if kind is OrderedDict:
        return kind, dict(value), kind
    if kind is defaultdict:
        return (
            (kind, value.default_factory),
            dict(value),
            functools.partial(kind, value.default_factory),
        )
    if kind is SparseRows:
        return value._as_branch()
    if isinstance(value, ShardedTable):
        origin = value._origin or value
        make = functools.partial(origin._with_token, name=value._name)
        key = kind, Identity(origin), value._name, origin._is_frozen()
        return key, [value._token], lambda parts: make(parts[0])
    if kind is Parameters:
        frozen = tuple(name for name in value if not value._trains(name))
        return (kind, frozen), [value.tree], lambda trees: Parameters(trees[0], frozen)
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # `__post_init__` may have added attributes.
        for name, other in getattr(value, "__dict__", {}).items():
            if not isinstance(getattr(kind, name, None), functools.cached_property):
                fields.setdefault(name, other)
        return kind, fields, functools.partial(_record_of, kind)
    return None


def _record_of(kind: type, fields: dict[str, Any]) -> Any:
    record: Any = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def taken_apart(tree: Any) -> tuple[Any, list[Any], list[Any]]:
    return take_apart(tree, describe)


def with_leaves(template: Any, leaves: list[Leaf]) -> Any:
    """The same template, with other places for its leaves."""

    kind = type(template)
    if kind is dict:
        # A key that was hashed has a guard.
        return {map_leaves(example_of, k): with_leaves(x, leaves) for k, x in template.items()}
    if kind is tuple or kind is list:
        return kind(with_leaves(part, leaves) for part in template)
    if kind is Branch:
        return Branch(template.make, with_leaves(template.children, leaves))
    return leaves[template.position] if kind is Leaf else template

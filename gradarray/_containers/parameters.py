"""Names for the caller's arrays, with ties and frozen leaves worked out once."""

import copy
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from operator import is_
from types import MappingProxyType
from typing import Any, TypeVar

from .._arrays import FLOATS, Array, find_library, is_integer, library_of
from .._arrays.memory import check_writable, identity
from .._arrays.scalars import strings
from .._errors import InvalidArgumentError, UnknownParametersError
from .._ext import views
from .patterns import matches
from .shards import Shard, ShardedTable, shard_of
from .tree import Tree, contents_of, map_leaves, named_leaves, settle

_T = TypeVar("_T")


class Parameters(Mapping[str, Array]):
    """A read-only mapping from dotted names to the caller's arrays. Nothing is copied.

    One array under several names is one tied parameter, known by its first name. Integer and
    boolean leaves, and a `torch.nn.Parameter` with `requires_grad=False`, are frozen.

    Args:
        tree: An array; nested mappings, lists, tuples and named tuples of arrays; or an iterator
            of `(name, array)` such as `module.named_parameters()`. `None` is skipped.
        frozen: Names or glob patterns of parameters that get no gradient, state or update.

    Example:
        >>> params = ga.Parameters({"enc": [np.ones(2)], "w": np.ones(3)}, frozen="enc.*")
        >>> list(params), params.trainable
        (['enc.0', 'w'], ('w',))
    """

    _tree: Tree
    _arrays: dict[str, Array]
    # Every name, to the first name of its tied group.
    _first_name: dict[str, str]
    # The first names of the groups that are not frozen, to their arrays.
    _trainable: dict[str, Array]
    # The leaves that are split over processes. Tied names have the same `Shard`.
    _shards: Mapping[str, Shard] = MappingProxyType({})
    # What the tree held when it was last searched for rebound names.
    _contents: list[tuple[Any, tuple[Any, ...]]] | None = None

    def __init__(self, tree: Tree, frozen: str | Iterable[str] = ()) -> None:
        if isinstance(tree, Parameters):
            self._tree, self._arrays, self._first_name = tree._tree, tree._arrays, tree._first_name
            untrained, shards = [name for name in tree if not tree._trains(name)], tree._shards
        else:
            self._tree = settle(tree)
            self._arrays = named_leaves(self._tree)
            untrained = [name for name, leaf in self._arrays.items() if _is_untrained(name, leaf)]
            shards = {name: s for name, leaf in self._arrays.items() if (s := shard_of(leaf))}
            self._first_name = _find_ties(self._arrays, shards)
        if shards:
            self._shards = {name: shards[self._first_name[name]] for name in shards}
        named = [] if frozen is None else _matching(self._arrays, frozen)
        self._freezes_by_name = bool(named) or getattr(tree, "_freezes_by_name", False)
        untrained += named
        frozen_groups = {self._first_name[name] for name in untrained}
        self._trainable = {
            name: array
            for name, array in self._arrays.items()
            if self._first_name[name] == name and name not in frozen_groups
        }

    @classmethod
    def _of_leaves(cls, arrays: dict[str, Array]) -> "Parameters":
        """For leaves that are named already. `grad` comes here on every call."""
        if not views.are_distinct_floats(arrays.values()):
            return cls(arrays)
        params = cls.__new__(cls)
        params._tree = params._arrays = params._trainable = arrays
        params._first_name, params._freezes_by_name = dict(zip(arrays, arrays, strict=True)), False
        return params

    @property
    def tree(self) -> Tree:
        """The original structure. An iterator of named arrays has become a dict."""
        return self._tree

    @property
    def trainable(self) -> tuple[str, ...]:
        """The names that get gradients: not frozen, and the first of each tied group."""
        return tuple(self._trainable)

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {tuple(a.shape)}" for name, a in self._arrays.items())
        return f"Parameters({{{shapes}}})"

    def _trains(self, name: str) -> bool:
        return self._first_name[name] in self._trainable

    def _tied(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Known names, by the first name of their tied group."""
        return grouped(names, self._first_name.__getitem__)

    def _distinct(self) -> dict[str, Array]:
        """One entry for each tied group, frozen ones too."""
        return {name: a for name, a in self._arrays.items() if self._first_name[name] == name}

    def _local(self) -> "Parameters":
        """The same parameters, with this rank's array in place of each sharded leaf."""
        return (
            self._replaced({n: s.local for n, s in self._shards.items()}) if self._shards else self
        )

    def _newly_rebound(self) -> list[str]:
        """Trainable names with another array in the tree, if that changed since the last call."""
        if self._contents is not None:
            for node, values in self._contents:
                if not all(map(is_, node.values() if isinstance(node, dict) else node, values)):
                    break
            else:
                return []
        leaves, self._contents = named_leaves(self._tree), contents_of(self._tree)
        return [
            name
            for name, array in self._arrays.items()
            if (leaf := leaves.get(name)) is not array and find_library(leaf) is not None
            if self._trains(name) and name not in self._shards and identity(leaf) != identity(array)
        ]

    def _check_whole(self, user: str) -> None:
        for name in self._shards:
            raise InvalidArgumentError(f"{user} needs all of {name!r}, which is sharded")

    def _check_updatable(self) -> None:
        for name, array in self._trainable.items():
            if library_of(array).is_sharded(array):
                raise InvalidArgumentError(f"{name!r} is sharded; it must be on one device")
        check_writable(self._trainable, self._distinct())

    def _check_known(self, names: Iterable[str], what: str = "gradients") -> None:
        check_known(names, self._arrays, what)

    def _copied_to(self, device: object) -> "Parameters":
        """The same parameters in new arrays on a device."""
        self._check_whole("to_device")
        copies = {}
        for name, array in self._distinct().items():
            library = library_of(array)
            try:
                moved = library.to_device(array, device)
            except (AssertionError, RuntimeError, TypeError, ValueError) as error:
                raise InvalidArgumentError(
                    f"{name!r} is a {library.name} array, and cannot move to {device!r}: {error}"
                ) from error
            stayed = library.device(moved) == library.device(array)
            copies[name] = library.copy(moved) if stayed else moved
        return self._replaced(copies)

    def _replaced(self, arrays: Mapping[str, Array]) -> "Parameters":
        """The same names, ties and frozen status over new arrays, given by first name."""
        new = copy.copy(self)
        new._contents = None
        new._arrays = {n: arrays.get(self._first_name[n], a) for n, a in self._arrays.items()}
        new._trainable = {name: new._arrays[name] for name in self._trainable}
        new._tree = map_leaves(lambda n, x: x if n in self._shards else new._arrays[n], self._tree)
        return new


def as_parameters(params: Parameters | Tree) -> Parameters:
    return params if isinstance(params, Parameters) else Parameters(params)


def check_known(names: Iterable[str], known: Mapping[str, object], what: str) -> None:
    unknown = [name for name in names if not isinstance(name, str) or name not in known]
    if unknown:
        by_position = known and all(map(str.isdecimal, known))
        hint = "; for a torch module, pass named_parameters()" if by_position else ""
        first_two = [name for name in unknown[:2] if isinstance(name, str)]
        if first_two in (["0", "1"], *(["0", f"1.{name}"] for name in known)):
            hint += "; if this is the pair from value_and_grad, pass its second item"
        raise UnknownParametersError(
            f"{what} for unknown parameters: {listing(unknown)}; "
            f"the parameters are {listing(known) or 'none'}{hint}"
        )


def grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> dict[Any, list[_T]]:
    """The items that have each key, all in their own order."""
    groups: dict[Hashable, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def listing(names: Iterable[str], most: int = 8) -> str:
    """Names for an error message."""
    names = list(names)
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _is_untrained(name: str, leaf: Array) -> bool:
    leaf = leaf._local if isinstance(leaf, ShardedTable) else leaf
    library = find_library(leaf)
    if library is None:
        hint = "; pass module.named_parameters()" if hasattr(leaf, "named_parameters") else ""
        if re.fullmatch(r"\d+\.(lr|weight_decay|momentum)", name):
            hint = "; for torch's parameter groups, use the optimizers of gradarray.torch"
        elif isinstance(leaf, float):
            hint = f"; write np.array({leaf!r}), which can be updated in place"
        raise InvalidArgumentError(
            f"parameter {name!r} must be an array, got {type(leaf).__name__}{hint}"
        )
    if library.is_sparse(leaf):
        raise InvalidArgumentError(f"parameter {name!r} must be dense, got a sparse array")
    if library.is_uninitialized(leaf):
        raise InvalidArgumentError(f"parameter {name!r} has no shape yet; call its module first")
    dtype = library.dtype_name(leaf.dtype)
    if dtype in FLOATS:
        return library.is_marked_frozen(leaf)
    if dtype == "bool" or is_integer(dtype):
        return True
    raise InvalidArgumentError(
        f"parameter {name!r} must be float16, bfloat16, float32, float64, an integer or a "
        f"boolean, got {dtype}"
    )


def _find_ties(arrays: dict[str, Array], shards: Mapping[str, Shard]) -> dict[str, str]:
    first_name = {name: name for name in arrays}
    # A shard may be empty, so ties that were found by address could differ between ranks.
    for names in grouped(shards, lambda name: id(shards[name].local)).values():
        first_name |= dict.fromkeys(names, names[0])
    # Addresses are cheap to read and seldom repeat, so layouts are compared only when they do.
    by_address: dict[int, list[str]] = {}
    for name, array in arrays.items():
        if name in shards:
            continue
        library = library_of(array)
        if library.mutable and not library.is_scalar(array):
            by_address.setdefault(library.address(array) or id(array), []).append(name)
    for names in by_address.values():
        if len(names) > 1:
            seen: dict[Hashable, str] = {}
            for name in names:
                first_name[name] = seen.setdefault(identity(arrays[name]), name)
    return first_name


def _matching(names: Mapping[str, Array], patterns: str | Iterable[str]) -> list[str]:
    if isinstance(patterns, Mapping) and any(value is False for value in patterns.values()):
        raise InvalidArgumentError("frozen takes names or glob patterns, not a mask of booleans")
    matched = []
    for pattern, found in matches(names, list(strings("frozen", patterns))).items():
        if not found:
            raise InvalidArgumentError(
                f"frozen pattern {pattern!r} matches no parameter; they are {listing(names)}"
            )
        matched += found
    return matched

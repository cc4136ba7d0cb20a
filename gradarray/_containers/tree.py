"""Trees of arrays: naming their leaves, and building a tree of the same structure."""

from collections import defaultdict
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, TypeAlias

from .._arrays import array_types
from .._errors import InvalidArgumentError

Tree: TypeAlias = Any

BARE_NAME = "x"
"""The name of a leaf that is the whole tree."""

_MAX_DEPTH = 100
_SEQUENCES, _MAPPINGS = (list, tuple), (dict, Mapping)


def settle(tree: Tree) -> Tree:
    """A tree that can be walked twice: `(name, leaf)` pairs become a dict, iterators a list."""
    if isinstance(tree, dict) or type(tree) in array_types:
        return tree
    if type(tree) not in (list, tuple) and isinstance(tree, Iterator | ItemsView | ValuesView):
        tree = list(tree)
    if not (type(tree) in (list, tuple) and tree and all(map(_is_named_pair, tree))):
        return tree
    named: dict[str, Any] = {}
    for name, leaf in tree:
        if name in named:
            raise _repeated(name)
        named[name] = leaf
    return named


def named_leaves(tree: Tree) -> dict[str, Any]:
    """The leaves by dotted path, in order. Whatever is no container and not None is a leaf."""
    tree = settle(tree)
    if type(tree) is dict and _is_flat(tree):
        return tree.copy()
    leaves: dict[str, Any] = {}
    children = _children(tree)
    if children is not None:
        _collect(children, "", leaves, 0)
    elif tree is not None:
        leaves[BARE_NAME] = tree
    return leaves


def map_leaves(function: Callable[[str, Any], Any], tree: Tree) -> Tree:
    """The same structure with `function(name, leaf)` for each leaf. None stays None."""
    return _map(function, settle(tree), None)


def contents_of(tree: Tree) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each dict and list in a tree, with the values that it has now."""
    if type(tree) in array_types or (children := _children(tree)) is None:
        return []
    values = tuple(child for _, child in children)
    own = [(tree, values)] if isinstance(tree, dict | list) else []
    return own + [pair for child in values for pair in contents_of(child)]


def _is_named_pair(item: Any) -> bool:
    return type(item) is tuple and len(item) == 2 and isinstance(item[0], str)


def _is_flat(tree: dict[Any, Any]) -> bool:
    return set(map(type, tree.values())) <= array_types and set(map(type, tree)) <= {str}


def _repeated(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"two leaves are named {name!r}; names must be unique")


def _children(node: Any) -> Any:
    if isinstance(node, _SEQUENCES):
        fields = getattr(node, "_fields", None)
        return enumerate(node) if fields is None else zip(fields, node, strict=True)
    return node.items() if isinstance(node, _MAPPINGS) else None


def _collect(children: Any, prefix: str, leaves: dict[str, Any], depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise InvalidArgumentError(
            f"the tree is nested more than {_MAX_DEPTH} deep, or contains itself"
        )
    for key, child in children:
        name = f"{prefix}{key}"
        if type(child) not in array_types:
            if child is None:
                continue
            if getattr(child, "_freezes_by_name", False):
                raise InvalidArgumentError(
                    f"{name!r} is a Parameters with frozen names, which nesting would lose; "
                    "nest its .tree, and give frozen to the outer Parameters"
                )
            if (grandchildren := _children(child)) is not None:
                _collect(grandchildren, name + ".", leaves, depth + 1)
                continue
        if name in leaves:
            raise _repeated(name)
        leaves[name] = child


def _map(function: Callable[[str, Any], Any], node: Any, name: str | None) -> Tree:
    children = _children(node)
    if children is None:
        return None if node is None else function(BARE_NAME if name is None else name, node)
    prefix = "" if name is None else name + "."
    mapped = {
        key: function(f"{prefix}{key}", child)
        if type(child) in array_types
        else _map(function, child, f"{prefix}{key}")
        for key, child in children
    }
    if isinstance(node, list):
        return list(mapped.values())
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)(mapped.values())
    if isinstance(node, defaultdict):
        return defaultdict(node.default_factory, mapped)
    if isinstance(node, dict) and type(node) is not dict:
        rebuilt = type(node).__new__(type(node))
        rebuilt.update(mapped)
        return rebuilt
    return mapped

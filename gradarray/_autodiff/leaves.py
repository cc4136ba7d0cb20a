"""Turning the caller's tree into traced leaves, and the leaves' totals back into gradients."""

import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .._arrays import COMPLEXES, FLOATS, Array, dtype_name, library_of, work_dtype
from .._arrays.memory import identity
from .._containers.entries import Entry, narrowed, summed
from .._containers.parameters import Parameters
from .._containers.shards import ShardedTable, is_dtensor
from .._containers.sparse import SparseRows
from .._containers.tree import Tree, map_leaves, named_leaves, settle
from .._errors import InvalidArgumentError, NotDifferentiableError
from .._program.active import active, is_python_float
from . import ops
from .backward import Total
from .batching.core import BatchedBase, wrap
from .graph import Flow, Memory, Node
from .primitive import kind_of, refuse_matrix, value_at
from .traced import Traced, is_complex, is_float, plain
from .unchanged import COPIED_BYTES, Fingerprint, is_small, private_copy

_NOT_PARAMETERS = Traced, BatchedBase, ShardedTable, float, int


class Argument:
    """A tree whose leaves are arrays, traced arrays or Python numbers."""

    def __init__(self, tree: Parameters | Tree) -> None:
        if isinstance(tree, Parameters):
            self.tree, self.sources, self._params = tree.tree, tree._arrays, tree
        else:
            self.tree = settle(tree)
            self.sources = named_leaves(self.tree)
            try:
                self._params = Parameters._of_leaves(_stand_ins(self.sources))
            except InvalidArgumentError:
                # Looking for complex arrays only now keeps the usual call quick.
                if not any(map(is_complex, self.sources.values())):
                    raise
                self._params = Parameters._of_leaves(_each_stand_in(self.sources))
        self.first_name = self._params._first_name

    def has_floats(self) -> bool:
        params = self._params
        return bool(params._trainable) or any(
            dtype_name(a) in FLOATS for a in params._local().values()
        )

    def trainable(self) -> list[str]:
        return list(self._params._trainable)

    def is_bare(self, name: str) -> bool:
        """Whether this leaf is a whole argument."""
        return self.sources[name] is self.tree

    def trace(self, level: float, lock_free: bool = True) -> tuple[Tree, dict[str, Node]]:
        """The tree for the function to see, and the nodes of its trainable leaves by first name.

        With `lock_free`, other processes may train the large leaves before the backward pass.
        """
        names = self._params._trainable
        traced = {name: _trace(level, name, self.sources[name], lock_free) for name in names}

        def replace(name: str, source: Any) -> Any:
            leaf = traced.get(self.first_name[name])
            if isinstance(source, ShardedTable):
                return source._with_token(source._token if leaf is None else leaf, name)
            if leaf is not None:
                return leaf
            return source if type(source) in (int, bool) else library_of(source).detach(source)

        return map_leaves(replace, self.tree), {name: leaf._node for name, leaf in traced.items()}


class Arguments:
    """Several arguments as one tuple. An array that is in two of them is not tied."""

    def __init__(self, trees: Iterable[Parameters | Tree]) -> None:
        self._each = list(map(Argument, trees))
        self.tree = tuple(argument.tree for argument in self._each)

    def has_floats(self) -> bool:
        return all(argument.has_floats() for argument in self._each)

    def trainable(self) -> list[str]:
        return [
            _within(position, argument, name)
            for position, argument in enumerate(self._each)
            for name in argument.trainable()
        ]

    def is_bare(self, name: str) -> bool:
        return "." not in name

    def trace(self, level: float, lock_free: bool = True) -> tuple[Tree, dict[str, Node]]:
        trees, nodes = [], {}
        for position, argument in enumerate(self._each):
            tree, own = argument.trace(level, lock_free)
            trees.append(tree)
            for name, node in own.items():
                nodes[_within(position, argument, name)] = node
        return tuple(trees), nodes


def _within(position: int, argument: Argument, name: str) -> str:
    return f"{position}" if argument.is_bare(name) else f"{position}.{name}"


def refuse_table(user: str, name: str, leaf: Any) -> None:
    if isinstance(leaf, ShardedTable):
        raise NotDifferentiableError(
            f"{user} cannot differentiate in {name!r}, which is a ShardedTable; look up the rows "
            "first, and differentiate in those"
        )


def _stand_ins(leaves: dict[str, Any]) -> dict[str, Any]:
    kinds = set(map(type, leaves.values()))
    if kinds == {np.ndarray} or not any(issubclass(k, _NOT_PARAMETERS) for k in kinds):
        return leaves
    return _each_stand_in(leaves)


def _each_stand_in(leaves: dict[str, Any]) -> dict[str, Any]:
    made: dict[Hashable, Array] = {}
    return {name: _stand_in(leaf, made) for name, leaf in leaves.items()}


def _stand_in(leaf: Any, made: dict[Hashable, Array]) -> Any:
    """What `Parameters` can judge. Traced arrays are tied only if they are one object."""
    if isinstance(leaf, ShardedTable):
        return np.int64(0) if leaf._is_frozen() else made.setdefault(id(leaf._local), np.zeros(1))
    if isinstance(leaf, BatchedBase) and not (leaf._batches and is_float(leaf)):
        return np.int64(0) if leaf._batches else _stand_in(leaf._value, made)
    if isinstance(leaf, Traced | BatchedBase):
        value = plain(leaf)
        library = library_of(value)
        tieable = library.mutable and not library.is_scalar(value)
        return made.setdefault(id(leaf), np.zeros(1)) if tieable else np.float64(0)
    if type(leaf) in (float, complex):
        return np.float64(0)
    if is_complex(leaf) and dtype_name(leaf) in COMPLEXES and not library_of(leaf).is_sparse(leaf):
        library = library_of(leaf)
        if library.is_marked_frozen(leaf):
            return np.int64(0)
        tieable = library.mutable and not library.is_scalar(leaf)
        return made.setdefault(identity(leaf), np.zeros(1)) if tieable else np.float64(0)
    return np.int64(0) if type(leaf) in (int, bool) else leaf


def _trace(level: float, name: str, source: Any, lock_free: bool) -> Traced:
    value: Array
    weak, fingerprint = False, None
    if isinstance(source, ShardedTable):
        source = source._token
    if isinstance(source, BatchedBase) and not source._batches:
        source = source._value
    if (recorder := active.get()) is not None and not isinstance(source, Traced | BatchedBase):
        # Its gradient may depend on the recording's inputs.
        source = recorder.own(source)
    if type(source) is np.ndarray and source.nbytes <= COPIED_BYTES and source.flags.forc:
        value = source.copy("A")
    elif type(source) is Traced:
        value, weak = value_at(level, source), source._node.kind.weak
    elif type(source) is float:
        value, weak = np.float64(source), True
    elif type(source) is complex:
        value, weak = np.complex128(source), True
    elif is_python_float(source):
        value, weak = library_of(source).astype(source, "float64")[()], True
    else:
        refuse_matrix(source)
        if is_dtensor(source):
            raise NotDifferentiableError(
                f"{name!r} is a DTensor, which gradarray cannot differentiate; call backward(), "
                "and take the gradients with Gradients.from_torch"
            )
        value, fingerprint = _protected_leaf(name, source, lock_free)
    node = Node(level, kind_of(value, weak), value.shape, (), Memory.BORROWED, Flow.LINEAR)
    if fingerprint is not None:
        node.fingerprints = [fingerprint]
    return Traced(value, node)


def _protected_leaf(name: str, source: Array, lock_free: bool) -> tuple[Array, Fingerprint | None]:
    """A step may change the parameters while the recording still needs them."""
    library = library_of(source)
    if isinstance(source, BatchedBase):
        value, fingerprint = _protected_leaf(name, source._value, lock_free)
        return wrap(value, source._batches, source._is_view), fingerprint
    if library.is_scalar(source) or not library.mutable:
        return source, None
    value = library.detach(source)
    if library.unchanging(value):
        return value, None
    if library.records or is_small(value, library):
        return private_copy(value, library), None
    return value, Fingerprint(value, f"the parameter {name!r}", shared=lock_free)


def gradient_of(nodes: list[Node], totals: Mapping[Node, Total]) -> Entry | None:
    """The gradient of a parameter that was traced as these nodes, in its own dtype."""
    reached = list(filter(None, map(totals.get, nodes)))
    if not reached:
        return None
    kind = nodes[0].kind
    if len(reached) == 1 and not kind.half:
        return reached[0].result(kind.name)
    parts = [total.result(work_dtype(kind.name)) for total in reached]
    if not any(isinstance(part, Traced | BatchedBase) for part in parts):
        whole = parts[0] if len(parts) == 1 else summed(parts)
        return narrowed(whole, kind.name)
    with np.errstate(all="ignore"):
        return ops.astype(functools.reduce(ops.add, map(densely, parts)), kind.dtype)


def densely(gradient: Entry) -> Array:
    return gradient.to_dense() if isinstance(gradient, SparseRows) else gradient

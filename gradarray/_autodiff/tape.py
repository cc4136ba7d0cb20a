"""The explicit form of differentiation: watch parameters, compute, and go backward."""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._arrays import Array, library_of
from .._arrays.memory import identity
from .._containers.entries import Entry, check_fits
from .._containers.gradients import Gradients
from .._containers.parameters import Parameters
from .._containers.shards import ShardedTable
from .._containers.tree import Tree
from .._errors import InvalidArgumentError, TapeConsumedError
from .backward import released_error, run_backward, unit_seed
from .graph import Node
from .leaves import Argument, gradient_of
from .recording import enclosing_level, follows_no_grad
from .traced import Traced, is_complex, plain
from .transforms import check_scalar
from .writes import gradient_source

# Tapes side by side share a level, so that their values mix. This lifts one above another.
_LEVEL_STEP = 2.0**-10

# Held for bookkeeping only, never while an operation runs.
_lock = threading.Lock()


@dataclass
class _Watched:
    """One parameter, which each call to `watch` traced as a node of its own."""

    name: str
    source: Any
    nodes: list[Node]


@dataclass
class _Contents:
    level: float | None = None
    keys: dict[str, Hashable] = field(default_factory=dict)
    watched: dict[Hashable, _Watched] = field(default_factory=dict)
    # A node, and the selection of its elements or None.
    retain: dict[str, tuple[Node, Any]] = field(default_factory=dict)
    retained: dict[str, Entry] = field(default_factory=dict)
    consumed: bool = False
    merged_into: "_Contents | None" = None

    def absorb(self, other: "_Contents") -> None:
        if None not in (self.level, other.level) and self.level != other.level:
            raise InvalidArgumentError("one tape cannot hold both inner and outer derivatives")
        for name, key in other.keys.items():
            if self.keys.get(name, key) != key:
                raise InvalidArgumentError(f"two different arrays are watched as {name!r}")
        for name, source in other.retain.items():
            known = self.retain.get(name, source)
            if known[0] is not source[0] or repr(known[1]) != repr(source[1]):
                raise InvalidArgumentError(f"two different values are retained as {name!r}")
        self.level = other.level if self.level is None else self.level
        self.keys.update(other.keys)
        self.retain.update(other.retain)
        for key, watched in other.watched.items():
            if self.watched.setdefault(key, watched) is not watched:
                self.watched[key].nodes += watched.nodes


class Tape:
    """A recording for one backward pass. Several threads may record on one tape.

    Example:
        >>> tape = ga.Tape()
        >>> p = tape.watch({"w": np.array([1.0, 2.0])})
        >>> hidden = tape.retain(3 * p["w"], "hidden")
        >>> tape.backward(np.sum(hidden**2))["w"], tape.retained["hidden"]
        (array([18., 36.]), array([ 6., 12.]))
    """

    def __init__(self) -> None:
        self._first_contents = _Contents()

    @property
    def _contents(self) -> _Contents:
        contents = self._first_contents
        while contents.merged_into is not None:
            contents = contents.merged_into
        return contents

    def _open_contents(self) -> _Contents:
        if self._contents.consumed:
            raise TapeConsumedError("this tape's backward pass has run; record on a new Tape")
        return self._contents

    @property
    def retained(self) -> Mapping[str, Entry]:
        """After `backward`, the gradients of the retained values that the loss depends on."""
        return self._contents.retained

    def watch(self, params: Parameters | Tree) -> Tree:
        """The same tree with traced leaves, named as `Parameters` names them."""
        argument = Argument(params)
        if named := [name for name, x in argument.sources.items() if is_complex(x)]:
            raise InvalidArgumentError(
                f"{named[0]!r} is complex, and Gradients are real; watch its real and imaginary "
                "parts, or use ga.grad"
            )
        outer = [x._node.level for x in argument.sources.values() if type(x) is Traced]
        with _lock:
            contents = self._open_contents()
            level = max([enclosing_level.get(), *outer]) + _LEVEL_STEP
            level = max(level, contents.level or 0)
            tree, nodes = argument.trace(level)
            keys = {name: _key(name, argument.sources[name]) for name in nodes}
            contents.absorb(
                _Contents(
                    level,
                    {n: keys[first] for n, first in argument.first_name.items() if first in keys},
                    {keys[n]: _Watched(n, argument.sources[n], [nodes[n]]) for n in nodes},
                )
            )
        return tree

    def retain(self, value: Array, name: str) -> Array:
        """Keep this intermediate's gradient, in `retained[name]`. Returns `value`."""
        if type(value) is not Traced:
            raise InvalidArgumentError(
                f"only a traced array can be retained, got {type(value).__name__} for {name!r}"
            )
        source = gradient_source(value)
        with _lock:
            self._open_contents().absorb(_Contents(retain={name: source}))
        return value

    def merge(self, other: "Tape") -> None:
        """Take over the other tape's leaves and operations. The two are one tape from then on."""
        if not isinstance(other, Tape):
            raise InvalidArgumentError(f"expected a Tape, got {type(other).__name__}")
        with _lock:
            ours, theirs = self._open_contents(), other._open_contents()
            if ours is not theirs:
                ours.absorb(theirs)
                theirs.merged_into, theirs.watched, theirs.retain = ours, {}, {}

    def backward(self, loss: Array, into: Gradients | None = None) -> Gradients:
        """The gradients of a scalar, added to `into` if that is given. Releases the recording.

        Raises:
            TapeConsumedError: The backward pass has run before.
            InvalidArgumentError: The loss depends on a tape that has not been merged.
        """
        with _lock:
            contents = self._open_contents()
            check_scalar("the loss", loss)
            _check_target(into, contents)
            seeds = [unit_seed(loss)] if type(loss) is Traced else []
            _check_reach([node for node, _ in seeds], contents)
            contents.consumed = True
            watched, contents.watched = contents.watched, {}
            retain, contents.retain = contents.retain, {}
        no_grad = follows_no_grad([node for node, _ in seeds])
        totals, kept = run_backward(seeds, release=True, no_grad=no_grad, retain=retain)
        contents.retained.update({name: kept[name] for name in retain if name in kept})
        entries = {}
        for parameter in watched.values():
            if (gradient := gradient_of(parameter.nodes, totals)) is not None:
                entries[parameter.name] = gradient
            for node in parameter.nodes:
                node.release()
        gradients = Gradients._owning(entries)
        if into is None:
            return gradients
        into.accumulate(gradients)
        return into


def _key(name: str, source: Any) -> Hashable:
    """Equal for one parameter. Only mutable arrays are tied across names."""
    if isinstance(source, ShardedTable):
        return id(source._local)
    if type(source) is Traced:
        return name, source._node
    if type(source) is float or library_of(source).is_scalar(source):
        return name, repr(source)
    return identity(source) if library_of(source).mutable else (name, id(source))


def _check_target(into: Gradients | None, contents: _Contents) -> None:
    if into is None:
        return
    if not isinstance(into, Gradients):
        raise InvalidArgumentError(f"into must be a Gradients, got {type(into).__name__}")
    for parameter in contents.watched.values():
        if parameter.name in into and not parameter.nodes[0].kind.weak:
            source = parameter.source
            like = source._no_rows() if isinstance(source, ShardedTable) else plain(source)
            check_fits(parameter.name, into[parameter.name], like)


def _check_reach(stack: list[Node], contents: _Contents) -> None:
    """Refuse, before anything is released, a loss whose gradient would go astray."""
    seen = {node for parameter in contents.watched.values() for node in parameter.nodes}
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            if node.edges is None:
                raise released_error()
            if not node.edges:
                raise InvalidArgumentError(
                    "the loss depends on arrays that another tape watches; merge that tape "
                    "first, or pass them through ga.stop_gradient"
                )
            stack += [parent for parent, _ in node.edges]

"""One call of a function on traced leaves, and the levels that keep nested calls apart."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._arrays import Array
from .._containers.parameters import Parameters
from .._containers.shards import ShardedTable
from .._containers.tree import Tree, map_leaves
from .._errors import InvalidArgumentError, NotDifferentiableError
from .._program.active import example_of
from . import ops
from .backward import run_backward
from .batching.core import is_batched
from .graph import Node
from .leaves import Argument, Arguments, gradient_of
from .primitive import kept_too_long
from .traced import Traced, map_traced, nodes_of, snapshot

# A call that starts inside another gets a higher level, in whichever thread it runs.
_levels = itertools.count(1)
# The levels of the functions that have not returned yet. Those of tapes are not whole numbers.
_running: list[float] = []
enclosing_level: ContextVar[float] = ContextVar("enclosing_level", default=0)


def new_level() -> int:
    return next(_levels)


class Recording:
    """One call of a function on traced leaves."""

    def __init__(self, x: Parameters | Tree | Arguments) -> None:
        self._argument = x if type(x) is Arguments else Argument(x)
        if not self._argument.has_floats():
            raise InvalidArgumentError(
                "the argument to differentiate has no floating-point leaf; "
                "write 2.0 for 2, or convert integer arrays"
            )
        self._level = new_level()

    def call(self, f: Callable[..., Any], args: Any, kwargs: Any, lock_free: bool) -> Any:
        traced, self._nodes = self._argument.trace(self._level, lock_free)
        token = enclosing_level.set(self._level)
        _running.append(self._level)
        try:
            return f(traced, *args, **kwargs)
        except ValueError as error:
            # NumPy hides the refusal of `plain[0] = traced` behind an error about sequences.
            if isinstance(error.__cause__, NotDifferentiableError) and "a sequence" in str(error):
                raise NotDifferentiableError(str(error.__cause__)) from error
            raise
        finally:
            _running.remove(self._level)
            enclosing_level.reset(token)

    def own(self, value: Any) -> Traced | None:
        """The value as this recording traced it, if it did."""
        while type(value) is Traced and value._node.level > self._level:
            value = value._value
        return value if type(value) is Traced and value._node.level == self._level else None

    def settle_grad_mode(self, results: list[Traced]) -> None:
        """Decide whether what was computed with torch's grad mode off counts as a constant."""
        leaves = self._nodes.values()
        was_on = all(leaf.no_grad_edges is None for leaf in leaves)
        self._no_grad = follows_no_grad([y._node for y in results])
        if was_on and results and not self._no_grad:
            # This recording ignores the function's own no_grad, so its outer ones must too.
            start = max(leaf.order for leaf in leaves)
            for y in results:
                _switch_grad_on(y._value, start)

    def outside(self, value: Any) -> Any:
        """The value for the caller, traced only by the recordings around this one."""

        def strip(value: Any) -> Any:
            while type(value) is Traced and value._node.level >= self._level:
                value = value._value
            if type(value) is Traced and _has_ended(value._node):
                raise kept_too_long()
            return snapshot(value)

        return map_traced(strip, value)

    def gradients(self, seeds: list[tuple[Node, Array]], *, release: bool) -> Tree:
        totals, _ = run_backward(seeds, release=release, no_grad=self._no_grad)
        tree = self._argument.tree

        def gradient(name: str, source: Any) -> Any:
            node = self._nodes.get(name)
            found = None if node is None else gradient_of([node], totals)
            if node is not None and release:
                node.release()
            if found is None and self._argument.is_bare(name):
                is_table = isinstance(source, ShardedTable)
                found = source._no_rows() if is_table else ops.zeros_like(source)
            if found is None or type(found) is Traced or is_batched(found):
                return found
            return found.item() if type(example_of(source)) in (float, complex) else found

        return map_leaves(gradient, tree)


@contextlib.contextmanager
def resumed(level: float) -> Iterator[None]:
    """For running a function at this level, as for recording more after it has returned."""
    token = enclosing_level.set(level)
    _running.append(level)
    try:
        yield
    finally:
        _running.remove(level)
        enclosing_level.reset(token)


def follows_no_grad(results: list[Node]) -> bool:
    """A result that was itself computed with grad mode off still gets its whole gradient."""
    return any(node.no_grad_edges is None for node in results)


def _switch_grad_on(value: Any, since: int) -> None:
    """Forget the grad mode of the nodes that led to a value. Newer nodes have a lower order."""
    stack, seen = nodes_of(value), set()
    while stack:
        node = stack.pop()
        if node.order < since and node not in seen:
            seen.add(node)
            node.no_grad_edges = None
            stack += [parent for parent, _ in node.edges or ()]


def _has_ended(node: Node) -> bool:
    return node.edges is None or (node.level.is_integer() and node.level not in _running)

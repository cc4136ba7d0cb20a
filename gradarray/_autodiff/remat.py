"""Computing a function's intermediates again in the backward pass, instead of keeping them.

The function is recorded as usual. Its part of the graph is then replaced by a few nodes that lead
from its results to its *inputs*: the older nodes that it read, as arguments or in any other way.
The backward pass calls the function again, and goes through the new part as far as those inputs.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import CellType, FunctionType
from typing import Any, TypeVar

from .._arrays import NUMPY
from .._errors import InvalidArgumentError
from .._ext.tape import Deferred, propagate
from .._program.active import active
from .backward import Total
from .graph import Flow, Memory, Node, weak_kind
from .reach import Relay, follow, pass_reach
from .recording import resumed
from .repeats import Repeats
from .rules.helpers import identity
from .summaries import Summarised, Summary
from .traced import Traced, map_traced, snapshot
from .transforms import check_callable
from .unchanged import Fingerprint, Kept, check_unchanged, weakly_watched
from .writes import Storage, is_written

Function = TypeVar("Function", bound=Callable[..., Any])


def remat(f: Function) -> Function:
    """`f`, with its intermediates computed again in the backward pass instead of kept.

    `f` may use traced arrays from an enclosing scope. It must not write to its traced arguments,
    and must compute the same when it is called again: draw random numbers outside, and pass them.

    Raises:
        InvalidArgumentError: In the backward pass, if the second call differs from the first.

    Example:
        >>> block = ga.remat(lambda x: np.sin(np.sin(x)))
        >>> ga.grad(lambda x: block(block(x)))(0.0)
        1.0
    """
    check_callable(f)

    @functools.wraps(f, updated=())
    def rematerialised(*args: Any, **kwargs: Any) -> Any:
        # A written array is read from a buffer that moves on, so both calls get its present value.
        arguments = map_traced(lambda x: snapshot(x) if is_written(x) else x, (args, kwargs))
        before = [(x, x._node) for x in _traced_in(arguments)]
        segment = _Segment(f, arguments)
        start = _next_order()
        with segment.lookups.run():
            output = f(*arguments[0], **arguments[1])
        if any(x._node is not node for x, node in before):
            raise InvalidArgumentError(
                f"{segment.name} writes to a traced argument, which remat does not allow; "
                "write x = x + y for x += y, or work on a copy"
            )
        return segment.replacing(output, start)

    return rematerialised  # type: ignore[return-value]


class _Segment(Summarised):
    """One call of the function, and what is needed to repeat it."""

    def __init__(self, f: Callable[..., Any], arguments: Any) -> None:
        self.name = getattr(f, "__name__", type(f).__name__)
        self._fingerprints: list[Fingerprint] = []
        self._f, self.lookups = _with_present_closure(f), Repeats()
        self._arguments = Kept(map_traced(snapshot, arguments), self._fingerprints)
        torch = sys.modules.get("torch")
        self._grad_mode = None if torch is None else torch.is_grad_enabled()

    def replacing(self, output: Any, start: int) -> Any:
        """The output, with nodes that do not lead to the intermediates."""
        results = _new_results(output, start)
        if not _can_repeat(results):
            return output
        inner, self._inputs = _walk(results, start)
        self.summary = Summary(results, inner, self._inputs)
        level, kind, borrowed = results[0]._node.level, results[0]._node.kind, Memory.BORROWED
        self._level = level
        # The results' gradients gather at the hub, and the inputs' fan out from the spokes.
        edges = [(x, Relay(functools.partial(_part, i))) for i, x in enumerate(self._inputs)]
        spokes = Node(level, kind, (), edges, borrowed, Flow.SELECTION)
        hub = Node(level, kind, (), [(spokes, self._pull)], borrowed, Flow.MIXED)
        hub.fingerprints, spokes.no_grad_edges = self._fingerprints, None
        hub.no_grad_edges = None
        if any(node.no_grad_edges is not None for node in inner):
            hub.no_grad_edges = [(spokes, functools.partial(self._pull, no_grad=True))]
        replaced = {}
        for position, y in enumerate(results):
            old, edges = y._node, [(hub, Relay(functools.partial(_seed, position)))]
            node = Node(level, old.kind, old.shape, edges, borrowed, Flow.SELECTION)
            node.no_grad_edges = None if old.no_grad_edges is None else edges
            replaced[id(y)] = Traced(y._value, node)
        return map_traced(lambda y: replaced.get(id(y), y), output)

    def _pull(self, seeds: dict[int, Any], no_grad: bool = False) -> Deferred:
        # These are made first, since the backward pass takes a node to be newer than its parents.
        ends = {x: _end_like(x) for x in self._inputs}
        results, inner = self._repeated()
        for node in inner:
            node.edges = [(ends.get(p, p), pull) for p, pull in node.edges or ()]
            if node.no_grad_edges:
                node.no_grad_edges = [(ends.get(p, p), pull) for p, pull in node.no_grad_edges]
        pending: dict[int, Total] = {}
        for position, (g, source) in seeds.items():
            node = results[position]._node
            total = pending.setdefault(node.order, Total(node))
            total.add(g, False)
            pass_reach(source, total)
        following = any(source is not None for _, source in seeds.values())
        held = weakly_watched()
        del results, inner
        totals, fingerprints, _ = propagate(
            pending, True, no_grad, (), identity, follow if following else None
        )
        check_unchanged(fingerprints)
        del held
        return _Parts({i: totals[end] for i, end in enumerate(ends.values()) if end in totals})

    def _repeated(self) -> tuple[list[Traced], list[Node]]:
        args, kwargs = map_traced(snapshot, self._arguments.as_it_was())
        f, start = _with_present_closure(self._f), _next_order()
        if (recorder := active.get()) is not None:
            # jit would otherwise use the first call's values again, and so keep them.
            recorder.builder.forget_results()
        with resumed(self._level), _in_grad_mode(self._grad_mode), self.lookups.run():
            results = _new_results(f(*args, **kwargs), start)
        inner, inputs = _walk(results, start)
        if inputs != self._inputs or Summary(results, inner, inputs).differs_from(self.summary):
            raise InvalidArgumentError(
                f"remat called {self.name} again for the backward pass, and it computed something "
                "else: it draws random numbers, or something that it reads has changed. Pass "
                "those values as arguments, and do not change them"
            )
        return results, inner


class _Parts(Deferred):
    """Values by position, which collect at a node that stands for several arrays."""

    __slots__ = ("_parts",)

    def __init__(self, parts: dict[int, Any]) -> None:
        self._parts = parts

    def add_to(self, total: Total, owned: bool) -> None:
        total.value = (total.value or {}) | self._parts


class _Finished(Deferred):
    """The total of an input in the repeated call, with its rows and its reach."""

    __slots__ = ("_source",)

    def __init__(self, source: Total) -> None:
        self._source = source

    def add_to(self, total: Total, owned: bool) -> None:
        source = self._source
        if source.value is not None:
            total.add(source.value, source.owned)
        for rows in source.rows or ():
            total.add_rows(rows, False)
        pass_reach(source, total)


def _seed(position: int, g: Any, total: Total | None) -> Deferred:
    return _Parts({position: (g, total)})


def _part(position: int, totals: dict[int, Total], _: Total | None) -> Deferred | None:
    return _Finished(totals[position]) if position in totals else None


def _end_like(node: Node) -> Node:
    """A leaf that stands for the node, and needs its reach if the node does."""
    end = Node(node.level, node.kind, node.shape, [(node, identity)], Memory.BORROWED, Flow.LINEAR)
    end.edges, end.no_grad_edges = (), None
    return end


def _next_order() -> int:
    """Nodes made from now on have a lower order than this."""
    order: int = Node(
        0, weak_kind(NUMPY, False, "float64"), (), (), Memory.BORROWED, Flow.LINEAR
    ).order
    return order


def _traced_in(value: Any) -> list[Traced]:
    found: dict[int, Traced] = {}
    map_traced(lambda x: found.setdefault(id(x), x), value)
    return list(found.values())


def _new_results(output: Any, start: int) -> list[Traced]:
    """Those that the call made, without views of an older array or of one another."""
    made = [y for y in _traced_in(output) if y._node.order < start and y._node.edges]
    storages = [y._storage for y in made]

    def is_own(storage: Storage) -> bool:
        sharing = storage, *(storage.linked or ())
        return storages.count(storage) == 1 and all(s.original._node.order < start for s in sharing)

    return [y for y in made if y._storage is None or is_own(y._storage)]


def _can_repeat(results: list[Traced]) -> bool:
    """Otherwise the intermediates are kept. An outer recording would keep those of both calls."""
    one_level = len({y._node.level for y in results}) == 1
    return one_level and not any(y._node.kind.nested for y in results)


def _walk(results: list[Traced], start: int) -> tuple[list[Node], list[Node]]:
    """The nodes since `start` that lead to the results, and the others that those read."""
    inner: dict[Node, None] = {}
    inputs: dict[Node, None] = {}
    stack = [y._node for y in results]
    while stack:
        node = stack.pop()
        # A node without edges is a leaf, unless it only wraps a constant.
        if node.order > start or (not node.edges and node.flow == Flow.LINEAR):
            inputs[node] = None
        elif node not in inner:
            inner[node] = None
            stack += [parent for parent, _ in node.edges or ()]
    return list(inner), list(inputs)


def _with_present_closure(f: Callable[..., Any]) -> Callable[..., Any]:
    """A copy that keeps the present values of its free variables, which a loop may rebind."""
    if type(f) is not FunctionType or f.__closure__ is None:
        return f
    cells = tuple(map(_copied_cell, f.__closure__))
    copy = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, cells)
    copy.__kwdefaults__ = f.__kwdefaults__
    return copy


def _copied_cell(cell: CellType) -> CellType:
    try:
        return CellType(snapshot(cell.cell_contents))
    except ValueError:
        # The variable is not bound yet.
        return cell


def _in_grad_mode(enabled: bool | None) -> Any:
    return nullcontext() if enabled is None else sys.modules["torch"].set_grad_enabled(enabled)

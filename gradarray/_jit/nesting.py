"""A jitted function that is called inside a differentiated one, or inside another recording."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import Array
from .._autodiff import ops
from .._autodiff.backward import Total
from .._autodiff.graph import Flow, Memory, Node
from .._autodiff.leaves import Arguments, densely
from .._autodiff.primitive import Primitive, kind_of, value_at
from .._autodiff.reach import Relay, pass_reach
from .._autodiff.remat import _in_grad_mode, _Parts, _seed
from .._autodiff.traced import Traced, is_float, plain
from .._autodiff.transforms import vjp
from .._autodiff.unchanged import Fingerprint
from .._autodiff.unchanged import protected as protected_for_tape
from .._containers.sparse import SparseRows
from .._errors import InvalidArgumentError
from .._ext.arguments import filled
from .._ext.tape import Deferred
from .._program.active import StandInBase, active, example_of, is_python_float
from .._program.builder import executor
from .._program.python_calls import record_callback
from .recordings import Recording
from .trees import taken_apart

if TYPE_CHECKING:
    from .function import Jitted


def nested_call(jitted: "Jitted", arguments: Any) -> tuple[Any, Recording | None]:
    """`Jitted._attempt`, for arguments that are not all plain arrays in CPU memory."""
    template, leaves, _ = taken_apart(arguments)
    if Traced in map(type, leaves):
        return _on_tape(jitted, template, leaves)
    if any(isinstance(leaf, StandInBase) for leaf in leaves):
        return _in_recording(jitted, template, leaves)
    return None, None


def _in_recording(jitted: "Jitted", template: Any, leaves: list[Any]) -> tuple[Any, Any]:
    """One operation of the outer program runs the inner one."""
    arguments, recorder = filled(template, list(map(example_of, leaves))), active.get()
    if recorder is None:
        return jitted._attempt(arguments)
    with recorder.paused():
        result, recording = jitted._attempt(arguments)
    if recording is None:
        return result, None
    result_template, results, _ = taken_apart(result)
    slots = executor.FIRST_ARRAY + len(leaves) + len(results)
    if not recording.compiled.executable.callbacks and slots <= executor.MOST_CALL_SLOTS:
        return filled(
            result_template, recorder.call(recording.compiled, leaves, results)
        ), recording
    if recording.unsized:
        # Its operations have to join the outer program, for that to leave lengths open too.
        return None, None

    def call(*values: Any) -> list[Any]:
        found, holds = jitted._attempt(filled(template, list(values)))
        # Another recording might give other constants among its results.
        return taken_apart(found)[1] if holds is recording else []

    name = f"{jitted._family.source.name}, which has callbacks"
    operands = tuple(map(recorder.own, leaves))
    return filled(
        result_template, record_callback(recorder, name, call, (operands, {}), results)
    ), recording


def _on_tape(jitted: "Jitted", template: Any, leaves: list[Any]) -> tuple[Any, Any]:
    """The tape keeps only the arguments. The backward pass is a recording that starts from them."""
    level = max(leaf._node.level for leaf in leaves if type(leaf) is Traced)
    nodes = {
        k: x._node for k, x in enumerate(leaves) if type(x) is Traced and x._node.level == level
    }
    fingerprints: list[Fingerprint] = []
    values = [
        _as_given(value_at(level, x), x)
        if type(x) is Traced
        else protected_for_tape(x, fingerprints)
        for x in leaves
    ]
    arguments = filled(template, values)
    result, recording = jitted._attempt(arguments)
    if recording is None:
        return result, None
    template, results, _ = taken_apart(result)
    grad_enabled = next(filter(None, (node.kind.grad_enabled for node in nodes.values())), None)
    grad_mode = None if grad_enabled is None else grad_enabled()

    def pull(seeds: dict[int, tuple[Array, Total | None]]) -> Deferred:
        if (change := recording.watch.changed()) is not None:
            raise InvalidArgumentError(
                f"{change} after {jitted._family.source.name} was called, and the backward pass "
                "needs its old value; pass it as an argument"
            )
        cotangents = {k: ops.conjugate(g) for k, (g, _) in sorted(seeds.items())}
        reached = None
        if any(total is not None for _, total in seeds.values()):
            reached = {k: _reached(total) for k, (_, total) in sorted(seeds.items())}
        # A gradient that is itself differentiated is dense.
        dense = Traced in map(type, (*values, *cotangents.values()))
        with _in_grad_mode(grad_mode):
            found = jitted._derived(_pullback)(arguments, tuple(nodes), cotangents, reached, dense)
        return _Parts(dict(zip(nodes, found, strict=True)))

    # The results' gradients gather at the hub, and the arguments' fan out from the spokes.
    kind, borrowed = next(iter(nodes.values())).kind, Memory.BORROWED
    edges = [(node, Relay(functools.partial(_part, k))) for k, node in nodes.items()]
    spokes = Node(level, kind, (), edges, borrowed, Flow.SELECTION)
    hub = Node(level, kind, (), [(spokes, pull)], borrowed, Flow.MIXED)
    hub.fingerprints = fingerprints

    def traced(position: int, y: Any) -> Any:
        weak = is_python_float(y)
        if not (weak or is_float(y)):
            return y
        y = ops.positive(y) if weak else y
        edge = hub, Relay(functools.partial(_seed, position))
        return Traced(y, Node(level, kind_of(y, weak), y.shape, [edge], borrowed, Flow.SELECTION))

    return filled(template, [traced(*pair) for pair in enumerate(results)]), recording


def _as_given(value: Any, traced: Traced) -> Any:
    """The tape holds a Python float as a NumPy scalar, which would promote other dtypes."""
    return value.item() if traced._node.kind.weak and type(value) is not Traced else value


def _reached(total: Total | None) -> Array | None:
    if total is None or total.whole or total.reach is None:
        return None
    total.reach.densify()
    return plain(total.reach.value) != 0


# The gradient that comes back through this is NaN where its operand reaches the result, and 0
# elsewhere.
_probe = Primitive(
    lambda x: x,
    lambda *_: lambda g: g + math.nan,
    flow=Flow.ELEMENTWISE,
    moves=True,
    on_complex=True,
)


def _pullback(function: Callable[..., Any]) -> Callable[..., Any]:
    def pull_back(
        arguments: Any, positions: tuple[int, ...], cotangents: Any, reached: Any, dense: bool
    ) -> Any:
        """For each position, the gradient and where it reaches. Without `reached`, everywhere."""
        template, leaves, _ = taken_apart(arguments)

        def gradients(prepare: Callable[[Any], Any]) -> Any:
            def results(traced: tuple[Any, ...]) -> dict[int, Any]:
                given = dict(zip(positions, map(prepare, traced), strict=True))
                args, kwargs = filled(template, [given.get(k, x) for k, x in enumerate(leaves)])
                found = taken_apart(function(*args, **kwargs))[1]
                masks = reached or dict.fromkeys(cotangents)
                return {
                    k: found[k] if m is None else ops.masked(found[k], m) for k, m in masks.items()
                }

            return vjp(results, Arguments([leaves[k]] for k in positions))[1](cotangents)

        found = gradients(lambda held: held[0])
        reaches = found if reached is None else gradients(lambda held: _probe(held[0]))
        return [
            (densely(g) if dense else g, None if reached is None else r)
            for (g,), (r,) in zip(found, reaches, strict=True)
        ]

    return pull_back


class _Gradient(Deferred):
    __slots__ = ("_gradient", "_reach")

    def __init__(self, gradient: Any, reach: Any) -> None:
        self._gradient, self._reach = gradient, reach

    def add_to(self, total: Total, owned: bool) -> None:
        gradient, source = self._gradient, None
        if isinstance(gradient, SparseRows):
            total.add_rows(gradient._unrounded(), True)
        else:
            gradient = ops.positive(gradient) if is_python_float(gradient) else gradient
            # The backward pass carries the conjugate of a complex gradient.
            total.add(total.fitted(ops.conjugate(gradient)), type(gradient) is np.ndarray)
        if self._reach is not None:
            source = Total(total.node)
            source.reach = Total(total.node)
            source.reach.add(total.fitted(ops.positive(plain(self._reach))), False)
        pass_reach(source, total)


def _part(position: int, found: dict[int, Any], _: Total | None) -> Deferred | None:
    return None if found[position][0] is None else _Gradient(*found[position])

"""One recording of a function: making it, and making sure of it.

The function runs three times. Two recordings that differ show that it is impure. A plain run that
differs from them shows that it noticed the stand-ins. For a derivative, the two extra runs stop as
soon as the user's function returns, since only the library's own code comes after that.
"""

import functools
import gc
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from .._arrays import library_of
from .._autodiff.batching.core import unwrap
from .._autodiff.repeats import rewind
from .._autodiff.traced import Traced, plain
from .._errors import ImpureFunctionError
from .._ext.arguments import Leaf, filled
from .._program.active import NotRecordable, StandInBase, example_of, unrecorded
from .._program.assembly import assemble
from .._program.libraries import new_recorder
from .._program.operations import Program
from .._program.python_calls import Form
from .._program.recorder import ProgramTooLong, Recorder
from .._program.stand_ins import TensorStandIn
from .._program.storage import geometry_of, is_example
from .comparing import CONSTANTS, are_identical, difference, signature
from .trees import taken_apart, torch_modes, with_leaves
from .watch import Watch

_on_return: ContextVar[tuple[Any, Callable[[Any], None]] | None] = ContextVar("hook", default=None)


class _Enough(BaseException):
    """Ends a run when the user's function has returned."""


class Source:
    """The user's function, wrapped so that a run of any transform of it can see it return."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        hook = _on_return.get()
        if hook is None or hook[0] is not self:
            return self.function(*args, **kwargs)
        _on_return.set(None)
        result = self.function(*args, **kwargs)
        hook[1](result)
        return result

    def observe(self, run: Callable[[], Any], look: Callable[[Any], None], stop: bool) -> Any:
        """Make a run, and `look` at the function's result as arrays; or else at the run's own."""
        seen = False

        def on_return(result: Any) -> None:
            nonlocal seen
            template, leaves, _ = taken_apart(result)
            seen = True
            look(filled(template, [unwrap(plain(x)) for x in leaves]))
            if stop:
                raise _Enough

        rewind(self)
        token = _on_return.set((self, on_return))
        try:
            result = run()
        except _Enough:
            return None
        finally:
            _on_return.reset(token)
        if not seen:
            look(result)
        return result

    def impure(self, cause: str) -> ImpureFunctionError:
        return ImpureFunctionError(
            f"jit cannot compile {self.name}: {cause}. Draw random numbers and keep counters "
            "outside the function, and pass them in as arrays or floats"
        )


class Call(NamedTuple):
    """A transform of the source, and the arguments: a template and its leaves."""

    source: Source
    function: Callable[..., Any]
    template: Any
    examples: list[Any]
    objects: list[Any]

    def watch(self) -> Watch:
        return Watch(self.source.function, self.objects)

    def plain_value(self) -> Any:
        """What the user's function gives without a recording."""
        args, kwargs = filled(self.template, self.examples)
        found: list[Any] = []
        with unrecorded():
            self.source.observe(lambda: self.function(*args, **kwargs), found.append, stop=True)
        return found[0]


class Trace:
    """One run on stand-ins. `signature`, `value` and `dtypes` are from when the source returned."""

    def __init__(self, call: Call, whole: bool) -> None:
        self._recorder: Recorder = new_recorder()
        self._call, self._whole = call, whole
        self._kept: dict[int, tuple[Any, Watch]] = {}
        if whole:
            self._recorder.on_kept = self._keep
        with self._recorder.recording():
            inputs = list(map(self._recorder.add_input, call.examples))
            args, kwargs = filled(call.template, inputs)
            try:
                result = call.source.observe(
                    lambda: call.function(*args, **kwargs), self._look, not whole
                )
            except (ImpureFunctionError, ProgramTooLong):
                raise
            except Exception as error:
                cause = f"recording it raised {type(error).__name__}: {error}"
                raise NotRecordable(cause) from error
            if [*map(id, taken_apart((args, kwargs))[1])] != [*map(id, inputs)]:
                raise NotRecordable("it changes a container among its arguments")
            if whole:
                self._finish(result, inputs)

    def _keep(self, value: Any) -> None:
        if id(value) not in self._kept:
            self._kept[id(value)] = value, Watch(value)

    @property
    def is_outlived(self) -> bool:
        return self._recorder.is_outlived

    def reads_from(self, earlier: "Trace") -> bool:
        """Whether the program needs an array that the earlier run computed and stored."""
        views = (v for operation in self.program.operations for v in operation.operands)
        return any(self._recorder.inherited.get(v.buffer) is earlier._recorder for v in views)

    def _look(self, result: Any) -> None:
        recorder, (template, leaves, _) = self._recorder, taken_apart(result)
        if Traced in map(type, leaves):
            raise NotRecordable("it uses a traced array that is not an argument")
        self.value = filled(template, list(map(example_of, leaves)))
        operations = recorder.builder.operations
        outputs = [recorder.view(x) for x in leaves if _key(x) >= 0]
        self.signature = signature(Program(recorder.inputs, operations, outputs))
        self.dtypes = {view.dtype for operation in operations for view in operation.results}
        self.watch = self._call.watch() if self._whole else None

    def _finish(self, result: Any, inputs: list[Any]) -> None:
        self._recorder.on_kept = lambda _: None
        if any(watch.changed() for _, watch in self._kept.values()):
            raise NotRecordable(
                "it changes a closure or a sparse matrix after giving it to a library"
            )
        template, values, statics = taken_apart(result)
        for value in statics:
            if not isinstance(value, CONSTANTS) and type(value).__module__ != "torch":
                raise NotRecordable(
                    f"it returns a {type(value).__name__}, which jit cannot rebuild"
                )
        outputs: list[Any] = []
        leaves, keys = [], Counter(map(_key, values))
        for value in values:
            example = example_of(value)
            if type(value) is Traced:
                raise NotRecordable("it uses a traced array that is not an argument")
            if getattr(example, "requires_grad", False):
                raise NotRecordable("torch's autograd has to see it, since a result requires grad")
            if _key(value) < 0:
                # The executor's last output holds what its callbacks made.
                is_repeated = keys[_key(value)] > 1
                copy = library_of(example).copy if is_repeated else None
                leaves.append(Leaf(-1, functools.partial(_held, _key(value), copy)))
            else:
                form = Form.of(example, geometry_of(example).dtype)
                leaves.append(Leaf(len(outputs), form.converter()))
                outputs.append(value)
        self.template, self.program = with_leaves(template, leaves), self._recorder.program(outputs)
        self.modes = torch_modes() if TensorStandIn in self._recorder.classes else None
        if self.modes and self.modes[0]:
            raise NotRecordable("torch's forward-mode autograd has to see it")
        calls = (
            operation.detail for operation in self.program.operations if operation.name == "python"
        )
        held = {key for call in calls for key in call.held}
        # The inputs on whose lengths nothing depends.
        self.unsized = frozenset(k for k in held if k >= 0 and inputs[k]._storage.key is not None)


def _key(value: Any) -> int:
    return (value._storage.key or 0) if isinstance(value, StandInBase) else 0


def _held(key: int, copy: Callable[[Any], Any] | None, held: dict[int, Any]) -> Any:
    return held[key] if copy is None else copy(held[key])


class Recording:
    """Compiled code, and a watch on what it assumed. Making one may raise `NotRecordable`."""

    def __init__(self, call: Call, reason: str) -> None:
        # A recording makes many small objects and no cycles, so collecting would only slow it.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            trace, self.watch = _verified(call)
            on_tensors = any(hasattr(x, "data_ptr") for x in call.examples)
            self.compiled = assemble(trace.program, on_tensors)
        finally:
            if was_collecting:
                gc.enable()
        self.run, self.template = self.compiled.executable.run, trace.template
        if trace.modes and not on_tensors:
            # With a tensor among the arguments, these select the recording.
            self.run = functools.partial(_run_in_modes, trace.modes, self.run)
        self.objects, self.signature, self.unsized = call.objects, trace.signature, trace.unsized
        operations = trace.program.operations
        in_python = Counter(o.detail.name for o in operations if o.name == "python")
        guards = sum(operation.name == "guard" for operation in operations)
        listed = ", ".join(
            name if n == 1 else f"{name} ({n} times)" for name, n in in_python.items()
        )
        self.description = (
            f"{summary(call.examples)}\n  made because {reason}\n"
            f"  operations: {len(operations):,}, fused loops: {self.compiled.stages:,}, "
            f"guards: {guards:,}\n  in Python: {listed or 'nothing'}"
        )

    def check(self, call: Call, result: Any) -> None:
        """Raise unless the plain function gives this result."""
        args, kwargs = filled(call.template, call.examples)
        rewind(call.source)
        if not (mismatch := difference(call.function(*args, **kwargs), result)):
            return
        # Rounding can grow in an ill-conditioned function. Then a new recording is the same.
        try:
            again = Trace(call, whole=False)
        except NotRecordable:
            again = None
        is_same = again is not None and again.signature == self.signature
        if not (again and is_same) or difference(call.plain_value(), again.value, again.dtypes):
            raise call.source.impure(f"its plain and its compiled result differ {mismatch}")


def _run_in_modes(modes: tuple[Any, ...], run: Callable[..., Any], *args: Any) -> Any:
    return run(*args) if torch_modes() == modes else None


def _verified(call: Call) -> tuple[Trace, Watch]:
    # Stand-ins go first, since they refuse a write to an argument before it happens.
    first, watch = Trace(call, whole=False), call.watch()
    if watch.incomplete:
        raise NotRecordable(f"it reaches too many objects to watch, such as {watch.incomplete}")
    states = watch.random_states()
    value, trace = call.plain_value(), Trace(call, whole=True)
    for (label, old), (_, new) in zip(states, watch.random_states(), strict=True):
        if old != new:
            raise call.source.impure(f"it draws from {label}")
    assert trace.watch is not None
    if first.signature != trace.signature or trace.watch.changed() or first.is_outlived:
        changed = first.signature != trace.signature and difference(
            first.value, trace.value, trace.dtypes
        )
        # The first run may have filled a cache, or a custom backward pass may have side effects.
        first, trace = trace, Trace(call, whole=True)
        if signature(first.program) != signature(trace.program):
            raise call.source.impure("two runs on the same arguments computed different things")
        if trace.reads_from(first) or (changed and not any(map(_is_shared, call.examples))):
            raise call.source.impure("its result depends on what it stored in an earlier call")
    if mismatch := difference(value, trace.value, trace.dtypes):
        if are_identical(first.value, trace.value):
            raise NotRecordable(f"its plain and its recorded result differ {mismatch}")
        # One program gave two results. Either it calls something random, or other workers are
        # training its arguments, without locks.
        calls = (o.detail for o in trace.program.operations if o.name == "python")
        if any(not found.held for found in calls) and not any(map(_is_shared, call.examples)):
            raise call.source.impure(f"two runs on the same arguments differ {mismatch}")
    return trace, call.watch() if watch.changed() else watch


def _is_shared(x: Any) -> bool:
    return is_example(x) and (library_of(x).is_mapped(x) or getattr(x, "is_shared", bool)())


def summary(examples: list[Any]) -> str:
    def shown(x: Any) -> str:
        if not is_example(x):
            return "float"
        return f"{library_of(x).dtype_name(x.dtype)}[{', '.join(map(str, x.shape))}]"

    more = f", and {len(examples) - 12} more" if len(examples) > 12 else ""
    return f"({', '.join(map(shown, examples[:12]))}{more})"

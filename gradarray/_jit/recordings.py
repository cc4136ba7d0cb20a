"""One recording of a function: making it, making sure of it, and running it."""

import enum
import functools
import math
from collections import Counter
from collections.abc import Callable
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from .._arrays import PRECISIONS, Library, library_of
from .._autodiff.traced import Traced
from .._errors import ImpureFunctionError
from .._ext.arguments import Leaf, filled
from .._program.active import NotRecordable, StandInBase, example_of
from .._program.assembly import assemble
from .._program.libraries import new_recorder
from .._program.operations import Buffer, Program
from .._program.python_calls import Form
from .._program.recorder import ProgramTooLong, checksum
from .._program.storage import geometry_of, is_example
from .trees import taken_apart, template_of

_CONSTANTS = (Number, str, bytes, type(None), type, np.dtype, enum.Enum, range, slice)


class Trace(NamedTuple):
    """A function's program, how its result is put together, and that result on the examples."""

    program: Program
    template: Any
    result: Any
    # The inputs on whose lengths nothing depends.
    unsized: frozenset[int]


def trace(function: Callable[..., Any], template: Any, examples: list[Any]) -> Trace:
    """Raises `NotRecordable`, or `ProgramTooLong`."""
    recorder, results = new_recorder(), []

    def leaf(value: Any) -> Leaf:
        if type(value) is Traced:
            raise NotRecordable("it uses a traced array that is not an argument")
        example = example_of(value)
        if getattr(example, "requires_grad", False):
            raise NotRecordable("torch's autograd has to see it, since a result requires grad")
        if isinstance(value, StandInBase) and (key := value._storage.key or 0) < 0:
            # The executor's last output holds what its callbacks made.
            return Leaf(-1, functools.partial(_copy_of_held, library_of(example), key))
        results.append(value)
        return Leaf(len(results) - 1, Form.of(example, geometry_of(example).dtype).converter())

    def static(value: Any) -> Any:
        if not isinstance(value, _CONSTANTS) and type(value).__module__ != "torch":
            raise NotRecordable(f"it returns a {type(value).__name__}, which jit cannot rebuild")
        return value

    with recorder.recording():
        inputs = list(map(recorder.add_input, examples))
        arguments = filled(template, inputs)
        try:
            returned = function(*arguments[0], **arguments[1])
        except (ImpureFunctionError, ProgramTooLong):
            raise
        except Exception as error:
            raise NotRecordable(f"recording it raised {type(error).__name__}: {error}") from error
        if [*map(id, taken_apart(arguments)[1])] != [*map(id, inputs)]:
            raise NotRecordable("it changes a container among its arguments")
        result_template = template_of(returned, leaf, static)
        program = recorder.program(results)
    shape, values, _ = taken_apart(returned)
    held = {key for o in program.operations if o.name == "python" for key in o.detail.held}
    unsized = frozenset(k for k, x in enumerate(inputs) if k in held and x._storage.key is not None)
    return Trace(program, result_template, filled(shape, list(map(example_of, values))), unsized)


def _copy_of_held(library: Library, key: int, held: dict[int, Any]) -> Any:
    return library.copy(held[key])


def signature(program: Program) -> int:
    """Equal for programs that do the same, with the same constants."""
    numbers: dict[Buffer, Any] = {buffer: k for k, buffer in enumerate(program.inputs)}

    def number(buffer: Buffer) -> Any:
        if buffer not in numbers:
            values = None if buffer.memory is None else checksum(buffer.memory)
            numbers[buffer] = hash((len(numbers), buffer.dtype, values))
        return numbers[buffer]

    total = 0
    for name, results, operands, detail in program.operations:
        views = [(number(view[0]), view[1:]) for view in results + operands]
        total = hash((total, name, *views, _signature_of(detail) if detail else None))
    return hash((total, *[(number(view[0]), view[1:]) for view in program.outputs]))


def _signature_of(detail: Any) -> Any:
    if not hasattr(detail, "arguments"):
        return id(detail.executable)
    found = [*detail.constants, *detail.held, *detail.expected]
    return detail.name, *(
        repr(x) if isinstance(x, (*_CONSTANTS, np.generic)) else type(x) for x in found
    )


def difference(first: Any, second: Any, program: Program | None = None) -> str | None:
    """How two results differ by more than the rounding in their dtypes or the program's."""
    dtypes = {o.results[0].dtype for o in program.operations if o.results} if program else ()
    (_, ours, our_statics), (_, theirs, their_statics) = taken_apart(first), taken_apart(second)
    if len(ours) != len(theirs) or repr(our_statics) != repr(their_statics):
        return "in structure"
    for x, y in zip(ours, theirs, strict=True):
        if _kind(x) != _kind(y):
            return f"in type: {' '.join(_kind(x))} and {' '.join(_kind(y))}"
        a, b = _numbers(x), _numbers(y)
        if a.dtype.kind in "fc":
            precision = max(PRECISIONS.get(dtype, 0) for dtype in (_kind(x)[1], *dtypes))
            with np.errstate(all="ignore"):
                close = a == b
                if not close.all():
                    largest = np.abs(a[np.isfinite(a)]).max(initial=0)
                    tolerance = math.sqrt(precision) * largest + 100 * min(precision, 2**-23)
                    close |= (np.abs(a - b) <= tolerance) | ~(np.isfinite(a) | np.isfinite(b))
        else:
            close = a == b
        if not close.all():
            return f"in value: {a[~close].flat[0]} and {b[~close].flat[0]}"
    return None


def _kind(x: Any) -> tuple[str, ...]:
    if not is_example(x):
        return type(x).__name__, "float64"
    library = library_of(x)
    form = "scalar" if library.is_scalar(x) else f"array of shape {tuple(x.shape)}"
    return library.name, library.dtype_name(x.dtype), form


def _numbers(x: Any) -> np.ndarray:
    if not is_example(x):
        return np.atleast_1d(x)
    library = library_of(x)
    is_half = library.dtype_name(x.dtype).endswith("float16")
    return np.atleast_1d(library.to_host(library.widen(x) if is_half else x))


class Recording:
    """A compiled trace. `objects` are the arguments that `watch` covers beside the function."""

    def __init__(
        self,
        trace: Trace,
        signature: int,
        examples: list[Any],
        objects: list[Any],
        watch: Any,
        reason: str,
    ) -> None:
        self.signature, self.objects, self.unsized = signature, objects, trace.unsized
        program = trace.program
        on_tensors = any(is_example(x) and library_of(x).name == "torch" for x in examples)
        self.compiled = assemble(program, on_tensors)
        self.run, self.template, self.watch = self.compiled.executable.run, trace.template, watch
        in_python = Counter(o.detail.name for o in program.operations if o.name == "python")
        guards = sum(operation.name == "guard" for operation in program.operations)
        listed = ", ".join(
            name if n == 1 else f"{name} ({n} times)" for name, n in in_python.items()
        )
        self.description = (
            f"{summary(examples)}\n  made because {reason}\n"
            f"  operations: {len(program.operations):,}, fused loops: {self.compiled.stages:,}, "
            f"guards: {guards:,}\n  in Python: {listed or 'nothing'}"
        )


def summary(examples: list[Any]) -> str:
    def shown(x: Any) -> str:
        if not is_example(x):
            return "float"
        return f"{library_of(x).dtype_name(x.dtype)}[{', '.join(map(str, x.shape))}]"

    more = f", and {len(examples) - 12} more" if len(examples) > 12 else ""
    return f"({', '.join(map(shown, examples[:12]))}{more})"

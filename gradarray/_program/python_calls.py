"""Calls that the executor hands back to the library."""

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._arrays import NUMPY, Library
from .._ext.arguments import Branch, Leaf, filled, leaves, map_leaves
from .active import NotRecordable, StandInBase
from .operations import Operation, View, new_view
from .storage import base_of, geometry_of, is_example, library_of_example

if TYPE_CHECKING:
    from .recorder import Recorder

_NUMBERS = (float, bool, int)


class Form(NamedTuple):
    """What kind of array or number a value is."""

    library: Library
    dtype: str
    # np.ndarray for any array; otherwise np.generic, or a Python number's type.
    kind: type

    @classmethod
    def of(cls, example: Any, dtype: str) -> "Form":
        library, kind = library_of_example(example), type(example)
        if kind not in _NUMBERS:
            kind = np.generic if library.is_scalar(example) else np.ndarray
        return cls(library, dtype, kind)

    def converter(self) -> Callable[[np.ndarray], Any] | None:
        """The function that gives a NumPy array this form, or None if it has it already."""
        if self.kind in _NUMBERS:
            return self.kind
        if self.library is NUMPY and self.dtype != "bfloat16":
            return None if self.kind is np.ndarray else _as_scalar
        return self._converted

    def _converted(self, values: np.ndarray) -> Any:
        array = self.library.from_host(values, self.dtype, "cpu")
        return array if self.kind is np.ndarray else array[()]


def _as_scalar(values: np.ndarray) -> Any:
    return values[()]


class Held:
    """Stands for a result that the executor keeps whole, under a `Storage.key`."""

    __slots__ = ("key",)

    def __init__(self, key: int) -> None:
        self.key = key


class PythonCall(NamedTuple):
    """`function(*args, **kwargs)`. It holds only while the results are as they were recorded."""

    name: str
    function: Callable[..., Any]
    # A template of `(args, kwargs)` for `filled`, over the operands and then the held arrays.
    arguments: Any
    held: list[int]
    # For each result a `Form`, a `Held`, or the value itself if it is no array.
    expected: list[Any]
    # The arguments that are not arrays.
    constants: list[Any]
    # A ufunc's results are always as recorded, so it can be given their memory to write to.
    takes_out: bool = False
    work: int = 50_000

    def run(
        self, operands: list[Any], results: list[np.ndarray], inputs: list[Any], held: Any
    ) -> bool:
        if FunctionType in map(type, self.constants):
            # A user's function may keep what it is given, and the workspace does not last.
            operands = [operand.copy("K") for operand in operands]
        operands += [held[key] if key < 0 else inputs[key] for key in self.held]
        args, kwargs = filled(self.arguments, operands)
        try:
            if self.takes_out:
                _quietly(self.function, (*args, *results), kwargs)
                return True
            found = leaves(_quietly(self.function, args, kwargs))
        except Exception:
            # The plain function runs next, and raises it in its own words.
            return False
        if len(found) != len(self.expected):
            return False
        targets = iter(results)
        for value, expected in zip(found, self.expected, strict=False):
            if type(expected) is Held:
                held[expected.key] = value
            elif not (
                _store(value, expected, next(targets))
                if type(expected) is Form
                else value == expected
            ):
                return False
        return True


# As a decorator, `errstate` costs half as much as in a `with` statement.
@np.errstate(all="ignore")
def _quietly(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def record_callback(
    recorder: "Recorder",
    name: str,
    function: Callable[..., Any],
    arguments: Any,
    result: Any,
    takes_held: bool = False,
    unsized: bool = False,
) -> Any:
    """Add a call that gave this result on the examples, and return stand-ins for the result."""
    given = [leaf for leaf in leaves(arguments) if isinstance(leaf, StandInBase)]
    held = [x for x in given if takes_held and x._storage.key is not None]
    viewed = [x for x in given if not (takes_held and x._storage.key is not None)]
    # The layout can decide the result, as for `ravel("K")`.
    operands = tuple(map(recorder.laid_out, viewed))
    forms = (Form.of(x._example, x._geometry.dtype) for x in viewed)
    converters = [*(form.converter() for form in forms), *[None] * len(held)]
    places = {id(x): Leaf(k, converters[k]) for k, x in enumerate(viewed + held)}
    results: list[View] = []
    expected: list[Any] = []

    def stand_in(value: Any) -> Any:
        if not (is_example(value) or type(value) is float):
            if not (value is None or isinstance(value, int | str | complex | np.dtype)):
                raise NotRecordable(f"{name} gives a {type(value).__name__}")
            expected.append(value)
            return value
        if hasattr(value, "resolve_conj"):
            value = value.resolve_conj().resolve_neg()
        geometry = geometry_of(value)
        view = new_view(geometry.shape, geometry.dtype, geometry.strides)
        made = recorder.stand_in(value, view, geometry)
        if unsized and geometry.shape and base_of(value, viewed) is None:
            made._storage.key = next(recorder.keys)
            expected.append(Held(made._storage.key))
        else:
            results.append(view)
            expected.append(Form.of(value, geometry.dtype))
        return made

    stand_ins = map_leaves(stand_in, result)
    template = _as_template(map_leaves(lambda leaf: places.get(id(leaf), leaf), arguments))
    constants = [leaf for leaf in leaves(arguments) if id(leaf) not in places]
    for constant in constants:
        if type(constant) is FunctionType or hasattr(constant, "nnz"):
            recorder.on_kept(constant)
    keys: list[Any] = [x._storage.key for x in held]
    takes_out = (
        isinstance(function, np.ufunc)
        and (len(arguments[0]), arguments[1], held) == (function.nin, {}, [])
        and all(type(x) is Form and x.library is NUMPY and x.dtype != "bfloat16" for x in expected)
    )
    call = PythonCall(name, function, template, keys, expected, constants, takes_out)
    recorder.builder.operations.append(Operation("python", tuple(results), operands, call))
    return stand_ins


def record_error(
    recorder: "Recorder", name: str, function: Callable[..., Any], arguments: Any, error: Exception
) -> None:
    """The recorded function may catch an error, so the program holds only where it recurs."""
    kind = type(error)

    def raises(*args: Any, **kwargs: Any) -> bool:
        try:
            function(*args, **kwargs)
        except kind:
            return True
        return False

    record_callback(recorder, f"{name}, which raises {kind.__name__}", raises, arguments, True)


def storing(key: int, form: Form, view: View) -> Operation:
    """Copies a held array to a buffer, which needs it to have the recorded shape."""
    call = PythonCall("a check of a length", lambda x: x, ((Leaf(0),), {}), [key], [form], [])
    return Operation("python", (view,), (), call)


def _store(value: Any, form: Form, target: np.ndarray) -> bool:
    if type(value) is np.ndarray and value.dtype is target.dtype:
        if value.shape != target.shape:
            return False
    elif type(value) is not form.kind or form.kind is np.ndarray:
        if not is_example(value) or form.library.dtype_name(value.dtype) != form.dtype:
            return False
        value = form.library.to_host(value)
        if value.shape != target.shape:
            return False
    target[...] = value
    return True


def _as_template(value: Any) -> Any:
    """The same for `filled`, which knows no named tuples."""
    kind = type(value)
    if kind is dict:
        return {key: _as_template(item) for key, item in value.items()}
    if not issubclass(kind, tuple | list):
        return value
    items = list(map(_as_template, value))
    return kind(items) if kind in (tuple, list) else Branch(getattr(kind, "_make", kind), items)

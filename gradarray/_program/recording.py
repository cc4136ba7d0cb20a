"""Recording array code: its arrays are replaced by ones that note what is done with them.

They form one more array library, immutable and not on the host. So code that serves JAX and GPUs,
the tape included, serves them unchanged, and recording a gradient yields a program.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from .._arrays import NUMPY, Array, Layout, Library, dtype_name, library_of, register_library
from .program import NotRecordableError, Operation, Program, Variable, leaves, map_leaves
from .replay import ARITHMETIC, OPERATORS, evaluate

# These describe arrays and dtypes, and compute nothing.
_QUERIES = frozenset({"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"})


def record(
    function: Callable[..., Any], *examples: Array, branch: Callable[[], bool] | None = None
) -> Program:
    """What a function does with arrays of the examples' shapes and dtypes.

    It returns an array, or tuples and lists of them, which are laid flat as the outputs.

    Args:
        branch: Answers each `if` on a value. The program then has a guard, and holds only for
            inputs that give the same answer. By default, such an `if` is refused.

    Raises:
        NotRecordableError: The function reads a value that depends on its inputs.
    """
    recorder = _Recorder(branch)
    inputs = [recorder.new_array(_as_numpy(example), is_constant=False) for example in examples]
    token = _active.set(recorder)
    try:
        outputs = tuple(recorder.as_array(leaf).variable for leaf in leaves(function(*inputs)))
    finally:
        _active.reset(token)
    return Program(tuple(x.variable for x in inputs), tuple(recorder.operations), outputs)


def _as_numpy(array: Array) -> np.ndarray:
    return NUMPY.from_host(library_of(array).to_host(array), dtype_name(array), "cpu")


class _Recorder:
    def __init__(self, branch: Callable[[], bool] | None) -> None:
        self.branch = branch
        self.operations: list[Operation] = []
        self.answers: dict[Variable, bool] = {}
        self._indices = itertools.count()

    def new_array(self, example: Any, is_constant: bool) -> "RecordingArray":
        example = np.asarray(example)
        variable = Variable(next(self._indices), example.shape, dtype_name(example))
        return RecordingArray(self, variable, example, is_constant)

    def as_array(self, value: Any) -> "RecordingArray":
        if not isinstance(value, RecordingArray):
            # A copy, since the caller may change its array later.
            values = _as_numpy(value if hasattr(value, "dtype") else np.asarray(value)).copy()
            array = self.new_array(values, is_constant=True)
            self.operations.append(Operation("constant", (values,), {}, (array.variable,)))
            return array
        if value.recorder is not self:
            raise NotRecordableError("an array was kept from another recording")
        return value

    def _argument(self, leaf: Any) -> Any:
        if isinstance(leaf, type) and issubclass(leaf, np.generic):
            return np.dtype(leaf)
        if isinstance(leaf, np.integer):
            return int(leaf)  # which may be an axis or a size
        return self.as_array(leaf) if hasattr(leaf, "dtype") else leaf

    def apply(self, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        options.pop("device", None)
        arguments = map_leaves(self._argument, (args, tuple(options.values())))
        arrays = [leaf for leaf in leaves(arguments) if isinstance(leaf, RecordingArray)]
        for array in _arrays_that_decide_shapes(name, arrays):
            array.read(f"the shape of a result of {name}")

        def call_with(attribute: str) -> tuple[Any, dict[str, Any]]:
            positional, named = map_leaves(
                lambda x: getattr(x, attribute) if isinstance(x, RecordingArray) else x, arguments
            )
            return positional, dict(zip(options, named, strict=True))

        # NumPy runs the operation on the examples, which gives the results' shapes and dtypes.
        with np.errstate(all="ignore"):
            example = evaluate(NUMPY, name, *call_with("example"))
        is_constant = all(array.is_constant for array in arrays)
        results = [self.new_array(leaf, is_constant) for leaf in leaves(example)]
        args, options = call_with("variable")
        if not arrays:
            options["dtype"] = results[0].dtype  # libraries have different defaults
        self.operations.append(Operation(name, args, options, tuple(x.variable for x in results)))
        if isinstance(example, tuple | list):
            return getattr(example, "_make", type(example))(results)
        return results[0]


def _arrays_that_decide_shapes(name: str, arrays: list["RecordingArray"]) -> list["RecordingArray"]:
    if name == "nonzero" or name.startswith("unique_"):
        return arrays
    if name == "getitem":
        return [index for index in arrays[1:] if index.dtype == np.bool_]
    return arrays[1:] if name == "repeat" else []


_active: contextvars.ContextVar[_Recorder] = contextvars.ContextVar("recorder")


def _recorder() -> _Recorder:
    recorder = _active.get(None)
    if recorder is None:
        raise NotRecordableError("an array was kept from a recording that has ended")
    return recorder


def apply(name: str, *args: Any, **options: Any) -> Any:
    """Add an operation to the recording in progress, and return its results."""
    return _recorder().apply(name, args, options)


class RecordingArray:
    """Stands for a variable of the program that is being recorded."""

    __slots__ = ("example", "is_constant", "recorder", "variable")
    __array_ufunc__ = None  # NumPy's operators then give way to this class's
    device = "recording"

    def __init__(
        self, recorder: _Recorder, variable: Variable, example: np.ndarray, is_constant: bool
    ) -> None:
        self.recorder, self.variable, self.example = recorder, variable, example
        # Whether it depends on no input. Only then is the example its value on every run.
        self.is_constant = is_constant

    def __repr__(self) -> str:
        return f"RecordingArray({self.variable}, shape={self.shape}, dtype={self.dtype})"

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return RECORDING.xp

    shape = property(lambda self: self.example.shape)
    dtype = property(lambda self: self.example.dtype)
    ndim = property(lambda self: self.example.ndim)
    size = property(lambda self: self.example.size)
    T = property(lambda self: apply("permute_dims", self, tuple(reversed(range(self.ndim)))))
    mT = property(lambda self: apply("matrix_transpose", self))

    def __iter__(self) -> Iterator["RecordingArray"]:
        return (apply("getitem", self, (i, ...)) for i in range(len(self.example)))

    def read(self, purpose: str) -> np.ndarray:
        if not self.is_constant:
            raise NotRecordableError(
                f"{purpose} depends on the values of the inputs, which a recording cannot read"
            )
        return self.example

    def __bool__(self) -> bool:
        recorder = _recorder()
        if self.is_constant or recorder.branch is None:
            return bool(self.read("a branch"))
        variable = recorder.as_array(self).variable
        if variable not in recorder.answers:
            answer = recorder.answers[variable] = recorder.branch()
            recorder.operations.append(Operation("guard", (variable, answer), {}, ()))
        return recorder.answers[variable]

    def __float__(self) -> float:
        return float(self.read("a Python float"))

    def __int__(self) -> int:
        return int(self.read("a Python int"))

    def __index__(self) -> int:
        return self.read("a Python int").__index__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.read("a NumPy array"), dtype)


def _operator(name: str, reflected: bool) -> Callable[..., Any]:
    def method(self: RecordingArray, *others: Any) -> Any:
        plain = RecordingArray | int | float | np.ndarray | np.generic
        if name != "getitem" and not all(isinstance(other, plain) for other in others):
            return NotImplemented  # a traced array on the right then gets its turn
        return apply(name, *others, self) if reflected else apply(name, self, *others)

    return method


for _name, _symbol in OPERATORS.items():
    setattr(RecordingArray, f"__{_symbol}__", _operator(_name, reflected=False))
    if _name in ARITHMETIC:
        setattr(RecordingArray, f"__r{_symbol}__", _operator(_name, reflected=True))


class _Namespace(ModuleType):
    """The Array API, with NumPy's dtypes and constants. Its functions record themselves."""

    def __init__(self, module: Any, prefix: str = "") -> None:
        super().__init__("recording")
        self._module, self._prefix = module, prefix

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if name in ("linalg", "fft"):
            return _Namespace(found, f"{name}.")
        if name in _QUERIES:
            return lambda *args, **options: found(*map(_dtype_if_array, args), **options)
        if isinstance(found, type) or not callable(found):
            return found
        return functools.partial(apply, self._prefix + name)

    def asarray(
        self, values: Any, *, dtype: Any = None, device: Any = None, copy: Any = None
    ) -> Any:
        if not isinstance(values, RecordingArray):
            return _recorder().as_array(np.asarray(values, dtype))
        return values if dtype is None else self.astype(values, dtype)

    def astype(self, array: Array, dtype: Any, *, copy: bool = True, device: Any = None) -> Any:
        # An immutable array needs no copy.
        return array if array.dtype == dtype else apply("astype", array, np.dtype(dtype))


def _dtype_if_array(value: Any) -> Any:
    return value.dtype if isinstance(value, RecordingArray) else value


class RecordingLibrary(Library):
    mutable, defers = False, True

    def _spell(self, dtype: Any) -> str:
        return NUMPY.dtype_name(dtype)

    def dtype(self, name: str) -> Any:
        return NUMPY.dtype(name)

    def widest(self, kind: str, device: Any) -> str:
        return f"{kind}64"

    def on_host(self, array: Array) -> bool:
        return False

    def layout(self, array: Array) -> Layout | None:
        return None

    def assign(self, target: Array, value: Any, index: Any = ...) -> Array:
        return apply("assign", target, value, index)

    def put_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return apply("put_rows", table, indices, rows)

    def add_rows(self, table: Array, indices: Array, rows: Array) -> Array:
        return apply("add_rows", table, indices, rows)

    def to_device(self, array: Array, device: Any) -> Array:
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return NUMPY.to_host(np.asarray(array))

    def add_at(self, target: Array, coordinates: tuple[Array, ...], values: Array) -> Array:
        return apply("add_at", target, coordinates, values)

    def add_at_distinct(self, target: Array, index: Any, values: Array) -> Array:
        return apply("add_at_distinct", target, index, values)


RECORDING = RecordingLibrary(_Namespace(np))
register_library(RecordingArray, RECORDING)

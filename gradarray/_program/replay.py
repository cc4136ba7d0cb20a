"""Running a program on the arrays of any library, one operation at a time."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import array_api_compat.numpy
import numpy as np

from .._arrays import NUMPY, Array, Library, dtype_name, library_of
from .._errors import InvalidArgumentError
from .program import Program, Variable, leaves, map_leaves

# The functions that Python's operators stand for, with the operators' names.
ARITHMETIC = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "pow": "pow",
    "matmul": "matmul",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_left_shift": "lshift",
    "bitwise_right_shift": "rshift",
}
OPERATORS = {
    **ARITHMETIC,
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
    "negative": "neg",
    "positive": "pos",
    "abs": "abs",
    "bitwise_invert": "invert",
    "getitem": "getitem",
}


def _guard(library: Library, condition: Array, expected: bool) -> tuple[()]:
    if bool(condition) != expected:
        raise InvalidArgumentError("these inputs take another branch than the one recorded")
    return ()


def _constant(library: Library, values: np.ndarray, *, device: Any) -> Array:
    dtype = _available(library, dtype_name(values), device)
    return library.from_host(NUMPY.to_host(NUMPY.astype(values, dtype, copy=True)), dtype, device)


def _available(library: Library, dtype: str, device: Any) -> str:
    """Indices are recorded as int64, which JAX lacks by default."""
    return library.widest("int", device) if dtype == "int64" else dtype


# The operations that the Array API lacks. Those that write do so to a copy.
_EXTRAS: dict[str, Callable[..., Any]] = {
    "guard": _guard,
    "constant": _constant,
    "assign": lambda library, x, *args: library.assign(library.copy(x), *args),
    "put_rows": lambda library, x, *args: library.put_rows(library.copy(x), *args),
    "add_rows": lambda library, x, *args: library.add_rows(library.copy(x), *args),
    "add_at": lambda library, x, *args: library.add_at(library.copy(x), *args),
    "add_at_distinct": lambda library, x, *args: library.add_at_distinct(library.copy(x), *args),
}


def evaluate(library: Library, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """One operation on a library's arrays."""
    if name in _EXTRAS:
        return _EXTRAS[name](library, *args, **options)
    if name in OPERATORS:
        # An operator takes a Python number on either side, which some libraries' functions do not.
        return getattr(operator, f"__{OPERATORS[name]}__")(*args, **options)
    if library is NUMPY:
        # NumPy itself lacks a few of the standard's options, such as a descending sort.
        return operator.attrgetter(name)(array_api_compat.numpy)(*args, **options)
    return library.function(name)(*args, **options)


def replay(program: Program, *inputs: Array) -> list[Array]:
    """The program's outputs for arrays of the recorded shapes and dtypes, on one device."""
    given = [(tuple(array.shape), dtype_name(array)) for array in inputs]
    recorded = [(variable.shape, variable.dtype) for variable in program.inputs]
    if given != recorded:
        raise InvalidArgumentError(f"the program was recorded for {recorded}, got {given}")
    library = library_of(inputs[0]) if inputs else NUMPY
    device = library.device(inputs[0]) if inputs else "cpu"
    values = dict(zip(program.inputs, inputs, strict=True))

    def resolved(leaf: Any) -> Any:
        if isinstance(leaf, Variable):
            return values[leaf]
        if isinstance(leaf, np.dtype):
            return library.dtype(_available(library, leaf.name, device))
        return leaf

    for operation in program.operations:
        options = {key: map_leaves(resolved, value) for key, value in operation.options.items()}
        if not operation.operands:
            options["device"] = device
        results = evaluate(library, operation.name, map_leaves(resolved, operation.args), options)
        for variable, result in zip(operation.results, leaves(results), strict=True):
            if tuple(result.shape) != variable.shape:
                raise InvalidArgumentError(f"the shape of `{operation}` depends on the values")
            # Libraries promote mixed dtypes differently. The recorded dtype is the one meant.
            dtype = _available(library, variable.dtype, device)
            values[variable] = (
                result if dtype_name(result) == dtype else library.astype(result, dtype)
            )
    return [values[variable] for variable in program.outputs]

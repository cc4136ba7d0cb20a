"""Telling whether two programs, or two results, are the same."""

import enum
import math
from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np

from .._arrays import PRECISIONS, library_of
from .._program.operations import Buffer, Program
from .._program.recorder import checksum
from .._program.storage import is_example
from .trees import taken_apart

CONSTANTS = (Number, str, bytes, type(None), type, np.dtype, enum.Enum, range, slice)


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
        repr(x) if isinstance(x, (*CONSTANTS, np.generic)) else type(x) for x in found
    )


def difference(first: Any, second: Any, dtypes: Iterable[str] = ()) -> str | None:
    """How two results differ by more than the rounding in their dtypes or these."""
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


def are_identical(first: Any, second: Any) -> bool:
    ours, theirs = ([_numbers(x).tobytes() for x in taken_apart(y)[1]] for y in (first, second))
    return ours == theirs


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

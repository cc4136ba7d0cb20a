"""Turning a recorded rule into calls of the executor's loops, which the step runs on each tile.

`_ext/kernels/programs.pxi` reads the result. As in the generated C, what is the same for all of a
parameter's elements goes into a prologue, in double precision.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._ext import load_kernels
from .builder import Builder, kernel_for
from .elementwise import is_number
from .operations import SIZES, Buffer, Operation, Program, View, without_dead_code

_kernels = load_kernels("elementwise")
_WEIGHTED_SUM = "weighted_sum"
_ARITHMETIC = ("add", "subtract", "multiply", "divide")


class _TooMuch(Exception):
    """The kernels have no room for the rule, or no loop for one of its operations."""


class TileCode:
    """A rule for one dtype.

    The program takes the step count, floats like the ones given, the gradient, the parameter and
    its state. It returns the last two.
    """

    def __init__(self, program: Program, floats: Sequence[float]) -> None:
        given, (self._grad, *self._values) = (
            program.inputs[: 1 + len(floats)],
            program.inputs[1 + len(floats) :],
        )
        has_guards = any(operation.name == "guard" for operation in program.operations)
        self._guarded_floats = list(floats) if has_guards else None
        # The prologue's numbers. The first places are for those that the body reads.
        self._start = np.zeros(_kernels.MOST_NUMBERS, np.float64)
        self._numbers = {b: _kernels.MOST_SCALARS + k for k, b in enumerate(given)}
        self._scalar_places = iter(range(_kernels.MOST_SCALARS))
        self._guards: list[int] = []
        self._prologue: list[list[int]] = []
        self._is_complete = True
        try:
            body = []
            for operation in _with_weighted_sums(program):
                if operation.name == "guard":
                    self._guards.append(self._number(operation.operands[0].buffer))
                elif operation.name != "python" and is_number(operation.results[0].buffer):
                    self._add_to_prologue(operation)
                else:
                    body.append(operation)
            self._body = _words(self._body_code(body, [view.buffer for view in program.outputs]))
        except _TooMuch:
            self._is_complete = False
        self._prologue_words = _words(self._prologue)

    def bound(self, floats: Sequence[float]) -> tuple[Any, ...] | None:
        """The code with these floats, or () if there is none; None if they need a new recording."""
        if not self._is_complete:
            return () if self._guarded_floats in (None, list(floats)) else None
        numbers, first = self._start.copy(), _kernels.MOST_SCALARS + 1
        numbers[first : first + len(floats)] = floats
        if self._guards:
            results = _kernels.numbers_after(self._prologue_words, numbers).view(np.uint8)
            if not results[8 * np.array(self._guards)].all():
                return None
        return self._prologue_words, numbers, self._body

    def _number(self, buffer: Buffer) -> int:
        if buffer not in self._numbers:
            self._numbers[buffer] = place = _kernels.MOST_SCALARS + len(self._numbers)
            if place >= _kernels.MOST_NUMBERS:
                raise _TooMuch
            if buffer.memory is not None:
                self._start[place:].view(_widened(buffer.dtype))[0] = buffer.memory.item()
        return self._numbers[buffer]

    def _add_to_prologue(self, operation: Operation) -> None:
        name, dtype = _widened(operation.name), _widened(_operand_dtype(operation))
        places = [self._number(view.buffer) for view in (*operation.results, *operation.operands)]
        self._prologue.append(_call(_kernel(name, dtype)[1], places))

    def _scalar(self, buffer: Buffer) -> int:
        """Have the prologue hand a number to the body, in the next place and its recorded dtype."""
        place = next(self._scalar_places, None)
        if place is None:
            raise _TooMuch
        cast = _kernel(buffer.dtype, _widened(buffer.dtype))[1]
        self._prologue.append(_call(cast, [place, self._number(buffer)]))
        return place

    def _body_code(self, operations: list[Operation], outputs: list[Buffer]) -> list[list[int]]:
        """An operand is a scalar, or after those the gradient, a tile or a temporary."""
        first = _kernels.MOST_SCALARS
        places = {buffer: first + k for k, buffer in enumerate((self._grad, *self._values))}
        free = list(range(first + len(places), first + _kernels.MOST_TILES))[::-1]
        steps = [
            (
                _kernel(op.name, _operand_dtype(op))[0],
                op.results[0].buffer,
                [v.buffer for v in op.operands],
            )
            for op in operations
        ]
        copy = _kernel("copy", self._grad.dtype)[0]
        # An input that is returned in another's place could be overwritten before it is copied.
        for k, output in enumerate(outputs):
            if output in self._values and output is not self._values[k]:
                outputs[k] = Buffer(output.size, output.dtype)
                steps.insert(0, (copy, outputs[k], [output]))
        last_use = {buffer: k for k, step in enumerate(steps) for buffer in step[2]}
        code = []

        def emit(loop: int, buffers: list[Buffer]) -> None:
            where = [self._scalar(b) if is_number(b) else places[b] for b in buffers]
            strides = [0 if is_number(b) else SIZES[b.dtype] for b in buffers]
            # A weighted sum finds its second scalar after the first.
            code.append([*_call(loop, where[:4]), *[*strides, 0, 0][:4]])

        for k, (loop, result, operands) in enumerate(steps):
            spent = [
                places[b]
                for b in dict.fromkeys(operands)
                if last_use[b] == k
                and b not in outputs
                and places.get(b, 0) > first + len(self._values)
            ]
            old = self._values[outputs.index(result)] if result in outputs else None
            if old is not None and last_use.get(old, -1) <= k:
                places[result] = places[old]
            elif not free:
                raise _TooMuch
            else:
                places[result] = free.pop()
            emit(loop, [result, *operands])
            free += spent
        for output, old in zip(outputs, self._values, strict=True):
            if places.get(output) != places[old]:
                emit(copy, [old, output])
        return code


def _with_weighted_sums(program: Program) -> Sequence[Operation]:
    """Each pass over a tile counts, so sums take in the products with numbers that they use."""
    builder, operations = Builder(), []
    # The arrays that are another one times a number.
    scaled: dict[View, tuple[View, View]] = {}
    for operation in program.operations:
        name, results, operands, _ = operation
        is_float = name in _ARITHMETIC and results[0].dtype in _kernels.WEIGHTED_SUMS
        if is_float and not is_number(results[0].buffer):
            dtype, (x, y) = results[0].dtype, (v.without_repeats() for v in operands)
            one = builder.constant(1, dtype)
            if name == "divide" and is_number(y.buffer):
                name, y = "multiply", builder.map("divide", dtype, one, y)
                operation = Operation(name, results, (x, y))
            if name == "multiply" and (is_number(x.buffer) or is_number(y.buffer)):
                scaled[results[0]] = (y, x) if is_number(x.buffer) else (x, y)
            elif name in ("add", "subtract") and not (is_number(x.buffer) or is_number(y.buffer)):
                (x, a), (y, b) = (scaled.get(view, (view, one)) for view in (x, y))
                b = builder.map("negative", dtype, b) if name == "subtract" else b
                operation = Operation(_WEIGHTED_SUM, results, (x, y, a, b))
        operations += [*builder.operations, operation]
        builder.operations.clear()
    return without_dead_code(program._replace(operations=operations)).operations


def _widened(dtype: str) -> str:
    return "float64" if dtype == "float32" else dtype


def _operand_dtype(operation: Operation) -> str:
    return operation.operands[-1].dtype if operation.operands else ""


def _kernel(name: str, dtype: str) -> tuple[int, int]:
    """A cast is named after the dtype that it gives."""
    if name == _WEIGHTED_SUM:
        return _kernels.WEIGHTED_SUMS[dtype], 0
    kernel = None if name == "python" else kernel_for("copy" if name == dtype else name, dtype)
    if kernel is None:
        raise _TooMuch
    return kernel


def _call(function: int, places: list[int]) -> list[int]:
    """Operands that a loop lacks are pointed at memory that is safe to read."""
    return [function, *places, *places[-1:] * (4 - len(places))]


def _words(code: list[list[int]]) -> np.ndarray:
    return np.array([*(word for call in code for word in call), 0], np.int64)

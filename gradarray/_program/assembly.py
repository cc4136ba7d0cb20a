"""Turning a program into the executor's code."""

import functools
import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._ext import views
from .active import NotRecordable
from .builder import Builder, executor, kernel_for
from .fusion import in_stages
from .loops import Located, loop_code, work_of
from .memory import Arena, aligned
from .operations import (
    IDENTITIES,
    SIZES,
    Buffer,
    Operation,
    Program,
    Shape,
    View,
    extent,
    host_dtype,
)
from .tiles import Tiling, filling, with_result

# Up to this many elements are quicker one by one than in a loop.
_MOST_SINGLES = 3
# Signals are handled after about this much work, which is some milliseconds.
_WORK_BETWEEN_POLLS = 20_000_000
# With less work than this, releasing the GIL would cost more than it gives.
_LONG_WORK = 100_000
_WORD = 2**64 - 1
# An operand has 16 bits for its slot.
_MOST_ARRAYS = 2**16 - executor.FIRST_ARRAY


class Compiled(NamedTuple):
    executable: Any
    work: float
    stages: int


def assemble(program: Program, on_tensors: bool) -> Compiled:
    if len(program.inputs) + len(program.outputs) > _MOST_ARRAYS:
        raise NotRecordable(f"it takes and returns more than {_MOST_ARRAYS:,} arrays and floats")
    return _Assembler(program).assemble(on_tensors)


def array_plan(view: View, word: int = 0) -> Any:
    strides = [stride * SIZES[view.dtype] for stride in view.strides]
    return executor.ArrayPlan(host_dtype(view.dtype), view.shape, strides, word)


class _Assembler:
    def __init__(self, program: Program) -> None:
        self._program, self._arena, self._constants = program, Arena(), Builder()
        arrays = [*program.inputs, *(view.buffer for view in program.outputs)]
        # The slot and the offset in bytes of each buffer that is alive.
        self._places = {buffer: (executor.FIRST_ARRAY + k, 0) for k, buffer in enumerate(arrays)}
        self._kept: list[Any] = []
        self._callbacks: list[Any] = []
        self._tile_bytes = 0

    def assemble(self, on_tensors: bool) -> Compiled:
        stages = in_stages(list(self._program.operations))
        users: Counter[Buffer] = Counter(self._places.keys())
        writers: Counter[Buffer] = Counter()
        for stage in stages:
            written = {view.buffer for step in stage.steps for view in step.operation.results}
            writers.update(written)
            users.update(
                written | {v.buffer for step in stage.steps for v in step.operation.operands}
            )
        confined, made_once = (
            {b for b, n in count.items() if n == 1} for count in (users, writers)
        )
        # Each instruction, with the views that it uses and its work.
        items: list[tuple[Tiling | Operation, Any, float]] = []
        for stage in stages:
            operations = [step.operation for step in stage.steps]
            if stage.rows:
                tiling = Tiling(stage, confined, made_once, self._identity)
                self._tile_bytes = max(self._tile_bytes, tiling.tile_bytes)
                items.append((tiling, tiling.shared_views(), sum(map(work_of, operations))))
            else:
                items += [
                    (each, each.results + each.operands, work_of(each)) for each in operations
                ]
        last_use = {view.buffer: number for number, item in enumerate(items) for view in item[1]}
        code, work, polled = [], 0.0, 0.0
        for number, (item, used, cost) in enumerate(items):
            code += item.code(self._locate) if isinstance(item, Tiling) else self._code(item)
            for view in used:
                if last_use[view.buffer] == number:
                    self._release(view.buffer)
            work += cost
            if work - polled > _WORK_BETWEEN_POLLS:
                code.append(executor.POLL)
                polled = work
        executable = executor.Executable(
            np.array([word & _WORD for word in (*code, executor.END)], np.uint64),
            map(array_plan, self._program.outputs),
            self._callbacks,
            aligned(self._arena.size),
            self._tile_bytes,
            work > _LONG_WORK,
            on_tensors,
            self._kept,
        )
        return Compiled(executable, work, sum(bool(stage.rows) for stage in stages))

    def _identity(self, reduction: Operation) -> View:
        start, dtype = IDENTITIES[reduction.name], reduction.results[0].dtype
        return self._constants.constant(start > 0 if dtype == "bool" else start, dtype)

    def _locate(self, view: View) -> Located:
        buffer, size = view.buffer, SIZES[view.buffer.dtype]
        slot, start = self._places.get(buffer) or self._place(buffer)
        return Located(slot, start + view.offset * size, tuple([s * size for s in view.strides]))

    def _place(self, buffer: Buffer) -> tuple[int, int]:
        memory = buffer.memory
        if memory is None:
            size = _bytes(buffer)
            place = executor.WORKSPACE, self._arena.take(size, 64 if size >= 256 else 16)
        else:
            self._kept.append(memory)
            place = executor.FIXED, views.address(memory) + extent(memory.shape, memory.strides)[0]
        return self._places.setdefault(buffer, place)

    def _release(self, buffer: Buffer) -> None:
        slot, offset = self._places.get(buffer, (None, 0))
        if slot == executor.WORKSPACE:
            self._arena.give_back(offset, _bytes(buffer))
            del self._places[buffer]

    def _code(self, operation: Operation) -> list[int]:
        if operation.name == "python":
            return self._callback(operation)
        if operation.name == "call":
            return self._call(operation)
        name, used, code = operation.name, with_result(operation), []
        if name in IDENTITIES:
            code = self._code(filling(operation, self._identity(operation)))
        shape, kernel = used[0].shape, kernel_for(name, used[1 + (name == "where")].buffer.dtype)
        if math.prod(shape) > _MOST_SINGLES or not (kernel and kernel[1]):
            located = [self._locate(view) for view in used]
            return code + loop_code(name, [view.dtype for view in used], shape, located)
        # One column of words for each operand, with a row for each element.
        columns = [self._words(view) for view in used]
        for words in zip(*columns, *columns[-1:] * (4 - len(columns)), strict=False):
            code += executor.SINGLE, kernel[1], *words
        return code

    def _words(self, view: View) -> list[int]:
        """An operand for each element."""
        buffer = view.buffer
        slot, start = self._places.get(buffer) or self._place(buffer)
        size, offsets = SIZES[buffer.dtype], _offsets(view.shape, view.strides)
        return [start + (view.offset + offset) * size << 16 | slot for offset in offsets]

    def _callback(self, operation: Operation) -> list[int]:
        operands, results = (
            [array_plan(view, self._locate(view).word) for view in side]
            for side in (operation.operands, operation.results)
        )
        self._callbacks.append(executor.Callback(operation.detail.run, operands, results))
        return [executor.PYTHON, len(self._callbacks) - 1]

    def _call(self, operation: Operation) -> list[int]:
        inner = operation.detail.executable
        self._kept.append(inner)
        self._tile_bytes = max(self._tile_bytes, inner.tile_bytes)
        lowest = [
            View(v.buffer, v.bounds()[0], (), ()) for v in operation.operands + operation.results
        ]
        words = [self._words(view)[0] for view in lowest]
        # The inner workspace is needed only during the call.
        size = max(inner.workspace_bytes, 64)
        start = self._arena.take(size, 64)
        self._arena.give_back(start, size)
        slots = [0, start << 16 | executor.WORKSPACE, 0, 0, *words]
        return [executor.CALL, views.address(inner.code), len(slots), *slots]


@functools.lru_cache(256)
def _offsets(shape: Shape, strides: Shape) -> list[int]:
    indices = itertools.product(*map(range, shape))
    return [sum(i * stride for i, stride in zip(index, strides, strict=True)) for index in indices]


def _bytes(buffer: Buffer) -> int:
    return aligned(max(buffer.size, 1) * SIZES[buffer.dtype], 16)

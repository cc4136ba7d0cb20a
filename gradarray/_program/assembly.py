"""Turning a program into the executor's code."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._ext import views
from .builder import Builder, executor, kernel_for
from .fusion import in_stages
from .loops import Located, loop_code, work_of
from .memory import Arena, aligned
from .operations import IDENTITIES, SIZES, Buffer, Operation, Program, View, extent, host_dtype
from .tiles import Tiling, filling, with_result

# Up to this many elements are quicker one by one than in a loop.
_MOST_SINGLES = 3
# Signals are handled after about this much work, which is some milliseconds.
_WORK_BETWEEN_POLLS = 50_000_000
# With less work than this, releasing the GIL would cost more than it gives.
_LONG_WORK = 100_000


class Compiled(NamedTuple):
    executable: Any
    work: float
    stages: int


def assemble(program: Program, on_tensors: bool) -> Compiled:
    return _Assembler(program).assemble(on_tensors)


def array_plan(view: View, word: int = 0) -> Any:
    strides = [stride * SIZES[view.dtype] for stride in view.strides]
    return executor.ArrayPlan(host_dtype(view.dtype), view.shape, strides, word % 2**64)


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
            np.array([*code, executor.END], np.int64),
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
        place = self._places.get(buffer)
        if place is None:
            place = self._places[buffer] = self._new_place(buffer)
        return Located(
            place[0], place[1] + view.offset * size, tuple([s * size for s in view.strides])
        )

    def _new_place(self, buffer: Buffer) -> tuple[int, int]:
        memory = buffer.memory
        if memory is None:
            size = _bytes(buffer)
            return executor.WORKSPACE, self._arena.take(size, 64 if size >= 256 else 16)
        self._kept.append(memory)
        return executor.FIXED, views.address(memory) + extent(memory.shape, memory.strides)[0]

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
        shape, located = used[0].shape, [self._locate(view) for view in used]
        kernel = kernel_for(name, used[1 + (name == "where")].dtype)
        if math.prod(shape) > _MOST_SINGLES or not (kernel and kernel[1]):
            return code + loop_code(name, [view.dtype for view in used], shape, located)
        located += located[-1:] * (4 - len(located))
        words = [x.word for x in located]
        for index in itertools.product(*map(range, shape)):
            if any(index):
                steps = [sum(i * s for i, s in zip(index, x.strides, strict=True)) for x in located]
                words = [
                    x._replace(offset=x.offset + step).word
                    for x, step in zip(located, steps, strict=True)
                ]
            code += executor.SINGLE, kernel[1], *words
        return code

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
            v._replace(offset=v.bounds()[0]) for v in (*operation.operands, *operation.results)
        ]
        words = [self._locate(view).word for view in lowest]
        workspace = Buffer(max(inner.workspace_bytes, 256), "uint8")
        slots = [0, self._locate(View(workspace, 0, (), ())).word, 0, 0, *words]
        self._release(workspace)
        return [executor.CALL, views.address(inner.code), len(slots), *slots]


def _bytes(buffer: Buffer) -> int:
    return aligned(max(buffer.size, 1) * SIZES[buffer.dtype], 16)

"""Grouping operations into stages, each of which runs on one tile of rows after another.

Within a stage a value goes from one operation to the next through the cache. That is right as long
as row i of each operation depends only on row i of the earlier ones.
"""

from typing import NamedTuple

from .operations import IDENTITIES, SCATTERS, Buffer, Operation, View

# An operation on fewer elements does not start a stage of its own.
SMALLEST_TILED = 4096
# A product needs no tiles to stay in the cache, and with fewer terms no threads either.
_SMALLEST_PRODUCT = 2**20
_LARGEST_PARTIAL = 16384
# An operation moves past at most this many stages, so values live about as long as they would
# in the order written.
_OPEN_STAGES = 8
_MOST_STEPS = 512


class Step(NamedTuple):
    operation: Operation
    row_axis: int


class _Access(NamedTuple):
    low: int
    high: int
    pitch: int | None
    writes: bool


class Stage:
    """With no rows, its steps simply run one after the other."""

    def __init__(self, rows: int) -> None:
        self.rows, self.position = rows, 0
        self.steps: list[Step] = []
        self._accesses: dict[Buffer, set[_Access]] = {}

    def try_add(self, operation: Operation, axis: int) -> bool:
        accesses = [
            (view.buffer, _access(operation, view, axis, True)) for view in operation.results
        ]
        accesses += [(v.buffer, _access(operation, v, axis, False)) for v in operation.operands]
        if len(self.steps) >= _MOST_STEPS or any(
            (new.writes or old.writes)
            and (new.pitch is None or new.pitch != old.pitch)
            and new.low < old.high
            and old.low < new.high
            for buffer, new in accesses
            for old in self._accesses.get(buffer, ())
        ):
            return False
        for buffer, access in accesses:
            self._accesses.setdefault(buffer, set()).add(access)
        self.steps.append(Step(operation, axis))
        return True


def _access(operation: Operation, view: View, axis: int, writes: bool) -> _Access:
    if operation.name == "gather" and view is operation.operands[0]:
        return _Access(0, view.buffer.size, None, writes)
    return _Access(*view.bounds(), row_pitch(view, axis), writes)


def row_pitch(view: View, axis: int) -> int | None:
    """The stride of the rows, if they divide the buffer and the view stays within each of them.

    The buffer is then an array of shape (any, rows, pitch).
    """
    pitch = view.strides[axis]
    period = pitch * view.shape[axis]
    if pitch <= 0 or view.buffer.size % period:
        return None
    low = high = view.offset % period
    for other, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if other != axis and stride % period:
            low, high = low + min(stride, 0) * (size - 1), high + max(stride, 0) * (size - 1)
    return pitch if low >= 0 and high < pitch else None


def is_matrix_product(operation: Operation) -> bool:
    """Whether each factor is used again along an axis of the other."""
    if operation.name != "dot":
        return False
    (result,), (x, y) = operation.results, operation.operands
    axes = list(zip(result.shape, result.strides, x.strides, y.strides, strict=True))
    return all(any(axis[0] > 3 and axis[1] and not axis[k] for axis in axes) for k in (2, 3))


def _row_axes(operation: Operation) -> list[int]:
    """The axes along which it can be split, the best one first."""
    views = (*operation.results, *operation.operands)
    shape, first = views[0].shape, views[0]
    # Each chunk of rows has its own copy of a reduction over the rows, which has to repay that.
    kept = first.buffer.size if operation.name in IDENTITIES else 0
    splits_reduction = kept <= 256 or (kept <= _LARGEST_PARTIAL and first.size >= 128 * kept)
    axes = [
        a for a, size in enumerate(shape) if size > 1 and (first.strides[a] or splits_reduction)
    ]
    if len(axes) < 2:
        return axes
    # The slowest axis in memory gives contiguous tiles, unless it is too short to give many.
    largest = max(views, key=lambda view: view.without_repeats().size)
    guide = first if is_matrix_product(operation) else largest
    leading = max(axes, key=lambda axis: abs(guide.strides[axis]))
    longest = max(axes, key=shape.__getitem__)
    best = leading if shape[leading] >= min(256, shape[longest] / 8) else longest
    others = [axis for axis in axes if axis != best]
    if is_matrix_product(operation):
        others = [axis for axis in others if not first.strides[axis]]
    return [best, *others]


def in_stages(operations: list[Operation]) -> list[Stage]:
    stages: list[Stage] = []
    written: dict[Buffer, Stage] = {}
    read: dict[Buffer, Stage] = {}
    for operation in operations:
        earlier = [written.get(view.buffer) for view in (*operation.results, *operation.operands)]
        earlier += [read.get(view.buffer) for view in operation.results]
        after = max([stage.position for stage in earlier if stage], default=-1)
        stage = _place(operation, stages, after)
        for view in operation.results:
            written[view.buffer] = stage
        for view in operation.operands:
            if read.get(view.buffer, stage).position <= stage.position:
                read[view.buffer] = stage
    return stages


def _place(operation: Operation, stages: list[Stage], after: int) -> Stage:
    """Add the operation to the stage at `after`, to a later one, or to a new one."""
    first_open = max(len(stages) - _OPEN_STAGES, 0)
    if operation.detail is not None:
        # Other code may rely on any guard before it.
        after = len(stages) - 1
    candidates, new_position = stages[max(after, first_open) :], max(after + 1, first_open)
    if operation.detail is None and operation.name not in SCATTERS:
        first = (operation.results or operation.operands)[0]
        is_large = first.size >= SMALLEST_TILED or _has_many_short_rows(operation)
        if is_large and is_matrix_product(operation):
            is_large = first.buffer.size >= 2 * SMALLEST_TILED or first.size >= _SMALLEST_PRODUCT
        tiled = [s for s in candidates if s.rows and (is_large or s.position == after)]
        axes = _row_axes(operation) if is_large or tiled else []
        for stage in reversed(tiled):
            # Only following a value of the stage is worth an axis that is not the best.
            for axis in axes if stage.position == after else axes[:1]:
                if first.shape[axis] == stage.rows and stage.try_add(operation, axis):
                    return stage
        if is_large and axes:
            # Small operations that are ready come first, so that the stage can use their results.
            while new_position < len(stages) and not stages[new_position].rows:
                new_position += 1
            stage = _inserted(stages, new_position, Stage(first.shape[axes[0]]))
            stage.try_add(operation, axes[0])
            return stage
    serial = next((stage for stage in candidates if not stage.rows), None)
    stage = serial or _inserted(stages, new_position, Stage(0))
    stage.steps.append(Step(operation, -1))
    return stage


def _has_many_short_rows(operation: Operation) -> bool:
    """Only in tiles can loops run along the rows, which pays even for small arrays."""
    shape = (operation.results or operation.operands)[0].shape
    return len(shape) == 2 and shape[0] >= 256 and 1 < shape[1] < 8 and operation.name != "dot"


def _inserted(stages: list[Stage], position: int, stage: Stage) -> Stage:
    stages.insert(position, stage)
    for moved in range(position, len(stages)):
        stages[moved].position = moved
    return stage

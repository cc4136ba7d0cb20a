"""The code of a stage: how its tiles are laid out, how large they are, and who reduces what."""

import math
from collections.abc import Callable, Container

from .builder import executor
from .fusion import Stage, Step, is_matrix_product, row_pitch
from .loops import Located, loop_code, work_of
from .memory import Arena, aligned
from .operations import IDENTITIES, SIZES, Buffer, Operation, View, new_view

# Tiles aim to fill this much of the cache.
_TILE_BYTES = 48 * 1024
_MOST_TILE_BYTES = 768 * 1024
# A whole number of vectors, and of the six rows that a matrix product takes at once.
_ROWS_UNIT = 48
_MOST_ROWS = 32 * _ROWS_UNIT
# Less work than this does not pay for waking a thread.
_WORK_PER_THREAD = 150_000


class Tiling:
    """A stage, planned.

    Args:
        stage: Its steps all have a row axis.
        confined: The buffers that no other stage uses.
        made_here: The buffers that no other stage writes.
        identity: Gives the constant from which a reduction starts.
    """

    def __init__(
        self,
        stage: Stage,
        confined: Container[Buffer],
        made_here: Container[Buffer],
        identity: Callable[[Operation], View],
    ) -> None:
        self.rows = stage.rows
        pitches = _common_pitches(stage.steps)
        # The buffers of which only a tile exists, with the stride of their rows.
        self._pitches = {buffer: pitch for buffer, pitch in pitches.items() if buffer in confined}
        self._rows_innermost = self._has_short_rows(stage.steps)
        steps = stage.steps
        if self._rows_innermost:
            steps = self._through_tiles(steps, {b: p for b, p in pitches.items() if b in made_here})
        self._steps: list[Step] = []
        over_rows = []
        for operation, axis in steps:
            if operation.name in IDENTITIES and operation.results[0].strides[axis]:
                self._steps.append(Step(filling(operation, identity(operation)), axis))
            elif operation.name in IDENTITIES:
                over_rows.append(operation)
            self._steps.append(Step(operation, axis))
        self._columns, row_bytes = self._places_in_a_row()
        self._threads = max(
            int(sum(work_of(step.operation) for step in steps) / _WORK_PER_THREAD), 1
        )
        self._tile_rows = self._rows_in_a_tile(row_bytes)
        self.tile_bytes = aligned(row_bytes * self._tile_rows)
        self._plan_partials(over_rows, identity)

    def shared_views(self) -> list[View]:
        """Those that lie in memory which all threads see."""
        own = self._pitches.keys() | self._partial_offsets.keys()
        found = [view for step in self._steps for view in _views(step.operation)]
        return [self._partials, *(view for view in found if view.buffer not in own)]

    def _has_short_rows(self, steps: list[Step]) -> bool:
        """Whether loops along the rows repay turning the arrays that come in and go out."""
        saved, turned = 0.0, dict[Buffer, int]()
        for operation, axis in steps:
            views, size = _views(operation), _views(operation)[0].size
            if is_matrix_product(operation):
                # Only the result's rows have to be contiguous, and only to fill the vectors.
                saved += size * (_run_length(views[:1], axis) < 16)
            elif operation.name == "copy":
                saved += size * min(24 / _run_length(views, axis), 3)
            elif operation.name == "gather":
                saved += size * (24 / _run_length(views[:1], axis) - 3)
            else:
                saved += size * (24 / _run_length(views, axis) - 24 / min(self.rows, 96))
            shared = (view for view in views if view.buffer not in self._pitches)
            turned |= {
                v.buffer: v.without_repeats().size for v in shared if abs(v.strides[axis]) > 1
            }
        return saved > 3 * sum(turned.values())

    def _through_tiles(self, steps: list[Step], made: dict[Buffer, int]) -> list[Step]:
        """Copy arrays into tiles and out of them, so that each is turned only once."""
        written = {view.buffer for step in steps for view in step.operation.results}
        stored = {
            b: Buffer(b.size, b.dtype) for b, p in made.items() if p > 1 and b not in self._pitches
        }
        self._pitches |= {tile: made[buffer] for buffer, tile in stored.items()}
        loaded: dict[tuple[View, int], View] = {}
        result = []

        def in_tile(view: View, axis: int) -> View:
            if view.buffer in stored:
                return view._replace(buffer=stored[view.buffer])
            if view.buffer in written or view.strides[axis] in (0, 1):
                return view
            axes = [axis, *(a for a, stride in enumerate(view.strides) if stride and a != axis)]
            source = view.with_axes(axes)
            if (source, 0) not in loaded:
                tile = loaded[source, 0] = new_view(source.shape, source.dtype)
                self._pitches[tile.buffer] = tile.strides[0]
                result.append(Step(Operation("copy", (tile,), (source,)), 0))
            order = [axes.index(a) if a in axes else None for a in range(len(view.shape))]
            return loaded[source, 0].with_axes(order).broadcast_to(view.shape)

        for operation, axis in steps:
            name, results, operands, _ = operation
            kept = operands[:1] if name == "gather" else ()
            operands = (*kept, *(in_tile(view, axis) for view in operands[len(kept) :]))
            result.append(
                Step(Operation(name, tuple(in_tile(v, axis) for v in results), operands), axis)
            )
        for buffer, tile in stored.items():
            whole = new_view(
                (buffer.size // self.rows // made[buffer], self.rows, made[buffer]), "bool"
            )
            copy = Operation(
                "copy", (whole._replace(buffer=buffer),), (whole._replace(buffer=tile),)
            )
            result.append(Step(copy, 1))
        return result

    def _places_in_a_row(self) -> tuple[dict[Buffer, int], int]:
        """Each tile's offset, and the size of all, in bytes for one row."""
        last_use = {
            v.buffer: k for k, step in enumerate(self._steps) for v in _views(step.operation)
        }
        arena, places = Arena(), dict[Buffer, int]()
        for number, (operation, _) in enumerate(self._steps):
            own = {view.buffer for view in _views(operation)} & self._pitches.keys()
            ending = {buffer for buffer in own if last_use[buffer] == number}
            for view in operation.results:
                if view.buffer in own and view.buffer not in places:
                    spent = next(
                        (
                            x.buffer
                            for x in operation.operands
                            if x.buffer in ending and _may_overwrite(operation, x)
                        ),
                        None,
                    )
                    ending.discard(spent)
                    size = self._row_bytes(view.buffer)
                    places[view.buffer] = (
                        places[spent] if spent else arena.take(size, SIZES[view.dtype])
                    )
            for buffer in sorted(ending, key=places.__getitem__):
                arena.give_back(places[buffer], self._row_bytes(buffer))
        return places, arena.size

    def _row_bytes(self, buffer: Buffer) -> int:
        return buffer.size // self.rows * SIZES[buffer.dtype]

    def _rows_in_a_tile(self, row_bytes: int) -> int:
        steps = self._steps
        widest = max(
            view.without_repeats().size // self.rows * SIZES[view.dtype]
            for operation, axis in steps
            for view in _views(operation)
            if view.strides[axis] or view is _views(operation)[0]
        )
        rows = _TILE_BYTES // max(row_bytes + widest, 1)
        # Loops along the rows, and a product's packing, need some rows to pay for themselves.
        fewest = 1
        if self._rows_innermost or any(is_matrix_product(step.operation) for step in steps):
            rows = max(rows, min(2 * _ROWS_UNIT, _MOST_TILE_BYTES // max(row_bytes, 1)))
            fewest = _ROWS_UNIT if self.rows >= 4 * _ROWS_UNIT else 16
        if self._threads > 1:
            rows = min(rows, max(self.rows // 8, fewest))
        rows = min(rows, _MOST_ROWS)
        return min(rows - rows % _ROWS_UNIT or rows - rows % 16 or rows or 1, self.rows)

    def _plan_partials(
        self, over_rows: list[Operation], identity: Callable[[Operation], View]
    ) -> None:
        """Each chunk reduces into its own row of one array. Those are then combined in order."""
        self._partial_offsets: dict[Buffer, int] = {}
        self._partial_bytes = 0
        for operation in over_rows:
            result = operation.results[0].buffer
            self._partial_offsets[result] = self._partial_bytes
            self._partial_bytes += aligned(result.size * SIZES[result.dtype], 8)
        self._partial_bytes = aligned(self._partial_bytes)
        tiles = math.ceil(self.rows / self._tile_rows)
        # More chunks keep more threads busy, and keep long sums accurate.
        chunks = max(min(8 * self._threads, 64) if self._threads > 1 else 1, tiles // 64)
        chunks = min(chunks, tiles, 1024, max(2**17 // max(self._partial_bytes, 1), 8))
        self._chunk_rows = math.ceil(tiles / chunks) * self._tile_rows
        self._chunks = math.ceil(self.rows / self._chunk_rows)
        self._partials = new_view((self._chunks * self._partial_bytes,), "uint8")
        self._over_rows = [(operation, identity(operation)) for operation in over_rows]

    def code(self, locate: Callable[[View], Located]) -> list[int]:
        partials, before, after = locate(self._partials), [], []
        for operation, start in self._over_rows:
            buffer = operation.results[0].buffer
            size, shape, dtypes = (
                SIZES[buffer.dtype],
                (self._chunks, buffer.size),
                [buffer.dtype] * 2,
            )
            offset = partials.offset + self._partial_offsets[buffer]
            parts = Located(partials.slot, offset, (self._partial_bytes, size))
            total = locate(View(buffer, 0, shape, (0, 1)))
            constant = locate(start.broadcast_to(shape))
            before += loop_code("copy", dtypes, shape, [parts, constant])
            after += loop_code("copy", dtypes, (1, buffer.size), [total, constant])
            name = "sum" if operation.name == "dot" else operation.name
            after += loop_code(name, dtypes, shape, [total, parts])
        body = []
        for operation, axis in self._steps:
            views = with_result(operation)
            located = [self._located(view, axis, locate) for view in views]
            dtypes = [view.dtype for view in views]
            body += loop_code(
                operation.name, dtypes, views[0].shape, located, axis, self._tile_rows
            )
        sizes = self.rows, self._tile_rows, self._chunk_rows, self._chunks
        header = [*sizes, min(self._threads, self._chunks), partials.word, self._partial_bytes]
        stage = [executor.STAGE, len(header) + len(body) + 3, *header, *body, executor.END]
        return [*before, *stage, *after]

    def _located(self, view: View, axis: int, locate: Callable[[View], Located]) -> Located:
        size, pitch = SIZES[view.dtype], self._pitches.get(view.buffer)
        if view.buffer in self._partial_offsets:
            offset = self._partial_offsets[view.buffer] + view.offset * size
            return Located(executor.PARTIAL, offset, tuple(s * size for s in view.strides))
        if pitch is None:
            return locate(view)._replace(row_step=view.strides[axis] * size)
        period = pitch * self.rows
        row, column = size * view.buffer.size // self.rows, size
        if self._rows_innermost:
            row, column = size, size * self._tile_rows
        strides = [column * (s if s % period else s // self.rows) for s in view.strides]
        strides[axis] = row
        offset = column * (view.offset // period * pitch + view.offset % period)
        return Located(
            executor.TILE, self._columns[view.buffer] * self._tile_rows + offset, tuple(strides)
        )


def _views(operation: Operation) -> tuple[View, ...]:
    return operation.results + operation.operands


def with_result(operation: Operation) -> tuple[View, ...]:
    """The operands of its kernel. A guard has no result, so its operand stands in for one."""
    return (operation.results or operation.operands) + operation.operands


def filling(reduction: Operation, start: View) -> Operation:
    result = reduction.results[0].without_repeats()
    return Operation("copy", (result,), (start.broadcast_to(result.shape),))


def _common_pitches(steps: list[Step]) -> dict[Buffer, int]:
    """The buffers that the steps write, and that all divide into rows in the same way."""
    found: dict[Buffer, set[int | None]] = {
        v.buffer: set() for s in steps for v in s.operation.results
    }
    for operation, axis in steps:
        for view in _views(operation):
            if view.buffer in found:
                is_indexed = operation.name == "gather" and view is operation.operands[0]
                found[view.buffer].add(None if is_indexed else row_pitch(view, axis))
    return {b: pitch for b, (pitch, *others) in found.items() if pitch and not others}


def _run_length(views: tuple[View, ...], axis: int) -> int:
    """How many elements a vectorised loop could take at once, if each row were contiguous."""
    shape, steps, length = views[0].shape, None, 1
    for other in sorted(
        range(len(shape)), key=lambda a: (a == axis, max(abs(v.strides[a]) for v in views))
    ):
        strides = [view.strides[other] for view in views]
        if shape[other] > 1:
            steps = steps or strides
            if not set(steps) <= {0, 1} or strides != [step * length for step in steps]:
                break
            length *= shape[other]
    return length


def _may_overwrite(operation: Operation, operand: View) -> bool:
    """Whether an element-wise result can take the place of this operand."""
    (result,), buffer = operation.results, operand.buffer
    alike = (buffer.size, SIZES[buffer.dtype]) == (result.buffer.size, SIZES[result.dtype])
    uses = (view for view in operation.operands if view.buffer is buffer)
    is_whole = result.size == buffer.size and operation.name not in IDENTITIES
    return alike and is_whole and all(view[1:] == result[1:] for view in uses)

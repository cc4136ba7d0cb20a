"""Summing the entries of one stage: dense ones in buckets, sparse ones as rows."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from .._arrays import ITEMSIZES, Array
from .._containers.entries import Entry
from .._containers.sparse import SparseRows
from .._containers.state import pieces
from ._agreement import Spec
from ._staging import Stage


def sum_dense(stage: Stage, specs: Sequence[Spec], entries: Mapping[str, Entry]) -> list[Entry]:
    """Entries are laid end to end in one buffer, and each bucket leaves as soon as it is full.

    Buckets depend on the specs alone, so ranks that pack differently still make the same calls.
    """
    offsets = list(itertools.accumulate((math.prod(spec.shape) for spec in specs), initial=0))
    buffer = stage.recycled(offsets[-1])
    parts = [buffer[start:stop] for start, stop in itertools.pairwise(offsets)]
    length = stage.engine.bucket_bytes // ITEMSIZES[stage.dtype]
    waits, sent = [], 0
    for spec, part, offset in zip(specs, parts, offsets, strict=False):
        for packed in _pack(stage, part, spec.shape, entries.get(spec.name)):
            while sent < (stop := min(sent + length, offsets[-1])) <= offset + packed:
                waits.append(stage.engine.start_sum(buffer[sent:stop]))
                sent = stop
    for wait in waits:
        wait()
    return [part.reshape(spec.shape) for spec, part in zip(specs, parts, strict=True)]


def _pack(stage: Stage, part: Array, shape: tuple[int, ...], entry: Entry | None) -> Iterator[int]:
    """Fill `part` from the start, and yield how much of it is done."""
    if entry is None or isinstance(entry, SparseRows):
        part[...] = 0
        if entry is not None:
            rows = stage.empty(math.prod(entry.values.shape)).reshape(entry.values.shape)
            stage.pack(rows, entry.values)
            stage.library.put_rows(part.reshape(shape), stage.staged(entry.indices), rows)
        yield len(part)
        return
    done = 0
    for piece, piece_shape in pieces(shape):
        start, done = done, done + math.prod(piece_shape)
        values = entry if piece_shape == shape else entry[piece]
        stage.pack(part[start:done].reshape(piece_shape), values)
        yield done


def sum_sparse(stage: Stage, specs: Sequence[Spec], entries: Mapping[str, Entry]) -> list[Entry]:
    """Every rank gets every rank's rows, and adds them up in the order of the ranks."""
    counts = [spec.rows or () for spec in specs]
    widths = [math.prod(spec.shape[1:]) for spec in specs]
    sizes = [[count * width for count in row] for row, width in zip(counts, widths, strict=True)]
    indices, values = _Ragged(stage, counts, "int64"), _Ragged(stage, sizes, stage.dtype)
    for position, spec in enumerate(specs):
        if (entry := entries.get(spec.name)) is not None:
            indices.mine(position)[...] = stage.staged(entry.indices)
            stage.pack(values.mine(position).reshape(entry.values.shape), entry.values)
    return [
        SparseRows(rows, flat.reshape((len(rows), *spec.shape[1:])), spec.shape)._merged()
        for spec, rows, flat in zip(specs, indices.gathered(), values.gathered(), strict=True)
    ]


class _Ragged:
    """Flat arrays that travel in one call. `sizes[i][rank]` is the length of the i-th on a rank."""

    def __init__(self, stage: Stage, sizes: Sequence[Sequence[int]], dtype: str) -> None:
        self._stage, self._count = stage, len(sizes)
        by_rank = zip(*sizes, strict=True)
        self._offsets = [list(itertools.accumulate(lengths, initial=0)) for lengths in by_rank]
        self._buffer = stage.empty(max(1, *(offsets[-1] for offsets in self._offsets)), dtype)
        self._buffer[self._offsets[stage.engine.rank][-1] :] = 0

    def mine(self, position: int) -> Array:
        return self._buffer[self._span(self._stage.engine.rank, position)]

    def gathered(self) -> Iterator[Array]:
        """Each array's parts from all ranks, end to end."""
        ranks = self._stage.engine.gather(self._buffer)
        for position in range(self._count):
            parts = [part[self._span(rank, position)] for rank, part in enumerate(ranks)]
            yield self._stage.library.xp.concat(parts)

    def _span(self, rank: int, position: int) -> slice:
        return slice(*self._offsets[rank][position : position + 2])

"""Parameters that are split over processes, and one description of this process's part."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from .._arrays import FLOATS, Array, dtype_name, find_library, library_of, scalars
from .._collectives import Engine, engine_for
from .._errors import InvalidArgumentError

_PIECE_ELEMENTS = 1 << 22


class Shard(NamedTuple):
    """This rank's part of a parameter: `local` holds `whole[region]`."""

    leaf: Any  # the caller's `ShardedTable` or `DTensor`
    local: Array
    shape: tuple[int, ...]  # of the whole
    region: tuple[slice, ...]  # with start, stop and step for every axis
    engine: Engine  # over all the ranks that hold a part
    # Where several ranks hold the same part, the first one counts it and saves it.
    is_first_copy: bool = True


class ShardedTable:
    """An embedding table whose rows are dealt out to the ranks of a group, like cards.

    It is a leaf of the parameters. `ga.embedding`, `ga.embedding_bag` and `ga.embedding_dot` take
    it with the ids of the whole table, and fetch the rows from their owners, so every rank must
    make the same lookups in the same order. `all_reduce(grads, params=params)` sends the gradients
    back to the owners.

    Args:
        local: This rank's rows, `whole[rank::size]`. They are trained in place, and may be
            memory-mapped.
        height: The number of rows in the whole table.
        group: A torch.distributed group, or an mpi4py communicator. None is torch's default group.
    """

    __slots__ = ("__weakref__", "_engine", "_local", "_shape")

    def __init__(self, local: Array, height: int, group: Any = None) -> None:
        engine, height = engine_for(group), scalars.integer("height", height, 0, 2**63 - 1)
        library = find_library(local)
        if library is None or library.is_sparse(local) or not local.ndim or shard_of(local):
            came = "a 0-d array" if getattr(local, "ndim", 1) == 0 else type(local).__name__
            raise InvalidArgumentError(f"local must be a dense array with rows, got {came}")
        if dtype_name(local) not in FLOATS:
            raise InvalidArgumentError(f"local must be floating point, got {dtype_name(local)}")
        if not library.mutable:
            raise InvalidArgumentError(f"local must be writable, which no {library.name} array is")
        expected = len(range(engine.rank, height, engine.size))
        if local.shape[0] != expected:
            raise InvalidArgumentError(
                f"rank {engine.rank} of {engine.size} holds {expected} of the {height} rows, "
                f"which are whole[{engine.rank}::{engine.size}]; local has {local.shape[0]}"
            )
        self._local, self._shape, self._engine = local, (height, *local.shape[1:]), engine

    @property
    def local(self) -> Array:
        """This rank's rows. Its row `i` is row `i * size + rank` of the whole."""
        return self._local

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole table."""
        return self._shape

    def gather(self) -> Array:
        """The whole table, as a new array on every rank. Every rank must call it."""
        library, engine, local = library_of(self._local), self._engine, self._local
        dtype, device, inner = dtype_name(local), library.device(local), self._shape[1:]
        whole = library.empty(self._shape, dtype, device)
        # In pieces, so that nothing but the result is large.
        count = max(1, _PIECE_ELEMENTS // max(1, engine.size * math.prod(inner)))
        for start in range(0, self._shape[0], count * engine.size):
            stop = min(start + count * engine.size, self._shape[0])
            mine = library.to_host(library.detach(local)[start // engine.size :][:count, ...])
            padded = np.zeros((-((start - stop) // engine.size), *inner), mine.dtype)
            padded[: len(mine)] = mine
            parts = engine.gather(padded.reshape(-1).view(np.uint8)).view(mine.dtype)
            rows = parts.reshape(engine.size, *padded.shape).swapaxes(0, 1)
            rows = rows.reshape(engine.size * len(padded), *inner)[: stop - start]
            library.assign(whole, library.from_host(rows, dtype, device), (slice(start, stop), ...))
        return whole

    def __repr__(self) -> str:
        return (
            f"ShardedTable(shape={self._shape}, {dtype_name(self._local)}, "
            f"rank {self._engine.rank} of {self._engine.size})"
        )


def shard_of(leaf: Any) -> Shard | None:
    """None for anything that lies whole in this process."""
    if isinstance(leaf, ShardedTable):
        engine, (height, *inner) = leaf._engine, leaf.shape
        region = slice(engine.rank, height, engine.size), *(slice(0, n, 1) for n in inner)
        return Shard(leaf, leaf.local, leaf.shape, region, engine)
    if is_dtensor(leaf):
        from .dtensors import shard_of_dtensor

        return shard_of_dtensor(leaf)
    return None


def is_dtensor(value: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)

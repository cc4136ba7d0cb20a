"""Parameters that are split over processes, and one description of this process's part."""

import copy
import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from .._arrays import FLOATS, Array, dtype_name, find_library, library_of, scalars
from .._collectives import Engine, announce, engine_for
from .._errors import InvalidArgumentError, NotDifferentiableError, ParameterMismatchError
from .sparse import SparseRows

_PIECE_ELEMENTS = 1 << 22
_NOT_AN_ARRAY = "a ShardedTable is not an array; read it with ga.embedding, or use table.gather()"

# Tables that look alike are told apart by the order in which each rank made them.
_serials: defaultdict[Any, Iterator[int]] = defaultdict(itertools.count)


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

    # `_token` is an array without rows, which transforms trace in place of the table. They give
    # the function a copy with another token, and with the table as its `_origin`.
    __slots__ = ("_engine", "_local", "_name", "_origin", "_serial", "_shape", "_token")
    # Until there is a table, `jit` need not keep track of lookups.
    _in_use: ClassVar[bool] = False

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
        self._token = library.zeros((0, *local.shape[1:]), dtype_name(local), library.device(local))
        self._origin: ShardedTable | None = None
        self._name, ShardedTable._in_use = "", True
        self._serial = next(_serials[engine.key, self._shape, dtype_name(local)])

    @property
    def local(self) -> Array:
        """This rank's rows. Its row `i` is row `i * size + rank` of the whole."""
        self._check_plain("local")
        return self._local

    @local.setter
    def local(self, rows: Array) -> None:
        # `table.local *= 2` ends by assigning the same array.
        if rows is not self._local:
            raise InvalidArgumentError(
                "local cannot be replaced; write to it, as in local[...] = x"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the whole table."""
        return self._shape

    def gather(self) -> Array:
        """The whole table, as a new array on every rank. Every rank must call it."""
        self._check_plain("gather()")
        library, engine, local = library_of(self._local), self._engine, self._local
        dtype, device, inner = dtype_name(local), library.device(local), self._shape[1:]
        if not announce(engine, "ShardedTable.gather", self._facts(), 0)[1]:
            raise ParameterMismatchError(f"this rank gathers {self}, and another a different table")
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

    def _with_token(self, token: Any, name: str | None = None) -> "ShardedTable":
        view = copy.copy(self)
        view._token, view._name = token, name or self._name
        return view

    def __copy__(self) -> "ShardedTable":
        view = ShardedTable.__new__(ShardedTable)
        for slot in ShardedTable.__slots__:
            setattr(view, slot, getattr(self, slot))
        view._origin = self._origin or self
        return view

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise InvalidArgumentError(
            "a ShardedTable belongs to its group of processes, and cannot be pickled or deeply "
            "copied; use ga.save"
        )

    def _no_rows(self) -> SparseRows:
        """A gradient of zero."""
        return SparseRows([], (self._origin or self)._token, self._shape)

    def _check_gradient(self, label: str, entry: Any) -> None:
        if not isinstance(entry, SparseRows) or entry.shape != self._shape:
            raise ParameterMismatchError(
                f"{label} must be SparseRows of the whole table's shape, {self._shape}; got "
                f"{type(entry).__name__} of shape {tuple(entry.shape)}"
            )

    def _facts(self, name: str = "") -> bytes:
        """Equal on two ranks for the same table. A name among the parameters says it best."""
        return ascii((name or self._serial, self._shape, dtype_name(self._local))).encode()

    def _is_frozen(self) -> bool:
        return library_of(self._local).is_marked_frozen(self._local)

    def _check_plain(self, what: str) -> None:
        if type(self._token) is not type((self._origin or self)._token):
            raise NotDifferentiableError(
                f"a ShardedTable's {what} cannot be used in a function that is differentiated or "
                "compiled; read it with ga.embedding, ga.embedding_bag or ga.embedding_dot"
            )

    def __getitem__(self, index: Any) -> NoReturn:
        raise InvalidArgumentError(
            "a ShardedTable cannot be indexed; ga.embedding(table, ids) fetches rows from their "
            "owners, and table.local has this rank's"
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidArgumentError(_NOT_AN_ARRAY)

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise InvalidArgumentError(_NOT_AN_ARRAY)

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
        return Shard(leaf, leaf._local, leaf.shape, region, engine)
    if is_dtensor(leaf):
        from .dtensors import shard_of_dtensor

        return shard_of_dtensor(leaf)
    return None


def is_dtensor(value: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)

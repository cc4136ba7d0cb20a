"""Where this rank's arrays lie in the whole ones, and the ranks that save or load together."""

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from .._arrays import Array, find_library
from .._backends.small_state import blocks_cross_rows, scales_shape
from .._collectives import Engine, on_every_rank
from .._containers.shards import Shard, shard_of
from .._containers.state import State, Stateful
from .._containers.tree import Tree, named_leaves
from .._errors import GradArrayError, InvalidArgumentError
from .regions import Region, whole

T = TypeVar("T")


class Place(NamedTuple):
    """An array is `region` of one of this `shape`."""

    shape: tuple[int, ...]
    region: Region
    # An array that is no part of any whole is stored under its key and this, which names the shard.
    suffix: str = ""


class Placed(NamedTuple):
    """A local array to be saved. A copy that another rank saves has no `array`."""

    array: Any
    place: Place


def place_of(array: Array, shard: Shard | None, is_scales: bool = False) -> Place:
    """For a parameter's local array, or one of its state."""
    shape = tuple(array.shape)
    if shard is None or not shape:
        return Place(shape, whole(shape))
    region = tuple(range(size)[cut] for size, cut in zip(shard.shape, shard.region, strict=True))
    if not is_scales:
        # State may have one value a row. An empty shard of a DTensor may have any shape.
        axes = slice(None if shape == tuple(shard.local.shape) else len(shape))
        return Place(shard.shape[axes], region[axes])
    if region == whole(shard.shape):
        return Place(shape, whole(shape))
    if region[1:] == whole(shard.shape[1:]) and not blocks_cross_rows(shard.shape):
        return Place(scales_shape(shard.shape), (region[0], *whole(shape[1:])))
    # The blocks of int8 state run through the local array, so they fit only this shard.
    return Place(
        shape, whole(shape), "/" + ",".join(f"{a.start}:{len(a)}:{a.step}" for a in region)
    )


def state_places(record: State, shard: Shard | None) -> dict[str, Place]:
    """For each array in an optimizer's record of one parameter."""
    is_int8 = record.get("state_dtype") == "int8"
    return {
        slot: place_of(array, shard, is_int8 and slot.endswith("_scales"))
        for slot, array in record.items()
        if find_library(array) is not None
    }


def mark_shards(sections: State, params: Mapping[str, Shard], held: Mapping[str, Shard]) -> None:
    """Wrap the arrays of the sharded parameters, and of their state, in `Placed`."""

    def placed(array: Array, place: Place, shard: Shard) -> Placed:
        is_saved = shard.is_first_copy and not (place.suffix and 0 in place.shape)
        return Placed(array if is_saved else None, place)

    for name, shard in params.items():
        if not isinstance(array := sections["params"][name], str):
            sections["params"][name] = placed(array, place_of(array, shard), shard)
    for name, shard in held.items():
        record = sections["optimizer"]["state"].get(name, {})
        for slot, place in state_places(record, shard).items():
            if place.shape:
                record[slot] = placed(record[slot], place, shard)


class Ranks:
    """The processes that hold the given leaves: just this one, unless some are sharded."""

    def __init__(self, params: Tree, optimizer: Any, call: str) -> None:
        self._call = call
        shards = dict(optimizer._held_shards()) if isinstance(optimizer, Stateful) else {}
        # A fault in the arguments is raised later, when the other ranks can be told of it.
        with contextlib.suppress(GradArrayError):
            leaves = named_leaves(params)
            shards |= {name: shard for name, leaf in leaves.items() if (shard := shard_of(leaf))}
        engines = [shards[name].engine for name in sorted(shards)]
        self.engine: Engine | None = max(engines, key=lambda engine: engine.size, default=None)
        self.rank, self.size = (self.engine.rank, self.engine.size) if self.engine else (0, 1)

    def together(self, work: Callable[[], tuple[T, Any]]) -> tuple[T, list[Any]]:
        """`work`'s result here, and its report from every rank. If any rank raises, all do."""
        if self.engine is None:
            result, report = work()
            return result, [report]
        result, reports = on_every_rank(self.engine, work, self._call)
        return result, list(map(json.loads, reports))

    def on_first(self, work: Callable[[], T]) -> T:
        """Work for rank 0 alone. All wait for it, and get its result or its error."""
        return self.together(lambda: (None, None if self.rank else work()))[1][0]

    def agree(self, work: Callable[[], tuple[T, Mapping[str, Any]]]) -> T:
        """`work` reports facts by name, which must be the same on every rank."""
        result, reports = self.together(work)
        for rank, report in enumerate(reports):
            for name in {**reports[0], **report}:
                if name not in report or name not in reports[0] or report[name] != reports[0][name]:
                    raise InvalidArgumentError(
                        f"{name} must be the same on every rank, but differs on ranks 0 and {rank}"
                    )
        return result

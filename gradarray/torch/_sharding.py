"""How an optimizer's parameters are spread over ranks, and a step that all the ranks agree on."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._collectives import Engine, engine_for
from .._containers.flat_shards import keep_their_shapes, managed_by_fsdp1, sharded_by_fsdp1
from .._containers.shards import Shard, is_dtensor, shard_of
from .._errors import InvalidArgumentError, ParameterMismatchError
from .._optim.across_ranks import Part, agree, check_settings
from .._optim.owner import warn_the_caller
from .._optim.step import Update
from ._wrappers import is_only_making_state


class Split(NamedTuple):
    """Which ranks share a parameter. The default is one that every rank has whole."""

    engine: Engine | None = None
    is_first_copy: bool = True
    # Whether it is this rank's own among those of `norm_group`.
    is_own: bool = False


class Plan(NamedTuple):
    """This rank's checked step."""

    parts: Sequence[tuple[Split, Sequence[Update]]]
    max_norm: float | None
    scale: float
    finite: bool


class Sharding:
    """`DTensor`s tell how they are split. For plain tensors there is only `norm_group`."""

    def __init__(self, norm_group: Any = None, in_zero: bool = False) -> None:
        if norm_group is not None:
            try:
                engine_for(norm_group)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"norm_{error}") from None
        self._group, self.in_zero, self._has_warned = norm_group, in_zero, False
        # In a copy, the ranks by which to find the group again.
        self._ranks: list[int] | None = None
        # By the id of the parameter, which its `Shard` keeps alive.
        self._shards: dict[int, Shard] = {}
        self._fsdp1_shards: set[int] = set()
        self._uses_fsdp1 = False
        self._leads: dict[Engine, bool] = {}

    def saved(self) -> tuple[Any, ...]:
        """What pickles keep. A torch group can be neither pickled nor copied, so its ranks go."""
        if _is_torch_group(self._group):
            return None, dist.get_process_group_ranks(self._group), self.in_zero
        return self._group, self._ranks, self.in_zero

    @classmethod
    def restored(cls, saved: tuple[Any, ...]) -> Self:
        sharding = cls()
        sharding._group, sharding._ranks, sharding.in_zero = saved
        return sharding

    @property
    def group(self) -> Any:
        if self._ranks is not None:
            self._group, self._ranks = _group_of(self._ranks), None
        return self._group

    @property
    def has_group(self) -> bool:
        return self._group is not None or self._ranks is not None

    @property
    def lacks_group(self) -> bool:
        """Whether a wrapper can be seen to hide shards, and there is no `norm_group`."""
        return (self.in_zero or bool(self._fsdp1_shards)) and not self.has_group

    def survey(self, params: Sequence[Tensor]) -> None:
        """Look for FSDP1's marks on all of the optimizer's parameters."""
        # What ZeRO deals out is a rank's own, whoever else manages it.
        managed = [] if self.in_zero else managed_by_fsdp1(params)
        if self.has_group and keep_their_shapes(managed) and engine_for(self.group).size > 1:
            raise InvalidArgumentError(
                "norm_group is for shards, but FSDP keeps some of these parameters whole "
                "(NO_SHARD); leave it out, and clip with the model's clip_grad_norm_"
            )
        self._uses_fsdp1, self._fsdp1_shards = bool(managed), sharded_by_fsdp1(managed)

    def warn_if_clipping_alone(self) -> None:
        if self._has_warned or not self.lacks_group:
            return
        wrapper, remedy = "FSDP", "model.process_group"
        if self.in_zero:
            wrapper, remedy = "ZeroRedundancyOptimizer", "torch.distributed.group.WORLD"
        warn_the_caller(
            f"{wrapper} has sharded these parameters, so max_norm clips each rank's share alone; "
            f"give the optimizer the group that they are sharded over, as norm_group={remedy}"
        )
        self._has_warned = True

    def split_of(self, param: Tensor) -> Split:
        if shard := self._shard(param):
            return Split(shard.engine, shard.is_first_copy)
        # As in FSDP's own clipping, a parameter that it ignores is the same on every rank.
        is_whole = self._uses_fsdp1 and id(param) not in self._fsdp1_shards
        return Split(is_own=self.has_group and not is_whole)

    def noise_key(self, param: Tensor) -> str:
        """Differs between the shards of a parameter, and is the same for copies of one shard."""
        if shard := self._shard(param):
            place = [span.start for span in shard.region]
        else:
            place = [engine_for(self.group).rank if self.split_of(param).is_own else 0]
        return str(place) if any(place) else ""

    def agree(
        self, dtensors: Sequence[Tensor], plan: Callable[[], Plan], measures: bool
    ) -> tuple[list[Update], bool]:
        """Every rank's `plan`: the updates, with the whole model's norm, and whether to go ahead.

        The ranks of the meshes agree first, and then those of `norm_group`.
        """
        shards = {shard.engine: shard for shard in map(self._shard, dtensors) if shard}
        own: list[Update] = []

        def on_meshes() -> tuple[list[Part], list[float]]:
            parts, max_norm, scale, finite = plan()
            own.extend(update for split, updates in parts if split.is_own for update in updates)
            shared = [Part(updates, *split[:2]) for split, updates in parts if not split.is_own]
            present = zlib.crc32(bytes(param.grad is not None for param in dtensors))
            limit = -1.0 if max_norm is None else max_norm
            return shared, [not finite, limit, 0.0 if math.isnan(scale) else scale, present]

        def after_meshes() -> tuple[list[Update], np.ndarray]:
            updates, least, greatest = agree(list(shards), on_meshes, 4, measures)
            if least[3] != greatest[3]:
                raise ParameterMismatchError("a DTensor has a gradient on some ranks, but not all")
            return updates, _checked_flags(least[:3], greatest[:3])

        if not self.has_group or is_only_making_state():
            updates, flags = after_meshes()
            return [*updates, *own], not flags[0]
        engine = engine_for(self.group)

        def in_group() -> tuple[list[Part], list[float]]:
            updates, flags = after_meshes()
            is_first = all(map(self._leads_mesh, shards.values())) if shards else not engine.rank
            return [Part(own, engine), Part(updates, engine, is_first)], flags.tolist()

        updates, least, greatest = agree([engine], in_group, 3, measures)
        return updates, not _checked_flags(least, greatest)[0]

    def _shard(self, param: Tensor) -> Shard | None:
        shard = self._shards.get(id(param))
        if shard is None and is_dtensor(param) and (shard := shard_of(param)):
            # Without its memory, which FSDP may replace.
            shard = self._shards[id(param)] = shard._replace(local=None)
        return shard

    def _leads_mesh(self, shard: Shard) -> bool:
        """Whether this is the first rank of `norm_group` in a mesh, whose norm it then adds."""
        if shard.engine not in self._leads:
            if not _is_torch_group(self.group):
                raise InvalidArgumentError("beside DTensors, norm_group must be a torch group")
            in_mesh = set(shard.leaf.device_mesh.mesh.flatten().tolist())
            first = min(in_mesh.intersection(dist.get_process_group_ranks(self.group)))
            self._leads[shard.engine] = first == dist.get_rank()
        return self._leads[shard.engine]


def _checked_flags(least: np.ndarray, greatest: np.ndarray) -> np.ndarray:
    check_settings(least[1:], greatest[1:], "max_norm", "the loss scale")
    return greatest


def _is_torch_group(group: Any) -> bool:
    return dist.is_available() and isinstance(group, dist.ProcessGroup)


def _group_of(ranks: list[int]) -> Any:
    for group in torch.distributed.distributed_c10d._world.pg_group_ranks:
        if _is_torch_group(group) and dist.get_process_group_ranks(group) == ranks:
            return group
    raise InvalidArgumentError(
        f"this optimizer's norm_group had the ranks {ranks}, and this process is in no such "
        "group; assign one, or None, to its norm_group"
    )

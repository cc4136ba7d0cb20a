"""A few collective operations, on torch.distributed and on MPI."""

import abc
import atexit
import functools
import math
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._arrays import NUMPY, Array, library_of
from .._errors import InvalidArgumentError

Wait: TypeAlias = Callable[[], object]
"""Returns once an operation that has been started is complete."""


class Engine(abc.ABC):
    """A group of processes. It takes flat, contiguous arrays: NumPy ones, or any it `reaches`."""

    rank: int
    size: int
    bucket_bytes: int
    # Engines of one group are equal.
    key: Hashable

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def reaches(self, array: Array) -> bool:
        """Whether this array is on a device that the engine can send from directly."""
        return False

    def start_sum(self, bucket: Array) -> Wait:
        """Start summing over the ranks in place."""
        raise NotImplementedError

    @abc.abstractmethod
    def gather(self, mine: Array) -> Array:
        """Every rank's array, all of one length, as the rows of a new one."""

    def all_to_all(self, mine: Array, sent: list[int], theirs: Array, received: list[int]) -> Wait:
        """Start sending rank r the next `sent[r]` values, for `received[r]` of its own."""
        raise NotImplementedError


def engine_for(group: Any) -> Engine:
    mpi, distributed = sys.modules.get("mpi4py.MPI"), sys.modules.get("torch.distributed")
    if mpi is not None and isinstance(group, mpi.Intracomm) and group != mpi.COMM_NULL:
        return MpiEngine(mpi, group)
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        if group is None or isinstance(group, distributed.ProcessGroup):
            return TorchEngine(sys.modules["torch"], group)
    elif group is None:
        raise InvalidArgumentError(
            "there is no default group: call torch.distributed.init_process_group first, "
            "or pass an mpi4py communicator such as MPI.COMM_WORLD"
        )
    raise InvalidArgumentError(
        "group must be a torch.distributed group or an mpi4py intracommunicator that this "
        f"process belongs to, got {type(group).__name__}"
    )


class MpiEngine(Engine):
    """Sends from host memory alone, since not every MPI can read a GPU's."""

    # Calls block, so a bucket is summed while its packing has left it in the cache.
    bucket_bytes = 1 << 20

    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._communicator = mpi, communicator
        self.rank, self.size = communicator.Get_rank(), communicator.Get_size()
        self.key = communicator.py2f()

    def start_sum(self, bucket: np.ndarray) -> Wait:
        self._communicator.Allreduce(self._mpi.IN_PLACE, bucket)
        return lambda: None

    def gather(self, mine: np.ndarray) -> np.ndarray:
        gathered = np.empty((self.size, len(mine)), mine.dtype)
        self._communicator.Allgather(mine, gathered)
        return gathered

    def all_to_all(self, mine: Array, sent: list[int], theirs: Array, received: list[int]) -> Wait:
        self._communicator.Alltoallv([mine, sent], [theirs, received])
        return lambda: None


class TorchEngine(Engine):
    # gloo's threads spin while they wait, so packing beside them costs more than it overlaps.
    bucket_bytes = 128 << 20

    def __init__(self, torch: Any, group: Any) -> None:
        _pause_at_exit()
        self._torch, self._group = torch, group
        self.rank = torch.distributed.get_rank(group)
        self.size = torch.distributed.get_world_size(group)
        self.key = group or torch.distributed.group.WORLD
        # As in "cpu:gloo,cuda:gloo" or "cuda:nccl".
        backends = torch.distributed.get_backend_config(group).split(",")
        self._device_types = [backend.partition(":")[0] for backend in backends]
        # NCCL cannot send from the host, so NumPy arrays go by way of the current GPU.
        self._carrier = "cpu" if "cpu" in self._device_types else self._device_types[0]

    def reaches(self, array: Array) -> bool:
        on_device = isinstance(array, self._torch.Tensor) and not array.is_cpu
        return on_device and array.device.type in self._device_types

    def start_sum(self, bucket: Array) -> Wait:
        tensor = self._sendable(bucket)
        work = self._torch.distributed.all_reduce(tensor, group=self._group, async_op=True)
        return functools.partial(self._finish, work, tensor, bucket)

    def gather(self, mine: Array) -> Array:
        tensor = self._sendable(mine)
        gathered = tensor.new_empty((self.size, len(tensor)))
        self._torch.distributed.all_gather(list(gathered), tensor, group=self._group)
        return gathered.cpu().numpy() if library_of(mine) is NUMPY else gathered

    def all_to_all(self, mine: Array, sent: list[int], theirs: Array, received: list[int]) -> Wait:
        target = self._sendable(theirs)
        work = self._torch.distributed.all_to_all_single(
            target, self._sendable(mine), received, sent, group=self._group, async_op=True
        )
        return functools.partial(self._finish, work, target, theirs)

    def _finish(self, work: Any, tensor: Any, result: Array) -> None:
        work.wait()
        if library_of(result) is NUMPY and not tensor.is_cpu:
            self._torch.from_numpy(result).copy_(tensor)

    def _sendable(self, array: Array) -> Any:
        if library_of(array) is NUMPY:
            return self._torch.from_numpy(array).to(self._carrier)
        return array


@functools.cache
def _pause_at_exit() -> None:
    """gloo's threads need the GIL to drop their last tensors, and abort if Python is ending."""
    atexit.register(time.sleep, 0.02)


class MeshEngine(Engine):
    """A grid of processes in C order, from the groups along its axes. It only gathers."""

    def __init__(self, axes: Sequence[Engine]) -> None:
        self._axes, self.key = axes, tuple(axis.key for axis in axes)
        sizes = [axis.size for axis in axes]
        self.rank = int(np.ravel_multi_index([axis.rank for axis in axes], sizes))
        self.size = math.prod(sizes)

    def gather(self, mine: Array) -> Array:
        gathered = mine
        for axis in reversed(self._axes):
            gathered = axis.gather(gathered).reshape(-1)
        return gathered.reshape(self.size, len(mine))

"""Which backend, instruction set and threads are in use, and choosing them."""

import os
from dataclasses import dataclass

import numpy as np

from .._arrays import Array, library_of, scalars
from .._ext import INSTRUCTION_SET, threads
from . import backend_for, set_preference

_MAX_THREADS = 1024


@dataclass(frozen=True)
class RuntimeInfo:
    """What `runtime_info` returns.

    Attributes:
        backend: "cpu" for the compiled kernels, "torch" for torch's multi-tensor operations,
            "cuda" for the fused GPU kernels, "portable" for the array's own library.
        instruction_set: The kernels' build: "avx2" or "baseline".
        num_threads: The most threads that one call to the kernels uses.
    """

    backend: str
    instruction_set: str
    num_threads: int


def runtime_info(array: Array | None = None) -> RuntimeInfo:
    """The backend that serves `array` (by default a NumPy one), the instruction set and threads.

    Example:
        >>> ga.runtime_info().backend
        'cpu'
    """
    array = np.zeros(()) if array is None else array
    library_of(array)
    return RuntimeInfo(backend_for(array).name, INSTRUCTION_SET, threads.get_count())


def set_num_threads(count: int) -> None:
    """Set the most threads that the CPU kernels use. Results do not depend on it.

    The default is the number of cores that the process may run on, or `OMP_NUM_THREADS` if that
    is smaller.
    """
    threads.set_count(scalars.integer("count", count, 1, _MAX_THREADS))


def set_backend(name: str) -> None:
    """Choose how arrays are processed from now on, in the whole process.

    - "auto" (the default): the compiled kernels on the CPU, and each library's own operations on
      a GPU. It also serves the arrays that another choice does not concern.
    - "portable": Array API operations alone.
    - "torch": torch's multi-tensor operations, for CPU tensors too.
    - "cuda": fused kernels for CuPy arrays and torch CUDA tensors. They need CuPy 14 or newer,
      and have not yet been run on a GPU.
    """
    set_preference(name)


def _default_thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # OpenMP allows a list, with one count for each level of nesting.
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, (wanted.isdecimal() and int(wanted)) or _MAX_THREADS, _MAX_THREADS)


set_num_threads(_default_thread_count())

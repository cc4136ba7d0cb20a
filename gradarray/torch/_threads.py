"""Running the kernels on torch's own threads.

After each operation, torch's OpenMP workers spin for milliseconds on every core. A step comes just
then, so threads of our own would compete with them, and slow the next forward pass too.
"""

import contextlib
import ctypes

import torch

from .._ext import threads


class _TorchThreads(contextlib.ContextDecorator):
    """While this is entered, on any thread, jobs go to torch's team. Results are the same."""

    def __init__(self) -> None:
        # The search covers what torch links to, so this is its runtime. Some builds have none.
        entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
        self._address = ctypes.cast(entry, ctypes.c_void_p).value or 0

    def __enter__(self) -> None:
        # Asking makes torch apply its thread count to the calling thread.
        torch.get_num_threads()
        threads.lend_team(self._address)

    def __exit__(self, *_: object) -> None:
        threads.lend_team(0)


TORCH_THREADS = _TorchThreads()

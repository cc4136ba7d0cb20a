"""Counting what a block of code asks of a GPU: CuPy's or torch's, real or emulated.

with counting() as seen:
    optimizer.step(grads)
assert seen.reads == seen.synchronizations == 0

Run the block once beforehand, since compiling and first allocations may wait.
"""

import contextlib
import importlib.util
import warnings
from types import SimpleNamespace

import pytest
import torch
from libraries import GPU_LIBS

_WAITS = ("cudaStreamSynchronize", "cudaEventSynchronize", "cudaMemcpy")

needs_gpu = pytest.mark.skipif("not config.getoption('gpu')", reason="needs a GPU and --gpu")
on_gpu_libs, on_cupy, on_torch_cuda = (
    pytest.mark.parametrize(
        "lib", [lib for lib in GPU_LIBS if lib.name in names], indirect=True, ids=str
    )
    for names in (["cupy", "torch"], ["cupy"], ["torch"])
)


def counting():
    """A context whose result has, once it ends, `reads`, `synchronizations` and `launches`.

    A read is a copy to the host. An upload that blocks is a synchronization without a read.
    """
    if importlib.util.find_spec("cupy_on_cpu"):
        import cupy_on_cpu

        return cupy_on_cpu.counting()
    return _profiling()


@contextlib.contextmanager
def _profiling():
    """torch's profiler sees the CUDA calls of the whole process, so CuPy's too."""
    seen = SimpleNamespace()
    profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    with warnings.catch_warnings(action="ignore"):
        profile.start()
    try:
        yield seen
    finally:
        with warnings.catch_warnings(action="ignore"):
            profile.stop()
    events = profile.events()
    on_device = [event.name for event in events if event.device_type.name == "CUDA"]
    seen.reads = sum(name.startswith("Memcpy DtoH") for name in on_device)
    seen.launches = sum(not name.startswith(("Memcpy", "Memset")) for name in on_device)
    seen.synchronizations = sum(event.name in _WAITS for event in events)

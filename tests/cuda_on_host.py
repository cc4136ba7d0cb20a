"""A stand-in for CuPy's kernel launch, which runs a host build of the .cu files on host arrays.

The launcher, its structs and the kernels' indexing and arithmetic are then the real ones. Streams,
the driver and the device's own instructions are not.
"""

import collections
import contextlib
import ctypes
import functools
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from gradarray._arrays import library_of
from gradarray._backends.cuda import launcher

TESTS = Path(__file__).parent
FLAGS = [
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"),
    # A misaligned wide load is harmless on the host, and fatal on a device.
    *("-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error"),
    *(f"-I{TESTS}", f"-I{TESTS.parent / 'gradarray' / '_ext'}"),
]
ENTRY = """
extern "C" int launch_{0}(long blocks, int threads, const void *job, long bytes) {{
    return host::launch<{1}, {0}>(blocks, threads, job, bytes);
}}"""
MAX_ARGUMENT_BYTES = 4096

launches = collections.Counter()


@functools.cache
def _built(code):
    entries = (ENTRY.format(*found) for found in re.findall(r"KERNEL (\w+)\(const (\w+)", code))
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(folder, "kernels.cpp"), Path(folder, "kernels.so")
        source.write_text("".join(['#include "cuda_on_host.h"\n', code, *entries]))
        subprocess.run(["g++", *FLAGS, source, "-o", built], check=True)
        # This keeps the interpreter lock, as the coroutines are shared by all threads.
        return ctypes.PyDLL(built)


def _raw_kernel(code, name, options):
    entry = getattr(_built(code), f"launch_{name}")
    entry.argtypes = [ctypes.c_long, ctypes.c_int, ctypes.c_void_p, ctypes.c_long]

    def launch(grid, block, args):
        (blocks,), (threads,), (job,) = grid, block, args
        assert 0 < blocks < 2**31
        assert job.size == 1
        assert job.nbytes <= MAX_ARGUMENT_BYTES
        launches[name] += 1
        outcome = entry(blocks, threads, job.ctypes.data, job.nbytes)
        assert outcome == 0, ("the struct or block has the wrong size", "deadlock")[outcome - 1]

    return launch


CUPY = SimpleNamespace(
    RawKernel=_raw_kernel,
    cuda=SimpleNamespace(
        Device=contextlib.nullcontext,
        Stream=SimpleNamespace(from_external=contextlib.nullcontext),
    ),
)


@contextlib.contextmanager
def installed(library):
    """Makes the "cuda" backend take the named library's host arrays for device arrays."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the host build of the CUDA kernels needs Linux and g++")

    def is_on_cuda(array):
        return library_of(array).name == library and library_of(array).on_host(array)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher, "require_cupy", lambda: CUPY)
        patch.setattr(launcher, "is_on_cuda", is_on_cuda)
        patch.setattr(launcher, "_torch_stream", lambda array: (0, None))
        patch.setattr(launcher, "_kernel", functools.cache(launcher._kernel.__wrapped__))
        launches.clear()
        yield

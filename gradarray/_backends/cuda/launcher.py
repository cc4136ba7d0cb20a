"""Compiling and launching kernels through CuPy, on the stream of the library that owns an array."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import _ext
from ..._arrays import Array, library_of
from ..._errors import InvalidArgumentError
from .arguments import THREADS

Launch: TypeAlias = Callable[..., None]
"""Queues the named kernel, given a number of blocks, its one struct, and any macros it needs."""

FILES = {
    "block_norms": "norm.cu",
    "dense_step": "dense.cu",
    "count_steps": "count.cu",
    "sum_repeats": "rows.cu",
    "sum_spans": "rows.cu",
    "row_adagrad_float32": "rows.cu",
    "row_adagrad_float64": "rows.cu",
    "combine_float32": "vectors.cu",
    "combine_float64": "vectors.cu",
    "finish_measures": "vectors.cu",
}
OPTIONS = ("--std=c++17",)


@functools.cache
def require_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise InvalidArgumentError(
            "the 'cuda' backend needs CuPy 14 or newer, which could not be imported"
        ) from error
    if not hasattr(cupy.cuda.Stream, "from_external"):
        raise InvalidArgumentError(
            f"the 'cuda' backend needs CuPy 14 or newer, got {cupy.__version__}"
        )
    return cupy


def is_on_cuda(array: Array) -> bool:
    name = library_of(array).name
    on_gpu = name == "cupy" or (name == "torch" and array.is_cuda)
    # Both libraries also call AMD's devices CUDA. Warps are wider there.
    return on_gpu and not require_cupy().cuda.runtime.is_hip


def source(file: str) -> str:
    """A file with its headers written in, since CuPy's disk cache would miss a changed header."""
    text = resources.files(__package__).joinpath(file).read_text("utf-8")
    for name, package in (("common.cuh", __package__), ("generated_rules.h", _ext)):
        header = resources.files(package).joinpath(name).read_text("utf-8")
        text = text.replace(f'#include "{name}"', header)
    return text


@contextlib.contextmanager
def beside(array: Array) -> Iterator[Launch]:
    """Launch on the array's device, in order with what its library has queued there.

    A library may reuse freed memory only for later work on that stream, so temporaries need not
    outlive the launch call.
    """
    cuda = require_cupy().cuda
    if library_of(array).name == "cupy":
        with array.device:
            yield _launch
        return
    index, stream = _torch_stream(array)
    with cuda.Device(index), cuda.Stream.from_external(stream):
        yield _launch


class _ForeignStream(NamedTuple):
    """The CUDA stream protocol, which only recent releases of torch speak themselves."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def _torch_stream(tensor: Array) -> tuple[int, _ForeignStream]:
    import torch

    return tensor.device.index, _ForeignStream(torch.cuda.current_stream(tensor.device).cuda_stream)


def _launch(kernel: str, blocks: int, job: np.ndarray, macros: str = "") -> None:
    # CuPy passes a NumPy array of one element by value.
    if blocks:
        _kernel(kernel, macros)((blocks,), (THREADS,), (job,))


@functools.cache
def _kernel(name: str, macros: str = "") -> Any:
    """CuPy compiles it on its first call for each device, and keeps the binary on disk."""
    return require_cupy().RawKernel(macros + source(FILES[name]), name, options=OPTIONS)

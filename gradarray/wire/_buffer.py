"""Filling a large `bytes` object in place."""

import ctypes
import io
import mmap
from collections.abc import Callable

import numpy as np

_HUGE_PAGE = 1 << 21


def filled_bytes(length: int, fill: Callable[[np.ndarray], None]) -> bytes:
    """`length` zero bytes, after `fill` has written to them. It must keep no view of them."""
    # A BytesIO adopts these bytes and gives them back, with no copy either way.
    stream = io.BytesIO(bytes(length))
    memory = np.frombuffer(stream.getbuffer(), np.uint8)
    _ask_for_huge_pages(memory)
    fill(memory)
    del memory
    return stream.getvalue()


def _ask_for_huge_pages(memory: np.ndarray) -> None:
    """As NumPy does for its own arrays: faults on small pages cost three times the copy itself."""
    advice = getattr(mmap, "MADV_HUGEPAGE", None)
    if advice is not None and memory.size >= 2 * _HUGE_PAGE:
        aligned = memory[-memory.ctypes.data % mmap.PAGESIZE :]
        address, size = ctypes.c_void_p(aligned.ctypes.data), ctypes.c_size_t(aligned.size)
        ctypes.CDLL(None).madvise(address, size, advice)

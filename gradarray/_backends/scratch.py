"""Keeping the temporaries of a portable step small, so that memory does not run out halfway."""

import math
from collections.abc import Iterator, Sequence

from .._arrays import Array, dtype_name, library_of, work_dtype
from .interface import GroupedRows

# A block on the host fits the cache. On a device, it must be worth the launch of a kernel.
HOST_BLOCK, DEVICE_BLOCK = 1 << 17, 1 << 23
# The most arrays of a block's size that an update holds at once.
_TEMPORARIES = 20
# Less than this is not worth reserving: Python itself asks for memory in such amounts.
_SMALLEST_RESERVE = 1 << 18


def blocks(rows: GroupedRows, multiple: int = 1) -> Iterator[tuple[slice, Array]]:
    """Slices of a large gradient's rows, each with the rows' indices in the parameter."""
    values, library = rows.values, library_of(rows.values)
    height = values.shape[0]
    count = max(1, _block_size(values) * height // math.prod(values.shape) // multiple) * multiple
    for start in range(0, height, count):
        block = slice(start, min(start + count, height))
        if rows.indices is not None:
            yield block, rows.indices[block]
        else:
            device = library.device(values)
            dtype = library.dtype(library.widest("int", device))
            yield block, library.xp.arange(block.start, block.stop, dtype=dtype, device=device)


def is_large(values: Array) -> bool:
    """Whether a gradient is applied in blocks. An immutable array is replaced whole."""
    size = math.prod(values.shape)
    return size > HOST_BLOCK and library_of(values).mutable and size > _block_size(values)


def reserve(gradients: Sequence[Array]) -> None:
    """Allocate and free what an update will need, so that a shortage raises before any write."""
    largest = max(gradients, key=lambda values: math.prod(values.shape))
    library = library_of(largest)
    count = _TEMPORARIES * min(math.prod(largest.shape), _block_size(largest))
    if library.mutable and count >= _SMALLEST_RESERVE:
        library.empty((count,), work_dtype(dtype_name(largest)), library.device(largest))


def _block_size(values: Array) -> int:
    return HOST_BLOCK if library_of(values).on_host(values) else DEVICE_BLOCK

"""Stochastic rounding in Array API terms. It draws the same numbers as the compiled kernels.

The noise is a hash of the parameter's stream, its step count and the element's index, so there
is no generator to store or to share between threads. Every library with 16-bit floats has
`view`, and int32 products that wrap around.
"""

import math
import zlib
from typing import NamedTuple

from .._arrays import HALVES, Array, library_of

# Constants are written as int32 sees them.
_WRAP = 1 << 32
GOLDEN = 0x9E3779B9 - _WRAP


class Noise(NamedTuple):
    stream: int
    step: Array
    rows: Array | None = None  # the rows that the values belong to, if not all


class ShardStream(int):
    """The stream of a whole table, for a shard whose row i is row `first + i * stride` of it."""

    first: int
    stride: int


def numbering_of(stream: int | None) -> tuple[int, int]:
    return (stream.first, stream.stride) if isinstance(stream, ShardStream) else (0, 1)


def stream_for(seed: int, name: str) -> int:
    """A parameter's own sequence of noise, as a 31-bit number."""
    return zlib.crc32(f"{seed}:{name}".encode(errors="backslashreplace")) >> 1


def narrowed(values: Array, dtype: str, noise: Noise | None) -> Array:
    """Values in `dtype`: rounded to nearest, or for 16 bits stochastically if there is noise."""
    library = library_of(values)
    if noise is None or dtype not in HALVES or 0 in values.shape:
        return library.astype(values, dtype)
    xp, shape = library.xp, values.shape
    dropped = 0xFFFF if dtype == "bfloat16" else 0x1FFF
    rows, (first, stride) = noise.rows, numbering_of(noise.stream)
    rows = rows if rows is None or stride == 1 else rows * stride + first
    draws = scramble(element_indices(values, rows) ^ step_key(noise)) & dropped
    # NumPy's 0-d results are scalars, which warn when they wrap.
    values = xp.reshape(library.astype(values, "float32"), (-1,))
    bits = (values.view(library.dtype("int32")) + draws) & ~dropped
    rounded = bits.view(library.dtype("float32"))
    if dtype == "float16":
        # Below 2^-14, float16 values are evenly spaced, 2^-24 apart.
        units = values * 2.0**24
        whole = xp.floor(units)
        up = units - whole > library.astype(draws, "float32") / 8192
        spaced = (whole + library.astype(up, "float32")) * 2.0**-24
        rounded = xp.where(xp.abs(units) < 1024, spaced, rounded)
    return xp.reshape(library.astype(xp.where(xp.isnan(values), values, rounded), dtype), shape)


def reinterpreted(array: Array, dtype: str) -> Array:
    """The same bits in another dtype of the same size."""
    library = library_of(array)
    if hasattr(array, "view"):
        return array.view(library.dtype(dtype))
    # The standard has no such function.
    return library.from_host(library.to_host(array).view(dtype), dtype, library.device(array))


def element_indices(values: Array, rows: Array | None) -> Array:
    """Each value's place in its parameter, in C order, as flat int32."""
    library = library_of(values)
    xp, device = library.xp, library.device(values)
    count = math.prod(values.shape if rows is None else values.shape[1:])
    indices = xp.arange(count, dtype=library.dtype(library.widest("int", device)), device=device)
    if rows is not None:
        indices = xp.reshape(rows[:, None] * count + indices, (-1,))
    return library.astype(indices, "int32")


def step_key(noise: Noise) -> Array:
    library = library_of(noise.step)
    step = library.astype(library.xp.reshape(noise.step, (1,)), "int32")
    return scramble(step * GOLDEN + int(noise.stream))


def scramble(bits: Array) -> Array:
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * (0x85EBCA6B - _WRAP)
    bits = (bits ^ ((bits >> 13) & 0x7FFFF)) * (0xC2B2AE35 - _WRAP)
    return bits ^ ((bits >> 16) & 0xFFFF)

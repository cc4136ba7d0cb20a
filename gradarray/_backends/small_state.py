"""State in bfloat16 or in 8-bit codes, in Array API terms. _ext/small_state.h gives the same bits.

Both forms round at random and without bias: to nearest, a second moment that is multiplied by
0.999 would never decay.

Codes are made from the bits of bfloat16, which are close to a logarithm. Up to 256 neighbours in
a row form a block, and share a scale `base << 2 | (shift - 2)`. Code `c` stands for the bits
`(base + c) << shift`; code 0 is zero, and the top code is infinity. A block takes the finest
shift that spans its values, so neighbours may lie far apart.

The first slot is a mean, with signed codes, and any others are means of squares. A square below
its block's range is rounded up, since rounding it to zero would give a huge step. Where there is
a square, the mean is stored as its ratio to about the root: code `c` then stands for the bits
`(scale + c - 1024 + (square >> 8 << 3)) << 4`.
"""

import math
from collections.abc import Sequence

from .._arrays import Array, dtype_name, library_of
from .rounding import GOLDEN, Noise, element_indices, reinterpreted, scramble, step_key

BLOCK = 256
# With shorter rows the scales would take too much room, so blocks run across the rows.
_NARROWEST_ROW = 8
_SHIFTS = range(2, 6)
_INFINITE, _MAGNITUDE, _SIGN = 0x7F80, 0x7FFF, 0x8000


def blocks_cross_rows(shape: Sequence[int]) -> bool:
    return math.prod(shape[1:]) < _NARROWEST_ROW


def scales_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if blocks_cross_rows(shape):
        return (-(-math.prod(shape) // BLOCK),)
    return shape[0], -(-math.prod(shape[1:]) // BLOCK)


def expanded(values: Sequence[Array], scales: Sequence[Array]) -> list[Array]:
    """The state as float32. Without scales it is bfloat16, or the bits of that in uint16."""
    library, shape = library_of(values[0]), tuple(values[0].shape)
    if 0 in shape or dtype_name(values[0]) == "bfloat16":
        return [library.astype(array, "float32") for array in values]
    halves = [library.astype(array, "int32") for array in values]
    if scales:
        first, *others = (
            (codes, library.xp.reshape(library.astype(scale, "int32"), (*codes.shape[:2], 1)))
            for codes, scale in zip(map(_blocked, halves), scales, strict=True)
        )
        squares = [_decoded(codes, scale, 255) for codes, scale in others]
        mean = _decoded_ratios(*first, squares[0]) if squares else _decoded(*first, 127)
        halves = [_unblocked(blocks, shape) for blocks in (mean, *squares)]
    return [_as_floats(bits) for bits in halves]


def compressed(state: Sequence[Array], dtype: str, noise: Noise) -> list[Array]:
    """The values of each slot, then for codes the scales of each. `dtype` is the first slot's."""
    library, shape = library_of(state[0]), tuple(state[0].shape)
    xp, dtypes = library.xp, [dtype, *["uint8" if dtype == "int8" else dtype] * (len(state) - 1)]
    if 0 in shape:
        scales = library.zeros(scales_shape(shape), "int16", library.device(state[0]))
        return [*map(library.astype, state, dtypes), *[scales] * len(state) * (dtype == "int8")]
    # Each value's draws are uniform, and independent from step to step. That those of neighbours
    # are evenly spaced does no harm, and saves hashing each index.
    indices = element_indices(state[0], noise.rows)
    keys = [scramble(step_key(noise) + (slot + 1)) for slot in range(len(state))]

    def halved(slot: int) -> Array:
        values = xp.reshape(library.astype(state[slot], "float32"), (-1,))
        bits = reinterpreted(values, "int32") + (((keys[slot] + indices * GOLDEN) >> 16) & 0xFFFF)
        return xp.reshape(xp.where(values != values, 0x7FC0, (bits >> 16) & 0xFFFF), shape)

    def with_draws(slot: int) -> tuple[Array, Array]:
        draws = (scramble(keys[slot]) + indices * ((GOLDEN >> 16) & 0xFFFF)) & 0xFFFF
        return _blocked(halved(slot)), _blocked(xp.reshape(draws, shape))

    if dtype != "int8":
        halves = map(halved, range(len(state)))
        return [library.astype(h if dtype == "uint16" else _as_floats(h), dtype) for h in halves]
    squares = [_encoded(*with_draws(slot), 255) for slot in range(1, len(state))]
    if squares:
        pairs = [_encoded_ratios(*with_draws(0), _decoded(*squares[0], 255)), *squares]
    else:
        pairs = [_encoded(*with_draws(0), 127)]
    return [
        *map(library.astype, (_unblocked(codes, shape) for codes, _ in pairs), dtypes),
        *(library.astype(xp.reshape(scale, scales_shape(shape)), "int16") for _, scale in pairs),
    ]


def _as_floats(halves: Array) -> Array:
    xp = library_of(halves).xp
    return xp.reshape(reinterpreted(xp.reshape(halves, (-1,)) << 16, "float32"), halves.shape)


def _blocked(array: Array) -> Array:
    """As `[rows, blocks, values]`, with zeros after the end of each row."""
    library, shape = library_of(array), tuple(array.shape)
    rows = library.xp.reshape(array, (1 if blocks_cross_rows(shape) else shape[0], -1))
    height, width = rows.shape
    if width > BLOCK and width % BLOCK:
        zeros = library.zeros((height, -width % BLOCK), dtype_name(rows), library.device(rows))
        rows = library.xp.concat([rows, zeros], axis=1)
    return library.xp.reshape(rows, (height, -1, min(width, BLOCK)))


def _unblocked(blocks: Array, shape: tuple[int, ...]) -> Array:
    xp, height = library_of(blocks).xp, blocks.shape[0]
    return xp.reshape(xp.reshape(blocks, (height, -1))[:, : math.prod(shape) // height], shape)


def _decoded(codes: Array, scales: Array, top: int) -> Array:
    xp, level = library_of(codes).xp, abs(codes)
    size = (level + (scales >> 2)) << ((scales & 3) + _SHIFTS[0])
    return xp.where(level == 0, 0, xp.where(level == top, _INFINITE, size)) | (codes & _SIGN)


def _encoded(halves: Array, draws: Array, top: int) -> tuple[Array, Array]:
    """Blocks of codes and their scales. The codes are signed if the top one is 127."""
    library = library_of(halves)
    xp, size = library.xp, halves & _MAGNITUDE
    below_high = xp.max(xp.where(size < _INFINITE, size, 0), axis=2, keepdims=True) - 1
    low = xp.min(xp.where(size == 0, _INFINITE, size), axis=2, keepdims=True)
    shift = xp.full_like(low, _SHIFTS[0])
    for finer in _SHIFTS[:-1]:
        shift = shift + library.astype((below_high >> finer) - (low >> finer) > top - 3, "int32")
    base = _positive((below_high >> shift) + (2 - top))
    level = _positive(((size + (draws >> (16 - shift))) >> shift) - base)
    level = xp.where(level > top, top, level)
    if top == 127:
        level = xp.where(halves >= _SIGN, -level, level)
    else:
        level = xp.where((level == 0) & (size > 0), 1, level)
    return level, (base << 2) | (shift - _SHIFTS[0])


def _over_root(squares: Array) -> Array:
    return 1024 - ((squares >> 8) << 3)


def _decoded_ratios(codes: Array, base: Array, squares: Array) -> Array:
    size = (abs(codes) + base - _over_root(squares)) << 4
    return library_of(codes).xp.where(codes == 0, 0, size) | (codes & _SIGN)


def _encoded_ratios(halves: Array, draws: Array, squares: Array) -> tuple[Array, Array]:
    xp, level = library_of(halves).xp, ((halves & _MAGNITUDE) + (draws >> 12)) >> 4
    # Beside a square of 0 or infinity, a mean would dwarf the rest of its block. It is dropped.
    has_ratio = (level > 0) & (squares > 0) & (squares < _INFINITE)
    level = xp.where(has_ratio, level + _over_root(squares), 0)
    base = _positive(xp.max(level, axis=2, keepdims=True) - 127)
    level = _positive(level - base)
    return xp.where(halves >= _SIGN, -level, level), base


def _positive(values: Array) -> Array:
    return library_of(values).xp.where(values < 0, 0, values)

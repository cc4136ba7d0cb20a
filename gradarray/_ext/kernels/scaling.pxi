# What happens to a tile just before and just after a rule: the gradient's scale, and rounding.

from libc.float cimport FLT_MAX, FLT_MIN

cdef struct Scale:
    double on_load  # applied in double precision, at the cost of a copy
    double in_loop


cdef inline Scale split_scale(
    double factor, ElementType param, ElementType gradient
) noexcept nogil:
    """Scale on load only where float arithmetic would lose the factor or the gradient."""
    cdef bint lossy = gradient == FLOAT64 or not FLT_MIN <= fabs(factor) <= FLT_MAX
    return Scale(factor, 1) if lossy and param != FLOAT64 else Scale(1, factor)


cdef inline uint32_t scramble(uint32_t bits) noexcept nogil:
    # MurmurHash3's finaliser. _backends/rounding.py draws the same numbers.
    bits = (bits ^ (bits >> 16)) * <uint32_t>0x85EBCA6BU
    bits = (bits ^ (bits >> 13)) * <uint32_t>0xC2B2AE35U
    return bits ^ (bits >> 16)


cdef inline uint32_t noise_key(int64_t stream, double step) noexcept nogil:
    return scramble(<uint32_t>stream + <uint32_t><int64_t>step * <uint32_t>0x9E3779B9U)


cdef struct Numbering:
    # Noise is keyed by the row of the whole table, which for a shard is `first + row * stride`.
    int64_t first, stride


cdef inline Numbering numbering_of(stream):
    return Numbering(getattr(stream, "first", 0), getattr(stream, "stride", 1))


cdef inline int64_t whole_row(const Numbering* numbering, int64_t row) noexcept nogil:
    return numbering.first + row * numbering.stride


cdef void round_stochastically(
    float* tile, int64_t count, ElementType kind, uint32_t key, int64_t first_index
) noexcept nogil:
    """Move each value to one of its two 16-bit neighbours, the nearer being the likelier."""
    cdef uint32_t noise, dropped = 0xFFFF if kind == BFLOAT16 else 0x1FFF
    cdef uint32_t first = <uint32_t>first_index
    cdef float value, rounded, units, whole
    cdef int32_t i
    if kind == BFLOAT16:
        for i in range(<int32_t>count):
            noise = scramble((first + i) ^ key) & dropped
            rounded = bits_float((float_bits(tile[i]) + noise) & ~dropped)
            tile[i] = rounded if tile[i] == tile[i] else tile[i]
        return
    for i in range(<int32_t>count):
        value = tile[i]
        noise = scramble((first + i) ^ key) & dropped
        rounded = bits_float((float_bits(value) + noise) & ~dropped)
        # Below 2^-14, float16 values are evenly spaced, 2^-24 apart.
        units = value * <float>16777216
        whole = floorf(units)
        whole += <float>(units - whole > <float><int32_t>noise / <float>8192)
        rounded = whole / <float>16777216 if fabsf(units) < 1024 else rounded
        tile[i] = rounded if value == value else value

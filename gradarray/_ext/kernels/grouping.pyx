"""Checking row indices, finding their repeats by radix sort, and summing those."""

import numpy as np

from libc.string cimport memset

include "tiles.pxi"
include "rows.pxi"

cdef enum:
    MAX_DIGIT_BITS = 11


def first_outside(indices, int64_t height):
    """The position of the first of some 1-D indices that is outside [0, height), or -1."""
    cdef View view
    cdef int64_t position
    view_of(indices, &view)
    for position in range(view.size):
        if <uint64_t>index_at(&view, position) >= <uint64_t>height:
            return position
    return -1


cdef inline int64_t index_at(const View* view, int64_t position) noexcept nogil:
    return read_integer(view, view.data + position * view.strides[0])


def group(indices, int64_t height):
    """`(rows, starts, order)` for 1-D indices, or None if one is outside [0, height)."""
    cdef View view
    view_of(indices, &view)
    cdef int64_t count = view.size, position, key, row, groups = 0
    cdef bint outside = False, ascending = True
    scratch = np.empty((4, count + 1), np.int64)
    cdef int64_t* keys = <int64_t*>int64_data(scratch)
    cdef int64_t* order = keys + (count + 1)
    cdef int64_t* starts = order + (count + 1)
    cdef int64_t* rows = starts + (count + 1)
    with nogil:
        # The copy is what gets checked, so another thread cannot slip a bad index in later.
        row = 0
        for position in range(count):
            key = index_at(&view, position)
            keys[position] = key
            outside |= <uint64_t>key >= <uint64_t>height
            ascending &= row <= key
            row = key
        if outside or ascending:
            for position in range(count):
                order[position] = position
        else:
            sort_positions(keys, count, height, order, starts)
        row = -1
        for position in range(count):
            # Written without a branch: with skewed indices it could not be predicted.
            key = keys[order[position]]
            rows[groups], starts[groups] = key, position
            groups += key != row
            row = key
        starts[groups] = count
    return None if outside else (scratch[3, :groups], scratch[2, : groups + 1], scratch[1])


cdef void sort_positions(
    const int64_t* keys, int64_t count, int64_t height, int64_t* order, int64_t* spare
) noexcept nogil:
    """Fill `order` with the positions of the keys in increasing order, equal ones as listed."""
    cdef int64_t places[1 << MAX_DIGIT_BITS]
    cdef int64_t i, digit, position, total
    cdef int bits = 1, shift, sweep
    while (height - 1) >> bits:
        bits += 1
    cdef int sweeps = blocks_for(bits, MAX_DIGIT_BITS if count > 1024 else 7)
    cdef int digit_bits = blocks_for(bits, sweeps)
    cdef int64_t mask = (1 << digit_bits) - 1
    # The two buffers take turns, arranged so that the last sweep writes to `order`.
    cdef int64_t* target = order if sweeps % 2 else spare
    cdef int64_t* source = spare if sweeps % 2 else order
    for sweep in range(sweeps):
        shift = sweep * digit_bits
        memset(places, 0, (mask + 1) * sizeof(int64_t))
        for i in range(count):
            places[(keys[i] >> shift) & mask] += 1
        total = 0
        for digit in range(mask + 1):
            places[digit], total = total, total + places[digit]
        for i in range(count):
            position = source[i] if sweep else i
            digit = (keys[position] >> shift) & mask
            total = places[digit]
            places[digit], target[total] = total + 1, position
        source, target = target, source


cdef struct MergeJob:
    RowGradient gradient
    Table merged


def merge(grouped, merged):
    """Write the sum of each group to a row of `merged`, which is float32 or float64."""
    cdef MergeJob job
    gradient_of(grouped, &job.gradient)
    matching_table(merged, &job.merged, True, job.gradient.groups, job.gradient.values.row.size)
    with nogil:
        run_blocks(merge_block, &job,
                   blocks_for(job.merged.height, rows_per_block(job.merged.row.size)),
                   job.merged.row.is_tensor)


cdef void merge_block(void* job, int64_t block) noexcept nogil:
    cdef double buffer[TILE]
    if (<MergeJob*>job).merged.row.kind == FLOAT64:
        merge_groups(<MergeJob*>job, block, <double*>buffer)
    else:
        merge_groups(<MergeJob*>job, block, <float*>buffer)


cdef void merge_groups(const MergeJob* job, int64_t block, real* buffer) noexcept nogil:
    cdef int64_t width = job.merged.row.size, per_block = rows_per_block(width)
    cdef int64_t i, group, tile, count
    cdef const real* values
    cdef real* out
    for group in range(block * per_block, min((block + 1) * per_block, job.merged.height)):
        for tile in range(blocks_for(width, TILE)):
            count = min(<int64_t>TILE, width - tile * TILE)
            values = load_group(&job.gradient, group, tile * TILE, count, 1, buffer)
            out = <real*>row_at(&job.merged, group) + tile * TILE
            for i in range(count):
                out[i] = values[i]

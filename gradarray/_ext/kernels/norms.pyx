"""Norms in one read of the values.

Each fixed block gives its own norm in double precision, and those are combined in order, so the
result does not depend on the threads. Squares of float32 values cannot leave a double's range;
a tile of float64 values whose squares do is summed again, scaled.
"""

import numpy as np

from libc.math cimport hypot

include "tiles.pxi"
include "rows.pxi"

cdef enum Order:
    MAXIMUM = 0
    ABSOLUTE = 1
    EUCLIDEAN = 2


cdef struct Partial:
    # The norm is hypot(extreme, sqrt(total)) for the Euclidean order, and `total` for the others.
    double total
    double extreme


cdef inline double larger(double first, double second) noexcept nogil:
    return second if second > first or second != second else first


cdef inline double joined(double first, double second) noexcept nogil:
    # hypot would hide a NaN behind an infinity.
    return first + second if first != first or second != second else hypot(first, second)


cdef double scaled_norm(const real* tile, int64_t count) noexcept nogil:
    cdef double peak = largest_magnitude(tile, count), total = 0
    cdef int64_t i
    if not 0 < peak < INFINITY:
        return peak
    for i in range(count):
        total += (tile[i] / peak) * (tile[i] / peak)
    return peak * sqrt(total)


cdef inline void add_tile(Partial* partial, Order order, const real* tile, int64_t count) noexcept nogil:
    cdef double squares
    if order == MAXIMUM:
        partial.total = larger(partial.total, largest_magnitude(tile, count))
    elif order == ABSOLUTE:
        partial.total += sum_of_magnitudes(tile, count)
    else:
        squares = sum_of_squares(tile, count)
        if sizeof(real) == 4 or 1e-280 < squares < 1e280:
            partial.total += squares
        else:
            partial.extreme = joined(partial.extreme, scaled_norm(tile, count))


cdef inline double finish(Partial partial, Order order) noexcept nogil:
    return joined(partial.extreme, sqrt(partial.total)) if order == EUCLIDEAN else partial.total


cdef double combine(double* norms, int64_t count, Order order) noexcept nogil:
    cdef Partial partial = Partial(0, 0)
    add_tile(&partial, order, norms, count)
    return finish(partial, order)


cdef struct ArraysJob:
    const View* arrays
    int64_t count
    const int64_t* offsets  # of each array, and the end, when all are laid end to end
    Order order
    double* norms


def norm(Views arrays, double order):
    """The norm of order 1, 2 or inf of float arrays as one vector. None among them is skipped."""
    cdef ArraysJob job
    cdef int64_t i
    offsets_array = np.empty(arrays.count + 1, np.int64)
    cdef int64_t* offsets = <int64_t*>int64_data(offsets_array)
    if not arrays.complete:
        raise TypeError("the kernels cannot reach these arrays")
    cdef bint on_tensors = False
    offsets[0] = 0
    for i in range(arrays.count):
        on_tensors |= arrays.items[i].is_tensor
        offsets[i + 1] = offsets[i] + arrays.items[i].size
    cdef int64_t blocks = blocks_for(offsets[arrays.count], BLOCK)
    norms = np.empty(blocks)
    job.arrays, job.count, job.offsets = arrays.items, arrays.count, offsets
    job.order = ABSOLUTE if order == 1 else EUCLIDEAN if order == 2 else MAXIMUM
    job.norms = <double*>int64_data(norms)
    with nogil:
        run_blocks(arrays_block, &job, blocks, on_tensors)
    return combine(job.norms, blocks, job.order)


cdef void arrays_block(void* argument, int64_t block) noexcept nogil:
    cdef ArraysJob* job = <ArraysJob*>argument
    cdef double buffer[TILE]
    cdef int axes[MAX_AXES]
    cdef View flat
    cdef Partial partial = Partial(0, 0)
    cdef int64_t low = block * BLOCK, high = low + BLOCK, start, stop, count
    cdef int64_t i = count_below(job.offsets, job.count, low + 1) - 1
    while i < job.count and job.offsets[i] < high:
        start = max(low, job.offsets[i]) - job.offsets[i]
        stop = min(high, job.offsets[i + 1]) - job.offsets[i]
        if start < stop:
            memory_order(&job.arrays[i], axes)
            flatten(&job.arrays[i], axes, 0, &flat)
        while start < stop:
            count = min(<int64_t>TILE, stop - start)
            if flat.kind == FLOAT64:
                add_tile(&partial, job.order,
                         load(&flat, flat.data, start, count, 1, <double*>buffer), count)
            else:
                add_tile(&partial, job.order,
                         load(&flat, flat.data, start, count, 1, <float*>buffer), count)
            start += count
        i += 1
    job.norms[block] = finish(partial, job.order)


cdef struct RowsJob:
    RowGradient gradient
    Table mask
    double* norms


def rows_norm(grouped, mask):
    """The Euclidean norm of the rows that the mask keeps, their repeats summed first."""
    cdef RowsJob job
    gradient_of(grouped, &job.gradient)
    table_of(mask, &job.mask, False)
    cdef int64_t width = job.gradient.values.row.size
    if mask is not None:
        check_gradient(&job.gradient, job.mask.height, width)
    cdef int64_t blocks = blocks_for(job.gradient.groups, rows_per_block(width))
    norms = np.empty(blocks)
    job.norms = <double*>int64_data(norms)
    with nogil:
        run_blocks(rows_block, &job, blocks, job.gradient.values.row.is_tensor)
    return combine(job.norms, blocks, EUCLIDEAN)


cdef void rows_block(void* argument, int64_t block) noexcept nogil:
    cdef RowsJob* job = <RowsJob*>argument
    cdef RowGradient* gradient = &job.gradient
    cdef double buffer[TILE]
    cdef Partial partial = Partial(0, 0)
    cdef int64_t width = gradient.values.row.size, per_block = rows_per_block(width)
    cdef int64_t group, tile, count
    for group in range(block * per_block, min((block + 1) * per_block, gradient.groups)):
        if is_masked(&job.mask, row_of(gradient, group)):
            continue
        for tile in range(blocks_for(width, TILE)):
            count = min(<int64_t>TILE, width - tile * TILE)
            if gradient.values.row.kind == FLOAT64:
                add_tile(&partial, EUCLIDEAN,
                         load_group(gradient, group, tile * TILE, count, 1, <double*>buffer), count)
            else:
                add_tile(&partial, EUCLIDEAN,
                         load_group(gradient, group, tile * TILE, count, 1, <float*>buffer), count)
    job.norms[block] = finish(partial, EUCLIDEAN)

"""The maximum, exponentials and sum behind a softmax, in one visit to each row of float32."""

import numpy as np

from libc.math cimport NAN, isfinite, log

include "tiles.pxi"
include "rows.pxi"


cdef struct Job:
    Table scores, weights
    Table peaks, totals  # written by `exponentials`
    Table labels, losses  # for `cross_entropy`


def serves(scores):
    """Whether these are float32 rows, each contiguous, and not empty."""
    cdef Views views = Views([scores])
    cdef View* view = views.items
    return (views.complete and view.kind == FLOAT32 and view.ndim == 2 and view.size > 0
            and view.strides[1] == sizeof(float) and view.aligned)


cdef int read_rows(Job* job, scores, weights) except -1:
    table_of(scores, &job.scores, False)
    matching_table(weights, &job.weights, True, job.scores.height, job.scores.row.size)
    if not (is_direct(&job.scores.row, <float*>NULL) and is_direct(&job.weights.row, <float*>NULL)):
        raise ValueError("the rows must be contiguous float32")
    return 0


def exponentials(scores, weights, peaks, totals):
    """For each row: its peak (0 unless finite), exp(score - peak), and the total of those."""
    cdef Job job
    read_rows(&job, scores, weights)
    matching_table(peaks, &job.peaks, True, job.scores.height, 1)
    matching_table(totals, &job.totals, True, job.scores.height, 1)
    with nogil:
        run_blocks(exponentials_block, &job,
                   blocks_for(job.scores.height, rows_per_block(job.scores.row.size)),
                   job.scores.row.is_tensor)


cdef void exponentials_block(void* argument, int64_t block) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef int64_t row, per_block = rows_per_block(job.scores.row.size)
    cdef float peak
    for row in range(block * per_block, min((block + 1) * per_block, job.scores.height)):
        write_number(&job.totals.row, row_at(&job.totals, row), exponentiate(job, row, &peak))
        write_number(&job.peaks.row, row_at(&job.peaks, row), peak)


def cross_entropy(scores, labels, gradient):
    """The summed loss at integer labels, with its gradient written to `gradient`.

    It is NaN unless there is one label for each row, in range and of the same library.
    """
    cdef Job job
    cdef Views views = Views([scores, labels])
    cdef View* ids = views.items + 1
    read_rows(&job, scores, gradient)
    if not (views.complete and ids.is_tensor == views.items.is_tensor and ids.kind == SIGNED
            and ids.ndim == 1 and ids.size == job.scores.height):
        return np.nan
    table_of(labels, &job.labels, False)
    cdef int64_t block, blocks = blocks_for(job.scores.height, rows_per_block(job.scores.row.size))
    cdef double total = 0
    losses = np.empty(blocks)
    table_of(losses, &job.losses, True)
    with nogil:
        run_blocks(cross_entropy_block, &job, blocks, ids.is_tensor)
        for block in range(blocks):
            total += (<double*>row_at(&job.losses, block))[0]
    return total


cdef void cross_entropy_block(void* argument, int64_t block) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef int64_t row, i, label, width = job.scores.row.size, per_block = rows_per_block(width)
    cdef double total, loss = 0
    cdef float peak, share
    cdef float* weights
    for row in range(block * per_block, min((block + 1) * per_block, job.scores.height)):
        label = read_integer(&job.labels.row, row_at(&job.labels, row))
        if not 0 <= label < width:
            loss = NAN
            break
        total = exponentiate(job, row, &peak)
        loss += log(total) + (<double>peak - (<float*>row_at(&job.scores, row))[label])
        weights, share = <float*>row_at(&job.weights, row), <float>(1 / total)
        for i in range(width):
            weights[i] *= share
        weights[label] -= 1
    (<double*>row_at(&job.losses, block))[0] = loss


cdef inline double exponentiate(const Job* job, int64_t row, float* peak) noexcept nogil:
    cdef const float* scores = <float*>row_at(&job.scores, row)
    cdef float* weights = <float*>row_at(&job.weights, row)
    cdef int64_t i, width = job.scores.row.size
    cdef float top = largest(scores, width)
    top = top if isfinite(top) else 0
    peak[0] = top
    for i in range(width):
        weights[i] = exponential(scores[i] - top)
    return sum_of_magnitudes(weights, width)


cdef inline float largest(const float* values, int64_t count) noexcept nogil:
    # Floats order as integers once the negative ones are flipped, and that loop vectorises.
    cdef int32_t bits, top = -0x7FFFFFFF
    cdef int64_t i
    for i in range(count):
        bits = <int32_t>float_bits(values[i])
        top = max(top, bits ^ ((bits >> 31) & 0x7FFFFFFF))
    return bits_float(<uint32_t>(top ^ ((top >> 31) & 0x7FFFFFFF)))


cdef inline float exponential(float x) noexcept nogil:
    """exp(x) to about one unit in the last place, without branches. Denormals become 0."""
    # Adding 1.5 * 2^23 rounds x / ln 2 to an integer n, which lands in the lowest bits.
    cdef float shifted = x * <float>1.4426950408889634 + <float>12582912
    cdef float n = shifted - <float>12582912
    # ln 2 in two parts, the first so short that its product with n is exact.
    cdef float r = (x - n * <float>0.693145751953125) - n * <float>1.4286068203094173e-6
    cdef float series = <float>(1.0 / 720) + r * <float>(1.0 / 5040)
    series = <float>(1.0 / 120) + r * series
    series = <float>(1.0 / 24) + r * series
    series = <float>(1.0 / 6) + r * series
    series = <float>0.5 + r * series
    series = <float>1 + (r + r * r * series)
    series *= bits_float((float_bits(shifted) + 127) << 23)
    series = <float>0 if x < -87 else series
    return <float>INFINITY if x > 88 else series

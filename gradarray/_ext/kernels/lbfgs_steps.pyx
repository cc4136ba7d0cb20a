"""What an L-BFGS iteration does besides finding its direction, each in one pass.

`_backends/portable/lbfgs.py` says what each function computes. A bound is a vector, or a single
value that holds for every variable.
"""

from gradarray._ext.views cimport try_view

include "vectors.pxi"

cdef enum Operation:
    MOVE
    SLOPE
    ADVANCE
    DIFFERENCE
    FIND_FREE
    CONFINE

cdef enum:
    # Short enough that all the vectors of an operation stream from memory together.
    STRIP = 128
    SUMS = 3
    PEAKS = 2


cdef struct Totals:
    double sums[SUMS]
    double peaks[PEAKS]


cdef struct Bound:
    char* data
    bint is_single


cdef struct Job:
    Space space
    Operation operation
    char* x
    char* direction
    char* gradient
    char* old_gradient
    char* diagonal
    char* free
    char* out
    Bound lower
    Bound upper
    double factor  # the step length, or gamma
    Totals* totals


cdef inline const real* bound_tile(Bound bound, int64_t start, int64_t count, real* buffer) noexcept nogil:
    cdef int64_t i
    if not bound.is_single:
        return part(bound.data, start, buffer)
    cdef real value = (<real*>bound.data)[0]
    for i in range(count):
        buffer[i] = value
    return buffer


cdef inline void moved(
    const real* x, const real* direction, double length, const real* lower, const real* upper,
    int64_t count, real* out,
) noexcept nogil:
    cdef int64_t i
    cdef real value
    for i in range(count):
        out[i] = <real>(x[i] + length * direction[i])
    if lower != NULL:
        for i in range(count):
            value = lower[i] if out[i] < lower[i] else out[i]
            out[i] = upper[i] if value > upper[i] else value


cdef void run_tile(Job* job, Totals* totals, int64_t start, int64_t count, real* x) noexcept nogil:
    cdef double tile[STRIP]
    cdef real point[STRIP]
    cdef real lower_buffer[STRIP]
    cdef real upper_buffer[STRIP]
    cdef const real* lower = bound_tile(job.lower, start, count, lower_buffer)
    cdef const real* upper = bound_tile(job.upper, start, count, upper_buffer)
    cdef const real* gradient = part(job.gradient, start, x)
    cdef real* direction = part(job.direction, start, x)
    cdef real* old = part(job.old_gradient, start, x)
    cdef real* free = part(job.free, start, x)
    cdef real* out = part(job.out, start, x)
    cdef double factor = job.factor
    cdef real value, target
    cdef int64_t i, changed = 0
    cdef bint blocked
    if job.operation == MOVE:
        moved(x, direction, factor, lower, upper, count, out)
    elif job.operation == SLOPE:
        widen(direction, <real*>NULL, count, tile)
        if lower != NULL:
            moved(x, direction, factor, <real*>NULL, <real*>NULL, count, point)
            for i in range(count):
                tile[i] = 0 if (point[i] < lower[i]) | (point[i] > upper[i]) else tile[i]
        totals.sums[0] += dot(gradient, tile, count)
    elif job.operation == ADVANCE:
        moved(x, direction, factor, lower, upper, count, point)
        for i in range(count):
            direction[i] = point[i] - x[i]
            x[i] = point[i]
        totals.peaks[0] = max(totals.peaks[0], largest_magnitude(direction, count))
        totals.peaks[1] = max(totals.peaks[1], largest_magnitude(x, count))
    elif job.operation == DIFFERENCE:
        for i in range(count):
            value = gradient[i]
            old[i] = value - old[i]
            out[i] = value
            tile[i] = magnitude(value)
            point[i] = magnitude(x[i])
        totals.sums[2] += dot(point, tile, count)
        widen(old, free, count, tile)
        totals.sums[0] += dot(direction, tile, count)
        weigh(tile, part(job.diagonal, start, x), count)
        for i in range(count):
            tile[i] *= factor
        totals.sums[1] += dot(old, tile, count)
    elif job.operation == FIND_FREE:
        widen(gradient, part(job.diagonal, start, x), count, tile)
        for i in range(count):
            blocked = (((gradient[i] >= 0) & (factor * tile[i] >= x[i] - lower[i]))
                       | ((gradient[i] <= 0) & (factor * tile[i] <= x[i] - upper[i]))
                       | (lower[i] == upper[i]))
            value = 0 if blocked else 1
            changed += value != free[i]
            free[i] = value
        totals.sums[0] += changed
    else:
        for i in range(count):
            target = lower[i] if gradient[i] > 0 else upper[i] if gradient[i] < 0 else x[i]
            value = direction[i] if free[i] != 0 else target - x[i]
            blocked = ((value < 0) & (x[i] <= lower[i])) | ((value > 0) & (x[i] >= upper[i]))
            direction[i] = 0 if blocked else value
        widen(direction, <real*>NULL, count, tile)
        totals.sums[0] += dot(gradient, tile, count)
        totals.peaks[0] = max(totals.peaks[0], largest_magnitude(direction, count))


cdef void run_block(void* argument, int64_t block) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef Totals totals = Totals([0, 0, 0], [0, 0])
    cdef int64_t count, start = block * job.space.per_block
    cdef int64_t stop = min(start + job.space.per_block, job.space.size)
    while start < stop:
        count = min(<int64_t>STRIP, stop - start)
        if job.space.kind == FLOAT64:
            run_tile(job, &totals, start, count, <double*>job.x + start)
        else:
            run_tile(job, &totals, start, count, <float*>job.x + start)
        start += count
    job.totals[block] = totals


cdef Bound bound_of(object values, const Space* space) except *:
    cdef View view
    view_of(values, &view)
    if view.size == 1 and view.kind == space.kind:
        return Bound(view.data, True)
    return Bound(checked_data(&view, space), False)


cdef Totals run(
    Operation operation, x, direction, double factor, box, gradient=None, out=None, free=None,
    diagonal=None, old_gradient=None,
) except *:
    cdef Job job
    cdef Totals each[MOST_BLOCKS]
    cdef Totals totals = Totals([0, 0, 0], [0, 0])
    cdef int64_t block, i
    job.space = space_of(x, BLOCK)
    job.operation, job.factor, job.totals = operation, factor, each
    job.x, job.direction = data_of(x, &job.space), data_of(direction, &job.space)
    job.gradient, job.out = data_of(gradient, &job.space), data_of(out, &job.space)
    job.free, job.diagonal = data_of(free, &job.space), data_of(diagonal, &job.space)
    job.old_gradient = data_of(old_gradient, &job.space)
    job.lower = bound_of(None if box is None else box[0], &job.space)
    job.upper = bound_of(None if box is None else box[1], &job.space)
    if 0 < job.space.size <= TILE:
        run_block(&job, 0)
    else:
        with nogil:
            run_blocks(run_block, &job, job.space.blocks, job.space.on_tensors)
    for block in range(job.space.blocks):
        for i in range(SUMS):
            totals.sums[i] += each[block].sums[i]
        for i in range(PEAKS):
            totals.peaks[i] = max(totals.peaks[i], each[block].peaks[i])
    return totals


def can_read(vector):
    """Whether the kernels can take this array as it is."""
    cdef View view
    return try_view(vector, &view, True) and is_vector(&view)


def move(x, direction, double length, box):
    cdef Space space = space_of(x, BLOCK)
    out = new_like(x, &space)
    run(MOVE, x, direction, length, box, None, out)
    return out


def slope(x, direction, double length, box, gradient):
    return run(SLOPE, x, direction, length, box, gradient).sums[0]


def advance(x, direction, double length, box):
    cdef Totals totals = run(ADVANCE, x, direction, length, box)
    return x, direction, totals.peaks[0], totals.peaks[1]


def difference(x, step, old_gradient, gradient, double gamma, diagonal, free, out):
    cdef Space space = space_of(x, BLOCK)
    out = new_like(x, &space) if out is None else out
    cdef Totals totals = run(
        DIFFERENCE, x, step, gamma, None, gradient, out, free, diagonal, old_gradient
    )
    return out, old_gradient, totals.sums[0], totals.sums[1], totals.sums[2]


def find_free(x, gradient, double gamma, diagonal, box, free):
    return free, run(FIND_FREE, x, None, gamma, box, gradient, None, free, diagonal).sums[0] > 0


def confine(x, direction, gradient, box, free):
    cdef Totals totals = run(CONFINE, x, direction, 0, box, gradient, None, free)
    return direction, totals.sums[0], totals.peaks[0]

"""The L-BFGS direction, in one and a half reads of the history.

With the products s_i . y_j (i <= j) at hand, each loop of the two-loop recursion is a small
triangular solve, and the long vectors are needed in three sweeps:

1. the steps S, for their products with the gradient and with the newest y;
2. the changes Y, for r = H0 (g - Y alpha) and, while each tile is in cache, for Y . r;
3. S again, for the direction -(r + S (alpha - beta)).

No product of two y's is kept, so the diagonal H0 may change at any time. Arithmetic is in double
precision, and sums run over fixed blocks, so results do not depend on the threads.
"""

include "vectors.pxi"

cdef extern from "dots.h" nogil:
    enum: GA_GROUP
    void ga_dots_float(const float** rows, const double** tiles, int64_t count, double* sums)
    void ga_dots_double(const double** rows, const double** tiles, int64_t count, double* sums)
    void ga_paired_dots_float(const float** rows, const double** tiles, int64_t count, double* sums)
    void ga_paired_dots_double(const double** rows, const double** tiles, int64_t count, double* sums)

cdef enum:
    # A sweep takes one group of rows after another, and memory is fastest in long runs.
    RUN = 4 * TILE

cdef enum Sweep:
    PRODUCTS
    MIDDLE
    DIRECTION
    SQUARES


cdef struct Job:
    Space space
    Sweep sweep
    char** steps
    char** changes
    int64_t pairs
    int64_t stale  # how many of the newest y's lack their products
    char* gradient
    char* diagonal
    char* free
    char* out
    double gamma
    double* weights  # one for each pair
    double* sums  # `width` for each block
    int64_t width


cdef inline void take_group(
    const real** group, char** rows, int64_t first, int64_t pairs, int64_t start
) noexcept nogil:
    # A short group repeats its last row, so that every row goes through the same arithmetic.
    cdef int64_t k
    for k in range(GA_GROUP):
        group[k] = <real*>rows[min(first + k, pairs - 1)] + start


cdef inline void take_factors(
    double* factors, const double* weights, int64_t first, int64_t pairs
) noexcept nogil:
    cdef int64_t k
    for k in range(GA_GROUP):
        factors[k] = weights[first + k] if first + k < pairs else 0


cdef inline void add_rows(
    const real* base, char** rows, const double* weights, int64_t pairs, int64_t start,
    int64_t count, double* tile,
) noexcept nogil:
    """`base` plus the weighted rows."""
    cdef const real* group[GA_GROUP]
    cdef double factors[GA_GROUP]
    cdef double total
    cdef int64_t i, k, row = 0
    if pairs == 0:
        widen(base, <real*>NULL, count, tile)
    while row < pairs:
        take_group(group, rows, row, pairs, start)
        take_factors(factors, weights, row, pairs)
        for i in range(count):
            total = base[i] if row == 0 else tile[i]
            for k in range(GA_GROUP):
                total += factors[k] * group[k][i]
            tile[i] = total
        row += GA_GROUP


cdef inline void add_dots(
    char** rows, int64_t pairs, int64_t start, int64_t count, const double* tile, double* sums,
    const double* other_tile, double* other_sums, const real* unused,
) noexcept nogil:
    """Add the rows' products with a tile to its sums; so too for another tile, unless NULL."""
    cdef const real* group[GA_GROUP]
    cdef const double* tiles[2]
    cdef double totals[2 * GA_GROUP]
    cdef int64_t k, row = 0
    tiles[0], tiles[1] = tile, other_tile
    while row < pairs:
        take_group(group, rows, row, pairs, start)
        if real is float:
            (ga_dots_float if other_tile == NULL else ga_paired_dots_float)(group, tiles, count, totals)
        else:
            (ga_dots_double if other_tile == NULL else ga_paired_dots_double)(group, tiles, count, totals)
        for k in range(min(<int64_t>GA_GROUP, pairs - row)):
            sums[row + k] += totals[k]
            if other_tile != NULL:
                other_sums[row + k] += totals[GA_GROUP + k]
        row += GA_GROUP


cdef void sweep_tile(Job* job, double* sums, int64_t start, int64_t count, real* out) noexcept nogil:
    cdef double tile[RUN]
    cdef double other[RUN]
    cdef const real* gradient = part(job.gradient, start, out)
    cdef const real* free = part(job.free, start, out)
    cdef const real* values
    cdef const real* group[GA_GROUP]
    cdef double factors[GA_GROUP]
    cdef double total, gamma = job.gamma
    cdef int64_t i, k, row, pairs = job.pairs
    if job.sweep == PRODUCTS:
        # The gradient and the stale y's from the newest back, two at a time. The sums for the
        # y that is `row` from the end come `row` places after the gradient's.
        row = 0
        while row <= job.stale:
            values = gradient if row == 0 else <real*>job.changes[pairs - row] + start
            widen(values, free, count, tile)
            if row < job.stale:
                widen(<real*>job.changes[pairs - row - 1] + start, free, count, other)
            add_dots(
                job.steps, min(pairs, pairs - row + 1), start, count, tile, sums + row * pairs,
                &other[0] if row < job.stale else <double*>NULL, sums + (row + 1) * pairs, out,
            )
            row += 2
    elif job.sweep == MIDDLE:
        add_rows(gradient, job.changes, job.weights, pairs, start, count, tile)
        weigh(tile, part(job.diagonal, start, out), count)
        weigh(tile, free, count)
        for i in range(count):
            tile[i] *= gamma
            out[i] = <real>tile[i]
        add_dots(job.changes, pairs, start, count, tile, sums, NULL, NULL, out)
    elif job.sweep == DIRECTION:
        add_rows(out, job.steps, job.weights, pairs, start, count, tile)
        weigh(tile, free, count)
        for i in range(count):
            out[i] = <real>-tile[i]
        sums[0] -= dot(gradient, tile, count)
        sums[1] = max(sums[1], largest_magnitude(out, count))
    else:
        for i in range(count):
            tile[i] = 0
        row = 0
        while row < pairs:
            take_group(group, job.steps, row, pairs, start)
            take_factors(factors, job.weights, row, pairs)
            for i in range(count):
                total = tile[i]
                for k in range(GA_GROUP):
                    total += (factors[k] * group[k][i]) * (factors[k] * group[k][i])
                tile[i] = total
            row += GA_GROUP
        for i in range(count):
            out[i] = <real>sqrt(tile[i])


cdef void sweep_block(void* argument, int64_t block) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef double* sums = job.sums + block * job.width
    cdef int64_t count, start = block * job.space.per_block
    cdef int64_t stop = min(start + job.space.per_block, job.space.size)
    while start < stop:
        count = min(<int64_t>RUN, stop - start)
        if job.space.kind == FLOAT64:
            sweep_tile(job, sums, start, count, <double*>job.out + start)
        else:
            sweep_tile(job, sums, start, count, <float*>job.out + start)
        start += count


cdef void run(Job* job, Sweep sweep, int64_t width) noexcept nogil:
    """Sweep, and leave the totals at the front of `job.sums`."""
    cdef int64_t i, block
    job.sweep, job.width = sweep, width
    for i in range(job.space.blocks * width):
        job.sums[i] = 0
    run_blocks(sweep_block, job, job.space.blocks, job.space.on_tensors)
    for block in range(1, job.space.blocks):
        for i in range(width):
            if sweep == DIRECTION and i == 1:
                job.sums[i] = max(job.sums[i], job.sums[block * width + i])
            else:
                job.sums[i] += job.sums[block * width + i]


cdef void two_loops(Job* job, double* products, int64_t stride) noexcept nogil:
    """`products[j * stride + i]` is s_i . y_j. A pair without positive curvature is passed over."""
    cdef int64_t i, j, pairs = job.pairs
    cdef double* weights = job.weights
    cdef double* row
    if pairs:
        run(job, PRODUCTS, pairs * (job.stale + 1))
    for j in range(job.stale):
        row = products + (pairs - 1 - j) * stride
        for i in range(pairs):
            row[i] = job.sums[(j + 1) * pairs + i]
    for j in range(pairs - 1, -1, -1):
        row = products + j * stride
        weights[j] = -job.sums[j] / row[j] if row[j] > 0 else 0
        for i in range(j):
            job.sums[i] += weights[j] * row[i]
    run(job, MIDDLE, pairs)
    for j in range(pairs):
        row = products + j * stride
        if row[j] > 0:
            weights[j] = -weights[j] - (job.sums[j] + dot(row, weights, j)) / row[j]
    run(job, DIRECTION, 2)


cdef int find_rows(list vectors, const Space* space, char** rows) except -1:
    cdef Py_ssize_t i
    for i in range(len(vectors)):
        rows[i] = data_of(vectors[i], space)
    return 0


def direction(
    list steps, list changes, products, int64_t stale, gradient, double gamma, diagonal, free, out
):
    """The direction, in `out` if that is given, with its slope and its largest magnitude."""
    cdef Job job
    cdef View table
    job.space = space_of(gradient, 2 * TILE)
    out = new_like(gradient, &job.space) if out is None else out
    job.pairs, job.stale, job.gamma = len(steps), stale, gamma
    view_of(products, &table)
    if not (0 <= stale <= job.pairs == len(changes) and table.kind == FLOAT64 and table.ndim == 2
            and min(table.shape[0], table.shape[1]) >= job.pairs and table.strides[1] == 8):
        raise TypeError("the products do not fit the history")
    job.gradient, job.out = data_of(gradient, &job.space), data_of(out, &job.space)
    job.diagonal, job.free = data_of(diagonal, &job.space), data_of(free, &job.space)
    cdef list rows = steps + changes
    # One allocation holds the weights, the rows' addresses and the sums.
    job.weights = zeroed(3 * job.pairs + (job.space.blocks + 1) * (job.pairs * (stale + 1) + 2))
    job.steps, job.sums = <char**>(job.weights + job.pairs), job.weights + 3 * job.pairs
    job.changes = job.steps + job.pairs
    try:
        find_rows(rows, &job.space, job.steps)
        with nogil:
            two_loops(&job, <double*>table.data, table.strides[0] // 8)
        return out, job.sums[0], job.sums[1]
    finally:
        PyMem_Free(job.weights)


def root_sum_of_squares(list vectors, list weights):
    """The root of the sum of `(weight * vector) ** 2`."""
    cdef Job job
    cdef list rows = list(vectors)
    job.space = space_of(rows[0], 2 * TILE)
    out = new_like(rows[0], &job.space)
    job.pairs, job.out = len(rows), data_of(out, &job.space)
    job.gradient = job.free = NULL
    job.sums = job.weights = zeroed(2 * job.pairs)
    job.steps = <char**>(job.weights + job.pairs)
    try:
        find_rows(rows, &job.space, job.steps)
        if len(weights) != job.pairs:
            raise TypeError("each vector needs one weight")
        for row in range(job.pairs):
            job.weights[row] = weights[row]
        with nogil:
            run(&job, SQUARES, 0)
        return out
    finally:
        PyMem_Free(job.weights)

"""Row-wise Adagrad: each row is summed, measured and updated in one visit.

The rate comes from a local sum that includes the row's own gradient, and is never read back from
the accumulator. A lost update from another process can therefore not enlarge a step beyond
what this gradient allows.
"""

include "tiles.pxi"
include "rows.pxi"
include "scaling.pxi"


cdef struct Job:
    Table table, bias, accumulator, mask, row_sq
    RowGradient gradient, bias_gradient
    const RowGradient* longer  # the one whose groups are cut into blocks
    Scale scale
    double factor, lr, eps, decay
    bint stochastic
    uint32_t key, bias_key


def update(work, double factor):
    """Apply a `RowAdagradWork`, its gradients multiplied by `factor`."""
    cdef Job job
    cdef Table counter
    cdef double step
    table_of(work.table, &job.table, True)
    cdef int64_t height = job.table.height, width = job.table.row.size
    matching_table(work.accumulator, &job.accumulator, True, height, 1)
    matching_table(work.bias, &job.bias, True, height, 1)
    matching_table(work.mask, &job.mask, False, height, 1)
    matching_table(work.row_sq, &job.row_sq, False, height, 1)
    matching_table(work.step, &counter, True, 1, 1)
    gradient_of(work.gradient, &job.gradient)
    gradient_of(work.bias_gradient, &job.bias_gradient)
    check_gradient(&job.gradient, height, width)
    check_gradient(&job.bias_gradient, job.bias.height, 1)

    job.longer = &job.gradient
    if job.bias_gradient.groups > job.gradient.groups:
        job.longer = &job.bias_gradient
    job.scale = split_scale(factor, job.table.row.kind, job.gradient.values.row.kind)
    job.factor, job.lr, job.eps, job.decay = factor, work.lr, work.eps, work.decay
    step = read_number(&counter.row, counter.row.data) + 1
    job.stochastic = work.streams is not None
    if job.stochastic:
        job.key, job.bias_key = noise_key(work.streams[0], step), noise_key(work.streams[1], step)
    write_number(&counter.row, counter.row.data, step)
    if job.gradient.groups:
        mark_written(work.table)
    if job.bias_gradient.groups:
        mark_written(work.bias)
    if job.longer.groups:
        mark_written(work.accumulator)
    with nogil:
        run_blocks(update_block, &job, blocks_for(job.longer.groups, rows_per_block(width)))


cdef inline int64_t groups_before(const RowGradient* gradient, int64_t row) noexcept nogil:
    if gradient.rows == NULL:
        return min(row, gradient.groups)
    return count_below(gradient.rows, gradient.groups, row)


cdef inline int64_t row_or_end(const RowGradient* gradient, int64_t group, int64_t end) noexcept nogil:
    return row_of(gradient, group) if group < gradient.groups else end


cdef void update_block(void* job, int64_t block) noexcept nogil:
    cdef double buffers[2 * TILE]
    if (<Job*>job).table.row.kind == FLOAT64:
        update_rows(<Job*>job, block, <double*>buffers)
    else:
        update_rows(<Job*>job, block, <float*>buffers)


cdef void update_rows(const Job* job, int64_t block, real* buffers) noexcept nogil:
    """Walk the table's and the bias's groups together, over this block's range of rows."""
    cdef int64_t per_block = rows_per_block(job.table.row.size), height = job.table.height
    cdef int64_t row = 0 if block == 0 else row_of(job.longer, block * per_block)
    cdef int64_t end = row_or_end(job.longer, (block + 1) * per_block, height)
    cdef int64_t group = groups_before(&job.gradient, row)
    cdef int64_t bias_group = groups_before(&job.bias_gradient, row)
    cdef int64_t table_row, bias_row, ahead
    while True:
        table_row = row_or_end(&job.gradient, group, end)
        bias_row = row_or_end(&job.bias_gradient, bias_group, end)
        row = min(table_row, bias_row)
        if row >= end:
            return
        ahead = prefetch_ahead(&job.gradient, group)
        if ahead >= 0:
            prefetch_row(&job.table, ahead)
            ga_prefetch(row_at(&job.accumulator, ahead))
            if job.bias.height:
                ga_prefetch(row_at(&job.bias, ahead))
        update_row(job, row, group if table_row == row else -1,
                   bias_group if bias_row == row else -1, buffers)
        group += table_row == row
        bias_group += bias_row == row


cdef inline void update_row(
    const Job* job, int64_t row, int64_t group, int64_t bias_group, real* buffers
) noexcept nogil:
    cdef int64_t i, tile, count, width = job.table.row.size, tiles = blocks_for(width, TILE)
    cdef bint masked = is_masked(&job.mask, row)
    cdef double squares = 0, bias_gradient = 0, bias_buffer, gain, total, rate
    cdef const real* gradient = NULL
    cdef real* values
    cdef real kept, stride
    cdef char* at

    if group >= 0 and not masked:
        for tile in range(tiles):
            count = min(<int64_t>TILE, width - tile * TILE)
            gradient = load_group(&job.gradient, group, tile * TILE, count, job.scale.on_load, buffers)
            if sizeof(real) == 8 and job.scale.in_loop != 1:
                # Squaring first could overflow where the clipped gradient is harmless.
                for i in range(count):
                    buffers[TILE + i] = gradient[i] * job.scale.in_loop
                squares += sum_of_squares(buffers + TILE, count)
            else:
                squares += sum_of_squares(gradient, count) * job.scale.in_loop * job.scale.in_loop
    if bias_group >= 0:
        bias_gradient = load_group(&job.bias_gradient, bias_group, 0, 1, job.factor, &bias_buffer)[0]

    gain = squares if job.row_sq.height == 0 else read_number(&job.row_sq.row, row_at(&job.row_sq, row))
    if gain == 0 and squares == 0 and bias_gradient == 0:
        return
    if job.bias.height:
        gain = (gain + bias_gradient * bias_gradient) / (1 if masked else width + 1)
    else:
        gain /= max(width, 1)
    at = row_at(&job.accumulator, row)
    total = read_number(&job.accumulator.row, at) + gain
    write_number(&job.accumulator.row, at, total)
    rate = job.lr / (sqrt(total) + job.eps)

    if bias_gradient != 0:
        move_bias(job, row, rate * bias_gradient)
    if squares == 0:
        return
    at = row_at(&job.table, row)
    kept, stride = <real>(job.decay if squares > 0 else 1), <real>rate
    for tile in range(tiles):
        count = min(<int64_t>TILE, width - tile * TILE)
        if tiles > 1:
            gradient = load_group(&job.gradient, group, tile * TILE, count, job.scale.on_load, buffers)
        values = load(&job.table.row, at, tile * TILE, count, 1, buffers + TILE)
        descend(values, gradient, count, kept, stride, <real>job.scale.in_loop)
        if real is float:
            if job.stochastic and job.table.row.itemsize == 2:
                round_stochastically(values, count, job.table.row.kind, job.key,
                                     row * width + tile * TILE)
        store(&job.table.row, at, tile * TILE, count, values)


cdef inline void descend(
    real* values, const real* gradient, int64_t count, real kept, real rate, real scale
) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        values[i] = values[i] * kept - rate * (gradient[i] * scale)


cdef inline void move_bias(const Job* job, int64_t row, double change) noexcept nogil:
    cdef char* at = row_at(&job.bias, row)
    cdef double value = read_number(&job.bias.row, at) - change
    cdef float narrow = <float>value
    if job.stochastic and job.bias.row.itemsize == 2:
        round_stochastically(&narrow, 1, job.bias.row.kind, job.bias_key, row)
        value = narrow
    write_number(&job.bias.row, at, value)

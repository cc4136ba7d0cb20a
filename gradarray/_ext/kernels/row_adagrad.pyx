"""Row-wise Adagrad: each row is summed, measured and updated in one visit.

The rate comes from a local sum that includes the row's own gradient, and is never read back from
the accumulator. A lost update from another process can therefore not enlarge a step beyond
what this gradient allows.
"""

include "tiles.pxi"
include "rows.pxi"
include "scaling.pxi"


cdef extern from "plain_rows.h" nogil:
    ctypedef struct PlainRows:
        char* table
        float* accumulator
        int64_t stride, width, ahead
        int format, gradient_format
        const int64_t* rows
        const int64_t* starts
        Entries entries
        double lr, eps, decay, scale
    void update_plain_groups(const PlainRows* job, int64_t first, int64_t end, float* buffers)

cdef enum:
    ROWS_AT_ONCE = 4

cdef struct Visit:
    int64_t row
    int64_t group, bias_group  # -1 where that gradient does not list the row
    bint masked
    double squares, rate
    const void* gradient  # its last tile

cdef struct Job:
    Table table, bias, accumulator, mask, row_sq
    RowGradient gradient, bias_gradient
    const RowGradient* longer  # the one whose groups are cut into blocks
    Scale scale
    double factor, lr, eps, decay
    bint stochastic
    uint32_t key, bias_key
    Numbering numbering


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
        job.numbering = numbering_of(work.streams[0])
    write_number(&counter.row, counter.row.data, step)
    if job.gradient.groups:
        mark_written(work.table)
    if job.bias_gradient.groups:
        mark_written(work.bias)
    if job.longer.groups:
        mark_written(work.accumulator)
    with nogil:
        run_blocks(update_block, &job, blocks_for(job.longer.groups, rows_per_block(width)),
                   job.table.row.is_tensor)


cdef inline int64_t groups_before(const RowGradient* gradient, int64_t row) noexcept nogil:
    if gradient.rows == NULL:
        return min(row, gradient.groups)
    return count_below(gradient.rows, gradient.groups, row)


cdef inline int64_t row_or_end(const RowGradient* gradient, int64_t group, int64_t end) noexcept nogil:
    return row_of(gradient, group) if group < gradient.groups else end


cdef void update_block(void* job, int64_t block) noexcept nogil:
    cdef double buffers[3 * TILE]
    if (<Job*>job).table.row.kind == FLOAT64:
        update_rows(<Job*>job, block, <double*>buffers)
    elif is_plain(<Job*>job):
        update_plain_rows(<Job*>job, block, <float*>buffers)
    else:
        update_rows(<Job*>job, block, <float*>buffers)


cdef inline bint is_plain(const Job* job) noexcept nogil:
    return (
        job.gradient.rows != NULL and PACK <= job.table.row.size <= TILE
        and job.bias.height == job.mask.height == job.row_sq.height == 0
        and job.table.packed and job.gradient.values.packed and job.scale.on_load == 1
        and is_direct(&job.accumulator.row, <float*>NULL) and job.accumulator.stride == 4
        and not (job.stochastic and job.table.row.itemsize == 2)
    )


cdef void update_plain_rows(const Job* job, int64_t block, float* buffers) noexcept nogil:
    cdef const RowGradient* gradient = &job.gradient
    cdef int64_t per_block = rows_per_block(job.table.row.size), first = block * per_block
    cdef int64_t end = min(first + per_block, gradient.groups)
    cdef PlainRows plain
    plain.table, plain.accumulator = job.table.row.data, <float*>job.accumulator.row.data
    plain.stride, plain.width = job.table.stride, job.table.row.size
    plain.format, plain.gradient_format = job.table.row.kind, gradient.values.row.kind
    plain.lr, plain.eps, plain.decay, plain.scale = job.lr, job.eps, job.decay, job.scale.in_loop
    plain.rows, plain.starts, plain.entries = gradient.rows, gradient.starts, gradient.entries
    plain.ahead = rows_ahead(&job.table) // 3
    if plain.ahead:
        # The table's rows push even a small gradient out of the cache.
        plain.entries.ahead = max(plain.entries.ahead, <int64_t>FAR_AHEAD)
    plain.entries = block_of_entries(&gradient.values, &plain.entries, plain.starts[first],
                                     plain.starts[end])
    update_plain_groups(&plain, first, end, buffers)


cdef void update_rows(const Job* job, int64_t block, real* buffers) noexcept nogil:
    """Walk the table's and the bias's groups together, over this block's range of rows.

    A few rows go through each stage together. One row alone would leave the processor waiting
    on a chain of sum, root and division.
    """
    cdef int64_t width = job.table.row.size, per_block = rows_per_block(width)
    cdef int64_t row = 0 if block == 0 else row_of(job.longer, block * per_block)
    cdef int64_t end = row_or_end(job.longer, (block + 1) * per_block, job.table.height)
    cdef int64_t group = groups_before(&job.gradient, row)
    cdef int64_t bias_group = groups_before(&job.bias_gradient, row)
    cdef int64_t table_row, bias_row, i, count = 1
    cdef int64_t at_once = max(1, min(<int64_t>ROWS_AT_ONCE, 2 * TILE // max(width, 1)))
    cdef Visit visits[ROWS_AT_ONCE]
    cdef real* scratch = buffers + 2 * TILE
    while count:
        count = 0
        while count < at_once:
            table_row = row_or_end(&job.gradient, group, end)
            bias_row = row_or_end(&job.bias_gradient, bias_group, end)
            row = min(table_row, bias_row)
            if row >= end:
                break
            visits[count].row = row
            visits[count].group = group if table_row == row else -1
            visits[count].bias_group = bias_group if bias_row == row else -1
            group += table_row == row
            bias_group += bias_row == row
            count += 1
        for i in range(count):
            prefetch_group(job, visits[i].group, FAR_AHEAD)
            measure(job, &visits[i], buffers + i * width, scratch)
        for i in range(count):
            set_rate(job, &visits[i])
        for i in range(count):
            prefetch_group(job, visits[i].group, NEAR_AHEAD)
            if visits[i].squares != 0:
                move_row(job, &visits[i], buffers, scratch)


cdef inline void prefetch_group(const Job* job, int64_t group, int64_t ahead) noexcept nogil:
    cdef int64_t row = row_ahead(&job.gradient, group + ahead) if group >= 0 else -1
    if row >= 0:
        prefetch_row(&job.table, row)
        ga_prefetch(row_at(&job.accumulator, row))
        if job.bias.height:
            ga_prefetch(row_at(&job.bias, row))


cdef inline void measure(const Job* job, Visit* visit, real* buffer, real* scratch) noexcept nogil:
    cdef int64_t i, tile, count, width = job.table.row.size
    cdef double scale = job.scale.in_loop
    cdef real* gradient
    visit.masked, visit.squares = is_masked(&job.mask, visit.row), 0
    if visit.group < 0 or visit.masked:
        return
    for tile in range(blocks_for(width, TILE)):
        count = min(<int64_t>TILE, width - tile * TILE)
        gradient = load_group(&job.gradient, visit.group, tile * TILE, count, job.scale.on_load, buffer)
        visit.gradient = gradient
        if sizeof(real) == 8 and scale != 1:
            # Squaring first could overflow where the clipped gradient is harmless.
            for i in range(count):
                scratch[i] = gradient[i] * scale
            visit.squares += sum_of_squares(scratch, count)
        else:
            visit.squares += sum_of_squares(gradient, count) * scale * scale


cdef inline void set_rate(const Job* job, Visit* visit) noexcept nogil:
    """Add to the row's accumulator, and move its bias."""
    cdef int64_t row = visit.row, width = job.table.row.size
    cdef double gain = visit.squares, bias_gradient = 0, buffer, total
    cdef char* at = row_at(&job.accumulator, row)
    if visit.bias_group >= 0:
        bias_gradient = load_group(&job.bias_gradient, visit.bias_group, 0, 1, job.factor, &buffer)[0]
    if job.row_sq.height:
        gain = read_number(&job.row_sq.row, row_at(&job.row_sq, row))
    if gain == 0 and visit.squares == 0 and bias_gradient == 0:
        return
    if job.bias.height:
        gain = (gain + bias_gradient * bias_gradient) / (1 if visit.masked else width + 1)
    else:
        gain /= max(width, 1)
    total = read_number(&job.accumulator.row, at) + gain
    write_number(&job.accumulator.row, at, total)
    visit.rate = job.lr / (sqrt(total) + job.eps)
    if bias_gradient != 0:
        move_bias(job, row, visit.rate * bias_gradient)


cdef inline void move_row(const Job* job, const Visit* visit, real* buffer, real* scratch) noexcept nogil:
    cdef int64_t tile, start, count, width = job.table.row.size
    cdef char* at = row_at(&job.table, visit.row)
    cdef const real* gradient = <real*>visit.gradient
    cdef real* values
    for tile in range(blocks_for(width, TILE)):
        start = tile * TILE
        count = min(<int64_t>TILE, width - start)
        if width > TILE:
            gradient = load_group(&job.gradient, visit.group, start, count, job.scale.on_load, buffer)
        if real is float:
            if job.table.packed and not (job.stochastic and job.table.row.itemsize == 2):
                descend_packed(job.table.row.kind, at + start * job.table.row.itemsize, gradient,
                               count, <float>job.decay, <float>visit.rate, <float>job.scale.in_loop)
                continue
        values = load(&job.table.row, at, start, count, 1, scratch)
        descend(values, gradient, count, <real>job.decay, <real>visit.rate, <real>job.scale.in_loop)
        if real is float:
            if job.stochastic and job.table.row.itemsize == 2:
                round_stochastically(values, count, job.table.row.kind, job.key,
                                     whole_row(&job.numbering, visit.row) * width + start)
        store(&job.table.row, at, start, count, values)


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
        round_stochastically(&narrow, 1, job.bias.row.kind, job.bias_key, whole_row(&job.numbering, row))
        value = narrow
    write_number(&job.bias.row, at, value)

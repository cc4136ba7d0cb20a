"""The loops that carry an elementwise rule over whole arrays, or over the listed rows of one."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc

include "tiles.pxi"
include "rows.pxi"
include "scaling.pxi"
include "rules.pxi"

cdef enum:
    MAX_WRITTEN = 1 + MAX_SLOTS

cdef struct Progress:
    # What one parameter needs beside its arrays.
    double scalars[MAX_SCALARS]  # from the prologue; floats, unless the parameter is float64
    Scale scale
    bint stochastic
    uint32_t key


cdef Progress advance(
    const Rule* rule, const View* counter, ElementType param, ElementType gradient, int64_t stream
) noexcept nogil:
    """Count a step. A negative `stream` means rounding to nearest."""
    cdef Progress progress
    cdef double step = read_number(counter, counter.data) + 1
    write_number(counter, counter.data, step)
    if param == FLOAT64:
        rule.variant.double_prologue(rule.constants, rule.lr, step, progress.scalars)
    else:
        rule.variant.float_prologue(rule.constants, rule.lr, step, <float*>progress.scalars)
    progress.scale = split_scale(rule.factor, param, gradient)
    progress.stochastic = stream >= 0 and (param == FLOAT16 or param == BFLOAT16)
    progress.key = noise_key(stream, step)
    return progress


cdef inline void update_tile(
    const Rule* rule, const Progress* progress, const View* flats, char** bases, int written,
    int64_t start, int64_t count, int64_t first_index, const real* grad, real* buffers,
) noexcept nogil:
    """Update one tile of a parameter (`flats[0]`) and of its state (the rest)."""
    cdef real* tiles[MAX_WRITTEN]
    cdef int i
    cdef real scale = <real>progress.scale.in_loop
    for i in range(written):
        tiles[i] = load(&flats[i], bases[i], start, count, 1, buffers + i * TILE)
    if real is double:
        rule.variant.double_loop(progress.scalars, scale, grad, tiles, count)
    else:
        rule.variant.float_loop(<const float*>progress.scalars, scale, grad, tiles, count)
        if progress.stochastic:
            round_stochastically(tiles[0], count, flats[0].kind, progress.key, first_index)
    for i in range(written):
        store(&flats[i], bases[i], start, count, tiles[i])


cdef struct DenseJob:
    Rule rule
    int written
    int64_t count
    const View* arrays[MAX_WRITTEN]  # the parameters, then each slot of state
    const View* grads
    Progress* progress
    int64_t* offsets  # of each gradient, and the end, when all are laid end to end


@cython.final
cdef class DenseBatch:
    """Parameters with their state and gradients, checked, for one step."""

    cdef readonly Views grads
    cdef Views steps
    cdef list written
    cdef object streams

    def update(self, rule, double lr, double factor):
        """False, with nothing changed, if the rule has no generated code."""
        cdef DenseJob job
        cdef Py_ssize_t i, count = self.grads.count
        cdef Views views
        if not read_rule(rule, lr, factor, len(self.written) - 1, &job.rule):
            return False
        job.written, job.count, job.grads = len(self.written), count, self.grads.items
        for i, views in enumerate(self.written):
            job.arrays[i] = views.items
        job.progress = <Progress*>PyMem_Malloc(count * sizeof(Progress))
        job.offsets = <int64_t*>PyMem_Malloc((count + 1) * sizeof(int64_t))
        try:
            if job.progress == NULL or job.offsets == NULL:
                raise MemoryError()
            (<Views>self.written[0]).mark_written(self.grads)
            job.offsets[0] = 0
            for i in range(count):
                job.offsets[i + 1] = job.offsets[i] + job.grads[i].size
                if job.grads[i].kind != ABSENT:
                    job.progress[i] = advance(
                        &job.rule, &self.steps.items[i], job.arrays[0][i].kind, job.grads[i].kind,
                        -1 if self.streams is None else self.streams[i],
                    )
            with nogil:
                run_blocks(dense_block, &job, blocks_for(job.offsets[count], BLOCK),
                           count > 0 and job.arrays[0].is_tensor)
        finally:
            PyMem_Free(job.progress)
            PyMem_Free(job.offsets)
        return True


def bind(targets, grads):
    """A `DenseBatch`, or None unless each gradient is None or plainly fits its parameter.

    One that fits is a float array of the parameter's library and shape, in other memory.
    """
    cdef DenseBatch batch = DenseBatch.__new__(DenseBatch)
    cdef Views views, params = Views(targets.params)
    cdef Py_ssize_t i
    cdef View* counter
    if not params.complete:
        return None
    batch.grads, batch.steps = Views(grads), Views(targets.steps, True)
    batch.written = [params] + [Views(slot, True) for slot in targets.states]
    batch.streams = targets.streams
    for views in (batch.grads, batch.steps, *batch.written):
        if not views.complete or views.count != params.count:
            return None
    for i in range(params.count):
        if batch.grads.items[i].kind == ABSENT:
            continue
        counter = &batch.steps.items[i]
        if not (is_float(&batch.grads.items[i]) and counter.size == 1 and counter.itemsize >= 4
                and batch.grads.items[i].is_tensor == params.items[i].is_tensor):
            return None
        for views in batch.written:
            if not (is_float(&views.items[i]) and views.items[i].writable
                    and same_shape(&views.items[i], &batch.grads.items[i])):
                return None
    return None if any_overlap(params, batch.grads) else batch


cdef void dense_block(void* argument, int64_t block) noexcept nogil:
    cdef DenseJob* job = <DenseJob*>argument
    cdef double buffers[(MAX_WRITTEN + 1) * TILE]
    cdef int64_t low = block * BLOCK, high = low + BLOCK, start, stop
    cdef int64_t i = count_below(job.offsets, job.count, low + 1) - 1
    while i < job.count and job.offsets[i] < high:
        start = max(low, job.offsets[i]) - job.offsets[i]
        stop = min(high, job.offsets[i + 1]) - job.offsets[i]
        if start < stop and job.arrays[0][i].kind == FLOAT64:
            update_range(job, i, start, stop, <double*>buffers)
        elif start < stop:
            update_range(job, i, start, stop, <float*>buffers)
        i += 1


cdef void update_range(
    const DenseJob* job, int64_t index, int64_t start, int64_t stop, real* buffers
) noexcept nogil:
    cdef const Progress* progress = &job.progress[index]
    cdef View flats[MAX_WRITTEN]
    cdef View gradient
    cdef char* bases[MAX_WRITTEN]
    cdef int order[MAX_AXES]
    cdef int* axes = NULL
    cdef int i
    cdef int64_t count
    # Noise belongs to an element's index, so stochastic rounding keeps the logical order.
    if not progress.stochastic:
        axes = order
        memory_order(&job.arrays[0][index], axes)
    flatten(&job.grads[index], axes, 0, &gradient)
    for i in range(job.written):
        flatten(&job.arrays[i][index], axes, 0, &flats[i])
        bases[i] = flats[i].data
    while start < stop:
        count = min(<int64_t>TILE, stop - start)
        update_tile(
            &job.rule, progress, flats, bases, job.written, start, count, start,
            load(&gradient, gradient.data, start, count, progress.scale.on_load, buffers),
            buffers + TILE,
        )
        start += count


cdef struct RowsJob:
    Rule rule
    Progress progress
    int written
    Table tables[MAX_WRITTEN]
    View flats[MAX_WRITTEN]
    RowGradient gradient


def update_rows(rule, double lr, double factor, targets, Py_ssize_t index, grouped):
    """Apply a rule to the listed rows of the parameter at `index`. Returns as `update` does."""
    cdef RowsJob job
    cdef Table counter
    cdef int i
    arrays = [targets.params[index]] + [slot[index] for slot in targets.states]
    if not read_rule(rule, lr, factor, len(arrays) - 1, &job.rule):
        return False
    job.written = len(arrays)
    table_of(arrays[0], &job.tables[0], True)
    cdef int64_t height = job.tables[0].height, width = job.tables[0].row.size
    for i in range(job.written):
        matching_table(arrays[i], &job.tables[i], True, height, width)
        job.flats[i] = job.tables[i].row
    matching_table(targets.steps[index], &counter, True, 1, 1)
    gradient_of(grouped, &job.gradient)
    check_gradient(&job.gradient, height, width)
    mark_written(arrays[0])
    job.progress = advance(
        &job.rule, &counter.row, job.flats[0].kind, job.gradient.values.row.kind,
        -1 if targets.streams is None else targets.streams[index],
    )
    with nogil:
        run_blocks(rows_block, &job, blocks_for(job.gradient.groups, rows_per_block(width)),
                   job.flats[0].is_tensor)
    return True


cdef void rows_block(void* job, int64_t block) noexcept nogil:
    cdef double buffers[(MAX_WRITTEN + 1) * TILE]
    if (<RowsJob*>job).flats[0].kind == FLOAT64:
        update_groups(<RowsJob*>job, block, <double*>buffers)
    else:
        update_groups(<RowsJob*>job, block, <float*>buffers)


cdef void update_groups(const RowsJob* job, int64_t block, real* buffers) noexcept nogil:
    cdef int64_t width = job.flats[0].size, per_block = rows_per_block(width)
    cdef int64_t group, row, tile, start, count
    cdef char* bases[MAX_WRITTEN]
    cdef int i
    for group in range(block * per_block, min((block + 1) * per_block, job.gradient.groups)):
        row = row_of(&job.gradient, group)
        prefetch_group(job, group + FAR_AHEAD)
        prefetch_group(job, group + NEAR_AHEAD)
        for i in range(job.written):
            bases[i] = row_at(&job.tables[i], row)
        for tile in range(blocks_for(width, TILE)):
            start = tile * TILE
            count = min(<int64_t>TILE, width - start)
            update_tile(
                &job.rule, &job.progress, job.flats, bases, job.written, start, count,
                row * width + start,
                load_group(&job.gradient, group, start, count, job.progress.scale.on_load, buffers),
                buffers + TILE,
            )


cdef inline void prefetch_group(const RowsJob* job, int64_t group) noexcept nogil:
    cdef int64_t row = row_ahead(&job.gradient, group)
    cdef int i
    for i in range(job.written if row >= 0 else 0):
        prefetch_row(&job.tables[i], row)

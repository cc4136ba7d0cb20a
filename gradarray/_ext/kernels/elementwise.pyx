"""The loops that carry an elementwise rule over whole arrays, or over the listed rows of one."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy, memset

include "tiles.pxi"
include "rows.pxi"
include "scaling.pxi"
include "programs.pxi"
include "rules.pxi"
include "storage.pxi"
include "targets.pxi"

cdef enum:
    # The parameter, its state, and its master copy.
    MAX_WRITTEN = 2 + MOST_SLOTS
    SHORT_TILE = 256
    # Buffers that lie a whole page apart would be taken for one another by the processor.
    PITCH = TILE + 272


cdef inline void update_tile(
    const Rule* rule, const Progress* progress, const View* flats, char** bases,
    int64_t start, int64_t count, int64_t first_index, int64_t noise_index, const real* grad,
    real* buffers,
) noexcept nogil:
    """Update one tile of a parameter (`flats[0]`), its state and its master copy (the last)."""
    cdef real* tiles[MAX_WRITTEN]
    cdef real* param
    cdef int i, last = 1 + rule.slots
    cdef real scale = <real>progress.scale.in_loop
    cdef bint is_small = progress.small.itemsize != 0
    for i in range(last):
        tiles[i] = buffers + i * PITCH
        if i == 0 or not is_small:
            tiles[i] = load(&flats[i], bases[i], start, count, 1, tiles[i])
    if is_small:
        read_small(&progress.small, first_index, count, tiles + 1)
    if real is double:
        if rule.variant == NULL:
            run_body(&rule.code[1], progress.scalars, scale, grad, tiles, last, count)
        else:
            rule.variant.double_loop(progress.scalars, scale, grad, tiles, count)
    else:
        if progress.has_master:
            param = tiles[0]
            tiles[0] = load(&flats[last], bases[last], start, count, 1, buffers + last * PITCH)
            refresh_master(tiles[0], param, count, flats[0].kind)
        if rule.variant == NULL:
            run_body(&rule.code[0], progress.scalars, scale, grad, tiles, last, count)
        else:
            rule.variant.float_loop(<const float*>progress.scalars, scale, grad, tiles, count)
        if progress.has_master:
            store(&flats[last], bases[last], start, count, tiles[0])
        elif progress.stochastic:
            round_stochastically(tiles[0], count, flats[0].kind, progress.key, noise_index)
    for i in range(1 if is_small else last):
        store(&flats[i], bases[i], start, count, tiles[i])
    if is_small:
        write_small(&progress.small, first_index, count, tiles + 1)


cdef struct DenseJob:
    Rule rule
    int64_t count
    const View* arrays[MAX_WRITTEN]  # the parameters, each slot of state, the master copies
    const View* grads
    Progress* progress
    int64_t* offsets  # of each gradient, and the end, when all are laid end to end


@cython.final
cdef class DenseBatch:
    """Parameters with their state and gradients, checked, for one step."""

    cdef readonly Views grads
    cdef Stored stored

    def update(self, rule, double lr, double factor):
        """False, with nothing changed, if the kernels cannot run the rule."""
        cdef DenseJob job
        cdef Py_ssize_t i, count = self.grads.count
        cdef Stored stored = self.stored
        cdef Views views
        kept = read_rule(rule, lr, factor, len(stored.states), &job.rule)
        if kept is None:
            return False
        job.count, job.grads = count, self.grads.items
        for i, views in enumerate([stored.params, *stored.states, stored.masters]):
            job.arrays[i] = NULL if views is None else views.items
        job.progress = <Progress*>PyMem_Malloc(count * sizeof(Progress))
        job.offsets = <int64_t*>PyMem_Malloc((count + 1) * sizeof(int64_t))
        try:
            if job.progress == NULL or job.offsets == NULL:
                raise MemoryError()
            stored.params.mark_written(self.grads)
            job.offsets[0] = 0
            for i in range(count):
                job.offsets[i + 1] = job.offsets[i] + job.grads[i].size
                if job.grads[i].kind != ABSENT:
                    stored.advance(&job.rule, i, job.grads[i].kind, &job.progress[i])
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
    cdef Stored stored = stored_in(targets)
    cdef const View* grad
    cdef Py_ssize_t i
    if stored is None:
        return None
    batch.stored, batch.grads = stored, Views(grads)
    if not batch.grads.complete or batch.grads.count != stored.params.count:
        return None
    for i in range(stored.params.count):
        grad = &batch.grads.items[i]
        if grad.kind != ABSENT and not (
            is_float(grad) and grad.is_tensor == stored.params.items[i].is_tensor
            and same_shape(grad, &stored.params.items[i]) and stored.fits(i)
        ):
            return None
    return None if any_overlap(stored.params, batch.grads) else batch


cdef void dense_block(void* argument, int64_t block) noexcept nogil:
    cdef DenseJob* job = <DenseJob*>argument
    cdef double memory[(MAX_WRITTEN + 1) * PITCH]
    cdef char* buffers = on_cache_line(memory)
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
    cdef int i, written = 1 + job.rule.slots + progress.has_master
    cdef int64_t count
    # While a tile is worked on in several passes, memory would stand idle. So tiles are then
    # short, and later ones are asked for meanwhile.
    cdef bint converts = progress.small.itemsize or progress.has_master
    cdef int64_t longest = SHORT_TILE if converts or job.rule.variant == NULL else TILE
    # Noise belongs to an element's index, so stochastic rounding keeps the logical order.
    if not (progress.stochastic or progress.small.itemsize):
        axes = order
        memory_order(&job.arrays[0][index], axes)
    flatten(&job.grads[index], axes, 0, &gradient)
    for i in range(written):
        flatten(&job.arrays[i][index], axes, 0, &flats[i])
        bases[i] = flats[i].data
    # A block of codes is encoded as a whole, by the thread whose range holds its end.
    start = block_start(&progress.small, start)
    if stop < gradient.size:
        stop = block_start(&progress.small, stop)
    while start < stop:
        count = stop - start
        if count > longest:
            count = block_start(&progress.small, start + longest) - start
        if longest < TILE:
            prefetch_run(&gradient, start + 2 * longest, longest)
            for i in range(written):
                prefetch_run(&flats[i], start + 2 * longest, longest)
        update_tile(
            &job.rule, progress, flats, bases, start, count, start, start,
            load(&gradient, gradient.data, start, count, progress.scale.on_load, buffers),
            buffers + PITCH,
        )
        start += count


cdef inline void prefetch_run(const View* flat, int64_t start, int64_t count) noexcept nogil:
    cdef int64_t line
    if flat.ndim == 1 and flat.strides[0] == flat.itemsize and start + count <= flat.size:
        for line in range(count * flat.itemsize // CACHE_LINE):
            ga_prefetch(flat.data + start * flat.itemsize + line * CACHE_LINE)


cdef struct RowsJob:
    Rule rule
    Progress progress
    int written
    Table tables[MAX_WRITTEN]
    View flats[MAX_WRITTEN]
    RowGradient gradient
    Numbering numbering


def update_rows(rule, double lr, double factor, targets, Py_ssize_t index, grouped):
    """Apply a rule to the listed rows of the parameter at `index`. Returns as `update` does."""
    cdef RowsJob job
    cdef Stored stored = stored_in(targets, slice(index, index + 1))
    cdef int i
    kept = None if stored is None else read_rule(rule, lr, factor, len(stored.states), &job.rule)
    if kept is None:
        return False
    if not stored.fits(0):
        raise ValueError("the state does not match its parameter")
    arrays = [targets.params[index]] + [slot[index] for slot in targets.states]
    if targets.masters is not None and targets.masters[index] is not None:
        arrays.append(targets.masters[index])
    job.written = len(arrays)
    for i in range(job.written):
        table_of(arrays[i], &job.tables[i], False)
        job.flats[i] = job.tables[i].row
    cdef int64_t height = job.tables[0].height, width = job.tables[0].row.size
    # Such rows share blocks of codes, so they cannot be updated one by one.
    if stored.scales and width < NARROWEST_ROW:
        return False
    gradient_of(grouped, &job.gradient)
    check_gradient(&job.gradient, height, width)
    job.numbering = numbering_of(None if targets.streams is None else targets.streams[index])
    mark_written(arrays[0])
    stored.advance(&job.rule, 0, job.gradient.values.row.kind, &job.progress)
    with nogil:
        run_blocks(rows_block, &job, blocks_for(job.gradient.groups, rows_per_block(width)),
                   job.flats[0].is_tensor)
    return True


cdef void rows_block(void* job, int64_t block) noexcept nogil:
    cdef double memory[(MAX_WRITTEN + 1) * PITCH]
    cdef char* buffers = on_cache_line(memory)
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
                &job.rule, &job.progress, job.flats, bases, start, count,
                row * width + start, whole_row(&job.numbering, row) * width + start,
                load_group(&job.gradient, group, start, count, job.progress.scale.on_load, buffers),
                buffers + PITCH,
            )


cdef inline void prefetch_group(const RowsJob* job, int64_t group) noexcept nogil:
    cdef int64_t row = row_ahead(&job.gradient, group)
    cdef int i
    for i in range(job.written if row >= 0 else 0):
        prefetch_row(&job.tables[i], row)

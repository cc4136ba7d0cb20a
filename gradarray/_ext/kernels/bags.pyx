"""Sums, maxima and dot products over bags of a table's rows, read where they lie.

Bag `b` holds `ids[starts[b]:starts[b + 1]]`. Both are contiguous int64 arrays that have been checked,
and that nothing else refers to. One thread works through a whole bag in order, so the results do not
depend on the thread count.
"""

from gradarray._ext.threads cimport BlockTask

include "tiles.pxi"
include "rows.pxi"

cdef struct Job:
    Table table
    Entries entries
    const int64_t* starts
    int64_t bags, per_block
    Table per_bag  # a row for each bag: the result, or the queries
    void* out  # the dot products, or the positions of the maxima
    bint mean


cdef int run(Job* job, BlockTask task, table, ids, starts, weights, per_bag, bint written) except -1:
    table_of(table, &job.table, False)
    entries_of(&job.table, ids, job.table.stride, weights, &job.entries)
    job.starts, job.bags = int64_data(starts), len(starts) - 1
    matching_table(per_bag, &job.per_bag, written, job.bags, job.table.row.size)
    job.per_block = max(1, 2 * rows_per_block(job.table.row.size) * job.bags
                        // max(job.entries.count, job.bags, 1))
    with nogil:
        run_blocks(task, job, blocks_for(job.bags, job.per_block), job.table.row.is_tensor)
    return 0


def pool(table, ids, starts, weights, bint mean, out):
    """Write each bag's weighted sum or mean. `weights` is contiguous, in the table's work dtype."""
    cdef Job job
    job.mean = mean
    run(&job, pool_block, table, ids, starts, weights, out, True)


def dots(table, ids, starts, queries, out):
    """Write each row's product with its bag's query. `out` is contiguous, in the work dtype."""
    cdef Job job
    job.out = <void*>int64_data(out)
    run(&job, dots_block, table, ids, starts, None, queries, False)


def largest(table, ids, starts, out, positions):
    """Write each column's maximum, and where it first stands in `ids`: 0 and -1 for an empty bag."""
    cdef Job job
    job.out = <void*>int64_data(positions)
    run(&job, largest_block, table, ids, starts, None, out, True)


cdef inline int64_t end_of(const Job* job, int64_t block) noexcept nogil:
    return min((block + 1) * job.per_block, job.bags)


cdef inline Entries entries_in(const Job* job, int64_t block) noexcept nogil:
    return block_of_entries(&job.table, &job.entries, job.starts[block * job.per_block],
                            job.starts[end_of(job, block)])


cdef void pool_block(void* job, int64_t block) noexcept nogil:
    cdef double buffer[TILE]
    if (<Job*>job).table.row.kind == FLOAT64:
        pool_bags(<Job*>job, block, <double*>buffer)
    else:
        pool_bags(<Job*>job, block, <float*>buffer)


cdef void pool_bags(const Job* job, int64_t block, real* buffer) noexcept nogil:
    cdef int64_t i, bag, tile, start, count, size, width = job.table.row.size
    cdef bint direct = is_direct(&job.per_bag.row, buffer)
    cdef real* total
    cdef Entries entries = entries_in(job, block)
    for bag in range(block * job.per_block, end_of(job, block)):
        size = job.starts[bag + 1] - job.starts[bag]
        for tile in range(blocks_for(width, TILE)):
            start, count = tile * TILE, min(<int64_t>TILE, width - tile * TILE)
            total = <real*>row_at(&job.per_bag, bag) + start if direct else buffer
            sum_entries(&job.table, &entries, job.starts[bag], job.starts[bag + 1], start, count, 1,
                        total)
            if job.mean and size > 1:
                for i in range(count):
                    total[i] /= <real>size
            store(&job.per_bag.row, row_at(&job.per_bag, bag), start, count, total)


cdef void dots_block(void* job, int64_t block) noexcept nogil:
    cdef double buffers[2 * TILE]
    if (<Job*>job).table.row.kind == FLOAT64:
        dot_bags(<Job*>job, block, <double*>buffers)
    else:
        dot_bags(<Job*>job, block, <float*>buffers)


cdef void dot_bags(const Job* job, int64_t block, real* buffers) noexcept nogil:
    cdef int64_t bag, entry, tile, start, count, width = job.table.row.size
    cdef real* out = <real*>job.out
    cdef const real* query
    cdef Entries entries = entries_in(job, block)
    for bag in range(block * job.per_block, end_of(job, block)):
        for entry in range(job.starts[bag], job.starts[bag + 1]):
            out[entry] = 0
        for tile in range(blocks_for(width, TILE)):
            start, count = tile * TILE, min(<int64_t>TILE, width - tile * TILE)
            query = load(&job.per_bag.row, row_at(&job.per_bag, bag), start, count, 1, buffers)
            for entry in range(job.starts[bag], job.starts[bag + 1]):
                out[entry] += dot(&job.table, entry_at(&job.table, &entries, entry), start,
                                  count, query, buffers + TILE)


cdef inline real dot(
    const Table* table, char* at, int64_t start, int64_t count, const real* query, real* buffer
) noexcept nogil:
    cdef real lanes[4]
    cdef int64_t i, lane
    if real is float:
        if table.packed:
            return dot_packed(table.row.kind, at + start * table.row.itemsize, query, count)
    cdef const real* row = load(&table.row, at, start, count, 1, buffer)
    for lane in range(4):
        lanes[lane] = 0
    for i in range(count // 4):
        for lane in range(4):
            lanes[lane] += row[4 * i + lane] * query[4 * i + lane]
    for i in range(count - count % 4, count):
        lanes[0] += row[i] * query[i]
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])


cdef void largest_block(void* job, int64_t block) noexcept nogil:
    cdef double buffers[2 * TILE]
    if (<Job*>job).table.row.kind == FLOAT64:
        largest_of_bags(<Job*>job, block, <double*>buffers)
    else:
        largest_of_bags(<Job*>job, block, <float*>buffers)


cdef void largest_of_bags(const Job* job, int64_t block, real* buffers) noexcept nogil:
    cdef int64_t i, bag, entry, first, tile, start, count, width = job.table.row.size
    cdef int64_t* positions
    cdef real* peaks = buffers + TILE
    cdef const real* row
    cdef bint wins
    cdef Entries entries = entries_in(job, block)
    for bag in range(block * job.per_block, end_of(job, block)):
        first = job.starts[bag] if job.starts[bag] < job.starts[bag + 1] else -1
        for tile in range(blocks_for(width, TILE)):
            start, count = tile * TILE, min(<int64_t>TILE, width - tile * TILE)
            positions = <int64_t*>job.out + bag * width + start
            for i in range(count):
                peaks[i], positions[i] = 0 if first < 0 else -INFINITY, first
            for entry in range(job.starts[bag], job.starts[bag + 1]):
                row = load(&job.table.row, entry_at(&job.table, &entries, entry), start, count,
                           1, buffers)
                for i in range(count):
                    # The first NaN wins, and stays.
                    wins = (not row[i] <= peaks[i]) & (peaks[i] == peaks[i])
                    peaks[i] = row[i] if wins else peaks[i]
                    positions[i] = entry if wins else positions[i]
            scatter(&job.per_bag.row, row_at(&job.per_bag, bag), start, count, peaks)

# Reading arrays by rows, and a gradient whose rows may be listed several times.

cdef extern from "row_loops.h" nogil:
    enum: PACK
    ctypedef struct Entries:
        const char* base
        const int64_t* places
        const void* weights
        int64_t stride, count, ahead
    const char* entry_row(const Entries* entries, int64_t entry)
    void prefetch_bytes(const char* at, int64_t bytes)
    void sum_packed_entries(int format, const Entries* entries, int64_t first, int64_t end,
                            int64_t start, int64_t count, float* out)
    float dot_packed(int format, const char* row, const float* other, int64_t count)
    void descend_packed(int format, char* row, const float* gradient, int64_t count, float kept,
                        float rate, float scale)

cdef enum:
    CACHE_LINE = 64
    # Rows are visited in no order that the processor can guess, so they are asked for ahead.
    # It drops such requests when it is busy, and asking twice is measurably faster.
    FAR_AHEAD = 8
    NEAR_AHEAD = 4
    PREFETCH_BYTES = 1024
    # Rows that take no more than this are likely to be in the cache already.
    CACHED_BYTES = 1 << 19
    # A loop that does little with each row must ask this far ahead to cover the latency of memory.
    BYTES_AHEAD = 12288
    MOST_AHEAD = 48

cdef struct Table:
    View row  # flat, with `data` at row 0
    int64_t height
    int64_t stride
    int64_t prefetched  # bytes of each row
    bint packed  # whether the loops of row_loops.h can read it

cdef struct RowGradient:
    Table values
    int64_t groups  # distinct rows
    # Both NULL for a dense gradient. Group g is row rows[g], the sum of the entries from
    # starts[g] to starts[g + 1]. Their weights are double for float64 values, and otherwise float.
    const int64_t* rows
    const int64_t* starts
    Entries entries


cdef int table_of(object array, Table* table, bint written) except -1:
    cdef View view
    view_of(array, &view)
    table.packed = False
    if view.kind == ABSENT:
        table.row.kind, table.row.size, table.row.is_tensor, table.height = ABSENT, 0, False, 0
        return 0
    if written and not (view.writable and (is_float(&view) or view.itemsize >= 4)):
        raise ValueError("an array to be updated is read-only or of the wrong dtype")
    table.height = view.shape[0] if view.ndim else 1
    table.stride = view.strides[0] if view.ndim else 0
    flatten(&view, NULL, 1, &table.row)
    table.prefetched = 0
    if table.row.ndim == 1 and table.row.strides[0] == view.itemsize:
        table.prefetched = min(table.row.size * view.itemsize, <int64_t>PREFETCH_BYTES)
        table.packed = FLOAT16 <= view.kind <= FLOAT32
    return 0


cdef int matching_table(
    object array, Table* table, bint written, int64_t height, int64_t width
) except -1:
    table_of(array, table, written)
    if array is not None and (table.height != height or table.row.size != width):
        raise ValueError("an array's shape does not match its table's")
    return 0


cdef const int64_t* int64_data(object array) except? NULL:
    """NULL for None."""
    cdef View view
    view_of(array, &view)
    return <int64_t*>view.data


cdef int gradient_of(object grouped, RowGradient* gradient) except -1:
    """Read a `GroupedRows`, whose groups come from grouping.pyx; None has no rows."""
    table_of(None if grouped is None else grouped.values, &gradient.values, False)
    gradient.groups = gradient.values.height
    gradient.rows = gradient.starts = NULL
    if grouped is not None and grouped.indices is not None:
        gradient.groups = len(grouped.indices)
        gradient.rows = int64_data(grouped.indices)
        gradient.starts = int64_data(grouped.starts)
        entries_of(&gradient.values, grouped.places, 1, grouped.weights, &gradient.entries)
    return 0


cdef int entries_of(
    const Table* table, object places, int64_t stride, object weights, Entries* entries
) except -1:
    entries.base, entries.stride = table.row.data, stride
    entries.places, entries.count = int64_data(places), len(places)
    entries.weights = int64_data(weights)
    entries.ahead = rows_ahead(table)
    return 0


cdef int check_gradient(const RowGradient* gradient, int64_t height, int64_t width) except -1:
    if gradient.groups and (
        gradient.values.row.size != width or row_of(gradient, gradient.groups - 1) >= height
    ):
        raise ValueError("a gradient's shape does not match its table's")
    return 0


cdef inline char* row_at(const Table* table, int64_t row) noexcept nogil:
    return table.row.data + row * table.stride


cdef inline int64_t row_of(const RowGradient* gradient, int64_t group) noexcept nogil:
    return group if gradient.rows == NULL else gradient.rows[group]


cdef inline int64_t rows_per_block(int64_t width) noexcept nogil:
    return max(1, BLOCK // max(width, 32))


cdef inline bint is_masked(const Table* mask, int64_t row) noexcept nogil:
    return mask.row.kind != ABSENT and read_number(&mask.row, row_at(mask, row)) == 0


cdef inline void prefetch_row(const Table* table, int64_t row) noexcept nogil:
    cdef char* at = row_at(table, row)
    cdef char* end = at + table.prefetched
    at -= <size_t>at % CACHE_LINE
    while at < end:
        ga_prefetch(at)
        at += CACHE_LINE


cdef inline int64_t rows_ahead(const Table* table) noexcept nogil:
    if table.height * table.prefetched <= CACHED_BYTES:
        return 0
    return min(BYTES_AHEAD // table.prefetched, <int64_t>MOST_AHEAD)


cdef inline Entries block_of_entries(
    const Table* table, const Entries* entries, int64_t first, int64_t end
) noexcept nogil:
    """The entries for one thread's block: its first rows are asked for, and none past its end."""
    cdef Entries own = entries[0]
    cdef int64_t entry
    own.count = end
    for entry in range(first, min(first + own.ahead, end)):
        prefetch_bytes(entry_row(&own, entry), table.prefetched)
    return own


cdef inline int64_t row_ahead(const RowGradient* gradient, int64_t group) noexcept nogil:
    """The row of a later group, or -1 if there is none or the rows come in order anyway."""
    return gradient.rows[group] if gradient.rows != NULL and group < gradient.groups else -1


cdef inline char* entry_at(const Table* table, const Entries* entries, int64_t entry) noexcept nogil:
    """The row of an entry. That of a later one is asked for."""
    if entries.ahead and entry + entries.ahead < entries.count:
        prefetch_bytes(entry_row(entries, entry + entries.ahead), table.prefetched)
    return <char*>entry_row(entries, entry)


cdef inline real* load_group(
    const RowGradient* gradient, int64_t group, int64_t start, int64_t count, double scale,
    real* buffer,
) noexcept nogil:
    """One tile of a row's gradient, with its repeats summed in the order they were listed."""
    cdef const Table* values = &gradient.values
    if gradient.rows == NULL:
        return load(&values.row, row_at(values, group), start, count, scale, buffer)
    sum_entries(values, &gradient.entries, gradient.starts[group], gradient.starts[group + 1],
                start, count, scale, buffer)
    return buffer


cdef inline void sum_entries(
    const Table* table, const Entries* entries, int64_t first, int64_t end, int64_t start,
    int64_t count, double scale, real* total,
) noexcept nogil:
    """One tile of the weighted sum of some entries."""
    if real is float:
        if table.packed and scale == 1 and count >= PACK:
            sum_packed_entries(table.row.kind, entries, first, end, start, count, total)
            return
    sum_any_entries(table, entries, first, end, start, count, scale, total)


cdef void sum_any_entries(
    const Table* table, const Entries* entries, int64_t first, int64_t end, int64_t start,
    int64_t count, double scale, real* total,
) noexcept nogil:
    cdef real buffer[TILE]
    cdef const real* tile
    cdef real weight = 1
    cdef double on_load = scale
    cdef int64_t i, entry
    for i in range(count):
        total[i] = 0
    for entry in range(first, end):
        if entries.weights != NULL and table.row.kind != FLOAT64:
            weight = (<const float*>entries.weights)[entry]
        elif entries.weights != NULL and sizeof(real) == 8:
            weight = (<const double*>entries.weights)[entry]
        elif entries.weights != NULL:
            # Neither factor need fit a float, if their scaled product does.
            on_load = scale * (<const double*>entries.weights)[entry]
        tile = load(&table.row, entry_at(table, entries, entry), start, count, on_load, <real*>buffer)
        for i in range(count):
            total[i] += weight * tile[i]

# Reading arrays by rows, and a gradient whose rows may be listed several times.

cdef enum:
    CACHE_LINE = 64
    # Rows are visited in no order that the processor can guess, so they are asked for ahead.
    # It drops such requests when it is busy, and asking twice is measurably faster.
    FAR_AHEAD = 8
    NEAR_AHEAD = 4
    PREFETCH_BYTES = 1024

cdef struct Table:
    View row  # flat, with `data` at row 0
    int64_t height
    int64_t stride
    int64_t prefetched  # bytes of each row

cdef struct RowGradient:
    Table values
    int64_t groups  # distinct rows
    # All NULL for a dense gradient. Group g is row rows[g], the sum of the values at
    # order[starts[g]:starts[g + 1]].
    const int64_t* rows
    const int64_t* starts
    const int64_t* order


cdef int table_of(object array, Table* table, bint written) except -1:
    cdef View view
    view_of(array, &view)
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
    return 0


cdef int matching_table(
    object array, Table* table, bint written, int64_t height, int64_t width
) except -1:
    table_of(array, table, written)
    if array is not None and (table.height != height or table.row.size != width):
        raise ValueError("an array's shape does not match its table's")
    return 0


cdef const int64_t* int64_data(object array) except? NULL:
    cdef View view
    view_of(array, &view)
    return <int64_t*>view.data


cdef int gradient_of(object grouped, RowGradient* gradient) except -1:
    """Read a `GroupedRows`, whose groups come from grouping.pyx; None has no rows."""
    table_of(None if grouped is None else grouped.values, &gradient.values, False)
    gradient.groups = gradient.values.height
    gradient.rows = gradient.starts = gradient.order = NULL
    if grouped is not None and grouped.indices is not None:
        gradient.groups = len(grouped.indices)
        gradient.rows = int64_data(grouped.indices)
        gradient.starts = int64_data(grouped.starts)
        gradient.order = int64_data(grouped.order)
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


cdef inline int64_t row_ahead(const RowGradient* gradient, int64_t group) noexcept nogil:
    """The row of a later group, or -1 if there is none or the rows come in order anyway."""
    return gradient.rows[group] if gradient.rows != NULL and group < gradient.groups else -1


cdef inline void prefetch_entry(const Table* values, const int64_t* order, int64_t entry) noexcept nogil:
    prefetch_row(values, order[min(entry, values.height - 1)])


cdef inline char* entry_at(const Table* values, const int64_t* order, int64_t entry) noexcept nogil:
    """The values of an entry in sorted order. Those of the next few are asked for."""
    prefetch_entry(values, order, entry + FAR_AHEAD)
    prefetch_entry(values, order, entry + NEAR_AHEAD)
    return row_at(values, order[entry])


cdef inline real* load_group(
    const RowGradient* gradient, int64_t group, int64_t start, int64_t count, double scale,
    real* buffer,
) noexcept nogil:
    """One tile of a row's gradient, with its repeats summed in the order they were listed."""
    cdef const Table* values = &gradient.values
    if gradient.rows == NULL:
        return load(&values.row, row_at(values, group), start, count, scale, buffer)
    if gradient.starts[group + 1] - gradient.starts[group] > 1:
        sum_repeats(gradient, group, start, count, scale, buffer)
        return buffer
    return load(&values.row, entry_at(values, gradient.order, gradient.starts[group]), start, count,
                scale, buffer)


cdef void sum_repeats(
    const RowGradient* gradient, int64_t group, int64_t start, int64_t count, double scale,
    real* total,
) noexcept nogil:
    cdef real buffer[TILE]
    cdef const Table* values = &gradient.values
    cdef const real* tile
    cdef int64_t i, entry, end = gradient.starts[group + 1]
    for i in range(count):
        total[i] = 0
    for entry in range(gradient.starts[group], end):
        tile = load(&values.row, entry_at(values, gradient.order, entry), start, count, scale,
                    <real*>buffer)
        for i in range(count):
            total[i] += tile[i]

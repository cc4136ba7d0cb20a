"""Checking row indices, finding their repeats by radix sort, and summing those."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uintptr_t
from libc.string cimport memset

cnp.import_array()

include "tiles.pxi"
include "rows.pxi"

cdef enum:
    MAX_DIGIT_BITS = 12


def first_outside(indices, int64_t height):
    """The position of the first of some 1-D indices that is outside [0, height), or -1."""
    cdef View view
    cdef int64_t position
    view_of(indices, &view)
    for position in range(view.size):
        if <uint64_t>index_at(&view, position) >= <uint64_t>height:
            return position
    return -1


cdef inline int64_t index_at(const View* view, int64_t position) noexcept nogil:
    return read_integer(view, view.data + position * view.strides[0])


def are_alike(terms):
    """Whether the rows of all the terms' sources have one dtype and layout."""
    cdef Table first, other
    table_of(terms[0].source, &first, False)
    for term in terms[1:]:
        table_of(term.source, &other, False)
        if not (other.row.kind == first.row.kind and other.row.ndim == first.row.ndim == 1
                and other.row.strides[0] == first.row.strides[0]
                and other.row.aligned == first.row.aligned):
            return False
    return True


cdef inline cnp.ndarray new_vector(cnp.npy_intp count, int dtype):
    return cnp.PyArray_EMPTY(1, &count, dtype, 0)


def group(indices, int64_t height, terms):
    """`(rows, starts, places, weights)`, or None if one of the 1-D indices is outside [0, height).

    The values are those of `terms`, which are alike. `places` and `weights` list them by group,
    each place being a distance in bytes from the first source.
    """
    cdef View view
    cdef Table first
    view_of(indices, &view)
    table_of(terms[0].source, &first, False)
    cdef int64_t i, count = view.size, groups
    cdef bint wide = first.row.kind == FLOAT64
    cdef cnp.ndarray weights = None, places = new_vector(count, cnp.NPY_INT64)
    cdef cnp.ndarray rows = new_vector(min(count, height) + 1, cnp.NPY_INT64)
    cdef cnp.ndarray starts = new_vector(min(count, height) + 1, cnp.NPY_INT64)
    cdef int64_t* order = <int64_t*>places.data
    for term in terms:
        if term.weights is not None and weights is None:
            weights = new_vector(count, cnp.NPY_FLOAT64 if wide else cnp.NPY_FLOAT32)
    cdef int64_t* scratch = <int64_t*>PyMem_Malloc(2 * count * sizeof(int64_t))
    if scratch == NULL:
        raise MemoryError()
    cdef double* listed_weights = NULL if weights is None else <double*>(scratch + count)
    try:
        with nogil:
            groups = find_groups(&view, height, scratch, order, <int64_t*>rows.data,
                                 <int64_t*>starts.data)
        if groups < 0:
            return None
        list_entries(terms, &first, count, scratch, listed_weights)
        if weights is not None and wide:
            for i in range(count):
                (<double*>weights.data)[i] = listed_weights[order[i]]
        elif weights is not None:
            for i in range(count):
                (<float*>weights.data)[i] = <float>listed_weights[order[i]]
        for i in range(count):
            order[i] = scratch[order[i]]
    finally:
        PyMem_Free(scratch)
    return rows[:groups], starts, places, weights


def distinct(indices, int64_t height):
    """The distinct ones of some checked 1-D indices in order, and each index's place among them."""
    cdef View view
    view_of(indices, &view)
    cdef int64_t i, group, groups, count = view.size
    cdef cnp.ndarray rows = new_vector(count + 1, cnp.NPY_INT64)
    cdef cnp.ndarray places = new_vector(count, cnp.NPY_INT64)
    cdef cnp.ndarray scratch = new_vector(4 * count + 1, cnp.NPY_INT64)
    cdef int64_t* order = <int64_t*>scratch.data + 2 * count
    cdef int64_t* starts = order + count
    with nogil:
        groups = find_groups(&view, height, <int64_t*>scratch.data, order, <int64_t*>rows.data,
                             starts)
        for group in range(groups):
            for i in range(starts[group], starts[group + 1]):
                (<int64_t*>places.data)[order[i]] = group
    if groups < 0:
        raise ValueError("an index is outside its table")
    return rows[:groups], places


cdef int list_entries(
    terms, const Table* first, int64_t count, int64_t* places, double* weights
) except -1:
    """The place and weight of each of `count` values, in the order of the indices."""
    cdef Table source
    cdef View given
    cdef const int64_t* starts
    cdef int64_t i, row, size, base, done = 0
    for term in terms:
        table_of(term.source, &source, False)
        view_of(term.weights, &given)
        base = <int64_t>(<uintptr_t>source.row.data - <uintptr_t>first.row.data)
        starts = int64_data(term.starts)
        size = source.height if starts == NULL else starts[source.height]
        if size > count - done or (given.kind != ABSENT and given.size != size):
            break
        if starts == NULL:
            for row in range(size):
                places[done + row] = base + row * source.stride
        else:
            for row in range(source.height):
                for i in range(starts[row], starts[row + 1]):
                    places[done + i] = base + row * source.stride
        for i in range(0 if weights == NULL else size):
            weights[done + i] = (
                1 if given.kind == ABSENT else read_number(&given, given.data + i * given.strides[0])
            )
        done += size
    else:
        if done == count:
            return 0
    raise ValueError("a gradient's values do not match its indices")


cdef int64_t find_groups(
    const View* indices, int64_t height, int64_t* scratch, int64_t* order, int64_t* rows,
    int64_t* starts,
) noexcept nogil:
    """The number of distinct indices, or -1 if one is out of range."""
    cdef int64_t count = indices.size, position, key, row = 0, groups = 0
    cdef int64_t* keys = scratch
    cdef bint outside = False, ascending = True
    cdef View view = indices[0]
    # The copy is what gets checked, so another thread cannot slip a bad index in later.
    for position in range(count):
        key = index_at(&view, position)
        keys[position] = key
        outside |= <uint64_t>key >= <uint64_t>height
        ascending &= row <= key
        row = key
    if outside:
        return -1
    if ascending:
        for position in range(count):
            order[position] = position
    else:
        sort_positions(keys, count, height, order, scratch + count)
    row = -1
    for position in range(count):
        # Written without a branch: with skewed indices it could not be predicted.
        key = keys[order[position]]
        rows[groups], starts[groups] = key, position
        groups += key != row
        row = key
    starts[groups] = count
    return groups


cdef void sort_positions(
    const int64_t* keys, int64_t count, int64_t height, int64_t* order, int64_t* spare
) noexcept nogil:
    """Fill `order` with the positions of the keys in increasing order, equal ones as listed."""
    cdef int64_t places[1 << MAX_DIGIT_BITS]
    cdef int64_t i, digit, position, total
    cdef int bits = 1, shift, sweep
    while (height - 1) >> bits:
        bits += 1
    cdef int sweeps = blocks_for(bits, MAX_DIGIT_BITS if count > 256 else 7)
    cdef int digit_bits = blocks_for(bits, sweeps)
    cdef int64_t mask = (1 << digit_bits) - 1
    # The two buffers take turns, arranged so that the last sweep writes to `order`.
    cdef int64_t* target = order if sweeps % 2 else spare
    cdef int64_t* source = spare if sweeps % 2 else order
    for sweep in range(sweeps):
        shift = sweep * digit_bits
        memset(places, 0, (mask + 1) * sizeof(int64_t))
        for i in range(count):
            places[(keys[i] >> shift) & mask] += 1
        total = 0
        for digit in range(mask + 1):
            places[digit], total = total, total + places[digit]
        for i in range(count):
            position = source[i] if sweep else i
            digit = (keys[position] >> shift) & mask
            total = places[digit]
            places[digit], target[total] = total + 1, position
        source, target = target, source


cdef struct MergeJob:
    RowGradient gradient
    Table merged


def merge(grouped, merged):
    """Write the sum of each group to a row of `merged`, which is float32 or float64."""
    cdef MergeJob job
    gradient_of(grouped, &job.gradient)
    matching_table(merged, &job.merged, True, job.gradient.groups, job.gradient.values.row.size)
    with nogil:
        run_blocks(merge_block, &job,
                   blocks_for(job.merged.height, rows_per_block(job.merged.row.size)),
                   job.merged.row.is_tensor)


cdef void merge_block(void* job, int64_t block) noexcept nogil:
    cdef double buffer[TILE]
    if (<MergeJob*>job).merged.row.kind == FLOAT64:
        merge_groups(<MergeJob*>job, block, <double*>buffer)
    else:
        merge_groups(<MergeJob*>job, block, <float*>buffer)


cdef void merge_groups(const MergeJob* job, int64_t block, real* buffer) noexcept nogil:
    cdef int64_t width = job.merged.row.size, per_block = rows_per_block(width)
    cdef int64_t i, group, tile, count
    cdef const real* values
    cdef real* out
    for group in range(block * per_block, min((block + 1) * per_block, job.merged.height)):
        for tile in range(blocks_for(width, TILE)):
            count = min(<int64_t>TILE, width - tile * TILE)
            values = load_group(&job.gradient, group, tile * TILE, count, 1, buffer)
            out = <real*>row_at(&job.merged, group) + tile * TILE
            for i in range(count):
                out[i] = values[i]

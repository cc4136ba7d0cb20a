# Flat, contiguous float32 or float64 vectors, as L-BFGS keeps them.

from cpython.mem cimport PyMem_Calloc, PyMem_Free
cimport numpy as cnp

cnp.import_array()

include "tiles.pxi"

cdef enum:
    # Each block has its own partial sums, so a limit on blocks keeps those small.
    MOST_BLOCKS = 128


cdef struct Space:
    ElementType kind
    int64_t size
    int64_t blocks
    int64_t per_block
    bint on_tensors


cdef inline bint is_vector(const View* view) noexcept nogil:
    return (view.ndim == 1 and (view.kind == FLOAT32 or view.kind == FLOAT64) and view.aligned
            and (view.size < 2 or view.strides[0] == view.itemsize))


cdef Space space_of(object vector, int64_t unit) except *:
    """The vector's dtype and size, cut into blocks that are multiples of `unit`."""
    cdef View view
    view_of(vector, &view)
    cdef int64_t per_block = unit * max(1, blocks_for(view.size, unit * MOST_BLOCKS))
    return Space(view.kind, view.size, blocks_for(view.size, per_block), per_block, view.is_tensor)


cdef char* checked_data(const View* view, const Space* space) except? NULL:
    if view.kind == ABSENT:
        return NULL
    if not (is_vector(view) and view.kind == space.kind and view.size == space.size):
        raise TypeError("the kernels need contiguous vectors of one dtype and size")
    return view.data


cdef char* data_of(object vector, const Space* space) except? NULL:
    """NULL for None."""
    cdef View view
    view_of(vector, &view)
    return checked_data(&view, space)


cdef object new_like(object vector, const Space* space):
    cdef cnp.npy_intp size = space.size
    if space.on_tensors:
        return vector.new_empty(size)
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64 if space.kind == FLOAT64 else cnp.NPY_FLOAT32, 0)


cdef double* zeroed(int64_t count) except NULL:
    cdef double* values = <double*>PyMem_Calloc(count + 1, sizeof(double))
    if values == NULL:
        raise MemoryError()
    return values


cdef inline double dot(const real* first, const double* second, int64_t count) noexcept nogil:
    cdef double lanes[LANES]
    cdef double total = 0
    cdef int64_t i, lane, whole = count // LANES
    if whole:
        for lane in range(LANES):
            lanes[lane] = 0
        for i in range(whole):
            for lane in range(LANES):
                lanes[lane] += first[i * LANES + lane] * second[i * LANES + lane]
        for lane in range(LANES):
            total += lanes[lane]
    for i in range(whole * LANES, count):
        total += first[i] * second[i]
    return total


cdef inline void widen(const real* values, const real* weights, int64_t count, double* out) noexcept nogil:
    """`values * weights`, where NULL weights are ones."""
    cdef int64_t i
    if weights == NULL:
        for i in range(count):
            out[i] = values[i]
    else:
        for i in range(count):
            out[i] = <double>values[i] * weights[i]


cdef inline void weigh(double* tile, const real* weights, int64_t count) noexcept nogil:
    cdef int64_t i
    if weights != NULL:
        for i in range(count):
            tile[i] *= weights[i]


cdef inline real* part(char* vector, int64_t start, const real* unused) noexcept nogil:
    return NULL if vector == NULL else <real*>vector + start

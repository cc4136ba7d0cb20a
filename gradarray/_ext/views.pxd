from libc.stdint cimport int64_t

cdef enum:
    MAX_AXES = 8

cdef enum ElementType:
    ABSENT
    FLOAT16
    BFLOAT16
    FLOAT32
    FLOAT64
    SIGNED
    UNSIGNED  # booleans too

cdef struct View:
    char* data
    ElementType kind
    int itemsize
    int ndim
    bint aligned  # weights mapped from a safetensors file often are not
    bint writable
    bint is_tensor
    int64_t size
    int64_t shape[MAX_AXES]
    int64_t strides[MAX_AXES]  # in bytes


cdef class Views:
    cdef View* items
    cdef Py_ssize_t count
    cdef tuple arrays
    cdef readonly bint complete

    cdef int mark_written(self, Views where) except -1


cdef int view_of(object array, View* view) except -1
cdef bint try_view(object array, View* view, bint may_be_negated) except -1
cdef int mark_written(object array) except -1
cdef bint any_overlap(Views first, Views second) except -1


cdef inline bint is_float(const View* view) noexcept nogil:
    return FLOAT16 <= view.kind <= FLOAT64


cdef inline bint same_shape(const View* first, const View* second) noexcept nogil:
    cdef int axis
    if first.ndim != second.ndim:
        return False
    for axis in range(first.ndim):
        if first.shape[axis] != second.shape[axis]:
            return False
    return True

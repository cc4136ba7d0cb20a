"""The rectifier and its derivative, which NumPy does in several unvectorised passes."""

cimport numpy as cnp

cnp.import_array()

ctypedef fused real:
    float
    double


def rectified(x):
    """`maximum(x, 0)`, or None unless `x` is a plain C-contiguous float32 or float64 array."""
    return _apply(x, x, False) if _is_plain(x) else None


def where_nonzero(gradient, y):
    """`gradient` where `y` is not 0 and exactly 0 elsewhere, or None unless both are alike."""
    if not (_is_plain(gradient) and _is_plain(y) and cnp.PyArray_SAMESHAPE(gradient, y)
            and cnp.PyArray_TYPE(gradient) == cnp.PyArray_TYPE(y)):
        return None
    return _apply(gradient, y, True)


cdef bint _is_plain(x):
    return (cnp.PyArray_CheckExact(x) and cnp.PyArray_ISCARRAY_RO(x) and cnp.PyArray_NDIM(x) > 0
            and cnp.PyArray_TYPE(x) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64))


cdef _apply(cnp.ndarray values, cnp.ndarray tests, bint backward):
    cdef int dtype = cnp.PyArray_TYPE(values)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(cnp.PyArray_NDIM(values), cnp.PyArray_DIMS(values), dtype, 0)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(values)
    with nogil:
        if dtype == cnp.NPY_FLOAT32:
            _select(<float*>values.data, <float*>tests.data, <float*>out.data, count, backward)
        else:
            _select(<double*>values.data, <double*>tests.data, <double*>out.data, count, backward)
    return out


cdef void _select(
    const real* values, const real* tests, real* out, Py_ssize_t count, bint backward
) noexcept nogil:
    cdef Py_ssize_t i
    cdef real value
    cdef bint dropped
    for i in range(count):
        value = values[i]
        dropped = tests[i] == 0 if backward else tests[i] <= 0
        out[i] = <real>0 if dropped else value

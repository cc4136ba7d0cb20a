"""The rectifier, its derivative and its smooth relatives, for which NumPy takes several passes.

Each gives None unless its arguments are alike, plain, C-contiguous float32 or float64 arrays.
"""

include "plain_arrays.pxi"

cdef extern from "vector_math.h" nogil:
    float ga_sigmoid_f32(float x)
    double ga_sigmoid_f64(double x)
    float ga_softplus_f32(float x)
    double ga_softplus_f64(double x)

cdef enum Function:
    RECTIFIED
    WHERE_NONZERO
    SIGMOID
    SOFTPLUS

cdef struct Job:
    Function function
    bint wide
    const char* values
    const char* tests
    char* out
    int64_t count


def rectified(x):
    """`maximum(x, 0)`."""
    return _apply(RECTIFIED, x, x) if is_plain(x) else None


def sigmoid(x):
    return _apply(SIGMOID, x, x) if is_plain(x) else None


def softplus(x):
    return _apply(SOFTPLUS, x, x) if is_plain(x) else None


def where_nonzero(gradient, y):
    """`gradient` where `y` is not 0, and exactly 0 elsewhere."""
    if not (is_plain(gradient) and is_plain(y) and cnp.PyArray_SAMESHAPE(gradient, y)
            and cnp.PyArray_TYPE(gradient) == cnp.PyArray_TYPE(y)):
        return None
    return _apply(WHERE_NONZERO, gradient, y)


cdef _apply(Function function, cnp.ndarray values, cnp.ndarray tests):
    cdef int dtype = cnp.PyArray_TYPE(values)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(cnp.PyArray_NDIM(values), cnp.PyArray_DIMS(values), dtype, 0)
    cdef Job job = Job(function, dtype == cnp.NPY_FLOAT64, values.data, tests.data, out.data,
                       cnp.PyArray_SIZE(values))
    with nogil:
        run_blocks(_block, &job, blocks_for(job.count, BLOCK), False)
    return out


cdef void _block(void* argument, int64_t block) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef int64_t start = block * BLOCK, count = min(<int64_t>BLOCK, job.count - start)
    if job.wide:
        _run(job.function, <double*>job.values + start, <double*>job.tests + start,
             <double*>job.out + start, count)
    else:
        _run(job.function, <float*>job.values + start, <float*>job.tests + start,
             <float*>job.out + start, count)


cdef void _run(
    Function function, const real* values, const real* tests, real* out, int64_t count
) noexcept nogil:
    cdef int64_t i
    cdef real value
    cdef bint dropped, backward = function == WHERE_NONZERO
    if function == SIGMOID:
        for i in range(count):
            out[i] = ga_sigmoid_f32(values[i]) if real is float else ga_sigmoid_f64(values[i])
    elif function == SOFTPLUS:
        for i in range(count):
            out[i] = ga_softplus_f32(values[i]) if real is float else ga_softplus_f64(values[i])
    else:
        for i in range(count):
            value = values[i]
            dropped = tests[i] == 0 if backward else tests[i] <= 0
            out[i] = <real>0 if dropped else value

# Arithmetic on short NumPy arrays, where a ufunc spends far longer choosing a loop than running it.
# Results are NumPy's own, bit for bit; None means that the operands need NumPy itself.

cimport numpy as cnp

cnp.import_array()

cdef extern from "<fenv.h>" nogil:
    int FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int)
    int fetestexcept(int)

ctypedef fused real:
    float
    double

cdef enum:
    LONGEST = 512

cdef enum Arithmetic:
    NO_ARITHMETIC
    SUM
    DIFFERENCE
    PRODUCT


cdef inline bint is_short(x):
    return (cnp.PyArray_CheckExact(x) and cnp.PyArray_ISCARRAY_RO(x) and cnp.PyArray_NDIM(x) > 0
            and cnp.PyArray_TYPE(x) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
            and cnp.PyArray_SIZE(x) <= LONGEST)


cdef inline bint are_alike(x, y):
    return cnp.PyArray_TYPE(x) == cnp.PyArray_TYPE(y) and cnp.PyArray_SAMESHAPE(x, y)


cdef object short_result(Arithmetic arithmetic, x, y):
    """For two arrays that are alike, or an array and a Python float."""
    cdef bint x_is_number = type(x) is float, y_is_number = type(y) is float
    like = y if x_is_number else x
    if not (is_short(like) and (x_is_number or y_is_number or (is_short(y) and are_alike(x, y)))):
        return None
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(
        cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), cnp.PyArray_TYPE(like), 0
    )
    cdef int faults = FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW
    if fetestexcept(faults):
        feclearexcept(faults)
    if cnp.PyArray_TYPE(out) == cnp.NPY_FLOAT32:
        fill(arithmetic, x, y, <float*>out.data, cnp.PyArray_SIZE(out))
    else:
        fill(arithmetic, x, y, <double*>out.data, cnp.PyArray_SIZE(out))
    # NumPy warns or raises, as `np.errstate` says.
    return None if fetestexcept(faults) else out


cdef inline const real* elements(operand, real* spare, Py_ssize_t count):
    if type(operand) is not float:
        return <real*>cnp.PyArray_DATA(operand)
    cdef real number = <real><double>operand
    for i in range(count):
        spare[i] = number
    return spare


cdef void fill(Arithmetic arithmetic, x, y, real* out, Py_ssize_t count) noexcept:
    cdef const real* first = elements(x, out, count)
    cdef const real* second = elements(y, out, count)
    if arithmetic == SUM:
        for i in range(count):
            out[i] = first[i] + second[i]
    elif arithmetic == DIFFERENCE:
        for i in range(count):
            out[i] = first[i] - second[i]
    else:
        for i in range(count):
            out[i] = first[i] * second[i]


cdef inline multiply(x, y):
    product = short_result(PRODUCT, x, y)
    return x * y if product is None else product


cdef inline bint has_shape(x, shape) except -1:
    if not (cnp.PyArray_CheckExact(x) and type(shape) is tuple):
        return x.shape == shape
    if cnp.PyArray_NDIM(x) != len(<tuple>shape):
        return False
    for axis in range(cnp.PyArray_NDIM(x)):
        if cnp.PyArray_DIM(x, axis) != <Py_ssize_t>(<tuple>shape)[axis]:
            return False
    return True


cdef inline bint has_dtype(x, dtype) except -1:
    # Comparing two NumPy dtypes is slow, and equal ones are nearly always one object.
    if cnp.PyArray_CheckExact(x) and <void*>cnp.PyArray_DESCR(x) == <void*>dtype:
        return True
    own = x.dtype
    return own is dtype or own == dtype

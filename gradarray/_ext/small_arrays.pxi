# Arithmetic on NumPy arrays for which a ufunc spends longer on its set-up than on its work: short
# ones here, and those with short axes in the kernels. Results are NumPy's own, bit for bit; None
# means that the operands need NumPy itself.

cimport numpy as cnp

cnp.import_array()

cdef extern from "<fenv.h>" nogil:
    int FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int)
    int fetestexcept(int)

ctypedef fused real:
    float
    double

cdef enum:
    LONGEST = 512
    EXACT_INTEGERS = 1 << 24

# The character codes of the signs.
cdef enum Arithmetic:
    NO_ARITHMETIC = 0
    SUM = 43
    DIFFERENCE = 45
    PRODUCT = 42
    QUOTIENT = 47

cdef object float32 = np.float32, float64 = np.float64, FLOAT64 = np.dtype(float64)
cdef object in_kernels = load_kernels("broadcasting").arithmetic


cdef inline bint is_numpy(x):
    """Whether this is a plain array, or a scalar of a dtype that the compiled paths serve."""
    return cnp.PyArray_CheckExact(x) or type(x) is float64 or type(x) is float32


cdef object quick_result(Arithmetic arithmetic, x, y):
    if not (cnp.PyArray_CheckExact(x) or cnp.PyArray_CheckExact(y)):
        return None
    if type(x) is int and -EXACT_INTEGERS <= x <= EXACT_INTEGERS:
        x = float(x)
    elif type(y) is int and -EXACT_INTEGERS <= y <= EXACT_INTEGERS:
        y = float(y)
    if is_long(x) or is_long(y):
        return in_kernels(<int>arithmetic, x, y)
    return short_result(arithmetic, x, y)


cdef inline bint is_long(x):
    return cnp.PyArray_CheckExact(x) and cnp.PyArray_SIZE(x) > LONGEST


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
    cdef int faults = FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW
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
    elif arithmetic == PRODUCT:
        for i in range(count):
            out[i] = first[i] * second[i]
    else:
        for i in range(count):
            out[i] = first[i] / second[i]


cdef inline multiply(x, y):
    product = quick_result(PRODUCT, x, y)
    return x * y if product is None else product


cdef inline bint has_shape(x, shape) except -1:
    if not (is_numpy(x) and type(shape) is tuple):
        return x.shape == shape
    if not cnp.PyArray_CheckExact(x):
        return not <tuple>shape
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
    if type(x) is float64 and dtype is FLOAT64:
        return True
    own = x.dtype
    return own is dtype or own == dtype

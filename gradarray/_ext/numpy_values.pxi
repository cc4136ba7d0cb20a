# Quick tests of NumPy's arrays and scalars, and the way to the kernels for their arithmetic.

cimport numpy as cnp

cnp.import_array()

cdef enum:
    # The kernels are not asked about arrays of up to this size.
    SHORT = 512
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
    """NumPy's own result, bit for bit; or None, where NumPy is as fast or the operands need it."""
    if not (is_long(x) or is_long(y)):
        return None
    if type(x) is int and -EXACT_INTEGERS <= x <= EXACT_INTEGERS:
        x = float(x)
    elif type(y) is int and -EXACT_INTEGERS <= y <= EXACT_INTEGERS:
        y = float(y)
    return in_kernels(<int>arithmetic, x, y)


cdef inline bint is_long(x):
    return cnp.PyArray_CheckExact(x) and cnp.PyArray_SIZE(x) > SHORT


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

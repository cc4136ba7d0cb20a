# For kernels that stand in for a NumPy function. They return None for what they leave to NumPy.

cimport numpy as cnp
from libc.stdint cimport int64_t

from gradarray._ext.threads cimport run_blocks

import numpy as np

cnp.import_array()

cdef extern from "<fenv.h>" nogil:
    int FE_DIVBYZERO, FE_INVALID, FE_OVERFLOW, FE_UNDERFLOW
    int feclearexcept(int)
    int fetestexcept(int)

cdef extern from * nogil:
    int __sync_fetch_and_or(int* target, int bits)

ctypedef fused real:
    float
    double

cdef enum:
    # Elements in one unit of threaded work.
    BLOCK = 16384


cdef inline bint is_floats(x):
    return (cnp.PyArray_CheckExact(x) and cnp.PyArray_ISALIGNED(x) and cnp.PyArray_ISNOTSWAPPED(x)
            and cnp.PyArray_TYPE(x) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64))


cdef inline bint is_plain(x):
    return is_floats(x) and cnp.PyArray_IS_C_CONTIGUOUS(x) and cnp.PyArray_NDIM(x) > 0


cdef inline int64_t blocks_for(int64_t count, int64_t per_block) noexcept nogil:
    return (count + per_block - 1) // per_block


cdef inline void clear_faults() noexcept nogil:
    feclearexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW)


cdef inline void note_faults(int* faults) noexcept nogil:
    __sync_fetch_and_or(faults, fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW))


cdef unless_reported(result, int faults):
    """The result, or None if `np.errstate` asks NumPy to warn of one of these faults, or raise."""
    if faults:
        modes = np.geterr()
        for name, fault in (("divide", FE_DIVBYZERO), ("invalid", FE_INVALID),
                            ("over", FE_OVERFLOW), ("under", FE_UNDERFLOW)):
            if faults & fault and modes[name] != "ignore":
                return None
    return result

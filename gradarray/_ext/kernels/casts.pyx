"""Conversions between float32 and the 16-bit formats, which NumPy does one value at a time."""

include "plain_arrays.pxi"

cdef extern from "row_loops.h" nogil:
    enum: PACK, ROW_FLOAT16, ROW_BFLOAT16, ROW_FLOAT32
    void convert_packed(int source, int target, const char* values, char* out, int64_t count)

cdef struct Job:
    int source, target, faults
    const char* values
    char* out
    int64_t count


cdef int format_of(cnp.dtype dtype) except -1:
    if not dtype.isnative:
        return 0
    if dtype.type_num in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT16):
        return ROW_FLOAT32 if dtype.type_num == cnp.NPY_FLOAT32 else ROW_FLOAT16
    return ROW_BFLOAT16 if (<object>dtype).type.__name__ == "bfloat16" else 0


def converted(x, dtype):
    """`x.astype(dtype)` for a C-contiguous array, if one dtype is float32 and one has 16 bits."""
    # Only the processor's own conversions raise the flags for NumPy's warnings.
    if not (PACK == 8 and cnp.PyArray_CheckExact(x) and cnp.PyArray_IS_C_CONTIGUOUS(x)
            and isinstance(dtype, cnp.dtype) and cnp.PyArray_SIZE(x) >= 256):
        return None
    cdef Job job
    job.source, job.target = format_of(x.dtype), format_of(dtype)
    if min(job.source, job.target) == 0 or (job.source == ROW_FLOAT32) == (job.target == ROW_FLOAT32):
        return None
    cdef cnp.ndarray out = np.empty(x.shape, dtype)
    job.values, job.out, job.count = <char*>cnp.PyArray_DATA(x), out.data, cnp.PyArray_SIZE(x)
    job.faults = 0
    if job.count % PACK:
        out.reshape(-1)[job.count - job.count % PACK :] = x.reshape(-1)[job.count - job.count % PACK :]
        job.count -= job.count % PACK
    with nogil:
        run_blocks(convert_block, &job, blocks_for(job.count, BLOCK), False)
    return unless_reported(out, job.faults)


cdef void convert_block(void* argument, int64_t block) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef int64_t start = block * BLOCK, size = 4 if job.source == ROW_FLOAT32 else 2
    clear_faults()
    convert_packed(job.source, job.target, job.values + start * size, job.out + start * (6 - size),
                   min(<int64_t>BLOCK, job.count - start))
    note_faults(&job.faults)

# Tiles: short contiguous runs of float or double, on which all arithmetic is done.
#
# `load` points straight into an array that is contiguous, aligned and of the work type. For any
# other layout or dtype it fills a buffer that stays in the L1 cache, and `store` writes that back.
# So each rule is written once, as a plain loop that the compiler vectorises.

from libc.math cimport INFINITY, fabs, fabsf, floorf, sqrt, sqrtf
from libc.stdint cimport (
    int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t,
)
from libc.stdlib cimport llabs

from gradarray._ext.threads cimport run_blocks
from gradarray._ext.views cimport (
    ABSENT, BFLOAT16, FLOAT16, FLOAT32, FLOAT64, MAX_AXES, SIGNED, UNSIGNED, ElementType, View,
    Views,
    any_overlap, is_float, mark_written, same_shape, view_of,
)

cdef extern from "platform.h" nogil:
    ctypedef float any_float
    ctypedef double any_double
    ctypedef int16_t any_int16
    ctypedef int32_t any_int32
    ctypedef int64_t any_int64
    ctypedef uint16_t any_uint16
    ctypedef uint32_t any_uint32
    void ga_prefetch(const void* address)

cdef extern from "halves.h" nogil:
    uint32_t float_bits(float value)
    float bits_float(uint32_t bits)
    float from_bfloat16(uint16_t half)
    uint16_t to_bfloat16(float value)
    float from_float16(uint16_t half)
    uint16_t to_float16(float value)
    void from_float16_run(const any_uint16* halves, float* values, int64_t count)
    void to_float16_run(const float* values, any_uint16* halves, int64_t count)

ctypedef fused real:
    float
    double

cdef enum:
    TILE = 1024
    # Elements in one unit of threaded work. It is fixed, so sums ignore the thread count.
    BLOCK = 16384
    # Independent partial sums, which let a reduction vectorise without reordering it.
    LANES = 16


cdef inline real root(real value) noexcept nogil:
    if real is float:
        return sqrtf(value)
    else:
        return sqrt(value)


cdef inline real magnitude(real value) noexcept nogil:
    if real is float:
        return fabsf(value)
    else:
        return fabs(value)


cdef inline int64_t blocks_for(int64_t count, int64_t per_block) noexcept nogil:
    return (count + per_block - 1) // per_block


cdef inline int64_t count_below(const int64_t* sorted, int64_t count, int64_t value) noexcept nogil:
    cdef int64_t low = 0, middle
    while low < count:
        middle = (low + count) // 2
        if sorted[middle] < value:
            low = middle + 1
        else:
            count = middle
    return low


cdef inline void memory_order(const View* view, int* axes) noexcept nogil:
    """The axes from the longest stride to the shortest."""
    cdef int axis, place
    for axis in range(view.ndim):
        place = axis
        while place > 0 and llabs(view.strides[axes[place - 1]]) < llabs(view.strides[axis]):
            axes[place] = axes[place - 1]
            place -= 1
        axes[place] = axis


cdef inline void flatten(const View* view, const int* axes, int first, View* flat) noexcept nogil:
    """Describe axes `first` onwards, in the order `axes` (NULL: their own), with the fewest axes."""
    cdef int place, axis, ndim = 0
    flat.data, flat.kind, flat.itemsize, flat.size = view.data, view.kind, view.itemsize, 1
    flat.aligned, flat.is_tensor = view.aligned, view.is_tensor
    flat.shape[0], flat.strides[0] = 1, view.itemsize
    for place in range(first, view.ndim):
        axis = place if axes == NULL else axes[place]
        flat.size *= view.shape[axis]
        if view.shape[axis] == 1:
            continue
        if ndim and flat.strides[ndim - 1] == view.strides[axis] * view.shape[axis]:
            flat.shape[ndim - 1] *= view.shape[axis]
        else:
            flat.shape[ndim] = view.shape[axis]
            ndim += 1
        flat.strides[ndim - 1] = view.strides[axis]
    flat.ndim = max(ndim, 1)


cdef inline double read_number(const View* view, const char* at) noexcept nogil:
    if view.kind == FLOAT32:
        return (<any_float*>at)[0]
    if view.kind == FLOAT64:
        return (<any_double*>at)[0]
    if view.kind == FLOAT16:
        return from_float16((<any_uint16*>at)[0])
    if view.kind == BFLOAT16:
        return from_bfloat16((<any_uint16*>at)[0])
    return <double>read_integer(view, at)


cdef inline int64_t read_integer(const View* view, const char* at) noexcept nogil:
    if view.itemsize == 8:
        return (<any_int64*>at)[0]
    if view.itemsize == 4:
        return <int64_t>(<any_int32*>at)[0] if view.kind == SIGNED else <int64_t>(<any_uint32*>at)[0]
    if view.itemsize == 2:
        return <int64_t>(<any_int16*>at)[0] if view.kind == SIGNED else <int64_t>(<any_uint16*>at)[0]
    return <int64_t>(<int8_t*>at)[0] if view.kind == SIGNED else <int64_t>(<uint8_t*>at)[0]


cdef inline void write_number(const View* view, char* at, double value) noexcept nogil:
    """Write a float of any width, or an integer of 32 or 64 bits."""
    if view.kind == FLOAT32:
        (<any_float*>at)[0] = <float>value
    elif view.kind == FLOAT64:
        (<any_double*>at)[0] = value
    elif view.kind == FLOAT16:
        (<any_uint16*>at)[0] = to_float16(<float>value)
    elif view.kind == BFLOAT16:
        (<any_uint16*>at)[0] = to_bfloat16(<float>value)
    elif view.itemsize == 8:
        (<any_int64*>at)[0] = <int64_t>value
    else:
        (<any_int32*>at)[0] = <int32_t><int64_t>value


cdef inline char* locate(const View* flat, char* base, int64_t index, int64_t* run) noexcept nogil:
    """The address of an element; `run` is cut to the elements left along the last axis."""
    cdef int axis, last = flat.ndim - 1
    cdef int64_t position
    for axis in range(last, 0, -1):
        position = index % flat.shape[axis]
        index //= flat.shape[axis]
        base += position * flat.strides[axis]
        if axis == last:
            run[0] = min(run[0], flat.shape[axis] - position)
    return base + index * flat.strides[0]


cdef inline bint is_direct(const View* flat, const real* unused) noexcept nogil:
    return (flat.ndim == 1 and flat.strides[0] == sizeof(real) and flat.aligned
            and flat.kind == (FLOAT32 if sizeof(real) == 4 else FLOAT64))


cdef void gather(
    const View* flat, char* base, int64_t start, int64_t count, double scale, real* out
) noexcept nogil:
    """Copy elements into `out`, multiplied in double precision by `scale`."""
    cdef int64_t i, run, stride = flat.strides[flat.ndim - 1]
    cdef char* at
    while count:
        run = count
        at = locate(flat, base, start, &run)
        if flat.kind == FLOAT64:
            for i in range(run):
                out[i] = <real>((<any_double*>(at + i * stride))[0] * scale)
        elif scale != 1:
            for i in range(run):
                out[i] = <real>(read_number(flat, at + i * stride) * scale)
        elif flat.kind == FLOAT32 and stride == 4:
            for i in range(run):
                out[i] = (<any_float*>at)[i]
        elif flat.kind == FLOAT32:
            for i in range(run):
                out[i] = (<any_float*>(at + i * stride))[0]
        elif flat.kind == BFLOAT16 and stride == 2:
            for i in range(run):
                out[i] = from_bfloat16((<any_uint16*>at)[i])
        elif flat.kind == FLOAT16 and stride == 2 and sizeof(real) == 4:
            from_float16_run(<any_uint16*>at, <float*>out, run)
        else:
            for i in range(run):
                out[i] = <real>read_number(flat, at + i * stride)
        out += run
        start += run
        count -= run


cdef void scatter(
    const View* flat, char* base, int64_t start, int64_t count, const real* values
) noexcept nogil:
    cdef int64_t i, run, stride = flat.strides[flat.ndim - 1]
    cdef char* at
    while count:
        run = count
        at = locate(flat, base, start, &run)
        if flat.kind == FLOAT32 and stride == 4:
            for i in range(run):
                (<any_float*>at)[i] = <float>values[i]
        elif flat.kind == FLOAT32:
            for i in range(run):
                (<any_float*>(at + i * stride))[0] = <float>values[i]
        elif flat.kind == BFLOAT16 and stride == 2:
            for i in range(run):
                (<any_uint16*>at)[i] = to_bfloat16(<float>values[i])
        elif flat.kind == FLOAT16 and stride == 2 and sizeof(real) == 4:
            to_float16_run(<float*>values, <any_uint16*>at, run)
        else:
            for i in range(run):
                write_number(flat, at + i * stride, values[i])
        values += run
        start += run
        count -= run


cdef inline real* load(
    const View* flat, char* base, int64_t start, int64_t count, double scale, real* buffer
) noexcept nogil:
    if scale == 1 and is_direct(flat, buffer):
        return <real*>base + start
    gather(flat, base, start, count, scale, buffer)
    return buffer


cdef inline void store(
    const View* flat, char* base, int64_t start, int64_t count, const real* tile
) noexcept nogil:
    if not is_direct(flat, tile):
        scatter(flat, base, start, count, tile)


cdef inline double sum_of_squares(const real* tile, int64_t count) noexcept nogil:
    cdef double lanes[LANES]
    cdef double total = 0
    cdef int64_t i, lane, whole = count // LANES
    if whole:
        for lane in range(LANES):
            lanes[lane] = 0
        for i in range(whole):
            for lane in range(LANES):
                lanes[lane] += <double>tile[i * LANES + lane] * <double>tile[i * LANES + lane]
        for lane in range(LANES // 4):
            total += (lanes[lane] + lanes[lane + 4]) + (lanes[lane + 8] + lanes[lane + 12])
    for i in range(whole * LANES, count):
        total += <double>tile[i] * <double>tile[i]
    return total


cdef inline double largest_magnitude(const real* tile, int64_t count) noexcept nogil:
    # Compared as integers, magnitudes keep their order, NaN comes on top, and the loop vectorises.
    cdef int32_t narrow = 0
    cdef int64_t i, wide = 0
    if real is float:
        for i in range(count):
            narrow = max(narrow, <int32_t>(float_bits(tile[i]) & 0x7FFFFFFF))
        return bits_float(narrow)
    else:
        for i in range(count):
            wide = max(wide, (<int64_t*>tile)[i] & 0x7FFFFFFFFFFFFFFFLL)
        return (<double*>&wide)[0]


cdef inline double sum_of_magnitudes(const real* tile, int64_t count) noexcept nogil:
    cdef double lanes[LANES]
    cdef double total = 0
    cdef int64_t i, lane, whole = count // LANES
    for lane in range(LANES):
        lanes[lane] = 0
    for i in range(whole):
        for lane in range(LANES):
            lanes[lane] += magnitude(tile[i * LANES + lane])
    for lane in range(LANES):
        total += lanes[lane]
    for i in range(whole * LANES, count):
        total += magnitude(tile[i])
    return total

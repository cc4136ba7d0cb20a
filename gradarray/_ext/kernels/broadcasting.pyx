"""Arithmetic and reductions on NumPy arrays whose last axes are short, and on large ones.

NumPy runs one inner loop for each stretch of the last axis, so on a shape such as `[n, 8, 4]` the
set-up costs more than the work. These loops span several axes, and use the threads. Their results
and layouts are NumPy's own, bit for bit.
"""

from cpython.ref cimport Py_INCREF

include "plain_arrays.pxi"

cdef enum:
    MAX_AXES = 8
    TILE = 512
    # NumPy is as fast from this length of its inner loop, or below this size.
    LONG_RUN = 64
    FEW = 2048
    # From this size there is work for two threads.
    MANY = 8 * BLOCK
    # NumPy adds up to this many values in eight lanes, and halves longer runs.
    PAIRWISE_BLOCK = 128

cdef struct Operand:
    const char* data
    int64_t strides[MAX_AXES]  # in elements; 0 along a broadcast axis
    bint direct  # whether a tile of it is contiguous
    int64_t offsets[TILE]  # otherwise, of each element of a tile

cdef struct ArithmeticJob:
    char sign
    bint wide
    int faults
    # A tile is `step` positions of the last of these axes, each with `inner` elements.
    int ndim
    int64_t shape[MAX_AXES]
    int64_t step, inner, tiles, per_block
    Operand operands[2]
    char* out


def arithmetic(char sign, x, y):
    """`x + y`, `x - y`, `x * y` or `x / y` by the character `sign`. One may be a Python float."""
    cdef ArithmeticJob job
    cdef cnp.npy_intp shape[MAX_AXES]
    cdef double wide_number
    cdef float narrow_number
    like = y if type(x) is float else x
    if not is_floats(like):
        return None
    cdef int axis, side, ndim = 0, dtype = cnp.PyArray_TYPE(like)
    for operand in (x, y):
        if type(operand) is not float:
            if not is_floats(operand) or cnp.PyArray_TYPE(operand) != dtype:
                return None
            ndim = max(ndim, cnp.PyArray_NDIM(operand))
    if ndim > MAX_AXES:
        return None
    job.sign, job.wide, job.faults = sign, dtype == cnp.NPY_FLOAT64, 0
    for axis in range(ndim):
        shape[axis] = 1
    for side, operand in enumerate((x, y)):
        for axis in range(ndim):
            job.operands[side].strides[axis] = 0
        if type(operand) is float:
            wide_number, narrow_number = operand, <float><double>operand
            if not job.wide and wide_number != 0 and not 1e-37 < abs(wide_number) < 1e38:
                return None
            job.operands[side].data = <char*>&wide_number if job.wide else <char*>&narrow_number
        elif not describe(operand, ndim, shape, &job.operands[side]):
            return None
    cdef int64_t size = 1
    for axis in range(ndim):
        size *= shape[axis]
    if size < FEW:
        return None
    merge_axes(&job, ndim, shape)
    if job.shape[job.ndim - 1] >= LONG_RUN and size < MANY:
        return None
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(ndim, shape, dtype, 0)
    job.out = out.data
    cut_into_tiles(&job)
    with nogil:
        run_blocks(arithmetic_block, &job, blocks_for(job.tiles, job.per_block), False)
    return unless_reported(out, job.faults)


cdef bint describe(cnp.ndarray array, int ndim, cnp.npy_intp* shape, Operand* operand):
    """Broadcast it into `shape`. False unless its axes lie in C order, as the result's then do."""
    cdef int axis, own
    cdef int64_t size, stride, least = 0
    operand.data = array.data
    for own in reversed(range(cnp.PyArray_NDIM(array))):
        axis, size = own + ndim - cnp.PyArray_NDIM(array), cnp.PyArray_DIM(array, own)
        if size == 1:
            continue
        stride = cnp.PyArray_STRIDE(array, own)
        if shape[axis] not in (1, size) or (stride != 0 and stride <= least):
            return False
        if stride % cnp.PyArray_ITEMSIZE(array):
            return False
        shape[axis], least = size, max(least, stride)
        operand.strides[axis] = stride // cnp.PyArray_ITEMSIZE(array)
    return True


cdef void merge_axes(ArithmeticJob* job, int ndim, const cnp.npy_intp* shape) noexcept:
    cdef int64_t* first = job.operands[0].strides
    cdef int64_t* second = job.operands[1].strides
    cdef int axis, last = -1
    for axis in range(ndim):
        if shape[axis] == 1:
            continue
        if (last >= 0 and first[last] == first[axis] * shape[axis]
                and second[last] == second[axis] * shape[axis]):
            job.shape[last] *= shape[axis]
        else:
            last += 1
            job.shape[last] = shape[axis]
        first[last], second[last] = first[axis], second[axis]
    job.ndim = last + 1


cdef void cut_into_tiles(ArithmeticJob* job) noexcept:
    cdef int axis, side, ndim = job.ndim
    cdef int64_t i, count, repeats
    cdef Operand* operand
    job.inner = 1
    while job.ndim > 1 and job.inner * job.shape[job.ndim - 1] < LONG_RUN:
        job.ndim -= 1
        job.inner *= job.shape[job.ndim]
    job.step = min(TILE // job.inner, job.shape[job.ndim - 1])
    job.per_block = BLOCK // (job.step * job.inner)
    job.tiles = blocks_for(job.shape[job.ndim - 1], job.step)
    for axis in range(job.ndim - 1):
        job.tiles *= job.shape[axis]
    for side in range(2):
        operand, count = &job.operands[side], 1
        operand.offsets[0], operand.direct = 0, True
        for axis in reversed(range(job.ndim - 1, ndim)):
            repeats = job.step if axis == job.ndim - 1 else job.shape[axis]
            for i in range(count, count * repeats):
                operand.offsets[i] = operand.offsets[i - count] + operand.strides[axis]
            operand.direct &= operand.strides[axis] == count
            count *= repeats


cdef void arithmetic_block(void* job, int64_t block) noexcept nogil:
    cdef double buffers[2 * TILE]
    clear_faults()
    if (<ArithmeticJob*>job).wide:
        compute_tiles(<ArithmeticJob*>job, block, <double*>buffers)
    else:
        compute_tiles(<ArithmeticJob*>job, block, <float*>buffers)
    note_faults(&(<ArithmeticJob*>job).faults)


cdef void compute_tiles(const ArithmeticJob* job, int64_t block, real* buffers) noexcept nogil:
    cdef int axis, side, last = job.ndim - 1
    cdef int64_t i, tile, line, rest, start, count, per_line = blocks_for(job.shape[last], job.step)
    cdef const Operand* operand
    cdef const real* at
    cdef const real* tiles[2]
    cdef const real* buffered[2]
    cdef int64_t filled[2]
    filled[0] = filled[1] = 0
    for tile in range(block * job.per_block, min((block + 1) * job.per_block, job.tiles)):
        line, start = tile // per_line, tile % per_line * job.step
        count = min(job.step, job.shape[last] - start) * job.inner
        for side in range(2):
            operand = &job.operands[side]
            rest = line
            at = <const real*>operand.data + start * operand.strides[last]
            for axis in reversed(range(last)):
                at += rest % job.shape[axis] * operand.strides[axis]
                rest //= job.shape[axis]
            tiles[side] = at if operand.direct else buffers + side * TILE
            # An operand that is broadcast along the outer axes is gathered only once.
            if not operand.direct and (filled[side] < count or buffered[side] != at):
                for i in range(count):
                    buffers[side * TILE + i] = at[operand.offsets[i]]
                buffered[side], filled[side] = at, count
        compute(job.sign, tiles[0], tiles[1],
                <real*>job.out + (line * job.shape[last] + start) * job.inner, count)


cdef inline void compute(
    char sign, const real* x, const real* y, real* out, int64_t count
) noexcept nogil:
    cdef int64_t i
    if sign == b"+":
        for i in range(count):
            out[i] = x[i] + y[i]
    elif sign == b"-":
        for i in range(count):
            out[i] = x[i] - y[i]
    elif sign == b"*":
        for i in range(count):
            out[i] = x[i] * y[i]
    else:
        for i in range(count):
            out[i] = x[i] / y[i]


cdef struct ReductionJob:
    bint largest, wide
    int faults
    # The array as `[outer, count, inner]`, of which the middle axis is reduced.
    int64_t outer, count, inner, per_block
    const char* data
    char* out


def reduced(x, tuple axes, bint keepdims, bint largest=False):
    """The sum or the maximum over adjacent axes, which are distinct and not negative."""
    cdef ReductionJob job
    cdef cnp.npy_intp shape[MAX_AXES]
    if not (is_plain(x) and axes and cnp.PyArray_SIZE(x) and cnp.PyArray_NDIM(x) <= MAX_AXES):
        return None
    cdef int axis, ndim = 0, first = min(axes), last = max(axes)
    if first < 0 or last >= cnp.PyArray_NDIM(x) or last - first + 1 != len(axes):
        return None
    job.outer = job.count = job.inner = 1
    for axis in range(cnp.PyArray_NDIM(x)):
        if axis < first:
            job.outer *= cnp.PyArray_DIM(x, axis)
        elif axis > last:
            job.inner *= cnp.PyArray_DIM(x, axis)
        else:
            job.count *= cnp.PyArray_DIM(x, axis)
        if keepdims or not first <= axis <= last:
            shape[ndim] = 1 if first <= axis <= last else cnp.PyArray_DIM(x, axis)
            ndim += 1
    if (job.count if job.inner == 1 else job.inner) > PAIRWISE_BLOCK:
        return None
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(ndim, shape, cnp.PyArray_TYPE(x), 0)
    job.largest, job.wide, job.faults = largest, cnp.PyArray_TYPE(x) == cnp.NPY_FLOAT64, 0
    job.data, job.out = <char*>cnp.PyArray_DATA(x), out.data
    job.per_block = max(1, BLOCK // (job.count * job.inner))
    with nogil:
        run_blocks(reduction_block, &job, blocks_for(job.outer, job.per_block), False)
    return unless_reported(out if ndim else out[()], 0 if largest else job.faults)


cdef void reduction_block(void* argument, int64_t block) noexcept nogil:
    cdef ReductionJob* job = <ReductionJob*>argument
    clear_faults()
    if job.wide:
        reduce_slices(job[0], block, <double*>job.out)
    else:
        reduce_slices(job[0], block, <float*>job.out)
    note_faults(&job.faults)


cdef void reduce_slices(ReductionJob job, int64_t block, real* out) noexcept nogil:
    cdef real totals[PAIRWISE_BLOCK]
    cdef const real* values
    cdef real peak
    cdef int64_t i, j, outer
    for outer in range(block * job.per_block, min((block + 1) * job.per_block, job.outer)):
        values = <const real*>job.data + outer * job.count * job.inner
        if job.inner == 1 and job.largest:
            peak = values[0]
            for i in range(1, job.count):
                peak = peak if peak > values[i] else values[i]
            # A NaN is looked for apart from the rest, which leaves no branch to mispredict.
            for i in range(job.count):
                peak = peak if values[i] == values[i] else values[i]
            out[outer] = peak
        elif job.inner == 1:
            out[outer] = <real>0 + pairwise_sum(values, job.count)
        else:
            for j in range(job.inner):
                totals[j] = values[j] if job.largest else <real>0 + values[j]
            for i in range(1, job.count):
                values += job.inner
                if job.largest:
                    for j in range(job.inner):
                        peak = totals[j]
                        totals[j] = peak if peak >= values[j] or peak != peak else values[j]
                else:
                    for j in range(job.inner):
                        totals[j] += values[j]
            for j in range(job.inner):
                out[outer * job.inner + j] = totals[j]


cdef inline real pairwise_sum(const real* values, int64_t count) noexcept nogil:
    cdef real lanes[8]
    cdef real total = 0
    cdef int64_t i, lane, whole = count // 8
    if whole:
        for lane in range(8):
            lanes[lane] = values[lane]
        for i in range(1, whole):
            for lane in range(8):
                lanes[lane] += values[8 * i + lane]
        total = (((lanes[0] + lanes[1]) + (lanes[2] + lanes[3]))
                 + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7])))
    for i in range(8 * whole, count):
        total += values[i]
    return total


def stretched(x, tuple shape):
    """`np.broadcast_to(x, shape)`, which spends microseconds on building an iterator."""
    cdef cnp.npy_intp sizes[MAX_AXES]
    cdef cnp.npy_intp strides[MAX_AXES]
    if isinstance(x, np.floating):
        x = np.asarray(x)
    if not (cnp.PyArray_CheckExact(x) and cnp.PyArray_NDIM(x) <= len(shape) <= MAX_AXES):
        return None
    cdef int axis, own, ndim = len(shape)
    for axis in range(ndim):
        own, sizes[axis], strides[axis] = axis + cnp.PyArray_NDIM(x) - ndim, shape[axis], 0
        if sizes[axis] <= 0 or (own >= 0 and cnp.PyArray_DIM(x, own) not in (1, sizes[axis])):
            return None
        if own >= 0 and cnp.PyArray_DIM(x, own) > 1:
            strides[axis] = cnp.PyArray_STRIDE(x, own)
    # The new array takes over this reference.
    dtype = x.dtype
    Py_INCREF(dtype)
    view = PyArray_NewFromDescr(np.ndarray, dtype, ndim, sizes, strides, cnp.PyArray_DATA(x), 0, NULL)
    cnp.set_array_base(view, x)
    return view


cdef extern from *:
    object PyArray_NewFromDescr(type, cnp.dtype, int, cnp.npy_intp*, cnp.npy_intp*, void*, int, void*)

# Running a rule that has no generated code, as calls of the executor's loops (loops.h).
# _program/rules_to_loops.py writes the calls. Each list of them ends with a null function.

cimport numpy as cnp

cpdef enum Limit:
    MOST_SCALARS = 32  # that a prologue hands to a body
    MOST_NUMBERS = 256  # in a prologue: the scalars, the step count, and the rest
    MOST_TILES = 32  # the gradient, the parameter, its state, and temporaries
    MOST_SLOTS = 8

globals().update({name: member.value for name, member in Limit.__members__.items()})

cdef enum:
    # Elements in a temporary. All of them together stay in the L1 cache.
    SPAN = 256

cdef struct Axis:
    int64_t size
    int64_t strides[4]

cdef struct SingleCall:
    int (*function)(char*, char*, char*, char*) noexcept nogil
    int64_t operands[4]

cdef struct LoopCall:
    int (*function)(char**, const Axis*) noexcept nogil
    int64_t operands[4]
    int64_t strides[4]

cdef struct TileCode:
    const SingleCall* prologue
    const double* numbers
    const LoopCall* body


cdef int weighted_sum(real** data, const Axis* axes) noexcept nogil:
    """`a * x + b * y` for two scalars in a row. Most of a rule is such sums."""
    cdef real a = data[3][0], b = (<real*>(<double*>data[3] + 1))[0]
    cdef real* out = data[0]
    cdef real* x = data[1]
    cdef real* y = data[2]
    cdef int64_t i
    for i in range(axes[0].size):
        out[i] = a * x[i] + b * y[i]
    return 0


WEIGHTED_SUMS = {"float32": <size_t>&weighted_sum[float], "float64": <size_t>&weighted_sum[double]}


cdef TileCode tile_code(cnp.ndarray prologue, cnp.ndarray numbers, cnp.ndarray body):
    return TileCode(<SingleCall*>prologue.data, <double*>numbers.data, <LoopCall*>body.data)


cdef void run_singles(const SingleCall* call, double* numbers) noexcept:
    while call.function != NULL:
        call.function(<char*>&numbers[call.operands[0]], <char*>&numbers[call.operands[1]],
                      <char*>&numbers[call.operands[2]], <char*>&numbers[call.operands[3]])
        call += 1


def numbers_after(cnp.ndarray prologue, cnp.ndarray numbers):
    numbers = numbers.copy()
    run_singles(<SingleCall*>prologue.data, <double*>numbers.data)
    return numbers


cdef void run_prologue(const TileCode* code, double step, double* scalars) noexcept:
    cdef double numbers[MOST_NUMBERS]
    memcpy(numbers, code.numbers, sizeof(numbers))
    numbers[<int>MOST_SCALARS] = step
    run_singles(code.prologue, numbers)
    memcpy(scalars, numbers, MOST_SCALARS * sizeof(double))


cdef inline char* on_cache_line(void* memory) noexcept nogil:
    return <char*>((<size_t>memory + 63) & ~<size_t>63)


cdef void run_body(
    const TileCode* code, const double* scalars, real scale, const real* grad, real** tiles,
    int written, int64_t count,
) noexcept nogil:
    cdef double memory[(MOST_TILES + 1) * (SPAN + 8)]
    cdef char* temporaries = on_cache_line(memory)
    cdef char* places[MOST_TILES]
    cdef char* data[4]
    cdef Axis axes[2]
    cdef const LoopCall* call
    cdef int64_t i, k, start = 0
    for k in range(<int>MOST_TILES):
        places[k] = temporaries + k * (SPAN + 8) * sizeof(double)
    memset(axes, 0, sizeof(axes))
    axes[1].size = 1
    while start < count:
        axes[0].size = min(<int64_t>SPAN, count - start)
        if scale == 1:
            places[0] = <char*>(grad + start)
        else:
            for i in range(axes[0].size):
                (<real*>temporaries)[i] = grad[start + i] * scale
        for k in range(written):
            places[1 + k] = <char*>(tiles[k] + start)
        call = code.body
        while call.function != NULL:
            for k in range(4):
                i, axes[0].strides[k] = call.operands[k], call.strides[k]
                data[k] = <char*>&scalars[i] if i < MOST_SCALARS else places[i - MOST_SCALARS]
            call.function(data, axes)
            call += 1
        start += SPAN

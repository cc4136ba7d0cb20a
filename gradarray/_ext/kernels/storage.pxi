# State that a rule does not work on as it is stored: small state, and master weights.

cdef extern from "small_state.h" nogil:
    enum:
        CODE_BLOCK
        NARROWEST_ROW
        MAX_SMALL_SLOTS

    ctypedef struct SmallState:
        int itemsize
        int slots
        int64_t width
        uint32_t keys[MAX_SMALL_SLOTS][2]
        char* values[MAX_SMALL_SLOTS]
        int16_t* scales[MAX_SMALL_SLOTS]

    int64_t block_start(const SmallState* state, int64_t index)
    void load_small(const SmallState* state, int64_t first, int64_t count, float** tiles)
    void store_small(const SmallState* state, int64_t first, int64_t count, float** tiles)


cdef bint is_flat(const View* view) noexcept:
    cdef View flat
    flatten(view, NULL, 0, &flat)
    return view.writable and view.aligned and (
        view.size == 0 or (flat.ndim == 1 and flat.strides[0] == view.itemsize)
    )


cdef bint describe_small(
    const View* param, list states, list scales, Py_ssize_t index, SmallState* out
) noexcept:
    """Fill in all but the keys, from lists of `Views`. False if the arrays do not fit."""
    cdef const View* view
    cdef int64_t rows = 1
    cdef int k
    out.itemsize, out.slots = 1 if scales else 2, len(states)
    if param.ndim > 1 and param.size >= NARROWEST_ROW * param.shape[0] > 0:
        rows = param.shape[0]
    out.width = max(param.size // rows, 1)
    if not 0 < out.slots <= MAX_SMALL_SLOTS or len(scales) not in (0, out.slots):
        return False
    for k in range(out.slots):
        view = &(<Views>states[k]).items[index]
        if not (view.kind in (BFLOAT16, SIGNED, UNSIGNED) and view.itemsize == out.itemsize
                and same_shape(view, param) and is_flat(view)):
            return False
        out.values[k] = view.data
        if scales:
            view = &(<Views>scales[k]).items[index]
            if not (view.kind == SIGNED and view.itemsize == 2 and is_flat(view)
                    and view.size == rows * blocks_for(param.size // rows, CODE_BLOCK)):
                return False
            out.scales[k] = <int16_t*>view.data
    return True


cdef void read_small(
    const SmallState* state, int64_t first, int64_t count, real** tiles
) noexcept nogil:
    cdef int64_t i, k
    load_small(state, first, count, <float**>tiles)
    if real is double:
        for k in range(state.slots):
            for i in range(count - 1, -1, -1):
                tiles[k][i] = (<float*>tiles[k])[i]


cdef void write_small(
    const SmallState* state, int64_t first, int64_t count, real** tiles
) noexcept nogil:
    cdef int64_t i, k
    if real is double:
        for k in range(state.slots):
            for i in range(count):
                (<float*>tiles[k])[i] = <float>tiles[k][i]
    store_small(state, first, count, <float**>tiles)


cdef void refresh_master(
    float* master, const float* param, int64_t count, ElementType kind
) noexcept nogil:
    """Where a copy no longer rounds to its parameter, someone else has changed the parameter."""
    cdef int64_t i
    if kind == BFLOAT16:
        for i in range(count):
            master[i] = master[i] if from_bfloat16(to_bfloat16(master[i])) == param[i] else param[i]
    else:
        for i in range(count):
            master[i] = master[i] if from_float16(to_float16(master[i])) == param[i] else param[i]

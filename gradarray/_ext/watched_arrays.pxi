# The check on an array's layout and values. Included by watches.pyx.

from libc.stdint cimport int64_t

from .views cimport View, view_of

cdef enum:
    MOST_AXES = 64
    SAMPLES = 64
    LONGEST_SCAN = 4096

cdef struct Layout:
    char* data
    int64_t dtype
    int itemsize
    int ndim
    int64_t shape[MOST_AXES]
    int64_t strides[MOST_AXES]


cdef bint find_layout(object array, Layout* layout) except -1:
    cdef View view
    cdef int axis
    if cnp.PyArray_Check(array):
        layout.data, layout.ndim = <char*>cnp.PyArray_DATA(array), cnp.PyArray_NDIM(array)
        layout.dtype = <int64_t><void*>cnp.PyArray_DESCR(array)
        layout.itemsize = cnp.PyArray_ITEMSIZE(array)
        for axis in range(layout.ndim):
            layout.shape[axis] = cnp.PyArray_DIM(array, axis)
            layout.strides[axis] = cnp.PyArray_STRIDE(array, axis)
        return True
    try:
        view_of(array, &view)
    except TypeError:
        return False
    layout.data, layout.ndim = view.data, view.ndim
    layout.dtype, layout.itemsize = view.kind, view.itemsize
    for axis in range(view.ndim):
        layout.shape[axis], layout.strides[axis] = view.shape[axis], view.strides[axis]
    return True


cdef int64_t offset_of(const Layout* layout, int64_t position) noexcept:
    """In bytes, for a position in row-major order."""
    cdef int64_t offset = 0
    cdef int axis
    for axis in range(layout.ndim - 1, 0, -1):
        offset += position % layout.shape[axis] * layout.strides[axis]
        position //= layout.shape[axis]
    return offset + position * layout.strides[0] if layout.ndim else 0


cdef inline bint differ(const char* first, const char* second, int64_t size) noexcept:
    # With a constant size the comparison is one instruction, not a call.
    if size == 8:
        return memcmp(first, second, 8) != 0
    if size == 4:
        return memcmp(first, second, 4) != 0
    return memcmp(first, second, size) != 0


cdef list sample_offsets(const Layout* layout, int64_t size):
    """One element from each of `SAMPLES` equal parts, the next that differs, and both ends.

    The second element is what tells two one-hot arrays apart.
    """
    cdef int64_t part, start, position, first, other
    cdef list offsets = [0, offset_of(layout, size - 1)]
    for part in range(SAMPLES):
        # Multiples of the golden ratio do not keep landing in one column.
        start = <int64_t>((part + part * 0.6180339887498949 % 1.0) / <int>SAMPLES * size)
        first = offset_of(layout, start)
        offsets.append(first)
        for position in range(start + 1, min(start + LONGEST_SCAN, size)):
            other = offset_of(layout, position)
            if differ(layout.data + first, layout.data + other, layout.itemsize):
                offsets.append(other)
                break
    return offsets


cdef int64_t simplify(Layout* layout) noexcept:
    """Drop the axes that repeat an element, and merge those that follow on. Returns the size."""
    cdef int axis, count = 0
    cdef int64_t size = 1, length, stride
    for axis in range(layout.ndim):
        length, stride = layout.shape[axis], layout.strides[axis]
        if length == 0:
            return 0
        if length == 1 or stride == 0:
            continue
        size *= length
        if count and layout.strides[count - 1] == length * stride:
            layout.shape[count - 1] *= length
            layout.strides[count - 1] = stride
        elif count and stride == layout.shape[count - 1] * layout.strides[count - 1]:
            layout.shape[count - 1] *= length
        else:
            layout.shape[count], layout.strides[count] = length, stride
            count += 1
    layout.ndim = count
    return size


@cython.final
cdef class Elements(Check):
    """A NumPy array, or a tensor that has a view, keeps its layout and its values.

    All the values are compared if they take at most `most_bytes`, and otherwise a sample.
    Either way they are runs of `run` bytes at fixed offsets.
    """

    cdef object array, dtype
    cdef Layout layout
    cdef cnp.ndarray offsets
    cdef int64_t run
    cdef bytes kept
    cdef readonly bint sampled

    def __init__(self, str message, array, int64_t most_bytes):
        cdef Layout simple
        cdef int64_t i, size, per_run = 1
        self.message, self.array = message, array
        if not find_layout(array, &self.layout):
            raise TypeError(f"cannot reach the memory of this {type(array).__name__}")
        if cnp.PyArray_Check(array):
            self.dtype = <object>cnp.PyArray_DESCR(array)
        simple = self.layout
        size = simplify(&simple)
        self.sampled = size * simple.itemsize > most_bytes
        if self.sampled:
            offsets = sample_offsets(&simple, size)
        else:
            if size and simple.ndim and simple.strides[simple.ndim - 1] == simple.itemsize:
                per_run = simple.shape[simple.ndim - 1]
            offsets = [offset_of(&simple, i * per_run) for i in range(size // per_run)]
        self.run = per_run * simple.itemsize
        self.kept = b"".join(
            [PyBytes_FromStringAndSize(simple.data + <int64_t>at, self.run) for at in offsets]
        )
        self.offsets, self.copied_bytes = np.array(offsets, np.int64), len(self.kept)

    cdef bint holds(self) except -1:
        cdef Layout now
        cdef int64_t i, run = self.run
        cdef bint changed = False
        cdef const char* kept = PyBytes_AS_STRING(self.kept)
        cdef const int64_t* offsets = <int64_t*>cnp.PyArray_DATA(self.offsets)
        if not (
            find_layout(self.array, &now)
            and now.data == self.layout.data
            and now.dtype == self.layout.dtype
            and now.itemsize == self.layout.itemsize
            and now.ndim == self.layout.ndim
        ):
            return False
        for i in range(now.ndim):
            if now.shape[i] != self.layout.shape[i] or now.strides[i] != self.layout.strides[i]:
                return False
        for i in range(cnp.PyArray_DIM(self.offsets, 0)):
            changed |= differ(now.data + offsets[i], kept + i * run, run)
        return not changed

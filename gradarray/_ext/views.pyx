"""Where the elements of a NumPy array or a torch CPU tensor lie, found without copying them.

A view is good only during the call that made it: between calls, a tensor's memory can change.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport qsort

cnp.import_array()

cdef extern from "dlpack_abi.h":
    ctypedef struct ExportedTensor:
        void* data
        int32_t device_type, ndim
        uint8_t code, bits
        uint16_t lanes
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset
    ctypedef struct ExchangeTable:
        uint32_t major
        int (*describe)(void* object, ExportedTensor* out) noexcept

cdef enum:
    DL_CPU = 1
    DL_INT = 0
    DL_UINT = 1
    DL_FLOAT = 2
    DL_BFLOAT = 4
    DL_BOOL = 6

cdef set tensor_types = set()
cdef ExchangeTable* exchange = NULL
cdef object is_negated = None
cdef object increment_version = None
cdef int bfloat16_number = -1


def register_tensor_type(tensor_type, base, bump_versions):
    """Serve a torch tensor type. `base` is torch.Tensor, which this module never imports."""
    global exchange, is_negated, increment_version
    is_negated, increment_version = base.is_neg, bump_versions
    capsule = getattr(base, "__dlpack_c_exchange_api__", None)
    exchange = NULL
    if capsule is not None:
        exchange = <ExchangeTable*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if exchange.major != 1 or exchange.describe == NULL:
            exchange = NULL
    tensor_types.add(tensor_type)


def address(cnp.ndarray array not None):
    return <uintptr_t>cnp.PyArray_DATA(array)


def are_distinct_floats(arrays):
    """Whether all are plain float32 or float64 NumPy arrays that start at different addresses."""
    cdef set seen = set()
    for array in arrays:
        if not (cnp.PyArray_CheckExact(array)
                and cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)):
            return False
        seen.add(<uintptr_t>cnp.PyArray_DATA(array))
    return len(seen) == len(arrays)


def can_view(arrays):
    """Whether the kernels can reach all of these arrays. None counts as reachable."""
    cdef View view
    for array in arrays:
        if not try_view(array, &view, True):
            return False
    return True


def surely_disjoint(first, second):
    """Whether the kernels can reach both lists of arrays, and their address ranges do not meet."""
    cdef Views these = Views(first, True), those = Views(second, True)
    return these.complete and those.complete and not any_overlap(these, those)


@cython.final
cdef class Views:
    """Views of a list of arrays, in which None is `ABSENT`. Unusable unless `complete`.

    `trusted` skips the test for lazily negated tensors, whose memory holds the wrong sign.
    """

    def __cinit__(self, arrays, bint trusted=False):
        cdef Py_ssize_t i
        self.arrays = tuple(arrays)
        self.count = len(self.arrays)
        self.items = <View*>PyMem_Malloc(self.count * sizeof(View))
        if self.items == NULL:
            raise MemoryError()
        for i in range(self.count):
            if not try_view(self.arrays[i], &self.items[i], not trusted):
                return
        self.complete = True

    def __dealloc__(self):
        PyMem_Free(self.items)

    cdef int mark_written(self, Views where) except -1:
        """Tell autograd that the tensors have changed, at the positions present in `where`."""
        cdef Py_ssize_t i
        cdef list tensors = [
            self.arrays[i]
            for i in range(self.count)
            if self.items[i].is_tensor and where.items[i].kind != ABSENT
        ]
        if tensors:
            increment_version(tensors)
        return 0


cdef int view_of(object array, View* view) except -1:
    if not try_view(array, view, True):
        raise TypeError(f"the kernels cannot reach the memory of this {type(array).__name__}")
    return 0


cdef int mark_written(object array) except -1:
    if type(array) in tensor_types:
        increment_version([array])
    return 0


cdef bint try_view(object array, View* view, bint may_be_negated) except -1:
    cdef int axis
    cdef uintptr_t misalignment
    view.is_tensor = False
    if array is None:
        view.kind, view.data, view.size, view.ndim = ABSENT, NULL, 0, 0
        return True
    if cnp.PyArray_CheckExact(array):
        if not view_ndarray(<cnp.ndarray>array, view):
            return False
    elif type(array) in tensor_types:
        if not view_tensor(array, view) or (may_be_negated and is_negated(array)):
            return False
    elif not (cnp.PyArray_Check(array) and not hasattr(array, "mask")
              and view_ndarray(<cnp.ndarray>array, view)):
        return False
    view.size = 1
    misalignment = <uintptr_t>view.data
    for axis in range(view.ndim):
        view.size *= view.shape[axis]
        if view.shape[axis] > 1:
            misalignment |= <uintptr_t>view.strides[axis]
    view.aligned = misalignment & (view.itemsize - 1) == 0
    return view.size == 0 or view.data != NULL


cdef bint view_ndarray(cnp.ndarray array, View* view) except -1:
    global bfloat16_number
    cdef int axis, number = cnp.PyArray_TYPE(array)
    view.ndim = cnp.PyArray_NDIM(array)
    if view.ndim > MAX_AXES or cnp.PyArray_ISBYTESWAPPED(array):
        return False
    if number == cnp.NPY_FLOAT32:
        view.kind = FLOAT32
    elif number == cnp.NPY_FLOAT64:
        view.kind = FLOAT64
    elif number == cnp.NPY_FLOAT16:
        view.kind = FLOAT16
    elif cnp.PyTypeNum_ISSIGNED(number):
        view.kind = SIGNED
    elif cnp.PyTypeNum_ISUNSIGNED(number) or number == cnp.NPY_BOOL:
        view.kind = UNSIGNED
    elif number == bfloat16_number or (<object>array).dtype.name == "bfloat16":
        view.kind, bfloat16_number = BFLOAT16, number
    else:
        return False
    view.data = <char*>cnp.PyArray_DATA(array)
    view.itemsize = cnp.PyArray_ITEMSIZE(array)
    view.writable = cnp.PyArray_ISWRITEABLE(array)
    for axis in range(view.ndim):
        view.shape[axis] = cnp.PyArray_DIM(array, axis)
        view.strides[axis] = cnp.PyArray_STRIDE(array, axis)
    return True


cdef bint view_tensor(object tensor, View* view) except -1:
    cdef ExportedTensor exported
    cdef int axis
    view.is_tensor = view.writable = True
    if exchange == NULL:
        return view_tensor_by_methods(tensor, view)
    if exchange.describe(<void*>tensor, &exported) != 0:
        PyErr_Clear()  # sparse, quantized, meta: the caller finds out which
        return False
    if exported.device_type != DL_CPU or exported.lanes != 1 or exported.ndim > MAX_AXES:
        return False
    if exported.code == DL_FLOAT:
        view.kind = FLOAT32 if exported.bits == 32 else FLOAT64 if exported.bits == 64 else FLOAT16
    elif exported.code == DL_BFLOAT:
        view.kind = BFLOAT16
    elif exported.code == DL_INT:
        view.kind = SIGNED
    elif exported.code == DL_UINT or exported.code == DL_BOOL:
        view.kind = UNSIGNED
    else:
        return False
    view.data = NULL if exported.data == NULL else <char*>exported.data + exported.byte_offset
    view.itemsize, view.ndim = exported.bits // 8, exported.ndim
    for axis in range(view.ndim):
        view.shape[axis] = exported.shape[axis]
        view.strides[axis] = exported.strides[axis] * view.itemsize
    return view.itemsize > 0


cdef dict tensor_kinds = {
    "torch.float16": FLOAT16,
    "torch.bfloat16": BFLOAT16,
    "torch.float32": FLOAT32,
    "torch.float64": FLOAT64,
    "torch.bool": UNSIGNED,
    **{f"torch.int{bits}": SIGNED for bits in (8, 16, 32, 64)},
    **{f"torch.uint{bits}": UNSIGNED for bits in (8, 16, 32, 64)},
}


cdef bint view_tensor_by_methods(object tensor, View* view) except -1:
    """For releases of torch that have no DLPack exchange table."""
    cdef int axis
    kind = tensor_kinds.get(str(tensor.dtype))
    if kind is None or not tensor.is_cpu or tensor.ndim > MAX_AXES:
        return False
    try:
        view.data = <char*><uintptr_t>tensor.data_ptr()
        shape, strides = tensor.shape, tensor.stride()
    except RuntimeError:
        return False
    view.kind, view.itemsize, view.ndim = kind, tensor.element_size(), len(shape)
    for axis in range(view.ndim):
        view.shape[axis] = shape[axis]
        view.strides[axis] = strides[axis] * view.itemsize
    return True


cdef struct Span:
    uintptr_t low
    uintptr_t high


cdef Span span_of(const View* view) noexcept nogil:
    cdef Span span
    cdef int axis
    span.low = <uintptr_t>view.data
    span.high = span.low + view.itemsize
    for axis in range(view.ndim):
        if view.strides[axis] < 0:
            span.low += (view.shape[axis] - 1) * view.strides[axis]
        else:
            span.high += (view.shape[axis] - 1) * view.strides[axis]
    return span


cdef int by_address(const void* first, const void* second) noexcept nogil:
    return ((<Span*>first).low > (<Span*>second).low) - ((<Span*>first).low < (<Span*>second).low)


cdef bint any_overlap(Views first, Views second) except -1:
    """Whether the address range of any array in `second` meets that of one in `first`."""
    cdef Py_ssize_t i, low, high, count = 0
    cdef Span span
    cdef Span* spans = <Span*>PyMem_Malloc(first.count * sizeof(Span))
    if spans == NULL:
        raise MemoryError()
    for i in range(first.count):
        if first.items[i].size:
            spans[count] = span_of(&first.items[i])
            count += 1
    qsort(spans, count, sizeof(Span), by_address)
    for i in range(1, count):
        spans[i].high = max(spans[i].high, spans[i - 1].high)
    try:
        for i in range(second.count):
            if second.items[i].size:
                span = span_of(&second.items[i])
                low, high = 0, count
                while low < high:
                    if spans[(low + high) // 2].low < span.high:
                        low = (low + high) // 2 + 1
                    else:
                        high = (low + high) // 2
                if low > 0 and spans[low - 1].high > span.low:
                    return True
        return False
    finally:
        PyMem_Free(spans)

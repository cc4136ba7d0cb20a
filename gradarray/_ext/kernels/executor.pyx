"""Runs the code that `_program/assembly.py` writes: a flat array of 64-bit words.

An operand is one word, `offset << 16 | slot`. A slot holds the address of some memory that may
differ between calls: the workspace, an input or an output. Slot 0 holds null, for fixed addresses.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from gradarray._ext.threads cimport available_threads, run_on_threads

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    object PyArray_NewFromDescr(
        PyTypeObject* kind, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
        void* data, int flags, PyObject* parent
    )

cdef extern from "loops.h" nogil:
    ctypedef struct Axis:
        int64_t size
        int64_t strides[4]
    ctypedef int (*Loop)(char** data, const Axis* axes) noexcept nogil
    ctypedef int (*Single)(char* out, const char* a, const char* b, const char* c) noexcept nogil
    ctypedef struct Kernel:
        const char* name
        const char* type
        void* loop
        void* single
    const Kernel* ga_kernels
    int64_t ga_claim(int64_t* counter)
    int ga_add(int* value, int change)

# The first word of an instruction.
cpdef enum Opcode:
    END
    SINGLE  # the function, then four operands
    LOOP  # a `LoopCode`, then its axes
    STAGE  # a `StageCode`, then the loops to run on each tile
    CALL  # the address of other code, the number of its slots, and an operand for each
    PYTHON  # the number of a `Callback`
    POLL  # lets Python handle signals

cpdef enum Slot:
    FIXED
    WORKSPACE
    TILE  # a thread's memory for the values that do not outlive a tile
    PARTIAL  # a chunk's share of the reductions over the rows
    FIRST_ARRAY

cpdef enum Limit:
    MOST_AXES = 16
    MOST_CALL_SLOTS = 256

# As plain integers, which are quicker to write code with.
globals().update({member.name: member.value for kind in (Opcode, Slot, Limit) for member in kind})

cdef enum:
    GUARD_FAILED = 1
    RAISED = 2
    # A larger workspace is not kept between calls.
    MOST_SPARE_BYTES = 64 * 1024 * 1024

cdef struct LoopCode:
    int64_t opcode
    Loop loop
    int64_t rank  # how many axes the function covers itself
    int64_t ndim
    int64_t row_axis  # its size is for one row of the tile; -1 outside a stage
    uint64_t operands[4]
    int64_t row_steps[4]

# Rows are split into tiles that fit the cache. Threads claim chunks of tiles, and each chunk has
# its own partial reductions, so the result does not depend on which thread took it.
cdef struct StageCode:
    int64_t opcode, length, rows, tile_rows, chunk_rows, chunks, threads
    uint64_t partials
    int64_t partial_bytes

cdef struct Run:
    char* tiles
    int64_t tile_bytes
    int64_t threads
    bint on_tensors
    PyObject* frame

cdef struct Job:
    const StageCode* stage
    char** slots
    const Run* run
    int64_t next_chunk
    int failures


def kernels():
    """The addresses of the loop and of the single-element form, by name and operand type."""
    cdef const Kernel* kernel = ga_kernels
    found = {}
    while kernel.name != NULL:
        key = kernel.name.decode(), kernel.type.decode()
        found[key] = <uintptr_t>kernel.loop, <uintptr_t>kernel.single
        kernel += 1
    return found


cdef inline char* address(char** slots, uint64_t operand) noexcept nogil:
    return <char*>(<uintptr_t>slots[operand & 0xFFFF] + (operand >> 16))


cdef int run_outer_axes(const LoopCode* code, char** start, const Axis* axes, int64_t axis) noexcept nogil:
    cdef char* data[4]
    cdef int failed = 0
    cdef int64_t i, k
    for i in range(axes[axis].size):
        for k in range(4):
            data[k] = start[k] + i * axes[axis].strides[k]
        if axis == code.rank:
            failed |= code.loop(data, axes)
        else:
            failed |= run_outer_axes(code, data, axes, axis - 1)
    return failed


cdef inline int run_loop(const LoopCode* code, char** data, const Axis* axes) noexcept nogil:
    if code.ndim == code.rank:
        return code.loop(data, axes)
    return run_outer_axes(code, data, axes, code.ndim - 1)


cdef inline const int64_t* after(const LoopCode* code) noexcept nogil:
    return <const int64_t*>(<const Axis*>(code + 1) + code.ndim)


cdef int run_tile(const StageCode* stage, char** slots, char** own, int64_t first) noexcept nogil:
    cdef const LoopCode* code = <const LoopCode*>(stage + 1)
    cdef Axis axes[MOST_AXES]
    cdef char* data[4]
    cdef int64_t k, rows = min(stage.tile_rows, stage.rows - first)
    cdef uint64_t operand
    cdef int failed = 0
    while code.opcode == LOOP:
        for k in range(4):
            operand = code.operands[k]
            data[k] = address(own if operand & 0xFFFF < FIRST_ARRAY else slots, operand)
            data[k] += first * code.row_steps[k]
        for k in range(code.ndim):
            axes[k] = (<const Axis*>(code + 1))[k]
        axes[code.row_axis].size *= rows
        failed |= run_loop(code, data, axes)
        code = <const LoopCode*>after(code)
    return failed


cdef void run_chunks(void* argument, int64_t thread) noexcept nogil:
    cdef Job* job = <Job*>argument
    cdef const StageCode* stage = job.stage
    cdef char* own[FIRST_ARRAY]
    cdef int64_t first, end, chunk = ga_claim(&job.next_chunk)
    own[<int>FIXED], own[<int>WORKSPACE] = NULL, job.slots[<int>WORKSPACE]
    own[<int>TILE] = job.run.tiles + thread * job.run.tile_bytes
    while chunk < stage.chunks:
        own[<int>PARTIAL] = address(job.slots, stage.partials) + chunk * stage.partial_bytes
        first = chunk * stage.chunk_rows
        end = min(first + stage.chunk_rows, stage.rows)
        while first < end:
            if run_tile(stage, job.slots, own, first):
                ga_add(&job.failures, 1)
                return
            first += stage.tile_rows
        chunk = ga_claim(&job.next_chunk)


cdef int run_stage(const StageCode* stage, char** slots, const Run* run) noexcept nogil:
    cdef Job job = Job(stage, slots, run, 0, 0)
    cdef int64_t threads = min(run.threads, stage.threads)
    run_on_threads(run_chunks, &job, threads, threads, run.on_tensors)
    return job.failures != 0


cdef int run_call(const int64_t* code, char** slots, const Run* run) noexcept nogil:
    cdef char* inner[MOST_CALL_SLOTS]
    cdef int64_t k
    for k in range(code[2]):
        inner[k] = address(slots, code[3 + k])
    return run_code(<const int64_t*><uintptr_t>code[1], inner, run)


cdef int run_python(const Run* run, int64_t number) noexcept with gil:
    cdef Frame frame = <Frame>run.frame
    try:
        if number < 0:
            PyErr_CheckSignals()
            return 0
        return 0 if (<Callback>frame.callbacks[number]).run(frame) else GUARD_FAILED
    except BaseException as error:
        frame.error = error
        return RAISED


cdef int run_code(const int64_t* code, char** slots, const Run* run) noexcept nogil:
    cdef const LoopCode* loop
    cdef char* data[4]
    cdef int k, status = 0
    while not status:
        if code[0] == SINGLE:
            status = (<Single><uintptr_t>code[1])(
                address(slots, code[2]), address(slots, code[3]),
                address(slots, code[4]), address(slots, code[5]),
            )
            code += 6
        elif code[0] == LOOP:
            loop = <const LoopCode*>code
            for k in range(4):
                data[k] = address(slots, loop.operands[k])
            status = run_loop(loop, data, <const Axis*>(loop + 1))
            code = after(loop)
        elif code[0] == STAGE:
            status = run_stage(<const StageCode*>code, slots, run)
            code += code[1]
        elif code[0] == CALL:
            status = run_call(code, slots, run)
            code += 3 + code[2]
        elif code[0] == PYTHON:
            status = run_python(run, code[1])
            code += 2
        elif code[0] == POLL:
            status = run_python(run, -1)
            code += 1
        else:
            break
    return status


@cython.final
cdef class ArrayPlan:
    """How to make a NumPy array: in new memory, or over an operand's. Strides count bytes."""

    cdef cnp.dtype dtype
    cdef int ndim
    cdef cnp.npy_intp shape[MOST_AXES]
    cdef cnp.npy_intp strides[MOST_AXES]
    cdef uint64_t operand

    def __init__(self, cnp.dtype dtype not None, shape, strides, uint64_t operand=0):
        self.dtype, self.ndim, self.operand = dtype, len(shape), operand
        if self.ndim > MOST_AXES:
            raise ValueError(f"an array has more than {MOST_AXES} axes")
        for axis in range(self.ndim):
            self.shape[axis], self.strides[axis] = shape[axis], strides[axis]

    cdef make(self, char* data, int flags):
        Py_INCREF(self.dtype)  # which NumPy takes over
        return PyArray_NewFromDescr(
            &PyArray_Type, self.dtype, self.ndim, self.shape, self.strides, data, flags, NULL
        )


# The last workspace. Using it again spares the page faults of fresh memory.
cdef list spare = []


def release_workspace():
    spare.clear()


@cython.final
cdef class Frame:
    cdef char** slots
    cdef tuple callbacks
    cdef list inputs
    cdef dict objects
    cdef object error

    def __dealloc__(self):
        PyMem_Free(self.slots)


@cython.final
cdef class Callback:
    """Calls `function(operands, results, inputs, objects)`, which returns whether its guard held.

    The arrays in `operands` and `results` are good only during the call.
    """

    cdef object function
    cdef tuple operands, results

    def __init__(self, function, operands, results):
        self.function, self.operands, self.results = function, tuple(operands), tuple(results)

    cdef bint run(self, Frame frame) except -1:
        cdef ArrayPlan plan
        operands = [plan.make(address(frame.slots, plan.operand), cnp.NPY_ARRAY_WRITEABLE)
                    for plan in self.operands]
        results = [plan.make(address(frame.slots, plan.operand), cnp.NPY_ARRAY_WRITEABLE)
                   for plan in self.results]
        return self.function(operands, results, frame.inputs, frame.objects)


@cython.final
cdef class Executable:
    """Code, with the sizes of the memory that it needs. `kept` holds what its addresses point to."""

    cdef readonly cnp.ndarray code
    cdef readonly int64_t workspace_bytes, tile_bytes
    cdef readonly tuple callbacks
    cdef tuple outputs
    cdef bint is_long, on_tensors
    cdef object kept

    def __init__(self, code, outputs, callbacks, workspace_bytes, tile_bytes, is_long, on_tensors, kept):
        self.code, self.outputs, self.callbacks = code, tuple(outputs), tuple(callbacks)
        self.workspace_bytes, self.tile_bytes = workspace_bytes, tile_bytes
        self.is_long, self.on_tensors, self.kept = is_long, on_tensors, kept

    def run(self, list inputs, bytes addresses not None):
        """The outputs followed by a dict of the callbacks' objects, or None if a guard failed.

        `addresses` holds a pointer to the lowest byte of each input, which has the recorded layout.
        """
        cdef Frame frame = Frame.__new__(Frame)
        cdef Py_ssize_t k, count = len(inputs)
        frame.slots = <char**>PyMem_Malloc((FIRST_ARRAY + count + len(self.outputs)) * sizeof(char*))
        if frame.slots == NULL:
            raise MemoryError()
        frame.callbacks, frame.inputs, frame.objects = self.callbacks, inputs, {}
        for k in range(count):
            frame.slots[FIRST_ARRAY + k] = (<char**><char*>addresses)[k]
        cdef list outputs = [(<ArrayPlan>plan).make(NULL, 0) for plan in self.outputs]
        for k in range(len(outputs)):
            frame.slots[FIRST_ARRAY + count + k] = <char*>cnp.PyArray_DATA(outputs[k])

        cdef Run run = Run(NULL, self.tile_bytes, available_threads(), self.on_tensors, <PyObject*>frame)
        cdef cnp.npy_intp needed = self.workspace_bytes + run.threads * self.tile_bytes + 64
        cdef cnp.ndarray memory = spare.pop() if spare else None
        if memory is None or cnp.PyArray_SIZE(memory) < needed:
            memory = None
            memory = cnp.PyArray_EMPTY(1, &needed, cnp.NPY_UINT8, 0)
        frame.slots[<int>FIXED] = NULL
        frame.slots[<int>WORKSPACE] = <char*>((<uintptr_t>memory.data + 63) & ~<uintptr_t>63)
        run.tiles = frame.slots[<int>WORKSPACE] + self.workspace_bytes

        cdef const int64_t* code = <const int64_t*>self.code.data
        cdef int status
        if self.is_long:
            with nogil:
                status = run_code(code, frame.slots, &run)
        else:
            status = run_code(code, frame.slots, &run)
        if not spare and cnp.PyArray_SIZE(memory) <= MOST_SPARE_BYTES:
            spare.append(memory)
        if frame.error is not None:
            try:
                raise frame.error
            finally:
                frame.error = None
        outputs.append(frame.objects)
        return None if status else outputs

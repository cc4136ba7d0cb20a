from libc.stdint cimport int64_t

ctypedef void (*BlockTask)(void* job, int64_t block) noexcept nogil

cdef void run_blocks(BlockTask task, void* job, int64_t blocks, bint on_tensors) noexcept nogil
cdef void run_on_threads(
    BlockTask task, void* job, int64_t blocks, int64_t most_threads, bint on_tensors
) noexcept nogil
cdef int available_threads() noexcept nogil

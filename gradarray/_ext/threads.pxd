from libc.stdint cimport int64_t

ctypedef void (*BlockTask)(void* job, int64_t block) noexcept nogil

cdef void run_blocks(BlockTask task, void* job, int64_t blocks, bint on_tensors) noexcept nogil

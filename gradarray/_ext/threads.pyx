"""A small thread pool.

Threads claim numbered blocks from a counter, and the caller works too. A worker that gets no
core (because another library's threads are spinning on it) claims nothing and delays nobody.
OpenMP is not linked: libgomp hangs after a fork, and two runtimes in one process can crash.

torch's OpenMP threads spin for milliseconds after each of its operations, which is just when a
step on tensors comes. So work on tensors is given to those threads, except in a forked process.
"""

from libc.stdint cimport int64_t
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_cond_t:
        pass
    int pthread_create(pthread_t*, void*, void* (*)(void*) noexcept nogil, void*)
    int pthread_detach(pthread_t)
    int pthread_atfork(void*, void*, void (*)() noexcept nogil)
    int pthread_mutex_init(pthread_mutex_t*, void*)
    int pthread_mutex_lock(pthread_mutex_t*)
    int pthread_mutex_trylock(pthread_mutex_t*)
    int pthread_mutex_unlock(pthread_mutex_t*)
    int pthread_cond_init(pthread_cond_t*, void*)
    int pthread_cond_wait(pthread_cond_t*, pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)

cdef extern from "<fenv.h>" nogil:
    ctypedef struct fenv_t:
        pass
    int fegetenv(fenv_t*)
    int fesetenv(const fenv_t*)

cdef extern from "platform.h" nogil:
    int64_t ga_claim(int64_t* counter)
    int ga_peek(int* value)
    int ga_add(int* value, int change)
    void ga_pause()
    bint ga_has_avx2()
    bint ga_has_avx512()

cdef enum:
    # Waking a thread costs as much as a block or two of work.
    BLOCKS_PER_THREAD = 4
    # The last blocks end, and the next job often comes, sooner than a thread could be woken.
    SPINS_BEFORE_SLEEP = 4000

cdef struct Pool:
    pthread_mutex_t in_use  # held by the caller whose job this is
    pthread_mutex_t lock
    pthread_cond_t offered
    pthread_cond_t finished
    int started
    int openings  # workers that may still join the job
    int team_openings
    int working
    BlockTask task
    void* job
    int64_t blocks
    int64_t next_block
    fenv_t arithmetic  # the caller's rounding and denormal modes, which torch lets users change

ctypedef void (*TeamTask)(void* argument) noexcept nogil
ctypedef void (*RunTeam)(TeamTask task, void* argument, unsigned size, unsigned flags) noexcept nogil
ctypedef int (*TeamSize)() noexcept nogil

cdef RunTeam run_team = NULL
cdef TeamSize team_size = NULL
cdef bint forked = False
cdef Pool pool
cdef int thread_count = 1


cdef void reset_pool() noexcept nogil:
    pthread_mutex_init(&pool.in_use, NULL)
    pthread_mutex_init(&pool.lock, NULL)
    pthread_cond_init(&pool.offered, NULL)
    pthread_cond_init(&pool.finished, NULL)
    pool.started = pool.openings = pool.working = 0


cdef void after_fork() noexcept nogil:
    # The child has none of the workers, and may have inherited a held lock.
    global forked
    forked = True
    reset_pool()


cdef void claim_blocks() noexcept nogil:
    cdef int64_t block = ga_claim(&pool.next_block)
    while block < pool.blocks:
        pool.task(pool.job, block)
        block = ga_claim(&pool.next_block)


cdef void* serve(void* unused) noexcept nogil:
    pthread_mutex_lock(&pool.lock)
    while True:
        if pool.openings == 0:
            pthread_mutex_unlock(&pool.lock)
            for _ in range(SPINS_BEFORE_SLEEP):
                if ga_peek(&pool.openings):
                    break
                ga_pause()
            pthread_mutex_lock(&pool.lock)
        while pool.openings == 0:
            pthread_cond_wait(&pool.offered, &pool.lock)
        pool.openings -= 1
        ga_add(&pool.working, 1)
        pthread_mutex_unlock(&pool.lock)
        fesetenv(&pool.arithmetic)
        claim_blocks()
        pthread_mutex_lock(&pool.lock)
        if ga_add(&pool.working, -1) == 0:
            pthread_cond_signal(&pool.finished)


cdef void run_blocks(BlockTask task, void* job, int64_t blocks, bint on_tensors) noexcept nogil:
    """Call `task(job, block)` once for each block, in any order and on any thread."""
    run_on_threads(task, job, blocks, blocks // BLOCKS_PER_THREAD, on_tensors)


cdef void run_on_threads(
    BlockTask task, void* job, int64_t blocks, int64_t most_threads, bint on_tensors
) noexcept nogil:
    cdef int64_t block
    cdef int helpers = <int>min(<int64_t>thread_count, most_threads) - 1
    if helpers <= 0 or pthread_mutex_trylock(&pool.in_use) != 0:
        for block in range(blocks):
            task(job, block)
        return
    pool.task, pool.job, pool.blocks, pool.next_block = task, job, blocks, 0
    fegetenv(&pool.arithmetic)
    # The team is taken whole: asking for another size would make OpenMP end and restart threads.
    if on_tensors and run_team != NULL and not forked and team_size() > 1:
        pool.team_openings = helpers + 1
        run_team(serve_in_team, NULL, 0, 0)
    else:
        run_in_pool(helpers)
    pthread_mutex_unlock(&pool.in_use)


cdef void serve_in_team(void* unused) noexcept nogil:
    cdef fenv_t own
    if ga_add(&pool.team_openings, -1) >= 0:
        fegetenv(&own)
        fesetenv(&pool.arithmetic)
        claim_blocks()
        fesetenv(&own)


cdef void run_in_pool(int helpers) noexcept nogil:
    cdef pthread_t thread
    while pool.started < helpers and pthread_create(&thread, NULL, serve, NULL) == 0:
        pthread_detach(thread)
        pool.started += 1
    pthread_mutex_lock(&pool.lock)
    pool.openings = helpers
    pthread_mutex_unlock(&pool.lock)
    for _ in range(helpers):
        pthread_cond_signal(&pool.offered)

    claim_blocks()

    pthread_mutex_lock(&pool.lock)
    pool.openings = 0
    pthread_mutex_unlock(&pool.lock)
    for _ in range(SPINS_BEFORE_SLEEP):
        if ga_peek(&pool.working) == 0:
            break
        ga_pause()
    pthread_mutex_lock(&pool.lock)
    while pool.working:
        pthread_cond_wait(&pool.finished, &pool.lock)
    pthread_mutex_unlock(&pool.lock)


cdef int available_threads() noexcept nogil:
    return thread_count


def borrow_team(bytes library):
    """Use the OpenMP runtime of a library that is already loaded, if it has GNU's interface."""
    global run_team, team_size
    cdef void* handle = dlopen(library, RTLD_LAZY)
    if handle != NULL:
        team_size = <TeamSize>dlsym(handle, "omp_get_max_threads")
        run_team = NULL if team_size == NULL else <RunTeam>dlsym(handle, "GOMP_parallel")


def set_count(int count):
    global thread_count
    thread_count = count


def get_count():
    return thread_count


def has_avx2():
    return ga_has_avx2()


def has_avx512():
    return ga_has_avx512()


reset_pool()
pthread_atfork(NULL, NULL, after_fork)

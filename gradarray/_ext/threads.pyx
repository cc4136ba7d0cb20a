"""A small thread pool.

Threads claim numbered blocks from a counter, and the caller works too. A worker that gets no
core (because another library's threads are spinning on it) claims nothing and delays nobody.
OpenMP is not linked: libgomp hangs after a fork, and two runtimes in one process can crash.

torch's OpenMP threads spin for milliseconds after each of its operations, which is just when a
step on tensors comes. So work on tensors is given to those threads, except in a forked process.
"""

from libc.stdint cimport int64_t

cdef extern from "operating_system.h" nogil:
    ctypedef struct ga_mutex:
        pass
    ctypedef struct ga_condition:
        pass
    void ga_mutex_init(ga_mutex*)
    void ga_lock(ga_mutex*)
    bint ga_try_lock(ga_mutex*)
    void ga_unlock(ga_mutex*)
    void ga_condition_init(ga_condition*)
    void ga_wait(ga_condition*, ga_mutex*)
    void ga_wake_one(ga_condition*)
    bint ga_start_thread(void (*)() noexcept nogil)
    void ga_after_fork(void (*)() noexcept nogil)
    void* ga_find_symbol(const char* library, const char* name)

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
    ga_mutex in_use  # held by the caller whose job this is
    ga_mutex lock
    ga_condition offered
    ga_condition finished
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
    ga_mutex_init(&pool.in_use)
    ga_mutex_init(&pool.lock)
    ga_condition_init(&pool.offered)
    ga_condition_init(&pool.finished)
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


cdef void serve() noexcept nogil:
    ga_lock(&pool.lock)
    while True:
        if pool.openings == 0:
            ga_unlock(&pool.lock)
            for _ in range(SPINS_BEFORE_SLEEP):
                if ga_peek(&pool.openings):
                    break
                ga_pause()
            ga_lock(&pool.lock)
        while pool.openings == 0:
            ga_wait(&pool.offered, &pool.lock)
        pool.openings -= 1
        ga_add(&pool.working, 1)
        ga_unlock(&pool.lock)
        fesetenv(&pool.arithmetic)
        claim_blocks()
        ga_lock(&pool.lock)
        if ga_add(&pool.working, -1) == 0:
            ga_wake_one(&pool.finished)


cdef void run_blocks(BlockTask task, void* job, int64_t blocks, bint on_tensors) noexcept nogil:
    """Call `task(job, block)` once for each block, in any order and on any thread."""
    run_on_threads(task, job, blocks, blocks // BLOCKS_PER_THREAD, on_tensors)


cdef void run_on_threads(
    BlockTask task, void* job, int64_t blocks, int64_t most_threads, bint on_tensors
) noexcept nogil:
    cdef int64_t block
    cdef int helpers = <int>min(<int64_t>thread_count, most_threads) - 1
    if helpers <= 0 or not ga_try_lock(&pool.in_use):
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
    ga_unlock(&pool.in_use)


cdef void serve_in_team(void* unused) noexcept nogil:
    cdef fenv_t own
    if ga_add(&pool.team_openings, -1) >= 0:
        fegetenv(&own)
        fesetenv(&pool.arithmetic)
        claim_blocks()
        fesetenv(&own)


cdef void run_in_pool(int helpers) noexcept nogil:
    while pool.started < helpers and ga_start_thread(serve):
        pool.started += 1
    ga_lock(&pool.lock)
    pool.openings = helpers
    ga_unlock(&pool.lock)
    for _ in range(helpers):
        ga_wake_one(&pool.offered)

    claim_blocks()

    ga_lock(&pool.lock)
    pool.openings = 0
    ga_unlock(&pool.lock)
    for _ in range(SPINS_BEFORE_SLEEP):
        if ga_peek(&pool.working) == 0:
            break
        ga_pause()
    ga_lock(&pool.lock)
    while pool.working:
        ga_wait(&pool.finished, &pool.lock)
    ga_unlock(&pool.lock)


cdef int available_threads() noexcept nogil:
    return thread_count


def borrow_team(bytes library):
    """Use the OpenMP runtime of a library that is already loaded, if it has GNU's interface."""
    global run_team, team_size
    team_size = <TeamSize>ga_find_symbol(library, "omp_get_max_threads")
    run_team = NULL if team_size == NULL else <RunTeam>ga_find_symbol(library, "GOMP_parallel")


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
ga_after_fork(after_fork)

// Enough of CUDA to run the kernels on the host. The threads of a block are coroutines that take
// turns at barriers, so shared memory and warp shuffles work as they do on a device.

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include "halves.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx;

namespace host {

constexpr int THREADS = 256, WARP = 32;

struct Barrier { int waiting; long round; };

static Barrier block_barrier, warp_barriers[THREADS / WARP];
static double lanes[THREADS];
static jmp_buf scheduler, threads[THREADS];
static char stacks[THREADS][1 << 15];
static bool finished[THREADS], progressed;
static void (*kernel)(const void *);
static const void *job;

static void pause() {
    if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

static void wait(Barrier &barrier, int size) {
    long round = barrier.round;
    progressed = true;
    if (++barrier.waiting == size) barrier = {0, round + 1};
    do pause();
    while (barrier.round == round);
}

static void thread_main() {
    for (;;) {
        pause();
        kernel(job);
        finished[threadIdx.x] = progressed = true;
    }
}

static void start(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {};
    context.uc_stack.ss_sp = stacks[thread];
    context.uc_stack.ss_size = sizeof stacks[thread];
    makecontext(&context, thread_main, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) static void resume(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(threads[thread], 1);
}

// False if some threads wait at a barrier that the others never reach.
static bool run_block(bool backwards) {
    for (bool &done : finished) done = false;
    for (int left = THREADS; left;) {
        progressed = false;
        for (int turn = 0; turn < THREADS; turn++) {
            int thread = backwards ? THREADS - 1 - turn : turn;
            if (finished[thread]) continue;
            resume(thread);
            left -= finished[thread];
        }
        if (!progressed) return false;
    }
    return true;
}

enum Outcome { DONE, WRONG_SIZE, DEADLOCK };

// The order of blocks and threads flips between launches, so nothing can depend on it.
template <typename Job, void (*function)(Job)>
int launch(long blocks, int block_size, const void *argument, long bytes) {
    static bool backwards;
    if (bytes != sizeof(Job) || block_size != THREADS) return WRONG_SIZE;
    if (!kernel)
        for (int thread = 0; thread < THREADS; thread++) start(thread);
    kernel = [](const void *given) { function(*(const Job *)given); };
    job = argument;
    backwards = !backwards;
    for (long block = 0; block < blocks; block++) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        if (!run_block(backwards)) return DEADLOCK;
    }
    return DONE;
}

}  // namespace host

static void __syncthreads() { host::wait(host::block_barrier, host::THREADS); }

static double __shfl_sync(unsigned, double value, int lane) {
    int warp = threadIdx.x / host::WARP;
    host::lanes[threadIdx.x] = value;
    host::wait(host::warp_barriers[warp], host::WARP);
    value = host::lanes[warp * host::WARP + lane];
    host::wait(host::warp_barriers[warp], host::WARP);
    return value;
}

static double __shfl_xor_sync(unsigned mask, double value, int distance) {
    return __shfl_sync(mask, value, (threadIdx.x % host::WARP) ^ distance);
}

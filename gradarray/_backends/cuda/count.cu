// Counting the steps that were taken.

#include "common.cuh"

constexpr int COUNTERS = 240;

struct Counter {
    char *step;
    i64 kind;
};

struct CountJob {
    const bool *finite;
    i64 count;
    Counter tensors[COUNTERS];
};

// A launch of its own, after the update: every block of that must read the same count.
KERNEL count_steps(const CountJob job) {
    if (threadIdx.x >= job.count || (job.finite && !*job.finite)) return;
    Counter counter = job.tensors[threadIdx.x];
    if (counter.kind == INT64) *(i64 *)counter.step += 1;
    else if (counter.kind == INT32) *(int *)counter.step += 1;
    else if (counter.kind == FLOAT64) *(double *)counter.step += 1;
    else *(float *)counter.step += 1;
}

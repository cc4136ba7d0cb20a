// The long vectors of L-BFGS. One pass forms a weighted sum of vectors, stores it if asked, and
// measures it: its largest magnitude, and its dot product with each of some other vectors.

#include "common.cuh"

constexpr int VECTORS = 32;
constexpr int PER_THREAD = 16;  // as many as the registers hold
constexpr i64 VECTOR_BLOCK = PER_THREAD * THREADS;

struct CombineJob {
    char *out;         // may be null, or one of the terms or factors
    double *partials;  // a row for the peak and one for each factor, by blocks; may be null
    i64 size, term_count, factor_count;
    i64 absolute;  // whether the dot products add magnitudes
    char *terms[VECTORS], *factors[VECTORS];
    double weights[VECTORS];
};

template <typename real>
DEVICE void combine(const CombineJob &job) {
    i64 start = blockIdx.x * VECTOR_BLOCK + threadIdx.x;
    int left = job.size - start < VECTOR_BLOCK ? job.size - start : VECTOR_BLOCK;
    real sums[PER_THREAD] = {};
    for (int term = 0; term < job.term_count; term++) {
        const real *values = (real *)job.terms[term] + start, weight = job.weights[term];
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++)
            sums[i] += weight * (i * THREADS < left ? values[i * THREADS] : 0);
    }
    double peak = 0;
#pragma unroll
    for (int i = 0; i < PER_THREAD; i++) {
        if (i * THREADS >= left) sums[i] = 0;  // an infinite weight has left NaN here
        else if (job.out) ((real *)job.out)[start + i * THREADS] = sums[i];
        peak = Larger()(peak, fabs((double)sums[i]));
    }
    if (!job.partials) return;
    i64 blocks = (job.size + VECTOR_BLOCK - 1) / VECTOR_BLOCK;
    peak = across_block(peak, Larger());
    if (threadIdx.x == 0) job.partials[blockIdx.x] = peak;
    for (int factor = 0; factor < job.factor_count; factor++) {
        const real *values = (real *)job.factors[factor] + start;
        double total = 0;
#pragma unroll
        for (int i = 0; i < PER_THREAD; i++) {
            double product = (double)sums[i] * (i * THREADS < left ? values[i * THREADS] : 0);
            total += job.absolute ? fabs(product) : product;
        }
        total = across_block(total, Sum());
        if (threadIdx.x == 0) job.partials[(factor + 1) * blocks + blockIdx.x] = total;
    }
}

KERNEL combine_float32(const CombineJob job) { combine<float>(job); }
KERNEL combine_float64(const CombineJob job) { combine<double>(job); }

struct FinishJob {
    const double *partials;
    double *results;
    i64 blocks;
};

template <typename Combine>
DEVICE void finish_row(const FinishJob &job, Combine combine) {
    double total = 0;
    for (i64 i = threadIdx.x; i < job.blocks; i += THREADS)
        total = combine(total, job.partials[blockIdx.x * job.blocks + i]);
    total = across_block(total, combine);
    if (threadIdx.x == 0) job.results[blockIdx.x] = total;
}

// One block for each row of partial results.
KERNEL finish_measures(const FinishJob job) {
    if (blockIdx.x == 0) finish_row(job, Larger());
    else finish_row(job, Sum());
}

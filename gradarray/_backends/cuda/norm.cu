// Norms of many arrays. Each block writes the norm of its own elements; the launcher then takes
// the norm of those in the same way, until one is left. It is finite only if every value is.

#include "common.cuh"

constexpr int NORM_TENSORS = 120;

enum Order { MAXIMUM, ABSOLUTE, EUCLIDEAN };

struct NormTensor {
    i64 first_block, size;
    char *values;
    i64 kind;
};

struct NormJob {
    double *norms;
    i64 order, count;
    NormTensor tensors[NORM_TENSORS];
};

struct Magnitude {
    DEVICE double operator()(double value) const { return fabs(value); }
};

struct Square {
    DEVICE double operator()(double value) const { return value * value; }
};

struct RelativeSquare {
    double unit;
    DEVICE double operator()(double value) const { return (value / unit) * (value / unit); }
};

template <typename Term, typename Combine>
DEVICE double reduce(NormTensor tensor, Term term, Combine combine) {
    Share share = Share::of(tensor.size, tensor.first_block, allows_packs(tensor.values));
    double total = 0;
    for (i64 i = share.start + threadIdx.x * PACKED; i < share.packed; i += THREADS * PACKED) {
        Pack<double, PACKED> values = load<double, PACKED>(tensor.values, tensor.kind, i);
#pragma unroll
        for (int j = 0; j < PACKED; j++) total = combine(total, term(values.at[j]));
    }
    for (i64 i = share.packed + threadIdx.x; i < share.stop; i += THREADS)
        total = combine(total, term(load<double, 1>(tensor.values, tensor.kind, i).at[0]));
    return across_block(total, combine);
}

DEVICE double euclidean(NormTensor tensor) {
    // The squares of narrower values cannot leave a double's range.
    double squares = reduce(tensor, Square(), Sum());
    if (tensor.kind != FLOAT64 || (squares > 1e-280 && squares < 1e280)) return sqrt(squares);
    double peak = reduce(tensor, Magnitude(), Larger());
    if (!(peak > 0 && peak <= 1.7976931348623157e308)) return peak;
    return peak * sqrt(reduce(tensor, RelativeSquare{peak}, Sum()));
}

KERNEL block_norms(const NormJob job) {
    NormTensor tensor = job.tensors[tensor_of_block(job)];
    double norm;
    if (job.order == EUCLIDEAN) norm = euclidean(tensor);
    else if (job.order == ABSOLUTE) norm = reduce(tensor, Magnitude(), Sum());
    else norm = reduce(tensor, Magnitude(), Larger());
    if (threadIdx.x == 0) job.norms[blockIdx.x] = norm;
}

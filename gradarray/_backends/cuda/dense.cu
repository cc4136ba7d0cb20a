// The dense optimizers: unscale, clip, update and round in one pass over many parameters.
//
// This is compiled once for each variant of a rule that is used, in each work dtype. dense.py
// defines VARIANT, WORK, SLOTS, CONSTANTS and TENSORS for it.

#include "common.cuh"

// What the generated code asks for. Denormals cost a GPU no time, so none is flushed here.
#define real WORK
#define REAL_MIN 0
#define TYPED(name) name
#define RULE_FUNCTION DEVICE
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define FLUSHED(value, floor) (value)
#include "generated_rules.h"

// Two steps, so that VARIANT is replaced before it is joined.
#define JOINED(first, second) first##second
#define FUNCTION_OF(variant, name) JOINED(variant, name)

struct DenseTensor {
    i64 first_block, size;
    char *master;                            // a float32 copy of a 16-bit parameter, or null
    char *grad, *step, *written[1 + SLOTS];  // the parameter, then its state
    i64 stream;
    int param_kind, grad_kind, step_kind, unused;
};

struct DenseJob {
    double lr, constants[CONSTANTS];
    Scaling scaling;
    i64 count;
    DenseTensor tensors[TENSORS];
};

// What depends on the step count and the factor. One thread works it out for its block.
struct Shared {
    real scalars[MAX_SCALARS];
    Scale<real> scale;
    Rounding rounding;
};

// Replace each value with its master copy, unless someone else has changed the parameter.
template <int N>
DEVICE void refresh_master(Pack<real, N> &param, DenseTensor tensor, i64 index) {
    Pack<real, N> master = pack_at<real, N>(tensor.master, index);
#pragma unroll
    for (int i = 0; i < N; i++) {
        float copy = (float)master.at[i];
        float rounded = tensor.param_kind == FLOAT16 ? (float)Float16(copy) : (float)BFloat16(copy);
        if (rounded == param.at[i]) param.at[i] = copy;
    }
}

template <int N>
DEVICE void update_pack(const Shared &shared, DenseTensor tensor, i64 index) {
    Pack<real, N> packs[1 + SLOTS];
#pragma unroll
    for (int k = 1; k < 1 + SLOTS; k++) packs[k] = pack_at<real, N>(tensor.written[k], index);
    packs[0] = load<real, N>(tensor.written[0], tensor.param_kind, index);
    if (tensor.master) refresh_master(packs[0], tensor, index);
    Pack<real, N> grad = shared.scale.read<N>(tensor.grad, tensor.grad_kind, index);
#pragma unroll
    for (int i = 0; i < N; i++) {
        real values[1 + SLOTS];
#pragma unroll
        for (int k = 0; k < 1 + SLOTS; k++) values[k] = packs[k].at[i];
        FUNCTION_OF(VARIANT, _body)(shared.scalars, grad.at[i], 1, values);
        values[0] = shared.rounding(values[0], index + i);
#pragma unroll
        for (int k = 0; k < 1 + SLOTS; k++) packs[k].at[i] = values[k];
    }
    if (tensor.master) pack_at<real, N>(tensor.master, index) = packs[0];
    store(tensor.written[0], tensor.param_kind, index, packs[0]);
#pragma unroll
    for (int k = 1; k < 1 + SLOTS; k++) pack_at<real, N>(tensor.written[k], index) = packs[k];
}

KERNEL dense_step(const DenseJob job) {
    if (is_skipped(job.scaling)) return;
    DenseTensor tensor = job.tensors[tensor_of_block(job)];
    __shared__ Shared of_block;
    if (threadIdx.x == 0) {
        double step = read_number(tensor.step, tensor.step_kind) + 1;
        FUNCTION_OF(VARIANT, _prologue)(job.constants, job.lr, step, nullptr, of_block.scalars);
        of_block.scale = Scale<real>::of(factor_of(job.scaling), tensor.grad_kind);
        i64 stream = tensor.master ? -1 : tensor.stream;
        of_block.rounding = Rounding::of(tensor.param_kind, stream, step);
    }
    __syncthreads();
    const Shared shared = of_block;
    bool aligned = allows_packs(tensor.grad) && allows_packs(tensor.master);
#pragma unroll
    for (int k = 0; k < 1 + SLOTS; k++) aligned &= allows_packs(tensor.written[k]);
    Share share = Share::of(tensor.size, tensor.first_block, aligned);
    for (i64 i = share.start + threadIdx.x * PACKED; i < share.packed; i += THREADS * PACKED)
        update_pack<PACKED>(shared, tensor, i);
    for (i64 i = share.packed + threadIdx.x; i < share.stop; i += THREADS)
        update_pack<1>(shared, tensor, i);
}

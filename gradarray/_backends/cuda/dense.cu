// The dense optimizers: unscale, clip, update and round in one pass over many parameters.
// The arithmetic is that of _ext/kernels/rules.pxi.

#include "common.cuh"

constexpr int DENSE_TENSORS = 40;
constexpr int COUNTERS = 240;
constexpr int MAX_SLOTS = 3;

enum RuleName { SGD, ADAM, ADAGRAD, RMSPROP };

struct Rule {
    i64 name, slots;
    double lr;
    double constants[8];  // in the order of the Python rule's `constants`
};

struct DenseTensor {
    i64 first_block, size;
    char *param, *grad, *state[MAX_SLOTS], *step;
    i64 stream;
    int param_kind, grad_kind, step_kind, unused;
};

struct DenseJob {
    Rule rule;
    Scaling scaling;
    i64 count;
    DenseTensor tensors[DENSE_TENSORS];
};

DEVICE float root(float value) { return sqrtf(value); }
DEVICE double root(double value) { return sqrt(value); }

template <typename real>
DEVICE real decayed(real grad, real weight_decay, real param) {
    // Not a plain sum: an infinite parameter times a decay of zero would be NaN.
    return weight_decay != 0 ? grad + weight_decay * param : grad;
}

template <typename real>
struct Sgd {
    real rate, momentum, share, weight_decay;
    bool has_momentum, nesterov;

    DEVICE void prepare(Rule rule, double step) {
        rate = rule.lr;
        momentum = rule.constants[0];
        has_momentum = rule.slots > 0;
        share = step == 1 ? 1 : 1 - rule.constants[1];
        weight_decay = rule.constants[2];
        nesterov = rule.constants[3] != 0;
    }

    DEVICE real operator()(real param, real grad, real &velocity, real &, real &) const {
        grad = decayed(grad, weight_decay, param);
        if (!has_momentum) return param - rate * grad;
        velocity = momentum * velocity + share * grad;
        return param - rate * (nesterov ? grad + momentum * velocity : velocity);
    }
};

template <typename real>
struct Adam {
    real rate, correction, beta1, share1, beta2, share2, eps, weight_decay, kept;
    bool amsgrad;

    DEVICE void prepare(Rule rule, double step) {
        bool decoupled = rule.constants[5] != 0;
        rate = rule.lr / (1 - pow(rule.constants[0], step));
        correction = 1 / sqrt(1 - pow(rule.constants[1], step));
        beta1 = rule.constants[0];
        share1 = 1 - rule.constants[0];
        beta2 = rule.constants[1];
        share2 = 1 - rule.constants[1];
        eps = rule.constants[2];
        weight_decay = decoupled ? 0 : rule.constants[3];
        kept = decoupled ? 1 - rule.lr * rule.constants[3] : 1;
        amsgrad = rule.constants[4] != 0;
    }

    DEVICE real operator()(real param, real grad, real &mean, real &square, real &peak) const {
        grad = decayed(grad, weight_decay, param);
        mean = beta1 * mean + share1 * grad;
        square = beta2 * square + share2 * grad * grad;
        peak = amsgrad && peak > square ? peak : square;
        return param * kept - rate * (mean / (root(peak) * correction + eps));
    }
};

template <typename real>
struct Adagrad {
    real rate, weight_decay, eps;

    DEVICE void prepare(Rule rule, double step) {
        rate = rule.lr / (1 + (step - 1) * rule.constants[0]);
        weight_decay = rule.constants[1];
        eps = rule.constants[2];
    }

    DEVICE real operator()(real param, real grad, real &total, real &, real &) const {
        grad = decayed(grad, weight_decay, param);
        total += grad * grad;
        return param - rate * (grad / (root(total) + eps));
    }
};

template <typename real>
struct RmsProp {
    real rate, alpha, share, eps, weight_decay, momentum;
    bool has_momentum, centered;

    DEVICE void prepare(Rule rule, double) {
        rate = rule.lr;
        alpha = rule.constants[0];
        share = 1 - rule.constants[0];
        eps = rule.constants[1];
        weight_decay = rule.constants[2];
        momentum = rule.constants[3];
        has_momentum = rule.constants[3] != 0;
        centered = rule.constants[4] != 0;
    }

    // The velocity comes before the mean, and either may be missing.
    DEVICE real operator()(real param, real grad, real &square, real &second, real &third) const {
        grad = decayed(grad, weight_decay, param);
        real variance = square = alpha * square + share * grad * grad;
        if (centered) {
            real mean = alpha * (has_momentum ? +third : +second) + share * grad;
            third = mean;
            second = has_momentum ? +second : mean;
            // Rounding can take the variance of a steady gradient below zero.
            variance -= mean * mean;
            variance = variance < 0 ? 0 : variance;
        }
        real move = grad / (root(variance) + eps);
        if (has_momentum) move = second = momentum * second + move;
        return param - rate * move;
    }
};

// What depends on the step count and the factor. One thread works it out for its block.
template <typename real, typename Update>
struct Plan {
    Update update;
    Scale<real> scale;
    Rounding rounding;
};

template <int N, typename real, typename Update>
DEVICE void update_pack(const Plan<real, Update> &plan, DenseTensor tensor, int slots, i64 index) {
    Pack<real, N> state[MAX_SLOTS] = {};
#pragma unroll
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        if (slot < slots) state[slot] = pack_at<real, N>(tensor.state[slot], index);
    Pack<real, N> param = load<real, N>(tensor.param, tensor.param_kind, index);
    Pack<real, N> grad = plan.scale.template read<N>(tensor.grad, tensor.grad_kind, index);
#pragma unroll
    for (int i = 0; i < N; i++) {
        real moved =
            plan.update(param.at[i], grad.at[i], state[0].at[i], state[1].at[i], state[2].at[i]);
        param.at[i] = plan.rounding(moved, index + i);
    }
    store(tensor.param, tensor.param_kind, index, param);
#pragma unroll
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        if (slot < slots) pack_at<real, N>(tensor.state[slot], index) = state[slot];
}

template <typename real, typename Update>
DEVICE void update_share(Rule rule, Scaling scaling, DenseTensor tensor) {
    __shared__ Plan<real, Update> shared;
    if (threadIdx.x == 0) {
        double step = read_number(tensor.step, tensor.step_kind) + 1;
        shared.update.prepare(rule, step);
        shared.scale = Scale<real>::of(factor_of(scaling), tensor.grad_kind);
        shared.rounding = Rounding::of(tensor.param_kind, tensor.stream, step);
    }
    __syncthreads();
    const Plan<real, Update> plan = shared;
    bool aligned = allows_packs(tensor.param) && allows_packs(tensor.grad);
#pragma unroll
    for (int slot = 0; slot < MAX_SLOTS; slot++) aligned &= allows_packs(tensor.state[slot]);
    Share share = Share::of(tensor.size, tensor.first_block, aligned);
    for (i64 i = share.start + threadIdx.x * PACKED; i < share.packed; i += THREADS * PACKED)
        update_pack<PACKED>(plan, tensor, (int)rule.slots, i);
    for (i64 i = share.packed + threadIdx.x; i < share.stop; i += THREADS)
        update_pack<1>(plan, tensor, (int)rule.slots, i);
}

template <typename real>
DEVICE void dense_step(const DenseJob &job) {
    if (is_skipped(job.scaling)) return;
    DenseTensor tensor = job.tensors[tensor_of_block(job)];
    i64 name = job.rule.name;
    if (name == SGD) update_share<real, Sgd<real>>(job.rule, job.scaling, tensor);
    else if (name == ADAM) update_share<real, Adam<real>>(job.rule, job.scaling, tensor);
    else if (name == ADAGRAD) update_share<real, Adagrad<real>>(job.rule, job.scaling, tensor);
    else update_share<real, RmsProp<real>>(job.rule, job.scaling, tensor);
}

KERNEL dense_step_float32(const DenseJob job) { dense_step<float>(job); }
KERNEL dense_step_float64(const DenseJob job) { dense_step<double>(job); }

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

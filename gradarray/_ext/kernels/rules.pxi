# The dense optimizers' arithmetic, on one tile. Each has a portable twin in gradarray/_optim,
# whose `constants` fill the struct here, in order.
#
# Options are tested inside the loops: the compiler hoists the tests or turns them into selects.

from libc.float cimport DBL_MIN
from libc.math cimport pow

cdef enum:
    MAX_SLOTS = 3
    MAX_CONSTANTS = 8

cdef enum Kernel:
    SGD
    ADAM
    ADAGRAD
    RMSPROP

cdef dict KERNELS = {"sgd": SGD, "adam": ADAM, "adagrad": ADAGRAD, "rmsprop": RMSPROP}

cdef struct Sgd:
    double momentum, dampening, weight_decay, nesterov

cdef struct Adam:
    double beta1, beta2, eps, weight_decay, amsgrad, decoupled

cdef struct Adagrad:
    double lr_decay, weight_decay, eps

cdef struct RmsProp:
    double alpha, eps, weight_decay, momentum, centered

cdef union Constants:
    double values[MAX_CONSTANTS]
    Sgd sgd
    Adam adam
    Adagrad adagrad
    RmsProp rmsprop

cdef struct Rule:
    Kernel kernel
    Constants constants
    double lr
    double factor  # for the gradient; negative to maximize

cdef struct Schedule:
    # What depends on one parameter's step count, worked out once.
    double step
    double rate
    double correction


cdef int read_rule(object rule, double lr, double factor, int slots, Rule* out) except -1:
    cdef int i
    constants = rule.constants
    if slots != len(rule.slots) or len(constants) > MAX_CONSTANTS:
        raise ValueError("the state does not match the rule")
    out.kernel, out.lr, out.factor = KERNELS[rule.kernel], lr, -factor if rule.maximize else factor
    for i in range(len(constants)):
        out.constants.values[i] = constants[i]
    return 0


cdef Schedule schedule_for(const Rule* rule, double step) noexcept nogil:
    if rule.kernel == ADAM:
        return Schedule(step, rule.lr / (1 - pow(rule.constants.adam.beta1, step)),
                        1 / sqrt(1 - pow(rule.constants.adam.beta2, step)))
    if rule.kernel == ADAGRAD:
        return Schedule(step, rule.lr / (1 + (step - 1) * rule.constants.adagrad.lr_decay), 1)
    return Schedule(step, rule.lr, 1)


cdef inline void apply_rule(
    const Rule* rule, const Schedule* schedule, real scale,
    real* param, const real* grad, real** state, int64_t count,
) noexcept nogil:
    if rule.kernel == SGD:
        sgd(&rule.constants.sgd, schedule, scale, param, grad, state[0], count)
    elif rule.kernel == ADAM:
        adam(&rule.constants.adam, rule.lr, schedule, scale, param, grad, state, count)
    elif rule.kernel == ADAGRAD:
        adagrad(&rule.constants.adagrad, schedule, scale, param, grad, state[0], count)
    else:
        rmsprop(&rule.constants.rmsprop, schedule, scale, param, grad, state, count)


cdef inline real decayed(real grad, real weight_decay, real param) noexcept nogil:
    # Not a plain sum: an infinite parameter times a decay of zero would be NaN.
    return grad + weight_decay * param if weight_decay != 0 else grad


cdef inline real flushed(real average, real floor) noexcept nogil:
    # An average that decays towards zero sticks at a denormal, on which arithmetic is slow.
    return <real>0 if magnitude(average) < floor else average


cdef inline double floor_for(double eps, bint wide) noexcept nogil:
    """The smallest normal number, or 0 if `eps` is too small to hide that much in a root."""
    return 0 if eps < 1e-12 else DBL_MIN if wide else FLT_MIN


cdef void sgd(
    const Sgd* options, const Schedule* schedule, real scale,
    real* param, const real* grad, real* velocity, int64_t count,
) noexcept nogil:
    cdef real rate = <real>schedule.rate, momentum = <real>options.momentum
    cdef real weight_decay = <real>options.weight_decay, floor = <real>floor_for(1, sizeof(real) == 8)
    cdef real share = <real>(1 if schedule.step == 1 else 1 - options.dampening), g, v
    cdef bint nesterov = options.nesterov != 0
    cdef int64_t i
    if options.momentum == 0:
        for i in range(count):
            param[i] -= rate * decayed(grad[i] * scale, weight_decay, param[i])
        return
    for i in range(count):
        g = decayed(grad[i] * scale, weight_decay, param[i])
        v = flushed(momentum * velocity[i] + share * g, floor)
        velocity[i] = v
        param[i] -= rate * (g + momentum * v if nesterov else v)


cdef void adam(
    const Adam* options, double lr, const Schedule* schedule, real scale,
    real* param, const real* grad, real** state, int64_t count,
) noexcept nogil:
    cdef real* mean = state[0]
    cdef real* square = state[1]
    cdef real* peak = state[2]
    cdef real share1 = <real>(1 - options.beta1), beta1 = <real>options.beta1
    cdef real share2 = <real>(1 - options.beta2), beta2 = <real>options.beta2
    cdef real rate = <real>schedule.rate, correction = <real>schedule.correction
    cdef real eps = <real>options.eps, floor = <real>floor_for(options.eps, sizeof(real) == 8)
    cdef real weight_decay = <real>(0 if options.decoupled else options.weight_decay)
    cdef real kept = <real>(1 - lr * options.weight_decay if options.decoupled else 1), g, m, v
    cdef bint amsgrad = options.amsgrad != 0
    cdef int64_t i
    for i in range(count):
        g = decayed(grad[i] * scale, weight_decay, param[i])
        m = flushed(beta1 * mean[i] + share1 * g, floor)
        v = flushed(beta2 * square[i] + share2 * g * g, floor)
        mean[i], square[i] = m, v
        if amsgrad:
            v = peak[i] if peak[i] > v else v
            peak[i] = v
        param[i] = param[i] * kept - rate * (m / (root(v) * correction + eps))


cdef void adagrad(
    const Adagrad* options, const Schedule* schedule, real scale,
    real* param, const real* grad, real* total, int64_t count,
) noexcept nogil:
    cdef real rate = <real>schedule.rate, eps = <real>options.eps
    cdef real weight_decay = <real>options.weight_decay, g, v
    cdef int64_t i
    for i in range(count):
        g = decayed(grad[i] * scale, weight_decay, param[i])
        v = total[i] + g * g
        total[i] = v
        param[i] -= rate * (g / (root(v) + eps))


cdef void rmsprop(
    const RmsProp* options, const Schedule* schedule, real scale,
    real* param, const real* grad, real** state, int64_t count,
) noexcept nogil:
    cdef bint centered = options.centered != 0, has_momentum = options.momentum != 0
    cdef real* square = state[0]
    cdef real* velocity = state[1]
    cdef real* mean = state[2] if has_momentum else state[1]
    cdef real alpha = <real>options.alpha, share = <real>(1 - options.alpha)
    cdef real rate = <real>schedule.rate, momentum = <real>options.momentum
    cdef real eps = <real>options.eps, floor = <real>floor_for(options.eps, sizeof(real) == 8)
    cdef real weight_decay = <real>options.weight_decay, g, m, v, move
    cdef int64_t i
    for i in range(count):
        g = decayed(grad[i] * scale, weight_decay, param[i])
        v = flushed(alpha * square[i] + share * g * g, floor)
        square[i] = v
        if centered:
            m = flushed(alpha * mean[i] + share * g, floor)
            mean[i] = m
            # Rounding can take the variance of a steady gradient below zero.
            v = v - m * m
            v = <real>0 if v < 0 else v
        move = g / (root(v) + eps)
        if has_momentum:
            move = flushed(momentum * velocity[i] + move, floor)
            velocity[i] = move
        param[i] -= rate * move

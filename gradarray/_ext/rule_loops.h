/* The generated rules as loops over a tile, and a table of them.
   This file includes itself once for float and once for double. */
#ifndef real

#include <float.h>
#include <math.h>
#include <stdint.h>

#define RULE_FUNCTION static inline __attribute__((always_inline))
#ifdef __FP_FAST_FMA
#define MULTIPLY_ADD TYPED(fma)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif
#define FLUSHED TYPED(flushed)

/* The tiles do not overlap. Without being told so, a compiler vectorises only a few at once. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define UNROLLED(k, count) _Pragma("GCC unroll 256") for (int k = 0; k < count; k++)

/* The scalars and pointers are copied, so that the compiler can keep them in registers. */
#define LOOP(name, rule, slots)                                                         \
    static void TYPED(name##_loop)(const real *given, real scale, const real *grad,     \
                                   real **tiles, int64_t count) {                       \
        real scalars[MAX_SCALARS], values[1 + slots], *arrays[1 + slots];               \
        UNROLLED(k, MAX_SCALARS) scalars[k] = given[k];                                 \
        UNROLLED(k, 1 + slots) arrays[k] = tiles[k];                                    \
        INDEPENDENT for (int64_t i = 0; i < count; i++) {                               \
            UNROLLED(k, 1 + slots) values[k] = arrays[k][i];                            \
            TYPED(name##_body)(scalars, grad[i], scale, values);                        \
            UNROLLED(k, 1 + slots) arrays[k][i] = values[k];                            \
        }                                                                               \
    }

#define real float
#define REAL_MIN FLT_MIN
#define TYPED(name) name##f
#include "rule_loops.h"

#define real double
#define REAL_MIN DBL_MIN
#define TYPED(name) name
#include "rule_loops.h"

_Static_assert(MAX_SCALARS <= 32 && MAX_SLOTS <= 8, "raise the limits in programs.pxi");

typedef struct {
    const char *name, *rule;
    int slots;
    int (*applies)(const double *constants);
    void (*float_prologue)(const double *, double lr, double step, double *numbers, float *);
    void (*double_prologue)(const double *, double lr, double step, double *numbers, double *);
    void (*float_loop)(const float *, float, const float *, float **, int64_t);
    void (*double_loop)(const double *, double, const double *, double **, int64_t);
} Variant;

#define ENTRY(name, rule, slots) \
    {#name, rule, slots, name##_applies, name##_prologuef, name##_prologue, name##_loopf, name##_loop},
static const Variant VARIANTS[] = {FOR_EACH_VARIANT(ENTRY)};
#define VARIANT_COUNT ((int)(sizeof VARIANTS / sizeof *VARIANTS))

#else

/* An average that decays towards zero sticks at a denormal, on which arithmetic is slow. */
RULE_FUNCTION real TYPED(flushed)(real average, real floor) {
    return TYPED(fabs)(average) < floor ? 0 : average;
}

#include "generated_rules.h"
FOR_EACH_VARIANT(LOOP)

#undef real
#undef REAL_MIN
#undef TYPED

#endif

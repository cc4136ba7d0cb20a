/* The executor's instructions: loops over strided operands, listed by name in `ga_kernels`.
 *
 * Operand 0 is the result. It may be the very memory of another operand, but never overlaps one
 * in any other way. A loop returns nonzero if the data are not what the recording assumed.
 */
#ifndef GRADARRAY_LOOPS_H
#define GRADARRAY_LOOPS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#include "halves.h"
#include "platform.h"
#include "vector_math.h"

typedef float float32;
typedef double float64;
typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef int64_t int64;
typedef uint8_t uint8, boolean;
typedef uint16_t uint16, float16, bfloat16;
typedef uint32_t uint32;

/* Axes are listed from the innermost. Strides count bytes. */
typedef struct {
    int64_t size, strides[4];
} Axis;
typedef int (*Loop)(char *const *data, const Axis *axes);
/* The same operation on one element, without the cost of setting up a loop. */
typedef int (*Single)(char *out, const char *a, const char *b, const char *c);

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define ROW(T, k) ((T *)(data[k] + row * outer.strides[k]))
#define STEP(T, k) (inner.strides[k] / (int64_t)sizeof(T))
#define EACH_ROW for (int64_t row = 0; row < outer.size; row++)
#define EACH for (int64_t i = 0; i < inner.size; i++)
#define AXES const Axis inner = axes[0], outer = axes[1]

#include "products.h"

/* Element-wise loops. Steps that are constants let the compiler vectorise. */

#define MAP_WITH(O, A, B, C, value, so, sa, sb, sc)                                               \
    EACH_ROW {                                                                                    \
        O *out = ROW(O, 0);                                                                       \
        const A *as = ROW(A, 1);                                                                  \
        const B *bs = ROW(B, 2);                                                                  \
        const C *cs = ROW(C, 3);                                                                  \
        const A a0 = *as;                                                                         \
        const B b0 = *bs;                                                                         \
        const C c0 = *cs;                                                                         \
        INDEPENDENT EACH {                                                                        \
            const A a = (sa) ? as[i * (sa)] : a0;                                                 \
            const B b = (sb) ? bs[i * (sb)] : b0;                                                 \
            const C c = (sc) ? cs[i * (sc)] : c0;                                                 \
            (void)b, (void)c;                                                                     \
            out[i * (so)] = (value);                                                              \
        }                                                                                         \
    }

#define CASE(O, A, B, C, value, x, y, z)                                                          \
    if (so == 1 && sa == x && sb == y && sc == z) {                                               \
        MAP_WITH(O, A, B, C, value, 1, x, y, z) return failed;                                    \
    }
#define CASES_0(...)
#define CASES_1(...) CASE(__VA_ARGS__, 1, 0, 0)
#define CASES_COPY(...) CASES_1(__VA_ARGS__) CASE(__VA_ARGS__, 0, 0, 0)
#define CASES_2(...) CASES_1(__VA_ARGS__) CASE(__VA_ARGS__, 1, 1, 0) CASE(__VA_ARGS__, 0, 1, 0)
#define CASES_3(...) CASES_2(__VA_ARGS__) CASE(__VA_ARGS__, 1, 1, 1) CASE(__VA_ARGS__, 1, 0, 1)

/* `cases` names the layouts that are vectorised. The others go one element at a time. */
#define MAP(name, type, O, A, B, C, cases, value)                                                 \
    static inline int single_##name##_##type(char *out, const char *as, const char *bs,           \
                                             const char *cs) {                                    \
        int failed = 0;                                                                           \
        const A a = *(const A *)as;                                                               \
        const B b = *(const B *)bs;                                                               \
        const C c = *(const C *)cs;                                                               \
        (void)b, (void)c;                                                                         \
        *(O *)out = (value);                                                                      \
        return failed;                                                                            \
    }                                                                                             \
    static int loop_##name##_##type(char *const *data, const Axis *axes) {                        \
        AXES;                                                                                     \
        const int64_t so = STEP(O, 0), sa = STEP(A, 1), sb = STEP(B, 2), sc = STEP(C, 3);         \
        int failed = 0;                                                                           \
        (void)so, (void)sa, (void)sb, (void)sc;                                                   \
        CASES_##cases(O, A, B, C, value) EACH_ROW {                                               \
            char *out = ROW(char, 0), *a = ROW(char, 1), *b = ROW(char, 2), *c = ROW(char, 3);    \
            for (int64_t i = inner.size; i; i--) {                                                \
                failed |= single_##name##_##type(out, a, b, c);                                   \
                out += inner.strides[0], a += inner.strides[1];                                   \
                b += inner.strides[2], c += inner.strides[3];                                     \
                __asm__("" : "+r"(out)); /* Vectorising this would only lengthen the build. */    \
            }                                                                                     \
        }                                                                                         \
        return failed;                                                                            \
    }

/* Python's division of integers rounds down, where C's rounds towards 0. */
static inline int64 floor_divide(int64 a, int64 b) {
    return b == 0 || b == -1 ? (int64)(0 - (uint64_t)a) : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define UNARY(X, T, name, cases, value) X(name, T, T, T, T, T, cases, value)
#define BINARY(X, T, name, value) X(name, T, T, T, T, T, 2, value)
#define TEST(X, T, name, cases, value) X(name, T, boolean, T, T, T, cases, value)
#define CAST(X, from, to, value) X(to, from, to, from, from, from, 1, value)

/* "greater" is "less" with its operands swapped. Integers wrap around, in the type W. */
#define NUMBER_MAPS(X, T, W)                                                                      \
    BINARY(X, T, add, (W)a + b)                                                                   \
    BINARY(X, T, subtract, (W)a - b)                                                              \
    BINARY(X, T, multiply, (W)a * b)                                                              \
    BINARY(X, T, maximum, LARGER(a, b))                                                           \
    BINARY(X, T, minimum, SMALLER(a, b))                                                          \
    UNARY(X, T, negative, 1, -(W)a)                                                               \
    UNARY(X, T, sign, 1, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a)                                 \
    TEST(X, T, less, 2, a < b)                                                                    \
    TEST(X, T, less_equal, 2, a <= b)                                                             \
    TEST(X, T, equal, 2, a == b)                                                                  \
    TEST(X, T, not_equal, 2, a != b)

#define VECTORISED(X, T, w, name) UNARY(X, T, name, 1, ga_##name##_##w(a))
#define FROM_LIBM(X, T, f, name) UNARY(X, T, name, 0, GA_LIBM(name##f)(a))
#define FLOAT_MAPS(X, T, w, f)                                                                    \
    NUMBER_MAPS(X, T, T)                                                                          \
    BINARY(X, T, divide, a / b)                                                                   \
    BINARY(X, T, pow, ga_pow_##w(a, b))                                                           \
    BINARY(X, T, logaddexp, ga_logaddexp_##w(a, b))                                               \
    UNARY(X, T, abs, 1, fabs##f(a))                                                               \
    UNARY(X, T, sqrt, 1, sqrt##f(a))                                                              \
    UNARY(X, T, floor, 1, floor##f(a))                                                            \
    UNARY(X, T, ceil, 1, ceil##f(a))                                                              \
    UNARY(X, T, trunc, 1, trunc##f(a))                                                            \
    UNARY(X, T, round, 1, nearbyint##f(a))                                                        \
    UNARY(X, T, atan2, 0, atan2##f(a, b))                                                         \
    UNARY(X, T, hypot, 0, hypot##f(a, b))                                                         \
    UNARY(X, T, near_sin, 1, ga_sin_##w(a))                                                       \
    UNARY(X, T, near_cos, 1, ga_cos_##w(a))                                                       \
    VECTORISED(X, T, w, exp) VECTORISED(X, T, w, expm1) VECTORISED(X, T, w, log)                  \
    VECTORISED(X, T, w, log1p) VECTORISED(X, T, w, tanh) VECTORISED(X, T, w, sigmoid)             \
    VECTORISED(X, T, w, softplus)                                                                 \
    FROM_LIBM(X, T, f, sin) FROM_LIBM(X, T, f, cos) FROM_LIBM(X, T, f, tan)                       \
    FROM_LIBM(X, T, f, asin) FROM_LIBM(X, T, f, acos) FROM_LIBM(X, T, f, atan)                    \
    FROM_LIBM(X, T, f, sinh) FROM_LIBM(X, T, f, cosh) FROM_LIBM(X, T, f, asinh)                   \
    FROM_LIBM(X, T, f, acosh) FROM_LIBM(X, T, f, atanh) FROM_LIBM(X, T, f, log2)                  \
    FROM_LIBM(X, T, f, log10) FROM_LIBM(X, T, f, exp2) FROM_LIBM(X, T, f, cbrt)                   \
    FROM_LIBM(X, T, f, erf) FROM_LIBM(X, T, f, erfc)                                              \
    TEST(X, T, isfinite, 1, fabs##f(a) < (T)INFINITY)                                             \
    TEST(X, T, isinf, 1, fabs##f(a) == (T)INFINITY)                                               \
    CAST(X, boolean, T, a != 0) CAST(X, int64, T, (T)a)

/* Values are moved as integers of their size, whatever they mean. */
#define MOVES(X, T) UNARY(X, T, copy, COPY, a) X(where, T, T, boolean, T, T, 3, a ? b : c)
#define NARROW(X, T) CAST(X, T, int64, a) CAST(X, int64, T, (T)a)
/* `position` turns an index into an offset: `b` is the axis's size and `c` its stride. */
#define MAPS(X)                                                                                   \
    FLOAT_MAPS(X, float32, f32, f) FLOAT_MAPS(X, float64, f64, ) NUMBER_MAPS(X, int64, uint64_t)  \
    UNARY(X, int64, abs, 1, a < 0 ? -(uint64_t)a : (uint64_t)a)                                   \
    UNARY(X, int64, floor_divide, 0, (failed |= b == 0, floor_divide(a, b)))                      \
    UNARY(X, int64, remainder, 0, (failed |= b == 0, a - floor_divide(a, b) * (uint64_t)b))       \
    UNARY(X, int64, position, 1, (failed |= (a < -b) | (a >= b),                                  \
                                  ((a < -b) | (a >= b) ? 0 : a < 0 ? a + b : a) * c))             \
    BINARY(X, boolean, logical_and, (a != 0) & (b != 0))                                          \
    BINARY(X, boolean, logical_or, (a | b) != 0)                                                  \
    BINARY(X, boolean, logical_xor, (a != 0) ^ (b != 0))                                          \
    UNARY(X, boolean, logical_not, 1, !a)                                                         \
    MOVES(X, int8) MOVES(X, int16) MOVES(X, int32) MOVES(X, int64)                                \
    NARROW(X, int8) NARROW(X, int16) NARROW(X, int32)                                             \
    NARROW(X, uint8) NARROW(X, uint16) NARROW(X, uint32)                                          \
    CAST(X, boolean, int64, a != 0)                                                               \
    CAST(X, float32, float64, a) CAST(X, float64, float32, (float)a)                              \
    CAST(X, float16, float32, from_float16(a)) CAST(X, float32, float16, to_float16(a))           \
    CAST(X, bfloat16, float32, from_bfloat16(a)) CAST(X, float32, bfloat16, to_bfloat16(a))

MAPS(MAP)

/* The vector forms of sin and cos hold only for arguments of a moderate size. */
#define TRIGONOMETRIC(name, T, limit)                                                             \
    static int loop_any_##name##_##T(char *const *data, const Axis *axes) {                       \
        AXES;                                                                                     \
        int far = 0;                                                                              \
        EACH_ROW EACH far |= fabs(ROW(T, 1)[i * STEP(T, 1)]) > limit;                             \
        return (far ? loop_##name##_##T : loop_near_##name##_##T)(data, axes);                    \
    }
#define TRIGONOMETRICS(X)                                                                         \
    X(sin, float32, GA_TRIG_LIMIT_F32) X(cos, float32, GA_TRIG_LIMIT_F32)                         \
    X(sin, float64, GA_TRIG_LIMIT_F64) X(cos, float64, GA_TRIG_LIMIT_F64)

TRIGONOMETRICS(TRIGONOMETRIC)

/* A guard has no result. It fails unless every element is true. */
static int loop_guard(char *const *data, const Axis *axes) {
    AXES;
    boolean failed = 0;
    EACH_ROW EACH failed |= !ROW(boolean, 1)[i * inner.strides[1]];
    return failed;
}

/* Reductions combine terms into a result that has been filled with the identity, and whose stride
 * is 0 along the reduced axes. Several partial results at once let the compiler vectorise. */

#define LANES(T) (2 * VECTOR_BYTES / (int)sizeof(T))
#define TERM(term, i, sa, sb) term(as[(i) * (sa)], bs[(i) * (sb)])
#define OPERANDS(T) const T *as = ROW(T, 1), *bs = ROW(T, 2); (void)bs

/* A long row is taken in pieces, so that rounding errors grow slowly. */
#define ALONG_ROWS(T, combine, identity, term)                                                    \
    EACH_ROW {                                                                                    \
        OPERANDS(T);                                                                              \
        T total = identity;                                                                       \
        int64_t i = 0;                                                                            \
        while (i + LANES(T) <= inner.size) {                                                      \
            T lanes[LANES(T)];                                                                    \
            for (int k = 0; k < LANES(T); k++) lanes[k] = TERM(term, i + k, 1, 1);                \
            const int64_t end = i + 4096 < inner.size ? i + 4096 : inner.size;                    \
            for (i += LANES(T); i + LANES(T) <= end; i += LANES(T)) {                             \
                _Pragma("GCC unroll 1") for (int k = 0; k < LANES(T); k++)                        \
                    lanes[k] = combine(lanes[k], TERM(term, i + k, 1, 1));                        \
            }                                                                                     \
            _Pragma("GCC unroll 8") for (int half = LANES(T) / 2; half; half /= 2)                \
                for (int k = 0; k < half; k++) lanes[k] = combine(lanes[k], lanes[k + half]);     \
            total = combine(total, lanes[0]);                                                     \
        }                                                                                         \
        for (; i < inner.size; i++) total = combine(total, TERM(term, i, 1, 1));                  \
        *ROW(T, 0) = combine(*ROW(T, 0), total);                                                  \
    }

#define ACROSS_ROWS(T, combine, term, so, sa, sb)                                                 \
    EACH_ROW {                                                                                    \
        OPERANDS(T);                                                                              \
        T *out = ROW(T, 0);                                                                       \
        INDEPENDENT EACH out[i * (so)] = combine(out[i * (so)], TERM(term, i, sa, sb));           \
    }

#define REDUCTION(name, T, combine, identity, term, paired)                                       \
    static int loop_##name##_##T(char *const *data, const Axis *axes) {                           \
        AXES;                                                                                     \
        const int64_t so = STEP(T, 0), sa = STEP(T, 1), sb = paired ? STEP(T, 2) : 1;             \
        if (so == 0 && sa == 1 && sb == 1) ALONG_ROWS(T, combine, identity, term)                 \
        else if (so == 1 && sa == 1 && sb == 1) ACROSS_ROWS(T, combine, term, 1, 1, 1)            \
        else if (paired && so == 1 && sa == 1 && sb == 0) ACROSS_ROWS(T, combine, term, 1, 1, 0)  \
        else if (paired && so == 1 && sa == 0 && sb == 1) ACROSS_ROWS(T, combine, term, 1, 0, 1)  \
        else if (so) ACROSS_ROWS(T, combine, term, so, sa, sb)                                    \
        else EACH_ROW {                                                                           \
            OPERANDS(T);                                                                          \
            for (int64_t i = 0; i < inner.size;) {                                                \
                T total = identity;                                                               \
                const int64_t end = i + 256 < inner.size ? i + 256 : inner.size;                  \
                for (; i < end; i++) total = combine(total, TERM(term, i, sa, sb));               \
                *ROW(T, 0) = combine(*ROW(T, 0), total);                                          \
            }                                                                                     \
        }                                                                                         \
        return 0;                                                                                 \
    }

#define PLUS(a, b) ((a) + (b))
#define WRAP(a, b) ((int64)((uint64_t)(a) + (b)))
#define TIMES(a, b) ((a) * (b))
#define FIRST(a, b) (a)
#define TRUTH(a, b) ((boolean)((a) != 0))
#define FLOAT_REDUCTIONS(X, T)                                                                    \
    X(sum, T, PLUS, 0, FIRST, 0) X(dot, T, PLUS, 0, TIMES, 1) X(prod, T, TIMES, 1, FIRST, 0)      \
    X(max, T, LARGER, -INFINITY, FIRST, 0) X(min, T, SMALLER, INFINITY, FIRST, 0)
#define REDUCTIONS(X)                                                                             \
    FLOAT_REDUCTIONS(X, float32) FLOAT_REDUCTIONS(X, float64) X(sum, int64, WRAP, 0, FIRST, 0)    \
    X(max, boolean, LARGER, 0, TRUTH, 0) X(min, boolean, SMALLER, 1, TRUTH, 0)

REDUCTIONS(REDUCTION)

/* Operand 2 holds checked offsets, in elements, into operand `indexed`. Whole rows are the usual
 * case, and those ahead are prefetched, since they lie anywhere in a large table. */
#define INDEXED(name, T, indexed, assign)                                                         \
    static int loop_##name##_##T(char *const *data, const Axis *axes) {                           \
        AXES;                                                                                     \
        const int64_t so = STEP(T, 0), sa = STEP(T, 1), sb = STEP(int64, 2);                      \
        EACH_ROW {                                                                                \
            T *out = ROW(T, 0), *as = ROW(T, 1);                                                  \
            const int64 *offsets = ROW(int64, 2);                                                 \
            if (so == 1 && sa == 1 && sb == 0) {                                                  \
                if (row + 8 < outer.size) {                                                       \
                    const T *next = ROW(T, indexed) + offsets[outer.strides[2]];                  \
                    for (int64_t i = 0; i < inner.size && i < 128; i += 64 / sizeof(T))           \
                        ga_prefetch(next + i);                                                    \
                }                                                                                 \
                *(indexed ? &as : &out) += *offsets;                                              \
                INDEPENDENT EACH out[i] assign as[i];                                             \
            } else if (indexed) EACH out[i * so] assign as[i * sa + offsets[i * sb]];             \
            else EACH out[i * so + offsets[i * sb]] assign as[i * sa];                            \
        }                                                                                         \
        return 0;                                                                                 \
    }
#define INDEXED_MOVES(X, T) X(gather, T, 1, =) X(scatter, T, 0, =)
#define INDEXINGS(X)                                                                              \
    INDEXED_MOVES(X, int8) INDEXED_MOVES(X, int16) INDEXED_MOVES(X, int32)                        \
    INDEXED_MOVES(X, int64) X(scatter_add, float32, 0, +=) X(scatter_add, float64, 0, +=)

INDEXINGS(INDEXED)

typedef struct {
    const char *name, *type;
    Loop loop;
    Single single;
} Kernel;

#define WITH_SINGLE(name, T, ...) {#name, #T, loop_##name##_##T, single_##name##_##T},
#define LOOP_ONLY(name, T, ...) {#name, #T, loop_##name##_##T, NULL},
#define ANY_SIZE(name, T, ...) {#name, #T, loop_any_##name##_##T, single_##name##_##T},

/* Of two entries with one name and type, the later counts. */
static const Kernel ga_kernels[] = {
    MAPS(WITH_SINGLE) TRIGONOMETRICS(ANY_SIZE) REDUCTIONS(LOOP_ONLY) INDEXINGS(LOOP_ONLY)
    LOOP_ONLY(matmul, float32, ) LOOP_ONLY(matmul, float64, )
    LOOP_ONLY(transpose, float32, ) LOOP_ONLY(transpose, float64, )
    {"guard", "boolean", loop_guard, NULL},
    {NULL, NULL, NULL, NULL},
};

#endif

/* Elementary functions without branches or look-ups, so that a plain loop over them vectorises:

     ga_NAME_f32 and ga_NAME_f64, for exp, expm1, log, log1p, tanh, sigmoid, softplus, logaddexp,
     pow, sin and cos

   They are within 3 ulp, except where logaddexp cancels against a negative argument. They treat
   zeros, denormals, infinities and NaN as C's functions do, but raise arbitrary floating-point
   flags. They need -fno-trapping-math to vectorise; -ffast-math breaks them. GCC and Clang only.

   This file includes itself once for double and once for float. */
#ifndef GRADARRAY_VECTOR_MATH_H
#define GRADARRAY_VECTOR_MATH_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* Beyond these magnitudes sin and cos are wrong, and the caller must use libm. */
#define GA_TRIG_LIMIT_F32 0x1p24f
#define GA_TRIG_LIMIT_F64 0x1p24

#define GA_INLINE static inline __attribute__((always_inline))
#define GA_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define GA_POLYNOMIAL(x, terms) GA(polynomial)(x, GA(terms), GA_LENGTH(GA(terms)))
#define GA_BIAS (GA_FLOAT(MAX_EXP) - 1)
#define GA_FRACTION_BITS (GA_FLOAT(MANT_DIG) - 1)
/* Numbers from here to twice this are one apart. So adding it rounds to an integer, which can then
   be read from the lowest bits. That stands in for the 64-bit conversions that AVX2 lacks. */
#define GA_INTEGERS (1 / GA_FLOAT(EPSILON))
#if defined(__FP_FAST_FMA) || defined(__FMA__) || defined(__aarch64__)
#define GA_HAS_FMA
#endif

/* Each `terms` array is a polynomial P, constant term first. It minimises the largest relative
   error of the formula above it, and was found by Remez's exchange in mpmath at 60 digits. */

/* expm1(r) = r + r^2 P(r), for |r| <= ln(2) / 2 */
static const float ga_exp_terms_f32[] = {
    0.49999997f, 0.16666543f, 0.0416672f, 0.008366527f, 0.001388253f};
static const double ga_exp_terms_f64[] = {
    0.5000000000000006, 0.16666666666666588, 0.04166666666657669, 0.008333333333389526,
    0.001388888893158918, 0.00019841269719111143, 2.4801505242692714e-05, 2.7557407408040017e-06,
    2.762605092982253e-07, 2.5053830903172553e-08};
/* 2 atanh(s) = 2 s + s^3 P(s^2), for |s| <= 3 - 2 sqrt(2) */
static const float ga_log_terms_f32[] = {0.66666776f, 0.3997754f, 0.2987186f};
static const double ga_log_terms_f64[] = {
    0.6666666666666734, 0.3999999999941433, 0.2857142874247239, 0.22222198563762594,
    0.18183564851462083, 0.1531403624138659, 0.1479610122398416};
/* 2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2), for the same s */
static const float ga_pow_terms_f32[] = {0.40000153f, 0.2854713f, 0.23418698f};
static const double ga_pow_terms_f64[] = {
    0.40000000000002256, 0.28571428570099267, 0.22222222519976872, 0.18181784362536765,
    0.15386757536090656, 0.13256813117456848, 0.13196370469532678};
/* atanh(s) = s + s^3 P(s^2), for |s| <= 1 / 3 */
static const float ga_softplus_terms_f32[] = {0.33333206f, 0.2001085f, 0.13999571f, 0.14012228f};
static const double ga_softplus_terms_f64[] = {
    0.33333333333333154, 0.20000000000078613, 0.1428571427392774, 0.11111111984823312,
    0.09090871963745965, 0.07693279937622571, 0.06650487072000863, 0.060530411367101286,
    0.04170058707148566, 0.08509274009000667};
/* sin(r) = r + r^3 P(r^2), for |r| <= pi / 4 */
static const float ga_sin_terms_f32[] = {-0.16666655f, 0.008332178f, -0.00019517267f};
static const double ga_sin_terms_f64[] = {
    -0.16666666666666632, 0.008333333333322418, -0.0001984126982981247, 2.7557313693614018e-06,
    -2.5050758391604017e-08, 1.589681223905436e-10};
/* cos(r) = 1 + r^2 P(r^2), for the same r */
static const float ga_cos_terms_f32[] = {-0.5f, 0.041666623f, -0.0013886763f, 2.439041e-05f};
static const double ga_cos_terms_f64[] = {
    -0.5, 0.04166666666666649, -0.00138888888888639, 2.480158728500433e-05, -2.75573133377595e-07,
    2.087560843558861e-09, -1.135450966625021e-11};

/* Constants as sums (Cody and Waite). All parts but the last are so short that their products with
   the integers that occur are exact. */
static const float ga_ln2_f32[] = {0x1.62e4p-1f, 0x1.7f7d1cp-20f};
static const double ga_ln2_f64[] = {0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45};
static const double ga_half_pi_f32[] = {0x1.921fb54p0, 0x1.10b4611a62633p-30};
static const double ga_half_pi_f64[] = {
    0x1.921fb54p0, 0x1.10b46p-30, 0x1.1a62633p-54, 0x1.45c06e0e68948p-86};

#define ga_real double
#define ga_uint uint64_t
#define GA(name) ga_##name##_f64
#define GA_BUILTIN(name) __builtin_##name
#define GA_FLOAT(name) DBL_##name
#include "vector_math.h"

#define ga_real float
#define ga_uint uint32_t
#define GA(name) ga_##name##_f32
#define GA_BUILTIN(name) __builtin_##name##f
#define GA_FLOAT(name) FLT_##name
#include "vector_math.h"

#elif defined(ga_real)

GA_INLINE ga_uint GA(to_bits)(ga_real x) {
    ga_uint bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

GA_INLINE ga_real GA(from_bits)(ga_uint bits) {
    ga_real x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

GA_INLINE ga_real GA(magnitude)(ga_real x) { return GA_BUILTIN(fabs)(x); }
GA_INLINE ga_real GA(with_sign)(ga_real x, ga_real sign) { return GA_BUILTIN(copysign)(x, sign); }
GA_INLINE ga_real GA(from_exponent)(ga_uint e) { return GA(from_bits)(e << GA_FRACTION_BITS); }

/* NaN passes through. With two comparisons GCC would fold the constants into cases of their own. */
GA_INLINE ga_real GA(clamp)(ga_real x, ga_real limit) {
    return GA(magnitude)(x) > limit ? GA(with_sign)(limit, x) : x;
}

GA_INLINE ga_real GA(multiply_add)(ga_real a, ga_real b, ga_real c) {
#ifdef GA_HAS_FMA
    return GA_BUILTIN(fma)(a, b, c);
#else
    return a * b + c;
#endif
}

/* What was lost in rounding a * b to `product`. Without FMA, from the factors' halves (Dekker). */
GA_INLINE ga_real GA(product_error)(ga_real a, ga_real b, ga_real product) {
#ifdef GA_HAS_FMA
    return GA_BUILTIN(fma)(a, b, -product);
#else
    ga_uint upper = ~(ga_uint)0 << (GA_FRACTION_BITS / 2 + 1);
    ga_real a1 = GA(from_bits)(GA(to_bits)(a) & upper), a2 = a - a1;
    ga_real b1 = GA(from_bits)(GA(to_bits)(b) & upper), b2 = b - b1;
    return (a1 * b1 - product) + a1 * b2 + a2 * b1 + a2 * b2;
#endif
}

/* a + b, with its rounding error added to `low`. Either a is 0 or |a| >= |b|. */
GA_INLINE ga_real GA(sum_with_error)(ga_real a, ga_real b, ga_real *low) {
    ga_real sum = a + b;
    *low += (a - sum) + b;
    return sum;
}

/* Horner's rule on the even and the odd terms side by side, which halves the latency. It takes up
   to ten terms: Clang unrolls the loop before it knows `count`, so the bound must be fixed. */
GA_INLINE ga_real GA(polynomial)(ga_real x, const ga_real *terms, int count) {
    ga_real sums[2];
    sums[(count - 1) % 2] = terms[count - 1];
    sums[count % 2] = terms[count - 2];
    _Pragma("GCC unroll 8") for (int k = 7; k >= 0; k--)
        if (k < count - 2) sums[k % 2] = GA(multiply_add)(sums[k % 2], x * x, terms[k]);
    return GA(multiply_add)(sums[1], x, sums[0]);
}

/* Finds n and q with exp(x + low) = 2^n (1 + q). The lowest bits of `exponent` get n + offset. */
GA_INLINE ga_real GA(reduced_expm1)(ga_real x, ga_real low, int offset, ga_uint *exponent) {
    ga_real shift = GA_INTEGERS + GA_INTEGERS / 2 + offset;
    ga_real shifted = GA(multiply_add)(x, 1.4426950408889634, shift), n = shifted - shift;
    ga_real r = GA(multiply_add)(n, -GA(ln2)[1], GA(multiply_add)(n, -GA(ln2)[0], x) + low);
    *exponent = GA(to_bits)(shifted);
    return GA(multiply_add)(r * r, GA_POLYNOMIAL(r, exp_terms), r);
}

/* exp(x + low), for a small correction `low`. The power of two is applied in two halves, so that
   the last product overflows or underflows just as the result should. At the lower limit both
   halves are 0, which spares -inf and the like the time that an underflow takes. */
GA_INLINE ga_real GA(exp_of_sum)(ga_real x, ga_real low) {
    ga_uint both;
    ga_real q = GA(reduced_expm1)(GA(clamp)(x, 2 * GA_BIAS * GA(ln2)[0]), low, 2 * GA_BIAS, &both);
    ga_real half = GA(from_exponent)(both >> 1);
    return GA(multiply_add)(q, half, half) * GA(from_exponent)(both - (both >> 1));
}

/* Adding -0.0 changes nothing, so the compiler drops it, as it cannot with 0. */
GA_INLINE ga_real GA(exp)(ga_real x) { return GA(exp_of_sum)(x, -0.0); }

GA_INLINE ga_real GA(expm1)(ga_real x) {
    ga_uint exponent;
    ga_real q = GA(reduced_expm1)(x, -0.0, GA_BIAS - 1, &exponent);
    ga_real half = GA(from_exponent)(exponent); /* 2^n itself may overflow */
    ga_real result = 2 * GA(multiply_add)(half, q, half - (ga_real)0.5);
    result = GA(magnitude)(x) < GA_FLOAT(EPSILON) / 4 ? x : result;
    result = x > (ga_real)(0.6933 * GA_FLOAT(MAX_EXP)) ? INFINITY : result;
    return x < -40 ? -1 : result;
}

GA_INLINE ga_real GA(tanh)(ga_real x) {
    ga_uint exponent;
    ga_real size = GA(magnitude)(x), q = GA(reduced_expm1)(size + size, -0.0, GA_BIAS, &exponent);
    ga_real power = GA(from_exponent)(exponent), t = GA(multiply_add)(power, q, power - 1);
    return GA(with_sign)(size > 20 ? 1 : t / (t + 2), x);
}

GA_INLINE ga_real GA(sigmoid)(ga_real x) {
    ga_real e = GA(exp)(-GA(magnitude)(x));
    return (x < 0 ? e : 1) / (1 + e);
}

/* base + log(1 + e), where e = exp(-|x|). With s = e / (2 + e), that logarithm is
   2 atanh(s) = e (1 - s) atanh(s) / s. The bit added to e keeps the powers of s normal. */
GA_INLINE ga_real GA(plus_softplus_tail)(ga_real base, ga_real x) {
    ga_real e = GA(exp)(-GA(magnitude)(x)), s = (e + GA_FLOAT(EPSILON) / 32) / (2 + e), z = s * s;
    ga_real series = GA_POLYNOMIAL(z, softplus_terms);
    ga_real change = GA(multiply_add)(GA(multiply_add)(-s, z, z), series, -s);
    return base + GA(multiply_add)(e, change, e);
}

GA_INLINE ga_real GA(softplus)(ga_real x) { return GA(plus_softplus_tail)(x > 0 ? x : 0, x); }

GA_INLINE ga_real GA(logaddexp)(ga_real a, ga_real b) {
    ga_real result = GA(plus_softplus_tail)(a > b ? a : b, a - b);
    return a == b ? a + (ga_real)0.6931471805599453 : result; /* a - b is NaN for infinities */
}

/* Finds n and f with x = 2^n (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), for a normal x > 0. */
GA_INLINE ga_real GA(split_normal)(ga_real x, ga_real *n) {
    ga_uint start = GA(to_bits)(0.7071067811865476);
    ga_uint bits = GA(to_bits)(x) + (GA(to_bits)(GA_INTEGERS) - start);
    ga_uint exponent = bits >> GA_FRACTION_BITS, fraction = bits & (GA(to_bits)(GA_FLOAT(MIN)) - 1);
    ga_real shift = GA_INTEGERS + GA_BIAS + GA_FRACTION_BITS;
    *n = GA(from_bits)(exponent | GA(to_bits)(GA_INTEGERS)) - shift;
    return GA(from_bits)(fraction + start) - 1;
}

/* The same for a denormal x too, which is normalised to an exponent field that is negative. */
GA_INLINE ga_real GA(split)(ga_real x, ga_real *n) {
    ga_uint bits = GA(to_bits)(x * GA_INTEGERS) - ((ga_uint)GA_FRACTION_BITS << GA_FRACTION_BITS);
    return GA(split_normal)(x < GA_FLOAT(MIN) ? GA(from_bits)(bits) : x, n);
}

/* n ln(2) + log(1 + f) + low, where s = f / (2 + f). It uses 2 s = f - s f, as f is exact. */
GA_INLINE ga_real GA(reduced_log)(ga_real n, ga_real f, ga_real s, ga_real low) {
    ga_real z = s * s, rest = GA(multiply_add)(z, GA_POLYNOMIAL(z, log_terms), -f);
    rest = GA(multiply_add)(s, rest, GA(multiply_add)(n, GA(ln2)[1], low));
    return GA(multiply_add)(n, GA(ln2)[0], f + rest);
}

/* `ordinary` if x is positive and finite, and otherwise log(x). */
GA_INLINE ga_real GA(log_limits)(ga_real x, ga_real ordinary) {
    ga_real special = x < 0 ? NAN : x == 0 ? -INFINITY : x;
    return ((x > 0) & (x < INFINITY)) ? ordinary : special;
}

GA_INLINE ga_real GA(log)(ga_real x) {
    ga_real n, f = GA(split)(x, &n);
    return GA(log_limits)(x, GA(reduced_log)(n, f, f / (2 + f), -0.0));
}

GA_INLINE ga_real GA(log1p)(ga_real x) {
    ga_real n, sum = 1 + x, f = GA(split_normal)(sum, &n), s = f / (2 + f);
    /* What the sum lost is put back, times 1 / sum, which is about 2^(1 - n) (1/2 - s). */
    ga_real power = GA(from_exponent)(GA(to_bits)((GA_INTEGERS + GA_BIAS + 1) - n));
    ga_real low = (x - (sum - 1)) * (power * ((ga_real)0.5 - s));
    return GA(with_sign)(GA(log_limits)(sum, GA(reduced_log)(n, f, s, low)), x);
}

/* log(x) as the result plus `low`, with a dozen more bits. An error in y log(x), which may be
   hundreds, becomes the relative error of x^y, so the first two terms of the series need them. */
GA_INLINE ga_real GA(extended_log)(ga_real x, ga_real *low) {
    ga_real n, f = GA(split)(x, &n), inverse = 1 / (2 + f), s = f * inverse, sf = s * f;
    ga_real s_low = (((f - 2 * s) - sf) - GA(product_error)(s, f, sf)) * inverse;
    ga_real z = s * s, cube = s * z, two_thirds = 2.0 / 3, term = cube * two_thirds;
    ga_real cube_low = GA(product_error)(s, z, cube) + s * GA(product_error)(s, s, z);
    ga_real rest = (((cube - term) - term / 2) + cube_low) * two_thirds;
    rest += 2 * s_low * (1 + z + z * z) + n * GA(ln2)[1];
    ga_real high = GA(sum_with_error)(n * GA(ln2)[0], 2 * s, &rest);
    high = GA(sum_with_error)(high, term, &rest);
    *low = -0.0;
    return GA(sum_with_error)(high, rest + cube * z * GA_POLYNOMIAL(z, pow_terms), low);
}

GA_INLINE ga_real GA(pow)(ga_real x, ga_real y) {
    /* From this size on, infinity included, every y is even and gives 0, 1 or infinity. */
    y = GA(clamp)(y, GA_INTEGERS * GA_INTEGERS);
    ga_real low, size = GA(magnitude)(x), high = GA(log_limits)(size, GA(extended_log)(size, &low));
    ga_real product = y * high;
    low = GA(multiply_add)(y, low, GA(product_error)(y, high, product));
    ga_real result = GA(exp_of_sum)(product, GA(magnitude)(product) < GA_BIAS ? low : 0);

    /* A negative x keeps its sign if y is odd, and gives NaN if y is no integer. */
    ga_real count = GA(magnitude)(y), shift = count < GA_INTEGERS ? GA_INTEGERS : 0;
    ga_real even_shift = count < 2 * GA_INTEGERS ? 2 * GA_INTEGERS : 0;
    ga_real from_even = GA(magnitude)((count + even_shift) - even_shift - count);
    result = from_even == 1 ? GA(with_sign)(result, x) : result;
    result = ((x < 0) & (x > -INFINITY) & ((count + shift) - shift != count)) ? NAN : result;
    return ((x == 1) | (y == 0)) ? 1 : y == 1 ? x : result;
}

/* sin(x + quarters pi / 2). Floats are reduced in double too: near a root many bits cancel. */
GA_INLINE ga_real GA(turned_sin)(ga_real x, int quarters) {
    double shift = 0x1.8p52 + quarters, shifted = ga_multiply_add_f64(x, 0.6366197723675814, shift);
    double n = shifted - shift, remainder = x;
    _Pragma("GCC unroll 4") for (int k = 0; k < GA_LENGTH(GA(half_pi)); k++)
        remainder = ga_multiply_add_f64(n, -GA(half_pi)[k], remainder);
    ga_real r = (ga_real)remainder, z = r * r;
    ga_real sine = GA(with_sign)(GA(multiply_add)(r * z, GA_POLYNOMIAL(z, sin_terms), r), r);
    ga_real cosine = GA(multiply_add)(z, GA_POLYNOMIAL(z, cos_terms), 1);
    ga_uint quadrant = (ga_uint)ga_to_bits_f64(shifted), odd = -(quadrant & 1);
    ga_uint bits = (GA(to_bits)(cosine) & odd) | (GA(to_bits)(sine) & ~odd);
    return GA(from_bits)(bits ^ (quadrant >> 1 << (8 * sizeof x - 1)));
}

GA_INLINE ga_real GA(sin)(ga_real x) { return GA(turned_sin)(x, 0); }
GA_INLINE ga_real GA(cos)(ga_real x) { return GA(turned_sin)(x, 1); }

#undef ga_real
#undef ga_uint
#undef GA
#undef GA_BUILTIN
#undef GA_FLOAT

#endif

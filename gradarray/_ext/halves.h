/* Conversions between float and the two 16-bit formats, rounding to nearest even. */
#ifndef GRADARRAY_HALVES_H
#define GRADARRAY_HALVES_H

#include <stdint.h>
#include <string.h>
#ifdef __F16C__
#include <immintrin.h>
#endif

#include "platform.h"

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float from_bfloat16(uint16_t half) { return bits_float((uint32_t)half << 16); }

static inline uint16_t to_bfloat16(float value) {
    uint32_t bits = float_bits(value);
    uint32_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
    return (uint16_t)((value != value ? 0x7FC00000 : rounded) >> 16);
}

/* Both are free of branches, so that loops over them vectorise. */
static inline float from_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7FFF;
    uint32_t rebias = magnitude >= 0x7C00 ? 224u << 23 : 112u << 23;
    uint32_t normal = (magnitude << 13) + rebias;
    uint32_t subnormal = float_bits((float)(int32_t)magnitude * 0x1p-24f);
    return bits_float((magnitude < 0x400 ? subnormal : normal) | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t to_float16(float value) {
    uint32_t bits = float_bits(value), magnitude = bits & 0x7FFFFFFF;
    uint32_t normal = (magnitude - (112u << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the sum does the rounding. */
    uint32_t subnormal = float_bits(bits_float(magnitude) + 0.5f) - float_bits(0.5f);
    uint32_t half = magnitude < (113u << 23) ? subnormal : normal;
    half = magnitude >= (143u << 23) ? 0x7C00 : half;
    half = magnitude > 0x7F800000 ? 0x7E00 : half;
    return (uint16_t)(half | ((bits >> 16) & 0x8000));
}

static inline void from_float16_run(const any_uint16 *halves, float *values, int64_t count) {
    int64_t i = 0;
#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(values + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(halves + i))));
#endif
    for (; i < count; i++) values[i] = from_float16(halves[i]);
}

static inline void to_float16_run(const float *values, any_uint16 *halves, int64_t count) {
    int64_t i = 0;
#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((__m128i *)(halves + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < count; i++) halves[i] = to_float16(values[i]);
}

#endif

/* The inner loops over contiguous rows of float32 or 16-bit values, computed in float32.
 *
 * Rows are short, so a loop's set-up costs as much as its work. These hold a row's sum in
 * registers, and are compiled once for each format so that no loop tests it.
 */
#ifndef GRADARRAY_ROW_LOOPS_H
#define GRADARRAY_ROW_LOOPS_H

#include "halves.h"

#define ROW_INLINE static inline __attribute__((always_inline))

#ifdef __AVX2__
#define PACK 8
#else
#define PACK 4
#endif

typedef float Pack __attribute__((vector_size(4 * PACK), aligned(1)));
typedef uint32_t PackBits __attribute__((vector_size(4 * PACK)));

/* The values of `ElementType` in views.pxd. */
enum { ROW_FLOAT16 = 1, ROW_BFLOAT16 = 2, ROW_FLOAT32 = 3 };

#define FOR_FORMAT(format, function, ...)                            \
    ((format) == ROW_FLOAT32   ? function(ROW_FLOAT32, __VA_ARGS__)  \
     : (format) == ROW_FLOAT16 ? function(ROW_FLOAT16, __VA_ARGS__)  \
                               : function(ROW_BFLOAT16, __VA_ARGS__))

ROW_INLINE float read_one(int format, const char *row, int64_t i) {
    if (format == ROW_FLOAT32) return ((const any_float *)row)[i];
    uint16_t half = ((const any_uint16 *)row)[i];
    return format == ROW_FLOAT16 ? from_float16(half) : from_bfloat16(half);
}

ROW_INLINE void write_one(int format, char *row, int64_t i, float value) {
    if (format == ROW_FLOAT32) ((any_float *)row)[i] = value;
    else ((any_uint16 *)row)[i] = format == ROW_FLOAT16 ? to_float16(value) : to_bfloat16(value);
}

ROW_INLINE Pack read_pack(int format, const char *row, int64_t i) {
    if (format == ROW_FLOAT32) return *(const Pack *)(row + 4 * i);
#ifdef __AVX2__
    __m128i halves = _mm_loadu_si128((const __m128i *)(row + 2 * i));
    if (format == ROW_FLOAT16) return _mm256_cvtph_ps(halves);
    return (Pack)((PackBits)_mm256_cvtepu16_epi32(halves) << 16);
#else
    Pack pack;
    for (int lane = 0; lane < PACK; lane++) pack[lane] = read_one(format, row, i + lane);
    return pack;
#endif
}

ROW_INLINE void write_pack(int format, char *row, int64_t i, Pack pack) {
    if (format == ROW_FLOAT32) {
        *(Pack *)(row + 4 * i) = pack;
        return;
    }
#ifdef __AVX2__
    __m128i halves;
    if (format == ROW_FLOAT16) {
        halves = _mm256_cvtps_ph(pack, _MM_FROUND_TO_NEAREST_INT);
    } else {
        PackBits bits = (PackBits)pack, rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
        __m256i wide = _mm256_blendv_epi8((__m256i)rounded, _mm256_set1_epi32(0x7FC0),
                                          (__m256i)(pack != pack));
        halves = _mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1));
    }
    _mm_storeu_si128((__m128i *)(row + 2 * i), halves);
#else
    for (int lane = 0; lane < PACK; lane++) write_one(format, row, i + lane, pack[lane]);
#endif
}

/* Entry `e` is the row at `base + places[e] * stride`, times `weights[e]` unless that is NULL. */
typedef struct {
    const char *base;
    const int64_t *places;
    const void *weights;
    int64_t stride, count;
    int64_t ahead; /* how many entries early a row is prefetched; 0 for rows that are in the cache */
} Entries;

ROW_INLINE const char *entry_row(const Entries *entries, int64_t entry) {
    return (const char *)((uintptr_t)entries->base + entries->places[entry] * entries->stride);
}

/* Into the L1 cache. Without the empty asm, GCC deletes a loop that does nothing but prefetch. */
ROW_INLINE void prefetch_bytes(const char *at, int64_t bytes) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < bytes; line += 64) {
        __builtin_prefetch(at + line);
        __asm__ __volatile__("");
    }
    __builtin_prefetch(at + bytes - 1);
}

ROW_INLINE void sum_columns(int format, int packs, const Entries *entries, int64_t first,
                            int64_t end, int64_t column, float *out) {
    const float *weights = entries->weights;
    const int size = format == ROW_FLOAT32 ? 4 : 2;
    Pack sums[8];
    for (int p = 0; p < packs; p++) sums[p] = (Pack){0};
    for (int64_t entry = first; entry < end; entry++) {
        const char *row = entry_row(entries, entry) + column * size;
        float weight = weights ? weights[entry] : 1;
        if (entries->ahead && entry + entries->ahead < entries->count)
            prefetch_bytes(entry_row(entries, entry + entries->ahead) + column * size,
                           packs * PACK * size);
        for (int p = 0; p < packs; p++) sums[p] += weight * read_pack(format, row, p * PACK);
    }
    for (int p = 0; p < packs; p++) *(Pack *)(out + p * PACK) = sums[p];
}

ROW_INLINE void sum_entries_as(int format, const Entries *entries, int64_t first, int64_t end,
                               int64_t start, int64_t count, float *out) {
    int64_t i = 0;
    for (; i + 8 * PACK <= count; i += 8 * PACK)
        sum_columns(format, 8, entries, first, end, start + i, out + i);
    if (i + 4 * PACK <= count) {
        sum_columns(format, 4, entries, first, end, start + i, out + i);
        i += 4 * PACK;
    }
    if (i + 2 * PACK <= count) {
        sum_columns(format, 2, entries, first, end, start + i, out + i);
        i += 2 * PACK;
    }
    for (; i < count; i += PACK) {
        /* The last pack may overlap the one before it. */
        int64_t column = i + PACK <= count ? i : count - PACK;
        sum_columns(format, 1, entries, first, end, start + column, out + column);
    }
}

/* The sum of entries `first` to `end`, over `count` columns from `start`; at least PACK of them. */
ROW_INLINE void sum_packed_entries(int format, const Entries *entries, int64_t first, int64_t end,
                                   int64_t start, int64_t count, float *out) {
    FOR_FORMAT(format, sum_entries_as, entries, first, end, start, count, out);
}

ROW_INLINE float dot_as(int format, const char *row, const float *other, int64_t count) {
    Pack even = {0}, odd = {0};
    int64_t i = 0;
    for (; i + 2 * PACK <= count; i += 2 * PACK) {
        even += read_pack(format, row, i) * *(const Pack *)(other + i);
        odd += read_pack(format, row, i + PACK) * *(const Pack *)(other + i + PACK);
    }
    if (i + PACK <= count) {
        even += read_pack(format, row, i) * *(const Pack *)(other + i);
        i += PACK;
    }
    even += odd;
    float total = 0;
    for (int lane = 0; lane < PACK / 2; lane++) total += even[lane] + even[lane + PACK / 2];
    for (; i < count; i++) total += read_one(format, row, i) * other[i];
    return total;
}

ROW_INLINE float dot_packed(int format, const char *row, const float *other, int64_t count) {
    return FOR_FORMAT(format, dot_as, row, other, count);
}

/* `sum_of_squares` of tiles.pxi, bit for bit, with its 16 lanes in registers. */
ROW_INLINE double squares_packed(const float *row, int64_t count) {
    typedef double Quad __attribute__((vector_size(32)));
    Quad lanes[4] = {{0}};
    int64_t i = 0;
    for (; i + 16 <= count; i += 16)
        for (int q = 0; q < 4; q++) {
            const float *at = row + i + 4 * q;
#ifdef __AVX2__
            Quad wide = _mm256_cvtps_pd(_mm_loadu_ps(at));
#else
            Quad wide = {at[0], at[1], at[2], at[3]};
#endif
            lanes[q] += wide * wide;
        }
    Quad sums = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
    double total = sums[0] + sums[1] + sums[2] + sums[3];
    for (; i < count; i++) total += (double)row[i] * row[i];
    return total;
}

ROW_INLINE void descend_as(int format, char *row, const float *gradient, int64_t count, float kept,
                           float rate, float scale) {
    int64_t i = 0;
#pragma GCC unroll 8
    for (; i + PACK <= count; i += PACK) {
        Pack scaled = *(const Pack *)(gradient + i) * scale;
        write_pack(format, row, i, read_pack(format, row, i) * kept - rate * scaled);
    }
    for (; i < count; i++)
        write_one(format, row, i, read_one(format, row, i) * kept - rate * (gradient[i] * scale));
}

/* row = row * kept - rate * (gradient * scale) */
ROW_INLINE void descend_packed(int format, char *row, const float *gradient, int64_t count,
                               float kept, float rate, float scale) {
    FOR_FORMAT(format, descend_as, row, gradient, count, kept, rate, scale);
}

ROW_INLINE void widen_as(int format, const char *values, char *out, int64_t count) {
    for (int64_t i = 0; i < count; i += PACK)
        write_pack(ROW_FLOAT32, out, i, read_pack(format, values, i));
}

ROW_INLINE void narrow_as(int format, const char *values, char *out, int64_t count) {
    for (int64_t i = 0; i < count; i += PACK)
        write_pack(format, out, i, read_pack(ROW_FLOAT32, values, i));
}

/* A whole number of packs, to or from float32. */
ROW_INLINE void convert_packed(int source, int target, const char *values, char *out,
                               int64_t count) {
    if (target == ROW_FLOAT32) FOR_FORMAT(source, widen_as, values, out, count);
    else FOR_FORMAT(target, narrow_as, values, out, count);
}

#endif

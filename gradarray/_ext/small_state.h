/* State in bfloat16 or in 8-bit codes: reading a run of it as floats, and writing it back.
   _backends/small_state.py describes the formats, and gives the same bits. */
#ifndef GRADARRAY_SMALL_STATE_H
#define GRADARRAY_SMALL_STATE_H

#include "halves.h"

#define CODE_BLOCK 256
#define NARROWEST_ROW 8
#define MAX_SMALL_SLOTS 3
#define FINEST_SHIFT 2
#define COARSEST_SHIFT 5
#define INFINITE 0x7F80
#define GOLDEN 0x9E3779B9u
#define INLINED static inline __attribute__((always_inline))

/* One parameter's state. Its arrays are in C order. */
typedef struct {
    int itemsize, slots; /* an itemsize of 0 means that the state is not small */
    int64_t width;       /* of a row, within which blocks lie */
    uint32_t keys[MAX_SMALL_SLOTS][2]; /* for rounding to bfloat16, and from there to codes */
    char *values[MAX_SMALL_SLOTS];
    int16_t *scales[MAX_SMALL_SLOTS];
} SmallState;

/* Codes are worked on in 16-bit integers, 16 to a vector. A shift by a variable would make the
   compiler widen them, so such shifts are written as products. */
INLINED int16_t lesser(int16_t a, int16_t b) { return a < b ? a : b; }
INLINED int16_t greater(int16_t a, int16_t b) { return a > b ? a : b; }
INLINED int16_t high_product(uint16_t a, uint16_t b) { return (int16_t)((uint32_t)a * b >> 16); }
INLINED uint16_t opaque(uint16_t factor) {
    __asm__("" : "+r"(factor)); /* or the product is turned back into a shift */
    return factor;
}

INLINED void widen(const int16_t *restrict halves, int count, float *restrict values) {
    for (int i = 0; i < count; i++) values[i] = from_bfloat16(halves[i]);
}

INLINED void halve(const float *restrict values, int count, uint32_t noise,
                   int16_t *restrict halves) {
    for (int i = 0; i < count; i++, noise += GOLDEN) {
        /* A NaN of either sign loses its payload, which the noise could carry out of. */
        int32_t bits = float_bits(values[i]);
        uint32_t capped = bits < 0x7FC00000 ? bits : 0x7FC00000;
        capped = capped < 0xFFC00000u ? capped : 0xFFC00000u;
        halves[i] = (int16_t)((capped + (noise >> 16)) >> 16);
    }
}

INLINED void decode(int is_signed, const char *restrict codes, int16_t scale, int count,
                    int16_t *restrict halves) {
    const int16_t top = is_signed ? 127 : 255, base = scale >> 2;
    const uint16_t spacing = opaque(1 << (FINEST_SHIFT + (scale & 3)));
    for (int i = 0; i < count; i++) {
        int16_t code = is_signed ? (int8_t)codes[i] : (uint8_t)codes[i];
        int16_t level = greater(code, -code), size = (uint16_t)(level + base) * spacing;
        size = level == top ? INFINITE : size;
        halves[i] = (level ? size : 0) | (code & 0x8000);
    }
}

/* Returns the block's scale. */
INLINED int16_t encode(int is_signed, const int16_t *restrict halves, int count, uint16_t noise,
                       char *restrict codes) {
    const int16_t top = is_signed ? 127 : 255;
    int16_t high = 0, below_low = INFINITE;
    for (int i = 0; i < count; i++) {
        int16_t size = halves[i] & 0x7FFF;
        high = greater(high, size & -(int16_t)(size < INFINITE));
        below_low = lesser(below_low, (size - 1) & 0x7FFF); /* a zero wraps around */
    }
    int shift = FINEST_SHIFT, low = below_low + 1;
    while (shift < COARSEST_SHIFT && ((high - 1) >> shift) - (low >> shift) > top - 3) shift++;
    const int16_t base = greater(((high - 1) >> shift) + 2 - top, 0);
    const uint16_t spacing = opaque(1 << shift), per_spacing = opaque(0x10000 >> shift);
    for (int i = 0; i < count; i++, noise += GOLDEN >> 16) {
        int16_t size = halves[i] & 0x7FFF;
        int16_t level = high_product(size + high_product(noise, spacing), per_spacing) - base;
        level = lesser(greater(level, is_signed ? 0 : lesser(size, 1)), top);
        codes[i] = (char)(is_signed && halves[i] < 0 ? -level : level);
    }
    return base << 2 | (shift - FINEST_SHIFT);
}

/* In levels of 16, what takes a mean to its ratio with about the root of a square. */
INLINED int16_t over_root(int16_t square) { return 1024 - ((square >> 8) << 3); }

INLINED void decode_ratios(const char *restrict codes, int16_t base, int count,
                           const int16_t *restrict squares, int16_t *restrict halves) {
    for (int i = 0; i < count; i++) {
        int16_t code = (int8_t)codes[i], level = greater(code, -code);
        int16_t size = (uint16_t)(level + base - over_root(squares[i])) * 16;
        halves[i] = (level ? size : 0) | (code & 0x8000);
    }
}

INLINED int16_t encode_ratios(const int16_t *restrict halves, int count, uint16_t noise,
                              const int16_t *restrict squares, char *restrict codes) {
    int16_t levels[CODE_BLOCK], high = 0;
    for (int i = 0; i < count; i++, noise += GOLDEN >> 16) {
        int16_t level = (int16_t)((halves[i] & 0x7FFF) + (noise >> 12)) >> 4;
        int16_t has_ratio = (level > 0) & (squares[i] > 0) & (squares[i] < INFINITE);
        levels[i] = (level + over_root(squares[i])) & -has_ratio;
        high = greater(high, levels[i]);
    }
    const int16_t base = greater(high - 127, 0);
    for (int i = 0; i < count; i++) {
        int16_t level = greater(levels[i] - base, 0);
        codes[i] = (char)(halves[i] < 0 ? -level : level);
    }
    return base;
}

/* The start of the block in which an element lies. */
INLINED int64_t block_start(const SmallState *state, int64_t index) {
    return state->itemsize == 1 ? index - index % state->width % CODE_BLOCK : index;
}

#define FOR_EACH_BLOCK(state, first, count)                                                      \
    for (int64_t column = first % state->width, at = 0, size,                                    \
                 block = first / state->width * ((state->width - 1) / CODE_BLOCK + 1) +          \
                         column / CODE_BLOCK;                                                    \
         size = state->width - column < CODE_BLOCK ? state->width - column : CODE_BLOCK,         \
                 at < count;                                                                     \
         at += size, block++, column = column + size == state->width ? 0 : column + size)

/* Elements from `first` on, which for codes must be whole blocks, into one tile for each slot. */
static void load_small(const SmallState *state, int64_t first, int64_t count, float **tiles) {
    int16_t means[CODE_BLOCK], squares[CODE_BLOCK];
    if (state->itemsize == 2) {
        for (int k = 0; k < state->slots; k++)
            widen((const int16_t *)state->values[k] + first, count, tiles[k]);
        return;
    }
    FOR_EACH_BLOCK(state, first, count) {
        for (int k = state->slots - 1; k > 0; k--) {
            decode(0, state->values[k] + first + at, state->scales[k][block], size, squares);
            widen(squares, size, tiles[k] + at);
        }
        const char *codes = state->values[0] + first + at;
        if (state->slots > 1) decode_ratios(codes, state->scales[0][block], size, squares, means);
        else decode(1, codes, state->scales[0][block], size, means);
        widen(means, size, tiles[0] + at);
    }
}

static void store_small(const SmallState *state, int64_t first, int64_t count, float **tiles) {
    int16_t halves[CODE_BLOCK], squares[CODE_BLOCK];
    if (state->itemsize == 2) {
        for (int k = 0; k < state->slots; k++)
            halve(tiles[k], count, state->keys[k][0] + (uint32_t)first * GOLDEN,
                  (int16_t *)state->values[k] + first);
        return;
    }
    FOR_EACH_BLOCK(state, first, count) {
        const uint32_t index = (uint32_t)(first + at);
        for (int k = state->slots - 1; k >= 0; k--) {
            char *codes = state->values[k] + first + at;
            int16_t *scale = &state->scales[k][block];
            uint16_t noise = state->keys[k][1] + index * (GOLDEN >> 16);
            halve(tiles[k] + at, size, state->keys[k][0] + index * GOLDEN, halves);
            if (k > 0) *scale = encode(0, halves, size, noise, codes);
            else if (state->slots == 1) *scale = encode(1, halves, size, noise, codes);
            else *scale = encode_ratios(halves, size, noise, squares, codes);
            /* The mean is relative to the square as that will be read back. */
            if (k == 1) decode(0, codes, *scale, size, squares);
        }
    }
}

#endif

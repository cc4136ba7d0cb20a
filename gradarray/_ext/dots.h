/* Dot products with a tile of doubles, in explicit vectors: left to itself, the compiler spends
   its time shuffling lanes. GCC and Clang only. */
#ifndef GRADARRAY_DOTS_H
#define GRADARRAY_DOTS_H

#include <stdint.h>

#if defined(__AVX2__)
#define GA_WIDTH 4
#define GA_LOAD(at) ((ga_doubles){(at)[0], (at)[1], (at)[2], (at)[3]})
#else
#define GA_WIDTH 2
#define GA_LOAD(at) ((ga_doubles){(at)[0], (at)[1]})
#endif

typedef double ga_doubles __attribute__((vector_size(8 * GA_WIDTH)));

/* Adds each row's product with the tile to its sum. Taking four rows at once keeps several streams
   from memory going. The order within a row is fixed, so its sum does not depend on the others. */
#define GA_DEFINE_DOTS(name, real, rows)                                                        \
    static inline void name(const real* const* row, const double* tile, int64_t count,          \
                            double* sums) {                                                     \
        ga_doubles even[rows] = {{0}}, odd[rows] = {{0}};                                       \
        int64_t i = 0;                                                                          \
        for (; i + 2 * GA_WIDTH <= count; i += 2 * GA_WIDTH) {                                  \
            ga_doubles first = GA_LOAD(tile + i), second = GA_LOAD(tile + i + GA_WIDTH);        \
            for (int k = 0; k < rows; k++) {                                                    \
                even[k] += GA_LOAD(row[k] + i) * first;                                         \
                odd[k] += GA_LOAD(row[k] + i + GA_WIDTH) * second;                              \
            }                                                                                   \
        }                                                                                       \
        for (; i < count; i++) {                                                                \
            for (int k = 0; k < rows; k++) {                                                    \
                even[k] += (ga_doubles){row[k][i]} * (ga_doubles){tile[i]};                     \
            }                                                                                   \
        }                                                                                       \
        for (int k = 0; k < rows; k++) {                                                        \
            ga_doubles both = even[k] + odd[k];                                                 \
            double total = 0;                                                                   \
            for (int lane = 0; lane < GA_WIDTH; lane++) total += both[lane];                    \
            sums[k] += total;                                                                   \
        }                                                                                       \
    }

GA_DEFINE_DOTS(ga_dot_float, float, 1)
GA_DEFINE_DOTS(ga_dot_double, double, 1)
GA_DEFINE_DOTS(ga_four_dots_float, float, 4)
GA_DEFINE_DOTS(ga_four_dots_double, double, 4)

#endif

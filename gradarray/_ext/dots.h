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

#define GA_GROUP 5

/* The product of each row with each tile. Taking a group of rows at once keeps several streams from
   memory going. The order within a product is fixed, so it does not depend on the others. */
#define GA_DEFINE_DOTS(name, real, rows, tiles)                                                 \
    static inline void name(const real** row, const double** tile, int64_t count, double* sums) { \
        ga_doubles lanes[tiles][rows] = {{{0}}};                                                \
        int64_t i = 0;                                                                          \
        for (; i + GA_WIDTH <= count; i += GA_WIDTH)                                            \
            for (int t = 0; t < tiles; t++)                                                     \
                for (int k = 0; k < rows; k++)                                                  \
                    lanes[t][k] += GA_LOAD(row[k] + i) * GA_LOAD(tile[t] + i);                  \
        for (; i < count; i++)                                                                  \
            for (int t = 0; t < tiles; t++)                                                     \
                for (int k = 0; k < rows; k++)                                                  \
                    lanes[t][k] += (ga_doubles){row[k][i]} * (ga_doubles){tile[t][i]};          \
        for (int t = 0; t < tiles; t++)                                                         \
            for (int k = 0; k < rows; k++) {                                                    \
                ga_doubles parts = lanes[t][k];                                                 \
                double total = 0;                                                               \
                for (int lane = 0; lane < GA_WIDTH; lane++) total += parts[lane];               \
                sums[t * rows + k] = total;                                                     \
            }                                                                                   \
    }

GA_DEFINE_DOTS(ga_dots_float, float, GA_GROUP, 1)
GA_DEFINE_DOTS(ga_dots_double, double, GA_GROUP, 1)
GA_DEFINE_DOTS(ga_paired_dots_float, float, GA_GROUP, 2)
GA_DEFINE_DOTS(ga_paired_dots_double, double, GA_GROUP, 2)

#endif

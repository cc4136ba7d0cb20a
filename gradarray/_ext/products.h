/* The matrix product of loops.h: out[m, n] += a[m, k] * b[k, n], with axes in the order n, m, k.
 *
 * The executor has its own, since a BLAS would start its own threads inside ours and round
 * differently with their number. A panel of `b` is packed so that it stays in the L1 cache, and a
 * few rows of the result are held in registers while it is read (Goto and van de Geijn 2008).
 * The result must be contiguous along n.
 */

#define PANEL_VECTORS (VECTOR_BYTES == 64 ? 4 : 2)
#define PANEL_DEPTH (24576 / (PANEL_VECTORS * VECTOR_BYTES))
#define UNROLLED _Pragma("GCC unroll 8")

#define MATMUL(T)                                                                                 \
    typedef T vector_##T __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));          \
                                                                                                  \
    static inline __attribute__((always_inline)) void block_##T(                                  \
        const int rows, const int vectors, char *out, const char *a, const vector_##T *panel,     \
        int64_t width, int64_t depth, const Axis *axes) {                                         \
        const int64_t row_step = axes[1].strides[1], depth_step = axes[2].strides[1];             \
        const int lanes = VECTOR_BYTES / sizeof(T);                                               \
        vector_##T sums[6][PANEL_VECTORS];                                                        \
        UNROLLED for (int r = 0; r < rows; r++)                                                   \
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (vector_##T){0};              \
        for (; depth; depth--, a += depth_step, panel += vectors)                                 \
            UNROLLED for (int r = 0; r < rows; r++) {                                             \
                const T factor = *(const T *)(a + r * row_step);                                  \
                UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += factor * panel[v];       \
            }                                                                                     \
        UNROLLED for (int r = 0; r < rows; r++) {                                                 \
            T *row = (T *)(out + r * axes[1].strides[0]), edge[PANEL_VECTORS * lanes];            \
            if (width == vectors * lanes) {                                                       \
                UNROLLED for (int v = 0; v < vectors; v++) ((vector_##T *)row)[v] += sums[r][v];  \
                continue;                                                                         \
            }                                                                                     \
            UNROLLED for (int v = 0; v < vectors; v++) ((vector_##T *)edge)[v] = sums[r][v];      \
            add_edge_##T(row, edge, width);                                                       \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    static inline __attribute__((always_inline)) void panel_##T(                                  \
        const int vectors, char *out, const char *a, const char *b, int64_t width, int64_t depth, \
        const Axis *axes) {                                                                       \
        vector_##T panel[PANEL_DEPTH * PANEL_VECTORS] __attribute__((aligned(64)));               \
        const int64_t full = vectors * VECTOR_BYTES / sizeof(T), rows = axes[1].size;             \
        const int64_t column_step = axes[0].strides[2], depth_step = axes[2].strides[2];          \
        if (width == full && column_step == sizeof(T)) {                                          \
            for (int64_t k = 0; k < depth; k++)                                                   \
                UNROLLED for (int v = 0; v < vectors; v++)                                        \
                    panel[k * vectors + v] = ((const vector_##T *)(b + k * depth_step))[v];       \
        } else {                                                                                  \
            pack_##T((T *)panel, full, b, width, depth, column_step, depth_step);                 \
        }                                                                                         \
        for (int64_t m = 0; m < rows;) {                                                          \
            char *to = out + m * axes[1].strides[0];                                              \
            const char *from = a + m * axes[1].strides[1];                                        \
            if (m + 6 <= rows) block_##T(6, vectors, to, from, panel, width, depth, axes), m += 6; \
            else if (m + 2 <= rows)                                                               \
                block_##T(2, vectors, to, from, panel, width, depth, axes), m += 2;               \
            else block_##T(1, vectors, to, from, panel, width, depth, axes), m += 1;              \
        }                                                                                         \
    }                                                                                             \
                                                                                                  \
    static int loop_matmul_##T(char *const *data, const Axis *axes) {                             \
        const int64_t lanes = VECTOR_BYTES / sizeof(T), full = PANEL_VECTORS * lanes;             \
        const int64_t pieces = (axes[2].size + PANEL_DEPTH - 1) / PANEL_DEPTH;                    \
        const int64_t piece = (axes[2].size + pieces - 1) / pieces;                               \
        for (int64_t k = 0; k < axes[2].size; k += piece)                                         \
            for (int64_t n = 0, width; n < axes[0].size; n += width) {                            \
                const int64_t left = axes[0].size - n;                                            \
                const int64_t depth = axes[2].size - k < piece ? axes[2].size - k : piece;        \
                char *out = data[0] + n * sizeof(T);                                              \
                const char *a = data[1] + k * axes[2].strides[1];                                 \
                const char *b = data[2] + k * axes[2].strides[2] + n * axes[0].strides[2];        \
                width = left < full ? left : full;                                                \
                if (width > 2 * lanes) panel_##T(PANEL_VECTORS, out, a, b, width, depth, axes);   \
                else if (width > lanes) panel_##T(2, out, a, b, width, depth, axes);              \
                else panel_##T(1, out, a, b, width, depth, axes);                                 \
            }                                                                                     \
        return 0;                                                                                 \
    }

/* The uneven cases, kept out of the unrolled code. */
#define EDGES(T)                                                                                  \
    static __attribute__((noinline)) void add_edge_##T(T *row, const T *edge, int64_t width) {    \
        INDEPENDENT for (int64_t i = 0; i < width; i++) row[i] += edge[i];                        \
    }                                                                                             \
    static __attribute__((noinline)) void pack_##T(T *panel, int64_t full, const char *b,         \
                                                   int64_t width, int64_t depth,                  \
                                                   int64_t column_step, int64_t depth_step) {     \
        if (width < full) memset(panel, 0, depth * full * sizeof(T));                             \
        if (column_step == sizeof(T))                                                             \
            for (int64_t k = 0; k < depth; k++)                                                   \
                memcpy(panel + k * full, b + k * depth_step, width * sizeof(T));                  \
        else copy_transposed_##T((char *)panel, full * sizeof(T), b, column_step, depth_step,     \
                                 width, depth);                                                   \
    }

/* to[j][i] = from[i][j], for `count` values of i and `rows` of j. Squares of 4 by 4 elements are
 * turned in registers where `from` is contiguous along j. */
#define TRANSPOSED(T)                                                                             \
    typedef T quad_##T __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T))));           \
    static void copy_transposed_##T(char *to, int64_t to_step, const char *from, int64_t i_step,  \
                                    int64_t j_step, int64_t count, int64_t rows) {                \
        int64_t j = 0;                                                                            \
        for (; j_step == sizeof(T) && count >= 4 && rows >= 4 && j < rows; j += 4) {              \
            j = j + 4 > rows ? rows - 4 : j;                                                      \
            for (int64_t i = 0; i < count; i += 4) {                                              \
                i = i + 4 > count ? count - 4 : i;                                                \
                quad_##T q[4];                                                                    \
                UNROLLED for (int r = 0; r < 4; r++)                                              \
                    q[r] = *(const quad_##T *)(from + (i + r) * i_step + j * sizeof(T));          \
                const quad_##T s0 = (quad_##T){q[0][0], q[1][0], q[0][2], q[1][2]};               \
                const quad_##T s1 = (quad_##T){q[0][1], q[1][1], q[0][3], q[1][3]};               \
                const quad_##T s2 = (quad_##T){q[2][0], q[3][0], q[2][2], q[3][2]};               \
                const quad_##T s3 = (quad_##T){q[2][1], q[3][1], q[2][3], q[3][3]};               \
                q[0] = (quad_##T){s0[0], s0[1], s2[0], s2[1]};                                    \
                q[1] = (quad_##T){s1[0], s1[1], s3[0], s3[1]};                                    \
                q[2] = (quad_##T){s0[2], s0[3], s2[2], s2[3]};                                    \
                q[3] = (quad_##T){s1[2], s1[3], s3[2], s3[3]};                                    \
                UNROLLED for (int r = 0; r < 4; r++)                                              \
                    *(quad_##T *)(to + (j + r) * to_step + i * sizeof(T)) = q[r];                 \
            }                                                                                     \
        }                                                                                         \
        for (; j < rows; j++)                                                                     \
            for (int64_t i = 0; i < count; i++)                                                   \
                memcpy(to + j * to_step + i * sizeof(T), from + i * i_step + j * j_step,          \
                       sizeof(T));                                                                \
    }                                                                                             \
    /* A copy whose result is contiguous along the inner axis, and its source along the outer. */ \
    static int loop_transpose_##T(char *const *data, const Axis *axes) {                          \
        copy_transposed_##T(data[0], axes[1].strides[0], data[1], axes[0].strides[1],             \
                            axes[1].strides[1], axes[0].size, axes[1].size);                      \
        return 0;                                                                                 \
    }

TRANSPOSED(float32) EDGES(float32) MATMUL(float32)
TRANSPOSED(float64) EDGES(float64) MATMUL(float64)

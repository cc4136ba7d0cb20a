/* Row-wise Adagrad in the usual case: sparse contiguous rows, and no options.
 *
 * The fewer instructions there are for each row, the more rows the processor has in flight from
 * memory. So the loop is compiled for each format, and for the commonest widths.
 */
#ifndef GRADARRAY_PLAIN_ROWS_H
#define GRADARRAY_PLAIN_ROWS_H

#include <math.h>

#include "row_loops.h"

enum { STAGES = 4 };

typedef struct {
    char *table;
    float *accumulator;
    int64_t stride, width;
    int64_t ahead; /* as in `Entries`, for the table */
    int format, gradient_format;
    /* Group g is row rows[g], the sum of the entries from starts[g] to starts[g + 1]. */
    const int64_t *rows, *starts;
    Entries entries;
    double lr, eps, decay, scale;
} PlainRows;

/* Each turn moves one row, finds another's rate, measures a third and sums a fourth, so that no
 * stage waits for the one before. `buffers` has room for STAGES rows. */
ROW_INLINE void update_as(int format, int gradient_format, int64_t width, const PlainRows *given,
                          int64_t first, int64_t end, float *buffers) {
    const PlainRows job = *given;
    const int64_t *rows = job.rows, bytes = width * (format == ROW_FLOAT32 ? 4 : 2);
    const int64_t prefetched = bytes < 1024 ? bytes : 1024;
    const double weight = job.scale * job.scale / width;
    double gains[STAGES] = {0};
    float rates[STAGES] = {0};
    for (int64_t group = first; group < first + job.ahead && group < end; group++) {
        prefetch_bytes(job.table + rows[group] * job.stride, prefetched);
        __builtin_prefetch(job.accumulator + rows[group]);
    }
    for (int64_t turn = first; turn < end + STAGES; turn++) {
        if (job.ahead && turn + job.ahead < end) {
            prefetch_bytes(job.table + rows[turn + job.ahead] * job.stride, prefetched);
            __builtin_prefetch(job.accumulator + rows[turn + job.ahead]);
        }
        uint64_t moved = (uint64_t)turn % STAGES, rated = (uint64_t)(turn - 2) % STAGES;
        uint64_t measured = (uint64_t)(turn - 1) % STAGES;
        if (gains[moved] != 0)
            descend_as(format, job.table + rows[turn - STAGES] * job.stride,
                       buffers + moved * width, width, job.decay, rates[moved], job.scale);
        if (gains[rated] != 0) {
            double total = job.accumulator[rows[turn - 2]] + gains[rated];
            job.accumulator[rows[turn - 2]] = total;
            rates[rated] = job.lr / (sqrt(total) + job.eps);
        }
        gains[measured] = 0;
        if (first < turn && turn <= end)
            gains[measured] = squares_packed(buffers + measured * width, width) * weight;
        if (turn < end)
            sum_packed_entries(gradient_format, &job.entries, job.starts[turn],
                               job.starts[turn + 1], 0, width, buffers + moved * width);
    }
}

ROW_INLINE void update_any_width(int format, const PlainRows *job, int64_t first, int64_t end,
                                 float *buffers) {
    /* A lookup's gradient is float32, whatever the table's format. */
    switch (job->gradient_format == ROW_FLOAT32 ? job->width : 0) {
        case 32: update_as(format, ROW_FLOAT32, 32, job, first, end, buffers); break;
        case 64: update_as(format, ROW_FLOAT32, 64, job, first, end, buffers); break;
        case 128: update_as(format, ROW_FLOAT32, 128, job, first, end, buffers); break;
        default: update_as(format, job->gradient_format, job->width, job, first, end, buffers);
    }
}

static void update_plain_groups(const PlainRows *job, int64_t first, int64_t end, float *buffers) {
    FOR_FORMAT(job->format, update_any_width, job, first, end, buffers);
}

#endif

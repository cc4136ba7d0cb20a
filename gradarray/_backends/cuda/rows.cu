// Row-wise Adagrad. The arithmetic is that of _ext/kernels/row_adagrad.pyx.
//
// A sparse gradient arrives sorted by row. The first entry of each row gets the sum of its
// repeats and the others get zeros, so nothing needs the number of distinct rows, which the host
// would have to wait for. There are no atomics: a step gives the same bits every time.

#include "common.cuh"

// Rows `stride` bytes apart, each contiguous. A null `base` means that there is no such array.
struct Rows {
    char *base;
    i64 stride, kind;

    DEVICE char *operator[](i64 row) const { return base + row * stride; }
    DEVICE double number(i64 row) const { return read_number((*this)[row], kind); }
};

// The first position in sorted rows that is not below `row`.
DEVICE i64 first_not_below(const i64 *rows, i64 low, i64 high, i64 row) {
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (rows[middle] < row) low = middle + 1;
        else high = middle;
    }
    return low;
}

struct SumJob {
    Rows values;
    const i64 *rows, *order;
    char *sums;
    i64 count, width;
};

// Sorted entries are summed within spans of this many, and then across the spans, so that no
// thread has to add up all the repeats of a frequent row.
constexpr int SPAN = 32;

template <typename real, typename Stored>
DEVICE void sum_within_span(const SumJob &job, i64 entry) {
    i64 row = job.rows[entry], end = entry;
    if (entry % SPAN == 0 || job.rows[entry - 1] != row) {
        do end++;
        while (end % SPAN && end < job.count && job.rows[end] == row);
    }
    for (i64 column = threadIdx.x % WARP; column < job.width; column += WARP) {
        real total = 0;
#pragma unroll 8
        for (i64 i = entry; i < end; i++) total += (real)((Stored *)job.values[job.order[i]])[column];
        ((real *)job.sums)[entry * job.width + column] = total;
    }
}

// One warp for each entry.
KERNEL sum_repeats(const SumJob job) {
    i64 entry = ((i64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (entry >= job.count) return;
    if (job.values.kind == FLOAT32) sum_within_span<float, float>(job, entry);
    else if (job.values.kind == FLOAT64) sum_within_span<double, double>(job, entry);
    else if (job.values.kind == FLOAT16) sum_within_span<float, Float16>(job, entry);
    else sum_within_span<float, BFloat16>(job, entry);
}

// If a row's repeats begin in the span before `start` and go on past it, moves their later sums
// into the first.
template <typename real>
DEVICE void sum_across_spans(const SumJob &job, i64 start, i64 column) {
    i64 row = job.rows[start], before = start - SPAN;
    if (job.rows[start - 1] != row || (before > 0 && job.rows[before - 1] == row)) return;
    i64 first = first_not_below(job.rows, before, start, row);
    i64 end = first_not_below(job.rows, start, job.count, row + 1);
    real *sums = (real *)job.sums + column, total = sums[first * job.width];
#pragma unroll 8
    for (i64 i = start; i < end; i += SPAN) total += sums[i * job.width];
    for (i64 i = start; i < end; i += SPAN) sums[i * job.width] = 0;
    sums[first * job.width] = total;
}

// One thread for each column of each span but the first.
KERNEL sum_spans(const SumJob job) {
    i64 element = (i64)blockIdx.x * THREADS + threadIdx.x;
    i64 start = (element / job.width + 1) * SPAN, column = element % job.width;
    if (start >= job.count) return;
    if (job.values.kind == FLOAT64) sum_across_spans<double>(job, start, column);
    else sum_across_spans<float>(job, start, column);
}

struct Gradient {
    Rows values;
    const i64 *rows;  // null for a dense gradient
    i64 count;

    // The row whose sum is at this entry, or -1 for a repeat.
    DEVICE i64 row_of(i64 entry) const {
        if (!rows) return entry;
        return entry > 0 && rows[entry - 1] == rows[entry] ? -1 : rows[entry];
    }

    // Where a row's sum is, or -1.
    DEVICE i64 entry_of(i64 row) const {
        if (!rows) return row < count ? row : -1;
        i64 entry = first_not_below(rows, 0, count, row);
        return entry < count && rows[entry] == row ? entry : -1;
    }
};

struct RowJob {
    Rows table, accumulator, step, bias, mask, row_sq;
    Gradient gradient, bias_gradient;
    Scaling scaling;
    i64 width, table_stream, bias_stream;
    i64 first_row, row_stride;  // noise is keyed by the row of the whole table, if this is a shard
    double lr, eps, decay;
};

DEVICE void write_number(Rows rows, i64 row, double value) {
    store(rows[row], rows.kind, 0, Pack<double, 1>{{value}});
}

// Adds to the row's accumulator, moves its bias, and returns its rate.
DEVICE double set_rate(const RowJob &job, i64 row, double squares, bool masked, double step) {
    i64 entry = job.bias_gradient.entry_of(row);
    double bias_grad = 0, gain = job.row_sq.base ? job.row_sq.number(row) : squares;
    if (entry >= 0) bias_grad = job.bias_gradient.values.number(entry) * factor_of(job.scaling);
    if (gain == 0 && squares == 0 && bias_grad == 0) return 0;
    if (job.bias.base) gain = (gain + bias_grad * bias_grad) / (masked ? 1 : job.width + 1);
    else gain /= job.width;
    double total = job.accumulator.number(row) + gain, rate = job.lr / (sqrt(total) + job.eps);
    write_number(job.accumulator, row, total);
    if (bias_grad != 0) {
        Rounding rounding = Rounding::of(job.bias.kind, job.bias_stream, step);
        double bias = job.bias.number(row) - rate * bias_grad;
        write_number(job.bias, row, rounding(bias, job.first_row + row * job.row_stride));
    }
    return rate;
}

// One warp for each entry of the table's gradient, then one for each of the bias's.
template <typename real>
DEVICE void row_adagrad(const RowJob &job) {
    i64 entry = ((i64)blockIdx.x * THREADS + threadIdx.x) / WARP, lane = threadIdx.x % WARP;
    if (is_skipped(job.scaling) || entry >= job.gradient.count + job.bias_gradient.count) return;
    bool in_table = entry < job.gradient.count;
    i64 row = in_table ? job.gradient.row_of(entry)
                       : job.bias_gradient.row_of(entry - job.gradient.count);
    if (row < 0 || (!in_table && job.gradient.entry_of(row) >= 0)) return;

    bool masked = job.mask.base && job.mask.number(row) == 0;
    Rows values = job.gradient.values;
    Scale<real> scale = Scale<real>::of(factor_of(job.scaling), values.kind);
    double squares = 0, step = job.step.number(0) + 1, rate = 0;
    if (in_table && !masked) {
        for (i64 i = lane; i < job.width; i += WARP) {
            double grad = scale.template read<1>(values[entry], values.kind, i).at[0];
            squares += grad * grad;
        }
        squares = across_warp(squares, Sum());
    }
    if (lane == 0) rate = set_rate(job, row, squares, masked, step);
    if (squares == 0) return;

    real shared_rate = __shfl_sync(WHOLE_WARP, rate, 0), kept = job.decay;
    Rounding rounding = Rounding::of(job.table.kind, job.table_stream, step);
    i64 first_index = (job.first_row + row * job.row_stride) * job.width;
    for (i64 i = lane; i < job.width; i += WARP) {
        Pack<real, 1> value = load<real, 1>(job.table[row], job.table.kind, i);
        real grad = scale.template read<1>(values[entry], values.kind, i).at[0];
        value.at[0] = rounding(value.at[0] * kept - shared_rate * grad, first_index + i);
        store(job.table[row], job.table.kind, i, value);
    }
}

KERNEL row_adagrad_float32(const RowJob job) { row_adagrad<float>(job); }
KERNEL row_adagrad_float64(const RowJob job) { row_adagrad<double>(job); }

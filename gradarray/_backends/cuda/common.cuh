// Reading, writing, scaling and rounding, for all the kernels.
//
// NVRTC compiles these files at run time, so they include no system header. Each kernel takes one
// struct by value, which needs no upload; arguments.py has its NumPy twin. Dtypes are told apart at
// run time, by a test that goes the same way for a whole block.

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 2)

typedef long long i64;
typedef unsigned int u32;
typedef unsigned short u16;

constexpr int THREADS = 256;
constexpr i64 BLOCK_ELEMENTS = 8192;
constexpr int PACKED = 4;  // elements in one wide load

enum ElementType { FLOAT32, FLOAT64, FLOAT16, BFLOAT16, INT8, INT16, INT32, INT64 };

// A build for the host brings its own.
#ifdef __CUDACC__
DEVICE u32 float_bits(float value) { return __float_as_uint(value); }
DEVICE float bits_float(u32 bits) { return __uint_as_float(bits); }
DEVICE float from_float16(u16 half) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
}
DEVICE u16 to_float16(float value) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
}
#endif

struct Float16 {
    u16 bits;
    Float16() = default;
    DEVICE Float16(float value) : bits(to_float16(value)) {}
    DEVICE operator float() const { return from_float16(bits); }
};

struct BFloat16 {
    u16 bits;
    BFloat16() = default;
    DEVICE BFloat16(float value) {
        u32 wide = float_bits(value);
        bits = value != value ? 0x7FC0 : (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16;
    }
    DEVICE operator float() const { return bits_float((u32)bits << 16); }
};

template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

DEVICE bool allows_packs(const void *address) { return (unsigned long long)address % 16 == 0; }

template <typename To, typename From, int N>
DEVICE Pack<To, N> converted(Pack<From, N> values) {
    Pack<To, N> result;
#pragma unroll
    for (int i = 0; i < N; i++) result.at[i] = (To)values.at[i];
    return result;
}

template <typename T, int N>
DEVICE Pack<T, N> &pack_at(char *base, i64 index) {
    return *(Pack<T, N> *)((T *)base + index);
}

template <typename real, int N>
DEVICE Pack<real, N> load(char *base, i64 kind, i64 index) {
    if (kind == FLOAT32) return converted<real>(pack_at<float, N>(base, index));
    if (kind == FLOAT64) return converted<real>(pack_at<double, N>(base, index));
    if (kind == FLOAT16) return converted<real>(pack_at<Float16, N>(base, index));
    return converted<real>(pack_at<BFloat16, N>(base, index));
}

template <typename real, int N>
DEVICE void store(char *base, i64 kind, i64 index, Pack<real, N> values) {
    if (kind == FLOAT32) pack_at<float, N>(base, index) = converted<float>(values);
    else if (kind == FLOAT64) pack_at<double, N>(base, index) = converted<double>(values);
    else if (kind == FLOAT16) pack_at<Float16, N>(base, index) = converted<Float16>(values);
    else pack_at<BFloat16, N>(base, index) = converted<BFloat16>(values);
}

// One number of any kind. Integers are read as signed.
DEVICE double read_number(char *at, i64 kind) {
    if (kind == INT64) return (double)*(i64 *)at;
    if (kind == INT32) return *(int *)at;
    if (kind == INT16) return *(short *)at;
    if (kind == INT8) return *(signed char *)at;
    return load<double, 1>(at, kind, 0).at[0];
}

// What the norm pass decided. Either pointer may be null.
struct Scaling {
    double factor;
    char *device_factor;  // multiplies `factor`
    i64 kind;             // of that
    const bool *finite;
};

DEVICE bool is_skipped(Scaling scaling) { return scaling.finite && !*scaling.finite; }

DEVICE double factor_of(Scaling scaling) {
    if (!scaling.device_factor) return scaling.factor;
    return scaling.factor * read_number(scaling.device_factor, scaling.kind);
}

// Reads a gradient times a factor, in double precision only where float would lose one of them.
template <typename real>
struct Scale {
    double wide;
    real narrow;
    bool lossy;

    static DEVICE Scale of(double factor, i64 kind) {
        bool fits = fabs(factor) >= 1.1754943508222875e-38 && fabs(factor) <= 3.4028234663852886e38;
        return {factor, (real)factor, sizeof(real) == 4 && (kind == FLOAT64 || !fits)};
    }

    template <int N>
    DEVICE Pack<real, N> read(char *base, i64 kind, i64 index) const {
        if (lossy) return converted<real>(times(load<double, N>(base, kind, index), wide));
        return times(load<real, N>(base, kind, index), narrow);
    }

    template <typename T, int N>
    static DEVICE Pack<T, N> times(Pack<T, N> values, T factor) {
#pragma unroll
        for (int i = 0; i < N; i++) values.at[i] *= factor;
        return values;
    }
};

DEVICE u32 scramble(u32 bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}

// Stochastic rounding, with the noise of _backends/rounding.py.
struct Rounding {
    bool stochastic;
    u32 key, dropped;

    // A negative stream means rounding to nearest.
    static DEVICE Rounding of(i64 kind, i64 stream, double step) {
        return {stream >= 0 && (kind == FLOAT16 || kind == BFLOAT16),
                scramble((u32)stream + (u32)(i64)step * 0x9E3779B9u),
                kind == BFLOAT16 ? 0xFFFFu : 0x1FFFu};
    }

    template <typename real>
    DEVICE real operator()(real exact, i64 index) const {
        if (!stochastic || exact != exact) return exact;
        float value = (float)exact, units = value * 16777216.0f;
        u32 noise = scramble((u32)index ^ key) & dropped;
        if (dropped == 0x1FFFu && fabsf(units) < 1024.0f) {
            // Below 2^-14, float16 values are evenly spaced, 2^-24 apart.
            float whole = floorf(units);
            return (whole + (units - whole > (float)noise / 8192.0f)) / 16777216.0f;
        }
        return bits_float((float_bits(value) + noise) & ~dropped);
    }
};

// The last of a job's tensors that begins at or before this block.
template <typename Job>
DEVICE int tensor_of_block(const Job &job) {
    int low = 0, high = (int)job.count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (job.tensors[middle].first_block <= blockIdx.x) low = middle;
        else high = middle;
    }
    return low;
}

// This block's elements of a tensor: whole packs up to `packed`, then single ones.
struct Share {
    i64 start, packed, stop;

    static DEVICE Share of(i64 size, i64 first_block, bool aligned) {
        i64 start = (blockIdx.x - first_block) * BLOCK_ELEMENTS;
        i64 stop = size - start < BLOCK_ELEMENTS ? size : start + BLOCK_ELEMENTS;
        return {start, aligned ? stop - stop % PACKED : start, stop};
    }
};

enum : u32 { WARP = 32, WHOLE_WARP = 0xFFFFFFFFu };

// Every lane gets the result. The order is fixed, so the bits are too.
template <typename Combine>
DEVICE double across_warp(double value, Combine combine) {
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

// Every thread gets the result.
template <typename Combine>
DEVICE double across_block(double value, Combine combine) {
    __shared__ double of_warp[THREADS / WARP];
    value = across_warp(value, combine);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < THREADS / WARP; warp++) value = combine(value, of_warp[warp]);
    return value;
}

struct Larger {
    // Unlike fmax, this keeps NaN.
    DEVICE double operator()(double first, double second) const {
        return second > first || second != second ? second : first;
    }
};

struct Sum {
    DEVICE double operator()(double first, double second) const { return first + second; }
};

/* The few compiler facilities that Cython cannot spell. GCC and Clang only. */
#ifndef GRADARRAY_PLATFORM_H
#define GRADARRAY_PLATFORM_H

#include <stdint.h>

/* Numbers at any address. */
typedef float any_float __attribute__((aligned(1)));
typedef double any_double __attribute__((aligned(1)));
typedef int16_t any_int16 __attribute__((aligned(1)));
typedef int32_t any_int32 __attribute__((aligned(1)));
typedef int64_t any_int64 __attribute__((aligned(1)));
typedef uint16_t any_uint16 __attribute__((aligned(1)));
typedef uint32_t any_uint32 __attribute__((aligned(1)));

/* Without the empty asm, GCC deletes a loop that does nothing but prefetch. */
static inline void ga_prefetch(const void *address) {
    __builtin_prefetch(address, 0, 2);
    __asm__ __volatile__("");
}

/* MinGW's own sin and cos are wrong for large arguments, and its acosh and erfc lose digits. The
   import table leads past them to the functions of Windows, which NumPy uses too. */
#ifdef __MINGW32__
#define GA_LIBM(name) ({ extern __typeof__(name) *__imp_##name; __imp_##name; })
#else
#define GA_LIBM(name) name
#endif

#define ga_claim(counter) __atomic_fetch_add((counter), 1, __ATOMIC_RELAXED)
#define ga_peek(value) __atomic_load_n((value), __ATOMIC_ACQUIRE)
#define ga_add(value, change) __atomic_add_fetch((value), (change), __ATOMIC_ACQ_REL)

#if defined(__x86_64__)
#include <cpuid.h>
#define ga_pause() __builtin_ia32_pause()
#else
#define ga_pause() __asm__ __volatile__("" ::: "memory")
#endif

static inline int ga_has_avx2(void) {
#if defined(__x86_64__) && defined(GRADARRAY_BUILT_AVX2)
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_FMA) &&
           (c & bit_F16C);
#else
    return 0;
#endif
}

static inline int ga_has_avx512(void) {
#if defined(__x86_64__) && defined(GRADARRAY_BUILT_AVX2)
    return ga_has_avx2() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl");
#else
    return 0;
#endif
}

#endif

/* Everything that depends on the compiler or the CPU family is settled here. */
#ifndef RHMM_PLATFORM_H
#define RHMM_PLATFORM_H

#include <stdint.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define RHMM_X86 1
#include <xmmintrin.h>
#elif defined(__aarch64__) || defined(_M_ARM64)
#define RHMM_ARM64 1
#endif

/* Kernels rely on inlining to turn a size or a flag into a constant and arrays into registers.
 * Those that are only a fallback give that up, and are built for size. */
#if defined(RHMM_FALLBACK)
#define INLINE static inline
#elif defined(_MSC_VER)
#define INLINE static __forceinline
#else
#define INLINE static inline __attribute__((always_inline))
#endif

/* For a rare case that would otherwise slow its caller's common one. */
#ifdef _MSC_VER
#define NOINLINE static __declspec(noinline)
#else
#define NOINLINE static __attribute__((noinline))
#endif

/* Ask for a cache line that will be needed soon. */
#if !defined(_MSC_VER)
#define PREFETCH(address) __builtin_prefetch(address)
#elif defined(RHMM_X86)
#define PREFETCH(address) _mm_prefetch((const char *)(address), _MM_HINT_T0)
#else
#define PREFETCH(address) ((void)(address))
#endif

/* The same some doubles away, which may be outside the array. */
#define PREFETCH_AT(cells, offset) \
    PREFETCH((const void *)((uintptr_t)(cells) + sizeof(double) * (uintptr_t)(offset)))

/* The position of the lowest set bit; there must be one. */
#ifdef _MSC_VER
#include <intrin.h>
INLINE int lowest_bit(uint64_t bits) {
    unsigned long position;
    _BitScanForward64(&position, bits);
    return (int)position;
}
#else
INLINE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }
#endif

/* Denormals cost some CPUs a hundred cycles each, and posteriors breed them. flush_denormals turns
 * denormal results into zeros, and returns the mode to hand back to restore_float_mode. */
#if defined(RHMM_X86)
static inline void restore_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline uint64_t flush_denormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    return mode;
}
#else /* 64-bit Arm handles denormals at full speed. */
static inline void restore_float_mode(uint64_t mode) { (void)mode; }
static inline uint64_t flush_denormals(void) { return 0; }
#endif

#endif

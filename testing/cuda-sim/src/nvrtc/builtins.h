// What CUDA C++ offers with no header, in terms of runtime.h. One thread runs at a time.

// The pass that looks for kernels needs to see these two.
#ifndef __SIM_SCAN
#define __global__ __SIM_EXPORT __attribute__((noipa))
#define __launch_bounds__(...)
#endif
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? (void)0 : __builtin_unreachable())
// Legal with and without `static`, and it gathers all shared memory in one place, to be poisoned.
#define __shared__ thread_local

static const uint3& threadIdx = __sim_state.thread;
static const uint3& blockIdx = __sim_state.block;
static const dim3& blockDim = __sim_state.block_size;
static const dim3& gridDim = __sim_state.grid_size;
constexpr int warpSize = 32;

#define __SIM_VECTORS(name, T)                                                        \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };     \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__SIM_VECTORS(char, signed char) __SIM_VECTORS(uchar, unsigned char)
__SIM_VECTORS(short, short) __SIM_VECTORS(ushort, unsigned short)
__SIM_VECTORS(int, int) __SIM_VECTORS(uint, unsigned)
__SIM_VECTORS(longlong, long long) __SIM_VECTORS(ulonglong, unsigned long long)
__SIM_VECTORS(float, float) __SIM_VECTORS(double, double)

[[noreturn]] inline void __trap() { __sim::fault(719, "__trap()"); }
inline void __threadfence() {}
inline void __threadfence_block() {}
template <class T> inline T __ldg(const T* at) { return *at; }

// The sanitizer leaves these two to a library that is not there.
#define memcpy __sim_memcpy
#define memset __sim_memset
inline void* memcpy(void* to, const void* from, size_t bytes) {
    for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = ((const char*)from)[i];
    return to;
}
inline void* memset(void* to, int value, size_t bytes) {
    for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = value;
    return to;
}

// Barriers and warp operations.

inline int __syncthreads_count(int vote, unsigned line = __builtin_LINE()) {
    return __sim::ask(__sim::Barrier, line, 0, vote != 0, 0);
}
inline void __syncthreads(unsigned line = __builtin_LINE()) { __syncthreads_count(0, line); }
inline int __syncthreads_or(int vote, unsigned line = __builtin_LINE()) { return __syncthreads_count(vote, line) != 0; }
inline int __syncthreads_and(int vote, unsigned line = __builtin_LINE()) { return !__syncthreads_or(!vote, line); }

inline void __syncwarp(unsigned mask = ~0u) { __sim::ask(__sim::Vote, __LINE__, mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return __sim::ask(__sim::Vote, __LINE__, mask, vote != 0, 0); }
inline int __any_sync(unsigned mask, int vote) { return __sim::ask(__sim::Vote, __LINE__, mask, vote != 0, 0) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __sim::ask(__sim::Vote, __LINE__, mask, vote == 0, 0) == 0; }

namespace __sim {

inline unsigned lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <class T> inline T shuffle(unsigned site, unsigned mask, T value, unsigned source, int width) {
    if (width < 1 || width > 32 || (width & (width - 1))) fault(719, "a shuffle's width is not a power of 2 up to 32");
    union { unsigned long long bits; T value; } slot{0};
    slot.value = value;
    slot.bits = ask(Shuffle, site, mask, slot.bits, source);
    return slot.value;
}

}  // namespace __sim

// `+value` widens the narrow integers, as CUDA's overloads do.
template <class T> inline auto __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return __sim::shuffle(__LINE__, mask, +value, (__sim::lane() & -width) | (source & (width - 1)), width);
}
template <class T> inline auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
    unsigned lane = __sim::lane(), source = lane ^ (flip & 31);
    return __sim::shuffle(__LINE__, mask, +value, source <= (lane | (width - 1)) ? source : lane, width);
}
template <class T> inline auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    unsigned lane = __sim::lane(), source = lane + (delta & 31);
    return __sim::shuffle(__LINE__, mask, +value, source <= (lane | (width - 1)) ? source : lane, width);
}
template <class T> inline auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    unsigned lane = __sim::lane();
    return __sim::shuffle(__LINE__, mask, +value, (lane & (width - 1)) >= (delta & 31) ? lane - (delta & 31) : lane, width);
}

// Atomics, for the types that CUDA has them for.

#define __SIM_ATOMIC(name, T, result) \
    inline T name(T* at, T value) { T old = *at; *at = (result); return old; }
#define __SIM_ORDERED_ATOMICS(T)                          \
    __SIM_ATOMIC(atomicMin, T, value < old ? value : old) \
    __SIM_ATOMIC(atomicMax, T, value > old ? value : old)
#define __SIM_INTEGER_ATOMICS(T)                                                   \
    __SIM_ORDERED_ATOMICS(T) __SIM_ATOMIC(atomicAdd, T, 0ull + old + value)        \
    __SIM_ATOMIC(atomicExch, T, value) __SIM_ATOMIC(atomicOr, T, old | value)      \
    __SIM_ATOMIC(atomicAnd, T, old & value) __SIM_ATOMIC(atomicXor, T, old ^ value) \
    inline T atomicCAS(T* at, T expected, T value) { T old = *at; *at = old == expected ? value : old; return old; }
__SIM_INTEGER_ATOMICS(int) __SIM_INTEGER_ATOMICS(unsigned) __SIM_INTEGER_ATOMICS(unsigned long long)
__SIM_ORDERED_ATOMICS(long long)
__SIM_ATOMIC(atomicAdd, float, old + value) __SIM_ATOMIC(atomicAdd, double, old + value)
__SIM_ATOMIC(atomicExch, float, value)

// Integers and bits.

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }

#define __SIM_BITS(name, To, From) inline To name(From x) { return __builtin_bit_cast(To, x); }
__SIM_BITS(__float_as_uint, unsigned, float) __SIM_BITS(__uint_as_float, float, unsigned)
__SIM_BITS(__float_as_int, int, float) __SIM_BITS(__int_as_float, float, int)
__SIM_BITS(__double_as_longlong, long long, double) __SIM_BITS(__longlong_as_double, double, long long)

// A kernel's source leaves out its functions in PTX where this is defined, and gets these models of them.
#define __SIMULATOR__

inline float from_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short to_f16(float x) { return x != x ? 0x7fff : __builtin_bit_cast(unsigned short, (_Float16)x); }

// Maths, from the host's C library.

#define __SIM_UNARY(name)                                          \
    extern "C" float name##f(float) noexcept;                      \
    extern "C" double name(double) noexcept;                       \
    inline float name(float x) { return name##f(x); }
#define __SIM_BINARY(name)                                         \
    extern "C" float name##f(float, float) noexcept;               \
    extern "C" double name(double, double) noexcept;               \
    inline float name(float x, float y) { return name##f(x, y); }
__SIM_UNARY(sqrt) __SIM_UNARY(cbrt) __SIM_UNARY(exp) __SIM_UNARY(exp2) __SIM_UNARY(expm1)
__SIM_UNARY(log) __SIM_UNARY(log2) __SIM_UNARY(log10) __SIM_UNARY(log1p) __SIM_UNARY(erf) __SIM_UNARY(erfc)
__SIM_UNARY(sin) __SIM_UNARY(cos) __SIM_UNARY(tan) __SIM_UNARY(asin) __SIM_UNARY(acos) __SIM_UNARY(atan)
__SIM_UNARY(sinh) __SIM_UNARY(cosh) __SIM_UNARY(tanh) __SIM_UNARY(fabs) __SIM_UNARY(floor) __SIM_UNARY(ceil)
__SIM_UNARY(rint) __SIM_UNARY(nearbyint) __SIM_UNARY(round) __SIM_UNARY(trunc)
__SIM_BINARY(pow) __SIM_BINARY(fmin) __SIM_BINARY(fmax) __SIM_BINARY(fmod) __SIM_BINARY(copysign)
__SIM_BINARY(atan2) __SIM_BINARY(hypot) __SIM_BINARY(nextafter)

extern "C" float fmaf(float, float, float) noexcept;
extern "C" double fma(double, double, double) noexcept;
extern "C" float ldexpf(float, int) noexcept;
extern "C" double ldexp(double, int) noexcept;
extern "C" double frexp(double, int*) noexcept;
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __double2float_rn(double x) { return x; }

#define __SIM_FLOAT(T, letter, fused)                                   \
    inline T rsqrt(T x) { return 1 / sqrt(x); }                         \
    inline T abs(T x) { return fabs(x); }                               \
    inline T min(T a, T b) { return fmin(a, b); }                       \
    inline T max(T a, T b) { return fmax(a, b); }                       \
    inline bool isnan(T x) { return __builtin_isnan(x); }               \
    inline bool isinf(T x) { return __builtin_isinf(x); }               \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }         \
    inline bool signbit(T x) { return __builtin_signbit(x); }           \
    inline T __##letter##add_rn(T a, T b) { return a + b; }             \
    inline T __##letter##sub_rn(T a, T b) { return a - b; }             \
    inline T __##letter##mul_rn(T a, T b) { return a * b; }             \
    inline T __##letter##div_rn(T a, T b) { return a / b; }             \
    inline T __##letter##rcp_rn(T x) { return 1 / x; }                  \
    inline T __##letter##sqrt_rn(T x) { return sqrt(x); }               \
    inline T fused(T a, T b, T c) { return fma(a, b, c); }
__SIM_FLOAT(float, f, __fmaf_rn) __SIM_FLOAT(double, d, __fma_rn)

#define __SIM_ORDER(Result, A, B)                                                   \
    inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }           \
    inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define __SIM_INTEGER(T)                                                            \
    inline T abs(T x) { return x < 0 ? 0 - (unsigned T)x : x; }                     \
    __SIM_ORDER(T, T, T) __SIM_ORDER(unsigned T, unsigned T, unsigned T)            \
    __SIM_ORDER(unsigned T, T, unsigned T) __SIM_ORDER(unsigned T, unsigned T, T)
__SIM_INTEGER(int) __SIM_INTEGER(long) __SIM_INTEGER(long long)

// What kernels write with `extern __shared__`.
inline char* dynamic_shared() { return (char*)__sim_state.dynamic_shared.start; }

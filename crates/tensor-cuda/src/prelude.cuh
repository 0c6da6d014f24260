// What every kernel shares. NVRTC has no system headers, so this includes none.
//
// The element type is a run-time value: every thread takes the same branch, and a file is compiled
// once for all types. `Elements` and `Axes` mirror the Rust types of those names.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef long long i64;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

constexpr int THREADS = 256;
constexpr int WARP = 32;
constexpr int MAX_RANK = 8;
constexpr u32 ALL_LANES = 0xffffffffu;

enum Type { F32, F64, F16, BF16, I32, I64, U8, U32, BOOL, I8 };

// Loops that share `count` items among the grid's threads, warps or blocks.
#define FOR_THREADS(i, count) \
    for (i64 i = (i64)blockIdx.x * THREADS + threadIdx.x; i < (count); i += (i64)gridDim.x * THREADS)
#define FOR_WARPS(i, count) \
    for (i64 i = ((i64)blockIdx.x * THREADS + threadIdx.x) / WARP; i < (count); \
         i += (i64)gridDim.x * (THREADS / WARP))
#define FOR_BLOCKS(i, count) for (i64 i = blockIdx.x; i < (count); i += gridDim.x)

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }
DEVICE float not_a_number() { return __uint_as_float(0x7fc00000u); }

// Conversions of half types, which round to the nearest. A pair has its first element in the low bits.
// The simulator has its own model of each function that is written in PTX.

DEVICE float from_bf16(u16 half) { return __uint_as_float((u32)half << 16); }

#ifndef __SIMULATOR__
DEVICE float from_f16(u16 half) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
    return x;
}
DEVICE u16 to_f16(float x) {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
}
#endif

#if !defined(__SIMULATOR__) && __CUDA_ARCH__ >= 800
DEVICE u32 to_f16_pair(float first, float second) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
DEVICE u32 to_bf16_pair(float first, float second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
DEVICE u16 to_bf16(float x) { return (u16)to_bf16_pair(x, 0); }
#else
DEVICE u16 to_bf16(float x) {
    u32 bits = __float_as_uint(x);
    return (u16)(x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
DEVICE u32 to_f16_pair(float first, float second) { return to_f16(first) | (u32)to_f16(second) << 16; }
DEVICE u32 to_bf16_pair(float first, float second) { return to_bf16(first) | (u32)to_bf16(second) << 16; }
#endif

// Truncates to f32 and sets the last bit if anything was lost. Rounding that to a half type gives
// what rounding the exact value would.
DEVICE float odd_if_inexact(float nearest, bool too_small, bool too_big) {
    u32 bits = __float_as_uint(nearest);
    return __uint_as_float(too_small || too_big ? (bits - too_big) | 1u : bits);
}
DEVICE float round_to_odd(float x) { return x; }
DEVICE float round_to_odd(double x) {
    double nearest = fabs((double)(float)x);
    return odd_if_inexact((float)x, nearest < fabs(x), nearest > fabs(x));
}
DEVICE float round_to_odd(i64 x) {
    u64 nearest = (u64)fabsf((float)x), exact = x < 0 ? 0 - (u64)x : (u64)x;
    return odd_if_inexact((float)x, nearest < exact, nearest > exact);
}

// As Rust's `as`: a float goes towards zero and saturates, with NaN as 0, and an integer wraps.
template <class Real> DEVICE i64 to_integer(Real x, i64 least, i64 most) {
    return x != x ? 0 : x <= (Real)least ? least : x >= (Real)most ? most : (i64)x;
}
DEVICE i64 to_integer(i64 x, i64, i64) { return x; }

struct Elements {
    char *ptr;
    int type;

    DEVICE bool is_float() const { return type <= BF16; }
    DEVICE int size() const {
        return type == F64 || type == I64 ? 8 : type == F16 || type == BF16 ? 2 : type == U8 || type == BOOL || type == I8 ? 1 : 4;
    }
    template <class T> DEVICE T &at(i64 offset) const { return ((T *)ptr)[offset]; }

    // For a float type. `Real` is float, or double for f64.
    template <class Real> DEVICE Real real(i64 offset) const {
        if (sizeof(Real) == 8 && type == F64) return (Real)at<double>(offset);
        if (type == F32) return at<float>(offset);
        return type == F16 ? from_f16(at<u16>(offset)) : from_bf16(at<u16>(offset));
    }

    // For an integer type or bool.
    DEVICE i64 integer(i64 offset) const {
        if (type == I64) return at<i64>(offset);
        if (type == I32) return at<int>(offset);
        if (type == I8) return at<i8>(offset);
        return type == U32 ? at<u32>(offset) : at<u8>(offset);
    }

    // Converts a float, a double or an i64 to any type, as `Element::cast` does.
    template <class Value> DEVICE void store(i64 offset, Value x) const {
        switch (type) {
        case F32: at<float>(offset) = (float)x; break;
        case F64: at<double>(offset) = (double)x; break;
        case F16: at<u16>(offset) = to_f16(round_to_odd(x)); break;
        case BF16: at<u16>(offset) = to_bf16(round_to_odd(x)); break;
        case I8: at<u8>(offset) = (u8)to_integer(x, -0x80, 0x7f); break;
        case I32: at<u32>(offset) = (u32)to_integer(x, -0x80000000ll, 0x7fffffffll); break;
        case I64: at<i64>(offset) = to_integer(x, -0x7fffffffffffffffll - 1, 0x7fffffffffffffffll); break;
        case U8: at<u8>(offset) = (u8)to_integer(x, 0, 0xff); break;
        case U32: at<u32>(offset) = (u32)to_integer(x, 0, 0xffffffffll); break;
        default: at<u8>(offset) = x != 0;
        }
    }

    // An element of any type, unchanged, in the low bits.
    DEVICE u64 bits(i64 offset) const {
        int bytes = size();
        return bytes == 4 ? at<u32>(offset) : bytes == 2 ? at<u16>(offset) : bytes == 8 ? at<u64>(offset) : at<u8>(offset);
    }
    DEVICE void store_bits(i64 offset, u64 x) const {
        switch (size()) {
        case 1: at<u8>(offset) = (u8)x; break;
        case 2: at<u16>(offset) = (u16)x; break;
        case 4: at<u32>(offset) = (u32)x; break;
        default: at<u64>(offset) = x;
        }
    }
};

// Divides by multiplying, as `Divisor` in `params.rs` explains. A dividend has a clear top bit.
struct Divisor {
    u64 wide;
    u32 narrow, shift;

    DEVICE u32 into(u32 x) const { return __umulhi(2 * x, narrow) >> shift; }
    DEVICE u64 into(u64 x) const { return __umul64hi(2 * x, wide) >> shift; }
};

// Where one element lies in each of N operands.
template <int N> struct Offsets {
    i64 of[N];
    DEVICE i64 operator[](int operand) const { return of[operand]; }
};

// A shape with the strides of N operands, the fastest axis first. There is at least one axis.
template <int N> struct Axes {
    i64 count;
    // `narrow` is set if every index and every offset fits 31 bits.
    int rank, narrow;
    i64 sizes[MAX_RANK];
    Divisor divisors[MAX_RANK];
    i64 strides[MAX_RANK][N];

    // Unsigned arithmetic wraps, which gives the right sum for negative strides too.
    template <class Unsigned, class Signed> DEVICE Offsets<N> offsets_in(Unsigned index) const {
        Unsigned sums[N] = {};
        int axis = 0;
#pragma unroll 1
        for (; axis + 1 < rank; axis++) {
            Unsigned rest = divisors[axis].into(index), along = index - rest * (Unsigned)sizes[axis];
#pragma unroll
            for (int i = 0; i < N; i++) sums[i] += along * (Unsigned)strides[axis][i];
            index = rest;
        }
        Offsets<N> at;
#pragma unroll
        for (int i = 0; i < N; i++) at.of[i] = (Signed)(sums[i] + index * (Unsigned)strides[axis][i]);
        return at;
    }

    // `index` is below `count`. One axis takes no division.
    DEVICE Offsets<N> offsets(i64 index) const {
        return narrow ? offsets_in<u32, int>((u32)index) : offsets_in<u64, i64>(index);
    }
};

// Reductions, in a fixed order. Every thread of the warp or block calls them, and gets the result.

struct Sum {
    template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};
// NaN wins.
struct Max {
    template <class T> DEVICE T operator()(T a, T b) const { return a != a || a > b ? a : b; }
};

template <class T, class Combine> DEVICE T warp_reduce(T x, Combine combine) {
#pragma unroll
    for (int step = WARP / 2; step > 0; step /= 2) x = combine(x, __shfl_xor_sync(ALL_LANES, x, step));
    return x;
}

template <class T, class Combine> DEVICE T block_reduce(T x, Combine combine) {
    __shared__ T parts[THREADS / WARP];
    x = warp_reduce(x, combine);
    if (threadIdx.x % WARP == 0) parts[threadIdx.x / WARP] = x;
    __syncthreads();
    x = parts[0];
    for (int warp = 1; warp < THREADS / WARP; warp++) x = combine(x, parts[warp]);
    // The next call writes `parts` again.
    __syncthreads();
    return x;
}

// Activations, for float and double. NaN stays NaN, and -inf gives 0, as on the CPU.

template <class Real> DEVICE Real finite_below(Real x) { return x < (Real)-3.4e38 ? (Real)-3.4e38 : x; }
template <class Real> DEVICE Real relu(Real x) { return x < 0 ? 0 : x; }
template <class Real> DEVICE Real relu6(Real x) { return x > 6 ? 6 : relu(x); }
template <class Real> DEVICE Real hard_sigmoid(Real x) { return (x > 3 ? 6 : relu(x + 3)) * (Real)(1.0 / 6); }
template <class Real> DEVICE Real hard_swish(Real x) { return finite_below(x) * hard_sigmoid(x); }
// x / (1 + e^t). Where one adds nothing to the power, its root keeps that from overflowing.
template <class Real> DEVICE Real gated(Real x, Real t) {
    if (!(t > 64)) return x / (1 + exp(t));
    Real root = exp(t * (Real)-0.5);
    return finite_below(x) * root * root;
}
template <class Real> DEVICE Real silu(Real x) { return gated(x, -x); }
DEVICE double gelu(double x) { return finite_below(x) * 0.5 * erfc(x * -0.70710678118654752440); }
// The normal tail is two to a polynomial, with the CPU's coefficients. Past 6.5 it counts as zero.
DEVICE float gelu(float x) {
    constexpr float LOG_TAIL[] = {1.5554545e-7f, -3.9779907e-6f, 3.9852213e-5f, -1.7000764e-4f, -1.9196713e-4f,
                                  0.007139771f,  -0.05254578f,   -0.45919424f,  -1.1511065f,    -1};
    float t = fabs(x) < 6.5f ? fabs(x) : 0, power = LOG_TAIL[0];
#pragma unroll
    for (int i = 1; i < 10; i++) power = fma(power, t, LOG_TAIL[i]);
    return fma(-t, exp2(power), relu(x));
}
template <class Real> DEVICE Real gelu_tanh(Real x) {
    Real slope = (Real)-1.59576912160573071176 * (1 + (Real)0.044715 * x * x);
    return gated(x, x * slope);
}

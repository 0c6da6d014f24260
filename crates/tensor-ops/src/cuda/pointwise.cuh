// The functions that the expressions of `formula.rs` call.
#pragma once
#include "pack.cuh"

// A copy of these for each lane would be slow to compile, and crowd the instruction cache.
template <class Real> __device__ __noinline__ Real sine(Real x) { return sin(x); }
template <class Real> __device__ __noinline__ Real cosine(Real x) { return cos(x); }
template <class Real> __device__ __noinline__ Real power(Real x, Real y) { return pow(x, y); }
template <class Real> __device__ __noinline__ Real tangent(Real x) { return tan(x); }
template <class Real> __device__ __noinline__ Real angle(Real y, Real x) { return atan2(y, x); }

// The remainder or the quotient of a division that rounds down, by the steps of the CPU's `Scalars`.
template <class Real> __device__ __noinline__ Real floored(Real x, Real y, bool wants_remainder) {
    Real rest = fmod(x, y);
    bool wraps = rest != 0 && (rest < 0) != (y < 0);
    if (wants_remainder) return rest == 0 ? copysign(rest, y) : wraps ? rest + y : rest;
    if (y == 0) return x / y;
    Real near = (x - rest) / y - wraps, below = floor(near);
    return copysign(near - below > (Real)0.5 ? below + 1 : below, x / y);
}

DEVICE float reciprocal_root(float x) { return rsqrtf(x); }
DEVICE double reciprocal_root(double x) { return 1 / sqrt(x); }


// The exponential never overflows, so the lower tail keeps its digits.
template <class Real> DEVICE Real sigmoid(Real x) {
    Real small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

// Integers are computed in int, u32 or i64. Their arithmetic wraps in the unsigned type of that size.
DEVICE u32 wrapping(int x) { return x; }
DEVICE u32 wrapping(u32 x) { return x; }
DEVICE u64 wrapping(i64 x) { return x; }

// A zero divisor is a lane past the end of a row, or a fault that a program reports when its run ends.
template <class Integer> DEVICE Integer quotient(Integer x, Integer y) {
    return y == 0 ? 0 : y < 0 && y + 1 == 0 ? (Integer)(0 - wrapping(x)) : x / y;
}

// As for floats. The product of the quotient and the divisor wraps for the least integer over -1.
template <class Integer> __device__ __noinline__ Integer floored_integer(Integer x, Integer y, bool wants_remainder) {
    Integer whole = quotient(x, y), rest = (Integer)(wrapping(x) - wrapping(whole) * y);
    bool wraps = rest != 0 && (rest < 0) != (y < 0);
    return wants_remainder ? rest + (wraps ? y : 0) : whole - wraps;
}

// A count that is negative or not below the width shifts every bit out.
template <class Integer> DEVICE Integer shift_left(Integer x, Integer y) {
    return wrapping(y) < 8 * sizeof(x) ? wrapping(x) << y : 0;
}
template <class Integer> DEVICE Integer shift_right(Integer x, Integer y) {
    return wrapping(y) < 8 * sizeof(x) ? x >> y : x < 0 ? ~(Integer)0 : 0;
}

template <int TYPE> DEVICE Pack<TYPE> choose(const Pack<BOOL> &condition, const Pack<TYPE> &x, const Pack<TYPE> &y) {
    Pack<TYPE> chosen = {};
    EACH_LANE(i) chosen.set(i, condition[i] ? x.bits(i) : y.bits(i));
    return chosen;
}

// x * y + z for two half floats at once, rounded once. The simulator and older cards go through f32, which
// gives the same bits for the sums and products that this is used for.
template <int TYPE> DEVICE Pack<TYPE> half_fma(const Pack<TYPE> &x, const Pack<TYPE> &y, const Pack<TYPE> &z) {
#if !defined(__SIMULATOR__) && __CUDA_ARCH__ >= 800
    Pack<TYPE> result;
#pragma unroll
    for (int i = 0; i < LANES / 2; i++) {
        if (TYPE == F16) asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result.words[i]) : "r"(x.words[i]), "r"(y.words[i]), "r"(z.words[i]));
        else asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result.words[i]) : "r"(x.words[i]), "r"(y.words[i]), "r"(z.words[i]));
    }
    return result;
#else
    return each<TYPE>([](float x, float y, float z) { return fma(x, y, z); }, x, y, z);
#endif
}

// The sum or the difference of half floats.
template <int TYPE> DEVICE Pack<TYPE> half_add(const Pack<TYPE> &x, const Pack<TYPE> &y, bool subtracts) {
    return half_fma(y, Pack<TYPE>::repeat((TYPE == F16 ? 0x3c00 : 0x3f80) | subtracts << 15), x);
}
// Adding a negative zero keeps the sign of a zero product.
template <int TYPE> DEVICE Pack<TYPE> half_mul(const Pack<TYPE> &x, const Pack<TYPE> &y) {
    return half_fma(x, y, Pack<TYPE>::repeat(0x8000));
}

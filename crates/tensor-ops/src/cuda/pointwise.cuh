// The functions of a formula, on every lane of a pack.
#pragma once
#include "pack.cuh"

// Mirrors `FUNCTIONS` in `steps.rs`.
enum Function {
    NEG, ABS, SIGN, RELU, FLOOR, CEIL, ROUND, SQRT, RSQRT, EXP, LOG, SIN, COS, TANH, ERF, SIGMOID, GELU, GELU_TANH,
    SILU, NOT, LOG1P, EXPM1, TAN, SOFTPLUS, HARD_SIGMOID, HARD_SWISH, IS_NAN, IS_INF, IS_FINITE, BITWISE_NOT,
    ADD, SUB, MUL, DIV, POW, MINIMUM, MAXIMUM, EQ, NE, LT, LE, GT, GE, AND, OR, FLOOR_DIV, REMAINDER, ATAN2,
    LEAKY_RELU, ELU, BITWISE_AND, BITWISE_OR, BITWISE_XOR, SHIFT_LEFT, SHIFT_RIGHT, IF_ELSE, CAST
};

// A copy of these for each lane would be slow to compile, and crowd the instruction cache.
template <class Real> __device__ __noinline__ Real sine(Real x) { return sin(x); }
template <class Real> __device__ __noinline__ Real cosine(Real x) { return cos(x); }
template <class Real> __device__ __noinline__ Real power(Real x, Real y) { return pow(x, y); }
template <class Real> __device__ __noinline__ Real tangent(Real x) { return tan(x); }
template <class Real> __device__ __noinline__ Real angle(Real y, Real x) { return atan2(y, x); }
template <class Real> __device__ __noinline__ Real log_of_1_plus(Real x) { return log1p(x); }
template <class Real> __device__ __noinline__ Real exp_less_1(Real x) { return expm1(x); }
template <class Real> __device__ __noinline__ Real softplus(Real x) { return x > 20 ? x : log1p(exp(x)); }

// The remainder or the quotient of a division that rounds down, by the steps of the CPU's `Scalars`.
template <class Real> __device__ __noinline__ Real floored(Real x, Real y, bool wants_remainder) {
    Real rest = fmod(x, y);
    bool wraps = rest != 0 && (rest < 0) != (y < 0);
    if (wants_remainder) return rest == 0 ? copysign(rest, y) : wraps ? rest + y : rest;
    if (y == 0) return x / y;
    Real near = (x - rest) / y - wraps, below = floor(near);
    return copysign(near - below > (Real)0.5 ? below + 1 : below, x / y);
}

template <class Real> DEVICE Real hard_sigmoid(Real x) { return (x > 3 ? 6 : relu(x + 3)) * (Real)(1.0 / 6); }

// The exponential never overflows, so the lower tail keeps its digits.
template <class Real> DEVICE Real sigmoid(Real x) {
    Real small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

// A lane past the end of a row holds a zero, which is the only way to get one here.
DEVICE i64 quotient(i64 x, i64 y) { return y == 0 ? 0 : y == -1 ? (i64)(0 - (u64)x) : x / y; }

// As for floats. The product of the quotient and the divisor wraps for the least i64 over -1.
__device__ __noinline__ i64 floored(i64 x, i64 y, bool wants_remainder) {
    i64 whole = quotient(x, y), rest = (i64)((u64)x - (u64)whole * y);
    bool wraps = rest != 0 && (rest < 0) != (y < 0);
    return wants_remainder ? rest + (wraps ? y : 0) : whole - wraps;
}

#define CASE(function, result) \
    case function: \
        UNROLLED(i, LANES) { \
            [[maybe_unused]] auto x = a[i], y = b[i]; \
            a[i] = (result); \
        } \
        break;

// What floats and integers do alike. A truth is 1 or 0, and a cast is left to the encoding.
#define ORDERED_CASES \
    CASE(SIGN, x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x) \
    CASE(RELU, relu(x)) \
    CASE(MINIMUM, x != x || x < y ? x : y) \
    CASE(MAXIMUM, x != x || x > y ? x : y) \
    CASE(FLOOR_DIV, floored(x, y, false)) CASE(REMAINDER, floored(x, y, true)) \
    CASE(EQ, x == y) CASE(NE, x != y) CASE(LT, x < y) CASE(LE, x <= y) CASE(GT, x > y) CASE(GE, x >= y)

// Leaves the results in `a`.
template <class Real, int LANES> DEVICE void compute(int function, Real (&a)[LANES], const Real (&b)[LANES]) {
    switch (function) {
        ORDERED_CASES
        CASE(NEG, -x) CASE(ABS, fabs(x))
        CASE(FLOOR, floor(x)) CASE(CEIL, ceil(x)) CASE(ROUND, rint(x))
        CASE(SQRT, sqrt(x)) CASE(RSQRT, 1 / sqrt(x))
        CASE(EXP, exp(x)) CASE(LOG, log(x)) CASE(POW, power(x, y))
        CASE(SIN, sine(x)) CASE(COS, cosine(x)) CASE(TANH, tanh(x)) CASE(ERF, erf(x))
        CASE(SIGMOID, sigmoid(x)) CASE(GELU, gelu(x)) CASE(GELU_TANH, gelu_tanh(x)) CASE(SILU, silu(x))
        CASE(ADD, x + y) CASE(SUB, x - y) CASE(MUL, x * y) CASE(DIV, x / y)
        CASE(LOG1P, log_of_1_plus(x)) CASE(EXPM1, exp_less_1(x)) CASE(TAN, tangent(x)) CASE(ATAN2, angle(x, y))
        CASE(SOFTPLUS, softplus(x)) CASE(ELU, x > 0 ? x : y * exp_less_1(x))
        CASE(LEAKY_RELU, x > 0 ? x : (y == 0 ? finite_below(x) : x) * y)
        CASE(HARD_SIGMOID, hard_sigmoid(x)) CASE(HARD_SWISH, finite_below(x) * hard_sigmoid(x))
        CASE(IS_NAN, x != x) CASE(IS_INF, fabs(x) == infinity()) CASE(IS_FINITE, fabs(x) < infinity())
    }
}

// For integers and bools. Unsigned arithmetic wraps, and the encoding keeps the low bits.
template <int LANES> DEVICE void compute(int function, i64 (&a)[LANES], const i64 (&b)[LANES]) {
    switch (function) {
        ORDERED_CASES
        CASE(NEG, 0 - (u64)x) CASE(ABS, x < 0 ? 0 - (u64)x : x)
        CASE(ADD, (u64)x + y) CASE(SUB, (u64)x - y) CASE(MUL, (u64)x * y) CASE(DIV, quotient(x, y))
        CASE(NOT, x ^ 1) CASE(AND, x & y) CASE(OR, x | y)
        CASE(BITWISE_NOT, ~x) CASE(BITWISE_AND, x & y) CASE(BITWISE_OR, x | y) CASE(BITWISE_XOR, x ^ y)
        CASE(SHIFT_LEFT, (u64)y < 64 ? (u64)x << y : 0) CASE(SHIFT_RIGHT, x >> ((u64)y < 64 ? y : 63))
    }
}

template <class Value, int WORD>
DEVICE Pack<WORD> apply_as(int function, int from, int to, const Pack<WORD> &x, const Pack<WORD> &y) {
    Value a[Pack<WORD>::LANES], b[Pack<WORD>::LANES] = {};
    x.decode(from, a);
    if (function >= ADD) y.decode(from, b);
    compute(function, a, b);
    return Pack<WORD>::encode(to, a);
}

// Any function but IF_ELSE, of operands of the type `from`. Those with one operand ignore `y`.
template <int WORD> DEVICE Pack<WORD> apply(int function, int from, int to, const Pack<WORD> &x, const Pack<WORD> &y) {
    if constexpr (WORD == 8) if (from == F64) return apply_as<double>(function, from, to, x, y);
    return from <= BF16 ? apply_as<float>(function, from, to, x, y) : apply_as<i64>(function, from, to, x, y);
}

template <int WORD> DEVICE Pack<WORD> choose(const Pack<WORD> &condition, const Pack<WORD> &x, const Pack<WORD> &y) {
    Pack<WORD> chosen = {};
    UNROLLED(i, Pack<WORD>::LANES) chosen.set(i, condition.get(i) ? x.get(i) : y.get(i));
    return chosen;
}

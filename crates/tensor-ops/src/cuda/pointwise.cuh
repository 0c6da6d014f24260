// The functions of a formula, on every lane of a pack.
#pragma once
#include "pack.cuh"

// Mirrors `FUNCTIONS` in `steps.rs`.
enum Function {
    NEG, ABS, SIGN, RELU, FLOOR, CEIL, ROUND, SQRT, RSQRT, EXP, LOG, SIN, COS, TANH, ERF, SIGMOID, GELU, GELU_TANH,
    SILU, NOT, ADD, SUB, MUL, DIV, POW, MINIMUM, MAXIMUM, EQ, NE, LT, LE, GT, GE, AND, OR, IF_ELSE, CAST
};

// A copy of these for each lane would be slow to compile, and crowd the instruction cache.
template <class Real> __device__ __noinline__ Real sine(Real x) { return sin(x); }
template <class Real> __device__ __noinline__ Real cosine(Real x) { return cos(x); }
template <class Real> __device__ __noinline__ Real power(Real x, Real y) { return pow(x, y); }

// The exponential never overflows, so the lower tail keeps its digits.
template <class Real> DEVICE Real sigmoid(Real x) {
    Real small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

// A lane past the end of a row holds a zero, which is the only way to get one here.
DEVICE i64 quotient(i64 x, i64 y) { return y == 0 ? 0 : y == -1 ? (i64)(0 - (u64)x) : x / y; }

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
    }
}

// For integers and bools. Unsigned arithmetic wraps, and the encoding keeps the low bits.
template <int LANES> DEVICE void compute(int function, i64 (&a)[LANES], const i64 (&b)[LANES]) {
    switch (function) {
        ORDERED_CASES
        CASE(NEG, 0 - (u64)x) CASE(ABS, x < 0 ? 0 - (u64)x : x)
        CASE(ADD, (u64)x + y) CASE(SUB, (u64)x - y) CASE(MUL, (u64)x * y) CASE(DIV, quotient(x, y))
        CASE(NOT, x ^ 1) CASE(AND, x & y) CASE(OR, x | y)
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

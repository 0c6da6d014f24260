// Sums and means.
#pragma once
#include "largest.cuh"
#include "reduction.cuh"
#include "sum.cuh"

// A few terms at a time are added in f32, and those sums in f64, where they neither overflow nor lose digits.
struct NarrowSum {
    typedef double Part;
    double total;

    NarrowSum() = default;
    DEVICE NarrowSum(const Output &) : total(0) {}
    static DEVICE Value pad(const Output &) { return 0; }
    static DEVICE Part none(const Output &) { return 0; }
    static DEVICE Part merge(Part a, Part b) { return a + b; }
    static DEVICE void finish(const Output &result, i64 at, Part part) {
        result.store(ELEMENT, at, (float)(part * result.reciprocal));
    }

    template <int N> DEVICE void add(const Output &, const Value (&x)[N], i64, i64) {
        float few = pairwise<N>([&](int i) { return (float)x[i]; }, Sum());
        if (ELEMENT == F16 || isfinite(few)) total += few;
        else total += pairwise<N>([&](int i) { return (double)x[i]; }, Sum());
    }
    DEVICE Part part() const { return total; }
};

// Terms of f64 that are large enough to overflow a sum are shrunk, and have a sum of their own.
struct WideSum {
    // 2^-64, which leaves room to add as many floats as a tensor can have.
    static constexpr double SHRINK = 0x1p-64;
    struct Part {
        double ordinary, large;
    };
    RunningSum<double> ordinary, large;

    WideSum() = default;
    DEVICE WideSum(const Output &) {}
    static DEVICE Value pad(const Output &) { return 0; }
    static DEVICE Part none(const Output &) { return {}; }
    static DEVICE Part merge(Part a, Part b) { return {a.ordinary + b.ordinary, a.large + b.large}; }
    static DEVICE void finish(const Output &result, i64 at, Part part) {
        double total = (part.large == 0 ? part.ordinary : part.large + part.ordinary * SHRINK) / result.divisor;
        if (part.large != 0) total *= 1 / SHRINK;
        // Rounding must not carry a mean of finite terms past the largest float.
        bool bounded = result.divisor > 1 && isfinite(part.large) && isinf(total);
        result.store(F64, at, bounded ? copysign(largest<double>(), total) : total);
    }

    template <int N> DEVICE void add(const Output &, const Value (&x)[N], i64, i64) {
        auto is_large = [&](int i) { return fabs((double)x[i]) > largest<double>() * SHRINK; };
        ordinary.add(pairwise<N>([&](int i) { return is_large(i) ? 0 : (double)x[i]; }, Sum()));
        if (pairwise<N>(is_large, [](bool a, bool b) { return a || b; }))
            large.add(pairwise<N>([&](int i) { return is_large(i) ? x[i] * SHRINK : 0; }, Sum()));
    }
    DEVICE Part part() const { return {ordinary.total, large.total}; }
};

typedef Either<IS_FLOAT, Either<ELEMENT == F64, WideSum, NarrowSum>, Wrapping<Sum, 0>> Reducer;
constexpr int EIGHT_LANE_THREADS = 768;

#include "reduce.cuh"

// Products.
#pragma once
#include "reduction.cuh"

// Floats are multiplied in f64, with the exponent kept apart, so that no partial product is out of range.
struct FloatProduct {
    // `value` times two to the `power`. The value's size is from 1 to 2, unless it is zero or not finite.
    struct Part {
        double value;
        i64 power;
    };
    Part product;

    FloatProduct() = default;
    DEVICE FloatProduct(const Output &result) : product(none(result)) {}
    static DEVICE Value pad(const Output &) { return 1; }
    static DEVICE Part none(const Output &) { return {1, 0}; }
    // The product of the values is not subnormal.
    static DEVICE Part merge(Part a, Part b) {
        i64 bits = __double_as_longlong(a.value * b.value);
        int field = (int)(bits >> 52) & 0x7ff, power = field == 0 || field == 0x7ff ? 0 : field - 1023;
        return {__longlong_as_double(bits - (i64)((u64)power << 52)), a.power + b.power + power};
    }
    static DEVICE void finish(const Output &result, i64 at, Part part) {
        // Any larger power takes every float out of range too.
        const i64 FARTHEST = 4096;
        result.store(ELEMENT, at, ldexp(part.value, (int)max(-FARTHEST, min(part.power, FARTHEST))));
    }

    template <int N> DEVICE void add(const Output &, const Value (&x)[N], i64, i64) {
        // The product of four f32s is a normal f64.
        constexpr int AT_ONCE = N < 4 ? N : 4;
        UNROLLED(group, N / AT_ONCE) {
            int powers = 0;
            auto factor = [&](int i) {
                int power = 0;
                double value = ELEMENT == F64 ? frexp((double)x[i], &power) : (double)x[i];
                return powers += power, value;
            };
            double few = pairwise<AT_ONCE>(factor, [](double a, double b) { return a * b; }, group * AT_ONCE);
            product = merge(product, {few, powers});
        }
    }
    DEVICE Part part() const { return product; }
};

struct Times {
    DEVICE u64 operator()(u64 a, u64 b) const { return a * b; }
};

typedef Either<IS_FLOAT, FloatProduct, Wrapping<Times, 1>> Reducer;
constexpr int EIGHT_LANE_THREADS = 512;

#include "reduce.cuh"

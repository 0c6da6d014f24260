// Products.
#include "reduce.cuh"

// `value` times two to the `power`.
template <class Real> struct Scaled {
    Real value;
    i64 power;
};
template <class Real> DEVICE Scaled<Real> exchange(Scaled<Real> x, int step) {
    return {exchange(x.value, step), exchange(x.power, step)};
}

// Moves the operands' exponents into the power, so that the product of what is left is near one.
template <class Real> __device__ __noinline__ Scaled<Real> split_product(Real a, Real b) {
    int a_power = 0, b_power = 0;
    Real value = (Real)(frexp((double)a, &a_power) * frexp((double)b, &b_power));
    return {value, isfinite(value) ? a_power + b_power : 0};
}

struct Times {
    template <class Real> DEVICE Scaled<Real> operator()(Scaled<Real> a, Scaled<Real> b) const {
        Scaled<Real> product = {a.value * b.value, 0};
        Real size = fabs(product.value);
        bool is_normal = size >= 4 / largest<Real>() && size <= largest<Real>();
        if (!is_normal && a.value != 0) product = split_product(a.value, b.value);
        return {product.value, product.power + a.power + b.power};
    }
    DEVICE u64 operator()(u64 a, u64 b) const { return a * b; }
};

template <class Value> struct Product {
    // Any larger power takes every float out of range too.
    static constexpr i64 FARTHEST = 4096;
    Scaled<Value> product = {1, 0};

    DEVICE void add(const Pass &, i64, Value x) { product = Times()(product, Scaled<Value>{x, 0}); }
    DEVICE void finish(const Pass &pass, const Row &row, i64 at) {
        each_earlier_note(pass, row, [&](i64 power) { product.power += power; });
        Scaled<Value> whole = row.reduce(product, Times());
        if (!row.leads) return;
        if (pass.notes) pass.notes[at] = whole.power;
        if (pass.notes || whole.power == 0) return pass.out.store(at, whole.value);
        int power = (int)(whole.power < -FARTHEST ? -FARTHEST : whole.power > FARTHEST ? FARTHEST : whole.power);
        pass.out.store(at, ldexp((double)whole.value, power));
    }
};
template <> struct Product<i64> {
    u64 product = 1;

    DEVICE void add(const Pass &, i64, i64 x) { product *= x; }
    DEVICE void finish(const Pass &pass, const Row &row, i64 at) const {
        i64 whole = row.reduce(product, Times());
        if (row.leads) pass.out.store(at, whole);
    }
};

KERNEL multiply_rows(const __grid_constant__ Pass pass) { reduce<Product>(pass); }

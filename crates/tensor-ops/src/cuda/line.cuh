// Floats whose type is known when the kernel is compiled.
#pragma once
#include "prelude.cuh"

template <int TYPE> struct ComputedIn { typedef float Real; };
template <> struct ComputedIn<F64> { typedef double Real; };

// The largest finite value of a type that is computed in.
template <class Real> DEVICE Real largest() {
    return sizeof(Real) == 4 ? (Real)3.4028234663852886e38 : (Real)1.7976931348623157e308;
}

// Calls `body<TYPE>(...)`. With no branch on the type, a loop can have several loads in flight.
#define WITH_FLOAT(type, body, ...) \
    ((type) == F32 ? body<F32>(__VA_ARGS__) : (type) == F16 ? body<F16>(__VA_ARGS__) \
     : (type) == BF16 ? body<BF16>(__VA_ARGS__) : body<F64>(__VA_ARGS__))

// Evenly spaced floats.
template <int TYPE> struct Line {
    typedef typename ComputedIn<TYPE>::Real Real;
    char *ptr;
    i64 first, step;

    DEVICE Real operator[](i64 i) const { return Elements{ptr, TYPE}.real<Real>(first + i * step); }
    DEVICE void store(i64 i, Real x) const { Elements{ptr, TYPE}.store(first + i * step, x); }
};

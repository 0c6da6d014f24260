// The greatest or least element of each row, and its place. NaN is the most extreme, and of equals the first wins.
#pragma once
#include "reduction.cuh"

// A search for the least element is one for the greatest of the elements turned round by this, its own inverse.
template <class T> DEVICE T turned(const Output &result, T x) {
    if constexpr (IS_FLOAT) return x * (result.least ? -1 : 1);
    else return x ^ (T)-result.least;
}

struct Reducer {
    struct Part {
        Value value;
        u64 place;
    };
    Part best;

    Reducer() = default;
    DEVICE Reducer(const Output &result) : best(none(result)) {}
    static DEVICE Value pad(const Output &result) {
        if (IS_FLOAT) return (Value)(result.least ? infinity() : -infinity());
        if (ELEMENT == U8) return result.least ? 0xff : 0;
        return turned(result, ELEMENT == U32 ? (Value)0 : decode((Bits)(1ull << (8 * SIZE - 1))));
    }
    static DEVICE Part none(const Output &result) { return {turned(result, pad(result)), ~0ull}; }
    static DEVICE bool beats(Value a, Value b) { return b == b && !(a <= b); }
    static DEVICE Part merge(Part a, Part b) {
        return (a.place < b.place ? !beats(b.value, a.value) : beats(a.value, b.value)) ? a : b;
    }
    static DEVICE void finish(const Output &result, i64 at, Part part) {
        if (result.gives_place) ((u64 *)result.ptr)[at] = part.place;
        else ((Bits *)result.ptr)[at] = encode(turned(result, part.value));
    }

    // A pad can equal the best element only if all do, and then the row's first place wins.
    template <int N> DEVICE void add(const Output &result, const Value (&x)[N], i64 place, i64 gap) {
        Value top = turned(result, x[0]);
        u32 number = 0;
        UNROLLED(i, N) if (i > 0 && beats(turned(result, x[i]), top)) top = turned(result, x[i]), number = i;
        best = merge(best, {top, (u64)place + number * (u64)gap});
    }
    DEVICE Part part() const { return best; }
};

constexpr int EIGHT_LANE_THREADS = 768;

#include "reduce.cuh"

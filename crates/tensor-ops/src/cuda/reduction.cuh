// What each kind of reduction is written in terms of. `reduce.cuh` says what it must define.
#pragma once
#include "chunk.cuh"
#include "team.cuh"

// Mirrors the Rust type of this name.
struct Output {
    char *ptr;
    // What a sum is divided by, and one over that.
    double divisor, reciprocal;
    // Whether a search is for the least element, and whether it gives the element's place.
    int least, gives_place;

    template <class Number> DEVICE void store(int type, i64 at, Number x) const { Elements{ptr, type}.store(at, x); }
};

// The sum or product of integers, which wraps. `Combine` has the identity NONE.
template <class Combine, int NONE> struct Wrapping {
    typedef u64 Part;
    u64 whole;

    Wrapping() = default;
    DEVICE Wrapping(const Output &) : whole(NONE) {}
    static DEVICE Value pad(const Output &) { return NONE; }
    static DEVICE Part none(const Output &) { return NONE; }
    static DEVICE Part merge(Part a, Part b) { return Combine()(a, b); }
    static DEVICE void finish(const Output &result, i64 at, Part part) { result.store(I64, at, (i64)part); }

    template <int N> DEVICE void add(const Output &, const Value (&x)[N], i64, i64) {
        UNROLLED(i, N) whole = merge(whole, (u64)x[i]);
    }
    DEVICE Part part() const { return whole; }
};

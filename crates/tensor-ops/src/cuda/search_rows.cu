// The greatest or least element of each row, and its place.
#include "reduce.cuh"

// An element and its place in the row, which is negative if there is no element.
template <class Value> struct Found {
    Value value;
    i64 place;
};
template <class Value> DEVICE Found<Value> exchange(Found<Value> x, int step) {
    return {exchange(x.value, step), exchange(x.place, step)};
}

// Chooses the more extreme of two, where NaN is the most extreme, or else the earlier.
struct Winner {
    bool least;

    template <class Value> DEVICE bool beats(Value a, Value b) const {
        return b == b && !(least ? a >= b : a <= b);
    }
    template <class Value> DEVICE Found<Value> operator()(Found<Value> a, Found<Value> b) const {
        if (a.place < 0 || b.place < 0) return a.place < 0 ? b : a;
        return (a.place < b.place ? !beats(b.value, a.value) : beats(a.value, b.value)) ? a : b;
    }
};

template <class Value> struct Extreme {
    Found<Value> best = {0, -1};

    DEVICE void add(const Pass &pass, i64 place, Value x) {
        if (best.place < 0 || Winner{pass.least != 0}.beats(x, best.value)) best = {x, place};
    }
    DEVICE void finish(const Pass &pass, const Row &row, i64 at) const {
        Found<Value> found = row.reduce(best, Winner{pass.least != 0});
        if (!row.leads) return;
        if (pass.out.ptr) pass.out.store(at, found.value);
        if (pass.notes) pass.notes[at] = pass.earlier_notes ? pass.earlier_notes[row.at[0] + found.place] : found.place;
    }
};

KERNEL search_rows(const __grid_constant__ Pass pass) { reduce<Extreme>(pass); }

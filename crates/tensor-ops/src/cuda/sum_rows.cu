// Sums and means.
#include "reduce.cuh"

// Terms that are large enough to overflow a sum are shrunk, and have a sum of their own.
template <class Value> struct Total {
    // 2^-64, which leaves room to add as many floats as a tensor can have.
    static constexpr Value SHRINK = (Value)0x1p-64;
    RunningSum<Value> ordinary, large;

    DEVICE void add(const Pass &, i64, Value x) {
        if (fabs(x) > largest<Value>() * SHRINK) large.add(x * SHRINK);
        else ordinary.add(x);
    }
    DEVICE void finish(const Pass &pass, const Row &row, i64 at) {
        each_earlier_note(pass, row, [&](i64 note) { large.add((Value)__longlong_as_double(note)); });
        Value total = row.reduce(ordinary.total, Sum()), divisor = (Value)pass.divisor;
        Value shrunken = row.any(large.total != 0) ? row.reduce(large.total, Sum()) : 0;
        if (!row.leads) return;
        if (pass.notes) pass.notes[at] = __double_as_longlong(shrunken);
        if (pass.notes || shrunken == 0) return pass.out.store(at, total / divisor);
        Value result = (shrunken + total * SHRINK) / divisor / SHRINK;
        // Rounding must not carry a mean of finite terms past the largest float.
        bool bounded = pass.divisor > 1 && isfinite(shrunken) && isinf(result);
        pass.out.store(at, bounded ? copysign(largest<Value>(), result) : result);
    }
};
template <> struct Total<i64> {
    u64 sum = 0;

    DEVICE void add(const Pass &, i64, i64 x) { sum += x; }
    DEVICE void finish(const Pass &pass, const Row &row, i64 at) const {
        i64 total = row.reduce(sum, Sum());
        if (row.leads) pass.out.store(at, total);
    }
};

KERNEL sum_rows(const __grid_constant__ Pass pass) { reduce<Total>(pass); }

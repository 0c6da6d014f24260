// The rows along one axis, each shared by a team of a block's threads. `rows.rs` chooses the teams.
#pragma once
#include "line.cuh"
#include "sum.cuh"

// The value of the lane whose number differs from this one's in the bit `step`. A struct overloads it.
template <class T> DEVICE T exchange(T x, int step) { return __shfl_xor_sync(ALL_LANES, x, step); }

// One thread's share of a row: every `team`th element from `begin` to `end`.
struct Row {
    i64 index, begin, end;
    // Where the row starts in the operand and in the result.
    Offsets<2> at;
    int team, spacing;
    // Whether this is the one thread that writes what a row is reduced to.
    bool leads;

    // Calls `use(i, get(i))` for each element. `get` runs ahead, so that loads overlap.
    template <int AHEAD = 4, class Get, class Use> DEVICE void each(Get get, Use use) const {
        i64 i = begin;
        advance<AHEAD>(i, get, use);
        if constexpr (AHEAD > 4) advance<4>(i, get, use);
        advance<1>(i, get, use);
    }

    template <int AHEAD, class Get, class Use> DEVICE void advance(i64 &i, Get get, Use use) const {
#pragma unroll 1
        for (; i + (AHEAD - 1) * team < end; i += AHEAD * team) {
            decltype(get(i)) values[AHEAD];
#pragma unroll
            for (int j = 0; j < AHEAD; j++) values[j] = get(i + j * team);
#pragma unroll
            for (int j = 0; j < AHEAD; j++) use(i + j * team, values[j]);
        }
    }

    // Combines `x` over the team, in a fixed order. Every thread of the block calls it.
    template <class T, class Combine> DEVICE T reduce(T x, Combine combine) const {
        __shared__ T parts[THREADS];
        int span = team * spacing;
        for (int step = spacing; step < span && step < WARP; step *= 2)
            x = combine(x, exchange(x, step));
        if (span <= WARP) return x;
        parts[threadIdx.x] = x;
        __syncthreads();
        int first = threadIdx.x / span * span + threadIdx.x % WARP;
        x = parts[first];
        for (int next = WARP; next < span; next += WARP) x = combine(x, parts[first + next]);
        // The next call writes `parts` again.
        __syncthreads();
        return x;
    }

    // Whether `flag` is set in any of the threads that must reduce together. Every thread of the block
    // calls it, and those for which it is true may then reduce without the others.
    DEVICE bool any(bool flag) const {
        return team * spacing <= WARP ? __any_sync(ALL_LANES, flag) : __syncthreads_or(flag);
    }

    // The sum of `term(i)` over the row. Every thread of the block calls it.
    template <class Term> DEVICE auto sum(Term term) const {
        typedef decltype(term(0)) Real;
        RunningSum<Real> mine;
        each(term, [&](i64, Real x) { mine.add(x); });
        return reduce(mine.total, Sum());
    }
};

// Mirrors the Rust type of this name.
struct Rows {
    Axes<2> starts;
    i64 len, steps[2];
    int team, spacing;

    // The number of sets of rows that a block does at once.
    DEVICE i64 groups() const { return (starts.count + THREADS / team - 1) / (THREADS / team); }

    // This thread's share of the elements from `from` to `to` in its row of a group. Past the last
    // row it is empty, so that the thread still takes part in reductions.
    DEVICE Row row(i64 group, i64 from, i64 to) const {
        int thread = threadIdx.x, member = thread / spacing % team;
        i64 index = group * (THREADS / team) + thread / (team * spacing) * spacing + thread % spacing;
        bool exists = index < starts.count;
        return {index, from + member, exists ? to : from, starts.offsets(exists ? index : 0),
                team, spacing, exists && member == 0};
    }
};

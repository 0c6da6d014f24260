// Rows, each of which a team of a block's threads shares. `team.rs` chooses the teams.
#pragma once
#include "prelude.cuh"
#include "unrolled.cuh"

constexpr int MOST_THREADS = 1024;
// A kernel for blocks of up to `threads`, whose one parameter can be passed on by reference.
#define TEAM_KERNEL(threads, name, Call) \
    extern "C" __global__ void __launch_bounds__(threads, 1) name(const __grid_constant__ Call call)

// Applies a shuffle of words to any plain struct.
template <class T, class Shuffle> DEVICE T shuffled(T x, Shuffle shuffle) {
    union { T whole; u32 words[sizeof(T) / 4]; } bits = {x};
    UNROLLED(i, sizeof(T) / 4) bits.words[i] = shuffle(bits.words[i]);
    return bits.whole;
}

// Every caller with the same arguments gets the same memory.
template <class T, int COUNT> DEVICE T *shared_array() {
    __shared__ T array[COUNT];
    return array;
}

// Mirrors the Rust type of this name.
struct Teams {
    // The number of sets of rows that a block does at once.
    i64 groups;
    u32 rows_in_group;
    // The threads that share a row, and the distance between them in the block. Those between have the next rows.
    u32 size, spacing;
    // The product of those two. If it exceeds a warp, it is the block, and otherwise a power of two.
    u32 span;
    // The bits of a thread's number that count within its span, and the logarithms that spare divisions.
    u32 in_span, size_shift, spacing_shift;

    // This thread's number in its team.
    DEVICE u32 member() const { return (threadIdx.x & in_span) >> spacing_shift; }
    // This thread's row in a group. The last group may reach past the last row.
    template <class Group> DEVICE i64 row(Group group) const {
        return (u64)group * rows_in_group + (((threadIdx.x & ~in_span) >> size_shift) + (threadIdx.x & (spacing - 1)));
    }

    // Whether `flag` is set in any of the threads that must reduce together. Every thread of the block
    // calls it, and those for which it is true may then reduce without the others.
    DEVICE bool any(bool flag) const { return span <= WARP ? __any_sync(ALL_LANES, flag) : __syncthreads_or(flag); }

    // Combines `x` over the team in a fixed order. Every thread of the block calls it, and gets the result.
    // `combine` is commutative, and `none` is its identity. The spacing is at most SPACING.
    template <int SPACING, class T, class Combine> DEVICE T reduce(T x, T none, Combine combine) const {
        T *parts = shared_array<T, MOST_THREADS / WARP * SPACING>();
        u32 nearest = SPACING == 1 ? 1 : spacing, lane = threadIdx.x % WARP;
#pragma unroll 1
        for (bool is_last = span <= WARP;; is_last = true) {
#pragma unroll 1
            for (u32 step = nearest; step < min(span, (u32)WARP); step *= 2)
                x = combine(x, shuffled(x, [&](u32 word) { return __shfl_xor_sync(ALL_LANES, word, step); }));
            if (is_last) return x;
            if (lane < nearest) parts[threadIdx.x / WARP * nearest + lane] = x;
            __syncthreads();
            u32 count = span / WARP * nearest;
            x = lane < count ? parts[lane] : none;
#pragma unroll 1
            for (u32 next = lane + WARP; SPACING > 1 && next < count; next += WARP) x = combine(x, parts[next]);
            // The next call writes `parts` again.
            __syncthreads();
        }
    }
};

// Combines `term(i)` for COUNT numbers from `first` on, as a balanced tree.
template <int COUNT, class Term, class Combine> DEVICE auto pairwise(Term term, Combine combine, int first = 0) {
    if constexpr (COUNT == 1) return term(first);
    else return combine(pairwise<COUNT / 2>(term, combine, first), pairwise<COUNT - COUNT / 2>(term, combine, first + COUNT / 2));
}

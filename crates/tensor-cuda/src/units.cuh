// Moving memory in the widest units that its layout allows, which `units.rs` chooses.
#pragma once
#include "prelude.cuh"

// The units that a thread has in flight.
constexpr int TOGETHER = 4;

#define EACH_UNIT(k) _Pragma("unroll") for (int k = 0; k < TOGETHER; k++)
// Shares `count` units among the blocks. A thread's are `first + k * THREADS`.
#define FOR_UNITS(first, count) \
    for (i64 first = (i64)blockIdx.x * THREADS * TOGETHER + threadIdx.x; first < (count); \
         first += (i64)gridDim.x * THREADS * TOGETHER)

// A unit with no destination is left out, and one with no source becomes zeros.
struct Moves {
    char *to[TOGETHER];
    const char *from[TOGETHER];

    template <class Unit> DEVICE void run_as() const {
        Unit units[TOGETHER] = {};
        EACH_UNIT(k) if (from[k]) units[k] = *(const Unit *)from[k];
        EACH_UNIT(k) if (to[k]) *(Unit *)to[k] = units[k];
    }

    DEVICE void run(int bytes) const {
        if (bytes == 16) run_as<uint4>();
        else if (bytes == 8) run_as<u64>();
        else if (bytes == 4) run_as<u32>();
        else if (bytes == 2) run_as<u16>();
        else run_as<u8>();
    }
};

// The operand of a reduction that a generated formula gives. The offsets in that operand are numbers of elements,
// which `numbering.rs` explains. The source defines TERM as the formula's type, and then the formula.
#pragma once
#include "chunk.cuh"
#include "pack.cuh"
#include "pointwise.cuh"

template <class Place> DEVICE void formula(const Place &at, const u64 *constants);

constexpr int MAX_INPUTS = 12, MAX_CONSTANTS = 49;

// Mirrors the Rust type of this name.
struct Terms {
    char *inputs[MAX_INPUTS];
    u64 constants[MAX_CONSTANTS];
    Axes<MAX_INPUTS> places;
    // The distance between a chunk's elements in each input, and a bit for each whose full chunks are aligned vectors.
    i64 steps[MAX_INPUTS];
    u32 bundled;
};

// The formula's operand 0 is its result.
struct TermPlace {
    const Terms &terms;
    Offsets<MAX_INPUTS> first;
    int count;
    Pack<TERM> &result;

    template <int TYPE> DEVICE Pack<TYPE> load(int operand) const {
        int i = operand - 1;
        return Pack<TYPE>::from(terms.inputs[i], first[i], terms.steps[i], count, terms.bundled >> i & 1);
    }
    DEVICE void store(int, Pack<TERM> x) const { result = x; }
};

// One copy of the formula serves every load. Lanes with no element get `pad`.
__device__ __noinline__ Chunk computed(const Terms &terms, Spot spot, Bits pad) {
    Pack<TERM> result = {};
    if (spot.lanes) formula(TermPlace{terms, terms.places.offsets((u64)spot.first / SIZE), spot.lanes, result}, terms.constants);
    return Chunk::of_bits([&](int lane) { return lane < spot.lanes ? result.bits(lane) : pad; });
}

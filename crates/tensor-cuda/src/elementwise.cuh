// The two kernels around a generated function, which loads a pack of each input and then stores a pack
// of each output, so that any input may be an output. `elementwise.rs` writes the source that includes
// this file. It defines LANES, OPERANDS and CONSTANTS first, and the function afterwards.
#pragma once
#include "pack.cuh"

template <class Place> DEVICE void formula(const Place &at, const u64 *constants);

constexpr int MAX_OPERANDS = 16;

// The host's arrays are longer, and the driver copies only this much of them.
struct Pointers { char *of[OPERANDS]; };
struct Constants { u64 of[CONSTANTS + 1]; };

// Mirrors the Rust type of this name.
struct Tiling {
    // Where each pack starts in each operand, and last in its row.
    Axes<MAX_OPERANDS + 1> packs;
    i64 steps[MAX_OPERANDS], len, gap;
    u32 bundled;
};

struct PackedPlace {
    const Pointers &pointers;
    u32 index;

    template <int TYPE> DEVICE Pack<TYPE> load(int operand) const { return ((Pack<TYPE> *)pointers.of[operand])[index]; }
    template <int TYPE> DEVICE void store(int operand, Pack<TYPE> x) const { ((Pack<TYPE> *)pointers.of[operand])[index] = x; }
};

struct StridedPlace {
    const Pointers &pointers;
    const Tiling &tiling;
    Offsets<MAX_OPERANDS + 1> first;
    // The lanes that lie before the end of the row.
    int count;

    DEVICE bool is_aligned(int operand) const { return tiling.bundled >> operand & 1; }

    template <int TYPE> DEVICE Pack<TYPE> load(int operand) const {
        return Pack<TYPE>::from(pointers.of[operand], first[operand], tiling.steps[operand], count, is_aligned(operand));
    }

    template <int TYPE> DEVICE void store(int operand, Pack<TYPE> x) const {
        auto *to = (typename Kind<TYPE>::Bits *)pointers.of[operand] + first[operand];
        if (is_aligned(operand) && count == LANES) *(Pack<TYPE> *)to = x;
        else EACH_LANE(i) if (i < count) to[i * tiling.steps[operand]] = x.bits(i);
    }
};

// For operands that are all packed and aligned, with a thread for each pack.
KERNEL packed(const __grid_constant__ Pointers pointers, const __grid_constant__ Constants constants, u32 packs) {
    u32 index = blockIdx.x * THREADS + threadIdx.x;
    if (index < packs) formula(PackedPlace{pointers, index}, constants.of);
}

KERNEL strided(const __grid_constant__ Pointers pointers, const __grid_constant__ Constants constants,
               const __grid_constant__ Tiling tiling) {
    FOR_THREADS(index, tiling.packs.count) {
        StridedPlace at = {pointers, tiling, tiling.packs.offsets(index), LANES};
#pragma unroll 1
        while (at.first[MAX_OPERANDS] + (at.count - 1) * tiling.gap >= tiling.len) at.count--;
        formula(at, constants.of);
    }
}

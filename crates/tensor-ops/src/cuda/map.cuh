// An interpreter of formulas. A thread takes a pack of each input through every step, so that the
// cost of decoding a step is shared among its lanes, and every thread takes the same branches.
//
// A lane is as wide as the formula's widest type. Each width is a file, compiled only if it is used.
#pragma once
#include "pointwise.cuh"

constexpr int MAX_TERMS = 48;
constexpr int MAX_INPUTS = 12;
constexpr int MAX_OUTPUTS = 4;
// The slots that are in shared memory. More would leave room for too few blocks.
constexpr int NEAR_SLOTS = 8;
// The inputs whose loads are in flight together.
constexpr int TOGETHER = 3;

// These four mirror the Rust types of their names.

struct alignas(8) Step {
    u8 function, from, to, result, operands[3];
};

struct Steps {
    u64 constants[MAX_TERMS];
    Step steps[MAX_TERMS];
    int count;
};

struct Operand {
    Elements elements;
    i64 strides[MAX_RANK];
    int slot, bundled;
};

struct Map {
    Operand inputs[MAX_INPUTS], outputs[MAX_OUTPUTS];
    Steps steps;
    i64 sizes[MAX_RANK], packs, packs_in_row, pitch, gap;
    int rank, direct_count, input_count, output_count;
};

// A thread's values. The slots from MAX_TERMS on are the constants.
template <int WORD> struct Slots {
    Pack<WORD> (*near)[THREADS];
    // Local memory, which only a formula with many values alive at once touches.
    Pack<WORD> *far;
    const Steps &steps;

    DEVICE Pack<WORD> get(int slot) const {
        if (slot < NEAR_SLOTS) return near[slot][threadIdx.x];
        if (slot < MAX_TERMS) return far[slot - NEAR_SLOTS];
        Pack<WORD> repeated = {};
        UNROLLED(i, Pack<WORD>::LANES) repeated.set(i, steps.constants[slot - MAX_TERMS]);
        return repeated;
    }

    DEVICE void set(int slot, const Pack<WORD> &pack) const {
        if (slot < NEAR_SLOTS) near[slot][threadIdx.x] = pack;
        else far[slot - NEAR_SLOTS] = pack;
    }
};

// Where a pack's first element is along each axis. The last place stands for all the slower axes.
struct Place {
    static constexpr int AXES = 4;
    u64 along[AXES];

    DEVICE Place(const Map &map, u64 pack) {
        UNROLLED(axis, AXES - 1) {
            u64 size = axis == 0 ? map.packs_in_row : map.sizes[axis], rest = 0;
            if (axis + 1 < map.rank) rest = pack / size;
            along[axis] = pack - rest * size;
            pack = rest;
        }
        along[0] *= map.pitch;
        along[AXES - 1] = pack;
    }

    DEVICE i64 offset(const Map &map, const Operand &x) const {
        u64 at = along[0] * x.strides[0];
        if (map.rank == 1) return at;
        u64 rest = along[AXES - 1];
        UNROLLED(axis, AXES - 2) at += along[axis + 1] * x.strides[axis + 1];
#pragma unroll 1
        for (int axis = AXES - 1; axis < map.rank; axis++) {
            u64 slower = axis + 1 < map.rank ? rest / map.sizes[axis] : 0;
            at += (rest - slower * map.sizes[axis]) * x.strides[axis];
            rest = slower;
        }
        return at;
    }
};

// A thread loads all its inputs before it stores an output, so any input may be an output.
template <int WORD> DEVICE void run(const Map &map) {
    constexpr int LANES = Pack<WORD>::LANES;
    __shared__ Pack<WORD> near[NEAR_SLOTS][THREADS];
    Pack<WORD> far[MAX_TERMS - NEAR_SLOTS];
    Slots<WORD> slots = {near, far, map.steps};

    FOR_THREADS(index, map.packs) {
        Place place(map, index);
        int count = LANES;
        while ((i64)place.along[0] + (count - 1) * map.gap >= map.sizes[0]) count--;
        auto lanes = [&](const Operand &x) {
            return Lanes{x.elements, place.offset(map, x), x.strides[0] * map.gap, count, x.bundled && count == LANES};
        };

        int direct = count == LANES ? map.direct_count : 0;
#pragma unroll 1
        for (int first = 0; first < direct; first += TOGETHER) {
            Pack<WORD> packs[TOGETHER];
            UNROLLED(i, TOGETHER) if (first + i < direct) {
                const Operand &x = map.inputs[first + i];
                packs[i] = *(const Pack<WORD> *)(x.elements.ptr + place.offset(map, x) * WORD);
            }
            UNROLLED(i, TOGETHER) if (first + i < direct) slots.set(map.inputs[first + i].slot, packs[i]);
        }
#pragma unroll 1
        for (int i = direct; i < map.input_count; i++)
            slots.set(map.inputs[i].slot, lanes(map.inputs[i]).template load<WORD>());

#pragma unroll 1
        for (int i = 0; i < map.steps.count; i++) {
            Step step = map.steps.steps[i];
            Pack<WORD> x = slots.get(step.operands[0]), y = slots.get(step.operands[1]);
            slots.set(step.result, step.function == IF_ELSE ? choose(x, y, slots.get(step.operands[2]))
                                                           : apply(step.function, step.from, step.to, x, y));
        }

#pragma unroll 1
        for (int i = 0; i < map.output_count; i++) lanes(map.outputs[i]).store(slots.get(map.outputs[i].slot));
    }
}

// Registers are capped so that four blocks fit a multiprocessor, whose loads then keep memory busy.
#define MAP_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 4)

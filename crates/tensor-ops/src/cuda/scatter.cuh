// Scatter with no atomics. The indices have been sorted by target, and one thread takes all that goes to an element.
#pragma once
#include "chunk.cuh"
#include "list.cuh"
#include "sum.cuh"

// The repeats of an index that make its run a long one.
constexpr int LONG_RUN = 32;
// The repeats that are added without compensation, a multiple of any `AHEAD` below.
constexpr int PLAIN_REPEATS = 4096;

// Integers are added with no sign, so that they wrap.
typedef Either<IS_FLOAT, Value, Either<SIZE == 8, u64, u32>> Total;

// Mirrors the Rust type of this name.
struct Scatter {
    Strip out, updates;
    Cut cut;
    List sorted;
    // Where each target starts in the result.
    Axes<1> targets;
    Divisor by_chunks;
    // What one index names, in the result and in the updates: as chunks, with each one's number in its run, and as elements.
    Axes<3> chunks;
    Axes<2> columns;
    int combine;
};

// Mirrors the Rust type of this name.
enum Combine { REPLACE, ADD, MIN, MAX };

// Keeps the last, the least or the greatest. Each element of a run has one thread: that of its last entry
// if it is overwritten, and otherwise that of its first.
KERNEL keep_one(const __grid_constant__ Scatter s) {
    const List &list = s.sorted;
    FOR_THREADS(task, list.count * s.columns.count) {
        i64 i = (u64)task / s.columns.count, key = list.keys[i], side = s.combine == REPLACE ? i + 1 : i - 1;
        if (side >= 0 && side < list.count && list.keys[side] == key) continue;
        Offsets<2> at = s.columns.offsets(task - i * s.columns.count);
        Bits &result = s.out.ptr[s.targets.offsets(key)[0] + at[0]], kept = result;
#pragma unroll 1
        for (; i < list.count && list.keys[i] == key; i++) {
            Bits update = s.updates.ptr[list.payloads[i] + at[1]];
            Value a = decode(kept), b = decode(update);
            if (s.combine == REPLACE || !(a != a || (s.combine == MIN ? a < b : a > b))) kept = update;
        }
        result = kept;
    }
}

// Only the threads at the start of a run work, each on one chunk.
KERNEL add_short_runs(const __grid_constant__ Scatter s) {
    const List &list = s.sorted;
    FOR_THREADS(task, list.count * s.chunks.count) {
        i64 i = s.by_chunks.into((u64)task), key = list.keys[i], offset = list.payloads[i];
        auto key_at = [&](i64 place) { return place >= 0 && place < list.count ? list.keys[place] : -1; };
        i64 previous = key_at(i - 1), next = key_at(i + 1), later = key_at(i + LONG_RUN - 1);
        if (previous == key || later == key) continue;
        Offsets<3> at = s.chunks.offsets(task - i * s.chunks.count);
        int lanes = s.cut.lanes(at[2]);
        i64 target = s.targets.offsets(key)[0];
        auto load = [&](const Strip &strip, i64 offset) {
            Chunk chunk[1];
            strip.load(chunk, [&](int) { return Spot{strip.ptr + offset, lanes}; }, lanes < LANES, 0);
            return chunk[0];
        };
        Chunk start = load(s.out, target + at[0]), update = load(s.updates, offset + at[1]);
        Value totals[LANES];
        UNROLLED(lane, LANES) totals[lane] = (Total)start[lane] + (Total)update[lane];
#pragma unroll 1
        while (next == key) {
            update = load(s.updates, list.payloads[++i] + at[1]);
            next = key_at(i + 1);
            UNROLLED(lane, LANES) totals[lane] = (Total)totals[lane] + (Total)update[lane];
        }
        s.out.store(Chunk::of(totals), {s.out.ptr + target + at[0], lanes});
    }
}

// The first place in `from..to` whose key is not below `key`, or else `to`.
DEVICE i64 search(const i64 *keys, i64 from, i64 to, i64 key) {
    while (from < to) {
        i64 middle = from + (to - from) / 2;
        if (keys[middle] < key) from = middle + 1;
        else to = middle;
    }
    return from;
}

// Only floats are added like this, and a template keeps it from being compiled for integers.
template <class T> DEVICE void compensated(RunningSum<T> &sum, T term) {
    if constexpr (IS_FLOAT) sum.add(term);
}

// A long run covers a multiple of LONG_RUN, and the threads at the first such place work. The
// additions must go in order, so each has one column, and loads far ahead in it.
// Asking for few blocks on a multiprocessor leaves registers for those loads.
extern "C" __global__ void __launch_bounds__(THREADS, 2) add_long_runs(const __grid_constant__ Scatter s) {
    constexpr int AHEAD = 128 / sizeof(Total);
    const List &list = s.sorted;
    FOR_THREADS(task, (list.count + LONG_RUN - 1) / LONG_RUN * s.columns.count) {
        i64 mark = (u64)task / s.columns.count * LONG_RUN, key = list.keys[mark];
        if (mark > 0 && list.keys[mark - LONG_RUN] == key) continue;
        i64 i = search(list.keys, mark > 0 ? mark - LONG_RUN : 0, mark, key);
        if (i + LONG_RUN > list.count || list.keys[i + LONG_RUN - 1] != key) continue;
        i64 end = search(list.keys, i + LONG_RUN, list.count, key + 1);
        Offsets<2> at = s.columns.offsets((u64)task % s.columns.count);
        Bits &result = s.out.ptr[s.targets.offsets(key)[0] + at[0]];
        RunningSum<Total> sum = {(Total)decode(result)};
#pragma unroll 1
        for (i64 first = i; i < end; i += AHEAD) {
            int left = end - i < AHEAD ? (int)(end - i) : AHEAD;
            Total terms[AHEAD];
            UNROLLED(j, AHEAD) terms[j] = decode(s.updates.ptr[list.payloads[i + (j < left ? j : 0)] + at[1]]);
            if (IS_FLOAT && i - first >= PLAIN_REPEATS) {
                UNROLLED(j, AHEAD) if (j < left) compensated(sum, terms[j]);
                continue;
            }
            UNROLLED(j, AHEAD) sum.total = j < left ? sum.total + terms[j] : sum.total;
        }
        result = encode(sum.total);
    }
}

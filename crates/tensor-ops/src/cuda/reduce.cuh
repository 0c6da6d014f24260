// Ops that turn each row into one element. A row may run along several axes.
//
// The file that includes this one has defined EIGHT_LANE_THREADS, the most threads in a block that can each keep
// the states of eight rows in registers. It has also defined `Reducer`, one thread's state for one row, which has:
//
// Part                       What some elements are reduced to, in at most 16 bytes.
// pad(result), none(result)  An element and a part that change no result.
// add(result, x, place, gap) Takes in the elements `x`, which are `gap` apart from `place` on in the row.
// part()                     Gives what it has taken in.
// merge(a, b)                Joins two parts, in either order.
// finish(result, at, part)   Writes the result of a whole row.
#pragma once
#include "reduction.cuh"

typedef Reducer::Part Part;
static_assert(sizeof(Part) <= 16, "`reduce.rs` allows this much for a part");

// The chunks that a thread has in flight.
constexpr int CHUNKS = 4;
// The most threads in a block that reduces along rows, and side by side rows. Each lane's state takes registers, and so
// does a formula.
#ifdef TERM
constexpr int ALONG_THREADS = MOST_THREADS / 2, ACROSS_THREADS = ALONG_THREADS;
#else
constexpr int ALONG_THREADS = MOST_THREADS, ACROSS_THREADS = LANES <= 4 ? MOST_THREADS : EIGHT_LANE_THREADS;
#endif

// The operands of a pass's `starts` and `along`.
enum { X, CHUNK, OUT, PLACE = OUT };

// Mirrors the Rust type of this name.
struct Pass {
    Strip x;
    Cut cut;
    Teams teams;
    Output result;
    // How far apart a chunk's lanes are: in the row for `reduce_along`, and in the result for `reduce_across`.
    i64 gap;
    // Each row is cut into `parts` of this many steps of `along`. If there are several, `partial` gets their results.
    i64 parts, part_len;
    Divisor by_parts;
    Part *partial;
    Axes<3> starts, along;
#ifdef TERM
    Terms terms;
#endif
};

// One thread's share of a part of a row, or of a chunk of side by side rows.
struct Share {
    bool exists;
    i64 row, part, begin, end;
    Offsets<3> at;
    Bits *x;

    DEVICE Share(const Pass &pass, i64 task) {
        i64 group = pass.by_parts.into((u64)task);
        row = pass.teams.row(group), part = task - group * pass.parts;
        exists = row < pass.starts.count;
        at = pass.starts.offsets_in<u64, i64>(row);
        x = pass.x.ptr + at[X];
        begin = part * pass.part_len + pass.teams.member();
        end = exists ? min((part + 1) * pass.part_len, pass.along.count) : 0;
    }
};

// The offsets of this thread's steps of `along` from `first` on.
DEVICE void locate(const Pass &pass, i64 first, Offsets<3> (&steps)[CHUNKS]) {
    if (pass.along.rank == 1) {
        UNROLLED(j, CHUNKS) UNROLLED(i, 3) steps[j].of[i] = (first + j * pass.teams.size) * pass.along.strides[0][i];
    } else {
        UNROLLED(j, CHUNKS) steps[j] = pass.along.offsets_in<u64, i64>(first + j * pass.teams.size);
    }
}

DEVICE void load(const Pass &pass, const Spot (&spots)[CHUNKS], Chunk (&chunks)[CHUNKS]) {
    Bits pad = encode(Reducer::pad(pass.result));
#ifdef TERM
    UNROLLED(j, CHUNKS) chunks[j] = computed(pass.terms, spots[j], pad);
#else
    int lanes = 0;
    UNROLLED(j, CHUNKS) lanes |= spots[j].lanes;
    pass.x.load(chunks, [&](int j) { return spots[j]; }, lanes % LANES != 0, pad);
#endif
}

template <int SPACING> DEVICE Part merged(const Teams &teams, const Output &result, Part mine) {
    return teams.reduce<SPACING>(mine, Reducer::none(result), [](Part a, Part b) { return Reducer::merge(a, b); });
}

// Each chunk lies along one row.
TEAM_KERNEL(ALONG_THREADS, reduce_along, Pass) {
    FOR_BLOCKS(task, call.teams.groups * call.parts) {
        Share share(call, task);
        Reducer mine(call.result);
#pragma unroll 1
        for (i64 first = share.begin; first < share.end; first += CHUNKS * call.teams.size) {
            Offsets<3> steps[CHUNKS];
            Spot spots[CHUNKS];
            Chunk chunks[CHUNKS];
            locate(call, first, steps);
            UNROLLED(j, CHUNKS)
                spots[j] = {share.x + steps[j][X], first + j * call.teams.size < share.end ? call.cut.lanes(steps[j][CHUNK]) : 0};
            load(call, spots, chunks);
            UNROLLED(j, CHUNKS) {
                if (!spots[j].lanes) break;
                Value x[LANES];
                UNROLLED(lane, LANES) x[lane] = chunks[j][lane];
                mine.add(call.result, x, steps[j][PLACE], call.gap);
            }
        }
        Part whole = merged<1>(call.teams, call.result, mine.part());
        if (!share.exists || call.teams.member() != 0) continue;
        if (call.parts > 1) call.partial[share.row * call.parts + share.part] = whole;
        else Reducer::finish(call.result, share.at[OUT], whole);
    }
}

// One copy of this code serves every lane of a chunk.
__device__ __noinline__ Part merged_lane(const Pass &pass, Part mine) { return merged<WARP>(pass.teams, pass.result, mine); }

// Each chunk has one element of several rows that lie side by side.
TEAM_KERNEL(ACROSS_THREADS, reduce_across, Pass) {
    FOR_BLOCKS(task, call.teams.groups * call.parts) {
        Share share(call, task);
        int lanes = share.exists ? call.cut.lanes(share.at[CHUNK]) : 0;
        Reducer mine[LANES];
        UNROLLED(lane, LANES) mine[lane] = Reducer(call.result);
#pragma unroll 1
        for (i64 first = share.begin; first < share.end; first += CHUNKS * call.teams.size) {
            Offsets<3> steps[CHUNKS];
            Spot spots[CHUNKS];
            Chunk chunks[CHUNKS];
            locate(call, first, steps);
            UNROLLED(j, CHUNKS) spots[j] = {share.x + steps[j][X], first + j * call.teams.size < share.end ? lanes : 0};
            load(call, spots, chunks);
            UNROLLED(lane, LANES) {
                Value x[CHUNKS];
                UNROLLED(j, CHUNKS) x[j] = chunks[j][lane];
                mine[lane].add(call.result, x, first, call.teams.size);
            }
        }
        // With several parts, the result's offsets count rows of `partial`.
        UNROLLED(lane, LANES) {
            Part whole = call.teams.size > 1 ? merged_lane(call, mine[lane].part()) : mine[lane].part();
            i64 at = share.at[OUT] + lane * call.gap;
            if (lane >= lanes || call.teams.member() != 0) continue;
            if (call.parts > 1) call.partial[at * call.parts + share.part] = whole;
            else Reducer::finish(call.result, at, whole);
        }
    }
}

// Mirrors the Rust type of this name.
struct Merge {
    Teams teams;
    Output result;
    i64 parts;
    const Part *partial;
    Axes<1> starts;
};

// Joins the parts that one of the other kernels has left.
TEAM_KERNEL(THREADS, merge_parts, Merge) {
    FOR_BLOCKS(group, call.teams.groups) {
        i64 row = call.teams.row(group);
        bool exists = row < call.starts.count;
        // The team has a thread for every CHUNKS parts.
        auto part = [&](int j) {
            i64 number = call.teams.member() + j * call.teams.size;
            return exists && number < call.parts ? call.partial[row * call.parts + number] : Reducer::none(call.result);
        };
        Part whole = merged<1>(call.teams, call.result, pairwise<CHUNKS>(part, [](Part a, Part b) { return Reducer::merge(a, b); }));
        if (exists && call.teams.member() == 0) Reducer::finish(call.result, call.starts.offsets_in<u64, i64>(row)[0], whole);
    }
}

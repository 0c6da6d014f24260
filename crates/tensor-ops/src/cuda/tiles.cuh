// Passes over a row that is rescaled by what is found in it. A thread reads only the elements that it
// later writes, so the operand may be the result. The source defines FORM as one of these:
//
// PACKED   The team holds the row in registers, and every chunk is an aligned vector, and the rows are evenly spaced.
// STRIDED  The same, with any strides. For a row that could be PACKED at another address, it gives the same bits.
// LONG     The team goes along the row a tile at a time, and keeps the first tiles in shared memory.
#pragma once
#include "chunk.cuh"
#include "sum.cuh"
#include "team.cuh"

#ifndef __SIMULATOR__
DEVICE char *dynamic_shared() {
    extern __shared__ __align__(16) char memory[];
    return memory;
}
#endif

enum Form { PACKED, STRIDED, LONG };

typedef Value Real;
typedef Either<FORM == LONG, i64, u32> Index;

// The chunks and the elements that a thread has of a tile.
constexpr int CHUNKS = ELEMENT == F32 && FORM != LONG ? 8 : 4, HELD = CHUNKS * LANES;
// The most threads in a block. Going round a loop takes registers that a full block would not have.
constexpr int BLOCK = FORM == LONG ? 768 : MOST_THREADS;
constexpr int SPACING = FORM == PACKED ? 1 : WARP;

// Mirrors the Rust type of this name.
struct Rows {
    Strip x, out;
    Cut cut;
    Teams teams;
    // The tiles that shared memory has room for.
    i64 kept;
    Axes<2> starts;
};

struct Tile {
    Real x[HELD];
    // This thread's first chunk of the tile.
    Index first;
};

// One thread's share of a row. Every thread of the block calls each method, even past the last row.
struct Row {
    const Rows &rows;
    Offsets<2> at;
    Bits pad;
    // This thread's first chunk of the row.
    Index start;
    Tile tile;

    // Where the row has no element, a tile holds `pad`.
    DEVICE Row(const Rows &rows, Real pad) : rows(rows), pad(encode(pad)) {
        i64 index = rows.teams.row(blockIdx.x);
        bool exists = index < rows.starts.count;
        if (FORM == PACKED) at = {index * rows.starts.strides[0][0], index * rows.starts.strides[0][1]};
        else at = rows.starts.offsets_in<u64, i64>(index);
        // Past the last row, every chunk is past the end.
        start = tile.first = exists ? rows.teams.member() : (Index)rows.cut.chunks;
    }

    DEVICE bool is_empty() const { return start >= (Index)rows.cut.chunks; }

    // The number of elements in this thread's chunk `j` of the tile.
    DEVICE int lanes(int j) const {
        Index chunk = tile.first + j * rows.teams.size;
        return FORM != PACKED ? rows.cut.lanes(chunk) : chunk < (Index)rows.cut.chunks ? LANES : 0;
    }
    DEVICE Spot spot(const Strip &strip, i64 offset, int j) const {
        if (FORM == PACKED) return {(Bits *)((Chunk *)(strip.ptr + offset) + tile.first + j * rows.teams.size), lanes(j)};
        return {strip.at(tile.first + j * rows.teams.size, 0) + offset, lanes(j)};
    }

    // Loads N of this thread's chunks of the tile, from its chunk `first` on.
    template <int N> DEVICE void load(Chunk (&chunks)[N], const Strip &strip, i64 offset, int first, Bits pad) const {
        strip.load<FORM == PACKED>(chunks, [&](int j) { return spot(strip, offset, first + j); }, false, pad);
    }

    // Calls `use(tile.x)` for each tile. Unless the form is LONG, a pass sees what the last one left there.
    template <bool IS_FIRST, class Use> DEVICE void pass(Use use) {
        Chunk chunks[CHUNKS];
        if constexpr (FORM != LONG) {
            if (IS_FIRST) load(chunks, rows.x, at[0], 0, pad);
            if (IS_FIRST) UNROLLED(i, HELD) tile.x[i] = chunks[i / LANES][i % LANES];
            use(tile.x);
        } else {
            Chunk *kept = (Chunk *)dynamic_shared();
            tile.first = start;
#pragma unroll 1
            for (i64 number = 0; tile.first < rows.cut.chunks; number++) {
                bool is_kept = number < rows.kept;
                auto slot = [&](int j) -> Chunk & { return kept[((int)number * CHUNKS + j) * BLOCK + threadIdx.x]; };
                if (IS_FIRST || !is_kept) load(chunks, rows.x, at[0], 0, pad);
                else UNROLLED(j, CHUNKS) chunks[j] = slot(j);
                if (IS_FIRST && is_kept) UNROLLED(j, CHUNKS) slot(j) = chunks[j];
                UNROLLED(i, HELD) tile.x[i] = chunks[i / LANES][i % LANES];
                use(tile.x);
                // Without the bound, the compiler would keep an address in registers for every lane.
                tile.first = min(tile.first + CHUNKS * rows.teams.size, (Index)rows.cut.chunks);
            }
        }
    }

    // Stores this thread's chunk `j` of the tile in the result.
    DEVICE void write(int j) const { rows.out.store<FORM == PACKED>(Chunk::of(tile.x + j * LANES), spot(rows.out, at[1], j)); }
};

// A thread's sum of the terms that it takes from each of its tiles.
struct TileSum {
    RunningSum<Real> sum;

    template <int COUNT = HELD, class Term> DEVICE void add(Term term) {
        if (FORM == LONG) sum.add(pairwise<COUNT>(term, Sum()));
        else sum.total = pairwise<COUNT>(term, Sum());
    }
    DEVICE Real over(const Teams &teams) const { return teams.reduce<SPACING>(sum.total, (Real)0, Sum()); }
};

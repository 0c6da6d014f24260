// Running sums, or products if the source defines MULTIPLIES as true. A team goes along a part of its row a tile at a
// time. A thread reads only the elements that it later writes, so the operand may be the result.
#pragma once
#include "chunk.cuh"
#include "sum.cuh"
#include "team.cuh"

// The chunks that a thread has of a tile.
constexpr int CHUNKS = LANES > 4 ? 2 : 4;

// A sum of f64s. Terms from 2^900 up are added apart from the others, divided by 2^64, so that neither sum overflows.
struct WideTotal {
    static constexpr double LARGE = 0x1p900, SCALE = 0x1p64;
    double ordinary, large;

    DEVICE WideTotal operator+(WideTotal other) const { return {ordinary + other.ordinary, large + other.large}; }
    DEVICE explicit operator double() const { return large == 0 ? ordinary : (large + ordinary * (1 / SCALE)) * SCALE; }
};

// The scan joins products with `+` too, and starts from a total whose bits are all zero.

// A product of floats: a value whose size is from a half to one, unless it is zero or not finite, times two to a power.
struct FloatProduct {
    static constexpr i64 ONE = 0x3ffll << 52;
    i64 bits_beside_one, power;

    static DEVICE FloatProduct of(double x, i64 power = 0) {
        int more = 0;
        if (isfinite(x)) x = frexp(x, &more);
        return {__double_as_longlong(x) ^ ONE, power + more};
    }
    DEVICE double value() const { return __longlong_as_double(bits_beside_one ^ ONE); }
    DEVICE FloatProduct operator+(FloatProduct other) const { return of(value() * other.value(), power + other.power); }
    // Any larger power takes every float out of range too.
    DEVICE explicit operator double() const { return ldexp(value(), (int)max(-4096ll, min(power, 4096ll))); }
};

struct WrappingProduct {
    u64 less_one;

    static DEVICE WrappingProduct of(u64 x) { return {x - 1}; }
    DEVICE WrappingProduct operator+(WrappingProduct other) const { return of((u64)*this * (u64)other); }
    DEVICE explicit operator u64() const { return less_one + 1; }
};

typedef Either<MULTIPLIES, Either<IS_FLOAT, FloatProduct, WrappingProduct>,
               Either<ELEMENT == F64, WideTotal, Either<IS_FLOAT, double, u64>>> Total;

// The total of the tiles so far, whose error does not grow with their number.
template <class T> struct Carry {
    T total = {};

    static DEVICE T term(Value x) {
        if constexpr (MULTIPLIES) return T::of(x);
        else return (T)x;
    }
    DEVICE void add(T tile) { total = total + tile; }
    DEVICE T plus(T rest) const { return total + rest; }
};
template <> struct Carry<double> : RunningSum<double> {
    static DEVICE double term(Value x) { return (double)x; }
    DEVICE double plus(double rest) const { return total + (rest - excess); }
};
template <> struct Carry<WideTotal> {
    Carry<double> ordinary, large;

    static DEVICE WideTotal term(double x) {
        return fabs(x) >= WideTotal::LARGE ? WideTotal{0, x * (1 / WideTotal::SCALE)} : WideTotal{x, 0};
    }
    DEVICE void add(WideTotal tile) { ordinary.add(tile.ordinary), large.add(tile.large); }
    DEVICE WideTotal plus(WideTotal rest) const { return {ordinary.plus(rest.ordinary), large.plus(rest.large)}; }
};

// Mirrors the Rust type of this name.
struct Scan {
    Strip x, out;
    Cut cut;
    Teams teams;
    // Each row is cut into `parts` of this many chunks, which make whole tiles.
    i64 parts, part_len;
    Divisor by_parts;
    // The total of each part. A first launch writes only these, and `writes` is set for the second.
    Total *partial;
    int writes;
    Axes<2> starts;
};

// Turns the total of each of this thread's chunks into that of all before the chunk in the tile, and gives the
// tile's. A warp has its chunks in one piece, so only its own total passes through shared memory.
DEVICE Total scan_tile(const Teams &teams, Total (&totals)[CHUNKS]) {
    u32 width = min(teams.span, (u32)WARP), lane = threadIdx.x & (width - 1), column = lane & (teams.spacing - 1);
    auto from_below = [&](Total x, u32 step) {
        return shuffled(x, [&](u32 word) { return __shfl_up_sync(ALL_LANES, word, step, width); });
    };
#pragma unroll 1
    for (u32 step = teams.spacing; step < width; step *= 2) UNROLLED(j, CHUNKS) {
        Total below = from_below(totals[j], step);
        if (lane >= step) totals[j] = below + totals[j];
    }
    Total warps = {};
    UNROLLED(j, CHUNKS) {
        Total all = shuffled(totals[j], [&](u32 word) { return __shfl_sync(ALL_LANES, word, width - teams.spacing + column, width); });
        Total below = from_below(totals[j], teams.spacing % WARP);
        totals[j] = lane >= teams.spacing ? warps + below : warps;
        warps = warps + all;
    }
    if (teams.span <= WARP) return warps;

    Total *of_warps = shared_array<Total, THREADS>(), tile = {}, before = {};
    if (lane == column) of_warps[threadIdx.x / WARP * teams.spacing + column] = warps;
    __syncthreads();
    for (u32 warp = 0; warp < teams.span / WARP; warp++) {
        if (warp == threadIdx.x / WARP) before = tile;
        tile = tile + of_warps[warp * teams.spacing + column];
    }
    // The next tile writes `of_warps` again.
    __syncthreads();
    UNROLLED(j, CHUNKS) totals[j] = before + totals[j];
    return tile;
}

// Floats keep their type and are rounded once, and integers become i64s.
template <class T> DEVICE void store(const Strip &out, i64 offset, int lanes, const T (&totals)[LANES]) {
    if constexpr (IS_FLOAT) {
        Value rounded[LANES];
        UNROLLED(lane, LANES) rounded[lane] = IS_HALF ? round_to_odd((double)totals[lane]) : (Value)(double)totals[lane];
        out.store(Chunk::of(rounded), {out.ptr + offset, lanes});
    } else {
        UNROLLED(lane, LANES) if (lane < lanes) ((u64 *)out.ptr)[offset + lane * out.lane_step] = (u64)totals[lane];
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) scan(const __grid_constant__ Scan call) {
    const Teams &teams = call.teams;
    i64 group = call.by_parts.into((u64)blockIdx.x), part = blockIdx.x - group * call.parts, row = teams.row(group);
    bool exists = row < call.starts.count;
    Offsets<2> at = call.starts.offsets_in<u64, i64>(row);

    Carry<Total> carry;
    if (call.writes && part > 0) {
        for (i64 i = teams.member(); exists && i < part; i += teams.size) carry.add(call.partial[row * call.parts + i]);
        Total earlier = teams.reduce<WARP>(carry.plus({}), Total{}, Sum());
        carry = {};
        carry.add(earlier);
    }

    // The members of the team in one warp.
    u32 near = min(teams.span, (u32)WARP) >> teams.spacing_shift;
    u32 place = (teams.member() & -near) * CHUNKS + (teams.member() & (near - 1));
    i64 end = min((part + 1) * call.part_len, call.cut.chunks);
#pragma unroll 1
    for (i64 tile = part * call.part_len; tile < end; tile += CHUNKS * teams.size) {
        i64 first = exists ? min(tile + place, end) : call.cut.chunks;
        auto spot = [&](int j) { return Spot{call.x.at(first + j * near, 0) + at[0], call.cut.lanes(first + j * near)}; };
        Chunk chunks[CHUNKS];
        call.x.load(chunks, spot, call.cut.short_lanes && first + (CHUNKS - 1) * near >= call.cut.longer, 0);

        Total running[CHUNKS][LANES], totals[CHUNKS];
        UNROLLED(j, CHUNKS) {
            UNROLLED(lane, LANES) running[j][lane] = carry.term(chunks[j][lane]);
            UNROLLED(lane, LANES - 1) running[j][lane + 1] = running[j][lane] + running[j][lane + 1];
            totals[j] = running[j][LANES - 1];
        }
        Total whole = scan_tile(teams, totals);
        if (call.writes) UNROLLED(j, CHUNKS) {
            Total before = carry.plus(totals[j]);
            UNROLLED(lane, LANES) running[j][lane] = before + running[j][lane];
            store(call.out, at[1] + (first + j * near) * call.out.chunk_step, spot(j).lanes, running[j]);
        }
        carry.add(whole);
    }
    if (!call.writes && exists && teams.member() == 0) call.partial[row * call.parts + part] = carry.plus({});
}

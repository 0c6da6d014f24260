// The layer norm of each row if the source defines CENTRES as true, and otherwise the RMS norm.
#pragma once
#include "largest.cuh"
#include "tiles.cuh"

// Squares that underflow add nothing to a spread above this.
constexpr Real LEAST_SPREAD = SIZE == 8 ? (Real)1e-290 : (Real)1e-30;

// The chunks of the weight and of the bias that a thread has registers for at once.
constexpr int BATCH = FORM == PACKED ? 2 : 1;

// Mirrors the Rust type of this name.
struct Norm {
    Rows rows;
    Strip weight, bias;
    double epsilon, len;
};

// The sums of the distances from the mean, and of their squares.
struct Deviations {
    Real plain, squares;
};

// What a norm subtracts from a row, and the square of what it then divides by.
struct Moments {
    // The residue is what rounding took from the mean, which matters in a row that is far from zero.
    Real residue, spread;

    // Every thread of the block calls it, with its own sums.
    DEVICE Moments(const Norm &norm, Deviations mine, Real epsilon) {
        const Teams &teams = norm.rows.teams;
        auto add = [](Deviations a, Deviations b) { return Deviations{a.plain + b.plain, a.squares + b.squares}; };
        if (CENTRES) mine = teams.reduce<SPACING>(mine, {}, add);
        else mine.squares = teams.reduce<SPACING>(mine.squares, (Real)0, Sum());
        residue = CENTRES ? mine.plain / (Real)norm.len : 0;
        Real variance = mine.squares / (Real)norm.len - residue * residue;
        spread = (variance < 0 ? 0 : variance) + epsilon;
    }
};

DEVICE Real affine(Real unit, Real weight, Real bias) { return CENTRES ? fma(unit, weight, bias) : unit * weight; }

// One thread's share of a row, which it reads an element at a time, or not at all unless the row is `wanted`.
struct SlowRow {
    const Rows &rows;
    i64 start;
    bool wanted;

    template <class Use> DEVICE void each(Use use) const {
#pragma unroll 1
        for (i64 chunk = rows.teams.member(); wanted && chunk < rows.cut.chunks; chunk += rows.teams.size)
#pragma unroll 1
            for (int lane = 0; lane < rows.cut.lanes(chunk); lane++) use(decode(rows.x.at(chunk, lane)[start]), chunk, lane);
    }
};

// Does a row whose squares overflow or underflow, times a power of two that brings it near one. All the threads
// that reduce together call it.
__device__ __noinline__ void rescaled_row(const Norm &norm, bool wanted) {
    // The largest exponent whose negative is a normal one too.
    constexpr int FARTHEST = SIZE == 8 ? 1022 : 126;
    const Rows &rows = norm.rows;
    Offsets<2> at = rows.starts.offsets_in<u64, i64>(rows.teams.row(blockIdx.x));
    SlowRow row = {rows, at[0], wanted};

    Real top = 0;
    row.each([&](Real x, i64, int) { top = Max()(top, fabs(x)); });
    double size = fmax((double)rows.teams.reduce<SPACING>(top, (Real)0, Max()), sqrt(norm.epsilon));
    int power = 0;
    if (isfinite(size)) frexp(size, &power);
    double factor = __longlong_as_double((i64)(1023 - max(-FARTHEST, min(power, FARTHEST))) << 52);
    Real scale = (Real)factor, mean = 0;

    RunningSum<Real> terms, plain, squares;
    if (CENTRES) row.each([&](Real x, i64, int) { terms.add(x * scale); });
    if (CENTRES) mean = rows.teams.reduce<SPACING>(terms.total, (Real)0, Sum()) / (Real)norm.len;
    row.each([&](Real x, i64, int) {
        Real deviation = x * scale - mean;
        plain.add(deviation);
        squares.add(deviation * deviation);
    });
    Real epsilon = norm.epsilon == 0 ? 0 : fmax((Real)(norm.epsilon * factor * factor), LEAST_SPREAD);
    Moments found(norm, {plain.total, squares.total}, epsilon);
    Real by = 1 / sqrt(found.spread);
    row.each([&](Real x, i64 chunk, int lane) {
        Real weight = decode(*norm.weight.at(chunk, lane)), bias = decode(*norm.bias.at(chunk, lane));
        rows.out.at(chunk, lane)[at[1]] = encode(affine((x * scale - mean - found.residue) * by, weight, bias));
    });
}

TEAM_KERNEL(BLOCK, normalize, Norm) {
    const Teams &teams = call.rows.teams;
    Row row(call.rows, 0);
    Real mean = 0;
    if (CENTRES) {
        TileSum terms;
        row.pass<true>([&](Real *x) { terms.add([&](int i) { return x[i]; }); });
        mean = terms.over(teams) / (Real)call.len;
    }

    auto centre = [&](Real *x) {
        if (CENTRES) UNROLLED(i, HELD) x[i] -= i % LANES < row.lanes(i / LANES) ? mean : 0;
    };
    TileSum plain, squares;
    row.pass<!CENTRES>([&](Real *x) {
        centre(x);
        plain.add([&](int i) { return x[i]; });
        squares.add<CHUNKS>([&](int j) {
            Real few = x[j * LANES] * x[j * LANES];
            UNROLLED(lane, LANES) if (lane > 0) few = fma(x[j * LANES + lane], x[j * LANES + lane], few);
            return few;
        });
    });
    Moments found(call, {plain.sum.total, squares.sum.total}, (Real)call.epsilon);

    bool is_extreme = !row.is_empty() && !(found.spread >= LEAST_SPREAD && found.spread <= largest<Real>());
    Real by = 1 / sqrt(found.spread);
    if (!is_extreme) row.pass<false>([&](Real *x) {
        if (FORM == LONG) centre(x);
        UNROLLED(batch, CHUNKS / BATCH) {
            Chunk weights[BATCH], biases[BATCH] = {};
            row.load(weights, call.weight, 0, batch * BATCH, 0);
            if (CENTRES) row.load(biases, call.bias, 0, batch * BATCH, 0);
            UNROLLED(j, BATCH) {
                Real *values = x + (batch * BATCH + j) * LANES;
                UNROLLED(lane, LANES) values[lane] = affine((values[lane] - found.residue) * by, weights[j][lane], biases[j][lane]);
                row.write(batch * BATCH + j);
            }
        }
    });
    if (teams.any(is_extreme)) rescaled_row(call, is_extreme);
}

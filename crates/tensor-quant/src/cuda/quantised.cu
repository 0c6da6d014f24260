// Quantised weights: a product of few rows, and the ways to and from floats.
#include "activation.cuh"
#include "layout.cuh"

// The rows that share one reading of the weights.
constexpr int ROWS = 4;

enum Operand { A, C, BIAS, RESIDUAL };

// It mirrors the Rust type of its name.
struct Product {
    // An operand that is left out is null.
    float *operands[4];
    i64 across[4];
    double scale;
    int activation, accumulate;
    Axes<4> rows;
};

DEVICE void finish(const Product &p, i64 row, i64 column, float sum) {
    Offsets<4> at = p.rows.offsets(row);
    auto element = [&](int x) -> float & { return p.operands[x][at[x] + column * p.across[x]]; };
    float y = (float)(sum * p.scale);
    if (p.operands[BIAS]) y += element(BIAS);
    y = activated(p.activation, y);
    if (p.operands[RESIDUAL]) y += element(RESIDUAL);
    element(C) = p.accumulate ? y + element(C) : y;
}

// A block takes a panel and up to ROWS rows. Each of its threads has one column, and every 16th group.
KERNEL few_rows(const __grid_constant__ Weights w, const __grid_constant__ Product p) {
    constexpr int SHARES = THREADS / PANEL;
    __shared__ float shares[ROWS][SHARES][PANEL];
    int mine = threadIdx.x % PANEL, share = threadIdx.x / PANEL;
    u32 bands = (u32)(p.rows.count + ROWS - 1) / ROWS;
    FOR_BLOCKS(task, (w.n + PANEL - 1) / PANEL * bands) {
        i64 column = (i64)((u32)task / bands) * PANEL + mine, top = (u32)task % bands * ROWS;
        float sums[ROWS] = {};
        for (i64 group = share; group < w.groups; group += SHARES) {
            float x[GROUP];
            Group(w, column, group).read(w.scales, x);
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                if (top + r >= p.rows.count) break;
                const float *a = p.operands[A] + p.rows.offsets(top + r)[A] + group * GROUP * p.across[A];
#pragma unroll
                for (int i = 0; i < GROUP; i++) sums[r] = fmaf(a[i * p.across[A]], x[i], sums[r]);
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) shares[r][share][mine] = sums[r];
        __syncthreads();
        if (share < ROWS && top + share < p.rows.count && column < w.n) {
            float sum = 0;
            for (int i = 0; i < SHARES; i++) sum += shares[share][i][mine];
            finish(p, top + share, column, sum);
        }
        // The next task writes the shares again.
        __syncthreads();
    }
}

// A thread takes a group of a column. `places` has each index, or with no indices the column's number, and the start of
// its values in `out`. A program reports a bad index only when its run ends, so such an index gives zeros.
KERNEL dequantize(const __grid_constant__ Weights w, Elements indices, const __grid_constant__ Axes<2> places,
                  Divisor by_places, float *out, i64 along) {
    FOR_THREADS(task, places.count * w.groups) {
        i64 group = by_places.into((u64)task), place = task - group * places.count;
        Offsets<2> at = places.offsets(place);
        i64 given = indices.ptr ? indices.integer(at[0]) : place, column = given < 0 ? given + w.n : given;
        float x[GROUP] = {};
        if ((u64)column < (u64)w.n) Group(w, column, group).read(w.scales, x);
#pragma unroll
        for (int i = 0; i < GROUP; i++) out[at[1] + (group * GROUP + i) * along] = x[i];
    }
}

// A thread makes a group of a column, the padding included, as `blocks.rs` does. `fits` has a byte for each column,
// which it clears if the group cannot be held.
KERNEL quantize(const __grid_constant__ Weights w, Divisor by_columns, Elements from, i64 down, i64 across, u8 *fits) {
    i64 columns = (w.n + PANEL - 1) / PANEL * PANEL;
    FOR_THREADS(task, columns * w.groups) {
        i64 number = by_columns.into((u64)task), column = task - number * columns;
        auto x = [&](int i) { return column < w.n ? (float)from.real<double>((number * GROUP + i) * down + column * across) : 0; };
        float extreme = 0;
        bool has_nan = false;
#pragma unroll 1
        for (int i = 0; i < GROUP; i++) {
            float value = x(i);
            extreme = fabs(value) > fabs(extreme) ? value : extreme, has_nan |= value != value;
        }
        float scale = w.bits == 8 ? fabs(extreme) / 127 : extreme / -8, inverse = isfinite(1 / scale) ? 1 / scale : 0;
        Group group(w, column, number);
        group.half(group.group) = to_f16(scale);
        if (has_nan || !isfinite(from_f16(to_f16(scale)))) fits[column] = 0;
#pragma unroll 1
        for (int line = 0; line < w.bits; line++) {
            u32 word = 0;
#pragma unroll 1
            for (int i = 0; i < GROUP / w.bits; i++) {
                float scaled = x(line * (GROUP / w.bits) + i) * inverse;
                i64 value = w.bits == 8 ? to_integer(scaled + copysign(0.49999997f, scaled), -128, 127) + 128
                                        : to_integer(scaled + 8.5f, 0, 15);
                word |= (u32)value << (i % 4 * 8 + i / 4 * 4);
            }
            group.words[line * PANEL] = word;
        }
    }
}

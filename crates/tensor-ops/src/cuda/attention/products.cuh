// The two products of attention on tensor cores, for a warp's 16 rows and one *step* of keys.
//
// A tensor core's operands have at most 11 bits. So an f32, which a weight always is, goes in as the sum of a high
// part and a low part, and the product of two low parts is left out.
//
// Both results are fragments: `x[j][i]` is in the warp's row `lane / 4 + i / 2 * 8`, and in the column
// `8 * j + lane % 4 * 2 + i % 2`.
#pragma once
#include "attention/tile.cuh"

constexpr int BLOCK_ROWS = WARPS * 16;
typedef Tile<BLOCK_ROWS, DEPTH> QueryTile;
typedef Tile<TILE, DEPTH> KeyTile;
typedef Tile<TILE, WIDTH> ValueTile;
typedef float Scores[STEP / 8][4];
typedef float Sums[WIDTH / 8][4];

// The slices of 32 bytes in a query.
constexpr int SLICES = DEPTH * SIZE / 32;

// A warp's queries, as the left operands of products.
struct Queries {
    QueryTile tile;
    int top;
    u32 held[HOLDS_QUERIES ? SLICES : 1][4];

    DEVICE void load(u32 (&to)[4], int slice) const {
        load_matrices<false>(to, tile.moved(tile.address(top + lane() % 16, lane() / 16), 0, 2 * slice));
    }
    // It is called once the tile is loaded.
    DEVICE void hold() {
        if constexpr (HOLDS_QUERIES) EACH(slice, SLICES) load(held[slice], slice);
    }
    DEVICE void get(u32 (&to)[4], int slice) const {
        if constexpr (HOLDS_QUERIES) EACH(i, 4) to[i] = held[slice][i];
        else load(to, slice);
    }
};

// Loads a slice of 16 keys, as the right operands of two products.
DEVICE void load_keys(u32 (&to)[4], KeyTile keys, int first, int sixteen, int slice) {
    u32 mine = keys.address(first + lane() % 8 + lane() / 16 * 8, lane() / 8 % 2);
    load_matrices<false>(to, keys.moved(mine, 16 * sixteen, 2 * slice));
}

// Four registers of an operand in two parts.
struct Parts {
    u32 high[4], low[4];
};

#if SINGLES

// The high part is rounded to TF32. The tensor core itself cuts the low part short.
DEVICE Parts split(const u32 (&x)[4]) {
    Parts parts;
    EACH(i, 4) {
        parts.high[i] = (x[i] + 0x1000) & 0xffffe000;
        parts.low[i] = __float_as_uint(__uint_as_float(x[i]) - __uint_as_float(parts.high[i]));
    }
    return parts;
}

DEVICE void multiply_keys(Scores &scores, const Queries &queries, KeyTile keys, int first) {
    // A tensor core rounds each sum towards zero, so the small terms are kept apart from the large.
    Scores small;
    EACH(j, STEP / 8) EACH(i, 4) scores[j][i] = small[j][i] = 0;
    EACH(slice, SLICES) {
        u32 bits[4];
        queries.get(bits, slice);
        Parts q = split(bits);
        EACH(pair, STEP / 16) {
            load_keys(bits, keys, first, pair, slice);
            Parts k = split(bits);
            EACH(j, 2) {
                mma_tf32(small[2 * pair + j], q.low, k.high[2 * j], k.high[2 * j + 1]);
                mma_tf32(scores[2 * pair + j], q.high, k.high[2 * j], k.high[2 * j + 1]);
                mma_tf32(small[2 * pair + j], q.high, k.low[2 * j], k.low[2 * j + 1]);
            }
        }
    }
    EACH(j, STEP / 8) EACH(i, 4) scores[j][i] += small[j][i];
}

// The column of the result that a fragment's column holds. They are permuted so that a lane reads whole chunks.
DEVICE int result_column(int j, int column) { return j / 4 * 32 + 4 * column + j % 4; }

// The keys are permuted too, so that a lane already has the weights that it gives.
DEVICE void add_values(Sums &sums, const Scores &weights, ValueTile values, int first) {
    u32 mine = values.offset(first + lane() % 4 * 2, lane() / 4);
    EACH(j, STEP / 8) {
        const float(&w)[4] = weights[j];
        Parts p = split({__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]), __float_as_uint(w[3])});
        EACH(panel, WIDTH / 32) {
            Parts v[2];
            EACH(key, 2) {
                uint4 x = *(const uint4 *)(dynamic_shared() + values.moved(mine, 8 * j + key, 8 * panel));
                v[key] = split({x.x, x.y, x.z, x.w});
            }
            EACH(i, 4) mma_tf32(sums[4 * panel + i], p.low, v[0].high[i], v[1].high[i]);
            EACH(i, 4) mma_tf32(sums[4 * panel + i], p.high, v[0].low[i], v[1].low[i]);
            EACH(i, 4) mma_tf32(sums[4 * panel + i], p.high, v[0].high[i], v[1].high[i]);
        }
    }
}

#else

DEVICE u32 to_pair(float first, float second) {
    return TYPE == F16 ? to_f16_pair(first, second) : to_bf16_pair(first, second);
}
DEVICE float from_pair(u32 pair, int which) {
    if (TYPE == F16) return from_f16(pair >> 16 * which);
    return __uint_as_float(which == 0 ? pair << 16 : pair & 0xffff0000);
}

// The weights of 16 keys, as the left operands of products.
DEVICE Parts split(const Scores &weights, int sixteen) {
    Parts parts;
    EACH(i, 4) {
        const float *w = &weights[2 * sixteen + i / 2][i % 2 * 2];
        parts.high[i] = to_pair(w[0], w[1]);
        parts.low[i] = to_pair(w[0] - from_pair(parts.high[i], 0), w[1] - from_pair(parts.high[i], 1));
    }
    return parts;
}

DEVICE int result_column(int j, int column) { return 8 * j + column; }

#if WARPGROUPS

template <bool TRANSPOSE> DEVICE void wgmma(float (*c)[4], const u32 (&a)[4], u64 b, bool add) {
    TYPE == F16 ? wgmma_f16<TRANSPOSE>(c, a, b, add) : wgmma_bf16<TRANSPOSE>(c, a, b, add);
}
template <class T, int N> DEVICE void pin(T (&all)[N]) { EACH(i, N) pin(all[i]); }

DEVICE void multiply_keys(Scores &scores, const Queries &queries, KeyTile keys, int first) {
    u32 q[SLICES][4];
    EACH(slice, SLICES) queries.get(q[slice], slice);
    begin_products();
    EACH(slice, SLICES) wgmma<false>(scores, q[slice], keys.descriptor(first, 2 * slice), slice > 0);
    await_products();
    pin(scores);
}

DEVICE void add_values(Sums &sums, const Scores &weights, ValueTile values, int first) {
    Parts p[STEP / 16];
    EACH(j, STEP / 16) {
        p[j] = split(weights, j);
        pin(p[j].high);
        if (TWO_PARTS) pin(p[j].low);
    }
    pin(sums);
    begin_products();
    EACH(j, STEP / 16) EACH(panel, WIDTH / 64) {
        u64 v = values.descriptor(first + 16 * j, 8 * panel);
        if (TWO_PARTS) wgmma<true>(sums + 8 * panel, p[j].low, v, true);
        wgmma<true>(sums + 8 * panel, p[j].high, v, true);
    }
    await_products();
    pin(sums);
}

#else

DEVICE void mma(float (&c)[4], const u32 (&a)[4], const u32 *b) {
    TYPE == F16 ? mma_f16(c, a, b[0], b[1]) : mma_bf16(c, a, b[0], b[1]);
}

DEVICE void multiply_keys(Scores &scores, const Queries &queries, KeyTile keys, int first) {
    EACH(j, STEP / 8) EACH(i, 4) scores[j][i] = 0;
    EACH(slice, SLICES) {
        u32 q[4], k[4];
        queries.get(q, slice);
        EACH(pair, STEP / 16) {
            load_keys(k, keys, first, pair, slice);
            EACH(j, 2) mma(scores[2 * pair + j], q, k + 2 * j);
        }
    }
}

DEVICE void add_values(Sums &sums, const Scores &weights, ValueTile values, int first) {
    u32 mine = values.address(first + lane() % 16, lane() / 16);
    EACH(sixteen, STEP / 16) {
        Parts p = split(weights, sixteen);
        EACH(pair, WIDTH / 16) {
            u32 v[4];
            load_matrices<true>(v, values.moved(mine, 16 * sixteen, 2 * pair));
            if (TWO_PARTS) EACH(j, 2) mma(sums[2 * pair + j], p.low, v + 2 * j);
            EACH(j, 2) mma(sums[2 * pair + j], p.high, v + 2 * j);
        }
    }
}

#endif
#endif

// Attention with an online softmax: a block takes some queries of one head past all its keys, a tile
// at a time, and holds the scores of that tile alone.
//
// Each warp has ROWS queries. A lane has one key while scores are made, then every WARPth column of
// the result. Long rows of q and k go through in slices. Wide values are shared among blocks.
#include "line.cuh"
#include "sum.cuh"

// The queries of a block, and the keys of a tile.
constexpr int TILE = 32;
constexpr int ROWS = TILE / (THREADS / WARP);
// The bytes that a tile holds of a row of q or k, and of a row of v.
constexpr int DEPTH_BYTES = 256;
constexpr int WIDTH_BYTES = 512;
// The terms of a score that are unrolled.
constexpr int STEP = 8;

// These two mirror the Rust types of their names.

struct Matrix {
    Elements elements;
    i64 down, along;
};

struct Problem {
    Matrix q, k, v, mask, out;
    // The start of each head in those five.
    Axes<5> heads;
    i64 queries, keys, d, dv;
    double scale;
    int causal;
};

DEVICE i64 least(i64 a, i64 b) { return a < b ? a : b; }

// Copies up to TILE rows and WIDTH columns from `first` on, with zeros past the matrix's ends.
template <int WIDTH, class Real, int PITCH>
DEVICE void load(Real (&tile)[TILE][PITCH], const Matrix &from, i64 first, i64 rows, i64 columns) {
    // Neighbouring threads go the way that the matrix is packed.
    bool by_column = from.down == 1 && from.along != 1;
#pragma unroll 4
    for (int i = threadIdx.x; i < TILE * WIDTH; i += THREADS) {
        int row = by_column ? i % TILE : i / WIDTH, column = by_column ? i / TILE : i % WIDTH;
        bool inside = row < rows && column < columns;
        tile[row][column] = inside ? from.elements.real<Real>(first + row * from.down + column * from.along) : 0;
    }
}

template <class Real> struct alignas(16) Tiles {
    static constexpr int DEPTH = DEPTH_BYTES / sizeof(Real), WIDTH = WIDTH_BYTES / sizeof(Real);
    Real q[TILE][DEPTH];
    // The spare column gives each lane's key a memory bank of its own.
    Real k[TILE][DEPTH + 1];
    Real v[TILE][WIDTH];
    // By query and key. A masked key's is negative, since zero would not hide a NaN in its value.
    Real weights[TILE][TILE];
};

// What a lane holds of one query.
template <class Real> struct Query {
    static constexpr int COLUMNS = Tiles<Real>::WIDTH / WARP;
    // The score that has weight one, which the whole warp agrees on.
    Real reference = -infinity();
    // The weights of this lane's keys, and the weighted values in this lane's columns.
    RunningSum<Real> weight, values[COLUMNS];

    // The weight of this lane's key, which it adds to the total. Every lane calls it.
    DEVICE Real weigh(Real score) {
        Real top = warp_reduce(score, Max());
        // The reference lags a little. So each rescaling shrinks the errors of those before it, and
        // scores that creep upwards do not pile up an error for every tile.
        if (top > reference + 1) {
            Real factor = exp(reference - top);
            weight.scale(factor);
#pragma unroll
            for (int c = 0; c < COLUMNS; c++) values[c].scale(factor);
            reference = top;
        }
        // With no score above -inf, subtracting the reference would make NaN.
        Real power = score == -infinity() ? 0 : exp(score - reference);
        weight.add(power);
        return power;
    }
};

// Adds the products of the tiles' first `depth` columns to the scores of this lane's key.
template <class Real> DEVICE void add_scores(const Tiles<Real> &tiles, int depth, Real (&scores)[ROWS]) {
    int lane = threadIdx.x % WARP, mine = threadIdx.x / WARP * ROWS;
    Real dots[ROWS] = {};
    for (int first = 0; first < depth; first += STEP) {
#pragma unroll
        for (int i = 0; i < STEP; i++) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) dots[r] = fma(tiles.q[mine + r][first + i], tiles.k[lane][first + i], dots[r]);
        }
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) scores[r] += dots[r];
}

// Adds the tile's weighted values, in its first `width` columns.
template <class Real> DEVICE void add_values(const Tiles<Real> &tiles, int width, Query<Real> (&queries)[ROWS]) {
    int lane = threadIdx.x % WARP, mine = threadIdx.x / WARP * ROWS;
#pragma unroll
    for (int c = 0; c < Query<Real>::COLUMNS; c++) {
        if (c * WARP >= width) break;
        Real shares[ROWS] = {};
#pragma unroll 8
        for (int key = 0; key < TILE; key++) {
            Real value = tiles.v[key][c * WARP + lane];
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                Real weight = tiles.weights[mine + r][key];
                if (!(weight < 0)) shares[r] = fma(weight, value, shares[r]);
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++) queries[r].values[c].add(shares[r]);
    }
}

// The power of two that brings `top` below 2^480, so that any sum of products of such numbers fits.
DEVICE double shrinking(double top) {
    int power;
    frexp(top, &power);
    return ldexp(1.0, min(480 - power, 0));
}

// The keys that one query attends to.
struct Keys {
    const Matrix &mask;
    i64 first_flag, reach;

    // Stops at the first key for which `visit` gives false, and then gives false itself.
    template <class Visit> DEVICE bool all(Visit visit) const {
#pragma unroll 1
        for (i64 key = 0; key < reach; key++) {
            bool attends = !mask.elements.ptr || mask.elements.at<u8>(first_flag + key * mask.along);
            if (attends && !visit(key)) return false;
        }
        return true;
    }
};

// Computes one element of the result again, slowly, in f64 and in such an order that nothing overflows.
// The query has a key. If anything that it reads is not finite, the element stays as it is.
DEVICE void mend(const Problem &p, Offsets<5> head, i64 query, i64 reach, i64 column) {
    auto at = [&](const Matrix &x, i64 first, i64 row, i64 i) {
        return x.elements.real<double>(first + row * x.down + i * x.along);
    };
    Keys keys = {p.mask, head[3] + query * p.mask.down, reach};
    double q_top = 0, k_top = 0;
    bool finite = keys.all([&](i64 key) {
#pragma unroll 1
        for (i64 i = 0; i < p.d; i++) {
            q_top = Max()(q_top, fabs(at(p.q, head[0], query, i)));
            k_top = Max()(k_top, fabs(at(p.k, head[1], key, i)));
        }
        return isfinite(q_top) && isfinite(k_top) && isfinite(at(p.v, head[2], key, column));
    });
    if (!finite) return;

    double q_scale = copysign(shrinking(q_top), p.scale), k_scale = shrinking(k_top);
    auto dot = [&](i64 key) {
        double sum = 0;
#pragma unroll 1
        for (i64 i = 0; i < p.d; i++) sum += at(p.q, head[0], query, i) * q_scale * (at(p.k, head[1], key, i) * k_scale);
        return sum;
    };
    // Half of the result, which rounding cannot carry past the largest float.
    double best = -infinity(), total = 0, half = 0;
    auto weight = [&](i64 key) { return exp((dot(key) - best) * p.scale / q_scale / k_scale); };
    keys.all([&](i64 key) { return best = fmax(best, dot(key)), true; });
    keys.all([&](i64 key) { return total += weight(key), true; });
    keys.all([&](i64 key) { return half += 0.5 * weight(key) / total * at(p.v, head[2], key, column), true; });
    double result = isinf(2 * half) ? copysign(largest<double>(), half) : 2 * half;
    p.out.elements.store(head[4] + query * p.out.down + column * p.out.along, result);
}

template <class Real> DEVICE void attend(const Problem &p) {
    __shared__ Tiles<Real> tiles;
    constexpr int DEPTH = Tiles<Real>::DEPTH, WIDTH = Tiles<Real>::WIDTH;
    int lane = threadIdx.x % WARP, mine = threadIdx.x / WARP * ROWS;
    i64 down = (p.queries + TILE - 1) / TILE, across = (p.dv + WIDTH - 1) / WIDTH;
    Real scale = (Real)p.scale;

    FOR_BLOCKS(task, p.heads.count * down * across) {
        Offsets<5> head = p.heads.offsets(task / (down * across));
        i64 top = task / across % down * TILE, left = task % across * WIDTH;
        int rows = (int)least(TILE, p.queries - top), width = (int)least(WIDTH, p.dv - left);
        // How many keys, from the first, causality leaves to one of the block's rows.
        auto reach = [&](int row) { return p.causal ? p.keys - (p.queries - 1 - (top + row)) : p.keys; };
        // A warp with no query only helps to load.
        bool works = mine < rows;
        Query<Real> queries[ROWS];
        // A bit for each query that attends to one of this lane's keys, and for each of the lane's
        // results that may have overflowed.
        u32 has_key = 0, doubtful = 0;

        for (i64 first = 0, keys = reach(rows - 1); first < keys; first += TILE) {
            Real scores[ROWS] = {};
            for (i64 slice = 0; slice < p.d; slice += DEPTH) {
                if (slice > 0) __syncthreads();
                if (first == 0 || p.d > DEPTH)
                    load<DEPTH>(tiles.q, p.q, head[0] + top * p.q.down + slice * p.q.along, rows, p.d - slice);
                load<DEPTH>(tiles.k, p.k, head[1] + first * p.k.down + slice * p.k.along, keys - first, p.d - slice);
                __syncthreads();
                if (works) add_scores(tiles, (int)least(DEPTH, p.d - slice), scores);
            }
            // With a slice, its barrier has waited for the readers of the last values and weights.
            if (p.d == 0) __syncthreads();
            load<WIDTH>(tiles.v, p.v, head[2] + first * p.v.down + left * p.v.along, keys - first, width);
            if (works) {
#pragma unroll
                for (int r = 0; r < ROWS; r++) {
                    i64 key = first + lane, flag = head[3] + (top + mine + r) * p.mask.down + key * p.mask.along;
                    bool attends = mine + r < rows && key < reach(mine + r) &&
                                   (!p.mask.elements.ptr || p.mask.elements.at<u8>(flag));
                    Real weight = queries[r].weigh(attends ? scores[r] * scale : (Real)-infinity());
                    tiles.weights[mine + r][lane] = attends ? weight : -1;
                    has_key |= attends << r;
                }
            }
            // This also frees q and k for the next tile.
            __syncthreads();
            if (works) add_values(tiles, width, queries);
        }

#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            if (mine + r >= rows) break;
            Real total = warp_reduce(queries[r].weight.total, Sum());
            bool attended = __any_sync(ALL_LANES, has_key >> r & 1);
#pragma unroll
            for (int c = 0; c < Query<Real>::COLUMNS; c++) {
                int column = c * WARP + lane;
                i64 place = head[4] + (top + mine + r) * p.out.down + (left + column) * p.out.along;
                // With no weight at all, the sums are zero too.
                Real result = queries[r].values[c].total / (total == 0 ? 1 : total);
                if (column >= width) continue;
                p.out.elements.store(place, result);
                doubtful |= (attended && (total == 0 || !isfinite(result))) << (c * ROWS + r);
            }
        }
#pragma unroll 1
        for (; doubtful != 0; doubtful &= doubtful - 1) {
            int bit = __ffs(doubtful) - 1, row = mine + bit % ROWS;
            mend(p, head, top + row, reach(row), left + bit / ROWS * WARP + lane);
        }
    }
}

// Registers are capped so that two blocks fit a multiprocessor, and one can compute while the other loads.
extern "C" __global__ void __launch_bounds__(THREADS, 2) attention_singles(Problem problem) { attend<float>(problem); }
// Doubles need all the registers that one block can have.
extern "C" __global__ void __launch_bounds__(THREADS, 1) attention_doubles(Problem problem) { attend<double>(problem); }

// Attention without tensor cores, for the element type `TYPE` and any head size. A block takes its keys a tile at a
// time, and holds the scores of that tile alone. `kernels.rs` defines the constants.
//
// Each warp has ROWS rows. A lane has one key while scores are made, then every WARPth column of
// the result. Long rows of q and k go through in slices.
#include "attention/mend.cuh"
#include "sum.cuh"

// TILE is the rows of a block, and the keys of a tile.
constexpr int ROWS = TILE / (THREADS / WARP);
// The elements that a tile holds of a row of q or k, and of a row of v.
constexpr int DEPTH = 256 / sizeof(Real), WIDTH = WIDTH_BYTES / sizeof(Real);
// The terms of a score that are unrolled.
constexpr int STEP = 8;

DEVICE Real element(const Matrix &x, i64 offset) { return Elements{x.elements.ptr, TYPE}.real<Real>(offset); }

// Copies up to TILE rows and COLUMNS columns, with zeros past the matrix's ends. `first(row)` is where a row starts.
template <int COLUMNS, int PITCH, class First>
DEVICE void load(Real (&tile)[TILE][PITCH], const Matrix &from, First first, i64 rows, i64 columns) {
    // Neighbouring threads go the way that the matrix is packed.
    bool by_column = from.down == 1 && from.along != 1;
#pragma unroll 4
    for (int i = threadIdx.x; i < TILE * COLUMNS; i += THREADS) {
        int row = by_column ? i % TILE : i / COLUMNS, column = by_column ? i / TILE : i % COLUMNS;
        tile[row][column] = row < rows && column < columns ? element(from, first(row) + column * from.along) : 0;
    }
}

struct alignas(16) Tiles {
    Real q[TILE][DEPTH];
    // The spare column gives each lane's key a memory bank of its own.
    Real k[TILE][DEPTH + 1];
    Real v[TILE][WIDTH];
    // By row and key. A masked key's is negative, since zero would not hide a NaN in its value.
    Real weights[TILE][TILE];
    Row rows[TILE];
};

// What a lane holds of one row.
struct Query {
    static constexpr int COLUMNS = WIDTH / WARP;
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
DEVICE void add_scores(const Tiles &tiles, int depth, Real (&scores)[ROWS]) {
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
DEVICE void add_values(const Tiles &tiles, int width, Query (&queries)[ROWS]) {
    int lane = threadIdx.x % WARP, mine = threadIdx.x / WARP * ROWS;
#pragma unroll
    for (int c = 0; c < Query::COLUMNS; c++) {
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

// Takes the block's rows past the keys of its task. Gives a bit for each row that attends to one of this lane's keys.
DEVICE u32 attend(const Problem &p, const Task<u64> &task, const Head &head, Tiles &tiles, int rows, int width,
                  Query (&queries)[ROWS]) {
    int lane = threadIdx.x % WARP, mine = threadIdx.x / WARP * ROWS;
    // A warp with no row only helps to load.
    bool works = mine < rows;
    i64 begin = task.split * p.span, end = min(begin + p.span, tiles.rows[rows - 1].reach);
    u32 has_key = 0;
    for (i64 first = begin; first < end; first += TILE) {
        Real scores[ROWS] = {};
        for (i64 slice = 0; slice < p.d; slice += DEPTH) {
            if (slice > 0) __syncthreads();
            auto query = [&](int row) { return tiles.rows[row].q + slice * p.q.along; };
            auto key = [&](int row) { return head.k() + (first + row) * p.k.down + slice * p.k.along; };
            if (first == begin || p.d > DEPTH) load<DEPTH>(tiles.q, p.q, query, rows, p.d - slice);
            load<DEPTH>(tiles.k, p.k, key, end - first, p.d - slice);
            __syncthreads();
            if (works) add_scores(tiles, (int)min((i64)DEPTH, p.d - slice), scores);
        }
        // With a slice, its barrier has waited for the readers of the last values and weights.
        if (p.d == 0) __syncthreads();
        auto value = [&](int row) { return head.v() + (first + row) * p.v.down + (i64)task.strip * WIDTH * p.v.along; };
        load<WIDTH>(tiles.v, p.v, value, end - first, width);
        if (works) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                const Row &row = tiles.rows[mine + r];
                i64 key = first + lane;
                bool attends = key < row.reach && (!p.mask.exists() || p.mask.elements.at<u8>(row.mask + key * p.mask.along));
                Real score = attends ? scores[r] * (Real)p.scale : (Real)-infinity();
                if (attends && p.bias.exists()) score += element(p.bias, row.bias + key * p.bias.along);
                Real weight = queries[r].weigh(score);
                tiles.weights[mine + r][lane] = attends ? weight : -1;
                has_key |= attends << r;
            }
        }
        // This also frees q and k for the next tile.
        __syncthreads();
        if (works) add_values(tiles, width, queries);
    }
    return has_key;
}

// Writes `width` columns of a row's result, or of its partial sums. Says whether the row must be mended.
DEVICE bool write(const Problem &p, const Task<u64> &task, i64 number, const Row &row, int width, const Query &query,
                  bool attends) {
    int lane = threadIdx.x % WARP;
    Real total = warp_reduce(query.weight.total, Sum());
    Partial<Real> partial(p, task.head, number, task.split);
    if (p.splits > 1 && task.strip == 0 && lane == 0) {
        partial.reference() = attends ? fmax(query.reference, -largest<Real>()) : query.reference;
        partial.total() = total;
    }
    bool doubtful = false;
#pragma unroll
    for (int c = 0; c < Query::COLUMNS; c++) {
        if (c * WARP + lane >= width) break;
        i64 column = task.strip * WIDTH + c * WARP + lane;
        if (p.splits > 1) {
            partial.sum(column) = query.values[c].total;
            continue;
        }
        Real result = attends ? query.values[c].total / total : 0;
        Elements{p.out.elements.ptr, TYPE}.store(row.out + column * p.out.along, result);
        doubtful |= !isfinite(result);
    }
    return __any_sync(ALL_LANES, doubtful);
}

// Registers are capped so that two blocks fit a multiprocessor, and one can compute while the other loads. Doubles
// need all the registers that one block can have.
extern "C" __global__ void __launch_bounds__(THREADS, 8 / sizeof(Real)) attention_general(const __grid_constant__ Problem p) {
    __shared__ Tiles tiles;
    FOR_BLOCKS(number, Task<u64>::count(p)) {
        Task<u64> task(p, number);
        Head head(p, task.head);
        i64 top = task.band * TILE, left = task.strip * WIDTH;
        int rows = (int)min((i64)TILE, p.rows - top), width = (int)min((i64)WIDTH, p.dv - left);
        int mine = threadIdx.x / WARP * ROWS;
        // Rows past the last repeat its mask and its bias, so that they need no other care.
        if (threadIdx.x < TILE) tiles.rows[threadIdx.x] = head.row(p, top + min((int)threadIdx.x, rows - 1));
        __syncthreads();

        Query queries[ROWS];
        u32 has_key = attend(p, task, head, tiles, rows, width, queries), doubtful = 0;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            if (mine + r >= rows) break;
            bool attends = __any_sync(ALL_LANES, has_key >> r & 1);
            doubtful |= write(p, task, top + mine + r, tiles.rows[mine + r], width, queries[r], attends) << r;
        }
#pragma unroll 1
        for (; doubtful != 0; doubtful &= doubtful - 1)
            SlowRow<TYPE>{p, head, tiles.rows[mine + __ffs(doubtful) - 1]}.write(left, left + width);
        // The next task writes the rows again.
        __syncthreads();
    }
}

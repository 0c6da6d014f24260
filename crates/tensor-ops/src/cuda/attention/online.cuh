// Attention by an online softmax, for any float type and head size. A block takes its keys a tile at a time, and holds
// the scores of that tile alone. Its *task* is some rows of one head, some columns of the result, and one *split* of the
// keys.
//
// Each warp has ROWS rows. A lane has one key while scores are made, then every WARPth column of
// the result. Long rows of q and k go through in slices.
#include "attention/mend.cuh"
#include "sum.cuh"

// TILE is the rows of a block, and the keys of a tile.
constexpr int TILE = 32, WIDTH_BYTES = 512;
constexpr int ROWS = TILE / (THREADS / WARP);
// The elements that a tile holds of a row of q or k, and of a row of v.
constexpr int DEPTH = 256 / sizeof(Real), WIDTH = WIDTH_BYTES / sizeof(Real);
// The terms of a score that are unrolled.
constexpr int STEP = 8;

// It mirrors the Rust type of its name.
struct Shares {
    // How many tasks share a head's rows, its columns and its keys, and the keys of each split.
    i64 bands, strips, splits, span;
    // With several splits, the `Partial`s of each row.
    Real *partials;
};

struct Task {
    Head head;
    // The split, the first row and the first column, and how many of each it has.
    i64 split, top, left;
    int rows, width;

    Task() = default;
    // Within a head, the last rows come first, since causality gives them the most work.
    DEVICE Task(const Problem &p, const Shares &s, i64 number)
        : head(p, number / (s.strips * s.splits * s.bands)), split(number / s.strips % s.splits),
          top((s.bands - 1 - number / (s.strips * s.splits) % s.bands) * TILE), left(number % s.strips * WIDTH),
          rows((int)min((i64)TILE, p.rows - top)), width((int)min((i64)WIDTH, p.dv - left)) {}
};

// What one split of the keys adds to one row.
struct Partial {
    Real *start;

    DEVICE Partial(const Problem &p, const Shares &s, i64 head, i64 row, i64 split)
        : start(s.partials + ((head * p.rows + row) * s.splits + split) * (p.dv + 2)) {}
    // The score that has weight one. It is -inf only if the row attends to no key.
    DEVICE Real &reference() const { return start[0]; }
    // The sum of the weights, and of the weighted values in a column.
    DEVICE Real &total() const { return start[1]; }
    DEVICE Real &sum(i64 column) const { return start[2 + column]; }
};

// Copies up to TILE rows and COLUMNS columns, with zeros past the matrix's ends. `first(row)` is where a row starts.
template <int COLUMNS, int PITCH, class First>
DEVICE void load(Real (&tile)[TILE][PITCH], const Matrix &from, First first, i64 rows, i64 columns) {
    // Neighbouring threads go the way that the matrix is packed.
    bool by_column = from.down == 1 && from.along != 1;
#pragma unroll 2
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
    Task task;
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
DEVICE u32 attend(const Problem &p, const Shares &s, Tiles &tiles, Query (&queries)[ROWS]) {
    const Task &task = tiles.task;
    const Head &head = task.head;
    const int &rows = task.rows, &width = task.width;
    int lane = threadIdx.x % WARP, mine = threadIdx.x / WARP * ROWS;
    // A warp with no row only helps to load.
    bool works = mine < rows;
    i64 begin = task.split * s.span, end = min(begin + s.span, tiles.rows[rows - 1].reach);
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
        auto value = [&](int row) { return head.v() + (first + row) * p.v.down + task.left * p.v.along; };
        load<WIDTH>(tiles.v, p.v, value, end - first, width);
        if (works) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                const Row &row = tiles.rows[mine + r];
                i64 key = first + lane;
                bool attends = row.attends(p, key);
                Real score = attends ? score_of(p, row, key, scores[r]) : (Real)-infinity();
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

// Writes the task's columns of a row's result, or of its partial sums. Says whether the row must be mended.
DEVICE bool write(const Problem &p, const Shares &s, const Task &task, i64 number, const Row &row, const Query &query,
                  bool attends) {
    int lane = threadIdx.x % WARP;
    Real total = warp_reduce(query.weight.total, Sum());
    Partial partial(p, s, task.head.index, number, task.split);
    if (s.splits > 1 && task.left == 0 && lane == 0) {
        partial.reference() = attends ? fmax(query.reference, -largest<Real>()) : query.reference;
        partial.total() = total;
    }
    bool doubtful = false;
#pragma unroll
    for (int c = 0; c < Query::COLUMNS; c++) {
        if (c * WARP + lane >= task.width) break;
        i64 column = task.left + c * WARP + lane;
        if (s.splits > 1) {
            partial.sum(column) = query.values[c].total;
            continue;
        }
        Real result = attends ? query.values[c].total / total : 0;
        Elements{p.out.elements.ptr, ELEMENT}.store(row.out + column * p.out.along, result);
        doubtful |= !isfinite(result);
    }
    return __any_sync(ALL_LANES, doubtful);
}

// Registers are capped so that two blocks fit a multiprocessor, and one can compute while the other loads. Doubles
// need all the registers that one block can have.
extern "C" __global__ void __launch_bounds__(THREADS, 8 / sizeof(Real))
attend_online(const __grid_constant__ Problem p, const __grid_constant__ Shares s) {
    __shared__ Tiles tiles;
    FOR_BLOCKS(number, p.heads.count * s.bands * s.strips * s.splits) {
        // The task is kept in shared memory, which leaves the registers to the sums.
        if (threadIdx.x == 0) tiles.task = Task(p, s, number);
        __syncthreads();
        const Task &task = tiles.task;
        // Rows past the last repeat its mask and its bias, so that they need no other care.
        if (threadIdx.x < TILE) tiles.rows[threadIdx.x] = task.head.row(p, task.top + min((int)threadIdx.x, task.rows - 1));
        __syncthreads();

        Query queries[ROWS];
        int mine = threadIdx.x / WARP * ROWS;
        u32 has_key = attend(p, s, tiles, queries), doubtful = 0;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            if (mine + r >= task.rows) break;
            bool attends = __any_sync(ALL_LANES, has_key >> r & 1);
            doubtful |= write(p, s, task, task.top + mine + r, tiles.rows[mine + r], queries[r], attends) << r;
        }
#pragma unroll 1
        for (; doubtful != 0; doubtful &= doubtful - 1)
            SlowRow{p, task.head, tiles.rows[mine + __ffs(doubtful) - 1]}.write(task.left, task.left + task.width);
        // The next task writes over this one and its rows.
        __syncthreads();
    }
}

// Merges the splits of each row in a fixed order. A block takes a row.
extern "C" __global__ void __launch_bounds__(THREADS, 2) merge_splits(const __grid_constant__ Problem p, const __grid_constant__ Shares s) {
    // There are at most as many splits as threads.
    __shared__ Real factors[THREADS];
    FOR_BLOCKS(task, p.heads.count * p.rows) {
        // Keys are split only among few rows.
        Head head(p, (u32)task / (u32)p.rows);
        i64 number = task - head.index * p.rows;
        Row row = head.row(p, number);

        Real reference = -infinity(), total = 0;
        if (threadIdx.x < s.splits) {
            Partial mine(p, s, head.index, number, threadIdx.x);
            reference = mine.reference(), total = mine.total();
        }
        Real top = block_reduce(reference, Max());
        bool attends = top != -infinity();
        Real factor = attends ? exp(reference - top) : 0;
        factors[threadIdx.x] = factor;
        total = attends ? block_reduce(factor * total, Sum()) : 1;

        bool doubtful = false;
        for (i64 column = threadIdx.x; column < p.dv; column += THREADS) {
            RunningSum<Real> sum;
#pragma unroll 8
            for (int split = 0; split < (attends ? s.splits : 0); split++)
                sum.add(factors[split] * Partial(p, s, head.index, number, split).sum(column));
            Real result = sum.total / total;
            Elements{p.out.elements.ptr, ELEMENT}.store(row.out + column * p.out.along, result);
            doubtful |= !isfinite(result);
        }
        // The barrier also frees the factors for the next row.
        if (!__syncthreads_or(doubtful)) continue;
        for (i64 left = threadIdx.x / WARP * WARP; left < p.dv; left += THREADS)
            SlowRow{p, head, row}.write(left, min(left + WARP, p.dv));
    }
}

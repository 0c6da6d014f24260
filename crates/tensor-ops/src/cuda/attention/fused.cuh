// Attention on tensor cores, for one element type and head size. `kernels.rs` defines the constants.
//
// A block takes its keys a tile at a time, and loads the next tiles while it works on one. Each warp has 16 rows.
// Where there are few rows, several warps have the same ones and take turns at the steps of a tile.
#include "attention/mend.cuh"
#include "attention/softmax.cuh"

constexpr int STAGES = AHEAD + 1, STAGE_BYTES = KeyTile::BYTES + ValueTile::BYTES;
// The spare floats spread a column over the banks.
constexpr int SUMS_PITCH = WIDTH + 4;

// What the warps hand to each other at the end, in place of the tiles. It has a row for each row of each warp.
struct alignas(16) Handover {
    float sums[BLOCK_ROWS][SUMS_PITCH];
    float references[BLOCK_ROWS], totals[BLOCK_ROWS];
    // What each warp's sums are multiplied by.
    float factors[BLOCK_ROWS];
};

struct Shared {
    union {
        char tiles[QueryTile::BYTES + STAGES * STAGE_BYTES];
        Handover handover;
    };
    Row rows[BLOCK_ROWS];
    u8 spoiled[TILE];
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch asks for enough shared memory");

// One thread's part in a task.
struct Worker {
    const Problem &p;
    Shared &shared;
    Task<u32> task;
    Head head;
    // The block's first row and column, and how many of each it has.
    int top, rows, left, columns;
    // The warp's first row within the block, and its place among the warps that have that row.
    int warp_top, turn;

    DEVICE Worker(const Problem &p, u32 number)
        : p(p), shared(*(Shared *)dynamic_shared()), task(p, number), head(p, task.head) {
        int warp = uniform(threadIdx.x / WARP), band_rows = BLOCK_ROWS / key_warps();
        top = task.band * band_rows, rows = min(band_rows, (int)p.rows - top);
        left = task.strip * WIDTH, columns = min(WIDTH, (int)p.dv - left);
        warp_top = warp / key_warps() * 16, turn = warp % key_warps();
    }

    DEVICE int key_warps() const { return COMPENSATED ? p.key_warps : 1; }
    DEVICE int reach(int row) const { return uniform(shared.rows[row].reach); }
    DEVICE const Row &my_row(int r) const { return shared.rows[warp_top + lane() / 4 + 8 * r]; }
    DEVICE KeyTile key_tile(u32 tile) const { return {QueryTile::BYTES + tile % STAGES * STAGE_BYTES}; }
    DEVICE ValueTile value_tile(u32 tile) const { return {key_tile(tile).start + KeyTile::BYTES}; }

    // The keys of a step that the mask leaves to a row.
    DEVICE KeySet unmasked(int row, int first) const {
        i64 start = shared.rows[row].mask;
        // Keys past the last are hidden later.
        return keys_where([&](int i) { return p.mask.elements.at<u8>(start + min(first + i, (int)p.keys - 1) * p.mask.along); });
    }

    // Finds the keys of a step that the mask leaves to this lane's rows. Gives false if it leaves none to the block.
    DEVICE bool read_mask(KeySet (&visible)[2], int first) const {
        if (p.mask.down == 0 && p.mask.across == 0) return (visible[0] = visible[1] = unmasked(0, first)) != 0;
#pragma unroll 2
        for (int row = 0; row < 8; row++) EACH(r, 2) {
            KeySet set = unmasked(warp_top + row + 8 * r, first);
            if (row == lane() / 4) visible[r] = set;
        }
        return true;
    }

    DEVICE void scale_and_add_bias(Scores &scores, int first) const {
        float scale = (float)p.scale;
        EACH(j, STEP / 8) EACH(i, 4) scores[j][i] *= scale;
        if (!p.bias.exists()) return;
        int mine = first + lane() % 4 * 2;
        if (p.bias.aligned && first + STEP <= p.keys) {
            EACH(r, 2) {
                const char *row = p.bias.elements.ptr + (my_row(r).bias + mine) * SIZE;
                EACH(j, STEP / 8) {
#if SINGLES
                    float2 pair = ((const float2 *)row)[4 * j];
                    scores[j][2 * r] += pair.x, scores[j][2 * r + 1] += pair.y;
#else
                    u32 pair = ((const u32 *)row)[4 * j];
                    EACH(i, 2) scores[j][2 * r + i] += from_pair(pair, i);
#endif
                }
            }
            return;
        }
        EACH(i, 4) {
            Elements next = {p.bias.elements.ptr + (my_row(i / 2).bias + (mine + i % 2) * p.bias.along) * SIZE, TYPE};
            EACH(j, STEP / 8) {
                if (8 * j + i % 2 < (int)p.keys - mine) scores[j][i] += next.real<float>(0);
                next.ptr += 8 * SIZE * p.bias.along;
            }
        }
    }

    // Takes the step that starts at the key `first`, which is `within` its tile. All the warp's rows reach `reached` keys.
    DEVICE void step(OnlineSoftmax &softmax, const Queries &queries, int tile, int within, int first, int reached,
                     bool careful) const {
        KeySet visible[2] = {WHOLE_STEP, WHOLE_STEP};
        if (p.mask.exists() && !read_mask(visible, first)) return;
        Scores scores;
        multiply_keys(scores, queries, key_tile(tile), within);
        if (p.bias.exists() || p.unit != p.scale) scale_and_add_bias(scores, first);
        if (first + STEP > reached) EACH(r, 2) {
            int count = (int)my_row(r).reach - first;
            visible[r] &= count >= STEP ? WHOLE_STEP : (1ull << max(count, 0)) - 1;
        }
        if ((first + STEP > reached || p.mask.exists()) && __any_sync(ALL_LANES, (visible[0] & visible[1]) != WHOLE_STEP)) EACH(r, 2) {
            KeySet mine = visible[r] >> lane() % 4 * 2;
            EACH(j, STEP / 8) EACH(i, 2) if (!(mine >> (8 * j + i) & 1)) scores[j][2 * r + i] = -infinity();
        }
        if (careful) {
            KeySet spoiled = keys_where([&](int i) { return shared.spoiled[within + i]; });
            EACH(r, 2) if (visible[r] & spoiled) softmax.total[r] = not_a_number();
        }
        softmax.weigh(scores, {visible[0] != 0, visible[1] != 0});
        add_values(softmax.sums, scores, value_tile(tile), within);
    }

    // Starts to load a tile with the keys from `first` to `end`, if there are any.
    DEVICE void load(int tile, int first, int end) const {
        if (first < end) {
            key_tile(tile).load(p.k, head.k() + first * p.k.down, end - first, p.d);
            value_tile(tile).load(p.v, head.v() + first * p.v.down + left * p.v.along, end - first, columns);
        }
        commit_copies();
    }

    DEVICE void share_tiles() const {
        if constexpr (WARPGROUPS) publish_to_products();
        __syncthreads();
    }

    // Takes the rows past the task's keys. A weight of zero does not hide a value that is not finite, so a `careful`
    // pass counts such a value as zero, and gives a total of NaN to the rows that attend to it.
    DEVICE void pass(OnlineSoftmax &softmax, bool careful) const {
        // The warps of a warpgroup take the same steps.
        constexpr int TEAM_ROWS = WARPGROUPS ? 64 : 16;
        int team_top = warp_top / TEAM_ROWS * TEAM_ROWS, reached = reach(warp_top);
        int team_end = team_top < rows ? reach(team_top + TEAM_ROWS - 1) : 0;
        int begin = task.split * (int)p.span, end = min(begin + (int)p.span, reach(rows - 1));
        int tiles = (max(end - begin, 0) + TILE - 1) / TILE;
        Queries queries = {{0}, warp_top};
        if (tiles > 0) queries.tile.gather(p.q, [&](int row) { return shared.rows[row].q; }, rows, p.d);
        // One warpgroup loads after its first step, so that the tensor cores have work while the other loads.
        int loads_at = LATE && WARPGROUPS && TILE > STEP && team_top == 0 ? STEP : turn * STEP;

#pragma unroll 1
        for (int tile = -AHEAD; tile < tiles; tile++) {
            if (tile >= 0) {
                await_copies<AHEAD - 1>();
                share_tiles();
            }
            if (tile == 0) queries.hold();
            if (careful && tile >= 0) {
                value_tile(tile).clean(shared.spoiled);
                share_tiles();
            }
#pragma unroll 1
            for (int within = turn * STEP; within < TILE; within += key_warps() * STEP) {
                if (within == loads_at) load(tile + AHEAD, begin + (tile + AHEAD) * TILE, end);
                int first = begin + tile * TILE + within;
                if (tile >= 0 && first < team_end) step(softmax, queries, tile, within, first, reached, careful);
            }
            softmax.end_tile();
        }
        softmax.finish();
    }

    // The row of the handover in which the warp with this turn has put one of the block's rows.
    DEVICE int slot(int row, int turn) const { return (row / 16 * key_warps() + turn) * 16 + row % 16; }

    DEVICE void hand_over(const OnlineSoftmax &softmax) const {
        EACH(r, 2) {
            int mine = threadIdx.x / WARP * 16 + lane() / 4 + 8 * r;
            EACH(j, WIDTH / 8) EACH(i, 2)
                shared.handover.sums[mine][result_column(j, lane() % 4 * 2 + i)] = softmax.sums[j][2 * r + i];
            if (lane() % 4 > 0) continue;
            shared.handover.references[mine] = softmax.reference[r];
            shared.handover.totals[mine] = softmax.total[r];
        }
    }

    // Chooses the factors of a row's sums, and says whether the row must be mended. Its factors are then NaN.
    DEVICE bool choose_factors(int row, float sharpness) const {
        Handover &from = shared.handover;
        float reference = -infinity(), total = 0;
#pragma unroll 1
        for (int i = 0; i < key_warps(); i++) reference = fmaxf(reference, from.references[slot(row, i)]);
        bool attends = reference != -infinity();
#pragma unroll 1
        for (int i = 0; i < key_warps(); i++) {
            int at = slot(row, i);
            from.factors[at] = attends ? quick_exp2((from.references[at] - reference) * sharpness) : 0;
            total += attends ? from.factors[at] * from.totals[at] : 0;
        }
        if (p.splits > 1) {
            Partial<float> partial(p, head.index, top + row, task.split);
            if (left == 0) partial.reference() = reference, partial.total() = total;
        }
        // Only the last split knows whether a row is left with no weight.
        bool doubtful = !isfinite(total) || (attends && total == 0 && p.splits == 1);
        float factor = doubtful ? not_a_number() : attends && p.splits == 1 ? 1 / total : 1;
#pragma unroll 1
        for (int i = 0; i < key_warps(); i++) from.factors[slot(row, i)] *= factor;
        return doubtful && p.splits == 1;
    }

    // Writes a chunk of the result, or of the partial sums.
    DEVICE void write(int row, int column) const {
        float x[CHUNK] = {};
#pragma unroll 1
        for (int i = 0; i < key_warps(); i++) {
            float factor = shared.handover.factors[slot(row, i)];
            EACH(j, CHUNK / 4) {
                float4 sums = ((const float4 *)&shared.handover.sums[slot(row, i)][column])[j];
                float four[4] = {sums.x, sums.y, sums.z, sums.w};
                EACH(c, 4) x[4 * j + c] = fmaf(factor, four[c], x[4 * j + c]);
            }
        }
        i64 place = shared.rows[row].out + (left + column) * p.out.along;
        if (p.splits > 1) {
            Partial<float> partial(p, head.index, top + row, task.split);
            EACH(c, CHUNK) if (column + c < columns) partial.sum(left + column + c) = x[c];
        } else if (p.out.aligned && column + CHUNK <= columns) {
#if SINGLES
            float4 chunk = {x[0], x[1], x[2], x[3]};
#else
            uint4 chunk = {to_pair(x[0], x[1]), to_pair(x[2], x[3]), to_pair(x[4], x[5]), to_pair(x[6], x[7])};
#endif
            *(decltype(chunk) *)(p.out.elements.ptr + place * SIZE) = chunk;
        } else {
            EACH(c, CHUNK) if (column + c < columns) Elements{p.out.elements.ptr, TYPE}.store(place + c * p.out.along, x[c]);
        }
    }

    DEVICE void run() const {
        // Rows past the last repeat its mask and its bias, so that they need no other care.
        if (threadIdx.x < BLOCK_ROWS) shared.rows[threadIdx.x] = head.row(p, top + min((int)threadIdx.x, rows - 1));
        __syncthreads();
        float sharpness = (float)(p.unit * 1.4426950408889634);
#pragma unroll 1
        for (bool careful = false;; careful = true) {
            OnlineSoftmax softmax = {sharpness};
            pass(softmax, careful);
            bool spoiled = uniform(__syncthreads_or(isnan(softmax.total[0] + softmax.total[1])));
            if (spoiled && !careful && (p.causal || p.mask.exists())) continue;
            hand_over(softmax);
            break;
        }
        __syncthreads();
        bool mends = __syncthreads_or(threadIdx.x < rows && choose_factors(threadIdx.x, sharpness));
#pragma unroll 1
        for (u32 i = threadIdx.x; i < rows * (WIDTH / CHUNK); i += BLOCK_THREADS)
            write(i / (WIDTH / CHUNK), i % (WIDTH / CHUNK) * CHUNK);
        if (!mends) return;
        __syncthreads();
#pragma unroll 1
        for (int row = threadIdx.x / WARP; row < rows; row += WARPS)
            if (isnan(shared.handover.factors[slot(row, 0)]))
                SlowRow<TYPE>{p, head, shared.rows[row]}.write(left, left + columns);
    }
};

// There is a block for each task.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS) attention_fused(const __grid_constant__ Problem p) {
    Worker(p, blockIdx.x).run();
}

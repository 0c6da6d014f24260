// Permutations and draws by weight, as docs/random.md defines them.
#include "philox.cuh"

struct Keys {
    u32 of[PERMUTING_ROUNDS];
};

DEVICE u32 mix(u32 x, u32 key) {
    x = (x ^ key) * MULTIPLIER_0;
    x = (x ^ x >> 15) * MULTIPLIER_1;
    return x ^ x >> 16;
}

KERNEL permutation(u64 *out, i64 len, const __grid_constant__ Keys keys, u32 low_bits, u32 high_bits) {
    u32 low_mask = ~0u >> (32 - low_bits), high_mask = ~0u >> (32 - high_bits);
    FOR_THREADS(i, len) {
        u64 value = i;
        do {
            u32 low = (u32)value & low_mask, high = (u32)(value >> low_bits);
#pragma unroll
            for (int round = 0; round < PERMUTING_ROUNDS; round += 2) {
                high = (high + mix(low, keys.of[round])) & high_mask;
                low = (low + mix(high, keys.of[round + 1])) & low_mask;
            }
            value = (u64)high << low_bits | low;
        } while (value >= (u64)len);
        out[i] = value;
    }
}

// A block writes the running totals of a row, or else lowers `bad` to its number.
KERNEL add_weights(u64 *totals, u64 *bad, Elements weights, Axes<1> rows, i64 classes, i64 step, double unit) {
    __shared__ u64 sums[THREADS];
    FOR_BLOCKS(row, rows.count) {
        i64 first = rows.offsets(row)[0];
        auto weight = [&](i64 i) { return weights.real<double>(first + i * step); };
        // The bits of a finite number that is not negative are in its order, and all others are above them.
        u64 bits = 0;
        for (i64 i = threadIdx.x; i < classes; i += THREADS) bits = Max()(bits, (u64)__double_as_longlong(weight(i) + 0.0));
        double top = __longlong_as_double((i64)block_reduce(bits, Max()));
        bool is_valid = top > 0 && isfinite(top);
        if (!is_valid && threadIdx.x == 0) atomicMin(bad, (u64)row);

        // Each thread has a run of classes, whose totals start from the sums of the runs before it.
        auto whole = [&](i64 i) { return is_valid ? (u64)(i64)(weight(i) / top * unit) : 0; };
        i64 each = (classes + THREADS - 1) / THREADS, begin = threadIdx.x * each, end = min(begin + each, classes);
        u64 sum = 0;
        for (i64 i = begin; i < end; i++) sum += whole(i);
        sums[threadIdx.x] = sum;
        __syncthreads();
        sum = 0;
        for (int other = 0; begin < end && other < (int)threadIdx.x; other++) sum += sums[other];
        for (i64 i = begin; i < end; i++) totals[row * classes + i] = sum += whole(i);
        __syncthreads();
    }
}

KERNEL draw_classes(i64 *out, i64 len, const u64 *totals, i64 classes, Divisor by_count, Stream stream) {
    FOR_THREADS(i, len) {
        const u64 *row = totals + by_count.into((u64)i) * classes;
        Block block = block_of(stream, i / 2);
        u64 target = __umul64hi(i % 2 ? block.half(1) : block.half(0), row[classes - 1]);
        i64 from = 0, to = classes - 1;
        while (from < to) {
            i64 middle = from + (to - from) / 2;
            if (row[middle] <= target) from = middle + 1;
            else to = middle;
        }
        out[i] = from;
    }
}

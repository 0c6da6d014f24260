// The greatest elements of each row. A team finds the worst element that is among them by bisection,
// lists those that are no worse in the row of indices, and sorts that list. It needs no work memory.
#include "rows.cuh"

// A number of the element's width, in the order of the elements. Every NaN is the greatest, and the two
// zeros are equal.
DEVICE u64 key_of(Elements x, i64 offset) {
    u64 bits = x.bits(offset), sign = 1ull << (8 * x.size() - 1), size = bits & (sign - 1);
    if (!x.is_float()) return x.type == I32 || x.type == I64 ? bits ^ sign : bits;
    u64 infinite = x.type == F16 ? 0x7c00ull : x.type == BF16 ? 0x7f80ull : x.type == F32 ? 0x7f800000ull : 0x7ffull << 52;
    return size > infinite ? sign | (sign - 1) : bits & sign ? sign - size : sign + size;
}

// The number of this thread's elements for which `test(i)` holds.
template <class Test> DEVICE i64 count_mine(const Row &row, Test test) {
    i64 count = 0;
    for (i64 i = row.begin; i < row.end; i += row.team) count += test(i);
    return count;
}

// The sum of `count` over the team's threads before this one. Every thread of the block calls it.
DEVICE i64 count_before(const Row &row, i64 count) {
    __shared__ i64 counts[THREADS];
    counts[threadIdx.x] = count;
    __syncthreads();
    i64 before = 0;
    for (int back = 1; back <= row.begin; back++) before += counts[threadIdx.x - back * row.spacing];
    __syncthreads();
    return before;
}

KERNEL top_k(Elements values, Elements x, Rows rows, i64 *indices, Axes<1> index_starts, i64 index_step, i64 k) {
    FOR_BLOCKS(group, rows.groups()) {
        Row row = rows.row(group, 0, rows.len);
        // A thread past the last row has no elements and no places, but takes part in every barrier.
        i64 places = row.end > 0 ? k : 0, *list = indices + index_starts.offsets(places ? row.index : 0)[0];
        auto key = [&](i64 i) { return key_of(x, row.at[0] + i * rows.steps[0]); };

        // The greatest key that at least k elements reach.
        u64 least = 0;
        for (u64 bit = 1ull << (8 * x.size() - 1); bit; bit /= 2)
            if (row.reduce(count_mine(row, [&](i64 i) { return key(i) >= (least | bit); }), Sum()) >= k) least |= bit;

        // The greatest index before which the ties leave the list short. It is that of the last tie taken.
        auto is_taken = [&](i64 i, i64 end) { return key(i) > least || (key(i) == least && i < end); };
        i64 last = 0;
        for (i64 bit = 1ll << (63 - __clzll(rows.len)); bit; bit /= 2)
            if (row.reduce(count_mine(row, [&](i64 i) { return is_taken(i, last | bit); }), Sum()) < k) last |= bit;

        i64 place = count_before(row, count_mine(row, [&](i64 i) { return is_taken(i, last + 1); }));
        for (i64 i = row.begin; i < row.end; i += row.team)
            if (is_taken(i, last + 1)) list[place++ * index_step] = i;
        __syncthreads();

        // A bitonic sort whose every comparison puts the better first, so that the list needs no padding.
        for (i64 span = 2; span < 2 * k; span *= 2) {
            for (i64 gap = span / 2; gap; gap /= 2) {
                for (i64 a = row.begin; a < places; a += row.team) {
                    i64 b = a ^ (gap == span / 2 ? span - 1 : gap);
                    if (b < a || b >= k) continue;
                    i64 first = list[a * index_step], second = list[b * index_step];
                    if (key(second) > key(first) || (key(second) == key(first) && second < first)) {
                        list[a * index_step] = second;
                        list[b * index_step] = first;
                    }
                }
                __syncthreads();
            }
        }

        for (i64 a = row.begin; a < places; a += row.team)
            values.store_bits(row.at[1] + a * rows.steps[1], x.bits(row.at[0] + list[a * index_step] * rows.steps[0]));
    }
}

// The greatest elements of each row. Neither kernel needs work memory.
#pragma once
#include "chunk.cuh"
#include "key.cuh"
#include "team.cuh"

// The most results of a row that are sorted in shared memory.
constexpr int MOST_SHARED = 256;
constexpr int DIGITS = 256;
// The loads that a thread has in flight.
constexpr int AHEAD = 8;

// Mirrors the Rust type of this name.
struct Selection {
    const Bits *x;
    Bits *values;
    i64 *indices;
    i64 len, k;
    // The steps along a row in those three.
    i64 step, value_step, index_step;
    Divisor by_len;
    Axes<3> starts;
};

typedef Either<SIZE == 8, u64, u32> Key;

DEVICE Key key_of(Bits bits) { return key_of<Key>(ELEMENT, bits); }

// An element of a row. No two have the same rank.
struct Entry {
    Key key;
    i64 index;

    DEVICE bool precedes(Entry other) const { return key > other.key || (key == other.key && index < other.index); }
};

struct Row {
    const Selection &call;
    Offsets<3> at;

    DEVICE Bits bits(i64 index) const { return call.x[at[0] + index * call.step]; }
    DEVICE Entry operator[](i64 index) const { return {key_of(bits(index)), index}; }
    DEVICE i64 &listed(i64 rank) const { return call.indices[at[2] + rank * call.index_step]; }
    DEVICE void give(i64 rank, i64 index) const {
        call.values[at[1] + rank * call.value_step] = bits(index);
        listed(rank) = index;
    }

    // Calls `use(entry)` for this thread's share of the row.
    template <class Use> DEVICE void each(Use use) const {
#pragma unroll 1
        for (i64 first = threadIdx.x; first < call.len; first += AHEAD * blockDim.x) {
            Bits ahead[AHEAD];
            UNROLLED(j, AHEAD) ahead[j] = bits(min(first + j * blockDim.x, call.len - 1));
            UNROLLED(j, AHEAD) if (first + j * blockDim.x < call.len) use(Entry{key_of(ahead[j]), first + j * blockDim.x});
        }
    }
};

// For short rows. Each element has a thread, which counts the elements that precede it.
KERNEL rank_all(const __grid_constant__ Selection call) {
    FOR_THREADS(task, call.starts.count * call.len) {
        i64 number = call.by_len.into((u64)task);
        Row row = {call, call.starts.offsets(number)};
        Entry mine = row[task - number * call.len];
        int rank = 0;
#pragma unroll 4
        for (int other = 0; other < (int)call.len; other++) rank += row[other].precedes(mine);
        if (rank < call.k) row.give(rank, mine.index);
    }
}

// The digit that holds the entry of rank `wanted`, how many entries are still wanted from it, and how many it has.
struct Bucket {
    u32 digit;
    u64 wanted, count;
};

// Counts the row's entries by `digit(entry)`, leaving out those for which that is DIGITS or more. The greatest digit
// comes first. Every thread of the block calls it.
template <class Digit> DEVICE Bucket find_bucket(const Row &row, u64 wanted, Digit digit) {
    __shared__ u32 counts[DIGITS];
    // The counts wrap only in a row of over 2^32 elements, and this counts those wraps.
    __shared__ u32 wraps[DIGITS];
    __shared__ Bucket found;
    for (int i = threadIdx.x; i < DIGITS; i += blockDim.x) counts[i] = wraps[i] = 0;
    __syncthreads();
    if (row.call.len >> 32 == 0) row.each([&](Entry entry) { if (digit(entry) < DIGITS) atomicAdd(counts + digit(entry), 1u); });
    else for (i64 i = threadIdx.x; i < row.call.len; i += blockDim.x) {
        Key mine = digit(row[i]);
        if (mine < DIGITS && atomicAdd(counts + mine, 1u) == ~0u) atomicAdd(wraps + mine, 1u);
    }
    __syncthreads();
    if (threadIdx.x < WARP) {
        constexpr int EACH = DIGITS / WARP;
        u32 top = DIGITS - 1 - threadIdx.x * EACH;
        auto count = [&](int i) { return (u64)wraps[top - i] << 32 | counts[top - i]; };
        u64 mine = pairwise<EACH>(count, Sum()), through = mine;
        for (int step = 1; step < WARP; step *= 2) {
            u64 below = __shfl_up_sync(ALL_LANES, through, step);
            if (threadIdx.x >= step) through += below;
        }
        u64 before = through - mine;
        if (before < wanted && wanted <= through) {
            int i = 0;
            for (; before + count(i) < wanted; i++) before += count(i);
            found = {top - i, wanted - before, count(i)};
        }
    }
    __syncthreads();
    return found;
}

// A radix selection: a bound that just k entries reach, found a byte at a time in the key and then in the index.
DEVICE Entry find_last(const Row &row) {
    Bucket bucket = {0, (u64)row.call.k, (u64)row.call.len};
    Key key = 0;
    for (int shift = 8 * SIZE - 8; shift >= 0 && bucket.count > bucket.wanted; shift -= 8) {
        bucket = find_bucket(row, bucket.wanted, [&](Entry entry) { return (entry.key ^ key) >> shift; });
        key |= (Key)bucket.digit << shift;
    }
    // Among ties, the distance from the row's end is greatest for the first.
    i64 last = row.call.len - 1, distance = 0;
    for (int shift = (63 - __clzll(last)) & -8; bucket.count > bucket.wanted; shift -= 8) {
        bucket = find_bucket(row, bucket.wanted, [&](Entry entry) {
            return entry.key == key ? (Key)min(((last - entry.index) ^ distance) >> shift, (i64)DIGITS) : (Key)DIGITS;
        });
        distance |= (i64)bucket.digit << shift;
    }
    return {key, last - distance};
}

// A bitonic sort of the listed indices. Every comparison puts the better first, so that the list needs no padding.
DEVICE void sort_listed(const Row &row) {
    i64 k = row.call.k;
    for (i64 span = 2; span < 2 * k; span *= 2) {
        for (i64 gap = span / 2; gap; gap /= 2) {
            for (i64 pair = threadIdx.x, a; a = pair + (pair & -gap), a < k; pair += blockDim.x) {
                i64 b = a ^ (gap == span / 2 ? span - 1 : gap);
                if (b >= k) continue;
                i64 first = row.listed(a), second = row.listed(b);
                if (row[second].precedes(row[first])) row.listed(a) = second, row.listed(b) = first;
            }
            __syncthreads();
        }
    }
}

// A block finds a row's k best entries, in an order that depends on timing, and then sorts them.
TEAM_KERNEL(MOST_THREADS, select_and_sort, Selection) {
    __shared__ Entry taken[MOST_SHARED];
    __shared__ u64 count;
    FOR_BLOCKS(number, call.starts.count) {
        Row row = {call, call.starts.offsets(number)};
        Entry last = find_last(row);
        if (threadIdx.x == 0) count = 0;
        __syncthreads();
        row.each([&](Entry entry) {
            if (last.precedes(entry)) return;
            u64 place = atomicAdd(&count, 1ull);
            if (call.k <= MOST_SHARED) taken[place] = entry;
            else row.listed(place) = entry.index;
        });
        __syncthreads();
        if (call.k > MOST_SHARED) sort_listed(row);
        for (i64 i = threadIdx.x; i < call.k; i += blockDim.x) {
            int rank = 0;
            for (int other = 0; call.k <= MOST_SHARED && other < (int)call.k; other++) rank += taken[other].precedes(taken[i]);
            if (call.k <= MOST_SHARED) row.give(rank, taken[i].index);
            else row.give(i, row.listed(i));
        }
    }
}

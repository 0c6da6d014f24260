// Scatter-add with no atomics. A stable sort brings the repeats of each index together, in their
// order, and one thread then adds all that goes to an element.
#include "line.cuh"
#include "sum.cuh"
#include "unrolled.cuh"

// The sorted lists that one merge joins.
constexpr int WAYS = 8;
// The repeats of an index that make its run a long one.
constexpr int LONG_RUN = 32;
// The repeats that are added without compensation, a multiple of any `AHEAD` below.
constexpr int PLAIN_REPEATS = 4096;
// The columns of a short run that a thread takes.
constexpr int COLUMNS = 4;

// These two mirror the Rust types of their names.

// Indices counted from the start, and where the updates of each begin.
struct List {
    i64 *keys, *offsets;
    i64 count;
};

struct Scatter {
    Elements out, updates;
    List sorted;
    // What one index names, in the result and in the updates.
    Axes<2> columns;
    // That of the indexed axis in the result.
    i64 stride;
};

// Sorts each THREADS indices: an index goes after those that are less, and the equal ones before it.
KERNEL sort_tiles(List to, Elements indices, Axes<2> axes, i64 size) {
    __shared__ i64 keys[THREADS];
    FOR_BLOCKS(tile, (to.count + THREADS - 1) / THREADS) {
        int me = threadIdx.x, rank = 0;
        i64 first = tile * THREADS;
        int len = to.count - first < THREADS ? (int)(to.count - first) : THREADS;
        Offsets<2> at = axes.offsets(me < len ? first + me : first);
        i64 index = indices.integer(at[0]), key = index < 0 ? index + size : index;
        // A graph learns of a bad index only later, so such an index must stay within the result.
        if ((u64)key >= (u64)size) key = 0;
        keys[me] = key;
        __syncthreads();
        if (me < len) {
#pragma unroll 8
            for (int other = 0; other < len; other++) rank += keys[other] < key + (other < me);
            to.keys[first + rank] = key;
            to.offsets[first + rank] = at[1];
        }
        __syncthreads();
    }
}

// Joins each WAYS sorted lists of `len` keys, a power of two. Each key finds its place by a binary
// search of every list, and those searches go in step so that their loads overlap.
KERNEL merge(List to, List from, i64 len) {
    FOR_THREADS(i, from.count) {
        i64 key = from.keys[i], first = i & -(WAYS * len), before[WAYS] = {};
        for (i64 step = len; step > 0; step /= 2) {
            UNROLLED(way, WAYS) {
                i64 probe = first + way * len + before[way] + step - 1;
                bool inside = before[way] < len && probe < from.count;
                i64 other = from.keys[inside ? probe : i];
                if (inside && other < key + (probe < i)) before[way] += step;
            }
        }
        UNROLLED(way, WAYS) first += before[way];
        to.keys[first] = key;
        to.offsets[first] = from.offsets[i];
    }
}

// The result and the updates, as floats of one type or as integers of any.

template <int TYPE> struct Floats {
    typedef typename ComputedIn<TYPE>::Real Value;

    static DEVICE Value load(Elements x, i64 at) { return Line<TYPE>{x.ptr, 0, 1}[at]; }
    static DEVICE void store(Elements x, i64 at, Value total) { Line<TYPE>{x.ptr, 0, 1}.store(at, total); }
};

struct Integers {
    typedef u64 Value;

    static DEVICE u64 load(Elements x, i64 at) { return x.bits(at); }
    static DEVICE void store(Elements x, i64 at, u64 total) { x.store_bits(at, total); }
};

#define WITH_NUMBERS(body, s) \
    (s.out.type == F32 ? body<Floats<F32>>(s) : s.out.type == F16 ? body<Floats<F16>>(s) \
     : s.out.type == BF16 ? body<Floats<BF16>>(s) : s.out.type == F64 ? body<Floats<F64>>(s) : body<Integers>(s))

// Only the threads at the start of a run work. Each has loads from several columns in flight.
template <class Numbers> DEVICE void short_runs(const Scatter &s) {
    const List &list = s.sorted;
    i64 gap = (s.columns.count + COLUMNS - 1) / COLUMNS;
    FOR_THREADS(task, list.count * gap) {
        i64 i = (u64)task / gap, column = task - i * gap, key = list.keys[i];
        i64 previous = i > 0 ? list.keys[i - 1] : -1, later = i + LONG_RUN <= list.count ? list.keys[i + LONG_RUN - 1] : -1;
        if (previous == key || later == key) continue;
        // Past the last column, a thread does its first one again, to the same effect.
        Offsets<2> at[COLUMNS];
        UNROLLED(c, COLUMNS) at[c] = s.columns.offsets(column + c * gap < s.columns.count ? column + c * gap : column);
        typename Numbers::Value totals[COLUMNS];
        UNROLLED(c, COLUMNS) totals[c] = Numbers::load(s.out, key * s.stride + at[c][0]);
#pragma unroll 1
        do {
            i64 offset = list.offsets[i];
            UNROLLED(c, COLUMNS) totals[c] += Numbers::load(s.updates, offset + at[c][1]);
        } while (++i < list.count && list.keys[i] == key);
        UNROLLED(c, COLUMNS) Numbers::store(s.out, key * s.stride + at[c][0], totals[c]);
    }
}

// The first place in `from..to` whose key is not below `key`, or else `to`.
DEVICE i64 search(const i64 *keys, i64 from, i64 to, i64 key) {
    while (from < to) {
        i64 middle = from + (to - from) / 2;
        if (keys[middle] < key) from = middle + 1;
        else to = middle;
    }
    return from;
}

// A long run covers a multiple of LONG_RUN, and the threads at the first such place work. The
// additions must go in order, so each has one column, and loads far ahead in it.
template <class Numbers> DEVICE void long_runs(const Scatter &s) {
    typedef typename Numbers::Value Value;
    constexpr int AHEAD = 128 / sizeof(Value);
    const List &list = s.sorted;
    FOR_THREADS(task, (list.count + LONG_RUN - 1) / LONG_RUN * s.columns.count) {
        i64 mark = (u64)task / s.columns.count * LONG_RUN, key = list.keys[mark];
        if (mark > 0 && list.keys[mark - LONG_RUN] == key) continue;
        i64 i = search(list.keys, mark > 0 ? mark - LONG_RUN : 0, mark, key);
        if (i + LONG_RUN > list.count || list.keys[i + LONG_RUN - 1] != key) continue;
        i64 end = search(list.keys, i + LONG_RUN, list.count, key + 1);
        Offsets<2> at = s.columns.offsets((u64)task % s.columns.count);
        RunningSum<Value> sum = {Numbers::load(s.out, key * s.stride + at[0])};
#pragma unroll 1
        for (i64 first = i; i < end; i += AHEAD) {
            int left = end - i < AHEAD ? (int)(end - i) : AHEAD;
            Value terms[AHEAD];
            UNROLLED(j, AHEAD) terms[j] = Numbers::load(s.updates, list.offsets[i + (j < left ? j : 0)] + at[1]);
            if constexpr ((Value)0.5 != 0) if (i - first >= PLAIN_REPEATS) {
                UNROLLED(j, AHEAD) if (j < left) sum.add(terms[j]);
                continue;
            }
            UNROLLED(j, AHEAD) sum.total = j < left ? sum.total + terms[j] : sum.total;
        }
        Numbers::store(s.out, key * s.stride + at[0], sum.total);
    }
}

KERNEL add_short_runs(Scatter s) { WITH_NUMBERS(short_runs, s); }
// Asking for few blocks on a multiprocessor leaves registers for all those loads.
extern "C" __global__ void __launch_bounds__(THREADS, 2) add_long_runs(Scatter s) { WITH_NUMBERS(long_runs, s); }

// A stable sort of a scatter-add's indices, which brings the repeats of each together, in their order.
#include "scatter_list.cuh"
#include "unrolled.cuh"

// The sorted lists that one merge joins.
constexpr int WAYS = 8;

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

// A stable sort of the rows of a list, and the kernels that make lists of elements and of a scatter's indices.
#include "key.cuh"
#include "list.cuh"
#include "unrolled.cuh"

// The entries that are first sorted together, and the sorted runs that one merge joins.
constexpr int GROUP = 64;
constexpr int WAYS = 8;

// Sorts each GROUP entries of a row: an entry goes after those that are less, and the equal ones before it.
KERNEL rank_groups(List to, List from) {
    FOR_THREADS(i, from.count) {
        i64 row = from.row_of(i), first = row + ((i - row) & -GROUP), key = from.keys[i];
        int len = (int)min(row + from.len - first, (i64)GROUP), me = (int)(i - first), rank = 0;
#pragma unroll 8
        for (int other = 0; other < len; other++) rank += other < me ? from.keys[first + other] <= key : from.keys[first + other] < key;
        to.keys[first + rank] = key;
        to.payloads[first + rank] = from.payloads[i];
    }
}

// Joins each WAYS sorted runs of `len` entries, a power of two. Each entry finds its place by a binary
// search of every run, and those searches go in step so that their loads overlap.
KERNEL merge(List to, List from, i64 len) {
    FOR_THREADS(i, from.count) {
        i64 row = from.row_of(i), first = row + ((i - row) & -(WAYS * len)), key = from.keys[i], before[WAYS] = {};
        for (i64 step = len; step > 0; step /= 2) {
            UNROLLED(way, WAYS) {
                i64 probe = first + way * len + before[way] + step - 1;
                bool inside = before[way] < len && probe < row + from.len;
                i64 other = from.keys[inside ? probe : i];
                if (inside && (probe < i ? other <= key : other < key)) before[way] += step;
            }
        }
        UNROLLED(way, WAYS) first += before[way];
        to.keys[first] = key;
        to.payloads[first] = from.payloads[i];
    }
}

// The axes have the places in `x` and in the result, with the sorted axis first. A payload is an index along it.
KERNEL list_elements(List to, Elements x, const __grid_constant__ Axes<2> axes) {
    FOR_THREADS(i, to.count) {
        to.keys[i] = (i64)(key_of(x.type, x.bits(axes.offsets(i)[0])) ^ 1ull << 63);
        to.payloads[i] = i - to.row_of(i);
    }
}

KERNEL give_sorted(List from, Elements x, const __grid_constant__ Axes<2> axes, Elements out, int gives_indices) {
    FOR_THREADS(i, from.count) {
        i64 index = from.payloads[i];
        out.store_bits(axes.offsets(i)[1], gives_indices ? index : x.bits(axes.offsets(from.row_of(i) + index)[0]));
    }
}

// A key is the number of the target, and a payload is where its updates begin. The axes have the places in the
// indices and in the updates, and the number of the target that index 0 would name.
KERNEL list_indices(List to, Elements indices, const __grid_constant__ Axes<3> axes, i64 size) {
    FOR_THREADS(i, to.count) {
        Offsets<3> at = axes.offsets(i);
        i64 given = indices.integer(at[0]), index = given < 0 ? given + size : given;
        // A graph learns of a bad index only later, so such an index must stay within the result.
        to.keys[i] = at[2] + ((u64)index < (u64)size ? index : 0);
        to.payloads[i] = at[1];
    }
}

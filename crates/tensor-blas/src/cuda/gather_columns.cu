// Copying the columns of packed weights that indices name.
#include "prelude.cuh"

// A block takes a column. `places` has each index, and the start of its row in `out`. A program reports a bad index only
// when its run ends, so such an index reads nothing and gives zeros.
KERNEL gather_columns(Elements out, i64 along, Elements weights, i64 pitch, i64 k, i64 n, Elements indices,
                      const __grid_constant__ Axes<2> places) {
    FOR_BLOCKS(place, places.count) {
        Offsets<2> at = places.offsets(place);
        i64 given = indices.integer(at[0]), column = given < 0 ? given + n : given;
        for (i64 i = threadIdx.x; i < k; i += THREADS)
            out.store_bits(at[1] + i * along, (u64)column < (u64)n ? weights.bits(column * pitch + i) : 0);
    }
}

// Copying the elements that indices name.
#include "units.cuh"

// `size` and `jump`, in bytes, are those of the indexed axis, which `axes` leaves out of `x`. A program
// reports a bad index only when its run ends, so such an index counts as 0, as in a scatter, which this kernel's copy can
// then undo. An empty axis gives zeros.
KERNEL gather(char *out, const char *x, Elements indices, const __grid_constant__ Axes<3> axes, int bytes, i64 size, i64 jump) {
    FOR_UNITS(first, axes.count) {
        Moves moves = {};
        i64 chosen[TOGETHER];
        EACH_UNIT(k) {
            chosen[k] = size;
            if (first + k * THREADS >= axes.count) continue;
            Offsets<3> at = axes.offsets(first + k * THREADS);
            moves.to[k] = out + at[0], moves.from[k] = x + at[1], chosen[k] = indices.integer(at[2]);
        }
        EACH_UNIT(k) {
            i64 index = chosen[k] < 0 ? chosen[k] + size : chosen[k];
            moves.from[k] = (u64)index < (u64)size ? moves.from[k] + index * jump : size > 0 ? moves.from[k] : nullptr;
        }
        moves.run(bytes);
    }
}

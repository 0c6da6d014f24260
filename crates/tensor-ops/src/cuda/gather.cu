// Copying the elements that indices name.
#include "prelude.cuh"

// `size` and `stride` are those of the indexed axis, which `axes` leaves out of `x`.
KERNEL gather(Elements out, Elements x, Elements indices, Axes<3> axes, i64 size, i64 stride) {
    FOR_THREADS(i, axes.count) {
        Offsets<3> at = axes.offsets(i);
        i64 index = indices.integer(at[2]);
        out.store_bits(at[0], x.bits(at[1] + (index < 0 ? index + size : index) * stride));
    }
}

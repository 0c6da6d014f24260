// The search for a bad index or divisor.
#include "prelude.cuh"

// Lowers `first` to the earliest position whose element is zero, or else outside `least..end`.
KERNEL find(u64 *first, Elements x, Axes<1> axes, int zero, i64 least, i64 end) {
    FOR_THREADS(i, axes.count) {
        i64 value = x.integer(axes.offsets(i)[0]);
        if (zero ? value == 0 : value < least || value >= end) {
            atomicMin(first, (u64)i);
            return;
        }
    }
}

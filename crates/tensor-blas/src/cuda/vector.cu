// Dot products and scaled additions.
#include "prelude.cuh"

// Part `i` of `parts` takes every `parts`th group of THREADS elements, and sums in f64. A null `b`
// stands for ones, to add up the parts of an earlier launch.
KERNEL dot(Elements out, i64 parts, Elements a, i64 a_step, Elements b, i64 b_step, i64 len) {
    FOR_BLOCKS(part, parts) {
        double sum = 0;
        for (i64 i = part * THREADS + threadIdx.x; i < len; i += parts * THREADS)
            sum = fma(a.real<double>(i * a_step), b.ptr ? b.real<double>(i * b_step) : 1.0, sum);
        sum = block_reduce(sum, Sum());
        if (threadIdx.x == 0) out.store(part, sum);
    }
}

KERNEL axpy(Elements y, Elements x, Axes<2> axes, double scale, i64 in_f64) {
    FOR_THREADS(i, axes.count) {
        Offsets<2> at = axes.offsets(i);
        if (in_f64) y.store(at[0], fma(scale, x.real<double>(at[1]), y.real<double>(at[0])));
        else y.store(at[0], fmaf((float)scale, x.real<float>(at[1]), y.real<float>(at[0])));
    }
}

// Merges the splits of each row in a fixed order, for the element type `TYPE`. A block takes a row.
#include "attention/mend.cuh"
#include "sum.cuh"

KERNEL attention_merge(const __grid_constant__ Problem p) {
    // There are at most as many splits as threads.
    __shared__ Real factors[THREADS];
    FOR_BLOCKS(task, p.heads.count * p.rows) {
        // Keys are split only among few rows.
        Head head(p, (u32)task / (u32)p.rows);
        i64 number = task - head.index * p.rows;
        Row row = head.row(p, number);

        Real reference = -infinity(), total = 0;
        if (threadIdx.x < p.splits) {
            Partial<Real> mine(p, head.index, number, threadIdx.x);
            reference = mine.reference(), total = mine.total();
        }
        Real top = block_reduce(reference, Max());
        bool attends = top != -infinity();
        Real factor = attends ? exp((reference - top) * (Real)p.unit) : 0;
        factors[threadIdx.x] = factor;
        total = attends ? block_reduce(factor * total, Sum()) : 1;

        bool doubtful = false;
        for (i64 column = threadIdx.x; column < p.dv; column += THREADS) {
            RunningSum<Real> sum;
#pragma unroll 8
            for (int split = 0; split < (attends ? p.splits : 0); split++)
                sum.add(factors[split] * Partial<Real>(p, head.index, number, split).sum(column));
            Real result = sum.total / total;
            Elements{p.out.elements.ptr, TYPE}.store(row.out + column * p.out.along, result);
            doubtful |= !isfinite(result);
        }
        // The barrier also frees the factors for the next row.
        if (!__syncthreads_or(doubtful)) continue;
        for (i64 left = threadIdx.x / WARP * WARP; left < p.dv; left += THREADS)
            SlowRow<TYPE>{p, head, row}.write(left, min(left + WARP, p.dv));
    }
}

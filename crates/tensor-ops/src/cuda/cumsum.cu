// Running totals. A team goes along its row a tile at a time, with one element for each thread.
// A thread reads only the elements that it later writes, so the operand may be the result.
#include "rows.cuh"

// The total of the terms that the team's threads have, up to and including this thread's. `all` becomes
// that of the whole team. Every thread of the block calls it.
template <class T> DEVICE T scan_tile(const Row &row, T term, T &all) {
    __shared__ T parts[THREADS];
    int me = threadIdx.x, member = (int)row.begin;
    for (int step = 1;; step *= 2) {
        parts[me] = term;
        __syncthreads();
        if (member >= step) term += parts[me - step * row.spacing];
        all = parts[me + (row.team - 1 - member) * row.spacing];
        __syncthreads();
        if (step >= row.team) return term;
    }
}

// As `scan_tile`, on top of the tiles before it.
DEVICE double scan_floats(const Row &row, double term, RunningSum<double> &before) {
    double all, total = before.total + (scan_tile(row, term, all) - before.excess);
    before.add(all);
    return total;
}

KERNEL cumsum(Elements out, Elements x, Rows rows) {
    // An f64 from 2^900 up is added apart from the others, divided by 2^64, so that neither sum overflows.
    const double LARGE = 0x1p900, SCALE = 0x1p64;
    FOR_BLOCKS(group, rows.groups()) {
        Row row = rows.row(group, 0, rows.len);
        RunningSum<double> floats, large;
        u64 integers = 0;
        for (i64 first = 0; first < rows.len; first += row.team) {
            i64 i = first + row.begin, from = row.at[0] + i * rows.steps[0], to = row.at[1] + i * rows.steps[1];
            bool exists = i < row.end;
            if (x.is_float()) {
                double term = exists ? x.real<double>(from) : 0;
                bool is_large = x.type == F64 && fabs(term) >= LARGE;
                double total = scan_floats(row, is_large ? 0 : term, floats);
                double rest = x.type == F64 ? scan_floats(row, is_large ? term / SCALE : 0, large) : 0;
                if (exists) out.store(to, rest == 0 ? total : (rest + total / SCALE) * SCALE);
            } else {
                u64 all, total = integers + scan_tile(row, exists ? (u64)x.integer(from) : 0, all);
                integers += all;
                if (exists) out.store(to, (i64)total);
            }
        }
    }
}

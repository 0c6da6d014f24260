// The slow attention of one row, in f64 and in such an order that nothing overflows. It is for a row whose result is
// not finite, or which has keys but no weight.
#pragma once
#include "attention/problem.cuh"

// A warp works on the row, and each of its lanes has every 32nd key.
struct SlowRow {
    const Problem &p;
    const Head &head;
    const Row &row;
    int lane = threadIdx.x % WARP;
    // Powers of two that keep every sum of products finite.
    double q_scale = 1, k_scale = 1;

    DEVICE double at(const Matrix &x, i64 first, i64 column) const {
        return typed(x).real<double>(first + column * x.along);
    }
    DEVICE double bias(i64 key) const { return p.bias.exists() ? at(p.bias, row.bias, key) : 0; }
    DEVICE bool attends(i64 key) const { return row.attends(p, key); }

    // The power of two that brings the finite elements of a row below 2^480.
    DEVICE double shrinking(const Matrix &x, i64 first) const {
        double top = 0;
#pragma unroll 1
        for (i64 i = 0; i < p.d; i++) top = isfinite(at(x, first, i)) ? fmax(top, fabs(at(x, first, i))) : top;
        int power;
        frexp(top, &power);
        return ldexp(1.0, min(480 - power, 0));
    }

    DEVICE void choose_scales() {
#pragma unroll 1
        for (i64 key = lane; key < row.reach; key += WARP)
            if (attends(key)) k_scale = fmin(k_scale, shrinking(p.k, head.k() + key * p.k.down));
        k_scale = -warp_reduce(-k_scale, Max());
        q_scale = shrinking(p.q, row.q);
    }

    // The dot product, shrunk, with the sign of the scale. A bias that is not finite is added to it.
    DEVICE double dot(i64 key) const {
        double sum = 0, added = bias(key);
#pragma unroll 1
        for (i64 i = 0; i < p.d; i++)
            sum = fma(at(p.q, row.q, i) * q_scale, at(p.k, head.k() + key * p.k.down, i) * k_scale, sum);
        return sum * (p.scale > 0 ? 1 : p.scale < 0 ? -1 : 0) + (isfinite(added) ? 0 : added);
    }

    // The score of a key, less a constant that makes it finite for the key with the `best` dot product.
    DEVICE double score(i64 key, double best) const {
        double mine = dot(key);
        if (mine == -infinity()) return mine;
        return (mine - best) * fabs(p.scale) / q_scale / k_scale + bias(key);
    }

    // The greatest `of(key)`. It is NaN as soon as one is NaN or +inf, since the whole row is then NaN.
    template <class Of> DEVICE double greatest(Of of) const {
        double top = -infinity();
#pragma unroll 1
        for (i64 first = 0; first < row.reach; first += WARP) {
            if (attends(first + lane)) top = Max()(top, of(first + lane));
            if (__any_sync(ALL_LANES, !(top < infinity()))) return not_a_number();
        }
#pragma unroll 1
        for (int step = 1; step < WARP; step *= 2) top = fmax(top, __shfl_xor_sync(ALL_LANES, top, step));
        return top;
    }

    // The result in this lane's column. `top` is the greatest score.
    DEVICE double average(i64 column, double best, double top) const {
        // Weights are shrunk, so that a sum of the largest values fits.
        double shrink = ELEMENT == F64 ? 0x1p-48 : 1, total = 0, sum = 0;
#pragma unroll 1
        for (i64 first = 0; first < row.reach; first += WARP) {
            bool attended = attends(first + lane);
            double mine = attended ? exp(score(first + lane, best) - top) * shrink : 0, weights = 0, share = 0;
#pragma unroll 1
            for (u32 left = __ballot_sync(ALL_LANES, attended); left != 0; left &= left - 1) {
                int other = __ffs(left) - 1;
                double weight = __shfl_sync(ALL_LANES, mine, other);
                weights += weight;
                share = fma(weight, at(p.v, head.v() + (first + other) * p.v.down, column), share);
            }
            total += weights;
            sum += share;
        }
        double result = sum / total;
        // Rounding may carry an average past the largest float.
        return isinf(result) && isfinite(sum) ? copysign(largest<double>(), sum) : result;
    }

    // Writes the columns from `left` to `right`. Every lane of the warp calls it.
    DEVICE void write(i64 left, i64 right) {
        if constexpr (ELEMENT == F64) choose_scales();
        double best = greatest([&](i64 key) { return dot(key); }), top = 0;
        if (isfinite(best) && p.bias.exists()) top = greatest([&](i64 key) { return score(key, best); });
#pragma unroll 1
        for (; left < right; left += WARP) {
            i64 column = min(left + lane, right - 1);
            double result = isfinite(best) ? average(column, best, top) : best < 0 ? 0 : best;
            if (left + lane < right) Elements{p.out.elements.ptr, ELEMENT}.store(row.out + column * p.out.along, result);
        }
    }
};

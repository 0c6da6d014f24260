// Products of any strides and float types.
#include "activation.cuh"

enum Operand { A, B, C, BIAS, RESIDUAL };

DEVICE bool underflows_f32(double x) { return x != 0 && fabs(x) < 1.1754943508222875e-38; }

struct Matrix {
    Elements elements;
    i64 down, across;
};

struct Product {
    i64 m, k, n;
    Matrix matrices[5];
    double scale;
    int activation, accumulate;
    Axes<5> batch;

    template <class Real, int X> DEVICE Real load(const Offsets<5> &at, i64 row, i64 column) const {
        return matrices[X].elements.real<Real>(at[X] + row * matrices[X].down + column * matrices[X].across);
    }

    // A sum in f32 is done again in f64 if it has overflowed, or if f32 cannot hold the scale.
    DEVICE double scaled(const Offsets<5> &, i64, i64, double sum) const { return sum * scale; }
    DEVICE float scaled(const Offsets<5> &at, i64 row, i64 column, float sum) const {
        sum *= (float)scale;
        if (isfinite(sum) && !underflows_f32(scale)) return sum;
        double wide = 0;
#pragma unroll 1
        for (i64 d = 0; d < k && !isnan(wide); d++)
            wide = fma((double)load<float, A>(at, row, d), (double)load<float, B>(at, d, column), wide);
        return (float)(wide * scale);
    }

    template <class Real> DEVICE void store(const Offsets<5> &at, i64 row, i64 column, Real sum) const {
        Real one[1] = {scaled(at, row, column, sum)}, &x = one[0];
        if (matrices[BIAS].elements.ptr) x += load<Real, BIAS>(at, row, column);
        activate(activation, one);
        if (matrices[RESIDUAL].elements.ptr) x += load<Real, RESIDUAL>(at, row, column);
        if (accumulate) x += load<Real, C>(at, row, column);
        matrices[C].elements.store(at[C] + row * matrices[C].down + column * matrices[C].across, x);
    }
};

// A block computes TILE x TILE of the result, DEPTH of `k` at a time, and a thread PART x PART.
constexpr int TILE = 64, DEPTH = 16, PART = 4, SIDE = TILE / PART;

// Copies DEPTH x TILE of an operand, zero past its edges. Neighbouring threads read along whichever
// axis is packed.
template <class Real, int X>
DEVICE void stage(const Product &p, const Offsets<5> &at, i64 depth, i64 first, Real (&to)[DEPTH][TILE + 1]) {
    bool along_k = (X == A ? p.matrices[X].across : p.matrices[X].down) == 1;
    for (int i = threadIdx.x; i < DEPTH * TILE; i += THREADS) {
        int d = along_k ? i % DEPTH : i / TILE, t = along_k ? i / DEPTH : i % TILE;
        i64 inner = depth + d, outer = first + t;
        bool inside = inner < p.k && outer < (X == A ? p.m : p.n);
        to[d][t] = inside ? p.load<Real, X>(at, X == A ? outer : inner, X == A ? inner : outer) : 0;
    }
}

template <class Real> DEVICE void by_tiles(const Product &p) {
    __shared__ Real a[DEPTH][TILE + 1], b[DEPTH][TILE + 1];
    i64 down = (p.m + TILE - 1) / TILE, across = (p.n + TILE - 1) / TILE;
    int y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
    FOR_BLOCKS(tile, down * across * p.batch.count) {
        Offsets<5> at = p.batch.offsets(tile / (down * across));
        i64 top = tile / across % down * TILE, left = tile % across * TILE;
        Real sums[PART * PART] = {};
        for (i64 depth = 0; depth < p.k; depth += DEPTH) {
            stage<Real, A>(p, at, depth, top, a);
            stage<Real, B>(p, at, depth, left, b);
            __syncthreads();
#pragma unroll
            for (int d = 0; d < DEPTH; d++)
#pragma unroll
                for (int i = 0; i < PART; i++)
#pragma unroll
                    for (int j = 0; j < PART; j++)
                        sums[i * PART + j] = fma(a[d][y + i * SIDE], b[d][x + j * SIDE], sums[i * PART + j]);
            __syncthreads();
        }
        // The sums move up one place at a time, so that the epilogue's code stands in a loop and not once
        // for each register.
#pragma unroll 1
        for (int i = 0; i < PART * PART; i++) {
            i64 row = top + y + i / PART * SIDE, column = left + x + i % PART * SIDE;
            if (row < p.m && column < p.n) p.store(at, row, column, sums[0]);
#pragma unroll
            for (int j = 1; j < PART * PART; j++) sums[j - 1] = sums[j];
        }
    }
}

// A warp for each element, for few rows or columns and a `b` that is packed along `k`. Rows come
// first, so that the warps which share a column of `b` run together.
template <class Real> DEVICE void by_dots(const Product &p) {
    FOR_WARPS(i, p.batch.count * p.m * p.n) {
        Offsets<5> at = p.batch.offsets(i / (p.m * p.n));
        i64 row = i % p.m, column = i / p.m % p.n;
        Real sum = 0;
#pragma unroll 4
        for (i64 d = threadIdx.x % WARP; d < p.k; d += WARP)
            sum = fma(p.load<Real, A>(at, row, d), p.load<Real, B>(at, d, column), sum);
        sum = warp_reduce(sum, Sum());
        if (threadIdx.x % WARP == 0) p.store(at, row, column, sum);
    }
}

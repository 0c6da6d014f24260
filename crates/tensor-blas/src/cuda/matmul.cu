// Products of any strides and float types, and the epilogue that follows cuBLASLt's.
#include "prelude.cuh"

enum Operand { A, B, C, BIAS, RESIDUAL };
enum Activation { NONE, RELU, GELU, GELU_TANH, SILU };

template <class Real, int N> DEVICE void activate(int activation, Real (&x)[N]) {
#define EACH(f) _Pragma("unroll") for (int i = 0; i < N; i++) x[i] = f(x[i])
    switch (activation) {
    case RELU: EACH(relu); break;
    case GELU: EACH(gelu); break;
    case GELU_TANH: EACH(gelu_tanh); break;
    case SILU: EACH(silu); break;
    }
}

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

template <class Real> DEVICE void tiles(const Product &p) {
    __shared__ Real a[DEPTH][TILE + 1], b[DEPTH][TILE + 1];
    __shared__ Real done[SIDE][TILE + 1];
    i64 down = (p.m + TILE - 1) / TILE, across = (p.n + TILE - 1) / TILE;
    int y = threadIdx.x / SIDE, x = threadIdx.x % SIDE;
    FOR_BLOCKS(tile, down * across * p.batch.count) {
        Offsets<5> at = p.batch.offsets(tile / (down * across));
        i64 top = tile / across % down * TILE, left = tile % across * TILE;
        Real sums[PART][PART] = {};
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
                        sums[i][j] = fma(a[d][y + i * SIDE], b[d][x + j * SIDE], sums[i][j]);
            __syncthreads();
        }
        // By way of shared memory, so that the epilogue's code stands in a loop and not once for
        // each register.
#pragma unroll
        for (int i = 0; i < PART; i++) {
#pragma unroll
            for (int j = 0; j < PART; j++) done[y][x + j * SIDE] = sums[i][j];
            i64 row = top + y + i * SIDE;
#pragma unroll 1
            for (int j = x; j < TILE; j += SIDE)
                if (row < p.m && left + j < p.n) p.store(at, row, left + j, done[y][j]);
        }
    }
}

// A warp for each element, for few rows or columns and a `b` that is packed along `k`. Rows come
// first, so that the warps which share a column of `b` run together.
template <class Real> DEVICE void dots(const Product &p) {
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

constexpr int AHEAD = 4;

// AHEAD elements of a line of the result, a warp apart, of which the first `count` exist. Each step is
// done for them all, so that their loads overlap and its branches are taken once.
template <class Real> struct Strip {
    const Product &p;
    Offsets<5> at;
    i64 row, column;
    bool by_columns;
    int count;

    template <int X> DEVICE i64 first() const { return at[X] + row * p.matrices[X].down + column * p.matrices[X].across; }
    template <int X> DEVICE i64 step() const { return WARP * (by_columns ? p.matrices[X].down : p.matrices[X].across); }

    template <int X, bool ADD, int TYPE> DEVICE void read_as(Real (&x)[AHEAD]) const {
        Elements from = {p.matrices[X].elements.ptr, TYPE};
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            Real value = i < count ? from.real<Real>(first<X>() + i * step<X>()) : 0;
            x[i] = ADD ? x[i] + value : value;
        }
    }
    template <int TYPE> DEVICE void write_as(const Real (&x)[AHEAD]) const {
        Elements to = {p.matrices[C].elements.ptr, TYPE};
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            if (i < count) to.store(first<C>() + i * step<C>(), x[i]);
    }

    // The sums are in the place of `a`.
    template <int TYPE> DEVICE void finish() const {
        Real x[AHEAD];
        read_as<A, false, TYPE == F64 ? F64 : F32>(x);
        if (p.matrices[BIAS].elements.ptr) read_as<BIAS, true, TYPE>(x);
        activate(p.activation, x);
        if (p.matrices[RESIDUAL].elements.ptr) read_as<RESIDUAL, true, TYPE>(x);
        if (p.accumulate) read_as<C, true, TYPE>(x);
        write_as<TYPE>(x);
    }
};

// A warp takes pieces of the lines along which the result is packed.
template <class Real, int TYPE> DEVICE void finish(const Product &p) {
    bool by_columns = p.matrices[C].down == 1 && p.m > 1;
    u64 run = by_columns ? p.m : p.n, lines = by_columns ? p.n : p.m, pieces = (run - 1) / (AHEAD * WARP) + 1;
    FOR_WARPS(task, p.batch.count * (i64)(lines * pieces)) {
        u64 line = task / pieces, index = p.batch.count > 1 ? line / lines : 0;
        i64 along = (task - line * pieces) * (AHEAD * WARP) + threadIdx.x % WARP, left = (i64)run - along;
        i64 across = line - index * lines;
        int count = left >= AHEAD * WARP ? AHEAD : ((int)left + WARP - 1) / WARP;
        Strip<Real> strip = {p, p.batch.offsets(index), by_columns ? along : across, by_columns ? across : along, by_columns, count};
        strip.template finish<TYPE>();
    }
}

KERNEL tiles_f32(const Product p) { tiles<float>(p); }
KERNEL tiles_f64(const Product p) { tiles<double>(p); }
KERNEL dots_f32(const Product p) { dots<float>(p); }
KERNEL dots_f64(const Product p) { dots<double>(p); }
KERNEL finish_f32(const Product p) {
    int type = p.matrices[C].elements.type;
    type == F32 ? finish<float, F32>(p) : type == F16 ? finish<float, F16>(p) : finish<float, BF16>(p);
}
KERNEL finish_f64(const Product p) { finish<double, F64>(p); }

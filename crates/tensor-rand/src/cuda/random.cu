// The stream that docs/random.md defines. A thread turns one Philox block into four or two elements.
#include "philox.cuh"

// Neighbours that one instruction stores.
template <class T> struct alignas(4 * sizeof(T)) Four {
    T of[4];
};

// Whether a block's elements can be stored at once: they are floats, packed and aligned.
template <class Value> DEVICE bool stores_together(Elements out, const Axes<1> &axes) {
    bool packed = axes.rank == 1 && axes.strides[0][0] == 1 && (u64)out.ptr % (4 * out.size()) == 0;
    return sizeof(Value) == sizeof(float) && out.is_float() && out.type != F64 && packed;
}

template <class Value, int N> DEVICE void store_together(Elements, i64, const Value (&)[N]) {}
DEVICE void store_together(Elements out, i64 block, const float (&x)[4]) {
    if (out.type == F32) out.at<Four<float>>(block) = {{x[0], x[1], x[2], x[3]}};
    else if (out.type == F16) out.at<Four<u16>>(block) = {{to_f16(x[0]), to_f16(x[1]), to_f16(x[2]), to_f16(x[3])}};
    else out.at<Four<u16>>(block) = {{to_bf16(x[0]), to_bf16(x[1]), to_bf16(x[2]), to_bf16(x[3])}};
}

// `element(block, i)` is element `i` of the N that a block gives. The axes are in row-major order.
template <int N, class Element> DEVICE void draw(Elements out, const Axes<1> &axes, const Stream &stream, Element element) {
    typedef decltype(element(Block(), 0)) Value;
    Value values[N];
    auto compute = [&](i64 i) {
        Block block = block_of(stream, i);
#pragma unroll
        for (int j = 0; j < N; j++) values[j] = element(block, j);
    };
    // The blocks that are stored at once have a loop of their own, which tests nothing else.
    i64 together = stores_together<Value>(out, axes) ? axes.count / N : 0;
    FOR_THREADS(i, together) {
        compute(i);
        store_together(out, i, values);
    }
    FOR_THREADS(rest, (axes.count + N - 1) / N - together) {
        i64 i = together + rest;
        compute(i);
#pragma unroll
        for (int j = 0; j < N; j++) {
            if (i * N + j < axes.count) out.store(axes.offsets(i * N + j)[0], values[j]);
        }
    }
}

template <class Real> DEVICE Real clamp(Real x, Real least, Real most) {
    x = x > least ? x : least;
    return x < most ? x : most;
}

// Horner's rule, lowest power first: fused in f32, and not in f64.
template <class Real> DEVICE Real horner(Real, Real last) { return last; }
template <class... Rest> DEVICE float horner(float x, float first, float second, Rest... rest) {
    return fmaf(horner(x, second, rest...), x, first);
}
template <class... Rest> DEVICE double horner(double x, double first, double second, Rest... rest) {
    return horner(x, second, rest...) * x + first;
}

// Box and Muller's transform. The two elements of a pair share all but the last step.
DEVICE float standard_normal(u32 v, u32 w, bool odd) {
    u32 u = __float_as_uint(fmaf((float)(v >> 1), 0x1p-31f, 0x1p-32f));
    int exponent = (int)(u - __float_as_uint((float)SQRT_HALF)) >> 23;
    float m = __uint_as_float(u - ((u32)exponent << 23)) - 1.0f;
    float radius = sqrtf(fmaf(m, horner(m, LOG), (float)-exponent));
    radius = __uint_as_float(__float_as_uint(radius) ^ v << 31);
    float angle = (float)(int)w * 0x1p-31f;
    return odd ? horner(angle * angle, SINE) * (angle * radius) : horner(angle * angle, COSINE) * radius;
}

DEVICE double ln(double y) {
    i64 exponent = (__double_as_longlong(y) - __double_as_longlong(SQRT_HALF)) >> 52;
    double f = __longlong_as_double(__double_as_longlong(y) - exponent * (1ll << 52));
    double s = (f - 1.0) / (f + 1.0), series = 0.0;
#pragma unroll
    for (int divisor = 21; divisor > 0; divisor -= 2) series = series * (s * s) + 2.0 / divisor;
    return (double)exponent * LN_2 + s * series;
}

#define RATIO(x, name) (horner(x, name##_NUMERATOR) / horner(x, name##_DENOMINATOR))

DEVICE double quantile(double p) {
    double q = p - 0.5;
    if (fabs(q) <= 0.425) return q * RATIO(0.180625 - q * q, CENTRE);
    double r = sqrt(-ln(q < 0 ? p : 1.0 - p));
    double z = r <= 5.0 ? RATIO(r - 1.6, TAIL) : RATIO(r - 5.0, FAR_TAIL);
    return q < 0 ? -z : z;
}

DEVICE double open_unit(u64 bits) { return ((double)(bits >> 12) + 0.5) * 0x1p-52; }

// The numbers of a recipe for floats. Each kernel reads those that its recipe has.
struct Floats {
    double centre, spread, least, most, below, mass;
};

KERNEL uniform_singles(Elements out, Axes<1> axes, Stream stream, Floats recipe) {
    float middle = (float)recipe.centre, radius = (float)recipe.spread;
    float least = (float)recipe.least, most = (float)recipe.most;
    draw<4>(out, axes, stream, [&](Block block, int i) {
        // The product is exact, so fusing it changes no bit.
        float unit = fmaf((float)(block.words[i] >> 8), 0x1p-23f, -1.0f);
        return clamp(fmaf(unit, radius, middle), least, most);
    });
}

KERNEL uniform_doubles(Elements out, Axes<1> axes, Stream stream, Floats recipe) {
    draw<2>(out, axes, stream, [&](Block block, int i) {
        double unit = (double)(block.half(i) >> 11) * 0x1p-52 - 1.0;
        return clamp(unit * recipe.spread + recipe.centre, recipe.least, recipe.most);
    });
}

KERNEL normal_singles(Elements out, Axes<1> axes, Stream stream, Floats recipe) {
    float mean = (float)recipe.centre, deviation = (float)recipe.spread;
    draw<4>(out, axes, stream, [&](Block block, int i) {
        return fmaf(standard_normal(block.words[i & 2], block.words[i | 1], i & 1), deviation, mean);
    });
}

KERNEL normal_doubles(Elements out, Axes<1> axes, Stream stream, Floats recipe) {
    draw<2>(out, axes, stream, [&](Block block, int i) {
        return quantile(open_unit(block.half(i))) * recipe.spread + recipe.centre;
    });
}

KERNEL truncated_normal(Elements out, Axes<1> axes, Stream stream, Floats recipe) {
    draw<2>(out, axes, stream, [&](Block block, int i) {
        double p = clamp(open_unit(block.half(i)) * recipe.mass + recipe.below, LEAST, MOST);
        return clamp(quantile(p) * recipe.spread + recipe.centre, recipe.least, recipe.most);
    });
}

// A count of zero stands for 2^64. A product whose low half is below `biased` is drawn again.
struct Integers {
    u64 least, count, biased;
};

KERNEL uniform_integers(Elements out, Axes<1> axes, Stream stream, Integers recipe) {
    draw<2>(out, axes, stream, [&](Block block, int i) {
        while (block.half(i) * recipe.count < recipe.biased) block = philox(stream, block);
        return (i64)(recipe.least + (recipe.count == 0 ? block.half(i) : __umul64hi(block.half(i), recipe.count)));
    });
}

KERNEL bernoulli(Elements out, Axes<1> axes, Stream stream, u64 threshold) {
    draw<4>(out, axes, stream, [&](Block block, int i) { return block.words[i] < threshold ? 1.0f : 0.0f; });
}

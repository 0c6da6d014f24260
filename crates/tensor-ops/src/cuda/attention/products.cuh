// The steps of attention around cuBLASLt's two products, for a half type. A warp takes one key or one row.
#include "attention/mend.cuh"
#include "sum.cuh"

// Packed arrays in scratch, each with a part for every head. It mirrors the Rust type of its name.
struct Stages {
    // The values, with zero for each that is not finite, and for each key whether it had one. A masked key's weight
    // is zero, and that times NaN would be NaN.
    u16 *values;
    u8 *spoilt;
    // The bare dot products.
    float *scores;
    // Two rows for each query: its weights rounded to the half type, and what that rounding lost. So the result is
    // still rounded only once.
    u16 *weights;
    // The products of those two rows with the values, and each query's sum of weights.
    float *sums, *totals;
    // The steps from row to row of the scores and the weights, and of the values and the sums.
    i64 pitch, value_pitch;
};

// The greatest weight, and the factor of what rounding loses. In f16 they keep small numbers from becoming zero.
constexpr float GREATEST = ELEMENT == F16 ? 16384 : 1, LOSS_FACTOR = ELEMENT == F16 ? 2048 : 1;

DEVICE u16 narrow(float x) { return ELEMENT == F16 ? to_f16(x) : to_bf16(x); }
DEVICE float widen(u16 x) { return ELEMENT == F16 ? from_f16(x) : from_bf16(x); }

KERNEL clean_values(const __grid_constant__ Problem p, const __grid_constant__ Stages s) {
    FOR_WARPS(number, p.heads.count * p.keys) {
        i64 head = number / p.keys, first = Head(p, head).v() + (number - head * p.keys) * p.v.down;
        bool spoilt = false;
        for (i64 column = threadIdx.x % WARP; column < p.dv; column += WARP) {
            u16 value = p.v.elements.at<u16>(first + column * p.v.along);
            spoilt |= !isfinite(widen(value));
            s.values[number * s.value_pitch + column] = isfinite(widen(value)) ? value : 0;
        }
        spoilt = __any_sync(ALL_LANES, spoilt);
        if (threadIdx.x % WARP == 0) s.spoilt[number] = spoilt;
    }
}

// A row that attends to a spoilt key gets a total of NaN, and so is mended.
KERNEL weigh_scores(const __grid_constant__ Problem p, const __grid_constant__ Stages s) {
    FOR_WARPS(number, p.heads.count * p.rows) {
        Head head(p, number / p.rows);
        Row row = head.row(p, number - head.index * p.rows);
        int lane = threadIdx.x % WARP, keys = (int)p.keys;
        auto score = [&](int key) { return score_of(p, row, key, s.scores[number * s.pitch + key]); };

        float top = -infinity(), total = 0;
        bool has_key = false;
        for (int key = lane; key < keys; key += WARP) {
            if (!row.attends(p, key)) continue;
            top = fmaxf(top, score(key)), has_key = true;
            if (s.spoilt[head.index * keys + key]) total = not_a_number();
        }
        top = warp_reduce(top, Max());

        RunningSum<float> sum;
        sum.total = total;
        u16 *high = s.weights + 2 * number * s.pitch, *low = high + s.pitch;
        for (int key = lane; key < keys; key += WARP) {
            float weight = row.attends(p, key) ? expf(score(key) - top) * GREATEST : 0;
            u16 rounded = narrow(weight);
            high[key] = rounded, low[key] = narrow((weight - widen(rounded)) * LOSS_FACTOR);
            sum.add(weight);
        }
        total = warp_reduce(sum.total, Sum());
        has_key = __any_sync(ALL_LANES, has_key);
        if (lane == 0) s.totals[number] = has_key ? total : 1;
    }
}

KERNEL divide_sums(const __grid_constant__ Problem p, const __grid_constant__ Stages s) {
    FOR_WARPS(number, p.heads.count * p.rows) {
        Head head(p, number / p.rows);
        Row row = head.row(p, number - head.index * p.rows);
        const float *high = s.sums + 2 * number * s.value_pitch, *low = high + s.value_pitch;
        bool doubtful = false;
        for (i64 column = threadIdx.x % WARP; column < p.dv; column += WARP) {
            float result = (high[column] + low[column] / LOSS_FACTOR) / s.totals[number];
            p.out.elements.at<u16>(row.out + column * p.out.along) = narrow(result);
            doubtful |= !isfinite(widen(narrow(result)));
        }
        if (__any_sync(ALL_LANES, doubtful)) SlowRow{p, head, row}.write(0, p.dv);
    }
}

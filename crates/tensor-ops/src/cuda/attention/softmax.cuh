// The online softmax of a warp's 16 rows. A lane has two of the rows, and a quarter of their keys and columns.
#pragma once
#include "attention/products.cuh"

// A weight may exceed that of the reference by this power of two, so that rescaling is rare.
constexpr float LAG = 4;
// The reference's weight is this power of two, which keeps small weights within the range of f16.
constexpr float HEADROOM = TYPE == F16 ? 10 : 0;

// A bit for each key of a step.
typedef u64 KeySet;
constexpr KeySet WHOLE_STEP = ~0ull >> (64 - STEP);

// The keys of a step for which `has(key)` is true. Every lane calls it.
template <class Has> DEVICE KeySet keys_where(Has has) {
    KeySet set = 0;
    EACH(word, (STEP + WARP - 1) / WARP) {
        set |= (KeySet)__ballot_sync(ALL_LANES, has((word * WARP + lane()) % STEP)) << word * WARP;
    }
    return set & WHOLE_STEP;
}

// Combines `x` over the four lanes that share a row.
template <class Combine> DEVICE float across_row(float x, Combine combine) {
    x = combine(x, __shfl_xor_sync(ALL_LANES, x, 1));
    return combine(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

// Adds `latest` to `earlier`, and leaves the rounding error in its place, as Kahan's sum does.
DEVICE void settle(float &earlier, float &latest) {
    float next = earlier + latest;
    latest -= next - earlier;
    earlier = next;
}

struct OnlineSoftmax {
    // The base-2 logarithm of the factor by which a weight grows with its score.
    float sharpness;
    // The score that weights are relative to, which is -inf until the row attends to a key.
    float reference[2] = {-infinity(), -infinity()};
    // The sums of this lane's weights, and of the weighted values.
    float total[2] = {};
    Sums sums = {};
    // Where the sums are compensated, they move here after each tile.
    float settled_total[2] = {};
    Sums settled_sums = {};

    // Turns scores into weights. A hidden key's score is -inf, and `attends` says whether a row has any other key.
    DEVICE void weigh(Scores &scores, const bool (&attends)[2]) {
        float top[2], lag = LAG / sharpness;
        EACH(r, 2) {
            top[r] = attends[r] ? -largest<float>() : -infinity();
            EACH(j, STEP / 8) top[r] = fmaxf(top[r], fmaxf(scores[j][2 * r], scores[j][2 * r + 1]));
        }
        if (__any_sync(ALL_LANES, top[0] - reference[0] > lag || top[1] - reference[1] > lag)) {
            EACH(r, 2) {
                float next = across_row(top[r], [](float a, float b) { return fmaxf(a, b); });
                bool moves = next - reference[r] > lag;
                scale(r, moves ? quick_exp2((reference[r] - next) * sharpness) : 1);
                if (moves) reference[r] = next;
            }
        }
        EACH(r, 2) {
            // Subtracting -inf would make NaN.
            float base = fmaxf(reference[r], -largest<float>()), parts[2];
            EACH(j, STEP / 8) EACH(i, 2) {
                float &x = scores[j][2 * r + i];
                x = quick_exp2(fmaf(x - base, sharpness, HEADROOM));
                parts[i] = j == 0 ? x : parts[i] + x;
            }
            total[r] += parts[0] + parts[1];
        }
    }

    DEVICE void scale(int r, float factor) {
        total[r] *= factor;
        EACH(j, WIDTH / 8) EACH(i, 2) sums[j][2 * r + i] *= factor;
        if constexpr (COMPENSATED) {
            settled_total[r] *= factor;
            EACH(j, WIDTH / 8) EACH(i, 2) settled_sums[j][2 * r + i] *= factor;
        }
    }

    DEVICE void end_tile() {
        if constexpr (COMPENSATED) {
            EACH(r, 2) settle(settled_total[r], total[r]);
            EACH(j, WIDTH / 8) EACH(i, 4) settle(settled_sums[j][i], sums[j][i]);
        }
    }

    // Leaves each row's whole total in its lanes, or NaN if any of its sums is not finite.
    DEVICE void finish() {
        EACH(r, 2) {
            if constexpr (COMPENSATED) total[r] = settled_total[r];
            EACH(j, WIDTH / 8) EACH(i, 2) {
                float &sum = sums[j][2 * r + i];
                if constexpr (COMPENSATED) sum = settled_sums[j][2 * r + i];
                total[r] = fmaf(sum, 0, total[r]);
            }
            total[r] = across_row(total[r], Sum());
        }
    }
};

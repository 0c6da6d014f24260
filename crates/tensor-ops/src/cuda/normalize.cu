// Ops that rescale each row by what they find in it. The later passes over a row read the cache.
// A thread reads only the elements that it later writes, so the operand may be the result.
#include "rows.cuh"

template <int TYPE> DEVICE void softmax_rows(char *out, char *in, const Rows &rows, bool logs) {
    typedef typename ComputedIn<TYPE>::Real Real;
    FOR_BLOCKS(group, rows.groups()) {
        Row row = rows.row(group, 0, rows.len);
        Line<TYPE> x = {in, row.at[0], rows.steps[0]}, y = {out, row.at[1], rows.steps[1]};
        Real top = -infinity();
        row.each([&](i64 i) { return x[i]; }, [&](i64, Real value) { top = Max()(top, value); });
        top = row.reduce(top, Max());
        auto power = [&](i64 i) -> Real { return exp(x[i] - top); };
        Real total = row.sum(power);
        if (logs) {
            Real shift = log(total);
            row.each([&](i64 i) { return x[i]; }, [&](i64 i, Real value) { y.store(i, value - top - shift); });
        } else {
            Real factor = 1 / total;
            row.each(power, [&](i64 i, Real value) { y.store(i, value * factor); });
        }
    }
}

KERNEL softmax(Elements out, Elements x, Rows rows) { WITH_FLOAT(x.type, softmax_rows, out.ptr, x.ptr, rows, false); }
KERNEL log_softmax(Elements out, Elements x, Rows rows) { WITH_FLOAT(x.type, softmax_rows, out.ptr, x.ptr, rows, true); }

// Mirrors the Rust type of this name.
struct Norm {
    char *weight, *bias;
    i64 weight_step, bias_step;
    double epsilon;
};

// What a norm subtracts from a row, and the mean of the squares that are left.
template <class Real> struct Moments {
    // The residue is what rounding took from the mean, which matters in a row that is far from zero.
    Real mean, residue, variance;
};

// Of the elements `x(i)`. An RMS norm does not centre them. Every thread of the block calls it.
template <bool CENTRES, class Real, class Get> DEVICE Moments<Real> moments(const Row &row, Real len, Get x) {
    if constexpr (CENTRES) {
        Real mean = row.sum(x) / len;
        RunningSum<Real> deviations, squares;
        row.each([&](i64 i) -> Real { return x(i) - mean; }, [&](i64, Real deviation) {
            deviations.add(deviation);
            squares.add(deviation * deviation);
        });
        Real residue = row.reduce(deviations.total, Sum()) / len;
        Real variance = row.reduce(squares.total, Sum()) / len - residue * residue;
        return {mean, residue, variance < 0 ? 0 : variance};
    } else {
        return {0, 0, row.sum([&](i64 i) -> Real { return x(i) * x(i); }) / len};
    }
}

// A row whose squares overflow or underflow is measured again, times a power of two that brings it near one.
template <int TYPE, bool CENTRES> DEVICE void norm_rows(char *out, char *in, const Rows &rows, const Norm &norm) {
    typedef typename ComputedIn<TYPE>::Real Real;
    // Squares that underflow add nothing to a spread above the first. The second is a normal exponent.
    constexpr Real LEAST_SPREAD = sizeof(Real) == 4 ? (Real)1e-30 : (Real)1e-290;
    constexpr int FARTHEST = sizeof(Real) == 4 ? 126 : 1022;
    Line<TYPE> weight = {norm.weight, 0, norm.weight_step}, bias = {norm.bias, 0, norm.bias_step};
    FOR_BLOCKS(group, rows.groups()) {
        Row row = rows.row(group, 0, rows.len);
        Line<TYPE> x = {in, row.at[0], rows.steps[0]}, y = {out, row.at[1], rows.steps[1]};
        Real scale = 1, epsilon = (Real)norm.epsilon;
        auto scaled = [&](i64 i) -> Real { return x[i] * scale; };
        Moments<Real> found;
#pragma unroll 1
        for (bool again = false;; again = true) {
            found = moments<CENTRES>(row, (Real)rows.len, scaled);
            Real spread = found.variance + epsilon;
            bool in_range = spread >= LEAST_SPREAD && spread <= largest<Real>();
            if (again || !row.any(!in_range)) break;
            Real top = 0;
            row.each<1>(scaled, [&](i64, Real value) { top = Max()(top, fabs(value)); });
            double size = fmax((double)row.reduce(top, Max()), sqrt(norm.epsilon));
            if (in_range || !isfinite(size)) continue;
            int power;
            frexp(size, &power);
            double factor = ldexp(1.0, -max(-FARTHEST, min(power, FARTHEST)));
            scale = (Real)factor;
            epsilon = norm.epsilon == 0 ? 0 : fmax((Real)(norm.epsilon * factor * factor), LEAST_SPREAD);
        }
        Real factor = 1 / sqrt(found.variance + epsilon);
        auto normalized = [&](i64 i) -> Real {
            if constexpr (CENTRES) return fma((scaled(i) - found.mean - found.residue) * factor, weight[i], bias[i]);
            else return scaled(i) * factor * weight[i];
        };
        row.each(normalized, [&](i64 i, Real value) { y.store(i, value); });
    }
}

template <int TYPE> DEVICE void layer_norm_rows(char *out, char *in, const Rows &rows, const Norm &norm) {
    norm_rows<TYPE, true>(out, in, rows, norm);
}
template <int TYPE> DEVICE void rms_norm_rows(char *out, char *in, const Rows &rows, const Norm &norm) {
    norm_rows<TYPE, false>(out, in, rows, norm);
}

KERNEL layer_norm(Elements out, Elements x, Rows rows, Norm norm) {
    WITH_FLOAT(x.type, layer_norm_rows, out.ptr, x.ptr, rows, norm);
}
KERNEL rms_norm(Elements out, Elements x, Rows rows, Norm norm) {
    WITH_FLOAT(x.type, rms_norm_rows, out.ptr, x.ptr, rows, norm);
}

// Pools, resizing, and their gradients. A thread takes one element of the destination.
#include "images.cuh"

// These mirror the Rust types of their names, and `spread.rs` explains the formulas.
enum Combination { SUM, MAX, ARGMAX };
enum Rule { WINDOW, PADDED_WINDOW, ADAPTIVE, NEAREST, LINEAR, LINEAR_ALIGNED };

struct Reads {
    i64 first, count, step;
    double of_first, of_others, divisor;

    DEVICE double weight(i64 i) const { return i > 0 ? of_others : of_first; }
};

DEVICE i64 divide_up(i64 x, i64 by) { return x <= 0 ? 0 : (x + by - 1) / by; }
DEVICE i64 least(i64 a, i64 b) { return a < b ? a : b; }
DEVICE Reads mean(i64 first, i64 count, i64 step, i64 of) {
    double weight = 1;
#pragma unroll 1
    while (of * weight > 1) weight *= 0.5;
    return {first, count, step, weight, weight, of > 0 ? of * weight : 1};
}

struct Spread {
    i64 rule, input, output, taps, stride, dilation, before, after;

    DEVICE Reads reads(i64 place) const {
        if (rule <= PADDED_WINDOW) {
            i64 start = place * stride - before;
            auto taps_before = [&](i64 end) { return least(dilation == 1 && end > start ? end - start : divide_up(end - start, dilation), taps); };
            i64 skipped = taps_before(0), count = taps_before(input) - skipped;
            return mean(start + skipped * dilation, count, dilation, rule == WINDOW ? count : taps_before(input + after));
        }
        if (rule == ADAPTIVE) {
            i64 first = place * input / output, count = divide_up((place + 1) * input, output) - first;
            return mean(first, count, 1, count);
        }
        if (rule == NEAREST) {
            bool is_short = input < 1 << 24 && output < 1 << 24;
            return mean(is_short ? least((i64)((float)place * ((float)input / (float)output)), input - 1) : place * input / output, 1, 1, 1);
        }
        i64 at = rule == LINEAR ? (2 * place + 1) * input - output : place * (input - 1);
        i64 unit = rule == LINEAR ? 2 * output : output > 1 ? output - 1 : 1;
        i64 first = at > 0 ? at / unit : 0, part = at > 0 ? at - first * unit : 0;
        if (part == 0 || first + 1 == input) return mean(first, 1, 1, 1);
        return {first, 2, 1, (double)(unit - part) / unit, (double)part / unit, 1};
    }

    // The first result whose reads end after an element, or with `by_start` begin after it.
    DEVICE i64 first_past(i64 element, bool by_start) const {
        if (rule <= PADDED_WINDOW) return least(divide_up(element + before + (by_start ? 1 : (1 - taps) * dilation), stride), output);
        i64 low = 0, high = output;
        while (low < high) {
            i64 middle = (low + high) / 2;
            Reads there = reads(middle);
            if (there.first + (by_start ? 0 : there.count) > element) high = middle;
            else low = middle + 1;
        }
        return low;
    }

    // The weight that a result gives an element, which is zero only if it does not read it.
    DEVICE double weight(i64 place, i64 element) const {
        Reads there = reads(place);
        i64 distance = element - there.first;
        return distance >= 0 && distance < there.count * there.step && distance % there.step == 0 ? there.weight(distance) / there.divisor : 0;
    }
};

struct Pool {
    // The winners may be null.
    Images x, y, winners;
    Spread spreads[3];
    i64 combination;
    Axes<5> places;

    DEVICE i64 number(const Place &at) const { return (at[DEPTH] * x.size[HEIGHT] + at[HEIGHT]) * x.size[WIDTH] + at[WIDTH]; }
};

KERNEL pool(const __grid_constant__ Pool p) {
    FOR_THREADS(i, p.places.count) {
        Place to = p.places.offsets(i), from = to;
        Reads layers = p.spreads[0].reads(to[DEPTH]), rows = p.spreads[1].reads(to[HEIGHT]), columns = p.spreads[2].reads(to[WIDTH]);
        double result = p.combination == SUM ? -0.0 : -(double)infinity();
        i64 winner = -1;
#pragma unroll 1
        for (i64 z = 0; z < layers.count; z++) {
#pragma unroll 1
            for (i64 y = 0; y < rows.count; y++) {
#pragma unroll 1
                for (i64 x = 0; x < columns.count; x++) {
                    from.of[DEPTH] = layers.first + z * layers.step, from.of[HEIGHT] = rows.first + y * rows.step;
                    from.of[WIDTH] = columns.first + x * columns.step;
                    double value = p.x.read<double>(from);
                    if (p.combination == SUM) result += layers.weight(z) * rows.weight(y) * columns.weight(x) * value;
                    else if (winner < 0 || (!(value <= result) && result == result)) result = value, winner = p.number(from);
                }
            }
        }
        // Only the winners are not floats. Testing for that drops the stores of integers, which would spill registers.
        if (!p.y.elements.is_float()) p.y.elements.at<i64>(p.y.offset(to)) = winner;
        else p.y.elements.store(p.y.offset(to), p.combination == SUM ? result / (layers.divisor * rows.divisor * columns.divisor) : result);
    }
}

KERNEL pool_gradient(const __grid_constant__ Pool p) {
    FOR_THREADS(i, p.places.count) {
        Place to = p.places.offsets(i), from = to;
        i64 starts[3], ends[3];
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            starts[axis] = p.spreads[axis].first_past(to[DEPTH + axis], false);
            ends[axis] = p.spreads[axis].first_past(to[DEPTH + axis], true);
        }
        double sum = 0;
#pragma unroll 1
        for (from.of[DEPTH] = starts[0]; from[DEPTH] < ends[0]; from.of[DEPTH]++) {
#pragma unroll 1
            for (from.of[HEIGHT] = starts[1]; from[HEIGHT] < ends[1]; from.of[HEIGHT]++) {
                double of_row = p.spreads[0].weight(from[DEPTH], to[DEPTH]) * p.spreads[1].weight(from[HEIGHT], to[HEIGHT]);
#pragma unroll 1
                for (from.of[WIDTH] = starts[2]; from[WIDTH] < ends[2]; from.of[WIDTH]++) {
                    double weight = p.winners.elements.ptr ? p.winners.elements.at<i64>(p.winners.offset(from)) == p.number(to)
                                                           : of_row * p.spreads[2].weight(from[WIDTH], to[WIDTH]);
                    if (weight != 0) sum += weight * p.y.read<double>(from);
                }
            }
        }
        p.x.elements.store(p.x.offset(to), sum);
    }
}

// Convolution: the steps around cuBLASLt's products, and kernels that need no product.
#include "activation.cuh"
#include "images.cuh"

// These mirror the Rust types of their names.
struct Slide {
    i64 taps, stride, dilation, before;
};

struct Convolution {
    // An addend that is left out is null. The filters have a group where images have an image, a tap for a pixel, and
    // an input channel for a channel.
    Images x, y, bias, residual, filters;
    Slide slides[3];
    i64 output_stride, inputs, outputs, activation;
    Divisor by_outputs;
    // The pixels of `y`, and the terms of a sum: each a tap and an input channel.
    Axes<5> pixels, terms;

    // Where a term of a result reads the input, or -1 in `at[IMAGE]` for the padding.
    DEVICE Place source(Place at, i64 group, const Place &term) const {
#pragma unroll
        for (int axis = DEPTH; axis <= WIDTH; axis++) {
            const Slide &slide = slides[axis - DEPTH];
            at.of[axis] = at[axis] * slide.stride + term[axis] * slide.dilation - slide.before;
            if ((u64)at[axis] >= (u64)x.size[axis]) at.of[IMAGE] = -1;
        }
        at.of[CHANNEL] = group * inputs + term[CHANNEL];
        return at;
    }

    DEVICE i64 filter(i64 group, i64 output, const Place &term) const {
        return group * filters.strides[IMAGE] + output * output_stride + filters.offset(term);
    }

    template <class Real> DEVICE Real input(const Place &at, i64 group, const Place &term) const {
        Place from = source(at, group, term);
        return from[IMAGE] < 0 ? 0 : x.read<Real>(from);
    }

    template <class Real> DEVICE void finish(const Place &at, Real sum) const {
        if (bias.elements.ptr) sum += bias.read<Real>(at);
        if (residual.elements.ptr) sum += residual.read<Real>(at);
        y.elements.store(y.offset(at), activated((int)activation, sum));
    }
};

// Some pixels and some of each group's output channels, in a batch of matrices in scratch. `places` gives an element's
// group, row and column, and its offset.
struct Tile {
    Elements elements;
    i64 first_pixel, first_output;
    Axes<4> places;
};
enum { GROUP, ROW, COLUMN, OFFSET };

// The result that an element of a tile of results stands for.
DEVICE Place result(const Convolution &p, const Tile &tile, const Offsets<4> &at) {
    Place place = p.pixels.offsets(tile.first_pixel + at[ROW]);
    place.of[CHANNEL] = at[GROUP] * p.outputs + tile.first_output + at[COLUMN];
    return place;
}

// A row for each pixel and a column for each term, with zeros after the last.
KERNEL gather_patches(const __grid_constant__ Convolution p, const __grid_constant__ Tile tile) {
    FOR_THREADS(i, tile.places.count) {
        Offsets<4> at = tile.places.offsets(i);
        u64 bits = 0;
        if (at[COLUMN] < p.terms.count) {
            Place from = p.source(p.pixels.offsets(tile.first_pixel + at[ROW]), at[GROUP], p.terms.offsets(at[COLUMN]));
            if (from[IMAGE] >= 0) bits = p.x.elements.bits(p.x.offset(from));
        }
        tile.elements.store_bits(at[OFFSET], bits);
    }
}

// A row for each output channel and a column for each term, with zeros after the last.
KERNEL gather_filters(const __grid_constant__ Convolution p, const __grid_constant__ Tile tile) {
    FOR_THREADS(i, tile.places.count) {
        Offsets<4> at = tile.places.offsets(i);
        bool is_term = at[COLUMN] < p.terms.count;
        u64 bits = is_term ? p.filters.elements.bits(p.filter(at[GROUP], tile.first_output + at[ROW], p.terms.offsets(at[COLUMN]))) : 0;
        tile.elements.store_bits(at[OFFSET], bits);
    }
}

// The gradient of the results, with a row for each pixel and a column for each output channel.
KERNEL gather_results(const __grid_constant__ Convolution p, const __grid_constant__ Tile tile) {
    FOR_THREADS(i, tile.places.count) {
        Offsets<4> at = tile.places.offsets(i);
        tile.elements.store_bits(at[OFFSET], p.y.elements.bits(p.y.offset(result(p, tile, at))));
    }
}

// Writes the results, given a tile of their sums.
KERNEL finish(const __grid_constant__ Convolution p, const __grid_constant__ Tile tile) {
    FOR_THREADS(i, tile.places.count) {
        Offsets<4> at = tile.places.offsets(i);
        if (tile.elements.type == F64) p.finish(result(p, tile, at), tile.elements.at<double>(at[OFFSET]));
        else p.finish(result(p, tile, at), tile.elements.at<float>(at[OFFSET]));
    }
}

// Adds a tile of the filters' gradient to its totals, which the first pixels start and the last write to the filters.
KERNEL accumulate(const __grid_constant__ Convolution p, const __grid_constant__ Tile tile, double *totals, int is_last) {
    FOR_THREADS(i, tile.places.count) {
        Offsets<4> at = tile.places.offsets(i);
        double total = tile.elements.real<double>(at[OFFSET]) + (tile.first_pixel > 0 ? totals[at[OFFSET]] : 0);
        totals[at[OFFSET]] = total;
        if (is_last && at[COLUMN] < p.terms.count) {
            p.filters.elements.store(p.filter(at[GROUP], tile.first_output + at[ROW], p.terms.offsets(at[COLUMN])), total);
        }
    }
}

template <class Real> DEVICE void sum_directly(const Convolution &p, const Place &at) {
    i64 group = p.by_outputs.into((u64)at[CHANNEL]), output = at[CHANNEL] - group * p.outputs;
    Real sum = 0;
    for (i64 i = 0; i < p.terms.count; i++) {
        Place term = p.terms.offsets(i);
        sum = fma(p.input<Real>(at, group, term), p.filters.elements.real<Real>(p.filter(group, output, term)), sum);
    }
    p.finish(at, sum);
}

// A thread takes a result. That suits depthwise filters, and is right for any.
KERNEL direct(const __grid_constant__ Convolution p, const __grid_constant__ Axes<5> results) {
    FOR_THREADS(i, results.count) sum_directly<float>(p, results.offsets(i));
}

KERNEL direct_f64(const __grid_constant__ Convolution p, const __grid_constant__ Axes<5> results) {
    FOR_THREADS(i, results.count) sum_directly<double>(p, results.offsets(i));
}

// A block takes one element of the filters' gradient. `places` gives its group, its output channel and its term.
KERNEL direct_gradient(const __grid_constant__ Convolution p, const __grid_constant__ Axes<4> places) {
    FOR_BLOCKS(i, places.count) {
        Offsets<4> mine = places.offsets(i);
        Place term = p.terms.offsets(mine[COLUMN]);
        double sum = 0;
        for (i64 pixel = threadIdx.x; pixel < p.pixels.count; pixel += THREADS) {
            Place at = p.pixels.offsets(pixel);
            at.of[CHANNEL] = mine[GROUP] * p.outputs + mine[ROW];
            sum = fma(p.input<double>(at, mine[GROUP], term), p.y.read<double>(at), sum);
        }
        sum = block_reduce(sum, Sum());
        if (threadIdx.x == 0) p.filters.elements.store(p.filter(mine[GROUP], mine[ROW], term), sum);
    }
}

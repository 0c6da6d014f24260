// What the kernels of attention are told, for the element type `ELEMENT`.
//
// A *head* is one matrix of keys with its values. Its *rows* are the queries of all the query heads in its group,
// interleaved.
#pragma once
#include "largest.cuh"

template <int TYPE> struct ComputedIn { typedef float Type; };
template <> struct ComputedIn<F64> { typedef double Type; };
typedef ComputedIn<ELEMENT>::Type Real;

// These three mirror the Rust types of their names.

struct Matrix {
    Elements elements;
    // The strides to the next row, to the next column, and to the next query head of a group.
    i64 down, along, across;

    DEVICE bool exists() const { return elements.ptr != nullptr; }
};

// Its slots are null unless the keys and the values are a cache.
struct Cache {
    Elements slots, lengths;
    i64 slot_step, length_step, k_step, v_step, count;
};

struct Problem {
    Matrix q, k, v, mask, bias, out;
    // The start of each head in those six, and over a cache the number of its sequence.
    Axes<7> heads;
    Cache cache;
    i64 queries, keys, d, dv;
    // The query heads that share a head, and `queries` times that.
    i64 group, rows;
    double scale;
    i64 causal;
};

// Where a row starts in four of the matrices, and how many keys, from the first, causality leaves to it.
struct Row {
    i64 q, mask, bias, out, reach;

    DEVICE bool attends(const Problem &p, i64 key) const {
        return key < reach && (!p.mask.exists() || p.mask.elements.at<u8>(mask + key * p.mask.along));
    }
};

struct Head {
    i64 index, keys;
    Offsets<7> starts;

    Head() = default;
    DEVICE Head(const Problem &p, i64 index) : index(index), keys(p.keys), starts(p.heads.offsets(index)) {
        const Cache &c = p.cache;
        if (!c.slots.ptr) return;
        i64 slot = c.slots.integer(starts[6] * c.slot_step), length = c.lengths.integer(starts[6] * c.length_step);
        // A program reports a bad slot or length only when its run ends, so such a sequence has no keys.
        bool fits = (u64)slot < (u64)c.count && (u64)length <= (u64)p.keys;
        keys = fits ? length : 0;
        if (fits) starts.of[1] += slot * c.k_step, starts.of[2] += slot * c.v_step;
    }
    DEVICE i64 k() const { return starts[1]; }
    DEVICE i64 v() const { return starts[2]; }

    DEVICE Row row(const Problem &p, i64 row) const {
        // Heads are grouped only where their rows fit 32 bits.
        i64 query = p.group == 1 ? row : (u32)row / (u32)p.group, member = row - query * p.group;
        auto in = [&](const Matrix &x, int operand) { return starts[operand] + query * x.down + member * x.across; };
        i64 reach = p.causal ? keys - (p.queries - 1 - query) : keys;
        return {in(p.q, 0), in(p.mask, 3), in(p.bias, 4), in(p.out, 5), reach};
    }
};

// Beside f32, a cache may be of a half type.
DEVICE Elements typed(const Matrix &x) { return {x.elements.ptr, ELEMENT == F32 ? x.elements.type : (int)ELEMENT}; }
DEVICE Real element(const Matrix &x, i64 offset) { return typed(x).real<Real>(offset); }

// A key's score. One that has overflowed would pass for a key of no weight, so it is NaN, which has the row mended.
DEVICE Real score_of(const Problem &p, const Row &row, i64 key, Real dot) {
    Real scaled = dot * (Real)p.scale;
    if (!isfinite(scaled)) return not_a_number();
    return p.bias.exists() ? scaled + element(p.bias, row.bias + key * p.bias.along) : scaled;
}

// What the kernels of attention are told, and how it is shared among blocks.
//
// A *head* is one matrix of keys with its values. Its *rows* are the queries of all the query heads in its group,
// interleaved. A block's *task* is some rows of one head, some columns of the result, and one *split* of the keys.
#pragma once
#include "largest.cuh"

// These two mirror the Rust types of their names.

struct Matrix {
    Elements elements;
    // The strides to the next row, to the next column, and to the next query head of a group.
    i64 down, along, across;
    // Whether each row is packed, and starts at a multiple of 16 bytes.
    int aligned;

    DEVICE bool exists() const { return elements.ptr != nullptr; }
};

struct Problem {
    Matrix q, k, v, mask, bias, out;
    // The start of each head in those six.
    Axes<6> heads;
    i64 queries, keys, d, dv;
    // The query heads that share a head, and `queries` times that.
    i64 group, rows;
    // How many tasks share a head's rows, its columns and its keys, and the keys of each split.
    i64 bands, strips, splits, span;
    // The heads that are worked on together, so that their keys stay in the cache.
    i64 section;
    // With several splits, the `Partial`s of each row.
    char *partials;
    // A weight is `exp(unit * score)`. The scores are bare dot products if `unit` is `scale` and there is no bias.
    double scale, unit;
    int causal;
    // The warps that take the same rows and different keys.
    int key_warps;
};

// Where a row starts in four of the matrices, and how many keys, from the first, causality leaves to it.
struct Row {
    i64 q, mask, bias, out, reach;
};

struct Head {
    i64 index;
    Offsets<6> starts;

    DEVICE Head(const Problem &p, i64 index) : index(index), starts(p.heads.offsets(index)) {}
    DEVICE i64 k() const { return starts[1]; }
    DEVICE i64 v() const { return starts[2]; }

    DEVICE Row row(const Problem &p, i64 row) const {
        // Heads are grouped only where their rows fit 32 bits.
        i64 query = p.group == 1 ? row : (u32)row / (u32)p.group, member = row - query * p.group;
        auto in = [&](const Matrix &x, int operand) { return starts[operand] + query * x.down + member * x.across; };
        i64 reach = p.causal ? p.keys - (p.queries - 1 - query) : p.keys;
        return {in(p.q, 0), in(p.mask, 3), in(p.bias, 4), in(p.out, 5), reach};
    }
};

// `Index` holds the number of tasks.
template <class Index> struct Task {
    Index head, band, strip, split;

    static DEVICE i64 count(const Problem &p) { return p.heads.count * p.bands * p.strips * p.splits; }

    // Within a section, the last rows come first, since causality gives them the most work.
    DEVICE Task(const Problem &p, Index task) {
        strip = take(task, p.strips);
        split = take(task, p.splits);
        Index within = take(task, p.section * p.bands), first = task * (Index)p.section;
        head = first + take(within, min(p.section, p.heads.count - (i64)first));
        band = (Index)p.bands - 1 - within;
    }

    // Divides `number` by `size`, and gives the remainder.
    static DEVICE Index take(Index &number, i64 size) {
        Index whole = number;
        number = whole / (Index)size;
        return whole - number * (Index)size;
    }
};

// What one split of the keys adds to one row.
template <class Real> struct Partial {
    Real *start;

    DEVICE Partial(const Problem &p, i64 head, i64 row, i64 split)
        : start((Real *)p.partials + ((head * p.rows + row) * p.splits + split) * (p.dv + 2)) {}
    // The score that has weight one. It is -inf only if the row attends to no key.
    DEVICE Real &reference() const { return start[0]; }
    // The sum of the weights, and of the weighted values in a column.
    DEVICE Real &total() const { return start[1]; }
    DEVICE Real &sum(i64 column) const { return start[2 + column]; }
};

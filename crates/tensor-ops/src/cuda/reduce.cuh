// Ops that turn each row into one element. A row may run along several axes.
//
// A reduction is a template on the type that is computed in. A thread calls its `add` for each of its
// elements, then `finish` together with the whole block. Each is a file, compiled only if it is used.
#pragma once
#include "rows.cuh"

// Mirrors the Rust type of this name.
struct Pass {
    Elements x, out;
    Rows rows;
    // The axes of a row.
    Axes<1> along;
    // Each row is cut into this many parts, whose results go along the result's row.
    i64 parts, divisor;
    // Where each result's note goes, and where an earlier pass put those of its parts. Either may be
    // null. A note is an extreme's place, a sum's large terms or the power of two that a product lacks.
    i64 *notes, *earlier_notes;
    int least;
};

// A row of any type along any axes. `Value` is float, double, or i64 for integers and bools.
template <class Value> struct Scattered {
    const Pass &pass;
    i64 first;

    DEVICE Value operator[](u64 i) const {
        i64 at = first, axis = 0;
#pragma unroll 1
        for (; axis + 1 < pass.along.rank; axis++) {
            u64 rest = i / pass.along.sizes[axis];
            at += (i64)(i - rest * pass.along.sizes[axis]) * pass.along.strides[axis][0];
            i = rest;
        }
        at += (i64)i * pass.along.strides[axis][0];
        if constexpr ((Value)0.5 == 0) return pass.x.integer(at);
        else return pass.x.real<Value>(at);
    }
};

// Calls `use(note)` for each part that this thread has read, if the row is an earlier pass's parts.
template <class Use> DEVICE void each_earlier_note(const Pass &pass, const Row &row, Use use) {
    if (!pass.earlier_notes) return;
    row.each<1>([&](i64 i) { return pass.earlier_notes[row.at[0] + i]; }, [&](i64, i64 note) { use(note); });
}

// `elements(first)` gives the row that starts there.
template <template <class> class Reduction, int AHEAD, class Reader>
DEVICE void reduce_parts(const Pass &pass, Reader elements) {
    const Rows &rows = pass.rows;
    i64 part_len = (rows.len + pass.parts - 1) / pass.parts;
    FOR_BLOCKS(task, rows.groups() * pass.parts) {
        i64 part = task % pass.parts, from = part * part_len;
        Row row = rows.row(task / pass.parts, from, rows.len - from < part_len ? rows.len : from + part_len);
        auto x = elements(row.at[0]);
        typedef decltype(x[0]) Value;
        Reduction<Value> mine;
        row.each<AHEAD>([&](i64 i) { return x[i]; }, [&](i64 i, Value value) { mine.add(pass, i, value); });
        mine.finish(pass, row, row.at[1] + part * rows.steps[1]);
    }
}

template <template <class> class Reduction, int TYPE> DEVICE void reduce_lines(const Pass &pass) {
    reduce_parts<Reduction, 8>(pass, [&](i64 first) { return Line<TYPE>{pass.x.ptr, first, pass.rows.steps[0]}; });
}

template <template <class> class Reduction, class Value> DEVICE void reduce_scattered(const Pass &pass) {
    reduce_parts<Reduction, 4>(pass, [&](i64 first) { return Scattered<Value>{pass, first}; });
}

// The usual rows get code of their own, in which no branch comes between the loads.
template <template <class> class Reduction> DEVICE void reduce(const Pass &pass) {
    int type = pass.x.type;
    if (!pass.x.is_float()) reduce_scattered<Reduction, i64>(pass);
    else if (type == F64) reduce_scattered<Reduction, double>(pass);
    else if (pass.along.rank > 1) reduce_scattered<Reduction, float>(pass);
    else if (type == F32) reduce_lines<Reduction, F32>(pass);
    else if (type == F16) reduce_lines<Reduction, F16>(pass);
    else reduce_lines<Reduction, BF16>(pass);
}

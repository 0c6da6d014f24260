// What is sorted: rows of keys, each with a number that goes along. Mirrors the Rust type of this name.
#pragma once
#include "prelude.cuh"

struct List {
    i64 *keys, *payloads;
    // The entries of all the rows, and of one.
    i64 count, len;
    Divisor by_len;

    // The first entry of the row that has entry `i`.
    DEVICE i64 row_of(i64 i) const { return (i64)by_len.into((u64)i) * len; }
};

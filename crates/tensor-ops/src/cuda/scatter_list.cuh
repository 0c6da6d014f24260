// What the sort of a scatter-add's indices hands to its additions.
#pragma once
#include "prelude.cuh"

// Indices counted from the start, and where the updates of each begin. Mirrors the Rust type of this name.
struct List {
    i64 *keys, *offsets;
    i64 count;
};

// The softmax of each row, or its logarithm if the source defines LOG as true.
#pragma once
#include "tiles.cuh"

// The quicker form loses digits that a half type does not have.
DEVICE Real power(Real x) { return IS_HALF ? __expf((float)x) : exp(x); }

TEAM_KERNEL(BLOCK, softmax, Rows) {
    Real none = -infinity(), top = none;
    Row row(call, none);
    // The greatest element ignores NaN, which spreads through the total.
    auto greater = [](Real a, Real b) { return max(a, b); };
    row.pass<true>([&](Real *x) { top = greater(top, pairwise<HELD>([&](int i) { return x[i]; }, greater)); });
    top = call.teams.reduce<SPACING>(top, none, greater);

    auto shift = [&](Real *x) { UNROLLED(i, HELD) x[i] = LOG ? x[i] - top : power(x[i] - top); };
    TileSum powers;
    row.pass<false>([&](Real *x) {
        shift(x);
        powers.add([&](int i) { return LOG ? power(x[i]) : x[i]; });
    });
    Real total = powers.over(call.teams), by = LOG ? log(total) : 1 / total;

    row.pass<false>([&](Real *x) {
        if (FORM == LONG) shift(x);
        UNROLLED(i, HELD) x[i] = LOG ? x[i] - by : x[i] * by;
        UNROLLED(j, CHUNKS) row.write(j);
    });
}

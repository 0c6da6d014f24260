// The largest finite value of a type that is computed in.
#pragma once
#include "prelude.cuh"

template <class Real> DEVICE Real largest() {
    return sizeof(Real) == 4 ? (Real)3.4028234663852886e38 : (Real)1.7976931348623157e308;
}

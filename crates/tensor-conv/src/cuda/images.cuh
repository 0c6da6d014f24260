// A batch of images. It mirrors the Rust type of its name in `mod.rs`.
#pragma once
#include "prelude.cuh"

// An image, a place along the depth, the height and the width, and a channel.
typedef Offsets<5> Place;
enum { IMAGE, DEPTH, HEIGHT, WIDTH, CHANNEL };

struct Images {
    Elements elements;
    i64 size[5], strides[5];

    DEVICE i64 offset(const Place &at) const {
        i64 sum = 0;
#pragma unroll
        for (int axis = 0; axis < 5; axis++) sum += at[axis] * strides[axis];
        return sum;
    }
    template <class Real> DEVICE Real read(const Place &at) const { return elements.real<Real>(offset(at)); }
};

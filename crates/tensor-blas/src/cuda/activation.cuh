// The activations that a product can have, in the order of `Activation::code`.
#pragma once
#include "prelude.cuh"

enum Activation { NONE, RELU, GELU, GELU_TANH, SILU, RELU6, HARD_SWISH };

template <class Real, int N> DEVICE void activate(int activation, Real (&x)[N]) {
#define EACH(f) _Pragma("unroll") for (int i = 0; i < N; i++) x[i] = f(x[i])
    switch (activation) {
    case RELU: EACH(relu); break;
    case GELU: EACH(gelu); break;
    case GELU_TANH: EACH(gelu_tanh); break;
    case SILU: EACH(silu); break;
    case RELU6: EACH(relu6); break;
    case HARD_SWISH: EACH(hard_swish); break;
    }
}

template <class Real> DEVICE Real activated(int activation, Real x) {
    Real one[1] = {x};
    activate(activation, one);
    return one[0];
}

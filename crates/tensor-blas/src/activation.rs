//! The functions that a product can apply to its result.

use tensor_simd::{Math, Simd, Vector};

/// A function that a product or a convolution applies to each element. NaN stays NaN, and `-inf` gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x` times the standard normal distribution function of `x`: the erf form, as in BERT.
    Gelu,
    /// GELU's tanh approximation, as in GPT-2.
    GeluTanh,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x` kept from 0 to 6.
    Relu6,
    /// `x * relu6(x + 3) / 6`.
    HardSwish,
}

impl Activation {
    /// The function of each lane.
    #[doc(hidden)]
    #[inline(always)]
    pub fn of_lanes<S: Simd, R: Math>(self, x: R::Vector<S>) -> R::Vector<S> {
        match self {
            Activation::Relu => R::relu::<S>(x),
            Activation::Gelu => R::gelu::<S>(x),
            Activation::GeluTanh => R::gelu_tanh::<S>(x),
            Activation::Silu => R::silu::<S>(x),
            Activation::Relu6 => R::Vector::<S>::splat(R::nearest(6.0)).min(R::relu::<S>(x)),
            Activation::HardSwish => R::hard_swish::<S>(x),
        }
    }
}

#[cfg(feature = "cuda")]
impl Activation {
    /// The header with which CUDA kernels apply one.
    #[doc(hidden)]
    pub fn header() -> (&'static str, String) {
        ("activation.cuh", include_str!("cuda/activation.cuh").into())
    }

    /// The number by which CUDA kernels know an activation, or the lack of one.
    #[doc(hidden)]
    pub fn code(activation: Option<Activation>) -> i32 {
        activation.map_or(0, |activation| match activation {
            Activation::Relu => 1,
            Activation::Gelu => 2,
            Activation::GeluTanh => 3,
            Activation::Silu => 4,
            Activation::Relu6 => 5,
            Activation::HardSwish => 6,
        })
    }
}

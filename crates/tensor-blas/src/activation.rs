//! The functions that a product can apply to its result.

/// A function that a product applies to each element. NaN stays NaN, and `-inf` gives 0.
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
}

#[cfg(feature = "cuda")]
impl Activation {
    /// The number by which CUDA kernels know an activation, or the lack of one.
    #[doc(hidden)]
    pub fn code(activation: Option<Activation>) -> i32 {
        activation.map_or(0, |activation| match activation {
            Activation::Relu => 1,
            Activation::Gelu => 2,
            Activation::GeluTanh => 3,
            Activation::Silu => 4,
        })
    }
}

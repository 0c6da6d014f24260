//! Initialisers for weights, whose spread follows from the shape.

use tensor_core::{DType, Float, Result, bail};

use crate::backend::Recipe;
use crate::distribution::Sealed;
use crate::{Distribution, Normal, Uniform};

/// Which number of connections an [`Init`] divides by. As in PyTorch, weights are `[out, in, ...]`,
/// and the sizes of any further axes multiply both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fan {
    /// The inputs of one output.
    In,
    /// The outputs of one input.
    Out,
    /// The mean of the two.
    Average,
}

/// Weights with mean 0 and standard deviation `gain / sqrt(fan)`.
///
/// | Initialiser | Gain | Fan |
/// |---|---|---|
/// | Xavier (Glorot) | 1 | [`Fan::Average`] |
/// | Kaiming (He) | `sqrt(2)` | [`Fan::In`] |
/// | LeCun | 1 | [`Fan::In`] |
///
/// The normal forms are not truncated. A fill fails if the shape has fewer than two axes, or if the
/// gain is negative or not finite.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Init {
    uniform: bool,
    gain: f64,
    fan: Fan,
}

impl Init {
    /// Xavier's, uniform.
    pub fn xavier_uniform() -> Init {
        Init::lecun_uniform().fan(Fan::Average)
    }

    /// Xavier's, normal.
    pub fn xavier_normal() -> Init {
        Init::lecun_normal().fan(Fan::Average)
    }

    /// Kaiming's for ReLU, uniform.
    pub fn kaiming_uniform() -> Init {
        Init::lecun_uniform().leaky_relu(0.0)
    }

    /// Kaiming's for ReLU, normal.
    pub fn kaiming_normal() -> Init {
        Init::lecun_normal().leaky_relu(0.0)
    }

    /// LeCun's, uniform.
    pub fn lecun_uniform() -> Init {
        Init { uniform: true, gain: 1.0, fan: Fan::In }
    }

    /// LeCun's, normal.
    pub fn lecun_normal() -> Init {
        Init { uniform: false, ..Init::lecun_uniform() }
    }

    /// Replaces the gain.
    pub fn gain(self, gain: f64) -> Init {
        Init { gain, ..self }
    }

    /// Replaces the gain with `sqrt(2 / (1 + slope^2))`, that of a leaky ReLU. The default of
    /// PyTorch's linear layer is `kaiming_uniform().leaky_relu(5f64.sqrt())`.
    pub fn leaky_relu(self, slope: f64) -> Init {
        self.gain(if slope.is_finite() { (2.0 / (1.0 + slope * slope)).sqrt() } else { slope })
    }

    /// Replaces the fan.
    pub fn fan(self, fan: Fan) -> Init {
        Init { fan, ..self }
    }
}

impl<T: Float> Distribution<T> for Init {}
impl Sealed for Init {
    fn recipe(&self, dtype: DType, shape: &[usize]) -> Result<Recipe> {
        let &[outputs, inputs, ref field @ ..] = shape else {
            bail!(Shape, "init: shape {shape:?} has no fan: weights have two axes or more");
        };
        if !(self.gain.is_finite() && self.gain >= 0.0) {
            bail!(
                InvalidArgument,
                "init: the gain {:?} must be finite and not negative",
                self.gain
            );
        }
        let fan = field.iter().product::<usize>() as f64
            * match self.fan {
                Fan::In => inputs as f64,
                Fan::Out => outputs as f64,
                Fan::Average => (inputs as f64 + outputs as f64) / 2.0,
            };
        // A fan of zero belongs to an empty tensor, which draws nothing.
        let deviation = if fan == 0.0 { 0.0 } else { self.gain / fan.sqrt() };
        if self.uniform && deviation > 0.0 {
            let bound = 3f64.sqrt() * deviation;
            return Uniform::new(-bound, bound)?.recipe(dtype, shape);
        }
        Normal::new(0.0, deviation)?.recipe(dtype, shape)
    }
}

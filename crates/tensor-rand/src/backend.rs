//! The kernel that a device supplies. [`tensor_core::Cpu`] implements it, and another backend hands
//! over its own with [`Kernels::insert`](tensor_core::backend::Kernels::insert).

use tensor_core::backend::RawView;
use tensor_core::{DType, Device, Result};

/// The kernels of `tensor-rand`. They give exactly the bits that `docs/random.md` defines.
///
/// # Safety
/// A method that returns `Ok` has written a valid value to every element of `out`. One that fails
/// leaves each element that was valid with some valid value. Nothing else is written, and `out` is
/// not read.
pub unsafe trait RandKernels: Send + Sync {
    /// Draws every element.
    ///
    /// # Errors
    /// Fails if the kernel does not know the recipe, or if the device reports a fault.
    ///
    /// # Safety
    /// `args.out` is not empty, is in memory that these kernels can reach, and does not overlap
    /// itself. Nothing else uses it during the call. The recipe is one for its element type.
    unsafe fn random(&self, args: &RandomArgs<'_>) -> Result<()>;
}

/// The arguments of [`RandKernels::random`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RandomArgs<'a> {
    /// Philox's key.
    pub seed: u64,
    /// The upper half of its counter.
    pub stream: u64,
    /// The block whose first word the first element takes. It is below 2^62, and after block
    /// `2^62 - 1` comes block 0.
    pub block: u64,
    /// How words become elements.
    pub recipe: Recipe,
    /// The destination, of any strides.
    pub out: RawView<'a>,
}

/// A distribution with its constants worked out, under the names that `docs/random.md` gives them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the stream's definition explains the fields")]
pub enum Recipe {
    /// For float types.
    Uniform { middle: f64, radius: f64, least: f64, most: f64 },
    /// For float types.
    Normal { mean: f64, deviation: f64 },
    /// For float types. The deviation is negative where the interval has been mirrored.
    TruncatedNormal { mean: f64, deviation: f64, below: f64, mass: f64, least: f64, most: f64 },
    /// For integer types. A count of zero stands for 2^64.
    UniformInt { least: i64, count: u64 },
    /// For every type. The threshold is at most 2^32.
    Bernoulli { threshold: u64 },
}

impl Recipe {
    /// How many of the stream's words an element of this type takes: one or two.
    pub fn words(self, dtype: DType) -> usize {
        match self {
            Recipe::Uniform { .. } | Recipe::Normal { .. } if dtype != DType::F64 => 1,
            Recipe::Bernoulli { .. } => 1,
            _ => 2,
        }
    }
}

pub(crate) fn kernels(device: &Device) -> Result<&dyn RandKernels> {
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return Ok(cuda);
    }
    match device.as_cpu() {
        Some(cpu) => Ok(cpu),
        None => device.kernels::<dyn RandKernels>("random"),
    }
}

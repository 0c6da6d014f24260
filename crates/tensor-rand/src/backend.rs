//! The kernels that a device supplies. [`tensor_core::Cpu`] implements them, and another backend hands
//! over its own with [`Kernels::insert`](tensor_core::backend::Kernels::insert).

use tensor_core::__private::Walk;
use tensor_core::backend::{RawView, Work};
use tensor_core::{DType, Device, Result, bail};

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

    /// Writes a permutation. By default a device has no such kernel.
    ///
    /// # Errors
    /// Fails if the device has no such kernel, or reports a fault.
    ///
    /// # Safety
    /// `args.out` is as for [`random`](Self::random).
    unsafe fn permutation(&self, args: &PermutationArgs<'_>) -> Result<()> {
        bail!(Unsupported, "permutation: no kernel for {}", args.out.device())
    }

    /// Draws classes, or else gives the row-major number of the first row whose weights are not valid. Only then
    /// may it leave `out` unwritten. By default a device has no such kernel.
    ///
    /// # Errors
    /// Fails if the device has no such kernel, has no room for its work memory, or reports a fault.
    ///
    /// # Safety
    /// `args.out` is as for [`random`](Self::random). The weights are written, and these kernels can reach them.
    unsafe fn categorical(
        &self,
        args: &CategoricalArgs<'_>,
        work: Work<'_>,
    ) -> Result<Option<usize>> {
        let _ = work;
        bail!(Unsupported, "categorical: no kernel for {}", args.out.device())
    }
}

/// The arguments of [`RandKernels::permutation`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PermutationArgs<'a> {
    /// The key of each round.
    pub keys: [u32; PermutationArgs::ROUNDS],
    /// The destination: packed i64s along one axis.
    pub out: RawView<'a>,
}

impl PermutationArgs<'_> {
    /// The number of rounds.
    pub const ROUNDS: usize = 24;

    /// The bits in the low half of a value, and in the high half.
    pub fn bits(&self) -> [u32; 2] {
        let bits = self.out.layout().len().next_power_of_two().ilog2().max(8);
        [bits - bits / 2, bits / 2]
    }
}

/// The arguments of [`RandKernels::categorical`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CategoricalArgs<'a> {
    /// As for [`RandomArgs::seed`].
    pub seed: u64,
    /// As for [`RandomArgs::stream`].
    pub stream: u64,
    /// As for [`RandomArgs::block`].
    pub block: u64,
    /// Floats of `[.., classes]`, with any strides. They are not empty.
    pub weights: RawView<'a>,
    /// The destination: packed i64s of `[.., count]`.
    pub out: RawView<'a>,
}

impl CategoricalArgs<'_> {
    /// The number of classes, and the step from one's weight to the next.
    pub fn classes(&self) -> (usize, isize) {
        let last = self.weights.shape().len() - 1;
        (self.weights.shape()[last], self.weights.strides()[last])
    }

    /// The integer that a row's greatest weight becomes.
    pub fn unit(&self) -> f64 {
        ((1u64 << 62) / self.classes().0.next_power_of_two() as u64).max(1) as f64
    }

    /// Where each row of the weights starts, in row-major order.
    pub(crate) fn rows(&self) -> Walk<1> {
        let shape = self.weights.shape();
        Walk::new(&shape[..shape.len() - 1], [self.weights.strides()])
    }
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

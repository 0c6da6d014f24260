//! For authors of devices: the kernels behind this crate's ops.
//!
//! A backend hands its implementation over with `kernels.insert::<dyn OpKernels>(..)` in
//! [`Backend::kernels`](tensor_core::backend::Backend::kernels). One whose memory the host can
//! reach may pass each call on to [`Cpu`](tensor_core::Cpu), which implements the trait.

use tensor_core::backend::{RawView, Work};
use tensor_core::{Device, Result};

pub use crate::formula::{Formula, Pointwise, Term};

/// The kernels of one device. Each computes what the op of its name documents.
///
/// The op has made every check. Views have any strides. An output is never empty, though an input
/// may be.
///
/// # Safety
/// A `run` that returns `Ok` has written a valid value to every element of each output. One that
/// fails leaves each element that was valid with some valid value. It reads no element that is
/// unwritten, and writes nothing else but its work memory. `find` misses no element.
pub unsafe trait OpKernels: Send + Sync {
    /// The most work memory that `run` takes for this call, or for one with smaller sizes or other
    /// strides. It reads no element, and does now whatever would otherwise allocate in the first
    /// run. Fails if the backend cannot run the call.
    fn work_bytes(&self, call: &Call<'_>) -> Result<usize>;

    /// Computes the outputs. A kernel that the backend does not know is an error.
    ///
    /// # Safety
    /// The views are as the [`Kernel`] says, in memory that these kernels can reach. The inputs are
    /// written. The outputs overlap neither themselves, each other nor, unless the kernel allows it,
    /// an input. Nothing else changes an input or uses an output during the call.
    unsafe fn run(&self, call: &Call<'_>, work: Work<'_>) -> Result<()>;

    /// The first element of `x`, in row-major order, that is a `fault`. Ops ask before they write
    /// anything. It takes at most [`FIND_BYTES`] of work memory. Fails if the device reports a
    /// fault.
    ///
    /// # Safety
    /// `x` holds written integers, in memory that these kernels can reach, and is not empty.
    unsafe fn find(&self, x: RawView<'_>, fault: Fault, work: Work<'_>) -> Result<Option<i64>>;
}

/// The work memory of [`OpKernels::find`].
pub const FIND_BYTES: usize = 64;

/// What an op cannot accept in an integer operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Anything outside `least..end`.
    Outside {
        /// The least that is allowed.
        least: i64,
        /// One more than the most that is allowed.
        end: i64,
    },
    /// Zero.
    Zero,
}

/// One use of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// What to compute.
    pub kernel: Kernel<'a>,
    /// The operands.
    pub inputs: &'a [RawView<'a>],
    /// The destinations. Only a map has more than one.
    pub outputs: &'a [RawView<'a>],
}

/// What a [`Call`] computes, and from which inputs. Unless it says otherwise, all its views have one
/// element type.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Kernel<'a> {
    /// The formula's inputs, of its types, broadcast to the outputs' one shape. Any input may be an
    /// output itself, with the same strides and size of element. No integer divisor is zero.
    Map(&'a Formula),
    /// `x`. Bit `i` of `axes` is set if axis `i` is reduced, and the output has size 1 there. Only a
    /// sum, a product or a mean has an empty axis to reduce.
    Reduce { reduction: Reduction, axes: u8 },
    /// Float `x`, of the output's shape. It may be the output itself, with the same strides.
    Softmax { axis: usize, log: bool },
    /// Float `x` `[.., n]`, which may be the output itself with the same strides, then the weight
    /// `[n]`, and for a layer norm the bias `[n]`. With no bias it is an RMS norm. `epsilon` is finite
    /// and not negative.
    Norm { epsilon: f64 },
    /// `x`, and the indices: u32, i32 or i64, all in bounds, with negative ones counting from the end.
    /// The output has the shape of `x` with that of the indices in place of the axis.
    Gather { axis: usize },
    /// The indices, as for a gather from the output, and numbers in the shape that this would give.
    /// Each is added to the element that it would have come from, in the indices' row-major order,
    /// and with the rounding that [`scatter_add`](crate::scatter_add) documents. The output is written
    /// already.
    ScatterAdd { axis: usize },
    /// Float `q` `[.., queries, d]`, `k` `[.., keys, d]`, `v` `[.., keys, dv]` and perhaps a bool mask
    /// `[.., queries, keys]`, all broadcast to the output's leading axes. `d` and `keys` may be zero.
    /// If `causal`, query `i` also ignores the keys past `i + keys - queries`. The scale is finite.
    Attention { causal: bool, scale: f64 },
}

/// How a [`Kernel::Reduce`] combines elements. The op of the same name says what it computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// For every type. The output is i64 unless `x` holds floats.
    Sum,
    /// As `Sum`.
    Product,
    /// For floats.
    Mean,
    /// For every type.
    Max,
    /// For every type.
    Min,
    /// For every type. The output is i64: a row-major position among the reduced axes.
    Argmax,
    /// As `Argmax`.
    Argmin,
}

pub(crate) fn kernels<'a>(op: &str, device: &'a Device) -> Result<&'a dyn OpKernels> {
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return Ok(cuda);
    }
    Ok(match device.as_cpu() {
        Some(cpu) => cpu,
        None => device.kernels::<dyn OpKernels>(op)?,
    })
}

//! For authors of devices: the kernels behind this crate's ops.
//!
//! A backend hands its implementation over with `kernels.insert::<dyn FillKernels>(..)` in
//! [`Backend::kernels`](tensor_core::backend::Backend::kernels). One whose memory the host can
//! reach may pass each call on to [`Cpu`](tensor_core::Cpu), which implements the trait.

use tensor_core::backend::RawView;
use tensor_core::{Device, Result};

/// The kernels of one device. Every device gives the same bits.
///
/// In the formulas, each operation is IEEE 754's in f64, rounding to nearest with ties to even and
/// keeping subnormals, and only `fma` is fused. `i` is the element's index. The result is rounded
/// once to the element type, as [`Element::cast`](tensor_core::Element::cast) does: a half type
/// must not go through the nearest f32.
///
/// # Safety
/// A method that returns `Ok` has written a valid value to every element of `out`. One that fails
/// leaves each element that was valid with some valid value. Nothing else is written, and `out` is
/// not read.
///
/// The caller of any method promises that the arguments are as their fields say; that `out` is not
/// empty, is in memory that these kernels can reach, and does not overlap itself; and that nothing
/// else uses it during the call.
#[allow(clippy::missing_safety_doc, reason = "all methods have the contract above")]
pub unsafe trait FillKernels: Send + Sync {
    /// Sets every element to one value. An identity matrix is two such calls.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    unsafe fn fill(&self, args: &FillArgs<'_>) -> Result<()>;

    /// Element `i` is `start + i step`: `fma(i, step, start)` for floats, and in wrapping i64
    /// arithmetic for integers. Only the product can wrap, since every element fits its type.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    unsafe fn arange(&self, args: &ArangeArgs<'_>) -> Result<()>;

    /// Element 0 is `start`, and the last of two or more is `stop`. Those between them are:
    ///
    /// ```text
    /// x = (((i span) + base) / (len - 1)) scale
    /// if x < min(start, stop): that;  else if x > max(start, stop): that;  else x
    /// ```
    ///
    /// Dividing last makes the result correctly rounded whenever the sum is exact, as for integer
    /// bounds of ordinary size.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    unsafe fn linspace(&self, args: &LinspaceArgs<'_>) -> Result<()>;
}

/// The arguments of [`FillKernels::fill`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FillArgs<'a> {
    /// The bytes of one element of `out`'s type, on the host.
    pub value: &'a [u8],
    /// The destination, of any strides.
    pub out: RawView<'a>,
}

/// The arguments of [`FillKernels::arange`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ArangeArgs<'a> {
    /// The first element and the step, of the kind that `out`'s type is.
    pub steps: Steps,
    /// The destination: one axis of any stride, of any type but bool.
    pub out: RawView<'a>,
}

/// Where an arange starts and how it goes on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the op's parameters")]
pub enum Steps {
    /// For a float type. Both are finite.
    Float { start: f64, step: f64 },
    /// For an integer type.
    Int { start: i64, step: i64 },
}

/// The arguments of [`FillKernels::linspace`]. All the numbers are finite.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LinspaceArgs<'a> {
    /// The first element.
    pub start: f64,
    /// The last element.
    pub stop: f64,
    /// 1, or 2^128 if a bound is past 2^896 in magnitude, so that no sum overflows.
    pub scale: f64,
    /// `(start / scale) (len - 1)`.
    pub base: f64,
    /// `stop / scale - start / scale`.
    pub span: f64,
    /// The destination: one axis of any stride, of a float type.
    pub out: RawView<'a>,
}

pub(crate) fn kernels<'a>(op: &str, device: &'a Device) -> Result<&'a dyn FillKernels> {
    #[cfg(feature = "cuda")]
    if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
        return Ok(cuda);
    }
    Ok(match device.as_cpu() {
        Some(cpu) => cpu,
        None => device.kernels::<dyn FillKernels>(op)?,
    })
}

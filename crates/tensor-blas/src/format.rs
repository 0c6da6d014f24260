//! The arrangements of packed weights: a device's own, or a format that a sibling crate supplies.

use std::fmt;

use tensor_core::Result;
use tensor_core::backend::RawView;

use crate::backend::{PackedGather, Problem};

/// How packed weights are arranged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    /// As the device's own [`pack`](crate::backend::BlasKernels::pack) left them, with the number that it gave.
    Device(usize),
    /// In a format with kernels of its own.
    Format(&'static dyn PackedFormat),
}

impl Packing {
    /// The device's number for the arrangement, if there is one.
    #[inline]
    pub(crate) fn number(packing: Option<Packing>) -> Option<usize> {
        if let Some(Packing::Device(number)) = packing { Some(number) } else { None }
    }
}

/// A form of f32 weights, with its kernels. Its bytes are the same on every device, so they move as they are.
///
/// Each method is as that of [`BlasKernels`](crate::backend::BlasKernels), on the device that its arguments
/// name. A problem's `b` is the format's bytes, and has no batch.
///
/// # Safety
/// As for `BlasKernels`.
#[allow(clippy::missing_errors_doc, clippy::missing_safety_doc, reason = "as for `BlasKernels`")]
pub unsafe trait PackedFormat: Send + Sync {
    /// What errors call it. No other format has the same name.
    fn name(&self) -> &'static str;

    /// The scratch for this problem, which is enough for any with fewer rows, in any strides.
    fn scratch_bytes(&self, problem: &Problem<'_>) -> Result<usize>;

    /// Does now whatever would otherwise allocate in the first such product.
    fn prepare(&self, largest: &Problem<'_>) -> Result<()>;

    /// Computes the product.
    unsafe fn matmul(&self, problem: &Problem<'_>, scratch: *mut u8) -> Result<()>;

    /// Does now whatever would otherwise allocate in the first such gather.
    fn prepare_gather(&self, largest: &PackedGather<'_>) -> Result<()>;

    /// Writes the values of the columns that indices name.
    unsafe fn gather(&self, args: &PackedGather<'_>) -> Result<()>;

    /// Writes the values of the whole matrix.
    unsafe fn unpack(&self, from: *const u8, to: RawView<'_>) -> Result<()>;
}

impl PartialEq for dyn PackedFormat {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Debug for dyn PackedFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

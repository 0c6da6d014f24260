//! For authors of devices: the kernels behind this crate's ops.
//!
//! A backend hands its implementation over with `kernels.insert::<dyn OpKernels>(..)` in
//! [`Backend::kernels`](tensor_core::backend::Backend::kernels). One whose memory the host can
//! reach may pass each call on to [`Cpu`](tensor_core::Cpu), which implements the trait.

mod formula;
mod implementation;
mod kernel;
mod numbering;
mod pointwise;
mod walks;

use tensor_core::backend::{RawView, Work};
use tensor_core::op::FindKernels;
use tensor_core::{Device, Result, bail};

pub use formula::{Formula, Term, spell_number};
pub(crate) use implementation::CpuKernel;
#[cfg(feature = "cuda")]
pub(crate) use implementation::CudaKernel;
pub use kernel::*;
pub(crate) use numbering::Numbering;
pub use pointwise::Pointwise;
pub(crate) use walks::{AxisArgs, distinct, starts};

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
    /// run.
    ///
    /// # Errors
    /// Fails if the backend cannot run the call.
    fn work_bytes(&self, kernel: &Kernel<'_>) -> Result<usize>;

    /// Computes the outputs.
    ///
    /// # Errors
    /// Fails if the backend does not know the kernel, or if the device reports a fault.
    ///
    /// # Safety
    /// The views are as the kernel's arguments say, in memory that these kernels can reach. The inputs are
    /// written. The outputs overlap neither themselves, each other nor, unless the kernel allows it,
    /// an input. Nothing else changes an input or uses an output during the call.
    unsafe fn run(&self, kernel: &Kernel<'_>, work: Work<'_>) -> Result<()>;

    /// The first element of `x`, in row-major order, that is a `fault`. Ops ask before they write
    /// anything. It takes at most [`FIND_BYTES`] of work memory.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `x` holds written integers, in memory that these kernels can reach, and is not empty.
    unsafe fn find(&self, x: RawView<'_>, fault: Fault, work: Work<'_>) -> Result<Option<i64>>;

    /// Queues the search that `find` makes, which writes `word` if it finds anything. Only a device with
    /// a command queue is asked, and its `run` must then take any index and any divisor.
    ///
    /// # Safety
    /// As for `find`, and `word` is a fault word that the device has cleared.
    #[doc(hidden)]
    unsafe fn queue_find(&self, x: RawView<'_>, fault: Fault, word: *mut u8) -> Result<()> {
        let _ = (fault, word);
        bail!(Unsupported, "{} cannot queue a check", x.device())
    }

    /// Does now whatever would otherwise allocate in the first search, for an op that runs no other kernel here.
    #[doc(hidden)]
    fn prepare_find(&self) -> Result<()> {
        Ok(())
    }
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

impl FindKernels for dyn OpKernels {
    #[inline]
    fn of<'a>(op: &str, device: &'a Device) -> Result<&'a Self> {
        #[cfg(feature = "cuda")]
        if let Some(cuda) = device.backend::<tensor_cuda::Cuda>() {
            return Ok(cuda);
        }
        match device.as_cpu() {
            Some(cpu) => Ok(cpu),
            None => device.kernels::<dyn OpKernels>(op),
        }
    }
}

impl dyn OpKernels {
    /// As [`OpKernels::find`], but if `work` has a fault word, the search is only queued, and gives `None`.
    ///
    /// # Safety
    /// As for [`OpKernels::find`].
    pub(crate) unsafe fn check(
        &self,
        x: RawView<'_>,
        fault: Fault,
        work: Work<'_>,
    ) -> Result<Option<i64>> {
        // SAFETY: both searches need only that `x` holds written integers within reach, and a `Work` holds
        // no word that its device has not cleared.
        unsafe {
            match work.fault_word() {
                Some(word) => self.queue_find(x, fault, word).map(|()| None),
                None => self.find(x, fault, work),
            }
        }
    }

    /// As [`OpKernels::work_bytes`], for a kernel whose output may be empty. Such a one is never run.
    pub(crate) fn measure(&self, kernel: &Kernel<'_>) -> Result<usize> {
        if kernel.output().layout().is_empty() { Ok(0) } else { self.work_bytes(kernel) }
    }
}

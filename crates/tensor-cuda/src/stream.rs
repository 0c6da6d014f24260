//! A device's stream, as its users' own kernels see it.

use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUstream};
use cudarc::driver::{CudaContext, CudaEvent, CudaFunction, CudaStream, DriverError, LaunchArgs};

use crate::context::{Entered, InContext};

/// The stream that orders a device's work, from [`Cuda::stream`](crate::Cuda::stream).
///
/// It has those methods of cudarc's stream that cannot put the stream into a graph capture. A
/// captured op does not run, so its result would be unwritten memory, and a replay could write to
/// memory that has been freed.
///
/// ```no_run
/// let device = tensor_cuda::device(0)?;
/// let status = tensor_cuda::Cuda::of(&device)?.stream().synchronize();
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// ```compile_fail,E0599
/// # use tensor_cuda::cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED;
/// let device = tensor_cuda::device(0)?;
/// let status = tensor_cuda::Cuda::of(&device)?.stream().begin_capture(RELAXED);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Stream(pub(crate) InContext<Arc<CudaStream>>);

impl Stream {
    /// Starts describing a launch of `function` on this stream.
    pub fn launch_builder<'a>(&'a self, function: &'a CudaFunction) -> LaunchArgs<'a> {
        self.0.launch_builder(function)
    }

    /// The driver's handle, such as for another library to queue its work on.
    pub fn cu_stream(&self) -> CUstream {
        self.0.cu_stream()
    }

    /// The card's primary context.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.0.context()
    }

    /// Waits for all the work that is queued.
    ///
    /// # Errors
    /// Fails if some of that work did.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        let _entered = Entered::new(self.context())?;
        self.0.synchronize()
    }

    /// Makes an event that completes after the work that is queued so far.
    ///
    /// # Errors
    /// Fails if the driver does.
    pub fn record_event(&self, flags: Option<CUevent_flags>) -> Result<CudaEvent, DriverError> {
        let _entered = Entered::new(self.context())?;
        self.0.record_event(flags)
    }

    /// cudarc's own stream, with all its methods.
    ///
    /// # Safety
    /// Nothing uses the device or drops one of its tensors while the stream is being captured. A
    /// capture starts at `begin_capture`, or when the stream waits for an event of another capture.
    pub unsafe fn as_cudarc(&self) -> &Arc<CudaStream> {
        &self.0
    }
}

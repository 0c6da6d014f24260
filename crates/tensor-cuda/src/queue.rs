//! A device's stream, and the one way in which the driver is called and its errors are read.

use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaContext, CudaStream, DriverError};
use tensor_core::__private::{OnceBox, Process};
use tensor_core::{Error, ErrorKind, Result, bail};

use crate::context::{self, Entered, InContext};

/// The codes after which `cuda.h` says that the context is lost. They are numbers because cudarc
/// names only those of the release that it was built for.
const STICKY: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];
const OUT_OF_MEMORY: u32 = 2;

/// The first sticky error in the process.
static FAULT: OnceLock<String> = OnceLock::new();

/// Fails in a child that was forked after the first call. NVIDIA's libraries do not work there, and
/// a thread of the parent may have held any lock, so this comes before every lock and every call.
pub(crate) fn check_process(op: &str) -> Result<()> {
    static FIRST_USER: OnceBox<Process> = OnceBox::new();
    if FIRST_USER.get_or_init(Process::current).is_ancestor() {
        bail!(
            Unsupported,
            "{op}: CUDA cannot be used in a child that was forked after its parent used it: fork first, or start a new program"
        );
    }
    Ok(())
}

/// Fails as [`check_process`] does, or if there has been a sticky error.
pub(crate) fn check_healthy(op: &str) -> Result<()> {
    check_process(op)?;
    match FAULT.get() {
        Some(fault) => bail!(Backend, "{op}: {fault}. The process must restart to use CUDA again"),
        None => Ok(()),
    }
}

/// Describes the failure, and remembers it if it is sticky.
#[cold]
pub(crate) fn driver_error(op: &str, device: &str, error: DriverError) -> Error {
    let code = error.0 as u32;
    let text = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy());
    let failure = format!("{device} failed with CUDA error {code}: {text}");
    if STICKY.contains(&code) {
        FAULT.get_or_init(|| failure.clone());
    }
    let kind = if code == OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Backend };
    check_healthy(op).err().unwrap_or_else(|| Error::new(kind, format!("{op}: {failure}")))
}

/// The stream on which one device orders all its work.
#[derive(Clone, Debug)]
pub(crate) struct Queue {
    pub stream: InContext<Arc<CudaStream>>,
    pub name: Arc<str>,
}

impl Queue {
    pub fn new(ordinal: usize) -> Result<Queue> {
        let name: Arc<str> = format!("cuda:{ordinal}").into();
        let stream = context::open(ordinal, CudaContext::new_stream);
        Ok(Queue { stream: stream.map_err(|error| driver_error("open", &name, error))?, name })
    }

    /// A queue of the same device, with a stream of its own.
    pub fn sibling(&self, op: &str) -> Result<Queue> {
        let stream = self.call(op, |_| self.context().new_stream())?;
        Ok(Queue { stream: self.in_context(stream), name: self.name.clone() })
    }

    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// Wraps a value that holds objects of cudarc's, so that dropping it leaves the thread's context.
    pub fn in_context<T>(&self, value: T) -> InContext<T> {
        InContext::new(self.context(), value)
    }

    /// Runs `work` with the device's context current, and then puts back the thread's own. Any thread
    /// may call a device or drop its tensors, so every entry does this. A nested call costs less.
    pub fn call<R>(
        &self,
        op: &str,
        work: impl FnOnce(CUstream) -> Result<R, DriverError>,
    ) -> Result<R> {
        check_healthy(op)?;
        let outcome =
            Entered::new(self.context()).and_then(|_entered| work(self.stream.cu_stream()));
        outcome.map_err(|error| driver_error(op, &self.name, error))
    }

    pub fn wait(&self, op: &str) -> Result<()> {
        self.call(op, |_| self.stream.synchronize())
    }
}

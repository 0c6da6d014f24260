//! Opening a card, and what its device offers beyond the common interface.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaModule, DriverError};
use tensor_core::{Device, Result, bail};

use crate::context::InContext;
use crate::memory::{DriverMemory, Memory};
use crate::modules::Modules;
use crate::queue::{Queue, check_healthy};
use crate::stream::Stream;
use crate::transfer::Staging;
use crate::{Properties, compile, properties};

/// The oldest architecture that the kernels compile for.
const OLDEST_CARD: (u32, u32) = (7, 0);

/// The process-wide device of a card, with no limit. For a limit, or for a stream and counters that
/// nothing else uses, see [`Cuda::builder`].
///
/// # Errors
/// Fails if the driver is missing or older than CUDA 12, if there is no such card or it is older
/// than `sm_70`, after a sticky error, or in a child that was forked after CUDA was used. NVRTC and
/// cuBLASLt are looked for by the first op that needs them.
pub fn device(ordinal: usize) -> Result<Device> {
    static OPEN: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
    check_healthy("open")?;
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = open.get(&ordinal) {
        return Ok(device.clone());
    }
    let device = Cuda::builder().ordinal(ordinal).build()?;
    Ok(open.entry(ordinal).or_insert(device).clone())
}

/// The backend of a CUDA device: a stream and a memory pool in the card's primary context.
///
/// Ops queue their work on the stream and return. Anything that reads a result waits for it, so the
/// failure of a kernel may be reported by a later call.
pub struct Cuda {
    pub(crate) properties: Properties,
    pub(crate) modules: InContext<Modules>,
    pub(crate) staging: Staging,
    pub(crate) memory: Memory,
    pub(crate) queue: Queue,
    stream: Stream,
}

/// Settings for a CUDA device, from [`Cuda::builder`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CudaBuilder {
    ordinal: usize,
    memory_limit: Option<usize>,
}

impl CudaBuilder {
    /// Which card. The default is 0.
    pub fn ordinal(self, ordinal: usize) -> Self {
        CudaBuilder { ordinal, ..self }
    }

    /// The most bytes that the device holds; past it, allocation is an error.
    pub fn memory_limit(self, bytes: usize) -> Self {
        CudaBuilder { memory_limit: Some(bytes), ..self }
    }

    /// Makes a device with its own stream, pool and counters. It is a memory space of its own, even
    /// beside another on the same card.
    ///
    /// # Errors
    /// Fails as [`device`] does.
    pub fn build(self) -> Result<Device> {
        let properties = properties(self.ordinal)?;
        if properties.compute_capability < OLDEST_CARD {
            let Properties { ordinal, name, compute_capability: (major, minor), .. } = properties;
            let (least_major, least_minor) = OLDEST_CARD;
            bail!(
                Unsupported,
                "cuda:{ordinal}: {name} is too old: it is sm_{major}{minor}, and sm_{least_major}{least_minor} or later is needed"
            );
        }
        let queue = Queue::new(self.ordinal)?;
        let memory = Memory::new(&queue, properties.memory_bytes, self.memory_limit)?;
        let (modules, staging) = (queue.in_context(Modules::new(&properties)), Staging::default());
        let stream = Stream(queue.stream.clone());
        let cuda = Cuda { properties, modules, staging, memory, queue, stream };
        Ok(Device::from_backend(cuda, self.memory_limit))
    }
}

impl Cuda {
    /// Starts describing a CUDA device.
    pub fn builder() -> CudaBuilder {
        CudaBuilder::default()
    }

    /// The backend of `device`.
    ///
    /// # Errors
    /// Fails if `device` is not a CUDA device.
    pub fn of(device: &Device) -> Result<&Cuda> {
        match device.backend() {
            Some(cuda) => Ok(cuda),
            None => bail!(WrongDevice, "{device} is not a CUDA device"),
        }
    }

    /// What the driver says of the card.
    pub fn properties(&self) -> &Properties {
        &self.properties
    }

    /// The memory as the driver sees it.
    ///
    /// # Errors
    /// Fails if the driver does.
    pub fn driver_memory(&self) -> Result<DriverMemory> {
        self.memory.report()
    }

    /// The stream that orders all the device's work, allocation and freeing included. A kernel that
    /// is launched on it sees every earlier op's result, and its tensors can be dropped at once.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Compiles CUDA C++ for this card and loads it. Each call compiles, so keep the module. No
    /// headers are available.
    ///
    /// # Errors
    /// Fails if NVRTC is missing, or with the compiler's log.
    pub fn compile(&self, source: &str) -> Result<Arc<CudaModule>> {
        let program =
            compile::Program { name: "kernel.cu", text: source, headers: &[], options: &[] };
        let image = program.compile("compile", self.modules.architecture)?;
        self.modules.load(&self.queue, "compile", &image)
    }

    /// Runs calls to cudarc with the device's context current, and turns a failure into an error that
    /// names `op`. Afterwards the thread has the context that it had before.
    ///
    /// # Errors
    /// It fails without running them after a sticky error.
    pub fn call<R>(&self, op: &str, calls: impl FnOnce() -> Result<R, DriverError>) -> Result<R> {
        self.queue.call(op, |_| calls())
    }

    /// [`Cuda::call`] with the raw stream.
    #[doc(hidden)]
    pub fn enqueue<R>(
        &self,
        op: &str,
        calls: impl FnOnce(CUstream) -> Result<R, DriverError>,
    ) -> Result<R> {
        self.queue.call(op, calls)
    }

    /// Wraps a value whose destructor needs the device's context to be current.
    #[doc(hidden)]
    pub fn in_context<T>(&self, value: T) -> InContext<T> {
        self.queue.in_context(value)
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // Queued work still needs the modules and the staging buffers. If the wait fails, none runs.
        _ = self.queue.wait("drop");
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda").field(&self.properties).finish()
    }
}

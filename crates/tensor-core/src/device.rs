//! The device handle, which counts what its backend does.

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::attachments::Attachments;
use crate::backend::{Backend, DeviceKind, Kernels};
use crate::error::Bytes;
use crate::fork::{OnceBox, Process};
use crate::kept::{Block, Borrower, KeptBlocks};
use crate::{Cpu, ErrorKind, Result, bail};

/// Where tensors live and ops run. A clone is another handle to the same device.
///
/// All CPU devices share the host's memory, so an op on one can read tensors that another counts.
/// Every other device is a memory space of its own. Two handles are equal if they are one device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    /// First, so that they are dropped while the backend still exists.
    attachments: Attachments,
    engine: Engine,
    name: String,
    limit: Option<usize>,
    counters: Counters,
    kept: KeptBlocks,
    made_in: Process,
}

enum Engine {
    Cpu(Cpu),
    Other(Box<dyn Backend>, Kernels),
}

/// On cache lines of their own, away from what every op reads.
#[derive(Default)]
#[repr(align(128))]
struct Counters {
    /// Live bytes and those of allocations in progress, which the limit applies to.
    reserved: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicU64,
    transfers: [AtomicU64; 2],
    transferred: [AtomicU64; 2],
}

/// What a device has counted. Threads, their stacks and library handles are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes of tensors, scratch and packed weights that exist now.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been since the device was made or its peak was reset.
    pub peak_bytes: usize,
    /// The part of `live_bytes` that is idle scratch, which [`Device::trim`] frees.
    pub kept_scratch_bytes: usize,
    /// The number of allocations and adopted `Vec`s. Empty ones do not count.
    pub allocations: u64,
    /// The number of copies into this device from another memory space.
    pub transfers_in: u64,
    /// The number of copies out of this device to another memory space.
    pub transfers_out: u64,
    /// The bytes of `transfers_in`.
    pub bytes_in: u64,
    /// The bytes of `transfers_out`.
    pub bytes_out: u64,
}

impl Device {
    /// The process-wide CPU device: the [default threads](crate::CpuBuilder::threads), and no limit.
    /// For other settings, or for counters that nothing else moves, use [`Cpu::builder`].
    pub fn cpu() -> Device {
        Device::host().clone()
    }

    pub(crate) fn host() -> &'static Device {
        static HOST: OnceBox<Device> = OnceBox::new();
        HOST.get_or_init(|| Device::from_cpu(Cpu::standard(), None))
    }

    /// A device with a memory space of its own, which refuses to hold more than `memory_limit` bytes.
    pub fn from_backend(backend: impl Backend, memory_limit: Option<usize>) -> Device {
        let mut kernels = Kernels::default();
        backend.kernels(&mut kernels);
        Device::new(Engine::Other(Box::new(backend), kernels), memory_limit)
    }

    pub(crate) fn from_cpu(cpu: Cpu, limit: Option<usize>) -> Device {
        Device::new(Engine::Cpu(cpu), limit)
    }

    fn new(engine: Engine, limit: Option<usize>) -> Device {
        let name = engine.backend().name();
        let (attachments, counters, kept) = Default::default();
        let made_in = Process::current();
        Device(Arc::new(Inner { attachments, engine, name, limit, counters, kept, made_in }))
    }

    /// The CPU's settings, if this is a CPU device.
    #[inline]
    pub fn as_cpu(&self) -> Option<&Cpu> {
        match &self.0.engine {
            Engine::Cpu(cpu) => Some(cpu),
            Engine::Other(..) => None,
        }
    }

    /// The backend, if it is a `B`.
    pub fn backend<B: Backend>(&self) -> Option<&B> {
        (self.memory() as &dyn Any).downcast_ref()
    }

    /// The kernels of trait `K` that the backend handed over. Fails if there are none, naming
    /// `op`, the device and the trait.
    pub fn kernels<K: ?Sized + 'static>(&self, op: &str) -> Result<&K> {
        if let Engine::Other(_, kernels) = &self.0.engine
            && let Some(found) = kernels.get()
        {
            return Ok(found);
        }
        let wanted = std::any::type_name::<K>();
        if let DeviceKind::Cuda(_) = self.memory().kind() {
            let package = wanted.trim_start_matches("dyn ").split("::").next().unwrap_or(wanted);
            let package = package.replace('_', "-");
            bail!(
                Unsupported,
                "{op}: no kernel for {self}: turn on the `cuda` feature of {package}"
            );
        }
        bail!(Unsupported, "{op}: no kernel for {self}: its backend does not supply `{wanted}`")
    }

    /// Whether an op on either device can use tensors of the other.
    #[inline]
    pub fn shares_memory_with(&self, other: &Device) -> bool {
        self == other || (self.as_cpu().is_some() && other.as_cpu().is_some())
    }

    /// Fails unless `op`, running on this device, can use its operand `what`, which is on `other`.
    #[doc(hidden)]
    #[inline]
    pub fn check_operand(&self, op: &str, what: &str, other: &Device) -> Result<()> {
        if !self.shares_memory_with(other) {
            bail!(WrongDevice, "{op}: runs on {self}, but {what} is on another device, {other}");
        }
        Ok(())
    }

    /// What sibling crates keep for this device.
    #[doc(hidden)]
    #[inline]
    pub fn attachments(&self) -> &Attachments {
        &self.0.attachments
    }

    /// The most bytes that the device will hold, if it has a limit.
    pub fn memory_limit(&self) -> Option<usize> {
        self.0.limit
    }

    /// The counters. While other threads use the device, each is read at a slightly different time.
    pub fn stats(&self) -> Stats {
        let counters = &self.0.counters;
        let live_bytes = counters.live.load(Relaxed);
        Stats {
            live_bytes,
            peak_bytes: counters.peak.load(Relaxed).max(live_bytes),
            kept_scratch_bytes: self.0.kept.bytes(),
            allocations: counters.allocations.load(Relaxed),
            transfers_in: counters.transfers[0].load(Relaxed),
            transfers_out: counters.transfers[1].load(Relaxed),
            bytes_in: counters.transferred[0].load(Relaxed),
            bytes_out: counters.transferred[1].load(Relaxed),
        }
    }

    /// Starts the peak again from the bytes that are live now.
    pub fn reset_peak(&self) {
        self.0.counters.peak.store(self.0.counters.live.load(Relaxed), Relaxed);
    }

    /// Frees the idle scratch that the device keeps between ops. A GPU also gives the freed memory
    /// in its pool back to the driver.
    pub fn trim(&self) {
        self.0.trim();
    }

    /// Waits for all the work that the device has been given. CPU ops finish before they return.
    /// Fails if some of that work did.
    pub fn synchronize(&self) -> Result<()> {
        self.memory().synchronize()
    }

    pub(crate) fn memory(&self) -> &dyn Backend {
        self.0.engine.backend()
    }

    /// A block of at least `bytes`, which is not zero: an idle one, or else a new one.
    pub(crate) fn lend(&self, borrower: Borrower, bytes: usize) -> Result<Block> {
        // What a lent block has to spare cannot make way for an allocation, as an idle block can.
        let slack = self.0.limit.map_or(usize::MAX, |limit| limit / 16);
        match self.0.kept.take(borrower, bytes, slack, &self.0.free_kept()) {
            Some(block) => Ok(block),
            None => Ok(Block { memory: self.allocate(bytes)?, bytes }),
        }
    }

    /// # Safety
    /// [`Device::lend`] on this device returned the block, and nothing uses it after this call.
    pub(crate) unsafe fn take_back(&self, borrower: Borrower, block: Block) {
        self.0.kept.keep(borrower, block, &self.0.free_kept());
    }

    /// Allocates and counts `bytes`, which is not zero.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<NonNull<u8>> {
        self.admit(bytes, || self.memory().allocate(bytes))
    }

    /// Counts the `bytes` that `obtain` gets, if the limit allows. Idle scratch makes way.
    pub(crate) fn admit<R>(&self, bytes: usize, obtain: impl Fn() -> Result<R>) -> Result<R> {
        let counters = &self.0.counters;
        let limit = self.0.limit.unwrap_or(usize::MAX);
        let attempt = || {
            let grow = |held: usize| held.checked_add(bytes).filter(|&total| total <= limit);
            if counters.reserved.fetch_update(Relaxed, Relaxed, grow).is_err() {
                return self.out_of_memory(bytes);
            }
            obtain().inspect_err(|_| _ = counters.reserved.fetch_sub(bytes, Relaxed))
        };
        let (kept, freed_before) = (&self.0.kept, self.0.kept.freed());
        let obtained = match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // Another thread may be the one that frees the scratch, which makes room all the same.
                kept.clear(&self.0.free_kept(), || {
                    if kept.freed() == freed_before {
                        return Err(error);
                    }
                    self.memory().trim();
                    attempt()
                })
            }
            result => result,
        }?;
        counters.peak.fetch_max(counters.live.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        counters.allocations.fetch_add(1, Relaxed);
        Ok(obtained)
    }

    pub(crate) fn out_of_memory<R>(&self, bytes: usize) -> Result<R> {
        let (asked, used) = (Bytes(bytes), Bytes(self.0.counters.reserved.load(Relaxed)));
        let limit = Bytes(self.0.limit.unwrap_or(usize::MAX));
        // Rounded figures could seem to fit.
        let over = asked.0.saturating_add(used.0).saturating_sub(limit.0);
        let close = if (1..limit.0 / 16).contains(&over) {
            format!(": {} too much", Bytes(over))
        } else {
            String::new()
        };
        bail!(
            OutOfMemory,
            "out of memory on {self}: asked for {asked}, {used} of {limit} in use{close}"
        )
    }

    /// # Safety
    /// `allocate(bytes)` on this device returned `memory`, and nothing uses it after this call.
    pub(crate) unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.0.free(memory, bytes) }
    }

    /// Stops counting bytes that `admit` counted.
    pub(crate) fn release(&self, bytes: usize) {
        self.0.release(bytes);
    }

    pub(crate) fn count_transfer(from: &Device, to: &Device, bytes: usize) {
        for (direction, device) in [to, from].into_iter().enumerate() {
            device.0.counters.transfers[direction].fetch_add(1, Relaxed);
            device.0.counters.transferred[direction].fetch_add(bytes as u64, Relaxed);
        }
    }
}

impl Engine {
    fn backend(&self) -> &dyn Backend {
        match self {
            Engine::Cpu(cpu) => cpu,
            Engine::Other(backend, _) => &**backend,
        }
    }
}

impl Inner {
    /// # Safety
    /// As for [`Device::free`].
    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.engine.backend().free(memory, bytes) };
        self.release(bytes);
    }

    /// How [`KeptBlocks`], and nothing else, frees a block.
    fn free_kept(&self) -> impl Fn(Block) {
        // SAFETY: a kept block came from this device and is lent to nobody.
        |block| unsafe {
            if let Engine::Cpu(_) = self.engine {
                crate::cpu::release_pages(block.memory, block.bytes);
            }
            self.free(block.memory, block.bytes);
        }
    }

    fn release(&self, bytes: usize) {
        self.counters.live.fetch_sub(bytes, Relaxed);
        self.counters.reserved.fetch_sub(bytes, Relaxed);
    }

    fn trim(&self) {
        self.kept.clear(&self.free_kept(), || ());
        self.engine.backend().trim();
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if self.made_in.is_ancestor() && matches!(self.engine.backend().kind(), DeviceKind::Cuda(_))
        {
            // NVIDIA's libraries cannot be called in a forked child, even to free what the parent made.
            let engine = std::mem::replace(&mut self.engine, Engine::Cpu(Cpu::standard()));
            return std::mem::forget((engine, std::mem::take(&mut self.attachments)));
        }
        self.trim();
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

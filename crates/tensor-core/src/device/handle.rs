//! What a device is: a [`Device`] handle to a [`Backend`], which works on [`RawView`]s.
//!
//! The three are one recursive definition, since a raw view names its device.

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::attachments::Attachments;
use super::command_queue::CommandQueue;
use super::counters::Counters;
use super::kept::KeptBlocks;
use super::kernels::Kernels;
use crate::fork::{OnceBox, Process};
use crate::layout::Layout;
use crate::{Cpu, DType, Result, bail};

/// Where tensors live and ops run. A clone is another handle to the same device.
///
/// All CPU devices share the host's memory, so an op on one can read tensors that another counts.
/// Every other device is a memory space of its own. Two handles are equal if they are one device.
#[derive(Clone)]
pub struct Device {
    pub(super) state: Arc<DeviceState>,
}

/// What the handles to one device share.
pub(super) struct DeviceState {
    /// This field comes first, so that it is dropped while the backend still exists.
    pub attachments: Attachments,
    pub engine: Engine,
    name: String,
    pub limit: Option<usize>,
    pub counters: Counters,
    pub kept: KeptBlocks,
    pub made_in: Process,
}

/// A device's backend. The CPU has a variant of its own, so that an op reaches it with no dynamic call.
pub(super) enum Engine {
    Cpu(Cpu),
    Other(Box<dyn Backend>, Kernels),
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
        let state = DeviceState { attachments, engine, name, limit, counters, kept, made_in };
        Device { state: Arc::new(state) }
    }

    /// The CPU's settings, if this is a CPU device.
    #[inline]
    pub fn as_cpu(&self) -> Option<&Cpu> {
        match &self.state.engine {
            Engine::Cpu(cpu) => Some(cpu),
            Engine::Other(..) => None,
        }
    }

    /// The backend, if it is a `B`.
    pub fn backend<B: Backend>(&self) -> Option<&B> {
        (self.memory() as &dyn Any).downcast_ref()
    }

    /// The kernels of trait `K` that the backend handed over.
    ///
    /// # Errors
    /// Fails if there are none, naming `op`, the device and the trait.
    pub fn kernels<K: ?Sized + 'static>(&self, op: &str) -> Result<&K> {
        if let Engine::Other(_, kernels) = &self.state.engine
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
        &self.state.attachments
    }

    /// The backend's queue, if it has one that a graph can use.
    #[doc(hidden)]
    #[inline]
    pub fn command_queue(&self) -> Option<&dyn CommandQueue> {
        self.memory().command_queue()
    }

    /// Waits for all the work that the device has been given. CPU ops finish before they return.
    ///
    /// # Errors
    /// Fails if some of that work did.
    pub fn synchronize(&self) -> Result<()> {
        self.memory().synchronize()
    }

    /// What [`Backend::copy_stream`] gives.
    #[doc(hidden)]
    pub fn copy_stream(&self, marks: usize) -> Result<Option<Box<dyn CopyStream>>> {
        self.memory().copy_stream(marks)
    }

    /// The result of `prepare`, and what [`Backend::hold_kernels`] gives for it.
    #[doc(hidden)]
    pub fn hold_kernels<R>(
        &self,
        mut prepare: impl FnMut() -> Result<R>,
    ) -> Result<(R, HeldKernels)> {
        let mut result = None;
        let held = self.memory().hold_kernels(&mut || prepare().map(|made| result = Some(made)))?;
        Ok((result.expect("a backend runs what it is given"), held))
    }

    pub(crate) fn memory(&self) -> &dyn Backend {
        self.state.engine.backend()
    }
}

impl Engine {
    pub fn backend(&self) -> &dyn Backend {
        match self {
            Engine::Cpu(cpu) => cpu,
            Engine::Other(backend, _) => &**backend,
        }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.state.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The memory of a device. Its pointers need not be readable by the host.
///
/// # Safety
/// - `allocate` returns memory that is aligned to 64 bytes and overlaps no other live allocation.
/// - A method that returns `Ok` has written a valid value to every element of its destination, as
///   far as any later call on this backend can tell. One that fails leaves each element that was
///   valid with some valid value. Nothing else is written.
/// - `upload` and `download` have finished with the host's memory when they return. No later call
///   on the source of a `receive` can change what it copies.
/// - Its addresses are those of the memory that `kind` names. If other libraries can queue work on
///   that memory, `synchronize_all` waits for theirs too.
pub unsafe trait Backend: Any + Send + Sync {
    /// What errors call this device, such as `cuda:0`.
    fn name(&self) -> String;

    /// What other libraries would call its memory. DLPack needs one that they know.
    fn kind(&self) -> DeviceKind {
        DeviceKind::Other
    }

    /// Allocates `bytes`, which is not zero.
    ///
    /// # Errors
    /// Running out of memory is an error of the kind
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory).
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// # Safety
    /// `allocate(bytes)` returned `memory`, and nothing uses it after this call.
    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize);

    /// Copies between any two layouts, converting as [`Element::cast`](crate::Element::cast) does.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// Both are in this device's memory and have one shape, which is not empty. `from` is written.
    /// `to` overlaps neither itself nor `from`, and nothing else uses it during the call.
    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()>;

    /// Copies `bytes`, which is not zero, from the host to the device.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `from` is readable on the host and `to` writable on the device, for `bytes`.
    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// Copies `bytes`, which is not zero, from the device to the host.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `from` is readable on the device and `to` writable on the host, for `bytes`.
    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// Copies `bytes`, which is not zero, straight from `source`, another device that is not a CPU.
    /// Returns `false`, having done nothing, if it cannot; the data then goes through the host.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// `from` is readable on `source` and `to` writable on this device, for `bytes`.
    unsafe fn receive(
        &self,
        source: &Device,
        from: *const u8,
        to: *mut u8,
        bytes: usize,
    ) -> Result<bool> {
        let _ = (source, from, to, bytes);
        Ok(false)
    }

    /// Waits for all the work that the device has been given.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    fn synchronize(&self) -> Result<()>;

    /// As `synchronize`, but also for the work that other libraries have queued on the hardware. It
    /// is called before memory that DLPack exported is freed.
    ///
    /// # Errors
    /// Fails as `synchronize` does.
    fn synchronize_all(&self) -> Result<()> {
        self.synchronize()
    }

    /// A new stream with this many marks, if the device queues its work and can copy beside it.
    #[doc(hidden)]
    fn copy_stream(&self, marks: usize) -> Result<Option<Box<dyn CopyStream>>> {
        let _ = marks;
        Ok(None)
    }

    /// Runs `prepare`, which asks each op of a program for its work memory. The kernels that this makes the
    /// backend compile stay ready until the result is dropped.
    #[doc(hidden)]
    fn hold_kernels(&self, prepare: &mut dyn FnMut() -> Result<()>) -> Result<HeldKernels> {
        prepare()?;
        Ok(Box::new(()))
    }

    /// Gives back to the system any freed memory that the backend holds on to.
    fn trim(&self) {}

    /// Hands over the backend's kernels, once, when its device is made.
    fn kernels(&self, kernels: &mut Kernels) {
        let _ = kernels;
    }

    /// The queue through which a graph's run waits once.
    #[doc(hidden)]
    fn command_queue(&self) -> Option<&dyn CommandQueue> {
        None
    }
}

/// Copies to and from a device's memory that wait for its earlier work alone, and hold up none.
///
/// # Safety
/// A copy starts after the work before its mark, and is over when `copy` returns. One that returns
/// `Ok(true)` has written all its bytes, and none writes any others.
pub unsafe trait CopyStream: Send + Sync {
    /// Sets one of the marks after all the work that the device has been given so far.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    fn mark(&self, mark: usize) -> Result<()>;

    /// Copies, and counts nothing. Returns `false`, having done nothing, if it cannot reach the other device.
    ///
    /// # Errors
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// Both ends are valid for `bytes`, which is not zero, and the source is written. No work that the
    /// other device has queued uses `there`. Until this returns, no work after the mark writes `here`,
    /// or reads it unless the copy is outward.
    unsafe fn copy(&self, mark: usize, crossing: Crossing<'_>) -> Result<bool>;
}

/// One copy of a [`CopyStream`].
#[derive(Clone, Copy, Debug)]
pub struct Crossing<'a> {
    /// The end on the stream's own device.
    pub here: *mut u8,
    /// The end on `other`.
    pub there: *mut u8,
    /// A device with another memory space.
    pub other: &'a Device,
    /// The size of each end.
    pub bytes: usize,
    /// Whether `here` is the source.
    pub outward: bool,
}

/// What keeps the kernels of a program compiled.
#[doc(hidden)]
pub type HeldKernels = Box<dyn Any + Send + Sync>;

/// The kind of memory that a [`Backend`] manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's.
    Cpu,
    /// That of the NVIDIA card with this ordinal, in its primary context.
    Cuda(usize),
    /// Any that has no name here.
    Other,
}

/// Where an operand's elements are, with its type as a value. It describes memory and gives no
/// right to it: whatever reads or writes through one is `unsafe`.
#[derive(Clone, Copy, Debug)]
pub struct RawView<'a> {
    ptr: *mut u8,
    dtype: DType,
    layout: &'a Layout,
    device: &'a Device,
}

// SAFETY: a raw view never touches the memory that it describes, and its references are to `Sync` types.
unsafe impl Send for RawView<'_> {}
// SAFETY: a shared raw view hands out only copies of its fields.
unsafe impl Sync for RawView<'_> {}

impl<'a> RawView<'a> {
    /// Describes the elements whose first is at `ptr`.
    #[inline]
    pub fn new(ptr: *mut u8, dtype: DType, layout: &'a Layout, device: &'a Device) -> Self {
        RawView { ptr, dtype, layout, device }
    }

    /// The address, on the device, of the element whose indices are all zero.
    #[inline]
    pub fn ptr(self) -> *mut u8 {
        self.ptr
    }

    /// The element type.
    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The shape and strides.
    #[inline]
    pub fn layout(self) -> &'a Layout {
        self.layout
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(self) -> &'a [usize] {
        self.layout.shape()
    }

    /// The step along each axis, in elements.
    #[inline]
    pub fn strides(self) -> &'a [isize] {
        self.layout.strides()
    }

    /// The device.
    #[inline]
    pub fn device(self) -> &'a Device {
        self.device
    }

    /// The same origin with another layout, such as a broadcast of this one.
    #[inline]
    pub fn with_layout(self, layout: &'a Layout) -> Self {
        RawView { layout, ..self }
    }
}

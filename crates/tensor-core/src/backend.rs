//! For authors of devices and of custom kernels.
//!
//! A device is a [`Backend`], which manages memory, wrapped by [`Device::from_backend`], which does
//! the counting. Each op crate has a kernel trait in its own `backend` module, and a backend hands
//! over its implementations in [`Backend::kernels`].

use std::any::{Any, TypeId};
use std::fmt;
use std::ptr::NonNull;

pub use crate::layout::Layout;
pub use crate::scratch::{Lease, Work};
use crate::{DType, Device, Result};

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

    /// Allocates `bytes`, which is not zero. Running out is an error of the kind
    /// [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory).
    fn allocate(&self, bytes: usize) -> Result<NonNull<u8>>;

    /// # Safety
    /// `allocate(bytes)` returned `memory`, and nothing uses it after this call.
    unsafe fn free(&self, memory: NonNull<u8>, bytes: usize);

    /// Copies between any two layouts, converting as [`Element::cast`](crate::Element::cast) does.
    /// Fails if the device reports a fault.
    ///
    /// # Safety
    /// Both are in this device's memory and have one shape, which is not empty. `from` is written.
    /// `to` overlaps neither itself nor `from`, and nothing else uses it during the call.
    unsafe fn copy(&self, from: RawView<'_>, to: RawView<'_>) -> Result<()>;

    /// Copies `bytes`, which is not zero, from the host to the device. Fails if the device reports
    /// a fault.
    ///
    /// # Safety
    /// `from` is readable on the host and `to` writable on the device, for `bytes`.
    unsafe fn upload(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// Copies `bytes`, which is not zero, from the device to the host. Fails if the device reports
    /// a fault.
    ///
    /// # Safety
    /// `from` is readable on the device and `to` writable on the host, for `bytes`.
    unsafe fn download(&self, from: *const u8, to: *mut u8, bytes: usize) -> Result<()>;

    /// Copies `bytes`, which is not zero, straight from `source`, another device that is not a CPU.
    /// Returns `false`, having done nothing, if it cannot; the data then goes through the host.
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

    /// Waits for all the work that the device has been given. Fails if the device reports a fault.
    fn synchronize(&self) -> Result<()>;

    /// As `synchronize`, but also for the work that other libraries have queued on the hardware,
    /// and fails as that does. It is called before memory that DLPack exported is freed.
    fn synchronize_all(&self) -> Result<()> {
        self.synchronize()
    }

    /// Gives back to the system any freed memory that the backend holds on to.
    fn trim(&self) {}

    /// Hands over the backend's kernels, once, when its device is made.
    fn kernels(&self, kernels: &mut Kernels) {
        let _ = kernels;
    }
}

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

/// A backend's implementations of the op crates' kernel traits, looked up by type.
#[derive(Default)]
pub struct Kernels(Vec<(TypeId, Box<dyn Any + Send + Sync>)>);

impl Kernels {
    /// Adds the implementation of `K`, as in `insert::<dyn FillKernels>(Box::new(mine))`.
    pub fn insert<K: ?Sized + Send + Sync + 'static>(&mut self, kernels: Box<K>) {
        self.0.retain(|(id, _)| *id != TypeId::of::<K>());
        self.0.push((TypeId::of::<K>(), Box::new(kernels)));
    }

    pub(crate) fn get<K: ?Sized + 'static>(&self) -> Option<&K> {
        self.0.iter().find_map(|(_, kernels)| kernels.downcast_ref::<Box<K>>()).map(|k| &**k)
    }
}

impl fmt::Debug for Kernels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernels").field("traits", &self.0.len()).finish()
    }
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

// SAFETY: a description alone; each `unsafe` access through it answers for its own thread safety.
unsafe impl Send for RawView<'_> {}
// SAFETY: as for `Send`.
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

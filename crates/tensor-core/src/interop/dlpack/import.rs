//! Borrowing another library's tensor.

use std::fmt;

use super::abi::{READ_ONLY, VERSION};
use super::{DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor};
use crate::backend::Layout;
use crate::buffer::NOWHERE;
use crate::interop::{check_bools, check_disjoint};
use crate::methods::on_host;
use crate::{AnyTensor, DType, Device, Element, MAX_RANK, Result, View, ViewMut};
use crate::{bail, with_element};

/// Another library's tensor, which lends views of its elements. The device does not count them.
///
/// Dropping it waits for the device, then calls the producer's deleter.
pub struct Import {
    /// From this address, the layout reaches aligned elements within `isize::MAX` bytes of each other.
    ptr: *mut u8,
    layout: Layout,
    dtype: DType,
    read_only: bool,
    device: Device,
    _owner: Owner,
}

// SAFETY: the constructors require that any thread may use the elements and call the deleter.
unsafe impl Send for Import {}
// SAFETY: a shared import only reads.
unsafe impl Sync for Import {}

/// Calls the deleter of a managed tensor when it is dropped.
enum Owner {
    Versioned(*mut DLManagedTensorVersioned),
    Legacy(*mut DLManagedTensor),
}

impl Import {
    /// Takes over `managed`, whose elements are in the memory of `device`. Its deleter is called
    /// exactly once: before this returns an error, or else when the import is dropped.
    ///
    /// # Errors
    /// Fails if `managed` is null or its major version is not 1; if the elements are on another
    /// device, of a type that tensors cannot hold, or not aligned; or if the shape has more than 8
    /// axes, a negative size, or strides that leave the address space.
    ///
    /// # Safety
    /// - `managed` is null or follows DLPack, and nothing else calls its deleter. Any thread may.
    /// - The elements that it describes are written, lie in one allocation, and last until then.
    /// - While a [`View`] of them is in use, nothing else writes them, and while a [`ViewMut`] is,
    ///   nothing else reads them either. On a GPU, a view is in use until the work that was queued
    ///   with it has finished, and the producer's work must have finished before it is made.
    pub unsafe fn from_raw(
        device: &Device,
        managed: *mut DLManagedTensorVersioned,
    ) -> Result<Import> {
        let owner = Owner::Versioned(not_null(managed)?);
        // SAFETY: every version starts with this field.
        let DLPackVersion { major, minor } = unsafe { (*managed).version };
        if major != VERSION.major {
            bail!(Unsupported, "dlpack: the version is {major}.{minor}, and only 1.x is supported");
        }
        // SAFETY: the pointer is not null, and the version that was just checked has this layout. The
        // importer has vouched for the elements that the description names.
        unsafe {
            Import::new(device, (*managed).dl_tensor, (*managed).flags & READ_ONLY != 0, owner)
        }
    }

    /// As [`Import::from_raw`], for a producer from before DLPack 1.0. Such a tensor cannot say
    /// whether it may be written, so the import is read-only.
    ///
    /// # Errors
    /// Fails as [`Import::from_raw`] does.
    ///
    /// # Safety
    /// As for [`Import::from_raw`].
    pub unsafe fn from_raw_legacy(
        device: &Device,
        managed: *mut DLManagedTensor,
    ) -> Result<Import> {
        let owner = Owner::Legacy(not_null(managed)?);
        // SAFETY: the pointer is not null, and the importer has vouched that it and its elements follow
        // DLPack.
        unsafe { Import::new(device, (*managed).dl_tensor, true, owner) }
    }

    /// # Safety
    /// As for [`Import::from_raw`].
    unsafe fn new(device: &Device, of: DLTensor, read_only: bool, owner: Owner) -> Result<Import> {
        of.device.check(device)?;
        let dtype = DType::try_from(of.dtype)?;
        // SAFETY: DLPack gives a shape, and strides unless they are null, `ndim` entries each.
        let layout = unsafe { layout_of(&of) }?;
        let ptr = if layout.is_empty() { NOWHERE.as_ptr() } else { origin(&of, &layout, dtype)? };
        Ok(Import { ptr, layout, dtype, read_only, device: device.clone(), _owner: owner })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The device that its views are on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the producer forbids writing.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// A view of all of it.
    ///
    /// # Errors
    /// Fails if the elements are not `T`, or are bools with a byte other than 0 or 1. The producer
    /// may have changed those, so each call reads them: from a GPU, by a transfer, which can fail
    /// too.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        if self.dtype != T::DTYPE {
            bail!(DType, "dlpack: the tensor holds {}, not {}", self.dtype, T::DTYPE);
        }
        if self.dtype == DType::Bool {
            // SAFETY: the bytes are written, and unchanged during this call.
            let mut bytes = unsafe { View::new(self.ptr, self.layout, &self.device) };
            for axis in (0..bytes.rank()).filter(|&axis| self.layout.strides()[axis] == 0) {
                bytes = bytes.slice(axis, ..1)?;
            }
            check_bools("dlpack", on_host(bytes, &mut None)?.iter()?)?;
        }
        // SAFETY: the elements are valid, aligned `T`s, and the constructor's caller leaves them be.
        Ok(unsafe { View::new(self.ptr.cast(), self.layout, &self.device) })
    }

    /// An exclusive view of all of it.
    ///
    /// # Errors
    /// Fails as [`Import::view`] does, if the tensor is read-only, or if its strides may reach an
    /// element twice, as those of a broadcast do.
    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        if self.read_only {
            bail!(InvalidArgument, "dlpack: the tensor is read-only");
        }
        check_disjoint("dlpack", &self.layout)?;
        let View { ptr, layout, device } = self.view()?;
        // SAFETY: the elements are valid, writable, distinct, and borrowed exclusively with `self`.
        Ok(unsafe { ViewMut::new(ptr, layout, device) })
    }

    /// A packed copy on `device`, whatever the element type.
    ///
    /// # Errors
    /// Fails as [`Import::view`] does for bools, if `device` is out of memory, or if the transfer
    /// fails.
    pub fn to_device(&self, device: &Device) -> Result<AnyTensor> {
        with_element!(self.dtype, T => self.view::<T>()?.to_device(device).map(AnyTensor::from))
    }
}

fn not_null<M>(managed: *mut M) -> Result<*mut M> {
    if managed.is_null() {
        bail!(InvalidArgument, "dlpack: the pointer to the tensor is null");
    }
    Ok(managed)
}

/// The layout, with packed strides in place of those that mean nothing, which may hold anything.
///
/// # Safety
/// The shape and the strides are each null, or as long as `ndim` says.
unsafe fn layout_of(tensor: &DLTensor) -> Result<Layout> {
    let Some(rank) = usize::try_from(tensor.ndim).ok().filter(|&rank| rank <= MAX_RANK) else {
        bail!(Shape, "dlpack: the tensor has {} axes, and the most is {MAX_RANK}", tensor.ndim);
    };
    let read = |numbers: *mut i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: an array that is not null has `ndim` entries, and `rank` is `ndim`.
        _ => (!numbers.is_null()).then(|| unsafe { std::slice::from_raw_parts(numbers, rank) }),
    };
    let Some(sizes) = read(tensor.shape) else {
        bail!(Shape, "dlpack: the tensor has {rank} axes, and its shape is null");
    };
    let Ok(shape) = sizes.iter().map(|&size| size.try_into()).collect::<Result<Vec<_>, _>>() else {
        bail!(Shape, "dlpack: {sizes:?} is not a shape");
    };
    let packed = Layout::contiguous(&shape).map_err(|error| error.within("dlpack"))?;
    let Some(steps) = read(tensor.strides).filter(|_| !packed.is_empty()) else {
        return Ok(packed);
    };
    let stride = |axis: usize| match shape[axis] {
        1 => packed.strides()[axis],
        // One that does not fit is too long for `origin` either way.
        _ => steps[axis].try_into().unwrap_or(isize::MIN),
    };
    Layout::strided(&shape, &Vec::from_iter((0..rank).map(stride)))
}

/// The address of the first element of a layout that is not empty.
fn origin(tensor: &DLTensor, layout: &Layout, dtype: DType) -> Result<*mut u8> {
    if tensor.data.is_null() {
        bail!(InvalidArgument, "dlpack: the data of a tensor of {:?} is null", layout.shape());
    }
    // The sizes multiply to less than 2^63, so the sum of the spans fits; in bytes it may not.
    let (mut below, mut above) = (0, 1);
    for (&size, &stride) in layout.shape().iter().zip(layout.strides()) {
        let span = (size - 1) as u128 * stride.unsigned_abs() as u128;
        *(if stride < 0 { &mut below } else { &mut above }) += span;
    }
    let [below, above] = [below, above].map(|span: u128| span.saturating_mul(dtype.size() as u128));
    let address = tensor.data.addr() as u128 + u128::from(tensor.byte_offset);
    if below.saturating_add(above) > isize::MAX as u128
        || below >= address
        || address + above > usize::MAX as u128
    {
        bail!(Overflow, "dlpack: {dtype} {layout:?} at {address:#x} leaves the address space");
    }
    if !address.is_multiple_of(dtype.size() as u128) {
        bail!(InvalidArgument, "dlpack: the address {address:#x} is not aligned for {dtype}");
    }
    Ok(tensor.data.cast::<u8>().wrapping_add(tensor.byte_offset as usize))
}

impl Drop for Import {
    fn drop(&mut self) {
        // Queued ops may still use the elements. If the wait fails, none of them runs.
        _ = self.device.synchronize();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours to delete, once, and every version keeps its deleter there.
        unsafe {
            match *self {
                Owner::Versioned(managed) => (*managed).deleter.map(|delete| delete(managed)),
                Owner::Legacy(managed) => (*managed).deleter.map(|delete| delete(managed)),
            };
        }
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "imported {} {:?} on {}", self.dtype, self.layout, self.device)
    }
}

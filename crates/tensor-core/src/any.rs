//! A tensor whose element type is known only at run time.

use std::fmt;

use crate::backend::{Layout, RawView};
use crate::buffer::Buffer;
use crate::error::or_panic;
use crate::transfer::copy_elements;
use crate::{DType, Device, Element, Result, View, ViewMut, bail};

/// A [`Tensor`](crate::Tensor) whose element type is a value, as in a file. Make one with `From`.
///
/// ```
/// use tensor_core::{AnyTensor, DType, Device, Tensor};
///
/// let any = AnyTensor::from(Tensor::from_slice(&Device::cpu(), [2], &[1i64, 2])?);
/// assert_eq!(any.dtype(), DType::I64);
/// assert!(any.view::<f32>().is_err());
/// assert_eq!(any.convert::<f32>()?.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub struct AnyTensor {
    pub(crate) buffer: Buffer,
    /// The layout is packed, and lies within the buffer.
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

impl AnyTensor {
    /// # Safety
    /// The caller writes every element before anything reads one.
    pub(crate) unsafe fn unwritten(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(shape)?;
        Ok(AnyTensor { buffer: Buffer::new(device, layout.bytes(dtype)?)?, layout, dtype })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The device that counts it.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Where the elements are, for a custom kernel.
    #[inline]
    pub fn as_raw(&self) -> RawView<'_> {
        RawView::new(self.buffer.ptr(), self.dtype, &self.layout, self.device())
    }

    /// Makes the tensor's pages go back to the system when it is dropped. That suits weights, whose
    /// size is not asked for again soon, so that the allocator would keep them resident as holes.
    #[doc(hidden)]
    pub fn return_pages_on_drop(&mut self) {
        self.buffer.returns_pages = true;
    }

    /// A view of all of it.
    ///
    /// # Errors
    /// Fails if the elements are not `T`.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        if self.dtype != T::DTYPE {
            bail!(DType, "view: the tensor holds {}, not {}", self.dtype, T::DTYPE);
        }
        // SAFETY: the elements are written `T`s, and are borrowed with `self`.
        Ok(unsafe { View::new(self.buffer.ptr().cast(), self.layout, self.device()) })
    }

    /// An exclusive view of all of it.
    ///
    /// # Errors
    /// Fails if the elements are not `T`.
    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        let View { ptr, layout, device } = self.view()?;
        // SAFETY: the elements are written `T`s, packed, and borrowed exclusively with `self`.
        Ok(unsafe { ViewMut::new(ptr, layout, device) })
    }

    /// A copy on `device`.
    ///
    /// # Errors
    /// Fails if the device is out of memory or the transfer fails.
    pub fn to_device(&self, device: &Device) -> Result<AnyTensor> {
        // SAFETY: `self` is written, and the new tensor is returned only once it is too.
        unsafe {
            let new = AnyTensor::unwritten(device, self.dtype, self.shape())?;
            copy_elements(self.as_raw(), new.as_raw())?;
            Ok(new)
        }
    }

    /// A deep copy on the same device.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn try_clone(&self) -> Result<AnyTensor> {
        self.to_device(self.device())
    }
}

/// A deep copy. Panics where [`AnyTensor::try_clone`] fails.
impl Clone for AnyTensor {
    #[track_caller]
    fn clone(&self) -> AnyTensor {
        or_panic(self.try_clone())
    }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} on {}", self.dtype, self.shape(), self.device())
    }
}

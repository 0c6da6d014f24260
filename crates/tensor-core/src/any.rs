//! A tensor whose element type is known only at run time.

use std::fmt;

use crate::backend::{Layout, RawView};
use crate::buffer::Buffer;
use crate::{DType, Device, Element, Result, Tensor, Uninit, View, ViewMut, bail, copy};

/// A [`Tensor`] whose element type is a value, as in a file. Make one with `From`.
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
    /// Packed, and within the buffer.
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

    /// For weights, whose size is not asked for again soon: the allocator would keep their pages as
    /// resident holes in its heap.
    #[doc(hidden)]
    pub fn return_pages_on_drop(&mut self) {
        self.buffer.returns_pages = true;
    }

    /// A view of all of it. Fails if the elements are not `T`.
    pub fn view<T: Element>(&self) -> Result<View<'_, T>> {
        if self.dtype != T::DTYPE {
            bail!(DType, "view: the tensor holds {}, not {}", self.dtype, T::DTYPE);
        }
        // SAFETY: the elements are written `T`s, and are borrowed with `self`.
        Ok(unsafe { View::new(self.buffer.ptr().cast(), self.layout, self.device()) })
    }

    /// An exclusive view of all of it. Fails if the elements are not `T`.
    pub fn view_mut<T: Element>(&mut self) -> Result<ViewMut<'_, T>> {
        let View { ptr, layout, device } = self.view()?;
        // SAFETY: the elements are written `T`s, packed, and borrowed exclusively with `self`.
        Ok(unsafe { ViewMut::new(ptr, layout, device) })
    }

    /// The same tensor with its type. Fails, and gives itself back, if the elements are not `T`.
    #[allow(clippy::result_large_err, reason = "the error is the tensor, which must not be lost")]
    pub fn downcast<T: Element>(self) -> Result<Tensor<T>, AnyTensor> {
        if self.dtype == T::DTYPE { Ok(Tensor::typed(self)) } else { Err(self) }
    }

    /// A new tensor with each element [cast](Element::cast) to `T`. Fails if the device is out of
    /// memory.
    pub fn convert<T: Element>(&self) -> Result<Tensor<T>> {
        // SAFETY: the tensor is written, and borrowed for the call.
        unsafe { copy::copy("convert", self.as_raw(), Uninit::new(self.device(), self.shape())?) }
    }

    /// A copy on `device`. Fails if that is out of memory or the transfer fails.
    pub fn to_device(&self, device: &Device) -> Result<AnyTensor> {
        // SAFETY: `self` is written, and the new tensor is returned only once it is too.
        unsafe {
            let new = AnyTensor::unwritten(device, self.dtype, self.shape())?;
            copy::carry(self.as_raw(), new.as_raw())?;
            Ok(new)
        }
    }

    /// A deep copy on the same device. Fails if that is out of memory.
    pub fn try_clone(&self) -> Result<AnyTensor> {
        self.to_device(self.device())
    }
}

/// A deep copy. Panics where [`AnyTensor::try_clone`] fails.
impl Clone for AnyTensor {
    #[track_caller]
    fn clone(&self) -> AnyTensor {
        crate::readable::or_panic(self.try_clone())
    }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} on {}", self.dtype, self.shape(), self.device())
    }
}

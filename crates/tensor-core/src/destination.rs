//! Where ops put their results.

use std::fmt;
use std::marker::PhantomData;

use crate::backend::{Layout, RawView};
use crate::sealed::Sealed;
use crate::send_ptr::SendPtr;
use crate::{AnyTensor, Device, Element, Result, Tensor, ViewMut};

/// Somewhere for an op to write every element of its result. The op runs on its device.
///
/// | Destination | The op returns |
/// |---|---|
/// | [`Uninit`] | the [`Tensor`] |
/// | [`UninitView`] | the [`ViewMut`] |
/// | `&mut Tensor`, `ViewMut`, `&mut ViewMut`, [`WriteOnly`](crate::WriteOnly) | `()` |
pub trait Destination: Sealed + Sized {
    /// The element type.
    type Elem: Element;
    /// What the op returns.
    type Output;

    /// The shape, strides and device, for an op's checks. The memory may be unwritten.
    fn target(&self) -> RawView<'_>;

    /// Runs a kernel that writes the destination. An op calls this after its checks have passed.
    ///
    /// # Errors
    /// Fails if the kernel does.
    ///
    /// # Safety
    /// `kernel` reads no element that it has not written. If it returns `Ok`, it has written a
    /// valid value to every element. It never leaves an invalid value where a valid one was.
    unsafe fn write_with(
        self,
        kernel: impl FnOnce(RawView<'_>) -> Result<()>,
    ) -> Result<Self::Output>;
}

/// Memory for a tensor that nothing has written. It cannot be read: an op consumes it and returns
/// the [`Tensor`].
#[derive(Debug)]
pub struct Uninit<T: Element> {
    memory: AnyTensor,
    element: PhantomData<T>,
}

impl<T: Element> Uninit<T> {
    /// Allocates on `device`.
    ///
    /// # Errors
    /// Fails if the size overflows or the device is out of memory.
    pub fn new(device: &Device, shape: impl AsRef<[usize]>) -> Result<Uninit<T>> {
        // SAFETY: only `write_with` lets the tensor out, once it has been written.
        let memory = unsafe { AnyTensor::unwritten(device, T::DTYPE, shape.as_ref()) }?;
        Ok(Uninit { memory, element: PhantomData })
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.memory.shape()
    }

    /// The device that counts it.
    pub fn device(&self) -> &Device {
        self.memory.device()
    }
}

impl<T: Element> Sealed for Uninit<T> {}
impl<T: Element> Destination for Uninit<T> {
    type Elem = T;
    type Output = Tensor<T>;

    #[inline]
    fn target(&self) -> RawView<'_> {
        self.memory.as_raw()
    }

    #[inline]
    unsafe fn write_with(
        self,
        kernel: impl FnOnce(RawView<'_>) -> Result<()>,
    ) -> Result<Tensor<T>> {
        kernel(self.target())?;
        Ok(Tensor::typed(self.memory))
    }
}

/// A borrowed window that nothing has written. It cannot be read: an op consumes it and returns
/// the [`ViewMut`].
pub struct UninitView<'a, T: Element> {
    ptr: SendPtr<T>,
    layout: Layout,
    device: &'a Device,
    witness: Option<&'a dyn Witness>,
}

/// Learns whether a window that it lent has been written.
pub trait Witness: Sync {
    /// Called with `false` before a kernel starts, and with `true` if it succeeds.
    fn set_written(&self, written: bool);
}

impl<'a, T: Element> UninitView<'a, T> {
    /// # Safety
    /// As for [`ViewMut::from_raw_parts`], but the elements need not be written.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn new(ptr: *mut T, layout: Layout, device: &'a Device) -> Self {
        UninitView { ptr: SendPtr::new(ptr), layout, device, witness: None }
    }

    #[doc(hidden)]
    pub fn with_witness(self, witness: &'a dyn Witness) -> Self {
        UninitView { witness: Some(witness), ..self }
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The device.
    pub fn device(&self) -> &'a Device {
        self.device
    }
}

impl<T: Element> fmt::Debug for UninitView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unwritten {} {:?} on {}", T::DTYPE, self.shape(), self.device)
    }
}

impl<T: Element> Sealed for UninitView<'_, T> {}
impl<'a, T: Element> Destination for UninitView<'a, T> {
    type Elem = T;
    type Output = ViewMut<'a, T>;

    #[inline]
    fn target(&self) -> RawView<'_> {
        RawView::new(self.ptr.get().cast(), T::DTYPE, &self.layout, self.device)
    }

    #[inline]
    unsafe fn write_with(
        self,
        kernel: impl FnOnce(RawView<'_>) -> Result<()>,
    ) -> Result<ViewMut<'a, T>> {
        self.witness.inspect(|witness| witness.set_written(false));
        kernel(self.target())?;
        self.witness.inspect(|witness| witness.set_written(true));
        // SAFETY: the window is exclusive for `'a`, and the kernel has written it.
        Ok(unsafe { ViewMut::new(self.ptr.get(), self.layout, self.device) })
    }
}

macro_rules! written {
    ($($destination:ty),+) => {$(
        impl<T: Element> Destination for $destination {
            type Elem = T;
            type Output = ();

            #[inline]
            fn target(&self) -> RawView<'_> {
                crate::AsView::as_raw(self)
            }

            #[inline]
            unsafe fn write_with(self, kernel: impl FnOnce(RawView<'_>) -> Result<()>) -> Result<()> {
                kernel(self.target())
            }
        }
    )+};
}

written!(&mut Tensor<T>, ViewMut<'_, T>, &mut ViewMut<'_, T>);

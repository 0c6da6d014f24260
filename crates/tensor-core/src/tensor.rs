//! The owning tensor.

use std::marker::PhantomData;

use crate::backend::RawView;
use crate::sealed::Sealed;
use crate::{AnyTensor, AsView, Element, NewShape, Result, View, ViewMut};

/// The sole owner of packed, row-major elements on one device.
///
/// `clone` is a deep copy on that device, so a struct of tensors can derive `Clone`. It panics
/// where [`Tensor::try_clone`] fails. To share one tensor, put it in an `Arc`.
#[derive(Clone)]
pub struct Tensor<T: Element> {
    /// Its element type is `T`, and all its elements are written.
    pub(crate) any: AnyTensor,
    element: PhantomData<T>,
}

impl<T: Element> Tensor<T> {
    pub(crate) fn typed(any: AnyTensor) -> Self {
        debug_assert_eq!(any.dtype, T::DTYPE);
        Tensor { any, element: PhantomData }
    }

    /// A deep copy on the same device.
    ///
    /// # Errors
    /// Fails if the device is out of memory.
    pub fn try_clone(&self) -> Result<Self> {
        self.any.try_clone().map(Tensor::typed)
    }

    /// Gives the same elements another shape.
    ///
    /// # Errors
    /// Fails if it has another number of elements.
    pub fn set_shape(&mut self, shape: impl NewShape) -> Result<()> {
        self.any.layout = self.any.layout.reshape_as_written(&shape.entries())?;
        Ok(())
    }

    /// A view of all of it.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the elements are written `T`s, and are borrowed with `self`.
        unsafe { View::new(self.any.buffer.ptr().cast(), self.any.layout, self.any.device()) }
    }

    /// An exclusive view of all of it.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        // SAFETY: the elements are written `T`s, packed, and borrowed exclusively with `self`.
        unsafe { ViewMut::new(self.any.buffer.ptr().cast(), self.any.layout, self.any.device()) }
    }
}

impl<T: Element> Sealed for Tensor<T> {}
impl<T: Element> AsView for Tensor<T> {
    type Elem = T;

    #[inline]
    fn as_view(&self) -> View<'_, T> {
        self.view()
    }

    #[inline]
    fn as_raw(&self) -> RawView<'_> {
        RawView::new(self.any.buffer.ptr(), T::DTYPE, &self.any.layout, self.any.buffer.device())
    }
}

impl<T: Element> From<Tensor<T>> for AnyTensor {
    fn from(tensor: Tensor<T>) -> AnyTensor {
        tensor.any
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for ViewMut<'a, T> {
    #[inline]
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl AnyTensor {
    /// The same tensor with its type.
    ///
    /// # Errors
    /// Fails, and gives itself back, if the elements are not `T`.
    #[allow(clippy::result_large_err, reason = "the error is the tensor, which must not be lost")]
    pub fn downcast<T: Element>(self) -> Result<Tensor<T>, AnyTensor> {
        if self.dtype == T::DTYPE { Ok(Tensor::typed(self)) } else { Err(self) }
    }
}

//! The owning tensor.

use std::marker::PhantomData;

use crate::backend::{Layout, RawView};
use crate::buffer::Buffer;
use crate::readable::{readable, windows, writable};
use crate::sealed::Sealed;
use crate::{AnyTensor, AsView, Destination, Device, Element, MAX_RANK, Result, Uninit};
use crate::{View, ViewMut, bail};

/// The sole owner of packed, row-major elements on one device.
///
/// `clone` is a deep copy on that device, so a struct of tensors can derive `Clone`. It panics
/// where [`Tensor::try_clone`] fails. To share one tensor, put it in an `Arc`.
#[derive(Clone)]
pub struct Tensor<T: Element>(AnyTensor, PhantomData<T>);

impl<T: Element> Tensor<T> {
    pub(crate) fn typed(any: AnyTensor) -> Self {
        debug_assert_eq!(any.dtype, T::DTYPE);
        Tensor(any, PhantomData)
    }

    /// Copies `elements`, in row-major order, to `device`. Fails if their number is not the shape's.
    pub fn from_slice(device: &Device, shape: impl AsRef<[usize]>, elements: &[T]) -> Result<Self> {
        View::from_slice(shape, elements)?.to_device(device)
    }

    /// As [`Tensor::from_slice`], but a CPU device takes over the `Vec` without a copy and counts
    /// it at its capacity. Fails as that does.
    pub fn from_vec(device: &Device, shape: impl AsRef<[usize]>, elements: Vec<T>) -> Result<Self> {
        if device.as_cpu().is_none() {
            return Self::from_slice(device, shape, &elements);
        }
        let layout = crate::view::layout_of("from_vec", shape.as_ref(), elements.len())?;
        let buffer = Buffer::adopt(device, elements)?;
        Ok(Tensor::typed(AnyTensor { buffer, layout, dtype: T::DTYPE }))
    }

    /// Takes the elements from an iterator, in row-major order. Fails if it has too few or too many.
    /// For a device that is not a CPU, they are gathered on [`Device::cpu`] and transferred once.
    pub fn from_iter(
        device: &Device,
        shape: impl AsRef<[usize]>,
        elements: impl IntoIterator<Item = T>,
    ) -> Result<Self> {
        let on_host = device.as_cpu().is_some();
        let memory = Uninit::<T>::new(if on_host { device } else { Device::host() }, shape)?;
        let mut elements = elements.into_iter();
        let write = |to: RawView<'_>| {
            let (shape, len) = (to.shape(), to.layout().len());
            for i in 0..len {
                let Some(element) = elements.next() else {
                    bail!(Shape, "from_iter: {shape:?} needs {len} elements, and there are {i}");
                };
                // SAFETY: the memory is packed on the host, and `i` is below its length.
                unsafe { to.ptr().cast::<T>().add(i).write(element) };
            }
            if elements.next().is_some() {
                bail!(Shape, "from_iter: {shape:?} needs {len} elements, and there are more");
            }
            Ok(())
        };
        // SAFETY: `write` succeeds only after writing every element.
        let tensor = unsafe { memory.write_with(write) }?;
        if on_host { Ok(tensor) } else { tensor.to_device(device) }
    }

    /// Calls `element` with each index, in row-major order. Otherwise as [`Tensor::from_iter`].
    /// Fails if the shape is too large, or memory runs out.
    ///
    /// ```
    /// # use tensor_core::{Device, Tensor};
    /// let a = Tensor::from_fn(&Device::cpu(), [2, 2], |i| (10 * i[0] + i[1]) as i32)?;
    /// assert_eq!(a.as_slice()?, [0, 1, 10, 11]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    pub fn from_fn(
        device: &Device,
        shape: impl AsRef<[usize]>,
        mut element: impl FnMut(&[usize]) -> T,
    ) -> Result<Self> {
        let layout = Layout::contiguous(shape.as_ref())?;
        let mut index = [0; MAX_RANK];
        let elements = (0..layout.len()).map(|_| {
            let value = element(&index[..layout.rank()]);
            for (at, &size) in index.iter_mut().zip(layout.shape()).rev() {
                *at += 1;
                if *at < size {
                    break;
                }
                *at = 0;
            }
            value
        });
        Self::from_iter(device, layout.shape(), elements)
    }

    /// A deep copy on the same device. Fails if that is out of memory.
    pub fn try_clone(&self) -> Result<Self> {
        self.0.try_clone().map(Tensor::typed)
    }

    /// The elements in row-major order, which the device no longer counts. A tensor that took over
    /// a `Vec` in [`Tensor::from_vec`] gives it back. Any other is copied, since a `Vec` cannot free
    /// memory that is aligned to 64 bytes, and this fails where [`Tensor::to_vec`] does.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        // SAFETY: the buffer holds this many written `T`s, and is only dropped once it is empty.
        let adopted = unsafe { self.0.buffer.take_vec(self.0.layout.len()) };
        adopted.map_or_else(|| self.to_vec(), Ok)
    }

    /// Gives the same elements another shape. Fails if it has another number of elements.
    pub fn set_shape(&mut self, shape: impl AsRef<[usize]>) -> Result<()> {
        self.0.layout = self.0.layout.reshape(shape.as_ref())?;
        Ok(())
    }

    /// A view of all of it.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        // SAFETY: the elements are written `T`s, and are borrowed with `self`.
        unsafe { View::new(self.0.buffer.ptr().cast(), self.0.layout, self.0.device()) }
    }

    /// An exclusive view of all of it.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        // SAFETY: the elements are written `T`s, packed, and borrowed exclusively with `self`.
        unsafe { ViewMut::new(self.0.buffer.ptr().cast(), self.0.layout, self.0.device()) }
    }

    readable!('_);
    writable!();
    windows!('_);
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
        RawView::new(self.0.buffer.ptr(), T::DTYPE, &self.0.layout, self.0.buffer.device())
    }
}

impl<T: Element> From<Tensor<T>> for AnyTensor {
    fn from(tensor: Tensor<T>) -> AnyTensor {
        tensor.0
    }
}

//! Building a tensor from Rust values, and turning one back into a `Vec`.

use crate::backend::{Layout, RawView};
use crate::buffer::Buffer;
use crate::view::layout_of;
use crate::{AnyTensor, Destination, Device, Element, MAX_RANK, Result, Tensor, Uninit};
use crate::{View, bail};

impl<T: Element> Tensor<T> {
    /// Copies `elements`, in row-major order, to `device`.
    ///
    /// # Errors
    /// Fails if the number of elements is not the shape's.
    pub fn from_slice(device: &Device, shape: impl AsRef<[usize]>, elements: &[T]) -> Result<Self> {
        View::from_slice(shape, elements)?.to_device(device)
    }

    /// As [`Tensor::from_slice`], but a CPU device takes over the `Vec` without a copy and counts
    /// it at its capacity.
    ///
    /// # Errors
    /// Fails as [`Tensor::from_slice`] does.
    pub fn from_vec(device: &Device, shape: impl AsRef<[usize]>, elements: Vec<T>) -> Result<Self> {
        if device.as_cpu().is_none() {
            return Self::from_slice(device, shape, &elements);
        }
        let layout = layout_of("from_vec", shape.as_ref(), elements.len())?;
        let buffer = Buffer::adopt(device, elements)?;
        Ok(Tensor::typed(AnyTensor { buffer, layout, dtype: T::DTYPE }))
    }

    /// Takes the elements from an iterator, in row-major order.
    ///
    /// # Errors
    /// Fails if it has too few or too many. For a device that is not a CPU, they are gathered on
    /// [`Device::cpu`] and transferred once.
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
    ///
    /// ```
    /// # use tensor_core::{Device, Tensor};
    /// let a = Tensor::from_fn(&Device::cpu(), [2, 2], |i| (10 * i[0] + i[1]) as i32)?;
    /// assert_eq!(a.as_slice()?, [0, 1, 10, 11]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails if the shape is too large, or memory runs out.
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

    /// The elements in row-major order, which the device no longer counts. A tensor that took over
    /// a `Vec` in [`Tensor::from_vec`] gives it back. Any other is copied, since a `Vec` cannot
    /// free memory that is aligned to 64 bytes.
    ///
    /// # Errors
    /// Fails as [`Tensor::to_vec`] does if the tensor is copied.
    pub fn into_vec(mut self) -> Result<Vec<T>> {
        // SAFETY: the buffer holds this many written `T`s, and is only dropped once it is empty.
        let adopted = unsafe { self.any.buffer.take_vec(self.any.layout.len()) };
        adopted.map_or_else(|| self.to_vec(), Ok)
    }
}

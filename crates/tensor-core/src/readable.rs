//! The methods and operators that tensors and views share, written once.
//!
//! Each macro expands inside an `impl` over `T` whose type has `view`. Its argument is the lifetime
//! of what the methods lend: a `View`'s own, or else that of the borrow of `self`.

use std::ops::{Index, IndexMut};

use crate::{AsView, Element, Tensor, View, ViewMut};

/// Looking at the elements, and copying them.
macro_rules! readable {
    ($life:lifetime) => {
        /// The element type, as a value.
        #[inline]
        pub fn dtype(&self) -> $crate::DType {
            T::DTYPE
        }

        /// The size of each axis.
        #[inline]
        pub fn shape(&self) -> &[usize] {
            $crate::AsView::as_raw(self).shape()
        }

        /// The step along each axis, in elements.
        #[inline]
        pub fn strides(&self) -> &[isize] {
            $crate::AsView::as_raw(self).strides()
        }

        /// The number of axes.
        #[inline]
        pub fn rank(&self) -> usize {
            $crate::AsView::as_raw(self).layout().rank()
        }

        /// The number of elements.
        #[inline]
        pub fn len(&self) -> usize {
            $crate::AsView::as_raw(self).layout().len()
        }

        /// Whether there are no elements.
        #[inline]
        pub fn is_empty(&self) -> bool {
            $crate::AsView::as_raw(self).layout().is_empty()
        }

        /// Whether the elements lie in row-major order with no gaps.
        pub fn is_contiguous(&self) -> bool {
            $crate::AsView::as_raw(self).layout().is_contiguous()
        }

        /// The device.
        #[inline]
        pub fn device(&self) -> &$life $crate::Device {
            self.view().device
        }

        /// The address, on the device, of the element whose indices are all zero.
        #[inline]
        pub fn as_ptr(&self) -> *const T {
            self.view().ptr
        }

        /// The elements. Fails unless they are contiguous on the host.
        pub fn as_slice(&self) -> Result<&$life [T]> {
            // SAFETY: the elements are valid, and unchanged for this lifetime.
            self.view().raw_slice("as_slice").map(|slice| unsafe { &*slice })
        }

        /// The elements in row-major order. Fails unless they are on the host.
        pub fn iter(&self) -> Result<$crate::Iter<$life, T>> {
            $crate::Iter::new(self.view())
        }

        /// One element; from a device that is not a CPU, by a transfer. Fails if the index is out
        /// of bounds.
        pub fn get(&self, index: impl AsRef<[usize]>) -> Result<T> {
            $crate::copy::get(self.view(), index.as_ref())
        }

        /// The elements in row-major order; from a device that is not a CPU, by a transfer. Fails
        /// if memory runs out, or the transfer fails.
        pub fn to_vec(&self) -> Result<Vec<T>> {
            $crate::copy::to_vec(self.view())
        }

        /// A tensor on the same device of what `f` returns for each element, called in row-major
        /// order on this thread. Fails if the elements are not on the host, or if the device is out
        /// of memory.
        pub fn map<U: Element>(&self, f: impl FnMut(T) -> U) -> Result<$crate::Tensor<U>> {
            self.view().check_host("map")?;
            $crate::Tensor::from_iter(self.device(), self.shape(), self.iter()?.map(f))
        }

        /// A packed copy on the same device. Fails if the device is out of memory.
        pub fn to_tensor(&self) -> Result<$crate::Tensor<T>> {
            self.convert()
        }

        /// A packed copy on `device`, by a transfer if that is another memory space. Fails if
        /// memory runs out, or the transfer fails.
        pub fn to_device(&self, device: &$crate::Device) -> Result<$crate::Tensor<T>> {
            self.transfer_into($crate::Uninit::new(device, self.shape())?)
        }

        /// A packed copy on the same device, with each element [cast](Element::cast) to `U`. Fails
        /// if the device is out of memory.
        pub fn convert<U: Element>(&self) -> Result<$crate::Tensor<U>> {
            self.convert_into($crate::Uninit::new(self.device(), self.shape())?)
        }

        /// Copies the elements, broadcast to the destination's shape. Fails if they do not
        /// broadcast, or if the destination is in another memory space.
        pub fn copy_into<D: $crate::Destination<Elem = T>>(&self, to: D) -> Result<D::Output> {
            // SAFETY: `self` is written, and borrowed for the call.
            unsafe { $crate::copy::copy("copy", $crate::AsView::as_raw(self), to) }
        }

        /// As [`copy_into`](Self::copy_into), [casting](Element::cast) to the destination's type.
        /// Fails as that does.
        pub fn convert_into<D: $crate::Destination>(&self, to: D) -> Result<D::Output> {
            // SAFETY: `self` is written, and borrowed for the call.
            unsafe { $crate::copy::copy("convert", $crate::AsView::as_raw(self), to) }
        }

        /// Copies the elements to a destination of the same shape on any device. Across memory
        /// spaces, a side that is not contiguous goes through a counted buffer on its device. Fails
        /// if the shapes differ, there is no room for that buffer, or the transfer fails.
        pub fn transfer_into<D: $crate::Destination<Elem = T>>(&self, to: D) -> Result<D::Output> {
            // SAFETY: `self` is written, borrowed for the call, and of the destination's type.
            unsafe { $crate::copy::transfer($crate::AsView::as_raw(self), to) }
        }

        /// Whether the shapes and all the elements are equal. Elements that are not on the host
        /// are transferred there, and `==` panics where that fails.
        pub fn try_eq(&self, other: impl $crate::AsView<Elem = T>) -> Result<bool> {
            $crate::iter::equal(self.view(), other.as_view())
        }
    };
}

/// Changing the elements. The type also has `view_mut`.
macro_rules! writable {
    () => {
        /// The address, on the device, of the element whose indices are all zero.
        #[inline]
        pub fn as_mut_ptr(&mut self) -> *mut T {
            self.view().ptr
        }

        /// The elements. Fails unless they are contiguous on the host.
        pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
            // SAFETY: the elements are valid, and borrowed exclusively with `self`.
            self.view().raw_slice("as_mut_slice").map(|slice| unsafe { &mut *slice })
        }

        /// The elements in row-major order. Fails unless they are on the host.
        pub fn iter_mut(&mut self) -> Result<$crate::IterMut<'_, T>> {
            $crate::IterMut::new(self.view_mut())
        }

        /// Writes one element; on a device that is not a CPU, by a transfer. Fails if the index is
        /// out of bounds.
        pub fn set(&mut self, index: impl AsRef<[usize]>, value: T) -> Result<()> {
            $crate::copy::set(self.view_mut(), index.as_ref(), value)
        }
    };
}

/// Read-only windows onto the elements.
macro_rules! windows {
    ($life:lifetime) => {
        /// The elements whose index along `axis` is in `range`. Fails if either is out of bounds.
        pub fn slice(
            &self,
            axis: usize,
            range: impl std::ops::RangeBounds<usize>,
        ) -> Result<View<$life, T>> {
            self.slice_step(axis, range, 1)
        }

        /// As [`slice`](Self::slice), keeping every `step`th. A negative step starts at the last
        /// element of the range and walks backwards. Fails if the step is zero.
        pub fn slice_step(
            &self,
            axis: usize,
            range: impl std::ops::RangeBounds<usize>,
            step: isize,
        ) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.moved(view.layout.slice(axis, range, step)?))
        }

        /// Reverses `axis`. Fails if there is no such axis.
        pub fn flip(&self, axis: usize) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.moved(view.layout.flip(axis)?))
        }

        /// The elements at `index` along `axis`, without that axis. Fails if either is out of bounds.
        pub fn select(&self, axis: usize, index: usize) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.moved(view.layout.select(axis, index)?))
        }

        /// Reorders the axes: axis `i` of the result is `axes[i]`. Fails unless each is named once.
        pub fn permute(&self, axes: impl AsRef<[usize]>) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.permute(axes.as_ref())?))
        }

        /// Swaps the last two axes. With fewer than two, it changes nothing.
        #[inline]
        pub fn t(&self) -> View<$life, T> {
            let view = self.view();
            view.with(view.layout.transposed())
        }

        /// Repeats the elements to fill `shape`, by NumPy's rules. Fails where they do not allow it.
        pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.broadcast_to("broadcast_to", shape.as_ref())?))
        }

        /// The same elements in row-major order, with another shape. Fails if their number differs,
        /// or if it would take a copy, which [`to_tensor`](Self::to_tensor) makes.
        pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.reshape(shape.as_ref())?))
        }

        /// Removes `axis`. Fails unless its size is 1.
        pub fn squeeze(&self, axis: usize) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.squeeze(axis)?))
        }

        /// Inserts an axis of size 1 at `axis`. Fails if that is past the rank, or the rank is 8.
        pub fn unsqueeze(&self, axis: usize) -> Result<View<$life, T>> {
            let view = self.view();
            Ok(view.with(view.layout.unsqueeze(axis)?))
        }

        /// The parts before `index` along `axis`, and from it on. Fails if either is out of bounds.
        pub fn split_at(
            &self,
            axis: usize,
            index: usize,
        ) -> Result<(View<$life, T>, View<$life, T>)> {
            let view = self.view();
            Ok(view.layout.split_at(axis, index)?.map(|part| view.moved(part)).into())
        }

        /// Consecutive parts of `size` along `axis`; the last may be shorter. Fails if there is no
        /// such axis or `size` is zero.
        pub fn chunks(
            &self,
            axis: usize,
            size: usize,
        ) -> Result<impl ExactSizeIterator<Item = View<$life, T>> + use<$life, T>> {
            let view = self.view();
            Ok(view.layout.chunks(axis, size)?.map(move |part| view.moved(part)))
        }
    };
}

pub(crate) use {readable, windows, writable};

macro_rules! operators {
    ($($type:ty),+) => {$(
        /// Panics where `try_eq` fails.
        impl<T: Element, A: AsView<Elem = T>> PartialEq<A> for $type {
            #[track_caller]
            fn eq(&self, other: &A) -> bool {
                or_panic(self.try_eq(other))
            }
        }

        /// Panics if the index is out of bounds or the elements are not on the host; `get` does not.
        impl<T: Element, const N: usize> Index<[usize; N]> for $type {
            type Output = T;

            #[track_caller]
            fn index(&self, index: [usize; N]) -> &T {
                // SAFETY: the element is valid on the host, and borrowed with `self`.
                unsafe { &*or_panic(self.as_view().host_element(&index)) }
            }
        }
    )+};
}

macro_rules! index_mut {
    ($($type:ty),+) => {$(
        /// Panics if the index is out of bounds or the elements are not on the host; `set` does not.
        impl<T: Element, const N: usize> IndexMut<[usize; N]> for $type {
            #[track_caller]
            fn index_mut(&mut self, index: [usize; N]) -> &mut T {
                // SAFETY: the element is valid on the host, and borrowed exclusively with `self`.
                unsafe { &mut *or_panic(self.as_view().host_element(&index)) }
            }
        }
    )+};
}

operators!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);
index_mut!(Tensor<T>, ViewMut<'_, T>);

/// For `Clone` and the operators, which cannot return an error.
#[track_caller]
pub(crate) fn or_panic<R>(result: crate::Result<R>) -> R {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

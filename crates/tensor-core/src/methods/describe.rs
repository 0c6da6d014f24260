//! The element type, the layout and the device of a tensor or view.

use crate::{AsView, DType, Device, Element, Tensor, View, ViewMut};

macro_rules! describe {
    ($life:lifetime) => {
        /// The element type, as a value.
        #[inline]
        pub fn dtype(&self) -> DType {
            T::DTYPE
        }

        /// The size of each axis.
        #[inline]
        pub fn shape(&self) -> &[usize] {
            self.as_raw().shape()
        }

        /// The step along each axis, in elements.
        #[inline]
        pub fn strides(&self) -> &[isize] {
            self.as_raw().strides()
        }

        /// The number of axes.
        #[inline]
        pub fn rank(&self) -> usize {
            self.as_raw().layout().rank()
        }

        /// The number of elements.
        #[inline]
        pub fn len(&self) -> usize {
            self.as_raw().layout().len()
        }

        /// Whether there are no elements.
        #[inline]
        pub fn is_empty(&self) -> bool {
            self.as_raw().layout().is_empty()
        }

        /// Whether the elements lie in row-major order with no gaps.
        pub fn is_contiguous(&self) -> bool {
            self.as_raw().layout().is_contiguous()
        }

        /// The device.
        #[inline]
        pub fn device(&self) -> &$life Device {
            self.view().device
        }

        /// The address, on the device, of the element whose indices are all zero.
        #[inline]
        pub fn as_ptr(&self) -> *const T {
            self.view().ptr
        }
    };
}

impl<T: Element> Tensor<T> {
    describe!('_);
}

impl<'a, T: Element> View<'a, T> {
    describe!('a);
}

impl<T: Element> ViewMut<'_, T> {
    describe!('_);
}

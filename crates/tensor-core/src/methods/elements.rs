//! Reading and writing the elements of a tensor or view: as a slice, in turn, or one by its index.

use std::ops::{Index, IndexMut};

use crate::backend::Layout;
use crate::error::or_panic;
use crate::transfer::copy_elements;
use crate::{AsView, Element, Iter, IterMut, Result, Tensor, View, ViewMut};

macro_rules! readers {
    ($life:lifetime) => {
        /// The elements.
        ///
        /// # Errors
        /// Fails unless the elements are contiguous on the host.
        pub fn as_slice(&self) -> Result<&$life [T]> {
            // SAFETY: the elements are valid, and unchanged for this lifetime.
            self.view().raw_slice("as_slice").map(|slice| unsafe { &*slice })
        }

        /// The elements in row-major order.
        ///
        /// # Errors
        /// Fails unless the elements are on the host.
        pub fn iter(&self) -> Result<Iter<$life, T>> {
            Iter::new(self.view())
        }

        /// A tensor on the same device of what `f` returns for each element, called in row-major
        /// order on this thread.
        ///
        /// # Errors
        /// Fails if the elements are not on the host, or if the device is out of memory.
        pub fn map<U: Element>(&self, f: impl FnMut(T) -> U) -> Result<Tensor<U>> {
            self.view().check_host("map")?;
            Tensor::from_iter(self.device(), self.shape(), self.iter()?.map(f))
        }

        /// One element; from a device that is not a CPU, by a transfer.
        ///
        /// # Errors
        /// Fails if the index is out of bounds.
        pub fn get(&self, index: impl AsRef<[usize]>) -> Result<T> {
            get(self.view(), index.as_ref())
        }
    };
}

macro_rules! writers {
    () => {
        /// The address, on the device, of the element whose indices are all zero.
        #[inline]
        pub fn as_mut_ptr(&mut self) -> *mut T {
            self.view().ptr
        }

        /// The elements.
        ///
        /// # Errors
        /// Fails unless the elements are contiguous on the host.
        pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
            // SAFETY: the elements are valid, and borrowed exclusively with `self`.
            self.view().raw_slice("as_mut_slice").map(|slice| unsafe { &mut *slice })
        }

        /// The elements in row-major order.
        ///
        /// # Errors
        /// Fails unless the elements are on the host.
        pub fn iter_mut(&mut self) -> Result<IterMut<'_, T>> {
            IterMut::new(self.view_mut())
        }

        /// Writes one element; on a device that is not a CPU, by a transfer.
        ///
        /// # Errors
        /// Fails if the index is out of bounds.
        pub fn set(&mut self, index: impl AsRef<[usize]>, value: T) -> Result<()> {
            set(self.view_mut(), index.as_ref(), value)
        }
    };
}

impl<T: Element> Tensor<T> {
    readers!('_);
    writers!();
}

impl<'a, T: Element> View<'a, T> {
    readers!('a);
}

impl<T: Element> ViewMut<'_, T> {
    readers!('_);
    writers!();
}

macro_rules! index {
    ($($type:ty),+) => {$(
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

index!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);
index_mut!(Tensor<T>, ViewMut<'_, T>);

fn element<'a, T: Element>(op: &str, view: View<'a, T>, index: &[usize]) -> Result<View<'a, T>> {
    Ok(view.moved((Layout::SCALAR, view.layout.offset(op, index)?)))
}

fn get<T: Element>(from: View<'_, T>, index: &[usize]) -> Result<T> {
    let from = element("get", from, index)?;
    if from.device.as_cpu().is_some() {
        // SAFETY: the index is in bounds, and the element is on the host.
        return Ok(unsafe { from.ptr.read() });
    }
    let mut value = [T::default()];
    from.transfer_into(ViewMut::from_slice([], &mut value)?)?;
    Ok(value[0])
}

fn set<T: Element>(to: ViewMut<'_, T>, index: &[usize], value: T) -> Result<()> {
    let to = element("set", to.into_view(), index)?;
    // SAFETY: the index is in bounds, and the element was borrowed exclusively.
    unsafe {
        if to.device.as_cpu().is_some() {
            to.ptr.write(value);
            return Ok(());
        }
        copy_elements(View::from_slice([], &[value])?.as_raw(), to.as_raw())
    }
}

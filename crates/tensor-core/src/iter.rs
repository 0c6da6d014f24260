//! Iteration over elements on the host.

use std::iter::FusedIterator;
use std::marker::PhantomData;

use crate::send_ptr::SendPtr;
use crate::walk::{Runs, Walk};
use crate::{Element, Result, View, ViewMut};

/// The address of each element of a view, in row-major order.
#[derive(Clone, Debug)]
struct Addresses<T> {
    origin: SendPtr<T>,
    runs: Runs<1>,
    step: isize,
    offset: isize,
    left_in_run: usize,
    left: usize,
}

impl<T: Element> Addresses<T> {
    fn new(op: &str, view: View<'_, T>) -> Result<Self> {
        view.check_host(op)?;
        let walk = Walk::new(view.layout.shape(), [view.layout.strides()]);
        let (origin, left, [step]) = (SendPtr::new(view.ptr), walk.count(), walk.steps());
        Ok(Addresses { origin, runs: walk.runs(0..left), step, offset: 0, left_in_run: 0, left })
    }

    #[inline]
    fn next(&mut self) -> Option<*mut T> {
        if self.left_in_run == 0 {
            let run = self.runs.next()?;
            (self.offset, self.left_in_run) = (run.offsets[0], run.len);
        }
        let address = self.origin.get().wrapping_offset(self.offset);
        self.offset = self.offset.wrapping_add(self.step);
        self.left_in_run -= 1;
        self.left -= 1;
        Some(address)
    }
}

/// The elements of a tensor or view, by value, in row-major order.
#[derive(Clone, Debug)]
pub struct Iter<'a, T: Element> {
    addresses: Addresses<T>,
    borrow: PhantomData<&'a T>,
}

impl<'a, T: Element> Iter<'a, T> {
    pub(crate) fn new(view: View<'a, T>) -> Result<Self> {
        Ok(Iter { addresses: Addresses::new("iter", view)?, borrow: PhantomData })
    }
}

impl<T: Element> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        // SAFETY: the address is that of an element of the view, which is on the host.
        self.addresses.next().map(|address| unsafe { address.read() })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.addresses.left, Some(self.addresses.left))
    }
}

impl<T: Element> ExactSizeIterator for Iter<'_, T> {}
impl<T: Element> FusedIterator for Iter<'_, T> {}

/// The elements of a tensor or exclusive view, for writing, in row-major order.
#[derive(Debug)]
pub struct IterMut<'a, T: Element> {
    addresses: Addresses<T>,
    borrow: PhantomData<&'a mut T>,
}

impl<'a, T: Element> IterMut<'a, T> {
    pub(crate) fn new(view: ViewMut<'a, T>) -> Result<Self> {
        let addresses = Addresses::new("iter_mut", view.into_view())?;
        Ok(IterMut { addresses, borrow: PhantomData })
    }
}

impl<'a, T: Element> Iterator for IterMut<'a, T> {
    type Item = &'a mut T;

    #[inline]
    fn next(&mut self) -> Option<&'a mut T> {
        // SAFETY: the view is exclusive, on the host, and reaches no element twice.
        self.addresses.next().map(|address| unsafe { &mut *address })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.addresses.left, Some(self.addresses.left))
    }
}

impl<T: Element> ExactSizeIterator for IterMut<'_, T> {}
impl<T: Element> FusedIterator for IterMut<'_, T> {}

//! Iteration over elements on the host.

use std::iter::FusedIterator;
use std::marker::PhantomData;

use crate::copy::on_host;
use crate::cpu::SendPtr;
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
        let walk = Walk::new(view.shape(), [view.strides()]);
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
pub struct Iter<'a, T: Element>(Addresses<T>, PhantomData<&'a T>);

impl<'a, T: Element> Iter<'a, T> {
    pub(crate) fn new(view: View<'a, T>) -> Result<Self> {
        Ok(Iter(Addresses::new("iter", view)?, PhantomData))
    }
}

impl<T: Element> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        // SAFETY: the address is that of an element of the view, which is on the host.
        self.0.next().map(|address| unsafe { address.read() })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.left, Some(self.0.left))
    }
}

impl<T: Element> ExactSizeIterator for Iter<'_, T> {}
impl<T: Element> FusedIterator for Iter<'_, T> {}

/// The elements of a tensor or exclusive view, for writing, in row-major order.
#[derive(Debug)]
pub struct IterMut<'a, T: Element>(Addresses<T>, PhantomData<&'a mut T>);

impl<'a, T: Element> IterMut<'a, T> {
    pub(crate) fn new(view: ViewMut<'a, T>) -> Result<Self> {
        Ok(IterMut(Addresses::new("iter_mut", view.into_view())?, PhantomData))
    }
}

impl<'a, T: Element> Iterator for IterMut<'a, T> {
    type Item = &'a mut T;

    #[inline]
    fn next(&mut self) -> Option<&'a mut T> {
        // SAFETY: the view is exclusive, on the host, and reaches no element twice.
        self.0.next().map(|address| unsafe { &mut *address })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.left, Some(self.0.left))
    }
}

impl<T: Element> ExactSizeIterator for IterMut<'_, T> {}
impl<T: Element> FusedIterator for IterMut<'_, T> {}

pub(crate) fn equal<T: Element>(a: View<'_, T>, b: View<'_, T>) -> Result<bool> {
    if a.shape() != b.shape() {
        return Ok(false);
    }
    let (mut copy_a, mut copy_b) = (None, None);
    let (a, b) = (on_host(a, &mut copy_a)?, on_host(b, &mut copy_b)?);
    if a.is_contiguous() && b.is_contiguous() {
        return Ok(a.as_slice()? == b.as_slice()?);
    }
    Ok(a.iter()?.eq(b.iter()?))
}

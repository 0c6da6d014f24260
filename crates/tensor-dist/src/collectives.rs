//! The collectives on tensors.

use std::fmt;
use std::ops::Range;

use tensor_core::{AsView, Device, Element, Numeric, Result, Tensor, View, ViewMut, bail};

use crate::exchange::{Link, Parts, read};
use crate::sum::sum;
use crate::world::World;

impl World {
    /// Gives every rank's `x` the elements that it has on the rank `root`.
    ///
    /// # Errors
    /// Fails on all the ranks, and changes nothing, if there is no such rank, if their types, shapes or roots differ, or if the
    /// elements of any are not evenly spaced in row-major order. It also fails if a device does, or as [`World::barrier`] does.
    pub fn broadcast<'a, T: Element>(
        &self,
        x: impl Into<ViewMut<'a, T>>,
        root: usize,
    ) -> Result<()> {
        let mut x = x.into();
        self.together(|| {
            if root >= self.size() {
                bail!(
                    OutOfBounds,
                    "broadcast: the root is {root}, and there are {} ranks",
                    self.size()
                );
            }
            let shape = x.shape().to_vec();
            let call = format_args!("broadcast of {} {shape:?} from {root}", T::DTYPE);
            let flat = flat_mut("broadcast", &mut x)?;
            self.link().map_or(Ok(()), |mut link| link.broadcast(call, flat, root))
        })
    }

    /// Makes every rank's `x` the sum of them all, added in the order of the ranks. A half type is summed in f32 and
    /// rounded once. Integers wrap, as they do in elementwise addition.
    ///
    /// # Errors
    /// Fails as [`World::broadcast`] does.
    pub fn all_reduce<'a, T: Numeric>(&self, x: impl Into<ViewMut<'a, T>>) -> Result<()> {
        let mut x = x.into();
        self.together(|| {
            let shape = x.shape().to_vec();
            let call = format_args!("all_reduce of {} {shape:?}", T::DTYPE);
            let (parts, mut flat) = (self.parts(x.len(), 1), flat_mut("all_reduce", &mut x)?);
            let Some(mut link) = self.link() else { return Ok(()) };
            for window in parts.windows(link.window::<T>()) {
                link.scatter_window(call, 0, flat.view(), &window)?;
                let own = flat.view_mut().slice(0, window.0[self.rank()].clone())?;
                link.combine(own, |own, terms| sum(T::DTYPE, own, terms))?;
                link.gather(call, flat.view_mut(), &window, None)?;
            }
            Ok(())
        })
    }

    /// This rank's [share](World::share) of the first axis of the sum that [`World::all_reduce`] gives. It is on the
    /// device of `x`.
    ///
    /// # Errors
    /// Fails as [`World::broadcast`] does, if `x` has no axes, or if a device is out of memory.
    pub fn reduce_scatter<V: AsView<Elem: Numeric>>(&self, x: V) -> Result<Tensor<V::Elem>> {
        let (op, x) = ("reduce_scatter", x.as_view());
        self.together(|| {
            let ((rows, row), all) = (split_shape(op, x.shape())?, flat(op, x)?);
            let Some(mut link) = self.link() else { return x.to_tensor() };
            let call = format_args!("{op} of {} {:?}", x.dtype(), x.shape());
            let (parts, mut result) =
                (self.parts(rows, width(row)), zeros(x.device(), self.share(rows).len(), row)?);
            let mut share = result.view_mut().reshape([parts.0[self.rank()].len()])?;
            for window in parts.windows(link.window::<V::Elem>()) {
                link.scatter_window(call, 0, all, &window)?;
                let own = share.view_mut().slice(0, window.within(&parts, self.rank()))?;
                link.combine(own, |own, terms| sum(x.dtype(), own, terms))?;
            }
            Ok(result)
        })
    }

    /// Every rank's `x`, joined along the first axis in the order of the ranks. That axis may have another size on each. The
    /// result is on the device of `x`.
    ///
    /// # Errors
    /// Fails on all the ranks if `x` has no axes, if their types or their other axes differ, or if a device fails or is out of
    /// memory. It also fails as [`World::barrier`] does.
    pub fn all_gather<V: AsView>(&self, x: V) -> Result<Tensor<V::Elem>> {
        let (op, x) = ("all_gather", x.as_view());
        self.together(|| {
            let (rows, row) = split_shape(op, x.shape())?;
            let call = format!("{op} of {} rows of {row:?}", x.dtype());
            let (mut ranges, mut total) = (Vec::new(), 0usize);
            for rows in self.poll(&call, rows as u64)? {
                let Some(end) = total.checked_add(rows as usize) else {
                    bail!(Overflow, "{op}: the ranks have more than {} rows", usize::MAX);
                };
                ranges.push(total..end);
                total = end;
            }
            let mut result = zeros(x.device(), total, row)?;
            x.copy_into(result.view_mut().slice(0, ranges[self.rank()].clone())?)?;
            if let Some(mut link) = self.link() {
                let (parts, all) = (Parts::of_rows(ranges, width(row)), &mut result.view_mut());
                link.gather(format_args!("{call}"), flat_mut(op, all)?, &parts, None)?;
            }
            Ok(result)
        })
    }

    /// The elements of each rank's share of a matrix's rows.
    pub(crate) fn parts(&self, rows: usize, width: usize) -> Parts {
        Parts::of_rows((0..self.size()).map(|rank| self.share_of(rank, rows)), width)
    }
}

impl Parts {
    pub fn of_rows(rows: impl IntoIterator<Item = Range<usize>>, width: usize) -> Parts {
        Parts(rows.into_iter().map(|rows| rows.start * width..rows.end * width).collect())
    }

    /// A rank's range in this window, counted from the start of its part of the `whole`.
    pub fn within(&self, whole: &Parts, rank: usize) -> Range<usize> {
        let (own, start) = (&self.0[rank], whole.0[rank].start);
        own.start - start..own.end - start
    }
}

impl Link {
    /// Sends each rank its part of a window of the vector `x`.
    pub fn scatter_window<T: Element>(
        &mut self,
        call: fmt::Arguments<'_>,
        word: u64,
        x: View<'_, T>,
        window: &Parts,
    ) -> Result<()> {
        self.scatter(call, word, &mut |rank, slot| read(x.slice(0, window.0[rank].clone())?, slot))
    }
}

/// The size of the first axis, and the shape of a row.
fn split_shape<'a>(op: &str, shape: &'a [usize]) -> Result<(usize, &'a [usize])> {
    let Some((&rows, row)) = shape.split_first() else {
        bail!(Shape, "{op}: the tensor has no axes, and it goes by the first");
    };
    Ok((rows, row))
}

/// The elements in a row. It can overflow only for a tensor with no rows.
fn width(row: &[usize]) -> usize {
    row.iter().copied().fold(1, usize::saturating_mul)
}

fn zeros<T: Element>(device: &Device, rows: usize, row: &[usize]) -> Result<Tensor<T>> {
    let zero = Tensor::from_slice(device, [], &[T::default()])?;
    zero.broadcast_to([&[rows], row].concat())?.to_tensor()
}

pub(crate) fn flat<'a, T: Element>(op: &str, x: View<'a, T>) -> Result<View<'a, T>> {
    let Ok(flat) = x.reshape([x.len()]) else {
        let (shape, strides) = (x.shape(), x.strides());
        bail!(
            Shape,
            "{op}: the elements of {shape:?} with strides {strides:?} are not evenly spaced: copy them with `to_tensor`"
        );
    };
    Ok(flat)
}

pub(crate) fn flat_mut<'a, T: Element>(
    op: &str,
    x: &'a mut ViewMut<'_, T>,
) -> Result<ViewMut<'a, T>> {
    let len = flat(op, x.view())?.len();
    x.view_mut().reshape([len])
}

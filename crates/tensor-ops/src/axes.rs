//! The ways to name the axes of a reduction.

use std::fmt;
use std::ops::RangeFull;

use tensor_core::{MAX_RANK, Result, bail};

mod sealed {
    pub trait Sealed {}
}

/// The axes that a reduction removes: one `usize`, an array, slice or `Vec` of them in any order, or
/// `..` for all. An axis that does not exist or is named twice is an error.
pub trait Axes: sealed::Sealed {
    /// Bit `i` is set if axis `i` of `shape`, which has `rank` axes, is named.
    #[doc(hidden)]
    fn mask(&self, rank: usize, shape: &dyn fmt::Debug) -> Result<u8>;
}

impl sealed::Sealed for [usize] {}
impl Axes for [usize] {
    fn mask(&self, rank: usize, shape: &dyn fmt::Debug) -> Result<u8> {
        self.iter().try_fold(0, |mask, &axis| {
            if axis >= rank.min(MAX_RANK) {
                bail!(OutOfBounds, "shape {shape:?} has no axis {axis}");
            }
            if has(mask, axis) {
                bail!(InvalidArgument, "the axes {self:?} name axis {axis} twice");
            }
            Ok(mask | 1 << axis)
        })
    }
}

/// Types that stand for other axes: their generic parameters, and how to get those.
macro_rules! axes {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $axes:expr;)+) => {$(
        impl<$($generics)*> sealed::Sealed for $type {}
        impl<$($generics)*> Axes for $type {
            fn mask(&$this, rank: usize, shape: &dyn fmt::Debug) -> Result<u8> {
                Axes::mask($axes, rank, shape)
            }
        }
    )+};
}

axes! {
    [] usize: |self| std::slice::from_ref(self);
    [const N: usize] [usize; N]: |self| self.as_slice();
    [] Vec<usize>: |self| self.as_slice();
    [A: Axes + ?Sized] &A: |self| *self;
}

impl sealed::Sealed for RangeFull {}
impl Axes for RangeFull {
    fn mask(&self, rank: usize, _: &dyn fmt::Debug) -> Result<u8> {
        Ok(((1u16 << rank.min(MAX_RANK)) - 1) as u8)
    }
}

/// Whether `mask` names `axis`.
pub(crate) fn has(mask: u8, axis: usize) -> bool {
    mask >> axis & 1 == 1
}

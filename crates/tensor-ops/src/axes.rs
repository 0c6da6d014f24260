//! The ways to name the axes of a reduction.

use std::fmt;
use std::ops::RangeFull;

use tensor_core::__private::{List, axis_among};
use tensor_core::{Axis, AxisList, MAX_RANK, Result, bail};

/// The axes that a reduction runs over: one [`Axis`], an array, a slice or a `Vec` of them in any order, or
/// `..` for all. The result lacks those axes, unless they are wrapped in [`Keep`]. An axis that does not
/// exist or is named twice is an error.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name the axes of a reduction",
    note = "write one axis such as `-1`, several such as `[0, 2]`, or `..` for all; `Keep(-1)` keeps the axis"
)]
pub trait Axes {
    /// The axes as the caller wrote them.
    #[doc(hidden)]
    fn selection(&self) -> Selection;
}

/// Makes a reduction keep these axes with size 1, so that its result broadcasts against its operand. It is
/// NumPy's `keepdims=True`.
///
/// ```
/// # use tensor_core::View;
/// use tensor_ops::{Keep, mean, sub};
///
/// let x = View::from_slice([2, 2], &[1.0f32, 3.0, 10.0, 20.0])?;
/// let means = mean(x, Keep(-1))?;
/// assert_eq!(means.shape(), [2, 1]);
/// assert_eq!(sub(x, &means)?.as_slice()?, [-1.0, 1.0, -5.0, 5.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep<A>(pub A);

/// [`Axes`] without their type.
#[derive(Debug)]
pub struct Selection {
    /// The numbers of the axes, or `None` for all of them.
    numbers: Option<List<i128>>,
    /// Whether the result keeps them.
    pub keep: bool,
}

impl Selection {
    /// A mask whose bit `i` is set if axis `i` of `shape`, which has `rank` axes, is named.
    ///
    /// # Errors
    /// Fails if an axis is missing or repeated.
    pub fn mask(&self, rank: usize, shape: &dyn fmt::Debug) -> Result<u8> {
        let rank = rank.min(MAX_RANK);
        let Some(numbers) = self.numbers.as_deref() else { return Ok(((1u16 << rank) - 1) as u8) };
        numbers.iter().try_fold(0, |mask, &number| match axis_among(number, rank) {
            None => bail!(OutOfBounds, "shape {shape:?} has no axis {number}"),
            Some(axis) if has(mask, axis) => {
                bail!(InvalidArgument, "the axes {numbers:?} name axis {axis} twice")
            }
            Some(axis) => Ok(mask | 1 << axis),
        })
    }
}

/// Types that list axes: their generic parameters, and how to get the list.
macro_rules! axes {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $list:expr;)+) => {$(
        impl<$($generics)*> Axes for $type {
            #[inline]
            fn selection(&$this) -> Selection {
                Selection { numbers: Some($list.numbers()), keep: false }
            }
        }
    )+};
    ($integer:ty: $($len:literal)+) => {
        axes!([] $integer: |self| [*self]; $([] [$integer; $len]: |self| self;)+);
    };
}

axes! {
    [] usize: |self| [*self];
    [A: Axis] [A]: |self| self;
    [A: Axis] Vec<A>: |self| self;
    [const N: usize] [usize; N]: |self| self;
}
// The signed arrays leave out the length 0, so that `[]` has one type and needs no annotation.
axes!(isize: 1 2 3 4 5 6 7 8);
axes!(i32: 1 2 3 4 5 6 7 8);
axes!(i64: 1 2 3 4 5 6 7 8);

impl Axes for RangeFull {
    #[inline]
    fn selection(&self) -> Selection {
        Selection { numbers: None, keep: false }
    }
}

impl<A: Axes> Axes for Keep<A> {
    fn selection(&self) -> Selection {
        let Keep(axes) = self;
        Selection { keep: true, ..axes.selection() }
    }
}

impl<A: Axes + ?Sized> Axes for &A {
    fn selection(&self) -> Selection {
        A::selection(self)
    }
}

/// Whether `mask` names `axis`.
pub(crate) fn has(mask: u8, axis: usize) -> bool {
    mask >> axis & 1 == 1
}

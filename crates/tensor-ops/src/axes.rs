//! The ways to name the axes of a reduction.

use std::fmt;
use std::ops::RangeFull;

use tensor_core::__private::{List, axis_among};
use tensor_core::backend::{Layout, RawView};
use tensor_core::op::{Shape, Size};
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
    keep: bool,
}

impl Selection {
    /// The axes of `shape` that are named.
    ///
    /// # Errors
    /// Fails, naming `op`, if an axis is missing or repeated.
    pub fn among<S: fmt::Debug>(&self, op: &str, shape: &[S]) -> Result<Reduced> {
        let (rank, keep) = (shape.len().min(MAX_RANK), self.keep);
        let Some(numbers) = self.numbers.as_deref() else {
            return Ok(Reduced { mask: ((1u16 << rank) - 1) as u8, keep });
        };
        numbers.iter().try_fold(Reduced { mask: 0, keep }, |axes, &number| {
            match axis_among(number, rank) {
                None => bail!(OutOfBounds, "{op}: shape {shape:?} has no axis {number}"),
                Some(axis) if axes.has(axis) => {
                    bail!(InvalidArgument, "{op}: the axes {numbers:?} name axis {axis} twice")
                }
                Some(axis) => Ok(Reduced { mask: axes.mask | 1 << axis, keep }),
            }
        })
    }
}

/// The axes that an op reduces, counted from the front.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduced {
    /// Bit `i` is set if axis `i` is reduced.
    pub mask: u8,
    /// Whether the result has the reduced axes with size 1. Otherwise it lacks them.
    pub keep: bool,
}

impl Reduced {
    /// Whether `axis` is reduced.
    pub fn has(self, axis: usize) -> bool {
        self.mask >> axis & 1 == 1
    }

    /// The same axes, in a result that keeps them.
    #[must_use]
    pub fn kept(self) -> Reduced {
        Reduced { keep: true, ..self }
    }

    /// The shape of the result, for an operand of `shape`.
    ///
    /// # Errors
    /// Fails if that lacks one of the axes.
    pub fn shape<S: Size>(self, shape: &[S]) -> Result<Shape<S>> {
        if let Some(last) = self.mask.checked_ilog2().filter(|&last| last as usize >= shape.len()) {
            bail!(OutOfBounds, "shape {shape:?} has no axis {last}");
        }
        let mut kept = Shape::join(&[shape])?;
        (0..shape.len()).filter(|&axis| self.has(axis)).for_each(|axis| kept[axis] = 1.into());
        Ok(kept.retain(|axis| self.keep || !self.has(axis)))
    }

    /// The layout of the result `out` with the `rank` of the operand, and size 1 along the reduced axes.
    pub(crate) fn kept_layout(self, rank: usize, out: RawView<'_>) -> Result<Layout> {
        let (mut shape, mut strides) = ([1; MAX_RANK], [0; MAX_RANK]);
        let in_result = (0..rank).filter(|&axis| self.keep || !self.has(axis));
        for (axis, (&size, &stride)) in in_result.zip(out.shape().iter().zip(out.strides())) {
            if !self.has(axis) {
                (shape[axis], strides[axis]) = (size, stride);
            }
        }
        Layout::strided(&shape[..rank], &strides[..rank])
    }
}

impl fmt::Display for Reduced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes = Vec::from_iter((0..MAX_RANK).filter(|&axis| self.has(axis)));
        write!(f, "{}axes {axes:?}", if self.keep { "kept " } else { "" })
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

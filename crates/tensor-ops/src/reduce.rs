//! Sums, products, means and extremes over any axes.

use std::ops::RangeFull;

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Element, Float, MAX_RANK, Result, Tensor, bail};

use crate::backend::{Kernel, Reduction};
use crate::eager::{Eager, Input};
use crate::op::{Launch, Op};
use crate::operands::floats;

mod sealed {
    pub trait Sealed {}
}

/// The axes that a reduction removes: one `usize`, an array, slice or `Vec` of them in any order, or
/// `..` for all. An axis that does not exist or is named twice is an error.
pub trait Axes: sealed::Sealed {
    /// Bit `i` is set if axis `i` of `shape` is named.
    #[doc(hidden)]
    fn mask(&self, op: &str, shape: &[usize]) -> Result<u8>;
}

impl sealed::Sealed for [usize] {}
impl Axes for [usize] {
    fn mask(&self, op: &str, shape: &[usize]) -> Result<u8> {
        self.iter().try_fold(0, |mask, &axis| {
            if axis >= shape.len().min(MAX_RANK) {
                bail!(OutOfBounds, "{op}: shape {shape:?} has no axis {axis}");
            }
            if has(mask, axis) {
                bail!(InvalidArgument, "{op}: the axes {self:?} name axis {axis} twice");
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
            fn mask(&$this, op: &str, shape: &[usize]) -> Result<u8> {
                Axes::mask($axes, op, shape)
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
    fn mask(&self, _: &str, shape: &[usize]) -> Result<u8> {
        Ok(((1u16 << shape.len().min(MAX_RANK)) - 1) as u8)
    }
}

fn has(mask: u8, axis: usize) -> bool {
    mask >> axis & 1 == 1
}

fn op(reduction: Reduction, x: Input<'_>, axes: &dyn Axes) -> Result<Op<'static>> {
    Ok(Op::Reduce { reduction, axes: axes.mask(name(reduction), x.raw().shape())? })
}

/// Each op's two forms, its reduction, the bound on its elements `T`, and the type of its result.
macro_rules! reductions {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $reduction:ident for $bound:ident -> $result:ty;)+) => {
        $(
            $(#[$doc])+
            ///
            /// Fails if an axis is out of range or repeated, or [as any op can](crate#errors).
            pub fn $op<T: $bound>(x: impl AsView<Elem = T>, axes: impl Axes) -> Result<Tensor<$result>> {
                let x = Input::of(&x);
                Eager::new(op(Reduction::$reduction, x, &axes)?, &[x]).allocate()
            }

            #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
            /// Fails as that does, or if `to` has another shape than the result.
            pub fn $into<T: $bound, D: Destination<Elem = $result>>(
                x: impl AsView<Elem = T>,
                axes: impl Axes,
                to: D,
            ) -> Result<D::Output> {
                let x = Input::of(&x);
                Eager::new(op(Reduction::$reduction, x, &axes)?, &[x]).write(to)
            }
        )+

        pub(crate) fn name(reduction: Reduction) -> &'static str {
            match reduction {
                $(Reduction::$reduction => stringify!($op),)+
            }
        }
    };
}

reductions! {
    /// The sum over `axes`, which are removed. Its error does not grow with their size, and it is
    /// finite if the exact sum fits. Integers are added as i64, and bools are counted. The sum of
    /// nothing is 0.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2, 1, 2], &[100u8, 2, 200, 6])?;
    /// assert_eq!(tensor_ops::sum(x, [0, 1])?.as_slice()?, [300, 8]);
    /// assert_eq!(tensor_ops::sum(x, ..)?.get([])?, 308i64);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    sum, sum_into: Sum for Element -> T::Total;
    /// The product over `axes`, which are removed. No partial product of floats overflows or
    /// underflows. Integers and bools are multiplied as i64. The product of nothing is 1.
    product, product_into: Product for Element -> T::Total;
    /// The mean over `axes`, which are removed. Its error does not grow with their size, and the mean
    /// of finite values is finite. The mean of nothing is NaN.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 6.0])?;
    /// assert_eq!(tensor_ops::mean(x, 0)?.as_slice()?, [2.0, 4.0]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    mean, mean_into: Mean for Float -> T;
    /// The greatest element over `axes`, which are removed, or NaN if there is one. For bool, whether
    /// any is true. Fails if one of the axes is empty and the result is not.
    max, max_into: Max for Element -> T;
    /// As [`max`], for the least element. For bool, whether all are true.
    min, min_into: Min for Element -> T;
    /// Where the first NaN is, or else the first [`max`]. Over several axes it is a position in their
    /// row-major order. Fails as `max` does.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2, 2], &[1, 2, 6, 6])?;
    /// assert_eq!(tensor_ops::argmax(x, 1)?.as_slice()?, [1, 0]);
    /// assert_eq!(tensor_ops::argmax(x, ..)?.get([])?, 2);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    argmax, argmax_into: Argmax for Element -> i64;
    /// As [`argmax`], for the least element.
    argmin, argmin_into: Argmin for Element -> i64;
}

pub(crate) fn result(
    op: &str,
    reduction: Reduction,
    axes: u8,
    x: RawView<'_>,
) -> Result<(DType, Layout)> {
    let (dtype, needs_elements) = match reduction {
        Reduction::Sum | Reduction::Product if x.dtype().is_float() => (x.dtype(), false),
        Reduction::Sum | Reduction::Product => (DType::I64, false),
        Reduction::Mean => (floats(op, x.dtype())?, false),
        Reduction::Max | Reduction::Min => (x.dtype(), true),
        Reduction::Argmax | Reduction::Argmin => (DType::I64, true),
    };
    if let Some(last) = axes.checked_ilog2() {
        x.layout().size(op, last as usize)?;
    }
    let (mut kept, mut rank) = ([0; MAX_RANK], 0);
    for (_, &size) in x.shape().iter().enumerate().filter(|&(axis, _)| !has(axes, axis)) {
        (kept[rank], rank) = (size, rank + 1);
    }
    let result = Layout::contiguous(&kept[..rank])?;
    if needs_elements
        && !result.is_empty()
        && let Some(axis) = x.shape().iter().position(|&size| size == 0)
    {
        bail!(Shape, "{op}: axis {axis} of {:?} has no element to choose", x.shape());
    }
    Ok((dtype, result))
}

pub(crate) fn launch(
    reduction: Reduction,
    axes: u8,
    x: RawView<'_>,
    out: RawView<'_>,
    launch: Launch<'_>,
) -> Result<usize> {
    let (mut shape, mut strides, rank) = ([1; MAX_RANK], [0; MAX_RANK], x.shape().len());
    let kept = (0..rank).filter(|&axis| !has(axes, axis));
    for (axis, (&size, &stride)) in kept.zip(out.shape().iter().zip(out.strides())) {
        (shape[axis], strides[axis]) = (size, stride);
    }
    let layout = Layout::strided(&shape[..rank], &strides[..rank])?;
    launch(Kernel::Reduce { reduction, axes }, &[x], &[out.with_layout(&layout)])
}

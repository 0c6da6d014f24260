//! Sums, products, means and extremes over any axes.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Shape, Size, Typed, floats, operands};
use tensor_core::{AsView, DType, Destination, Element, Float, MAX_RANK, Result, Tensor, bail};

use crate::axes::{Axes, Selection, has};
use crate::backend::{Kernel, OpKernels, ReduceArgs, Reduction};

/// Each op's two forms, its reduction, the bound on its elements `T`, and the type of its result.
macro_rules! reductions {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $reduction:ident for $bound:ident -> $result:ty;)+) => {
        $(
            $(#[$doc])+
            ///
            /// The result lacks those axes, unless they are wrapped in [`Keep`](crate::Keep).
            ///
            /// # Errors
            /// Fails if an axis is out of range or repeated, or [as any op can](crate#errors).
            pub fn $op<T: $bound>(x: impl AsView<Elem = T>, axes: impl Axes) -> Result<Tensor<$result>> {
                let x = Input::of(&x);
                Eager::new(&Reduce::new(Reduction::$reduction, x, &axes.selection())?, &[x]).allocate()
            }

            #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
            /// # Errors
            /// Fails as that does, or if `to` has another shape than the result.
            pub fn $into<T: $bound, D: Destination<Elem = $result>>(
                x: impl AsView<Elem = T>,
                axes: impl Axes,
                to: D,
            ) -> Result<D::Output> {
                let x = Input::of(&x);
                Eager::new(&Reduce::new(Reduction::$reduction, x, &axes.selection())?, &[x]).write(to)
            }
        )+
    };
}

reductions! {
    /// The sum over `axes`. Its error does not grow with their size, and it is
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
    /// The product over `axes`. No partial product of floats overflows or
    /// underflows. Integers and bools are multiplied as i64. The product of nothing is 1.
    product, product_into: Product for Element -> T::Total;
    /// The mean over `axes`. Its error does not grow with their size, and the mean
    /// of finite values is finite. The mean of nothing is NaN.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 6.0])?;
    /// assert_eq!(tensor_ops::mean(x, 0)?.as_slice()?, [2.0, 4.0]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    mean, mean_into: Mean for Float -> T;
    /// The greatest element over `axes`, or NaN if there is one. For bool, whether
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

/// The op behind every reduction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduce {
    /// How the elements are combined.
    pub reduction: Reduction,
    /// Bit `i` is set if axis `i` is reduced.
    pub axes: u8,
    /// Whether the result has the reduced axes with size 1. Otherwise it lacks them.
    pub keep: bool,
}

impl Reduce {
    fn new(reduction: Reduction, x: Input<'_>, axes: &Selection) -> Result<Reduce> {
        let shape = x.raw().shape();
        let mask =
            axes.mask(shape.len(), &shape).map_err(|error| error.within(reduction.name()))?;
        Ok(Reduce { reduction, axes: mask, keep: axes.keep })
    }

    /// Whether the result is one of the elements, or its position, so that no elements have none.
    fn chooses(&self) -> bool {
        !matches!(self.reduction, Reduction::Sum | Reduction::Product | Reduction::Mean)
    }

    /// The kernel's output keeps the reduced axes, with size 1.
    fn with_kernel<R>(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let ([x], [out], Reduce { reduction, axes, keep }) =
            (operands(inputs)?, operands(outputs)?, *self);
        let (mut shape, mut strides, rank) = ([1; MAX_RANK], [0; MAX_RANK], x.shape().len());
        let in_result = (0..rank).filter(|&axis| keep || !has(axes, axis));
        for (axis, (&size, &stride)) in in_result.zip(out.shape().iter().zip(out.strides())) {
            if !has(axes, axis) {
                (shape[axis], strides[axis]) = (size, stride);
            }
        }
        let layout = Layout::strided(&shape[..rank], &strides[..rank])?;
        then(&Kernel::Reduce(ReduceArgs { x, reduction, axes, out: out.with_layout(&layout) }))
    }
}

// SAFETY: the kernel writes the whole of its output.
unsafe impl Op for Reduce {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        self.reduction.name()
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        let dtype = match self.reduction {
            Reduction::Sum | Reduction::Product if x.dtype().is_float() => x.dtype(),
            Reduction::Mean => floats(x.dtype())?,
            Reduction::Max | Reduction::Min => x.dtype(),
            Reduction::Sum | Reduction::Product | Reduction::Argmax | Reduction::Argmin => {
                DType::I64
            }
        };
        if let Some(last) = self.axes.checked_ilog2() {
            x.size(last as usize)?;
        }
        let mut kept = Shape::join(&[x.shape()])?;
        if self.keep {
            (0..kept.len())
                .filter(|&axis| has(self.axes, axis))
                .for_each(|axis| kept[axis] = 1.into());
        } else {
            kept = kept.retain(|axis| !has(self.axes, axis));
        }
        if self.chooses()
            && !kept.iter().any(|size| size.is(0))
            && let Some(axis) = x.shape().iter().position(|size| size.is(0))
        {
            bail!(Shape, "axis {axis} of {:?} has no element to choose", x.shape());
        }
        results.push(dtype, &[&kept])
    }

    fn can_fail<T: Typed>(&self, inputs: &[T]) -> bool {
        let may_be_zero = |&size: &T::Size| T::Size::from(1).is_at_most(size) != Some(true);
        self.chooses() && inputs.iter().flat_map(T::shape).any(may_be_zero)
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        self.with_kernel(inputs, outputs, |kernel| kernels.measure(kernel))
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: the rule has checked the axes, and that there is an element to choose.
        self.with_kernel(inputs, outputs, |kernel| unsafe { kernels.run(kernel, work) })
    }

    fn settings(&self) -> Vec<String> {
        let axes = Vec::from_iter((0..MAX_RANK).filter(|&axis| has(self.axes, axis)));
        vec![format!("{}axes {axes:?}", if self.keep { "kept " } else { "" })]
    }
}

//! Sums, products, means and extremes over any axes.

use tensor_core::__private::Tree;
use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Op, Queueing, Results, Shape, Size, Typed, floats, operands};
use tensor_core::{ArrayLike, DType, Destination, Device, Element, Float, Result, Tensor, bail};

use super::map::Map;
use crate::axes::{Axes, Reduced, Selection};
use crate::backend::{
    FIND_BYTES, Formula, Kernel, MapReduceArgs, OpKernels, ReduceArgs, Reduction,
};
use crate::expression::with_formula;

/// Each op's two forms, its reduction, the bound on its elements `T`, and the type of its result.
macro_rules! reductions {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $reduction:ident for $bound:ident -> $result:ty;)+) => {
        $(
            $(#[$doc])+
            ///
            /// The result lacks those axes, unless they are wrapped in [`Keep`](crate::Keep). `x` may be an
            /// [expression](crate::Eval), which is reduced as it is computed, with no temporary tensor.
            ///
            /// # Errors
            /// Fails if an axis is out of range or repeated, or [as any op can](crate#errors).
            pub fn $op<T: $bound>(x: impl ArrayLike<Elem = T>, axes: impl Axes) -> Result<Tensor<$result>> {
                with_call::<T, _>(Reduction::$reduction, &x, &axes.selection(), None, |call| call.allocate())
            }

            #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
            /// # Errors
            /// Fails as that does, or if `to` has another shape than the result.
            pub fn $into<T: $bound, D: Destination<Elem = $result>>(
                x: impl ArrayLike<Elem = T>,
                axes: impl Axes,
                to: D,
            ) -> Result<D::Output> {
                let (axes, device) = (axes.selection(), to.target().device().clone());
                with_call::<T, _>(Reduction::$reduction, &x, &axes, Some(&device), |call| call.write(to))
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

/// Makes the call that reduces `x`. An expression that takes several passes computes its parts on `device`.
fn with_call<T: Element, R>(
    reduction: Reduction,
    x: &dyn Tree,
    axes: &Selection,
    device: Option<&Device>,
    finish: impl FnOnce(Eager<'_, Reduce<'_>>) -> Result<R>,
) -> Result<R> {
    with_formula::<T, R>(x, device, |formula, inputs| {
        let mut shape = Shape::join(&[inputs[0].raw().shape()])?;
        for x in &inputs[1..] {
            shape = Shape::broadcast(&shape, x.raw().shape())
                .map_err(|error| error.within(reduction.name()))?;
        }
        let axes = axes.among(reduction.name(), &shape)?;
        finish(Eager::new(&Reduce { reduction, axes, formula }, inputs))
    })
}

/// The op behind every reduction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reduce<'a> {
    /// How the elements are combined.
    pub reduction: Reduction,
    /// The axes that are reduced.
    pub axes: Reduced,
    /// A formula of one output, which is reduced. With none, the one operand is.
    pub formula: Option<&'a Formula>,
}

impl Reduce<'_> {
    /// Whether the result is one of the elements, or its position, so that no elements have none.
    fn chooses(&self) -> bool {
        !matches!(self.reduction, Reduction::Sum | Reduction::Product | Reduction::Mean)
    }

    /// The kernel's output keeps the reduced axes, with size 1.
    pub(crate) fn with_kernel<R>(
        &self,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let ([out], reduction, axes) = (operands(outputs)?, self.reduction, self.axes.mask);
        let rank = inputs.iter().map(|x| x.shape().len()).fold(0, usize::max);
        let layout = self.axes.kept_layout(rank, out)?;
        let out = out.with_layout(&layout);
        let Some(formula) = self.formula else {
            let [x] = operands(inputs)?;
            return then(&Kernel::Reduce(ReduceArgs { x, reduction, axes, out }));
        };
        Map(formula).with_broadcast(inputs, &self.terms(inputs)?.1, |inputs| {
            then(&Kernel::MapReduce(MapReduceArgs { formula, inputs, reduction, axes, out }))
        })
    }

    /// The type and shape of what is reduced.
    fn terms<T: Typed>(&self, inputs: &[T]) -> Result<(DType, Shape<T::Size>)> {
        let Some(formula) = self.formula else {
            let [x] = operands(inputs)?;
            return Ok((x.dtype(), Shape::join(&[x.shape()])?));
        };
        let mut results = Results::default();
        Map(formula).results(inputs, &mut results)?;
        match (results.iter().next(), formula.outputs(), inputs) {
            (Some((dtype, shape)), [_], [_, ..]) => Ok((dtype, Shape::join(&[shape])?)),
            _ => bail!(InvalidArgument, "the formula must have an input, and one output"),
        }
    }
}

// SAFETY: the kernel writes the whole of its output, and no divisor is zero.
unsafe impl Op for Reduce<'_> {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        self.reduction.name()
    }

    fn operand_names(&self) -> &'static [&'static str] {
        if self.formula.is_some() { &[] } else { &["x"] }
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let (dtype, shape) = self.terms(inputs)?;
        let dtype = match self.reduction {
            Reduction::Sum | Reduction::Product if dtype.is_float() => dtype,
            Reduction::Mean => floats(dtype)?,
            Reduction::Max | Reduction::Min => dtype,
            Reduction::Sum | Reduction::Product | Reduction::Argmax | Reduction::Argmin => {
                DType::I64
            }
        };
        let kept = self.axes.shape(&shape)?;
        if self.chooses()
            && !kept.iter().any(|size| size.is(0))
            && let Some(axis) = shape.iter().position(|size| size.is(0))
        {
            bail!(Shape, "axis {axis} of {shape:?} has no element to choose");
        }
        results.push(dtype, &[&kept])
    }

    fn can_fail<T: Typed>(&self, inputs: &[T]) -> bool {
        let may_be_zero = |&size: &T::Size| T::Size::from(1).is_at_most(size) != Some(true);
        self.chooses() && inputs.iter().flat_map(T::shape).any(may_be_zero)
            || self.formula.is_some_and(|formula| Map(formula).can_fail(inputs))
    }

    unsafe fn check_elements(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: this op's rule makes the map's checks of the same operands.
        let check = |formula| unsafe { Map(formula).check_elements(kernels, inputs, work) };
        self.formula.map_or(Ok(()), check)
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        let bytes = self.with_kernel(inputs, outputs, |kernel| kernels.measure(kernel))?;
        Ok(if self.formula.is_some() { bytes.max(FIND_BYTES) } else { bytes })
    }

    fn queueing(&self) -> Queueing {
        self.formula.map_or(Queueing::Launch, |formula| Map(formula).queueing())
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
        vec![self.axes.to_string()]
    }
}

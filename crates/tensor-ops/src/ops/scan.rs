//! Running sums and products along one axis.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, InPlace, Input, Op, Queueing, Results, Typed, operands};
use tensor_core::{AsView, Axis, DType, Destination, Element, Result, Tensor};

use crate::backend::{Kernel, OpKernels, ScanArgs};

/// Each op's two forms, and whether it multiplies.
macro_rules! scans {
    ($($(#[$doc:meta])+ $op:ident, $into:ident: $multiplies:literal;)+) => {$(
        $(#[$doc])+
        ///
        /// # Errors
        /// Fails if there is no such axis, or [as any op can](crate#errors).
        pub fn $op<T: Element>(x: impl AsView<Elem = T>, axis: impl Axis) -> Result<Tensor<T::Total>> {
            let axis = x.as_raw().layout().axis(stringify!($op), axis.number())?;
            Eager::new(&Scan { axis, multiplies: $multiplies }, &[Input::of(&x)]).allocate()
        }

        #[doc = concat!("[`", stringify!($op), "`] into `to`.")]
        /// # Errors
        /// Fails as that does, or if `to` has another shape than the result.
        pub fn $into<T: Element, D: Destination<Elem = T::Total>>(
            x: impl AsView<Elem = T>,
            axis: impl Axis,
            to: D,
        ) -> Result<D::Output> {
            let axis = x.as_raw().layout().axis(stringify!($op), axis.number())?;
            Eager::new(&Scan { axis, multiplies: $multiplies }, &[Input::of(&x)]).write(to)
        }
    )+};
}

scans! {
    /// The running totals along `axis`: each element is the [`sum`](crate::sum) of those up to and including
    /// it. Floats are added in f64 and rounded once. The error does not grow with the axis, and a total is
    /// finite if the exact one fits. Integers are added as i64, and bools are counted.
    ///
    /// ```
    /// # use tensor_core::View;
    /// let x = View::from_slice([2, 2], &[100u8, 200, 3, 4])?;
    /// assert_eq!(tensor_ops::cumsum(x, 1)?.as_slice()?, [100, 300, 3, 7]);
    /// # Ok::<(), tensor_core::Error>(())
    /// ```
    cumsum, cumsum_into: false;
    /// The running products along `axis`: each element is the [`product`](crate::product) of those up to and
    /// including it. Floats are multiplied in f64 and rounded once, and one result that overflows or
    /// underflows does not spoil the later ones. Integers and bools are multiplied as i64.
    cumprod, cumprod_into: true;
}

/// The op behind [`cumsum`] and [`cumprod`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scan {
    /// The axis that the totals run along.
    pub axis: usize,
    /// Whether they are products.
    pub multiplies: bool,
}

impl Scan {
    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ([x], [out], Scan { axis, multiplies }) =
            (operands(inputs)?, operands(outputs)?, *self);
        Ok(Kernel::Scan(ScanArgs { x, axis, multiplies, out }))
    }
}

// SAFETY: the kernel writes the whole of its output, which may be `x`.
unsafe impl Op for Scan {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.multiplies { "cumprod" } else { "cumsum" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        x.size(self.axis)?;
        results.push(if x.dtype().is_float() { x.dtype() } else { DType::I64 }, &[x.shape()])
    }

    fn in_place(&self, _: usize) -> InPlace {
        InPlace::Overwrites
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        kernels.measure(&self.kernel(inputs, outputs)?)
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
        // SAFETY: the rule has found that `x` has the axis, and has given the output its type.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}

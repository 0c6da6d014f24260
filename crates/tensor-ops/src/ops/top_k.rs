//! The greatest elements along one axis, and their indices.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Size, Typed, operands};
use tensor_core::{AsView, Axis, DType, Destination, Result, Tensor};

use crate::backend::{Kernel, OpKernels, TopKArgs};

/// The `k` greatest elements along `axis`, from the greatest down, and their indices along that axis. An
/// axis of fewer than `k` elements gives them all. NaN counts as the greatest, and of equal elements the
/// one with the lower index comes first.
///
/// ```
/// # use tensor_core::View;
/// let (values, indices) = tensor_ops::top_k(View::from_slice([4], &[3, 9, 1, 3])?, 0, 2)?;
/// assert_eq!((values.as_slice()?, indices.as_slice()?), (&[9, 3][..], &[1, 0][..]));
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis, or [as any op can](crate#errors).
pub fn top_k<X: AsView>(x: X, axis: impl Axis, k: usize) -> Result<(Tensor<X::Elem>, Tensor<i64>)> {
    let axis = x.as_raw().layout().axis("top_k", axis.number())?;
    Eager::new(&TopK { axis, k }, &[Input::of(&x)]).allocate_pair()
}

/// [`top_k`] into `values` and `indices`.
///
/// # Errors
/// Fails as that does, or if either has another shape than the results.
pub fn top_k_into<V: Destination, I: Destination<Elem = i64>>(
    x: impl AsView<Elem = V::Elem>,
    axis: impl Axis,
    k: usize,
    values: V,
    indices: I,
) -> Result<(V::Output, I::Output)> {
    let axis = x.as_raw().layout().axis("top_k", axis.number())?;
    Eager::new(&TopK { axis, k }, &[Input::of(&x)]).write_pair(values, indices)
}

/// The op behind [`top_k`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TopK {
    /// The axis that is searched.
    pub axis: usize,
    /// The most elements that are kept along it.
    pub k: usize,
}

impl TopK {
    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ([x], [values, indices]) = (operands(inputs)?, operands(outputs)?);
        Ok(Kernel::TopK(TopKArgs { x, axis: self.axis, values, indices }))
    }
}

// SAFETY: the kernel writes the whole of both outputs.
unsafe impl Op for TopK {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "top_k"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ([x], axis) = (operands(inputs)?, self.axis);
        let count = [x.size(axis)?.minimum(self.k.into())];
        let shape = [&x.shape()[..axis], &count, &x.shape()[axis + 1..]];
        results.push(x.dtype(), &shape)?;
        results.push(DType::I64, &shape)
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
        // SAFETY: the rule has found that `x` has the axis, along which the outputs are no longer.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis), format!("k {}", self.k)]
    }
}

//! Sorting along one axis.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Typed, operands};
use tensor_core::{AsView, Axis, DType, Destination, Result, Tensor};

use crate::backend::{Kernel, OpKernels, SortArgs};
use crate::sequence::{Sequence, sequence_methods};

/// The elements along `axis`, from the least up. NaN goes last. The sort is stable: equal elements, such as the
/// two zeros, keep their order. For the other direction, [`top_k`](crate::top_k) takes any `k`.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([4], &[3, 9, 1, 3])?;
/// assert_eq!(tensor_ops::sort(x, 0)?.as_slice()?, [1, 3, 3, 9]);
/// assert_eq!(tensor_ops::argsort(x, 0)?.as_slice()?, [2, 0, 3, 1]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis, or [as any op can](crate#errors).
pub fn sort<X: AsView>(x: X, axis: impl Axis) -> Result<Tensor<X::Elem>> {
    Eager::new(&Sort::new(x.as_raw(), axis.number(), false)?, &[Input::of(&x)]).allocate()
}

/// [`sort`] into `to`.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn sort_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    Eager::new(&Sort::new(x.as_raw(), axis.number(), false)?, &[Input::of(&x)]).write(to)
}

/// The index along `axis` that each element of [`sort`] comes from.
///
/// # Errors
/// Fails as that does.
pub fn argsort(x: impl AsView, axis: impl Axis) -> Result<Tensor<i64>> {
    Eager::new(&Sort::new(x.as_raw(), axis.number(), true)?, &[Input::of(&x)]).allocate()
}

/// [`argsort`] into `to`.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn argsort_into<D: Destination<Elem = i64>>(
    x: impl AsView,
    axis: impl Axis,
    to: D,
) -> Result<D::Output> {
    Eager::new(&Sort::new(x.as_raw(), axis.number(), true)?, &[Input::of(&x)]).write(to)
}

/// The op behind [`sort`] and [`argsort`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sort {
    /// The axis that is sorted.
    pub axis: usize,
    /// Whether the result is the indices, and not the elements.
    pub gives_indices: bool,
}

impl Sort {
    fn new(x: RawView<'_>, axis: i128, gives_indices: bool) -> Result<Sort> {
        let op = Sort { axis: 0, gives_indices };
        Ok(Sort { axis: x.layout().axis(op.name(), axis)?, ..op })
    }

    fn steps(
        &self,
        sequence: &mut Sequence<'_>,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        let ([x], Sort { axis, gives_indices }) = (operands(inputs)?, *self);
        sequence.kernel(&Kernel::Sort(SortArgs { x, axis, gives_indices, out }))
    }
}

// SAFETY: the rule finds that `x` has the axis, and the kernel writes the whole of its output.
unsafe impl Op for Sort {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.gives_indices { "argsort" } else { "sort" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x] = operands(inputs)?;
        x.size(self.axis)?;
        results.push(if self.gives_indices { DType::I64 } else { x.dtype() }, &[x.shape()])
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    sequence_methods!();

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}

//! Labels as rows of zeros with a single one.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Typed, operands};
use tensor_core::{AsView, DType, Destination, Element, IndexElement, Result, Tensor, bail};

use super::gather::{Gather, Indexing};
use crate::backend::{FIND_BYTES, GatherArgs, Kernel, OpKernels};
use crate::parts::moved;
use crate::sequence::{Sequence, sequence_methods};

/// A new last axis of `classes` elements, which is one at each label and zero elsewhere.
///
/// ```
/// # use tensor_core::View;
/// let rows = tensor_ops::one_hot::<f32>(View::from_slice([2], &[2, 0])?, 3)?;
/// assert_eq!(rows.as_slice()?, [0.0, 0.0, 1.0, 1.0, 0.0, 0.0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if a label is negative, or is not below `classes`.
pub fn one_hot<T: Element>(
    labels: impl AsView<Elem: IndexElement>,
    classes: usize,
) -> Result<Tensor<T>> {
    Eager::new(&OneHot { classes, dtype: T::DTYPE }, &[Input::of(&labels)]).allocate()
}

/// [`one_hot`] into `to`, which a bad label leaves as it was.
///
/// # Errors
/// Fails as that does, or if `to` has another shape than the result.
pub fn one_hot_into<D: Destination>(
    labels: impl AsView<Elem: IndexElement>,
    classes: usize,
    to: D,
) -> Result<D::Output> {
    Eager::new(&OneHot { classes, dtype: D::Elem::DTYPE }, &[Input::of(&labels)]).write(to)
}

/// The op behind [`one_hot`]. It gathers rows of an identity matrix, which strides make from one element for each
/// diagonal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OneHot {
    /// The size of the new axis.
    pub classes: usize,
    /// The type of the result.
    pub dtype: DType,
}

impl OneHot {
    fn steps(
        &self,
        sequence: &mut Sequence<'_>,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
    ) -> Result<()> {
        let ([indices], OneHot { classes, dtype }) = (operands(inputs)?, *self);
        let diagonals = Layout::contiguous(&[classes.saturating_mul(2)])?;
        let bytes = diagonals.bytes(dtype)?.max(FIND_BYTES);
        let diagonals = RawView::new(sequence.take(bytes)?, dtype, &diagonals, out.device());
        let main = moved(diagonals, classes as isize);
        sequence.fill(diagonals, 0.0)?;
        sequence.fill(main.with_layout(&Layout::contiguous(&[])?), 1.0)?;
        let identity = Layout::strided(&[classes; 2], &[-1, 1])?;
        let x = main.with_layout(&identity);
        sequence.kernel(&Kernel::Gather(GatherArgs {
            x,
            axis: 0,
            indices,
            per_element: false,
            out,
        }))
    }
}

// SAFETY: the identity lies within the diagonals, which are written first. Every label is checked, or the device's
// gather takes any index, and that kernel writes the whole output.
unsafe impl Op for OneHot {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "one_hot"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["the label tensor"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [labels] = operands(inputs)?;
        Gather::by(Indexing::Labels).check_type(labels.dtype())?;
        if Layout::contiguous(&[self.classes; 2]).is_err() {
            bail!(Overflow, "{} classes are too many", self.classes);
        }
        results.push(self.dtype, &[labels.shape(), &[self.classes.into()]])
    }

    fn can_fail<T: Typed>(&self, _: &[T]) -> bool {
        true
    }

    unsafe fn check_elements(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        let [labels] = operands(inputs)?;
        // SAFETY: the labels are written and within reach, and the rule has found them to be integers.
        unsafe {
            Gather::by(Indexing::Labels).check_indices(kernels, &[self.classes], labels, work)
        }
    }

    fn queueing(&self) -> Queueing {
        Queueing::CheckAndLaunch
    }

    sequence_methods!();

    fn settings(&self) -> Vec<String> {
        vec![format!("{} classes", self.classes)]
    }
}

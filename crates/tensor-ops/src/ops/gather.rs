//! Taking slices by index.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{Eager, Input, Op, Queueing, Results, Shape, Typed, operands};
use tensor_core::{AsView, Axis, DType, Destination, IndexElement, Result, Tensor, bail};

use crate::backend::{FIND_BYTES, Fault, GatherArgs, Kernel, OpKernels};

/// The slices of `x` at `indices` along `axis`, as NumPy's `take`: the shape of `indices` replaces
/// that axis, and a negative index counts from the end.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3, 2], &[0, 1, 10, 11, 20, 21])?;
/// let rows = tensor_ops::gather(x, 0, View::from_slice([2], &[-1, 0])?)?;
/// assert_eq!(rows.as_slice()?, [20, 21, 0, 1]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if there is no such axis, or if an index is out of bounds.
pub fn gather<X: AsView>(
    x: X,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("gather", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(&Gather::along(axis), &inputs).allocate()
}

/// [`gather`] into `to`, which a bad index leaves as it was.
///
/// # Errors
/// Fails as [`gather`] does, or if `to` has another shape than the result.
pub fn gather_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("gather", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(&Gather::along(axis), &inputs).write(to)
}

/// The op behind [`gather`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gather {
    /// The axis that the indices count along.
    pub axis: usize,
    /// Whether the indices are a loss's labels. None may then be negative, and errors call them labels.
    pub of_labels: bool,
}

impl Gather {
    /// An ordinary gather.
    pub fn along(axis: usize) -> Gather {
        Gather { axis, of_labels: false }
    }

    /// The shape of the result.
    pub(crate) fn shape<T: Typed>(&self, x: T, indices: T) -> Result<Shape<T::Size>> {
        if !matches!(indices.dtype(), DType::U32 | DType::I32 | DType::I64) {
            let what = if self.of_labels { "labels" } else { "indices" };
            bail!(DType, "the {what} are {}, and must be u32, i32 or i64", indices.dtype());
        }
        x.size(self.axis)?;
        Shape::join(&[&x.shape()[..self.axis], indices.shape(), &x.shape()[self.axis + 1..]])
    }

    fn kernel<'a>(&self, inputs: &[RawView<'a>], outputs: &[RawView<'a>]) -> Result<Kernel<'a>> {
        let ([x, indices], [out]) = (operands(inputs)?, operands(outputs)?);
        Ok(Kernel::Gather(GatherArgs { x, axis: self.axis, indices, out }))
    }
}

// SAFETY: every index is checked, and the kernel writes the whole of its output.
unsafe impl Op for Gather {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "gather"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the index tensor"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let [x, indices] = operands(inputs)?;
        results.push(x.dtype(), &[&self.shape(x, indices)?])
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
        let ([x, indices], Gather { axis, of_labels }) = (operands(inputs)?, *self);
        let end = x.shape()[axis] as i64;
        let fault = Fault::Outside { least: if of_labels { 0 } else { -end }, end };
        if !indices.layout().is_empty()
            // SAFETY: the indices are written and within reach, and the rule has found them to be integers.
            && let Some(index) = unsafe { kernels.check(indices, fault, work) }?
        {
            if of_labels {
                bail!(OutOfBounds, "the label {index} is not one of the {end} classes");
            }
            bail!(OutOfBounds, "index {index} is not in axis {axis} of {:?}", x.shape());
        }
        Ok(())
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        Ok(kernels.measure(&self.kernel(inputs, outputs)?)?.max(FIND_BYTES))
    }

    fn queueing(&self) -> Queueing {
        Queueing::CheckAndLaunch
    }

    unsafe fn launch(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
        work: Work<'_>,
    ) -> Result<()> {
        // SAFETY: `check_elements` has found every index to be in bounds, or has queued the search on a
        // device whose kernel takes any index.
        unsafe { kernels.run(&self.kernel(inputs, outputs)?, work) }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}

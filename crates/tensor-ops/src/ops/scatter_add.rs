//! Adding updates to the slices that indices name.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{
    Eager, InPlace, Input, Op, Queueing, Results, Typed, numbers, operands, same_type,
};
use tensor_core::{
    AsView, Axis, Destination, IndexElement, Numeric, Result, Tensor, ViewMut, bail,
};

use super::gather::Gather;
use crate::backend::{FIND_BYTES, Kernel, OpKernels, ScatterAddArgs};
use crate::parts::copy;

/// `x`, with each of `updates` added to the element that [`gather`](crate::gather) would have taken
/// it from.
///
/// An index may repeat: its updates are added in order, so the result is always the same. A half
/// type is added in f32 and rounded once. Past 4,096 repeats the sum is compensated by Kahan's method,
/// so that its error stops growing.
///
/// ```
/// # use tensor_core::View;
/// let (x, updates) = (View::from_slice([3], &[1, 1, 1])?, View::from_slice([3], &[10, 20, 30])?);
/// let sums = tensor_ops::scatter_add(x, 0, View::from_slice([3], &[2, 0, 2])?, updates)?;
/// assert_eq!(sums.as_slice()?, [21, 1, 41]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as `gather` does, or unless `updates` has the shape that `gather` would give.
pub fn scatter_add<X: AsView<Elem: Numeric>>(
    x: X,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    updates: impl AsView<Elem = X::Elem>,
) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("scatter_add", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    Eager::new(&ScatterAdd { axis }, &inputs).allocate()
}

/// [`scatter_add`] into `to`, which a bad index leaves as it was.
///
/// # Errors
/// Fails as [`scatter_add`] does, or if `to` has another shape than the result.
pub fn scatter_add_into<D: Destination<Elem: Numeric>>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    updates: impl AsView<Elem = D::Elem>,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("scatter_add", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    Eager::new(&ScatterAdd { axis }, &inputs).write(to)
}

/// [`scatter_add`] in place. A bad index leaves `x` as it was.
///
/// # Errors
/// Fails as [`scatter_add`] does.
pub fn scatter_add_assign<'a, T: Numeric>(
    x: impl Into<ViewMut<'a, T>>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    updates: impl AsView<Elem = T>,
) -> Result<()> {
    let x = x.into();
    let axis = x.as_raw().layout().axis("scatter_add_assign", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    // SAFETY: the first input is `x`, and the others cannot borrow what that borrows exclusively.
    unsafe { Eager::named("scatter_add_assign", &ScatterAdd { axis }, &inputs).update(&x) }
}

/// The op behind [`scatter_add`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScatterAdd {
    /// The axis that the indices count along.
    pub axis: usize,
}

impl ScatterAdd {
    /// The kernel, unless there is nothing to add.
    fn kernel<'a>(&self, inputs: &[RawView<'a>], out: RawView<'a>) -> Result<Option<Kernel<'a>>> {
        let [_, indices, updates] = operands(inputs)?;
        let args = ScatterAddArgs { axis: self.axis, indices, updates, out };
        Ok((!updates.layout().is_empty()).then_some(Kernel::ScatterAdd(args)))
    }
}

// SAFETY: the output is `x` or is first made a copy of it, and every index is checked.
unsafe impl Op for ScatterAdd {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        "scatter_add"
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the index tensor", "the update tensor"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ([x, indices, updates], axis) = (operands(inputs)?, self.axis);
        let dtype = numbers(same_type(x, &[updates])?)?;
        let needed = Gather::along(axis).shape(x, indices)?;
        let (shape, indices, updates) = (x.shape(), indices.shape(), updates.shape());
        if *updates != *needed {
            bail!(
                Shape,
                "the updates are {updates:?}, and indices {indices:?} in axis {axis} of {shape:?} need {needed:?}"
            );
        }
        results.push(dtype, &[shape])
    }

    fn in_place(&self, input: usize) -> InPlace {
        if input == 0 { InPlace::Edits } else { InPlace::Never }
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
        let [x, indices, _] = operands(inputs)?;
        // SAFETY: this op's rule makes the gather's checks of these two.
        unsafe { Gather::along(self.axis).check_elements(kernels, &[x, indices], work) }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        let kernel = self.kernel(inputs, outputs[0])?;
        Ok(kernel.map_or(Ok(0), |kernel| kernels.measure(&kernel))?.max(FIND_BYTES))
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
        let ([x, _, _], [out]) = (operands(inputs)?, operands(outputs)?);
        // SAFETY: `out` has the type and shape of `x`, and is either `x` or apart from it. The copy leaves
        // it written, and `check_elements` has found every index to be in bounds, or has queued the
        // search on a device whose kernel takes any index.
        unsafe {
            copy(x, out)?;
            self.kernel(inputs, out)?.map_or(Ok(()), |kernel| kernels.run(&kernel, work))
        }
    }

    fn settings(&self) -> Vec<String> {
        vec![format!("axis {}", self.axis)]
    }
}

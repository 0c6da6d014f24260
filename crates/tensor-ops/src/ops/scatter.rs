//! Updating the slices or the elements that indices name.

use tensor_core::backend::{RawView, Work};
use tensor_core::op::{
    Eager, InPlace, Input, Op, Queueing, Results, Shape, Typed, numbers, operands, same_type,
};
use tensor_core::{
    AsView, Axis, Destination, Element, IndexElement, Numeric, Result, Tensor, ViewMut, bail,
};

use super::gather::Gather;
use crate::backend::{Combine, FIND_BYTES, Kernel, OpKernels, ScatterArgs};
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
    Eager::new(&Scatter::adding(axis), &inputs).allocate()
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
    Eager::new(&Scatter::adding(axis), &inputs).write(to)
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
    unsafe { Eager::named("scatter_add_assign", &Scatter::adding(axis), &inputs).update(&x) }
}

/// `x`, with each of `updates` [combined](Combine) with the element that
/// [`gather_elements`](crate::gather_elements) would have taken it from. The updates broadcast to the shape that
/// this gather would give. An index may repeat: its updates go in order, so the result is always the same.
///
/// ```
/// # use tensor_core::View;
/// use tensor_ops::{Combine, scatter};
///
/// let (x, indices) = (View::from_slice([3], &[5, 5, 5])?, View::from_slice([3], &[2, 0, 2])?);
/// let updates = View::from_slice([3], &[9, 1, 7])?;
/// assert_eq!(scatter(x, 0, indices, updates, Combine::Replace)?.as_slice()?, [1, 5, 7]);
/// assert_eq!(scatter(x, 0, indices, updates, Combine::Max)?.as_slice()?, [5, 5, 9]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as `gather_elements` does, if the updates do not broadcast, or if bools are to be added.
pub fn scatter<X: AsView>(
    x: X,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    updates: impl AsView<Elem = X::Elem>,
    combine: Combine,
) -> Result<Tensor<X::Elem>> {
    let axis = x.as_raw().layout().axis("scatter", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    Eager::new(&Scatter::elements(axis, combine), &inputs).allocate()
}

/// [`scatter`] into `to`, which a bad index leaves as it was.
///
/// # Errors
/// Fails as [`scatter`] does, or if `to` has another shape than the result.
pub fn scatter_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    updates: impl AsView<Elem = D::Elem>,
    combine: Combine,
    to: D,
) -> Result<D::Output> {
    let axis = x.as_raw().layout().axis("scatter", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    Eager::new(&Scatter::elements(axis, combine), &inputs).write(to)
}

/// [`scatter`] in place. A bad index leaves `x` as it was.
///
/// # Errors
/// Fails as [`scatter`] does.
pub fn scatter_assign<'a, T: Element>(
    x: impl Into<ViewMut<'a, T>>,
    axis: impl Axis,
    indices: impl AsView<Elem: IndexElement>,
    updates: impl AsView<Elem = T>,
    combine: Combine,
) -> Result<()> {
    let x = x.into();
    let axis = x.as_raw().layout().axis("scatter_assign", axis.number())?;
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    // SAFETY: the first input is `x`, and the others cannot borrow what that borrows exclusively.
    unsafe { Eager::named("scatter_assign", &Scatter::elements(axis, combine), &inputs).update(&x) }
}

/// The op behind [`scatter`] and [`scatter_add`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scatter {
    /// The gather that it reverses.
    pub gather: Gather,
    /// What an update does.
    pub combine: Combine,
}

impl Scatter {
    /// The op of [`scatter_add`].
    pub fn adding(axis: usize) -> Scatter {
        Scatter { gather: Gather::along(axis), combine: Combine::Add }
    }

    /// The op of [`scatter`].
    pub fn elements(axis: usize, combine: Combine) -> Scatter {
        Scatter { gather: Gather::elements(axis), combine }
    }

    /// Calls `then` with the kernel, unless there is no update.
    fn with_kernel<R: Default>(
        &self,
        inputs: &[RawView<'_>],
        out: RawView<'_>,
        then: impl FnOnce(&Kernel<'_>) -> Result<R>,
    ) -> Result<R> {
        let ([x, indices, updates], Scatter { gather, combine }) = (operands(inputs)?, *self);
        let (Gather { axis, per_element, .. }, shape) = (gather, gather.shape(x, indices)?);
        let layout = updates.layout().broadcast_to(self.name(), &shape)?;
        if layout.is_empty() {
            return Ok(R::default());
        }
        let updates = updates.with_layout(&layout);
        then(&Kernel::Scatter(ScatterArgs { axis, indices, per_element, updates, combine, out }))
    }
}

// SAFETY: the output is `x` or is first made a copy of it, and every index is checked.
unsafe impl Op for Scatter {
    type Kernels = dyn OpKernels;

    fn name(&self) -> &'static str {
        if self.gather.per_element { "scatter" } else { "scatter_add" }
    }

    fn operand_names(&self) -> &'static [&'static str] {
        &["x", "the index tensor", "the update tensor"]
    }

    fn results<T: Typed>(&self, inputs: &[T], results: &mut Results<T::Size>) -> Result<()> {
        let ([x, indices, updates], Gather { axis, per_element, .. }) =
            (operands(inputs)?, self.gather);
        let dtype = same_type(x, &[updates])?;
        if self.combine == Combine::Add {
            numbers(dtype)?;
        }
        let needed = self.gather.shape(x, indices)?;
        let (shape, indices, updates) = (x.shape(), indices.shape(), updates.shape());
        if *updates != *needed && !(per_element && Shape::broadcasts_to(updates, &needed)) {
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
        unsafe { self.gather.check_elements(kernels, &[x, indices], work) }
    }

    fn work_bytes(
        &self,
        kernels: &Self::Kernels,
        inputs: &[RawView<'_>],
        outputs: &[RawView<'_>],
    ) -> Result<usize> {
        Ok(self.with_kernel(inputs, outputs[0], |kernel| kernels.measure(kernel))?.max(FIND_BYTES))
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
            self.with_kernel(inputs, out, |kernel| kernels.run(kernel, work))
        }
    }

    fn settings(&self) -> Vec<String> {
        let combine = self.gather.per_element.then(|| format!("{:?}", self.combine).to_lowercase());
        self.gather.settings().into_iter().chain(combine).collect()
    }
}

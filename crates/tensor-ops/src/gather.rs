//! Taking slices by index, and adding to them.

use tensor_core::backend::{Layout, RawView, Work};
use tensor_core::{AsView, DType, Destination, Element, Result, Tensor, ViewMut, bail};

use crate::backend::{Fault, OpKernels};
use crate::eager::{Eager, Input};
use crate::op::Op;
use crate::operands::{joined, numbers, same_type};

/// The repeats of an index that a scatter-add of floats adds without compensation.
pub(crate) const PLAIN_REPEATS: usize = 4096;

/// The slices of `x` at `indices` along `axis`, as NumPy's `take`: the shape of `indices` replaces
/// that axis, and a negative index counts from the end. Fails if there is no such axis, if an index
/// is out of bounds, or unless the indices are u32, i32 or i64.
///
/// ```
/// # use tensor_core::View;
/// let x = View::from_slice([3, 2], &[0, 1, 10, 11, 20, 21])?;
/// let rows = tensor_ops::gather(x, 0, View::from_slice([2], &[-1, 0])?)?;
/// assert_eq!(rows.as_slice()?, [20, 21, 0, 1]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn gather<X: AsView>(x: X, axis: usize, indices: impl AsView) -> Result<Tensor<X::Elem>> {
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(Op::Gather { axis, from_end: true }, &inputs).allocate()
}

/// [`gather`] into `to`, which a bad index leaves as it was. Fails as that does, or if `to` has
/// another shape than the result.
pub fn gather_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    indices: impl AsView,
    to: D,
) -> Result<D::Output> {
    let inputs = [Input::of(&x), Input::of(&indices)];
    Eager::new(Op::Gather { axis, from_end: true }, &inputs).write(to)
}

/// `x`, with each of `updates` added to the element that [`gather`] would have taken it from. Fails
/// as `gather` does, for bool, and unless `updates` has the shape that `gather` would give.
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
pub fn scatter_add<X: AsView>(
    x: X,
    axis: usize,
    indices: impl AsView,
    updates: impl AsView<Elem = X::Elem>,
) -> Result<Tensor<X::Elem>> {
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    Eager::new(Op::ScatterAdd { axis }, &inputs).allocate()
}

/// [`scatter_add`] into `to`, which a bad index leaves as it was. Fails as that does, or if `to`
/// has another shape than the result.
pub fn scatter_add_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    indices: impl AsView,
    updates: impl AsView<Elem = D::Elem>,
    to: D,
) -> Result<D::Output> {
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    Eager::new(Op::ScatterAdd { axis }, &inputs).write(to)
}

/// [`scatter_add`] in place. A bad index leaves `x` as it was. Fails as that does.
pub fn scatter_add_assign<'a, T: Element>(
    x: impl Into<ViewMut<'a, T>>,
    axis: usize,
    indices: impl AsView,
    updates: impl AsView<Elem = T>,
) -> Result<()> {
    let x = x.into();
    let inputs = [Input::of(&x), Input::of(&indices), Input::of(&updates)];
    // SAFETY: the first input is `x`, and the others cannot borrow what that borrows exclusively.
    unsafe { Eager::named("scatter_add_assign", Op::ScatterAdd { axis }, &inputs).update(&x) }
}

pub(crate) fn gathered(
    op: &str,
    axis: usize,
    x: RawView<'_>,
    indices: RawView<'_>,
) -> Result<(DType, Layout)> {
    if !matches!(indices.dtype(), DType::U32 | DType::I32 | DType::I64) {
        bail!(DType, "{op}: the indices are {}, and must be u32, i32 or i64", indices.dtype());
    }
    x.layout().size(op, axis)?;
    Ok((x.dtype(), joined(op, &[&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]])?))
}

pub(crate) fn scattered(
    op: &str,
    axis: usize,
    x: RawView<'_>,
    indices: RawView<'_>,
    updates: RawView<'_>,
) -> Result<(DType, Layout)> {
    let dtype = numbers(op, same_type(op, &[x, updates])?)?;
    let (_, needed) = gathered(op, axis, x, indices)?;
    if updates.shape() != needed.shape() {
        let [x, indices, updates, needed] =
            [x.shape(), indices.shape(), updates.shape(), needed.shape()];
        bail!(
            Shape,
            "{op}: the updates are {updates:?}, and indices {indices:?} in axis {axis} of {x:?} need {needed:?}"
        );
    }
    Ok((dtype, Layout::contiguous(x.shape())?))
}

/// # Safety
/// The inputs are `x`, which has the axis, and written integers that the kernels can reach.
pub(crate) unsafe fn check_indices(
    op: &str,
    axis: usize,
    from_end: bool,
    inputs: &[RawView<'_>],
    kernels: &dyn OpKernels,
    work: Work<'_>,
) -> Result<()> {
    let (shape, indices) = (inputs[0].shape(), inputs[1]);
    let end = shape[axis] as i64;
    let fault = Fault::Outside { least: if from_end { -end } else { 0 }, end };
    if !indices.layout().is_empty()
        // SAFETY: the caller's promise.
        && let Some(index) = unsafe { kernels.find(indices, fault, work) }?
    {
        bail!(OutOfBounds, "{op}: index {index} is not in axis {axis} of {shape:?}");
    }
    Ok(())
}

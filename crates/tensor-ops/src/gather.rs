//! Taking slices by index.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Result, Tensor, Uninit, bail};

use crate::backend::{GatherArgs, IndexArgs};
use crate::launch::{check, joined, launch};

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
    let result = result(x.as_raw(), axis, indices.as_raw())?;
    let dest = Uninit::new(x.as_raw().device(), result.shape())?;
    gather_into(x, axis, indices, dest)
}

/// [`gather`] into `dest`, which a bad index leaves as it was.
pub fn gather_into<D: Destination>(
    x: impl AsView<Elem = D::Elem>,
    axis: usize,
    indices: impl AsView,
    dest: D,
) -> Result<D::Output> {
    let (x, indices) = (x.as_raw(), indices.as_raw());
    // SAFETY: the operands are borrowed, the checks come first, and a destination is exclusive.
    unsafe {
        prepare(x, axis, indices, dest.target())?;
        launch("gather", dest, |kernels, out| kernels.gather(&GatherArgs { x, axis, indices, out }))
    }
}

fn result(x: RawView<'_>, axis: usize, indices: RawView<'_>) -> Result<Layout> {
    if !matches!(indices.dtype(), DType::U32 | DType::I32 | DType::I64) {
        bail!(DType, "gather: the indices are {}, and must be u32, i32 or i64", indices.dtype());
    }
    x.layout().size("gather", axis)?;
    joined("gather", &[&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]])
}

/// # Safety
/// `indices` is written, and stays unchanged for the call.
unsafe fn prepare(
    x: RawView<'_>,
    axis: usize,
    indices: RawView<'_>,
    out: RawView<'_>,
) -> Result<()> {
    let result = result(x, axis, indices)?;
    let kernels = check("gather", out, result.shape(), &[("x", x), ("the index tensor", indices)])?;
    let args = IndexArgs { indices, size: x.shape()[axis] };
    if !indices.layout().is_empty()
        // SAFETY: the caller's promise, and the indices' type and device have been checked.
        && let Some(index) = unsafe { kernels.find_bad_index(&args) }?
    {
        bail!(OutOfBounds, "gather: index {index} is not in axis {axis} of {:?}", x.shape());
    }
    Ok(())
}

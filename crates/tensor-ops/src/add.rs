//! Elementwise addition.

use tensor_core::__private::broadcast_shapes;
use tensor_core::backend::{Layout, RawView};
use tensor_core::{AsView, DType, Destination, Result, Tensor, Uninit, ViewMut, bail};

use crate::backend::{BinaryArgs, kernels};
use crate::launch::{check, launch};

/// `a + b`, broadcast by NumPy's rules. Integers wrap. Fails if the shapes do not broadcast
/// together, or for bool.
///
/// ```
/// # use tensor_core::View;
/// let (column, row) = (View::from_slice([2, 1], &[10, 20])?, View::from_slice([2], &[1, 2])?);
/// assert_eq!(tensor_ops::add(column, row)?.as_slice()?, [11, 12, 21, 22]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn add<A: AsView>(a: A, b: impl AsView<Elem = A::Elem>) -> Result<Tensor<A::Elem>> {
    let result = broadcast_shapes("add", a.as_raw().shape(), b.as_raw().shape())?;
    let dest = Uninit::new(a.as_raw().device(), result.shape())?;
    add_into(a, b, dest)
}

/// [`add`] into `dest`.
pub fn add_into<D: Destination>(
    a: impl AsView<Elem = D::Elem>,
    b: impl AsView<Elem = D::Elem>,
    dest: D,
) -> Result<D::Output> {
    let (a, b) = (a.as_raw(), b.as_raw());
    let result = broadcast_shapes("add", a.shape(), b.shape())?;
    let [wide_a, wide_b] = prepare("add", a, b, result.shape(), dest.target())?;
    let (a, b) = (a.with_layout(&wide_a), b.with_layout(&wide_b));
    // SAFETY: the checks have passed, the operands are borrowed, and a destination is exclusive.
    unsafe { launch("add", dest, |kernels, out| kernels.add(&BinaryArgs { a, b, out })) }
}

/// `a += b`. Fails if `b` does not broadcast to the shape of `a`, or for bool.
///
/// ```
/// # use tensor_core::{Device, Tensor, View};
/// let mut a = Tensor::from_slice(&Device::cpu(), [2], &[1.0, 2.0])?;
/// tensor_ops::add_assign(&mut a, View::from_slice([], &[0.5])?)?;
/// assert_eq!(a.as_slice()?, [1.5, 2.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
pub fn add_assign<'a, B: AsView>(a: impl Into<ViewMut<'a, B::Elem>>, b: B) -> Result<()> {
    let a = a.into();
    let (out, b) = (a.as_raw(), b.as_raw());
    let [_, wide_b] = prepare("add_assign", out, b, out.shape(), out)?;
    if out.layout().is_empty() {
        return Ok(());
    }
    let args = BinaryArgs { a: out, b: b.with_layout(&wide_b), out };
    // SAFETY: the checks have passed. `a` is written and exclusive, and may be `out` itself.
    unsafe { kernels("add_assign", out.device())?.add(&args) }
}

/// Makes the checks, and broadcasts the operands to `shape`.
fn prepare(
    op: &str,
    a: RawView<'_>,
    b: RawView<'_>,
    shape: &[usize],
    out: RawView<'_>,
) -> Result<[Layout; 2]> {
    if out.dtype() == DType::Bool {
        bail!(DType, "{op}: the elements are bool, and must be numbers");
    }
    check(op, out, shape, &[("a", a), ("b", b)])?;
    Ok([a.layout().broadcast_to(op, shape)?, b.layout().broadcast_to(op, shape)?])
}

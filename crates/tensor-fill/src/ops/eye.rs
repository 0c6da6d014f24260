//! Identity matrices.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{Destination, Device, Element, Result, Tensor, Uninit, bail};

use super::fill::bytes_of;
use crate::backend::{FillArgs, FillKernels};
use crate::launch::launch;

/// A matrix with ones on its main diagonal and zeros elsewhere.
///
/// ```
/// # use tensor_core::Device;
/// assert_eq!(tensor_fill::eye::<i32>(&Device::cpu(), 2, 3)?.as_slice()?, [1, 0, 0, 0, 1, 0]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails as [`full`](crate::full) does.
pub fn eye<T: Element>(device: &Device, rows: usize, columns: usize) -> Result<Tensor<T>> {
    eye_into(Uninit::new(device, [rows, columns])?)
}

/// [`eye`] into `to`.
///
/// # Errors
/// Fails unless `to` has two axes.
pub fn eye_into<D: Destination>(to: D) -> Result<D::Output> {
    let diagonal = diagonal(to.target())?;
    let [zero, one] = [0u8, 1].map(Element::cast::<D::Elem>);
    let write = |kernels: &dyn FillKernels, out: RawView<'_>| {
        // SAFETY: the values have the type of `out`, whose diagonal is a part of it and not empty.
        unsafe {
            kernels.fill(&FillArgs { value: bytes_of(&zero), out })?;
            kernels.fill(&FillArgs { value: bytes_of(&one), out: out.with_layout(&diagonal) })
        }
    };
    // SAFETY: the first call writes all of `out`.
    unsafe { launch("eye", to, write) }
}

fn diagonal(matrix: RawView<'_>) -> Result<Layout> {
    let (&[rows, columns], &[down, across]) = (matrix.shape(), matrix.strides()) else {
        bail!(Shape, "eye: the destination is {:?}, and must have two axes", matrix.shape());
    };
    let len = rows.min(columns);
    // The stride of an axis of size 1 may be anything.
    Layout::strided(&[len], &[if len > 1 { down + across } else { 1 }])
}

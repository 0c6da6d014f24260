//! Dot products and scaled additions.

use tensor_core::__private::{Lease, Walk};
use tensor_core::backend::RawView;
use tensor_core::{DType, Result};
use tensor_cuda::__private::{Axes, Elements, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::cpu::scale_fits;

pub(super) static VECTOR: Source = Source::new("vector.cu", include_str!("vector.cu"));

/// The elements that are worth a block of their own, and the most blocks.
const PART: usize = 1 << 13;
const MOST_PARTS: usize = 1024;

/// # Safety
/// As for [`BlasKernels::dot`](crate::backend::BlasKernels::dot).
pub(super) unsafe fn dot(
    cuda: &Cuda,
    a: RawView<'_>,
    b: RawView<'_>,
    out: RawView<'_>,
) -> Result<()> {
    let sum = |to: Elements, parts: usize, [a, b]: [(Elements, isize); 2], len: usize| {
        // SAFETY: each call below has `len` written elements in its operands, and `parts` in `to`.
        unsafe {
            cuda.launch("dot", &VECTOR, "dot", parts, [&to, &parts, &a.0, &a.1, &b.0, &b.1, &len])
        }
    };
    let (len, operands) = (a.shape()[0], [a, b].map(|x| (Elements::of(x), x.strides()[0])));
    let parts = len.div_ceil(PART).min(MOST_PARTS);
    if parts <= 1 {
        return sum(Elements::of(out), 1, operands, len);
    }
    let lease = Lease::new(out.device(), parts * size_of::<f64>())?;
    let totals = Elements::new(lease.ptr(), DType::F64);
    sum(totals, parts, operands, len)?;
    sum(Elements::of(out), 1, [(totals, 1), (Elements::NONE, 0)], parts)
}

/// # Safety
/// As for [`BlasKernels::axpy`](crate::backend::BlasKernels::axpy).
pub(super) unsafe fn axpy(cuda: &Cuda, scale: f64, x: RawView<'_>, y: RawView<'_>) -> Result<()> {
    let axes = Axes::of(&Walk::unordered(y.shape(), [y.strides(), x.strides()]));
    let in_f64 = usize::from(y.dtype() == DType::F64 || !scale_fits(scale, y.dtype()));
    let (blocks, [y, x]) = (blocks_for(axes.count()), [y, x].map(Elements::of));
    // SAFETY: these are the kernel's parameters in order, and `axes` walks only the elements of the
    // two views, of which `y` is exclusive.
    unsafe { cuda.launch("axpy", &VECTOR, "axpy", blocks, [&y, &x, &axes, &scale, &in_f64]) }
}

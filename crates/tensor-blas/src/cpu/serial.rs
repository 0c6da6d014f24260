//! A product on the calling thread, with no checks, for sibling crates' parallel tasks.

use tensor_core::{DType, Isa};

use super::blocks;
use super::kernels::KernelSet;
pub use super::product::Matrix;
use super::product::{Output, Product};
use super::strategy::{self, Strategy};

/// A multiple of 64 that is enough scratch for these sizes and all smaller ones, with any strides.
pub fn scratch_bytes(isa: Isa, sizes: [usize; 3], a: DType) -> usize {
    strategy::most_bytes(KernelSet::of(isa).reading(a), sizes)
}

/// `c = scale * a b`, never reading `c`.
///
/// # Safety
/// `a` (m x k) and `b` (k x n) are written, and are of one float type, or f32 and a half type. `c`
/// (m x n) is of `a`'s type, or f32 for a half type, and is exclusive. So is `scratch`, which is
/// aligned to 64 and as big as [`scratch_bytes`] says.
pub unsafe fn multiply(
    isa: Isa,
    sizes: [usize; 3],
    scale: f64,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    scratch: *mut u8,
) {
    if sizes[0] == 0 || sizes[2] == 0 {
        return;
    }
    let product =
        Product { sizes, a, b, packing: None, scale, output: Output::plain(c) }.oriented();
    let strategy = Strategy::new(KernelSet::of(isa), &product, false);
    debug_assert!(strategy.lent_bytes() <= scratch_bytes(isa, sizes, a.dtype));
    // SAFETY: the caller's promise.
    unsafe {
        blocks::multiply(&strategy, &product, [0..product.sizes[0], 0..product.sizes[2]], scratch)
    }
}

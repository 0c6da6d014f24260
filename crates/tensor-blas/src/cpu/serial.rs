//! A product and its parts on the calling thread, with no checks, for sibling crates' parallel tasks.

use tensor_core::backend::RawView;
use tensor_core::{DType, Isa};

use super::blocks;
pub use super::extremes::sum_of_products;
use super::kernels::KernelSet;
pub use super::kernels::{Clamp, Wide, gather, scatter};
use super::path::{MOST_SUMS, Path};
pub use super::product::{Matrix, Output, pieces};
use super::product::{Part, Product};
use super::strategy::{MOST_A, Strategy};
pub use super::tiles::{Pass, Tiles};

/// The most that a thread's panel of `b` takes.
const MOST_PANEL: usize = 512 << 10;

/// A multiple of 64 that is enough scratch for these sizes and all smaller ones, with any strides.
/// Callers ask on every call, so this is a quick formula and not the tight bound of a plan.
pub fn scratch_bytes(isa: Isa, [m, k, n]: [usize; 3], a: DType) -> usize {
    let kernels = KernelSet::of(isa).reading(a);
    let bytes = |rows: usize, len: usize| {
        rows.saturating_mul(len.saturating_mul(kernels.size).saturating_add(256))
    };
    // A product of up to four columns may be computed as its transpose.
    let a = bytes(m.max(4), k).min(MOST_A);
    let panel = (k.min(MOST_PANEL) + 2) * kernels.width() * kernels.size;
    let sums = bytes(m, n).max(bytes(4, m)).min(MOST_SUMS);
    let totals = if Path::Streams.has_totals(kernels, k, false) { 2 * sums + 64 } else { 0 };
    (a + panel.min(MOST_PANEL) + sums + totals).next_multiple_of(64) + 128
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
    let strategy = Strategy::new(KernelSet::of(isa), &product);
    debug_assert!(strategy.lent_bytes() <= scratch_bytes(isa, sizes, a.dtype));
    let whole = Part { rows: 0..product.sizes[0], columns: 0..product.sizes[2] };
    // SAFETY: the strategy is this product's, and `scratch_bytes` covers any strategy for these sizes.
    unsafe { blocks::multiply(&strategy, &product, whole, scratch) }
}

/// Applies an output's addends and activation to `[rows, columns]` of complete, scaled sums, and writes them.
///
/// # Safety
/// `sums` are written, in the type that the output's is computed in, and have adjacent columns. The output's
/// matrices have that size. Its `c` is exclusive, and written if it accumulates.
#[inline]
pub unsafe fn finish(isa: Isa, sums: Matrix, size: [usize; 2], output: &Output) {
    // SAFETY: the kernel is that of the output's type, and asks what this function does.
    unsafe { (KernelSet::of(isa).reading(output.c.dtype).finish)(sums, size, output) }
}

/// The column that one of a gather's indices names, among `n`.
///
/// # Safety
/// The indices are on the host, and one of them is at `offset`.
pub unsafe fn column_at(indices: RawView<'_>, offset: isize, n: usize) -> usize {
    let first = indices.ptr();
    // SAFETY: the index is written, and each arm reads the type that it has.
    let index = unsafe {
        match indices.dtype() {
            DType::U32 => first.cast::<u32>().offset(offset).read().into(),
            DType::I32 => first.cast::<i32>().offset(offset).read().into(),
            _ => first.cast::<i64>().offset(offset).read(),
        }
    };
    (if index < 0 { index + n as i64 } else { index }) as usize
}

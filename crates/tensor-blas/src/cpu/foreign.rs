//! A product as calls of a system BLAS. An operand that it cannot read where it lies is copied to
//! scratch a block at a time, and so are sums that it cannot write.

use std::ffi::c_int;

use tensor_core::{DType, Isa};

use super::extremes::scale_fits;
use super::kernels::KernelSet;
use super::product::{Matrix, Output, Product, pieces};
use super::products::Products;
use super::strategy::BlockSize;
use crate::SystemBlas;
use crate::backend::{Problem, StrideVariation, Variation};

/// The side of a block. Three of them in f64 stay under 4 MiB.
const SIDE: usize = 384;
const ROW_MAJOR: c_int = 101;
const AS_IS: c_int = 111;
const TRANSPOSED: c_int = 112;

/// Weights are one panel, a plain matrix, padded so that any instruction set can read whole vectors.
pub(crate) fn packed_width(n: usize) -> usize {
    n.max(1).next_multiple_of(64)
}

/// How the BLAS reads `[rows, columns]` of a matrix, if it can: its flag and its leading dimension.
fn describe(matrix: Matrix, [rows, columns]: [usize; 2]) -> Option<(c_int, c_int)> {
    let leading = |[outer, inner]: [isize; 2], count: usize, len: usize| {
        let outer = if count == 1 { len as isize } else { outer };
        // Some libraries compute offsets in 32 bits.
        let near =
            outer.checked_mul(count as isize).is_some_and(|reach| reach <= c_int::MAX as isize);
        ((inner == 1 || len == 1) && outer >= len as isize && near).then_some(outer as c_int)
    };
    let as_is = leading(matrix.strides, rows, columns).map(|stride| (AS_IS, stride));
    let transposed =
        || leading(matrix.t().strides, columns, rows).map(|stride| (TRANSPOSED, stride));
    as_is.or_else(transposed).filter(|_| matrix.dtype.size() > 2)
}

/// The size of a block, and where in the scratch each operand's block is staged, if it is.
struct Staging {
    real: DType,
    block: BlockSize,
    a: Option<Room>,
    b: Option<Room>,
    sums: Option<Room>,
    bytes: usize,
}

#[derive(Clone, Copy)]
struct Room {
    offset: usize,
    row_stride: usize,
}

impl Staging {
    /// An operand whose strides may vary is staged, since the BLAS may not be able to take them.
    fn new(product: &Product, variation: &Variation) -> Staging {
        let Product { sizes: [m, k, n], a, b, packing, output, .. } = *product;
        let real = if a.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let unknown = |x: StrideVariation| !x.contiguous && x.matrix.contains(&true);
        let n = n.min(packing.unwrap_or(n));
        let stages_a = k > 0 && (unknown(variation.a) || describe(a, [m, k]).is_none());
        let stages_b = k > 0 && (unknown(variation.b) || describe(b, [k, n]).is_none());
        let stages_sums = unknown(variation.c)
            || !matches!(describe(output.c, [m, n]), Some((AS_IS, _)))
            || output.c.strides[1] != 1
            || output.accumulate && output.activation.is_some()
            || skips(product, real);
        let cut = |size: usize, staged: bool| if staged { size.min(SIDE) } else { size };
        let block = BlockSize {
            rows: cut(m, stages_a || stages_sums),
            depth: cut(k.max(1), stages_a || stages_b),
            columns: cut(n, stages_b || stages_sums),
        };
        let mut bytes = 0;
        let mut room = |rows: usize, columns: usize| {
            let room = Room { offset: bytes, row_stride: columns.next_multiple_of(16) };
            bytes += rows * room.row_stride * real.size();
            room
        };
        let a = stages_a.then(|| room(block.rows, block.depth));
        let b = stages_b.then(|| room(block.depth, block.columns));
        let sums = stages_sums.then(|| room(block.rows, block.columns));
        Staging { real, block, a, b, sums, bytes }
    }
}

/// Whether the scale is ours to apply. A BLAS would round it, and for a zero would skip the sums, and
/// with them any NaN in the operands.
fn skips(product: &Product, real: DType) -> bool {
    product.sizes[1] == 0 || product.scale == 0.0 || !scale_fits(product.scale, real)
}

pub(crate) fn scratch_bytes(problem: &Problem<'_>) -> usize {
    Staging::new(&Products::unfolded(problem).first, &Variation::default()).bytes
}

/// What the BLAS can read in place it can also read at smaller sizes, so only a `k` of zero, which
/// moves the sums to scratch, can need more than the largest problem does.
pub(crate) fn scratch_bound(largest: &Problem<'_>, variation: &Variation) -> usize {
    let (product, [m, k, n]) = (Products::unfolded(largest).first, largest.sizes);
    let bytes = |k| Staging::new(&Product { sizes: [m, k, n], ..product }, variation).bytes;
    bytes(k).max(if variation.sizes[1] { bytes(0) } else { 0 })
}

/// # Safety
/// As for [`BlasKernels::matmul`](crate::backend::BlasKernels::matmul), with [`scratch_bytes`].
pub(crate) unsafe fn multiply(
    blas: &SystemBlas,
    isa: Isa,
    problem: &Problem<'_>,
    scratch: *mut u8,
) {
    let (products, set) = (Products::unfolded(problem), KernelSet::of(isa));
    let (walk, staging) = (products.walk(), Staging::new(&products.first, &Variation::default()));
    let in_scratch =
        |room: Room| Matrix::rows(scratch.wrapping_add(room.offset), staging.real, room.row_stride);
    let stage = |block: Matrix, size: [usize; 2], room: Option<Room>| {
        let Some(copy) = room.map(in_scratch) else { return block };
        // SAFETY: both calls below pass a block of a written operand, with the room laid out for it.
        unsafe { (set.reading(block.dtype).widen)(block, size, copy) };
        copy
    };
    let ([m, k, n], block, apart) = (products.first.sizes, staging.block, staging.sums.is_some());
    for product in (0..walk.count()).map(|index| products.get(&walk, index)) {
        let skipped = skips(&product, staging.real);
        // A block of columns never straddles two panels of packed weights.
        let panels = pieces(0..n, product.packing.unwrap_or(n));
        for columns in panels.flat_map(|panel| pieces(panel, block.columns)) {
            for rows in pieces(0..m, block.rows) {
                let output = product.output.map(|x| x.at(rows.start, columns.start));
                let (sums, size) =
                    (staging.sums.map_or(output.c, in_scratch), [rows.len(), columns.len()]);
                for inner in pieces(0..k, block.depth) {
                    let (a, b) = (
                        product.a.at(rows.start, inner.start),
                        product.b_at(inner.start, columns.start),
                    );
                    let a = stage(a, [rows.len(), inner.len()], staging.a);
                    let b = stage(b, [inner.len(), columns.len()], staging.b);
                    let add = inner.start > 0 || !apart && output.accumulate;
                    let scale = if skipped { 1.0 } else { product.scale };
                    // SAFETY: whatever `describe` refuses is staged. The sums are in `c` or the scratch,
                    // both exclusive, and are added to only where they are written.
                    unsafe {
                        gemm(
                            blas,
                            [rows.len(), inner.len(), columns.len()],
                            [a, b, sums],
                            scale,
                            add,
                        )
                    };
                }
                if skipped {
                    // SAFETY: a skipped scale puts the sums in scratch, which `gemm` wrote unless `k` is 0.
                    unsafe { scale_sums(sums, size, product.scale, k > 0) };
                }
                if apart || output.has_epilogue() {
                    let output = Output { accumulate: apart && output.accumulate, ..output };
                    // SAFETY: the sums are complete, and `output` is this block of the exclusive `c`.
                    unsafe { (set.reading(output.c.dtype).finish)(sums, size, &output) };
                }
            }
        }
    }
}

/// # Safety
/// The sums are exclusive, and valid if `written`. Otherwise they count as zero.
unsafe fn scale_sums(sums: Matrix, [rows, columns]: [usize; 2], scale: f64, written: bool) {
    for sum in (0..rows * columns).map(|i| sums.at(i / columns, i % columns)) {
        // SAFETY: the element is one of the sums, and is read only if it is written.
        unsafe { sum.write(scale * if written { sum.read() } else { 0.0 }) };
    }
}

/// # Safety
/// The matrices have these sizes, none zero, and one type, and [`describe`] accepts them. The last is
/// exclusive and row-major, and written if `add`.
unsafe fn gemm(
    blas: &SystemBlas,
    [m, k, n]: [usize; 3],
    [a, b, c]: [Matrix; 3],
    scale: f64,
    add: bool,
) {
    let [(for_a, lda), (for_b, ldb), (_, ldc)] = [(a, [m, k]), (b, [k, n]), (c, [m, n])]
        .map(|(x, size)| describe(x, size).expect("it was staged if not"));
    let ([m, k, n], beta) = ([m, k, n].map(|size| size as c_int), u8::from(add));
    // SAFETY: the routine is for the matrices' type. `describe` gave leading dimensions that stay
    // inside each matrix, and found that its offsets fit in a `c_int`.
    unsafe {
        macro_rules! call {
            ($routine:expr, $alpha:expr) => {{
                let (a, b, c, beta) = (a.ptr.cast(), b.ptr.cast(), c.ptr.cast(), beta.into());
                $routine(ROW_MAJOR, for_a, for_b, m, n, k, $alpha, a, lda, b, ldb, beta, c, ldc)
            }};
        }
        if c.dtype == DType::F64 {
            call!(blas.double, scale)
        } else {
            call!(blas.single, scale as f32)
        }
    }
}

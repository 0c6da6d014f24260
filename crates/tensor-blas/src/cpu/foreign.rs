//! A product as calls of a system BLAS. An operand that it cannot read where it lies is copied to
//! scratch a block at a time, and so are sums that it cannot write.

use std::ffi::c_int;

use tensor_core::{DType, Isa};

use super::blocks::pieces;
use super::extremes::scale_fits;
use super::kernels::{KernelSet, Kernels};
use super::product::{Matrix, Output, Product};
use super::products::Products;
use crate::SystemBlas;
use crate::backend::{Problem, Variation};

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

/// Which of `a`, `b` and the sums are in scratch, and how big the blocks are.
struct Staging {
    real: DType,
    staged: [bool; 3],
    block: [usize; 3],
}

impl Staging {
    /// `unknown` says which of `a`, `b` and `c` may have other strides, which the BLAS cannot take.
    fn new(product: &Product, unknown: [bool; 3]) -> Staging {
        let Product { sizes: [m, k, n], a, b, packing, output, .. } = *product;
        let real = if a.dtype == DType::F64 { DType::F64 } else { DType::F32 };
        let (reads, k, n) = (k > 0, k.max(1), n.min(packing.unwrap_or(n)));
        let staged = [
            reads && (unknown[0] || describe(a, [m, k]).is_none()),
            reads && (unknown[1] || describe(b, [k, n]).is_none()),
            unknown[2]
                || !matches!(describe(output.c, [m, n]), Some((AS_IS, _)))
                || output.c.strides[1] != 1
                || output.accumulate && output.activation.is_some()
                || skips(product, real),
        ];
        let cut = |size: usize, users: [usize; 2]| {
            if users.iter().any(|&i| staged[i]) { size.min(SIDE) } else { size }
        };
        Staging { real, staged, block: [cut(m, [0, 2]), cut(k, [0, 1]), cut(n, [1, 2])] }
    }

    /// Each staged block's offset and row stride, and the bytes of them all.
    fn arrange(&self) -> ([(usize, usize); 3], usize) {
        let ([m, k, n], mut end) = (self.block, 0);
        let places = [(0, m, k), (1, k, n), (2, m, n)].map(|(i, rows, columns)| {
            let (start, stride) = (end, columns.next_multiple_of(16));
            end += if self.staged[i] { rows * stride * self.real.size() } else { 0 };
            (start, stride)
        });
        (places, end)
    }
}

/// Whether the scale is ours to apply. A BLAS would round it, and for a zero would skip the sums, and
/// with them any NaN in the operands.
fn skips(product: &Product, real: DType) -> bool {
    product.sizes[1] == 0 || product.scale == 0.0 || !scale_fits(product.scale, real)
}

pub(crate) fn scratch_bytes(problem: &Problem<'_>) -> usize {
    Staging::new(&Products::unfolded(problem).first, [false; 3]).arrange().1
}

/// What the BLAS can read in place it can also read at smaller sizes, so only a `k` of zero, which
/// moves the sums to scratch, can need more than the largest problem does.
pub(crate) fn scratch_bound(largest: &Problem<'_>, variation: &Variation) -> usize {
    let unknown =
        [variation.a, variation.b, variation.c].map(|x| !x.contiguous && x.matrix.contains(&true));
    let (product, [m, k, n]) = (Products::unfolded(largest).first, largest.sizes);
    let bytes = |k| Staging::new(&Product { sizes: [m, k, n], ..product }, unknown).arrange().1;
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
    let (walk, staging) = (products.walk(), Staging::new(&products.first, [false; 3]));
    let [room_a, room_b, room_sums] = staging.arrange().0.map(|(offset, stride)| Matrix {
        ptr: scratch.wrapping_add(offset),
        dtype: staging.real,
        strides: [stride as isize, 1],
    });
    let ([m, k, n], [height, depth, breadth]) = (products.first.sizes, staging.block);
    for product in (0..walk.count()).map(|index| products.get(&walk, index)) {
        let (skipped, apart) = (skips(&product, staging.real), staging.staged[2]);
        // A block of columns never straddles two panels of packed weights.
        let columns =
            pieces(0..n, product.packing.unwrap_or(n)).flat_map(|panel| pieces(panel, breadth));
        for (columns, rows) in columns
            .flat_map(|columns| pieces(0..m, height).map(move |rows| (columns.clone(), rows)))
        {
            let output = product.output.map(|x| x.at(rows.start, columns.start));
            let sums = if apart { room_sums } else { output.c };
            // SAFETY: the caller's promise. Each block is inside its matrix and fits its room.
            unsafe {
                let stage = |i: usize, block: Matrix, size: [usize; 2], room: Matrix| {
                    let kernels: &Kernels = set.reading(block.dtype);
                    staging.staged[i]
                        .then(|| (kernels.widen)(block, size, room))
                        .map_or(block, |()| room)
                };
                for inner in pieces(0..k, depth) {
                    let a = stage(
                        0,
                        product.a.at(rows.start, inner.start),
                        [rows.len(), inner.len()],
                        room_a,
                    );
                    let b = stage(
                        1,
                        product.b_at(inner.start, columns.start),
                        [inner.len(), columns.len()],
                        room_b,
                    );
                    let add = inner.start > 0 || !apart && output.accumulate;
                    let scale = if skipped { 1.0 } else { product.scale };
                    gemm(blas, [rows.len(), inner.len(), columns.len()], [a, b, sums], scale, add);
                }
                if skipped {
                    scale_sums(sums, [rows.len(), columns.len()], product.scale, k > 0);
                }
                if apart || output.has_epilogue() {
                    let output = Output { accumulate: apart && output.accumulate, ..output };
                    (set.reading(output.c.dtype).finish)(
                        sums,
                        [rows.len(), columns.len()],
                        &output,
                    );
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
    // SAFETY: the caller's promise.
    unsafe {
        if c.dtype == DType::F64 {
            let (a, b, c) = (a.ptr.cast(), b.ptr.cast(), c.ptr.cast());
            (blas.double)(
                ROW_MAJOR,
                for_a,
                for_b,
                m,
                n,
                k,
                scale,
                a,
                lda,
                b,
                ldb,
                beta.into(),
                c,
                ldc,
            );
        } else {
            let (a, b, c, scale) = (a.ptr.cast(), b.ptr.cast(), c.ptr.cast(), scale as f32);
            (blas.single)(
                ROW_MAJOR,
                for_a,
                for_b,
                m,
                n,
                k,
                scale,
                a,
                lda,
                b,
                ldb,
                beta.into(),
                c,
                ldc,
            );
        }
    }
}

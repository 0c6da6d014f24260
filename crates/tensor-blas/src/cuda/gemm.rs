//! A product in cuBLASLt's terms, if it has any: `d = scale a b + c + bias`, in column order.

use super::product::{Matrix, Product, is_half};
use crate::backend::BATCH_RANK;

/// cuBLASLt takes one batch axis, and the others become calls. Past this many, one launch of our
/// own kernel is likely to be quicker.
pub(super) const MOST_CALLS: usize = 256;
/// Releases of cuBLASLt have been reported to fault on a bias that is less aligned.
const BIAS_ALIGN: usize = 16;

/// Part of the caller's scratch, aligned to 256.
#[derive(Clone, Copy)]
pub(super) struct Workspace {
    pub ptr: *mut u8,
    pub bytes: usize,
}

/// A matrix as cuBLASLt reads it.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub matrix: Matrix,
    /// The rows and columns as they are stored, before any transposing.
    pub stored: [usize; 2],
    /// The step from a stored column to the next.
    pub leading: usize,
    pub transposed: bool,
}

impl Side {
    /// A matrix whose columns are packed, and neither overlap nor run backwards.
    fn in_columns(matrix: Matrix, [rows, columns]: [usize; 2]) -> Option<Side> {
        let leading = if columns == 1 { rows } else { usize::try_from(matrix.strides[1]).ok()? };
        let fits = (rows == 1 || matrix.strides[0] == 1) && leading >= rows;
        let small = leading.max(columns) <= i32::MAX as usize && matrix.batch_strides[0] >= 0;
        (fits && small).then_some(Side {
            matrix,
            stored: [rows, columns],
            leading,
            transposed: false,
        })
    }

    fn either_way(matrix: Matrix, [rows, columns]: [usize; 2]) -> Option<Side> {
        let transposed = || Side::in_columns(matrix.t(), [columns, rows]);
        Side::in_columns(matrix, [rows, columns])
            .or_else(|| transposed().map(|side| Side { transposed: true, ..side }))
    }

    /// The power of two, up to 256, that divides the address of every matrix in the batch.
    pub fn alignment(&self) -> u32 {
        let Matrix { ptr, dtype, batch_strides, .. } = self.matrix;
        let steps = batch_strides.iter().map(|step| step.unsigned_abs() * dtype.size());
        1 << steps.fold(ptr.addr() | 256, |all, step| all | step).trailing_zeros()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Gemm {
    pub batch: [usize; BATCH_RANK],
    pub a: Side,
    pub b: Side,
    pub c: Option<Side>,
    pub d: Side,
    /// One element for each row of `d`, packed.
    pub bias: Option<*mut u8>,
    pub scale: f64,
}

impl Gemm {
    /// The scaled product alone, into `to`.
    pub fn plain(product: &Product, to: Matrix) -> Option<Gemm> {
        Gemm::new(product, to, None, None)
    }

    /// All of the product, if its addends are at most a vector and, unless it is of a half type,
    /// a matrix.
    pub fn fused(product: &Product) -> Option<Gemm> {
        if product.activation.is_some() {
            return None;
        }
        let Product { c, bias, residual, accumulate, .. } = *product;
        let attempt = |vector: Option<Matrix>, third: Option<Matrix>| {
            let mut matrices = [residual, accumulate.then_some(c), third].into_iter().flatten();
            let addend = if is_half(c.dtype) { None } else { matrices.next() };
            matrices.next().is_none().then(|| Gemm::new(product, c, addend, vector)).flatten()
        };
        attempt(bias, None).or_else(|| attempt(None, bias))
    }

    fn new(product: &Product, d: Matrix, c: Option<Matrix>, bias: Option<Matrix>) -> Option<Gemm> {
        let Product { sizes: [m, k, n], batch, a, b, scale, .. } = *product;
        if batch[0] > i32::MAX as usize || product.count() / batch[0] > MOST_CALLS {
            return None;
        }
        let oriented =
            |[m, n]: [usize; 2], [a, b, d]: [Matrix; 3], [c, bias]: [Option<Matrix>; 2]| {
                let is_vector = |x: Matrix| {
                    (m == 1 || x.strides[0] == 1)
                        && (n == 1 || x.strides[1] == 0)
                        && x.batch_strides == [0; BATCH_RANK]
                        && x.ptr.addr().is_multiple_of(BIAS_ALIGN)
                };
                bias.is_none_or(is_vector).then_some(())?;
                Some(Gemm {
                    batch,
                    a: Side::either_way(a, [m, k])?,
                    b: Side::either_way(b, [k, n])?,
                    c: c.map_or(Some(None), |c| Side::in_columns(c, [m, n]).map(Some))?,
                    d: Side::in_columns(d, [m, n])?,
                    bias: bias.map(|bias| bias.ptr),
                    scale,
                })
            };
        // A row-major result is the column-major transpose, which is b^T a^T.
        let addends = [c, bias].map(|x| x.map(Matrix::t));
        oriented([n, m], [b.t(), a.t(), d.t()], addends)
            .or_else(|| oriented([m, n], [a, b, d], [c, bias]))
    }

    /// Tells apart all the calls that one problem can come to, whatever its addresses: which addends
    /// they have, their alignments, and for a product in parts, the part's size.
    pub fn variant(&self) -> u64 {
        let bias = self.bias.map(|ptr| (ptr.addr() | 256).trailing_zeros());
        let sides = [Some(self.a), Some(self.b), self.c, Some(self.d)];
        let alignments = sides.map(|side| side.map(|side| side.alignment().ilog2()));
        let codes = alignments.into_iter().chain([bias]).map(|log| log.map_or(15, u64::from));
        codes.fold(self.d.stored[1] as u64, |all, code| all << 4 | code)
    }
}

//! One matrix product, with no batch.

use std::ops::Range;

use tensor_core::{DType, Element, with_float};

use crate::Activation;

/// A product of up to this many columns, and at least this depth, is computed as its transpose.
pub(super) const FEW_COLUMNS: usize = 4;
pub(super) const TRANSPOSING_DEPTH: usize = 32;

/// A strided matrix on the host. Its size is known from elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// The first element.
    pub ptr: *mut u8,
    /// The element type.
    pub dtype: DType,
    /// The steps to the next row and to the next column, in elements.
    pub strides: [isize; 2],
}

// SAFETY: an address alone; each `unsafe` access through it answers for its own thread safety.
unsafe impl Send for Matrix {}
// SAFETY: sharing the address gives no access to the elements without `unsafe`.
unsafe impl Sync for Matrix {}

impl Matrix {
    /// A matrix with adjacent columns, whose rows are `row_stride` elements apart.
    #[inline(always)]
    pub fn rows(ptr: *mut u8, dtype: DType, row_stride: usize) -> Matrix {
        Matrix { ptr, dtype, strides: [row_stride as isize, 1] }
    }

    /// The part from this row and column on.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Matrix {
        let down = (row as isize).wrapping_mul(self.strides[0]);
        self.offset(down.wrapping_add((column as isize).wrapping_mul(self.strides[1])))
    }

    /// The matrix that starts this many elements further on.
    #[inline(always)]
    pub fn offset(self, elements: isize) -> Matrix {
        let bytes = elements.wrapping_mul(self.dtype.size() as isize);
        Matrix { ptr: self.ptr.wrapping_offset(bytes), ..self }
    }

    /// The strides in bytes. That of an axis of size 1 can be anything, hence the wrapping.
    #[inline(always)]
    pub(super) fn steps(self) -> [isize; 2] {
        self.strides.map(|stride| stride.wrapping_mul(self.dtype.size() as isize))
    }

    /// The first element.
    ///
    /// # Safety
    /// It is written.
    #[inline]
    pub unsafe fn read(self) -> f64 {
        // SAFETY: the element is written, and this is its type.
        with_float!(self.dtype, T => unsafe { self.ptr.cast::<T>().read() }.cast())
    }

    /// Stores `value`, rounded.
    ///
    /// # Safety
    /// The first element is exclusive.
    #[inline]
    pub unsafe fn write(self, value: f64) {
        // SAFETY: the element is exclusive, and this is its type.
        with_float!(self.dtype, T => unsafe { self.ptr.cast::<T>().write(value.cast()) });
    }

    /// The transpose.
    pub fn t(self) -> Matrix {
        Matrix { strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// What happens to the scaled sums: `c = activation(sums + bias) + residual`, or `c +=` that.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the formula names the fields")]
pub struct Output {
    pub c: Matrix,
    pub bias: Option<Matrix>,
    pub activation: Option<Activation>,
    pub residual: Option<Matrix>,
    pub accumulate: bool,
}

impl Output {
    /// `c` gets the sums as they are.
    #[inline]
    pub fn plain(c: Matrix) -> Output {
        Output { c, bias: None, activation: None, residual: None, accumulate: false }
    }

    /// The same output, with each matrix changed by `f`.
    #[inline]
    pub fn map(self, f: impl Fn(Matrix) -> Matrix) -> Output {
        Output { c: f(self.c), bias: self.bias.map(&f), residual: self.residual.map(&f), ..self }
    }

    pub(super) fn has_epilogue(&self) -> bool {
        self.bias.is_some() || self.activation.is_some() || self.residual.is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Product {
    /// `[m, k, n]`; only `k` can be zero.
    pub sizes: [usize; 3],
    pub a: Matrix,
    /// The right operand, or the first panel of packed weights.
    pub b: Matrix,
    /// The width of a panel, if `b` is packed.
    pub packing: Option<usize>,
    pub scale: f64,
    pub output: Output,
}

impl Product {
    /// The part of `b` from this row and column to the end of its panel.
    #[inline]
    pub fn b_at(&self, row: usize, column: usize) -> Matrix {
        match self.packing {
            // Where there are several panels, their width is a power of two.
            Some(width) if column >= width => {
                self.b.at((column >> width.ilog2()) * self.sizes[1] + row, column & (width - 1))
            }
            _ => self.b.at(row, column),
        }
    }

    /// The same result by way of its transpose, where that turns a few columns into a few rows,
    /// which have kernels of their own. The strides of axes of size 1 become those that suit.
    pub fn oriented(mut self) -> Product {
        let [m, k, n] = self.sizes;
        if n <= FEW_COLUMNS && m > n && k >= TRANSPOSING_DEPTH && self.packing.is_none() {
            let (a, b, output) = (self.b.t(), self.a.t(), self.output.map(Matrix::t));
            self = Product { sizes: [n, k, m], a, b, output, ..self };
        }
        if self.sizes[2] == 1 {
            self.b.strides[1] = 1;
            self.output = self.output.map(|x| Matrix { strides: [x.strides[0], 1], ..x });
        }
        if k == 1 {
            self.a.strides[1] = 1;
        }
        self
    }
}

/// Some rows and columns of a product's result.
pub(super) struct Part {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// Cuts `range` into pieces of `size`, of which the last may be shorter.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + size);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

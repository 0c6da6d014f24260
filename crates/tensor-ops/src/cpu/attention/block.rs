//! One task's share of an attention: its matrices and its work memory.

use std::marker::PhantomData;
use std::ops::Range;

use tensor_blas::serial::{self, Matrix};

use super::plan::{Blocking, Part};

/// Some queries of one head, with work memory of their own. Its matrices start at its first query.
///
/// The steps that take a block are `unsafe`, and need a *valid* one. Its matrices have the plan's sizes, and
/// all but `out` are written. All but the mask hold the step's `T`. Its memory is aligned and has the plan's
/// bytes, and no other thread uses that or its rows of `out`.
pub(super) struct Block<'a> {
    pub(super) plan: &'a Blocking,
    /// Which of the head's queries these are.
    pub(super) queries: Range<usize>,
    pub(super) q: Matrix,
    pub(super) k: Matrix,
    pub(super) v: Matrix,
    pub(super) mask: Option<Checked<'a, bool>>,
    pub(super) bias: Option<Matrix>,
    pub(super) causal: bool,
    pub(super) scale: f64,
    pub(super) out: Matrix,
    pub(super) memory: *mut u8,
}

impl Block<'_> {
    #[inline(always)]
    pub(super) fn rows(&self) -> usize {
        self.queries.len()
    }

    /// How many keys, from the first, causality leaves to `row`.
    #[inline(always)]
    pub(super) fn reach(&self, row: usize) -> usize {
        let later_queries = self.plan.queries - 1 - (self.queries.start + row);
        self.plan.keys.saturating_sub(if self.causal { later_queries } else { 0 })
    }

    /// Whether `row` attends to `key`.
    pub(super) fn attends(&self, row: usize, key: usize) -> bool {
        key < self.reach(row) && self.mask.is_none_or(|mask| mask.get(row, key))
    }

    /// How many keys, from the first, any row can reach.
    #[inline(always)]
    pub(super) fn keys(&self) -> usize {
        self.reach(self.rows() - 1)
    }

    #[inline(always)]
    pub(super) fn part<R>(&self, part: Part) -> *mut R {
        self.memory.wrapping_add(self.plan.starts[part as usize]).cast()
    }

    /// A part as a matrix of the type that is computed in.
    pub(super) fn matrix(&self, part: Part, pitch: usize) -> Matrix {
        Matrix { ptr: self.part(part), dtype: self.plan.real, strides: [pitch as isize, 1] }
    }

    /// # Safety
    /// The block is valid. The matrices are as [`serial::multiply`] requires, with sizes
    /// that the plan has allowed for.
    pub(super) unsafe fn multiply(&self, sizes: [usize; 3], scale: f64, [a, b, c]: [Matrix; 3]) {
        // SAFETY: `Part::Blas` is aligned, is this thread's own, and has the scratch of the largest
        // product that the plan allows for.
        unsafe { serial::multiply(self.plan.isa, sizes, scale, a, b, c, self.part(Part::Blas)) }
    }
}

/// The part of `matrix` from this row and column on.
pub(super) fn part_from(matrix: Matrix, row: usize, column: usize) -> Matrix {
    let offset = row as isize * matrix.strides[0] + column as isize * matrix.strides[1];
    Matrix { ptr: matrix.ptr.wrapping_offset(offset * matrix.dtype.size() as isize), ..matrix }
}

/// The address of an element of `matrix`, whose type is `T`.
#[inline(always)]
pub(super) fn element<T>(matrix: Matrix, row: usize, column: usize) -> *mut T {
    let offset = row as isize * matrix.strides[0] + column as isize * matrix.strides[1];
    matrix.ptr.cast::<T>().wrapping_offset(offset)
}

/// A written matrix of `T`, whose reads are checked against its size.
#[derive(Clone, Copy)]
pub(super) struct Checked<'a, T> {
    matrix: Matrix,
    rows: usize,
    columns: usize,
    elements: PhantomData<&'a T>,
}

impl<T: Copy> Checked<'_, T> {
    /// # Safety
    /// The matrix has this many rows and columns of written `T`s, which no other thread changes while the
    /// result is in use.
    pub(super) unsafe fn new(matrix: Matrix, rows: usize, columns: usize) -> Self {
        Checked { matrix, rows, columns, elements: PhantomData }
    }

    pub(super) fn matrix(self) -> Matrix {
        self.matrix
    }

    #[inline(always)]
    pub(super) fn get(self, row: usize, column: usize) -> T {
        assert!(row < self.rows && column < self.columns);
        // SAFETY: the element is within the size that `new` was given.
        unsafe { element::<T>(self.matrix, row, column).read() }
    }

    /// Calls `visit` with each of `targets`, and the element of `row` in the same column.
    #[inline(always)]
    pub(super) fn zip_row<U>(self, row: usize, targets: &mut [U], visit: impl Fn(&mut U, T)) {
        assert!(row < self.rows && targets.len() <= self.columns);
        let (first, [_, step]) = (element::<T>(self.matrix, row, 0), self.matrix.strides);
        // SAFETY: the row is one of the matrix's, and has an element for each target.
        unsafe {
            // A step that is known to be 1 lets the compiler use vectors.
            if step == 1 {
                for (column, target) in targets.iter_mut().enumerate() {
                    visit(target, first.add(column).read());
                }
            } else {
                for (column, target) in targets.iter_mut().enumerate() {
                    visit(target, first.offset(column as isize * step).read());
                }
            }
        }
    }
}

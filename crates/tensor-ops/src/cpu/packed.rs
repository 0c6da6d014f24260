//! Rows and columns that are known to be in bounds, so that the vector code which uses them is safe.
//!
//! A kernel makes one from its pointers, and every access after that is checked. The checks compare lengths
//! that do not change within a loop, so the compiler moves them out of it.

use std::marker::PhantomData;

use tensor_simd::{Lanes, Simd};

use super::vectors::{Span, Wide, for_vectors, largest, sums};

/// The elements of a span, in the type that they are computed in. Lanes past the span are zero.
#[inline(always)]
pub(super) fn load<S: Simd, T: Lanes>(row: &[T], span: Span<Wide<T, S>>) -> Wide<T, S> {
    // SAFETY: `start_in` has checked that the span's lanes are within the slice.
    unsafe { T::load_n::<S>(row.as_ptr().add(span.start_in(row.len())), span.lanes()) }
}

/// A packed row of an operand, and the row of the result that it gives. Slices cannot stand for the two,
/// because they may be the same elements, and the result may be unwritten.
#[derive(Clone, Copy)]
pub(super) struct Row<'a, T> {
    from: *const T,
    to: *mut T,
    len: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a, T: Lanes> Row<'a, T> {
    /// # Safety
    /// For `'a`, `from` has `len` written elements of `T`, and `to` has room for as many. No other thread
    /// changes the first or uses the second, and no reference points into `to`.
    #[inline(always)]
    pub(super) unsafe fn new(from: *const u8, to: *mut u8, len: usize) -> Self {
        Row { from: from.cast(), to: to.cast(), len, memory: PhantomData }
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.len
    }

    /// The `N` sums of the `terms` of the operand's vectors.
    #[inline(always)]
    pub(super) fn sums<S: Simd, const N: usize>(
        self,
        terms: impl Fn(Wide<T, S>) -> [Wide<T, S>; N],
    ) -> [f64; N] {
        sums(
            self.len,
            #[inline(always)]
            |span| terms(self.load::<S>(span)),
        )
    }

    /// The largest `key` of the operand's elements that is not NaN, or `-inf`.
    #[inline(always)]
    pub(super) fn largest<S: Simd>(self, key: impl Fn(Wide<T, S>) -> Wide<T, S>) -> T::Real {
        largest(
            self.len,
            #[inline(always)]
            |span| key(self.load::<S>(span)),
        )
    }

    /// Writes `function` of each of the operand's vectors to the result.
    #[inline(always)]
    pub(super) fn map<S: Simd>(
        self,
        function: impl Fn(Wide<T, S>, Span<Wide<T, S>>) -> Wide<T, S>,
    ) {
        for_vectors(
            self.len,
            #[inline(always)]
            |span| self.store::<S>(span, function(self.load::<S>(span), span)),
        )
    }

    /// As [`Row::map`], but it gives the sum of what it wrote, and a row whose operand is those elements.
    #[inline(always)]
    pub(super) fn map_and_sum<S: Simd>(
        self,
        function: impl Fn(Wide<T, S>) -> Wide<T, S>,
    ) -> (f64, Row<'a, T>) {
        let [total] = sums(
            self.len,
            #[inline(always)]
            |span| {
                let y = function(self.load::<S>(span));
                self.store::<S>(span, y);
                [y]
            },
        );
        // `sums` has visited every span, so the whole of `to` is written.
        (total, Row { from: self.to, ..self })
    }

    #[inline(always)]
    fn load<S: Simd>(self, span: Span<Wide<T, S>>) -> Wide<T, S> {
        // SAFETY: `from` has `len` written elements, and `start_in` has checked the span against that.
        unsafe { T::load_n::<S>(self.from.add(span.start_in(self.len)), span.lanes()) }
    }

    #[inline(always)]
    fn store<S: Simd>(self, span: Span<Wide<T, S>>, y: Wide<T, S>) {
        // SAFETY: `to` has room for `len` elements, and `start_in` has checked the span against that.
        unsafe { T::store_n::<S>(y, self.to.add(span.start_in(self.len)), span.lanes()) }
    }
}

/// Strided rows of an operand that start one element apart, and their rows of the result, which do too. A
/// vector takes one element from each of several rows.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a, T> {
    /// The first element of every row.
    first: Row<'a, T>,
    /// The elements in a row.
    len: isize,
    from_step: isize,
    to_step: isize,
}

impl<'a, T: Lanes> Columns<'a, T> {
    /// # Safety
    /// `first` would also be a valid [`Row`] after each of `len - 1` moves by the steps, which are the
    /// operand's and the result's, in elements.
    #[inline(always)]
    pub(super) unsafe fn new(first: Row<'a, T>, len: usize, steps: [isize; 2]) -> Self {
        let [from_step, to_step] = steps;
        Columns { first, len: len as isize, from_step, to_step }
    }

    /// The number of rows.
    #[inline(always)]
    pub(super) fn count(self) -> usize {
        self.first.len
    }

    /// Visits the operand's elements of the `rows`, in order along them.
    #[inline(always)]
    pub(super) fn for_each<S: Simd>(
        self,
        rows: Span<Wide<T, S>>,
        mut visit: impl FnMut(Wide<T, S>),
    ) {
        for i in 0..self.len {
            visit(self.at(i).load::<S>(rows));
        }
    }

    /// Writes `function` of the operand's elements of the `rows` to the result.
    #[inline(always)]
    pub(super) fn map<S: Simd>(
        self,
        rows: Span<Wide<T, S>>,
        mut function: impl FnMut(Wide<T, S>) -> Wide<T, S>,
    ) -> Written<'a, S, T> {
        for i in 0..self.len {
            let row = self.at(i);
            row.store::<S>(rows, function(row.load::<S>(rows)));
        }
        let first = Row { from: self.first.to, ..self.first };
        Written { columns: Columns { first, from_step: self.to_step, ..self }, rows }
    }

    /// Element `i` of every row. `i` must be below `len`.
    #[inline(always)]
    fn at(self, i: isize) -> Row<'a, T> {
        let from = self.first.from.wrapping_offset(i * self.from_step);
        Row { from, to: self.first.to.wrapping_offset(i * self.to_step), ..self.first }
    }
}

/// The rows of a result that [`Columns::map`] has written, which can therefore be read.
pub(super) struct Written<'a, S: Simd, T: Lanes> {
    columns: Columns<'a, T>,
    rows: Span<Wide<T, S>>,
}

impl<S: Simd, T: Lanes> Written<'_, S, T> {
    /// Replaces each element with `function` of it.
    #[inline(always)]
    pub(super) fn update(self, function: impl FnMut(Wide<T, S>) -> Wide<T, S>) {
        self.columns.map::<S>(self.rows, function);
    }
}

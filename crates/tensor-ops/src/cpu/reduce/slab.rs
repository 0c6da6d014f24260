//! Packed lines of a reduction's operand, with checked access.

use std::marker::PhantomData;
use std::ops::Range;

use tensor_core::{DType, Element};

/// Which elements a slab holds.
#[derive(Clone)]
pub(super) struct Extent {
    /// Results of the group.
    pub(super) results: Range<usize>,
    /// Positions among the elements of each result.
    pub(super) positions: Range<usize>,
}

/// Evenly spaced, packed lines. Each is some positions of one result or, across the results, one position
/// of them all.
pub(super) struct Slab<'a> {
    lines: Lines<'a, u8>,
    dtype: DType,
    pub(super) extent: Extent,
}

impl<'a> Slab<'a> {
    /// # Safety
    /// Lines of `dtype` start at `first` and every `pitch` elements after it, and cover the extent in the
    /// direction that `across` says. They are written, and nothing changes them for `'a`.
    #[inline(always)]
    pub(super) unsafe fn new(
        first: *const u8,
        pitch: isize,
        dtype: DType,
        extent: Extent,
        across: bool,
    ) -> Self {
        let (results, positions) = (extent.results.len(), extent.positions.len());
        let (width, count) = if across { (results, positions) } else { (positions, results) };
        Slab { lines: Lines { first, pitch, width, count, memory: PhantomData }, dtype, extent }
    }

    /// The lines, which must hold `T`.
    #[inline(always)]
    pub(super) fn lines<T: Element>(&self) -> Lines<'a, T> {
        assert!(self.dtype == T::DTYPE);
        self.cast()
    }

    /// The bits of the lines, which must hold i64 or f64.
    #[inline(always)]
    pub(super) fn words(&self) -> Lines<'a, u64> {
        assert!(matches!(self.dtype, DType::I64 | DType::F64));
        self.cast()
    }

    #[inline(always)]
    fn cast<T>(&self) -> Lines<'a, T> {
        let Lines { first, pitch, width, count, .. } = self.lines;
        Lines { first: first.cast(), pitch, width, count, memory: PhantomData }
    }
}

/// An iterator over `count` written lines of `width` elements, which are `pitch` elements apart.
#[derive(Clone)]
pub(super) struct Lines<'a, T> {
    first: *const T,
    pitch: isize,
    width: usize,
    count: usize,
    memory: PhantomData<&'a [T]>,
}

impl<'a, T> Lines<'a, T> {
    /// The elements in a line.
    #[inline(always)]
    pub(super) fn width(&self) -> usize {
        self.width
    }

    /// The number of lines that are left.
    #[inline(always)]
    pub(super) fn height(&self) -> usize {
        self.count
    }

    /// One of the lines that are left.
    #[inline(always)]
    pub(super) fn line(&self, index: usize) -> &'a [T] {
        assert!(index < self.count);
        // SAFETY: `Slab::new` was given this line, and the slab has checked that its elements are `T`s.
        unsafe {
            std::slice::from_raw_parts(self.first.offset(index as isize * self.pitch), self.width)
        }
    }

    /// Takes up to `most` lines off the front, unless none is left.
    #[inline(always)]
    pub(super) fn next_block(&mut self, most: usize) -> Option<Lines<'a, T>> {
        if self.count == 0 {
            return None;
        }
        let block = Lines { count: self.count.min(most), ..*self };
        self.first = self.first.wrapping_offset(block.count as isize * self.pitch);
        self.count -= block.count;
        Some(block)
    }
}

impl<'a, T> Iterator for Lines<'a, T> {
    type Item = &'a [T];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [T]> {
        if self.count == 0 {
            return None;
        }
        let line = self.line(0);
        (self.first, self.count) = (self.first.wrapping_offset(self.pitch), self.count - 1);
        Some(line)
    }
}

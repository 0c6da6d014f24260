//! Evenly spaced elements of any type, and packing them for the vector loops.

use std::mem::MaybeUninit;

use tensor_core::__private::{SendPtr, Tile};
use tensor_core::backend::RawView;

/// The elements that fit in a [`Stage`].
pub(super) const STAGED: usize = 512;

/// Room on the stack for packed elements of any type.
#[repr(align(64))]
pub(super) struct Stage(MaybeUninit<[u64; STAGED]>);

impl Stage {
    #[inline(always)]
    pub(super) fn new() -> Stage {
        Stage(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(super) fn ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// Elements of `size` bytes that are `step` elements apart.
#[derive(Clone, Copy)]
pub(super) struct Line {
    first: SendPtr<u8>,
    step: isize,
    size: usize,
}

impl Line {
    #[inline(always)]
    pub(super) fn new(first: *mut u8, step: isize, size: usize) -> Line {
        Line { first: SendPtr::new(first), step, size }
    }

    /// The line that starts `offset` elements from the origin of `view`.
    #[inline(always)]
    pub(super) fn of(view: RawView<'_>, offset: isize, step: isize) -> Line {
        Line::new(address(view, offset), step, view.dtype().size())
    }

    #[inline(always)]
    pub(super) fn ptr(self) -> *mut u8 {
        self.first.get()
    }

    #[inline(always)]
    pub(super) fn is_packed(self) -> bool {
        self.step == 1
    }

    /// The first `len` elements, packed: where they lie, or else copied to `spare`.
    ///
    /// # Safety
    /// The line is readable for `len` elements. Unless it is packed, `spare` is aligned, apart from
    /// it, and writable for as many.
    #[inline(always)]
    pub(super) unsafe fn read(self, len: usize, spare: *mut u8) -> *const u8 {
        if self.is_packed() {
            return self.ptr();
        }
        // SAFETY: the line is not packed, so `spare` is apart from it and has room for its `len`
        // elements.
        unsafe { self.copy_to(Line::new(spare, 1, self.size), len) };
        spare
    }

    /// Has `produce` write `len` packed elements: where they belong, or else by way of `spare`.
    ///
    /// # Safety
    /// As for [`Line::read`], but the line is writable, and `produce` writes all the elements.
    #[inline(always)]
    pub(super) unsafe fn write(self, len: usize, spare: *mut u8, produce: impl FnOnce(*mut u8)) {
        produce(if self.is_packed() { self.ptr() } else { spare });
        if !self.is_packed() {
            // SAFETY: `produce` has written `len` elements to `spare`, which is apart from the line.
            unsafe { Line::new(spare, 1, self.size).copy_to(self, len) };
        }
    }

    /// # Safety
    /// The lines have elements of one size and are apart. `self` is readable and `to` writable for
    /// `len` elements.
    pub(super) unsafe fn copy_to(self, to: Line, len: usize) {
        let [from, into] = [self, to].map(|line| Tile { first: line.ptr(), steps: [line.step, 0] });
        // SAFETY: each tile is one row, which is the line's own `len` elements.
        unsafe { from.copy_to(into, [len, 1], self.size) }
    }
}

/// The element that lies `offset` elements from the origin of `view`.
#[inline(always)]
pub(super) fn address(view: RawView<'_>, offset: isize) -> *mut u8 {
    view.ptr().wrapping_offset(offset.wrapping_mul(view.dtype().size() as isize))
}

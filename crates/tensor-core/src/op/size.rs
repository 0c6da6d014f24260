//! The arithmetic that a shape rule can do on sizes.

use std::fmt;

/// The size of an axis: a `usize` in an eager call, and a `Dim`, which may be symbolic, in a graph.
///
/// Two sizes are equal only if they are equal in every run. Each `checked` method gives `None` if its
/// result overflows, or is sure to be negative or undefined.
pub trait Size: Copy + Eq + From<usize> + fmt::Debug + fmt::Display {
    /// The number, unless the size is symbolic.
    fn fixed(self) -> Option<usize>;

    /// Whether `self <= other`, or `None` if that depends on the run.
    fn is_at_most(self, other: Self) -> Option<bool>;

    /// `self + other`.
    fn checked_add(self, other: Self) -> Option<Self>;

    /// `self - other`.
    fn checked_sub(self, other: Self) -> Option<Self>;

    /// `self * other`.
    fn checked_mul(self, other: Self) -> Option<Self>;

    /// `self / divisor`, rounded down.
    fn checked_div(self, divisor: usize) -> Option<Self>;

    /// The lesser of the two.
    fn minimum(self, other: Self) -> Self;

    /// The greater of the two.
    fn maximum(self, other: Self) -> Self;

    /// Whether the size is `number` in every run.
    #[inline]
    fn is(self, number: usize) -> bool {
        self.fixed() == Some(number)
    }
}

impl Size for usize {
    #[inline]
    fn fixed(self) -> Option<usize> {
        Some(self)
    }

    #[inline]
    fn is_at_most(self, other: usize) -> Option<bool> {
        Some(self <= other)
    }

    #[inline]
    fn checked_add(self, other: usize) -> Option<usize> {
        usize::checked_add(self, other)
    }

    #[inline]
    fn checked_sub(self, other: usize) -> Option<usize> {
        usize::checked_sub(self, other)
    }

    #[inline]
    fn checked_mul(self, other: usize) -> Option<usize> {
        usize::checked_mul(self, other)
    }

    #[inline]
    fn checked_div(self, divisor: usize) -> Option<usize> {
        usize::checked_div(self, divisor)
    }

    #[inline]
    fn minimum(self, other: usize) -> usize {
        self.min(other)
    }

    #[inline]
    fn maximum(self, other: usize) -> usize {
        self.max(other)
    }
}

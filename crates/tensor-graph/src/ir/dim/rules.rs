//! A [`Dim`] as the size that a shape rule computes with.

use tensor_core::op::Size;

use super::size::Dim;

/// `size`, unless it is invalid or is negative in every run.
fn checked(size: Dim) -> Option<Dim> {
    (size.is_valid() && size.range().1 >= 0).then_some(size)
}

impl Size for Dim {
    fn fixed(self) -> Option<usize> {
        Dim::fixed(self)
    }

    fn is_at_most(self, other: Dim) -> Option<bool> {
        let margin = other - self;
        match margin.range() {
            // The difference cannot be expressed, but a run can still compare the two.
            _ if !margin.is_valid() && self.is_valid() && other.is_valid() => None,
            (0.., _) => Some(true),
            (_, ..0) => Some(false),
            _ => None,
        }
    }

    fn checked_add(self, other: Dim) -> Option<Dim> {
        checked(self + other)
    }

    fn checked_sub(self, other: Dim) -> Option<Dim> {
        checked(self - other)
    }

    fn checked_mul(self, other: Dim) -> Option<Dim> {
        checked(self * other)
    }

    fn checked_div(self, divisor: usize) -> Option<Dim> {
        checked(self / divisor)
    }

    fn minimum(self, other: Dim) -> Dim {
        self.min(other)
    }

    fn maximum(self, other: Dim) -> Dim {
        self.max(other)
    }
}

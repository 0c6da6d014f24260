//! The parameters of the library's kernels, which `prelude.cuh` mirrors.

use std::ptr;

use tensor_core::__private::Walk;
use tensor_core::backend::RawView;
use tensor_core::{DType, MAX_RANK};

/// The threads in every block.
pub const THREADS: usize = 256;

/// The blocks that give each of `items` a thread.
pub fn blocks_for(items: usize) -> usize {
    items.div_ceil(THREADS)
}

/// A value that a kernel takes.
///
/// # Safety
/// It is plain data, with C's layout.
pub unsafe trait Param {}

macro_rules! params {
    ($($t:ty),+) => {$(
        // SAFETY: each of these types has the layout of a C scalar.
        unsafe impl Param for $t {}
    )+};
}

params!(i32, u32, i64, u64, usize, isize, f32, f64, *mut u8);

/// An operand's first element and its type, which kernels switch on so that one serves all types.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Elements {
    ptr: *mut u8,
    dtype: i32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for Elements {}

impl Elements {
    /// An operand that is left out. Its address is null.
    pub const NONE: Elements = Elements { ptr: ptr::null_mut(), dtype: 0 };

    /// Elements of this type from `ptr` on.
    pub fn new(ptr: *mut u8, dtype: DType) -> Elements {
        Elements { ptr, dtype: dtype as i32 }
    }

    /// The elements of `view`.
    pub fn of(view: RawView<'_>) -> Elements {
        Elements::new(view.ptr(), view.dtype())
    }
}

/// A [`Walk`] for a kernel: it finds the place of an index in each of `N` operands.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Axes<const N: usize> {
    count: usize,
    rank: usize,
    sizes: [usize; MAX_RANK],
    strides: [[isize; N]; MAX_RANK],
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl<const N: usize> Param for Axes<N> {}

impl<const N: usize> Axes<N> {
    /// Sizes and strides, the fastest axis first. With none, there is one element.
    pub fn new(axes: impl IntoIterator<Item = (usize, [isize; N])>) -> Self {
        let mut all = Axes { count: 1, rank: 0, sizes: [1; MAX_RANK], strides: [[0; N]; MAX_RANK] };
        for (size, strides) in axes {
            (all.sizes[all.rank], all.strides[all.rank]) = (size, strides);
            (all.count, all.rank) = (all.count * size, all.rank + 1);
        }
        all.rank = all.rank.max(1);
        all
    }

    /// The axes of `walk`, in its order.
    pub fn of(walk: &Walk<N>) -> Self {
        Axes::new(walk.axes().iter().copied())
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prelude_has_the_same_constants() {
        let prelude = include_str!("prelude.cuh");
        let types = prelude.lines().find(|line| line.starts_with("enum Type")).unwrap();
        let names = Vec::from_iter(types.split(['{', '}']).nth(1).unwrap().split(','));
        use DType::*;
        for dtype in [F32, F64, F16, Bf16, I32, I64, U8, U32, Bool] {
            assert_eq!(names[dtype as usize].trim(), dtype.to_string().to_uppercase());
        }
        assert!(prelude.contains(&format!("THREADS = {THREADS};")));
        assert!(prelude.contains(&format!("MAX_RANK = {MAX_RANK};")));
    }
}

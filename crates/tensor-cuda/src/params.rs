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

// SAFETY: an array has the layout of C's, or of a struct that holds one.
unsafe impl<T: Param, const N: usize> Param for [T; N] {}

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

/// A number that kernels divide by with one multiplication and a shift.
///
/// With `shift = ceil(log2(d))`, the factor `ceil(2^(n + shift) / d)` fits `n + 1` bits, and gives the exact
/// quotient of any number of `n` bits. `wide` is the factor for 63 bits, and `narrow` that for 31.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Divisor {
    wide: u64,
    narrow: u32,
    shift: u32,
}

// SAFETY: the struct is `repr(C)` and holds only numbers.
unsafe impl Param for Divisor {}

impl Divisor {
    const ONE: Divisor = Divisor { wide: 1 << 63, narrow: 1 << 31, shift: 0 };

    /// Division by `size`, which is at most `isize::MAX`. Zero, by which no kernel divides, counts as one.
    pub fn new(size: usize) -> Divisor {
        let shift = size.next_power_of_two().ilog2();
        let wide = (1u128 << (63 + shift)).div_ceil(size.max(1) as u128) as u64;
        Divisor { wide, narrow: wide.div_ceil(1 << 32) as u32, shift }
    }
}

/// A [`Walk`] for a kernel: it finds the place of an index in each of `N` operands.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Axes<const N: usize> {
    count: usize,
    rank: u32,
    /// Whether every index and every offset fits 31 bits.
    narrow: u32,
    sizes: [usize; MAX_RANK],
    divisors: [Divisor; MAX_RANK],
    strides: [[isize; N]; MAX_RANK],
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl<const N: usize> Param for Axes<N> {}

impl<const N: usize> Axes<N> {
    /// Sizes and strides, the fastest axis first. With none, there is one element.
    pub fn new(axes: impl IntoIterator<Item = (usize, [isize; N])>) -> Self {
        let (mut sizes, mut divisors) = ([1; MAX_RANK], [Divisor::ONE; MAX_RANK]);
        let (mut strides, mut spans) = ([[0; N]; MAX_RANK], [0usize; N]);
        let (mut count, mut rank) = (1, 0);
        for (size, steps) in axes {
            (sizes[rank], divisors[rank], strides[rank]) = (size, Divisor::new(size), steps);
            for (span, step) in spans.iter_mut().zip(steps) {
                *span = span.saturating_add(size.saturating_mul(step.unsigned_abs()));
            }
            (count, rank) = (count * size, rank + 1);
        }
        let narrow = spans.into_iter().chain([count]).all(|reach| reach < 1 << 31).into();
        Axes { count, rank: rank.max(1) as u32, narrow, sizes, divisors, strides }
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
    fn multiplying_gives_the_quotient_at_the_edges_of_every_size() {
        let near_powers =
            |bits| (0..=bits).flat_map(|bit| [-1, 0, 1, 7].map(|by| (1i128 << bit) + by));
        for bits in [31, 63] {
            let most = (1 << bits) - 1;
            for size in near_powers(bits).chain(1..700).filter(|size| (1..=most).contains(size)) {
                let Divisor { wide, narrow, shift } = Divisor::new(size as usize);
                let factor = if bits == 31 { narrow.into() } else { u128::from(wide) };
                for x in [0, size - 1, size, most / size * size - 1, most / size * size, most] {
                    let quotient = (2 * x as u128 * factor) >> (bits + 1) >> shift;
                    assert_eq!(quotient as i128, x / size, "{x} / {size} in {bits} bits");
                }
            }
        }
    }

    #[test]
    fn the_prelude_has_the_same_constants() {
        let prelude = include_str!("prelude.cuh");
        let types = prelude.lines().find(|line| line.starts_with("enum Type")).unwrap();
        let names = Vec::from_iter(types.split(['{', '}']).nth(1).unwrap().split(','));
        use DType::*;
        for dtype in [F32, F64, F16, Bf16, I32, I64, U8, U32, Bool, I8] {
            assert_eq!(names[dtype as usize].trim(), dtype.to_string().to_uppercase());
        }
        assert!(prelude.contains(&format!("THREADS = {THREADS};")));
        assert!(prelude.contains(&format!("MAX_RANK = {MAX_RANK};")));
    }
}

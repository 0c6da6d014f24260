//! Vectors as arrays, which the compiler maps to whatever the target has.

use std::array::from_fn;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use half::f16;

use crate::vector::{MAX_LANES, Real, Simd, Vector, VectorF32, VectorU32};

/// Plain Rust.
pub type Portable = Arrays<4, 2, 16>;

/// The lanes and registers of AVX-512 in plain Rust, to test its tile sizes on any processor.
pub type Portable512 = Arrays<16, 8, 32>;

#[derive(Clone, Copy, Debug)]
pub struct Arrays<const SINGLES: usize, const DOUBLES: usize, const REGISTERS: usize>;

impl<const S: usize, const D: usize, const N: usize> Simd for Arrays<S, D, N> {
    const REGISTERS: usize = N;
    const FUSED: bool = false;
    type F32 = Floats<f32, S>;
    type F64 = Floats<f64, D>;
    type U32 = U32<S>;

    #[inline(always)]
    fn vectorize<R>(f: impl FnOnce() -> R) -> R {
        f()
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Floats<T, const N: usize>([T; N]);

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct U32<const N: usize>([u32; N]);

macro_rules! operators {
    ($generics:tt $name:ty: $($operator:ident::$method:ident = $scalar:path),+) => {
        $(operators!(@one $generics $name, $operator, $method, $scalar);)+
    };
    (@one [$($generics:tt)*] $name:ty, $operator:ident, $method:ident, $scalar:path) => {
        impl<$($generics)*> $operator for $name {
            type Output = Self;
            #[inline(always)]
            fn $method(self, b: Self) -> Self {
                Self(from_fn(|i| $scalar(self.0[i], b.0[i])))
            }
        }
    };
}

operators!([T: Real, const N: usize] Floats<T, N>:
    Add::add = T::add, Sub::sub = T::sub, Mul::mul = T::mul, Div::div = T::div);
operators!([const N: usize] U32<N>: Add::add = u32::wrapping_add, Sub::sub = u32::wrapping_sub,
    BitAnd::bitand = u32::bitand, BitOr::bitor = u32::bitor, BitXor::bitxor = u32::bitxor);

impl<T: Real, const N: usize> Vector for Floats<T, N> {
    type Elem = T;
    const LANES: usize = N;

    #[inline(always)]
    fn splat(x: T) -> Self {
        Self([x; N])
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        self * b + c
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        // f64 has over twice the digits of f32, so rounding its root again is still correct.
        Self(from_fn(|i| T::nearest(self.0[i].into().sqrt())))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(from_fn(|i| if self.0[i] < b.0[i] { x.0[i] } else { y.0[i] }))
    }
    #[inline(always)]
    fn max(self, b: Self) -> Self {
        b.select_lt(self, self, b)
    }
    #[inline(always)]
    fn min(self, b: Self) -> Self {
        self.select_lt(b, self, b)
    }
    #[inline(always)]
    fn add_pairs(self, b: Self) -> Self {
        Self(from_fn(|i| {
            let from = if i < N / 2 { self.0 } else { b.0 };
            from[2 * i % N] + from[2 * i % N + 1]
        }))
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        let columns: [Self; N] = from_fn(|j| Self(from_fn(|i| rows[i].0[j])));
        rows[..N].copy_from_slice(&columns);
    }
}

impl<const N: usize> VectorF32 for Floats<f32, N> {
    type Bits = U32<N>;

    #[inline(always)]
    fn fused(self, b: Self, c: Self) -> Self {
        Self(from_fn(|i| fused(self.0[i], b.0[i], c.0[i])))
    }
    #[inline(always)]
    fn to_bits(self) -> U32<N> {
        U32(from_fn(|i| self.0[i].to_bits()))
    }
    #[inline(always)]
    fn from_bits(bits: U32<N>) -> Self {
        Self(from_fn(|i| f32::from_bits(bits.0[i])))
    }
    #[inline(always)]
    fn from_i32(lanes: U32<N>) -> Self {
        Self(from_fn(|i| lanes.0[i] as i32 as f32))
    }
    // Converting f16 takes dozens of instructions a lane, too many to repeat in every kernel.
    #[inline(never)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: `from` has `N` elements, and an array of them needs no more alignment than one.
        Self(unsafe { from.cast::<[f16; N]>().read() }.map(f16::to_f32))
    }
    #[inline(never)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: `to` has room for `N` elements, and an array of them needs no more alignment than one.
        unsafe { to.cast::<[f16; N]>().write(self.0.map(f16::from_f32)) }
    }
}

impl<const N: usize> VectorU32 for U32<N> {
    const LANES: usize = N;

    #[inline(always)]
    fn splat(x: u32) -> Self {
        Self([x; N])
    }
    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self(from_fn(|i| self.0[i] << bits))
    }
    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        Self(from_fn(|i| self.0[i] >> bits))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(from_fn(|i| if (self.0[i] as i32) < b.0[i] as i32 { x.0[i] } else { y.0[i] }))
    }
    #[inline(always)]
    fn mul_wide(self, b: u32) -> [Self; 2] {
        [0, 32].map(|shift| Self(self.0.map(|x| ((u64::from(x) * u64::from(b)) >> shift) as u32)))
    }
    #[inline(always)]
    fn unzip(self, b: Self) -> [Self; 2] {
        [0, 1].map(|odd| Self(from_fn(|i| [self, b][i % 4 / 2].0[i / 4 * 4 + i % 2 * 2 + odd])))
    }
    #[inline(always)]
    fn zip(self, b: Self) -> [Self; 2] {
        [0, 2].map(|back| Self(from_fn(|i| [self, b][i % 2].0[i / 4 * 4 + i % 4 / 2 + back])))
    }
    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        // SAFETY: `from` has `N` elements, and an array of them needs no more alignment than one.
        let narrow = unsafe { from.cast::<[u16; N]>().read() };
        Self(from_fn(|i| narrow[i].into()))
    }
    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: `to` has room for `N` elements, and an array of them needs no more alignment than one.
        unsafe { to.cast::<[u16; N]>().write(from_fn(|i| self.0[i] as u16)) }
    }
}

/// `a * b + c`, rounded once. The product is exact in f64, and the sum is rounded to odd there, so
/// that rounding it to f32 is the same as rounding the exact value. Without an FMA instruction,
/// `libm::fmaf` rounds some subnormal results twice.
#[inline]
fn fused(a: f32, b: f32, c: f32) -> f32 {
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let kept = sum - product;
    let lost = (product - (sum - kept)) + (c - kept);
    let truncated = sum.to_bits() - u64::from(lost * sum < 0.0);
    f64::from_bits(truncated | u64::from(lost.abs() > 0.0)) as f32
}

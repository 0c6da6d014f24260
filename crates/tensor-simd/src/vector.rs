//! The operations that every instruction set supplies.
//!
//! A vector type can be named only through the [`Simd`] type that `dispatch!` hands out after
//! detection. That is why its operations are safe to call.

use std::fmt::Debug;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Sub};

use half::{bf16, f16};

/// No vector has more lanes than this.
pub const MAX_LANES: usize = 16;

/// An instruction set, as a type.
pub trait Simd: Copy + Send + Sync + 'static {
    /// The number of vector registers.
    const REGISTERS: usize;
    /// Whether [`Vector::mul_add`] rounds once.
    const FUSED: bool = true;
    /// A vector of f32.
    type F32: VectorF32<Bits = Self::U32>;
    /// A vector of f64.
    type F64: Vector<Elem = f64>;
    /// A vector of u32, with as many lanes as `F32`.
    type U32: VectorU32;

    /// Calls `f`, which should be `#[inline(always)]`, with the instruction set enabled.
    fn vectorize<R>(f: impl FnOnce() -> R) -> R;

    /// [`Simd::vectorize`] for code that calls [`VectorF32::dot_bf16`].
    ///
    /// # Safety
    /// With AVX-512, the processor must have its bf16 extension.
    #[inline(always)]
    unsafe fn vectorize_bf16<R>(f: impl FnOnce() -> R) -> R {
        Self::vectorize(f)
    }
}

/// A type that vectors compute in: f32 or f64.
pub trait Real:
    Copy
    + Debug
    + Default
    + PartialOrd
    + Send
    + Sync
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Into<f64>
    + 'static
{
    /// The vector of this type on `S`.
    type Vector<S: Simd>: Vector<Elem = Self>;
    /// The nearest value to `x`.
    fn nearest(x: f64) -> Self;
}

impl Real for f32 {
    type Vector<S: Simd> = S::F32;
    #[inline(always)]
    fn nearest(x: f64) -> f32 {
        x as f32
    }
}

impl Real for f64 {
    type Vector<S: Simd> = S::F64;
    #[inline(always)]
    fn nearest(x: f64) -> f64 {
        x
    }
}

/// A vector of floats. Pointers need only the element's alignment.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + 'static
{
    /// The type of one lane.
    type Elem: Real;
    /// The number of lanes, a power of two.
    const LANES: usize;

    /// `x` in every lane.
    fn splat(x: Self::Elem) -> Self;
    /// `self * b + c`, rounded once everywhere but on the portable set.
    fn mul_add(self, b: Self, c: Self) -> Self;
    /// The correctly rounded square root.
    fn sqrt(self) -> Self;
    /// `if self < b { x } else { y }` in each lane.
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self;
    /// `if self > b { self } else { b }` in each lane, so `b` where either is NaN.
    fn max(self, b: Self) -> Self;
    /// `if self < b { self } else { b }` in each lane, so `b` where either is NaN.
    fn min(self, b: Self) -> Self;
    /// The sums of neighbouring lanes of `self`, followed by those of `b`.
    fn add_pairs(self, b: Self) -> Self;
    /// Transposes the square that the first `LANES` vectors form.
    fn transpose(rows: &mut [Self; MAX_LANES]);

    /// Zero in every lane.
    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Self::Elem::default())
    }

    /// # Safety
    /// `from` is readable for `LANES` elements.
    #[inline(always)]
    unsafe fn load(from: *const Self::Elem) -> Self {
        // SAFETY: a vector is its lanes in order, and `from` has `LANES` elements.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `to` is writable for `LANES` elements.
    #[inline(always)]
    unsafe fn store(self, to: *mut Self::Elem) {
        // SAFETY: a vector is its lanes in order, and `to` has room for `LANES` elements.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Loads the first `n` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `n <= LANES`, and `from` is readable for `n` elements.
    #[inline(always)]
    unsafe fn load_n(from: *const Self::Elem, n: usize) -> Self {
        // SAFETY: `padded` reads only the `n` elements that `from` has, and its array covers a vector.
        unsafe { Self::load(padded(from, n, Self::LANES).as_ptr()) }
    }

    /// Stores the first `n` lanes.
    ///
    /// # Safety
    /// `n <= LANES`, and `to` is writable for `n` elements.
    #[inline(always)]
    unsafe fn store_n(self, to: *mut Self::Elem, n: usize) {
        // SAFETY: `store_first` writes only the `n` elements that `to` has room for.
        unsafe { store_first(&self.to_array(), to, n, Self::LANES) }
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [Self::Elem; MAX_LANES] {
        let mut lanes = [Self::Elem::default(); MAX_LANES];
        // SAFETY: the array covers a vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The first `LANES` elements of `lanes`.
    #[inline(always)]
    fn from_array(lanes: [Self::Elem; MAX_LANES]) -> Self {
        // SAFETY: the array covers a vector.
        unsafe { Self::load(lanes.as_ptr()) }
    }

    /// Whether `self < b` in every lane.
    #[inline(always)]
    fn all_lt(self, b: Self) -> bool {
        let (a, b, mut all) = (self.to_array(), b.to_array(), true);
        for i in 0..Self::LANES {
            all &= a[i] < b[i];
        }
        all
    }

    /// The first `n` lanes of `self`, then those of `rest`.
    #[inline(always)]
    fn first_n(self, n: usize, rest: Self) -> Self {
        let index = Self::from_array(std::array::from_fn(|i| Self::Elem::nearest(i as f64)));
        index.select_lt(Self::splat(Self::Elem::nearest(n as f64)), self, rest)
    }

    /// The sum of the lanes, added as a balanced tree.
    #[inline(always)]
    fn sum(mut self) -> Self::Elem {
        for _ in 0..Self::LANES.ilog2() {
            self = self.add_pairs(self);
        }
        self.to_array()[0]
    }

    /// The largest lane. Unspecified if one is NaN.
    #[inline(always)]
    fn largest(self) -> Self::Elem {
        let mut lanes = self.to_array();
        for level in (0..Self::LANES.ilog2()).rev() {
            for i in 0..1 << level {
                let other = lanes[i + (1 << level)];
                lanes[i] = if lanes[i] > other { lanes[i] } else { other };
            }
        }
        lanes[0]
    }
}

/// What only f32 vectors do.
pub trait VectorF32: Vector<Elem = f32> {
    /// The integer vector with the same lanes.
    type Bits: VectorU32;

    /// The bit patterns.
    fn to_bits(self) -> Self::Bits;
    /// The floats with these bit patterns.
    fn from_bits(bits: Self::Bits) -> Self;
    /// The floats nearest to these lanes, read as i32.
    fn from_i32(lanes: Self::Bits) -> Self;

    /// # Safety
    /// `from` is readable for `LANES` elements.
    unsafe fn load_f16(from: *const f16) -> Self;
    /// Rounds to nearest, ties to even.
    ///
    /// # Safety
    /// `to` is writable for `LANES` elements.
    unsafe fn store_f16(self, to: *mut f16);

    /// # Safety
    /// `from` is readable for `LANES` elements.
    #[inline(always)]
    unsafe fn load_bf16(from: *const bf16) -> Self {
        // SAFETY: a bf16 has the layout of a u16, and `from` has `LANES` of them.
        Self::from_bits(unsafe { Self::Bits::load_u16(from.cast()) }.shl(16))
    }

    /// Rounds to nearest, ties to even.
    ///
    /// # Safety
    /// `to` is writable for `LANES` elements.
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut bf16) {
        let int = Self::Bits::splat;
        let bits = self.to_bits();
        let rounded = bits + int(0x7fff) + (bits.shr(16) & int(1));
        // Rounding could carry a NaN's payload into its sign or leave infinity, so quieten it instead.
        let chosen =
            int(0x7f80_0000).select_lt(bits & int(0x7fff_ffff), bits | int(1 << 22), rounded);
        // SAFETY: a bf16 has the layout of a u16, and `to` has room for `LANES` of them.
        unsafe { chosen.shr(16).store_u16(to.cast()) }
    }

    /// Adds to each lane the dot product of the pairs of bf16 in that lane of `a` and `b`, the upper
    /// halves first. As in AVX-512's instruction, denormal inputs and sums count as zero.
    ///
    /// # Safety
    /// The call is inside [`Simd::vectorize_bf16`].
    #[inline(always)]
    unsafe fn dot_bf16(self, a: Self, b: Self) -> Self {
        let flush =
            |x: Self| x.abs().select_lt(Self::splat(f32::MIN_POSITIVE), x * Self::zero(), x);
        let step = |sum, (a, b)| flush(flush(a).mul_add(flush(b), sum));
        a.widen_pairs().into_iter().zip(b.widen_pairs()).fold(flush(self), step)
    }

    /// The upper and the lower bf16 of each lane, as f32.
    #[inline(always)]
    fn widen_pairs(self) -> [Self; 2] {
        let bits = self.to_bits();
        [Self::from_bits(bits & Self::Bits::splat(0xffff_0000)), Self::from_bits(bits.shl(16))]
    }

    /// `self * b + c`, rounded once on every set: slowly, where the processor cannot.
    #[inline(always)]
    fn fused(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }

    /// The magnitudes.
    #[inline(always)]
    fn abs(self) -> Self {
        Self::from_bits(self.to_bits() & Self::Bits::splat(0x7fff_ffff))
    }
}

/// A vector of u32. Addition and subtraction wrap.
pub trait VectorU32:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + 'static
{
    /// The number of lanes.
    const LANES: usize;

    /// `x` in every lane.
    fn splat(x: u32) -> Self;
    /// Shifts left by fewer than 32 bits.
    fn shl(self, bits: u32) -> Self;
    /// Shifts right by fewer than 32 bits, filling with zeros.
    fn shr(self, bits: u32) -> Self;
    /// `if self < b { x } else { y }` in each lane, comparing as i32.
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self;
    /// The low and the high halves of the 64-bit products with `b`.
    fn mul_wide(self, b: u32) -> [Self; 2];
    /// In each group of four lanes, `[a0, a2, b0, b2]` and `[a1, a3, b1, b3]`.
    fn unzip(self, b: Self) -> [Self; 2];
    /// The reverse: in each group of four lanes, `[a0, b0, a1, b1]` and `[a2, b2, a3, b3]`.
    fn zip(self, b: Self) -> [Self; 2];

    /// The lesser of each two 16-bit halves, comparing as i16.
    #[inline(always)]
    fn min_halves(self, b: Self) -> Self {
        let upper = self.select_lt(b, self, b) & Self::splat(0xffff_0000);
        let lower = self.shl(16).select_lt(b.shl(16), self, b) & Self::splat(0xffff);
        upper | lower
    }

    /// Widens `LANES` u16.
    ///
    /// # Safety
    /// `from` is readable for `LANES` elements.
    unsafe fn load_u16(from: *const u16) -> Self;
    /// Stores lanes that are all below 2^16.
    ///
    /// # Safety
    /// `to` is writable for `LANES` elements.
    unsafe fn store_u16(self, to: *mut u16);

    /// # Safety
    /// `from` is readable for `LANES` elements, at any alignment.
    #[inline(always)]
    unsafe fn load(from: *const u32) -> Self {
        // SAFETY: a vector is its lanes in order, and `from` has `LANES` elements.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `to` is writable for `LANES` elements, at any alignment.
    #[inline(always)]
    unsafe fn store(self, to: *mut u32) {
        // SAFETY: a vector is its lanes in order, and `to` has room for `LANES` elements.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// Stores past the caches, where the instruction set can.
    ///
    /// # Safety
    /// `to` is writable for `LANES` elements and aligned to the vector's size. This thread calls
    /// [`stream_fence`](crate::stream_fence) before anything else accesses that memory.
    #[inline(always)]
    unsafe fn stream(self, to: *mut u32) {
        // SAFETY: `to` has room for `LANES` elements, which is all that a plain store needs.
        unsafe { self.store(to) }
    }
}

/// Reads `n` elements and pads them with zeros. The loop has a fixed count so that it does not
/// become a call to `memcpy`, which would spill every vector register.
///
/// # Safety
/// `from` is readable for `n` elements.
#[inline(always)]
pub(crate) unsafe fn padded<T: Copy + Default>(
    from: *const T,
    n: usize,
    lanes: usize,
) -> [T; MAX_LANES] {
    let mut all = [T::default(); MAX_LANES];
    for (i, lane) in all[..lanes].iter_mut().enumerate() {
        if i < n {
            // SAFETY: `i < n`.
            *lane = unsafe { from.add(i).read() };
        }
    }
    all
}

/// The reverse of [`padded`].
///
/// # Safety
/// `to` is writable for `n` elements.
#[inline(always)]
pub(crate) unsafe fn store_first<T: Copy>(
    all: &[T; MAX_LANES],
    to: *mut T,
    n: usize,
    lanes: usize,
) {
    for (i, &lane) in all[..lanes].iter().enumerate() {
        if i < n {
            // SAFETY: `i < n`.
            unsafe { to.add(i).write(lane) };
        }
    }
}

/// Declares a vector type over a register type, with an intrinsic for each operator.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! register {
    ($name:ident($raw:ty): $($operator:ident::$method:ident = $intrinsic:ident),+) => {
        #[derive(Clone, Copy, Debug)]
        #[repr(transparent)]
        pub struct $name(pub(crate) $raw);

        $(impl std::ops::$operator for $name {
            type Output = Self;
            #[inline(always)]
            fn $method(self, b: Self) -> Self {
                Self($crate::vector::detected!($intrinsic(self.0, b.0)))
            }
        })+
    };
}

/// Calls intrinsics that work on registers alone.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! detected {
    ($call:expr) => {
        // SAFETY: a vector type is reachable only once its instruction set has been detected.
        unsafe { $call }
    };
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use {detected, register};

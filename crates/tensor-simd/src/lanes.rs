//! Moving stored floats in and out of the vectors that compute on them.

use half::{bf16, f16};

use crate::math::Math;
use crate::vector::{MAX_LANES, Real, Simd, Vector, VectorF32, padded, store_first};

type Wide<T, S> = <<T as Lanes>::Real as Real>::Vector<S>;

/// A stored float type. Half types widen to f32 on loading and round once on storing.
pub trait Lanes: Copy + Default + Send + Sync + 'static {
    /// The type that it is computed in.
    type Real: Math + Lanes<Real = Self::Real>;

    /// One element, exactly.
    fn widen(self) -> Self::Real;
    /// The nearest element.
    fn narrow(x: Self::Real) -> Self;

    /// # Safety
    /// `from` is readable for a vector's lanes.
    unsafe fn load<S: Simd>(from: *const Self) -> Wide<Self, S>;

    /// # Safety
    /// `to` is writable for a vector's lanes.
    unsafe fn store<S: Simd>(v: Wide<Self, S>, to: *mut Self);

    /// Loads the first `n` lanes and zeroes the rest.
    ///
    /// # Safety
    /// `n` is at most a vector's lanes, and `from` is readable for `n` elements.
    #[inline(always)]
    unsafe fn load_n<S: Simd>(from: *const Self, n: usize) -> Wide<Self, S> {
        let lanes = Wide::<Self, S>::LANES;
        // SAFETY: `from` has `n` elements, which is either a whole vector or all that `padded` reads, and
        // the padded array covers a vector.
        unsafe {
            if n == lanes {
                return Self::load::<S>(from);
            }
            Self::load::<S>(padded(from, n, lanes).as_ptr())
        }
    }

    /// Stores the first `n` lanes.
    ///
    /// # Safety
    /// `n` is at most a vector's lanes, and `to` is writable for `n` elements.
    #[inline(always)]
    unsafe fn store_n<S: Simd>(v: Wide<Self, S>, to: *mut Self, n: usize) {
        let lanes = Wide::<Self, S>::LANES;
        // SAFETY: `to` has room for `n` elements, which is either a whole vector or all that `store_first`
        // writes, and the array covers a vector.
        unsafe {
            if n == lanes {
                return Self::store::<S>(v, to);
            }
            let mut all = [Self::default(); MAX_LANES];
            Self::store::<S>(v, all.as_mut_ptr());
            store_first(&all, to, n, lanes);
        }
    }
}

macro_rules! real {
    ($t:ty, $vector:ident) => {
        impl Lanes for $t {
            type Real = $t;
            #[inline(always)]
            fn widen(self) -> $t {
                self
            }
            #[inline(always)]
            fn narrow(x: $t) -> $t {
                x
            }
            #[inline(always)]
            unsafe fn load<S: Simd>(from: *const $t) -> S::$vector {
                // SAFETY: the elements are the lanes, and `from` has a vector of them.
                unsafe { Vector::load(from) }
            }
            #[inline(always)]
            unsafe fn store<S: Simd>(v: S::$vector, to: *mut $t) {
                // SAFETY: the elements are the lanes, and `to` has room for a vector of them.
                unsafe { v.store(to) }
            }
            #[inline(always)]
            unsafe fn load_n<S: Simd>(from: *const $t, n: usize) -> S::$vector {
                // SAFETY: the elements are the lanes, and `from` has the `n` of them that are read.
                unsafe { Vector::load_n(from, n) }
            }
            #[inline(always)]
            unsafe fn store_n<S: Simd>(v: S::$vector, to: *mut $t, n: usize) {
                // SAFETY: the elements are the lanes, and `to` has room for the `n` that are written.
                unsafe { v.store_n(to, n) }
            }
        }
    };
}

macro_rules! half {
    ($t:ty, $load:ident, $store:ident) => {
        impl Lanes for $t {
            type Real = f32;
            #[inline(always)]
            fn widen(self) -> f32 {
                self.to_f32()
            }
            #[inline(always)]
            fn narrow(x: f32) -> $t {
                <$t>::from_f32(x)
            }
            #[inline(always)]
            unsafe fn load<S: Simd>(from: *const $t) -> S::F32 {
                // SAFETY: `from` has one half for each f32 lane, which is what the load reads.
                unsafe { S::F32::$load(from) }
            }
            #[inline(always)]
            unsafe fn store<S: Simd>(v: S::F32, to: *mut $t) {
                // SAFETY: `to` has room for one half for each f32 lane, which is what the store writes.
                unsafe { v.$store(to) }
            }
        }
    };
}

real!(f32, F32);
real!(f64, F64);
half!(f16, load_f16, store_f16);
half!(bf16, load_bf16, store_bf16);

//! The steps that the generic functions are made of.
//!
//! They work on a float's bits as 32-bit words. An f64 has two, and no step carries from one to the other.

use std::marker::PhantomData;
use std::mem::transmute_copy;

use super::format::Format;
use crate::vector::{MAX_LANES, Real, Simd, Vector, VectorU32};

/// The namespace of the functions on `V`, which is the f32 or the f64 vector of `S`.
pub(super) struct On<S, V>(PhantomData<(S, V)>);

#[inline(always)]
pub(super) fn constant<V: Vector>(x: f64) -> V {
    V::splat(V::Elem::nearest(x))
}

/// `terms[0] + terms[1] x + ...` for at least three terms. The later even and odd terms are summed apart,
/// which halves the latency.
#[inline(always)]
pub(super) fn series<V: Vector>(x: V, terms: &[V::Elem]) -> V {
    let (square, last) = (x * x, terms.len() - 1);
    let (mut sum, mut next) = (V::splat(terms[last]), V::splat(terms[last - 1]));
    let mut i = last - 2;
    while i > 0 {
        (sum, next) = (next, sum.mul_add(square, V::splat(terms[i])));
        i -= 1;
    }
    sum.mul_add(x, next).mul_add(x, V::splat(terms[0]))
}

#[inline(always)]
pub(super) fn each_lane<V: Vector>(x: V, y: V, f: impl Fn(V::Elem, V::Elem) -> V::Elem) -> V {
    let (mut lanes, y) = (x.to_array(), y.to_array());
    for i in 0..V::LANES {
        lanes[i] = f(lanes[i], y[i]);
    }
    V::from_array(lanes)
}

/// `usual` in the lanes where `size < limit`, and `rare(x, y)` in the others. No lane's result depends on its
/// neighbours.
#[inline(always)]
pub(super) fn unless_rare<V: Vector>(
    usual: V,
    (size, limit): (V, f64),
    [x, y]: [V; 2],
    rare: fn(V::Elem, V::Elem) -> V::Elem,
) -> V {
    #[cold]
    #[inline(never)]
    fn mend<T: Real>(
        lanes: &mut [T],
        [size, x, y]: &[[T; MAX_LANES]; 3],
        limit: T,
        rare: fn(T, T) -> T,
    ) {
        for (i, lane) in lanes.iter_mut().enumerate() {
            *lane = if size[i] < limit { *lane } else { rare(x[i], y[i]) };
        }
    }
    if size.all_lt(constant(limit)) {
        return usual;
    }
    let (mut lanes, operands) = (usual.to_array(), [size.to_array(), x.to_array(), y.to_array()]);
    mend(&mut lanes[..V::LANES], &operands, V::Elem::nearest(limit), rare);
    V::from_array(lanes)
}

impl<S: Simd, T: Format, V: Vector<Elem = T>> On<S, V> {
    #[inline(always)]
    pub(super) fn words(x: V) -> S::U32 {
        const { assert!(size_of::<V>() == size_of::<S::U32>()) };
        // SAFETY: the two vectors have one size, and both are plain numbers, which take any bits.
        unsafe { transmute_copy(&x) }
    }

    #[inline(always)]
    pub(super) fn from_words(words: S::U32) -> V {
        const { assert!(size_of::<V>() == size_of::<S::U32>()) };
        // SAFETY: the two vectors have one size, and both are plain numbers, which take any bits.
        unsafe { transmute_copy(&words) }
    }

    /// The sign bit of each lane.
    #[inline(always)]
    pub(super) fn sign(x: V) -> S::U32 {
        Self::words(x) & Self::words(constant(-0.0))
    }

    /// `x`, negated in the lanes where `sign` is set.
    #[inline(always)]
    pub(super) fn flip(x: V, sign: S::U32) -> V {
        Self::from_words(Self::words(x) ^ sign)
    }

    #[inline(always)]
    pub(super) fn abs(x: V) -> V {
        Self::flip(x, Self::sign(x))
    }

    #[inline(always)]
    pub(super) fn neg(x: V) -> V {
        Self::flip(x, Self::words(constant(-0.0)))
    }

    /// The whole number nearest to `x * factor`, which must be far smaller than [`Format::ROUNDER`].
    #[inline(always)]
    pub(super) fn round_product(x: V, factor: f64) -> V {
        x.mul_add(constant(factor), constant(T::ROUNDER)) - constant(T::ROUNDER)
    }

    /// A sign bit where `n` is odd, for a whole `n` from 0 up to [`Format::WORD_SHIFTER`].
    #[inline(always)]
    pub(super) fn sign_if_odd(n: V) -> S::U32 {
        Self::words(n + constant(T::WORD_SHIFTER)).shl(31)
    }

    /// `2^n` for a whole `n` that is a normal number's exponent, and zero for the `n` below those.
    #[inline(always)]
    pub(super) fn two_to(n: V) -> V {
        Self::from_words(Self::words(n + constant(T::WORD_SHIFTER + T::BIAS)).shl(T::WORD_FRACTION))
    }

    /// `x 2^n` for a whole `n`. It takes two factors, so that both ends of the range come out right.
    #[inline(always)]
    pub(super) fn scale(x: V, n: V) -> V {
        let half = Self::round_product(n, 0.5);
        x * Self::two_to(half) * Self::two_to(n - half)
    }

    /// A positive, finite `x` as `m 2^n`, with `m` from about `sqrt(1/2)` to `sqrt(2)`. It gives `(m, n)`.
    #[inline(always)]
    pub(super) fn split(x: V) -> (V, V) {
        const LEAST: f64 = 181.0 / 256.0;
        const RAISE: u64 = 60;
        let (normal, one) = (constant(T::LEAST_NORMAL), Self::words(constant(1.0)));
        let raised = x * x.select_lt(normal, constant((1u64 << RAISE) as f64), constant(1.0));
        let moved = Self::words(raised) + (one - Self::words(constant(LEAST)));
        let exponent = moved & Self::words(constant(f64::INFINITY));
        let shifted = exponent.shr(T::WORD_FRACTION) | Self::words(constant(T::WORD_SHIFTER));
        let zero = T::WORD_SHIFTER + T::BIAS;
        let n = Self::from_words(shifted)
            - x.select_lt(normal, constant(zero + RAISE as f64), constant(zero));
        (Self::from_words(Self::words(raised) - exponent + one), n)
    }
}

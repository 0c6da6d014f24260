//! Dot products of bytes, for quantised weights.
//!
//! These need more than an [`Isa`] names: VNNI beside AVX-512, and the dot product beside NEON. A processor that
//! lacks the extension gets the next set down.

use std::marker::PhantomData;

use crate::isa::Isa;
use crate::vector::{MAX_LANES, Simd, VectorU32};

type Words<D> = <<D as ByteDot>::Simd as Simd>::U32;

/// An instruction set that multiplies the four bytes of each 32-bit lane, as a type.
pub trait ByteDot: 'static {
    /// The set's other operations.
    type Simd: Simd;
    /// Whether a lane keeps two sums of 16 bits, which wrap: one of its first two products, and one of its last
    /// two. Otherwise it keeps one of 32 bits.
    const NARROW: bool = false;
    /// Whether the weights' bytes are signed, so that they must be below 128 or mean a negative number.
    const SIGNED: bool = false;

    /// Calls `f`, which should be `#[inline(always)]`, with the instruction set enabled.
    #[inline(always)]
    fn vectorize<R>(f: impl FnOnce() -> R) -> R {
        Self::Simd::vectorize(f)
    }

    /// Adds to `sums` the products of the bytes of `weights` and the signed bytes of `values`. For a narrow set,
    /// each two products together must fit 16 bits.
    fn add_products(sums: Words<Self>, weights: Words<Self>, values: Words<Self>) -> Words<Self>;

    /// Each lane's whole sum, as an i32.
    #[inline(always)]
    fn total(sums: Words<Self>) -> Words<Self> {
        sums
    }

    /// Each lane's whole sum times its factor, as an i32. A narrow set has the factor in each half of the lane.
    fn scaled(sums: Words<Self>, factors: Words<Self>) -> Words<Self>;

    /// Adds each half of a lane by itself. Only a narrow set has it.
    fn add_halves(_: Words<Self>, _: Words<Self>) -> Words<Self> {
        unreachable!("the set is not narrow")
    }

    /// Adds to each i32 of `sums` the two products of the i16 in that lane of the others. Only a narrow set has it.
    fn add_pair_products(_sums: Words<Self>, _: Words<Self>, _: Words<Self>) -> Words<Self> {
        unreachable!("the set is not narrow")
    }
}

/// The lanes, followed by zeros.
#[inline(always)]
fn lanes<V: VectorU32>(vector: V) -> [u32; MAX_LANES] {
    let mut lanes = [0; MAX_LANES];
    // SAFETY: the array covers a vector.
    unsafe { vector.store(lanes.as_mut_ptr()) };
    lanes
}

/// Plain Rust, on the vectors of `S`.
#[derive(Debug)]
pub struct PlainDot<S>(PhantomData<S>);

impl<S: Simd> ByteDot for PlainDot<S> {
    type Simd = S;

    #[inline(always)]
    fn add_products(sums: S::U32, weights: S::U32, values: S::U32) -> S::U32 {
        let (mut sums, weights, values) = (lanes(sums), lanes(weights), lanes(values));
        for lane in 0..S::U32::LANES {
            for shift in [0, 8, 16, 24] {
                let (weight, value) =
                    ((weights[lane] >> shift) as u8, (values[lane] >> shift) as i8);
                sums[lane] =
                    sums[lane].wrapping_add_signed((i16::from(weight) * i16::from(value)).into());
            }
        }
        // SAFETY: the array covers a vector.
        unsafe { S::U32::load(sums.as_ptr()) }
    }

    #[inline(always)]
    fn scaled(sums: S::U32, factors: S::U32) -> S::U32 {
        let (mut sums, factors) = (lanes(sums), lanes(factors));
        (0..S::U32::LANES).for_each(|lane| sums[lane] = sums[lane].wrapping_mul(factors[lane]));
        // SAFETY: the array covers a vector.
        unsafe { S::U32::load(sums.as_ptr()) }
    }
}

#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2Dot, Vnni};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::ByteDot;
    use crate::vector::detected;
    use crate::{avx2, avx512};

    /// AVX2.
    #[derive(Debug)]
    pub struct Avx2Dot;

    impl ByteDot for Avx2Dot {
        type Simd = avx2::Avx2;
        const NARROW: bool = true;

        #[inline(always)]
        fn add_products(sums: avx2::U32, weights: avx2::U32, values: avx2::U32) -> avx2::U32 {
            detected!(keep(_mm256_add_epi16(sums.0, _mm256_maddubs_epi16(weights.0, values.0))))
        }

        #[inline(always)]
        fn total(sums: avx2::U32) -> avx2::U32 {
            Self::scaled(sums, avx2::U32(detected!(_mm256_set1_epi16(1))))
        }

        #[inline(always)]
        fn scaled(sums: avx2::U32, factors: avx2::U32) -> avx2::U32 {
            avx2::U32(detected!(_mm256_madd_epi16(sums.0, factors.0)))
        }

        #[inline(always)]
        fn add_halves(a: avx2::U32, b: avx2::U32) -> avx2::U32 {
            avx2::U32(detected!(_mm256_add_epi16(a.0, b.0)))
        }

        #[inline(always)]
        fn add_pair_products(sums: avx2::U32, a: avx2::U32, b: avx2::U32) -> avx2::U32 {
            detected!(keep(_mm256_add_epi32(sums.0, _mm256_madd_epi16(a.0, b.0))))
        }
    }

    /// Keeps the optimiser from regrouping a chain of additions, which would take more registers than there are.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn keep(mut x: __m256i) -> avx2::U32 {
        // SAFETY: the template is a comment.
        unsafe {
            std::arch::asm!("/* {0} */", inout(ymm_reg) x, options(pure, nomem, nostack, preserves_flags));
        }
        avx2::U32(x)
    }

    /// AVX-512 with VNNI.
    #[derive(Debug)]
    pub struct Vnni;

    impl ByteDot for Vnni {
        type Simd = avx512::Avx512;

        #[inline(always)]
        fn vectorize<R>(f: impl FnOnce() -> R) -> R {
            #[target_feature(
                enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
            )]
            fn enabled<R>(f: impl FnOnce() -> R) -> R {
                f()
            }
            // SAFETY: this type is reachable only once these features have been detected.
            unsafe { enabled(f) }
        }

        #[inline(always)]
        fn add_products(
            sums: avx512::U32,
            weights: avx512::U32,
            values: avx512::U32,
        ) -> avx512::U32 {
            avx512::U32(detected!(_mm512_dpbusd_epi32(sums.0, weights.0, values.0)))
        }

        #[inline(always)]
        fn scaled(sums: avx512::U32, factors: avx512::U32) -> avx512::U32 {
            avx512::U32(detected!(_mm512_mullo_epi32(sums.0, factors.0)))
        }
    }
}

#[cfg(target_arch = "aarch64")]
pub use arm::NeonDot;

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::{uint32x4_t, vmulq_u32};

    use super::ByteDot;
    use crate::neon::{Neon, U32};
    use crate::vector::detected;

    /// NEON with its dot product.
    #[derive(Debug)]
    pub struct NeonDot;

    impl ByteDot for NeonDot {
        type Simd = Neon;
        const SIGNED: bool = true;

        #[inline(always)]
        fn vectorize<R>(f: impl FnOnce() -> R) -> R {
            #[target_feature(enable = "dotprod")]
            fn enabled<R>(f: impl FnOnce() -> R) -> R {
                f()
            }
            // SAFETY: this type is reachable only once the feature has been detected.
            unsafe { enabled(f) }
        }

        #[inline(always)]
        fn add_products(sums: U32, weights: U32, values: U32) -> U32 {
            U32(detected!(sdot(sums.0, weights.0, values.0)))
        }

        #[inline(always)]
        fn scaled(sums: U32, factors: U32) -> U32 {
            U32(detected!(vmulq_u32(sums.0, factors.0)))
        }
    }

    /// The instruction has no stable intrinsic.
    #[inline]
    #[target_feature(enable = "dotprod")]
    fn sdot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
        // SAFETY: the instruction works on registers alone.
        unsafe {
            std::arch::asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags));
        }
        sums
    }
}

/// Whether the processor has the dot product of bytes that extends `isa`, which it runs.
#[inline]
pub fn has_byte_dot(isa: Isa) -> bool {
    match isa {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx512Bf16 => std::arch::is_x86_feature_detected!("avx512vnni"),
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => std::arch::is_aarch64_feature_detected!("dotprod"),
        _ => false,
    }
}

/// `dispatch_bytes!(isa, D => expr)` evaluates `expr` with `D` naming the best [`ByteDot`] that `isa` allows.
#[doc(hidden)]
#[macro_export]
macro_rules! dispatch_bytes {
    ($isa:expr, $dot:ident => $body:expr) => {
        match $crate::Isa::at_most($isa) {
            #[cfg(target_arch = "x86_64")]
            isa if $crate::__dispatch::has_byte_dot(isa) => {
                type $dot = $crate::__dispatch::Vnni;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 | $crate::Isa::Avx512 | $crate::Isa::Avx512Bf16 => {
                type $dot = $crate::__dispatch::Avx2Dot;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            isa if $crate::__dispatch::has_byte_dot(isa) => {
                type $dot = $crate::__dispatch::NeonDot;
                $body
            }
            _ => {
                type $dot = $crate::PlainDot<$crate::Portable>;
                $body
            }
        }
    };
}

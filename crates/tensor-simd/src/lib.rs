//! Instruction-set dispatch and vector maths for the CPU kernels of the tensor crates.
//!
//! Only [`Isa`] is for users, and `tensor-core` re-exports it. The rest serves the sibling crates,
//! which pin this crate's exact version, and may change in any release.
//!
//! A kernel is written once, generic over `Simd`, and `dispatch!` picks its copy at run time. It
//! gets the instruction set only if it is inlined into `Simd::vectorize`, so every function and
//! closure between that call and the vector operations must be `#[inline(always)]`.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod bytes;
mod hints;
mod isa;
mod lanes;
mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod saturate;
mod transpose;
mod vector;

pub use isa::Isa;
#[doc(hidden)]
pub use {
    bytes::{ByteDot, PlainDot},
    hints::{opaque, prefetch, prefetch_l2, stream_fence},
    isa::l2_cache_bytes,
    lanes::Lanes,
    math::{Math, Scalars},
    portable::{Portable, Portable512},
    saturate::Saturate,
    transpose::transpose,
    vector::{MAX_LANES, Real, Simd, Vector, VectorF32, VectorU32},
};

/// For the expansion of [`dispatch!`] alone: using a type here on a processor that lacks its
/// instructions is undefined behaviour.
#[doc(hidden)]
pub mod __dispatch {
    pub use crate::bytes::has_byte_dot;
    pub use crate::portable::Portable;
    #[cfg(target_arch = "x86_64")]
    pub use crate::{avx2::Avx2, avx512::Avx512, bytes::Avx2Dot, bytes::Vnni};
    #[cfg(target_arch = "aarch64")]
    pub use crate::{bytes::NeonDot, neon::Neon};
}

/// `dispatch!(isa, S => expr)` evaluates `expr` with `S` naming the [`Simd`] type of `isa`, or of
/// the best set below it that the processor has. `expr` calls [`Simd::vectorize`] where it needs to.
///
/// `dispatch!(up to Avx2: isa, S => expr)` makes no copy for AVX-512. That keeps builds quick, and suits the loops
/// that only wait for their loads and stores.
#[doc(hidden)]
#[macro_export]
macro_rules! dispatch {
    (up to $widest:ident: $isa:expr, $simd:ident => $body:expr) => {
        match $crate::Isa::at_most($isa) {
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx512 | $crate::Isa::Avx512Bf16 => {
                type $simd = $crate::__dispatch::$widest;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::Isa::Avx2 => {
                type $simd = $crate::__dispatch::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::Isa::Neon => {
                type $simd = $crate::__dispatch::Neon;
                $body
            }
            _ => {
                type $simd = $crate::__dispatch::Portable;
                $body
            }
        }
    };
    ($isa:expr, $simd:ident => $body:expr) => {
        $crate::dispatch!(up to Avx512: $isa, $simd => $body)
    };
}

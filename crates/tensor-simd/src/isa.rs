//! What the processor offers.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An instruction set that the CPU kernels can use. Later variants are the more capable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// Plain Rust, for any processor.
    Portable,
    /// 128-bit vectors on aarch64.
    Neon,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX-512 with its bf16 dot product.
    Avx512Bf16,
}

const ALL: [Isa; 5] = [Isa::Portable, Isa::Neon, Isa::Avx2, Isa::Avx512, Isa::Avx512Bf16];

const UNKNOWN: usize = usize::MAX;

/// What `find` gives, kept in `place`. Unlike a `LazyLock` it makes no thread wait for another, which
/// a forked child would do for ever.
#[inline(always)]
fn remembered(place: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    #[cold]
    #[inline(never)]
    fn fill(place: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
        let found = find();
        place.store(found, Relaxed);
        found
    }
    match place.load(Relaxed) {
        UNKNOWN => fill(place, find),
        known => known,
    }
}

impl Isa {
    /// The most capable set that this processor runs.
    pub fn best() -> Isa {
        Isa::Avx512Bf16.at_most()
    }

    /// Every set that this processor runs, the least capable first.
    pub fn available() -> impl Iterator<Item = Isa> {
        ALL.into_iter().filter(|isa| isa.is_available())
    }

    /// The best set that is no more capable than this one, and that this processor runs.
    #[doc(hidden)]
    #[inline]
    pub fn at_most(self) -> Isa {
        static AT_MOST: [AtomicUsize; 5] = [const { AtomicUsize::new(UNKNOWN) }; 5];
        let best = || Isa::available().filter(|&isa| isa <= self).last().unwrap_or(Isa::Portable);
        ALL[remembered(&AT_MOST[self as usize], || best() as usize)]
    }

    fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        use std::arch::is_x86_feature_detected as has;
        match self {
            Isa::Portable => true,
            Isa::Neon => cfg!(all(target_arch = "aarch64", target_feature = "neon")),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => has!("avx2") && has!("fma") && has!("f16c"),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => {
                Isa::Avx2.is_available()
                    && has!("avx512f")
                    && has!("avx512bw")
                    && has!("avx512dq")
                    && has!("avx512vl")
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 => Isa::Avx512.is_available() && has!("avx512bf16"),
            #[cfg(not(target_arch = "x86_64"))]
            _ => false,
        }
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Isa::Portable => "portable",
            Isa::Neon => "neon",
            Isa::Avx2 => "avx2",
            Isa::Avx512 => "avx512",
            Isa::Avx512Bf16 => "avx512-bf16",
        })
    }
}

/// The size of one core's second-level cache, or 512 KiB where the processor does not say.
#[inline]
pub fn l2_cache_bytes() -> usize {
    static BYTES: AtomicUsize = AtomicUsize::new(UNKNOWN);
    remembered(&BYTES, || {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::__cpuid;
            const L2_LEAF: u32 = 0x8000_0006;
            if __cpuid(0x8000_0000).eax >= L2_LEAF {
                let kib = (__cpuid(L2_LEAF).ecx >> 16) as usize;
                if kib >= 128 {
                    return kib << 10;
                }
            }
        }
        512 << 10
    })
}

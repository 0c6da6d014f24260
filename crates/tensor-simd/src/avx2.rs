//! 256-bit vectors on x86-64.

use std::arch::x86_64::*;

use half::f16;

use crate::vector::{MAX_LANES, Simd, Vector, VectorF32, VectorU32, detected, register};

/// 256-bit vectors on x86-64.
#[derive(Clone, Copy, Debug)]
pub struct Avx2;

impl Simd for Avx2 {
    const REGISTERS: usize = 16;
    type F32 = F32;
    type F64 = F64;
    type U32 = U32;

    #[inline(always)]
    fn vectorize<R>(f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: this type is reachable only once these features have been detected.
        unsafe { enabled(f) }
    }
}

register!(F32(__m256): Add::add = _mm256_add_ps, Sub::sub = _mm256_sub_ps,
    Mul::mul = _mm256_mul_ps, Div::div = _mm256_div_ps);
register!(F64(__m256d): Add::add = _mm256_add_pd, Sub::sub = _mm256_sub_pd,
    Mul::mul = _mm256_mul_pd, Div::div = _mm256_div_pd);
register!(U32(__m256i): Add::add = _mm256_add_epi32, Sub::sub = _mm256_sub_epi32,
    BitAnd::bitand = _mm256_and_si256, BitOr::bitor = _mm256_or_si256, BitXor::bitxor = _mm256_xor_si256);

/// A mask of the first `n <= 8` 32-bit lanes.
#[inline(always)]
fn first(n: usize) -> __m256i {
    detected!(_mm256_cmpgt_epi32(
        _mm256_set1_epi32(n as i32),
        _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
    ))
}

/// Stores the first `n <= 8` lanes in pieces. A masked store takes a dozen cycles on AMD before Zen 4.
///
/// # Safety
/// `to` has room for `n` lanes.
#[inline(always)]
unsafe fn store_first(x: __m256, mut to: *mut f32, n: usize) {
    // SAFETY: the pieces are the bits of `n`, and follow one another.
    unsafe {
        if n == 8 {
            return _mm256_storeu_ps(to, x);
        }
        let mut rest = _mm256_castps256_ps128(x);
        if n & 4 != 0 {
            _mm_storeu_ps(to, rest);
            (rest, to) = (_mm256_extractf128_ps::<1>(x), to.add(4));
        }
        if n & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
        }
        if n & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }
}

impl Vector for F32 {
    type Elem = f32;
    const LANES: usize = 8;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(detected!(_mm256_set1_ps(x)))
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self(detected!(_mm256_fmadd_ps(self.0, b.0, c.0)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(detected!(_mm256_sqrt_ps(self.0)))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(_mm256_blendv_ps(y.0, x.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, b.0))))
    }
    #[inline(always)]
    fn all_lt(self, b: Self) -> bool {
        detected!(_mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, b.0))) == 0xff
    }
    #[inline(always)]
    fn max(self, b: Self) -> Self {
        Self(detected!(_mm256_max_ps(self.0, b.0)))
    }
    #[inline(always)]
    fn min(self, b: Self) -> Self {
        Self(detected!(_mm256_min_ps(self.0, b.0)))
    }
    #[inline(always)]
    fn add_pairs(self, b: Self) -> Self {
        detected!({
            let halves = _mm256_castps_pd(_mm256_hadd_ps(self.0, b.0));
            Self(_mm256_castpd_ps(_mm256_permute4x64_pd::<0xd8>(halves)))
        })
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        detected!({
            let mut halves = [_mm256_setzero_ps(); 8];
            for i in (0..Self::LANES).step_by(4) {
                let low_ab = _mm256_unpacklo_ps(rows[i].0, rows[i + 1].0);
                let high_ab = _mm256_unpackhi_ps(rows[i].0, rows[i + 1].0);
                let low_cd = _mm256_unpacklo_ps(rows[i + 2].0, rows[i + 3].0);
                let high_cd = _mm256_unpackhi_ps(rows[i + 2].0, rows[i + 3].0);
                halves[i] = _mm256_shuffle_ps::<0x44>(low_ab, low_cd);
                halves[i + 1] = _mm256_shuffle_ps::<0xee>(low_ab, low_cd);
                halves[i + 2] = _mm256_shuffle_ps::<0x44>(high_ab, high_cd);
                halves[i + 3] = _mm256_shuffle_ps::<0xee>(high_ab, high_cd);
            }
            for i in 0..4 {
                rows[i].0 = _mm256_permute2f128_ps::<0x20>(halves[i], halves[i + 4]);
                rows[i + 4].0 = _mm256_permute2f128_ps::<0x31>(halves[i], halves[i + 4]);
            }
        })
    }
    #[inline(always)]
    unsafe fn load_n(from: *const f32, n: usize) -> Self {
        // SAFETY: the pointer has `n` elements, and the mask keeps the access to those.
        Self(unsafe { _mm256_maskload_ps(from, first(n)) })
    }
    #[inline(always)]
    unsafe fn store_n(self, to: *mut f32, n: usize) {
        // SAFETY: the pointer has `n` elements.
        unsafe { store_first(self.0, to, n) }
    }
}

impl Vector for F64 {
    type Elem = f64;
    const LANES: usize = 4;

    #[inline(always)]
    fn splat(x: f64) -> Self {
        Self(detected!(_mm256_set1_pd(x)))
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self(detected!(_mm256_fmadd_pd(self.0, b.0, c.0)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(detected!(_mm256_sqrt_pd(self.0)))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(_mm256_blendv_pd(y.0, x.0, _mm256_cmp_pd::<_CMP_LT_OQ>(self.0, b.0))))
    }
    #[inline(always)]
    fn all_lt(self, b: Self) -> bool {
        detected!(_mm256_movemask_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(self.0, b.0))) == 0xf
    }
    #[inline(always)]
    fn max(self, b: Self) -> Self {
        Self(detected!(_mm256_max_pd(self.0, b.0)))
    }
    #[inline(always)]
    fn min(self, b: Self) -> Self {
        Self(detected!(_mm256_min_pd(self.0, b.0)))
    }
    #[inline(always)]
    fn add_pairs(self, b: Self) -> Self {
        Self(detected!(_mm256_permute4x64_pd::<0xd8>(_mm256_hadd_pd(self.0, b.0))))
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        detected!({
            let mut halves = [_mm256_setzero_pd(); 4];
            for i in [0, 2] {
                halves[i] = _mm256_unpacklo_pd(rows[i].0, rows[i + 1].0);
                halves[i + 1] = _mm256_unpackhi_pd(rows[i].0, rows[i + 1].0);
            }
            for i in 0..2 {
                rows[i].0 = _mm256_permute2f128_pd::<0x20>(halves[i], halves[i + 2]);
                rows[i + 2].0 = _mm256_permute2f128_pd::<0x31>(halves[i], halves[i + 2]);
            }
        })
    }
    #[inline(always)]
    unsafe fn load_n(from: *const f64, n: usize) -> Self {
        // SAFETY: the pointer has `n` elements, and the mask keeps the access to those.
        Self(unsafe { _mm256_maskload_pd(from, first(2 * n)) })
    }
    #[inline(always)]
    unsafe fn store_n(self, to: *mut f64, n: usize) {
        // SAFETY: the pointer has `n` elements, each of two 32-bit lanes.
        unsafe { store_first(_mm256_castpd_ps(self.0), to.cast(), 2 * n) }
    }
}

impl VectorF32 for F32 {
    type Bits = U32;

    #[inline(always)]
    fn to_bits(self) -> U32 {
        U32(detected!(_mm256_castps_si256(self.0)))
    }
    #[inline(always)]
    fn from_bits(bits: U32) -> Self {
        Self(detected!(_mm256_castsi256_ps(bits.0)))
    }
    #[inline(always)]
    fn from_i32(lanes: U32) -> Self {
        Self(detected!(_mm256_cvtepi32_ps(lanes.0)))
    }
    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the load reads the 8 elements that `from` has, and AVX2 and F16C were detected.
        unsafe { Self(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
    }
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the store writes the 8 elements that `to` has room for, and AVX2 and F16C were detected.
        unsafe { _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
    }
}

impl VectorU32 for U32 {
    const LANES: usize = 8;

    #[inline(always)]
    fn splat(x: u32) -> Self {
        Self(detected!(_mm256_set1_epi32(x as i32)))
    }
    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self(detected!(_mm256_sll_epi32(self.0, _mm_cvtsi32_si128(bits as i32))))
    }
    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        Self(detected!(_mm256_srl_epi32(self.0, _mm_cvtsi32_si128(bits as i32))))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(_mm256_blendv_epi8(y.0, x.0, _mm256_cmpgt_epi32(b.0, self.0))))
    }
    #[inline(always)]
    fn mul_wide(self, b: u32) -> [Self; 2] {
        let [front, back] = self.zip(self);
        let b = Self::splat(b).0;
        detected!(Self(_mm256_mul_epu32(front.0, b)).unzip(Self(_mm256_mul_epu32(back.0, b))))
    }
    #[inline(always)]
    fn unzip(self, b: Self) -> [Self; 2] {
        detected!({
            let (a, b) = (_mm256_castsi256_ps(self.0), _mm256_castsi256_ps(b.0));
            let even = _mm256_castps_si256(_mm256_shuffle_ps::<0x88>(a, b));
            [Self(even), Self(_mm256_castps_si256(_mm256_shuffle_ps::<0xdd>(a, b)))]
        })
    }
    #[inline(always)]
    fn zip(self, b: Self) -> [Self; 2] {
        detected!([
            Self(_mm256_unpacklo_epi32(self.0, b.0)),
            Self(_mm256_unpackhi_epi32(self.0, b.0))
        ])
    }
    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        // SAFETY: the load reads the 8 elements that `from` has, and AVX2 and F16C were detected.
        unsafe { Self(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))) }
    }
    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: the store writes the 8 elements that `to` has room for, and AVX2 and F16C were detected.
        unsafe {
            let upper = _mm256_extracti128_si256::<1>(self.0);
            _mm_storeu_si128(to.cast(), _mm_packus_epi32(_mm256_castsi256_si128(self.0), upper))
        }
    }
    #[inline(always)]
    unsafe fn stream(self, to: *mut u32) {
        // SAFETY: `to` has room for a vector and is aligned to its 32 bytes, and AVX2 and F16C were detected.
        unsafe { _mm256_stream_si256(to.cast(), self.0) }
    }
}

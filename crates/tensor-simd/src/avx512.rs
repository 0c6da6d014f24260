//! 512-bit vectors on x86-64.

use std::arch::x86_64::*;

use half::f16;

use crate::hints::opaque;
use crate::vector::{MAX_LANES, Simd, Vector, VectorF32, VectorU32, detected, register};

/// 512-bit vectors on x86-64.
#[derive(Clone, Copy, Debug)]
pub struct Avx512;

impl Simd for Avx512 {
    const REGISTERS: usize = 32;
    type F32 = F32;
    type F64 = F64;
    type U32 = U32;

    #[inline(always)]
    fn vectorize<R>(f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: this type is reachable only once these features have been detected.
        unsafe { enabled(f) }
    }

    #[inline(always)]
    unsafe fn vectorize_bf16<R>(f: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
        fn enabled<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: this type is reachable only once AVX-512 has been detected, and this method may be called
        // only where the processor also has the bf16 extension.
        unsafe { enabled(f) }
    }
}

register!(F32(__m512): Add::add = _mm512_add_ps, Sub::sub = _mm512_sub_ps,
    Mul::mul = _mm512_mul_ps, Div::div = _mm512_div_ps);
register!(F64(__m512d): Add::add = _mm512_add_pd, Sub::sub = _mm512_sub_pd,
    Mul::mul = _mm512_mul_pd, Div::div = _mm512_div_pd);
register!(U32(__m512i): Add::add = _mm512_add_epi32, Sub::sub = _mm512_sub_epi32,
    BitAnd::bitand = _mm512_and_si512, BitOr::bitor = _mm512_or_si512, BitXor::bitxor = _mm512_xor_si512);

/// A mask of the first `n <= 16` lanes.
#[inline(always)]
fn first(n: usize) -> u16 {
    ((1u32 << n) - 1) as u16
}

/// Transposes the 4 x 4 square of 128-bit blocks in `rows[at + i * step]`.
#[inline(always)]
fn transpose_blocks(rows: &mut [__m512; MAX_LANES], at: usize, step: usize) {
    let [a, b, c, d] = [at, at + step, at + 2 * step, at + 3 * step];
    detected!({
        let even_ab = _mm512_shuffle_f32x4::<0x88>(rows[a], rows[b]);
        let odd_ab = _mm512_shuffle_f32x4::<0xdd>(rows[a], rows[b]);
        let even_cd = _mm512_shuffle_f32x4::<0x88>(rows[c], rows[d]);
        let odd_cd = _mm512_shuffle_f32x4::<0xdd>(rows[c], rows[d]);
        rows[a] = _mm512_shuffle_f32x4::<0x88>(even_ab, even_cd);
        rows[b] = _mm512_shuffle_f32x4::<0x88>(odd_ab, odd_cd);
        rows[c] = _mm512_shuffle_f32x4::<0xdd>(even_ab, even_cd);
        rows[d] = _mm512_shuffle_f32x4::<0xdd>(odd_ab, odd_cd);
    })
}

impl Vector for F32 {
    type Elem = f32;
    const LANES: usize = 16;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(detected!(_mm512_set1_ps(x)))
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self(detected!(_mm512_fmadd_ps(self.0, b.0, c.0)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(detected!(_mm512_sqrt_ps(self.0)))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(_mm512_mask_blend_ps(
            _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, b.0),
            y.0,
            x.0
        )))
    }
    #[inline(always)]
    fn all_lt(self, b: Self) -> bool {
        detected!(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, b.0)) == u16::MAX
    }
    #[inline(always)]
    fn max(self, b: Self) -> Self {
        Self(detected!(_mm512_max_ps(self.0, b.0)))
    }
    #[inline(always)]
    fn min(self, b: Self) -> Self {
        Self(detected!(_mm512_min_ps(self.0, b.0)))
    }
    #[inline(always)]
    fn add_pairs(self, b: Self) -> Self {
        detected!({
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            Self(_mm512_permutex2var_ps(self.0, even, b.0))
                + Self(_mm512_permutex2var_ps(self.0, odd, b.0))
        })
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        detected!({
            let mut blocks = [_mm512_setzero_ps(); MAX_LANES];
            for i in (0..Self::LANES).step_by(4) {
                let low_ab = _mm512_unpacklo_ps(rows[i].0, rows[i + 1].0);
                let high_ab = _mm512_unpackhi_ps(rows[i].0, rows[i + 1].0);
                let low_cd = _mm512_unpacklo_ps(rows[i + 2].0, rows[i + 3].0);
                let high_cd = _mm512_unpackhi_ps(rows[i + 2].0, rows[i + 3].0);
                blocks[i] = _mm512_shuffle_ps::<0x44>(low_ab, low_cd);
                blocks[i + 1] = _mm512_shuffle_ps::<0xee>(low_ab, low_cd);
                blocks[i + 2] = _mm512_shuffle_ps::<0x44>(high_ab, high_cd);
                blocks[i + 3] = _mm512_shuffle_ps::<0xee>(high_ab, high_cd);
            }
            for i in 0..4 {
                transpose_blocks(&mut blocks, i, 4);
            }
            for (row, block) in rows.iter_mut().zip(blocks) {
                row.0 = block;
            }
        })
    }
    #[inline(always)]
    unsafe fn load_n(from: *const f32, n: usize) -> Self {
        // SAFETY: the pointer has `n` elements, and the mask keeps the access to those.
        unsafe { Self(_mm512_maskz_loadu_ps(first(n), from)) }
    }
    #[inline(always)]
    unsafe fn store_n(self, to: *mut f32, n: usize) {
        // SAFETY: the pointer has `n` elements, and the mask keeps the access to those.
        unsafe { _mm512_mask_storeu_ps(to, first(n), self.0) }
    }
}

impl Vector for F64 {
    type Elem = f64;
    const LANES: usize = 8;

    #[inline(always)]
    fn splat(x: f64) -> Self {
        Self(detected!(_mm512_set1_pd(x)))
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self(detected!(_mm512_fmadd_pd(self.0, b.0, c.0)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(detected!(_mm512_sqrt_pd(self.0)))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(_mm512_mask_blend_pd(
            _mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, b.0),
            y.0,
            x.0
        )))
    }
    #[inline(always)]
    fn all_lt(self, b: Self) -> bool {
        detected!(_mm512_cmp_pd_mask::<_CMP_LT_OQ>(self.0, b.0)) == u8::MAX
    }
    #[inline(always)]
    fn max(self, b: Self) -> Self {
        Self(detected!(_mm512_max_pd(self.0, b.0)))
    }
    #[inline(always)]
    fn min(self, b: Self) -> Self {
        Self(detected!(_mm512_min_pd(self.0, b.0)))
    }
    #[inline(always)]
    fn add_pairs(self, b: Self) -> Self {
        detected!({
            let even = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
            let odd = _mm512_add_epi64(even, _mm512_set1_epi64(1));
            Self(_mm512_permutex2var_pd(self.0, even, b.0))
                + Self(_mm512_permutex2var_pd(self.0, odd, b.0))
        })
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        detected!({
            let mut blocks = [_mm512_setzero_ps(); MAX_LANES];
            for i in (0..8).step_by(2) {
                blocks[i] = _mm512_castpd_ps(_mm512_unpacklo_pd(rows[i].0, rows[i + 1].0));
                blocks[i + 1] = _mm512_castpd_ps(_mm512_unpackhi_pd(rows[i].0, rows[i + 1].0));
            }
            transpose_blocks(&mut blocks, 0, 2);
            transpose_blocks(&mut blocks, 1, 2);
            for i in 0..8 {
                rows[i].0 = _mm512_castps_pd(blocks[i]);
            }
        })
    }
    #[inline(always)]
    unsafe fn load_n(from: *const f64, n: usize) -> Self {
        // SAFETY: the pointer has `n` elements, and the mask keeps the access to those.
        unsafe { Self(_mm512_maskz_loadu_pd(first(n) as u8, from)) }
    }
    #[inline(always)]
    unsafe fn store_n(self, to: *mut f64, n: usize) {
        // SAFETY: the pointer has `n` elements, and the mask keeps the access to those.
        unsafe { _mm512_mask_storeu_pd(to, first(n) as u8, self.0) }
    }
}

impl VectorF32 for F32 {
    type Bits = U32;

    #[inline(always)]
    fn to_bits(self) -> U32 {
        U32(detected!(_mm512_castps_si512(self.0)))
    }
    #[inline(always)]
    fn from_bits(bits: U32) -> Self {
        Self(detected!(_mm512_castsi512_ps(bits.0)))
    }
    #[inline(always)]
    fn from_i32(lanes: U32) -> Self {
        Self(detected!(_mm512_cvtepi32_ps(lanes.0)))
    }
    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the load reads the 16 elements that `from` has, and AVX-512 was detected.
        unsafe { Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
    }
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the store writes the 16 elements that `to` has room for, and AVX-512 was detected.
        unsafe {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
    }
    #[inline(always)]
    unsafe fn dot_bf16(self, a: Self, b: Self) -> Self {
        // SAFETY: both types are 512 plain bits, and `vectorize_bf16` has enabled the bf16 extension.
        unsafe {
            let pairs = std::mem::transmute::<__m512, __m512bh>;
            Self(_mm512_dpbf16_ps(self.0, pairs(a.0), pairs(b.0)))
        }
    }
}

impl VectorU32 for U32 {
    const LANES: usize = 16;

    #[inline(always)]
    fn splat(x: u32) -> Self {
        Self(detected!(_mm512_set1_epi32(x as i32)))
    }
    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self(detected!(_mm512_sll_epi32(self.0, _mm_cvtsi32_si128(bits as i32))))
    }
    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        Self(detected!(_mm512_srl_epi32(self.0, _mm_cvtsi32_si128(bits as i32))))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(_mm512_mask_blend_epi32(_mm512_cmplt_epi32_mask(self.0, b.0), y.0, x.0)))
    }
    #[inline(always)]
    fn min_halves(self, b: Self) -> Self {
        Self(detected!(_mm512_min_epi16(self.0, b.0)))
    }
    #[inline(always)]
    fn mul_wide(self, b: u32) -> [Self; 2] {
        let b = Self::splat(b).0;
        detected!({
            let even = _mm512_mul_epu32(self.0, b);
            let odd = _mm512_mul_epu32(_mm512_srli_epi64::<32>(self.0), b);
            // The compiler would turn a shuffle with a mask that it knows into a slower permutation.
            let odd_lanes = opaque(0xaaaa) as u16;
            let low = _mm512_mask_shuffle_epi32::<0xa0>(even, odd_lanes, odd);
            [Self(low), Self(_mm512_mask_shuffle_epi32::<0xf5>(odd, !odd_lanes, even))]
        })
    }
    #[inline(always)]
    fn unzip(self, b: Self) -> [Self; 2] {
        detected!({
            let (a, b) = (_mm512_castsi512_ps(self.0), _mm512_castsi512_ps(b.0));
            let even = _mm512_castps_si512(_mm512_shuffle_ps::<0x88>(a, b));
            [Self(even), Self(_mm512_castps_si512(_mm512_shuffle_ps::<0xdd>(a, b)))]
        })
    }
    #[inline(always)]
    fn zip(self, b: Self) -> [Self; 2] {
        detected!([
            Self(_mm512_unpacklo_epi32(self.0, b.0)),
            Self(_mm512_unpackhi_epi32(self.0, b.0))
        ])
    }
    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        // SAFETY: the load reads the 16 elements that `from` has, and AVX-512 was detected.
        unsafe { Self(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))) }
    }
    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: the store writes the 16 elements that `to` has room for, and AVX-512 was detected.
        unsafe { _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(self.0)) }
    }
    #[inline(always)]
    unsafe fn stream(self, to: *mut u32) {
        // SAFETY: `to` has room for a vector and is aligned to its 64 bytes, and AVX-512 was detected.
        unsafe { _mm512_stream_si512(to.cast(), self.0) }
    }
}

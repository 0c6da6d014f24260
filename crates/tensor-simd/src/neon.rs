//! 128-bit vectors on aarch64.

use std::arch::aarch64::*;
use std::arch::asm;

use half::f16;

use crate::vector::{MAX_LANES, Simd, Vector, VectorF32, VectorU32, detected, register};

/// 128-bit vectors on aarch64.
#[derive(Clone, Copy, Debug)]
pub struct Neon;

impl Simd for Neon {
    const REGISTERS: usize = 32;
    type F32 = F32;
    type F64 = F64;
    type U32 = U32;

    #[inline(always)]
    fn vectorize<R>(f: impl FnOnce() -> R) -> R {
        f()
    }
}

register!(F32(float32x4_t): Add::add = vaddq_f32, Sub::sub = vsubq_f32,
    Mul::mul = vmulq_f32, Div::div = vdivq_f32);
register!(F64(float64x2_t): Add::add = vaddq_f64, Sub::sub = vsubq_f64,
    Mul::mul = vmulq_f64, Div::div = vdivq_f64);
register!(U32(uint32x4_t): Add::add = vaddq_u32, Sub::sub = vsubq_u32,
    BitAnd::bitand = vandq_u32, BitOr::bitor = vorrq_u32, BitXor::bitxor = veorq_u32);

impl Vector for F32 {
    type Elem = f32;
    const LANES: usize = 4;

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(detected!(vdupq_n_f32(x)))
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self(detected!(vfmaq_f32(c.0, self.0, b.0)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(detected!(vsqrtq_f32(self.0)))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(vbslq_f32(vcltq_f32(self.0, b.0), x.0, y.0)))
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
        Self(detected!(vpaddq_f32(self.0, b.0)))
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        for _ in 0..2 {
            let [a, b, c, d] = [rows[0].0, rows[1].0, rows[2].0, rows[3].0];
            (rows[0].0, rows[1].0) = detected!((vzip1q_f32(a, c), vzip2q_f32(a, c)));
            (rows[2].0, rows[3].0) = detected!((vzip1q_f32(b, d), vzip2q_f32(b, d)));
        }
    }
}

impl Vector for F64 {
    type Elem = f64;
    const LANES: usize = 2;

    #[inline(always)]
    fn splat(x: f64) -> Self {
        Self(detected!(vdupq_n_f64(x)))
    }
    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self(detected!(vfmaq_f64(c.0, self.0, b.0)))
    }
    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(detected!(vsqrtq_f64(self.0)))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(vbslq_f64(vcltq_f64(self.0, b.0), x.0, y.0)))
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
        Self(detected!(vpaddq_f64(self.0, b.0)))
    }
    #[inline(always)]
    fn transpose(rows: &mut [Self; MAX_LANES]) {
        let [a, b] = [rows[0].0, rows[1].0];
        (rows[0].0, rows[1].0) = detected!((vzip1q_f64(a, b), vzip2q_f64(a, b)));
    }
}

impl VectorF32 for F32 {
    type Bits = U32;

    #[inline(always)]
    fn to_bits(self) -> U32 {
        U32(detected!(vreinterpretq_u32_f32(self.0)))
    }
    #[inline(always)]
    fn from_bits(bits: U32) -> Self {
        Self(detected!(vreinterpretq_f32_u32(bits.0)))
    }
    #[inline(always)]
    fn from_i32(lanes: U32) -> Self {
        Self(detected!(vcvtq_f32_s32(vreinterpretq_s32_u32(lanes.0))))
    }
    #[inline(always)]
    unsafe fn load_f16(from: *const f16) -> Self {
        // SAFETY: the load reads the 4 elements that `from` has, and the conversion touches only registers.
        unsafe {
            let wide: float32x4_t;
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) vld1_u16(from.cast()),
                options(pure, nomem, nostack));
            Self(wide)
        }
    }
    #[inline(always)]
    unsafe fn store_f16(self, to: *mut f16) {
        // SAFETY: the store writes the 4 elements that `to` has room for, and the conversion touches only
        // registers.
        unsafe {
            let narrow: uint16x4_t;
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) narrow, in(vreg) self.0,
                options(pure, nomem, nostack));
            vst1_u16(to.cast(), narrow)
        }
    }
}

impl VectorU32 for U32 {
    const LANES: usize = 4;

    #[inline(always)]
    fn splat(x: u32) -> Self {
        Self(detected!(vdupq_n_u32(x)))
    }
    #[inline(always)]
    fn shl(self, bits: u32) -> Self {
        Self(detected!(vshlq_u32(self.0, vdupq_n_s32(bits as i32))))
    }
    #[inline(always)]
    fn shr(self, bits: u32) -> Self {
        Self(detected!(vshlq_u32(self.0, vdupq_n_s32(-(bits as i32)))))
    }
    #[inline(always)]
    fn select_lt(self, b: Self, x: Self, y: Self) -> Self {
        Self(detected!(vbslq_u32(
            vcltq_s32(vreinterpretq_s32_u32(self.0), vreinterpretq_s32_u32(b.0)),
            x.0,
            y.0
        )))
    }
    #[inline(always)]
    fn mul_wide(self, b: u32) -> [Self; 2] {
        detected!({
            let front = vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(self.0), b));
            let back = vreinterpretq_u32_u64(vmull_high_n_u32(self.0, b));
            [Self(vuzp1q_u32(front, back)), Self(vuzp2q_u32(front, back))]
        })
    }
    #[inline(always)]
    fn unzip(self, b: Self) -> [Self; 2] {
        detected!([Self(vuzp1q_u32(self.0, b.0)), Self(vuzp2q_u32(self.0, b.0))])
    }
    #[inline(always)]
    fn zip(self, b: Self) -> [Self; 2] {
        detected!([Self(vzip1q_u32(self.0, b.0)), Self(vzip2q_u32(self.0, b.0))])
    }
    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        // SAFETY: the load reads the 4 elements that `from` has, and NEON was detected.
        unsafe { Self(vmovl_u16(vld1_u16(from))) }
    }
    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: the store writes the 4 elements that `to` has room for, and NEON was detected.
        unsafe { vst1_u16(to, vmovn_u32(self.0)) }
    }
}

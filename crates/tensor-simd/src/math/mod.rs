//! Elementary functions and activations on vectors. NaN in gives NaN out.

mod exponential;
mod format;
mod periodic;
mod steps;

use crate::vector::{Simd, Vector, VectorF32, VectorU32};
use format::Format;
pub use format::Scalars;
use steps::{On, constant, each_lane};

/// Methods of [`Math`] that are the generic functions of their names.
macro_rules! generic {
    ($($(#[$doc:meta])+ fn $name:ident($($x:ident),+);)+) => {$(
        $(#[$doc])+
        #[inline(always)]
        fn $name<S: Simd>($($x: Self::Vector<S>),+) -> Self::Vector<S> {
            On::<S, _>::$name($($x),+)
        }
    )+};
}

/// The functions of a float type. Most are written once for both types, and f32 has shorter forms of those
/// that models use most. Only `erf` and `gelu` of f64 call `libm` on each lane.
pub trait Math: Format {
    generic! {
        /// `e^x`.
        fn exp(x);
        /// `2^x` for `x <= 0`, at less cost than [`Math::exp`]. A result that is not a normal number
        /// may come out as zero.
        fn exp2_nonpositive(x);
        /// `e^x - 1`.
        fn expm1(x);
        /// The natural logarithm.
        fn log(x);
        /// `log(1 + x)`.
        fn log1p(x);
        /// C's `pow`, with the bits of [`Scalars::power`] for the exponents that it lists.
        fn pow(x, y);
        /// The hyperbolic tangent.
        fn tanh(x);
        /// The sine.
        fn sin(x);
        /// The cosine.
        fn cos(x);
        /// The tangent.
        fn tan(x);
        /// C's `atan2`.
        fn atan2(y, x);
    }

    /// [`Scalars::floored_remainder`] of each lane.
    #[inline(always)]
    fn remainder<S: Simd>(x: Self::Vector<S>, y: Self::Vector<S>) -> Self::Vector<S> {
        On::<S, _>::floored::<true>(x, y)
    }

    /// [`Scalars::floored_quotient`] of each lane.
    #[inline(always)]
    fn floor_div<S: Simd>(x: Self::Vector<S>, y: Self::Vector<S>) -> Self::Vector<S> {
        On::<S, _>::floored::<false>(x, y)
    }

    /// The error function.
    fn erf<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S>;

    /// `1 / (1 + e^-x)`, from a power that cannot overflow.
    #[inline(always)]
    fn sigmoid<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        let power = Self::exp::<S>(x.min(x * constant(-1.0)));
        x.select_lt(constant(0.0), power, constant(1.0)) / (power + constant(1.0))
    }

    /// `x / (1 + e^t)`, also where only the power is out of range. Far above zero, `t` must be at least
    /// `-x`, and `x` negative.
    fn gated<S: Simd>(x: Self::Vector<S>, t: Self::Vector<S>) -> Self::Vector<S>;

    /// `x` times the standard normal distribution function of `x`.
    fn gelu<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S>;

    /// GELU's tanh approximation, as `x * sigmoid(2u)` since `1 + tanh(u)` cancels for `u < 0`.
    #[inline(always)]
    fn gelu_tanh<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        const LINEAR: f64 = -std::f64::consts::SQRT_2 * std::f64::consts::FRAC_2_SQRT_PI;
        let slope = (x * x).mul_add(constant(LINEAR * 0.044715), constant(LINEAR));
        Self::gated::<S>(x, x * slope)
    }

    /// `x * sigmoid(x)`.
    #[inline(always)]
    fn silu<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        Self::gated::<S>(x, x * constant(-1.0))
    }

    /// `max(x, 0)`.
    #[inline(always)]
    fn relu<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        Self::Vector::<S>::zero().max(x)
    }

    /// `x` above zero, and elsewhere `slope * x`, which for a slope of zero is zero even at `-inf`.
    #[inline(always)]
    fn leaky_relu<S: Simd>(x: Self::Vector<S>, slope: Self::Vector<S>) -> Self::Vector<S> {
        let zero = Self::Vector::<S>::zero();
        let factor = zero.select_lt(On::<S, _>::abs(slope), x, above_minus_infinity(x));
        zero.select_lt(x, x, factor * slope)
    }

    /// `x` above zero, and elsewhere `alpha (e^x - 1)`.
    #[inline(always)]
    fn elu<S: Simd>(x: Self::Vector<S>, alpha: Self::Vector<S>) -> Self::Vector<S> {
        Self::Vector::<S>::zero().select_lt(x, x, alpha * Self::expm1::<S>(x))
    }

    /// `log(1 + e^x)`, but `x` above 20, as in PyTorch.
    #[inline(always)]
    fn softplus<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        let threshold: Self::Vector<S> = constant(20.0);
        threshold.select_lt(x, x, Self::log1p::<S>(Self::exp::<S>(threshold.min(x))))
    }

    /// `(x + 3) / 6`, kept from 0 to 1.
    #[inline(always)]
    fn hard_sigmoid<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        let top: Self::Vector<S> = constant(6.0);
        top.min(Self::relu::<S>(x + constant(3.0))) * constant(1.0 / 6.0)
    }

    /// `x * hard_sigmoid(x)`.
    #[inline(always)]
    fn hard_swish<S: Simd>(x: Self::Vector<S>) -> Self::Vector<S> {
        above_minus_infinity(x) * Self::hard_sigmoid::<S>(x)
    }
}

/// Raises `x` to at least `f32::MIN`. An activation multiplies `x` by a factor that is zero long before
/// that, and `-inf` times zero would give NaN.
#[inline(always)]
fn above_minus_infinity<V: Vector>(x: V) -> V {
    constant::<V>(f32::MIN.into()).max(x)
}

/// `first + rest[0] x + rest[1] x^2 + ...`
#[inline(always)]
fn polynomial<V: VectorF32, const N: usize>(x: V, first: f32, rest: [f32; N]) -> V {
    let mut sum = V::splat(rest[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(rest[i]));
    }
    sum.mul_add(x, V::splat(first))
}

/// Adding 1.5 * 2^23 rounds a small float to an integer, which lands in the low bits.
const ROUNDER: f32 = 12_582_912.0;

// Minimax fits, each within 1e-7 on its interval.
/// `e^r - 1` for `|r| <= ln(2) / 2`.
const EXP: [f32; 6] = [1.0, 0.499_999_94, 0.166_664_32, 0.041_668, 0.008_374_162, 0.001_384_364_7];
/// `2^r - 1` for `|r| <= 1 / 2`.
#[allow(clippy::approx_constant, reason = "a fitted value, near ln(2) but not it")]
const EXP2: [f32; 5] = [0.693_147, 0.240_222_42, 0.055_507_336, 0.009_671_513, 0.001_326_472_7];
/// `log2(P(Z > t)) + 1` for `0 <= t <= TAIL_END`.
const LOG_TAIL: [f32; 9] = [
    -1.151_106_5,
    -0.459_194_24,
    -0.052_545_78,
    0.007_139_771,
    -1.919_671_3e-4,
    -1.700_076_4e-4,
    3.985_221_3e-5,
    -3.977_990_7e-6,
    1.555_454_5e-7,
];
/// `(log(1 + f) - f) / f^2` for `1 + f` from `sqrt(1/2)` to `sqrt(2)`, after its constant term.
const LOG: [f32; 7] = [
    0.333_339_5,
    -0.250_017_54,
    0.199_620_67,
    -0.165_705_42,
    0.149_180_6,
    -0.143_073,
    0.087_343_13,
];
/// `(tanh(x) / x - 1) / x^2` in `x^2`, for `|x| <= TANH_NEAR`, after its constant term.
const TANH: [f32; 4] = [0.133_314_42, -0.053_739_7, 0.020_639_04, -0.005_704_938_3];
const TANH_NEAR: f32 = 0.625;
/// `erf(x) / x - 1` in `x^2`, for `|x| <= 1`, after its constant term.
const ERF: [f32; 6] =
    [-0.376_126_26, 0.112_835_85, -0.026_853_811, 0.005_188_327, -8.010_187_5e-4, 7.853_841e-5];
/// Past this, the normal tail is below 2^-34 and counts as zero.
const TAIL_END: f32 = 6.5;

// ln(2) in two parts, the first short enough that its multiples are exact.
const LN_2_HIGH: f32 = 355.0 / 512.0;
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

/// `P(Z > t)` for a standard normal `Z`, where `0 <= t <= TAIL_END`.
#[inline(always)]
fn normal_tail<V: VectorF32>(t: V) -> V {
    let log = polynomial(t, -1.0, LOG_TAIL);
    let shifted = log + V::splat(ROUNDER);
    let fraction = polynomial(log - (shifted - V::splat(ROUNDER)), 1.0, EXP2);
    V::from_bits(fraction.to_bits() + shifted.to_bits().shl(23))
}

/// `e^x` as `2^n` times a number near one. It gives `ROUNDER + n`, and that number.
#[inline(always)]
fn split_exp<V: VectorF32>(x: V) -> (V, V) {
    let shifted = x.mul_add(V::splat(std::f32::consts::LOG2_E), V::splat(ROUNDER));
    let n = shifted - V::splat(ROUNDER);
    let r = n.mul_add(V::splat(-LN_2_LOW), n.mul_add(V::splat(-LN_2_HIGH), x));
    (shifted, polynomial(r, 1.0, EXP))
}

/// `magnitude`, whose sign is clear, with the sign of `x`.
#[inline(always)]
fn with_sign_of<V: VectorF32>(x: V, magnitude: V) -> V {
    V::from_bits(magnitude.to_bits() | (x.to_bits() & V::Bits::splat(1 << 31)))
}

impl Math for f32 {
    #[inline(always)]
    fn exp<S: Simd>(x: S::F32) -> S::F32 {
        const UNDERFLOW: f32 = -104.0;
        let splat = S::F32::splat;
        // Computing the zeros by underflow would be slow on some processors, and masks make many.
        let clamped = x.select_lt(splat(UNDERFLOW), splat(0.0), splat(89.0).min(x));
        let (shifted, fraction) = split_exp(clamped);
        // 2^n as two factors, each a normal number, so that both ends of the range come out right.
        let exponents = shifted.to_bits() - S::U32::splat(ROUNDER.to_bits() - 2 * 127);
        let first = exponents.shr(1);
        let scaled = fraction * S::F32::from_bits(first.shl(23));
        x.select_lt(
            splat(UNDERFLOW),
            splat(0.0),
            scaled * S::F32::from_bits((exponents - first).shl(23)),
        )
    }

    #[inline(always)]
    fn exp2_nonpositive<S: Simd>(x: S::F32) -> S::F32 {
        // The low bits of `shifted` are the biased exponent, and at the clamp those of zero.
        let rounder = S::F32::splat(ROUNDER + 127.0);
        let clamped = S::F32::splat(-127.0).max(x);
        let shifted = clamped + rounder;
        let fraction = polynomial(clamped - (shifted - rounder), 1.0, EXP2);
        fraction * S::F32::from_bits(shifted.to_bits().shl(23))
    }

    #[inline(always)]
    fn log<S: Simd>(x: S::F32) -> S::F32 {
        const LEAST_FRACTION: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
        let (splat, int) = (S::F32::splat, S::U32::splat);
        let normal = splat(f32::MIN_POSITIVE);
        let bits = (x * x.select_lt(normal, splat(8_388_608.0), splat(1.0))).to_bits();
        // x = 2^n (1 + f), where the exponent steps up at sqrt(2) so that f is near zero.
        let moved = bits + int(1f32.to_bits() - LEAST_FRACTION);
        let n = S::F32::from_i32(moved.shr(23)) - x.select_lt(normal, splat(150.0), splat(127.0));
        let f = S::F32::from_bits((moved & int(0x007f_ffff)) + int(LEAST_FRACTION)) - splat(1.0);
        let small = (f * f).mul_add(polynomial(f, -0.499_999_9, LOG), n * splat(LN_2_LOW));
        let log = n.mul_add(splat(LN_2_HIGH), f + small);
        let not_positive = x.select_lt(splat(0.0), splat(f32::NAN), splat(f32::NEG_INFINITY));
        x.select_lt(splat(f32::INFINITY), splat(0.0).select_lt(x, log, not_positive), x)
    }

    #[inline(always)]
    fn tanh<S: Simd>(x: S::F32) -> S::F32 {
        let (splat, t) = (S::F32::splat, x.abs());
        let near = t.mul_add(t * t * polynomial(t * t, -0.333_332_8, TANH), t);
        // The result is 1 long before this clamps, and the power stays a normal number.
        let power = Self::exp2_nonpositive::<S>(
            t.min(splat(16.0)) * splat(-2.0 * std::f32::consts::LOG2_E),
        );
        let far = splat(1.0) - (power + power) / (power + splat(1.0));
        with_sign_of(x, splat(TANH_NEAR).select_lt(t, far, near))
    }

    #[inline(always)]
    fn erf<S: Simd>(x: S::F32) -> S::F32 {
        let (splat, t) = (S::F32::splat, x.abs());
        let near = t.mul_add(polynomial(t * t, 0.128_379_17, ERF), t);
        let tail = normal_tail((t * splat(std::f32::consts::SQRT_2)).min(splat(TAIL_END)));
        with_sign_of(x, splat(1.0).select_lt(t, tail.mul_add(splat(-2.0), splat(1.0)), near))
    }

    #[inline(always)]
    fn gated<S: Simd>(x: S::F32, t: S::F32) -> S::F32 {
        /// Past this size the power adds nothing to one, or one adds nothing to the power.
        const FAR: f32 = 64.0;
        const UNDERFLOW: f32 = 110.0;
        let splat = S::F32::splat;
        // Both sides of the quotient are in this unit, a power of two.
        let unit = splat(FAR).select_lt(t, splat(1.0 / (1u64 << 48) as f32), splat(1.0));
        let (shifted, fraction) = split_exp(t.max(splat(-FAR)).min(splat(UNDERFLOW)));
        let power = fraction * S::F32::from_bits(shifted.to_bits().shl(23) + unit.to_bits());
        splat(UNDERFLOW).select_lt(t, splat(-0.0), x) * unit / (power + unit)
    }

    #[inline(always)]
    fn gelu<S: Simd>(x: S::F32) -> S::F32 {
        let splat = S::F32::splat;
        let t = x.abs().min(splat(TAIL_END));
        let tail = t.select_lt(splat(TAIL_END), normal_tail(t), splat(0.0));
        Self::relu::<S>(x) - t * tail
    }
}

impl Math for f64 {
    #[inline(always)]
    fn erf<S: Simd>(x: S::F64) -> S::F64 {
        each_lane(x, x, |x, _| libm::erf(x))
    }

    #[inline(always)]
    fn gated<S: Simd>(x: S::F64, t: S::F64) -> S::F64 {
        const SHIFT: f64 = 64.0;
        /// `e^-SHIFT`.
        const UNIT: f64 = 1.603_810_890_548_638e-28;
        let far = S::F64::splat(700.0);
        let unit = far.select_lt(t, constant(UNIT), constant(1.0));
        above_minus_infinity(x) * unit
            / (<f64 as Math>::exp::<S>(far.select_lt(t, t - constant(SHIFT), t)) + unit)
    }

    #[inline(always)]
    fn gelu<S: Simd>(x: S::F64) -> S::F64 {
        each_lane(above_minus_infinity(x), x, |x, _| {
            0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2)
        })
    }
}

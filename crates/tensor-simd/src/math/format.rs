//! What the generic functions need to know about f32 and f64: their bits, polynomials and scalar functions.

use crate::vector::Real;

/// The constants of a float type.
///
/// Each polynomial starts with its constant term. It interpolates its function at the Chebyshev nodes of its
/// interval, as mpmath's `chebyfit` does. A constant in parts is their sum, with the largest first.
pub trait Format: Real + Scalars {
    /// The bits of the fraction that share a 32-bit word with the sign and the exponent.
    const WORD_FRACTION: u32;
    /// What is added to an exponent to store it, which is also the greatest exponent.
    const BIAS: f64;
    /// The gap between 1 and the next number.
    const EPSILON: f64;
    /// The least normal number.
    const LEAST_NORMAL: f64;
    /// Below this, `e^x` rounds to zero.
    const UNDERFLOW: f64;
    /// The size from which an angle is too large to be reduced with the parts of [`Format::PI`].
    const LARGE_ANGLE: f64;
    /// `ln(2)`, whose first part is so short that its product with any exponent is exact.
    const LN_2: [Self; 2];
    /// One third.
    const THIRD: [Self; 2];
    /// Pi.
    const PI: [Self; 3];
    /// `(e^r - 1 - r) / r^2` for `|r| <= 0.35`.
    const EXP: &[Self];
    /// `(atanh(s) / s - 1 - s^2 / 3) / s^4` in `s^2`, for `s^2 <= 0.0295`.
    const ATANH: &[Self];
    /// `(sin(r) / r - 1) / r^2` in `r^2`, for `|r|` up to a little over `pi / 2`.
    const SIN: &[Self];
    /// `(cos(r) - 1) / r^2` in `r^2`, for `|r|` up to a little over `pi / 4`.
    const COS: &[Self];
    /// `(atan(t) / t - 1) / t^2` in `t^2`, for `|t| <= 1`.
    const ATAN: &[Self];

    /// Adding this rounds a much smaller number to a whole one.
    const ROUNDER: f64 = 1.5 / Self::EPSILON;
    /// Adding this to a smaller whole number that is not negative puts it in the low bits of the word that
    /// has the exponent.
    const WORD_SHIFTER: f64 = (1u32 << Self::WORD_FRACTION) as f64;
    /// Above this, `e^x` is infinite.
    const OVERFLOW: f64 = (Self::BIAS + 1.25) * std::f64::consts::LN_2;
}

impl Format for f32 {
    const WORD_FRACTION: u32 = 23;
    const BIAS: f64 = 127.0;
    const EPSILON: f64 = f32::EPSILON as f64;
    const LEAST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
    const UNDERFLOW: f64 = -104.0;
    const LARGE_ANGLE: f64 = (1 << 17) as f64;
    const LN_2: [Self; 2] = [6.9314575e-1, 1.4286068e-6];
    const THIRD: [Self; 2] = [3.3333334e-1, -9.934108e-9];
    const PI: [Self; 3] = [std::f32::consts::PI, -8.742278e-8, -3.430249e-15];
    const EXP: &[Self] =
        &[5.0e-1, 1.6666667e-1, 4.1666456e-2, 8.3333105e-3, 1.3934532e-3, 1.989197e-4];
    const ATANH: &[Self] = &[2.0e-1, 1.4285766e-1, 1.1102345e-1, 9.561215e-2];
    const SIN: &[Self] = &[-1.6666667e-1, 8.333333e-3, -1.9841072e-4, 2.7535439e-6, -2.4056746e-8];
    const COS: &[Self] = &[-5.0e-1, 4.1666646e-2, -1.3887419e-3, 2.4442441e-5];
    const ATAN: &[Self] = &[
        -3.333333e-1,
        1.999974e-1,
        -1.4278568e-1,
        1.10337645e-1,
        -8.65688e-2,
        6.250169e-2,
        -3.587154e-2,
        1.3507771e-2,
        -2.3869972e-3,
    ];
}

impl Format for f64 {
    const WORD_FRACTION: u32 = 20;
    const BIAS: f64 = 1023.0;
    const EPSILON: f64 = f64::EPSILON;
    const LEAST_NORMAL: f64 = f64::MIN_POSITIVE;
    const UNDERFLOW: f64 = -745.2;
    const LARGE_ANGLE: f64 = (1 << 20) as f64;
    const LN_2: [Self; 2] = [6.93147180559663e-1, 2.8235290563031577e-13];
    const THIRD: [Self; 2] = [3.333333333333333e-1, 1.850371707708594e-17];
    const PI: [Self; 3] = [std::f64::consts::PI, 1.2246467991473532e-16, -2.9947698097183397e-33];
    const EXP: &[Self] = &[
        5.0e-1,
        1.666666666666667e-1,
        4.166666666666667e-2,
        8.333333333325551e-3,
        1.3888888888883332e-3,
        1.9841269876840357e-4,
        2.480158732699005e-5,
        2.755725286336732e-6,
        2.755727183153613e-7,
        2.5106262550879078e-8,
        2.0915433598076003e-9,
    ];
    const ATANH: &[Self] = &[
        2.0e-1,
        1.428571428571469e-1,
        1.111111111082441e-1,
        9.090909168496285e-2,
        7.692297395881176e-2,
        6.667406985646002e-2,
        5.8529940782504536e-2,
        5.862885610905572e-2,
    ];
    const SIN: &[Self] = &[
        -1.6666666666666666e-1,
        8.333333333333316e-3,
        -1.984126984125495e-4,
        2.7557319219157004e-6,
        -2.50521076162031e-8,
        1.605897726105102e-10,
        -7.643968655530651e-13,
        2.7314243048548355e-15,
    ];
    const COS: &[Self] = &[
        -5.0e-1,
        4.166666666666664e-2,
        -1.3888888888880712e-3,
        2.480158729364502e-5,
        -2.7557315549528693e-7,
        2.087588407515168e-9,
        -1.1367841802432359e-11,
    ];
    const ATAN: &[Self] = &[
        -3.333333333333333e-1,
        1.9999999999999554e-1,
        -1.4285714285648404e-1,
        1.1111111107234799e-1,
        -9.090908969557403e-2,
        7.692305354678655e-2,
        -6.666636435777692e-2,
        5.882074956371294e-2,
        -5.261265735709454e-2,
        4.752086773576656e-2,
        -4.308119655330471e-2,
        3.872640214042632e-2,
        -3.3750132001619734e-2,
        2.7567942297344678e-2,
        -2.0238706986393514e-2,
        1.2756172907694298e-2,
        -6.575683344151699e-3,
        2.622977891906089e-3,
        -7.518472526973822e-4,
        1.368724853148122e-4,
        -1.1832505417555692e-5,
    ];
}

/// Functions of one lane, for the rare operands that the vector code leaves out, and for instruction sets
/// with no fused multiply-add.
pub trait Scalars: Sized {
    /// The sine.
    fn sine(self) -> Self;
    /// The cosine.
    fn cosine(self) -> Self;
    /// The tangent.
    fn tangent(self) -> Self;
    /// C's `atan2`.
    fn angle(self, x: Self) -> Self;
    /// C's `pow`, correctly rounded for the exponents -1, 0, 0.5, 1 and 2.
    fn power(self, y: Self) -> Self;
    /// The remainder of [`Scalars::floored_quotient`], which has the sign of `y`.
    fn floored_remainder(self, y: Self) -> Self;
    /// The exact quotient rounded down, or the plain quotient if `y` is zero.
    fn floored_quotient(self, y: Self) -> Self;
}

macro_rules! scalars {
    ($($t:ident)+) => {$(
        impl Scalars for $t {
            #[inline]
            fn sine(self) -> $t {
                self.sin()
            }
            #[inline]
            fn cosine(self) -> $t {
                self.cos()
            }
            #[inline]
            fn tangent(self) -> $t {
                self.tan()
            }
            #[inline]
            fn angle(self, x: $t) -> $t {
                self.atan2(x)
            }
            #[inline(always)]
            fn power(self, y: $t) -> $t {
                match y {
                    -1.0 => 1.0 / self,
                    0.0 => 1.0,
                    0.5 if self == $t::NEG_INFINITY => $t::INFINITY,
                    // Adding zero clears the sign of the root of -0.
                    0.5 => self.sqrt() + 0.0,
                    1.0 => self,
                    2.0 => self * self,
                    _ => self.powf(y),
                }
            }
            fn floored_remainder(self, y: $t) -> $t {
                match self % y {
                    0.0 => $t::copysign(0.0, y),
                    rest if (rest < 0.0) != (y < 0.0) => rest + y,
                    rest => rest,
                }
            }
            fn floored_quotient(self, y: $t) -> $t {
                if y == 0.0 {
                    return self / y;
                }
                let rest = self % y;
                let wraps = rest != 0.0 && (rest < 0.0) != (y < 0.0);
                // This is a whole number but for its rounding errors.
                let near = (self - rest) / y - $t::from(u8::from(wraps));
                let below = near.floor();
                (if near - below > 0.5 { below + 1.0 } else { below }).copysign(self / y)
            }
        }
    )+};
}

scalars!(f32 f64);

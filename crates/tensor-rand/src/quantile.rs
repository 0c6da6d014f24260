//! The normal distribution in f64, from a fixed sequence of IEEE operations with none fused.

use crate::coefficients::{CENTRE, FAR_TAIL, TAIL};

/// The least and the most that a probability is clamped to.
pub const LEAST: f64 = f64::MIN_POSITIVE;
pub const MOST: f64 = 1.0f64.next_down();

#[inline]
fn horner(x: f64, coefficients: &[f64]) -> f64 {
    coefficients.iter().rev().fold(0.0, |sum, coefficient| sum * x + coefficient)
}

#[inline]
fn ratio(x: f64, [numerator, denominator]: &[[f64; 8]; 2]) -> f64 {
    horner(x, numerator) / horner(x, denominator)
}

/// The natural logarithm of a positive normal number, by the series of `2 atanh((m - 1) / (m + 1))`.
fn ln(x: f64) -> f64 {
    const LOWEST: u64 = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let exponent = x.to_bits().wrapping_sub(LOWEST) as i64 >> 52;
    let m = f64::from_bits(x.to_bits().wrapping_sub((exponent << 52) as u64));
    let s = (m - 1.0) / (m + 1.0);
    let series: [f64; 11] = std::array::from_fn(|i| 2.0 / (2 * i + 1) as f64);
    exponent as f64 * std::f64::consts::LN_2 + s * horner(s * s, &series)
}

/// The `z` below which a standard normal variable lies with probability `p`, from `LEAST` to `MOST`.
#[inline]
pub fn quantile(p: f64) -> f64 {
    let q = p - 0.5;
    if q.abs() <= 0.425 {
        return q * ratio(0.180625 - q * q, &CENTRE);
    }
    let r = (-ln(p.min(1.0 - p))).sqrt();
    (if r <= 5.0 { ratio(r - 1.6, &TAIL) } else { ratio(r - 5.0, &FAR_TAIL) }).copysign(q)
}

/// The inverse of [`quantile`], by bisecting the bits of `p`: no other function has to be pinned.
pub fn probability_below(z: f64) -> f64 {
    let (mut low, mut high) = (LEAST.to_bits(), MOST.to_bits());
    while low < high {
        let middle = low.midpoint(high);
        (low, high) =
            if quantile(f64::from_bits(middle)) < z { (middle + 1, high) } else { (low, middle) };
    }
    f64::from_bits(low)
}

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

#[cfg(test)]
mod tests {
    use std::f64::consts::{FRAC_1_SQRT_2, TAU};

    use super::*;

    /// The probability above `z` and the density at it, from `libm`.
    fn tail_and_density(z: f64) -> (f64, f64) {
        (libm::erfc(z * FRAC_1_SQRT_2) / 2.0, libm::exp(-z * z / 2.0) / TAU.sqrt())
    }

    /// The step of Newton's method from `z` to the quantile of `p`, relative to `z`.
    fn relative_error(z: f64, p: f64) -> f64 {
        let (tail, density) = tail_and_density(z.abs());
        let excess = if (p - 0.5).abs() < 0.25 {
            libm::erf(z * FRAC_1_SQRT_2) / 2.0 - (p - 0.5)
        } else {
            assert_eq!(z < 0.0, p < 0.5);
            tail - p.min(1.0 - p)
        };
        (excess / density / z).abs()
    }

    #[test]
    fn the_quantile_has_the_documented_accuracy_and_range() {
        let even = (0..200_000).map(|i| (f64::from(i) + 0.5) / 200_000.0);
        let small = (17..=1022 * 16).map(|i| libm::exp2(-f64::from(i) / 16.0));
        let near = small.clone().take(51 * 16).flat_map(|p| [1.0 - p, 0.5 + p, 0.5 - p]);
        let seams = [0.075, 0.925, libm::exp(-25.0)]
            .map(|p| (0..64).map(move |i| f64::from_bits(p.to_bits() - 32 + i)));
        let all = even.chain(small).chain(near).chain(seams.into_iter().flatten());
        let errors = all.chain([LEAST, MOST]).map(|p| relative_error(quantile(p), p));
        let worst = errors.max_by(f64::total_cmp).unwrap();
        println!("relative error {worst:e}, range {}", quantile(MOST));
        assert!(worst < 2e-15, "{worst:e}");
        assert_eq!(quantile(0.5), 0.0);
        assert_eq!(quantile(1.0 - MOST), -quantile(MOST));
        assert!((8.20..8.21).contains(&quantile(MOST)));
    }

    #[test]
    fn the_cdf_matches_erfc_and_stops_at_its_limits() {
        for z in (-3700..=800).map(|i| f64::from(i) / 100.0) {
            let (got, want) = (probability_below(z), tail_and_density(-z).0);
            assert!((got / want - 1.0).abs() < 2e-15 * (1.0 + z * z), "{z}: {got:e}, not {want:e}");
        }
        assert_eq!([f64::NEG_INFINITY, -38.0].map(probability_below), [LEAST; 2]);
        assert_eq!([f64::INFINITY, 9.0].map(probability_below), [MOST; 2]);
    }
}

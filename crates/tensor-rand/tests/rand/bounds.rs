//! Elements stay within their bounds after rounding.

use tensor_core::{Float, bf16, f16};
use tensor_rand::{Normal, TruncatedNormal, Uniform, UniformInt};

use crate::sample;

/// The distinct elements of a long fill, in order.
fn values<T: Float>(low: f64, high: f64) -> Vec<f64> {
    let values = distinct(sample::<T>(&[50_000], Uniform::new(low, high).unwrap()));
    let (least, most) = (values[0], values[values.len() - 1]);
    assert!(
        low <= least && most < high,
        "{} has {least:e} to {most:e} for [{low:e}, {high:e})",
        T::DTYPE
    );
    values
}

fn distinct(mut elements: Vec<f64>) -> Vec<f64> {
    elements.sort_by(f64::total_cmp);
    elements.dedup();
    elements
}

/// `step` is the type's spacing above 1, `tiny` its least positive value and `huge` its largest.
fn check<T: Float>(step: f64, tiny: f64, huge: f64) {
    for (low, high) in [(0.0, 1.0), (-1.0, 0.0), (0.1, 0.3), (-0.7, -0.1), (100.0, 101.0)] {
        values::<T>(low, high);
    }
    assert_eq!(values::<T>(1.0, 1.0 + step), [1.0]);
    assert_eq!(values::<T>(1.0, 1f64.next_up()), [1.0]);
    assert_eq!(values::<T>(-1.0 - step, -1.0), [-1.0 - step]);
    for count in [3.0, 5.0, 7.0] {
        values::<T>(1.0, 1.0 + count * step);
    }
    for count in [2, 4, 6, 100] {
        let all: Vec<_> = (0..count).map(|i| 1.0 + f64::from(i) * step).collect();
        assert_eq!(values::<T>(1.0, 1.0 + f64::from(count) * step), all, "{}", T::DTYPE);
    }
    assert_eq!(values::<T>(0.0, tiny)[0].to_bits(), 0);
    assert_eq!(values::<T>(-tiny, 0.0), [-tiny]);
    assert_eq!(values::<T>(-2.0 * tiny, 2.0 * tiny), [-2.0 * tiny, -tiny, 0.0, tiny]);
    for (low, high) in [(-huge, huge), (0.0, huge), (-huge, -huge / 2.0), (-huge, tiny)] {
        let (values, slack) = (values::<T>(low, high), high / 100.0 - low / 100.0);
        assert!(values[0] < low + 2.0 * slack && values[values.len() - 1] > high - 2.0 * slack);
    }
}

#[test]
fn uniform_floats_stay_within_ordinary_tiny_and_huge_intervals() {
    check::<f16>(f16::EPSILON.into(), f16::from_bits(1).into(), f16::MAX.into());
    check::<bf16>(bf16::EPSILON.into(), bf16::from_bits(1).into(), bf16::MAX.into());
    check::<f32>(f32::EPSILON.into(), f32::from_bits(1).into(), f32::MAX.into());
    check::<f64>(f64::EPSILON, f64::from_bits(1), f64::MAX);
}

#[test]
fn bounds_between_two_values_of_the_type_move_inwards() {
    fn check<T: Float>(step: f64) {
        let (low, high, inside) =
            (1.0 + 0.1 * step, 1.0 + 2.9 * step, [1.0 + step, 1.0 + 2.0 * step]);
        assert_eq!(values::<T>(low, high), inside);
        assert_eq!(values::<T>(-high, -low), [-inside[1], -inside[0]]);
        let truncated = TruncatedNormal::new(0.0, 1.0, low, high).unwrap();
        assert_eq!(distinct(sample::<T>(&[1000], truncated)), inside);
    }
    check::<f32>(f32::EPSILON.into());
    check::<f16>(f16::EPSILON.into());
    check::<bf16>(bf16::EPSILON.into());
}

#[test]
fn a_truncated_normal_with_bounds_past_its_type_stays_finite() {
    let wide = TruncatedNormal::new(0.0, 60_000.0, f64::MIN, f64::MAX).unwrap();
    let values = distinct(sample::<f16>(&[1000], wide));
    assert_eq!([values[0], values[values.len() - 1]], [-65_504.0, 65_504.0]);
}

#[test]
fn no_deviation_gives_the_mean() {
    let (normal, truncated) = (Normal::new(2.5, 0.0), TruncatedNormal::new(2.5, 0.0, 2.5, 3.0));
    assert_eq!(distinct(sample::<f32>(&[999], normal.unwrap())), [2.5]);
    assert_eq!(distinct(sample::<f64>(&[999], truncated.unwrap())), [2.5]);
}

#[test]
fn only_an_inclusive_range_of_integers_reaches_its_end() {
    let values =
        |range: tensor_core::Result<UniformInt>| distinct(sample::<u8>(&[999], range.unwrap()));
    assert_eq!(values(UniformInt::new(253, 256)), [253.0, 254.0, 255.0]);
    assert_eq!(values(UniformInt::inclusive(253, 255)), [253.0, 254.0, 255.0]);
    assert_eq!(values(UniformInt::new(7, 8)), [7.0]);
}

#[test]
fn uniform_stays_below_a_bound_that_its_type_rounds_down() {
    use tensor_core::{Device, Element};
    use tensor_rand::Generator;
    fn check<T: tensor_core::Float>(low: f64, high: f64) {
        assert!(high.cast::<T>().cast::<f64>() < high);
        let uniform = tensor_rand::Uniform::new(low, high).unwrap();
        let drawn = Generator::new(0).tensor::<T>(&Device::cpu(), [1 << 14], uniform).unwrap();
        assert!(drawn.iter().unwrap().all(|x| x < high.cast()));
    }
    check::<f32>(0.699_99, 0.7);
    check::<f16>(0.0, 0.1);
    check::<bf16>(0.0, 0.9);
}

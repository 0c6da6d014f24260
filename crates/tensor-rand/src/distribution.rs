//! The built-in distributions: their checks, and the constants that kernels get.

use tensor_core::{DType, Element, Float, Result, bail, bf16, f16, with_float};

use crate::backend::Recipe;
use crate::quantile::probability_below;

/// A built-in distribution of elements `T`, whose bits are the same on every device. For any other,
/// see [`Generator::fill_with`](crate::Generator::fill_with).
pub trait Distribution<T: Element>: Sealed {}

pub trait Sealed {
    /// Fails where the parameters do not suit this type or shape.
    fn recipe(&self, dtype: DType, shape: &[usize]) -> Result<Recipe>;
}

impl<T: Element, D: Distribution<T>> Distribution<T> for &D {}
impl<D: Sealed> Sealed for &D {
    fn recipe(&self, dtype: DType, shape: &[usize]) -> Result<Recipe> {
        D::recipe(self, dtype, shape)
    }
}

/// The nearest value of a float type.
fn rounded(dtype: DType, x: f64) -> f64 {
    with_float!(dtype, T => x.cast::<T>().cast())
}

/// The least value of a float type that is at least `x`.
fn at_least(dtype: DType, x: f64) -> f64 {
    let near = rounded(dtype, x);
    // In a half type, as in the others, neighbouring numbers of one sign have neighbouring bits.
    let up = |bits: u16| if near.is_sign_positive() { bits + 1 } else { bits - 1 };
    match dtype {
        _ if near >= x => near,
        DType::F16 => f16::from_bits(up(near.cast::<f16>().to_bits())).into(),
        DType::Bf16 => bf16::from_bits(up(near.cast::<bf16>().to_bits())).into(),
        _ => (near as f32).next_up().into(),
    }
}

/// The least and the most that the type has from `low` to `high`, with zero as `+0`.
fn representable(dtype: DType, low: f64, high: f64) -> Option<[f64; 2]> {
    let (least, most) = (at_least(dtype, low) + 0.0, 0.0 - at_least(dtype, -high));
    (least <= most).then_some([least, most])
}

fn check_bounds(name: &str, low: f64, high: f64) -> Result<()> {
    if !(low.is_finite() && high.is_finite() && low < high) {
        bail!(
            InvalidArgument,
            "{name}: the bounds {low:?} and {high:?} must be finite, and the first the lower"
        );
    }
    Ok(())
}

fn check_fits(name: &str, dtype: DType, values: [f64; 2]) -> Result<()> {
    match values.into_iter().find(|&x| rounded(dtype, x).is_infinite()) {
        Some(x) => bail!(InvalidArgument, "{name}: {x:?} is past the range of {dtype}"),
        None => Ok(()),
    }
}

/// Floats spread evenly over `[low, high)`. No element reaches `high`, even after rounding.
/// In an interval that holds only a few values of the type, rounding makes them unequally likely.
///
/// A fill fails if a bound is past the range of its type, or the type has no value between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uniform {
    low: f64,
    high: f64,
}

impl Uniform {
    /// A uniform distribution from `low` to `high`.
    ///
    /// # Errors
    /// Fails unless both are finite and `low < high`.
    pub fn new(low: f64, high: f64) -> Result<Uniform> {
        check_bounds("uniform", low, high).map(|()| Uniform { low, high })
    }
}

impl<T: Float> Distribution<T> for Uniform {}
impl Sealed for Uniform {
    fn recipe(&self, dtype: DType, _: &[usize]) -> Result<Recipe> {
        let Uniform { low, high } = *self;
        check_fits("uniform", dtype, [low, high])?;
        // A user compares with `high` in the element type, where it may have been rounded down.
        let below = |high: f64| representable(dtype, low, high.next_down());
        let Some([least, most]) = below(rounded(dtype, high)).or(below(high)) else {
            bail!(InvalidArgument, "uniform: {dtype} has no value in [{low:?}, {high:?})");
        };
        // Halving first keeps the widest interval from overflowing.
        let (middle, radius) = (0.5 * low + 0.5 * high, 0.5 * high - 0.5 * low);
        Ok(Recipe::Uniform { middle, radius, least, most })
    }
}

/// The normal distribution. Elements of f32 and the half types lie within 6.67 deviations of the
/// mean, and those of f64 within 8.21, before rounding. One past the type's range is infinite.
///
/// A fill fails if the mean or the deviation is past the range of its type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normal {
    mean: f64,
    deviation: f64,
}

impl Normal {
    /// A normal distribution with this mean and standard deviation.
    ///
    /// # Errors
    /// Fails unless both are finite and the standard deviation is zero or more.
    pub fn new(mean: f64, deviation: f64) -> Result<Normal> {
        Normal::checked("normal", mean, deviation)
    }

    fn checked(name: &str, mean: f64, deviation: f64) -> Result<Normal> {
        if !(mean.is_finite() && deviation.is_finite() && deviation >= 0.0) {
            bail!(
                InvalidArgument,
                "{name}: the mean {mean:?} and the deviation {deviation:?} must be finite, and the \
                 deviation not negative"
            );
        }
        Ok(Normal { mean, deviation })
    }
}

impl<T: Float> Distribution<T> for Normal {}
impl Sealed for Normal {
    fn recipe(&self, dtype: DType, _: &[usize]) -> Result<Recipe> {
        let Normal { mean, deviation } = *self;
        check_fits("normal", dtype, [mean, deviation])?;
        Ok(Recipe::Normal { mean, deviation })
    }
}

/// The part of a normal distribution that lies in `[low, high]`. As in PyTorch, the bounds are
/// values, not numbers of deviations. For no bound on one side, pass `f64::MIN` or `f64::MAX`.
///
/// A fill fails if its type has no value between the bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TruncatedNormal {
    /// Its deviation is negative if the interval is mirrored.
    normal: Normal,
    bounds: [f64; 2],
    below: f64,
    mass: f64,
}

impl TruncatedNormal {
    /// `mean` and `deviation` are those of the normal before it is cut.
    ///
    /// # Errors
    /// Fails as [`Normal::new`] and [`Uniform::new`] do, or if f64 cannot resolve the interval: one
    /// that is over 36 deviations from the mean, or narrower than about a billionth of one.
    pub fn new(mean: f64, deviation: f64, low: f64, high: f64) -> Result<TruncatedNormal> {
        let mut normal = Normal::checked("truncated normal", mean, deviation)?;
        check_bounds("truncated normal", low, high)?;
        if let Some(bound) = [low, high].into_iter().find(|bound| (bound - mean).is_infinite()) {
            bail!(
                InvalidArgument,
                "truncated normal: the distance from the mean {mean:?} to {bound:?} is past the \
                 range of f64"
            );
        }
        let (mut below, mut mass) = (0.5, 0.0);
        let mut resolved = (low..=high).contains(&mean);
        if deviation > 0.0 {
            let (mut a, mut b) = ((low - mean) / deviation, (high - mean) / deviation);
            // Probabilities near 0 have far more digits than those near 1.
            if a > -b {
                (a, b, normal.deviation) = (-b, -a, -deviation);
            }
            let through = probability_below(b);
            below = probability_below(a);
            mass = through - below;
            resolved = b >= -36.0 && mass >= through / (1u64 << 30) as f64;
        }
        if !resolved {
            bail!(
                InvalidArgument,
                "truncated normal: too little of the normal with mean {mean:?} and deviation \
                 {deviation:?} lies in [{low:?}, {high:?}]"
            );
        }
        Ok(TruncatedNormal { normal, bounds: [low, high], below, mass })
    }
}

impl<T: Float> Distribution<T> for TruncatedNormal {}
impl Sealed for TruncatedNormal {
    fn recipe(&self, dtype: DType, _: &[usize]) -> Result<Recipe> {
        let TruncatedNormal {
            normal: Normal { mean, deviation },
            bounds: [low, high],
            below,
            mass,
        } = *self;
        check_fits("truncated normal", dtype, [mean, deviation.abs()])?;
        let Some([least, most]) = representable(dtype, low, high) else {
            bail!(InvalidArgument, "truncated normal: {dtype} has no value in [{low:?}, {high:?}]");
        };
        Ok(Recipe::TruncatedNormal { mean, deviation, below, mass, least, most })
    }
}

/// Integers in a range, each exactly as likely as any other.
///
/// A fill fails if the range has a value that its type lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UniformInt {
    least: i64,
    most: i64,
}

impl UniformInt {
    /// `low..high`.
    ///
    /// # Errors
    /// Fails if the range is empty.
    pub fn new(low: i64, high: i64) -> Result<UniformInt> {
        if low >= high {
            bail!(InvalidArgument, "uniform: {low}..{high} is empty");
        }
        Ok(UniformInt { least: low, most: high - 1 })
    }

    /// `low..=high`.
    ///
    /// # Errors
    /// Fails if the range is empty.
    pub fn inclusive(low: i64, high: i64) -> Result<UniformInt> {
        if low > high {
            bail!(InvalidArgument, "uniform: {low}..={high} is empty");
        }
        Ok(UniformInt { least: low, most: high })
    }
}

impl Distribution<i8> for UniformInt {}
impl Distribution<i32> for UniformInt {}
impl Distribution<i64> for UniformInt {}
impl Distribution<u8> for UniformInt {}
impl Distribution<u32> for UniformInt {}
impl Sealed for UniformInt {
    fn recipe(&self, dtype: DType, _: &[usize]) -> Result<Recipe> {
        let UniformInt { least, most } = *self;
        let fits =
            |x: i64| tensor_core::with_element!(dtype, T => x.cast::<T>().cast::<i64>() == x);
        if !(fits(least) && fits(most)) {
            bail!(InvalidArgument, "uniform: {least}..={most} is past the range of {dtype}");
        }
        Ok(Recipe::UniformInt { least, count: most.abs_diff(least).wrapping_add(1) })
    }
}

/// One, or `true`, with a given probability, and otherwise zero. It fills any element type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bernoulli {
    threshold: u64,
}

impl Bernoulli {
    /// The probability is rounded to a multiple of 2^-32.
    ///
    /// # Errors
    /// Fails unless it is from 0 to 1.
    pub fn new(probability: f64) -> Result<Bernoulli> {
        if !(0.0..=1.0).contains(&probability) {
            bail!(InvalidArgument, "bernoulli: the probability {probability:?} is not in [0, 1]");
        }
        Ok(Bernoulli { threshold: (probability * (1u64 << 32) as f64).round_ties_even() as u64 })
    }
}

impl<T: Element> Distribution<T> for Bernoulli {}
impl Sealed for Bernoulli {
    fn recipe(&self, _: DType, _: &[usize]) -> Result<Recipe> {
        Ok(Recipe::Bernoulli { threshold: self.threshold })
    }
}

//! Values a given step apart.

use std::fmt;

use tensor_core::{Destination, Device, Element, Numeric, Result, Tensor, Uninit, bail, bf16, f16};

use crate::backend::{ArangeArgs, Steps};
use crate::launch::launch;

/// An element type that [`arange`] can count in: any but bool.
#[diagnostic::on_unimplemented(
    message = "`arange` counts in numbers, and cannot make elements of `{Self}`",
    note = "name a number type, as in `arange::<i64>`; in generic code, write the bound `T: tensor_fill::Number`"
)]
pub trait Number: Numeric {
    /// The type of the bounds and the step: f64 for floats and i64 for integers.
    type Bound: Bound;
}

macro_rules! numbers {
    ($bound:ty: $($element:ty),+) => {$(
        impl Number for $element {
            type Bound = $bound;
        }
    )+};
}

numbers!(f64: f32, f64, f16, bf16);
numbers!(i64: i8, i32, i64, u8, u32);

/// `start`, `start + step` and so on, up to but not including `stop`. A negative step counts down,
/// and one that leads away from `stop` gives an empty tensor.
///
/// Integers are exact. Floats have NumPy's length, `ceil((stop - start) / step)` in f64, and each is
/// computed in f64 from its index and rounded once. As in NumPy, rounding can make the last reach
/// `stop`: [`linspace`](crate::linspace()) suits steps like 0.1 better.
///
/// ```
/// # use tensor_core::Device;
/// use tensor_fill::arange;
///
/// assert_eq!(arange::<u8>(&Device::cpu(), 4, -1, -2)?.as_slice()?, [4, 2, 0]);
/// assert_eq!(arange::<f32>(&Device::cpu(), 0.0, 0.6, 0.25)?.as_slice()?, [0.0, 0.25, 0.5]);
/// # Ok::<(), tensor_core::Error>(())
/// ```
///
/// # Errors
/// Fails if the step is zero, a parameter is not finite, the length overflows or a value is past
/// the range of `T`, or as [`full`](crate::full) does.
pub fn arange<T: Number>(
    device: &Device,
    start: T::Bound,
    stop: T::Bound,
    step: T::Bound,
) -> Result<Tensor<T>> {
    let len = checked_len::<T>(start, stop, step)?;
    arange_into(start, stop, step, Uninit::<T>::new(device, [len])?)
}

/// [`arange`] into `to`.
///
/// # Errors
/// Fails unless `to` has one axis, of the range's length.
pub fn arange_into<T: Number, D: Destination<Elem = T>>(
    start: T::Bound,
    stop: T::Bound,
    step: T::Bound,
    to: D,
) -> Result<D::Output> {
    let (len, shape) = (checked_len::<T>(start, stop, step)?, to.target().shape());
    if shape != [len] {
        bail!(Shape, "arange: the result is [{len}] and the destination {shape:?}");
    }
    let steps = start.steps(step);
    // SAFETY: the checks have passed, and the kernel writes all of `out`.
    unsafe { launch("arange", to, |kernels, out| kernels.arange(&ArangeArgs { steps, out })) }
}

fn checked_len<T: Number>(start: T::Bound, stop: T::Bound, step: T::Bound) -> Result<usize> {
    let range = format_args!("from {start:?} to {stop:?} by {step:?}");
    let Some(count) = start.count(stop, step) else {
        bail!(InvalidArgument, "arange: {range}: all must be finite, and the step not zero");
    };
    if count > (isize::MAX as usize / size_of::<T>()) as u64 {
        bail!(Overflow, "arange: {range} has more values than can be addressed");
    }
    if count > 0 {
        // The others lie between these two.
        for value in [start, start.nth(step, count - 1)] {
            if !value.fits::<T>() {
                bail!(
                    InvalidArgument,
                    "arange: {range} has {value:?}, past the range of {}",
                    T::DTYPE
                );
            }
        }
    }
    Ok(count as usize)
}

/// The arithmetic of a range that starts at `self`.
pub trait Bound: Copy + fmt::Debug {
    /// The length, saturating, or `None` if the parameters make no range.
    fn count(self, stop: Self, step: Self) -> Option<u64>;
    /// The value at `index`, which is below the length.
    fn nth(self, step: Self, index: u64) -> Self;
    fn fits<T: Element>(self) -> bool;
    fn steps(self, step: Self) -> Steps;
}

impl Bound for i64 {
    fn count(self, stop: i64, step: i64) -> Option<u64> {
        let distance = if (stop > self) == (step > 0) { stop.abs_diff(self) } else { 0 };
        (step != 0).then(|| distance.div_ceil(step.unsigned_abs()))
    }

    fn nth(self, step: i64, index: u64) -> i64 {
        // The sum lies between the bounds, so it is exact even if the product wraps.
        self.wrapping_add(step.wrapping_mul(index as i64))
    }

    fn fits<T: Element>(self) -> bool {
        self.cast::<T>().cast::<i64>() == self
    }

    fn steps(self, step: i64) -> Steps {
        Steps::Int { start: self, step }
    }
}

impl Bound for f64 {
    fn count(self, stop: f64, step: f64) -> Option<u64> {
        if !(self.is_finite() && stop.is_finite() && step.is_finite()) || step == 0.0 {
            return None;
        }
        if stop == self || (stop > self) != (step > 0.0) {
            return Some(0);
        }
        let quotient = match stop - self {
            distance if distance.is_finite() => distance / step,
            _ => (0.5 * stop - 0.5 * self) / step * 2.0,
        };
        // A quotient that underflows still stands for one value.
        Some((quotient.ceil() as u64).max(1))
    }

    fn nth(self, step: f64, index: u64) -> f64 {
        (index as f64).mul_add(step, self)
    }

    fn fits<T: Element>(self) -> bool {
        self.cast::<T>().cast::<f64>().is_finite()
    }

    fn steps(self, step: f64) -> Steps {
        Steps::Float { start: self, step }
    }
}

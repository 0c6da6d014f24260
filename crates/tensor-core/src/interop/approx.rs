//! Approximate comparison, through the traits of `approx`.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use crate::error::or_panic;
use crate::methods::on_host;
use crate::{AsView, DType, Float, Tensor, View, ViewMut, bf16, f16};

/// The gap between 1 and the next `T`.
fn machine_epsilon<T: Float>() -> f64 {
    match T::DTYPE {
        DType::F16 => f16::EPSILON.into(),
        DType::Bf16 => bf16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

fn bits<T: Float>(x: T) -> u64 {
    match T::DTYPE {
        DType::F16 => x.cast::<f16>().to_bits().into(),
        DType::Bf16 => x.cast::<bf16>().to_bits().into(),
        DType::F32 => x.cast::<f32>().to_bits().into(),
        _ => x.cast::<f64>().to_bits(),
    }
}

fn within_ulps<T: Float>(a: T, b: T, epsilon: f64, max_ulps: u32) -> bool {
    let (x, y) = (a.cast::<f64>(), b.cast::<f64>());
    // The sign of NaN is NaN, which equals nothing.
    x.abs_diff_eq(&y, epsilon)
        || (x.signum() == y.signum() && bits(a).abs_diff(bits(b)) <= max_ulps.into())
}

/// Whether the shapes are equal and each pair of elements is `close`.
#[track_caller]
fn all<T: Float>(a: View<'_, T>, b: View<'_, T>, close: impl Fn(T, T) -> bool) -> bool {
    let compare = || {
        let (mut copy_a, mut copy_b) = (None, None);
        let (a, b) = (on_host(a, &mut copy_a)?, on_host(b, &mut copy_b)?);
        Ok(a.iter()?.zip(b.iter()?).all(|(a, b)| close(a, b)))
    };
    a.shape() == b.shape() && or_panic(compare())
}

macro_rules! comparable {
    ($($type:ty),+) => {$(
        /// As `==`: shapes must be equal, elements that are not on the host are transferred there,
        /// and it panics where that fails. Elements are compared as f64, which holds each exactly.
        /// The default tolerance is the `EPSILON` of the element type.
        impl<T: Float, A: AsView<Elem = T>> AbsDiffEq<A> for $type {
            type Epsilon = f64;

            fn default_epsilon() -> f64 {
                machine_epsilon::<T>()
            }

            #[track_caller]
            fn abs_diff_eq(&self, other: &A, epsilon: f64) -> bool {
                let close = |a: T, b: T| a.cast::<f64>().abs_diff_eq(&b.cast(), epsilon);
                all(self.as_view(), other.as_view(), close)
            }
        }

        /// As [`AbsDiffEq`], for each pair of elements by itself.
        impl<T: Float, A: AsView<Elem = T>> RelativeEq<A> for $type {
            fn default_max_relative() -> f64 {
                machine_epsilon::<T>()
            }

            #[track_caller]
            fn relative_eq(&self, other: &A, epsilon: f64, max_relative: f64) -> bool {
                all(self.as_view(), other.as_view(), |a, b| {
                    a.cast::<f64>().relative_eq(&b.cast(), epsilon, max_relative)
                })
            }
        }

        /// As [`AbsDiffEq`]. The steps are those of the element type, and the default is 4.
        impl<T: Float, A: AsView<Elem = T>> UlpsEq<A> for $type {
            fn default_max_ulps() -> u32 {
                f64::default_max_ulps()
            }

            #[track_caller]
            fn ulps_eq(&self, other: &A, epsilon: f64, max_ulps: u32) -> bool {
                all(self.as_view(), other.as_view(), |a, b| within_ulps(a, b, epsilon, max_ulps))
            }
        }
    )+};
}

comparable!(Tensor<T>, View<'_, T>, ViewMut<'_, T>);

//! Approximate comparison, against what `approx` says of the elements.

use approx::{AbsDiffEq, RelativeEq, UlpsEq};
use approx::{assert_abs_diff_eq, assert_abs_diff_ne, assert_relative_eq, assert_relative_ne};
use approx::{assert_ulps_eq, assert_ulps_ne};
use tensor_core::backend::DeviceKind;
use tensor_core::{Element, Float, Result, Tensor, View, bf16, f16};

use super::{calls, card};
use crate::cpu;

fn agrees_with_scalars<T: Float + UlpsEq<Epsilon = T> + RelativeEq>(
    next: fn(T) -> T,
) -> Result<()> {
    let starts = [0.0, -0.0, 1e-30, 1.0, -1.0, 1.25, 3e30, f64::INFINITY, f64::NAN];
    let steps = |x: f64| std::iter::successors(Some(x.cast::<T>()), |&x| Some(next(x))).take(7);
    let values = Vec::from_iter(starts.into_iter().flat_map(steps));
    let (epsilon, steps) = (T::default_epsilon(), T::default_max_ulps());
    for (a, b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
        let (x, y) = ([T::default(), *a], [T::default(), *b]);
        let (x, y) = (View::from_slice([2], &x)?, View::from_slice([2], &y)?);
        let ours = [approx::abs_diff_eq!(x, y), approx::relative_eq!(x, y), approx::ulps_eq!(x, y)];
        let theirs = [
            a.abs_diff_eq(b, epsilon),
            a.relative_eq(b, epsilon, epsilon),
            a.ulps_eq(b, epsilon, steps),
        ];
        assert_eq!(ours, theirs, "{a:?} and {b:?}");
    }
    Ok(())
}

#[test]
fn the_defaults_decide_as_they_do_for_one_f32_or_f64() -> Result<()> {
    agrees_with_scalars(f32::next_up)?;
    agrees_with_scalars(f64::next_up)
}

fn counts_steps<T: Float>(step: f64) -> Result<()> {
    let at = |x: f64| Tensor::from_slice(&cpu(1), [], &[x.cast::<T>()]);
    assert_eq!(<Tensor<T> as AbsDiffEq>::default_epsilon(), step);
    assert_abs_diff_eq!(at(1.0)?, at(1.0 + step)?);
    assert_abs_diff_ne!(at(1.0)?, at(1.0 + 2.0 * step)?);
    assert_relative_eq!(at(64.0)?, at(64.0 + 64.0 * step)?);
    assert_relative_ne!(at(64.0)?, at(64.0 + 128.0 * step)?);
    assert_ulps_eq!(at(-8.0)?, at(-8.0 - 32.0 * step)?);
    assert_ulps_ne!(at(-8.0)?, at(-8.0 - 40.0 * step)?);
    assert_ulps_eq!(at(-8.0)?, at(-8.0 - 40.0 * step)?, max_ulps = 5);
    assert_ulps_ne!(at(f64::NAN)?, at(f64::NAN)?);
    Ok(())
}

#[test]
fn half_types_have_their_own_steps() -> Result<()> {
    counts_steps::<f16>(1.0 / 1024.0)?;
    counts_steps::<bf16>(1.0 / 128.0)
}

#[test]
fn shapes_matter_and_strides_and_devices_do_not() -> Result<()> {
    let mut a = Tensor::from_slice(&cpu(1), [2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
    let card = card(DeviceKind::Other, None);
    let b = Tensor::from_slice(&card, [2, 2], &[1.0, 3.0, 2.0, 4.01])?;
    assert_abs_diff_eq!(a, b.t(), epsilon = 0.02);
    assert_abs_diff_ne!(b.t(), a.view_mut(), epsilon = 0.005);
    assert_relative_eq!(a.view_mut().t(), b, max_relative = 0.003);
    assert_relative_ne!(a.t(), b, max_relative = 0.002);
    assert_eq!((card.stats().transfers_out, card.stats().live_bytes), (4, 16));
    calls(&card);
    assert_abs_diff_ne!(a.reshape([4])?, b, epsilon = 100.0);
    assert_relative_ne!(a.slice(0, ..0)?, b.slice(1, ..0)?);
    assert_eq!(calls(&card), [""; 0]);
    Ok(())
}

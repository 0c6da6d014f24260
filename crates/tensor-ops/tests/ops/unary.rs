//! The functions of one float: their accuracy, and their values at the edges.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, SQRT_2};

use rand::RngExt;
use tensor_core::{DType, Element, Float, Result, View, ViewMut};
use tensor_ops::*;

use crate::harness::{Expected, Placed, Rng, assert_close, doubles, seeded, shapes};

/// Edges, ties, and values of every magnitude from 2^-30 to 2^40.
fn samples<T: Float>(rng: &mut Rng) -> Vec<T> {
    let edges = [0.0, f64::NAN, f64::INFINITY, f64::MAX, 3e38, 1e-40, 1e-310, 1.0, 0.5, 1.5, 2.5];
    let more = [0.49999997, 8388607.5, 4503599627370495.5, FRAC_PI_2, 88.7, 103.0, 709.7, 745.0];
    let mut all = [&edges[..], &more].concat();
    all.extend((0..1500).map(|_| rng.random_range(-30.0..40.0f64).exp2()));
    all.extend((0..1500).map(|_| rng.random_range(0.0..8.0)));
    all.iter().flat_map(|&x| [x.cast(), (-x).cast()]).collect()
}

type Op<T> = fn(View<'_, T>, ViewMut<'_, T>) -> Result<()>;

fn check<T: Float>(op: Op<T>, ulps: f64, exact: fn(f64) -> Expected) {
    let rng = &mut seeded(2);
    // Below the least normal number, the error is in absolute terms.
    let least = if T::DTYPE == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let values = samples::<T>(rng);
    let mut all = vec![Placed::new(rng, &[values.len()], &values)];
    all.extend(shapes(rng, 3).iter().map(|shape| Placed::random(rng, shape, 8.0)));
    for x in all.iter().map(Placed::view) {
        let floor = |(want, magnitude): Expected| (want, magnitude.max(least));
        let expected: Vec<_> = doubles(x).into_iter().map(exact).map(floor).collect();
        assert_close(rng, x.shape(), (&expected, ulps), &|out| op(x, out));
    }
}

/// A test for each op: the error that it may have in ulps, and its reference.
macro_rules! accuracy {
    ($($test:ident: $op:ident, $ulps:expr, $exact:expr;)+) => {$(
        #[test]
        fn $test() {
            fn each<T: Float>() {
                check::<T>(|x, out| $op(x, out), $ulps, $exact);
            }
            crate::each_float!(each);
        }
    )+};
}

fn relative(want: f64) -> Expected {
    (want, want.abs())
}

/// `x sigmoid(z)`. Rounding `z` costs more the further it is below zero.
fn gated(x: f64, z: f64) -> Expected {
    // The sigmoid itself underflows before the result does.
    let root = (z / 2.0).exp();
    let want = if z < -40.0 { x.max(f64::MIN) * root * root } else { x * logistic(z) };
    (want, want.abs() * (1.0 - z.clamp(-1e3, 0.0)))
}

fn logistic(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn exact_gelu(x: f64) -> Expected {
    let want = if x == f64::NEG_INFINITY { 0.0 } else { x * (libm::erfc(-x / SQRT_2) / 2.0) };
    (want, if x < 0.0 { x.abs().min(7.0) } else { x })
}

accuracy! {
    neg_is_exact: neg_into, 0.0, |x| relative(-x);
    abs_is_exact: abs_into, 0.0, |x| relative(x.abs());
    sign_is_zero_at_zero: sign_into, 0.0, |x| relative(if x == 0.0 { x } else { x.signum() });
    relu_keeps_nan: relu_into, 0.0, |x| relative(if x < 0.0 { 0.0 } else { x });
    floor_is_exact: floor_into, 0.0, |x| relative(x.floor());
    ceil_is_exact: ceil_into, 0.0, |x| relative(x.ceil());
    round_takes_ties_to_even: round_into, 0.0, |x| relative(x.round_ties_even());
    sqrt_is_correctly_rounded: sqrt_into, 0.0, |x| relative(x.sqrt());
    rsqrt_is_within_2_ulps: rsqrt_into, 2.0, |x| relative(1.0 / x.sqrt());
    exp_is_within_2_ulps: exp_into, 2.0, |x| relative(x.exp());
    log_is_within_2_ulps: log_into, 2.0, |x| relative(x.ln());
    sin_is_within_2_ulps: sin_into, 2.0, |x| relative(x.sin());
    cos_is_within_2_ulps: cos_into, 2.0, |x| relative(x.cos());
    tanh_is_within_3_ulps: tanh_into, 3.0, |x| relative(x.tanh());
    erf_is_within_3_ulps: erf_into, 3.0, |x| relative(libm::erf(x));
    sigmoid_is_within_3_ulps: sigmoid_into, 3.0, |x| relative(logistic(x));
    silu_is_accurate_in_the_tail: silu_into, 3.0, |x| gated(x, x);
    gelu_matches_the_erf_form: gelu_into, 2.0, exact_gelu;
    gelu_tanh_is_accurate_in_the_tail: gelu_tanh_into, 3.0,
        |x| gated(x, 2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x));
}

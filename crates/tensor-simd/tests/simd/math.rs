use std::f64::consts::{PI, SQRT_2};

use tensor_simd::{Math, Real, Simd, Vector};

use crate::{assert_lanes, on_every_set, scattered, vector};

const INF: f64 = f64::INFINITY;

/// Dense where the functions bend, and scattered over every magnitude.
fn inputs() -> impl Iterator<Item = f64> {
    let grid = |limit: f64| (-20_000..=20_000).map(move |i| f64::from(i) * limit / 20_000.0);
    let anywhere = (0..20_000).map(|i| f64::from(f32::from_bits((scattered(i) >> 32) as u32)));
    let special = [0.0, -0.0, INF, -INF, f64::NAN, f32::MAX.into(), f32::MIN.into(), 1e-45, -712.0];
    special.into_iter().chain(grid(7.0)).chain(grid(130.0)).chain(anywhere)
}

/// Checks `function` against `exact` on the inputs that `accept` takes. The error allowed is
/// `allowed(x, exact(x))` times the type's epsilon, plus its least normal number if `flushes`.
struct Claim {
    accept: fn(f64) -> bool,
    exact: fn(f64) -> f64,
    allowed: fn(f64, f64) -> f64,
    flushes: bool,
}

impl Claim {
    fn check<V: Vector>(&self, function: impl Fn(V) -> V) {
        let (epsilon, least) = match size_of::<V::Elem>() {
            4 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE),
        };
        let floor = if self.flushes { least } else { least * epsilon };
        let inputs: Vec<_> = inputs().filter(|&x| (self.accept)(x)).map(V::Elem::nearest).collect();
        for some in inputs.chunks(V::LANES) {
            for (&x, got) in some.iter().zip(function(vector(|i| some[i % some.len()])).to_array())
            {
                let (x, got): (f64, f64) = (x.into(), got.into());
                let want = (self.exact)(x);
                let slack = epsilon * (self.allowed)(x, want) + floor;
                let fits = got == V::Elem::nearest(want).into()
                    || (want.is_finite() && (got - want).abs() <= slack)
                    || (got.is_nan() && want.is_nan());
                assert!(fits, "at {x:e}: {got:e}, not {want:e}");
            }
        }
    }
}

macro_rules! check {
    ($function:ident, $claim:expr) => {
        on_every_set!(S => {
            $claim.check::<<S as Simd>::F32>(<f32 as Math>::$function::<S>);
            $claim.check::<<S as Simd>::F64>(<f64 as Math>::$function::<S>);
        })
    };
}

const ANY: Claim = Claim { accept: |_| true, exact: |x| x, allowed: |_, _| 0.0, flushes: false };

#[test]
fn exp_is_within_two_epsilons_down_to_the_denormals() {
    check!(exp, Claim { exact: f64::exp, allowed: |_, y| 2.0 * y, ..ANY });
}

#[test]
fn exp2_of_nonpositive_numbers_is_within_two_epsilons_and_exact_at_both_ends() {
    let accept = |x: f64| x <= 0.0 || x.is_nan();
    check!(
        exp2_nonpositive,
        Claim { accept, exact: f64::exp2, allowed: |_, y| 2.0 * y, flushes: true }
    );
    check!(exp2_nonpositive, Claim { accept: |x| x == 0.0 || x < -1e4, exact: f64::exp2, ..ANY });
}

#[test]
fn log_is_within_two_epsilons_from_the_denormals_up() {
    check!(log, Claim { exact: f64::ln, allowed: |_, y| 2.0 * y.abs(), ..ANY });
}

#[test]
fn tanh_is_within_two_epsilons() {
    check!(tanh, Claim { exact: f64::tanh, allowed: |_, y| 2.0 * y.abs(), ..ANY });
}

#[test]
fn erf_is_within_two_epsilons() {
    check!(erf, Claim { exact: libm::erf, allowed: |_, y| 2.0 * y.abs(), ..ANY });
}

#[test]
fn sigmoid_is_within_three_epsilons_down_to_the_denormals() {
    let exact = |x: f64| if x < -40.0 { x.exp() } else { 1.0 / (1.0 + (-x).exp()) };
    check!(sigmoid, Claim { exact, allowed: |_, y| 3.0 * y, ..ANY });
}

#[test]
fn odd_functions_keep_the_sign_of_zero_and_reach_one() {
    on_every_set!(S => for function in [<f32 as Math>::tanh::<S>, <f32 as Math>::erf::<S>] {
        let x = vector(|i| [0.0, -0.0, 20.0, f32::NEG_INFINITY][i % 4]);
        assert_lanes("odd", function(x), |i| [0.0, -0.0, 1.0, -1.0][i % 4]);
    });
}

#[test]
fn gelu_is_within_two_epsilons_of_its_argument() {
    let exact = |x: f64| if x == -INF { 0.0 } else { x * ((1.0 + libm::erf(x / SQRT_2)) / 2.0) };
    check!(gelu, Claim { exact, allowed: |x, _| 2.0 * x.abs().min(7.0), ..ANY });
}

#[test]
fn gelu_tanh_is_within_two_epsilons_of_its_argument() {
    let exact = |x: f64| {
        let inner = (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3));
        if x == -INF { 0.0 } else { x * ((1.0 + inner.tanh()) / 2.0) }
    };
    check!(gelu_tanh, Claim { exact, allowed: |x, _| 2.0 * x.abs().min(7.0), ..ANY });
}

#[test]
fn silu_is_within_three_epsilons_down_to_the_denormals() {
    check!(silu, Claim { exact: |x| times_sigmoid(x, x), allowed: |_, y| 3.0 * y.abs(), ..ANY });
}

#[test]
fn gelu_tanh_keeps_its_digits_down_to_the_denormals() {
    fn exponent(x: f64) -> f64 {
        (8.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))
    }
    // The exponent's own rounding is multiplied by its size.
    let allowed = |x: f64, y: f64| (3.0 - 3.0 * exponent(x)) * y.abs();
    let accept = |x: f64| (-30.0..0.0).contains(&x);
    check!(gelu_tanh, Claim { accept, exact: |x| times_sigmoid(x, exponent(x)), allowed, ..ANY });
}

/// `x * sigmoid(u)`, with no step out of range.
fn times_sigmoid(x: f64, u: f64) -> f64 {
    let root = (u / 2.0).exp();
    if u < -40.0 { x.max(f64::MIN) * root * root } else { x / (1.0 + (-u).exp()) }
}

#[test]
fn relu_is_exact_and_keeps_nan() {
    check!(relu, Claim { exact: |x| if x < 0.0 { 0.0 } else { x }, ..ANY });
}

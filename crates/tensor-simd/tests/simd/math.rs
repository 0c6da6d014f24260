use std::f64::consts::{PI, SQRT_2};

use tensor_simd::{Math, Real, Simd, Vector};

use crate::{assert_lanes, on_every_set, same, scattered, vector};

const INF: f64 = f64::INFINITY;

/// Dense where the functions bend, and scattered over every magnitude.
fn inputs() -> impl Iterator<Item = f64> {
    let grid = |limit: f64| (-20_000..=20_000).map(move |i| f64::from(i) * limit / 20_000.0);
    let anywhere = (0..20_000).map(|i| f64::from(f32::from_bits((scattered(i) >> 32) as u32)));
    let special = [0.0, -0.0, INF, -INF, f64::NAN, f32::MAX.into(), f32::MIN.into(), 1e-45, -712.0];
    let right_angles = (0..20_000).map(|i| f64::from(i * (i % 40)) * PI / 2.0);
    let grids = [7.0, 130.0, 750.0].into_iter().flat_map(grid);
    special.into_iter().chain(grids).chain(anywhere).chain(right_angles)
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
fn expm1_and_log1p_are_within_two_epsilons() {
    check!(expm1, Claim { exact: f64::exp_m1, allowed: |_, y| 2.0 * y.abs(), ..ANY });
    check!(log1p, Claim { exact: f64::ln_1p, allowed: |_, y| 2.0 * y.abs(), ..ANY });
}

#[test]
fn sin_and_cos_are_within_two_epsilons_and_tan_within_three() {
    check!(sin, Claim { exact: f64::sin, allowed: |_, y| 2.0 * y.abs(), ..ANY });
    check!(cos, Claim { exact: f64::cos, allowed: |_, y| 2.0 * y.abs(), ..ANY });
    check!(tan, Claim { exact: f64::tan, allowed: |_, y| 3.0 * y.abs(), ..ANY });
}

#[test]
fn sin_and_cos_are_exactly_one_at_their_crests() {
    fn check<T: Math, S: Simd>() {
        for turns in -20..20 {
            let [angle, later] = [0.0, 0.5].map(|more| T::nearest((f64::from(turns) + more) * PI));
            let crest = |_| T::nearest(if turns % 2 == 0 { 1.0 } else { -1.0 });
            assert_lanes("cos", T::cos::<S>(Vector::splat(angle)), crest);
            assert_lanes("sin", T::sin::<S>(Vector::splat(later)), crest);
        }
    }
    on_every_set!(S => {
        check::<f32, S>();
        check::<f64, S>();
    });
}

#[test]
fn softplus_is_within_three_epsilons() {
    let exact = |x: f64| if x > 20.0 { x } else { x.exp().ln_1p() };
    check!(softplus, Claim { exact, allowed: |_, y| 3.0 * y, ..ANY });
}

#[test]
fn pow_is_within_two_epsilons_up_to_both_ends_of_the_range() {
    fn check<T: Math, S: Simd>(epsilon: f64, least: f64) {
        for i in 0..100_000 {
            // The logarithm of the result is anywhere in the type's range, and a little past it.
            let unit = |k: usize| (scattered(i * k) >> 11) as f64 / (1u64 << 52) as f64 - 1.0;
            let x = T::nearest((unit(1) * [1e-3, 0.4, 5.0, -1.1 * least.ln()][i % 4]).exp());
            let y = T::nearest(1.2 * least.ln() * unit(i) / x.into().ln());
            let got: f64 = T::pow::<S>(Vector::splat(x), Vector::splat(y)).to_array()[0].into();
            let want = x.into().powf(y.into());
            let fits =
                same(got, T::nearest(want)) || (got - want).abs() <= epsilon * (2.0 * want + least);
            assert!(fits, "{x:?} to {y:?}: {got:e}, not {want:e}");
        }
    }
    on_every_set!(S => {
        check::<f32, S>(f32::EPSILON.into(), f32::MIN_POSITIVE.into());
        check::<f64, S>(f64::EPSILON, f64::MIN_POSITIVE);
    });
}

#[test]
fn a_whole_power_that_the_type_holds_is_exact() {
    fn check<T: Math, S: Simd>(limit: i64) {
        for base in (-3000..3000i64).filter(|base| base.abs() > 1) {
            let powers =
                (0..).map_while(|n| Some((n, base.checked_pow(n).filter(|x| x.abs() <= limit)?)));
            for (n, want) in powers {
                let [x, y] = [base as f64, n.into()].map(|x| Vector::splat(T::nearest(x)));
                assert_eq!(T::pow::<S>(x, y).to_array()[0].into(), want as f64, "{base} to {n}");
            }
        }
    }
    on_every_set!(S => {
        check::<f32, S>(1 << 24);
        check::<f64, S>(1 << 53);
    });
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

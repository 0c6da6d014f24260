//! The elementwise ops whose results are exact, and `pow`.

use tensor_core::{Element, Float, Operand, Result, View, ViewMut, bf16, f16};
use tensor_ops::*;

use crate::harness::{
    Placed, Rng, any, assert_close, assert_equal, bits, doubles, is_nan, narrowed, results, seeded,
    shapes, spread,
};
use crate::{each_float, each_integer};

/// An op with a tensor and with a scalar as its second operand.
type Forms<T, U> = (
    &'static str,
    fn(View<'_, T>, View<'_, T>, ViewMut<'_, U>) -> Result<()>,
    fn(View<'_, T>, T, ViewMut<'_, U>) -> Result<()>,
);

macro_rules! forms {
    (in place $op:ident) => {
        (
            stringify!($op),
            |a, b, mut out| a.copy_into(&mut out).and_then(|()| $op(out, b)),
            |a, b, mut out| a.copy_into(&mut out).and_then(|()| $op(out, b)),
        )
    };
    ($op:ident) => {
        (stringify!($op), |a, b, out| $op(a, b, out), |a, b, out| $op(a, b, out))
    };
}

fn check<T: Element, U: Element>((name, op, with_scalar): Forms<T, U>, exact: impl Fn(T, T) -> U) {
    let rng = &mut seeded(name.bytes().map(u64::from).sum());
    let divides = name.starts_with("div") && !T::DTYPE.is_float();
    let second = |rng: &mut Rng| loop {
        match any::<T>(rng) {
            zero if divides && zero == T::default() => {}
            b => break b,
        }
    };
    for (turn, shape) in shapes(rng, 12).into_iter().enumerate() {
        let mut sides = [shape.clone(), narrowed(rng, &shape)];
        sides.rotate_left(turn % 2);
        let (a, b) =
            (Placed::from_fn(rng, &sides[0], any), Placed::from_fn(rng, &sides[1], second));
        let (a, b) = (a.view(), b.view());
        let pairs = spread(a, &shape).into_iter().zip(spread(b, &shape));
        let expected: Vec<_> = pairs.map(|(a, b)| exact(a, b)).collect();
        assert_equal(rng, (name, &shape), &expected, &|out| op(a, b, out));

        let b = second(rng);
        let expected: Vec<_> = a.iter().unwrap().map(|a| exact(a, b)).collect();
        assert_equal(rng, (name, a.shape()), &expected, &|out| with_scalar(a, b, out));
    }
}

/// Arithmetic on `T`, given the same on a type `W` that holds every `T`.
fn check_arithmetic<T: Element + Operand<T>, W: Element>(exact: [fn(W, W) -> W; 4]) {
    let forms: [[Forms<T, T>; 2]; 4] = [
        [forms!(add_into), forms!(in place add_assign)],
        [forms!(sub_into), forms!(in place sub_assign)],
        [forms!(mul_into), forms!(in place mul_assign)],
        [forms!(div_into), forms!(in place div_assign)],
    ];
    for (forms, exact) in forms.into_iter().zip(exact) {
        forms.into_iter().for_each(|op| check(op, |a, b| exact(a.cast(), b.cast()).cast()));
    }
}

#[test]
fn float_arithmetic_broadcasts_and_is_correctly_rounded() {
    fn each<T: Float + Operand<T>>() {
        check_arithmetic::<T, f64>([|a, b| a + b, |a, b| a - b, |a, b| a * b, |a, b| a / b]);
    }
    each_float!(each);
}

#[test]
fn integer_arithmetic_wraps_and_division_truncates() {
    fn each<T: Element + Operand<T>>() {
        check_arithmetic::<T, i64>([
            i64::wrapping_add,
            i64::wrapping_sub,
            i64::wrapping_mul,
            i64::wrapping_div,
        ]);
    }
    each_integer!(each);
}

fn check_unary<T: Element, U: Element>(
    name: &str,
    op: fn(View<'_, T>, ViewMut<'_, U>) -> Result<()>,
    exact: fn(T) -> U,
) {
    let rng = &mut seeded(1);
    for shape in shapes(rng, 12) {
        let x = Placed::from_fn(rng, &shape, any::<T>);
        let expected: Vec<_> = x.view().iter().unwrap().map(exact).collect();
        assert_equal(rng, (name, &shape), &expected, &|out| op(x.view(), out));
    }
}

#[test]
fn functions_of_one_integer_wrap() {
    fn each<T: Element>() {
        check_unary::<T, T>(
            "neg",
            |x, out| neg_into(x, out),
            |x| x.cast::<i64>().wrapping_neg().cast(),
        );
        check_unary::<T, T>(
            "abs",
            |x, out| abs_into(x, out),
            |x| x.cast::<i64>().wrapping_abs().cast(),
        );
        check_unary::<T, T>(
            "sign",
            |x, out| sign_into(x, out),
            |x| x.cast::<i64>().signum().cast(),
        );
        check_unary::<T, T>("relu", |x, out| relu_into(x, out), |x| x.cast::<i64>().max(0).cast());
    }
    each_integer!(each);
}

fn least<T: Element>(a: T, b: T) -> T {
    if is_nan(a) || a < b { a } else { b }
}

fn greatest<T: Element>(a: T, b: T) -> T {
    if is_nan(a) || a > b { a } else { b }
}

#[test]
fn minimum_maximum_and_clamp_propagate_nan() {
    fn each<T: Element + Operand<T>>() {
        check::<T, T>(forms!(minimum_into), least);
        check::<T, T>(forms!(maximum_into), greatest);
        let rng = &mut seeded(18);
        for shape in shapes(rng, 12) {
            let narrow = narrowed(rng, &shape);
            let [x, bound] = [&shape, &narrow].map(|shape| Placed::from_fn(rng, shape, any::<T>));
            let (x, bound, scalar) = (x.view(), bound.view(), any::<T>(rng));
            let pairs = || x.iter().unwrap().zip(spread(bound, &shape));
            let expected: Vec<_> =
                pairs().map(|(x, low)| least(greatest(x, low), scalar)).collect();
            assert_equal(rng, ("clamp", &shape), &expected, &|out| {
                clamp_into(x, bound, scalar, out)
            });
            let expected: Vec<_> =
                pairs().map(|(x, high)| least(greatest(x, scalar), high)).collect();
            assert_equal(rng, ("clamp", &shape), &expected, &|out| {
                clamp_into(x, scalar, bound, out)
            });
        }
    }
    each_float!(each);
    each_integer!(each);
}

#[test]
fn comparisons_follow_ieee() {
    fn each<T: Element + Operand<T>>() {
        check::<T, bool>(forms!(eq_into), |a, b| a == b);
        check::<T, bool>(forms!(ne_into), |a, b| a != b);
        check::<T, bool>(forms!(lt_into), |a, b| a < b);
        check::<T, bool>(forms!(le_into), |a, b| a <= b);
        check::<T, bool>(forms!(gt_into), |a, b| a > b);
        check::<T, bool>(forms!(ge_into), |a, b| a >= b);
    }
    each_float!(each);
    each_integer!(each);
    each::<bool>();
}

#[test]
fn logic_follows_the_truth_tables() {
    check::<bool, bool>(forms!(and_into), |a, b| a && b);
    check::<bool, bool>(forms!(or_into), |a, b| a || b);
    check_unary("not", |x, out| not_into(x, out), |x: bool| !x);
}

#[test]
fn pow_is_within_2_ulps_and_has_the_special_cases_of_c() {
    fn each<T: Float>() {
        let rng = &mut seeded(19);
        let shape = [40, 129];
        let [a, b] = [(); 2].map(|()| Placed::from_fn(rng, &shape, any::<T>));
        let (a, b) = (a.view(), b.view());
        let least = if size_of::<T>() == 8 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
        let powers = doubles(a).into_iter().zip(doubles(b)).map(|(a, b)| libm::pow(a, b));
        let expected: Vec<_> = powers.map(|power| (power, power.abs().max(least))).collect();
        assert_close(rng, &shape, (&expected, 2.0), &|out| pow_into(a, b, out));
    }
    each_float!(each);
}

#[test]
fn if_else_passes_bits_through() {
    fn each<T: Element + Operand<T>>() {
        let rng = &mut seeded(20);
        for shape in shapes(rng, 12) {
            let [first, second] = [(); 2].map(|()| narrowed(rng, &shape));
            let condition = Placed::from_fn(rng, &first, any::<bool>);
            let [a, b] = [&shape, &second].map(|shape| Placed::from_fn(rng, shape, any::<T>));
            let (condition, a, b, scalar) = (condition.view(), a.view(), b.view(), any::<T>(rng));
            let (flags, ones, others) =
                (spread(condition, &shape), spread(a, &shape), spread(b, &shape));
            let mut check = |op: &dyn Fn(ViewMut<'_, T>) -> Result<()>,
                             pair: &dyn Fn(usize) -> [T; 2]| {
                for (isa, result) in results(rng, &shape, op) {
                    let fits = |(i, &got)| bits(got) == bits(pair(i)[usize::from(!flags[i])]);
                    assert!(result.iter().enumerate().all(fits), "{isa}, {} {shape:?}", T::DTYPE);
                }
            };
            check(&|out| if_else_into(condition, a, b, out), &|i| [ones[i], others[i]]);
            check(&|out| if_else_into(condition, scalar, a, out), &|i| [scalar, ones[i]]);
        }
    }
    each_float!(each);
    each_integer!(each);
    each::<bool>();

    let signalling = [f16::from_bits(0x7c01)];
    let (yes, x) =
        (View::from_slice([], &[true]).unwrap(), View::from_slice([1], &signalling).unwrap());
    assert_eq!(if_else(yes, x, 0.0).unwrap().as_slice().unwrap()[0].to_bits(), 0x7c01);
}

#[test]
fn cast_converts_each_element() {
    check_unary("cast", |x, out| cast_into(x, out), |x: f32| x as u8);
    check_unary("cast", |x, out| cast_into(x, out), |x: i64| x != 0);
    check_unary("cast", |x, out| cast_into(x, out), bf16::from_f32);
}

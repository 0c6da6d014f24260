use rand::RngExt;
use tensor_core::{Element, Float, View};
use tensor_ops::{add_assign, add_into, gelu_into};

use crate::each_float;
use crate::harness::{Placed, Rng, assert_close, doubles, results, seeded, shape};

fn shapes(rng: &mut Rng) -> Vec<Vec<usize>> {
    (0..40).map(|_| shape(rng, 0)).chain([vec![201, 1031]]).collect()
}

/// A shape that broadcasts to `shape`.
fn narrowed(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    let kept = &shape[rng.random_range(0..=shape.len()) / 2..];
    kept.iter().map(|&size| if rng.random_bool(0.3) { 1 } else { size }).collect()
}

fn check_add<T: Element>(value: fn(&mut Rng) -> T, plus: fn(T, T) -> T) {
    let rng = &mut seeded(1);
    for shape in shapes(rng) {
        let narrow = narrowed(rng, &shape);
        let (a, b) = (Placed::from_fn(rng, &shape, value), Placed::from_fn(rng, &narrow, value));
        let (a, b) = (a.view(), b.view());
        let pairs = a.iter().unwrap().zip(b.broadcast_to(&shape).unwrap().iter().unwrap());
        let expected: Vec<T> = pairs.map(|(a, b)| plus(a, b)).collect();
        let mut all = results(rng, &shape, &|out| add_into(b, a, out));
        all.extend(results(rng, &shape, &|mut out| {
            a.copy_into(&mut out)?;
            add_assign(out, b)
        }));
        for (isa, result) in all {
            assert!(result == expected, "{isa}, {}: {shape:?} + {narrow:?}", T::DTYPE);
        }
    }
}

#[test]
fn float_addition_broadcasts_and_is_correctly_rounded() {
    fn check<T: Float>() {
        let plus = |a: T, b: T| (a.cast::<f64>() + b.cast::<f64>()).cast();
        check_add::<T>(|rng| rng.random_range(-9.0f64..9.0).cast(), plus);
    }
    each_float!(check);
}

#[test]
fn integer_addition_wraps() {
    check_add(|rng| rng.random(), u8::wrapping_add);
    check_add(|rng| rng.random(), u32::wrapping_add);
    check_add(|rng| rng.random(), i32::wrapping_add);
    check_add(|rng| rng.random(), i64::wrapping_add);
}

#[test]
fn gelu_matches_the_erf_form() {
    fn check<T: Float>() {
        let rng = &mut seeded(2);
        for shape in shapes(rng) {
            let x = Placed::<T>::random(rng, &shape, 8.0);
            let exact = |x: f64| (x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0, x.abs());
            let expected: Vec<_> = doubles(x.view()).into_iter().map(exact).collect();
            assert_close(rng, &shape, (&expected, 2.0), &|out| gelu_into(x.view(), out));
        }
    }
    each_float!(check);
}

#[test]
fn gelu_keeps_nan_and_infinity() {
    let x = View::from_slice([3], &[f32::NAN, f32::INFINITY, -1e30]).unwrap();
    let expected = [(f64::NAN, 0.0), (f64::INFINITY, 0.0), (0.0, 0.0)];
    assert_close(&mut seeded(3), &[3], (&expected, 0.0), &|out| gelu_into(x, out));
}

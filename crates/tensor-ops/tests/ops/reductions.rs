//! Reductions over any axes.

use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_core::{Element, Float, View};
use tensor_ops::*;

use crate::harness::{
    self, Expected, Placed, Rng, any, assert_close, assert_equal, is_nan, seeded,
};
use crate::{each_float, each_integer};

const INF: f32 = f32::INFINITY;

/// Shapes, each with some of its axes in any order.
fn cases(rng: &mut Rng) -> Vec<(Vec<usize>, Vec<usize>)> {
    let mut all = harness::large(vec![
        (vec![200_003], vec![0]),
        (vec![50_001, 3], vec![0]),
        (vec![2, 70_001], vec![1]),
        (vec![300, 384], vec![1]),
        (vec![40, 30, 130], vec![1]),
        (vec![70, 5, 301], vec![0, 2]),
    ]);
    all.push((vec![2; 8], vec![7, 1, 4]));
    for _ in 0..tensor_testkit::cases(50) {
        let shape = harness::shape(rng, 0);
        let mut axes: Vec<_> = (0..shape.len()).filter(|_| rng.random_bool(0.6)).collect();
        axes.shuffle(rng);
        all.push((shape, axes));
    }
    all
}

/// The result's shape, and for each of its elements the terms in row-major order.
fn groups<T: Element>(x: View<'_, T>, axes: &[usize]) -> (Vec<usize>, Vec<Vec<T>>) {
    let (reduced, kept): (Vec<_>, Vec<_>) = (0..x.rank()).partition(|axis| axes.contains(axis));
    let shape: Vec<_> = kept.iter().map(|&axis| x.shape()[axis]).collect();
    let len: usize = reduced.iter().map(|&axis| x.shape()[axis]).product();
    let values = x.permute([kept, reduced].concat()).unwrap().to_vec().unwrap();
    let terms = (0..shape.iter().product()).map(|i: usize| values[i * len..][..len].to_vec());
    (shape.clone(), terms.collect())
}

fn check_sums<T: Float>(rng: &mut Rng, x: View<'_, T>, axes: &[usize]) {
    let (shape, groups) = groups(x, axes);
    let expected = |divisor: fn(usize) -> f64| -> Vec<Expected> {
        let total = |terms: &Vec<T>| {
            let terms: Vec<f64> = terms.iter().map(|x| x.cast()).collect();
            let (by, magnitude) =
                (divisor(terms.len()), terms.iter().map(|x| x.abs()).sum::<f64>());
            (harness::sum(&terms) / by, magnitude / by)
        };
        groups.iter().map(total).collect()
    };
    assert_close(rng, &shape, (&expected(|_| 1.0), 3.0), &|out| sum_into(x, axes, out));
    assert_close(rng, &shape, (&expected(|len| len as f64), 3.0), &|out| mean_into(x, axes, out));
}

#[test]
fn sum_and_mean_match_the_reference_over_any_axes() {
    fn each<T: Float>() {
        let rng = &mut seeded(6);
        for (shape, axes) in cases(rng) {
            let x = Placed::<T>::from_fn(rng, &shape, |r| r.random_range(-50.0..99.0f64).cast());
            check_sums(rng, x.view(), &axes);
        }
    }
    each_float!(each);
}

/// Checks a matrix whose rows are packed, and one where they lie side by side.
fn check_rows(rows: usize, values: &[f32]) {
    let x = View::from_slice([rows, values.len() / rows], values).unwrap();
    check_sums(&mut seeded(0), x, &[1]);
    check_sums(&mut seeded(1), x.t().to_tensor().unwrap().view(), &[0]);
}

#[test]
fn a_million_equal_terms_stay_accurate_in_any_layout() {
    let terms = vec![0.1f32; 2_000_000];
    check_rows(2, &terms);
    let short_rows = View::from_slice([500_000, 2, 2], &terms).unwrap();
    check_sums(&mut seeded(7), short_rows, &[0, 2]);
    let broadcast = View::from_slice([], &[0.1f32]).unwrap().broadcast_to([1_000_000]).unwrap();
    check_sums(&mut seeded(7), broadcast, &[0]);
}

#[test]
fn sums_keep_infinities_and_nan_to_their_own_rows() {
    let mut values = vec![1.0; 4 * 3000];
    (values[5], values[3005], values[6005], values[8000]) = (INF, f32::NAN, INF, -INF);
    check_rows(4, &values);
}

#[test]
fn a_float_product_rounds_once_for_each_term_at_most() {
    fn each<T: Float>() {
        let rng = &mut seeded(22);
        for (shape, axes) in cases(rng) {
            let factor = |rng: &mut Rng| {
                let sign = if rng.random() { 1.0 } else { -1.0 };
                (sign * rng.random_range(-0.01..0.01f64).exp()).cast()
            };
            let x = Placed::<T>::from_fn(rng, &shape, factor);
            let (shape, groups) = groups(x.view(), &axes);
            let exact = |terms: &Vec<T>| {
                let product: f64 = terms.iter().map(|x| x.cast::<f64>()).product();
                (product, product.abs() * terms.len() as f64)
            };
            let expected: Vec<_> = groups.iter().map(exact).collect();
            assert_close(rng, &shape, (&expected, 1.0), &|out| product_into(x.view(), &axes, out));
        }
    }
    each_float!(each);
}

#[test]
fn integers_and_bools_are_added_and_multiplied_as_i64() {
    fn each<T: Element<Total = i64>>() {
        let rng = &mut seeded(23);
        for (shape, axes) in cases(rng) {
            // Odd, or a long product would be zero.
            let x = Placed::<T>::from_fn(rng, &shape, |rng| (any::<i64>(rng) | 1).cast());
            let (x, (shape, groups)) = (x.view(), groups(x.view(), &axes));
            let folded = |start, step: fn(i64, i64) -> i64| -> Vec<i64> {
                let fold = |terms: &Vec<T>| terms.iter().map(|x| x.cast()).fold(start, step);
                groups.iter().map(fold).collect()
            };
            let (sums, products) = (folded(0, i64::wrapping_add), folded(1, i64::wrapping_mul));
            assert_equal(rng, ("sum", &shape), &sums, &|out| sum_into(x, &axes, out));
            assert_equal(rng, ("product", &shape), &products, &|out| product_into(x, &axes, out));
        }
    }
    each_integer!(each);
    each::<bool>();
}

#[test]
fn extremes_are_the_first_nan_or_else_the_first_of_the_best() {
    fn each<T: Element>() {
        let rng = &mut seeded(24);
        for (shape, axes) in cases(rng) {
            let len: usize = axes.iter().map(|&axis| shape[axis]).product();
            if len == 0 {
                continue;
            }
            // A few unusual values to a group, so that the extremes tie and may be anywhere.
            let value = |rng: &mut Rng| match rng.random_range(0..len) {
                0..5 => any::<T>(rng),
                _ => 1.cast(),
            };
            let x = Placed::from_fn(rng, &shape, value);
            let (x, (shape, groups)) = (x.view(), groups(x.view(), &axes));
            let choose = |beats: fn(&T, &T) -> bool| -> (Vec<i64>, Vec<T>) {
                let first = |terms: &Vec<T>| {
                    let better = |best: usize, i: usize| {
                        if beats(&terms[i], &terms[best]) { i } else { best }
                    };
                    let at = terms.iter().position(|&x| is_nan(x));
                    let at = at.unwrap_or_else(|| (0..len).fold(0, better));
                    (at as i64, terms[at])
                };
                groups.iter().map(first).unzip()
            };
            let (places, values) = choose(T::gt);
            assert_equal(rng, ("argmax", &shape), &places, &|out| argmax_into(x, &axes, out));
            assert_equal(rng, ("max", &shape), &values, &|out| max_into(x, &axes, out));
            let (places, values) = choose(T::lt);
            assert_equal(rng, ("argmin", &shape), &places, &|out| argmin_into(x, &axes, out));
            assert_equal(rng, ("min", &shape), &values, &|out| min_into(x, &axes, out));
        }
    }
    each_float!(each);
    each_integer!(each);
    each::<bool>();
}

#[test]
fn two_dots_mean_every_axis() {
    for rank in [0, 1, 8] {
        let x = View::from_slice([], &[1]).unwrap().broadcast_to(vec![2; rank]).unwrap();
        assert_eq!(sum(x, ..).unwrap().get([]).unwrap(), 1i64 << rank);
    }
}

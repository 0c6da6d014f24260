//! Softmax and the norms.

use rand::RngExt;
use tensor_core::{Element, Float, Tensor, View};
use tensor_ops::{layer_norm_into, log_softmax_into, rms_norm_into, softmax_into};

use crate::each_float;
use crate::harness::{Expected, Placed, Rng, assert_close, doubles, seeded, shape, sum};

const INF: f32 = f32::INFINITY;

/// Applies `reference` to each row along `axis`, and lays what it gives along that axis.
fn by_rows<T: Float>(
    x: View<'_, T>,
    axis: usize,
    reference: impl Fn(&[f64]) -> Vec<Expected>,
) -> Vec<Expected> {
    let (values, len) = (doubles(x), x.shape()[axis]);
    let inner: usize = x.shape()[axis + 1..].iter().product();
    let mut all = Vec::new();
    for outer in 0..x.shape()[..axis].iter().product() {
        let row = |i| (0..len).map(|j| values[(outer * len + j) * inner + i]).collect::<Vec<_>>();
        let rows: Vec<_> = (0..inner).map(|i| reference(&row(i))).collect();
        all.extend(
            (0..rows.first().map_or(0, Vec::len)).flat_map(|j| rows.iter().map(move |r| r[j])),
        );
    }
    all
}

fn cases(rng: &mut Rng) -> Vec<(Vec<usize>, usize)> {
    let mut all =
        crate::harness::large(vec![(vec![150, 384], 1), (vec![300, 500], 0), (vec![3, 20_011], 1)]);
    for _ in 0..tensor_testkit::cases(80) {
        let shape = shape(rng, 1);
        let axis = rng.random_range(0..shape.len());
        all.push((shape, axis));
    }
    all
}

fn check_softmax<T: Float>(rng: &mut Rng, x: View<'_, T>, axis: usize) {
    let expected = by_rows(x, axis, |row| {
        let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let powers: Vec<_> = row.iter().map(|x| (x - max).exp()).collect();
        let total = sum(&powers);
        // Rounding `x - max` costs more the larger it is.
        let share = |(x, p): (&f64, &f64)| (p / total, p / total * (4.0 + (max - x).min(99.0)));
        row.iter().zip(&powers).map(share).collect()
    });
    assert_close(rng, x.shape(), (&expected, 1.5), &|out| softmax_into(x, axis, out));

    let expected = by_rows(x, axis, |row| {
        let max = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let log = sum(&row.iter().map(|x| (x - max).exp()).collect::<Vec<_>>()).ln();
        row.iter().map(|x| (x - max - log, max - x + log + 2.0)).collect()
    });
    assert_close(rng, x.shape(), (&expected, 2.0), &|out| log_softmax_into(x, axis, out));
}

#[test]
fn softmax_and_its_log_match_the_reference_on_any_axis() {
    fn check<T: Float>() {
        let rng = &mut seeded(5);
        for (shape, axis) in cases(rng) {
            let centre = [0.0f64, 500.0, -500.0][rng.random_range(0..3)];
            let x = Placed::<T>::from_fn(rng, &shape, |r| {
                (centre + r.random_range(-6.0..6.0f64)).cast()
            });
            check_softmax(rng, x.view(), axis);
        }
    }
    each_float!(check);
}

/// Runs `check` on a matrix whose rows are packed, and on one where they lie side by side.
fn both_ways(rows: usize, values: &[f32], check: fn(&mut Rng, View<'_, f32>, usize)) {
    let x = View::from_slice([rows, values.len() / rows], values).unwrap();
    for seed in 0..3 {
        check(&mut seeded(seed), x, 1);
        check(&mut seeded(seed), x.t().to_tensor().unwrap().view(), 0);
    }
}

#[test]
fn softmax_gives_nan_only_to_rows_with_nan_infinity_or_nothing_but_minus_infinity() {
    let rows =
        [[-INF; 3], [0.0, f32::NAN, 1.0], [INF, 0.0, 1.0], [-INF, 2.0, 3.0], [3e38, -3e38, 0.0]];
    both_ways(5, rows.as_flattened(), check_softmax);
}

#[test]
fn softmax_of_a_long_row_stays_accurate() {
    both_ways(2, &[0.0, -0.1].repeat(100_000), check_softmax);
}

fn check_norms<T: Float>(rng: &mut Rng, x: View<'_, T>, epsilon: f64) {
    let last = x.rank() - 1;
    let [weight, bias] = [(); 2].map(|_| Placed::<T>::random(rng, &x.shape()[last..], 2.0));
    let (weights, biases) = (doubles(weight.view()), doubles(bias.view()));
    let expected = by_rows(x, last, |row| {
        let centred = |row: &[f64]| {
            let mean = sum(row) / row.len() as f64;
            row.iter().map(|x| x - mean).collect::<Vec<_>>()
        };
        let row = centred(&centred(row));
        let variance = sum(&row.iter().map(|x| x * x).collect::<Vec<_>>()) / row.len() as f64;
        let units = row.iter().map(|x| x / (variance + epsilon).sqrt());
        let scaled =
            |(x, (w, b)): (f64, (&f64, &f64))| (x * w + b, (x.abs() + 1.0) * w.abs() + b.abs());
        units.zip(weights.iter().zip(&biases)).map(scaled).collect()
    });
    assert_close(rng, x.shape(), (&expected, 4.0), &|out| {
        layer_norm_into(x, weight.view(), bias.view(), epsilon, out)
    });

    let expected = by_rows(x, last, |row| {
        let square = sum(&row.iter().map(|x| x * x).collect::<Vec<_>>()) / row.len() as f64;
        let scaled = row.iter().zip(&weights).map(|(x, w)| x / (square + epsilon).sqrt() * w);
        scaled.map(|y| (y, y.abs())).collect()
    });
    assert_close(rng, x.shape(), (&expected, 4.0), &|out| {
        rms_norm_into(x, weight.view(), epsilon, out)
    });
}

#[test]
fn the_norms_match_the_reference() {
    fn check<T: Float>() {
        let rng = &mut seeded(8);
        for (shape, _) in cases(rng) {
            let x = Placed::<T>::random(rng, &shape, 300.0);
            let epsilon = [1e-12, 1e-5, 900.0][rng.random_range(0..3)];
            check_norms(rng, x.view(), epsilon);
        }
    }
    each_float!(check);
}

#[test]
fn the_norms_are_accurate_for_rows_that_are_constant_or_far_from_zero() {
    let rng = &mut seeded(9);
    let x = Tensor::from_fn(&tensor_core::Device::cpu(), [4, 385], |i| match i[0] {
        0 => 1234.567f32,
        1 => 1e6 + rng.random_range(-1.0..1.0),
        2 if i[1] == 7 => f32::NAN,
        _ => -1e4 + rng.random_range(-1.0..1.0),
    });
    check_norms(rng, x.unwrap().view(), 1e-12);
}

//! The ops along one axis, against f64.

use rand::RngExt;
use tensor_core::{DType, Result, with_float};
use tensor_ops::__private::Op;
use tensor_ops::{layer_norm_into, mean_into, softmax_into};

use crate::Target;
use crate::compare::{FLOATS, Near, assert_near, assert_same, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, Rng, UNIT, Values, any_shape, pick, run};

cases! {
    EachIsa => [
        softmax_matches_f64 for FLOATS,
        mean_matches_f64 for FLOATS,
        layer_norm_matches_f64 for FLOATS,
        log_softmax_matches_f64 for FLOATS,
        rms_norm_matches_f64 for FLOATS,
        working_in_place_changes_no_bit for FLOATS,
        special_values_keep_to_their_own_rows for FLOATS,
        a_long_mean_of_equal_terms_does_not_drift,
    ];
}

/// Checks an op on an operand, along an axis.
type Check = fn(&mut Placer, &Placed, usize) -> Result<()>;

fn softmax_matches_f64(target: Target, dtype: DType) -> Result<()> {
    on_many_shapes(target, dtype, check_softmax)
}

fn mean_matches_f64(target: Target, dtype: DType) -> Result<()> {
    on_many_shapes(target, dtype, check_mean)
}

fn layer_norm_matches_f64(target: Target, dtype: DType) -> Result<()> {
    on_many_shapes(target, dtype, check_layer_norm)
}

fn log_softmax_matches_f64(target: Target, dtype: DType) -> Result<()> {
    on_many_shapes(target, dtype, check_log_softmax)
}

fn rms_norm_matches_f64(target: Target, dtype: DType) -> Result<()> {
    on_many_shapes(target, dtype, check_rms_norm)
}

fn working_in_place_changes_no_bit(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    for round in 0..32 {
        let shape = if round < 4 { vec![3, 1300] } else { any_shape(&mut placer.rng) };
        let (form, last) = (Form::any(&mut placer.rng), &shape[shape.len() - 1..]);
        let (x, weight) = (placer.destination(&shape, form, UNIT)?, placer.any(last, UNIT)?);
        let axis = placer.rng.random_range(0..shape.len());
        let (op, inputs) = match round % 4 {
            0 | 1 => (Op::Softmax { axis, log: round % 4 == 1 }, vec![&x]),
            2 => (Op::Norm { epsilon: 1e-5 }, vec![&x, &weight]),
            _ => (Op::Norm { epsilon: 1e-5 }, vec![&x, &weight, &weight]),
        };
        // The order of a sum may depend on the strides.
        let to = placer.destination_like(&x)?;
        run(op, &inputs, &[&to])?;
        run(op, &inputs, &[&x])?;
        let case = &format!("{op:?} of {inputs:?}");
        assert_same(&x.result_bits(case)?, &to.result_bits(case)?, case);
    }
    Ok(())
}

fn on_many_shapes(target: Target, dtype: DType, check: Check) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    // Far from zero, `exp` overflows and a variance from the sum of squares cancels.
    let spreads: [Values; 3] = [
        |rng, _| rng.random_range(-6.0..6.0),
        |rng, _| rng.random_range(794.0..806.0),
        |rng, _| rng.random_range(-806.0..-794.0),
    ];
    // Rows past a warp's and a block's reach, then more rows than a grid has threads, warps or blocks.
    let mut matrices = vec![[9, 384], [3, 1025], [2, 9001], [2, 0]];
    if dtype == DType::F32 {
        matrices.extend([
            [256 * target.many_blocks(), 3],
            [8 * target.many_blocks(), 130],
            [target.many_blocks(), 1100],
        ]);
    }
    for (shape, form) in
        matrices.iter().flat_map(|shape| [(shape, Form::Rows), (shape, Form::Columns)])
    {
        let x = placer.operand(dtype, shape, form, &spreads[0])?;
        check(&mut placer, &x, 1)?;
    }
    for _ in 0..24 {
        let (shape, values) = (any_shape(&mut placer.rng), pick(&mut placer.rng, &spreads));
        let (x, axis) = (placer.any(&shape, values)?, placer.rng.random_range(0..shape.len()));
        check(&mut placer, &x, axis)?;
    }
    Ok(())
}

fn special_values_keep_to_their_own_rows(target: Target, dtype: DType) -> Result<()> {
    const INF: f64 = f64::INFINITY;
    // Each row's first element, its last, and all the others.
    const ROWS: [[f64; 3]; 8] = [
        [-INF, -INF, -INF],
        [0.0, f64::NAN, 1.0],
        [f64::NAN, -INF, -INF],
        [INF, 0.0, 1.0],
        [INF, -INF, 1.0],
        [-INF, 2.0, -INF],
        [6e4, -6e4, 0.0],
        [3.0, 3.0, 3.0],
    ];
    let mut placer = Placer::new(target.open()?, dtype);
    for (len, form) in [3, 70, 1300].into_iter().flat_map(|n| [(n, Form::Rows), (n, Form::Columns)])
    {
        let value = |_: &mut Rng, i: usize| match (ROWS[i / len], i % len) {
            ([first, _, _], 0) => first,
            ([_, last, other], column) => {
                if column == len - 1 {
                    last
                } else {
                    other
                }
            }
        };
        let x = placer.operand(dtype, &[ROWS.len(), len], form, &value)?;
        for check in
            [check_softmax, check_log_softmax, check_mean, check_layer_norm, check_rms_norm]
        {
            check(&mut placer, &x, 1)?;
        }
    }
    Ok(())
}

fn a_long_mean_of_equal_terms_does_not_drift(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    for form in [Form::Rows, Form::Columns] {
        let x = placer.operand(DType::F32, &[2, 300_001], form, &|_, _| 0.1)?;
        check_mean(&mut placer, &x, 1)?;
    }
    Ok(())
}

/// Compares `to` with what `reference` makes of each row of `x` along `axis`.
#[track_caller]
fn assert_rows(
    dtype: DType,
    (x, axis, to): (&Placed, usize, &Placed),
    reference: &dyn Fn(&[f64]) -> Vec<Near>,
) -> Result<()> {
    let case = &format!("axis {axis} of {x:?} to {to:?}");
    let (got, len) = (to.result(case)?, x.shape[axis]);
    let count = |sizes: &[usize]| sizes.iter().product::<usize>();
    let inner = count(&x.shape[axis + 1..]);
    let mut want = vec![Near::exactly(0.0); got.len()];
    for row in 0..count(&x.shape[..axis]) * inner {
        let at = |len: usize, i: usize| (row / inner * len + i) * inner + row % inner;
        let results = reference(&Vec::from_iter((0..len).map(|i| x.values[at(len, i)])));
        results.iter().enumerate().for_each(|(i, &near)| want[at(results.len(), i)] = near);
    }
    assert_near(dtype, &got, &want, case);
    Ok(())
}

/// Each score's share, and the distance of the score below the greatest.
pub fn shares(scores: &[f64]) -> Vec<(f64, f64)> {
    let top = scores.iter().fold(f64::NEG_INFINITY, |top, &x| top.max(x));
    let whole = total(scores.iter().map(|x| (x - top).exp()));
    scores.iter().map(|x| ((x - top).exp() / whole, top - x)).collect()
}

fn check_softmax(placer: &mut Placer, x: &Placed, axis: usize) -> Result<()> {
    let (dtype, mut to) = (placer.dtype, placer.any_destination(&x.shape)?);
    with_float!(dtype, T => softmax_into(x.view::<T>(), axis, to.view_mut()))?;
    // The rounding of the distance becomes a relative error of its exponential.
    let near = |(value, distance): (f64, f64)| Near {
        value,
        slack: working_epsilon(dtype) * value * (10.0 + 2.0 * distance.min(200.0)),
    };
    assert_rows(dtype, (x, axis, &to), &|row| shares(row).into_iter().map(near).collect())
}

fn check_log_softmax(placer: &mut Placer, x: &Placed, axis: usize) -> Result<()> {
    let (dtype, to) = (placer.dtype, placer.any_destination(&x.shape)?);
    run(Op::Softmax { axis, log: true }, &[x], &[&to])?;
    assert_rows(dtype, (x, axis, &to), &|row| {
        let distances = Vec::from_iter(shares(row).into_iter().map(|(_, distance)| distance));
        let shift = total(distances.iter().map(|distance| (-distance).exp())).ln();
        // The relative error of the sum is an absolute error of its logarithm.
        let near =
            |value: f64| Near { value, slack: working_epsilon(dtype) * (10.0 - 4.0 * value) };
        distances.iter().map(|distance| near(-distance - shift)).collect()
    })
}

/// It is always along the last axis.
fn check_rms_norm(placer: &mut Placer, x: &Placed, _: usize) -> Result<()> {
    let (dtype, last) = (placer.dtype, x.shape.len() - 1);
    let (weight, to) = (placer.any(&x.shape[last..], UNIT)?, placer.any_destination(&x.shape)?);
    let epsilon = pick(&mut placer.rng, &[1e-5, 0.25]);
    run(Op::Norm { epsilon }, &[x, &weight], &[&to])?;
    assert_rows(dtype, (x, last, &to), &|row| {
        let size = (average(row.iter().map(|x| x * x)) + epsilon).sqrt();
        let near = |value: f64| Near { value, slack: 6.0 * working_epsilon(dtype) * value.abs() };
        row.iter().zip(&weight.values).map(|(x, weight)| near(x / size * weight)).collect()
    })
}

fn average(terms: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = terms.len() as f64;
    total(terms) / count
}

fn check_mean(placer: &mut Placer, x: &Placed, axis: usize) -> Result<()> {
    let mut shape = x.shape.clone();
    shape.remove(axis);
    let (dtype, mut to) = (placer.dtype, placer.any_destination(&shape)?);
    with_float!(dtype, T => mean_into(x.view::<T>(), axis, to.view_mut()))?;
    assert_rows(dtype, (x, axis, &to), &|row| {
        let slack = 4.0 * working_epsilon(dtype) * average(row.iter().map(|x| x.abs()));
        vec![Near { value: average(row.iter().copied()), slack }]
    })
}

/// It is always along the last axis.
fn check_layer_norm(placer: &mut Placer, x: &Placed, _: usize) -> Result<()> {
    let (dtype, last) = (placer.dtype, x.shape.len() - 1);
    let (weight, bias) = (placer.any(&x.shape[last..], UNIT)?, placer.any(&x.shape[last..], UNIT)?);
    let (epsilon, mut to) =
        (pick(&mut placer.rng, &[1e-5, 0.25]), placer.any_destination(&x.shape)?);
    with_float!(dtype, T => {
        layer_norm_into(x.view::<T>(), weight.view(), bias.view(), epsilon, to.view_mut())
    })?;
    assert_rows(dtype, (x, last, &to), &|row| {
        let mean = average(row.iter().copied());
        let deviation = (average(row.iter().map(|x| (x - mean).powi(2))) + epsilon).sqrt();
        let near = |i: usize| {
            let (unit, weight, bias) =
                ((row[i] - mean) / deviation, weight.values[i], bias.values[i]);
            let size =
                (4.0 * unit.abs() + 4.0 + mean.abs() / deviation) * weight.abs() + bias.abs();
            Near { value: unit * weight + bias, slack: 2.0 * working_epsilon(dtype) * size }
        };
        (0..row.len()).map(near).collect()
    })
}

//! Results that fit their type, though a plain way to compute them would overflow, underflow or stall.
//!
//! Most operands are small numbers times a power of two, so the true results are easy to state.

use libm::scalbn;
use rand::RngExt;
use tensor_core::op::Op;
use tensor_core::{DType, Result};
use tensor_ops::__private::Reduced;
use tensor_ops::__private::attention::ScaledDotProduct;
use tensor_ops::__private::norm::Norm;
use tensor_ops::__private::reduce::Reduce;
use tensor_ops::__private::scatter::Scatter;
use tensor_ops::__private::statistics::{Measure, Statistic};
use tensor_ops::backend::Reduction::{self, Mean, Product, Sum};

use crate::Target;
use crate::compare::{FLOATS, Near, assert_near, rounded, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, run};

cases! {
    Nothing => [
        sums_and_means_do_not_overflow_on_the_way for FLOATS,
        a_product_is_right_whenever_it_fits for FLOATS,
        norms_work_at_any_magnitude for FLOATS,
        statistics_work_at_any_magnitude for FLOATS,
        a_constant_row_gives_the_bias_at_any_magnitude for FLOATS,
        a_scatter_add_of_many_repeats_stays_accurate for FLOATS,
        attention_takes_scores_that_overflow for FLOATS,
        attention_weighs_a_key_whose_dot_product_overflows for [DType::F32, DType::Bf16],
        attention_keeps_tiny_weights_of_huge_values,
        attention_averages_the_largest_values for FLOATS,
    ];
}

/// The exponent of the largest power of two that the type holds, and of its least normal number.
fn exponents(dtype: DType) -> (i32, i32) {
    match dtype {
        DType::F16 => (15, -14),
        DType::F64 => (1023, -1022),
        _ => (127, -126),
    }
}

fn largest(dtype: DType) -> f64 {
    scalbn(2.0 - crate::compare::epsilon(dtype), exponents(dtype).0)
}

fn matrix(placer: &mut Placer, rows: &[Vec<f64>], form: Form) -> Result<Placed> {
    let (shape, values) = ([rows.len(), rows[0].len()], rows.concat());
    placer.operand(placer.dtype, &shape, form, &|_, i| values[i])
}

/// Checks the result of `op`, which has this shape.
fn check(
    placer: &mut Placer,
    op: impl Op + std::fmt::Debug,
    inputs: &[&Placed],
    shape: &[usize],
    want: &[Near],
) -> Result<()> {
    let (to, case) = (placer.any_destination(shape)?, &format!("{op:?} of {inputs:?}"));
    run(op, inputs, &[&to])?;
    assert_near(placer.dtype, &to.result(case)?, want, case);
    Ok(())
}

const ROWS: Reduced = Reduced { mask: 0b10, keep: false };

/// Reduces each row, when the rows are packed and when they lie side by side.
fn check_rows(
    placer: &mut Placer,
    reduction: Reduction,
    rows: &[Vec<f64>],
    want: &[Near],
) -> Result<()> {
    [Form::Rows, Form::Columns].into_iter().try_for_each(|form| {
        let x = matrix(placer, rows, form)?;
        check(placer, Reduce { reduction, axes: ROWS, formula: None }, &[&x], &[rows.len()], want)
    })
}

/// Lengths for one thread, for a warp, for a block, and for rows that are cut into parts.
const LENGTHS: [usize; 4] = [4, 200, 3000, 140_000];

/// A row of `len` whose halves hold these two values.
fn halves(len: usize, first: f64, second: f64) -> Vec<f64> {
    [vec![first; len / 2], vec![second; len / 2]].concat()
}

fn ending_with(mut row: Vec<f64>, last: f64) -> Vec<f64> {
    *row.last_mut().expect("no row is empty") = last;
    row
}

fn sums_and_means_do_not_overflow_on_the_way(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let (big, most, inf) = (scalbn(1.0, exponents(dtype).0), largest(dtype), f64::INFINITY);
    for len in LENGTHS {
        let rows = [
            ending_with(halves(len, big, -big), 0.0),
            vec![-most; len],
            ending_with(vec![big; len], -inf),
            halves(len, 0.25, 0.0),
        ];
        let sums = [big, -inf, -inf, len as f64 / 8.0];
        check_rows(&mut placer, Sum, &rows, &sums.map(Near::exactly))?;
        let near = |value: f64| Near { value, slack: 4.0 * working_epsilon(dtype) * value.abs() };
        let means = [big / len as f64, -most, -inf, 0.125].map(near);
        check_rows(&mut placer, Mean, &rows, &means)?;
        // The slack of the largest float reaches past it.
        let (x, to) = (matrix(&mut placer, &rows[1..2], Form::Rows)?, placer.any_destination(&[])?);
        run(
            Reduce { reduction: Mean, axes: Reduced { mask: 0b11, ..ROWS }, formula: None },
            &[&x],
            &[&to],
        )?;
        assert!(to.result("a mean")?[0].is_finite(), "the mean of {len} times {most:e}");
    }
    Ok(())
}

fn a_product_is_right_whenever_it_fits(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let [big, small] = [1, -1].map(|sign| scalbn(1.0, sign * -exponents(dtype).1));
    for len in LENGTHS {
        let rows = [
            ending_with(halves(len, big, small), -3.0 * small),
            ending_with(halves(len, small, big), 1.5 * big),
            ending_with(vec![big; len], 0.0),
            ending_with(vec![small; len], f64::INFINITY),
            vec![big; len],
            vec![small; len],
            ending_with(halves(len, 0.0, big), f64::INFINITY),
        ];
        let want = [-3.0, 1.5, 0.0, f64::INFINITY, f64::INFINITY, 0.0, f64::NAN];
        check_rows(&mut placer, Product, &rows, &want.map(Near::exactly))?;
    }
    // On the way it is a subnormal number, which has too few digits for it.
    let (odd, fall) = (1.0 + crate::compare::epsilon(dtype), 2f64.powi(-9));
    let row = vec![odd * small, fall, big, 1.0 / fall];
    check_rows(&mut placer, Product, &[row], &[Near::exactly(odd)])
}

fn norms_work_at_any_magnitude(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let (most, least) = exponents(dtype);
    let powers = [most - 3, most * 3 / 4, most / 2, 0, least / 2, least * 3 / 4, least, least - 4];
    for (len, form) in [(2, Form::Rows), (37, Form::Columns), (100, Form::Rows), (1300, Form::Rows)]
    {
        let mut units = Vec::from_iter((0..len).map(|_| f64::from(placer.rng.random_range(-3..8))));
        (units[0], units[1]) = (7.0, -1.0);
        let rows = powers.map(|power| Vec::from_iter(units.iter().map(|&x| scalbn(x, power))));
        let x = matrix(&mut placer, &rows, form)?;
        let weight = placer.any(&[len], |_, _| 2.0)?;
        let bias = placer.any(&[len], |_, _| 0.5)?;
        // An epsilon of none, a usual one, and one the size of the least squares that f64 can state.
        for epsilon in [0.0, 1e-5, scalbn(1.0, least.max(-530) * 2)] {
            for inputs in [&[&x, &weight, &bias][..], &[&x, &weight]] {
                let centres = inputs.len() == 3;
                let mean = if centres { total(units.iter().copied()) / len as f64 } else { 0.0 };
                let variance = total(units.iter().map(|x| (x - mean).powi(2))) / len as f64;
                let row = |power: i32| {
                    let deviation = variance.sqrt().hypot(scalbn(epsilon.sqrt(), -power));
                    units.iter().map(move |x| {
                        let value = 2.0 * (x - mean) / deviation + if centres { 0.5 } else { 0.0 };
                        Near { value, slack: 8.0 * working_epsilon(dtype) * (value.abs() + 2.0) }
                    })
                };
                let want = Vec::from_iter(powers.into_iter().flat_map(row));
                check(&mut placer, Norm { epsilon, centres }, inputs, &x.shape, &want)?;
            }
        }
    }
    Ok(())
}

fn statistics_work_at_any_magnitude(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let (most, least) = exponents(dtype);
    let powers = [most - 3, most / 2, 0, least / 2, least];
    let near = |value: f64| Near { value, slack: 8.0 * working_epsilon(dtype) * value.abs() };
    let mut check_measure = |measure, rows: &[Vec<f64>], want: &[Near]| {
        let x = matrix(&mut placer, rows, Form::Rows)?;
        check(&mut placer, Statistic { measure, axes: ROWS }, &[&x], &[rows.len()], want)
    };
    let rows = powers.map(|power| vec![scalbn(3.0, power), scalbn(-4.0, power)]);
    for (measure, unit) in [
        (Measure::Deviation(0), 3.5),
        (Measure::Norm(2.0), 5.0),
        (Measure::Norm(3.0), 91f64.cbrt()),
        (Measure::Norm(-1.0), 12.0 / 7.0),
    ] {
        check_measure(measure, &rows, &powers.map(|power| near(scalbn(unit, power))))?;
    }
    if dtype.size() > 2 {
        // The ratio of the two sizes is out of range, and their powers are close.
        let (row, order) =
            ([scalbn(1.0, most - 60), scalbn(1.0, least)], 1.0 / (most + 1) as f64 * 4.0);
        let value = total(row.map(|x| x.powf(order))).powf(order.recip());
        check_measure(Measure::Norm(order), &[row.into()], &[Near { value, slack: 1e-6 * value }])?;
    }
    // The spread is one unit in the last place of the mean.
    let far = 1.0 / crate::compare::epsilon(dtype);
    check_measure(Measure::Variance(0), &[halves(3000, far, far + 1.0)], &[near(0.25)])?;
    let (big, inf) = (scalbn(1.0, most), f64::INFINITY);
    let rows = [[big, 0.0], [-big, -inf], [-inf, -inf], [inf, inf], [inf, f64::NAN]].map(Vec::from);
    check_measure(Measure::LogSumExp, &rows, &[big, -big, -inf, inf, f64::NAN].map(Near::exactly))
}

fn a_constant_row_gives_the_bias_at_any_magnitude(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let rows = [1.0, -0.3, 1e-9, 0.0].map(|share| vec![rounded(dtype, share * largest(dtype)); 77]);
    let (x, bias) = (matrix(&mut placer, &rows, Form::Rows)?, placer.any(&[77], |_, _| 0.5)?);
    [1e-5, 1e-60, 5e-324].into_iter().try_for_each(|epsilon| {
        let want = [Near::exactly(0.5); 4 * 77];
        check(&mut placer, Norm { epsilon, centres: true }, &[&x, &bias, &bias], &x.shape, &want)
    })
}

fn a_scatter_add_of_many_repeats_stays_accurate(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let term = rounded(dtype, 0.1);
    // A long axis shares its buckets among indices, and a wide slice takes several tiles.
    for (size, count, width) in [(3, 1500, 300), (1 << 17, 60_000, 1), (3, 18_000, 17)] {
        let index = |i: usize| if i % 3 == 1 { size - 1 } else { (size - 1) % (1 << 16) / 2 };
        let indices = placer.operand(DType::I32, &[count], Form::Rows, &|_, i| index(i) as f64)?;
        let updates = placer.operand(dtype, &[count, width], Form::Rows, &|_, _| term)?;
        let x = placer.operand(dtype, &[size, width], Form::Rows, &|_, _| 1.0)?;
        let mut repeats = vec![0.0f64; size];
        (0..count).for_each(|i| repeats[index(i)] += 1.0);
        let row = |&repeats: &f64| {
            // Only the first 4,096 additions may each lose half a unit.
            let (value, plain) = (1.0 + repeats * term, repeats.min(4096.0));
            let slack = working_epsilon(dtype) * (plain * (1.0 + plain * term) / 4.0 + 2.0 * value);
            vec![Near { value, slack }; width]
        };
        let want = Vec::from_iter(repeats.iter().flat_map(row));
        check(&mut placer, Scatter::adding(0), &[&x, &indices, &updates], &x.shape, &want)?;
    }
    Ok(())
}

fn attention_takes_scores_that_overflow(target: Target, dtype: DType) -> Result<()> {
    [1, 11].into_iter().try_for_each(|times| scores_that_overflow(target, dtype, times))
}

/// There are `times` of each of three queries.
fn scores_that_overflow(target: Target, dtype: DType, times: usize) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let big = scalbn(1.0, exponents(dtype).0 * 3 / 4);
    // The last key is masked. The others' scores are all huge, all hugely negative, or ordinary.
    let queries = [big, -big, 0.0].repeat(times).into_iter().map(|first| vec![first, 0.0]);
    let q = matrix(&mut placer, &Vec::from_iter(queries), Form::Rows)?;
    let keys = [1.0, 2.0, 2.0, 1.5, f64::NAN].map(|size| vec![size * big, 1.0]);
    let k = matrix(&mut placer, &keys, Form::Rows)?;
    let v = matrix(&mut placer, &[1.0, 2.0, 4.0, 9.0, f64::NAN].map(|x| vec![x; 70]), Form::Rows)?;
    let mask = placer.operand(DType::Bool, &[5], Form::Rows, &|_, key| f64::from(key < 4))?;
    for (scale, results) in [(1.0, [3.0, 1.0, 4.0]), (-1e300, [1.0, 3.0, 4.0]), (0.0, [4.0; 3])] {
        let near = |value| [Near { value, slack: 32.0 * working_epsilon(dtype) }; 70];
        let op = ScaledDotProduct { scale: Some(scale), ..Default::default() };
        check(
            &mut placer,
            op,
            &[&q, &k, &v, &mask],
            &[3 * times, 70],
            &results.map(near).as_flattened().repeat(times),
        )?;
    }
    Ok(())
}

/// Checks that one query, and many of it, give `want`. Each matrix has one column.
fn check_attention(
    placer: &mut Placer,
    (query, scale): (f64, f64),
    [keys, values]: [&[f64]; 2],
    want: f64,
) -> Result<()> {
    [1, 32].into_iter().try_for_each(|count| {
        let mut column =
            |x: &[f64]| placer.operand(placer.dtype, &[x.len(), 1], Form::Rows, &|_, i| x[i]);
        let (q, k, v) = (column(&vec![query; count])?, column(keys)?, column(values)?);
        let op = ScaledDotProduct { scale: Some(scale), ..Default::default() };
        check(
            placer,
            op,
            &[&q, &k, &v],
            &[count, 1],
            &vec![Near { value: want, slack: 1e-3 * want }; count],
        )
    })
}

fn attention_weighs_a_key_whose_dot_product_overflows(target: Target, dtype: DType) -> Result<()> {
    let (big, weight) = (scalbn(1.0, 65), (-1f64).exp());
    let (placer, want) =
        (&mut Placer::new(target.open()?, dtype), (10.0 * weight + 20.0) / (weight + 1.0));
    check_attention(placer, (big, scalbn(1.0, -130)), [&[-big, 0.0], &[10.0, 20.0]], want)
}

fn attention_keeps_tiny_weights_of_huge_values(target: Target) -> Result<()> {
    let (mut keys, mut values) = ([-24.0; 1000], [6e4; 1000]);
    (keys[0], values[0]) = (0.0, 0.0);
    let (placer, want) =
        (&mut Placer::new(target.open()?, DType::F16), 999.0 * 6e4 * (-24f64).exp());
    check_attention(placer, (1.0, 1.0), [&keys, &values], want)
}

fn attention_averages_the_largest_values(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let big = scalbn(1.0, exponents(dtype).0);
    for (queries, keys, causal) in [(2, 4, false), (2, 600, true), (40, 50, true)] {
        let (q, k) = (placer.any(&[queries, 3], |_, _| 1.0)?, placer.any(&[keys, 3], |_, _| 0.5)?);
        let v = matrix(&mut placer, &vec![vec![big, -1.5 * big, 3.0]; keys], Form::Rows)?;
        let slack = keys as f64 * working_epsilon(dtype);
        let row = [big, -1.5 * big, 3.0].map(|value| Near { value, slack: slack * value.abs() });
        let op = ScaledDotProduct { causal, ..Default::default() };
        check(&mut placer, op, &[&q, &k, &v], &[queries, 3], &row.repeat(queries))?;
    }
    Ok(())
}

//! Every reduction over any set of axes, against f64 or wide integers.

use rand::RngExt;
use tensor_core::{DType, Result};
use tensor_ops::__private::Op;
use tensor_ops::backend::Reduction::{self, *};

use super::functions::{edge, wrapped};
use crate::Target;
use crate::compare::{Near, TYPES, assert_near, assert_same, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, Rng, UNWRITTEN, any_shape, run};

cases! {
    EachIsa => [over_any_axes for TYPES, over_few_long_rows for TYPES];
}

fn taking(dtype: DType) -> &'static [Reduction] {
    let all = &[Mean, Sum, Product, Max, Min, Argmax, Argmin];
    &all[usize::from(!dtype.is_float())..]
}

/// Values for rows of `len`: products that neither vanish nor overflow, and extremes that tie.
fn value(reduction: Reduction, dtype: DType, len: usize, rng: &mut Rng) -> f64 {
    let rare = rng.random_range(0..len + 1) == 0;
    match reduction {
        Product if dtype.is_float() => {
            rng.random_range(-1.0..1.0f64).exp2().powf((len as f64).powf(-0.5))
        }
        Product => f64::from(2 * rng.random_range(-60..60) + 1).max(if dtype == DType::I32 {
            -99.0
        } else {
            1.0
        }),
        Sum | Mean if dtype.is_float() => rng.random_range(-0.5..1.0),
        Sum => edge(dtype, rng),
        _ if rare && dtype.is_float() && rng.random() => f64::NAN,
        _ if rare => edge(dtype, rng),
        _ if dtype == DType::Bool => f64::from(matches!(reduction, Min | Argmin)),
        _ => rng.random_range(-3.0..3.0f64).round(),
    }
}

fn over_any_axes(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    for &reduction in taking(dtype) {
        for round in 0..12 {
            let shape =
                if round == 0 { vec![2, 3, 2, 1, 2, 3, 2, 4] } else { any_shape(&mut placer.rng) };
            let axes = placer.rng.random_range(0..1 << shape.len()) as u8;
            let form = Form::any(&mut placer.rng);
            check(&mut placer, reduction, (&shape, form), axes)?;
        }
    }
    Ok(())
}

fn over_few_long_rows(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let problems: [(&[usize], _, _); _] = [
        (&[2, 17_001], Form::Rows, 0b10),
        (&[4500, 3], Form::Rows, 0b01),
        (&[130, 2, 131], Form::Shuffled, 0b101),
    ];
    for &reduction in taking(dtype) {
        for (shape, form, axes) in problems {
            check(&mut placer, reduction, (shape, form), axes)?;
        }
    }
    Ok(())
}

fn check(
    placer: &mut Placer,
    reduction: Reduction,
    (shape, form): (&[usize], Form),
    axes: u8,
) -> Result<()> {
    let sizes =
        |reduced: u8| (0..shape.len()).filter(move |i| axes >> i & 1 == reduced).map(|i| shape[i]);
    let (dtype, len, kept) = (placer.dtype, sizes(1).product(), Vec::from_iter(sizes(0)));
    let x = placer.operand(dtype, shape, form, &|rng, _| value(reduction, dtype, len, rng))?;
    let result = match reduction {
        Sum | Product if !dtype.is_float() => DType::I64,
        Argmax | Argmin => DType::I64,
        _ => dtype,
    };
    let form = Form::any(&mut placer.rng);
    let to = placer.destination_of(result, &kept, form, &UNWRITTEN)?;
    let (outcome, rows) = (run(Op::Reduce { reduction, axes }, &[&x], &[&to]), rows(&x, axes, &to));
    let case = &format!("{reduction:?} over {axes:#b} of {x:?} to {to:?}");
    let adds_or_multiplies = matches!(reduction, Sum | Product | Mean);
    if len == 0 && !rows.is_empty() && !adds_or_multiplies {
        assert!(outcome.is_err(), "{case}");
        return Ok(());
    }
    outcome?;
    if adds_or_multiplies && !dtype.is_float() {
        let (start, combine): (_, fn(i64, i64) -> i64) =
            if reduction == Sum { (0, i64::wrapping_add) } else { (1, i64::wrapping_mul) };
        let exact =
            |row: &Vec<f64>| wrapped(result, row.iter().map(|&x| x as i64).fold(start, combine));
        assert_same(&to.result_bits(case)?, &Vec::from_iter(rows.iter().map(exact)), case);
    } else {
        let want = Vec::from_iter(rows.iter().map(|row| reference(reduction, dtype, row)));
        assert_near(result, &to.result(case)?, &want, case);
    }
    Ok(())
}

/// What goes into each element of `to`, in row-major order.
fn rows(x: &Placed, axes: u8, to: &Placed) -> Vec<Vec<f64>> {
    let mut rows = vec![Vec::new(); to.values.len()];
    for (mut index, &value) in x.values.iter().enumerate() {
        let (mut row, mut stride) = (0, 1);
        for (axis, &size) in x.shape.iter().enumerate().rev() {
            if axes >> axis & 1 == 0 {
                (row, stride) = (row + index % size * stride, stride * size);
            }
            index /= size;
        }
        rows[row].push(value);
    }
    rows
}

fn reference(reduction: Reduction, dtype: DType, row: &[f64]) -> Near {
    let (epsilon, len) = (working_epsilon(dtype), row.len() as f64);
    let first_extreme = || {
        let most = if matches!(reduction, Max | Argmax) { f64::max } else { f64::min };
        let extreme = row.iter().copied().fold(f64::NAN, most);
        let nan = row.iter().position(|x| x.is_nan());
        nan.or(row.iter().position(|&x| x == extreme)).expect("the row is not empty")
    };
    match reduction {
        Sum | Mean => {
            let divisor = if reduction == Mean { len } else { 1.0 };
            let slack = 4.0 * epsilon * total(row.iter().map(|x| x.abs())) / divisor;
            Near { value: total(row.iter().copied()) / divisor, slack }
        }
        Product => {
            let value: f64 = row.iter().product();
            Near { value, slack: len * epsilon * value.abs() }
        }
        Max | Min => Near::exactly(row[first_extreme()]),
        _ => Near::exactly(first_extreme() as f64),
    }
}

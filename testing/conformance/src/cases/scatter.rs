//! Scatter-add, against one addition at a time, and the checks of indices and divisors.

use rand::RngExt;
use tensor_core::{DType, Result};
use tensor_ops::__private::Op;
use tensor_ops::backend::{Formula, Pointwise};

use crate::Target;
use crate::compare::{TYPES, assert_same, rounded};
use crate::placed::{Form, Placer, Rng, Values, any_shape, pick, run};

cases! {
    EachIsa => [
        repeats_add_in_order_and_round_once for TYPES[..8].iter().copied(),
        a_bad_index_is_named_and_nothing_is_written,
        a_zero_divisor_is_found_and_nothing_is_written for [DType::I32, DType::I64, DType::U8, DType::U32],
    ];
}

/// Of such different sizes that another order gives other bits.
const UNEVEN: Values = |rng, _| rng.random_range(-1.0..1.0) * rng.random_range(-3.0..4.0f64).exp();

fn repeats_add_in_order_and_round_once(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    // Like the gradients of an embedding and of a cross-entropy, then runs of about 32 repeats.
    let mut problems = vec![
        (vec![50, 70], 0, vec![4, 130]),
        (vec![90_000], 0, vec![2100]),
        (vec![2, 40], 1, vec![2600]),
        (vec![1, 3], 0, vec![32]),
        (vec![1, 3], 0, vec![31]),
        (vec![3], 0, vec![]),
    ];
    problems.extend((dtype == DType::F32).then(|| (vec![900], 0, vec![17_000])));
    for _ in 0..16 {
        let shape = any_shape(&mut placer.rng);
        let axis = placer.rng.random_range(0..shape.len());
        let count = if shape[axis] == 0 { 0 } else { placer.rng.random_range(0..5) };
        problems.push((shape, axis, vec![count, 3]));
    }
    problems.into_iter().try_for_each(|(shape, axis, of)| check(&mut placer, &shape, axis, &of))
}

fn check(placer: &mut Placer, shape: &[usize], axis: usize, of_indices: &[usize]) -> Result<()> {
    let (dtype, size) = (placer.dtype, shape[axis]);
    let index_type = pick(&mut placer.rng, &[DType::U32, DType::I32, DType::I64]);
    let index = |rng: &mut Rng, _| {
        let from_end = index_type != DType::U32 && rng.random();
        let end = if rng.random() { size } else { size.div_ceil(20) };
        rng.random_range(0..end) as f64 - if from_end { size as f64 } else { 0.0 }
    };
    let [form, other_form] = [(); 2].map(|()| Form::any(&mut placer.rng));
    let indices = placer.operand(index_type, of_indices, other_form, &index)?;
    let updates = placer.any(&[&shape[..axis], of_indices, &shape[axis + 1..]].concat(), UNEVEN)?;
    let (x, to) = (placer.destination(shape, form, UNEVEN)?, placer.any_destination(shape)?);

    let (mut want, inner) = (x.values.clone(), shape[axis + 1..].iter().product::<usize>());
    for (i, update) in updates.values.iter().enumerate() {
        let (outer, which) = (i / inner / indices.values.len(), i / inner % indices.values.len());
        let row = indices.values[which].rem_euclid(size as f64) as usize;
        let total = &mut want[(outer * size + row) * inner + i % inner];
        *total = if dtype == DType::U8 {
            (*total + update) % 256.0
        } else {
            rounded(if dtype.size() == 2 { DType::F32 } else { dtype }, *total + update)
        };
    }
    want.iter_mut().for_each(|total| *total = rounded(dtype, *total));
    for result in [&to, &x] {
        run(Op::ScatterAdd { axis }, &[&x, &indices, &updates], &[result])?;
        let case = &format!("{updates:?} at {indices:?} along {axis} of {x:?} to {result:?}");
        assert_same(&result.result(case)?, &want, case);
    }
    Ok(())
}

fn a_bad_index_is_named_and_nothing_is_written(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let (x, updates) =
        (placer.destination(&[7], Form::Rows, UNEVEN)?, placer.any(&[40, 30], UNEVEN)?);
    for (dtype, bad) in [(DType::I32, -8.0), (DType::U32, 4e9), (DType::I64, -1e15)] {
        let index = |_: &mut Rng, i: usize| {
            if i == 700 {
                bad
            } else if i > 700 {
                7.0
            } else {
                6.0
            }
        };
        let indices = placer.operand(dtype, &[40, 30], Form::Columns, &index)?;
        let outcome = run(Op::ScatterAdd { axis: 0 }, &[&x, &indices, &updates], &[&x]);
        let message = outcome.expect_err("an index is out of bounds").to_string();
        assert!(message.contains(&bad.to_string()), "{message}");
        assert_same(&x.result(&message)?, &x.values, &message);
    }
    Ok(())
}

fn a_zero_divisor_is_found_and_nothing_is_written(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let x = placer.destination(&[40, 30], Form::Rows, UNEVEN)?;
    let by = placer
        .operand(dtype, &x.shape, Form::Flipped, &|_, i| if i == 1199 { 0.0 } else { 2.0 })?;
    let outcome = run(Op::Map(&Formula::of(Pointwise::Div, &[dtype; 2])?), &[&x, &by], &[&x]);
    let message = outcome.expect_err("a divisor is zero").to_string();
    assert!(message.contains("by zero"), "{message}");
    assert_same(&x.result(&message)?, &x.values, &message);
    Ok(())
}

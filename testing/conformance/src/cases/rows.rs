//! The ops along one axis: softmax, the norms and rotary embeddings.

use rand::RngExt;
use tensor_core::{DType, Result, with_float};
use tensor_graph::{Function, Value};
use tensor_ops::__private::{norm, softmax};
use tensor_ops::backend::Reduction::Mean;
use tensor_ops::{self as ops, Pairing};

use super::reductions::Reduce;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, assert_same, total, working_epsilon};
use crate::placed::{
    Form, Placed, Placer, Rng, UNIT, Values, any_shape, large, narrowed, pick, run,
};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    EachIsa => [
        long_rows_and_many_rows_are_accurate for FLOATS,
        working_in_place_changes_no_bit for FLOATS,
        special_values_keep_to_their_own_rows for FLOATS,
        softmax_of_a_long_row_stays_accurate,
        the_norms_are_accurate_for_rows_that_are_constant_or_far_from_zero,
    ];
}

pub const ENTRIES: &[Entry] = &[
    Entry { name: "softmax", types: &FLOATS, least_rank: 1, example: Softmax::example::<false> },
    Entry { name: "log_softmax", types: &FLOATS, least_rank: 1, example: Softmax::example::<true> },
    Entry { name: "layer_norm", types: &FLOATS, least_rank: 1, example: Norm::example::<true> },
    Entry { name: "rms_norm", types: &FLOATS, least_rank: 1, example: Norm::example::<false> },
    Entry { name: "rotary", types: &FLOATS, least_rank: 1, example: Rotary::example },
];

/// Far from zero, `exp` overflows and a variance from the sum of squares cancels.
const SPREADS: [Values; 3] = [
    |rng, _| rng.random_range(-6.0..6.0),
    |rng, _| rng.random_range(794.0..806.0),
    |rng, _| rng.random_range(-806.0..-794.0),
];

#[derive(Debug)]
pub struct Softmax {
    pub axis: usize,
    pub log: bool,
}

impl Softmax {
    fn example<const LOG: bool>(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (axis, values) =
            (placer.rng.random_range(0..shape.len()), pick(&mut placer.rng, &SPREADS));
        Ok(Example::new(Softmax { axis, log: LOG }, [placer.any(shape, values)?]))
    }
}

impl Spec for Softmax {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_float!(x[0].dtype(), T => match self.log {
            false => ops::softmax_into(x[0].view::<T>(), self.axis, to[0].view_mut()),
            true => ops::log_softmax_into(x[0].view::<T>(), self.axis, to[0].view_mut()),
        })
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let (dtype, len) = (x[0].dtype(), x[0].shape[self.axis]);
        let epsilon = working_epsilon(dtype);
        Ok(vec![Expected::along(x[0], self.axis, (dtype, len), &|row| {
            let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let whole = total(row.iter().map(|x| (x - top).exp()));
            let one = |distance: f64| {
                if self.log {
                    // The relative error of the sum is an absolute error of its logarithm.
                    let value = -distance - whole.ln();
                    let units = kernels.allow(10.0 - 4.0 * value, 4.0 - 2.0 * value);
                    return Want::near(value, units * epsilon);
                }
                // The rounding of the distance becomes a relative error of its exponential.
                let units =
                    kernels.allow(10.0 + 2.0 * distance.min(200.0), 6.0 + 1.5 * distance.min(99.0));
                let value = (-distance).exp() / whole;
                Want::near(value, units * epsilon * value)
            };
            row.iter().map(|x| one(top - x)).collect()
        })])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![if self.log {
            f.log_softmax(x[0], self.axis)
        } else {
            f.softmax(x[0], self.axis)
        }?])
    }
}

/// A layer norm if its operands have a bias after `x` and the weight, and otherwise an RMS norm.
#[derive(Debug)]
pub struct Norm {
    pub epsilon: f64,
}

impl Norm {
    fn example<const HAS_BIAS: bool>(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let wide: Values = |rng, _| rng.random_range(-300.0..300.0);
        let values = pick(&mut placer.rng, &[&SPREADS[..], &[wide]].concat());
        let mut operands = vec![placer.any(shape, values)?];
        for _ in 0..1 + usize::from(HAS_BIAS) {
            operands.push(placer.any(&shape[shape.len() - 1..], |rng, i| 2.0 * UNIT(rng, i))?);
        }
        let epsilon = pick(&mut placer.rng, &[1e-12, 1e-5, 0.25, 900.0]);
        Ok(Example::new(Norm { epsilon }, operands))
    }
}

fn average(terms: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = terms.len() as f64;
    total(terms) / count
}

impl Spec for Norm {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_float!(x[0].dtype(), T => {
            let (rows, weight, to) = (x[0].view::<T>(), x[1].view(), to[0].view_mut::<T>());
            match x.get(2) {
                Some(bias) => ops::layer_norm_into(rows, weight, bias.view(), self.epsilon, to),
                None => ops::rms_norm_into(rows, weight, self.epsilon, to),
            }
        })
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let (dtype, weights, bias) = (x[0].dtype(), &x[1].values, x.get(2));
        let last = x[0].shape.len() - 1;
        Ok(vec![Expected::along(x[0], last, (dtype, weights.len()), &|row| {
            // A second pass takes away what the rounding of the mean left.
            let mean = bias.map_or(0.0, |_| average(row.iter().copied()));
            let rest = bias.map_or(0.0, |_| average(row.iter().map(|x| x - mean)));
            let centred = || row.iter().map(|x| x - mean - rest);
            let deviation = (average(centred().map(|x| x * x)) + self.epsilon).sqrt();
            let one = |(i, centred): (usize, f64)| {
                let (unit, weight) = (centred / deviation, weights[i]);
                let Some(bias) = bias.map(|bias| bias.values[i]) else {
                    let slack = kernels.allow(6.0, 4.0) * (unit * weight).abs();
                    return Want::near(unit * weight, working_epsilon(dtype) * slack);
                };
                let size = (unit.abs() + 1.0) * weight.abs();
                let anywhere = 8.0 * size + 2.0 * ((mean * weight).abs() / deviation + bias.abs());
                let slack = kernels.allow(anywhere, 4.0 * (size + bias.abs()));
                Want::near(unit * weight + bias, working_epsilon(dtype) * slack)
            };
            centred().enumerate().map(one).collect()
        })])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![match x.get(2) {
            Some(&bias) => f.layer_norm(x[0], x[1], bias, self.epsilon)?,
            None => f.rms_norm(x[0], x[1], self.epsilon)?,
        }])
    }
}

#[derive(Debug)]
struct Rotary {
    pairing: Pairing,
}

impl Rotary {
    /// The tables may cover only a part of each row, and may have another type than `x`.
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (rng, (&width, rows)) = (&mut placer.rng, shape.split_last().expect("it has an axis"));
        let pairs = if rng.random() { width / 2 } else { rng.random_range(0..=width / 2) };
        let pairing = pick(rng, &[Pairing::Halves, Pairing::Interleaved]);
        let of_tables = pick(rng, &[placer.dtype, placer.dtype, DType::F32, DType::F64]);
        let mut operands = vec![placer.any(shape, |rng, i| 4.0 * UNIT(rng, i))?];
        for _ in 0..2 {
            let shape = [narrowed(&mut placer.rng, rows), vec![pairs]].concat();
            let form = Form::any(&mut placer.rng);
            operands.push(placer.operand(of_tables, &shape, form, &UNIT)?);
        }
        Ok(Example::new(Rotary { pairing }, operands))
    }
}

impl Spec for Rotary {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_float!(x[0].dtype(), T => with_float!(x[1].dtype(), C => {
            let (cos, sin) = (x[1].view::<C>(), x[2].view::<C>());
            ops::rotary_into(x[0].view::<T>(), cos, sin, self.pairing, to[0].view_mut())
        }))
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let (values, (&width, rows)) =
            (&x[0].values, x[0].shape.split_last().expect("it has an axis"));
        let pairs = x[1].shape[x[1].shape.len() - 1];
        let table = [rows, &[pairs]].concat();
        let sum = |a: f64, b: f64| {
            Want::near(a + b, 1.5 * working_epsilon(x[0].dtype()) * (a.abs() + b.abs()))
        };
        let mut want = Vec::from_iter(values.iter().copied().map(Want::Exact));
        for (at, (cos, sin)) in
            x[1].spread(&table)?.into_iter().zip(x[2].spread(&table)?).enumerate()
        {
            let (start, i) = (at / pairs * width, at % pairs);
            let [first, second] = match self.pairing {
                Pairing::Halves => [start + i, start + i + pairs],
                _ => [start + 2 * i, start + 2 * i + 1],
            };
            let (a, b) = (values[first], values[second]);
            (want[first], want[second]) = (sum(a * cos, -b * sin), sum(a * sin, b * cos));
        }
        Ok(vec![Expected::new(x[0].dtype(), &x[0].shape, want)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        Ok(vec![f.rotary(x[0], x[1], x[2], self.pairing)?])
    }

    fn has_the_cpus_bits(&self) -> bool {
        true
    }
}

fn check_softmaxes(checker: &mut Checker, x: &Placed) -> Result<()> {
    [false, true].into_iter().try_for_each(|log| checker.check(&Softmax { axis: 1, log }, &[x]))
}

fn check_norms(checker: &mut Checker, x: &Placed, epsilon: f64) -> Result<()> {
    let (weight, bias) = (checker.any(&x.shape[1..], UNIT)?, checker.any(&x.shape[1..], UNIT)?);
    checker.check(&Norm { epsilon }, &[x, &weight, &bias])?;
    checker.check(&Norm { epsilon }, &[x, &weight])
}

/// Checks the softmaxes, the norms and the mean of each row of a matrix.
fn check_rows(checker: &mut Checker, x: &Placed) -> Result<()> {
    let epsilon = pick(&mut checker.rng, &[1e-5, 0.25]);
    check_softmaxes(checker, x)?;
    check_norms(checker, x, epsilon)?;
    checker.check(&Reduce { reduction: Mean, axes: vec![1] }, &[x])
}

fn long_rows_and_many_rows_are_accurate(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    // Rows past a warp's and a block's reach, then more rows than a grid has threads, warps or blocks.
    let mut matrices = vec![[9, 384], [3, 1025], [2, 9001], [2, 0]];
    if dtype == DType::F32 && target.runs_every_case() {
        let blocks = target.many_blocks();
        matrices.extend(large([[256 * blocks, 3], [8 * blocks, 130], [blocks, 1100]]));
    }
    matrices.extend(large([[150, 384], [3, 20_011]]).filter(|_| target.tries_threads(dtype)));
    for (shape, form) in matrices.iter().flat_map(|x| [(x, Form::Rows), (x, Form::Columns)]) {
        let x = checker.operand(dtype, shape, form, &SPREADS[0])?;
        check_rows(&mut checker, &x)?;
    }
    Ok(())
}

fn working_in_place_changes_no_bit(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    for round in 0..32 {
        let shape = if round < 4 { vec![3, 1300] } else { any_shape(&mut placer.rng) };
        let (form, last) = (Form::any(&mut placer.rng), &shape[shape.len() - 1..]);
        let (x, weight) = (placer.destination(&shape, form, UNIT)?, placer.any(last, UNIT)?);
        let axis = placer.rng.random_range(0..shape.len());
        let norm = |centres| norm::Norm { epsilon: 1e-5, centres };
        let run_into = |to: &Placed| match round % 4 {
            0 | 1 => run(softmax::Softmax { axis, log: round % 4 == 1 }, &[&x], &[to]),
            2 => run(norm(false), &[&x, &weight], &[to]),
            _ => run(norm(true), &[&x, &weight, &weight], &[to]),
        };
        // The order of a sum may depend on the strides.
        let to = x.blank_on(&placer.device, 0)?;
        run_into(&to)?;
        run_into(&x)?;
        let case = &format!("round {round}, axis {axis} of {x:?}");
        assert_same(&x.result_bits(case)?, &to.result_bits(case)?, case);
    }
    Ok(())
}

fn special_values_keep_to_their_own_rows(target: Target, dtype: DType) -> Result<()> {
    const INF: f64 = f64::INFINITY;
    // Each row's first element, its last, and all the others.
    const ROWS: [[f64; 3]; 10] = [
        [-INF, -INF, -INF],
        [0.0, f64::NAN, 1.0],
        [f64::NAN, -INF, -INF],
        [INF, 0.0, 1.0],
        [INF, -INF, 1.0],
        [-INF, 2.0, -INF],
        [-INF, 3.0, 2.0],
        [6e4, -6e4, 0.0],
        [3e38, -3e38, 0.0],
        [3.0, 3.0, 3.0],
    ];
    let mut checker = Checker::new(target, dtype)?;
    for (len, form) in [3, 70, 1300].into_iter().flat_map(|n| [(n, Form::Rows), (n, Form::Columns)])
    {
        let value = |_: &mut Rng, i: usize| match (ROWS[i / len], i % len) {
            ([first, _, _], 0) => first,
            ([_, last, _], column) if column == len - 1 => last,
            ([_, _, other], _) => other,
        };
        let x = checker.operand(dtype, &[ROWS.len(), len], form, &value)?;
        check_rows(&mut checker, &x)?;
    }
    Ok(())
}

fn softmax_of_a_long_row_stays_accurate(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    for form in [Form::Rows, Form::Columns] {
        let x = checker.operand(DType::F32, &[2, 100_000], form, &|_, i| [0.0, -0.1][i % 2])?;
        check_softmaxes(&mut checker, &x)?;
    }
    Ok(())
}

fn the_norms_are_accurate_for_rows_that_are_constant_or_far_from_zero(
    target: Target,
) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    let x =
        checker.operand(DType::F32, &[4, 385], Form::Rows, &|rng, i| match (i / 385, i % 385) {
            (0, _) => 1234.567,
            (1, _) => 1e6 + UNIT(rng, i),
            (2, 7) => f64::NAN,
            _ => -1e4 + UNIT(rng, i),
        })?;
    check_norms(&mut checker, &x, 1e-12)
}

//! Variances, vector norms, `logsumexp`, `any` and `all`.

use rand::RngExt;
use tensor_core::{DType, Result, with_element, with_float};
use tensor_graph::{Function, Value};
use tensor_ops as ops;
use tensor_ops::__private::statistics::Measure::{self, *};

use super::functions::edge;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, TYPES, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, Rng, pick};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    Nothing => [over_long_rows for [DType::F32, DType::F64, DType::F16]];
}

const NORMS: [Measure; 8] = [
    Norm(2.0),
    Norm(1.0),
    Norm(3.0),
    Norm(0.5),
    Norm(0.0),
    Norm(-2.0),
    Norm(f64::INFINITY),
    Norm(f64::NEG_INFINITY),
];

pub const ENTRIES: &[Entry] = &[
    Entry {
        name: "var",
        types: &FLOATS,
        least_rank: 0,
        example: |p, s| one_of(&[Variance(0), Variance(1)], p, s),
    },
    Entry {
        name: "std",
        types: &FLOATS,
        least_rank: 0,
        example: |p, s| one_of(&[Deviation(0), Deviation(1)], p, s),
    },
    Entry { name: "norm", types: &FLOATS, least_rank: 0, example: |p, s| one_of(&NORMS, p, s) },
    Entry {
        name: "logsumexp",
        types: &FLOATS,
        least_rank: 0,
        example: |p, s| one_of(&[LogSumExp], p, s),
    },
    Entry { name: "any", types: &TYPES, least_rank: 0, example: |p, s| one_of(&[Any], p, s) },
    Entry { name: "all", types: &TYPES, least_rank: 0, example: |p, s| one_of(&[All], p, s) },
];

#[derive(Debug)]
struct Statistic {
    measure: Measure,
    axes: Vec<usize>,
}

fn one_of(measures: &[Measure], placer: &mut Placer, shape: &[usize]) -> Result<Example> {
    let axes = Vec::from_iter((0..shape.len()).filter(|_| placer.rng.random_bool(0.6)));
    let op = Statistic { measure: pick(&mut placer.rng, measures), axes };
    let x = op.operand(placer, shape)?;
    Ok(Example::new(op, [x]))
}

impl Statistic {
    /// About one element of a row decides `any` and `all`.
    fn operand(&self, placer: &mut Placer, shape: &[usize]) -> Result<Placed> {
        let (dtype, form) = (placer.dtype, Form::any(&mut placer.rng));
        let len = self.axes.iter().map(|&i| shape[i]).product::<usize>();
        let value = |rng: &mut Rng, _| match (self.measure, rng.random_range(0..=len) == 0) {
            (Any | All, true) => edge(dtype, rng) * f64::from(self.measure == Any || rng.random()),
            (Any | All, false) => f64::from(self.measure == All),
            (_, true) if rng.random_ratio(1, 3) => 0.0,
            _ => rng.random_range(-3.0..6.0),
        };
        placer.operand(dtype, shape, form, &value)
    }

    fn of_row(&self, dtype: DType, row: &[f64]) -> Want {
        let (len, sizes) = (row.len() as f64, row.iter().map(|x| x.abs()));
        let variance = |correction: usize| {
            // From the first element, a constant row has no rounding at all.
            let shifted = || row.iter().map(|x| x - row[0]);
            let mean = total(shifted()) / len;
            let squares = total(shifted().map(|x| (x - mean).powi(2)));
            if row.len() > correction { squares / (len - correction as f64) } else { f64::NAN }
        };
        let value = match self.measure {
            Any => return Want::Exact(row.iter().any(|&x| x != 0.0).into()),
            All => return Want::Exact(row.iter().all(|&x| x != 0.0).into()),
            Variance(correction) => variance(correction),
            Deviation(correction) => variance(correction).sqrt(),
            Norm(0.0) => sizes.filter(|&x| x != 0.0).count() as f64,
            Norm(f64::INFINITY) => sizes.fold(0.0, f64::max),
            Norm(f64::NEG_INFINITY) => sizes.fold(f64::INFINITY, f64::min),
            Norm(order) if order < 0.0 && row.contains(&0.0) => 0.0,
            Norm(order) => total(sizes.map(|x| x.powf(order))).powf(1.0 / order),
            LogSumExp => total(row.iter().map(|x| x.exp())).ln(),
        };
        let size = if self.measure == LogSumExp { value.abs() + 6.0 } else { value.abs() };
        Want::near(
            value,
            if value.is_finite() { 12.0 * working_epsilon(dtype) * size } else { 0.0 },
        )
    }
}

impl Spec for Statistic {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        let (x, axes, to) = (x[0], &self.axes, &mut to[0]);
        macro_rules! call {
            ($with:ident, $op:ident $(, $setting:expr)?) => {
                $with!(x.dtype(), T => ops::$op(x.view::<T>(), axes, $($setting,)? to.view_mut()))
            };
        }
        match self.measure {
            Variance(correction) => call!(with_float, var_into, correction),
            Deviation(correction) => call!(with_float, std_into, correction),
            Norm(order) => call!(with_float, norm_into, order),
            LogSumExp => call!(with_float, logsumexp_into),
            Any => call!(with_element, any_into),
            All => call!(with_element, all_into),
        }
    }

    fn reference(&self, x: &[&Placed], _: Kernels) -> Result<Vec<Expected>> {
        let dtype = x[0].dtype();
        let result = if matches!(self.measure, Any | All) { DType::Bool } else { dtype };
        Ok(vec![Expected::over(x[0], &self.axes, result, &|row| self.of_row(dtype, row))?])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        let (x, axes) = (x[0], &self.axes);
        Ok(vec![match self.measure {
            Variance(correction) => f.var(x, axes, correction),
            Deviation(correction) => f.std(x, axes, correction),
            Norm(order) => f.norm(x, axes, order),
            LogSumExp => f.logsumexp(x, axes),
            Any => f.any(x, axes),
            All => f.all(x, axes),
        }?])
    }
}

fn over_long_rows(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (shape, axes) in
        [(&[2, 17_001][..], &[1][..]), (&[4500, 3], &[0]), (&[130, 2, 131], &[0, 2])]
    {
        for measure in [Variance(1), Norm(2.0), Norm(3.0), LogSumExp, Any, All] {
            let op = Statistic { measure, axes: axes.into() };
            let x = op.operand(&mut checker, shape)?;
            checker.check(&op, &[&x])?;
        }
    }
    Ok(())
}

//! Attention, against f64.

use rand::RngExt;
use tensor_core::{DType, Result, with_float};
use tensor_ops::Attention;

use super::elementwise::narrowed;
use super::rows::shares;
use crate::Target;
use crate::compare::{FLOATS, Near, assert_near, total, working_epsilon};
use crate::placed::{Form, Placed, Placer, Rng, UNIT, any_size, pick};

cases! {
    EachIsa => [
        random_shapes_match_f64 for FLOATS,
        long_and_wide_operands_match_f64 for FLOATS,
        masked_keys_are_ignored_and_rows_with_none_are_zero for FLOATS,
    ];
}

#[derive(Debug)]
struct Problem {
    batch: Vec<usize>,
    /// Queries, keys, the width of a key and the width of a value.
    sizes: [usize; 4],
    operands: [Placed; 3],
    mask: Option<Placed>,
    causal: bool,
    scale: Option<f64>,
}

impl Problem {
    /// The keys and values may be shared along any axis of the batch.
    fn new(placer: &mut Placer, batch: &[usize], sizes: [usize; 4]) -> Result<Problem> {
        let ([queries, keys, d, dv], shared) = (sizes, narrowed(&mut placer.rng, batch));
        let operands = [
            placer.any(&[batch, &[queries, d]].concat(), UNIT)?,
            placer.any(&[&shared[..], &[keys, d]].concat(), UNIT)?,
            placer.any(&[&shared[..], &[keys, dv]].concat(), UNIT)?,
        ];
        Ok(Problem { batch: batch.into(), sizes, operands, mask: None, causal: false, scale: None })
    }

    fn whole(&self, matrix: [usize; 2]) -> Vec<usize> {
        [&self.batch[..], &matrix].concat()
    }

    fn check(&self, placer: &mut Placer) -> Result<()> {
        let [queries, _, _, dv] = self.sizes;
        let mut to = placer.any_destination(&self.whole([queries, dv]))?;
        with_float!(placer.dtype, T => {
            let [q, k, v] = self.operands.each_ref().map(Placed::view::<T>);
            let op = self.scale.into_iter().fold(Attention::new(q, k, v), Attention::scale);
            let op = self.mask.iter().map(Placed::view).fold(op, Attention::mask);
            if self.causal { op.causal() } else { op }.run_into(to.view_mut())
        })?;
        let case = &format!("{self:?} to {to:?}");
        assert_near(placer.dtype, &to.result(case)?, &self.reference(placer.dtype)?, case);
        Ok(())
    }

    fn reference(&self, dtype: DType) -> Result<Vec<Near>> {
        let [queries, keys, d, dv] = self.sizes;
        let q = &self.operands[0].values;
        let k = self.operands[1].spread(&self.whole([keys, d]))?;
        let v = self.operands[2].spread(&self.whole([keys, dv]))?;
        let mask = self.mask.as_ref().map(|mask| mask.spread(&self.whole([queries, keys])));
        let (mask, mut want) = (mask.transpose()?, Vec::new());
        let scale = self.scale.unwrap_or((d.max(1) as f64).powf(-0.5));
        for item in 0..self.batch.iter().product() {
            for query in 0..queries {
                let row = item * queries + query;
                let reach =
                    if self.causal { (query + 1 + keys).saturating_sub(queries) } else { keys };
                let allowed =
                    |key: &usize| mask.as_ref().is_none_or(|m| m[row * keys + key] == 1.0);
                let open = Vec::from_iter((0..reach).filter(allowed).map(|key| item * keys + key));
                let score = |key: &usize| total((0..d).map(|i| q[row * d + i] * k[key * d + i]));
                let weights = shares(&Vec::from_iter(open.iter().map(|key| scale * score(key))));
                // An error in a score is a relative error in its weight.
                let error = working_epsilon(dtype) * (24.0 + scale.abs() * d as f64);
                want.extend((0..dv).map(|i| {
                    let terms = || open.iter().zip(&weights).map(|(key, w)| w.0 * v[key * dv + i]);
                    Near { value: total(terms()), slack: error * total(terms().map(f64::abs)) }
                }));
            }
        }
        Ok(want)
    }
}

fn random_shapes_match_f64(target: Target, dtype: DType) -> Result<()> {
    let placer = &mut Placer::new(target.open()?, dtype);
    for round in 0..20 {
        let batch = pick::<&[usize]>(&mut placer.rng, &[&[], &[], &[2], &[2, 2]]);
        let mut sizes = [(); 4].map(|()| any_size(&mut placer.rng));
        // In the first rounds, each size in turn is zero.
        sizes.iter_mut().skip(round).take(1).for_each(|size| *size = 0);
        let mut problem = Problem::new(placer, batch, sizes)?;
        problem.causal = placer.rng.random_ratio(1, 3);
        problem.scale = pick(&mut placer.rng, &[None, None, Some(-0.7), Some(0.0), Some(30.0)]);
        if placer.rng.random() {
            let shape = narrowed(&mut placer.rng, &problem.whole([sizes[0], sizes[1]]));
            let form = Form::any(&mut placer.rng);
            let mostly = |rng: &mut Rng, _| rng.random_range(0..3).into();
            problem.mask = Some(placer.operand(DType::Bool, &shape, form, &mostly)?);
        }
        problem.check(placer)?;
    }
    Ok(())
}

fn long_and_wide_operands_match_f64(target: Target, dtype: DType) -> Result<()> {
    let placer = &mut Placer::new(target.open()?, dtype);
    for (sizes, causal) in [
        ([2, 1100, 8, 5], false),
        ([3, 9, 300, 520], false),
        ([70, 150, 16, 8], true),
        ([40, 100, 0, 8], true),
    ] {
        Problem { causal, ..Problem::new(placer, &[], sizes)? }.check(placer)?;
    }
    if dtype == DType::F32 {
        Problem::new(placer, &[target.many_blocks()], [9, 3, 2, 2])?.check(placer)?;
    }
    Ok(())
}

fn masked_keys_are_ignored_and_rows_with_none_are_zero(target: Target, dtype: DType) -> Result<()> {
    let placer = &mut Placer::new(target.open()?, dtype);
    for (keys, causal) in [(7, false), (7, true), (300, false)] {
        let mut problem = Problem { causal, ..Problem::new(placer, &[], [10, keys, 4, 4])? };
        // Every third key is spoiled, and so are enough at the start to fill a tile.
        let spoiled = |key: usize| key % 3 == 1 || key < keys / 2;
        let value = |rng: &mut Rng, i: usize| match spoiled(i / 4) {
            true => pick(rng, &[f64::NAN, f64::INFINITY]),
            false => UNIT(rng, i),
        };
        for operand in &mut problem.operands[1..] {
            *operand = placer.operand(dtype, &[keys, 4], Form::Rows, &value)?;
        }
        // Query 8 sees no key, and query 9 sees them all.
        let open = |_: &mut Rng, i: usize| match i / keys {
            8 => 0.0,
            9 => 1.0,
            _ => (!spoiled(i % keys)).into(),
        };
        problem.mask = Some(placer.operand(DType::Bool, &[10, keys], Form::Rows, &open)?);
        problem.check(placer)?;
    }
    Ok(())
}

//! Attention, with masks, broadcasts and grouped heads.

use rand::RngExt;
use tensor_core::{DType, Result, with_float};
use tensor_graph::{Function, Value};

use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, assert_same, total, working_epsilon};
use crate::placed::{
    Form, Placed, Placer, Rng, UNIT, UNWRITTEN, Values, any_size, large, narrowed, pick,
};
use crate::spec::{Entry, Example, Expected, Kernels, Spec, Want};

cases! {
    EachIsa => [
        any_size_can_be_zero for FLOATS,
        long_and_wide_operands_match_f64 for FLOATS,
        grouped_heads_share_their_keys_and_values,
        heads_are_read_from_a_fused_projection,
        very_many_keys_stay_accurate,
        masked_keys_are_ignored_and_rows_with_none_are_zero for FLOATS,
        a_nan_or_infinity_reaches_only_the_queries_that_attend_to_its_key for FLOATS,
        what_padding_holds_changes_no_bit,
    ];
}

pub const ENTRIES: &[Entry] =
    &[Entry { name: "attention", types: &FLOATS, least_rank: 2, example: Attention::example }];

const VALUES: Values = |rng, _| rng.random_range(-1.5..1.5);
const PLAIN: Attention = Attention { causal: false, scale: None };

/// Its operands are `q`, `k`, `v` and perhaps a mask. `q` has the whole of the leading axes.
#[derive(Clone, Copy, Debug)]
struct Attention {
    causal: bool,
    scale: Option<f64>,
}

/// The leading axes of a shape, and its last two sizes.
fn split(shape: &[usize]) -> (&[usize], [usize; 2]) {
    let (batch, &matrix) = shape.split_last_chunk().expect("it has two axes");
    (batch, matrix)
}

/// `q`, `k` and `v` for queries, keys, the width of a key and the width of a value. The keys and the
/// values may each be shared along any axis of the batch.
fn operands(placer: &mut Placer, batch: &[usize], sizes: [usize; 4]) -> Result<Vec<Placed>> {
    let [queries, keys, d, dv] = sizes;
    let [of_k, of_v] = [(); 2].map(|()| narrowed(&mut placer.rng, batch));
    let shapes = [[batch, &[queries, d]], [&of_k, &[keys, d]], [&of_v, &[keys, dv]]];
    shapes.iter().map(|shape| placer.any(&shape.concat(), VALUES)).collect()
}

/// A mask that broadcasts to `shape`, and is mostly true.
fn any_mask(placer: &mut Placer, shape: &[usize]) -> Result<Placed> {
    let (shape, form) = (narrowed(&mut placer.rng, shape), Form::any(&mut placer.rng));
    placer.operand(DType::Bool, &shape, form, &|rng, _| rng.random_range(0..3).into())
}

impl Attention {
    fn example(placer: &mut Placer, shape: &[usize]) -> Result<Example> {
        let (batch, [queries, d]) = split(shape);
        // A large batch has few keys and narrow values, so that the reference stays quick.
        let most = 1 + 400 / batch.iter().product::<usize>().max(1);
        let [keys, dv] = [(); 2].map(|()| any_size(&mut placer.rng).min(most));
        Attention::with_any_settings(placer, batch, [queries, keys, d, dv])
    }

    fn with_any_settings(
        placer: &mut Placer,
        batch: &[usize],
        sizes: [usize; 4],
    ) -> Result<Example> {
        let mut operands = operands(placer, batch, sizes)?;
        if placer.rng.random() {
            operands.push(any_mask(placer, &[batch, &sizes[..2]].concat())?);
        }
        let scales = [None, None, None, Some(0.2), Some(-0.3), Some(0.0), Some(-0.7), Some(30.0)];
        let (causal, scale) = (placer.rng.random_ratio(2, 5), pick(&mut placer.rng, &scales));
        Ok(Example::new(Attention { causal, scale }, operands))
    }
}

/// The matrix of `x` that belongs to an item of the batch. Where `x` has a smaller size than the
/// batch, neighbouring items share a matrix: that is a broadcast, or a group of heads.
fn matrix_of<'a>(x: &'a Placed, batch: &[usize], mut item: usize) -> &'a [f64] {
    let (own, [rows, columns]) = split(&x.shape);
    let (mut index, mut stride) = (0, 1);
    for (&size, &whole) in own.iter().rev().zip(batch.iter().rev()) {
        index += item % whole / (whole / size) * stride;
        (item, stride) = (item / whole, stride * size);
    }
    &x.values[index * rows * columns..][..rows * columns]
}

impl Spec for Attention {
    fn eager(&self, x: &[&Placed], to: &mut [Placed]) -> Result<()> {
        with_float!(x[0].dtype(), T => {
            let op = tensor_ops::Attention::new(x[0].view::<T>(), x[1].view::<T>(), x[2].view::<T>());
            let op = self.scale.map_or(op, |scale| op.scale(scale));
            let op = x.get(3).map_or(op, |mask| op.mask(mask.view::<bool>()));
            if self.causal { op.causal() } else { op }.run_into(to[0].view_mut())
        })
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let ((batch, [queries, d]), (_, [keys, dv])) = (split(&x[0].shape), split(&x[2].shape));
        let mask =
            x.get(3).map(|mask| mask.spread(&[batch, &[queries, keys]].concat())).transpose()?;
        let scale = self.scale.unwrap_or((d.max(1) as f64).powf(-0.5));
        // An error in a score is a relative error in its weight. It shows on the CPU only at a large scale.
        let anywhere = 24.0 + scale.abs() * d as f64;
        let on_the_cpu = if self.scale.is_none() || scale.abs() <= 0.3 { 24.0 } else { anywhere };
        let error = working_epsilon(x[0].dtype()) * kernels.allow(anywhere, on_the_cpu);
        let mut want = Vec::new();
        for row in 0..batch.iter().product::<usize>() * queries {
            let [q, k, v] = [0, 1, 2].map(|index| matrix_of(x[index], batch, row / queries));
            let query = row % queries;
            let reach = if self.causal { (query + 1 + keys).saturating_sub(queries) } else { keys };
            let allowed =
                |key: &usize| mask.as_ref().is_none_or(|mask| mask[row * keys + key] == 1.0);
            let open = Vec::from_iter((0..reach).filter(allowed));
            let score =
                |key: &usize| scale * total((0..d).map(|i| q[query * d + i] * k[key * d + i]));
            let scores = Vec::from_iter(open.iter().map(score));
            let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let powers = Vec::from_iter(scores.iter().map(|score| (score - top).exp()));
            let whole = total(powers.iter().copied());
            want.extend((0..dv).map(|i| {
                let terms = || open.iter().zip(&powers).map(|(key, p)| p / whole * v[key * dv + i]);
                Want::near(total(terms()), error * terms().map(f64::abs).sum::<f64>())
            }));
        }
        Ok(vec![Expected::new(x[0].dtype(), &[batch, &[queries, dv]].concat(), want)])
    }

    fn graph(&self, f: &Function<'_>, x: &[Value]) -> Result<Vec<Value>> {
        let options = tensor_graph::Attention::new();
        let options = self.scale.map_or(options, |scale| options.scale(scale));
        let options = x.get(3).map_or(options, |&mask| options.mask(mask));
        let options = if self.causal { options.causal() } else { options };
        Ok(vec![f.attention(x[0], x[1], x[2], options)?])
    }
}

fn any_size_can_be_zero(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for round in 0..tensor_testkit::cases(32).max(4) {
        let batch = pick::<&[usize]>(&mut checker.rng, &[&[], &[], &[2], &[3, 2], &[0]]);
        let mut sizes = [(); 4].map(|()| any_size(&mut checker.rng));
        // In half of the rounds, each size in turn is zero.
        sizes.iter_mut().skip(round % 8).take(1).for_each(|size| *size = 0);
        let example = Attention::with_any_settings(&mut checker, batch, sizes)?;
        checker.check_example(example)?;
    }
    Ok(())
}

fn long_and_wide_operands_match_f64(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let mut problems = vec![
        (vec![], [2, 1100, 8, 5], false),
        (vec![], [3, 9, 300, 520], false),
        (vec![], [70, 150, 16, 8], true),
        (vec![], [40, 100, 0, 8], true),
    ];
    problems
        .extend((dtype == DType::F32).then(|| (vec![target.many_blocks()], [9, 3, 2, 2], false)));
    for (batch, sizes, causal) in problems {
        let operands = operands(&mut checker, &batch, sizes)?;
        checker.check_example(Example::new(Attention { causal, ..PLAIN }, operands))?;
    }
    // These have many of the CPU's blocks of queries and keys.
    let blocks = [[260, 150, 8, 5], [70, 1100, 4, 9], [1, 3000, 16, 16], [99, 560, 3, 3]];
    for sizes in large(blocks).filter(|_| target.is_cpu()) {
        for batch in [&[2][..], &[]] {
            let example = Attention::with_any_settings(&mut checker, batch, sizes)?;
            checker.check_example(example)?;
        }
    }
    Ok(())
}

fn grouped_heads_share_their_keys_and_values(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    for _ in 0..tensor_testkit::cases(30) {
        let rng = &mut checker.rng;
        let [groups, each, batch] = [2..4, 2..4, 1..3].map(|range| rng.random_range(range));
        let ([queries, keys, d, dv], heads) = ([(); 4].map(|()| any_size(rng) % 16), groups * each);
        let (of_k, of_v) = pick(rng, &[(groups, groups), (groups, 1), (1, groups)]);
        let op = Attention { causal: rng.random(), ..PLAIN };
        let q = checker.any(&[batch, heads, queries, d], VALUES)?;
        let k = checker.any(&[batch, of_k, keys, d], VALUES)?;
        let v = checker.any(&[of_v, keys, dv], VALUES)?;
        let mask = any_mask(&mut checker, &[batch, heads, queries, keys])?;
        checker.check(&op, &[&q, &k, &v, &mask])?;
    }
    Ok(())
}

/// The strides are those of a third of a `[tokens, 3, heads, width]` tensor.
fn heads_are_read_from_a_fused_projection(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    let mut third = || checker.strided(&[12, 77, 32], &[32, 3 * 12 * 32, 1], VALUES);
    let operands = [third()?, third()?, third()?];
    checker.check(&PLAIN, &operands.each_ref())
}

fn very_many_keys_stay_accurate(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F32)?;
    let keys = 300_000;
    let q = checker.strided(&[2, 1], &[0, 0], |_, _| 1.0)?;
    let k = checker.strided(&[keys, 1], &[0, 0], |_, _| 1.0)?;
    let v = checker.strided(&[keys, 1], &[0, 0], |_, _| 1.0 + 1.0 / 16384.0)?;
    checker.check(&PLAIN, &[&q, &k, &v])
}

fn masked_keys_are_ignored_and_rows_with_none_are_zero(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (keys, causal) in [(7, false), (7, true), (300, false)] {
        // Every third key is spoiled, and so are enough at the start to fill a tile.
        let spoiled = |key: usize| key % 3 == 1 || key < keys / 2;
        let value = |rng: &mut Rng, i: usize| match spoiled(i / 4) {
            true => pick(rng, &[f64::NAN, f64::INFINITY]),
            false => UNIT(rng, i),
        };
        // Query 8 sees no key, and query 9 sees them all.
        let open = |_: &mut Rng, i: usize| match i / keys {
            8 => 0.0,
            9 => 1.0,
            _ => (!spoiled(i % keys)).into(),
        };
        let operands = [
            checker.any(&[10, 4], UNIT)?,
            checker.operand(dtype, &[keys, 4], Form::Rows, &value)?,
            checker.operand(dtype, &[keys, 4], Form::Rows, &value)?,
            checker.operand(DType::Bool, &[10, keys], Form::Rows, &open)?,
        ];
        checker.check(&Attention { causal, ..PLAIN }, &operands.each_ref())?;
    }
    Ok(())
}

fn a_nan_or_infinity_reaches_only_the_queries_that_attend_to_its_key(
    target: Target,
    dtype: DType,
) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for (keys, causal, masked) in [(40, true, false), (40, false, true), (600, true, true)] {
        // The bad values are among the last 25 keys, which a causal mask hides from some queries.
        let mut spoiled = |width: usize, bad: &[f64]| {
            let last = (keys - 25) * width..keys * width;
            let places = Vec::from_iter(bad.iter().map(|_| checker.rng.random_range(last.clone())));
            checker.operand(dtype, &[keys, width], Form::Rows, &|rng, i| {
                places.iter().position(|&place| place == i).map_or(UNIT(rng, i), |index| bad[index])
            })
        };
        let k = spoiled(8, &[f64::NAN])?;
        let v = spoiled(9, &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY].repeat(2))?;
        let q = checker.any(&[30, 8], UNIT)?;
        let coin = |rng: &mut Rng, _| rng.random_range(0..2).into();
        let mask = checker.operand(DType::Bool, &[30, keys], Form::Rows, &coin)?;
        let operands = &[&q, &k, &v, &mask][..3 + usize::from(masked)];
        checker.check(&Attention { causal, ..PLAIN }, operands)?;
    }
    Ok(())
}

fn what_padding_holds_changes_no_bit(target: Target) -> Result<()> {
    let mut placer = Placer::new(target.open()?, DType::F32);
    let q = placer.operand(DType::F32, &[50, 32], Form::Rows, &UNIT)?;
    let open = |_: &mut Rng, i: usize| f64::from(i >= 50 && i % 50 < 37);
    let mask = placer.operand(DType::Bool, &[50, 50], Form::Rows, &open)?;
    let mut run = |padding: f64| {
        let padded = |_: &mut Rng, i: usize| if i < 37 * 32 { q.values[i] } else { padding };
        let keys = placer.operand(DType::F32, &q.shape, Form::Rows, &padded)?;
        let mut to = [placer.destination(&q.shape, Form::Rows, UNWRITTEN)?];
        PLAIN.eager(&[&q, &keys, &keys, &mask], &mut to)?;
        to[0].result("padded keys")
    };
    let clean = run(0.0)?;
    assert!(clean[..32] == [0.0; 32] && clean[32] != 0.0, "only the first query sees no key");
    for padding in [f64::NAN, f64::INFINITY, -3e38] {
        assert_same(&run(padding)?, &clean, &format!("padding of {padding}"));
    }
    Ok(())
}

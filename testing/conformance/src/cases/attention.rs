//! Attention, with masks, biases, broadcasts and grouped heads.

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
        what_padding_holds_changes_no_bit for FLOATS,
        a_bias_of_any_size_weighs_the_keys for FLOATS,
    ];
    Nothing => [
        each_head_size_matches_f64 for FLOATS,
        few_queries_against_many_keys_match_f64 for FLOATS,
        many_heads_of_many_queries_match_f64 for FLOATS,
        scores_too_large_to_hold_at_once_match_f64,
        many_queries_ignore_what_masked_keys_hold for FLOATS,
    ];
}

pub const ENTRIES: &[Entry] =
    &[Entry { name: "attention", types: &FLOATS, least_rank: 2, example: Attention::example }];

const VALUES: Values = |rng, _| rng.random_range(-1.5..1.5);
const PLAIN: Attention = Attention { causal: false, scale: None, biased: false };

/// Its operands are `q`, `k`, `v`, the bias if it has one, and perhaps a mask. `q` has the whole of the leading axes.
#[derive(Clone, Copy, Debug)]
struct Attention {
    causal: bool,
    scale: Option<f64>,
    biased: bool,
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
    /// The bias and the mask among its operands.
    fn bias_and_mask<T: Copy>(&self, x: &[T]) -> [Option<T>; 2] {
        [self.biased.then(|| x[3]), x.get(3 + usize::from(self.biased)).copied()]
    }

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
        let (scores, biased) = ([batch, &sizes[..2]].concat(), placer.rng.random_ratio(1, 3));
        if biased {
            let shape = narrowed(&mut placer.rng, &scores);
            operands.push(placer.any(&shape, VALUES)?);
        }
        if placer.rng.random() {
            operands.push(any_mask(placer, &scores)?);
        }
        let scales = [None, None, None, Some(0.2), Some(-0.3), Some(0.0), Some(-0.7), Some(30.0)];
        let (causal, scale) = (placer.rng.random_ratio(2, 5), pick(&mut placer.rng, &scales));
        Ok(Example::new(Attention { causal, scale, biased }, operands))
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
        let [bias, mask] = self.bias_and_mask(x);
        with_float!(x[0].dtype(), T => {
            let op = tensor_ops::Attention::new(x[0].view::<T>(), x[1].view::<T>(), x[2].view::<T>());
            let op = self.scale.map_or(op, |scale| op.scale(scale));
            let op = bias.map_or(op, |bias| op.bias(bias.view::<T>()));
            let op = mask.map_or(op, |mask| op.mask(mask.view::<bool>()));
            if self.causal { op.causal() } else { op }.run_into(to[0].view_mut())
        })
    }

    fn reference(&self, x: &[&Placed], kernels: Kernels) -> Result<Vec<Expected>> {
        let ((batch, [queries, d]), (_, [keys, dv])) = (split(&x[0].shape), split(&x[2].shape));
        let spread = |x: &Placed| x.spread(&[batch, &[queries, keys]].concat());
        let [bias, mask] = self.bias_and_mask(x).map(|x| x.map(spread).transpose());
        let (bias, mask) = (bias?, mask?);
        let scale = self.scale.unwrap_or((d.max(1) as f64).powf(-0.5));
        // An error in a score is a relative error in its weight. It shows on the CPU only at a large scale.
        let anywhere = 24.0 + scale.abs() * d as f64;
        let on_the_cpu = if self.scale.is_none() || scale.abs() <= 0.3 { 24.0 } else { anywhere };
        let error = working_epsilon(x[0].dtype()) * kernels.allow(anywhere, on_the_cpu);
        // cuBLASLt is given each weight as a sum of two bf16, which keeps 17 bits.
        let weight_error = if x[0].dtype() == DType::Bf16 { 0.5f64.powi(17) } else { 0.0 };
        let error = error + kernels.allow(weight_error, 0.0);
        let mut want = Vec::new();
        for row in 0..batch.iter().product::<usize>() * queries {
            let [q, k, v] = [0, 1, 2].map(|index| matrix_of(x[index], batch, row / queries));
            let query = row % queries;
            let reach = if self.causal { (query + 1 + keys).saturating_sub(queries) } else { keys };
            let allowed =
                |key: &usize| mask.as_ref().is_none_or(|mask| mask[row * keys + key] == 1.0);
            let open = Vec::from_iter((0..reach).filter(allowed));
            let score = |key: &usize| {
                scale * total((0..d).map(|i| q[query * d + i] * k[key * d + i]))
                    + bias.as_ref().map_or(0.0, |bias| bias[row * keys + key])
            };
            let scores = Vec::from_iter(open.iter().map(score));
            let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            if top == f64::NEG_INFINITY && !scores.iter().any(|score| score.is_nan()) {
                want.extend((0..dv).map(|_| Want::near(0.0, 0.0)));
                continue;
            }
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
        let [bias, mask] = self.bias_and_mask(x);
        let options = bias.map_or(options, |bias| options.bias(bias));
        let options = mask.map_or(options, |mask| options.mask(mask));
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

fn what_padding_holds_changes_no_bit(target: Target, dtype: DType) -> Result<()> {
    let mut placer = Placer::new(target.open()?, dtype);
    let q = placer.operand(dtype, &[50, 32], Form::Rows, &UNIT)?;
    let open = |_: &mut Rng, i: usize| f64::from(i >= 50 && i % 50 < 37);
    let mask = placer.operand(DType::Bool, &[50, 50], Form::Rows, &open)?;
    let mut run = |padding: f64| {
        let padded = |_: &mut Rng, i: usize| if i < 37 * 32 { q.values[i] } else { padding };
        let keys = placer.operand(dtype, &q.shape, Form::Rows, &padded)?;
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

fn a_bias_of_any_size_weighs_the_keys(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let most = match dtype {
        DType::F16 => 6e4,
        DType::F64 => 1.7e308,
        _ => 3.3e38,
    };
    for (queries, keys) in [(8, 70), (8, 700), (40, 70)] {
        // Each query has a kind of bias. The scores are zero, since a huge bias would absorb them.
        let bias = |rng: &mut Rng, i: usize| match (i / keys, i % keys) {
            (0, _) | (1, ..40) => f64::NEG_INFINITY,
            (2, _) | (3, 5..) => -most,
            (4, 9 | 66) => most,
            (5, 50) => f64::NAN,
            (6, 50) => f64::INFINITY,
            (7, 3) => f64::NAN,
            _ => VALUES(rng, i),
        };
        let operands = [
            checker.any(&[queries, 4], |_, _| 0.0)?,
            checker.any(&[keys, 4], UNIT)?,
            checker.any(&[keys, 40], UNIT)?,
            checker.operand(dtype, &[queries, keys], Form::Rows, &bias)?,
            checker.operand(DType::Bool, &[keys], Form::Rows, &|_, key| f64::from(key != 3))?,
        ];
        checker.check(&Attention { biased: true, ..PLAIN }, &operands.each_ref())?;
    }
    Ok(())
}

/// What a problem with packed operands has besides `q`, `k` and `v`.
#[derive(Clone, Copy, PartialEq)]
enum Extra {
    Causal,
    Bias,
    /// A mask that all the queries share, which hides the last two thirds of the keys.
    Padding,
    Mask,
}

/// Checks `heads[0]` heads of queries against `heads[1]` heads of keys, in the layout that kernels like best.
fn check_packed(
    checker: &mut Checker,
    heads: [usize; 2],
    [queries, keys, d, dv]: [usize; 4],
    extras: &[Extra],
) -> Result<()> {
    let (dtype, [of_queries, of_keys]) = (checker.dtype, heads);
    let [causal, biased] = [Extra::Causal, Extra::Bias].map(|extra| extras.contains(&extra));
    let mut shapes = vec![[of_queries, queries, d], [of_keys, keys, d], [of_keys, keys, dv]];
    shapes.extend(biased.then_some([of_queries, queries, keys]));
    let packed = shapes.iter().map(|shape| checker.operand(dtype, shape, Form::Rows, &VALUES));
    let mut operands = packed.collect::<Result<Vec<_>>>()?;
    if extras.contains(&Extra::Padding) {
        let early = |_: &mut Rng, key| f64::from(key < keys / 3);
        operands.push(checker.operand(DType::Bool, &[keys], Form::Rows, &early)?);
    } else if extras.contains(&Extra::Mask) {
        let (shape, coin) =
            ([of_queries, queries, keys], |rng: &mut Rng, _| rng.random_range(0..2).into());
        operands.push(checker.operand(DType::Bool, &shape, Form::Rows, &coin)?);
    }
    checker.check_example(Example::new(Attention { causal, biased, scale: None }, operands))
}

fn each_head_size_matches_f64(target: Target, dtype: DType) -> Result<()> {
    use Extra::*;
    let mut checker = Checker::new(target, dtype)?;
    check_packed(&mut checker, [2, 2], [35, 150, 32, 32], &[])?;
    check_packed(&mut checker, [2, 1], [20, 72, 40, 64], &[Bias, Causal])?;
    check_packed(&mut checker, [1, 1], [17, 150, 128, 96], &[Padding])?;
    check_packed(&mut checker, [1, 1], [38, 70, 256, 200], &[Mask])?;
    check_packed(&mut checker, [1, 1], [3, 40, 80, 300], &[Causal])
}

/// CUDA splits the keys among blocks.
fn few_queries_against_many_keys_match_f64(target: Target, dtype: DType) -> Result<()> {
    use Extra::*;
    let mut checker = Checker::new(target, dtype)?;
    check_packed(&mut checker, [8, 2], [1, 900, 64, 64], &[Causal, Bias])?;
    check_packed(&mut checker, [2, 2], [1, 1000, 128, 136], &[Padding])?;
    check_packed(&mut checker, [6, 2], [25, 530, 8, 8], &[Causal, Mask])?;
    // The first queries reach no key, and most reach only the first splits.
    check_packed(&mut checker, [1, 1], [540, 520, 2, 3], &[Causal])
}

fn many_heads_of_many_queries_match_f64(target: Target, dtype: DType) -> Result<()> {
    use Extra::*;
    let mut checker = Checker::new(target, dtype)?;
    check_packed(&mut checker, [3, 3], [130, 200, 40, 16], &[Causal, Bias])?;
    check_packed(&mut checker, [140, 140], [66, 20, 8, 8], &[Mask])?;
    check_packed(&mut checker, [12, 6], [33, 70, 72, 72], &[Padding])
}

/// CUDA cuts first the heads and then the queries, so that the scores of each chunk fit its scratch.
fn scores_too_large_to_hold_at_once_match_f64(target: Target) -> Result<()> {
    let mut checker = Checker::new(target, DType::F16)?;
    check_packed(&mut checker, [5, 5], [900, 1000, 1, 1], &[Extra::Padding])?;
    // The first chunk's queries reach no key.
    check_packed(&mut checker, [1, 1], [4400, 1900, 1, 1], &[Extra::Causal, Extra::Padding])
}

fn many_queries_ignore_what_masked_keys_hold(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let (heads, tokens, d) = (3, 70, 40);
    // Padding is full of NaN, and one value that the last queries attend to is infinite.
    let spoiled = |rng: &mut Rng, i: usize| match i % (tokens * d) / d {
        60.. => f64::NAN,
        _ => UNIT(rng, i),
    };
    let with_infinity =
        |rng: &mut Rng, i| if i == 50 * d { f64::INFINITY } else { spoiled(rng, i) };
    let operands = [
        checker.any(&[heads, tokens, d], UNIT)?,
        checker.operand(dtype, &[heads, tokens, d], Form::Rows, &spoiled)?,
        checker.operand(dtype, &[heads, tokens, d], Form::Rows, &with_infinity)?,
        checker.operand(DType::Bool, &[tokens], Form::Rows, &|_, key| f64::from(key < 60))?,
    ];
    checker.check(&Attention { causal: true, ..PLAIN }, &operands.each_ref())
}

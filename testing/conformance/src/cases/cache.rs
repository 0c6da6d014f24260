//! A cache for many sequences: attention by slot and length, and writing to it in a program.

use rand::RngExt;
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::{DType, ErrorKind, Result, Tensor, View, f16, with_float};
use tensor_graph::{Dim, Module};
use tensor_ops::Attention;

use crate::Target;
use crate::compare::{
    Near, assert_near, assert_same, bits, doubles, fails_saying, working_epsilon,
};
use crate::placed::{Form, Placer, Rng, UNIT, UNWRITTEN, narrowed, pick};
use crate::target::host;

cases! {
    EachIsa => [
        attention_matches_f64_and_reads_nothing_past_a_length for [F32, F64, F16, Bf16],
        scores_that_overflow_and_values_that_are_not_finite_are_handled,
    ];
    Nothing => [
        a_slot_or_a_length_outside_the_cache_is_refused,
        a_program_writes_in_place_and_a_failed_run_changes_nothing,
    ];
}

/// The cases that only the CPU runs.
pub(crate) mod cpu {
    use super::a_query_has_the_same_bits_in_any_batch_on_any_threads as same_bits_in_any_batch;

    cases! {
        EachIsa => [same_bits_in_any_batch];
    }
}

/// The cache has this type. The queries have it too, or are f32.
fn attention_matches_f64_and_reads_nothing_past_a_length(
    target: Target,
    stored: DType,
) -> Result<()> {
    let mut placer = Placer::new(target.open()?, stored);
    for round in 0..14 {
        let (rng, dtype) =
            (&mut placer.rng, if stored == F64 || round % 2 == 0 { stored } else { F32 });
        let [sequences, room, key_heads, group] =
            [4, 3, 2, 5].map(|most| rng.random_range(1..=most));
        let (queries, heads) =
            (if round == 5 { 23 } else { pick(rng, &[1, 1, 2, 3]) }, key_heads * group);
        let [d, dv] = [(); 2].map(|()| pick(rng, &[1, 7, 16, 16, 32, 40]));
        let most = if round == 3 { 700 } else { pick(rng, &[0, 1, 9, 128, 150, 270]) };
        let slots = Vec::from_iter((0..sequences).map(|_| rng.random_range(0..room as i64)));
        let lengths = Vec::from_iter(
            (0..sequences)
                .map(|_| most as i64 - rng.random_range(0..=most as i64) * rng.random_range(0..2)),
        );
        let (causal, scores) = (rng.random(), [sequences, heads, queries, most]);
        let mut cache = |width: usize| {
            let is_used = |at: usize| {
                let (slot, key) = (at / (key_heads * most * width), at / width % most);
                slots
                    .iter()
                    .zip(&lengths)
                    .any(|(&s, &length)| s as usize == slot && key < length as usize)
            };
            let form = if round % 3 == 0 { Form::Rows } else { Form::any(&mut placer.rng) };
            let values = |rng: &mut Rng, at| {
                if is_used(at) { rng.random_range(-1.5..1.5) } else { f64::NAN }
            };
            // A repeated axis would spread the NaNs.
            placer.destination_of(stored, &[room, key_heads, most, width], form, &values)
        };
        let (k, v) = (cache(d)?, cache(dv)?);
        let mut any =
            |dtype, shape: &[usize], narrows: bool, values: &dyn Fn(&mut Rng, usize) -> f64| {
                let (shape, form) = (
                    if narrows { narrowed(&mut placer.rng, shape) } else { shape.into() },
                    Form::any(&mut placer.rng),
                );
                placer.operand(dtype, &shape, form, values)
            };
        let q = any(dtype, &[sequences, heads, queries, d], false, &UNIT)?;
        let bias = (round % 4 == 1).then(|| any(dtype, &scores, true, &UNIT)).transpose()?;
        let mask = (round % 5 == 2)
            .then(|| any(DType::Bool, &scores, true, &|rng, _| rng.random_range(0..3).into()))
            .transpose()?;
        let form = Form::any(&mut placer.rng);
        let mut out =
            placer.destination_of(dtype, &[sequences, heads, queries, dv], form, &UNWRITTEN)?;

        let [of_slots, of_lengths] =
            [&slots, &lengths].map(|x| Tensor::from_slice(&placer.device, [sequences], x));
        let (of_slots, of_lengths) = (of_slots?, of_lengths?);
        with_float!(dtype, T => with_float!(stored, C => {
            let op = Attention::cached(q.view::<T>(), k.view::<C>(), v.view::<C>(), &of_slots, &of_lengths);
            let op = bias.as_ref().map_or(op, |bias| op.bias(bias.view::<T>()));
            let op = mask.as_ref().map_or(op, |mask| op.mask(mask.view::<bool>()));
            if causal { op.causal() } else { op }.run_into(out.view_mut())
        }))?;

        let [bias, mask] = [bias, mask].map(|x| x.map(|x| x.spread(&scores)).transpose());
        let (bias, mask, mut want) = (bias?, mask?, Vec::new());
        for (row, query) in q.values.chunks(d).enumerate() {
            let (sequence, head) = (row / queries / heads, row / queries % heads / group);
            let reach = (lengths[sequence] as usize).saturating_sub(if causal {
                queries - 1 - row % queries
            } else {
                0
            });
            let first = (slots[sequence] as usize * key_heads + head) * most;
            let weight = |key: usize| {
                let dot: f64 =
                    query.iter().zip(&k.values[(first + key) * d..]).map(|(a, b)| a * b).sum();
                (
                    key,
                    (dot / (d as f64).sqrt()
                        + bias.as_ref().map_or(0.0, |bias| bias[row * most + key]))
                    .exp(),
                )
            };
            let keys = (0..reach)
                .filter(|key| mask.as_ref().is_none_or(|mask| mask[row * most + key] != 0.0));
            let weights = Vec::from_iter(keys.map(weight));
            let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
            want.extend((0..dv).map(|column| {
                Near {
                    value: weights
                        .iter()
                        .map(|(key, weight)| weight / total * v.values[(first + key) * dv + column])
                        .sum(),
                    slack: 40.0 * working_epsilon(dtype),
                }
            }));
        }
        let case = format!(
            "round {round}: {dtype} {scores:?}, d {d}, dv {dv}, slots {slots:?}, lengths {lengths:?}"
        );
        assert_near(dtype, &out.result(&case)?, &want, &case);
    }
    Ok(())
}

fn scores_that_overflow_and_values_that_are_not_finite_are_handled(target: Target) -> Result<()> {
    let device = target.open()?;
    let column = |values: &[f32]| {
        Tensor::from_iter(
            &device,
            [1, 1, values.len(), 1],
            values.iter().map(|&x| f16::from_f32(x)),
        )
    };
    let (k, v) = (column(&[-6e4, 6e4, 0.0, 0.0])?, column(&[1.0, 2.0, 3.0, f32::NAN])?);
    let q = Tensor::from_slice(&device, [5, 1, 1, 1], &[3e38f32, 3e38, -3e38, 0.0, 0.0])?;
    let (slots, lengths) = (
        Tensor::from_slice(&device, [5], &[0u32; 5])?,
        Tensor::from_slice(&device, [5], &[1u32, 3, 3, 3, 4])?,
    );
    let y = Attention::cached(&q, &k, &v, &slots, &lengths).run()?.to_vec()?;
    assert!(y[..4] == [1.0, 2.0, 1.0, 2.0] && y[4].is_nan(), "{y:?}");
    Ok(())
}

fn a_query_has_the_same_bits_in_any_batch_on_any_threads(target: Target) -> Result<()> {
    let (alone, [count, most]) = (target.host_with(1)?, [70, 600]);
    let wave = |at: &[usize]| (at.iter().fold(1, |all, i| all * 613 + i) as f32).sin();
    let cache = Tensor::from_fn(&alone, [2, 2, most, 16], |at| f16::from_f32(wave(at)))?;
    let q = Tensor::from_fn(&alone, [count, 6, 1, 16], |at| 3.0 * wave(at))?;
    let slots = Tensor::from_fn(&alone, [count], |at| u32::from(at[0] > 60))?;
    let lengths = Tensor::from_fn(&alone, [count], |at| 480 + at[0] as u32)?;
    let all = Attention::cached(&q, &cache, &cache, &slots, &lengths).run()?;
    for (threads, rows) in [(1, 5..6), (3, 5..6), (2, 31..34), (3, 58..66), (3, 0..count)] {
        let (device, shorter) = (target.host_with(threads)?, cache.slice(2, ..480 + rows.end)?);
        let [slots, lengths] = [&slots, &lengths].map(|x| x.slice(0, rows.clone()));
        let some = Attention::cached(
            q.slice(0, rows.clone())?.on(&device)?,
            shorter,
            shorter,
            slots?,
            lengths?,
        )
        .run()?;
        assert_same(
            &bits(&some)?,
            &bits(all.slice(0, rows.clone())?)?,
            &format!("{rows:?} on {threads}"),
        );
    }
    // The first 40 are also one sequence of 40 causal queries.
    let as_one = q.slice(0, ..40)?.permute([2, 1, 0, 3])?;
    let one =
        Attention::cached(as_one, &cache, &cache, slots.slice(0, ..1)?, lengths.slice(0, 39..40)?)
            .causal()
            .run()?;
    assert_same(&bits(one.permute([2, 1, 0, 3])?)?, &bits(all.slice(0, ..40)?)?, "as one sequence");
    Ok(())
}

fn a_slot_or_a_length_outside_the_cache_is_refused(target: Target) -> Result<()> {
    let device = target.open()?;
    let ones = |shape: &[usize]| tensor_fill::ones::<f32>(&device, shape);
    let attend = |q: &[usize], slots: &[i32], lengths: &[i32]| {
        let [slots, lengths] = [slots, lengths].map(|x| Tensor::from_slice(&device, [x.len()], x));
        let cache = ones(&[3, 2, 5, 4])?;
        Attention::cached(&ones(q)?, &cache, &cache, &slots?, &lengths?).run()
    };
    let q = &[1, 4, 1, 4];
    for (slot, length, message) in
        [(3, 1, "slot 3"), (-1, 1, "slot -1"), (0, 6, "length 6"), (0, -1, "length -1")]
    {
        fails_saying(
            attend(q, &[slot], &[length]),
            ErrorKind::OutOfBounds,
            &["attention", message],
        );
    }
    fails_saying(attend(q, &[0, 0], &[1]), ErrorKind::Shape, &["the slots are [2]"]);
    fails_saying(
        attend(&[1, 3, 1, 4], &[0], &[1]),
        ErrorKind::Shape,
        &["a multiple of those of k"],
    );
    fails_saying(attend(&[4, 1, 4], &[0], &[1]), ErrorKind::Shape, &["4 axes"]);
    assert_eq!(attend(&[0, 4, 1, 4], &[], &[])?.shape(), [0, 4, 1, 4]);
    Ok(())
}

fn a_program_writes_in_place_and_a_failed_run_changes_nothing(target: Target) -> Result<()> {
    const SHAPE: [usize; 4] = [3, 2, 400, 16];
    let (sequences, mut module) = (Dim::symbol("sequences", 3)?, Module::new());
    let f = module.function("step")?;
    let [slots, positions, chosen] =
        ["slots", "positions", "chosen"].map(|name| f.placeholder::<i32>(name, [sequences]));
    let (slots, positions, chosen) = (slots?, positions?, chosen?);
    let (new, cache) =
        (f.placeholder::<f32>("new", (sequences, 2, 2, 16))?, f.state::<f16>("cache", SHAPE)?);
    // The second write goes over half of the first.
    let written = f.write_cache(cache, slots, positions, new)?;
    let written = f.write_cache(written, slots, f.add(positions, 1)?, f.neg(new)?)?;
    f.assign(cache, written)?;
    let options = tensor_graph::Attention::new().cached(slots, f.add(positions, 3)?);
    f.output("y", f.gather(f.attention(f.mul(new, 0.0)?, written, written, options)?, 0, chosen)?)?;

    let program = module.compile(&target.open()?)?;
    let (mut context, mut model) = (program.context()?, vec![0.0; SHAPE.iter().product()]);
    assert_eq!(program.to_string().matches(&format!("(over {cache:?})")).count(), 2, "{program}");
    let runs: [([&[i32]; 3], Option<&str>); 7] = [
        ([&[2, 0], &[0, 5], &[0, 1]], None),
        ([&[0, 1], &[0, 0], &[0, 2]], Some("index 2 is not in axis 0")),
        (
            [&[0, 3], &[6, 0], &[0, 1]],
            Some("(write_cache): the slot 3 is not one of the cache's 3"),
        ),
        (
            [&[2, 1], &[1, 398], &[0, 1]],
            Some("the position 400 is not one of the 400 that a slot has"),
        ),
        ([&[1], &[-1], &[0]], Some("the position -1")),
        ([&[1, 2, 0], &[397, 3, 1], &[0, 1, 2]], None),
        ([&[], &[], &[]], None),
    ];
    for (run, (lists, error)) in runs.into_iter().enumerate() {
        let count = lists[0].len();
        let added = Tensor::from_fn(&host(), [count, 2, 2, 16], |at| {
            (run * 100 + at[0] * 30 + at[1] * 9 + at[2] * 3 + at[3]) as f32
        })?;
        context.bind(new, &added)?;
        for (input, list) in [slots, positions, chosen].into_iter().zip(lists) {
            context.bind(input, View::from_slice([count], list)?)?;
        }
        match error {
            Some(error) => fails_saying(context.run("step"), ErrorKind::OutOfBounds, &[error]),
            None => {
                let (y, mut want) = (doubles(context.run("step")?.get::<f32>("y")?)?, Vec::new());
                for (head, added) in added.as_slice()?.chunks(32).enumerate() {
                    let (slot, position) =
                        (lists[0][head / 2] as usize, lists[1][head / 2] as usize);
                    let keys =
                        &mut model[(slot * 2 + head % 2) * 400 * 16..][..(position + 3) * 16];
                    let both = added[..16].iter().copied().chain(added.iter().map(|x| -x));
                    keys[position * 16..].iter_mut().zip(both).for_each(|(to, x)| *to = x.into());
                    let mean = |i: usize| {
                        keys[i % 16..].iter().step_by(16).sum::<f64>() / (position + 3) as f64
                    };
                    want.extend((0..32).map(|i| Near { value: mean(i), slack: 1e-3 }));
                }
                assert_near(F32, &y, &want, &format!("run {run}"));
            }
        }
        assert_same(
            &doubles(context.state::<f16>(cache)?)?,
            &model,
            &format!("the cache after run {run}"),
        );
    }
    Ok(())
}

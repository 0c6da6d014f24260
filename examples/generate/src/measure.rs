//! `--bench` and `--logits`, which run given tokens and sample nothing.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use generate::model::Runner;
use generate::server::check_prompt;
use support::{memory, note};
use tensor_core::{DType, Device, Tensor};
use tensor_io::{Npy, save_npy};

use crate::job::{Job, mib};

pub fn two_counts(text: &str) -> Result<[usize; 2]> {
    let (first, second) = text.split_once(',').context("write two numbers, as in 512,48")?;
    Ok([first.trim().parse::<u32>()? as usize, second.trim().parse::<u32>()? as usize])
}

/// Gives each sequence a prompt, and then decodes for all together, after one token that warms the model up.
pub fn bench(
    job: &Job,
    [prompt, steps]: [usize; 2],
    sequences: usize,
    opened: Instant,
    profiles: bool,
) -> Result<()> {
    let mut runner = job.start(sequences, (prompt + steps).max(1), false)?;
    let words = runner.vocabulary;
    let id = |position: usize| ((position * 7919 + 13) % words) as u32;
    let run = |runner: &mut Runner, is_last: bool| match profiles && is_last {
        true => runner.profile().map(|profile| note!("{profile}")),
        false => runner.step().map(drop),
    };
    runner.push(1 % words as u32, 0, 0, true);
    runner.step()?;
    let start = Instant::now();
    for sequence in 0..sequences {
        for position in 0..prompt {
            let is_last = position + 1 == prompt;
            runner.push(id(position), sequence, position, is_last);
            if is_last || runner.room() == 0 {
                run(&mut runner, is_last && sequence + 1 == sequences)?;
            }
        }
    }
    let middle = Instant::now();
    for position in prompt..prompt + steps {
        (0..sequences).for_each(|sequence| runner.push(id(position), sequence, position, true));
        run(&mut runner, position + 1 == prompt + steps)?;
    }
    let rate = |tokens: usize, time: std::time::Duration| {
        (sequences * tokens) as f64 / time.as_secs_f64().max(1e-9)
    };
    let (prefill, decode) = (rate(prompt, middle - start), rate(steps, middle.elapsed()));
    let (first, peak) = ((start - opened).as_secs_f64(), memory::peak_rss().map_or(f64::NAN, mib));
    note!(
        "prefill_per_s={prefill:.1} decode_per_s={decode:.1} first_token_s={first:.3} peak_rss_mib={peak:.0}"
    );
    Ok(())
}

/// Saves the `[tokens, vocabulary]` logits of one sequence.
pub fn logits(job: &Job, ids: &Path, out: &Path) -> Result<()> {
    let (cpu, words) = (Device::cpu(), job.checkpoint.tokenizer.len());
    let (list, path) = (Npy::open(ids)?, ids.display());
    let (shape, dtype) = (list.entry().shape(), list.entry().dtype());
    let is_list =
        shape.len() == 1 && !dtype.is_some_and(|dtype| dtype.is_float() || dtype == DType::Bool);
    ensure!(
        is_list,
        "{path}: it is {} {shape:?}, and must be a list of integers",
        list.entry().dtype_name()
    );
    let ids = list.convert::<u32>(&cpu)?.to_vec()?;
    check_prompt(&ids, job.context()).with_context(|| path.to_string())?;
    if let Some(id) = ids.iter().find(|&&id| id as usize >= words) {
        anyhow::bail!("{path}: the id {id} is not one of the model's {words} tokens");
    }
    let mut runner = job.start(1, ids.len(), true)?;
    let (mut all, step) = (Tensor::from_fn(&cpu, [ids.len(), words], |_| 0.0f32)?, runner.room());
    for ((first, ids), rows) in
        (0..).step_by(step).zip(ids.chunks(step)).zip(all.as_mut_slice()?.chunks_mut(step * words))
    {
        (first..).zip(ids).for_each(|(position, &id)| runner.push(id, 0, position, true));
        rows.copy_from_slice(runner.step()?);
    }
    Ok(save_npy(out, &all)?)
}

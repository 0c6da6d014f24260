//! Shares texts among workers.

use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use embed::{Encoder, Model};
use tensor_core::{Device, Tensor};
use tensor_fill::zeros;

use embed::tokens::Tokens;

/// Embeds each text by itself, so that its row depends on no other text and on no worker count.
///
/// There is at least one text. The time covers starting the workers, the model and the pooling,
/// after one text has been embedded to warm up.
pub fn embed_all(
    model: &Model,
    texts: &[Tokens],
    workers: usize,
    worker_device: impl Fn() -> tensor_core::Result<Device> + Sync,
) -> Result<(Tensor<f32>, Duration)> {
    let width = model.width();
    let new_encoder = || model.encoder(&worker_device()?);
    let mut first = new_encoder()?;
    first.embed(&texts[0].ids, &mut vec![0.0; width]).context("text 1")?;

    let started = Instant::now();
    let mut embeddings = zeros(&Device::cpu(), [texts.len(), width])?;
    let rows = embeddings.as_mut_slice()?.chunks_mut(width);
    // The first failure takes the queue away, which stops the other workers.
    let queue = Mutex::new(Some(texts.iter().zip(rows).enumerate()));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let work = |mut encoder: Encoder| {
        std::iter::from_fn(|| lock().as_mut()?.next()).try_for_each(|(index, (text, row))| {
            encoder.embed(&text.ids, row).with_context(|| format!("text {}", index + 1))
        })
    };
    let stop = |_: &anyhow::Error| *lock() = None;
    thread::scope(|scope| {
        let start = |index| {
            thread::Builder::new()
                .spawn_scoped(scope, || new_encoder().and_then(work).inspect_err(stop))
                .with_context(|| format!("cannot start worker {index} of {workers}"))
        };
        let others = (2..=workers).map(start).collect::<Result<Vec<_>>>().inspect_err(stop)?;
        work(first).inspect_err(stop)?;
        others.into_iter().try_for_each(|worker| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })?;
    Ok((embeddings, started.elapsed()))
}

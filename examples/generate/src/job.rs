//! Starting a model with a cache of the size that a run needs.

use anyhow::{Result, ensure};
use generate::checkpoint::Checkpoint;
use generate::model::{Capacity, Model, Runner, step_tokens};
use support::note;
use tensor_core::Device;

/// A model that has been opened, and where it is to run.
pub struct Job {
    pub checkpoint: Checkpoint,
    device: Device,
    /// The user's own limit on a sequence.
    pub chosen_context: Option<usize>,
}

impl Job {
    pub fn new(
        checkpoint: Checkpoint,
        device: Device,
        chosen_context: Option<usize>,
    ) -> Result<Job> {
        let job = Job { checkpoint, device, chosen_context };
        let (asked, most) = (job.context(), job.checkpoint.config.context);
        if job.checkpoint.config.is_window {
            note!("the context is at most {most} tokens, which is the model's sliding window");
        }
        ensure!(asked <= most, "--context is {asked}, and the model's is {most}");
        Ok(job)
    }

    /// The most tokens that a sequence may have.
    pub fn context(&self) -> usize {
        self.chosen_context.unwrap_or(self.checkpoint.config.context)
    }

    /// Loads the model for `slots` sequences of `context` tokens, and says its bytes before it allocates the cache. A
    /// step gives logits for each slot, or for all its tokens.
    pub fn start(&self, slots: usize, context: usize, all_logits: bool) -> Result<Runner> {
        ensure!(
            context <= self.context(),
            "the run needs {context} tokens, and the context is {}",
            self.context()
        );
        let tokens = step_tokens(&self.checkpoint.config).clamp(slots, slots * context);
        let capacity =
            Capacity { slots, context, tokens, logits: if all_logits { tokens } else { slots } };
        let model =
            Model::load(self.checkpoint.config, &self.checkpoint.weights, capacity, &self.device)?;
        let [weights, cache, work] =
            [model.weight_bytes(), model.cache_bytes, model.work_bytes()].map(mib);
        note!(
            "weights_mib={weights:.1} cache_mib={cache:.1} work_mib={work:.1} slots={slots} context={context}"
        );
        model.runner()
    }
}

pub fn mib(bytes: usize) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

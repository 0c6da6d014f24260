//! Our side of the encoder's race: one run, in a process of its own.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use tensor_core::{Cpu, Device, Tensor};
use tensor_graph::{AdamW, Compiler, Offload, Training};
use tensor_rand::{Generator, UniformInt};

use crate::model::{self, BATCH, CLASSES, FUNCTION, Model, TOKENS, VOCABULARY};

pub const MIB: f64 = (1 << 20) as f64;
/// Steps that are not timed, since they map pages and fill caches.
const WARM_UP: usize = 2;

/// Trains our encoder once, and prints its figures.
#[derive(Args)]
pub struct Encoder {
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// The timed steps
    #[arg(long, value_name = "N", default_value_t = 4)]
    steps: usize,
    #[arg(long, value_name = "BYTES", value_parser = support::number::bytes)]
    budget: Option<usize>,
    /// Where to offload
    #[arg(long, value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// Also print the program, and the time of each of its steps
    #[arg(long)]
    profile: bool,
}

/// The tokens and the labels of the warm-up and then of `steps` steps.
fn batches(steps: usize) -> Result<[Tensor<i64>; 2]> {
    let (cpu, mut generator, steps) = (Device::cpu(), Generator::new(2), WARM_UP + steps);
    let below = |end: usize| UniformInt::new(0, end as i64);
    let ids = generator.tensor(&cpu, [steps, BATCH, TOKENS], below(VOCABULARY)?)?;
    Ok([ids, generator.tensor(&cpu, [steps, BATCH], below(CLASSES)?)?])
}

/// Writes the first parameters and the batches as `.npy` files, so that PyTorch does the same sums.
pub fn export(folder: &Path, steps: usize) -> Result<()> {
    let path = |name: &str| folder.join(format!("{name}.npy"));
    for (name, tensor) in model::parameters(&Device::cpu())?.iter() {
        tensor_io::save_npy(path(name), tensor.view::<f32>()?)?;
    }
    let [ids, labels] = batches(steps)?;
    tensor_io::save_npy(path("ids"), &ids)?;
    Ok(tensor_io::save_npy(path("labels"), &labels)?)
}

impl Encoder {
    pub fn run(&self) -> Result<()> {
        let cpu = Cpu::builder().threads(self.threads).build()?;
        let store = model::parameters(&cpu)?;
        let (model, start) = (Model::new(&store)?, Instant::now());
        let compiler = self.budget.into_iter().fold(Compiler::new(), Compiler::budget);
        let training = Training::new(FUNCTION, model.loss, AdamW::new(1e-4)).compiler(compiler);
        let program = training.compile(&model.module, &store, &cpu)?;
        let (compile_s, plan) = (start.elapsed().as_secs_f64(), program.program().memory_plan());
        let mut trainer = match self.budget {
            Some(_) => program.start_with_offload(store, Offload::Folder(self.folder.clone()))?,
            None => program.start(store)?,
        };

        let ([ids, labels], mut losses, mut start) = (batches(self.steps)?, Vec::new(), start);
        for step in 0..WARM_UP + self.steps {
            if step == WARM_UP {
                start = Instant::now();
            }
            trainer.bind(model.ids, ids.view().select(0, step)?)?;
            trainer.bind(model.labels, labels.view().select(0, step)?)?;
            losses.push(trainer.step()?.get::<f32>("loss")?.get([])?.to_string());
        }
        let rate = self.steps as f64 / start.elapsed().as_secs_f64();
        let peak = support::memory::peak_rss()? as f64 / f64::from(1 << 20);
        if self.profile {
            println!("{}\n{}", program.program(), trainer.profile_step()?);
        }
        let (planned, moved) = (plan.bytes() as f64, (plan.bytes_out() + plan.bytes_in()) as f64);
        println!(
            "steps_per_s={rate} peak_rss_mib={peak} plan_mib={} moved_mib={} compile_s={compile_s} losses={}",
            planned / MIB,
            moved / MIB,
            losses.join(",")
        );
        Ok(())
    }
}

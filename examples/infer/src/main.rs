//! Runs an ONNX model on arrays from an `.npz` file, or describes it.

#![forbid(unsafe_code)]

mod inputs;
mod runs;

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, builder::RangedU64ValueParser};
use support::{DeviceName, memory, note, progress};
use tensor_core::{AnyTensor, Cpu, DType, Device, ErrorKind, bf16};
use tensor_graph::Program;
use tensor_io::{Npz, NpzWriter};
use tensor_onnx::Model;

use runs::Job;

/// Runs an ONNX model. With no inputs, it prints the model's inputs, outputs, operators and bytes.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// An array for each of the model's inputs, under its name
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// Save each output under its name [default: print them]
    #[arg(long, value_name = "OUT.npz", requires = "inputs")]
    out: Option<PathBuf>,
    /// The largest size of a named axis [default: its size in the inputs, or 1 with no inputs]
    #[arg(long, value_name = "NAME=N", value_parser = bound)]
    bound: Vec<(String, usize)>,
    /// Make an input, or the size of a named axis, a constant
    #[arg(long, value_name = "NAME")]
    fix: Vec<String>,
    /// Threads of each worker on the CPU [default: one for each core, or 1 with --workers]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    threads: Option<usize>,
    /// Copies of the run that go on at once, with one copy of the weights
    #[arg(long, value_name = "N", value_parser = count(4096), default_value = "1")]
    workers: usize,
    /// Time this many runs after a warm-up, and print the median
    #[arg(long, value_name = "N", value_parser = count(10_000_000), requires = "inputs")]
    repeat: Option<usize>,
    /// Where the model runs
    #[arg(long, value_name = "cpu|cuda:N", default_value = "cpu")]
    device: DeviceName,
    /// Print the time of each step of one run
    #[arg(long, requires = "inputs")]
    profile: bool,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn bound(text: &str) -> Result<(String, usize)> {
    let (name, most) = text.rsplit_once('=').context("write it as in batch=8")?;
    Ok((name.into(), most.parse()?))
}

fn main() -> ExitCode {
    progress::finish(run(&Arguments::parse()))
}

fn run(arguments: &Arguments) -> Result<()> {
    let (device, start) = (arguments.device()?, Instant::now());
    let mut model = Model::open(&arguments.model)?;
    let Some(path) = &arguments.inputs else { return describe(arguments, model, &device) };
    let arrays =
        inputs::settle(&mut model, Some(&Npz::open(path)?), &arguments.bound, &arguments.fix)?;
    let (module, outputs) = (
        model.import()?,
        Vec::from_iter(model.outputs().iter().map(|port| port.name().to_string())),
    );
    drop(model);
    let bind = |(name, array): (String, AnyTensor)| Ok((module.find(&name)?, array));
    let job = Job { inputs: arrays.into_iter().map(bind).collect::<Result<_>>()?, outputs };
    let program =
        module.into_program(&device).with_context(|| arguments.model.display().to_string())?;
    note!(
        "{} load_ms={:.1}",
        bytes(&program, arguments.workers),
        start.elapsed().as_secs_f64() * 1e3
    );

    // On a CPU, each worker has threads of its own.
    let other_device =
        || if device.as_cpu().is_some() { arguments.device() } else { Ok(device.clone()) };
    let others = (1..arguments.workers).map(|_| Ok(program.to_device(&other_device()?)?));
    let programs = [Ok(program.clone())].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
    let (results, median) = job.run(&programs, arguments.repeat.unwrap_or(0))?;
    if arguments.profile {
        note!("{}", job.profile(&program)?);
    }
    match &arguments.out {
        Some(path) => save(path, &job.outputs, results)?,
        None => print(&String::from_iter(
            job.outputs.iter().zip(&results).map(|(name, y)| format!("{name}: {y:?}\n")),
        ))?,
    }
    if let Some(median) = median {
        let peak = memory::peak_rss().map_or(f64::NAN, |bytes| bytes as f64 / f64::from(1 << 20));
        note!("ms_per_run={:.4} peak_rss_mib={peak:.1}", median.as_secs_f64() * 1e3);
    }
    Ok(())
}

impl Arguments {
    fn device(&self) -> Result<Device> {
        match (self.device, self.threads.or((self.workers > 1).then_some(1))) {
            (DeviceName::Cpu, None) => Ok(Device::cpu()),
            (DeviceName::Cpu, Some(threads)) => Ok(Cpu::builder().threads(threads).build()?),
            (DeviceName::Cuda(ordinal), _) => {
                ensure!(
                    self.threads.is_none(),
                    "--threads is for the CPU, and cannot be used with --device cuda:{ordinal}"
                );
                Ok(tensor_cuda::device(ordinal)?)
            }
        }
    }
}

/// Prints what the file says first, since that helps to settle what the import may lack.
fn describe(arguments: &Arguments, mut model: Model, device: &Device) -> Result<()> {
    let mut text = String::new();
    for (title, ports) in [("inputs", model.inputs()), ("outputs", model.outputs())] {
        writeln!(text, "{title}:")?;
        ports.iter().try_for_each(|port| writeln!(text, "  {port}"))?;
    }
    writeln!(text, "operators:")?;
    model.operators().iter().try_for_each(|(name, count)| writeln!(text, "  {name}: {count}"))?;
    print(&text)?;

    let is_given = |axis: &&str| arguments.bound.iter().any(|(given, _)| given == axis);
    let assumed = Vec::from_iter(
        model.axes().into_iter().filter(|axis| !is_given(axis)).map(|axis| (axis.to_string(), 1)),
    );
    let bounds = [&arguments.bound[..], &assumed].concat();
    let sizes =
        String::from_iter(bounds.iter().map(|(axis, most)| format!(" --bound {axis}={most}")));
    inputs::settle(&mut model, None, &bounds, &arguments.fix)?;
    match model.import().and_then(|module| module.into_program(device)) {
        Ok(program) => print(&format!("bytes:{sizes}\n  {}\n", bytes(&program, arguments.workers))),
        Err(error)
            if !assumed.is_empty()
                && matches!(error.kind(), ErrorKind::Shape | ErrorKind::OutOfBounds) =>
        {
            print(&format!("bytes: the model cannot run with{sizes}, so give larger bounds\n"))
        }
        Err(error) => Err(error.into()),
    }
}

fn bytes(program: &Program, workers: usize) -> String {
    let (weights, context) = (program.constant_bytes(), program.context_bytes());
    let total = weights as f64 + context as f64 * workers as f64;
    format!(
        "weight_bytes={weights} context_bytes={context} total_mib={:.1}",
        total / f64::from(1 << 20)
    )
}

fn print(text: &str) -> Result<()> {
    io::stdout().write_all(text.as_bytes()).context("standard output")
}

fn save(path: &Path, names: &[String], mut results: Vec<AnyTensor>) -> Result<()> {
    // NumPy has no bf16.
    for result in results.iter_mut().filter(|result| result.dtype() == DType::Bf16) {
        *result = result.view::<bf16>()?.convert::<f32>()?.into();
    }
    let mut writer = NpzWriter::new();
    for (name, result) in names.iter().zip(&results) {
        writer.add_any(name, result)?;
    }
    Ok(writer.save(path)?)
}

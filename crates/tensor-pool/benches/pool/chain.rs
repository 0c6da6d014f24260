//! Training a chain of 64 dense layers, whose activations are kept for the backward pass.

use std::hash::{DefaultHasher, Hasher};
use std::process::{Command, Stdio};
use std::time::Instant;

use tensor_blas::{Activation, Matmul, matmul_into};
use tensor_core::{Device, Result};
use tensor_pool::{Greedy, Handle, Lifespan, Offload, Pool, Requests};
use tensor_rand::{Generator, Init, Uniform};

use crate::{Outcome, median};

pub const CHILD: &str = "--chain";

const LAYERS: usize = 64;
const BATCH: usize = 8192;
const WIDTH: usize = 256;
const ITERATIONS: usize = 3;
const ROUNDS: usize = 3;
/// The budget is the unoffloaded arena divided by this, which leaves room for the rest of the process.
const PART: usize = 10;

struct Chain {
    requests: Requests,
    weights: Vec<Handle<f32>>,
    /// The input of each layer, and then the output of the last.
    values: Vec<Handle<f32>>,
    gradients: Vec<Handle<f32>>,
}

const LOSS: usize = LAYERS + 1;

fn backward(layer: usize) -> usize {
    LOSS + LAYERS - layer
}

impl Chain {
    fn new() -> Result<Chain> {
        let mut requests = Requests::new();
        let mut add = |name: &str, count, rows, lifespan| -> Result<Vec<_>> {
            (0..count)
                .map(|i| requests.tensor(format!("{name}{i}"), [rows, WIDTH], lifespan))
                .collect()
        };
        let weights = add("w", LAYERS, WIDTH, Lifespan::Persistent)?;
        let values = add("x", LAYERS + 1, BATCH, Lifespan::Transient)?;
        let gradients = add("g", LAYERS + 1, BATCH, Lifespan::Transient)?;
        let mut uses = |step, reads: &[Handle<f32>], writes: &[Handle<f32>]| {
            reads.iter().try_for_each(|&x| requests.read(x, step))?;
            writes.iter().try_for_each(|&x| requests.write(x, step))
        };
        uses(0, &[], &[values[0]])?;
        uses(LOSS, &[values[LAYERS]], &[gradients[LAYERS]])?;
        for i in 0..LAYERS {
            uses(i + 1, &[values[i], weights[i]], &[values[i + 1]])?;
            uses(
                backward(i),
                &[values[i], weights[i], gradients[i + 1]],
                &[weights[i], gradients[i]],
            )?;
        }
        Ok(Chain { requests, weights, values, gradients })
    }

    /// One step of gradient descent on half the sum of the outputs' squares.
    fn train(&self, pool: &mut Pool) -> Result<()> {
        let Chain { weights, values, gradients, .. } = self;
        let mut iteration = pool.iteration()?;
        Generator::new(0).fill(iteration.step(0)?.write(values[0])?, Uniform::new(0.0, 1.0)?)?;
        for i in 0..LAYERS {
            let step = iteration.step(i + 1)?;
            let layer = Matmul::new(step.read(values[i])?, step.read(weights[i])?);
            layer.activation(Activation::Relu).run_into(step.write(values[i + 1])?)?;
        }
        let step = iteration.step(LOSS)?;
        step.read(values[LAYERS])?.copy_into(step.write(gradients[LAYERS])?)?;
        for i in (0..LAYERS).rev() {
            let step = iteration.step(backward(i))?;
            let (input, above) = (step.read(values[i])?, step.read(gradients[i + 1])?);
            let weight = step.update(weights[i])?;
            let mut below = matmul_into(above, weight.view().t(), step.write(gradients[i])?)?;
            for (gradient, &x) in below.as_mut_slice()?.iter_mut().zip(input.as_slice()?) {
                *gradient = if x > 0.0 { *gradient } else { 0.0 };
            }
            Matmul::new(input.t(), above).scale(-1e-5 / BATCH as f64).accumulate_into(weight)?;
        }
        iteration.finish()
    }
}

/// Prints the peak RSS, the arena and the bytes moved in MiB, an iteration's seconds, and a hash of
/// the trained weights. A `part` of 1 offloads nothing.
pub fn child(folder: &str, part: usize) -> Outcome {
    let chain = Chain::new()?;
    let plan = chain.requests.plan_within(chain.requests.plan(&Greedy)?.bytes() / part, &Greedy)?;
    let mut pool = Pool::with_offload(&Device::cpu(), &plan, Offload::Folder(folder.into()))?;
    for (seed, &weight) in (1..).zip(&chain.weights) {
        Generator::new(seed).fill(pool.write(weight)?, Init::kaiming_uniform())?;
    }
    let (untrained, mut times) = (hash(&chain, &mut pool)?, Vec::new());
    for _ in 0..ITERATIONS {
        let start = Instant::now();
        chain.train(&mut pool)?;
        times.push(start.elapsed().as_secs_f64());
    }
    let trained = hash(&chain, &mut pool)?;
    assert_ne!(trained, untrained, "training changes the weights");

    let peak = support::memory::peak_rss()? as u64;
    let bytes = [peak, plan.bytes() as u64, plan.bytes_out(), plan.bytes_in()];
    let [peak, arena, out, back] = bytes.map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!("{peak} {arena} {out} {back} {} {trained}", median(times));
    Ok(())
}

fn hash(chain: &Chain, pool: &mut Pool) -> Result<u32> {
    let mut hasher = DefaultHasher::new();
    for &weight in &chain.weights {
        for x in pool.read(weight)?.as_slice()? {
            assert!(x.is_finite(), "training has diverged");
            hasher.write_u32(x.to_bits());
        }
    }
    Ok(hasher.finish() as u32)
}

pub fn report(folder: Option<&str>) -> Outcome {
    let folder = folder.unwrap_or(env!("CARGO_TARGET_TMPDIR"));
    println!(
        "{LAYERS} layers of [{BATCH}, {WIDTH}] x [{WIDTH}, {WIDTH}]; medians of {ROUNDS} processes"
    );
    println!("The swap file is in {folder}. Its pages in the system's cache are not in RSS.\n");
    let mut runs = [Vec::new(), Vec::new()];
    for (side, part) in [1, PART].into_iter().enumerate().cycle().take(2 * ROUNDS) {
        let mut command = Command::new(std::env::current_exe()?);
        let output =
            command.args([CHILD, folder, &part.to_string()]).stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err(format!("the chain's process failed: {}", output.status).into());
        }
        let figures = str::from_utf8(&output.stdout)?.split_whitespace().map(str::parse);
        runs[side].push(figures.collect::<Result<Vec<f64>, _>>()?);
    }
    if runs.iter().flatten().any(|run| run.last() != runs[0][0].last()) {
        return Err("the trained weights differ between runs".into());
    }

    println!("| Offload | Peak RSS | Arena | Out | In | Iteration |\n|---|---|---|---|---|---|");
    let [plain, offloaded] =
        runs.map(|runs| [0, 1, 2, 3, 4].map(|at| median(runs.iter().map(|run| run[at]).collect())));
    for (name, [peak, arena, out, back, time]) in [("none", plain), ("file", offloaded)] {
        println!(
            "| {name} | {peak:.1} MiB | {arena:.1} MiB | {out:.0} MiB | {back:.0} MiB | {time:.3} s |"
        );
    }
    let (saving, slowdown) = (plain[0] / offloaded[0], offloaded[4] / plain[4]);
    println!("\n1/{saving:.1} of the peak RSS, {slowdown:.2} times the time, and the same bits");
    if saving < 8.0 { Err("offloading needs over an eighth of the peak".into()) } else { Ok(()) }
}

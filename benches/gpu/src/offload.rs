//! Times layers whose weights are offloaded to the host, to show how far transfers overlap products.

use anyhow::{Result, ensure};
use support::race::quartiles;
use tensor_blas::matmul_into;
use tensor_core::{Device, Tensor};
use tensor_fill::{fill, full};
use tensor_pool::{Greedy, Lifespan, Offload, Pool, Requests};

use crate::race::{SCHEDULE, turn};
use crate::target::Target;

const LAYERS: usize = 8;

pub fn run(target: &Target, small: bool) -> Result<()> {
    let (device, side) = (&target.device, if small { 32 } else { 4096 });
    let (mut requests, mut weights) = (Requests::new(), Vec::new());
    for layer in 0..LAYERS {
        let name = format!("w{layer}");
        weights.push(requests.tensor::<f32>(name, [side, side], Lifespan::Persistent)?);
        requests.read(weights[layer], layer)?;
    }
    // With room for two layers, the next can arrive while one is in use.
    let bytes = side * side * size_of::<f32>();
    let plans = [requests.plan(&Greedy)?, requests.plan_within(2 * bytes, &Greedy)?];
    let x = &full(device, [side, side], 1.0 / side as f32)?;

    let pass = |offloads: bool, multiplies: bool| -> Result<_> {
        let plan = &plans[usize::from(offloads)];
        let mut pool = Pool::with_offload(device, plan, Offload::Device(Device::cpu()))?;
        for (layer, &weight) in weights.iter().enumerate() {
            fill(pool.write(weight)?, layer as f32)?;
        }
        let (mut y, weights) = (full(device, [side, side], f32::NAN)?, &weights);
        let mut run = move |y: &mut Tensor<f32>| {
            let mut iteration = pool.iteration()?;
            for (layer, &weight) in weights.iter().enumerate() {
                let step = iteration.step(layer)?;
                if multiplies {
                    matmul_into(x, step.read(weight)?, &mut *y)?;
                }
            }
            iteration.finish()
        };
        run(&mut y)?;
        let (got, want) = (y.get([side - 1, side - 1])?, (LAYERS - 1) as f32);
        ensure!(!multiplies || got == want, "the last layer gives {got}, not {want}");
        Ok(move |calls| turn(target, &mut || run(&mut y), calls))
    };
    let mut passes = [pass(false, true)?, pass(true, false)?, pass(true, true)?];
    if target.simulated {
        println!("This is the simulator: the results are correct, and nothing is timed.");
        return Ok(());
    }
    let [products, transfers, both] = &mut passes;
    let times = SCHEDULE.run(&mut [products, transfers, both])?;
    let [products, transfers, both] = [0, 1, 2].map(|i| quartiles(times[i].clone())[1] * 1e3);
    let moved = plans[1].bytes_in() >> 20;
    println!("Device: {}\n", target.name);
    println!(
        "{LAYERS} f32 layers of {side} x {side} x {side}, which fetch {moved} MiB from the host.\n"
    );
    println!(
        "| Products alone, ms | Transfers alone, ms | Together, ms | Of the shorter, hidden |"
    );
    println!("|--:|--:|--:|--:|");
    let hidden = 100.0 * (products + transfers - both) / products.min(transfers);
    println!("| {products:.1} | {transfers:.1} | {both:.1} | {hidden:.0}% |");
    Ok(())
}

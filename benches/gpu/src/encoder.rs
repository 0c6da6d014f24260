//! A BERT encoder with seeded weights, checked against the CPU and timed in turns with PyTorch.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use serde_json::json;
use support::race::{Peer, quartiles};
use tensor_conformance::{Encoder, EncoderSizes, encoder};
use tensor_core::{AsView, Device, Float, bf16, f16};

use crate::race::{SCHEDULE, turn};
use crate::target::Target;

const MINILM: EncoderSizes = EncoderSizes {
    vocabulary: 30522,
    layers: 6,
    hidden: 384,
    heads: 12,
    intermediate: 1536,
    batch: 1,
    tokens: 128,
};
const SMALL: EncoderSizes = EncoderSizes {
    vocabulary: 200,
    layers: 2,
    hidden: 64,
    heads: 2,
    intermediate: 128,
    batch: 1,
    tokens: 16,
};

pub fn run(target: &Target, small: bool, mut torch: Option<Peer>) -> Result<()> {
    let (sizes, many) = if small { (SMALL, 2) } else { (MINILM, 32) };
    let EncoderSizes { layers, hidden, tokens, .. } = sizes;
    println!("Device: {}\n", target.name);
    println!("Peer: {}\n", torch.as_mut().map_or(Ok("none".into()), Peer::about)?);
    println!("{layers} layers of width {hidden}, on sequences of {tokens} tokens.");
    println!(
        "Times are median µs for a call and its wait. A ratio is PyTorch's over our program's.\n"
    );
    println!(
        "| Type | Sequences | Furthest from the CPU's f64 | Limit | Our eager ops | Our program \
         | PyTorch | Ratio | PyTorch as a CUDA graph | Ratio |"
    );
    println!("|---|{}", "--:|".repeat(9));
    let mut all_close = true;
    for batch in [1, many] {
        let sizes = EncoderSizes { batch, ..sizes };
        let want = encoder::<f64>(&Device::cpu(), sizes)?.run()?.to_vec()?;
        // The results are about 1. The limit of f32 is too tight for TF32.
        all_close &= row::<f32>(target, sizes, &want, 5e-5, torch.as_mut())?;
        all_close &= row::<f16>(target, sizes, &want, 2e-2, torch.as_mut())?;
        all_close &= row::<bf16>(target, sizes, &want, 1.6e-1, torch.as_mut())?;
    }
    ensure!(all_close, "a result is too far from the CPU's");
    Ok(())
}

/// The distance of each element from the one in `want`.
fn errors(got: impl AsView<Elem: Float>, want: &[f64]) -> Result<Vec<f64>> {
    let got = got.as_view().convert::<f64>()?.to_vec()?;
    Ok(got.iter().zip(want).map(|(got, want)| (got - want).abs()).collect())
}

/// Prints one row, and returns whether the eager ops and the program are both within `limit` of `want`.
fn row<T: Float>(
    target: &Target,
    sizes: EncoderSizes,
    want: &[f64],
    limit: f64,
    torch: Option<&mut Peer>,
) -> Result<bool> {
    let (device, function) = (&target.device, Encoder::<T>::FUNCTION);
    let model = encoder::<T>(device, sizes)?;
    let (module, ids) = model.module()?;
    let mut context = module.into_program(device)?.context()?;
    context.bind(ids, model.ids())?;
    let compiled = errors(context.run(function)?.get::<T>(Encoder::<T>::OUTPUT)?, want)?;
    let all = errors(model.run()?, want)?.into_iter().chain(compiled);
    // In this order a NaN is the greatest.
    let error = all.max_by(f64::total_cmp).unwrap_or(f64::NAN);
    let close = error <= limit;
    let cells = if !close {
        "FAILED".into()
    } else if target.simulated {
        "not timed on the simulator".into()
    } else {
        let eager = &mut || model.run().and_then(|_| device.synchronize());
        let program = &mut || {
            context.bind(ids, model.ids())?;
            context.run(function).and_then(|_| device.synchronize())
        };
        let ours: [Contestant<'_>; 2] =
            [&mut |calls| turn(target, eager, calls), &mut |calls| turn(target, program, calls)];
        cells(&race::<T>(ours, sizes, torch)?)
    };
    println!("| {} | {} | {error:.1e} | {limit:.1e} | {cells} |", T::DTYPE, sizes.batch);
    Ok(close)
}

type Contestant<'a> = &'a mut dyn FnMut(usize) -> Result<f64>;

/// The times in each round of our eager ops, our program and then PyTorch's two forms, if there is a peer.
fn race<T: Float>(
    [eager, program]: [Contestant<'_>; 2],
    sizes: EncoderSizes,
    torch: Option<&mut Peer>,
) -> Result<Vec<Vec<f64>>> {
    let Some(torch) = torch else { return SCHEDULE.run(&mut [eager, program]) };
    let EncoderSizes { vocabulary, layers, hidden, heads, intermediate, batch, tokens } = sizes;
    torch.ask("prepare", json!({
        "op": "encoder", "dtype": T::DTYPE.to_string(), "vocabulary": vocabulary, "layers": layers,
        "hidden": hidden, "heads": heads, "intermediate": intermediate, "batch": batch, "tokens": tokens,
    }))?;
    let torch = RefCell::new(torch);
    let theirs = |graphed| {
        let torch = &torch;
        // There is a wait after each call. With `graphed`, a call replays a CUDA graph.
        move |calls: usize| {
            let seconds = torch
                .borrow_mut()
                .ask("waiting_turn", json!({"calls": calls, "graphed": graphed}))?;
            Ok(serde_json::from_value(seconds)?)
        }
    };
    SCHEDULE.run(&mut [eager, program, &mut theirs(false), &mut theirs(true)])
}

fn cells(times: &[Vec<f64>]) -> String {
    let micros = |times: &[f64]| format!("{:.0}", quartiles(times.iter().copied())[1] * 1e6);
    let (eager, program) = (&times[0], &times[1]);
    let peer = |theirs: Option<&Vec<f64>>| {
        let Some(theirs) = theirs else { return "- | -".into() };
        let [_, ratio, _] =
            quartiles(theirs.iter().zip(program).map(|(theirs, ours)| theirs / ours));
        format!("{} | {ratio:.2}", micros(theirs))
    };
    [micros(eager), micros(program), peer(times.get(2)), peer(times.get(3))].join(" | ")
}

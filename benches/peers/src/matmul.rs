//! One matmul case: who takes part, and what each calls.

use std::cell::LazyCell;
use std::hint::black_box;

use anyhow::{Context, Result, anyhow, bail};
use tensor_blas::{PackedWeights, matmul_into};
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::{Device, Float, bf16, f16};

use crate::cases::{Case, Form};
use crate::operands::Operands;
use crate::peers::Peer;
use crate::race::{Contestant, Effort, race};
use crate::report::{Report, Row};

pub struct Bench {
    /// One for each thread count.
    pub devices: Vec<Device>,
    pub peers: Vec<Box<dyn Peer>>,
    pub effort: Effort,
}

impl Bench {
    pub fn run(&self, case: Case, report: &mut Report) -> Result<()> {
        match (case.activations, case.weights) {
            (F32, F32) => self.run_as::<f32, f32, f32>(case, report),
            (F64, F64) => self.run_as::<f64, f64, f64>(case, report),
            (F16, F16) => self.run_as::<f16, f16, f32>(case, report),
            (Bf16, Bf16) => self.run_as::<bf16, bf16, f32>(case, report),
            (F32, F16) => self.run_as::<f32, f16, f32>(case, report),
            (F32, Bf16) => self.run_as::<f32, bf16, f32>(case, report),
            (a, b) => bail!("{case}: there is no product of {a} and {b}"),
        }
    }

    /// `Plain` is the type of [`Case::plain`].
    fn run_as<A: Float, B: Float, Plain: Float>(
        &self,
        case: Case,
        report: &mut Report,
    ) -> Result<()> {
        let operands = Operands::<A, B>::new(case)?;
        let plain = LazyCell::new(|| Operands::<Plain, Plain>::new(case.plain()));
        for device in &self.devices {
            let threads = device.as_cpu().context("the device is not a CPU")?.threads();
            let mut ours = ours(&operands, device)?;
            operands
                .check(|| (ours.call)(1))
                .with_context(|| format!("{case}, threads: {threads}"))?;

            let mut peers = self.entrants(&operands, threads);
            let like_for_like = !peers.is_empty();
            if !like_for_like && case.plain() != case {
                let plain = plain.as_ref().map_err(|error| anyhow!("{error}"))?;
                peers = self.entrants(plain, threads);
                for peer in &mut peers {
                    peer.name += &format!(" ({} {})", plain.case.weights, plain.case.form);
                }
            }
            let outcome = race(ours, peers, threads, self.effort)?;
            report.add(Row::new(
                case.to_string(),
                threads,
                case.operations(),
                outcome,
                like_for_like,
            ))?;
        }
        Ok(())
    }

    /// The peers that can run the case and that get it right.
    fn entrants<'a, A: Float, B: Float>(
        &'a self,
        operands: &'a Operands<A, B>,
        threads: usize,
    ) -> Vec<Contestant<'a>> {
        let enter = |peer: &'a dyn Peer| {
            // SAFETY: the contestant borrows the operands, and contestants run one at a time.
            let mut kernel = unsafe { peer.matmul(operands.product(), threads) }?;
            let mut contestant = Contestant::new(peer.name(), move |calls| {
                (0..calls).for_each(|_| kernel());
                Ok(())
            });
            if let Err(error) = operands.check(|| (contestant.call)(1)) {
                eprintln!("warning: {} is left out of {}: {error}", peer.name(), operands.case);
                return None;
            }
            Some(contestant)
        };
        self.peers.iter().filter_map(|peer| enter(&**peer)).collect()
    }
}

/// The plain public call, with its checks and its borrowing of scratch inside the timing.
fn ours<'a, A: Float, B: Float>(
    operands: &'a Operands<A, B>,
    device: &'a Device,
) -> Result<Contestant<'a>> {
    let (a, b) = (operands.a.view().on(device)?, operands.b().on(device)?);
    let packed = (operands.case.form == Form::Packed).then(|| PackedWeights::new(b)).transpose()?;
    Ok(Contestant::new("ours", move |calls| {
        let mut c = operands.c.borrow_mut();
        let mut c = c.view_mut().on(device)?;
        for _ in 0..calls {
            // Opaque, so that the checks cannot be hoisted out of the loop.
            let (a, c) = (black_box(&a), black_box(&mut c));
            match &packed {
                Some(packed) => matmul_into(a, black_box(packed), c)?,
                None => matmul_into(a, black_box(&b), c)?,
            }
        }
        Ok(())
    }))
}

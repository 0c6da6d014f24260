//! One matmul case: who takes part, and what each calls.

use std::cell::{LazyCell, RefCell};
use std::hint::black_box;

use anyhow::{Context, Result, anyhow, bail};
use tensor_blas::{PackedWeights, matmul_into};
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::{Device, Float, Tensor, bf16, f16};

use crate::cases::{Case, Form};
use crate::operands::{Accuracy, Operands};
use crate::peers::{Peer, openblas};
use crate::race::{Contestant, Effort, race};
use crate::report;

pub struct Bench<'a> {
    pub device: &'a Device,
    /// They use as many threads as the device.
    pub peers: Vec<Box<dyn Peer>>,
    pub effort: Effort,
    /// Whether to print every peer, or only the best.
    pub all_peers: bool,
}

impl Bench<'_> {
    pub fn run(&self, cases: &[Case]) -> Result<()> {
        cases.chunk_by(Case::has_operands_of).try_for_each(|cases| {
            match (cases[0].activations, cases[0].weights) {
                (F32, F32) => self.run_as::<f32, f32, f32>(cases),
                (F64, F64) => self.run_as::<f64, f64, f64>(cases),
                (F16, F16) => self.run_as::<f16, f16, f32>(cases),
                (Bf16, Bf16) => self.run_as::<bf16, bf16, f32>(cases),
                (F32, F16) => self.run_as::<f32, f16, f32>(cases),
                (F32, Bf16) => self.run_as::<f32, bf16, f32>(cases),
                (a, b) => bail!("{}: there is no product of {a} and {b}", cases[0]),
            }
        })
    }

    /// The cases share their operands. `Plain` is the type of [`Case::plain`].
    fn run_as<A: Float, B: Float, Plain: Float>(&self, cases: &[Case]) -> Result<()> {
        let threads = self.device.as_cpu().context("the device is not a CPU")?.threads();
        let operands = Operands::<A, B>::new(cases[0])?;
        let plain = LazyCell::new(|| Operands::<Plain, Plain>::new(cases[0].plain()));
        let yardsticks = |form: Form, only: Option<&str>| {
            let plain = plain.as_ref().map_err(|error| anyhow!("{error}"))?;
            let mut peers = self.entrants(plain, form, only);
            peers.iter_mut().for_each(|peer| peer.name += &format!(" ({} {form})", Plain::DTYPE));
            anyhow::Ok(peers)
        };
        for case in cases {
            let mut ours = ours(&operands, case.form, self.device)?;
            let context = || format!("{case}, threads: {threads}");
            let checked = operands.check(&operands.c, || (ours.call)(1)).with_context(context)?;
            if let Accuracy::Rough(fault) = checked {
                bail!("{}: {fault}", context());
            }

            let mut peers = Vec::new();
            if case.against_sgemv {
                peers.extend(yardsticks(Form::Stored, Some(openblas::NAME))?);
                peers.extend(yardsticks(Form::Transposed, Some(openblas::NAME))?);
            } else {
                peers = self.entrants(&operands, case.form, None);
                if peers.is_empty() && case.plain() != *case {
                    peers = yardsticks(case.plain().form, None)?;
                }
            }
            let outcome = race(ours, peers, threads, self.effort)?;
            let name = case.to_string();
            report::publish(&name, threads, case.operations(), &outcome, self.all_peers)?;
        }
        Ok(())
    }

    /// The peers that can run the product and that get it right, or `only` that one.
    fn entrants<'a, A: Float, B: Float>(
        &'a self,
        operands: &'a Operands<A, B>,
        form: Form,
        only: Option<&str>,
    ) -> Vec<Contestant<'a>> {
        let peers = self.peers.iter().filter(|peer| only.is_none_or(|name| name == peer.name()));
        let entrants = peers.filter_map(|peer| {
            let entered = if size_of::<A>() == 2 && peer.widens_halves() {
                enter(&**peer, operands, form, &operands.wide)
            } else {
                enter(&**peer, operands, form, &operands.c)
            };
            entered.unwrap_or_else(|error| {
                let case = operands.product(form, &operands.c).case;
                eprintln!("warning: {} is left out of {case}: {error:#}", peer.name());
                None
            })
        });
        entrants.collect()
    }
}

/// `c` is the one of the operands' two results that has the type which the peer writes.
fn enter<'a, A: Float, B: Float, C: Float>(
    peer: &'a dyn Peer,
    operands: &'a Operands<A, B>,
    form: Form,
    c: &'a RefCell<Tensor<C>>,
) -> Result<Option<Contestant<'a>>> {
    // SAFETY: the contestant borrows the operands, and contestants run one at a time.
    let Some(mut kernel) = unsafe { peer.matmul(operands.product(form, c)) }? else {
        return Ok(None);
    };
    let mut contestant = Contestant::new(peer.name(), move |calls| {
        (0..calls).for_each(|_| kernel());
        Ok(())
    });
    if operands.check(c, || (contestant.call)(1))? != Accuracy::Full {
        contestant.name += " [less accurate]";
    }
    Ok(Some(contestant))
}

/// The plain public call, with its checks and its borrowing of scratch inside the timing.
fn ours<'a, A: Float, B: Float>(
    operands: &'a Operands<A, B>,
    form: Form,
    device: &'a Device,
) -> Result<Contestant<'a>> {
    let (a, b) = (operands.a.view().on(device)?, operands.b(form).on(device)?);
    let packed = (form == Form::Packed).then(|| PackedWeights::new(b)).transpose()?;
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

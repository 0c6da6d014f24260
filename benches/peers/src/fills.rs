//! The fill cases: who takes part, what each calls, and the check of a result.

use std::cell::RefCell;
use std::hint::black_box;

use anyhow::{Context, Result, bail, ensure};
use rand::distr::StandardUniform;
use rand::rngs::{SmallRng, StdRng};
use rand::{Rng, RngExt, SeedableRng};
use rand_distr::{Distribution, StandardNormal};
use tensor_core::{Device, Tensor, ViewMut};
use tensor_rand::{Generator, Normal, Uniform};

use crate::race::{Contestant, Effort, race};
use crate::report;

const LEN: usize = 16 << 20;
/// The words that a peer draws at a time, which stay in the first-level cache.
const PIECE: usize = 1024;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    values: Values,
    peers: fn() -> Vec<PeerFill>,
}

#[derive(Clone, Copy)]
enum Values {
    Constant(f32),
    /// In `[0, 1)`.
    Uniform,
    /// With mean 0 and deviation 1.
    Normal,
}

type PeerFill = (String, Box<dyn FnMut(&mut [f32])>);

/// Its bytes differ, so that `memset` cannot write it.
const CONSTANT: f32 = 1.1;

pub const CASES: [Case; 5] = [
    Case {
        name: "fill f32 16M constant",
        values: Values::Constant(CONSTANT),
        peers: || vec![peer("slice::fill", |out| out.fill(CONSTANT))],
    },
    Case {
        name: "fill f32 16M zero",
        values: Values::Constant(0.0),
        // SAFETY: these are the slice's own elements, and zero bytes are a valid f32.
        peers: || vec![peer("memset", |out| unsafe { out.as_mut_ptr().write_bytes(0, out.len()) })],
    },
    Case {
        name: "random f32 16M normal",
        values: Values::Normal,
        peers: || {
            let mut rng = SmallRng::seed_from_u64(0);
            vec![peer("SmallRng + rand_distr", move |out| each(&mut rng, StandardNormal, out))]
        },
    },
    Case {
        name: "random f32 16M uniform",
        values: Values::Uniform,
        peers: || uniform_peers::<StdRng>("StdRng"),
    },
    Case {
        name: "random f32 16M uniform, against SmallRng",
        values: Values::Uniform,
        peers: || uniform_peers::<SmallRng>("SmallRng"),
    },
];

fn peer(name: &str, fill: impl FnMut(&mut [f32]) + 'static) -> PeerFill {
    (name.into(), Box::new(fill))
}

fn uniform_peers<R: Rng + SeedableRng + 'static>(name: &str) -> Vec<PeerFill> {
    let (mut first, mut second) = (R::seed_from_u64(0), R::seed_from_u64(1));
    vec![
        peer(&format!("{name} per element"), move |out| each(&mut first, StandardUniform, out)),
        peer(&format!("{name} in bulk"), move |out| in_bulk(&mut second, out)),
    ]
}

/// Out of line, where the compiler knows that `rng` is not in `out` and can keep it in registers.
#[inline(never)]
fn each(rng: &mut impl Rng, distribution: impl Distribution<f32>, out: &mut [f32]) {
    out.iter_mut().for_each(|x| *x = distribution.sample(rng));
}

#[inline(never)]
fn in_bulk(rng: &mut impl Rng, out: &mut [f32]) {
    let mut words = [0u32; PIECE];
    for piece in out.chunks_mut(PIECE) {
        rng.fill(&mut words);
        for (x, word) in piece.iter_mut().zip(&words) {
            *x = (word >> 8) as f32 / (1 << 24) as f32;
        }
    }
}

/// Runs each case on `device`. The peers always have one thread.
pub fn run(cases: &[Case], device: &Device, effort: Effort) -> Result<()> {
    let buffer = &RefCell::new(tensor_fill::ones::<f32>(&Device::cpu(), [LEN])?);
    let threads = device.as_cpu().context("the device is not a CPU")?.threads();
    for case in cases {
        let mut generator = Generator::new(0);
        let ours = enter(case, buffer, "ours", move |out| {
            case.values.write(ViewMut::from_slice([LEN], out)?.on(device)?, &mut generator)
        })?;
        let peers = (case.peers)().into_iter().map(|(name, mut fill)| {
            let name = if threads > 1 { name + " (1 thread)" } else { name };
            enter(case, buffer, &name, move |out| {
                fill(out);
                Ok(())
            })
        });
        let effort = Effort { cut: 0.0, ..effort };
        let outcome = race(ours, peers.collect::<Result<_>>()?, threads, effort)?;
        report::publish(case.name, threads, LEN as f64, &outcome, true)?;
    }
    Ok(())
}

/// A contestant that writes `buffer`, once it has shown that it overwrites NaN with the right values.
fn enter<'a>(
    case: &Case,
    buffer: &'a RefCell<Tensor<f32>>,
    name: &str,
    mut fill: impl FnMut(&mut [f32]) -> Result<()> + 'a,
) -> Result<Contestant<'a>> {
    let mut contestant = Contestant::new(name, move |calls| {
        let mut buffer = buffer.borrow_mut();
        let out = buffer.as_mut_slice()?;
        // Opaque, so that no fill can be dropped for the one that follows it.
        (0..calls).try_for_each(|_| fill(black_box(&mut *out)))
    });
    buffer.borrow_mut().as_mut_slice()?.fill(f32::NAN);
    (contestant.call)(1)?;
    let checked = case.values.check(buffer.borrow().as_slice()?);
    checked.with_context(|| format!("{}, by {name}", case.name))?;
    Ok(contestant)
}

impl Values {
    fn write(self, out: ViewMut<'_, f32>, generator: &mut Generator) -> Result<()> {
        match self {
            Values::Constant(value) => tensor_fill::fill(out, value)?,
            Values::Uniform => generator.fill(out, Uniform::new(0.0, 1.0)?)?,
            Values::Normal => generator.fill(out, Normal::new(0.0, 1.0)?)?,
        }
        Ok(())
    }

    fn check(self, values: &[f32]) -> Result<()> {
        // The possible values, and points of the distribution function.
        let (range, points): (_, &[(f32, f64)]) = match self {
            Values::Constant(value) => (value..=value, &[]),
            Values::Uniform => (0.0..=1f32.next_down(), &[(0.1, 0.1), (0.5, 0.5), (0.9, 0.9)]),
            Values::Normal => (-9.0..=9.0, &[(-2.0, 0.022750), (0.0, 0.5), (1.0, 0.841345)]),
        };
        if let Some(index) = values.iter().position(|x| !range.contains(x)) {
            bail!("element {index} is {}, outside {range:?}", values[index]);
        }
        let len = values.len() as f64;
        for &(point, want) in points {
            let share = values.iter().filter(|&&x| x < point).count() as f64 / len;
            let close = (share - want).abs() <= 6.0 * (want * (1.0 - want) / len).sqrt();
            ensure!(close, "a share of {share} is below {point}, not {want}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_takes_every_contestant_and_refuses_a_wrong_or_unwritten_result() -> Result<()> {
        for Case { name, values, peers } in CASES {
            let mut out = vec![f32::NAN; 100_000];
            for (_, mut fill) in peers() {
                out.fill(f32::NAN);
                fill(&mut out);
                values.check(&out)?;
            }
            out.fill(f32::NAN);
            assert!(values.check(&out).is_err(), "{name}");
            values.write(ViewMut::from_slice([out.len()], &mut out)?, &mut Generator::new(0))?;
            values.check(&out)?;
            out.iter_mut().for_each(|x| *x = 0.9 * *x + 0.01);
            assert!(values.check(&out).is_err(), "{name}");
        }
        Ok(())
    }
}

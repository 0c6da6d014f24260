//! Choosing the next token from its logits.

use anyhow::{Result, ensure};
use rand::RngExt;
use tensor_rand::Generator;

/// How tokens are drawn. The temperature applies first, then `top_k`, then `top_p`.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// What the logits are divided by. At 0, the likeliest token is always taken.
    pub temperature: f64,
    /// How many of the likeliest tokens are kept. At 0, all are.
    pub top_k: usize,
    /// The fewest of the likeliest tokens that have this share of the probability are kept.
    pub top_p: f64,
}

/// Draws tokens, with no allocation.
#[derive(Debug)]
pub struct Sampler {
    sampling: Sampling,
    /// The tokens in the running, each with its logit and then its weight.
    candidates: Vec<(f32, u32)>,
}

impl Sampler {
    /// A sampler for this many tokens.
    pub fn new(sampling: Sampling, vocabulary: usize) -> Sampler {
        Sampler { sampling, candidates: Vec::with_capacity(vocabulary) }
    }

    /// Fails if the logits are not all finite.
    pub fn draw(&mut self, logits: &[f32], generator: &mut Generator) -> Result<u32> {
        let Sampling { temperature, top_k, top_p } = self.sampling;
        ensure!(
            logits.iter().fold(true, |all, logit| all & logit.is_finite()),
            "the model's logits are not finite, so its weights are damaged or its cache has overflowed f16"
        );
        self.keep_likeliest(
            logits,
            if temperature == 0.0 {
                1
            } else if top_k == 0 {
                logits.len()
            } else {
                top_k
            },
        );
        let (top, likeliest) = self.candidates[0];
        if self.candidates.len() == 1 {
            return Ok(likeliest);
        }
        for (logit, _) in &mut self.candidates {
            *logit = ((f64::from(*logit) - f64::from(top)) / temperature).exp() as f32;
        }
        let totals = || {
            self.candidates.iter().scan(0.0, |total, &(weight, token)| {
                *total += f64::from(weight);
                Some((*total, token))
            })
        };
        let all = totals().last().map_or(0.0, |(total, _)| total);
        let kept =
            totals().map(|(total, _)| total).find(|&total| total >= top_p * all).unwrap_or(all);
        let drawn = generator.random::<f64>() * kept;
        Ok(totals().find(|&(total, _)| total > drawn).map_or(likeliest, |(_, token)| token))
    }

    /// Leaves the `count` likeliest tokens as the candidates, in order. A tie goes to the lower id.
    fn keep_likeliest(&mut self, logits: &[f32], count: usize) {
        let order = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        let (candidates, mut least) = (&mut self.candidates, f32::NEG_INFINITY);
        candidates.clear();
        for (&logit, token) in logits.iter().zip(0..) {
            if logit > least {
                candidates.push((logit, token));
                // Halving the list now and then lets most tokens fall at the first comparison.
                if candidates.len() / 2 == count {
                    least = candidates.select_nth_unstable_by(count - 1, order).1.0;
                    candidates.truncate(count);
                }
            }
        }
        candidates.sort_unstable_by(order);
        candidates.truncate(count);
    }
}

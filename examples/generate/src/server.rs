//! Serving many requests together. Each has a slot in the cache for as long as it runs.

use anyhow::{Result, ensure};
use tensor_rand::Generator;

use crate::model::Runner;
use crate::sampler::{Sampler, Sampling};

/// What a step has brought for one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// The request's next token.
    Token(u32),
    /// The model has ended its text.
    Ended,
    /// The text has been cut, at the limit on new tokens or at the end of the context.
    Cut,
}

/// A place in the cache.
#[derive(Debug)]
struct Slot {
    /// The prompt, and then what has been drawn. They stay when the request ends, for the next one that starts alike.
    tokens: Vec<u32>,
    /// How many of them are in the cache.
    cached: usize,
    request: Option<Request>,
    /// Whether the current step gives it logits.
    draws: bool,
}

#[derive(Debug)]
struct Request {
    id: usize,
    generator: Generator,
    /// The length at which its text is cut.
    limit: usize,
}

/// Fills each step with the tokens of the requests that it has. A step allocates nothing.
#[derive(Debug)]
pub struct Server {
    runner: Runner,
    sampler: Sampler,
    slots: Vec<Slot>,
}

impl Server {
    /// A server with no requests. The runner has room for a token and its logits for each slot.
    pub fn new(runner: Runner, sampling: Sampling) -> Server {
        let tokens = || Vec::with_capacity(runner.capacity.context + 1);
        let slot = |_| Slot { tokens: tokens(), cached: 0, request: None, draws: false };
        let slots = (0..runner.capacity.slots).map(slot).collect();
        Server { sampler: Sampler::new(sampling, runner.vocabulary), runner, slots }
    }

    /// The requests that have not ended.
    pub fn running(&self) -> usize {
        self.slots.iter().filter(|slot| slot.request.is_some()).count()
    }

    /// Starts a request for up to `most` new tokens, unless no slot is free. Its events come with `id`.
    pub fn admit(
        &mut self,
        id: usize,
        prompt: &[u32],
        most: usize,
        generator: Generator,
    ) -> Result<bool> {
        check_prompt(prompt, self.runner.capacity.context)?;
        let Some(slot) = self.slots.iter_mut().find(|slot| slot.request.is_none()) else {
            return Ok(false);
        };
        // The last token is always run, for its logits.
        let alike =
            slot.tokens[..slot.cached].iter().zip(prompt).take_while(|(a, b)| a == b).count();
        slot.cached = alike.min(prompt.len() - 1);
        slot.tokens.clear();
        slot.tokens.extend(prompt);
        let limit = prompt.len().saturating_add(most).min(self.runner.capacity.context + 1);
        slot.request = Some(Request { id, generator, limit });
        Ok(true)
    }

    /// Runs one step, and reports what it brings. A token for which `ends` is true ends its request.
    pub fn step(
        &mut self,
        ends: impl Fn(u32) -> bool,
        mut report: impl FnMut(usize, Event),
    ) -> Result<()> {
        // Each request is sure of one token, so a long prompt holds no other up. Prompts share the rest.
        let mut spare = self.runner.room() - self.running();
        for (number, slot) in
            self.slots.iter_mut().enumerate().filter(|(_, slot)| slot.request.is_some())
        {
            let more = (slot.tokens.len() - slot.cached - 1).min(spare);
            for position in slot.cached..=slot.cached + more {
                slot.draws = position + 1 == slot.tokens.len();
                self.runner.push(slot.tokens[position], number, position, slot.draws);
            }
            (slot.cached, spare) = (slot.cached + more + 1, spare - more);
        }
        let vocabulary = self.runner.vocabulary;
        let drawing = self.slots.iter_mut().filter(|slot| slot.request.is_some() && slot.draws);
        for (slot, logits) in drawing.zip(self.runner.step()?.chunks(vocabulary)) {
            let Some(mut request) = slot.request.take() else { continue };
            let token = self.sampler.draw(logits, &mut request.generator)?;
            if ends(token) {
                report(request.id, Event::Ended);
                continue;
            }
            slot.tokens.push(token);
            report(request.id, Event::Token(token));
            match slot.tokens.len() < request.limit {
                true => slot.request = Some(request),
                false => report(request.id, Event::Cut),
            }
        }
        Ok(())
    }
}

/// Fails unless a prompt has some tokens, and fits the context.
pub fn check_prompt(prompt: &[u32], context: usize) -> Result<()> {
    ensure!(!prompt.is_empty(), "it has no tokens");
    ensure!(
        prompt.len() <= context,
        "it has {} tokens, and the context is {context}",
        prompt.len()
    );
    Ok(())
}

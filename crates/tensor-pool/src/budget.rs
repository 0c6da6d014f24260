//! Placing the requested tensors, with as many evictions as it takes to meet a budget.

use std::ops::Range;

use tensor_core::{Result, bail};

use crate::block::{Block, peak, total_bytes};
use crate::evict::{Buffer, Evictions, Interval};
use crate::requests::Request;
use crate::schedule::LiveRange;
use crate::{Lifespan, Placement, Planner, Requests};

/// The tensors that need room in the arena, as buffers whose uses are counted in ticks.
pub(crate) struct ArenaBuffers {
    pub buffers: Vec<Buffer>,
    /// The request behind each buffer.
    sources: Vec<Source>,
    /// The step of each tick. A persistent tensor that no step uses still needs a place in which the
    /// caller can reach it, so each has a step of its own, which never runs.
    steps: Vec<usize>,
    /// The first of the steps that never run.
    end: usize,
}

struct Source {
    /// The index among the requests.
    tensor: usize,
    validity: Range<usize>,
}

impl ArenaBuffers {
    /// Each size is rounded up to a multiple of `align`.
    pub fn of(requests: &Requests, align: usize) -> Result<ArenaBuffers> {
        let mut steps =
            Vec::from_iter(requests.tensors.iter().flat_map(|x| x.uses.keys().copied()));
        steps.push(0);
        steps.sort_unstable();
        steps.dedup();
        let (mut buffers, mut sources, end) = (Vec::new(), Vec::new(), requests.steps().max(1));
        for (index, request) in requests.tensors.iter().enumerate() {
            let validity = requests.validity_of(request);
            if request.lifespan == Lifespan::External || request.bytes == 0 || validity.is_empty() {
                continue;
            }
            let tick = |step: &usize| steps.partition_point(|other| other < step);
            let mut uses = Vec::from_iter(request.uses.keys().map(tick));
            if uses.is_empty() {
                let own = steps[steps.len() - 1] + 1;
                if own == usize::MAX {
                    bail!(Overflow, "plan: the steps leave no number for {:?}", request.name);
                }
                uses.push(steps.len());
                steps.push(own);
            }
            let persistent = request.lifespan == Lifespan::Persistent;
            buffers.push(Buffer { bytes: request.bytes.next_multiple_of(align), uses, persistent });
            sources.push(Source { tensor: index, validity });
        }
        total_bytes(buffers.iter().map(|buffer| buffer.bytes))?;
        Ok(ArenaBuffers { buffers, sources, steps, end })
    }

    fn evictions(&self, always: bool) -> Evictions<'_> {
        Evictions::new(&self.buffers, self.steps.len(), always)
    }

    /// Places every buffer for the whole of its validity.
    pub fn place_all(&self, planner: &dyn Planner) -> Result<(Placement, Vec<LiveRange>)> {
        self.place(&self.evictions(false), planner, None)
    }

    /// Tries plans that move more and more, until one fits.
    pub fn fit(
        &self,
        requests: &Requests,
        planner: &dyn Planner,
        budget: usize,
    ) -> Result<(Placement, Vec<LiveRange>)> {
        let needs = self.evictions(true).loads();
        let least = needs.iter().copied().max().unwrap_or(0);
        if budget < least {
            let tick = needs.iter().position(|&need| need == least).unwrap_or(0);
            let used = self
                .buffers
                .iter()
                .zip(&self.sources)
                .filter(|(buffer, _)| buffer.uses.contains(&tick));
            let largest =
                used.map(|(_, source)| &requests.tensors[source.tensor]).max_by_key(|x| x.bytes);
            let Request { name, bytes, .. } = largest.expect("the need is some tensor's");
            let why = match self.steps[tick] {
                step if step < self.end => {
                    format!("step {step} needs that much, of which {name:?} takes {bytes}")
                }
                _ => format!("{name:?} needs that much to be lent between iterations"),
            };
            bail!(
                OutOfMemory,
                "plan: the budget is {budget} bytes, and the least that would work is {least}: {why}"
            );
        }
        // Aiming below the budget leaves the planner room for holes. The first step down is small,
        // since a little less room can mean moving a large tensor. A lead lets transfers overlap with
        // steps, so it is given up last.
        let aims = [1, 0].into_iter().flat_map(|lead| {
            [256, 255, 248, 224, 192, 0].map(|part| (budget / 256 * part + budget % 256, lead))
        });
        let partly =
            aims.map(|(aim, lead)| Evictions::within(&self.buffers, self.steps.len(), aim, lead));
        let mut tried = Vec::new();
        for evictions in [self.evictions(false)].into_iter().chain(partly) {
            let blocks = self.blocks(&evictions.intervals(), &evictions);
            if peak(&blocks).bytes <= budget && tried != blocks {
                let (placement, live_ranges) = self.place(&evictions, planner, Some(budget))?;
                if placement.bytes() <= budget {
                    return Ok((placement, live_ranges));
                }
                tried = blocks;
            }
        }
        let (placement, live_ranges) = self.place(&self.evictions(true), planner, Some(budget))?;
        placement.check_fits(budget).map(|()| (placement, live_ranges))
    }

    fn blocks(&self, intervals: &[Interval], evictions: &Evictions<'_>) -> Vec<Block> {
        // A persistent tensor that never leaves must be clear of every live range, even one past the end.
        let evicted = intervals.iter().filter(|interval| evictions.leaves(interval.buffer));
        let end = evicted
            .map(|interval| self.steps[interval.ticks.end - 1] + 1)
            .fold(self.end, usize::max);
        let block = |Interval { buffer, ticks, .. }: &Interval| {
            let steps = match evictions.leaves(*buffer) {
                true => self.steps[ticks.start]..self.steps[ticks.end - 1] + 1,
                false if self.buffers[*buffer].persistent => 0..end,
                false => self.sources[*buffer].validity.clone(),
            };
            Block::new(steps, self.buffers[*buffer].bytes)
        };
        intervals.iter().map(block).collect()
    }

    fn place(
        &self,
        evictions: &Evictions<'_>,
        planner: &dyn Planner,
        budget: Option<usize>,
    ) -> Result<(Placement, Vec<LiveRange>)> {
        let intervals = evictions.intervals();
        let live_range = |Interval { buffer, uses, .. }: &Interval| {
            let step = |place: usize| self.steps[self.buffers[*buffer].uses[place]];
            let (tensor, used) =
                (self.sources[*buffer].tensor, step(uses.start)..step(uses.end - 1) + 1);
            LiveRange {
                tensor,
                used,
                offloaded: evictions.leaves(*buffer),
                fetches: false,
                keeps: false,
            }
        };
        let placement = Placement::new(self.blocks(&intervals, evictions), planner, budget)?;
        Ok((placement, intervals.iter().map(live_range).collect()))
    }
}

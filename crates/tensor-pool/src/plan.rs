//! Requests with their places, and the transfers that keep them within a budget.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use tensor_core::{Element, Result, bail};

use crate::block::{Block, peak, total_bytes};
use crate::evict::{Absences, Tenant, Visit};
use crate::requests::Request;
use crate::schedule::{Schedule, Stay};
use crate::{Handle, Lifespan, Placement, Planner, Requests};

/// Where every tensor lies at every step. It owns no memory, is cheap to clone, and can serve any
/// number of [`Pool`](crate::Pool)s.
#[derive(Clone)]
pub struct Plan(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub requests: Requests,
    /// A block for each of the schedule's stays.
    pub placement: Placement,
    pub schedule: Schedule,
    bytes_without_reuse: usize,
}

impl Plan {
    /// Every tensor starts at a multiple of this many bytes, and its size is rounded up to one.
    pub const ALIGN: usize = 64;

    pub(crate) fn new(
        requests: Requests,
        planner: &dyn Planner,
        budget: Option<usize>,
    ) -> Result<Plan> {
        let layout = Tenancy::of(&requests)?;
        let (placement, stays) = match budget {
            None => layout.place(&layout.absences(false), planner, None)?,
            Some(budget) => layout.fit(&requests, planner, budget)?,
        };
        if let Some(offset) = placement.offsets().iter().find(|x| !x.is_multiple_of(Plan::ALIGN)) {
            bail!(
                InvalidArgument,
                "plan: the planner's offset {offset} is not a multiple of {}",
                Plan::ALIGN
            );
        }
        let (schedule, placement) = Schedule::new(&requests, stays, placement)?;
        let bytes_without_reuse = layout.tenants.iter().map(|tenant| tenant.bytes).sum();
        Ok(Plan(Arc::new(Inner { requests, placement, schedule, bytes_without_reuse })))
    }

    /// The requests as they were when the plan was made.
    pub fn requests(&self) -> &Requests {
        &self.0.requests
    }

    /// The size of the arena, which is all that a pool allocates on its device.
    pub fn bytes(&self) -> usize {
        self.0.placement.bytes()
    }

    /// The largest sum of the sizes that are in the arena together.
    pub fn lower_bound(&self) -> usize {
        self.0.placement.lower_bound()
    }

    /// What the tensors would take if each had memory of its own. External ones take none.
    pub fn bytes_without_reuse(&self) -> usize {
        self.0.bytes_without_reuse
    }

    /// The room that offloaded tensors need, in a file or on another device. Zero if none is offloaded.
    pub fn offload_bytes(&self) -> usize {
        self.0.schedule.swap_bytes
    }

    /// The bytes that an iteration moves out of the arena. A tensor that has not changed since it
    /// came in is not moved again.
    pub fn bytes_out(&self) -> u64 {
        self.0.schedule.bytes_out
    }

    /// The bytes that an iteration brings back, once every persistent tensor has a value.
    pub fn bytes_in(&self) -> u64 {
        self.0.schedule.bytes_in
    }

    /// Whether the tensor, or the view's source, ever leaves the arena. Fails for a handle from
    /// another pool.
    pub fn is_offloaded<T: Element>(&self, tensor: Handle<T>) -> Result<bool> {
        self.0.requests.get("is_offloaded", &tensor.0)?;
        Ok(self.0.schedule.homes[tensor.0.tensor].swap.is_some())
    }

    /// A picture of address against step, with names on hover.
    pub fn to_svg(&self) -> String {
        let Inner { requests, placement, schedule, .. } = &*self.0;
        placement.to_svg(|block| &requests.tensors[schedule.stays[block].tensor].name)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("bytes", &self.bytes())
            .field("lower_bound", &self.lower_bound())
            .field("bytes_without_reuse", &self.bytes_without_reuse())
            .field("bytes_out", &self.bytes_out())
            .field("bytes_in", &self.bytes_in())
            .finish()
    }
}

/// The tensors that need room in the arena.
struct Tenancy {
    tenants: Vec<Tenant>,
    /// The index among the requests, and the validity, of each.
    sources: Vec<(usize, Range<usize>)>,
    /// The step of each tick. A persistent tensor that no step uses still needs a place in which the
    /// caller can reach it, so each has a step of its own, which never runs.
    steps: Vec<usize>,
    /// The first of those.
    end: usize,
}

impl Tenancy {
    fn of(requests: &Requests) -> Result<Tenancy> {
        let mut steps =
            Vec::from_iter(requests.tensors.iter().flat_map(|x| x.uses.keys().copied()));
        steps.push(0);
        steps.sort_unstable();
        steps.dedup();
        let (mut tenants, mut sources, end) = (Vec::new(), Vec::new(), requests.steps().max(1));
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
            tenants.push(Tenant {
                bytes: request.bytes.next_multiple_of(Plan::ALIGN),
                uses,
                persistent,
            });
            sources.push((index, validity));
        }
        total_bytes(tenants.iter().map(|tenant| tenant.bytes))?;
        Ok(Tenancy { tenants, sources, steps, end })
    }

    fn absences(&self, always: bool) -> Absences<'_> {
        Absences::new(&self.tenants, self.steps.len(), always)
    }

    /// Tries plans that move more and more, until one fits.
    fn fit(
        &self,
        requests: &Requests,
        planner: &dyn Planner,
        budget: usize,
    ) -> Result<(Placement, Vec<Stay>)> {
        let needs = self.absences(true).loads();
        let least = needs.iter().copied().max().unwrap_or(0);
        if budget < least {
            let tick = needs.iter().position(|&need| need == least).unwrap_or(0);
            let used = self.tenants.iter().zip(&self.sources).filter(|x| x.0.uses.contains(&tick));
            let largest = used.map(|x| &requests.tensors[x.1.0]).max_by_key(|x| x.bytes);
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
            aims.map(|(aim, lead)| Absences::within(&self.tenants, self.steps.len(), aim, lead));
        let mut tried = Vec::new();
        for absences in [self.absences(false)].into_iter().chain(partly) {
            let blocks = self.blocks(&absences.visits(), &absences);
            if peak(&blocks).0 <= budget && tried != blocks {
                let placed = self.place(&absences, planner, Some(budget))?;
                if placed.0.bytes() <= budget {
                    return Ok(placed);
                }
                tried = blocks;
            }
        }
        let placed = self.place(&self.absences(true), planner, Some(budget))?;
        placed.0.check_fits(budget).map(|()| placed)
    }

    fn blocks(&self, visits: &[Visit], absences: &Absences<'_>) -> Vec<Block> {
        // A persistent tensor that never leaves must be clear of every stay, even one past the end.
        let stays = visits.iter().filter(|visit| absences.leaves(visit.tenant));
        let end = stays.map(|visit| self.steps[visit.ticks.end - 1] + 1).fold(self.end, usize::max);
        let block = |Visit { tenant, ticks, .. }: &Visit| {
            let steps = match absences.leaves(*tenant) {
                true => self.steps[ticks.start]..self.steps[ticks.end - 1] + 1,
                false if self.tenants[*tenant].persistent => 0..end,
                false => self.sources[*tenant].1.clone(),
            };
            Block::new(steps, self.tenants[*tenant].bytes)
        };
        visits.iter().map(block).collect()
    }

    fn place(
        &self,
        absences: &Absences<'_>,
        planner: &dyn Planner,
        budget: Option<usize>,
    ) -> Result<(Placement, Vec<Stay>)> {
        let visits = absences.visits();
        let stay = |Visit { tenant, uses, .. }: &Visit| {
            let step = |place: usize| self.steps[self.tenants[*tenant].uses[place]];
            let (tensor, used) =
                (self.sources[*tenant].0, step(uses.start)..step(uses.end - 1) + 1);
            Stay { tensor, used, offloaded: absences.leaves(*tenant), fetches: false, keeps: false }
        };
        let placement = Placement::new(self.blocks(&visits, absences), planner, budget)?;
        Ok((placement, visits.iter().map(stay).collect()))
    }
}

//! Requests with their places, and the transfers that keep them within a budget.

use std::fmt;
use std::sync::Arc;

use tensor_core::{Element, Result, bail};

use crate::budget::ArenaBuffers;
use crate::schedule::Schedule;
use crate::{Handle, Placement, Planner, Requests};

/// Where every tensor lies at every step. It owns no memory, is cheap to clone, and can serve any
/// number of [`Pool`](crate::Pool)s.
#[derive(Clone)]
pub struct Plan {
    pub(crate) parts: Arc<PlanParts>,
}

pub(crate) struct PlanParts {
    pub requests: Requests,
    /// A block for each of the schedule's live ranges.
    pub placement: Placement,
    pub schedule: Schedule,
    bytes_without_reuse: usize,
}

impl Requests {
    /// Places every tensor in one arena.
    ///
    /// # Errors
    /// Fails if the sizes overflow, or if the planner's answer is not valid.
    pub fn plan(&self, planner: &dyn Planner) -> Result<Plan> {
        Plan::new(self.snapshot(), planner, None)
    }

    /// As [`Requests::plan`], in an arena of at most `budget` bytes. If the tensors do not fit, idle
    /// ones are offloaded. The planner runs up to 14 times, with more offloaded each time that it misses.
    ///
    /// # Errors
    /// Fails as [`Requests::plan`] does, or if the budget is less than one step needs, and then
    /// says which step and how much.
    pub fn plan_within(&self, budget: usize, planner: &dyn Planner) -> Result<Plan> {
        Plan::new(self.snapshot(), planner, Some(budget))
    }
}

impl Plan {
    /// Every tensor starts at a multiple of this many bytes, and its size is rounded up to one.
    pub const ALIGN: usize = 64;

    fn new(requests: Requests, planner: &dyn Planner, budget: Option<usize>) -> Result<Plan> {
        let problem = ArenaBuffers::of(&requests, Plan::ALIGN)?;
        let (placement, live_ranges) = match budget {
            None => problem.place_all(planner)?,
            Some(budget) => problem.fit(&requests, planner, budget)?,
        };
        if let Some(offset) = placement.offsets().iter().find(|x| !x.is_multiple_of(Plan::ALIGN)) {
            bail!(
                InvalidArgument,
                "plan: the planner's offset {offset} is not a multiple of {}",
                Plan::ALIGN
            );
        }
        let (schedule, placement) = Schedule::new(&requests, live_ranges, placement)?;
        let bytes_without_reuse = problem.buffers.iter().map(|buffer| buffer.bytes).sum();
        Ok(Plan {
            parts: Arc::new(PlanParts { requests, placement, schedule, bytes_without_reuse }),
        })
    }

    /// The requests as they were when the plan was made.
    pub fn requests(&self) -> &Requests {
        &self.parts.requests
    }

    /// The size of the arena, which is all that a pool allocates on its device.
    pub fn bytes(&self) -> usize {
        self.parts.placement.bytes()
    }

    /// The largest sum of the sizes that are in the arena together.
    pub fn lower_bound(&self) -> usize {
        self.parts.placement.lower_bound()
    }

    /// What the tensors would take if each had memory of its own. External ones take none.
    pub fn bytes_without_reuse(&self) -> usize {
        self.parts.bytes_without_reuse
    }

    /// The room that offloaded tensors need, in a file or on another device. Zero if none is offloaded.
    pub fn offload_bytes(&self) -> usize {
        self.parts.schedule.swap_bytes
    }

    /// The bytes that an iteration moves out of the arena. A tensor that has not changed since it
    /// came in is not moved again.
    pub fn bytes_out(&self) -> u64 {
        self.parts.schedule.bytes_out
    }

    /// The bytes that an iteration brings back, once every persistent tensor has a value.
    pub fn bytes_in(&self) -> u64 {
        self.parts.schedule.bytes_in
    }

    /// Whether the tensor, or the view's source, ever leaves the arena.
    ///
    /// # Errors
    /// Fails for a handle from another pool.
    pub fn is_offloaded<T: Element>(&self, tensor: Handle<T>) -> Result<bool> {
        self.parts.requests.get("is_offloaded", &tensor.window)?;
        Ok(self.parts.schedule.locations[tensor.window.tensor].swap.is_some())
    }

    /// A picture of address against step, with names on hover.
    pub fn to_svg(&self) -> String {
        let PlanParts { requests, placement, schedule, .. } = &*self.parts;
        placement.to_svg(|block| &requests.tensors[schedule.live_ranges[block].tensor].name)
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

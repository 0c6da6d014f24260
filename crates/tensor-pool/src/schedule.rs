//! What a pool does before each step.

use std::collections::BTreeMap;
use std::ops::Range;

use tensor_core::Result;

use crate::block::{Block, Event, events};
use crate::{Greedy, Lifespan, Placement, Requests};

/// One unbroken range of steps that a tensor spends in the arena.
pub(crate) struct LiveRange {
    pub tensor: usize,
    /// The steps from the tensor's first use in this range to its last.
    pub used: Range<usize>,
    /// Whether the tensor ever leaves the arena.
    pub offloaded: bool,
    /// Whether the range begins by bringing the value back.
    pub fetches: bool,
    /// Whether the value is needed after the range.
    pub keeps: bool,
}

/// Where one tensor can be.
#[derive(Clone, Default)]
pub(crate) struct Location {
    pub validity: Range<usize>,
    /// Its first live range, if it needs room in the arena.
    pub live_range: Option<usize>,
    /// Its offset in the swap space, if it is offloaded.
    pub swap: Option<usize>,
}

/// What a pool does to an offloaded tensor. Before one step, the actions come in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Action {
    /// Starts moving the value out, if it has changed.
    Save,
    /// Waits for the save, and gives up the place.
    Leave,
    /// Takes the place, and starts bringing the value back if it is wanted.
    Arrive,
    /// Waits until the value is back, for a step that reads it.
    Need,
    /// Waits until nothing else writes the place, for a step that does.
    Claim,
}

/// An action on a live range, which is done before `step`.
#[derive(Clone, Copy)]
pub(crate) struct Scheduled {
    pub step: usize,
    pub action: Action,
    pub live_range: usize,
}

pub(crate) struct Schedule {
    pub live_ranges: Vec<LiveRange>,
    pub locations: Vec<Location>,
    /// In the order in which they are done. Only offloaded tensors have any.
    pub actions: Vec<Scheduled>,
    pub swap_bytes: usize,
    pub bytes_out: u64,
    pub bytes_in: u64,
}

impl Schedule {
    /// `placement` has a block for each live range. It comes back with room for the transfers to overlap.
    pub fn new(
        requests: &Requests,
        mut live_ranges: Vec<LiveRange>,
        placement: Placement,
    ) -> Result<(Schedule, Placement)> {
        let location =
            |request| Location { validity: requests.validity_of(request), ..Location::default() };
        let mut locations = Vec::from_iter(requests.tensors.iter().map(location));
        let (mut bytes_out, mut bytes_in) = (0u64, 0u64);
        for (index, live_range) in live_ranges.iter_mut().enumerate() {
            let request = &requests.tensors[live_range.tensor];
            let first = *locations[live_range.tensor].live_range.get_or_insert(index) == index;
            if !live_range.offloaded {
                continue;
            }
            let persistent = request.lifespan == Lifespan::Persistent;
            let read_from = |step| request.uses.range(step..).next().is_some_and(|(_, x)| x.reads);
            live_range.fetches = read_from(live_range.used.start) && (persistent || !first);
            live_range.keeps = persistent || read_from(live_range.used.end);
            let changes = request.uses.range(live_range.used.clone()).any(|(_, x)| x.writes);
            let bytes = |moved: bool| if moved { request.bytes as u64 } else { 0 };
            bytes_in = bytes_in.saturating_add(bytes(live_range.fetches));
            bytes_out = bytes_out.saturating_add(bytes(live_range.keeps && changes));
        }

        let offloaded = Vec::from_iter(
            (0..locations.len())
                .filter(|&i| locations[i].live_range.is_some_and(|s| live_ranges[s].offloaded)),
        );
        let outside =
            |&i: &usize| Block::new(locations[i].validity.clone(), requests.tensors[i].bytes);
        let swap = Placement::new(offloaded.iter().map(outside).collect(), &Greedy, None)?;
        offloaded
            .iter()
            .zip(swap.offsets())
            .for_each(|(&i, &offset)| locations[i].swap = Some(offset));

        let placement = if offloaded.is_empty() {
            placement
        } else {
            stretch(&placement, &live_ranges, &locations)?
        };
        let mut actions = Vec::new();
        for (index, (live_range, block)) in live_ranges
            .iter()
            .zip(placement.blocks())
            .enumerate()
            .filter(|(_, (live_range, _))| live_range.offloaded)
        {
            let mut add =
                |step, action| actions.push(Scheduled { step, action, live_range: index });
            add(block.steps.start, Action::Arrive);
            for (&step, used) in
                requests.tensors[live_range.tensor].uses.range(live_range.used.clone())
            {
                add(step, if used.reads { Action::Need } else { Action::Claim });
            }
            if live_range.keeps {
                add(live_range.used.end, Action::Save);
            }
            add(block.steps.end, Action::Leave);
        }
        // Of the transfers that can start together, the one that is needed soonest goes first.
        actions.sort_by_key(|&Scheduled { step, action, live_range }| {
            (step, action, live_ranges[live_range].used.start)
        });
        Ok((
            Schedule {
                live_ranges,
                locations,
                actions,
                swap_bytes: swap.bytes(),
                bytes_out,
                bytes_in,
            },
            placement,
        ))
    }
}

/// Lengthens the live ranges into steps at which their places are free anyway: backwards, so that fetching
/// starts as early as it can, and then forwards, so that saving has as long as it can.
fn stretch(
    placement: &Placement,
    live_ranges: &[LiveRange],
    locations: &[Location],
) -> Result<Placement> {
    let (mut blocks, offsets) = (placement.blocks().to_vec(), placement.offsets());
    for backwards in [true, false] {
        // Mirrored, the second pass is the same as the first.
        let mirror =
            |steps: &Range<usize>| if backwards { steps.clone() } else { !steps.end..!steps.start };
        let seen = Vec::from_iter(
            blocks.iter().map(|block| Block::new(mirror(&block.steps), block.bytes)),
        );
        // From each key up to the next, the step since which those bytes have been free.
        let mut free_since = BTreeMap::from([(0, 0)]);
        let mut left =
            Vec::from_iter(locations.iter().map(|location| mirror(&location.validity).start));
        for Event { block, .. } in events(&seen).into_iter().filter(|event| event.starts) {
            let (LiveRange { tensor, fetches, keeps, .. }, steps) =
                (&live_ranges[block], &seen[block].steps);
            let free = occupy(
                &mut free_since,
                offsets[block]..offsets[block] + seen[block].bytes,
                steps.end,
            );
            let earliest = free.max(std::mem::replace(&mut left[*tensor], steps.end));
            if if backwards { *fetches } else { *keeps } {
                blocks[block].steps = mirror(&(earliest.min(steps.start)..steps.end));
            }
        }
    }
    Placement::checked(blocks, offsets.to_vec())
}

/// Marks `bytes` as taken until `end`, and returns the step since which all of them were free.
fn occupy(free_since: &mut BTreeMap<usize, usize>, bytes: Range<usize>, end: usize) -> usize {
    let at = |map: &BTreeMap<usize, usize>, byte| {
        map.range(..=byte).next_back().map_or(0, |(_, &step)| step)
    };
    let (mut since, above) = (at(free_since, bytes.start), at(free_since, bytes.end));
    while let Some((&key, &step)) = free_since.range(bytes.clone()).next() {
        since = since.max(step);
        free_since.remove(&key);
    }
    free_since.extend([(bytes.start, end), (bytes.end, above)]);
    since
}

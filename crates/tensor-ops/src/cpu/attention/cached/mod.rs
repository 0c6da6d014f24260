//! Attention over a cache, where each sequence has a slot and a length.
//!
//! A *row* is one query of one head. Its keys are cut into chunks at fixed places. Each chunk gives a *share*, from
//! sums that run in the order of the elements, and the shares are merged in their order. So a row's bits do not depend
//! on the rows beside it, or on which thread has a chunk. Neighbouring rows that have the same keys read them once.

mod chunk;
mod multiply;
mod plan;
mod rows;

use std::ops::Range;

use tensor_core::__private::SendPtr;
use tensor_core::backend::Work;
use tensor_core::{Cpu, Element, Result, with_float};
use tensor_simd::{Lanes, Simd, dispatch};

use crate::backend::AttentionArgs;
use chunk::{Chunk, merge};
use plan::{CHUNK, MOST_ROWS, Part, Plan, TILE};
use rows::Rows;

/// The multiply-adds that are worth a thread.
const GRAIN: usize = 1 << 15;
/// The tasks that keep a thread busy when they differ in size.
const TASKS_PER_THREAD: usize = 4;

pub(super) fn work_bytes(cpu: &Cpu, args: &AttentionArgs<'_>) -> Result<usize> {
    cpu.start_threads();
    Plan::new(cpu, args).map(|plan| plan.shared_bytes + plan.bytes * cpu.threads())
}

/// Some rows of one head of the keys, and one of the equal parts of their chunks.
struct Task<'a> {
    plan: &'a Plan,
    rows: &'a Rows<'a>,
    head: usize,
    range: Range<usize>,
    part: usize,
    parts: usize,
    /// With several parts, every chunk's share of every row, which are merged afterwards.
    shares: *mut u8,
    memory: *mut u8,
}

/// # Safety
/// As for [`CpuKernel::run`](crate::backend::CpuKernel::run), and the arguments have slots and lengths.
pub(super) unsafe fn run(cpu: &Cpu, args: &AttentionArgs<'_>, mut work: Work<'_>) -> Result<()> {
    // SAFETY: the op has checked the slots and the lengths.
    let (plan, rows) = (&Plan::new(cpu, args)?, &unsafe { Rows::new(args) });
    let (longest, all_keys) = rows.lengths().fold((0, 0), |(most, all), x| (x.max(most), all + x));
    let work_each = rows.heads * rows.per_sequence() * (plan.d + plan.dv);
    let threads = (all_keys.saturating_mul(work_each) / GRAIN).clamp(1, cpu.threads());
    let wanted = if threads == 1 { 1 } else { TASKS_PER_THREAD * threads };
    let unit = rows.group.min(MOST_ROWS);
    let block = (rows.count * rows.heads / wanted).clamp(unit, MOST_ROWS) / unit * unit;
    let blocks = rows.count.div_ceil(block);
    let parts = match plan.can_split(rows.count * rows.heads) {
        true => wanted.div_ceil(blocks * rows.heads).min(longest.div_ceil(CHUNK)).max(1),
        false => 1,
    };
    let lease = work.take(if parts > 1 { plan.shared_bytes } else { 0 })?;
    let shares = SendPtr::new(lease.ptr());
    let team = work.take_team(cpu, threads, plan.bytes)?;
    let [attend, finish]: [unsafe fn(&Task<'_>); 2] = dispatch!(cpu.isa(), S => with_float!(args.k.dtype(), C => [attend::<S, C>, finish::<S, C>]));
    let task = |index: usize, part, memory| {
        let first = index % blocks * block;
        let range = first..rows.count.min(first + block);
        Task { plan, rows, head: index / blocks, range, part, parts, shares: shares.get(), memory }
    };
    // SAFETY: the kernels were chosen for the cache's type, and each thread has the plan's bytes. No two tasks have
    // the same chunks of a row, and all have ended before the shares are merged.
    unsafe {
        team.run(rows.heads * blocks * parts, |i, memory| {
            attend(&task(i / parts, i % parts, memory))
        });
        if parts > 1 {
            team.run(rows.heads * blocks, |i, memory| finish(&task(i, 0, memory)));
        }
    }
    Ok(())
}

impl Task<'_> {
    /// The share of this many rows from the first in one of the thread's parts.
    fn share<R>(&self, part: Part, row: usize) -> *mut R {
        self.plan.part::<R>(self.memory, part).wrapping_add(row * self.plan.share_pitch)
    }

    /// One chunk's share of a row, among those that all threads write. A chunk's rows are neighbours.
    fn shared<R>(&self, row: usize, chunk: usize) -> *mut R {
        let index = (chunk * self.rows.heads + self.head) * self.rows.count + row;
        self.shares.cast::<R>().wrapping_add(index * self.plan.share_pitch)
    }
}

/// Computes the task's shares. With one part, it also merges them and writes the results.
///
/// # Safety
/// The task is one that [`run`] made, and the cache holds `C`s.
unsafe fn attend<S: Simd, C: Lanes<Real: Element> + Element>(task: &Task<'_>) {
    let Task { plan, rows, head, part, parts, memory, .. } = *task;
    let (mut reaches, mut first) = ([0; MOST_ROWS], task.range.start);
    while first < task.range.end {
        let (slot, count) = rows.run(first..task.range.end, &mut reaches);
        let (reaches, queries) = (&reaches[..count], plan.part::<C::Real>(memory, Part::Queries));
        let longest = reaches.iter().copied().max().unwrap_or(0);
        let chunks = longest.div_ceil(CHUNK);
        // SAFETY: the plan has room for the queries and the totals of a task's rows, and for a tile's shares. Each is
        // written before it is read. The slot has `longest` keys.
        unsafe {
            for i in 0..count {
                rows.read_query(head, first + i, queries.add(i * plan.d));
                chunk::clear(plan, task.share::<C::Real>(Part::Totals, i));
            }
            for index in chunks * part / parts..chunks * (part + 1) / parts {
                let keys = index * CHUNK..longest.min((index + 1) * CHUNK);
                let chunk = Chunk::<C>::read::<S>(plan, rows.cache(slot, head), keys, memory);
                for (top, reaches) in (0..).step_by(TILE).zip(reaches.chunks(TILE)) {
                    let to = if parts > 1 {
                        task.shared(first + top, index)
                    } else {
                        task.share(Part::Shares, 0)
                    };
                    let adjust = |i, scores: &mut [C::Real]| {
                        rows.adjust(head, first + top + i, index * CHUNK, scores)
                    };
                    chunk.shares::<S>(queries.add(top * plan.d), reaches, &adjust, to);
                    if parts == 1 {
                        merge::<S, C::Real>(plan, reaches.len(), to, task.share(Part::Totals, top));
                    }
                }
            }
            for i in 0..if parts == 1 { count } else { 0 } {
                rows.write_result::<C>(plan, head, first + i, task.share(Part::Totals, i));
            }
        }
        first += count;
    }
}

/// Merges the shares of the task's rows, and writes the results.
///
/// # Safety
/// As for [`attend`], which has run for every part.
unsafe fn finish<S: Simd, C: Lanes<Real: Element> + Element>(task: &Task<'_>) {
    let Task { plan, rows, head, .. } = *task;
    let total = task.share::<C::Real>(Part::Totals, 0);
    for row in task.range.clone() {
        // SAFETY: a share has been written for each chunk that the row reaches.
        unsafe {
            chunk::clear(plan, total);
            for index in 0..rows.reach(row).div_ceil(CHUNK) {
                merge::<S, C::Real>(plan, 1, task.shared(row, index), total);
            }
            rows.write_result::<C>(plan, head, row, total);
        }
    }
}

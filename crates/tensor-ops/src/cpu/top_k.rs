//! The greatest elements of each row.
//!
//! A row is read once. Its candidates gather in a buffer, which is cut back to the best `k` whenever it
//! is full, and from then on only an element above the worst of those gets in.

use std::cmp::Reverse;
use std::mem::MaybeUninit;

use tensor_core::backend::Work;
use tensor_core::{Cpu, Element, Result, with_element};

use super::key::key;
use super::rows::GRAIN;
use crate::backend::{CpuKernel, TopKArgs, starts};

/// The least room for candidates, so that a small `k` does not cut the buffer back too often.
const LEAST_ROOM: usize = 32;

/// An element of a row. The better of two is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    key: Reverse<u64>,
    index: usize,
}

/// How a call is shared out. No number here grows as the sizes shrink.
struct Shares {
    threads: usize,
    /// The candidates that each thread has room for: the whole row, or else more than `k`.
    room: usize,
}

impl Shares {
    fn of(cpu: &Cpu, &TopKArgs { x, axis, values, .. }: &TopKArgs<'_>) -> Shares {
        let (all, len) = (x.layout().len(), x.shape()[axis]);
        Shares {
            threads: (all / GRAIN).min(all / len.max(1)).clamp(1, cpu.threads()),
            room: values.shape()[axis].saturating_mul(2).max(LEAST_ROOM).min(len),
        }
    }

    fn bytes_each(&self) -> usize {
        self.room.saturating_mul(size_of::<Candidate>()).div_ceil(64).saturating_mul(64)
    }
}

impl CpuKernel for TopKArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        let shares = Shares::of(cpu, self);
        Ok(shares.bytes_each().saturating_mul(shares.threads))
    }

    unsafe fn run(&self, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
        let (TopKArgs { x, axis, values, indices }, shares) = (*self, Shares::of(cpu, self));
        let rows = starts([x, values, indices], axis);
        let row: unsafe fn(&TopKArgs<'_>, [isize; 3], &mut [Candidate]) =
            with_element!(x.dtype(), T => row::<T>);
        let (count, per_task) = (rows.count(), GRAIN.div_ceil(x.shape()[axis]));
        let team = work.take_team(cpu, shares.threads, shares.bytes_each())?;
        team.run(count.div_ceil(per_task), |task, lent| {
            // SAFETY: the memory is this task's alone, is aligned, and has room for the candidates, which
            // are written before they are taken as such.
            let buffer = unsafe {
                lent.cast::<MaybeUninit<Candidate>>().write_bytes(0, shares.room);
                std::slice::from_raw_parts_mut(lent.cast::<Candidate>(), shares.room)
            };
            for number in task * per_task..count.min((task + 1) * per_task) {
                // SAFETY: `T` is the type of `x`, the offsets are those of a row, and no other task has it.
                unsafe { row(self, rows.offsets(number), buffer) };
            }
        });
        Ok(())
    }
}

/// Writes the results of the row that starts at these offsets in `x`, the values and the indices.
///
/// # Safety
/// `x` holds written `T`s, and nothing else uses this row's results.
unsafe fn row<T: Element>(args: &TopKArgs<'_>, starts: [isize; 3], buffer: &mut [Candidate]) {
    let (TopKArgs { x, axis, values, indices }, [in_x, in_values, in_indices]) = (*args, starts);
    let [step, value_step, index_step] = [x, values, indices].map(|view| view.strides()[axis]);
    // SAFETY: every index that is asked for is below the length of the row.
    let read =
        |index: usize| unsafe { x.ptr().cast::<T>().offset(in_x + index as isize * step).read() };
    let keys = (0..x.shape()[axis]).map(|index| key(read(index)));
    for (place, best) in (0isize..).zip(select(keys, values.shape()[axis], buffer)) {
        // SAFETY: `select` gives no more candidates than each of the two rows has places.
        unsafe {
            values.ptr().cast::<T>().offset(in_values + place * value_step).write(read(best.index));
            indices
                .ptr()
                .cast::<i64>()
                .offset(in_indices + place * index_step)
                .write(best.index as i64);
        }
    }
}

/// The best `k` of at least as many keys, in order. The buffer holds them all, or more than `k`.
#[inline(always)]
fn select(keys: impl Iterator<Item = u64>, k: usize, buffer: &mut [Candidate]) -> &[Candidate] {
    let (mut held, mut worst) = (0, None);
    // A later element that only equals the worst loses to it.
    for (index, key) in keys.enumerate() {
        if worst.is_none_or(|worst| key > worst) {
            if held == buffer.len() {
                (held, worst) = (k, Some(keep_best(buffer, k)));
            }
            buffer[held] = Candidate { key: Reverse(key), index };
            held += 1;
        }
    }
    sort_best(&mut buffer[..held], k)
}

/// Moves the best `k` to the front, and returns the key of the worst of them.
fn keep_best(candidates: &mut [Candidate], k: usize) -> u64 {
    let (_, &mut Candidate { key: Reverse(key), .. }, _) = candidates.select_nth_unstable(k - 1);
    key
}

fn sort_best(candidates: &mut [Candidate], k: usize) -> &[Candidate] {
    keep_best(candidates, k);
    candidates[..k].sort_unstable();
    &candidates[..k]
}

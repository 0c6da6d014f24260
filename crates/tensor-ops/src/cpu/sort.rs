//! Sorting each row. An element's key and its index make one integer, so any sort of those is stable.

use std::mem::MaybeUninit;

use tensor_core::backend::Work;
use tensor_core::{Cpu, Element, Result, with_element};

use super::key::key;
use crate::backend::{CpuKernel, SortArgs, starts};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 12;
/// From this length on, a row of bytes is sorted by counting.
const COUNTED: usize = 24;
/// Up to this length, each entry finds its place by counting the entries below it.
const RANKED: usize = 16;

impl SortArgs<'_> {
    /// Whether a key and an index fit 64 bits together.
    fn is_narrow(&self) -> bool {
        self.x.dtype().size() <= 4 && u32::try_from(self.x.shape()[self.axis]).is_ok()
    }

    /// The threads, and the work memory of each. Neither grows as the sizes shrink.
    fn shares(&self, cpu: &Cpu) -> [usize; 2] {
        let (all, len) = (self.x.layout().len(), self.x.shape()[self.axis]);
        let entries = if self.x.dtype().size() == 1 { len.min(COUNTED) } else { len };
        let bytes = entries.saturating_mul(if self.is_narrow() { 8 } else { 16 });
        [(all / len.max(GRAIN)).clamp(1, cpu.threads()), bytes.div_ceil(64).saturating_mul(64)]
    }
}

impl CpuKernel for SortArgs<'_> {
    fn work_bytes(&self, cpu: &Cpu) -> Result<usize> {
        let [threads, bytes] = self.shares(cpu);
        Ok(bytes.saturating_mul(threads))
    }

    unsafe fn run(&self, cpu: &Cpu, mut work: Work<'_>) -> Result<()> {
        let (SortArgs { x, axis, out, .. }, [threads, bytes]) = (*self, self.shares(cpu));
        let (rows, per_task) = (starts([x, out], axis), GRAIN.div_ceil(x.shape()[axis]));
        let row: unsafe fn(&SortArgs<'_>, [isize; 2], *mut u8) =
            with_element!(x.dtype(), T => row::<T>);
        work.take_team(cpu, threads, bytes)?.run(rows.count().div_ceil(per_task), |task, lent| {
            for run in rows.runs(task * per_task..rows.count().min((task + 1) * per_task)) {
                for i in 0..run.len as isize {
                    // SAFETY: `T` is the type of `x`, and the offsets are those of a row that no other task has.
                    // The memory is this thread's, and has the size that `shares` gave.
                    unsafe {
                        row(
                            self,
                            [0, 1].map(|view| run.offsets[view] + i * rows.steps()[view]),
                            lent,
                        )
                    };
                }
            }
        });
        Ok(())
    }
}

/// Sorts the row that starts at these offsets in `x` and in `out`.
///
/// # Safety
/// `x` holds written `T`s, and nothing else uses this row of `out` or the work memory, which is a thread's share.
unsafe fn row<T: Element>(args: &SortArgs<'_>, [from, to]: [isize; 2], work: *mut u8) {
    let SortArgs { x, axis, gives_indices, out } = *args;
    let (len, [step, out_step]) = (x.shape()[axis], [x, out].map(|view| view.strides()[axis]));
    let (first, out) = (x.ptr().cast::<T>().wrapping_offset(from), out.ptr());
    // SAFETY: every index that is asked for is below the length of the row.
    let read = move |index: usize| unsafe { first.offset(index as isize * step).read() };
    // SAFETY: every place is below that length too, and `out` has the type that `gives_indices` says.
    let give = move |place: usize, index: usize| unsafe {
        let at = to + place as isize * out_step;
        match gives_indices {
            true => out.cast::<i64>().offset(at).write(index as i64),
            false => out.cast::<T>().offset(at).write(read(index)),
        }
    };
    // SAFETY: the work memory is aligned, and has room for an entry of the type that is chosen here for each element
    // of any row that is not sorted by counting.
    unsafe {
        if size_of::<T>() == 1 && len >= COUNTED {
            by_counting(len, |index| key(read(index)) as u8, give);
        } else if size_of::<T>() <= 4 && args.is_narrow() {
            let entry = |index| key(read(index)) << 32 | index as u64;
            by_comparing(work.cast(), len, entry, |place, entry| {
                give(place, entry as u32 as usize)
            });
        } else {
            let entry = |index| u128::from(key(read(index))) << 64 | index as u128;
            by_comparing(work.cast(), len, entry, |place, entry| {
                give(place, entry as u64 as usize)
            });
        }
    }
}

/// Calls `give(place, index)` once for each place and each index below `len`.
#[inline(always)]
fn by_counting(len: usize, key: impl Fn(usize) -> u8, give: impl Fn(usize, usize)) {
    let mut places = [0; 256];
    (0..len).for_each(|index| places[usize::from(key(index))] += 1);
    places.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    for index in 0..len {
        let next = &mut places[usize::from(key(index))];
        give(*next, index);
        *next += 1;
    }
}

/// Calls `give(place, entry)` once for each place below `len`. No two entries are equal.
///
/// # Safety
/// `room` is aligned and writable for `len` entries.
#[inline(always)]
unsafe fn by_comparing<E: Copy + Ord>(
    room: *mut MaybeUninit<E>,
    len: usize,
    entry: impl Fn(usize) -> E,
    give: impl Fn(usize, E),
) {
    // SAFETY: the room is for this many entries, and each is written before they are taken as such.
    let entries = unsafe {
        (0..len).for_each(|index| room.add(index).write(MaybeUninit::new(entry(index))));
        std::slice::from_raw_parts_mut(room.cast::<E>(), len)
    };
    if len <= RANKED {
        let place = |entry: &E| entries.iter().filter(|&other| other < entry).count();
        return entries.iter().for_each(|entry| give(place(entry), *entry));
    }
    entries.sort_unstable();
    entries.iter().enumerate().for_each(|(place, &entry)| give(place, entry));
}

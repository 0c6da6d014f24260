//! A scatter-add that sorts its indices, so that each element's sum is kept wide until it is complete.

use std::mem::MaybeUninit;

use tensor_core::__private::Walk;
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result, with_float};
use tensor_simd::dispatch;

use super::repeats::{Entry, Sums, add_repeats};
use crate::backend::{GatherArgs, ScatterArgs};
use crate::cpu::gather::{GRAIN, index_at};

fn is_half(args: &GatherArgs<'_>) -> bool {
    matches!(args.x.dtype(), DType::F16 | DType::Bf16)
}

fn may_be_needed(args: &GatherArgs<'_>) -> bool {
    let most_repeats = if args.per_element {
        args.indices.shape()[args.axis]
    } else {
        args.indices.layout().len()
    };
    is_half(args) || args.x.dtype().is_float() && most_repeats > ScatterArgs::PLAIN_REPEATS
}

/// The number of buckets that targets are sorted into by the low bits of their numbers, a power of two.
fn bucket_count(args: &GatherArgs<'_>) -> usize {
    args.targets().count().min(args.indices.layout().len()).next_power_of_two()
}

/// The bytes of the buckets and of the entries.
fn bytes(args: &GatherArgs<'_>) -> [usize; 2] {
    [(bucket_count(args), size_of::<usize>()), (args.indices.layout().len(), size_of::<Entry>())]
        .map(|(count, size)| count.saturating_mul(size).div_ceil(64).saturating_mul(64))
}

pub(in crate::cpu) fn work_bytes(args: &GatherArgs<'_>) -> usize {
    if may_be_needed(args) { bytes(args).into_iter().fold(0, usize::saturating_add) } else { 0 }
}

/// Does the scatter-add and gives true, unless adding in place has the same result.
///
/// # Safety
/// `args` is the reverse of a scatter-add whose indices are in bounds, whose views are written and in the
/// host's memory, and whose sums nothing else uses.
pub(super) unsafe fn add_if_needed(
    cpu: &Cpu,
    args: &GatherArgs<'_>,
    mut work: Work<'_>,
) -> Result<bool> {
    if !may_be_needed(args) {
        return Ok(false);
    }
    let ([bucket_bytes, entry_bytes], places) = (bytes(args), args.places());
    let lease = work.take(bucket_bytes.saturating_add(entry_bytes))?;
    // SAFETY: the lease is aligned and has room for both, and the buckets are written before use.
    let (buckets, entries) = unsafe {
        lease.ptr().write_bytes(0, bucket_bytes);
        let entries = lease.ptr().add(bucket_bytes).cast::<MaybeUninit<Entry>>();
        (
            std::slice::from_raw_parts_mut(lease.ptr().cast::<usize>(), bucket_count(args)),
            std::slice::from_raw_parts_mut(entries, places.count()),
        )
    };
    let low_bits = buckets.len() - 1;
    // SAFETY: the indices are an input, which the op has checked, and `places` is their walk.
    unsafe { for_entries(args, &places, |entry| buckets[entry.target & low_bits] += 1) };
    if !is_half(args) && buckets.iter().all(|&size| size <= ScatterArgs::PLAIN_REPEATS) {
        return Ok(false);
    }

    // Each bucket's size becomes its start, which filling it then moves to its end.
    buckets.iter_mut().fold(0, |start, bucket| start + std::mem::replace(bucket, start));
    // SAFETY: this is the same walk as before, so the buckets' sizes add up to the entries, and every
    // entry is written.
    let entries = unsafe {
        for_entries(args, &places, |entry| {
            let next = &mut buckets[entry.target & low_bits];
            entries[*next].write(entry);
            *next += 1;
        });
        std::slice::from_raw_parts_mut(entries.as_mut_ptr().cast::<Entry>(), entries.len())
    };
    if buckets.len() < args.targets().count() {
        let mut start = 0;
        for &end in &*buckets {
            entries[std::mem::replace(&mut start, end)..end].sort_unstable();
        }
    }

    let (entries, sums) =
        (&*entries, Sums { args, places, targets: args.targets(), columns: args.columns() });
    let add: unsafe fn(&Sums<'_>, &[Entry]) =
        dispatch!(cpu.isa(), S => with_float!(args.x.dtype(), T => add_repeats::<S, T>));
    cpu.parallel_ranges(entries.len(), GRAIN / sums.columns.count(), &|range| {
        // A thread takes the groups that start in its range.
        let starts_group = |&at: &usize| at == 0 || entries[at - 1].target != entries[at].target;
        let Some(first) = range.clone().find(starts_group) else { return };
        let end = (range.end..entries.len()).find(starts_group).unwrap_or(entries.len());
        for repeats in entries[first..end].chunk_by(|a, b| a.target == b.target) {
            // SAFETY: the entries are sorted by target, so `repeats` is all of one target, and its group
            // starts in one thread's range. `add` was chosen for the elements' type.
            unsafe { add(&sums, repeats) };
        }
    });
    Ok(true)
}

/// Visits the indices in row-major order.
///
/// # Safety
/// The indices are written and in bounds, and `places` is [`GatherArgs::places`].
#[inline(always)]
unsafe fn for_entries(args: &GatherArgs<'_>, places: &Walk<3>, mut visit: impl FnMut(Entry)) {
    let (args, [step, _, number_step]) = (*args, places.steps());
    for run in places.runs(0..places.count()) {
        for i in 0..run.len {
            // SAFETY: the first offset of `places` walks the indices' own shape and strides.
            let index = unsafe { index_at(&args, run.offsets[0] + i as isize * step) };
            let target = (run.offsets[2] + i as isize * number_step + index) as usize;
            visit(Entry { target, position: run.index + i });
        }
    }
}

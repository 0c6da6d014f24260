//! A scatter-add that sorts its indices, so that each element's sum is kept wide until it is complete.

use std::mem::MaybeUninit;

use tensor_core::__private::Walk;
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Result, with_float};
use tensor_simd::{Lanes, MAX_LANES, Simd, Vector, dispatch};

use crate::backend::{GatherArgs, ScatterAddArgs};
use crate::cpu::gather::{GRAIN, index_at};
use crate::cpu::vectors::Wide;
use crate::cpu::vectors::{Sum, for_vectors};

/// The columns whose sums are kept at a time, a whole number of vectors.
const TILE: usize = 256;

/// One of the indices, counted from the start of the axis, and its position among them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    index: usize,
    position: usize,
}

fn is_half(args: &GatherArgs<'_>) -> bool {
    matches!(args.x.dtype(), DType::F16 | DType::Bf16)
}

fn may_be_needed(args: &GatherArgs<'_>) -> bool {
    is_half(args)
        || args.x.dtype().is_float() && args.indices.layout().len() > ScatterAddArgs::PLAIN_REPEATS
}

/// The number of buckets that indices are sorted into by their low bits, a power of two.
fn bucket_count(args: &GatherArgs<'_>) -> usize {
    args.x.shape()[args.axis].min(args.indices.layout().len()).next_power_of_two()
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
/// As for [`scatter_add`](super::scatter_add).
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
    // SAFETY: the caller's promise.
    unsafe { for_entries(args, &places, |entry| buckets[entry.index & low_bits] += 1) };
    if !is_half(args) && buckets.iter().all(|&size| size <= ScatterAddArgs::PLAIN_REPEATS) {
        return Ok(false);
    }

    // Each bucket's size becomes its start, which filling it then moves to its end.
    buckets.iter_mut().fold(0, |start, bucket| start + std::mem::replace(bucket, start));
    // SAFETY: the caller's promise. The buckets' sizes add up to the entries, so all are written.
    let entries = unsafe {
        for_entries(args, &places, |entry| {
            let next = &mut buckets[entry.index & low_bits];
            entries[*next].write(entry);
            *next += 1;
        });
        std::slice::from_raw_parts_mut(entries.as_mut_ptr().cast::<Entry>(), entries.len())
    };
    if buckets.len() < args.x.shape()[args.axis] {
        let mut start = 0;
        for &end in &*buckets {
            entries[std::mem::replace(&mut start, end)..end].sort_unstable();
        }
    }

    let (entries, sums) = (&*entries, Sums { args, places, columns: args.columns() });
    let add: unsafe fn(&Sums<'_>, &[Entry]) =
        dispatch!(cpu.isa(), S => with_float!(args.x.dtype(), T => add_repeats::<S, T>));
    cpu.parallel_ranges(entries.len(), GRAIN / sums.columns.count(), &|range| {
        // A thread takes the groups that start in its range.
        let starts_group = |&at: &usize| at == 0 || entries[at - 1].index != entries[at].index;
        let Some(first) = range.clone().find(starts_group) else { return };
        let end = (range.end..entries.len()).find(starts_group).unwrap_or(entries.len());
        for repeats in entries[first..end].chunk_by(|a, b| a.index == b.index) {
            // SAFETY: the caller's promise; no other thread has this index.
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
unsafe fn for_entries(args: &GatherArgs<'_>, places: &Walk<2>, mut visit: impl FnMut(Entry)) {
    let (args, [step, _]) = (*args, places.steps());
    for run in places.runs(0..places.count()) {
        for i in 0..run.len {
            // SAFETY: the caller's promise.
            let index = unsafe { index_at(&args, run.offsets[0] + i as isize * step) } as usize;
            visit(Entry { index, position: run.index + i });
        }
    }
}

/// Where the terms and the results of every sum lie.
struct Sums<'a> {
    args: &'a GatherArgs<'a>,
    places: Walk<2>,
    columns: Walk<2>,
}

/// Adds the updates of one index to the slice that it names.
///
/// # Safety
/// As for [`add_if_needed`]. The elements are `T`s, and `repeats` is all the entries of one index.
unsafe fn add_repeats<S: Simd, T: Lanes>(sums: &Sums<'_>, repeats: &[Entry]) {
    let GatherArgs { x, axis, out: updates, .. } = *sums.args;
    let (plain, compensated) = repeats.split_at(repeats.len().min(ScatterAddArgs::PLAIN_REPEATS));
    let slice = x.ptr().cast::<T>().wrapping_offset(repeats[0].index as isize * x.strides()[axis]);
    let (width, [to_step, from_step]) = sums.columns.axes()[0];
    let mut running = [const { MaybeUninit::<[T::Real; TILE]>::uninit() }; 2];
    let [total, excess] = running.each_mut().map(|sums| sums.as_mut_ptr().cast::<T::Real>());
    let mut column = 0;
    while column < sums.columns.count() {
        let (len, [to, from]) = (TILE.min(width - column % width), sums.columns.offsets(column));
        let to = slice.wrapping_offset(to);
        let terms = move |entry: &Entry| {
            updates.ptr().cast::<T>().wrapping_offset(from + sums.places.offsets(entry.position)[1])
        };
        S::vectorize(
            // SAFETY: the caller's promise; the loops stay inside the tile, whose running sums are
            // written as whole vectors before they are read.
            #[inline(always)]
            move || unsafe {
                for_vectors::<Wide<T, S>>(
                    len,
                    #[inline(always)]
                    |i, n| {
                        load::<S, T>(to, to_step, i, n).store(total.add(i));
                        Wide::<T, S>::zero().store(excess.add(i));
                    },
                );
                for entry in plain {
                    let terms = terms(entry);
                    for_vectors::<Wide<T, S>>(
                        len,
                        #[inline(always)]
                        |i, n| {
                            let term = load::<S, T>(terms, from_step, i, n);
                            (Wide::<T, S>::load(total.add(i)) + term).store(total.add(i));
                        },
                    );
                }
                for entry in compensated {
                    let terms = terms(entry);
                    for_vectors::<Wide<T, S>>(
                        len,
                        #[inline(always)]
                        |i, n| {
                            Sum::add_at(
                                total.add(i),
                                excess.add(i),
                                load::<S, T>(terms, from_step, i, n),
                            )
                        },
                    );
                }
                if to_step != 1 || len == 1 {
                    for i in 0..len {
                        to.offset(i as isize * to_step).write(T::narrow(total.add(i).read()));
                    }
                    return;
                }
                for_vectors::<Wide<T, S>>(
                    len,
                    #[inline(always)]
                    |i, n| T::store_n::<S>(Vector::load(total.add(i)), to.add(i), n),
                );
            },
        );
        column += len;
    }
}

/// Elements `i..i + n` of a line whose elements are `step` apart, in the first `n` lanes.
///
/// # Safety
/// They are readable, and `n` is from one to a vector's lanes.
#[inline(always)]
unsafe fn load<S: Simd, T: Lanes>(line: *const T, step: isize, i: usize, n: usize) -> Wide<T, S> {
    // SAFETY: the caller's promise; the array covers a vector.
    unsafe {
        let first = line.offset(i as isize * step);
        match (n, step) {
            (1, _) => Vector::splat(first.read().widen()),
            (_, 1) => T::load_n::<S>(first, n),
            _ => {
                let mut lanes = [T::default(); MAX_LANES];
                for (lane, element) in lanes[..n].iter_mut().enumerate() {
                    *element = first.offset(lane as isize * step).read();
                }
                T::load::<S>(lanes.as_ptr())
            }
        }
    }
}

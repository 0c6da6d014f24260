//! Adding all the updates of one target, in the type that is computed in.

use std::mem::MaybeUninit;
use std::slice::from_raw_parts_mut;

use tensor_core::__private::Walk;
use tensor_simd::{Lanes, MAX_LANES, Simd, Vector};

use crate::backend::{GatherArgs, ScatterArgs};
use crate::cpu::vectors::{Span, Sum, Wide, for_vectors};

/// The columns whose sums are kept at a time, a whole number of vectors.
const TILE: usize = 256;

/// The number of the target that an index names, and the position of that index among them all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub(super) target: usize,
    pub(super) position: usize,
}

/// Where the terms and the results of every sum lie.
pub(super) struct Sums<'a> {
    pub(super) args: &'a GatherArgs<'a>,
    pub(super) places: Walk<3>,
    pub(super) targets: Walk<1>,
    pub(super) columns: Walk<2>,
}

/// Adds the updates of one target to its slice.
///
/// # Safety
/// The views are written `T`s in the host's memory. `repeats` is all the entries of one target, which is in
/// bounds, and no other thread uses its slice.
pub(super) unsafe fn add_repeats<S: Simd, T: Lanes>(sums: &Sums<'_>, repeats: &[Entry]) {
    let GatherArgs { x, out: updates, .. } = *sums.args;
    let (plain, compensated) = repeats.split_at(repeats.len().min(ScatterArgs::PLAIN_REPEATS));
    let slice = x.ptr().cast::<T>().wrapping_offset(sums.targets.offsets(repeats[0].target)[0]);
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
            #[inline(always)]
            move || {
                // SAFETY: the tile is `len` columns of one line of the walk over the slice.
                let before = unsafe { Strided::new(to, to_step, len) };
                // SAFETY: the same columns of the updates lie at the entry's position among the indices.
                let terms = |entry| unsafe { Strided::new(terms(entry), from_step, len) };
                // SAFETY: `len` is at most `TILE`, which is a whole number of vectors. The loop writes whole
                // vectors, up to `padded`, before the slices are made.
                let (total, excess) = unsafe {
                    for_vectors(
                        len,
                        #[inline(always)]
                        |span| {
                            before.load::<S>(span).store(total.add(span.start_in(len)));
                            Wide::<T, S>::zero().store(excess.add(span.start_in(len)));
                        },
                    );
                    let padded = len.div_ceil(Wide::<T, S>::LANES) * Wide::<T, S>::LANES;
                    (from_raw_parts_mut(total, padded), from_raw_parts_mut(excess, padded))
                };
                for entry in plain {
                    let terms = terms(entry);
                    for_vectors::<Wide<T, S>>(
                        len,
                        #[inline(always)]
                        |span| {
                            let (term, span) = (terms.load::<S>(span), span.padded());
                            span.store(span.load(total) + term, total);
                        },
                    );
                }
                for entry in compensated {
                    let terms = terms(entry);
                    for_vectors(
                        len,
                        #[inline(always)]
                        |span| Sum::add_at(span, total, excess, terms.load::<S>(span)),
                    );
                }
                // SAFETY: these are the `len` elements that `before` read, in a slice that is this thread's.
                unsafe {
                    if to_step != 1 || len == 1 {
                        for (i, &sum) in total[..len].iter().enumerate() {
                            to.offset(i as isize * to_step).write(T::narrow(sum));
                        }
                        return;
                    }
                    for_vectors::<Wide<T, S>>(
                        len,
                        #[inline(always)]
                        |span| {
                            let to = to.add(span.start_in(len));
                            T::store_n::<S>(span.padded().load(total), to, span.lanes())
                        },
                    );
                }
            },
        );
        column += len;
    }
}

/// Written elements that are `step` apart.
#[derive(Clone, Copy)]
struct Strided<T> {
    first: *const T,
    step: isize,
    len: usize,
}

impl<T: Lanes> Strided<T> {
    /// # Safety
    /// The `len` elements are readable whenever `load` is called.
    #[inline(always)]
    unsafe fn new(first: *const T, step: isize, len: usize) -> Self {
        Strided { first, step, len }
    }

    /// The elements of a span, in the first lanes.
    #[inline(always)]
    fn load<S: Simd>(self, span: Span<Wide<T, S>>) -> Wide<T, S> {
        // SAFETY: `start_in` has checked that the span's lanes are within the line, and the array covers a
        // vector.
        unsafe {
            let first = self.first.offset(span.start_in(self.len) as isize * self.step);
            match (span.lanes(), self.step) {
                (1, _) => Vector::splat(first.read().widen()),
                (n, 1) => T::load_n::<S>(first, n),
                (n, step) => {
                    let mut lanes = [T::default(); MAX_LANES];
                    for (lane, element) in lanes[..n].iter_mut().enumerate() {
                        *element = first.offset(lane as isize * step).read();
                    }
                    T::load::<S>(lanes.as_ptr())
                }
            }
        }
    }
}

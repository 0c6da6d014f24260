//! The collectives of training, on matrices whose rows are [shared out](World::share) among the ranks.
//!
//! The trainer calls them inside [`World::together`], and only with more than one rank. A `subject` tells one
//! matrix from another of its shape.

use std::ops::Range;

use tensor_core::{Element, Result, View, ViewMut};

use crate::bytes;
use crate::collectives::{flat, flat_mut};
use crate::exchange::{Message, Parts};
use crate::sum::add_weighted;
use crate::world::World;

/// The word of a rank that has no micro-batch. Any other is the bits of a finite weight.
const IDLE: u64 = u64::MAX;
/// A message of used rows is runs of elements. Each follows its place in the window and its length, as two u32s in bytes, and
/// one of no length ends them.
const RUN: usize = 8;

/// The gradient of a table, of which only some rows are not zeros.
#[derive(Clone, Copy, Debug)]
pub struct UsedRows<'a, T> {
    /// For each of the table's rows, its place among `rows`.
    pub slots: &'a [i64],
    /// The packed rows. The last is zeros, and is not sent.
    pub rows: &'a [T],
}

/// The form in which all the ranks send a gradient. A rank that has a micro-batch gives its own, with its weight.
#[derive(Clone, Copy, Debug)]
pub enum Term<'a, T: Element> {
    /// A packed matrix.
    Dense(Option<(View<'a, T>, f64)>),
    /// Only the rows that were used. A row of zeros would change no bit of a sum that started at 0.
    Sparse(Option<(UsedRows<'a, T>, f64)>),
}

#[doc(hidden)]
impl World {
    /// Adds to `share`, which is this rank's rows of a sum, those rows of each rank's gradient times its weight, in the order of
    /// the ranks. The gradients have `rows` rows, in f32 or f64.
    pub fn add_gradients<T: Element>(
        &self,
        subject: &str,
        mut share: ViewMut<'_, T>,
        rows: usize,
        own: Term<'_, T>,
    ) -> Result<()> {
        let (width, mut link) = (share.shape()[1], self.others());
        let (op, most) = match own {
            Term::Dense(_) => ("a sum", link.window::<T>()),
            // A slot has room even if every row is used, and a row is cut at each end of the window.
            Term::Sparse(_) => (
                "a sparse sum",
                (link.buffers.slot - 3 * RUN) / (size_of::<T>() + RUN.div_ceil(width)),
            ),
        };
        let add = |sum: &mut [u8], all: &[Message<'_>]| {
            for (message, weight) in weighted(all) {
                let mut add_at =
                    |(place, run)| add_weighted(T::DTYPE, &mut sum[place..], run, weight);
                match own {
                    Term::Dense(_) => add_at((0, message)),
                    Term::Sparse(_) => runs(message).for_each(add_at),
                }
            }
        };
        let (parts, mut share) = (self.parts(rows, width), flat_mut(op, &mut share)?);
        let call = format_args!("{op} of {} [{rows}, {width}] at {subject}", T::DTYPE);
        for window in parts.windows(most) {
            match own {
                Term::Dense(Some((x, weight))) => {
                    link.scatter_window(call, weight.to_bits(), flat(op, x)?, &window)
                }
                Term::Sparse(Some((used, weight))) => {
                    link.scatter(call, weight.to_bits(), &mut |rank, slot| {
                        Ok(used.pack(width, window.0[rank].clone(), slot))
                    })
                }
                Term::Dense(None) | Term::Sparse(None) => {
                    link.scatter(call, IDLE, &mut |_, _| Ok(&[]))
                }
            }?;
            link.combine(share.view_mut().slice(0, window.within(&parts, self.rank()))?, add)?;
        }
        Ok(())
    }

    /// Each rank has its share of the rows of a packed matrix, and gets the others.
    pub fn gather_shares<T: Element>(&self, subject: &str, mut x: ViewMut<'_, T>) -> Result<()> {
        let (op, rows, width) = ("a gathering", x.shape()[0], x.shape()[1]);
        let call = format_args!("{op} of {} [{rows}, {width}] at {subject}", T::DTYPE);
        self.others().gather(call, flat_mut(op, &mut x)?, &self.parts(rows, width), None)
    }

    /// `piece` is the rows `within` of a matrix that has `rows`. Each rank has those that are in its share, and rank 0 gets the others.
    pub fn gather_piece<T: Element>(
        &self,
        mut piece: ViewMut<'_, T>,
        within: Range<usize>,
        rows: usize,
    ) -> Result<()> {
        let (op, width) = ("a gathering of rows", piece.shape()[1]);
        let place = |row: usize| row.clamp(within.start, within.end) - within.start;
        let shares = (0..self.size()).map(|rank| self.share_of(rank, rows));
        let parts = Parts::of_rows(shares.map(|x| place(x.start)..place(x.end)), width);
        let call = format_args!("{op} {within:?} of {} [{rows}, {width}]", T::DTYPE);
        self.others().gather(call, flat_mut(op, &mut piece)?, &parts, Some(0))
    }
}

/// The messages of the ranks that have a micro-batch, with their weights.
fn weighted<'a>(all: &[Message<'a>]) -> impl Iterator<Item = (&'a [u8], f64)> {
    all.iter().filter(|x| x.word != IDLE).map(|x| (x.bytes, f64::from_bits(x.word)))
}

impl<T: Element> UsedRows<'_, T> {
    /// The message with the used rows' elements in a `window` of the table.
    fn pack<'s>(&self, width: usize, window: Range<usize>, slot: &'s mut [u8]) -> &'s [u8] {
        let (zeros, mut len) = (self.rows.len() / width - 1, 0);
        let mut push = |place: usize, run: &[u8]| {
            for part in [&(place as u32).to_le_bytes(), &(run.len() as u32).to_le_bytes(), run] {
                slot[len..][..part.len()].copy_from_slice(part);
                len += part.len();
            }
        };
        for row in window.start / width..window.end.div_ceil(width) {
            let (first, used) = (row * width, self.slots[row] as usize);
            let (start, end) = (window.start.max(first), window.end.min(first + width));
            if used != zeros && start < end {
                let run = &self.rows[used * width..][start - first..end - first];
                push((start - window.start) * size_of::<T>(), bytes::of(run));
            }
        }
        push(0, &[]);
        &slot[..len]
    }
}

/// Each run of a message, after its place.
fn runs(mut rest: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    std::iter::from_fn(move || {
        let numbers = rest[..RUN].as_chunks().0;
        let [place, len] = [0, 1].map(|i| u32::from_le_bytes(numbers[i]) as usize);
        let run;
        (run, rest) = rest[RUN..].split_at(len);
        (len > 0).then_some((place, run))
    })
}

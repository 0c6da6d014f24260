//! Moving elements between the ranks a window at a time, so that the buffers have a fixed size.
//!
//! The ranks meet before each window. So if a device fails on one of them, the others hear of it there.

use std::fmt;
use std::mem;
use std::ops::Range;

use tensor_core::{Device, Element, Result, Tensor, View, ViewMut};

use crate::agreement::Agreement;
use crate::bytes;

/// The bytes of each of the two buffers. They stay in a core's cache while a window is summed.
const BUFFER: usize = 1 << 20;
/// Slots start at multiples of this, and the buffers grow only where that would leave a rank none.
const GRAIN: usize = 64;

pub(crate) struct Link {
    pub agreement: Agreement,
    pub buffers: Buffers,
}

/// Counted memory on the host. Each buffer has a slot for each rank.
pub(crate) struct Buffers {
    outgoing: Tensor<i64>,
    incoming: Tensor<i64>,
    /// The bytes of a slot.
    pub slot: usize,
}

impl Buffers {
    pub fn new(ranks: usize) -> Result<Buffers> {
        let slot = if ranks == 1 { 0 } else { (BUFFER / ranks / GRAIN).max(1) * GRAIN };
        let buffer = || Tensor::from_fn(&Device::cpu(), [ranks * slot / size_of::<i64>()], |_| 0);
        Ok(Buffers { outgoing: buffer()?, incoming: buffer()?, slot })
    }

    /// The outgoing buffer, and the incoming one.
    fn both(&mut self) -> Result<[&mut [u8]; 2]> {
        let both = [self.outgoing.as_mut_slice()?, self.incoming.as_mut_slice()?];
        // SAFETY: they do not hold bools.
        Ok(both.map(|buffer| unsafe { bytes::of_mut(buffer) }))
    }
}

/// For each rank, its range of a vector's elements. They follow each other by rank.
pub(crate) struct Parts(pub Vec<Range<usize>>);

impl Parts {
    /// The first `most` elements of every part, then the next, and so on. There is at least one window.
    pub fn windows(&self, most: usize) -> impl Iterator<Item = Parts> {
        let longest = self.0.iter().map(Range::len).max().unwrap_or(0);
        (0..longest.max(1)).step_by(most).map(move |first| {
            let cut = |part: &Range<usize>, place: usize| part.end.min(part.start + place);
            Parts(self.0.iter().map(|part| cut(part, first)..cut(part, first + most)).collect())
        })
    }
}

/// A vector's bytes, where they lie if that is the host and they are packed, and otherwise in a copy in `slot`.
pub(crate) fn read<'a, T: Element>(x: View<'a, T>, slot: &'a mut [u8]) -> Result<&'a [u8]> {
    if is_direct(x) { x.as_slice().map(bytes::of) } else { Ok(copy(x, slot)?) }
}

/// Copies a vector to the start of `slot`.
pub(crate) fn copy<'a, T: Element>(x: View<'_, T>, slot: &'a mut [u8]) -> Result<&'a mut [u8]> {
    let slot = &mut slot[..x.len() * size_of::<T>()];
    if T::DTYPE == bool::DTYPE {
        slot.fill(0);
    }
    x.transfer_into(ViewMut::from_slice([x.len()], bytes::elements_mut(slot))?)?;
    Ok(slot)
}

fn write<T: Element>(slot: &[u8], x: ViewMut<'_, T>) -> Result<()> {
    View::from_slice([x.len()], bytes::elements(&slot[..x.len() * size_of::<T>()]))?
        .transfer_into(x)
}

fn is_direct<T: Element>(x: View<'_, T>) -> bool {
    x.device().as_cpu().is_some() && x.is_contiguous()
}

/// The bytes of a vector that a message may be received into. Bools go through a slot, where they are checked.
fn direct_bytes<'a, T: Element>(x: &'a mut ViewMut<'_, T>) -> Result<Option<&'a mut [u8]>> {
    if !is_direct(x.view()) || T::DTYPE == bool::DTYPE {
        return Ok(None);
    }
    // SAFETY: they are not bools.
    Ok(Some(unsafe { bytes::of_mut(x.as_mut_slice()?) }))
}

/// Makes the message for a rank, in the slot that it is given or elsewhere.
pub(crate) type Compose<'c, 'a> = &'c mut dyn FnMut(usize, &'a mut [u8]) -> Result<&'a [u8]>;

/// What one rank has sent to this one, which may be the same.
pub(crate) struct Message<'a> {
    /// The slot that it starts, whose later bytes mean nothing.
    pub bytes: &'a [u8],
    pub word: u64,
}

impl Link {
    /// The most elements in a rank's part of a window.
    pub fn window<T: Element>(&self) -> usize {
        self.buffers.slot / size_of::<T>()
    }

    /// Gives every rank the root's elements of a vector.
    pub fn broadcast<T: Element>(
        &mut self,
        call: fmt::Arguments<'_>,
        mut x: ViewMut<'_, T>,
        root: usize,
    ) -> Result<()> {
        let (agreement, [buffer, _]) = (&mut self.agreement, self.buffers.both()?);
        let (is_root, most) = (agreement.transport.rank() == root, buffer.len() / size_of::<T>());
        for first in (0..x.len().max(1)).step_by(most) {
            let window = first..x.len().min(first + most);
            let mut part = x.view_mut().slice(0, window)?;
            if let Some(bytes) = direct_bytes(&mut part)? {
                agreement.meet(call, 0)?;
                agreement.transport.broadcast(bytes, root);
                continue;
            }
            let len = part.len() * size_of::<T>();
            let bytes = if is_root { copy(part.view(), buffer)? } else { &mut buffer[..len] };
            agreement.meet(call, 0)?;
            agreement.transport.broadcast(bytes, root);
            if !is_root {
                write(bytes, part)?;
            }
        }
        Ok(())
    }

    /// Each rank has its own part of a vector, and gets the others. With a `root`, only that rank gets them.
    pub fn gather<T: Element>(
        &mut self,
        call: fmt::Arguments<'_>,
        mut x: ViewMut<'_, T>,
        parts: &Parts,
        root: Option<usize>,
    ) -> Result<()> {
        let (own, slot) = (self.agreement.transport.rank(), self.buffers.slot);
        let gets = |rank: usize| root.is_none_or(|root| root == rank);
        for Parts(window) in parts.windows(self.window::<T>()) {
            let ([outgoing, incoming], is_staged) =
                (self.buffers.both()?, direct_bytes(&mut x)?.is_none());
            let mut rooms = match direct_bytes(&mut x)? {
                Some(all) => cut(all, &window, size_of::<T>()),
                None => {
                    let mut slots = Vec::from_iter(incoming.chunks_mut(slot));
                    slots[own] = copy(x.view().slice(0, window[own].clone())?, outgoing)?;
                    slots
                }
            };
            let message = &*mem::take(&mut rooms[own]);
            let messages = (0..window.len()).map(|rank| if gets(rank) { message } else { &[] });
            self.agreement.meet(call, 0)?;
            self.agreement.transport.all_to_all(&Vec::from_iter(messages), &mut rooms);
            if is_staged && gets(own) {
                let slots = window.into_iter().zip(incoming.chunks(slot)).enumerate();
                for (_, (part, slot)) in slots.filter(|(rank, _)| *rank != own) {
                    write(slot, x.view_mut().slice(0, part)?)?;
                }
            }
        }
        Ok(())
    }

    /// Sends each rank the message that `compose` makes for it, and a `word`. What arrives stays in the incoming slots.
    pub fn scatter<'a>(
        &'a mut self,
        call: fmt::Arguments<'_>,
        word: u64,
        compose: Compose<'_, 'a>,
    ) -> Result<()> {
        let (slot, [outgoing, incoming]) = (self.buffers.slot, self.buffers.both()?);
        let messages =
            outgoing.chunks_mut(slot).enumerate().map(|(rank, slot)| compose(rank, slot));
        let messages = messages.collect::<Result<Vec<_>>>()?;
        let (own, mut rooms) =
            (self.agreement.transport.rank(), Vec::from_iter(incoming.chunks_mut(slot)));
        rooms[own][..messages[own].len()].copy_from_slice(messages[own]);
        self.agreement.meet(call, word)?;
        self.agreement.transport.all_to_all(&messages, &mut rooms);
        Ok(())
    }

    /// Lets `change` edit the bytes of a vector that fits a slot, given each rank's message in the last `scatter`.
    pub fn combine<T: Element>(
        &mut self,
        mut x: ViewMut<'_, T>,
        change: impl FnOnce(&mut [u8], &[Message<'_>]),
    ) -> Result<()> {
        let (slot, [outgoing, incoming]) = (self.buffers.slot, self.buffers.both()?);
        let received = incoming.chunks(slot).zip(self.agreement.words());
        let received = &Vec::from_iter(received.map(|(bytes, word)| Message { bytes, word }));
        if let Some(bytes) = direct_bytes(&mut x)? {
            change(bytes, received);
            return Ok(());
        }
        let bytes = copy(x.view(), outgoing)?;
        change(bytes, received);
        write(bytes, x)
    }
}

/// The bytes of each range of elements. The ranges are in order.
fn cut<'a>(mut rest: &'a mut [u8], ranges: &[Range<usize>], size: usize) -> Vec<&'a mut [u8]> {
    let mut passed = 0;
    let next = |range: &Range<usize>| {
        let (part, after) = mem::take(&mut rest).split_at_mut((range.end - passed) * size);
        let part = &mut part[(range.start - passed) * size..];
        (rest, passed) = (after, range.end);
        part
    };
    ranges.iter().map(next).collect()
}

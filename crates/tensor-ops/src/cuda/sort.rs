//! A stable merge sort of lists in work memory, and the op that sorts elements with it.

use std::iter::once;

use tensor_core::Result;
use tensor_core::backend::{Lease, Work};
use tensor_cuda::__private::{Axes, Divisor, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::backend::{CudaKernel, SortArgs, starts};

pub(super) static SOURCE: Source =
    Source::with_headers("sort.cu", include_str!("sort.cu"), super::sources::headers);

// `sort.cu` explains these constants.
const GROUP: usize = 64;
const WAYS: usize = 8;

/// Mirrors the struct of this name in `list.cuh`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct List {
    keys: *mut u8,
    payloads: *mut u8,
    count: usize,
    len: usize,
    by_len: Divisor,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and addresses.
unsafe impl Param for List {}

/// Two lists in work memory, between which a sort goes back and forth.
pub(super) struct Lists {
    /// The one that holds the entries.
    pub current: List,
    spare: List,
    _lease: Lease,
}

impl Lists {
    /// Loads the kernels of the sort and those in `more`, and gives the work memory for `count` entries.
    pub(super) fn prepare(
        cuda: &Cuda,
        op: &str,
        more: &[&'static str],
        count: usize,
    ) -> Result<usize> {
        ["rank_groups", "merge"]
            .iter()
            .chain(more)
            .try_for_each(|name| cuda.prepare(op, &SOURCE, name))?;
        Ok(Lists::bytes(count))
    }

    fn bytes(count: usize) -> usize {
        count.saturating_mul(4 * size_of::<i64>())
    }

    /// Room for `count` entries in rows of `len`.
    pub(super) fn new(mut work: Work<'_>, count: usize, len: usize) -> Result<Lists> {
        let lease = work.take(Lists::bytes(count))?;
        let array = |index: usize| lease.ptr().wrapping_add(index * count * size_of::<i64>());
        let list = |first| List {
            keys: array(first),
            payloads: array(first + 1),
            count,
            len,
            by_len: Divisor::new(len),
        };
        Ok(Lists { current: list(0), spare: list(2), _lease: lease })
    }

    /// # Safety
    /// Work that writes all of the current list has been queued.
    pub(super) unsafe fn sort(&mut self, cuda: &Cuda, op: &str) -> Result<()> {
        let (blocks, mut sorted) = (blocks_for(self.current.count), 1);
        while sorted < self.current.len {
            let (to, from) = (&self.spare, &self.current);
            // SAFETY: the parameters are those of these kernels. Each reads one list, and writes all of the other.
            unsafe {
                match sorted {
                    1 => cuda.launch(op, &SOURCE, "rank_groups", blocks, [to, from]),
                    _ => cuda.launch(op, &SOURCE, "merge", blocks, [to, from, &sorted]),
                }
            }?;
            (self.current, self.spare, sorted) =
                (self.spare, self.current, (sorted * WAYS).max(GROUP));
        }
        Ok(())
    }
}

const OP: &str = "sort";
const LIST: &str = "list_elements";
const GIVE: &str = "give_sorted";

impl CudaKernel for SortArgs<'_> {
    fn sources() -> Vec<&'static Source> {
        vec![&SOURCE]
    }

    fn prepare(&self, cuda: &Cuda) -> Result<usize> {
        Lists::prepare(cuda, OP, &[LIST, GIVE], self.x.layout().len())
    }

    unsafe fn run(&self, cuda: &Cuda, work: Work<'_>) -> Result<()> {
        let SortArgs { x, axis, gives_indices, out } = *self;
        let (along, rows) =
            ((x.shape()[axis], [x, out].map(|view| view.strides()[axis])), starts([x, out], axis));
        let axes = Axes::new(once(along).chain(rows.axes().iter().copied()));
        let (mut lists, blocks) =
            (Lists::new(work, axes.count(), along.0)?, blocks_for(axes.count()));
        let (x, out, gives_indices) =
            (Elements::of(x), Elements::of(out), u32::from(gives_indices));
        // SAFETY: the parameters are those of these kernels, and the axes walk this call's two views. The first
        // writes the whole list, whose payloads are indices within a row.
        unsafe {
            cuda.launch(OP, &SOURCE, LIST, blocks, [&lists.current, &x, &axes])?;
            lists.sort(cuda, OP)?;
            cuda.launch(
                OP,
                &SOURCE,
                GIVE,
                blocks,
                [&lists.current, &x, &axes, &out, &gives_indices],
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        for (name, value) in [("GROUP", GROUP), ("WAYS", WAYS)] {
            assert!(include_str!("sort.cu").contains(&format!("int {name} = {value};")));
        }
    }
}

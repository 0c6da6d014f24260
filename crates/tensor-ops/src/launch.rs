//! The steps that every op ends with: check the destination, then call one kernel.

use tensor_core::backend::{Layout, RawView};
use tensor_core::{Destination, MAX_RANK, Result, bail};

use crate::backend::{OpKernels, kernels};

/// Fails unless `out` has the result's `shape` and its device can run `op` on the named operands.
pub(crate) fn check<'a>(
    op: &str,
    out: RawView<'a>,
    shape: &[usize],
    operands: &[(&str, RawView<'_>)],
) -> Result<&'a dyn OpKernels> {
    if out.shape() != shape {
        bail!(Shape, "{op}: the result is {shape:?} and the destination {:?}", out.shape());
    }
    for (name, operand) in operands {
        out.device().check_operand(op, name, operand.device())?;
    }
    kernels(op, out.device())
}

/// Has `kernel` write `dest`, unless that is empty.
///
/// # Safety
/// `kernel` passes the view as `out` to one method of the kernels, and returns its result.
pub(crate) unsafe fn launch<D: Destination>(
    op: &str,
    dest: D,
    kernel: impl FnOnce(&dyn OpKernels, RawView<'_>) -> Result<()>,
) -> Result<D::Output> {
    let write = |out: RawView<'_>| {
        if out.layout().is_empty() { Ok(()) } else { kernel(kernels(op, out.device())?, out) }
    };
    // SAFETY: the contract of `OpKernels` is the one that `write_with` asks for.
    unsafe { dest.write_with(write) }
}

/// The packed layout of the shape that `parts` form, one after another.
pub(crate) fn joined(op: &str, parts: &[&[usize]]) -> Result<Layout> {
    let rank = parts.iter().map(|part| part.len()).sum();
    if rank > MAX_RANK {
        let shape = parts.concat();
        bail!(Shape, "{op}: the result {shape:?} has {rank} axes, and the most is {MAX_RANK}");
    }
    let mut shape = [0; MAX_RANK];
    shape.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, &size)| *to = size);
    Layout::contiguous(&shape[..rank])
}

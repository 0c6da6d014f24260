//! The step that every op ends with: handing the destination to its device's kernels.

use tensor_core::backend::RawView;
use tensor_core::{Destination, Result};

use crate::backend::{FillKernels, kernels};

/// Has `kernel` write `to`, unless that is empty. A missing kernel leaves `to` as it was.
///
/// # Safety
/// If `kernel` returns `Ok`, it has passed the whole view as `out` to a method of the kernels,
/// which returned `Ok`. It writes in no other way.
pub(crate) unsafe fn launch<D: Destination>(
    op: &str,
    to: D,
    kernel: impl FnOnce(&dyn FillKernels, RawView<'_>) -> Result<()>,
) -> Result<D::Output> {
    kernels(op, to.target().device())?;
    let write = |out: RawView<'_>| {
        if out.layout().is_empty() { Ok(()) } else { kernel(kernels(op, out.device())?, out) }
    };
    // SAFETY: a method of `FillKernels` that succeeds has written all of `out` and read none of it, and an
    // empty destination has nothing to write.
    unsafe { to.write_with(write) }
}

//! A gather from a constant that the program holds as packed weights.

use tensor_core::Result;
use tensor_core::op::{Queueing, Results};
use tensor_ops::__private::gather_packed::GatherPacked;

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands};
use crate::ir::operation::{Failure, Operation};
use crate::ir::ty::Type;

/// The rows of a matrix, given its packed transpose. The packing depends on the device, so it comes with each launch.
#[derive(Debug, PartialEq)]
pub(crate) struct PackedRows;

// SAFETY: each method is that of `GatherPacked`, with the packing that the launch gives for its weights.
unsafe impl Operation for PackedRows {
    fn name(&self) -> &str {
        "gather"
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        // SAFETY: the op is not run.
        unsafe { GatherPacked::new(None) }.results(inputs, results)
    }

    fn failure(&self, _: &[&Type]) -> Failure {
        Failure::BeforeWriting
    }

    fn work_bytes(&self, largest: &Operands<'_>) -> Result<usize> {
        // SAFETY: the op is not run.
        unsafe { GatherPacked::new(largest.packing) }.work_bytes(largest)
    }

    fn queueing(&self) -> Queueing {
        Queueing::CheckAndLaunch
    }

    unsafe fn check(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the packing is that of the launch's weights, and the op asks what this method does.
        unsafe { GatherPacked::new(launch.packing).check(launch) }
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: as in `check`.
        unsafe { GatherPacked::new(launch.packing).run(launch) }
    }
}

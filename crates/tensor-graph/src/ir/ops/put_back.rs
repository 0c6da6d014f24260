//! Undoing a scatter.

use tensor_core::Result;
use tensor_core::op::{InPlace, Queueing, Results};
use tensor_ops::__private::gather::Gather;
use tensor_ops::__private::scatter::Scatter;
use tensor_ops::Combine;

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// A scatter that replaces elements with what this gather took from them. It checks no index: on a device with a
/// command queue, a bad one is why it runs, and it must then go where the scatter that it undoes went.
#[derive(Debug, PartialEq)]
pub(crate) struct PutBack(pub Gather);

impl PutBack {
    fn scatter(&self) -> Scatter {
        Scatter { gather: self.0, combine: Combine::Replace }
    }
}

// SAFETY: the op runs only after its gather has run with the same shapes and indices. So those have passed the
// scatter's check, or the device's kernel takes any index.
unsafe impl Operation for PutBack {
    fn name(&self) -> &str {
        "scatter"
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        self.scatter().results(inputs, results)
    }

    fn in_place(&self, input: usize) -> InPlace {
        self.scatter().in_place(input)
    }

    fn work_bytes(&self, largest: &Operands<'_>) -> Result<usize> {
        self.scatter().work_bytes(largest)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the gather's check stands for the scatter's.
        unsafe { self.scatter().run(launch) }
    }
}

//! A gather or a scatter that cannot fail, and so may come after a state has been written.

use tensor_core::Result;
use tensor_core::op::{InPlace, Queueing, Results};

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// An op whose indices are not checked.
#[derive(Debug, PartialEq)]
pub(crate) struct Unchecked<O>(O);

impl<O> Unchecked<O> {
    /// # Safety
    /// The op is a gather or a scatter. In every run that reaches it, its indices are within their axis, or else an earlier
    /// check of them has been queued on a device whose kernel takes any index.
    pub unsafe fn new(op: O) -> Unchecked<O> {
        Unchecked(op)
    }
}

// SAFETY: `new` vouches for all that the op's check would find.
unsafe impl<O: Operation + PartialEq> Operation for Unchecked<O> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        self.0.results(inputs, results)
    }

    fn in_place(&self, input: usize) -> InPlace {
        self.0.in_place(input)
    }

    fn work_bytes(&self, largest: &Operands<'_>) -> Result<usize> {
        self.0.work_bytes(largest)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the indices are as the check would require.
        unsafe { self.0.run(launch) }
    }
}

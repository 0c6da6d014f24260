//! Copying a value into memory of its own.

use tensor_core::backend::RawView;
use tensor_core::op::{Queueing, Results, operands};
use tensor_core::{Result, with_element};

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, readable, writable};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// A packed copy of its operand. The compiler adds it where a view will not do.
#[derive(Debug, PartialEq)]
pub(crate) struct Materialize;

// SAFETY: the copy writes the whole of the destination.
unsafe impl Operation for Materialize {
    fn name(&self) -> &str {
        "copy"
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let [x] = operands(inputs)?;
        results.push(x.dtype, &[&x.shape])
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let ([x], [out]) = (operands(launch.inputs)?, operands(launch.outputs)?);
        // SAFETY: the two have one type and shape, and the op never works in place.
        unsafe { copy(x, out) }
    }
}

/// # Safety
/// The views have one type and shape. `from` is written, and `to` is exclusive and apart from it.
pub(super) unsafe fn copy(from: RawView<'_>, to: RawView<'_>) -> Result<()> {
    // SAFETY: `T` is the type of both, `from` is written, and nothing else reaches `to`.
    with_element!(to.dtype(), T => unsafe { readable::<T>(from)?.copy_into(writable(to)).map(drop) })
}

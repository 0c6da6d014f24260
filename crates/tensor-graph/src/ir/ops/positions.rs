//! Consecutive numbers from a symbolic start.

use std::slice;

use tensor_core::op::{Queueing, Results, operands};
use tensor_core::{DType, Result, bail};

use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands, writable};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// `count` i64s, counting up from `first`.
#[derive(Debug, PartialEq)]
pub(crate) struct Positions {
    pub first: Dim,
    pub count: Dim,
}

// SAFETY: the range has as many numbers as the destination, or else it is refused.
unsafe impl Operation for Positions {
    fn name(&self) -> &str {
        "positions"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let Positions { first, count } = *self;
        (first + count).check_length(format_args!("the last number"))?;
        if !(first + count).is_valid() {
            bail!(Overflow, "{count} numbers from {first} do not fit in 64 bits");
        }
        results.push(DType::I64, &[&[count]])
    }

    fn sizes(&self) -> &[Dim] {
        slice::from_ref(&self.first)
    }

    fn work_bytes(&self, operands: &Operands<'_>) -> Result<usize> {
        tensor_fill::prepare(operands.outputs[0].device()).map(|()| 0)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let ([out], first) = (operands(launch.outputs)?, launch.size(&self.first));
        let end = first.saturating_add(out.layout().len() as i64);
        // SAFETY: the rule gave the destination the type i64, and a launch's destinations are exclusive.
        tensor_fill::arange_into(first, end, 1, unsafe { writable::<i64>(out) }).map(drop)
    }

    fn describe(&self, _: &[String]) -> String {
        format!("positions(from {})", self.first)
    }
}

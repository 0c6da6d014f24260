//! A symbolic size as a value.

use std::slice;

use tensor_core::__private::Scalar;
use tensor_core::op::{Queueing, Results};
use tensor_core::{DType, ErrorKind, Result};

use super::literal::fill;
use crate::ir::dim::Dim;
use crate::ir::launch::{Launch, Operands};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;

/// A symbolic size as a value with no axes. A run is refused unless `dtype` holds the size.
#[derive(Debug, PartialEq)]
pub(crate) struct SizeValue {
    pub size: Dim,
    pub dtype: DType,
}

// SAFETY: the fill writes the whole of the destination.
unsafe impl Operation for SizeValue {
    fn name(&self) -> &str {
        "scalar"
    }

    fn results(&self, _: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let SizeValue { size, dtype } = *self;
        size.check(format_args!("the size"))?;
        let (least, most) = match dtype {
            DType::Bool => (0, 1),
            DType::U8 => (0, u8::MAX.into()),
            DType::U32 => (0, u32::MAX.into()),
            DType::I8 => (i8::MIN.into(), i8::MAX.into()),
            DType::I32 => (i32::MIN.into(), i32::MAX.into()),
            // An i64 holds every size, and a float rounds it.
            _ => return results.push(dtype, &[]),
        };
        for (small, large) in [(Dim::of(least), size), (size, Dim::of(most))] {
            results.require(
                small,
                large,
                ErrorKind::DType,
                format_args!("{dtype} cannot hold {size}"),
            )?;
        }
        results.push(dtype, &[])
    }

    fn sizes(&self) -> &[Dim] {
        slice::from_ref(&self.size)
    }

    fn work_bytes(&self, operands: &Operands<'_>) -> Result<usize> {
        tensor_fill::prepare(operands.outputs[0].device()).map(|()| 0)
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch is this op's own, so its one destination is exclusive.
        unsafe { fill(launch, Scalar::Int(launch.size(&self.size))) }
    }

    fn describe(&self, _: &[String]) -> String {
        self.size.to_string()
    }
}

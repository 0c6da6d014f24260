//! Replacing a slice of a value, as a cache does.

use std::slice;

use tensor_core::backend::Layout;
use tensor_core::op::{InPlace, Queueing, Results, Typed, operands};
use tensor_core::{MAX_RANK, Result, bail};

use super::copy::copy;
use crate::ir::dim::Dim;
use crate::ir::geometry::{Geometry, Located};
use crate::ir::launch::{Launch, raw_view};
use crate::ir::operation::Operation;
use crate::ir::ty::Type;
use crate::ir::view::Slice;

/// Its first operand, with this slice replaced by its second.
#[derive(Debug, PartialEq)]
pub(crate) struct WriteSlice(pub Slice);

// SAFETY: the destination is the whole or is first made a copy of it, and the slice is required to be
// within it.
unsafe impl Operation for WriteSlice {
    fn name(&self) -> &str {
        "write_slice"
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let ([whole, part], axis) = (operands(inputs)?, self.0.axis);
        if whole.dtype != part.dtype {
            bail!(DType, "the element types differ");
        }
        let mut sizes = whole.shape.iter().zip(&part.shape).enumerate();
        if whole.shape.len() != part.shape.len() || sizes.any(|(i, (a, b))| i != axis && a != b) {
            bail!(Shape, "the shapes differ in more than axis {axis}");
        }
        self.0.require_within(part.size(axis)?, &whole.shape, results)?;
        Geometry::packed(&whole.shape).slice(self.0, &whole.shape).check()?;
        results.push(whole.dtype, &[&whole.shape])
    }

    fn sizes(&self) -> &[Dim] {
        slice::from_ref(&self.0.first)
    }

    fn in_place(&self, input: usize) -> InPlace {
        if input == 0 { InPlace::Edits } else { InPlace::Never }
    }

    fn queueing(&self) -> Queueing {
        Queueing::Launch
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let ([whole, part], [out]) = (operands(launch.inputs)?, operands(launch.outputs)?);
        let Slice { axis, ref first, step } = self.0;
        let strides = &mut [0; MAX_RANK][..out.shape().len()];
        strides.copy_from_slice(out.strides());
        strides[axis] *= step as isize;
        let offset = launch.size(first) as isize * out.strides()[axis];
        let place = Located { layout: Layout::strided(part.shape(), strides)?, offset };
        // SAFETY: an input that starts where the output does is the output, and any other is apart from it.
        // The node's conditions keep `place` within the output.
        unsafe {
            if whole.ptr() != out.ptr() {
                copy(whole, out)?;
            }
            copy(part, raw_view(out.ptr(), out.dtype(), &place, out.device()))
        }
    }

    fn describe(&self, operands: &[String]) -> String {
        format!("write_slice({}, {})", operands.join(", "), self.0.settings())
    }
}

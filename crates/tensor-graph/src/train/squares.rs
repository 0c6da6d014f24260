//! A gradient's sum of squares, with no tensor of the squares.

use std::ops::RangeInclusive;

use tensor_core::{DType, Device, Result, with_float};

use crate::build::{Call, CustomOp, Function};
use crate::ir::{Dim, Type, Value};

/// The lengths of a row that is worth a product of its own, and whose sum stays accurate.
const ROW: RangeInclusive<usize> = 64..=1 << 14;

/// It has no axes, and is f32 for a half type.
pub(super) fn sum_of_squares(f: &Function<'_>, gradient: Value, device: &Device) -> Result<Value> {
    // Detached, a half gradient's wide copy is not the update's, which would keep it until then.
    let gradient = f.widened(f.detach(gradient)?)?;
    let count = Dim::product(&f.shape(gradient)?).bound();
    let all = f.reshape(gradient, [count])?;
    // Elsewhere `dot` borrows scratch that the plan would not know of.
    if device.as_cpu().is_some() {
        return f.custom(Dot(f.dtype(all)?), &[all]);
    }
    let squares = match ROW.rev().find(|&len| count > 0 && count.is_multiple_of(len)) {
        Some(len) => {
            let rows = f.reshape(all, [count / len, 1, len])?;
            f.matmul(rows, f.t(rows)?)?
        }
        None => f.mul(all, all)?,
    };
    f.sum(squares, ..)
}

/// A vector of this type times itself. It takes a third of the time of a product of rows.
struct Dot(DType);

impl CustomOp for Dot {
    fn name(&self) -> &str {
        "sum_of_squares"
    }

    fn output(&self, _: &[Type]) -> Result<Type> {
        Ok(Type::new(self.0, ()))
    }

    fn run(&self, call: &Call<'_>) -> Result<()> {
        with_float!(self.0, T => {
            let x = call.input::<T>(0)?;
            tensor_blas::dot_into(x, x, call.output::<T>()?).map(drop)
        })
    }
}

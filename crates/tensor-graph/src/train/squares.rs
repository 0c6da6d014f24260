//! A gradient's sum of squares, with no tensor of the squares.

use std::ops::RangeInclusive;

use tensor_core::{DType, Device, Result, with_float};

use super::held::{ranges, width};
use super::tiles::Tiled;
use crate::build::{Call, CustomOp, Function};
use crate::ir::{Dim, Type, Value};

/// The lengths of a row that is worth a product of its own, and whose sum stays accurate.
const ROW: RangeInclusive<usize> = 64..=1 << 14;

/// The same for a parameter's tiles. It takes the same parts in the same order, whether or not the parameter is split.
pub(super) fn sum_over_tiles(f: &Function<'_>, tiled: &Tiled, device: &Device) -> Result<Value> {
    let mut sums = Vec::new();
    for (tile, own) in &tiled.tiles {
        let matrix = f.reshape(*tile, [own.len(), width(&tiled.ty)])?;
        for rows in ranges(&tiled.ty, 0..own.len()) {
            sums.push(sum_of_squares(f, f.slice(matrix, 0, rows.start, rows.end)?, device)?);
        }
    }
    sums.into_iter().try_fold(f.full((), tiled.ty.dtype, 0.0)?, |all, sum| f.add(all, sum))
}

/// It has no axes, and is f32 for a half type.
pub(super) fn sum_of_squares(f: &Function<'_>, gradient: Value, device: &Device) -> Result<Value> {
    // Detached, a half gradient's wide copy is not the update's, which would keep it until then.
    let gradient = f.widened(f.detach(gradient)?)?;
    let count = Dim::product(&f.shape(gradient)?);
    let all = f.reshape(gradient, [count])?;
    // Elsewhere `dot` borrows scratch that the plan would not know of.
    if device.as_cpu().is_some() {
        return f.custom(Dot(f.dtype(all)?), &[all]);
    }
    let squares = match ROW.rev().find(|&len| count.bound() > 0 && count / len * len == count) {
        Some(len) => {
            let rows = f.reshape(all, (count / len, 1, len))?;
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

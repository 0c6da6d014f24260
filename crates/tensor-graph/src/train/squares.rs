//! A gradient's sum of squares, with no tensor of the squares.
//!
//! It is the sum of each row's own. So on the CPU it has the same bits whether the rows are in one tensor, in tiles, on
//! several ranks, or without those that are zeros.

use std::ops::{Add, Mul, RangeInclusive};

use tensor_core::__private::SendPtr;
use tensor_core::op::{Results, operands};
use tensor_core::{DType, Device, Element, Result, View, bail};
use tensor_dist::World;

use super::collectives::Exchange;
use super::held::width;
use super::tiles::Tiled;
use crate::build::Function;
use crate::ir::{AnyOp, Dim, Launch, Operation, Type, Value, readable};

/// The lengths of a row that is worth a product of its own, and whose sum stays accurate.
const ROW: RangeInclusive<usize> = 64..=1 << 14;
/// On the CPU, a row is summed in blocks of this many elements and this many lanes, and the blocks' totals in f64.
const BLOCK: usize = 2048;
const LANES: usize = 16;
/// The elements that are worth a thread.
const GRAIN: usize = 1 << 15;

/// It has no axes, and is f32 for a half type.
pub(super) fn sum_of_squares(f: &Function<'_>, gradient: Value, device: &Device) -> Result<Value> {
    // Detached, a half gradient's wide copy is not the update's, which would keep it until then.
    let gradient = f.widened(f.detach(gradient)?)?;
    let shape = f.shape(gradient)?;
    let count = Dim::product(&shape);
    let all = f.reshape(gradient, [count])?;
    let [rows, len] = if device.as_cpu().is_some() {
        [
            shape.first().copied().unwrap_or(Dim::ONE),
            Dim::product(shape.get(1..).unwrap_or_default()),
        ]
    } else {
        match ROW.rev().find(|&len| count.bound() > 0 && count / len * len == count) {
            Some(len) => [count / len, len.into()],
            None => return f.sum(f.mul(all, all)?, ..),
        }
    };
    f.sum(of_rows(f, f.reshape(all, [rows, len])?, device)?, ..)
}

/// The same for the `sums` of a parameter's gradients, of whose tiles each rank has a share.
pub(super) fn sum_over_tiles(
    f: &Function<'_>,
    [parameter, sums]: [&Tiled; 2],
    device: &Device,
    world: &World,
) -> Result<Value> {
    let mut parts = Vec::new();
    for ((_, tile), (state, share)) in parameter.tiles.iter().zip(&sums.tiles) {
        let matrix = f.reshape(*state, [share.len(), width(&sums.ty)])?;
        if world.size() == 1 {
            parts.push(of_rows(f, matrix, device)?);
            continue;
        }
        let in_tile = |own: Value| {
            let shape = [&[tile.len().into()], &f.shape(own)?[1..]].concat();
            f.write_slice(f.full(shape, sums.ty.dtype, 0.0)?, 0, share.start - tile.start, own)
        };
        // Another device's order of summation may depend on the number of rows.
        let own = match device.as_cpu() {
            Some(_) => in_tile(of_rows(f, matrix, device)?)?,
            None => of_rows(f, in_tile(matrix)?, device)?,
        };
        let all = Exchange::GatherShares.add(f, world, &[f.reshape(own, [tile.len(), 1])?])?;
        parts.push(f.reshape(all, [tile.len()])?);
    }
    f.sum(if let [only] = parts[..] { only } else { f.concat(&parts, 0)? }, ..)
}

/// The sum of the squares in each row of a matrix of f32 or f64.
pub(super) fn of_rows(f: &Function<'_>, matrix: Value, device: &Device) -> Result<Value> {
    let shape = f.shape(matrix)?;
    if device.as_cpu().is_some() {
        Ok(f.add_op(AnyOp::new(RowSquares), &[matrix])?[0])
    } else if ROW.contains(&shape[1].bound()) {
        let rows = f.reshape(matrix, (shape[0], 1, shape[1]))?;
        f.reshape(f.matmul(rows, f.t(rows)?)?, [shape[0]])
    } else {
        f.sum(f.mul(matrix, matrix)?, 1)
    }
}

/// [`of_rows`] on the CPU. A row's result depends on its elements alone.
#[derive(Debug, PartialEq)]
struct RowSquares;

// SAFETY: `each_row` writes an element for each row.
unsafe impl Operation for RowSquares {
    fn name(&self) -> &str {
        "sum_of_squares"
    }

    fn results(&self, inputs: &[&Type], results: &mut Results<Dim>) -> Result<()> {
        let [x] = operands(inputs)?;
        let (DType::F32 | DType::F64, [rows, _]) = (x.dtype, &x.shape[..]) else {
            bail!(DType, "it takes a matrix of f32 or f64");
        };
        results.push(x.dtype, &[&[*rows]])
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        let ([x], [out]) = (operands(launch.inputs)?, operands(launch.outputs)?);
        // SAFETY: the input is written. The output is packed, has its type, and has an element for each of its rows.
        unsafe {
            match x.dtype() {
                DType::F32 => each_row::<f32>(readable(x)?, SendPtr::new(out.ptr().cast())),
                _ => each_row::<f64>(readable(x)?, SendPtr::new(out.ptr().cast())),
            }
        }
    }
}

trait Real: Element + Add<Output = Self> + Mul<Output = Self> + Into<f64> {}
impl Real for f32 {}
impl Real for f64 {}

/// # Safety
/// `out` has room for an element for each row, on the device of `x`, and nothing else uses it.
unsafe fn each_row<T: Real>(x: View<'_, T>, out: SendPtr<T>) -> Result<()> {
    let Some(cpu) = x.device().as_cpu() else {
        bail!(Unsupported, "it runs only on the CPU");
    };
    let (rows, width, packed) = (x.shape()[0], x.shape()[1], x.as_slice().ok());
    cpu.parallel_ranges(rows, GRAIN / width.max(1), &|rows| {
        for row in rows {
            let total: f64 = match packed {
                Some(all) => all[row * width..][..width].chunks(BLOCK).map(of_block).sum(),
                None => of_strided(x.select(0, row).expect("it has this row")),
            };
            // SAFETY: each row is in one range alone.
            unsafe { out.get().add(row).write(total.cast()) };
        }
    });
    Ok(())
}

fn of_strided<T: Real>(row: View<'_, T>) -> f64 {
    let (mut elements, mut block) = (row.iter().expect("it is on the host"), [T::default(); BLOCK]);
    let next = |_| {
        let len = block.iter_mut().zip(&mut elements).map(|(to, x)| *to = x).count();
        of_block(&block[..len])
    };
    (0..row.len().div_ceil(BLOCK)).map(next).sum()
}

#[inline]
fn of_block<T: Real>(block: &[T]) -> f64 {
    let ((groups, rest), mut lanes) = (block.as_chunks::<LANES>(), [T::default(); LANES]);
    let rest = rest.iter().fold(T::default(), |sum, &x| sum + x * x);
    if groups.is_empty() {
        return rest.into();
    }
    for group in groups {
        lanes.iter_mut().zip(group).for_each(|(lane, &x)| *lane = *lane + x * x);
    }
    lanes.into_iter().fold(rest, T::add).into()
}

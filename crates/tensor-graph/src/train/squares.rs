//! A gradient's sum of squares, with no tensor of the squares.
//!
//! It is the sum of each row's own. So on the CPU it has the same bits whether the rows are in one tensor, in tiles, on
//! several ranks, or without those that are zeros.

use std::array;
use std::ops::{Add, Mul, RangeInclusive};

use tensor_core::__private::SendPtr;
use tensor_core::op::Results;
use tensor_core::{DType, Device, Element, Result, View, bail};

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
    f.sum(of_rows(f, f.reshape(all, [rows, len])?, None, device)?, ..)
}

/// The sum of the squares in each row of a matrix of f32 or f64, which is first multiplied by any `scale`.
pub(super) fn of_rows(
    f: &Function<'_>,
    matrix: Value,
    scale: Option<Value>,
    device: &Device,
) -> Result<Value> {
    if device.as_cpu().is_some() {
        let inputs = Vec::from_iter([matrix].into_iter().chain(scale));
        return Ok(f.add_op(AnyOp::new(RowSquares), &inputs)?[0]);
    }
    let (shape, matrix) = (f.shape(matrix)?, scale.map_or(Ok(matrix), |x| f.mul(matrix, x))?);
    if !ROW.contains(&shape[1].bound()) {
        return f.sum(f.mul(matrix, matrix)?, 1);
    }
    let rows = f.reshape(matrix, (shape[0], 1, shape[1]))?;
    f.reshape(f.matmul(rows, f.t(rows)?)?, [shape[0]])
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
        let x = inputs[0];
        if inputs.iter().any(|input| input.dtype != x.dtype) {
            bail!(DType, "the element types differ");
        }
        let (DType::F32 | DType::F64, [rows, _]) = (x.dtype, &x.shape[..]) else {
            bail!(DType, "it takes a matrix of f32 or f64");
        };
        results.push(x.dtype, &[&[*rows]])
    }

    unsafe fn run(&self, launch: &Launch<'_>) -> Result<()> {
        // SAFETY: the launch is this op's, whose operands all have the output's type.
        unsafe {
            if launch.outputs[0].dtype() == DType::F32 {
                each_row::<f32>(launch)
            } else {
                each_row::<f64>(launch)
            }
        }
    }
}

trait Real: Element + Add<Output = Self> + Mul<Output = Self> + Into<f64> {}
impl Real for f32 {}
impl Real for f64 {}

/// # Safety
/// As for [`Operation::run`] of a [`RowSquares`] on `T`s.
unsafe fn each_row<T: Real>(launch: &Launch<'_>) -> Result<()> {
    // SAFETY: the inputs are written `T`s.
    let input = |&raw| unsafe { readable::<T>(raw) };
    let scale = launch.inputs.get(1).map_or(Ok(1.0f32.cast()), |raw| input(raw)?.get([]))?;
    let (x, out) = (input(&launch.inputs[0])?, SendPtr::new(launch.outputs[0].ptr().cast::<T>()));
    let Some(cpu) = x.device().as_cpu() else {
        bail!(Unsupported, "it runs only on the CPU");
    };
    let (rows, width, packed) = (x.shape()[0], x.shape()[1], x.as_slice().ok());
    cpu.parallel_ranges(rows, GRAIN / width.max(1), &|rows| {
        for row in rows {
            let total: f64 = match packed {
                Some(all) => {
                    all[row * width..][..width].chunks(BLOCK).map(|x| of_block(x, scale)).sum()
                }
                None => of_strided(x.select(0, row).expect("it has this row"), scale),
            };
            // SAFETY: the output is packed, with an element for each row, and each row is in one range alone.
            unsafe { out.get().add(row).write(total.cast()) };
        }
    });
    Ok(())
}

fn of_strided<T: Real>(row: View<'_, T>, scale: T) -> f64 {
    let (mut elements, mut block) = (row.iter().expect("it is on the host"), [T::default(); BLOCK]);
    let next = |_| {
        let len = block.iter_mut().zip(&mut elements).map(|(to, x)| *to = x).count();
        of_block(&block[..len], scale)
    };
    (0..row.len().div_ceil(BLOCK)).map(next).sum()
}

#[inline]
fn of_block<T: Real>(block: &[T], scale: T) -> f64 {
    let (groups, rest) = block.as_chunks::<LANES>();
    let rest = rest.iter().fold(T::default(), |sum, &x| add_square(sum, x * scale));
    if groups.is_empty() {
        return rest.into();
    }
    let lanes = of_lanes(groups, scale);
    // By quarters, so that few additions wait for another.
    let [a, b, c, d] =
        array::from_fn(|i| (lanes[i] + lanes[i + 4]) + (lanes[i + 8] + lanes[i + 12]));
    ((a + c) + (b + d) + rest).into()
}

/// Inlined beside the sum of its lanes, the loop gets vectors of half the width.
#[inline(never)]
fn of_lanes<T: Real>(groups: &[[T; LANES]], scale: T) -> [T; LANES] {
    let mut lanes = [T::default(); LANES];
    for group in groups {
        lanes.iter_mut().zip(group).for_each(|(lane, &x)| *lane = add_square(*lane, x * scale));
    }
    lanes
}

fn add_square<T: Real>(sum: T, x: T) -> T {
    sum + x * x
}

//! The ops over rows, at sizes on both sides of each point where a GPU changes how its threads share a row.

use rand::RngExt;
use tensor_core::{DType, Result};
use tensor_ops::backend::Reduction::*;

use super::indexing::ScatterAdd;
use super::reductions::{Cumsum, Reduce};
use super::rows::{Norm, Softmax};
use super::sorting::TopK;
use crate::Target;
use crate::checker::Checker;
use crate::compare::{FLOATS, NUMBERS, TYPES};
use crate::placed::{Form, UNIT, Values, large};

cases! {
    Nothing => [
        softmaxes_and_norms for FLOATS,
        softmaxes_and_norms_of_rows_that_lie_side_by_side for FLOATS,
        a_long_row_is_rescaled_beside_an_ordinary_one for [DType::F32, DType::Bf16],
        reductions for TYPES,
        the_first_of_equal_extremes_wins_in_any_part for TYPES,
        running_totals for TYPES,
        the_greatest_elements for TYPES,
        scatter_adds_of_whole_vectors for NUMBERS,
    ];
}

const WIDE: Values = |rng, _| rng.random_range(-6.0..6.0);

fn softmaxes_and_norms(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    // The reach of a vector, of a few threads, of a warp, of a block's registers and of its shared memory.
    let short = [7, 8, 9, 16, 24, 64, 72, 256, 264, 1023, 1024, 1032, 2088].map(|len| [5, len]);
    let held = if dtype == DType::F64 { 8192 } else { 32_768 };
    let long = [[2, held - 1], [1, held], [2, held + 1], [1, held + 8], [1, 3 * held + 1000]];
    for shape in short.into_iter().chain([[131, 8]]).chain(large(long)) {
        let (x, weight) = (checker.any(&shape, WIDE)?, checker.any(&shape[1..], UNIT)?);
        let bias = checker.any(&shape[1..], UNIT)?;
        for log in [false, true] {
            checker.check_at_two_addresses(&Softmax { axis: 1, log }, &[&x])?;
        }
        checker.check_at_two_addresses(&Norm { epsilon: 1e-5 }, &[&x, &weight, &bias])?;
        checker.check_at_two_addresses(&Norm { epsilon: 1e-5 }, &[&x, &weight])?;
    }
    Ok(())
}

fn softmaxes_and_norms_of_rows_that_lie_side_by_side(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for shape in [[70, 32], [33, 33], [35, 257], [17, 2048], [9, 4097]] {
        let x = checker.operand(dtype, &shape, Form::Columns, &WIDE)?;
        let weight = checker.any(&shape[1..], UNIT)?;
        checker.check(&Softmax { axis: 1, log: false }, &[&x])?;
        checker.check(&Norm { epsilon: 1e-5 }, &[&x, &weight, &weight])?;
    }
    Ok(())
}

/// The squares of the first row overflow f32, and fit the f64 of the reference.
fn a_long_row_is_rescaled_beside_an_ordinary_one(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for len in [128, 33_000] {
        let size = |i: usize| if i < len { 1e30 } else { 1.0 };
        let x = checker.operand(dtype, &[2, len], Form::Rows, &|rng, i| size(i) * UNIT(rng, i))?;
        let weight = checker.any(&[len], UNIT)?;
        checker.check_at_two_addresses(&Norm { epsilon: 1e-5 }, &[&x, &weight, &weight])?;
    }
    Ok(())
}

fn reductions(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let problems: [(&[usize], &[usize]); _] = [
        // Rows for a part of a thread, for a thread, for a warp and for a block.
        (&[300, 4], &[1]),
        (&[140, 5], &[1]),
        (&[9, 32], &[1]),
        (&[5, 1032], &[1]),
        (&[3, 4099], &[1]),
        // Columns that are too short for vectors, that end in a part of one, and that are cut into parts.
        (&[15, 264], &[0]),
        (&[16, 264], &[0]),
        (&[70, 61], &[0]),
        (&[4200, 32], &[0]),
        // Rows of several runs, which are vectors or not, and which lie side by side or not.
        (&[9, 3, 40], &[0, 2]),
        (&[9, 3, 49], &[0, 2]),
        (&[5, 3, 7, 16], &[0, 2]),
    ];
    // A row that is cut into parts, and ends in a part of a vector.
    for (shape, axes) in problems.into_iter().chain(large([(&[135_171][..], &[0][..])])) {
        let mean = dtype.is_float().then_some(Mean);
        for reduction in [Sum, Product, Max, Argmin].into_iter().chain(mean) {
            let op = Reduce { reduction, axes: axes.into() };
            let x = op.operand(&mut checker, shape, Form::Rows)?;
            checker.check_at_two_addresses(&op, &[&x])?;
        }
    }
    Ok(())
}

/// Where every element is the type's least or greatest, it equals what a kernel pads a row with.
fn the_first_of_equal_extremes_wins_in_any_part(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let least = if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
    let problems = [([3, 37], 1), ([37, 9], 0), ([4200, 9], 0)];
    for (shape, axis) in problems.into_iter().chain(large([([1, 135_171], 1)])) {
        for (reduction, value) in [(Argmax, least), (Argmin, f64::INFINITY), (Max, least)] {
            let x = checker.operand(dtype, &shape, Form::Rows, &|_, _| value)?;
            checker.check(&Reduce { reduction, axes: vec![axis] }, &[&x])?;
        }
    }
    Ok(())
}

fn running_totals(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let rows =
        [[140, 16], [5, 17], [5, 512], [3, 520], [2, 4096], [2, 4099], [1, 16_384], [2, 21_001]];
    let columns = [([16, 40], 0), ([300, 17], 0), ([17_000, 3], 0)];
    for (shape, axis) in rows.map(|shape| (shape, 1)).into_iter().chain(columns) {
        let x = Reduce { reduction: Sum, axes: Vec::new() }.operand(
            &mut checker,
            &shape,
            Form::Rows,
        )?;
        checker.check_at_two_addresses(&Cumsum { axis }, &[&x])?;
        checker.check_in_graph(&Cumsum { axis }, &[&x], shape[axis])?;
    }
    Ok(())
}

fn the_greatest_elements(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    let (spread, tied): (Values, Values) =
        (|rng, _| rng.random_range(0.0..200.0), |rng, _| rng.random_range(0..2).into());
    // Ties in the longest row are told apart by the third byte of their index.
    let problems = [(48, 5), (49, 5), (49, 49), (257, 256), (600, 257), (600, 600)];
    for (len, k) in problems.into_iter().chain(large([(66_000, 50)])) {
        for values in [spread, tied] {
            let x = checker.any(&[2, len], values)?;
            checker.check(&TopK { axis: 1, k }, &[&x])?;
        }
    }
    Ok(())
}

fn scatter_adds_of_whole_vectors(target: Target, dtype: DType) -> Result<()> {
    let mut checker = Checker::new(target, dtype)?;
    for width in [8, 24, 25] {
        let (x, updates) = (checker.any(&[40, width], WIDE)?, checker.any(&[90, width], WIDE)?);
        let index = |rng: &mut _, i: usize| {
            if i.is_multiple_of(2) { 7.0 } else { (20.0 * UNIT(rng, i)).round() }
        };
        let indices = checker.operand(DType::I64, &[90], Form::Rows, &index)?;
        let op = ScatterAdd { axis: 0, in_place: false };
        checker.check_at_two_addresses(&op, &[&x, &indices, &updates])?;
    }
    Ok(())
}

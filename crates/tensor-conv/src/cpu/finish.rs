//! The epilogue: from complete sums to the result.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

use std::ops::Range;

use tensor_blas::Activation;
use tensor_blas::serial::{Clamp, Matrix, Wide, gather, scatter};
use tensor_core::with_float;
use tensor_simd::{Lanes, MAX_LANES, Real, Simd, Vector, dispatch};

use super::job::Job;
use super::pixels::{Pixel, Spacing};
use crate::backend::Problem;

/// `y = activation(sums + bias + residual)`, on matrices that have a row for each pixel.
#[derive(Clone, Copy)]
struct Block {
    size: [usize; 2],
    sums: Matrix,
    bias: Option<Matrix>,
    residual: Option<Matrix>,
    activation: Option<Activation>,
    y: Matrix,
}

/// The least and the most that an activation gives, if it does nothing but keep to those.
pub(super) fn limits(activation: Option<Activation>) -> Option<[f64; 2]> {
    match activation {
        None => Some([f64::NEG_INFINITY, f64::INFINITY]),
        Some(Activation::Relu) => Some([0.0, f64::INFINITY]),
        Some(Activation::Relu6) => Some([0.0, 6.0]),
        Some(_) => None,
    }
}

/// Writes results, given their sums.
#[derive(Clone, Copy)]
pub(super) struct Finisher<'a> {
    job: &'a Job<'a>,
    kernel: unsafe fn(&Block),
    /// That of `y`, and that of the residual.
    spacings: [Spacing; 2],
}

impl<'a> Finisher<'a> {
    pub fn new(job: &'a Job<'a>) -> Finisher<'a> {
        let (y, residual) = (job.problem.y, job.problem.residual.unwrap_or(job.problem.y));
        let kernel =
            with_float!(y.dtype, T => dispatch!(job.isa, S => finish::<S, T> as unsafe fn(&Block)));
        Finisher { job, kernel, spacings: [y.spacing(), residual.spacing()] }
    }

    /// The epilogue of these channels as tiles can do it, if the sums are in `y` itself.
    pub fn clamp(&self, channels: &Range<usize>) -> Option<Clamp> {
        let Problem { y, bias, residual, activation, .. } = *self.job.problem;
        let [least, most] =
            limits(activation)?.map(|limit| limit.is_finite().then_some(limit as f32));
        let suits = channels.len().is_multiple_of(self.job.tiles.lanes())
            && bias.is_none_or(|bias| bias.across == 1)
            && residual.is_none_or(|residual| {
                (residual.strides, residual.across) == (y.strides, y.across)
            });
        suits.then(|| Clamp {
            bias: bias.map_or(std::ptr::null(), |bias| bias.offset(channels.start as isize).ptr),
            residual: residual.map(|residual| [y.ptr, residual.ptr].map(<*mut u8>::cast_const)),
            least,
            most,
        })
    }

    /// Finishes a range of the pixels' numbers.
    ///
    /// # Safety
    /// As for [`Finisher::run`].
    pub unsafe fn pixels(&self, pixels: Range<usize>, channels: Range<usize>, sums: Matrix) {
        for run in self.job.problem.y.runs(pixels, self.spacings[0].axis.max(self.spacings[1].axis))
        {
            // SAFETY: the run is evenly spaced in both.
            unsafe { self.run(run.first, run.len, channels.clone(), sums.at(run.skipped, 0)) };
        }
    }

    /// Finishes `count` evenly spaced pixels, such as those of one row.
    ///
    /// # Safety
    /// These results are exclusive. Their sums are written, have adjacent columns, and are apart from them or the same.
    #[inline]
    pub unsafe fn run(&self, first: Pixel, count: usize, channels: Range<usize>, sums: Matrix) {
        let (problem, [own, other]) = (self.job.problem, self.spacings);
        let block = Block {
            size: [count, channels.len()],
            sums,
            bias: problem.bias.map(|bias| bias.matrix([0; 4], channels.start, 0)),
            residual: problem
                .residual
                .map(|residual| residual.matrix(first, channels.start, other.step)),
            activation: problem.activation,
            y: problem.y.matrix(first, channels.start, own.step),
        };
        if block.y.ptr != sums.ptr
            || block.bias.is_some()
            || block.residual.is_some()
            || block.activation.is_some()
        {
            // SAFETY: the matrices have the block's size, and the kernel is that of their type.
            unsafe { (self.kernel)(&block) };
        }
    }
}

/// # Safety
/// As for [`Finisher::run`], with matrices of `T`.
unsafe fn finish<S: Simd, T: Lanes>(block: &Block) {
    let (mut block, lanes) = (*block, Wide::<T, S>::LANES);
    let ([rows, columns], is_planar) =
        (block.size, block.y.strides[0] == 1 && block.y.strides[1] != 1);
    let are_adjacent =
        [Some(block.y), block.bias, block.residual].iter().flatten().all(|x| x.strides[1] == 1);
    S::vectorize(
        #[inline(always)]
        // SAFETY: the calls cover the block, and each has what its function asks for.
        move || unsafe {
            if is_planar {
                return planes::<S, T>(&block);
            }
            let mut done = 0;
            if are_adjacent {
                done = columns - columns % lanes;
                block.size[1] = done;
                match (
                    block.bias.is_some(),
                    block.residual.is_some(),
                    limits(block.activation).is_some(),
                ) {
                    (true, false, true) => lines::<S, T, true, true>(&block),
                    (_, _, true) => lines::<S, T, false, true>(&block),
                    _ => lines::<S, T, false, false>(&block),
                }
            }
            for row in 0..if done < columns { rows } else { 0 } {
                for column in (done..columns).step_by(lanes) {
                    let count = lanes.min(columns - column);
                    let x = biased::<S, T>(&block, [row, column], count);
                    write::<S, T>(x, &block, [row, column], 1, count);
                }
            }
        },
    );
}

#[inline(always)]
fn address<T>(matrix: Matrix, [row, column]: [usize; 2]) -> *mut T {
    matrix
        .ptr
        .cast::<T>()
        .wrapping_offset(row as isize * matrix.strides[0] + column as isize * matrix.strides[1])
}

/// For columns that are adjacent, and whole vectors. The loop has less to decide if it is known that the one addend is a
/// bias, or that the activation only clamps.
#[inline(always)]
unsafe fn lines<S: Simd, T: Lanes, const ONLY_BIAS: bool, const CLAMPS: bool>(block: &Block) {
    let [least, most] = limits(block.activation).unwrap_or_default();
    let (least, most) =
        (Wide::<T, S>::splat(Real::nearest(least)), Wide::<T, S>::splat(Real::nearest(most)));
    let (bias, residual) =
        (block.bias.unwrap_or(block.y).ptr.cast::<T>(), block.residual.unwrap_or(block.y));
    for row in 0..block.size[0] {
        let (sums, residual, y) = (
            address::<T::Real>(block.sums, [row, 0]),
            address::<T>(residual, [row, 0]),
            address::<T>(block.y, [row, 0]),
        );
        for column in
            (0..block.size[1] / Wide::<T, S>::LANES).map(|vector| vector * Wide::<T, S>::LANES)
        {
            // SAFETY: the vector is within the block, and an addend is read only if the block has it.
            unsafe {
                let mut x = Wide::<T, S>::load(sums.add(column));
                if ONLY_BIAS || block.bias.is_some() {
                    x = x + T::load::<S>(bias.add(column));
                }
                if !ONLY_BIAS && block.residual.is_some() {
                    x = x + T::load::<S>(residual.add(column));
                }
                x = match block.activation {
                    Some(activation) if !CLAMPS => activation.of_lanes::<S, T::Real>(x),
                    _ => most.min(least.max(x)),
                };
                T::store::<S>(x, y.add(column));
            }
        }
    }
}

/// For a result whose pixels are adjacent, the sums are turned a square at a time.
#[inline(always)]
unsafe fn planes<S: Simd, T: Lanes>(block: &Block) {
    let ([rows, columns], lanes) = (block.size, Wide::<T, S>::LANES);
    for column in (0..columns).step_by(lanes) {
        for row in (0..rows).step_by(lanes) {
            let ([height, width], mut square) = (
                [lanes.min(rows - row), lanes.min(columns - column)],
                [Wide::<T, S>::zero(); MAX_LANES],
            );
            // SAFETY: the square's rows and columns are within the block.
            unsafe {
                for i in 0..height {
                    square[i] = biased::<S, T>(block, [row + i, column], width);
                }
                Vector::transpose(&mut square);
                for i in 0..width {
                    write::<S, T>(square[i], block, [row, column + i], 0, height);
                }
            }
        }
    }
}

/// The sums of `count` columns, with their bias.
#[inline(always)]
unsafe fn biased<S: Simd, T: Lanes>(block: &Block, at: [usize; 2], count: usize) -> Wide<T, S> {
    // SAFETY: the columns are within the block.
    unsafe {
        let sums = gather::<S, T::Real>(address(block.sums, at), 1, count);
        match block.bias {
            Some(bias) => sums + gather::<S, T>(address(bias, at), bias.strides[1], count),
            None => sums,
        }
    }
}

/// Completes `count` results along this axis of the block.
#[inline(always)]
unsafe fn write<S: Simd, T: Lanes>(
    mut x: Wide<T, S>,
    block: &Block,
    at: [usize; 2],
    axis: usize,
    count: usize,
) {
    // SAFETY: the elements are within the block.
    unsafe {
        if let Some(residual) = block.residual {
            x = x + gather::<S, T>(address(residual, at), residual.strides[axis], count);
        }
        if let Some(activation) = block.activation {
            x = activation.of_lanes::<S, T::Real>(x);
        }
        match block.y.strides[axis] {
            1 if count == Wide::<T, S>::LANES => T::store::<S>(x, address(block.y, at)),
            stride => scatter::<S, T>(x, address(block.y, at), stride, count),
        }
    }
}

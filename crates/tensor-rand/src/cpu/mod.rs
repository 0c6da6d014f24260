//! The CPU's kernels. A distribution is drawn a chunk at a time: first the words, then the elements.

#![allow(clippy::needless_range_loop, reason = "loops over constant ranges unroll into registers")]

mod categorical;
mod doubles;
mod permutation;
mod singles;
#[cfg(test)]
mod tests;
mod words;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tensor_core::__private::Walk;
use tensor_core::backend::Work;
use tensor_core::{Cpu, DType, Element, Isa, Result, bf16, f16, with_element, with_float};
use tensor_simd::{dispatch, prefetch};

use crate::backend::{CategoricalArgs, PermutationArgs, RandKernels, RandomArgs, Recipe};
use words::{Chunk, WORDS};

/// The chunks that are worth a thread.
const GRAIN_CHUNKS: usize = 32;
/// The elements of a permutation, or the weights and draws together, that are worth a thread.
const GRAIN: usize = 1 << 13;

/// Makes the first `count` elements of a chunk, packed. `to` is writable for all of the chunk's.
type Transform = unsafe fn(&RandomArgs<'_>, &Chunk, count: usize, to: *mut u8);

// SAFETY: the chunks cover the destination, and each transform writes values of its element type.
unsafe impl RandKernels for Cpu {
    unsafe fn random(&self, args: &RandomArgs<'_>) -> Result<()> {
        let walk = Walk::new(args.out.shape(), [args.out.strides()]);
        let per_chunk = WORDS / args.recipe.words(args.out.dtype());
        // SAFETY: the walk is that of the exclusive `out`, and the ranges are disjoint and start at chunks.
        let task = |range| unsafe { draw(self.isa(), args, &walk, range) };
        self.parallel_ranges(walk.count(), GRAIN_CHUNKS * per_chunk, &task);
        Ok(())
    }

    unsafe fn permutation(&self, args: &PermutationArgs<'_>) -> Result<()> {
        // SAFETY: `out` is packed i64s on the host, and the ranges are disjoint.
        let task =
            |range| unsafe { dispatch!(self.isa(), S => permutation::write::<S>(args, range)) };
        self.parallel_ranges(args.out.layout().len(), GRAIN, &task);
        Ok(())
    }

    unsafe fn categorical(
        &self,
        args: &CategoricalArgs<'_>,
        mut work: Work<'_>,
    ) -> Result<Option<usize>> {
        let (rows, (classes, _), bad) = (args.rows(), args.classes(), AtomicUsize::new(usize::MAX));
        let per_task =
            GRAIN.div_ceil(classes.saturating_add(args.out.layout().len() / rows.count()));
        let (tasks, bytes) =
            (rows.count().div_ceil(per_task), classes.div_ceil(8).saturating_mul(64));
        work.take_team(self, tasks.min(self.threads()), bytes)?.run(tasks, |task, totals| {
            for row in task * per_task..rows.count().min((task + 1) * per_task) {
                // SAFETY: `T` is the type of the weights, each row is in one task, and the totals are this thread's.
                let is_valid = with_float!(args.weights.dtype(), T => unsafe {
                    categorical::draw::<T>(args, row, rows.offsets(row)[0], totals.cast())
                });
                if !is_valid {
                    bad.fetch_min(row, Relaxed);
                }
            }
        });
        Ok(Some(bad.into_inner()).filter(|&row| row != usize::MAX))
    }
}

fn transform(isa: Isa, recipe: Recipe, dtype: DType) -> Transform {
    let floats = matches!(recipe, Recipe::Uniform { .. } | Recipe::Normal { .. });
    match dtype {
        DType::F32 if floats => dispatch!(isa, S => singles::transform::<S, f32>),
        DType::F16 if floats => dispatch!(isa, S => singles::transform::<S, f16>),
        DType::Bf16 if floats => dispatch!(isa, S => singles::transform::<S, bf16>),
        _ => with_element!(dtype, T => doubles::transform::<T>),
    }
}

/// # Safety
/// As for [`RandKernels::random`], for the elements in `range`, which starts at a chunk.
unsafe fn draw(isa: Isa, args: &RandomArgs<'_>, walk: &Walk<1>, range: Range<usize>) {
    let (out, dtype) = (args.out, args.out.dtype());
    let (size, words_each) = (dtype.size(), args.recipe.words(dtype));
    let (transform, per_chunk) = (transform(isa, args.recipe, dtype), WORDS / words_each);
    let generate = dispatch!(isa, S => words::generate::<S> as fn(_, _, _, _, &mut _));
    let (mut chunk, mut staged) = (Chunk([0; WORDS]), [0u64; WORDS]);
    let packed = out.layout().is_contiguous();
    for start in range.clone().step_by(per_chunk) {
        let count = per_chunk.min(range.end - start);
        let to = out.ptr().wrapping_add(start * size);
        if packed {
            // The destination's cache lines arrive while the words are being generated.
            (0..count * size).step_by(64).for_each(|byte| prefetch(to.wrapping_add(byte)));
        }
        let block = args.block + start as u64 * words_each as u64 / 4;
        generate(
            args.seed,
            args.stream,
            block,
            (count * words_each).next_multiple_of(2),
            &mut chunk,
        );
        // SAFETY: the transform was chosen for `out`'s type. It writes to `out` only where a whole packed
        // chunk lies there, and otherwise to `staged`, which has room for a chunk of any type.
        unsafe {
            if packed && count == per_chunk {
                transform(args, &chunk, count, to);
                continue;
            }
            transform(args, &chunk, count, staged.as_mut_ptr().cast());
            with_element!(dtype, T => scatter::<T>(staged.as_ptr().cast(), out.ptr().cast(), walk, start..start + count));
        }
    }
}

/// # Safety
/// `from` has the elements in `range` of the walk, packed, and `to` is writable for them.
unsafe fn scatter<T: Element>(from: *const T, to: *mut T, walk: &Walk<1>, range: Range<usize>) {
    let (start, [step]) = (range.start, walk.steps());
    for run in walk.runs(range) {
        for i in 0..run.len {
            // SAFETY: the run lies within `range`, whose elements `from` has and `to` has room for.
            unsafe {
                *to.offset(run.offsets[0] + i as isize * step) = *from.add(run.index - start + i)
            };
        }
    }
}

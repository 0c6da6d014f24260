//! Attention that stores no scores: one launch, and a second that merges the parts if the keys were split among blocks.
//!
//! The cuts depend on the sizes alone, and never on how many multiprocessors a card has.

use tensor_core::Result;
use tensor_cuda::__private::{Param, THREADS};
use tensor_cuda::Cuda;

use super::problem::{OP, Problem, Sizes};
use crate::backend::AttentionArgs;
use crate::cuda::typed::{ForFloats, typed};

pub(super) static SOURCES: ForFloats =
    typed!(floats "attention online", "attention/online.cuh", "");
const ATTEND: &str = "attend_online";
const MERGE: &str = "merge_splits";

/// The rows of a block, and the bytes of each that it takes in the type that is computed in.
const TILE: usize = 32;
const WIDTH_BYTES: usize = 512;
/// The blocks that a large card runs at once.
const WAVE: usize = 264;
/// Up to this many keys are not worth a second launch.
const UNSPLIT_KEYS: usize = 512;
/// A split has a multiple of this many keys.
const SPAN_UNIT: usize = 128;

/// `online.cuh` mirrors it, and explains its fields.
#[repr(C)]
struct Shares {
    bands: usize,
    strips: usize,
    splits: usize,
    span: usize,
    partials: *mut u8,
}

// SAFETY: the struct is `repr(C)` and holds only numbers and an address.
unsafe impl Param for Shares {}

fn real_size(sizes: &Sizes) -> usize {
    sizes.dtype.size().max(size_of::<f32>())
}

fn most_splits(sizes: &Sizes) -> usize {
    if sizes.keys <= UNSPLIT_KEYS { 1 } else { (sizes.keys / SPAN_UNIT).min(THREADS) }
}

/// The most work memory for these sizes or smaller ones. Keys are split only until there is a wave of blocks.
pub(super) fn most_bytes(sizes: &Sizes) -> usize {
    let of_all_rows =
        sizes.all_rows().saturating_mul(most_splits(sizes)).saturating_mul(sizes.dv + 2);
    let of_a_wave = WAVE * TILE * (sizes.dv.min(WIDTH_BYTES / real_size(sizes)) + 2);
    if most_splits(sizes) == 1 { 0 } else { of_all_rows.min(of_a_wave) * real_size(sizes) }
}

/// Loads the kernels, and gives [`most_bytes`].
pub(super) fn prepare(cuda: &Cuda, sizes: &Sizes) -> Result<usize> {
    [ATTEND, MERGE]
        .iter()
        .try_for_each(|kernel| cuda.prepare(OP, SOURCES.of(sizes.dtype), kernel))?;
    Ok(most_bytes(sizes))
}

/// # Safety
/// The views are as the arguments say, and `partials` is aligned work memory of [`most_bytes`].
pub(super) unsafe fn run(cuda: &Cuda, args: &AttentionArgs<'_>, partials: *mut u8) -> Result<()> {
    let (sizes, problem) = (&Sizes::of(args), Problem::new(args, true));
    let (bands, strips) =
        (problem.rows.div_ceil(TILE), sizes.dv.div_ceil(WIDTH_BYTES / real_size(sizes)));
    let unsplit = sizes.batch / problem.group * bands * strips;
    let wanted = (WAVE / unsplit).clamp(1, most_splits(sizes));
    let span = sizes.keys.div_ceil(wanted).max(1).next_multiple_of(SPAN_UNIT);
    let splits = sizes.keys.div_ceil(span).max(1);
    let (shares, source) =
        (Shares { bands, strips, splits, span, partials }, SOURCES.of(sizes.dtype));
    // SAFETY: these are both kernels' parameters, with the sizes and strides of this call's views. The first kernel
    // writes all the partial sums.
    unsafe {
        cuda.launch(OP, source, ATTEND, unsplit * splits, [&problem, &shares])?;
        if splits > 1 {
            cuda.launch(OP, source, MERGE, sizes.all_rows(), [&problem, &shares])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_have_the_same_constants() {
        assert!(
            include_str!("online.cuh")
                .contains(&format!("TILE = {TILE}, WIDTH_BYTES = {WIDTH_BYTES};"))
        );
    }
}

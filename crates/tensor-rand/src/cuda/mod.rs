//! The kernels of CUDA devices.

mod constants;

use tensor_core::__private::{CommandQueue, FAULT_WORD_BYTES, Walk};
use tensor_core::Result;
use tensor_core::backend::{Backend, Work};
use tensor_cuda::__private::{Axes, Divisor, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::backend::{CategoricalArgs, PermutationArgs, RandKernels, RandomArgs, Recipe};
use crate::philox::{ROUNDS, round_key};

pub(crate) static SOURCE: Source =
    Source::with_headers("random.cu", include_str!("random.cu"), headers);
static CHOOSE: Source = Source::with_headers("choose.cu", include_str!("choose.cu"), headers);

fn headers() -> Vec<(&'static str, String)> {
    vec![("constants.cuh", constants::header()), ("philox.cuh", include_str!("philox.cuh").into())]
}

/// This crate's kernels.
pub static SOURCES: &[&Source] = &[&SOURCE, &CHOOSE];

// These three mirror the structs of their names in `philox.cuh` and `random.cu`.

#[repr(C)]
struct Stream {
    number: u64,
    first_block: u64,
    keys: [[u32; 2]; ROUNDS],
}

impl Stream {
    fn new(seed: u64, number: u64, first_block: u64) -> Stream {
        Stream { number, first_block, keys: std::array::from_fn(|round| round_key(seed, round)) }
    }
}

#[derive(Default)]
#[repr(C)]
struct Floats {
    centre: f64,
    spread: f64,
    least: f64,
    most: f64,
    below: f64,
    mass: f64,
}

#[repr(C)]
struct Integers {
    least: i64,
    count: u64,
    biased: u64,
}

// SAFETY: the struct is `repr(C)` and holds only numbers.
unsafe impl Param for Stream {}
// SAFETY: the struct is `repr(C)` and holds only numbers.
unsafe impl Param for Floats {}
// SAFETY: the struct is `repr(C)` and holds only numbers.
unsafe impl Param for Integers {}

// SAFETY: the blocks cover the destination, and each kernel converts its values to the element type.
unsafe impl RandKernels for Cuda {
    unsafe fn random(&self, args: &RandomArgs<'_>) -> Result<()> {
        let (out, words) = (args.out, args.recipe.words(args.out.dtype()));
        let (name, recipe): (_, &dyn Param) = match args.recipe {
            Recipe::Uniform { middle, radius, least, most } => (
                if words == 1 { "uniform_singles" } else { "uniform_doubles" },
                &Floats { centre: middle, spread: radius, least, most, ..Floats::default() },
            ),
            Recipe::Normal { mean, deviation } => (
                if words == 1 { "normal_singles" } else { "normal_doubles" },
                &Floats { centre: mean, spread: deviation, ..Floats::default() },
            ),
            Recipe::TruncatedNormal { mean, deviation, below, mass, least, most } => (
                "truncated_normal",
                &Floats { centre: mean, spread: deviation, least, most, below, mass },
            ),
            Recipe::UniformInt { least, count } => (
                "uniform_integers",
                &Integers { least, count, biased: count.wrapping_neg() % count.max(1) },
            ),
            Recipe::Bernoulli { ref threshold } => ("bernoulli", threshold),
        };
        let stream = Stream::new(args.seed, args.stream, args.block);
        let axes = Axes::of(&Walk::new(out.shape(), [out.strides()]));
        let blocks = blocks_for(axes.count().div_ceil(4 / words));
        // SAFETY: each kernel's name comes with the recipe that it takes, and the axes reach only elements of
        // `out`.
        unsafe {
            self.launch(
                "random",
                &SOURCE,
                name,
                blocks,
                [&Elements::of(out), &axes, &stream, recipe],
            )
        }
    }

    unsafe fn permutation(&self, args: &PermutationArgs<'_>) -> Result<()> {
        let (len, [low, high], op) = (args.out.layout().len(), args.bits(), "permutation");
        // SAFETY: the parameters are those of this kernel, and `out` is that many packed i64s.
        unsafe {
            self.launch(
                op,
                &CHOOSE,
                op,
                blocks_for(len),
                [&args.out.ptr(), &len, &args.keys, &low, &high],
            )
        }
    }

    unsafe fn categorical(
        &self,
        args: &CategoricalArgs<'_>,
        mut work: Work<'_>,
    ) -> Result<Option<usize>> {
        let (CategoricalArgs { seed, stream, block, weights, out }, op) = (*args, "categorical");
        let (rows, (classes, step), len) =
            (Axes::of(&args.rows()), args.classes(), out.layout().len());
        let lease =
            work.take(weights.layout().len().saturating_add(1).saturating_mul(size_of::<u64>()))?;
        let (bad, totals) = (lease.ptr(), lease.ptr().wrapping_add(FAULT_WORD_BYTES));
        let (by_count, mut first_bad) = (Divisor::new(len / rows.count()), [0; FAULT_WORD_BYTES]);
        // SAFETY: the parameters are those of these kernels. The lease has the word and a total for each weight,
        // all of which the first kernel writes. The word is all ones once it is cleared.
        unsafe {
            self.clear_fault_word(bad)?;
            let params: [&dyn Param; _] =
                [&totals, &bad, &Elements::of(weights), &rows, &classes, &step, &args.unit()];
            self.launch(op, &CHOOSE, "add_weights", rows.count(), params)?;
            let params: [&dyn Param; _] =
                [&out.ptr(), &len, &totals, &classes, &by_count, &Stream::new(seed, stream, block)];
            self.launch(op, &CHOOSE, "draw_classes", blocks_for(len), params)?;
            self.download(bad, first_bad.as_mut_ptr(), FAULT_WORD_BYTES)?;
        }
        Ok(Some(u64::from_le_bytes(first_bad))
            .filter(|&row| row != u64::MAX)
            .map(|row| row as usize))
    }
}

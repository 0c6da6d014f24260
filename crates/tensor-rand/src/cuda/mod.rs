//! The kernel of CUDA devices.

mod constants;

use tensor_core::__private::Walk;
use tensor_core::Result;
use tensor_cuda::__private::{Axes, Elements, Param, Source, blocks_for};
use tensor_cuda::Cuda;

use crate::backend::{RandKernels, RandomArgs, Recipe};
use crate::philox::{ROUNDS, round_key};

static SOURCE: Source = Source::with_headers("random.cu", include_str!("random.cu"), || {
    vec![("constants.cuh", constants::header())]
});

/// This crate's kernels.
pub static SOURCES: &[&Source] = &[&SOURCE];

// These three mirror the structs of their names in `random.cu`.

#[repr(C)]
struct Stream {
    number: u64,
    first_block: u64,
    keys: [[u32; 2]; ROUNDS],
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
        let keys = std::array::from_fn(|round| round_key(args.seed, round));
        let stream = Stream { number: args.stream, first_block: args.block, keys };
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
}

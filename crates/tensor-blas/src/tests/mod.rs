//! Property tests against f64, on every kernel that the processor runs. They are inside the crate so
//! that they can also run AVX-512's tile sizes on portable vectors.

mod bound;
mod case;
mod extremes;
mod guarded_heap;
mod strided;
#[cfg(feature = "cblas")]
mod system;
mod vectors;

use std::cell::Cell;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tensor_core::{Cpu, Device, Float, Isa, bf16, f16};

use case::Case;

thread_local! {
    /// Makes this thread's products use AVX-512's tiles and bf16 pairs, whatever their device.
    pub(crate) static IMITATE_AVX512: Cell<bool> = const { Cell::new(false) };
}

/// Calls `test` for each set of kernels, with devices of 1, 2 and 5 threads.
fn on_every_kernel(test: impl Fn(&[Device; 3], &mut StdRng)) {
    for (seed, isa) in Isa::available().map(Some).chain([None]).enumerate() {
        IMITATE_AVX512.set(isa.is_none());
        let builder = Cpu::builder().max_isa(isa.unwrap_or(Isa::Portable));
        let devices = [1, 2, 5].map(|threads| builder.clone().threads(threads).build().unwrap());
        test(&devices, &mut StdRng::seed_from_u64(seed as u64));
    }
    IMITATE_AVX512.set(false);
}

/// As `tensor_testkit::cases`, whose crate would bring in a second copy of this one.
fn cases(all: usize) -> usize {
    all.div_ceil(std::env::var("TENSOR_TEST_DIVISOR").map_or(1, |by| by.parse().unwrap()))
}

/// Runs `count` cases with these sizes for each pair of element types and each set of kernels.
fn check_all(count: usize, sizes: fn(&mut StdRng) -> [usize; 3]) {
    fn some<A: Float, B: Float>(count: usize, sizes: fn(&mut StdRng) -> [usize; 3]) {
        on_every_kernel(|devices, rng| {
            for _ in 0..cases(count) {
                Case::<A, B>::random(sizes(rng), rng).check(devices, rng);
            }
        });
    }
    some::<f32, f32>(2 * count, sizes);
    some::<f64, f64>(count, sizes);
    some::<f16, f16>(count, sizes);
    some::<bf16, bf16>(count, sizes);
    some::<f32, f16>(count / 2, sizes);
    some::<f32, bf16>(count / 2, sizes);
}

/// A size up to `most`, often at or next to a multiple of a vector's lanes.
fn size(rng: &mut StdRng, most: usize) -> usize {
    let any = rng.random_range(1..=most);
    let round = any.next_multiple_of(*[4, 16, 64].choose(rng).unwrap()).min(most);
    *[any, any, round, round, round - 1].choose(rng).unwrap()
}

#[test]
fn tiny_and_empty_products_match_f64() {
    check_all(200, |rng| [(); 3].map(|()| rng.random_range(0..7)));
}

#[test]
fn every_tile_shape_matches_f64() {
    check_all(300, |rng| [rng.random_range(1..=20), size(rng, 40), size(rng, 80)]);
}

#[test]
fn few_rows_match_f64() {
    check_all(40, |rng| [rng.random_range(1..=7), size(rng, 70), size(rng, 1200)]);
}

#[test]
fn few_columns_match_f64() {
    check_all(30, |rng| [size(rng, 300), size(rng, 150), rng.random_range(1..=5)]);
}

#[test]
fn deep_products_match_f64() {
    check_all(20, |rng| [rng.random_range(1..=16), size(rng, 1300), size(rng, 72)]);
    check_all(6, |rng| [rng.random_range(1..=5), 4000 + size(rng, 5000), rng.random_range(1..=9)]);
}

#[test]
fn products_of_several_blocks_match_f64() {
    check_all(4, |rng| [1030 + size(rng, 60), 250 + size(rng, 300), 4 + size(rng, 16)]);
    check_all(4, |rng| [rng.random_range(1..=14), size(rng, 20), 4200 + size(rng, 300)]);
    check_all(2, |rng| [30 + size(rng, 20), 512, 520 + size(rng, 100)]);
}

#[test]
fn sums_that_overflow_their_scratch_are_split_by_columns() {
    on_every_kernel(|devices, rng| {
        let mut case = Case::<f16, f16>::plain([240, 272, 1200], rng);
        case.sample_rows(7);
        case.check(devices, rng);
    });
}

#[test]
fn nan_and_infinity_spread_as_in_f64() {
    on_every_kernel(|devices, rng| {
        for _ in 0..cases(150) {
            let sizes = [size(rng, 20), size(rng, 70), size(rng, 70)];
            Case::<f32, f32>::random(sizes, rng).poisoned(rng).check(devices, rng);
            Case::<bf16, bf16>::random(sizes, rng).poisoned(rng).check(devices, rng);
        }
    });
}

#[test]
fn weights_packed_for_one_instruction_set_serve_the_others() {
    on_every_kernel(|devices, rng| {
        for isa in Isa::available().map(Some).chain([None]) {
            for _ in 0..cases(25) {
                let sizes = [size(rng, 16), size(rng, 40), size(rng, 300)];
                Case::<f32, f32>::random(sizes, rng).packed_for(isa).check(devices, rng);
                Case::<bf16, bf16>::random(sizes, rng).packed_for(isa).check(devices, rng);
            }
        }
    });
}

//! Sizes that lead to each of the CPU's paths, tiles and blocks.

use rand::RngExt;
use tensor_core::DType::{Bf16, F16, F32, F64};
use tensor_core::{Isa, Result};

use super::product::{PAIRS, Pair, Product};
use super::random::{any_product, check_many, size};
use crate::placed::{Form, Rng, pick};
use crate::target::Target;

cases! {
    EachIsa => [
        tiny_and_empty_products for PAIRS,
        every_tile_shape for PAIRS,
        few_rows for PAIRS,
        few_columns for PAIRS,
        deep_products for PAIRS,
        thin_products_with_no_epilogue for [Pair(F32, F32), Pair(F64, F64)],
        products_of_several_blocks for PAIRS,
        sums_that_overflow_their_scratch_are_split_by_columns,
        nan_and_infinity_spread_from_anywhere for [Pair(F32, F32), Pair(Bf16, Bf16)],
        weights_packed_for_one_instruction_set_serve_the_others for [Pair(F32, F32), Pair(Bf16, Bf16)],
    ];
}

/// Checks about `count` products of these sizes: more in f32, and fewer in mixed types.
#[track_caller]
fn check(
    target: Target,
    pair: Pair,
    count: usize,
    sizes: fn(&mut Rng) -> [usize; 3],
) -> Result<()> {
    let count = match pair {
        Pair(F32, F32) => 2 * count,
        Pair(F32, _) => count / 2,
        _ => count,
    };
    check_many(target, pair, count, &|rng| {
        let sizes = sizes(rng);
        any_product(rng, sizes)
    })
}

fn tiny_and_empty_products(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, 200, |rng| [(); 3].map(|()| rng.random_range(0..7)))
}

fn every_tile_shape(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, 300, |rng| [rng.random_range(1..=20), size(rng, 40), size(rng, 80)])
}

fn few_rows(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, 40, |rng| [rng.random_range(1..=7), size(rng, 70), size(rng, 1200)])?;
    check(target, pair, 20, |rng| [rng.random_range(7..=25), size(rng, 70), size(rng, 600)])
}

fn few_columns(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, 30, |rng| [size(rng, 300), size(rng, 150), rng.random_range(1..=5)])
}

fn deep_products(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, 20, |rng| [rng.random_range(1..=16), size(rng, 1300), size(rng, 72)])?;
    check(target, pair, 6, |rng| {
        [rng.random_range(1..=5), 4000 + size(rng, 5000), rng.random_range(1..=9)]
    })
}

/// Only a product with no batch and no epilogue can skip the choice of blocks, and [`any_product`] makes few.
fn thin_products_with_no_epilogue(target: Target, pair: Pair) -> Result<()> {
    check_many(target, pair, 150, &|rng| {
        let (few, deep, long) = (rng.random_range(1..=17), size(rng, 1500), size(rng, 40));
        let sizes = pick(rng, &[[few, deep, long], [long, deep, few], [deep, 1, 1]]);
        let [a, c] = [(); 2].map(|()| pick(rng, &[Form::Rows, Form::Rows, Form::PaddedRows]));
        let b = pick(rng, &[Form::Rows, Form::Columns, Form::PaddedColumns]);
        Product {
            forms: [a, b, c, c],
            scale: pick(rng, &[1.0, -0.3]),
            accumulate: rng.random(),
            ..Product::sized(sizes)
        }
    })
}

fn products_of_several_blocks(target: Target, pair: Pair) -> Result<()> {
    check(target, pair, 4, |rng| [1030 + size(rng, 60), 250 + size(rng, 300), 4 + size(rng, 16)])?;
    check(target, pair, 4, |rng| [rng.random_range(1..=14), size(rng, 20), 4200 + size(rng, 300)])?;
    check(target, pair, 2, |rng| [30 + size(rng, 20), 512, 520 + size(rng, 100)])
}

fn sums_that_overflow_their_scratch_are_split_by_columns(target: Target) -> Result<()> {
    check_many(target, Pair(F16, F16), 1, &|rng| Product {
        forms: [(); 4].map(|()| Form::any(rng)),
        ..Product::sized([240, 272, 1200])
    })
}

fn nan_and_infinity_spread_from_anywhere(target: Target, pair: Pair) -> Result<()> {
    check_many(target, pair, 150, &|rng| {
        let sizes = [size(rng, 20), size(rng, 70), size(rng, 70)];
        Product { poisoned: true, ..any_product(rng, sizes) }
    })
}

fn weights_packed_for_one_instruction_set_serve_the_others(
    target: Target,
    pair: Pair,
) -> Result<()> {
    Isa::available().try_for_each(|isa| {
        check_many(target, pair, 25, &|rng| {
            let sizes = [size(rng, 16), size(rng, 40), size(rng, 300)];
            any_product(rng, sizes).packed_for(isa)
        })
    })
}
